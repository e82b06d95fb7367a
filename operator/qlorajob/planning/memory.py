"""What one rank needs of its device's memory, from the model's config.json alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qlorajob.api.plan import Plan

# A GPU needs more rows than a CPU to hide the time that reading the weight takes.
LOGIT_ROWS_AT_ONCE = {"cuda": 512, "cpu": 128}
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
_UNGATED_ACTIVATIONS = ("relu", "gelu", "gelu_new", "gelu_fast")
# Python and the libraries, measured on the CPU; for a GPU, CUDA's context and NCCL's buffers, assumed.
RUNTIME_BYTES = {"cpu": 510 * _MIB, "cuda": 600 * _MIB}
_DEEPSPEED_BYTES = {"cpu": 100 * _MIB, "cuda": 0}  # its import takes the host's memory
# What the allocator holds beyond the live tensors of a pass: fitted on the CPU, and assumed for a GPU.
_ALLOCATOR_SLACK = {"cpu": 1.3, "cuda": 1.1}


class UnknownShape(ValueError):
    pass


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    vocabulary: int
    tied: bool
    projections: dict[str, tuple[int, int]]
    """Each linear layer of a block, as its widths in and out."""
    expert_weights: int
    """In a block. bitsandbytes leaves experts unquantised."""
    active_width: int
    positions: int | None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Shape":
        settings = {**config, **(config.get("text_config") or {})}

        def number(*names: str, default: int | None = None) -> int:
            found = next(
                (value for name in names if isinstance(value := settings.get(name), int) and value > 0), default
            )
            if found is None:
                raise UnknownShape(f"the model's config.json has no {names[0]}")
            return found

        hidden = number("hidden_size", "d_model", "n_embd")
        heads = number("num_attention_heads", "num_heads", "n_head", "encoder_attention_heads")
        head = number("head_dim", "d_kv", default=hidden // heads)
        queries, keys = heads * head, number("num_key_value_heads", default=heads) * head
        wide = number("intermediate_size", "d_ff", "n_inner", "ffn_dim", "encoder_ffn_dim", default=4 * hidden)
        layers = number("num_hidden_layers", "num_layers", "n_layer", "encoder_layers")
        if settings.get("is_encoder_decoder"):
            layers += number("num_decoder_layers", "decoder_layers", default=layers)
            queries, keys = queries * 3 // 2, keys * 3 // 2  # half of the blocks attend twice
        projections = {
            "query": (hidden, queries),
            "key": (hidden, keys),
            "value": (hidden, keys),
            "output": (queries, hidden),
        }
        experts = number("num_local_experts", "num_experts", "n_routed_experts", default=0)
        expert = number("moe_intermediate_size", default=wide)
        activation = next(
            filter(None, map(settings.get, ("feed_forward_proj", "hidden_act", "activation_function"))), ""
        )
        if not experts:
            projections |= {"up": (hidden, wide), "down": (wide, hidden)}
            projections |= {} if activation in _UNGATED_ACTIVATIONS else {"gate": (hidden, wide)}
        return cls(
            layers=layers,
            hidden=hidden,
            vocabulary=number("vocab_size"),
            tied=bool(settings.get("tie_word_embeddings", True)),
            projections=projections,
            expert_weights=3 * experts * hidden * expert,
            active_width=number("num_experts_per_tok", default=2) * expert if experts else wide,
            positions=number("max_position_embeddings", "n_positions", default=0) or None,
        )


@dataclass(frozen=True)
class Estimate:
    parts: dict[str, int]
    """Of a training step's peak, in bytes."""
    loading: int
    """Before ZeRO-3 shards or offloads the model, all of it is on each device."""

    @property
    def peak(self) -> int:
        return max(sum(self.parts.values()), self.loading)


def estimate(shape: Shape, plan: Plan, width: int, tokens: int, checkpointed_layers: int) -> Estimate:
    """`width` is the compute dtype's bytes, and `tokens` those of the largest pass."""
    packed = shape.layers * sum(inputs * outputs for inputs, outputs in shape.projections.values())
    constants = packed // 64 * (1 if plan.quantization.double_quant else 4) if plan.quantization.bits == 4 else 0
    embeddings = shape.vocabulary * shape.hidden
    unquantised = embeddings * (1 if shape.tied else 2) + shape.layers * shape.expert_weights
    weights = packed * plan.quantization.bits // 8 + unquantised * width
    runtime = RUNTIME_BYTES[plan.device] + (_DEEPSPEED_BYTES[plan.device] if plan.deepspeed else 0)
    largest_layer = shape.hidden * shape.active_width
    held = weights
    if plan.shards_weights:
        gathered = embeddings * width + weights // shape.layers
        held = gathered + (0 if _offloads(plan, "offload_param") else weights // plan.world_size)
    in_a_pass = _pass_bytes(shape, plan, width, tokens, checkpointed_layers)
    parts = {
        "Model weights": held + constants,
        "Adapter, gradients and optimizer": _adapter_bytes(shape, plan, width, sum(in_a_pass.values())),
        **in_a_pass,
        "Runtime": runtime + 2 * largest_layer * width,  # a layer is dequantised for each product
    }
    mapped_files = 2 * (packed + unquantised) if plan.device == "cpu" else 0
    return Estimate(parts, weights + constants + runtime + mapped_files + 2 * largest_layer * 4)


def _adapter_bytes(shape: Shape, plan: Plan, width: int, freed_after_a_pass: int) -> int:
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
        return saving + count * (4 + 4 + 4 + moments)  # the weight, its gradient and DDP's copy of that
    sharded = 0 if _offloads(plan, "offload_optimizer") else (4 + 4 + moments) / plan.world_size
    return int(count * (2 * width + sharded))


def _pass_bytes(shape: Shape, plan: Plan, width: int, tokens: int, checkpointed_layers: int) -> dict[str, int]:
    queries, keys = shape.projections["query"][1], shape.projections["key"][1]
    # Two norms' inputs in fp32 and their outputs; attention's inputs and output; the feed-forward's wide tensors.
    kept = 8 * shape.hidden + width * (
        2 * shape.hidden + 3 * queries + 2 * keys + 4 * shape.active_width + 7 * plan.lora.rank
    )
    layers = kept * (shape.layers - checkpointed_layers) + width * shape.hidden * checkpointed_layers
    in_backward = tokens * (3 * width * shape.active_width + (kept if checkpointed_layers == shape.layers else 0))
    trains_the_head = any("head" in name for name in (*plan.lora.modules_to_save, *plan.lora.target_modules))
    logit = 4 if width == 4 else 4 + width  # in fp32, beside the product in the compute dtype
    chunk = min(tokens, LOGIT_ROWS_AT_ONCE[plan.device])
    logits = shape.vocabulary * (12 * tokens if trains_the_head else logit * chunk)
    slack = _ALLOCATOR_SLACK[plan.device]
    backward = int(slack * in_backward)
    # On the CPU, logits may be too large for the heap, and then cannot reuse what a backward pass has freed in it.
    passing = logits + backward if plan.device == "cpu" else max(logits, backward)
    return {"Activations": int(slack * tokens * layers), "Logits, or one layer's backward pass": passing}


def _offloads(plan: Plan, what: str) -> bool:
    """On the CPU there is nowhere to offload to."""
    return plan.device == "cuda" and what in (plan.deepspeed or {}).get("zero_optimization", {})
