"""Every fast path that a GPU takes, with Liger's real kernels in Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch
import transformers

from qlorajob.sizing import memory
from qlorajob.sizing.shape import ModelShape
from qlorajob_trainer.kernels import fast_paths, head, liger
from qlorajob_trainer.kernels.fast_paths import FastPath
from qlorajob_trainer.models import blocks
from qlorajob_trainer.models.patches import Patches, Unsuitable
from tests.support import in_process, jobs
from tests.support.in_process import EXPERTS, GATED, example, partly_trained

EXAMPLES = [example(0, 19), example(1, 10)]
LLAMA = transformers.LlamaConfig(**GATED)
ON_A_GPU = [
    path for path in FastPath if path.name not in ("SUPERVISED_LOGITS", "UNGROUPED", "COMPILED", "GROUPED_EXPERTS")
]
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-2}
ONE_LAYER = GATED | {"num_hidden_layers": 1}
NORMS, ACTIVATIONS, ROPE = FastPath.FUSED_NORMS, FastPath.FUSED_ACTIVATIONS, FastPath.FUSED_ROPE


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_a_llama_passes_every_trial_and_gives_the_plain_gradients(tmp_path, dtype):
    adapted = partly_trained(LLAMA, tmp_path, dtype)
    expected = in_process.plain_result(adapted, EXAMPLES, dtype)
    with in_process.selected(adapted, dtype, longest=12, gpu_kernels=True) as selection:
        assert (selection.used, selection.dropped) == (ON_A_GPU, {})
        shape, plan = ModelShape.of(LLAMA.to_dict()), in_process.plan_of()
        assert selection.paths == memory.Paths.expected(shape, plan, dtype_bytes=2)
        blocks.ActivationCheckpointing(adapted.train(), 1, selection.patches)
        with torch.profiler.profile() as profile:
            errors = in_process.errors_against(expected, selection.forward, EXAMPLES)
    ran = {event.name for event in profile.events()}
    assert {f"Liger{name}FunctionBackward" for name in ("RMSNorm", "SiLUMul", "StridedRope")} <= ran
    assert not {"aten::rsqrt", "aten::silu", "aten::full_like"} & ran, "train() has not put the plain code back"
    print(errors)
    assert max(errors) < TOLERANCE[dtype]


def put_on(adapted, paths, patches):
    """Without their trials. Returns the forward, and the paths that found nothing to replace."""
    trial, unsuitable = in_process.trial_of(adapted, adapted.dtype), []
    forward = trial.plain
    for path in paths:
        try:
            forward = fast_paths.apply(path, forward, trial, patches)
        except Unsuitable:
            unsuitable.append(path)
    return forward, unsuitable


FAMILIES = {
    "gemma 2": (transformers.Gemma2Config(**ONE_LAYER, final_logit_softcapping=3.0), []),
    "olmo 2": (transformers.Olmo2Config(**ONE_LAYER), []),
    "experts": (transformers.Qwen3MoeConfig(**EXPERTS | {"num_hidden_layers": 1}), [ACTIVATIONS]),
    "cohere": (transformers.CohereConfig(**ONE_LAYER, eos_token_id=1), [NORMS, ROPE]),
    "phi 3": (transformers.Phi3Config(**ONE_LAYER, pad_token_id=0, eos_token_id=1), [ACTIVATIONS]),
}


@pytest.mark.parametrize(("config", "unsuitable"), FAMILIES.values(), ids=FAMILIES)
def test_other_families_get_the_kernels_that_match_their_code(tmp_path, config, unsuitable):
    adapted = partly_trained(config, tmp_path, lora={"targetModules": ["o_proj"]})
    adapted.enable_input_require_grads()  # so that the only layer's kernels all run backwards
    expected = in_process.plain_result(adapted, EXAMPLES)
    experts = [each for name, each in adapted.named_modules() if "experts" in name]
    before = [each.forward for each in experts]
    with Patches() as patches:
        paths = [FastPath.CHUNKED_LOSS, FastPath.FUSED_LOSS, NORMS, ACTIVATIONS, ROPE]
        forward, found = put_on(adapted, paths, patches)
        assert found == unsuitable
        assert [each.forward for each in experts] == before
        assert max(in_process.errors_against(expected, forward, EXAMPLES)) < 1e-4


def test_the_fused_loss_serves_a_head_with_trained_rows(tmp_path):
    adapted = partly_trained(LLAMA, tmp_path, rows={"lm_head": [*{int(each.tokens[-1]) for each in EXAMPLES}]})
    expected = in_process.plain_result(adapted, EXAMPLES)
    with Patches() as patches:
        forward, unsuitable = put_on(adapted, [FastPath.CHUNKED_LOSS, FastPath.FUSED_LOSS], patches)
        assert unsuitable == []
        assert max(in_process.errors_against(expected, forward, EXAMPLES)) < 1e-4


def test_a_feed_forward_layer_with_a_clamp_is_left_alone():
    class Clamped(liger.LlamaMLP):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x).clamp(max=7000)) * self.up_proj(x))

    with pytest.raises(Unsuitable):
        liger.fuse_gated_activations(Clamped(LLAMA), Patches())


@pytest.mark.parametrize("cap", [None, 2.0])
def test_the_cross_entropy_spans_several_blocks_and_checks_its_targets(cap):
    logits, targets = torch.randn(2, 40_000, generator=torch.Generator().manual_seed(0)), torch.tensor([39_999, 3])
    plain, fused = logits.clone(), logits.clone()
    assert liger.cross_entropy(fused, targets, cap, True).allclose(head.cross_entropy(plain, targets, cap, True))
    assert fused.allclose(plain, atol=1e-6)
    with pytest.raises(RuntimeError, match="out of bounds"):
        liger.cross_entropy(logits, targets + 1, cap, True)


def test_a_block_keeps_what_the_estimate_says(tmp_path):
    config = transformers.LlamaConfig(**GATED | {"intermediate_size": 224, "num_key_value_heads": 4})
    adapted, kept = partly_trained(config, tmp_path, torch.float16, lora={"rank": 1}), {}

    def note(tensor):
        if len(tensor) == 1 or tensor.shape[0] == 16:  # a weight has no row for each token
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    saving = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    blocks.of(adapted)[1].register_forward_pre_hook(lambda *_: saving.__enter__())
    blocks.of(adapted)[1].register_forward_hook(lambda *_: saving.__exit__())
    with Patches() as patches:
        forward, _ = put_on(adapted, ON_A_GPU, patches)
        in_process.one_pass(forward, forward.collate([example(0, 16)]))
    shape, plan = ModelShape.of(config.to_dict()), in_process.plan_of(lora={"rank": 1})
    work = memory.Workload(shape, plan, 2, memory.Paths.expected(shape, plan, 2))
    assert sum(kept.values()) / 16 == pytest.approx(memory.kept_bytes(work, 16), rel=0.05)


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [(90, "bfloat16"), (75, "float16"), *(pytest.param(each, "bfloat16", marks=pytest.mark.long) for each in (80, 89))],
)
def test_each_kernel_compiles_for_a_gpu_as_it_is_called(tmp_path, capability, dtype):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.compile_for", str(capability), dtype]
    done = subprocess.run(
        command, env=environment | {"TRITON_CACHE_DIR": str(tmp_path)}, cwd=jobs.ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    pairs = [f"_{name}_{half}_kernel" for name in ("rms_norm", "swiglu") for half in ("forward", "backward")]
    assert set(done.stdout.split()) == {*pairs, "_triton_rope_strided", "liger_cross_entropy_kernel"}
    assert len(list(tmp_path.rglob("*.cubin"))) >= 8
