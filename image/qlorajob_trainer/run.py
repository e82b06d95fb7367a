"""One rank's part in a job: check, train, and then export."""

import contextlib
from pathlib import Path
from typing import NoReturn

import transformers

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.api.status import Result
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import CompleteRecord, ProgressRecord, StopRecord
from qlorajob_trainer import base_model, model, precision, preflight, ranks
from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.order import Order
from qlorajob_trainer.export import merge, publish
from qlorajob_trainer.sizing import Sizing
from qlorajob_trainer.storage.documents import Document
from qlorajob_trainer.storage.output import Output, open_store
from qlorajob_trainer.training import Setup, Training

# Settings that change how a training runs, and not its result.
_NOT_IN_THE_FINGERPRINT = {
    *("epochs", "max_steps", "max_length"),  # the number of steps and the data stand for these
    *("micro_batch_size", "precision", "gradient_checkpointing", "compile", "report_to"),
    *("checkpoint_every_steps", "checkpoint_every_seconds", "keep_checkpoints"),
}


def run(plan: Plan) -> NoReturn:
    transformers.utils.logging.disable_progress_bar()
    versions = preflight.library_versions(plan)
    group = ranks.join(plan)
    preflight.try_collectives(plan.strategy, group)
    scratch = channel.state_folder() / "trainer"
    store = open_store(plan.output, scratch / "output") if group.leads else None
    for copy in plan.copies if group.leads else ():
        publish.require_access(copy, scratch)
    setup = _set_up(plan, group, versions, scratch)

    output = Output(store, plan.owner, _fingerprint(setup)) if store else None
    with contextlib.closing(output) if output else contextlib.nullcontext():
        claim, report = group.from_leader((output.claim.key, output.finished_report()) if output else ("", None))
        if plan.output.scheme == "file":
            preflight.require_shared(Path(plan.output.path, claim))
        attempt_facts: Document = {}
        if report is None:
            training = Training(setup, output)
            report = training.run()
            attempt_facts = training.attempt_facts
        if report is None:
            channel.send(StopRecord(why="agreed"))
        # A merge or an upload can take longer than any collective should wait.
        group.close()
        if report and output:
            _report_last_step(report, attempt_facts)
            _export(setup, output, report)
    ranks.exit_now(0 if report else channel.STOPPED_EXIT_CODE)


def _set_up(plan: Plan, group: ranks.Ranks, versions: dict[str, str], scratch: Path) -> Setup:
    """The cheapest checks come first."""
    training = plan.training
    base = base_model.inspect(plan, group.from_leader(base_model.resolve_commit(plan) if group.leads else None))
    preflight.require_same_model(base, group)
    has_bf16 = min(group.gather(precision.gpu_has_bf16(group.device)), key=bool)  # the pods' GPUs may differ
    chosen = precision.choose(training.precision, base.config.model_type, has_bf16)
    vocabulary = preflight.check_model(plan, base, group)
    folder = scratch / "data"
    if group.leads:
        preparation.prepare(plan.source, plan.dataset, base.encoder(training.max_length), folder)
    shared = group.share_folder(folder if group.leads else None, folder)
    data = examples.load(shared or folder, plan.dataset.eval_fraction, training.seed)
    if data.summary.highest_token >= vocabulary:
        message = f"the data has the token {data.summary.highest_token}, and the model knows only {vocabulary}"
        raise channel.Diagnosed(Reason.INDEX_OUT_OF_RANGE, message)
    order = Order(len(data.train), training.batch_size, training.seed)
    total_steps = order.total_steps(training.epochs, training.max_steps)
    sizing = Sizing(plan, base, precision.DTYPES[chosen].itemsize, data, group)
    sizing.require_room()
    return Setup(plan, group, base, chosen, data, order, total_steps, sizing, versions, scratch)


def _fingerprint(setup: Setup) -> Document:
    """What decides the result. Defaults are left out, so that a field added later disowns no earlier output."""
    plan = setup.plan
    return {
        "model": setup.base.identity,
        "data": setup.data.summary.digest,
        "evalFraction": plan.dataset.eval_fraction,
        "length": setup.total_steps,
        "quantization": plan.quantization.model_dump(by_alias=True, exclude_defaults=True),
        "lora": plan.lora.model_dump(by_alias=True, exclude_defaults=True),
        **plan.training.model_dump(by_alias=True, exclude_defaults=True, exclude=_NOT_IN_THE_FINGERPRINT),
    }


def _report_last_step(report: Document, attempt_facts: Document) -> None:
    steps, loss, speed = len(report["losses"]), round(report["losses"][-1], 4), round(report["tokensPerSecond"])
    facts = {"step": steps, "totalSteps": steps, "loss": loss, "tokensPerSecond": speed, **attempt_facts}
    channel.send(ProgressRecord.from_wire(facts))


def _export(setup: Setup, output: Output, report: Document) -> None:
    """The adapter is safe by now. If this fails, the next attempt comes straight back here."""
    plan = setup.plan
    if plan.merge and not output.has("merged"):
        staged = output.stage("merged")
        adapter, in_fp32 = output.store.get_folder("adapter"), report["precision"] == "fp32"
        merge.write(setup.base, model.skeleton(plan, setup.base), adapter, staged, in_fp32)
        output.commit("merged", staged)
    for copy in plan.copies:
        publish.send(copy, output, plan.merge, setup.scratch)
    channel.send(CompleteRecord(**Result.model_validate(report).model_dump()))
