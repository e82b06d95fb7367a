"""Measures the loss of what was written, on a sample of the data, and fails an export that is damaged."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch

from qlorajob.api.reasons import Reason
from qlorajob.api.report import ExportChecks, Report
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.examples import Data
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.data.micro_batches import BatchSplitter
from qlorajob_trainer.kernels.fast_paths import FastPath
from qlorajob_trainer.kernels.forward import ForwardPass
from qlorajob_trainer.kernels.head import ChunkedHead
from qlorajob_trainer.objectives.sft import Sft
from qlorajob_trainer.preflight.setup import Setup

# Each pass reads a model that is left on disk, so the sample is small.
_MOST_EXAMPLES, _MOST_TOKENS = 32, 2**14
# How far apart two computations of one model's loss may be: a share of it, and a little more for a loss near 0.
_IN_FP32, _OTHERWISE = (0.005, 0.001), (0.05, 0.01)
WORSE_BEYOND = 1.05
# The loader has these reasons for files that are missing or wrong. Any other, such as a changed image, is no damage.
_OF_A_MODELS_FILES = (Reason.INVALID_SPEC, Reason.MODEL_NOT_FOUND)


def sample_of(data: Data) -> list[Example]:
    """Choose the examples, evenly from the held-out ones or, if there are none, from those that were trained on."""
    examples = data.held_out if len(data.held_out) else data.train
    examples = examples.where(examples.desirable) or examples  # a model may have learnt to rule the others out
    count = max(1, min(len(examples), _MOST_EXAMPLES, int(_MOST_TOKENS / examples.lengths.mean())))
    return [dataclasses.replace(examples[number * len(examples) // count], rejected=None) for number in range(count)]


def begun(data: Data, sample: list[Example], trained_loss: float | None = None) -> ExportChecks:
    """Return the checks as they stand before anything has been loaded again."""
    return ExportChecks(examples=len(sample), held_out=bool(len(data.held_out)), trained_loss=trained_loss)


class LossCheck:
    def __init__(self, setup: Setup, report: Report) -> None:
        self._setup, self.sample = setup, sample_of(setup.data)
        self._fast_paths = report.optimisations
        lengths = [len(example.tokens) for example in self.sample]
        tokens = max(report.micro_batch_tokens or 0, *lengths)
        splitter = BatchSplitter(1, tokens, len(lengths), False, setup.budget.short_rope_length)
        self._batches = [[self.sample[index] for index in batch] for batch in splitter.split(lengths)[0]]
        is_exact = setup.precision.name == report.precision == "fp32" and report.bits != 8
        self._tolerance = _IN_FP32 if is_exact else _OTHERWISE

    def loss_of(self, model: Any) -> float:
        forward = self._forward_pass(model.eval().requires_grad_(False))
        batches = map(forward.collate, self._batches)
        total = sum(float(Sft().summed_loss(forward.log_probs(batch), batch)) for batch in batches)
        return total / Sft().denominator(self.sample)

    def require_alike(self, result: str, found: float, expected: float | None) -> None:
        share, slack = self._tolerance
        if not math.isfinite(found) or (expected is not None and abs(found - expected) > share * expected + slack):
            should = "" if expected is None else f", and should be {expected:.4f}"
            raise _damaged(result, f"its loss is {found:.4f}{should}")

    def _forward_pass(self, model: Any) -> ForwardPass:
        """Run the library's own layers, but spare the logits' memory in the way that passed the training's trial."""
        plain = ForwardPass.plain(model, self._setup.precision, self._setup.processor)
        if FastPath.CHUNKED_LOSS in self._fast_paths:
            head = ChunkedHead.of(model, lambda: plain.run_model(plain.collate([])))
            return dataclasses.replace(plain, logits="chunked", chunked_head=head)
        return dataclasses.replace(
            plain, logits="supervised" if FastPath.SUPERVISED_LOGITS in self._fast_paths else "all"
        )


@contextlib.contextmanager
def blaming(result: str) -> Iterator[None]:
    """Take any failure to load or run a result for damage to it, unless the machine is at fault."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except Exception as error:
        if isinstance(error, Diagnosed) and error.reason not in _OF_A_MODELS_FILES:
            raise
        if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
            raise
        raise _damaged(result, f"it does not load ({type(error).__name__}: {error})") from error


def _damaged(result: str, problem: str) -> Diagnosed:
    return Diagnosed(Reason.EXPORT_DAMAGED, f"{result}/ is not the model that was trained: {problem}")
