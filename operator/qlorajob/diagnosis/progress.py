"""Finds signs of training in a script's own output, and whether its loss has stopped being a number."""

import re

_VALUE = r"""['"]?\s{0,3}[:=]?\s{0,3}(?:tensor\()?['"]?(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|-?inf)\b"""
_LOSS = re.compile(rf"(?<![a-z])loss{_VALUE}", re.IGNORECASE)
_GRADIENT = re.compile(rf"grad[_ ]norm{_VALUE}", re.IGNORECASE)
_STEP = re.compile(
    r"\W{0,3}(?:global[_ ])?(?:step|iter|iteration|epoch)\W{1,3}\d+(?:/\d+)?\W{0,3}(?:done|ok)?$", re.IGNORECASE
)
_STEP_NUMBER = re.compile(r"(?<![a-z_])(?:global[_ ])?(?:step|iter|iteration)\W{1,4}(\d{1,9})\b", re.IGNORECASE)
_FINISHED = re.compile(r".{0,80}?(?:training|fine-?tuning) (?:is |has )?(?:complete|finished|done)", re.IGNORECASE)
_NOT_FINITE = ("nan", "inf", "-inf")
# Under fp16 the first few gradients overflow while the scaler finds its level.
_BAD_GRADIENTS_IN_A_ROW = 20


class ProgressReader:
    """Counts the lines of a script's output that show training, and watches the loss that they give."""

    def __init__(self) -> None:
        self.steps = 0
        """The number of signs of progress so far."""
        self.last_step: int | None = None
        """The number of the last step that the output names."""
        self._bar_count: str | None = None
        self._bad_lines: list[str] = []
        self._loss_is_bad = False

    def take(self, text: str) -> bool:
        """Read one line, and return whether it is a sign of progress."""
        loss = _LOSS.search(text) if "oss" in text else None
        if not loss and not _STEP.match(text) and not _FINISHED.match(text):
            return False
        self.steps += 1
        if number := _STEP_NUMBER.search(text):
            self.last_step = int(number[1])
        if loss and "train_runtime" not in text and "eval_loss" not in text:
            gradient = _GRADIENT.search(text)
            bad_gradient = bool(gradient and gradient[1].lower() in _NOT_FINITE)
            # transformers' Trainer logs a NaN loss as 0.
            self._loss_is_bad = loss[1].lower() in _NOT_FINITE or (bad_gradient and float(loss[1]) == 0)
            if self._loss_is_bad or bad_gradient:
                self._bad_lines.append(text)
            else:
                self._bad_lines.clear()
        return True

    def take_bar(self, count: str) -> None:
        """Read a progress bar's count. Only a change counts, as a bar is drawn again when its process dies."""
        self.steps += self._bar_count is not None and count != self._bar_count and count != "0"
        self._bar_count = count
        self.last_step = int(count) if count.isdecimal() and len(count) < 10 else self.last_step

    @property
    def divergence(self) -> list[str]:
        """The first and last lines of a run of NaN values that lasts to the end of the log."""
        if self._loss_is_bad or len(self._bad_lines) >= _BAD_GRADIENTS_IN_A_ROW:
            return list(dict.fromkeys([self._bad_lines[0], self._bad_lines[-1]]))
        return []
