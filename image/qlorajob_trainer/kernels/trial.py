"""Tells whether a fast path gives the plain one's loss and gradients, on the loaded model and this device."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.data.processor import ImageProcessor
from qlorajob_trainer.kernels.forward import ForwardPass
from qlorajob_trainer.models import adapter, shards
from qlorajob_trainer.models.blocks import ActivationCheckpointing
from qlorajob_trainer.models.patches import Patches
from qlorajob_trainer.models.precision import ComputePrecision

_TOKENS = {"cuda": 200, "cpu": 24}  # on a GPU, more than one block of flash attention
_FEWEST_TOKENS, _SHARED_TOKENS, _WINDOW = 12, 3, 5
_SAMPLED_NUMBERS = 2**14  # of each gradient, so that a copy of them all takes little memory
_ADAPTER_SHARE = 0.1  # of a layer's output, roughly
_TIMES_THE_ROUNDING = 4


@dataclass(frozen=True)
class Difference:
    """The relative errors of one outcome against another."""

    loss: float
    gradients: float


_LEAST_TOLERANCE = {
    torch.float32: Difference(1e-4, 1e-3),
    torch.float16: Difference(5e-3, 2e-2),
    torch.bfloat16: Difference(3e-2, 1e-1),
}
_MOST_TOLERANCE = Difference(0.1, 0.5)


@dataclass(frozen=True)
class Outcome:
    loss: float
    gradients: list[Tensor]
    """One tensor for each kind of weight, since A's are far smaller than B's."""
    leaks: bool
    """Whether the loss depends on the example that lies before the supervised one."""
    skips_weights: bool = False
    """Whether a trained weight got no gradient."""

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and all(each.isfinite().all() for each in self.gradients)

    def against(self, expected: "Outcome") -> Difference:
        pairs = zip(self.gradients, expected.gradients, strict=True)
        errors = torch.stack([torch.dist(found, wanted) / wanted.norm().clamp(min=1e-30) for found, wanted in pairs])
        return Difference(abs(self.loss - expected.loss) / max(expected.loss, 1.0), errors.max().item())


class _SdpaDetector(TorchFunctionMode):
    """Notices a call of torch's fused attention. A model that makes none keeps every attention score."""

    was_called = False

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        self.was_called |= function is torch.nn.functional.scaled_dot_product_attention
        return function(*arguments, **options or {})


