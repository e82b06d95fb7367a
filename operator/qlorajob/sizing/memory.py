"""Estimates the device memory that one rank needs, from the model's config.json alone."""

from dataclasses import dataclass
from typing import Literal

from qlorajob.api.plan import Plan
from qlorajob.sizing.shape import ModelShape

# A GPU needs more rows than a CPU to hide the time that reading the weight takes.
LOGIT_ROWS_AT_ONCE = {"cuda": 512, "cpu": 128}
# How many blocks ZeRO-3 may fetch ahead or keep for reuse, beside the one that it computes.
GATHERED_BLOCKS = 2
_MIB = 2**20
_PROJECTIONS = {
    "query": ("q_proj", "q", "qkv_proj", "c_attn", "query_key_value"),
    "key": ("k_proj", "k"),
    "value": ("v_proj", "v"),
    "output": ("o_proj", "o", "out_proj", "dense"),
    "gate": ("gate_proj", "wi_0"),
    "up": ("up_proj", "gate_up_proj", "wi", "wi_1", "c_fc", "fc1"),
    "down": ("down_proj", "wo", "c_proj", "fc2"),
}
# Python and the libraries, measured on the CPU; for a GPU, CUDA's context and NCCL's buffers, assumed.
RUNTIME_BYTES = {"cpu": 510 * _MIB, "cuda": 600 * _MIB}
_DEEPSPEED_BYTES = {"cpu": 100 * _MIB, "cuda": 0}  # its import takes the host's memory
# What the allocator holds beyond the live tensors of a pass: fitted on the CPU, and assumed for a GPU.
_ALLOCATOR_SLACK = {"cpu": 1.3, "cuda": 1.1}


@dataclass(frozen=True)
class Paths:
    """How a pass is computed, as far as that changes its memory."""

    logits: Literal["all", "supervised", "chunked"]
    packed: bool
    keeps_scores: bool
    fused_layers: bool
    flash_attention: bool = False
    fused_loss: bool = False
    fused_norms: bool = False
    fused_activations: bool = False

    @classmethod
    def expected(cls, shape: ModelShape, plan: Plan, dtype_bytes: int) -> "Paths":
        """Predict the trainer's choice. The trainer knows once it has tried the fast paths on the loaded model."""
        trains_the_head = any("head" in name for name in (*plan.lora.modules_to_save, *plan.lora.target_modules))
        on_gpu = plan.device == "cuda"
        liger_applies = on_gpu and "gate" in shape.projections
        return cls(
            logits="supervised" if trains_the_head else "chunked",
            packed=shape.can_pack,
            keeps_scores=shape.keeps_scores,
            fused_layers=plan.quantization.bits == 4,
            flash_attention=on_gpu and shape.can_pack and dtype_bytes == 2,
            fused_loss=on_gpu and not trains_the_head,
            fused_norms=liger_applies,
            fused_activations=liger_applies,
        )


@dataclass(frozen=True)
class Workload:
    """What a rank computes, and how."""

    shape: ModelShape
    plan: Plan
    dtype_bytes: int
    paths: Paths


@dataclass(frozen=True)
class Estimate:
    parts: dict[str, int]
    """The parts of a training step's peak, in bytes."""
    loading: int
    """The peak while loading. Until ZeRO-3 shards or offloads the model, all of it is on each device."""

    @property
    def peak(self) -> int:
        return max(sum(self.parts.values()), self.loading)


