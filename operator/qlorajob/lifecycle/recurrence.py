"""Tells from the retries whether a crash is the job's or a GPU's, and whether it is the job that fills the disks.

Every attempt computes the same steps, so a crash of the job's own comes back at its step, on whichever GPU. One that
comes back on its GPU, whatever that GPU is computing, is the hardware's.
"""

from collections.abc import Sequence

from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.api.status import Attempt, Failure, Remedies, Status
from qlorajob.diagnosis import verdict
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.lifecycle import facts

_CRASHES = (Reason.CUDA_KERNEL_ERROR, Reason.NATIVE_CRASH)
_EVICTIONS_THAT_ARE_NO_CHANCE = 3


def judged(spec: Spec, status: Status, failure: Failure) -> Failure:
    """Return the last attempt's failure, with what the earlier attempts add to it."""
    *earlier, last = status.attempts
    if _fills_every_disk(status, failure):
        detail = f"the node's disk has filled up in {_EVICTIONS_THAT_ARE_NO_CHANCE} attempts in a row that made no step"
        return _renamed(spec, status, failure, Suspect(Reason.DISK_FULL, Weight.FATAL_CAUSE, detail=detail))
    if failure.reason not in _CRASHES:
        return failure
    crashes = [(each, each.failure) for each in earlier if each.failure and each.failure.reason in _CRASHES]
    step, on_gpus = step_of(last, failure), spec.distributed.gpus_per_pod > 0
    for attempt, before in reversed(crashes):
        same_gpu = on_gpus and _gpu_of(failure) is not None and _gpu_of(before) == _gpu_of(failure)
        same_step = step_of(attempt, before) == step
        # With only one GPU, a crash that comes at random is always on the same.
        if same_gpu and spec.distributed.world_size > 1 and not (same_step and before.rank == failure.rank):
            return _as_hardware_fault(spec, status, failure, [(attempt, before), (last, failure)])
        if same_step and step is not None:
            gpus = " and on the same GPU" if same_gpu else " on another GPU" if failure.gpu and before.gpu else ""
            whose = "most likely the job's own" if same_gpu else "the job's own"
            found = f"Attempt {attempt.number} crashed at step {step} too{gpus}, so the fault is {whose}."
            return failure.model_copy(update={"message": f"{failure.message} {found}"})
    return failure


def with_gpus_rotated(spec: Spec, status: Status, failure: Failure) -> Status:
    """Give each rank of the next attempt another of its pod's GPUs, so that the step and the GPU come apart."""
    if failure.reason not in _CRASHES or spec.distributed.gpus_per_pod < 2 or not spec.failure_policy.remediate:
        return status
    so_far = status.remedies or Remedies()
    return status.changed(remedies=so_far.model_copy(update={"gpu_rotation": (so_far.gpu_rotation or 0) + 1}))


def step_of(attempt: Attempt, failure: Failure) -> int | None:
    """Return the step that failed. An older supervisor tells only the last one that was reported."""
    return attempt.last_step if failure.step is None else failure.step


def _gpu_of(failure: Failure) -> tuple[str | None, str | int] | None:
    """An older supervisor names no GPU, but it does not rotate them either, so there the rank stands for one."""
    gpu = failure.gpu or (failure.rank if failure.node else None)
    return None if gpu is None else (failure.node, gpu)


def _as_hardware_fault(
    spec: Spec, status: Status, failure: Failure, both: Sequence[tuple[Attempt, Failure]]
) -> Failure:
    occasions = " and ".join(f"rank {each.rank} at step {step_of(attempt, each) or 0}" for attempt, each in both)
    gpu = f"the GPU {failure.gpu}" if failure.gpu else "the same GPU"
    detail = f"the crash follows {gpu} and not the work: it has hit {occasions}"
    return _renamed(
        spec, status, failure, Suspect(Reason.GPU_HARDWARE_FAULT, Weight.FATAL_CAUSE, failure.rank, detail=detail)
    )


def _fills_every_disk(status: Status, failure: Failure) -> bool:
    """The kubelet's message leaves out what a pod has put in its volumes, so only repetition shows that use."""
    recent = status.with_last_attempt(failure=failure).attempts[-_EVICTIONS_THAT_ARE_NO_CHANCE:]

    def is_such_an_eviction(attempt: Attempt) -> bool:
        said = " ".join(attempt.failure.evidence) if attempt.failure else ""
        made_steps = (attempt.last_step or 0) > (attempt.from_step or 0)
        return "low on resource: ephemeral-storage" in said and attempt.running_time is not None and not made_steps

    return sum(map(is_such_an_eviction, recent)) == _EVICTIONS_THAT_ARE_NO_CHANCE


def _renamed(spec: Spec, status: Status, failure: Failure, suspect: Suspect) -> Failure:
    fault = verdict.failure(verdict.Verdict(suspect), facts.of(spec, status))
    return failure.model_copy(update=fault.model_dump(include={"reason", "message", "fix"}))
