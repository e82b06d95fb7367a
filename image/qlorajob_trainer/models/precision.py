"""Chooses the precision of a training. It is chosen once, and everything that computes takes it from here."""

from dataclasses import dataclass

import torch

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed

# Their activations pass fp16's largest number. transformers keeps one layer of T5 in fp32, which ZeRO cannot shard.
_OVERFLOW_IN_FP16 = ("t5", "mt5", "umt5", "longt5", "gemma3", "gemma3_text")


@dataclass(frozen=True)
class ComputePrecision:
    name: str
    dtype: torch.dtype

    @property
    def mixed_precision(self) -> str:
        """accelerate's name for it."""
        return "no" if self.dtype == torch.float32 else self.name

    def autocast(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32)


_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
BY_NAME = {name: ComputePrecision(name, dtype) for name, dtype in _DTYPES.items()}


def gpu_has_bf16(device: torch.device) -> bool | None:
    """Tell whether the GPU computes in bf16. On the CPU, return None."""
    return bool(torch.cuda.is_bf16_supported(including_emulation=False)) if device.type == "cuda" else None


def choose(wanted: str, model_type: str, has_bf16: bool | None) -> ComputePrecision:
    overflows = model_type in _OVERFLOW_IN_FP16
    if wanted == "bf16" and has_bf16 is False:
        raise Diagnosed(Reason.PRECISION_UNSUPPORTED, "this GPU has no bf16")
    if wanted == "fp16" and overflows:
        raise Diagnosed(Reason.PRECISION_UNSUPPORTED, f"{model_type} models overflow in fp16")
    automatic = "bf16" if has_bf16 else "fp32" if has_bf16 is None or overflows else "fp16"
    return BY_NAME[automatic if wanted == "auto" else wanted]
