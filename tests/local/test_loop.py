"""The loop and its parts in this process, on a real process group of one rank."""

import contextlib
import dataclasses
import json
import math
from collections import OrderedDict

import jsonschema
import pytest
import torch
import torch.distributed as dist
import transformers
from accelerate.state import AcceleratorState

from qlorajob.api.spec import Training
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import main, optimizers, runner
from qlorajob_trainer.distributed import ddp
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.export import results
from qlorajob_trainer.models import adapter, base_model, blocks
from qlorajob_trainer.objectives.sft import Sft
from qlorajob_trainer.preflight import budget, checks
from qlorajob_trainer.preflight import setup as preflight
from qlorajob_trainer.progress import ProgressMeter
from qlorajob_trainer.trackers import Trackers
from tests.support import in_process, jobs, models

SHORT = {"epochs": None, "maxSteps": 4, "batchSize": 8}


@pytest.fixture
def lone_rank():
    with in_process.lone_rank() as group:
        yield group


@pytest.fixture
def train(plan_for, lone_rank, tmp_path, monkeypatch):
    """Trains as a rank does, and returns the report. Each call is a new attempt on the same output."""
    monkeypatch.setattr(preflight, "join", lambda _: lone_rank)

    def attempt(precision="auto", **spec):
        AcceleratorState._reset_state()
        (state := tmp_path / f"state-{len(list(tmp_path.glob('state-*')))}").mkdir()
        monkeypatch.setenv(channel.STATE_VARIABLE, str(state))
        plan = plan_for(**spec)  # validation would refuse fp16 without a GPU
        settings = plan.training.model_copy(update={"precision": precision})
        setup = preflight.check(plan.model_copy(update={"training": settings}))
        with contextlib.closing(preflight.claim_output(setup)) as output:
            return main.train(setup, output, ProgressMeter(setup.total_steps))

    return attempt


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant"])
@pytest.mark.parametrize(("settings", "warmup"), [({}, 0), ({"warmup_steps": 3}, 3), ({"warmup_ratio": 0.35}, 4)])
def test_the_schedules_are_those_of_transformers(schedule, settings, warmup):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.01)
    theirs = transformers.get_scheduler(schedule.replace("constant", "constant_with_warmup"), optimizer, warmup, 10)
    training = Training(learning_rate=0.01, schedule=schedule, **settings)
    ours = [optimizers.learning_rate(training, step, 10) for step in range(10)]
    assert ours == pytest.approx([0.01 * theirs.lr_lambdas[0](step) for step in range(10)], abs=1e-12)


def test_biases_and_norms_get_no_weight_decay(tmp_path):
    config, lora = transformers.GPT2Config(**in_process.SMALL), {"dora": True, "modulesToSave": ["ln_f", "wpe"]}
    adapted = in_process.partly_trained(config, tmp_path, lora=lora)
    groups = optimizers.build(adapted, Training(weight_decay=0.1)).param_groups
    decay_of = {weight: group["weight_decay"] for group in groups for weight in group["params"]}
    theirs = transformers.Trainer.get_decay_parameter_names(None, adapted)
    expected = {name: 0.1 * (name in theirs) for name in adapter.trainable(adapted)}
    assert {name: decay_of[weight] for name, weight in adapter.trainable(adapted).items()} == expected
    assert set(expected.values()) == {0, 0.1}


def test_the_report_follows_its_published_schema(one_process):
    schema = json.loads((jobs.ROOT / "deploy/report.schema.json").read_text())
    jsonschema.validate(report := jobs.report_in(one_process), schema)
    assert report.keys() == schema["properties"].keys()


def test_little_memory_means_passes_sized_and_checkpointed_by_their_tokens(train, one_process, monkeypatch):
    passes, forward = [], runner.ModelRunner.forward

    def watched(self, batch):
        found, before = forward(self, batch=batch), len(checkpoints)
        passes.extend([(sum(batch.lengths), before)] if torch.is_grad_enabled() else [])
        checkpoints.clear()
        return found

    checkpoints, checkpoint = [], blocks.checkpoint
    monkeypatch.setattr(
        blocks, "checkpoint", lambda *given, **named: checkpoints.append(1) or checkpoint(*given, **named)
    )
    monkeypatch.setattr(runner.ModelRunner, "forward", watched)
    # As if a pass of up to 900 tokens fitted when checkpointed, and one of up to 700 without.
    monkeypatch.setattr(budget.fitting, "_fits", lambda _, tokens, __, layers, ___: tokens <= (900 if layers else 700))
    report = train()
    assert report.losses == pytest.approx(jobs.report_in(one_process)["losses"], abs=1e-4)
    assert (report.micro_batch_tokens, max(passes)[0] <= 900) == (900, True)
    assert {(tokens > 700, layers) for tokens, layers in passes} == {(True, 2), (False, 0)}


def test_a_model_of_unknown_sizes_fills_the_tokens_of_its_longest_example(train, tmp_path):
    report = train(
        model={"uri": f"file://{models.write_unsized_model(tmp_path / 'xglm')}"},
        training=SHORT | {"microBatchSize": None},
    )
    assert (report.micro_batch_tokens, report.estimated_memory_bytes) == (report.longest_example_tokens, None)
    assert report.eval_loss_after < report.eval_loss_before


def test_a_guessed_encoding_reaches_the_log_and_the_report(train, tmp_path, capsys):
    rows = "".join(f"Как сбросить пароль {number}?,Никак\n" for number in range(8))
    (path := tmp_path / "rows.csv").write_text(f"prompt,completion\n{rows}", "cp1251")
    report = train(dataset={"uri": f"file://{path}"}, output={"uri": f"file://{tmp_path}/out"}, training=SHORT)
    (warning,) = report.warnings
    assert warning.startswith("rows.csv was guessed to be cp1251")
    assert warning in capsys.readouterr().out


