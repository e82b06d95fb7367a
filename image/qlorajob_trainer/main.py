"""One rank's whole run: check, load, train and export."""

import contextlib
from typing import NoReturn

import transformers

from qlorajob.api.plan import Plan
from qlorajob.api.report import Report
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import Position, StopRecord
from qlorajob_trainer import report
from qlorajob_trainer.checkpoint.checkpointer import Checkpointer
from qlorajob_trainer.distributed.group import exit_now
from qlorajob_trainer.export import checks, reloading, results
from qlorajob_trainer.loop import TrainingLoop
from qlorajob_trainer.objectives.sft import Sft
from qlorajob_trainer.preflight import downloads
from qlorajob_trainer.preflight import setup as preflight
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.progress import History, ProgressMeter
from qlorajob_trainer.runner import ModelRunner
from qlorajob_trainer.storage.output import OutputWriter
from qlorajob_trainer.trackers import Trackers


def run(plan: Plan) -> NoReturn:
    transformers.utils.logging.disable_progress_bar()
    setup = preflight.check(plan)
    output, meter = preflight.claim_output(setup), ProgressMeter(setup.total_steps)
    with contextlib.closing(output) if output else contextlib.nullcontext():
        finished = setup.group.broadcast(output and output.finished_report()) or train(setup, output, meter)
        if not finished:
            channel.send(StopRecord(why="agreed"))
        setup.group.close()  # a merge or an upload can take longer than any collective should wait
        if finished and output:
            meter.report_finished(finished)
            channel.send(Position("export"))
            reloading.free_memory()
            results.export(setup, output, finished)
    exit_now(0 if finished else channel.STOPPED_EXIT_CODE)


def train(setup: Setup, output: OutputWriter | None, meter: ProgressMeter) -> Report | None:
    """Train from the newest checkpoint, and save the adapter. Return None if the ranks were asked to stop first."""
    checkpointer = Checkpointer(output, setup.group, setup.plan.training.keep_checkpoints, setup.scratch)
    channel.send(Position("loading"))
    if setup.download:
        downloads.fetch_weights(setup.base, setup.download, setup.group)
    runner = ModelRunner(setup, checkpointer)
    results.require_possible(setup, runner.loaded.loader, runner.model)
    model = runner.distribute()
    loop, held_out = TrainingLoop(setup, model, Sft(), runner.micro_batches), setup.data.held_out
    meter.start(runner.history, runner.choices)  # before the evaluation, which may itself run out of memory
    if runner.resumed:
        channel.send(Position("resuming"))
        model.restore(runner.resumed)
    else:
        meter.start(History(eval_loss_before=loop.evaluate(held_out)), runner.choices)
    with Trackers(setup.plan, output, setup.scratch) as trackers:
        if not loop.run(meter, checkpointer, trackers):
            return None
    sample, eval_loss = checks.sample_of(setup.data), loop.evaluate(held_out, meter.steps_done)
    trained_loss = eval_loss if len(sample) == len(held_out) else loop.evaluate(sample, meter.steps_done)
    channel.send(Position("saving", meter.steps_done))
    found = checks.begun(setup.data, sample, trained_loss)
    finished = report.build(setup, runner.loaded, runner.counts, runner.choices, meter, eval_loss, found)
    results.save_adapter(setup, output, runner.model, model.state().weights, finished)
    runner.undo_fast_paths()
    reloading.release(runner)  # the export loads the model again
    return finished
