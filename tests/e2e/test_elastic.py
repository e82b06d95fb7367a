"""Trainings that change their shape, and end with an undisturbed one's losses."""

import json

import pytest

from tests.support import jobs
from tests.support.cluster import eventually
from tests.support.trainings import STEPS, apart, assert_no_step_repeated, once_training, outcomes

# Keeps a training at about a step a second for as long as the file `hold` exists, however fast the host is.
HOLD_BACK = """
import os, sys, time
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("optimizer.pt") and "w" in str(arguments[1]):
        if os.path.exists(os.path.dirname(__file__) + "/hold"):
            time.sleep(2)
sys.addaudithook(hook)
"""


@pytest.fixture
def held(cluster, tmp_path):
    """The spec of a training that is slow until the returned file is removed."""
    (folder := tmp_path / "held").mkdir()
    (folder / "sitecustomize.py").write_text(HOLD_BACK)
    (folder / "hold").touch()
    cluster.add_to_volume(folder)
    pod = {"env": [{"name": "PYTHONPATH", "value": "/mnt/pvc/demo/held"}], "resources": {"requests": {"cpu": "100m"}}}
    return {"training": STEPS | {"checkpointEverySteps": 2}, "pod": pod}, cluster.volume / "held/hold"


def edit(cluster, name, **spec):
    cluster.kubectl("patch", "qlj", name, "--type=merge", "-p", json.dumps({"spec": spec}))


def test_a_job_whose_pods_are_edited_while_it_runs_loses_no_step(cluster, training, undisturbed, held):
    spec, hold = held
    spec["training"]["maxSteps"] = 120
    cluster.apply(training("edited", **spec))
    assert len(once_training(cluster, "edited", 1)) == 1
    edit(cluster, "edited", distributed={"pods": 2}, training={"microBatchSize": 4, "gradientCheckpointing": "always"})
    assert len(once_training(cluster, "edited", 2)) == 2
    hold.unlink()
    status = cluster.finished("edited")
    assert (outcomes(status), status["pods"], status["attempts"][1]["microBatchSize"]) == (["Edited", None], 2, 4)
    assert_no_step_repeated(*status["attempts"])
    expected = undisturbed(**STEPS | {"maxSteps": 120})
    assert jobs.report_in(cluster.volume / "edited")["losses"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_an_elastic_job_goes_on_without_a_lost_node_and_grows_back(cluster, training, undisturbed, held):
    spec, hold = held
    spec["pod"]["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart("elastic")]}
    }
    policy = {"placementTimeoutSeconds": 10}
    cluster.apply(training("elastic", **spec, distributed={"pods": 2, "minPods": 1}, failurePolicy=policy))
    once_training(cluster, "elastic", 1)
    with cluster.switched_off(cluster.spare_node()):
        assert len(once_training(cluster, "elastic", 3)) == 1
        status = cluster.status("elastic")
        assert (status["pods"], status["podsReason"].startswith("Only 1 of 2 pods could be placed")) == (1, True)
        eventually(lambda: "elastic-room" in [job["metadata"]["name"] for job in cluster.children("jobs", "elastic")])
    assert len({pod["spec"]["nodeName"] for pod in once_training(cluster, "elastic", 4)}) == 2
    hold.unlink()
    status = cluster.finished("elastic")
    assert (outcomes(status), status["pods"], status["fewestPods"]) == (["NodeLost", "Shrunk", "Grown", None], 2, 1)
    assert_no_step_repeated(*status["attempts"][2:])
    assert jobs.report_in(cluster.volume / "elastic")["losses"] == pytest.approx(undisturbed(**STEPS), abs=1e-3)
    assert (cluster.events("elastic").count("Resized"), len(cluster.children("jobs", "elastic"))) == (2, 4)
