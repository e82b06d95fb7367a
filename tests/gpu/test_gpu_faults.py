"""Real faults on this host's GPUs, diagnosed and healed. Run them alone: one fills a GPU's memory."""

import json
import math
import random
import resource

import psutil
import pytest
import torch

from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.stragglers import StragglerWatch
from tests.support import jobs, models

FAULTS = f"file://{jobs.ROOT}/tests/gpu/gpu_faults.py"


@pytest.fixture
def room(gpus):
    """The bytes that a pass can have. In a rehearsal, a limit on each process stands in for the GPU's size."""
    if gpus:
        yield torch.cuda.get_device_properties(0).total_memory
        return
    before, size = resource.getrlimit(resource.RLIMIT_DATA), 2**30
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + size, before[1]))
    yield size
    resource.setrlimit(resource.RLIMIT_DATA, before)


def test_running_out_of_memory_is_named_and_healed(training, ranks, gpus, room, tmp_path):
    layers, wide, examples = 8, 2**14, 64
    # The feed-forward layers alone keep more than there is: two tensors in 16 bits, or on the CPU in fp32.
    length = max(8, math.ceil(1.2 * room / (layers * wide * examples * (4 if gpus else 8))))
    model = models.write_unsized_model(tmp_path / "wide", layers, wide, length)
    words, rng = jobs.TICKETS.read_text().split(), random.Random(0)
    rows = (json.dumps({"text": " ".join(rng.choices(words, k=length))}) for _ in range(examples))
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    settings = {
        "batchSize": examples,
        "microBatchSize": examples,
        "maxLength": length,
        "gradientCheckpointing": "never",
    }
    job = training(
        tmp_path / "out",
        model={"uri": f"file://{model}"},
        dataset={"uri": f"file://{tmp_path}/rows.jsonl", "evalFraction": 0.0},
        training=settings | {"epochs": 1},
        distributed=ranks(1),
    )
    status = jobs.run(job, tmp_path)
    assert status["attempts"][0]["failure"]["reason"] == ("GpuOutOfMemory" if gpus else "HostOutOfMemory")
    assert (status["phase"], status["remedies"]["microBatchSize"] < examples) == ("Succeeded", True)


@pytest.mark.parametrize(
    ("fault", "reason"), [("unknown_token", "IndexOutOfRange"), ("wrong_device", "DeviceMapMismatch")]
)
def test_a_scripts_fault_is_named(ranks, tmp_path, fault, reason):
    job = jobs.script_job("fault", FAULTS, fault, distributed=ranks(1, pods=1))
    assert jobs.run(job, tmp_path)["failure"]["reason"] == reason


def test_a_device_side_assert_that_passes_is_retried(ranks, gpus, tmp_path):
    settings = {"distributed": ranks(1, pods=1), "failurePolicy": {"maxRetries": 1}}
    status = jobs.run(jobs.script_job("assert", FAULTS, "passing_assert", f"{tmp_path}/failed", **settings), tmp_path)
    assert status["attempts"][0]["failure"]["reason"] == ("CudaKernelError" if gpus else "NativeCrash")
    assert status["attempts"][0]["failure"].get("gpu", "")[:4] == ("GPU-" if gpus else "")
    assert (status["phase"], status["attempt"]) == ("Succeeded", 2)


@pytest.mark.parametrize(
    ("example", "count", "guard", "reason", "correction"),
    [
        ("device-map-zero3", 1, True, None, "DeviceMapRemoved"),
        ("device-map-ddp", 2, True, None, "DeviceMapCorrected"),
        ("device-map-ddp", 2, False, "DeviceMapMismatch", None),
    ],
)
def test_a_wrong_device_map_trains_only_when_guarded(
    ranks, gpus, tiny_model, tmp_path, example, count, guard, reason, correction
):
    if not guard and not gpus:
        pytest.skip("without GPUs there is nothing for the map to spread over")
    *beside, job = jobs.example_objects(f"failures/{example}")
    # Offloading would have DeepSpeed compile its optimizer, which only the images have built.
    distributed = ranks(count, offload="none", launcher="torchrun")
    changes = {"model": {"uri": f"file://{tiny_model}"}, "script": {"guard": guard}, "distributed": distributed}
    status = jobs.run(jobs.merged(job, {"spec": changes}), tmp_path, beside=beside)
    assert status.get("reason") == reason
    assert correction in (status["corrections"] or [None])


def test_a_hang_before_the_first_step_is_traced_to_its_rank(ranks, tmp_path):
    script = f"file://{jobs.FAULTS.with_name('stuck_before_step_one.py')}"
    settings = {"distributed": ranks(2, pods=1), "failurePolicy": {"stallTimeoutSeconds": 10}}
    failure = jobs.run(jobs.script_job("stuck", script, **settings), tmp_path)["failure"]
    assert (failure["reason"], failure["rank"]) == ("RankStalled", 1)
    assert "never entered collective 2 (all_reduce)" in failure["message"]


def test_a_rank_is_timed_by_its_device_and_not_by_its_host(gpus, monkeypatch):
    device, efforts = torch.device("cuda" if gpus else "cpu"), []
    layer, rows = torch.nn.Linear(2048, 2048, device=device), torch.ones(2**16 if gpus else 64, 2048, device=device)
    monkeypatch.setattr(ProcessGroup, "gather", lambda _, effort: (efforts.append(effort), [effort] * 2)[1])
    watch = StragglerWatch(ProcessGroup(0, 2, device), [layer])
    for count in (len(rows), len(rows), len(rows) // 64):  # the first is a warm-up
        with watch.timing(count):
            result = layer(rows[:count])
        result.sum().item()
        watch.end_step(is_due=True)
    assert efforts[1].seconds > efforts[2].seconds > 0