class Trial:
    """Two short examples, and the plain path's loss and gradients on them."""

    def __init__(
        self,
        model: Any,
        precision: ComputePrecision,
        tokens: NDArray[np.int32],
        longest: int,
        processor: ImageProcessor | None = None,
    ) -> None:
        """Make the examples from any of the data's `tokens`. `longest` is the length of its longest example."""
        self._model, self.longest = model, longest
        self.plain = ForwardPass.plain(model, precision, processor)
        length = max(_FEWEST_TOKENS, min(longest, _TOKENS[self._model.device.type]))
        own, other = np.split(np.resize(tokens[: 2 * length], 2 * length), 2)
        # It begins as the supervised one does, and has nothing to learn.
        neighbour = np.append(own[:_SHARED_TOKENS], other[: length // 2])
        self.examples = [
            Example(neighbour, np.zeros(len(neighbour), bool)),
            Example(own, np.arange(length) >= length // 3),
        ]
        # int8 picks its outliers over the whole pass, so there a neighbour changes the rounding.
        self._rounds_like = torch.bfloat16 if getattr(self._model, "is_loaded_in_8bit", False) else precision.dtype
        with _SdpaDetector() as detector, torch.no_grad():
            self.logits()
        self.uses_sdpa = detector.was_called

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Make the model one on which faults show, and measure the plain path. Afterwards the model is as it was."""
        with Patches() as patches, warnings.catch_warnings(action="ignore"):  # of paths that may never be used
            self._model.eval()
            self._narrow_window(patches)
            self._perturb_adapter(patches, relative=False)
            self.expected = self.outcome(self.plain)
            self.tolerance = self._measure_tolerance()
            yield

    def problem_with(self, outcome: Outcome) -> str | None:
        found = outcome.against(self.expected)
        if outcome.leaks:
            return "this model would let one example affect the next"
        for name, error in vars(found).items():
            if not error <= (allowed := getattr(self.tolerance, name)):
                return f"it changes this model's {name} by {error:.2%}, where rounding explains {allowed:.2%}"
        return None

    def recover(self) -> None:
        """Put the model in order after a fast path has been undone, as it may have raised in the middle of a pass."""
        shards.abandon_pass(self._model, lambda: self.outcome(self.plain))
        self._model.zero_grad()

    def logits(self) -> Tensor:
        return self.plain.run_model(self.plain.collate(self.examples[1:]))

    def outcome(self, forward: ForwardPass) -> Outcome:
        probes: list[Tensor] = []

        def probe(_: Any, __: Any, embedded: Tensor) -> Tensor:
            probes.append(torch.zeros_like(embedded, requires_grad=True))
            return embedded + probes[-1]

        with Patches() as patches:
            patches.callback(self._model.zero_grad)
            ActivationCheckpointing(self._model, None, patches)
            if forward.layout == "packed":
                patches.enter_context(self._model.get_input_embeddings().register_forward_hook(probe))
            loss = -forward.log_probs(forward.collate(self.examples)).sum()
            loss.backward()
            # Exactly zero, however a kernel rounds.
            neighbour = slice(_SHARED_TOKENS, len(self.examples[0].tokens))
            leaks = any(each.grad is not None and each.grad[0, neighbour].nan_to_num().any() for each in probes)
            skips = any(weight.grad is None for weight in adapter.trainable(self._model).values())
            return Outcome(loss.item(), self._gradients(), leaks, skips)

    def _gradients(self) -> list[Tensor]:
        kinds: dict[str, list[Tensor]] = {}
        for name, weight in adapter.trainable(self._model).items():
            gradient = torch.zeros_like(shards.local(weight)) if weight.grad is None else shards.local(weight.grad)
            kind = next((part for part in name.split(".") if part.startswith("lora_")), "whole")
            kinds.setdefault(kind, []).append(gradient.flatten()[:: weight.numel() // _SAMPLED_NUMBERS | 1])
        return [torch.cat(samples) for samples in kinds.values()]

    def _measure_tolerance(self) -> Difference:
        """Measure how far rounding errors carry, which depends on the model's depth and weights.

        The adapter is changed in its last bit, after which the plain path rounds differently all along.
        """
        with Patches() as patches:
            self._perturb_adapter(patches, relative=True)
            rounding = self.outcome(self.plain).against(self.expected)
        limits = (vars(each).values() for each in (rounding, _LEAST_TOLERANCE[self._rounds_like], _MOST_TOLERANCE))
        bounded = (min(max(low, _TIMES_THE_ROUNDING * found), high) for found, low, high in zip(*limits, strict=True))
        return Difference(*bounded)

    def _perturb_adapter(self, patches: Patches, relative: bool) -> None:
        """Add noise to the adapter's B. It starts at zero, which hides faults in its path and in A's gradient."""
        generator = torch.Generator(self._model.device).manual_seed(int(relative))
        for layer in self._model.modules():
            for name, linear in getattr(layer, "lora_B", {}).items():
                weight = shards.local(linear.weight)
                noise = torch.empty_like(weight, device=generator.device).normal_(generator=generator).to(weight)
                size = _ADAPTER_SHARE / (layer.scaling[name] * math.sqrt(layer.r[name]))
                patches.callback(weight.copy_, weight.clone())
                weight += noise * (weight * torch.finfo(self._rounds_like).eps if relative else size)

    def _narrow_window(self, patches: Patches) -> None:
        """Make a sliding window shorter than the trial. Some models apply it only by a mask, which packing lacks."""
        for holder in (self._model.config.get_text_config(), *self._model.modules()):
            window = vars(holder).get("sliding_window")
            if isinstance(window, int) and _WINDOW < window < self.longest:
                patches.set(holder, "sliding_window", _WINDOW)
