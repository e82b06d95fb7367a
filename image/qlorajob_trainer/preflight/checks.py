"""Checks the libraries, the network, the model and the disks."""

import shutil
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import torch
import torch.distributed as dist
from packaging.requirements import Requirement
from torch import Tensor

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.sizing.weights import Weights
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models import architecture, census, identity, lineage, loading, targets, weight_files
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.preflight import gguf_layout

_LIBRARIES = ("torch", "transformers", "peft", "accelerate", "bitsandbytes")
_TRACKERS = {"tensorboard": "tensorboardx", "mlflow": "mlflow-skinny", "wandb": "wandb"}
_SHARED_WITHIN_SECONDS = 5
_CHECKPOINT_BYTES_PER_NUMBER = 12  # the adapter and Adam's two moments, in fp32


def library_versions(plan: Plan) -> dict[str, str]:
    """Check and return the versions of the libraries that this job uses. A user's own image may have any."""
    requirements = {each.name: each for each in map(Requirement, metadata.requires("qlorajob") or ())}
    names = [*_LIBRARIES, *["deepspeed"] * bool(plan.deepspeed), *(_TRACKERS[each] for each in plan.training.report_to)]
    names += ["gguf"] * ("gguf" in plan.formats)
    versions = {"qlorajob": metadata.version("qlorajob")}
    for name in names:
        wanted = requirements[name].specifier
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            message = f"the job needs {name}{wanted}, and it is not installed"
            raise Diagnosed(Reason.DEPENDENCY_MISMATCH, message) from None
        if not wanted.contains(versions[name], prereleases=True):
            raise Diagnosed(Reason.DEPENDENCY_MISMATCH, f"the trainer needs {name}{wanted}, not {versions[name]}")
    return versions


def try_collectives(strategy: str, group: ProcessGroup) -> None:
    """Try each collective that the strategy needs. Otherwise a missing one would show only after the download.

    Each result is read, since NCCL returns before it has sent anything.
    """
    numbers = [rank + 1.0 for rank in range(group.world_size)]
    own, total = numbers[group.rank], sum(numbers)
    # torch 2.13 renamed these two.
    all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    # Each gets this rank's number, once and for every rank. Then come what those two must hold, where that is defined.
    trials: dict[str, tuple[Callable[[Tensor, Tensor], object], float | None, list[float] | None]] = {
        "all_reduce": (lambda one, _: dist.all_reduce(one), total, None),
        "broadcast": (lambda one, _: dist.broadcast(one, 0), numbers[0], None),
        "all_gather": (lambda one, each: dist.all_gather(list(each.split(1)), one), None, numbers),
    }
    if strategy not in ("ddp", "auto"):
        trials["reduce"] = (lambda one, _: dist.reduce(one, 0), total if group.is_leader else None, None)
        trials["all_gather_single"] = (lambda one, each: all_gather_single(each, one), None, numbers)
    if strategy in ("zero3", "fsdp"):
        trials["reduce_scatter_single"] = (reduce_scatter_single, total, None)
    for name, (trial, in_one, in_each) in trials.items():
        one, each = (torch.full([size], own, device=group.device) for size in (1, group.world_size))
        try:
            trial(one, each)
        except RuntimeError as error:
            if not any(words in str(error).lower() for words in ("support", "implemented", "no backend")):
                raise
            message = f"{strategy} needs {name}, which {dist.get_backend()} lacks in torch {torch.__version__}: {error}"
            raise Diagnosed(Reason.UNSUPPORTED_COLLECTIVE, message) from None
        for found, expected in ((one.item(), in_one), (each.tolist(), in_each)):
            if expected is not None and found != expected:
                message = f"{dist.get_backend()}'s {name} gave {found} in place of {expected}"
                raise Diagnosed(Reason.NETWORK_FAILURE, message)


def identify_model(base: ModelInfo, group: ProcessGroup) -> tuple[str, str | None]:
    """Return the model's two identities. Fail if they differ between pods, or from the starting adapter's base."""
    if base.revision:
        return base.revision, None
    own = (identity.of_files(base.folder), identity.of_tensors(base.folder)) if group.is_local_leader else ("", "")
    identities = group.gather(own)[:: group.ranks_per_pod]
    if other := next((pod for pod, found in enumerate(identities) if found != identities[0]), 0):
        message = f"spec.model.uri: {base.title} holds another model for rank {other * group.ranks_per_pod}"
        raise Diagnosed(Reason.INVALID_SPEC, f"{message} than for rank 0")
    if base.adapter and group.is_leader:
        lineage.compare_weights(base.adapter, base, identities[0][1])
    return identities[0]


def check_model(plan: Plan, base: ModelInfo, group: ProcessGroup) -> tuple[Weights, int]:
    """Check that the model suits the plan and fits the output. Return its weights, and the rows of its embedding."""
    if (method := (base.quantization or {}).get("quant_method", "bitsandbytes")) not in weight_files.METHODS:
        message = f"the model is quantised with {method}; use the original, or one in FP8, MXFP4 or bitsandbytes"
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.model.uri: {message}")
    if base.is_bitsandbytes and plan.merge:
        raise Diagnosed(Reason.INVALID_SPEC, "spec.output.merge: needs the original model, and this one is quantised")
    bits, skeleton = loading.settings_of(plan, base).bits, architecture.skeleton(base)
    if (plan.shards_weights or plan.offloads_weights) and bits == 8:
        raise Diagnosed(Reason.SHARDED_DTYPE_MISMATCH, "the model is stored in 8 bits, which cannot be sharded")
    if bits < 16:
        targets.require_trainable_whole(skeleton, plan.lora, base.recipe)
    weights = census.of(plan, base)
    if "gguf" in plan.formats:
        gguf_layout.require_possible(plan, base)
    if group.is_leader and plan.output.scheme == "file" and not Path(plan.output.path, "checkpoints").exists():
        per_number = _CHECKPOINT_BYTES_PER_NUMBER + 4 * len(plan.formats)
        needed = weights.adapter(plan.lora) * per_number + 2 * weights.total * plan.merge
        require_space(Path(plan.output.path), needed, "the output")
    return weights, int(skeleton.get_input_embeddings().weight.shape[0])


def require_shared(path: Path) -> None:
    """Fail unless this pod sees a file that the leader wrote. A restart on another node must find the checkpoints."""
    deadline = time.monotonic() + _SHARED_WITHIN_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            message = "the pods do not share the output: this one has another disk there"
            raise Diagnosed(Reason.VOLUME_UNAVAILABLE, message)
        time.sleep(0.5)


def require_space(folder: Path, needed: int, what: str) -> None:
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < needed:  # some FUSE mounts report no size
        free = f"{folder} has {usage.free / 2**20:,.1f} MiB free"
        raise Diagnosed(Reason.DISK_FULL, f"{what} needs at least {needed / 2**20:,.1f} MiB, and {free}")
