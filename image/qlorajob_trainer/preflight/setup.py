"""Runs the checks, cheapest first, and returns all that they settle."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.sizing import fitting
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import WarningsRecord
from qlorajob_trainer.data import examples, preparation, review
from qlorajob_trainer.data.examples import Data
from qlorajob_trainer.data.order import Order
from qlorajob_trainer.data.processor import ImageProcessor
from qlorajob_trainer.distributed.group import ProcessGroup, join
from qlorajob_trainer.models import precision
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.model_files import WeightDownload
from qlorajob_trainer.models.precision import ComputePrecision
from qlorajob_trainer.preflight import checks, downloads, pins, starting_point
from qlorajob_trainer.preflight.budget import MemoryBudget
from qlorajob_trainer.preflight.encoding import encoder_for, processor_for
from qlorajob_trainer.preflight.pins import Pins
from qlorajob_trainer.storage import publish
from qlorajob_trainer.storage.documents import TrainingIdentity
from qlorajob_trainer.storage.output import OutputWriter, open_store, recipe_in, require_replaceable_gguf
from qlorajob_trainer.storage.store import Store

# These settings change how a training runs, and not its result.
_NOT_IN_THE_FINGERPRINT = {
    *("epochs", "max_steps", "max_length"),  # the number of steps and the data stand for these
    *("micro_batch_size", "precision", "gradient_checkpointing", "compile", "report_to"),
    *("checkpoint_every_steps", "checkpoint_every_seconds", "keep_checkpoints"),
}


@dataclass(frozen=True)
class Setup:
    """What a rank knows before it loads the weights."""

    plan: Plan
    group: ProcessGroup
    store: Store | None  # only the leader has the output
    base: ModelInfo
    identities: tuple[str, str | None]
    """The model's commit, or else the hashes of its files and of its tensors."""
    precision: ComputePrecision
    data: Data
    order: Order
    total_steps: int
    budget: MemoryBudget
    warnings: list[str]
    versions: dict[str, str]
    scratch: Path
    pins: Pins
    download: WeightDownload | None
    """It is None for a model in a folder."""

    @functools.cached_property
    def processor(self) -> ImageProcessor | None:
        return processor_for(self.base) if self.data.has_images else None

    def warn(self, *warnings: str) -> None:
        """Put warnings in the log and the report, and send all so far to the job's status."""
        self.warnings.extend(warnings)
        for warning in warnings:
            self.group.warn(warning)
        if warnings and self.group.is_leader:
            channel.send(WarningsRecord(warnings=self.warnings))


def check(plan: Plan) -> Setup:
    training, scratch = plan.training, channel.state_folder() / "trainer"
    versions = checks.library_versions(plan)
    group = join(plan)
    checks.try_collectives(plan.strategy, group)
    store = open_store(plan.output, scratch / "output") if group.is_leader else None
    if store and "gguf" in plan.formats:
        require_replaceable_gguf(store)
    plan, moved = plan.model_copy(update={"copies": publish.targets(plan)}), list[str]()
    for copy in plan.copies if group.is_leader else ():
        publish.require_access(copy, plan, scratch)
    pinned, recipe = group.broadcast((pins.settle(plan, store, moved), recipe_in(store)) if store else (Pins(), 0))
    commit = pinned.model.commit if pinned.model else None
    plan = pinned.applied(plan)
    base, download = downloads.describe_model(plan, commit, recipe, group)
    plan, base = starting_point.settle(plan, base, group, scratch, moved)
    has_bf16 = min(group.gather(precision.gpu_has_bf16(group.device)), key=bool)  # the pods' GPUs may differ
    chosen = precision.choose(training.precision, base.config.model_type, has_bf16)
    weights, vocabulary = checks.check_model(plan, base, group)
    if download:
        downloads.announce(base, download, group)
    data = _prepare_data(plan, base, vocabulary, group, scratch / "data")
    order = data.order(training.batch_size, training.seed)
    total_steps = order.total_steps(training.epochs, training.max_steps)
    budget = MemoryBudget(plan, base, weights, chosen.dtype.itemsize, data, order, group)
    budget.require_room()
    if plan.strategy == "auto":
        group.log(f"the strategy auto chooses {budget.plan.strategy}")
        checks.try_collectives(budget.plan.strategy, group)
    plan = budget.plan
    if download and not commit:  # only its weights identify a model in a bucket
        downloads.fetch_weights(base, download, group)
    identities = checks.identify_model(base, group)
    setup = Setup(
        plan,
        group,
        store,
        base,
        identities,
        chosen,
        data,
        order,
        total_steps,
        budget,
        [],
        versions,
        scratch,
        pinned,
        download,
    )
    of_the_data = review.warnings(plan, data) if group.is_leader else ()
    setup.warn(*moved, *of_the_data, *fitting.small_batch_warnings(plan, float(data.train.lengths.mean())))
    return setup