def estimate(
    work: Workload, tokens: int, longest: int, checkpointed_layers: int, dequantised_layers: int = 0
) -> Estimate:
    """Estimate the memory for a pass of `tokens`, with any padding, whose longest example has `longest` tokens."""
    shape, plan, dtype_bytes = work.shape, work.plan, work.dtype_bytes
    packed = shape.layers * shape.block_weights
    constants = packed // 64 * (1 if plan.quantization.double_quant else 4) if plan.quantization.bits == 4 else 0
    embeddings = shape.vocabulary * shape.hidden
    unquantised = embeddings * (1 if shape.tied else 2) + shape.layers * shape.expert_weights
    weights = packed * plan.quantization.bits // 8 + unquantised * dtype_bytes
    runtime = RUNTIME_BYTES[plan.device] + (_DEEPSPEED_BYTES[plan.device] if plan.deepspeed else 0)
    largest_layer = shape.hidden * shape.active_width
    held = weights
    if plan.shards_weights:
        # bitsandbytes' own layers keep each gathered weight until the backward pass.
        blocks = min(GATHERED_BLOCKS + 1, shape.layers) if work.paths.fused_layers else shape.layers
        gathered = embeddings * dtype_bytes + blocks * (shape.block_weights // 2 + shape.expert_weights * dtype_bytes)
        held = gathered + (0 if _offloads(plan, "offload_param") else weights // plan.world_size)
    in_a_pass = _pass_bytes(work, tokens, longest, checkpointed_layers)
    parts = {
        "Model weights": held + constants,
        **(
            {"Dequantised layers": dequantised_layers * shape.block_weights * dtype_bytes} if dequantised_layers else {}
        ),
        "Adapter, gradients and optimizer": _adapter_bytes(shape, plan, dtype_bytes, sum(in_a_pass.values())),
        **in_a_pass,
        "Runtime": runtime + 2 * largest_layer * dtype_bytes,  # a layer is dequantised for each product
    }
    mapped_files = 2 * (packed + unquantised) if plan.device == "cpu" else 0
    return Estimate(parts, weights + constants + runtime + mapped_files + 2 * largest_layer * 4)


def _adapter_bytes(shape: ModelShape, plan: Plan, dtype_bytes: int, freed_after_a_pass: int) -> int:
    targets = {name.rpartition(".")[2] for name in plan.lora.target_modules}
    adapted = (
        sum(widths) for name, widths in shape.projections.items() if targets & {"all-linear", *_PROJECTIONS[name]}
    )
    whole = (
        sum("embed" in name or "head" in name for name in plan.lora.modules_to_save) * shape.vocabulary * shape.hidden
    )
    count = shape.layers * plan.lora.rank * sum(adapted) + whole
    moments = 2 if "8bit" in plan.training.optimizer else 8
    if plan.strategy == "ddp":
        # A checkpoint's copies are made in the host's memory, between passes.
        saving = max(0, 8 * count - freed_after_a_pass) if plan.device == "cpu" else 0
        # The weight, its gradient, DDP's copy of that, and the weight in the compute dtype.
        return saving + count * (4 + 4 + 4 + moments + (dtype_bytes if dtype_bytes < 4 else 0))
    sharded = 0 if _offloads(plan, "offload_optimizer") else (4 + 4 + moments) / plan.world_size
    return int(count * (2 * dtype_bytes + sharded))


def _pass_bytes(work: Workload, tokens: int, longest: int, checkpointed_layers: int) -> dict[str, int]:
    shape, plan, dtype_bytes = work.shape, work.plan, work.dtype_bytes
    kept = kept_bytes(work, longest)
    # The block that is being recomputed holds its own input.
    inputs = dtype_bytes * shape.hidden * min(checkpointed_layers, shape.layers - 1)
    layers = kept * (shape.layers - checkpointed_layers) + inputs
    gradients = max(3 * dtype_bytes * shape.active_width, 8 * shape.heads * longest if work.paths.keeps_scores else 0)
    slack = _ALLOCATOR_SLACK[plan.device]
    backward = int(slack * tokens * (gradients + (kept if checkpointed_layers == shape.layers else 0)))
    logits = _logit_bytes(work, tokens)
    # On the CPU, logits may be too large for the heap, and then cannot reuse what a backward pass has freed in it.
    passing = logits + backward if plan.device == "cpu" else max(logits, backward)
    return {"Activations": int(slack * tokens * layers), "Logits, or one layer's backward pass": passing}


def kept_bytes(work: Workload, longest: int) -> int:
    """Count the bytes that a block keeps of each token for the backward pass."""
    shape, paths, dtype_bytes, lora = work.shape, work.paths, work.dtype_bytes, work.plan.lora
    norms = (
        2 * shape.hidden * (dtype_bytes + (dtype_bytes if paths.fused_norms else 4))
    )  # their outputs and their inputs
    # Queries, keys and values, each with all heads, and the output. Only flash attention's needs no second copy.
    attention = dtype_bytes * shape.projections["query"][1] * (4 if paths.flash_attention else 5)
    if paths.keeps_scores:
        attention += shape.heads * longest * (4 + 2 * dtype_bytes)
    elif not paths.flash_attention and (shape.window or longest) < longest:
        attention += dtype_bytes * longest  # the window's mask
    feed_forward = dtype_bytes * shape.active_width * (3 if paths.fused_activations else 4)
    dropout = (dtype_bytes + 1) * sum(inputs for inputs, _ in shape.projections.values()) if lora.dropout else 0
    return norms + attention + feed_forward + dropout + 7 * dtype_bytes * lora.rank


def _logit_bytes(work: Workload, tokens: int) -> int:
    shape, dtype_bytes = work.shape, work.dtype_bytes
    if work.paths.logits != "chunked":  # in fp32, their logarithms and two gradients
        return shape.vocabulary * tokens * (12 + (dtype_bytes if shape.caps_logits else 0))
    in_fp32 = 0 if work.paths.fused_loss else 4 * ((dtype_bytes < 4) + shape.caps_logits)
    return shape.vocabulary * min(tokens, LOGIT_ROWS_AT_ONCE[work.plan.device]) * (dtype_bytes + in_fp32)


def _offloads(plan: Plan, what: str) -> bool:
    """Tell whether ZeRO moves this off the device. On the CPU there is nowhere to move it to."""
    return plan.device == "cuda" and what in (plan.deepspeed or {}).get("zero_optimization", {})