def test_a_stop_saves_the_step_and_dropout_resumes_exactly(train, tmp_path, monkeypatch):
    spec = {"lora": {"dropout": 0.3}, "training": SHORT}
    undisturbed = train(**spec, output={"uri": f"file://{tmp_path}/undisturbed"})
    requests = iter([False, True, False, False])
    monkeypatch.setattr(channel, "stop_requested", lambda: next(requests))
    assert (train(**spec), [each.name for each in (tmp_path / "checkpoints").iterdir()]) == (None, ["step-2"])
    assert train(**spec).losses == undisturbed.losses


@pytest.mark.parametrize(("optimizer", "strategy"), [("adamw", "ddp"), ("adamw8bit", "ddp"), ("adamw", "fsdp")])
def test_a_step_that_fp16_skips_changes_neither_the_adapter_nor_the_schedule(
    train, tmp_path, monkeypatch, optimizer, strategy
):
    """accelerate scales the loss only on a GPU, so the test gives it torch's scaler for the CPU."""

    class Scaling(ddp.Accelerator):
        def __init__(self, **options):
            super().__init__(**options)
            self.scaler, self.native_amp = torch.amp.GradScaler("cpu", init_scale=64), True

    def overflowing(self, log_probs, batch):
        if log_probs.requires_grad and len(rates) == 1:
            log_probs.register_hook(lambda gradient: gradient * math.inf)
        return summed_loss(self, log_probs, batch)

    rates, summed_loss = [], Sft.summed_loss
    monkeypatch.setattr(f"qlorajob_trainer.distributed.{strategy}.Accelerator", Scaling)
    monkeypatch.setattr(Sft, "summed_loss", overflowing)
    monkeypatch.setattr(Trackers, "log", lambda _, step, loss, norm, rate, epoch: rates.append(rate))
    settings = SHORT | {"optimizer": optimizer, "checkpointEverySteps": 1, "keepCheckpoints": 4}
    train("fp16", training=settings, distributed={"strategy": strategy})
    assert rates == pytest.approx([0.01, 0.0075, 0.0075, 0.005])
    folders = [tmp_path / f"checkpoints/step-{step}" for step in (1, 2, 3)]
    first, skipped, third = ((folder / adapter.WEIGHTS_FILE).read_bytes() for folder in folders)
    assert first == skipped != third
    saved = [torch.load(folder / "optimizer.pt") for folder in folders]
    assert [(each["scheduled_steps"], each["loss_scale"]) for each in saved] == [(1, 64), (1, 32), (2, 32)]


def test_a_gradient_that_is_not_finite_fails_the_job_outside_fp16(train, monkeypatch):
    monkeypatch.setattr(Sft, "summed_loss", lambda _, log_probs, __: (log_probs.sum() * 0).sqrt())
    with pytest.raises(Diagnosed, match="grad_norm is nan at step 1"):
        train(training=SHORT)


def test_ddp_broadcasts_only_the_adapter(lone_rank, tiny_model, monkeypatch, recwarn):
    adapted, sent = in_process.load(tiny_model), []
    monkeypatch.setattr(dist, "_broadcast_coalesced", lambda _, tensors, *__: sent.extend(tensors))
    monkeypatch.setattr(dist, "broadcast", lambda tensor, _: sent.append(tensor))
    plan, module = in_process.plan_of(distributed={"pods": 2}), torch.nn.Sequential(OrderedDict(model=adapted))
    module.may_skip_weights = False
    recwarn.clear()
    wrapped = ddp.DdpModel(module, optimizers.build(adapted, plan.training), plan, "no").module
    wrapped(torch.ones(1, 4, dtype=torch.long))
    assert [each.data_ptr() for each in sent] == [each.data_ptr() for each in adapter.trainable(adapted).values()]
    assert not recwarn.list


@dataclasses.dataclass(frozen=True)
class BesideAnother(ProcessGroup):
    def gather(self, value):
        return [value, value, value * 2]


def test_ranks_with_different_models_are_refused(tiny_model):
    base = base_model.inspect(in_process.plan_of(model={"uri": f"file://{tiny_model}"}), None)
    with pytest.raises(Diagnosed, match="another model for rank 2"):
        checks.identify_model(base, BesideAnother(0, 3, in_process.CPU))


def test_adapters_that_differ_between_ranks_are_not_saved(train, tmp_path, monkeypatch):
    def beside_another(setup, *others):
        save_adapter(dataclasses.replace(setup, group=BesideAnother(0, 3, in_process.CPU)), *others)

    save_adapter = results.save_adapter
    monkeypatch.setattr(results, "save_adapter", beside_another)
    with pytest.raises(Diagnosed, match="different adapters") as raised:
        train(training=SHORT)
    assert (raised.value.reason, (tmp_path / "adapter").exists()) == ("RanksDiverged", False)


def test_a_collective_that_delivers_wrong_numbers_is_found(lone_rank, monkeypatch):
    checks.try_collectives("zero3", lone_rank)
    monkeypatch.setattr(dist, "all_reduce", torch.Tensor.zero_)
    with pytest.raises(Diagnosed, match=r"all_reduce gave 0\.0 in place of 1\.0") as raised:
        checks.try_collectives("ddp", lone_rank)
    assert raised.value.reason == "NetworkFailure"
