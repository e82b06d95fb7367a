import pytest

from qlorajob.api.plan import Owner
from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from tests.support import buckets, gcs, jobs, s3


@pytest.fixture(scope="session")
def training(tiny_model):
    def make(output, /, **spec):
        return jobs.tiny_training("tiny", f"file://{tiny_model}", f"file://{jobs.TICKETS}", f"file://{output}", **spec)

    return make


@pytest.fixture(scope="session")
def one_process(training, tmp_path_factory):
    """The output that every other way of running the same job must reproduce."""
    folder = tmp_path_factory.mktemp("one-process")
    job = training(folder / "out", training={"checkpointEverySteps": 2, "keepCheckpoints": 3})
    status = jobs.run(job, folder)
    assert (status["phase"], status.library_warnings) == ("Succeeded", [])
    return folder / "out"


@pytest.fixture(scope="session")
def s3_url(tmp_path_factory):
    with s3.server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
def s3_keys(monkeypatch):
    """As the pod would get them from each section's Secret."""
    for section in ("DATASET", "OUTPUT", "OUTPUT_PUBLISH_0"):
        for name, key in s3.KEYS.items():
            monkeypatch.setenv(f"QLORAJOB_{section}_{name}", key)


@pytest.fixture(scope="session")
def azurite_url(tmp_path_factory):
    with buckets.azurite(tmp_path_factory.mktemp("azurite")) as url:
        yield url


@pytest.fixture
def gcs_server():
    with gcs.server() as server:
        yield server


@pytest.fixture
def s3_bucket(s3_url, monkeypatch):
    return buckets.Bucket("s3", s3_url).give_keys(monkeypatch)


@pytest.fixture
def gs_bucket(gcs_server, monkeypatch):
    return buckets.Bucket("gs", gcs_server.url).give_keys(monkeypatch)


@pytest.fixture
def az_bucket(azurite_url, monkeypatch):
    return buckets.Bucket("az", azurite_url).give_keys(monkeypatch)


@pytest.fixture(params=["s3", "gs", "az"])
def bucket(request):
    return request.getfixturevalue(f"{request.param}_bucket")


@pytest.fixture
def plan_for(training, tmp_path):
    def make(**changes):
        spec = validate(jobs.merged(training(tmp_path), {"spec": changes})).spec
        return resolve.plan(spec, resolve.locations(spec, str), Owner(name="job", uid="1", attempt=1))

    return make
