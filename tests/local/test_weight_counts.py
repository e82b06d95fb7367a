"""`qlorajob plan`'s formulas, against the real layers and against a training step on fake tensors at real width."""

import contextlib
import copy
import dataclasses
import json
import types
import weakref

import bitsandbytes as bnb
import pytest
import torch
import torch.distributed as dist
import transformers
from torch._subclasses import FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from qlorajob.sizing import formulas, memory
from qlorajob.sizing.shape import ModelShape
from qlorajob.sizing.targets import ATTENTION
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.distributed.fsdp import Sharder
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.kernels import attention, grouped, head, linear4bit
from qlorajob_trainer.kernels.forward import ForwardPass
from qlorajob_trainer.models import adapter, architecture, blocks, census, experts, precision, shards, stored
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.patches import Patches
from qlorajob_trainer.models.quantized_model import QuantizedModel
from tests.support import families, in_process, shapes

SEVEN = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]


def base_of(config):
    return ModelInfo("model", None, config, {}, None, None)


def as_published(config):
    return json.loads(config.to_json_string())


@pytest.mark.parametrize("targets", [["all-linear"], SEVEN, list(ATTENTION), ["down_proj"]], ids=lambda each: each[-1])
@pytest.mark.parametrize("family", families.FAMILIES)
def test_the_formulas_count_each_familys_quantised_and_trained_weights_exactly(family, targets):
    config, plan = families.config_of(family), in_process.plan_of(lora={"targetModules": targets})
    real, counted = census.of(plan, base_of(config)), formulas.weights_of(as_published(config))
    assert (counted.quantised, counted.adapter(plan.lora)) == (real.quantised, real.trained)
    assert [sum(each.size for each in block) for block in counted.blocks] == [
        sum(each.size for each in block) for block in real.blocks
    ]


def test_an_adapter_whose_keys_peft_would_rename_and_drop_is_refused_before_the_training():
    config = transformers.AutoConfig.for_model("mistral_large4")
    with pytest.raises(Diagnosed, match="never load it"):
        census.of(in_process.plan_of(), base_of(config))
    assert census.of(in_process.plan_of(lora={"targetModules": list(ATTENTION)}), base_of(config)).trained


SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
GEMMA_3_4B = {
    "model_type": "gemma3",
    "text_config": {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
    },
    "vision_config": SIGLIP | {"image_size": 896, "patch_size": 14},
}
# transformers' defaults for these are the sizes of a published model.
DEFAULTS = (
    "mixtral deepseek_v3 gemma2 phi3 mistral3 qwen3_5 qwen3_5_moe qwen3_next qwen2_5_vl glm4_moe llama4 falcon_h1"
)
REAL = {
    "gemma3": GEMMA_3_4B,
    "qwen3_moe": shapes.QWEN3_30B,
    "gpt_oss": shapes.GPT_OSS_120B,
    "llama": shapes.LLAMA_3_70B,
}


@pytest.mark.parametrize("kind", [*REAL, *DEFAULTS.split()])
def test_at_real_sizes_they_count_all_weights_within_a_hundredth(kind):
    config = transformers.AutoConfig.for_model(**copy.deepcopy(REAL.get(kind, {"model_type": kind})))
    settings = REAL.get(kind) or as_published(config)
    total = architecture.skeleton(base_of(config)).num_parameters()
    assert formulas.weights_of(settings).total == pytest.approx(total, rel=0.01)


class PeakBytes(TorchDispatchMode):
    """Adds up the live storages after each operator. FSDP frees one by resizing it, so each is asked again."""

    def __init__(self):
        super().__init__()
        self.storages, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operator, kinds, arguments=(), options=None):
        if torch.distributed.tensor.DTensor in kinds:
            return NotImplemented
        result = operator(*arguments, **options or {})
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and each.device.type != "meta"]
        self.storages.update(each.untyped_storage() for each in made)
        if any(each.nbytes > 2**20 for each in made):
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages))
        return result


def fake_files(base, _):
    """Files that have the model's own names, and no values."""
    weights = architecture.skeleton(base).state_dict()

    def read(key):
        stays_on_the_host = key.endswith(("_proj", "_proj.weight"))  # so it must not count
        return torch.empty(() if stays_on_the_host else weights[key].shape, dtype=torch.bfloat16).expand(
            weights[key].shape
        )

    return types.SimpleNamespace(keys=list(weights), read=read, quantized=lambda _: None)


def fake_params_4bit(data, *_, **__):
    """A fake tensor cannot be of another subclass too."""
    weight = torch.nn.Parameter(data, requires_grad=False)
    weight.compress_statistics, weight.quant_type = True, "nf4"
    return weight


