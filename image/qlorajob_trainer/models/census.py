"""Counts a model's weights from its real layers."""

import itertools

import torch

from qlorajob.api.plan import Plan
from qlorajob.sizing.weights import Weights
from qlorajob_trainer.models import adapter, architecture
from qlorajob_trainer.models.base_model import ModelInfo


def of(plan: Plan, base: ModelInfo) -> Weights:
    skeleton = architecture.skeleton(base)
    own = set(architecture.language_model(skeleton).modules())
    projections = architecture.projections(skeleton, base.recipe)
    in_blocks = [each for each in projections if each.block and skeleton.get_submodule(each.module) in own]
    blocks = tuple(tuple(block) for _, block in itertools.groupby(in_blocks, lambda each: each.block))
    total, embedding = skeleton.num_parameters(), skeleton.get_input_embeddings().weight.numel()
    with torch.device("meta"):
        return Weights(blocks, total, embedding, adapter.size(adapter.add(skeleton, plan, base)))
