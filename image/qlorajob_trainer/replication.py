"""What DDP and ZeRO-3 must be told about a frozen, quantised model before they wrap it."""

from typing import Any

from torch.nn.parallel import DistributedDataParallel

from qlorajob.api.plan import Plan
from qlorajob.sizing.memory import GATHERED_BLOCKS
from qlorajob_trainer.forward import blocks
from qlorajob_trainer.kernels.linear4bit import FusedLoraLinear4bit


def prepare(model: Any, plan: Plan) -> None:
    if plan.strategy == "ddp":
        # Every rank has loaded these itself. DDP would broadcast them at its start, and the buffers at each pass.
        frozen = [name for name, weight in model.named_parameters(remove_duplicate=False) if not weight.requires_grad]
        buffers = [name for name, _ in model.named_buffers(remove_duplicate=False)]
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, [*frozen, *buffers])
    elif plan.shards_weights:
        from deepspeed import zero

        # ZeRO-3 gathers a module's weights when it is called, and a fused layer calls none of its parts.
        for layer in (module for module in model.modules() if isinstance(module, FusedLoraLinear4bit)):
            for weight in layer.parameters():
                zero.register_external_parameter(layer, weight)


def gathering_limits(model: Any) -> dict[str, int]:
    """ZeRO-3's settings, in elements. By default it keeps a billion gathered: in 4 bits, half of an 8B model."""
    sizes = [sum(weight.numel() for weight in block.parameters()) for block in blocks.of(model)]
    if not sizes:
        return {}
    return {
        "stage3_prefetch_bucket_size": max(sizes),
        "stage3_max_live_parameters": GATHERED_BLOCKS * max(sizes),
        "stage3_max_reuse_distance": GATHERED_BLOCKS * max(sizes),  # from a block's recomputation to its backward pass
    }
