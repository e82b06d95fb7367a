"""Compiles, for a GPU that is not there, each kernel that a layer of Llama 8B's width launches. Prints their names.

Usage: python -m tests.kernels.compile_for CAPABILITY DTYPE
"""

import sys
import types

import torch
import transformers
import triton
from transformers.models.llama import modeling_llama
from triton.backends.compiler import GPUTarget

from qlorajob_trainer.kernels import liger
from qlorajob_trainer.models.patches import Patches

target, dtype = GPUTarget("cuda", int(sys.argv[1]), 32), getattr(torch, sys.argv[2])
driver = {"get_current_target": lambda: target, "get_current_device": lambda: 0, "get_current_stream": lambda _: 0}
triton.runtime.driver.set_active(types.SimpleNamespace(**driver))
run = triton.JITFunction.run


def compile_only(kernel, *arguments, warmup, **options):
    print(run(kernel, *arguments, warmup=True, **options).name)


triton.JITFunction.run = compile_only
with torch.device("meta"):
    block = modeling_llama.LlamaDecoderLayer(transformers.LlamaConfig(intermediate_size=14336), 0)
block.input_layernorm.to_empty(device="cpu").to(dtype).requires_grad_(False)
block.mlp.gate_proj = block.mlp.up_proj = block.mlp.down_proj = torch.nn.Identity()
for fuse in (liger.fuse_norms, liger.fuse_gated_activations, liger.fuse_rotary_embedding):
    fuse(block, Patches())


def empty(*shape):
    return torch.empty(shape, dtype=dtype, requires_grad=True)


query, key = (empty(1, 7, heads, 128).transpose(1, 2) for heads in (32, 8))
rotated = modeling_llama.apply_rotary_pos_emb(query, key, *empty(2, 1, 7, 128).detach())
sum(
    each.sum() for each in (block.input_layernorm(empty(1, 7, 4096)), block.mlp(empty(1, 7, 14336)), *rotated)
).backward()
for cap, with_gradient in ((None, True), (30.0, True), (None, False)):
    liger.cross_entropy(empty(7, 128256).detach(), torch.arange(7), cap, with_gradient)
