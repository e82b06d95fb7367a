"""Counts a model's weights from its real layers, and says which of them were quantised and adapted."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch

from qlorajob.api.plan import Plan
from qlorajob.api.report import LayerCounts
from qlorajob.api.spec import Lora
from qlorajob.sizing.targets import selects
from qlorajob.sizing.weights import Weights
from qlorajob_trainer.models import adapter, architecture, targets
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.quantized_model import QuantizedModel


def of(plan: Plan, base: ModelInfo) -> Weights:
    """Count on the meta device, and fail if the plan's adapter cannot be made or could not be loaded again."""
    skeleton = architecture.skeleton(base)
    own = set(architecture.language_model(skeleton).modules())
    projections = architecture.projections(skeleton, base.recipe)
    in_blocks = [each for each in projections if each.block and skeleton.get_submodule(each.module) in own]
    blocks = tuple(tuple(block) for _, block in itertools.groupby(in_blocks, lambda each: each.block))
    total, embedding = skeleton.num_parameters(), skeleton.get_input_embeddings().weight.numel()
    with torch.device("meta"):
        adapted = adapter.add(skeleton, plan, base)
    if base.recipe > 1:
        adapter.require_loadable(adapted)
    return Weights(blocks, total, embedding, adapter.size(adapted))


def layer_counts(loaded: QuantizedModel, adapted: Any) -> LayerCounts:
    total = loaded.loader.stored.skeleton.num_parameters()
    return LayerCounts(
        quantised_share=round(sum(each.size for each in loaded.quantised) / total, 4),
        quantised_layers=targets.summary(each.name for each in loaded.quantised),
        adapted_layers=targets.summary(adapter.layers(adapted)),
        trained_parameters=adapter.size(adapted),
    )


def described(counts: LayerCounts) -> str:
    quantised, adapted = (
        ", ".join(f"{number} {kind}" for kind, number in (layers or {}).items()) or "no layer"
        for layers in (counts.quantised_layers, counts.adapted_layers)
    )
    share = f"{counts.quantised_share:.1%} of the parameters are quantised ({quantised})"
    return f"{share}, and the adapter has {counts.trained_parameters:,} (on {adapted})"


def warnings(loaded: QuantizedModel, lora: Lora) -> Iterator[str]:
    experts = (each for each in loaded.layers if each.experts and lora.dora)
    if any(selects(target, each.name) for each in experts for target in lora.target_modules):
        yield "The experts get no adapter, because PEFT has no DoRA for them (spec.lora.dora)."
    if absent := loaded.loader.absent:
        others = f" and {len(absent) - 1:,} more" if absent[1:] else ""
        yield f"The model's files lack {absent[0]}{others}, so those weights were drawn at random."
    packed = {each.weight for each in loaded.quantised}
    matrices = (name for name, each in loaded.loader.stored.skeleton.named_parameters() if each.ndim > 1)
    left = (name for name in matrices if name not in packed and re.search(r"\bexperts\.(?!.*bias)", name))
    if packed and (name := next(left, None)):
        yield f"This model's experts, such as {name}, are not quantised."
