"""Builds the optimizer, and gives the learning rate of each step."""

import functools
import math
import re
from typing import Any

import bitsandbytes as bnb
import torch

from qlorajob.api.spec import Training

_OPTIMIZERS = {
    "adamw": functools.partial(torch.optim.AdamW, fused=True),
    "adamw8bit": bnb.optim.AdamW8bit,
    "pagedAdamw": bnb.optim.PagedAdamW32bit,
    "pagedAdamw8bit": bnb.optim.PagedAdamW8bit,
}
_BIAS_OR_NORM = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm($|\.)", re.IGNORECASE)


def build(model: Any, training: Training) -> torch.optim.Optimizer:
    """Build the optimizer of the trainable weights. Biases and norms get no weight decay."""
    by_decay: dict[float, list[torch.Tensor]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            layer = model.get_submodule(name.rpartition(".")[0])
            is_exempt = _BIAS_OR_NORM.search(name) or isinstance(layer, torch.nn.LayerNorm)
            by_decay.setdefault(0.0 if is_exempt else training.weight_decay, []).append(weight)
            if isinstance(layer, torch.nn.Embedding):  # its sparse updates make 8-bit moments unstable
                manager = bnb.optim.GlobalOptimManager.get_instance()
                manager.register_module_override(layer, "weight", {"optim_bits": 32})
    groups = [{"params": weights, "weight_decay": decay} for decay, weights in by_decay.items()]
    return _OPTIMIZERS[training.optimizer](groups, lr=training.learning_rate)


def learning_rate(training: Training, step: int, total_steps: int) -> float:
    """Return the learning rate of a step, counted from 0."""
    warmup = training.warmup_steps or math.ceil(total_steps * (training.warmup_ratio or 0))
    if step < warmup:
        return training.learning_rate * step / warmup
    done = (step - warmup) / max(1, total_steps - warmup)
    share = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}[training.schedule]
    return training.learning_rate * share
