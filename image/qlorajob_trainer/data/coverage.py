"""Accounts for the rows that are skipped or cut, and refuses a dataset of which next to nothing would be learnt."""

from collections import Counter
from collections.abc import Collection

from qlorajob.api.locations import Allowance
from qlorajob.api.plan import Place
from qlorajob_trainer.data import messages
from qlorajob_trainer.data.encoder import Encoded
from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.rows import invalid
from qlorajob_trainer.data.tally import Tally

# From this share of the rows on, a fault is no accident of a few, and the job would not teach what was meant.
_REFUSED_FROM = 0.9


class Coverage:
    def __init__(self, max_length: int) -> None:
        self._limit = f"{max_length:,} tokens (spec.training.maxLength, or the model's limit)"
        self._skipped, self._unfinished, self._excluded = Counter[str](), Counter[str](), Counter[str]()
        self._kept = self.truncated = 0

    def add(self, content: Content, encoded: Encoded) -> None:
        """Count a row, and add to its remarks what is lost of it."""
        warnings = content.remarks.warnings
        if encoded.examples:
            self._kept, self.truncated = self._kept + 1, self.truncated + encoded.truncated
            if content.text is None and not any(example.has_stop for example in encoded.examples):
                warnings.add(warning := f"the answer is cut at {self._limit}, so the model does not learn to stop.")
                self._unfinished[warning] += 1
            elif encoded.truncated:
                warnings.add(f"what lies past {self._limit} is cut off.")
        elif content.is_excluded:
            self._excluded.update(warnings)
        elif not content.blank and content.messages and not any(map(messages.is_supervised, content.messages[1:])):
            warnings.add(warning := "every answer is marked as not to be learnt, so the row is skipped.")
            self._excluded[warning] += 1
        else:
            why = (
                content.blank
                or encoded.flaw
                or (f"no answer begins within {self._limit}" if encoded.truncated else "no token is left to learn")
            )
            warnings.add(warning := f"{why}, so the row is skipped.")
            self._skipped[warning] += 1

    def require_enough(self, tally: Tally, allow: Collection[Allowance], source: Place) -> None:
        if not self._kept:
            causes = (tally.sentence(warning) for warning, _ in (self._skipped + self._excluded).most_common(3))
            raise invalid(f"{source} has nothing to learn. {' '.join(causes)}")
        limits: dict[Allowance, tuple[Counter[str], int]] = {
            "skippedRows": (self._skipped, self._kept + self._skipped.total()),
            "unfinishedAnswers": (self._unfinished, self._kept),
        }
        for allowance, (faults, rows) in limits.items():
            if faults.total() >= _REFUSED_FROM * rows and allowance not in allow:
                advice = f"To train all the same, add {allowance} to spec.dataset.allow."
                raise invalid(f"{source}: {tally.sentence(faults.most_common(1)[0][0])} {advice}")
