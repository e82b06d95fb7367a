"""Passes at real sizes on fake tensors, which have shapes and no values.

Reading a value raises, so each pass here also shows that it would never make the host wait for a GPU.
"""

import dataclasses
import weakref

import bitsandbytes as bnb
import peft
import pytest
import torch
import transformers
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from qlorajob.sizing import memory
from qlorajob.sizing.shape import ModelShape
from qlorajob_trainer.kernels import attention, head, linear4bit
from qlorajob_trainer.kernels.forward import ForwardPass
from qlorajob_trainer.models import blocks, precision
from qlorajob_trainer.models.patches import Patches
from tests.support import in_process

LAYERS, LENGTHS = 3, [2048, 1500, 548]
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA = transformers.LlamaConfig(**LLAMA_8B, vocab_size=128256, num_hidden_layers=LAYERS)
MISTRAL = transformers.MistralConfig(**LLAMA_8B, sliding_window=1024, num_hidden_layers=LAYERS)
GEMMA_2 = transformers.Gemma2Config(num_hidden_layers=LAYERS)


class Watcher(TorchDispatchMode):
    """Follows the bytes of the tensors that are made under it, and the calls of flash attention."""

    def __init__(self, earlier):
        super().__init__()
        self.seen = weakref.WeakSet(tensor.untyped_storage() for tensor in earlier)
        self.live = self.peak = 0
        self.flash_calls = []

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        if "varlen_attn" in operator.name():
            self.flash_calls.append(dict(zip((each.name for each in operator._schema.arguments), arguments)))  # noqa: B905
            self.flash_calls[-1] = tree_map_only(torch.Tensor, lambda t: (t.dtype, len(t)), self.flash_calls[-1])
        for storage in (each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)):
            if storage not in self.seen:
                self.seen.add(storage)
                self.add(storage.nbytes())
                weakref.finalize(storage, self.add, -storage.nbytes())
        return result

    def add(self, count):
        self.live += count
        self.peak = max(self.peak, self.live)


def fake_model(config, implementation, mode):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for name, layer in list(model.model.named_modules()):
            if type(layer) is torch.nn.Linear:
                model.model.set_submodule(
                    name, bnb.nn.Linear4bit(layer.in_features, layer.out_features, False, torch.bfloat16)
                )
        model.is_loaded_in_4bit = True
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    model.config._attn_implementation = implementation
    with mode:
        for module in adapted.modules():
            if isinstance(module, bnb.nn.Linear4bit):
                shape = torch.Size((module.out_features, module.in_features))
                module.weight = torch.nn.Parameter(torch.empty(shape.numel() // 2, 1, dtype=torch.uint8), False)
                constants = torch.empty(shape.numel() // 64)
                module.quant_state = bnb.functional.QuantState(constants, shape, None, 64, "nf4", torch.bfloat16)
                continue
            for name, weight in module.named_parameters(recurse=False):
                fake = torch.empty(weight.shape, dtype=torch.float32 if weight.requires_grad else weight.dtype)
                setattr(module, name, torch.nn.Parameter(fake, weight.requires_grad))
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))
    linear4bit.fuse(adapted, Patches())
    return adapted.train()


def watch_a_pass(config, implementation, logits="chunked", checkpointed=0):
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    adapted = fake_model(config, implementation, mode)
    blocks.ActivationCheckpointing(adapted, checkpointed, Patches())
    loss = head.ChunkedHead(cap=getattr(config, "final_logit_softcapping", None)) if logits == "chunked" else None
    forward = ForwardPass(
        adapted, precision.BY_NAME["bf16"], "padded" if implementation == "eager" else "packed", logits, loss
    )
    batch = forward.collate([in_process.example(seed, length) for seed, length in enumerate(LENGTHS)])
    batch = type(batch)(**tree_map_only(torch.Tensor, mode.from_tensor, vars(batch)))
    with mode, Watcher(adapted.parameters()) as watcher:
        in_process.one_pass(forward, batch)
    assert all(weight.grad.shape == weight.shape for weight in adapted.parameters() if weight.requires_grad)
    return watcher


@pytest.mark.parametrize(("config", "window"), [(LLAMA, -1), (MISTRAL, 1023)], ids=["full", "a window"])
def test_flash_attention_is_called_once_a_layer_in_each_direction(config, window):
    calls = watch_a_pass(config, attention.VARIABLE_LENGTH).flash_calls
    assert len(calls) == 2 * LAYERS
    for call in calls:
        assert {call[name] for name in ("query", "key", "value")} == {(torch.bfloat16, sum(LENGTHS))}
        assert (call["cu_seq_q"], call["max_q"], call["window_size"]) == ((torch.int32, 4), 2048, [window, 0])


CASES = {
    "flash attention": (LLAMA, attention.VARIABLE_LENGTH, "chunked", 0),
    "checkpointed": (LLAMA, attention.VARIABLE_LENGTH, "chunked", LAYERS),
    "a T4 with a window": (MISTRAL, attention.BY_EXAMPLE, "chunked", 0),
    "whole logits": (LLAMA, attention.VARIABLE_LENGTH, "supervised", LAYERS),
    "eager attention": (GEMMA_2, "eager", "chunked", 0),
    "eager and checkpointed": (GEMMA_2, "eager", "chunked", LAYERS),
    "whole capped logits": (GEMMA_2, "eager", "supervised", 0),
}


@pytest.mark.parametrize(("config", "implementation", "logits", "checkpointed"), CASES.values(), ids=CASES)
def test_the_estimate_covers_a_gpus_pass(monkeypatch, config, implementation, logits, checkpointed):
    monkeypatch.setitem(memory.LOGIT_ROWS_AT_ONCE, "cpu", memory.LOGIT_ROWS_AT_ONCE["cuda"])
    measured = watch_a_pass(config, implementation, logits, checkpointed).peak
    shape, plan = ModelShape.of(config.to_dict()), in_process.plan_of()
    without_liger = {"fused_loss": False, "fused_norms": False, "fused_activations": False}
    flash = implementation == attention.VARIABLE_LENGTH
    paths = dataclasses.replace(
        memory.Paths.expected(shape, plan, 2), logits=logits, flash_attention=flash, **without_liger
    )
    tokens = sum(LENGTHS) if paths.packed else len(LENGTHS) * max(LENGTHS)
    parts = memory.estimate(memory.Workload(shape, plan, 2, paths), tokens, max(LENGTHS), checkpointed).parts
    estimated = sum(parts.values()) - memory.RUNTIME_BYTES["cuda"]
    estimated -= parts["Model weights"] + parts["Adapter, gradients and optimizer"]
    print(f"{estimated / 2**30:.2f} GiB estimated, {measured / 2**30:.2f} measured: {estimated / measured - 1:+.0%}")
    assert measured <= estimated <= 1.4 * measured
