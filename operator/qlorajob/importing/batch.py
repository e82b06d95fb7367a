"""Converts the tools' batch for each device into a batch over all devices."""

from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section


def carry(config: Section, draft: Draft, micro: int, accumulation: int, devices_per_example: int = 1) -> None:
    """Set the batch and the pods. `devices_per_example` is above 1 where devices split a sequence or a layer."""
    pods, gpus = draft.overrides.pods or 1, 1 if draft.overrides.gpus is None else draft.overrides.gpus
    devices = pods * max(gpus, 1)
    replicas = max(devices // devices_per_example, 1)
    size = micro * accumulation * replicas
    draft.set("training", batchSize=max(size, devices))
    draft.set("distributed", pods=pods, gpusPerPod=gpus)

    split = f" Each {devices_per_example} of them shared an example." if devices_per_example > 1 else ""
    is_assumed = draft.overrides.pods is None and draft.overrides.gpus is None
    source = (
        "A config does not say how many GPUs it ran on, so one is assumed. If there were more, give --pods and --gpus."
        if is_assumed
        else f"--pods and --gpus are taken for the {devices} devices that the config ran on.{split}"
    )
    product = f"{micro} for each device x {accumulation} accumulated x {replicas} in parallel"
    draft.ledger.check(f"The batch is {size}: {product}. {source}")
    if size < devices:
        config.changes("gradient_accumulation_steps", f"batchSize is raised to {devices}, so that no GPU is idle.")
    if config.number("ray_num_workers") not in (None, devices):
        config.changes("ray_num_workers", "The batch is for another number of devices. Give it with --pods and --gpus.")


def note_packing(config: Section, key: str) -> None:
    config.changes(
        key,
        "The config's batch counts packed sequences, and batchSize counts examples, so an epoch has more and smaller "
        "steps, and a number of steps covers less data. For the same steps, multiply batchSize by maxLength over the "
        "examples' mean length. `qlorajob data` shows their lengths.",
    )
