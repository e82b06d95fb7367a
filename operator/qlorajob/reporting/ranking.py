"""Finds the best run by the saved adapter's held-out loss, among the runs whose losses measure the same thing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qlorajob.api.report import Report
from qlorajob.reporting import wording
from qlorajob.reporting.runs import ComparedRun

_SCALE_OF_THE_LOSS = ("objective.beta", "objective.desirableWeight", "objective.undesirableWeight")
_CHOOSE_THE_EXAMPLES = ("model.", "dataset.", "training.seed", "training.maxLength")
_WITH_A_REFERENCE = ("dpo", "kto")


@dataclass(frozen=True)
class ComparableRuns:
    """Runs whose losses can be compared with each other."""

    runs: list[ComparedRun]
    """They are in the order of their losses."""

    @property
    def best(self) -> list[ComparedRun]:
        """Runs tie if their losses look the same as they are printed. A lone run is not the best of anything."""
        lowest = wording.loss(self.runs[0].loss)
        return [run for run in self.runs if wording.loss(run.loss) == lowest] if self.runs[1:] else []


def groups_of(runs: Sequence[ComparedRun]) -> list[ComparableRuns]:
    """Group the runs that have a held-out loss. The largest group comes first."""
    groups: list[list[ComparedRun]] = []
    for run in (run for run in runs if run.loss is not None):
        if home := next((group for group in groups if not any(_obstacle(each, run) for each in group)), None):
            home.append(run)
        else:
            groups.append([run])
    groups.sort(key=len, reverse=True)
    return [ComparableRuns(sorted(group, key=lambda run: run.loss or 0)) for group in groups]


def findings(runs: Sequence[ComparedRun], groups: Sequence[ComparableRuns]) -> Iterator[str]:
    """Yield sentences that name the best run, and say why any run is left out."""
    for group in (group for group in groups if group.best):
        is_all = len(group.runs) == len(runs)
        among = "" if is_all else f" of {wording.series([run.name for run in runs if run in group.runs])}"
        names, loss = wording.series([run.name for run in group.best]), wording.loss(group.best[0].loss)
        yield f"Best{among}: {names}{' tie' * bool(group.best[1:])}, with a held-out loss of {loss}."
    if not any(group.best for group in groups):
        yield "No run is named the best, as that takes two held-out losses that can be compared."
    for group in groups[1:]:
        pairs = ((ours, theirs) for ours in group.runs for theirs in groups[0].runs)
        for ours, theirs in [(ours, theirs) for ours, theirs in pairs if _obstacle(ours, theirs)][:1]:
            yield f"{ours.name} cannot be compared with {theirs.name}: {_obstacle(ours, theirs)}."
    for run in runs:
        if run.loss is None:
            yield f"{run.name} is left out: {(run.problem or 'it held no rows out').removesuffix('.')}."


def _obstacle(one: ComparedRun, other: ComparedRun) -> str | None:
    """Say why two runs' held-out losses cannot be compared, or return None if they can."""
    ours, theirs = one.report, other.report
    assert ours
    assert theirs
    if ours.objective != theirs.objective:
        return f"their objectives are {ours.objective} and {theirs.objective}"
    if not (ours.held_out_digest and theirs.held_out_digest):
        return None if _began_alike(ours, theirs) else "an older report does not say which rows were held out"
    differing = [
        path for path in ours.settings | theirs.settings if ours.settings.get(path) != theirs.settings.get(path)
    ]
    if scales := [path for path in differing if path in _SCALE_OF_THE_LOSS]:
        return f"they differ in {wording.series(scales)}, which the loss is computed with"
    if ours.held_out_digest != theirs.held_out_digest:
        causes = wording.series([path for path in differing if path.startswith(_CHOOSE_THE_EXAMPLES)])
        return f"their held-out rows or tokens differ{f', and so do their settings of {causes}' * bool(causes)}"
    if ours.objective in _WITH_A_REFERENCE and _start_of(ours) != _start_of(theirs):
        return "each one's loss is relative to the model and the adapter that it started from, and those differ"
    return None


def _start_of(report: Report) -> tuple[str | None, ...]:
    return report.model, report.model_revision, report.starting_adapter


def _began_alike(ours: Report, theirs: Report) -> bool:
    """Stand in for the hash that an older report lacks. Other rows or tokens would give another loss at the start."""
    if ours.objective in _WITH_A_REFERENCE:  # their loss at the start is a constant
        return False
    before = ours.eval_loss_before or math.nan, theirs.eval_loss_before or math.nan
    return ours.rows_held_out == theirs.rows_held_out and math.isclose(*before, rel_tol=1e-6)
