"""Puts a finished training's results in the output: the adapter and its report, and then the merge and the copies."""

from typing import Any

from qlorajob.api.reasons import Reason
from qlorajob.api.report import Report
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import CompleteRecord
from qlorajob_trainer.export import card, merge
from qlorajob_trainer.models import adapter, loading
from qlorajob_trainer.models.adapter import Weights
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.storage import documents, publish
from qlorajob_trainer.storage.output import REPORT_FILE, OutputWriter


def require_possible(setup: Setup, model: Any) -> None:
    """Fail before the training if its adapter could not be merged afterwards."""
    if setup.plan.merge and setup.group.is_leader:
        merge.require_possible(model, setup.base, loading.skeleton(setup.plan, setup.base))


def save_adapter(setup: Setup, output: OutputWriter | None, model: Any, weights: Weights, report: Report) -> None:
    """Check that the ranks have trained one and the same adapter, and commit it. All ranks must call it."""
    adapter.require_trained(weights)
    sums = setup.group.gather(sum(weight.double().abs().sum().item() for weight in weights.values()))
    if max(sums) - min(sums) > 1e-6 * max(sums):
        raise channel.Diagnosed(Reason.RANKS_DIVERGED, "the ranks ended with different adapters, so they trained apart")
    if output:
        staged = output.stage("adapter")
        adapter.save(model, weights, staged)
        setup.base.tokenizer.save_pretrained(staged)
        card.write(setup.plan, report, staged)
        output.commit("adapter", staged)
        output.commit_file(REPORT_FILE, documents.encode(report))  # it comes last, and marks the training as complete


def export(setup: Setup, output: OutputWriter, report: Report) -> None:
    """Merge and publish. The adapter is safe by now, so after a failure the next attempt comes straight back here."""
    plan = setup.plan
    if plan.merge and not output.has("merged"):
        staged, saved = output.stage("merged"), output.store.get_folder("adapter")
        merge.write(setup.base, loading.skeleton(plan, setup.base), saved, staged, report.precision == "fp32")
        output.commit("merged", staged)
    for copy in plan.copies:
        publish.send(copy, output, plan.merge, setup.scratch)
    channel.send(CompleteRecord.from_wire(report.to_wire()))