def claim_output(setup: Setup) -> OutputWriter | None:
    """Have the leader claim the output, and return it there. The other ranks check that they see the same volume."""
    identity = TrainingIdentity(
        fingerprint=_fingerprint(setup), model_tensors=setup.identities[1], recipe=setup.base.recipe
    )
    output = OutputWriter(setup.store, setup.plan.owner, identity) if setup.store else None
    if output:
        pins.record(setup.pins, output)
    claim = setup.group.broadcast(output.claim.key if output else "")
    if setup.plan.output.scheme == "file":
        checks.require_shared(Path(setup.plan.output.path, claim))
    return output


def _prepare_data(plan: Plan, base: ModelInfo, vocabulary: int, group: ProcessGroup, folder: Path) -> Data:
    if group.is_leader:
        preparation.prepare(
            plan.source, plan.dataset, encoder_for(plan, base), folder, plan.other_sources, plan.objective.type
        )
    shared = group.share_folder(folder if group.is_leader else None, folder)
    data = examples.load(shared or folder, plan.dataset.eval_fraction, plan.training.seed)
    if data.summary.highest_token >= vocabulary:
        message = f"the data has the token {data.summary.highest_token}, and the model knows only {vocabulary}"
        raise channel.Diagnosed(Reason.INDEX_OUT_OF_RANGE, message)
    if plan.evaluation.every_steps and not data.held_out:
        message = "spec.evaluation.everySteps needs held-out rows, and the data has too few to hold any out"
        raise channel.Diagnosed(Reason.DATASET_INVALID, message)
    if data.has_images and plan.strategy == "zero3":
        message = "zero3 shards the vision tower, and a rank without an image would not help to gather it: use fsdp"
        raise channel.Diagnosed(Reason.INVALID_SPEC, f"spec.distributed.strategy: {message}")
    return data


def _fingerprint(setup: Setup) -> dict[str, Any]:
    """Collect what decides the result. Defaults are left out, so that a field added later disowns no earlier output."""
    plan, sources = setup.plan, setup.data.summary.sources
    newer = {
        "objective": plan.objective.to_short_wire(),
        "evaluation": plan.evaluation.to_short_wire(),
        "mix": [[each.field, each.rows_kept, each.weight] for each in sources] if sources[1:] else None,
    }
    return {
        **{name: value for name, value in newer.items() if value},
        "model": setup.identities[0],
        **starting_point.fingerprint(plan, setup.base),
        "data": setup.data.summary.digest,
        "evalFraction": plan.dataset.eval_fraction,
        "length": setup.total_steps,
        "quantization": plan.quantization.model_dump(by_alias=True, exclude_defaults=True),
        "lora": plan.lora.model_dump(by_alias=True, exclude_defaults=True),
        **plan.training.model_dump(by_alias=True, exclude_defaults=True, exclude=_NOT_IN_THE_FINGERPRINT),
    }
