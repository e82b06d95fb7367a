"""The SDK and `qlorajob list` against a real API server. No pod runs here."""

import json
import sys

import pytest

from tests.support.jobs import manifest

pytestmark = pytest.mark.usefixtures("operator")

# The API server is reached only from the cluster's network, so this runs as a script there.
SESSION = """
import json, sys, pytest
from qlorajob.client import *

job_yaml = Manifest([json.loads(sys.argv[1])])
with Client("sdk") as client:
    job = client.submit(job_yaml)
    job.suspend()
    assert job.wait(60, until=Phase.SUSPENDED).phase is Phase.SUSPENDED
    with pytest.raises(TimeoutError, match="bot is still Suspended"):
        job.wait(0.1)
    with pytest.raises(NoReport, match="bot is Suspended"):
        job.report()
    with pytest.raises(ClientError, match="defines the training and cannot change"):
        client.submit(job_yaml.changed({"lora.rank": 2}))
    with pytest.raises(ClientError, match="use submit_all"):
        client.submit(job_yaml.sweep({"lora.rank": [2, 4]}))
    job.delete()
    with pytest.raises(JobNotFound, match='"bot" not found'):
        job.wait(60)
    successor = client.submit(job_yaml.changed({"suspend": True}))
    job.delete()
    with pytest.raises(JobNotFound, match="another job has its name"):
        job.resume()
    assert successor.wait(60, until=Phase.SUSPENDED).attempt is None
    odd = job_yaml.changed({"suspend": True})
    client.submit_all(odd.sweep({"model.chatTemplate": ["{{ a }}: #'\\n", "é" * 99]}))
    assert len(client.list("qlorajob.dev/sweep=bot")) == 2
"""


def test_a_job_is_controlled_and_listed_and_a_handle_never_touches_its_successor(api):
    api.kubectl("create", "namespace", "sdk")
    api.run(sys.executable, "-c", SESSION, json.dumps(manifest("bot")))
    heading, first, *swept = (line.split() for line in api.cli("list", "-n", "sdk").stdout.splitlines())
    assert (heading[:3], first[:2], len(swept)) == (["NAME", "PHASE", "STEP"], ["bot", "Suspended"], 2)
    everywhere = api.cli("list", "-A", "-l", "qlorajob.dev/sweep=bot")
    assert [line.split()[:2] for line in everywhere.stdout.splitlines()[1:]] == [["sdk", each[0]] for each in swept]
    assert json.loads(api.cli("list", "-n", "sdk", "-o", "json").stdout)[0]["status"]["phase"] == "Suspended"
    none = api.cli("list", "-n", "sdk", "-l", "team=none")
    assert (none.stdout, none.stderr) == ("", "There is no such job in the namespace sdk.\n")
    api.kubectl("delete", "qlj", "--all", "-n", "sdk")
