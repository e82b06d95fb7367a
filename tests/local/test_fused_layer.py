"""What the fused 4-bit layer saves, counted in operators, and that its shortcuts change nothing."""

import collections

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.models import blocks
from qlorajob_trainer.models.patches import Patches
from tests.support import in_process
from tests.support.in_process import GATED, example, partly_trained

PASSES = 4
LLAMA = transformers.LlamaConfig(**GATED)


class Operators(TorchDispatchMode):
    """Counts those that launch a kernel on a GPU."""

    def __init__(self):
        super().__init__()
        self.count, self.outputs = collections.Counter(), []

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        name = operator.overloadpacket.__name__
        if not operator.is_view and name not in ("new_empty", "_unsafe_view"):
            self.count[name] += 1
            self.outputs.append((name, tuple(getattr(result, "shape", ()))))
        return result


def count_a_step(adapted):
    layer = blocks.of(adapted)[0].mlp.up_proj
    inputs, gradient = torch.randn(2, 1, 50, 64, dtype=torch.bfloat16)
    with Operators() as operators, linear4bit.adapters_cast_once(layer):
        for _ in range(PASSES):
            with in_process.autocast(adapted, torch.bfloat16):
                outputs = layer(inputs.detach().requires_grad_())
            outputs.backward(gradient)
    adapted.zero_grad()
    over_tokens = sum(shape in ((50, 64), (1, 50, 64)) for _, shape in operators.outputs)
    return operators.count, over_tokens


def test_a_step_takes_fewer_operators(tmp_path):
    adapted = partly_trained(LLAMA, tmp_path, torch.bfloat16)
    plain, plain_over_tokens = count_a_step(adapted)
    linear4bit.fuse(adapted, Patches())
    fused, over_tokens = count_a_step(adapted)
    linear4bit.keep_dequantised(blocks.of(adapted), Patches())
    kept, _ = count_a_step(adapted)
    print(f"{plain.total()} operators, fused {fused.total()}, kept dequantised {kept.total()}")
    print(f"{plain_over_tokens} write a tensor of the layer's width for every token, fused {over_tokens}")
    assert (fused["dequantize_4bit"], kept["dequantize_4bit"]) == (2 * PASSES, 0)
    assert fused["_to_copy"] == 2 + 2 * PASSES, "A and B once, and their gradients"
    assert not {"add", "mul", "clone"} & fused.keys()
    assert (over_tokens, plain_over_tokens > 2 * over_tokens) == (4 * PASSES, True)
    assert kept.total() < fused.total() < plain.total()


def test_a_recomputation_skips_the_last_product_of_each_block(tmp_path):
    adapted = partly_trained(LLAMA, tmp_path)
    with in_process.selected(adapted) as selection:
        batch, counts = selection.forward.collate([example(0, 30)]), []
        for checkpointed in (0, None):
            blocks.ActivationCheckpointing(adapted, checkpointed, selection.patches)
            with Operators() as operators:
                in_process.one_pass(selection.forward, batch)
            counts.append(operators.count["dequantize_4bit"])
    assert counts[1] - counts[0] == 2 * (7 - 1)


@pytest.mark.parametrize("dequantised", [0, 1])
def test_dropout_and_kept_weights_give_pefts_gradients(tmp_path, dequantised):
    config, examples = transformers.Qwen2Config(**GATED), [example(0, 40)]
    adapted = partly_trained(config, tmp_path, lora={"dropout": 0.3}).train()
    torch.manual_seed(1)
    expected = in_process.plain_result(adapted, examples)
    with in_process.selected(adapted) as selection:
        selection.keep_dequantised(dequantised)
        blocks.ActivationCheckpointing(adapted.train(), 1, selection.patches)
        torch.manual_seed(1)
        assert max(in_process.errors_against(expected, selection.forward, examples)) < 1e-4
        assert ("dequantised layers" in selection.used) == bool(dequantised)


def test_a_weight_that_is_not_gathered_is_an_error(tmp_path):
    layer = blocks.of(adapted := partly_trained(LLAMA, tmp_path))[0].mlp.up_proj
    linear4bit.fuse(adapted, Patches())
    layer.base_layer.weight.data = layer.base_layer.weight.data[:0]
    with pytest.raises(RuntimeError, match="invalid for input of size 0"):
        layer(torch.ones(1, 64))
