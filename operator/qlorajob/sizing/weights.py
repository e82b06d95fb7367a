"""Counts a model's weights. `formulas.py` describes them from config.json, and the trainer from the real layers."""

import re
from dataclasses import dataclass
from functools import cached_property

from qlorajob.api.spec import Lora
from qlorajob.sizing.targets import selects


@dataclass(frozen=True)
class Projection:
    """A linear layer, or the same layer of all of a block's experts."""

    name: str
    inputs: int
    outputs: int
    experts: int = 0
    quantised: bool = True

    @property
    def size(self) -> int:
        return (self.experts or 1) * self.inputs * self.outputs

    @property
    def module(self) -> str:
        """The path of the module that holds the weight."""
        return self.name.rpartition(".")[0] if self.experts else self.name

    @property
    def block(self) -> str:
        """The path of the numbered block that it lies in, or an empty one."""
        return found[0] if (found := re.match(r".*?\.\d+(?=\.)", self.name)) else ""

    @property
    def weight(self) -> str:
        return self.name if self.experts else f"{self.name}.weight"


@dataclass(frozen=True)
class Weights:
    blocks: tuple[tuple[Projection, ...], ...]
    """Each block's projections."""
    total: int
    """All weights: the projections, the embeddings, the head, the norms, the routers and any towers."""
    embedding: int
    """The weights of the embedding table, and so of the head."""
    trained: int | None = None
    """The adapter's weights, if PEFT has counted them."""

    @cached_property
    def projections(self) -> tuple[Projection, ...]:
        return tuple(each for block in self.blocks for each in block)

    @cached_property
    def quantised(self) -> int:
        return sum(each.size for each in self.projections if each.quantised)

    @cached_property
    def largest_block(self) -> tuple[Projection, ...]:
        return max(self.blocks, key=lambda block: sum(each.size for each in block))

    def adapted(self, lora: Lora) -> list[Projection]:
        names = {each.name for each in self.projections}
        chosen = {name for name in names for target in lora.target_modules if _is_meant(target, name)}
        return [each for each in self.projections if each.name in chosen and not (lora.dora and each.experts)]

    def adapter(self, lora: Lora) -> int:
        """Count the weights that are trained."""
        if self.trained is not None:
            return self.trained
        widths = sum((each.experts or 1) * (each.inputs + each.outputs) for each in self.adapted(lora))
        tables = sum("embed" in name or "head" in name for name in lora.modules_to_save)
        return lora.rank * widths + tables * self.embedding


def _is_meant(target: str, projection: str) -> bool:
    """The formulas give most layers Llama's names, where a target may have the family's own."""
    leaf = projection.rpartition(".")[2]
    return selects(target, projection) or (not target.endswith(leaf) and selects(leaf, target))
