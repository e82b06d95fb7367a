"""Which precision a model can be trained in on a device."""

import torch

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

# Their activations pass fp16's largest number. transformers keeps one layer of T5 in fp32, which ZeRO cannot shard.
_OVERFLOW_IN_FP16 = ("t5", "mt5", "umt5", "longt5", "gemma3", "gemma3_text")


def gpu_has_bf16(device: torch.device) -> bool | None:
    """None on the CPU."""
    return bool(torch.cuda.is_bf16_supported(including_emulation=False)) if device.type == "cuda" else None


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Mixed precision for a pass that Trainer does not run. fp32 needs none."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def choose(wanted: str, model_type: str, has_bf16: bool | None) -> str:
    overflows = model_type in _OVERFLOW_IN_FP16
    if wanted == "bf16" and has_bf16 is False:
        raise Diagnosed(Reason.PRECISION_UNSUPPORTED, "this GPU has no bf16")
    if wanted == "fp16" and overflows:
        raise Diagnosed(Reason.PRECISION_UNSUPPORTED, f"{model_type} models overflow in fp16")
    if wanted != "auto":
        return wanted
    return "bf16" if has_bf16 else "fp32" if has_bf16 is None or overflows else "fp16"
