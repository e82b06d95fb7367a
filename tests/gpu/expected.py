"""What this host's GPU must be able to do. It is told from the hardware, and not by asking the trainer."""

import torch

from qlorajob_trainer.kernels.fast_paths import FastPath

LIGER = {FastPath.FUSED_LOSS, FastPath.FUSED_NORMS, FastPath.FUSED_ACTIVATIONS, FastPath.FUSED_ROPE}


def is_ampere_or_newer():
    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)


def precisions():
    """Those in 16 bits that a job can have."""
    if not torch.cuda.is_available():
        return ["bf16"]
    return ["bf16", "fp16"] if is_ampere_or_newer() else ["fp16"]


def fast_paths(precision, bits=4):
    """For a Llama."""
    paths = {FastPath.CHUNKED_LOSS, FastPath.PACKING} | ({FastPath.FUSED_LAYERS} if bits == 4 else set())
    paths |= LIGER if torch.cuda.is_available() else set()
    return paths | ({FastPath.FLASH_ATTENTION} if is_ampere_or_newer() and precision != "fp32" else set())


def for_experts(precision, bits=4):
    """For a Qwen3-MoE. It has no dense feed-forward layer, and torch's grouped product needs Ampere."""
    has_grouped_product = is_ampere_or_newer() or not torch.cuda.is_available()
    return fast_paths(precision, bits) - {FastPath.FUSED_ACTIVATIONS} | (
        {FastPath.GROUPED_EXPERTS} if has_grouped_product else set()
    )
