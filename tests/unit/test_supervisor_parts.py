"""What the supervisor finds out about its pod: secrets, OOM kills and GPUs."""

import json
import os
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.lifecycle import launching
from qlorajob.planning.validation import validate
from qlorajob_supervisor import preflight
from qlorajob_supervisor.in_rank import errors
from qlorajob_supervisor.launch import Launch
from qlorajob_supervisor.masking import Secrets
from qlorajob_supervisor.oom import OomWatch
from qlorajob_supervisor.protocol import records
from tests.support import jobs

SPELLINGS = (str, repr, json.dumps, urllib.parse.quote_plus, lambda text: repr(text.encode()), lambda t: repr(f'"{t}'))


@given(st.text(st.characters(codec="utf-8"), max_size=6), st.sampled_from(SPELLINGS))
def test_a_secret_is_masked_in_any_spelling(middle, spelt):
    secret = f"Zq3xW8{middle}vK1mN5"
    masked = Secrets([secret]).mask_text(f"it is {spelt(secret)}")
    assert ("Zq3x" in masked, "vK1m" in masked, "[redacted]" in masked) == (False, False, True)


def test_a_short_secret_is_masked_as_a_word_and_never_damages_a_record():
    secrets = Secrets(["1", "step", "training", "qlorajob"])
    assert secrets.mask_text("step 1 of 2 steps") == "[redacted] 1 of 2 steps"
    position = records.Position("training", 1, ["training.csv line 1"])
    assert secrets.mask_fields(position) == records.Position("training", 1, ["[redacted].csv line 1"])


def test_a_secret_is_masked_before_a_long_message_is_cut():
    secret = "Zq3xW8vK1mN5pR7tY9uB2cD4"
    assert "Zq3x" not in str(errors.describe(ValueError("." * 880 + secret + "." * 2000), Secrets([secret])).lines)


def test_the_supervisor_is_told_of_every_way_in_which_a_secret_enters_the_pod(tmp_path, monkeypatch):
    pod = {
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}, {"name": "B", "value": "b"}],
        "envFrom": [{"secretRef": {"name": "db"}, "prefix": "DB_"}, {"configMapRef": {"name": "plain"}}],
        "volumes": [{"name": "keys", "secret": {"secretName": "db"}}],
        "volumeMounts": [{"name": "keys", "mountPath": str(tmp_path)}],
    }
    job = validate(jobs.merged(jobs.manifest(pod=pod), {"metadata": {"namespace": "ml", "uid": "1"}}))
    config, _, batch_job = launching.cluster_objects(job, 1, ClusterDefaults())
    copy = batch_job["spec"]["template"]["spec"]["containers"][0]["envFrom"][-1]
    assert copy["secretRef"] == {"name": "db"}
    for name, value in {"A": "first-value", f"{copy['prefix']}HOST": "second-value", "B": "plain-value"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "key.pem").write_text("third-value\nfourth-value\n")
    launch = Launch(**json.loads(config["data"]["launch.json"]))
    text = "first-value second-value third-value fourth-value plain-value"
    assert Secrets.of(launch.secret_variables, launch.secret_paths).mask_text(text) == "[redacted] " * 4 + "plain-value"


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/", "memory.events"),
        ("0::/user.slice/a.scope", "user.slice/a.scope/memory.events.local"),
        ("4:memory:/kubepods/a\n0::/", "memory/kubepods/a/memory.oom_control"),
        ("4:memory:/kubepods/a\n0::/", "memory/memory.oom_control"),
    ],
)
def test_only_a_new_oom_kill_counts(tmp_path, membership, file):
    (tmp_path / "cgroup").write_text(membership)
    assert OomWatch(tmp_path / "cgroup", tmp_path).killed_recently() is None
    (counts := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    counts.write_text("oom_kill_disable 0\noom_kill 2\n")
    watch = OomWatch(tmp_path / "cgroup", tmp_path)
    assert watch.killed_recently() is False
    counts.write_text("oom_kill_disable 0\noom_kill 3\n")
    assert watch.killed_recently() is True


STAND_IN_FOR_TORCH = """
import os, types
__version__, visible = "2.13.0", os.environ.get("CUDA_VISIBLE_DEVICES", "0,1,2").split(",")
cuda = types.SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: len(visible),
    get_device_properties=lambda index: types.SimpleNamespace(uuid=f"of-{visible[index]}"),
)
"""


@pytest.mark.parametrize(
    ("visible", "rotation", "order"), [(None, 0, "012"), (None, 1, "120"), (None, 3, "012"), ("4,5,6", 2, "645")]
)
def test_rotation_gives_each_rank_another_gpu(tmp_path, monkeypatch, visible, rotation, order):
    (tmp_path / "torch.py").write_text(STAND_IN_FOR_TORCH)
    monkeypatch.setattr(
        os, "environ", {"HOME": str(tmp_path), **({"CUDA_VISIBLE_DEVICES": visible} if visible else {})}
    )
    launch = Launch([], None, [], {"PYTHONPATH": str(tmp_path)}, 3, 3, 600, 30, gpu_rotation=rotation)
    assert preflight.require_gpus(3, preflight.environment(launch, "", tmp_path)) == [f"GPU-of-{n}" for n in order]
