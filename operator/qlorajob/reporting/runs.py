"""The runs of a comparison, with their names, their figures and the settings in which they differ."""

import collections
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qlorajob.api.report import Report
from qlorajob.reporting import wording
from qlorajob.reporting.cost import Cost


@dataclass(frozen=True)
class ComparedRun:
    name: str
    source: str
    """The output or the job that it was read from."""
    report: Report | None = None
    state: str = "Succeeded"
    problem: str | None = None
    """Why it has no report."""

    @property
    def loss(self) -> float | None:
        """The saved adapter's held-out loss."""
        return self.report.eval_loss_after if self.report else None

    @property
    def cost(self) -> Cost | None:
        return Cost(self.report.attempts) if self.report and self.report.attempts else None

    @property
    def settings(self) -> dict[str, Any]:
        return self.report.settings if self.report else {}

    def figures(self) -> dict[str, str]:
        """Return its cells of the table, by their headings. One that does not apply is absent."""
        if not (report := self.report):
            return {"Held-out loss": self.state}
        best = min(report.evaluations, key=lambda each: each.loss, default=None)
        is_better = best and wording.loss(best.loss) != wording.loss(self.loss)
        accuracy = report.eval_reward_accuracy
        cells = {
            "Held-out loss": wording.loss(self.loss),
            "Before": self.loss is not None and wording.loss(report.eval_loss_before),
            "Best, not saved": best and is_better and f"{wording.loss(best.loss)} at step {best.step:,}",
            "Reward accuracy": accuracy is not None and f"{accuracy:.1%}",
            "Steps": f"{len(report.losses):,}{', stopped early' * bool(report.stopped_early)}",
            "Tokens/s": wording.amount(report.tokens_per_second),
            "Attempts": f"{self.cost.count}{' or more' * self.cost.lacks_the_start}"
            if self.cost
            else wording.NOT_RECORDED,
            "Cost": str(self.cost or wording.NOT_RECORDED),
        }
        return {heading: cell for heading, cell in cells.items() if cell}


def with_distinct_names(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Call runs that share a name by their sources, and number those that share the source too."""
    names = collections.Counter(run.name for run in runs)
    wanted = [run.name if names[run.name] == 1 else run.source for run in runs]
    return [
        dataclasses.replace(run, name=name if wanted.count(name) == 1 else f"{name} ({number})")
        for number, (run, name) in enumerate(zip(runs, wanted, strict=True), 1)
    ]


def differing_paths(runs: Sequence[ComparedRun]) -> list[str]:
    """Return the paths of the settings that differ among the runs that have recorded theirs."""
    known = [run.settings for run in runs if run.settings]
    paths = dict.fromkeys(path for settings in known for path in settings)
    return [path for path in paths if any(settings.get(path) != known[0].get(path) for settings in known)]