@contextlib.contextmanager
def fake_ranks(count):
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=count)
    try:
        yield ProcessGroup(0, count, in_process.CPU)
    finally:
        dist.destroy_process_group()


def peak_of_two_steps(config, plan, group, implementation):
    """Load, shard and train as the trainer does on a GPU, but without Liger, with every layer checkpointed."""
    base, mode = base_of(config), FakeTensorMode(allow_non_fake_inputs=True)
    sharder = Sharder(plan, group) if plan.strategy == "fsdp" else None
    bnb.functional.quantize_blockwise(torch.ones(256))  # it makes a table at its first call, from real numbers
    with mode, PeakBytes() as watcher:
        loaded = QuantizedModel(plan, base, torch.bfloat16, in_process.CPU)
        adapted = adapter.add(loaded.model, plan, base).train()
        loaded.fill_by_block(sharder.shard if sharder else lambda _: None)
        if sharder:
            sharder.finish(adapted)
        adapted.config._attn_implementation = implementation
        for patch in (linear4bit.fuse, grouped.use_for_experts):
            patch(adapted, Patches())
        blocks.ActivationCheckpointing(adapted, None, Patches())
        layout = "padded" if implementation == "eager" else "packed"
        forward = ForwardPass(adapted, precision.BY_NAME["bf16"], layout, "chunked", head.ChunkedHead())
        moments = [torch.zeros_like(shards.local(each)) for each in adapter.trainable(adapted).values() for _ in "mv"]
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            batch = forward.collate([in_process.example(0, LENGTH)])
        batch = type(batch)(**tree_map_only(torch.Tensor, mode.from_tensor, vars(batch)))
        with linear4bit.adapters_cast_once(adapted):
            for _ in range(2):
                in_process.one_pass(forward, batch)
    assert moments
    return watcher.peak


LENGTH, LAYERS = 2048, 4
CASES = {
    "Qwen3-30B-A3B, attention": (shapes.QWEN3_30B, list(ATTENTION), {}),
    "Qwen3-30B-A3B, all-linear": (shapes.QWEN3_30B, ["all-linear"], {}),
    "gpt-oss-120b, attention": (shapes.GPT_OSS_120B, list(ATTENTION), {}),
    "Llama 3.1 70B, fsdp": (shapes.LLAMA_3_70B, ["all-linear"], {"gpusPerPod": 2, "strategy": "fsdp"}),
}


@pytest.mark.parametrize(("settings", "targets", "distributed"), CASES.values(), ids=CASES)
def test_the_estimate_is_within_a_tenth_of_a_fake_run_at_real_width(monkeypatch, settings, targets, distributed):
    for sizes in (memory.LOGIT_ROWS_AT_ONCE, memory.QUANTISED_AT_ONCE, memory.EXPERT_WEIGHTS_AT_ONCE):
        monkeypatch.setitem(sizes, "cpu", sizes["cuda"])
    monkeypatch.setattr(bnb.nn, "Params4bit", fake_params_4bit)
    monkeypatch.setattr(bnb.nn.modules, "Params4bit", fake_params_4bit)
    monkeypatch.setattr(stored, "WeightFiles", fake_files)
    monkeypatch.setattr(torch.nn.Module, "to", lambda self, *_, **__: self)  # it cannot move fake tensors
    monkeypatch.setattr(ProcessGroup, "barrier", lambda _: None)
    settings = settings | {"num_hidden_layers": LAYERS}
    shape, plan = ModelShape.of(settings), in_process.plan_of(lora={"targetModules": targets}, distributed=distributed)
    rows = LENGTH * shape.active_experts
    bounds = property(lambda self: [rows * at // 128 for at in range(len(self.ends) + 1)], lambda *_: None)
    monkeypatch.setattr(experts.Groups, "bounds", bounds)  # a fake tensor has no values, so each expert gets as many
    with fake_ranks(plan.world_size) as group:
        implementation = "eager" if shape.keeps_scores else attention.VARIABLE_LENGTH
        measured = peak_of_two_steps(transformers.AutoConfig.for_model(**settings), plan, group, implementation)
    without_liger = {"fused_loss": False, "fused_norms": False, "fused_activations": False}
    paths = dataclasses.replace(memory.Paths.expected(shape, plan, 2), **without_liger)
    estimate = memory.estimate(memory.Workload(shape, plan, 2, paths), LENGTH, LENGTH, LAYERS)
    estimated = estimate.peak - memory.RUNTIME_BYTES["cuda"]
    print(f"{estimated / 2**30:.2f} GiB estimated, {measured / 2**30:.2f} measured: {estimated / measured - 1:+.1%}")
    assert estimated == pytest.approx(measured, rel=0.1)
