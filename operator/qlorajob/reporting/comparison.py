"""Puts several runs side by side, as a table's cells, as JSON and as a page."""

from collections.abc import Sequence
from typing import Any

from qlorajob.reporting import charts, curves, html, ranking, wording
from qlorajob.reporting.charts import Chart, ChartLine
from qlorajob.reporting.runs import ComparedRun, differing_paths, with_distinct_names

_MOST_POINTS = 120  # fewer than on a report's page, so that noise does not hide one line behind another
_HEADINGS = (
    *("Held-out loss", "Before", "Best, not saved", "Reward accuracy"),
    *("Steps", "Tokens/s", "Attempts", "Cost"),
)


class RunComparison:
    def __init__(self, runs: Sequence[ComparedRun]) -> None:
        self.runs = with_distinct_names(runs)
        self.groups = ranking.groups_of(self.runs)
        self.best = [run.name for group in self.groups for run in group.best]
        """The names of each group's best runs."""
        self.findings = [*ranking.findings(self.runs, self.groups)]
        self.paths = differing_paths(self.runs)

    def figures(self) -> dict[str, list[str]]:
        """Return each figure that any run has, with a cell for each run."""
        by_run = [run.figures() for run in self.runs]
        table = {heading: [cells.get(heading, "") for cells in by_run] for heading in _HEADINGS}
        return {heading: cells for heading, cells in table.items() if any(cells)}

    def settings(self) -> dict[str, list[str]]:
        """Return each setting that differs, with a cell for each run."""
        return {path: [_setting_cell(run, path) for run in self.runs] for path in self.paths}

    def charts(self, most_points: int = _MOST_POINTS) -> list[Chart]:
        """A run's line has the run's number as its colour."""
        done = [(number, run.name, run.report) for number, run in enumerate(self.runs) if run.report]
        steps = max((len(report.losses) for _, _, report in done), default=0)
        training = (ChartLine(name, curves.by_step(each.losses, most_points), number) for number, name, each in done)
        held_out = (
            ChartLine(name, curves.held_out_loss(each, most_points), number, True) for number, name, each in done
        )
        drawn = charts.over_steps("Training loss", training, steps), charts.over_steps("Held-out loss", held_out, steps)
        return [*filter(None, drawn)]

    def to_html(self) -> str:
        return html.fill("comparison.html.j2", comparison=self)

    def to_wire(self) -> dict[str, Any]:
        return {
            "best": self.best[0] if len(self.best) == 1 else None,
            "findings": self.findings,
            "groups": [
                {"runs": [run.name for run in group.runs], "best": [run.name for run in group.best]}
                for group in self.groups
            ],
            "runs": [self._run_to_wire(run) for run in self.runs],
        }

    def _run_to_wire(self, run: ComparedRun) -> dict[str, Any]:
        fields: dict[str, Any] = {"name": run.name, "source": run.source, "state": run.state}
        if not (report := run.report):
            return fields | {"problem": run.problem}
        return fields | {
            "settings": {path: run.settings.get(path) for path in self.paths} if run.settings else None,
            "evalLossBefore": report.eval_loss_before,
            "evalLossAfter": report.eval_loss_after,
            "bestEvalLoss": min((each.loss for each in report.evaluations), default=report.eval_loss_after),
            "evalRewardAccuracy": report.eval_reward_accuracy,
            "steps": len(report.losses),
            "tokensPerSecond": report.tokens_per_second,
            "attempts": run.cost and run.cost.count,
            "hours": run.cost and run.cost.hours,
            "gpuHours": run.cost and run.cost.gpu_hours,
            "costIsPartial": run.cost and run.cost.is_partial,
        }


def _setting_cell(run: ComparedRun, path: str) -> str:
    if not run.report:
        return ""
    return wording.setting(run.settings.get(path)) if run.settings else wording.NOT_RECORDED
