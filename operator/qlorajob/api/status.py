"""The status that the operator writes on a QLoraJob."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from qlorajob.api.base import Model

Correction = Literal["DeviceBound", "DeviceMapCorrected", "DeviceMapRemoved", "CheckpointingCorrected"]
StopReason = Literal["Suspended", "DeadlineExceeded", "Edited", "Shrunk", "Grown"]


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Condition(Model):
    type: str
    """The condition: Complete, Failed, Finished, Ready, Reconciling, Stalled, Suspended or Waiting."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """The cause, in one CamelCase word."""
    message: str
    """The cause, in a sentence."""
    last_transition_time: datetime
    """When its status last changed."""


class Progress(Model):
    step: int
    """The number of optimizer steps made so far."""
    total_steps: int | None = None
    """The number of steps in the whole training. It is unknown for a script."""
    loss: float | None = None
    """The last step's loss. Under `sft`, that is the mean over its supervised tokens."""
    reward_accuracy: float | None = None
    """Under a preference objective, the share of the last step's examples that the model ranks as the data does."""
    reward_margin: float | None = None
    """By how much the rewards of that step's better answers exceed those of its worse ones, on average."""
    eval_loss: float | None = None
    """The latest loss on the held-out rows."""
    best_eval_loss: float | None = None
    """The lowest such loss after any step."""
    best_step: int | None = None
    """The step after which it was measured."""
    tokens_per_second: int | None = None
    """The training's speed over all ranks, without padding."""
    eta_seconds: int | None = None
    """The time that is left at this speed."""


class Result(Model):
    eval_loss_before: float | None = None
    """The loss on the held-out rows before the first step."""
    eval_loss_after: float | None = None
    """The saved adapter's loss on the held-out rows."""
    eval_reward_accuracy: float | None = None
    """Under a preference objective, the saved adapter's reward accuracy on the held-out rows."""
    eval_reward_margin: float | None = None
    """Its reward margin on those rows."""
    best_step: int | None = None
    """The step with the lowest held-out loss."""
    adapter_step: int | None = None
    """The step whose adapter was saved: the last one, or the best one if that is kept."""
    stopped_early: bool | None = None
    """It is true if `spec.evaluation.patience` ended the training."""
    rows_read: int | None = None
    """The number of rows in the dataset."""
    rows_truncated: int | None = None
    """The number of rows that were cut at the maximum length."""
    rows_skipped: int | None = None
    """The number of rows that were left out because nothing in them could be learnt."""
    warnings: list[str] | None = None
    """Sentences about what did not stop the training but deserves a look. Those about the data give a count and a first
    row, and appear as soon as the data has been read."""


class Failure(Model):
    reason: str
    """The root cause, from the list in docs/causes.md."""
    message: str
    """A description of what happened."""
    fix: str
    """Advice on what to change."""
    pod: str | None = None
    """The pod where the failure began."""
    node: str | None = None
    """That pod's node."""
    rank: int | None = None
    """The global rank where the failure began."""
    gpu: str | None = None
    """That rank's GPU: its UUID, or else its index in the pod."""
    library: str | None = None
    """The package that raised the error. It is absent if the script's own code did."""
    library_version: str | None = None
    """That package's installed version."""
    function: str | None = None
    """The function that raised the error, or that the rank is stuck in."""
    user_line: str | None = None
    """The innermost line of the script's own code on the way there, as file:line."""
    phase: str | None = None
    """What the rank was doing, such as loading, forward, backward, evaluation or saving."""
    step: int | None = None
    """The step that it was making, or the one after which it was evaluating or saving."""
    rows: list[str] | None = None
    """The file and line of the examples that it was working on, up to 32, or of those to blame if that is known."""
    evidence: list[str] = []
    """A few log lines, with credentials redacted."""


class Straggler(Model):
    rank: int
    """The global rank that holds the others back."""
    slowdown: float
    """Its compute time for each token, over the median of the other ranks'."""
    pod: str | None = None
    """Its pod."""
    node: str | None = None
    """That pod's node."""


class Attempt(Model):
    number: int
    """The attempt's number, counted from 1."""
    start_time: datetime
    """When its objects were due to be created, or when Kueue admitted it."""
    pods: int | None = None
    """How many pods it has."""
    ranks_per_pod: int | None = None
    """How many ranks each of them runs."""
    gpus_per_pod: int | None = None
    """How many GPUs each of them has."""
    pods_placed: int | None = None
    """How many of them have got a node."""
    placed_time: datetime | None = None
    """When the last of those got its node."""
    running_time: datetime | None = None
    """When all its pods were first seen running."""
    training_time: datetime | None = None
    """When it was first seen to have made a step. For a script, this is when its pods ran."""
    queued: bool | None = None
    """Whether the attempt is waiting for Kueue to admit it."""
    preemptions: int | None = None
    """How often Kueue has sent it back to the queue. Its steps and times are those since it was last admitted."""
    stopped_for: StopReason | None = None
    """Why the operator has asked it to save and stop."""
    end_time: datetime | None = None
    """When it succeeded or failed."""
    pods_seen: list[int] = []
    """The indexes of the pods that have existed, until it ends. One that goes missing was taken away."""
    from_step: int | None = None
    """The checkpoint that it resumed from, or 0. It is absent for a script, in set-up, and if it only exports."""
    last_step: int | None = None
    """The last step that it reported."""
    checkpoint_step: int | None = None
    """The newest checkpoint that it reported."""
    micro_batch_size: int | None = None
    """The most examples that its ranks put in a micro-batch."""
    micro_batch_tokens: int | None = None
    """The most tokens that its ranks put in a micro-batch."""
    longest_example_tokens: int | None = None
    """The length of the longest example, which is the smallest that a micro-batch can be made."""
    uncheckpointed_layers: int | None = None
    """How many layers kept their activations in the largest micro-batch."""
    straggler: Straggler | None = None
    """The last rank that was found to hold the others back."""
    failure: Failure | None = None
    """Why it failed."""
    remedy: str | None = None
    """What was changed for the next attempt."""


