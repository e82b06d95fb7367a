"""One rank's whole run: check, load, train and export."""

import contextlib
from typing import NoReturn

import transformers

from qlorajob.api.plan import Plan
from qlorajob.api.report import AttemptOutcome, ExportChecks, Report
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import Position, StopRecord
from qlorajob_trainer import report
from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
from qlorajob_trainer.distributed.group import exit_now
from qlorajob_trainer.evaluation import held_out
from qlorajob_trainer.evaluation.reference import ReferenceLogProbs
from qlorajob_trainer.evaluation.samples import Sampler
from qlorajob_trainer.evaluation.scoring import Scorer, StopRequested
from qlorajob_trainer.export import checks, reloading, results
from qlorajob_trainer.loop import TrainingLoop
from qlorajob_trainer.objectives.choice import objective_for
from qlorajob_trainer.objectives.objective import ObjectiveFunction
from qlorajob_trainer.objectives.sft import Sft
from qlorajob_trainer.preflight import downloads
from qlorajob_trainer.preflight import setup as preflight
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import History, ProgressMeter
from qlorajob_trainer.runner import ModelRunner
from qlorajob_trainer.storage import report_page
from qlorajob_trainer.storage.attempts import AttemptLedger
from qlorajob_trainer.storage.output import OutputWriter
from qlorajob_trainer.trackers import Trackers


def run(plan: Plan) -> NoReturn:
    transformers.utils.logging.disable_progress_bar()
    setup = preflight.check(plan)
    output, meter = preflight.claim_output(setup), ProgressMeter(setup.total_steps)
    with contextlib.closing(output) if output else contextlib.nullcontext():
        ledger = report.open_ledger(setup, output, meter)
        outcome: AttemptOutcome = "failed"
        try:
            outcome = "finished" if _train_and_export(setup, output, meter, ledger) else "stopped"
        finally:
            if ledger:
                ledger.end(outcome)
    exit_now(0 if outcome == "finished" else channel.STOPPED_EXIT_CODE)


def _train_and_export(
    setup: Setup, output: OutputWriter | None, meter: ProgressMeter, ledger: AttemptLedger | None
) -> bool:
    """Do what the output still lacks. Return False if the ranks were asked to stop first."""
    finished = setup.group.broadcast(output and output.finished_report()) or train(setup, output, meter, ledger)
    if not finished:
        channel.send(StopRecord(why="agreed"))
    setup.group.close()  # a merge or an upload can take longer than any collective should wait
    if finished and output:
        meter.report_finished(finished)
        channel.send(Position("export"))
        reloading.free_memory()
        with report_page.written_after(output):  # the export adds its checks to the report
            results.export(setup, output, report.with_attempts(finished, ledger))
    return bool(finished)


def train(
    setup: Setup, output: OutputWriter | None, meter: ProgressMeter, ledger: AttemptLedger | None = None
) -> Report | None:
    """Train from the newest checkpoint, and save the adapter. Return None if the ranks were asked to stop first."""
    if output:
        report_page.withdraw(output)
    checkpointer = Checkpointer(output, setup.group, setup.plan.training.keep_checkpoints, setup.scratch)
    objective, sampler = objective_for(setup.plan.objective, setup.base.config.is_encoder_decoder), Sampler(setup)
    channel.send(Position("loading"))
    if setup.download:
        downloads.fetch_weights(setup.base, setup.download, setup.group)
    runner = ModelRunner(setup, checkpointer)
    results.require_possible(setup, runner.loaded.loader, runner.model)
    scorer = Scorer(model := runner.distribute(), setup.group, runner.micro_batches)
    meter.start(runner.history, runner.choices)  # before the first pass, which may itself run out of memory
    if ledger:
        ledger.save()
    try:
        _settle_reference(setup, output, runner, scorer)
    except StopRequested:
        return None
    with Trackers(setup.plan, output, setup.scratch) as trackers:
        if runner.resumed:
            channel.send(Position("resuming"))
            model.restore(runner.resumed)
        history = runner.history if runner.resumed else _measure_the_start(setup, scorer, objective, sampler, trackers)
        meter.start(history, runner.choices)
        if not TrainingLoop(setup, scorer, objective).run(meter, checkpointer, trackers):
            return None
    weights = checkpointer.best or model.state().weights
    if checkpointer.best:
        model.assign(weights)
    answers, found = sampler.answers(scorer, meter.steps_done), _check_trained(setup, scorer, history)
    channel.send(Position("saving", meter.steps_done))
    finished = report.build(setup, runner.loaded, runner.counts, runner.choices, meter, answers, found)
    results.save_adapter(setup, output, runner.model, weights, report.with_attempts(finished, ledger))
    runner.undo_fast_paths()
    reloading.release(runner)  # the export loads the model again
    return finished


def _settle_reference(setup: Setup, output: OutputWriter | None, runner: ModelRunner, scorer: Scorer) -> None:
    """Read the reference policy's log-probabilities, and compute those that the output lacks."""
    starting_weights, runner.starting_weights = runner.starting_weights, None
    if not setup.data.has_reference or (reference := ReferenceLogProbs(setup, output)).is_complete:
        return
    if starting_weights:
        scorer.model.assign(starting_weights)
    reference.complete(scorer)
    if runner.resumed:
        scorer.model.assign(runner.resumed.weights)


def _measure_the_start(
    setup: Setup, scorer: Scorer, objective: ObjectiveFunction, sampler: Sampler, trackers: Trackers
) -> History:
    history = History(answers_before=sampler.answers(scorer, 0))
    if setup.data.held_out:
        trackers.log_evaluation(before := held_out.evaluate(scorer, setup.data, objective, 0))
        history.eval_loss_before, history.source_losses_before = before.loss, before.source_losses
    return history


def _check_trained(setup: Setup, scorer: Scorer, history: History) -> ExportChecks:
    """Measure the cross-entropy that the exported adapter must have."""
    sample, kept = checks.sample_of(setup.data), history.kept(setup.plan.evaluation)
    if kept and setup.plan.objective.type == "sft" and len(sample) == len(setup.data.held_out):
        return checks.begun(setup.data, sample, kept.loss)
    scorer.tracer.begin("evaluation", len(history.losses))
    return checks.begun(setup.data, sample, scorer.measure(sample, Sft()).loss)
