"""Estimates the device memory that one rank needs, from the model's shape."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from qlorajob.api.plan import Plan
from qlorajob.sizing.shape import ModelShape
from qlorajob.sizing.targets import selects
from qlorajob.sizing.weights import Projection

# A GPU needs more rows than a CPU to hide the time that reading the weight takes.
LOGIT_ROWS_AT_ONCE = {"cuda": 512, "cpu": 128}
# How many blocks ZeRO-3 may fetch ahead or keep for reuse, beside the one that it computes.
GATHERED_BLOCKS = 2
# In the backward pass, FSDP holds the block that it computes and the one that it fetches.
_FSDP_GATHERED_BLOCKS = 2
# How many weights are quantised, and how many of a layer's experts' are dequantised, at a time.
QUANTISED_AT_ONCE = {"cuda": 2**26, "cpu": 2**18}
EXPERT_WEIGHTS_AT_ONCE = {"cuda": 2**29, "cpu": 2**24}
_MIB = 2**20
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
        liger_applies = on_gpu and any(each.name.endswith("gate_proj") for each in shape.weights.projections)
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

    @cached_property
    def adapter_weights(self) -> int:
        return self.shape.weights.adapter(self.plan.lora)

    @cached_property
    def block(self) -> tuple[Projection, ...]:
        return self.shape.weights.largest_block

    @cached_property
    def dequantised_block_bytes(self) -> int:
        """What it takes to keep a block's linear layers dequantised. Experts never are."""
        return self.dtype_bytes * sum(each.size for each in self.block if not each.experts)

    @cached_property
    def wide(self) -> int:
        """The width of the feed-forward layers that a token passes through in a block."""
        narrowing = (each for each in self.block if selects("down_proj", each.name))
        return sum(each.inputs * self.copies_of_a_token(each) for each in narrowing) or 4 * self.shape.hidden

    @cached_property
    def routed(self) -> int:
        """How many copies of a token go to the experts."""
        return self.shape.active_experts if any(each.experts for each in self.block) else 0

    @cached_property
    def adapts_experts(self) -> bool:
        return any(each.experts for each in self.shape.weights.adapted(self.plan.lora))

    def copies_of_a_token(self, projection: Projection) -> int:
        return self.shape.active_experts if projection.experts else 1

    def bytes_of(self, projections: Iterable[Projection]) -> int:
        """Count the bytes of projections as they are held, without their quantisation constants."""
        bits = self.plan.quantization.bits if self.plan.quantization.bits < 16 else 8 * self.dtype_bytes
        return sum(each.size * (bits if each.quantised else 8 * self.dtype_bytes) for each in projections) // 8

    @cached_property
    def weight_bytes(self) -> tuple[int, int]:
        """The bytes of the model that a rank holds while it trains, and those that it holds while it loads."""
        weights, plan, quantization = self.shape.weights, self.plan, self.plan.quantization
        constants = weights.quantised // 64 * (1 if quantization.double_quant else 4) * (quantization.bits == 4)
        projections, block = self.bytes_of(weights.projections), self.bytes_of(self.block)
        others = (weights.total - sum(each.size for each in weights.projections)) * self.dtype_bytes
        if plan.strategy == "fsdp":
            shard = 0 if _offloads(plan, "offload_param") else projections // plan.shards
            whole = constants + others + shard
            return whole + _FSDP_GATHERED_BLOCKS * block, whole + 2 * block
        whole = constants + others + projections
        if plan.strategy != "zero3":
            return whole, whole
        # bitsandbytes' own layers keep each gathered weight until the backward pass.
        keeps_all = quantization.bits == 4 and not self.paths.fused_layers
        blocks = self.shape.layers if keeps_all else min(GATHERED_BLOCKS + 1, self.shape.layers)
        shard = 0 if _offloads(plan, "offload_param") else (others + projections) // plan.shards
        return constants + weights.embedding * self.dtype_bytes + blocks * block + shard, whole

    @cached_property
    def largest_product_bytes(self) -> int:
        """What is dequantised for one product: a linear layer, or a few experts."""
        if self.plan.quantization.bits == 16:
            return 0
        at_once = EXPERT_WEIGHTS_AT_ONCE[self.plan.device]
        sizes = (min(each.size, at_once) if each.experts else each.size for each in self.block)
        return self.dtype_bytes * max(sizes)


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
    """Estimate the memory for a pass of `tokens`, with any padding, whose longest example has `longest` tokens.

    A pair counts as twice its longer sequence. The reference policy takes nothing, as it is the same model.
    """
    plan, (held, loaded) = work.plan, work.weight_bytes
    runtime = RUNTIME_BYTES[plan.device] + (_DEEPSPEED_BYTES[plan.device] if plan.deepspeed else 0)
    in_a_pass = _pass_bytes(work, tokens, longest // plan.objective.sequences, checkpointed_layers)
    parts = {
        "Model weights": held,
        **({"Dequantised layers": dequantised_layers * work.dequantised_block_bytes} if dequantised_layers else {}),
        "Adapter, gradients and optimizer": _adapter_bytes(work, sum(in_a_pass.values())),
        **in_a_pass,
        "Runtime": runtime,
    }
    # A weight is read into the host's memory in 16 bits, and experts are copied as they are stacked.
    read = 4 * max(each.size for each in work.block) if plan.device == "cpu" else 0
    return Estimate(parts, loaded + runtime + read + 4 * work.adapter_weights + 4 * QUANTISED_AT_ONCE[plan.device])


def _adapter_bytes(work: Workload, freed_after_a_pass: int) -> int:
    plan, count, dtype_bytes = work.plan, work.adapter_weights, work.dtype_bytes
    moments = 2 if "8bit" in plan.training.optimizer else 8
    # The best adapter is kept in the host's memory, and a checkpoint's copies are made there, between passes.
    best = 4 * count if plan.device == "cpu" and plan.evaluation.keeps_best else 0
    saving = best + max(0, 8 * count - freed_after_a_pass) if plan.device == "cpu" else 0
    if plan.strategy == "fsdp":
        shard = 0 if _offloads(plan, "offload_optimizer") else (4 + 4 + moments) / plan.shards
        gathered = 4 * 2 * _FSDP_GATHERED_BLOCKS / work.shape.layers  # with their gradients
        return saving + int(count * (shard + gathered))
    if not plan.deepspeed:
        # The weight and its gradient, DDP's copy of that, and a linear layer's adapter in the compute dtype.
        cast = dtype_bytes if dtype_bytes < 4 and not work.adapts_experts else 0
        return saving + count * (4 + 4 + 4 * (plan.world_size > 1) + moments + cast)
    sharded = 0 if _offloads(plan, "offload_optimizer") else (4 + 4 + moments) / plan.world_size
    return best + int(count * (2 * dtype_bytes + sharded))


def _pass_bytes(work: Workload, tokens: int, longest: int, checkpointed_layers: int) -> dict[str, int]:
    shape, plan, dtype_bytes = work.shape, work.plan, work.dtype_bytes
    kept = kept_bytes(work, longest)
    # The block that is being recomputed holds its own input.
    inputs = dtype_bytes * shape.hidden * min(checkpointed_layers, shape.layers - 1)
    layers = kept * (shape.layers - checkpointed_layers) + inputs
    feed_forward = tokens * dtype_bytes * (3 * work.wide + work.routed * shape.hidden) + work.largest_product_bytes
    scores = tokens * shape.heads * longest * 2 * (4 if shape.has_fp32_softmax else dtype_bytes)
    gradients, slack = max(feed_forward, scores * work.paths.keeps_scores), _ALLOCATOR_SLACK[plan.device]
    backward = int(slack * (gradients + (tokens * kept if checkpointed_layers == shape.layers else 0)))
    logits = _logit_bytes(work, tokens) + tokens * shape.hidden * (4 + 2 * dtype_bytes)  # with what the last norm keeps
    # On the CPU, logits may be too large for the heap, and then cannot reuse what a backward pass has freed in it.
    passing = logits + backward if plan.device == "cpu" else max(logits, backward)
    return {"Activations": int(slack * tokens * layers), "Logits, or one layer's backward pass": passing}


def kept_bytes(work: Workload, longest: int) -> int:
    """Count the bytes that a block keeps of each token for the backward pass."""
    shape, paths, dtype_bytes, lora = work.shape, work.paths, work.dtype_bytes, work.plan.lora
    norms = 2 * shape.hidden * (dtype_bytes + (dtype_bytes if paths.fused_norms else 4))  # their outputs and inputs
    # Queries, keys and values, each with all heads, and the output. Only flash attention's needs no second copy.
    attention = dtype_bytes * shape.query_width * (4 if paths.flash_attention else 5)
    if paths.keeps_scores:
        attention += shape.heads * longest * (4 * shape.has_fp32_softmax + 2 * dtype_bytes)
    elif not paths.flash_attention and (shape.window or longest) < longest:
        attention += dtype_bytes * longest  # the window's mask
    feed_forward = dtype_bytes * work.wide * (3 if paths.fused_activations and not work.routed else 4)
    # Each expert's output, for the router's gradient, and its input too if it has an adapter.
    feed_forward += dtype_bytes * work.routed * shape.hidden * (1 + work.adapts_experts)
    inputs = sum(each.inputs * work.copies_of_a_token(each) for each in work.block) if lora.dropout else 0
    return norms + attention + feed_forward + (dtype_bytes + 1) * inputs + 7 * dtype_bytes * lora.rank


def _logit_bytes(work: Workload, tokens: int) -> int:
    shape, dtype_bytes = work.shape, work.dtype_bytes
    if work.paths.logits != "chunked":  # in fp32, their logarithms and two gradients
        return shape.vocabulary * tokens * (12 + (dtype_bytes if shape.caps_logits else 0))
    in_fp32 = 0 if work.paths.fused_loss else 4 * ((dtype_bytes < 4) + shape.caps_logits)
    chunk = shape.vocabulary * min(tokens, LOGIT_ROWS_AT_ONCE[work.plan.device]) * (dtype_bytes + in_fp32)
    return chunk + len(work.plan.add_tokens or ()) * tokens * 12  # the added tokens' logits are not chunked


def _offloads(plan: Plan, what: str) -> bool:
    """Tell whether this is moved off the device. FSDP moves all or nothing, and the CPU has nowhere to move it to."""
    by_zero = what in (plan.deepspeed or {}).get("zero_optimization", {})
    return plan.device == "cuda" and (by_zero or plan.offloads_weights)