class Remedies(Model):
    micro_batch_size: int | None = None
    """The most examples in a micro-batch, in place of the spec's. The global batch stays the same."""
    micro_batch_tokens: int | None = None
    """The most tokens in a micro-batch."""
    uncheckpointed_layers: int | None = None
    """The most layers that may keep their activations, so that what a smaller micro-batch frees stays free."""
    gradient_checkpointing: Literal["always"] | None = None
    """It is used in place of the spec's setting."""
    shared_memory: str | None = None
    """The size of `/dev/shm`, in place of the spec's unless that is larger."""
    avoided_nodes: list[str] = []
    """The nodes that the pods avoid, because they have a bad GPU or keep failing to start them."""
    gpu_rotation: int | None = None
    """By how many places the ranks are moved along each pod's GPUs, to see whether a crash follows a GPU."""


class DroppedOptimisation(Model):
    name: str
    """The name of the fast path."""
    reason: str
    """Why this model or this GPU trains without it."""


class AppliedSpec(Model):
    pods: int
    """The number of pods that the spec asked for."""
    training_hash: str
    """A hash of the micro-batch, the checkpointing and the rest of `distributed`."""
    pod_hash: str
    """A hash of `pod`."""


class AwaitedJob(Model):
    field: str
    """The field of this job's spec that names what the other job writes."""
    name: str
    """The other job's name."""
    uid: str
    """Its uid."""
    since: datetime
    """When the wait began. A job that had finished by then cannot end it."""
    deleted: bool | None = None
    """It is true if the other job was deleted. This one then waits for a successor with the same output."""


class Images(Model):
    trainer: str
    """The trainer's image, which is used unless `spec.pod.image` is set."""
    supervisor: str
    """The image that the supervisor is copied from."""


class Status(Model):
    observed_generation: int = -1
    """The generation of the spec that this status answers."""
    phase: Phase | None = None
    """Where the job is in its life. Succeeded and Failed are final."""
    reason: str | None = None
    """Why the job is waiting, restarting or failed."""
    message: str | None = None
    """The job's state in a sentence."""
    conditions: list[Condition] = []
    """The standard conditions, for `kubectl wait` and GitOps tools."""
    waiting_for: list[AwaitedJob] | None = None
    """The jobs that must succeed before this one starts."""
    progress: Progress | None = None
    """How far the training is."""
    straggler: Straggler | None = None
    """The rank that holds the others back now, if one does."""
    result: Result | None = None
    """The main figures of `report.json`. Until the job has succeeded, it holds only the warnings, if there are any."""
    failure: Failure | None = None
    """Why the job failed."""
    attempt: int | None = None
    """The current attempt's number."""
    pods: int | None = None
    """How many pods the job trains with."""
    pods_reason: str | None = None
    """Why it has that many, in a sentence."""
    fewest_pods: int | None = None
    """The fewest pods whose memory holds the model, once that is known."""
    applied: AppliedSpec | None = None
    """The changeable settings that the current attempt began with. The operator tells an edit by them."""
    rejected_edit: str | None = None
    """What is wrong with the last edit of the spec. The attempt that is under way goes on without it."""
    has_run: bool | None = None
    """Whether an earlier attempt has run. Such a job waits for nodes without a time limit."""
    download_bytes: int | None = None
    """The size of the model's download, which later attempts request as ephemeral storage."""
    attempts: list[Attempt] = []
    """The last ten attempts."""
    retries: int | None = None
    """The retries that have counted against `maxRetries` since the last checkpoint."""
    active_seconds: int | None = None
    """The time of the attempts that have ended, for `activeDeadlineSeconds`."""
    remedies: Remedies | None = None
    """What the operator has changed to cure earlier attempts' failures."""
    corrections: list[Correction] = []
    """What the guard has changed in the script's behaviour."""
    optimisations_dropped: list[DroppedOptimisation] | None = None
    """The fast paths that the trainer has tried and left out. The result is the same without them."""
    images: Images | None = None
    """The images, which are pinned at the first attempt so that a chart upgrade cannot alter a retry."""

    def changed(self, **changes: Any) -> "Status":
        return self.model_copy(update=changes)

    def with_last_attempt(self, **changes: Any) -> "Status":
        *earlier, last = self.attempts
        return self.changed(attempts=[*earlier, last.model_copy(update=changes)])

    @property
    def finished(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)
