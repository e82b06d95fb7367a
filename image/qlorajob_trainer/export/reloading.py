"""Loads what was written, with plain PEFT and transformers' own layers, in no more memory than the training had.

A block's weights are put in place when a pass comes to it, so this also serves a model that no one device can hold.
"""

import collections
import dataclasses
import functools
import gc
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import AutoConfig, AutoTokenizer

from qlorajob.api.plan import Plan
from qlorajob.sizing.weights import Projection
from qlorajob_trainer.models import heap, token_rows
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.loading import ModelLoader
from qlorajob_trainer.preflight.setup import Setup


class StreamedModel:
    def __init__(self, plan: Plan, base: ModelInfo, dtype: torch.dtype, device: torch.device) -> None:
        self.loader, self._like = ModelLoader(plan, base, dtype, device), torch.empty(0, dtype=dtype, device=device)
        self.model = self.loader.hollow()
        self.is_quantized = True
        """Whether the blocks get the weights that were trained against, or the files' own."""
        # The training had room for the quantised model unless it sharded it.
        self._quantized = self.loader.quantized if plan.shards_weights else functools.cache(self.loader.quantized)
        by_block: dict[str, dict[Projection, Any]] = collections.defaultdict(dict)
        for each in self.loader.deferred:
            by_block[each.block][each] = self.model.get_parameter(each.weight)
        for path, weights in by_block.items():
            block = self.model.get_submodule(path)  # the whole model, for those that lie in no block
            block.forward = functools.wraps(block.forward)(functools.partial(self._forward, block.forward, weights))

    def add_adapter(self, folder: Path) -> None:
        self.model = PeftModel.from_pretrained(self.model, folder, torch_device=str(self._like.device))
        token_rows.spare_memory(self.model)

    def weight(self, projection: Projection) -> Tensor:
        if self.is_quantized:
            return self.loader.dequantized(projection, self._quantized(projection))
        return self.loader.stored.read(projection.weight).to(self._like)

    def _forward(self, forward: Any, weights: dict[Projection, Any], /, *inputs: Any, **named: Any) -> Any:
        for projection, parameter in weights.items():
            parameter.data = self.weight(projection)
        outputs = forward(*inputs, **named)
        for parameter in weights.values():
            parameter.data = self.loader.placeholder(parameter.shape)
        heap.trim()
        return outputs


def base_of(setup: Setup) -> StreamedModel:
    return StreamedModel(setup.plan, setup.base, setup.precision.dtype, setup.group.device)


def merged(setup: Setup, folder: Path, may_lack: list[str]) -> Any:
    """Load a merged model. It may lack only the weights that the base model's files lack."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=setup.plan.trust_remote_code)
    written = dataclasses.replace(
        setup.base, name=str(folder), revision=None, config=config, folder=folder, grown_from=None
    )
    streamed = StreamedModel(setup.plan, written, setup.precision.dtype, setup.group.device)
    streamed.is_quantized = False
    if absent := set(streamed.loader.absent).difference(may_lack):
        raise ValueError(f"it lacks {min(absent)}")
    return streamed.model


def require_same_tokenizer(setup: Setup, folder: Path) -> None:
    saved = AutoTokenizer.from_pretrained(folder, trust_remote_code=setup.plan.trust_remote_code)
    if (len(saved), bool(saved.chat_template)) != (len(setup.base.tokenizer), bool(setup.base.tokenizer.chat_template)):
        raise ValueError("its tokenizer has another vocabulary, or has lost its chat template")


def release(model: Any) -> None:
    """Free a model's weights, even if a library still holds the model. DeepSpeed's engine never lets go."""
    for weight in (each for each in model.parameters() if not isinstance(each, DTensor)):
        for held in (weight, getattr(weight, "ds_tensor", weight)):
            held.data, held.grad = held.data.new_empty(0), None
    free_memory()


def free_memory() -> None:
    gc.collect()
    heap.trim()
    torch.cuda.empty_cache()
