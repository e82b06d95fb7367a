import pytest

from tests.local.conftest import training  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def gpus(request):
    """How many the host has. A rehearsal has none."""
    import torch

    if request.config.getoption("--rehearse"):
        return 0
    if not torch.cuda.is_available():
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)("this host has no GPU")
    return torch.cuda.device_count()


@pytest.fixture
def ranks(gpus):
    """The settings for a pod with that many ranks."""

    def make(count, **distributed):
        if 0 < gpus < count * distributed.get("pods", 1):
            pytest.skip("this host has too few GPUs")
        return ({"gpusPerPod": count} if gpus else {"gpusPerPod": 0, "processesPerPod": count}) | distributed

    return make
