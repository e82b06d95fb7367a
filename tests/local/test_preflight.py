"""What is refused before any weights are read: these models have none."""

import contextlib
import json
import shutil

import pytest
import torch
import torch.distributed as dist

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models import base_model, precision
from qlorajob_trainer.preflight import checks
from tests.support import jobs

ALONE = ProcessGroup(0, 1, torch.device("cpu"))
IN_8_BITS = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": True}}
OWN_CODE = {"model_type": "unheard_of", "auto_map": {"AutoConfig": "own.Config"}}


@pytest.fixture
def weightless(tiny_model, tmp_path):
    def make(**config):
        folder = shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
        (folder / "config.json").write_text(json.dumps(json.loads((tiny_model / "config.json").read_text()) | config))
        return {"uri": f"file://{folder}"}

    return make


@pytest.mark.parametrize(
    ("config", "spec", "reason", "words"),
    [
        ({}, {"lora": {"targetModules": ["q_proj", "c_attn"]}}, "LoraTargetNotFound", "no c_attn; its linear layers"),
        ({}, {"lora": {"modulesToSave": ["mlp"]}}, "InvalidSpec", "mlp is quantised"),
        (OWN_CODE, {}, "InvalidSpec", "spec.model.trustRemoteCode"),
        ({"model_type": "distilbert"}, {}, "InvalidSpec", "neither a causal nor"),
        ({"quantization_config": {"quant_method": "awq"}}, {}, "InvalidSpec", "quantised with awq"),
        (IN_8_BITS, {"distributed": {"strategy": "zero3"}}, "ShardedDtypeMismatch", "8 bits"),
        (IN_8_BITS, {"output": {"merge": True}}, "InvalidSpec", "spec.output.merge"),
        ({"hidden_size": 2**24}, {"output": {"merge": True}}, "DiskFull", "the output needs at least"),
    ],
)
def test_a_model_that_cannot_work(plan_for, weightless, config, spec, reason, words):
    plan = plan_for(model=weightless(**config), **spec)
    with pytest.raises(Diagnosed, match=words) as raised:
        checks.check_model(plan, base_model.inspect(plan, None), ALONE)
    assert raised.value.reason == reason


def test_a_models_own_code_runs_once_it_is_trusted(plan_for, weightless, tmp_path):
    source = weightless(**OWN_CODE)
    code = "from transformers import LlamaConfig\nclass Config(LlamaConfig):\n    model_type = 'unheard_of'\n"
    (tmp_path / "model/own.py").write_text(code)
    base = base_model.inspect(plan_for(model=source | {"trustRemoteCode": True}), None)
    assert type(base.config).__name__ == "Config"


def test_tokens_that_the_model_lacks_are_found_in_the_data(training, weightless, tmp_path):
    failure = jobs.run(training(tmp_path / "out", model=weightless(vocab_size=100)), tmp_path)["failure"]
    assert (failure["reason"], "knows only 100" in failure["message"]) == ("IndexOutOfRange", True)


def test_a_model_that_cannot_fit_is_refused(training, weightless, tmp_path):
    model = weightless(intermediate_size=2**30)
    failure = jobs.run(training(tmp_path / "out", model=model, lora={"targetModules": ["q_proj"]}), tmp_path)["failure"]
    assert (failure["reason"], "a rank needs at least" in failure["message"]) == ("HostOutOfMemory", True)


def test_a_library_of_another_version_is_named(plan_for, tmp_path, monkeypatch):
    (tmp_path / "peft-0.4.0.dist-info").mkdir()
    (tmp_path / "peft-0.4.0.dist-info/METADATA").write_text("Name: peft\nVersion: 0.4.0\n")
    assert "deepspeed" in checks.library_versions(plan_for(distributed={"strategy": "zero1"}))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Diagnosed, match=r"needs peft.*, not 0\.4\.0"):
        checks.library_versions(plan_for())


@pytest.mark.parametrize(
    ("version", "taken"),
    [("2.10.0", False), ("2.11.0a0+eb65b36.nv26.2", True), ("2.11.0+cu130", True), ("2.14.1", True), ("2.15.0", False)],
)
def test_torch_may_be_any_from_2_11_to_2_14(plan_for, tmp_path, monkeypatch, version, taken):
    (tmp_path / "torch-0.dist-info").mkdir()
    (tmp_path / "torch-0.dist-info/METADATA").write_text(f"Name: torch\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with contextlib.nullcontext() if taken else pytest.raises(Diagnosed, match="needs torch"):
        assert checks.library_versions(plan_for())["torch"] == version


@pytest.mark.parametrize(
    ("wanted", "model_type", "has_bf16", "expected"),
    [
        ("auto", "llama", True, "bf16"),
        ("auto", "llama", False, "fp16"),
        ("auto", "llama", None, "fp32"),
        ("auto", "mt5", True, "bf16"),
        ("auto", "mt5", False, "fp32"),
        ("fp16", "llama", True, "fp16"),
    ],
)
def test_the_precision_suits_the_gpu_and_the_model(wanted, model_type, has_bf16, expected):
    assert precision.choose(wanted, model_type, has_bf16).name == expected


@pytest.mark.parametrize(("wanted", "words"), [("fp16", "mt5 models overflow"), ("bf16", "no bf16")])
def test_a_precision_that_cannot_work_on_a_t4_is_refused(wanted, words):
    with pytest.raises(Diagnosed, match=words):
        precision.choose(wanted, "mt5", has_bf16=False)


class WithoutReduceScatter(dist.ProcessGroup):
    """A backend for one rank that, like NCCL's in torch 1.11, has every collective but that one."""

    def getBackendName(self):
        return "old"

    def done(self, *_, **__):
        (future := torch.futures.Future()).set_result(None)
        return torch._C._distributed_c10d._create_work_from_future(future)

    allreduce = broadcast = allgather = reduce = all_gather_single = _allgather_base = done


def test_a_missing_collective_is_found_by_the_strategy_that_needs_it():
    dist.Backend.register_backend("old", lambda _, rank, size, __: WithoutReduceScatter(rank, size), devices=["cpu"])
    dist.init_process_group("old", store=dist.HashStore(), rank=0, world_size=1)
    try:
        checks.try_collectives("zero2", ALONE)
        with pytest.raises(Diagnosed, match="zero3 needs reduce_scatter") as raised:
            checks.try_collectives("zero3", ALONE)
    finally:
        dist.destroy_process_group()
    assert raised.value.reason == "UnsupportedCollective"
