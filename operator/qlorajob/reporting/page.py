"""Renders `report.html`, the page of one finished training."""

from collections.abc import Iterator

from qlorajob.api.report import Report
from qlorajob.reporting import charts, curves, html
from qlorajob.reporting.charts import Chart, ChartLine
from qlorajob.reporting.cost import Cost, gpu_hours_of


def render(report: Report) -> str:
    """Return a page that needs no other file. It depends on the report alone, so it is the same each time."""
    cost = Cost(report.attempts) if report.attempts else None
    return html.fill(
        "report.html.j2",
        report=report,
        cost=cost,
        gpu_hours_of=gpu_hours_of,
        charts=[*filter(None, _charts(report, cost.restarts if cost else []))],
        lengths=report.lengths and charts.of_lengths(report.lengths),
    )


def _charts(report: Report, restarts: list[int]) -> Iterator[Chart | None]:
    steps, kept = len(report.losses), report.eval_loss_after
    saved = None if kept is None else (report.adapter_step or steps, kept)
    training = ChartLine("training", curves.by_step(report.losses), 0)
    held_out = ChartLine("held out", curves.held_out_loss(report), 1, is_measured=True)
    yield charts.over_steps("Loss", [training, held_out], steps, restarts, saved)
    if report.evaluations[1:]:  # beside the start's loss, the later ones would look alike
        later = curves.measured({each.step: each.loss for each in report.evaluations})
        yield charts.over_steps("Held-out loss", [ChartLine("held out", later, 1, True)], steps, restarts, saved)
    if len(by_source := [*_source_lines(report)]) > 1:
        yield charts.over_steps("Held-out loss by source", by_source, steps, restarts)
    for title, metric, values in (
        ("Reward accuracy", "rewardAccuracy", {each.step: each.reward_accuracy for each in report.evaluations}),
        ("Reward margin", "rewardMargin", {each.step: each.reward_margin for each in report.evaluations}),
    ):
        training = ChartLine("training", curves.by_step(report.metrics.get(metric, [])), 0)
        held_out = ChartLine("held out", curves.measured(values), 1, is_measured=True)
        yield charts.over_steps(title, [training, held_out], steps, restarts, is_loss=False)


def _source_lines(report: Report) -> Iterator[ChartLine]:
    for number, source in enumerate(each for each in report.sources if each.rows_held_out):
        later = {each.step: each.source_losses.get(source.field) for each in report.evaluations}
        yield ChartLine(source.field, curves.measured({0: source.eval_loss_before, **later}), number, is_measured=True)
