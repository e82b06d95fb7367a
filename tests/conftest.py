import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import cluster as clusters
from tests.support import warm_runpy

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
# A storage client without keys would ask its cloud's metadata server. Nothing can listen on port 0.
os.environ |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), "127.0.0.1:0")
os.environ["IDENTITY_ENDPOINT"] = "http://127.0.0.1:0"
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # for kubectl's plugin
os.environ["OMP_NUM_THREADS"] = "1"  # on a busy host, threads that spin for each other slow a tiny model fifty-fold
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of a job's processes would compile the project again
# A shell's background job ignores SIGINT, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
warm_runpy.remember_variables()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cluster", type=Path, help="use this running embedded cluster (from `make cluster`)")
    parser.addoption("--shared", type=Path, help="the folder of public data and logs, for tests/conformance")
    parser.addoption("--rehearse", action="store_true", help="run tests/gpu on the CPU, with processes for GPUs")
    parser.addoption("--require-gpu", action="store_true", help="fail where there is no GPU, instead of skipping")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a cluster stay on one worker, in order."""
    for item in items:
        for fixture in {"api", "cluster"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.fixture(autouse=True)
def hub_variables_unchanged():
    """One that a test left behind would make every later job start cold."""

    def hub_variables():
        return {name: value for name, value in os.environ.items() if name.startswith("HF_")}

    before = hub_variables()
    yield
    assert hub_variables() == before


@pytest.fixture(autouse=True)
def recursion_limit_restored():
    """torch.compile raises it for good, and a later test of deep nesting would then not reach it."""
    before = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(before)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.support import models

    return models.write_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    from tests.support import models

    return models.write_tiny_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def cluster(request):
    """Two real nodes with the chart installed, from images built by the real Dockerfiles."""
    running = request.config.getoption("--cluster")
    host = subprocess.run([clusters.SCRIPTS / "check-host.sh"], capture_output=True, text=True)
    if host.returncode:
        pytest.skip(" ".join(host.stderr.split()))
    with clusters.running_or_new(running) as started:
        yield started
