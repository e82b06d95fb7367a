"""What the trainer asks of DDP, of the collectives and of fp16's loss scaling."""

import dataclasses

import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.state import AcceleratorState
from transformers import Trainer, TrainingArguments

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import adapter, arguments, base_model, preflight, replication
from qlorajob_trainer.ranks import Ranks
from tests.support import in_process


@pytest.fixture
def lone_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield Ranks(0, 1, in_process.CPU)
    dist.destroy_process_group()


def test_ddp_broadcasts_only_the_adapter(lone_rank, tiny_model, monkeypatch, recwarn):
    adapted, sent = in_process.load(tiny_model), []
    monkeypatch.setattr(dist, "_broadcast_coalesced", lambda _, tensors, *__: sent.extend(tensors))
    replication.prepare(adapted, in_process.plan_of())
    recwarn.clear()
    torch.nn.parallel.DistributedDataParallel(adapted)(torch.ones(1, 4, dtype=torch.long))
    assert [each.data_ptr() for each in sent] == [each.data_ptr() for each in adapter.trainable(adapted).values()]
    assert not recwarn.list


def test_ranks_with_different_models_are_refused(tiny_model):
    @dataclasses.dataclass(frozen=True)
    class BesideAnother(Ranks):
        def gather(self, value):
            return [value, value, "another"]

    base = base_model.inspect(in_process.plan_of(model={"uri": f"file://{tiny_model}"}), None)
    with pytest.raises(Diagnosed, match="another model for rank 2"):
        preflight.require_same_model(base, BesideAnother(0, 3, in_process.CPU))


def test_a_collective_that_delivers_wrong_numbers_is_found(lone_rank, monkeypatch):
    preflight.try_collectives("zero3", lone_rank)
    monkeypatch.setattr(dist, "all_reduce", torch.Tensor.zero_)
    with pytest.raises(Diagnosed, match=r"all_reduce gave 0\.0 in place of 1\.0") as raised:
        preflight.try_collectives("ddp", lone_rank)
    assert raised.value.reason == "NetworkFailure"


@pytest.mark.parametrize("optimizer", ["adamw", "adamw8bit"])
def test_accelerate_learns_of_each_step_that_fp16_skips(tmp_path, request, optimizer):
    """Trainer advances the schedule unless it does."""
    request.addfinalizer(lambda: AcceleratorState._reset_state(reset_partial_state=True))
    name = arguments.optimizer_name(in_process.plan_of(training={"optimizer": optimizer}), "fp16")
    kind, options = Trainer.get_optimizer_cls_and_kwargs(TrainingArguments(tmp_path, optim=name, use_cpu=True))
    Accelerator(cpu=True)
    weight, scaler = torch.nn.Parameter(torch.ones(4)), torch.amp.GradScaler("cpu")
    wrapped, skipped = AcceleratedOptimizer(kind([weight], **options), scaler=scaler), []
    for slope in (1.0, torch.inf, 1.0):
        scaler.scale(weight.sum() * slope).backward()
        wrapped.step()
        wrapped.zero_grad()
        skipped.append(wrapped.step_was_skipped)
    assert skipped == [False, True, False]
