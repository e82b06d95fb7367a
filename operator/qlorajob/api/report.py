"""The model of an output's `report.json`. Its JSON Schema is deploy/report.schema.json."""

from typing import Literal

from pydantic import JsonValue

from qlorajob.api.base import Model
from qlorajob.api.locations import MergeTarget
from qlorajob.api.spec import ObjectiveType, Strategy
from qlorajob.api.status import DroppedOptimisation, Result


class Choices(Model):
    """What an attempt chose in order to fit its device and to be fast. None of it changes the result."""

    micro_batch_size: int
    """The most examples in a micro-batch."""
    micro_batch_tokens: int | None = None
    """The most tokens in a micro-batch."""
    longest_example_tokens: int | None = None
    """The length of the longest example, which every token budget must hold."""
    uncheckpointed_layers: int | None = None
    """How many layers keep their activations in the largest pass. A smaller pass may keep more."""
    estimated_memory_bytes: int | None = None
    """The estimate of a rank's peak memory."""
    fewest_pods: int | None = None
    """The fewest such pods that the estimate says the job fits in."""
    optimisations: list[str] = []
    """The fast paths that were used."""
    optimisations_dropped: list[DroppedOptimisation] = []
    """The fast paths that were tried and left out."""


class LayerCounts(Model):
    """What was quantised and what was adapted. A report of an older trainer lacks these."""

    quantised_share: float | None = None
    """The share of the base model's parameters that were quantised."""
    quantised_layers: dict[str, int] | None = None
    """How many layers of each kind were quantised. All of a block's experts count as one."""
    adapted_layers: dict[str, int] | None = None
    """How many layers of each kind got an adapter."""
    trained_parameters: int | None = None
    """The number of the adapter's parameters."""


class ExportChecks(Model):
    """The cross-entropy of the trained model and of what was written, on the same examples and under any objective."""

    examples: int
    """The number of those examples."""
    held_out: bool
    """Whether they are held out. If nothing is, they are training examples."""
    trained_loss: float | None = None
    """The loss of the model in memory at the end of the training. An output of an older trainer lacks it."""
    adapter_loss: float | None = None
    """The loss of `adapter/`, loaded by PEFT onto the quantised base model."""
    original_loss: float | None = None
    """The loss of `adapter/` on the original weights, if merging into those was considered or GGUF was written."""
    merged_into: MergeTarget | None = None
    """The weights that `merged/` was made from."""
    merged_loss: float | None = None
    """The loss of `merged/`, loaded by transformers."""


class EvaluationResult(Model):
    """One measurement on the held-out rows."""

    step: int
    """The number of steps that had been made."""
    loss: float
    """The objective's loss on all held-out rows."""
    reward_accuracy: float | None = None
    """The reward accuracy on them, under a preference objective."""
    reward_margin: float | None = None
    """The reward margin on them, under a preference objective."""
    source_losses: dict[str, float] = {}
    """The loss on each source's held-out rows, by the source's field."""


class SourceResult(Model):
    """What one source of the data gave to the training."""

    field: str
    """Its section of the spec, such as `dataset.mix[0]`."""
    uri: str
    """Its place."""
    rows: int
    """The number of its rows."""
    rows_held_out: int
    """How many of those were kept for evaluation."""
    examples: int
    """How many of the steps' examples came from it. One that was repeated counts each time."""
    tokens: int
    """The tokens of those examples."""
    eval_loss_before: float | None = None
    """The loss on its held-out rows before the first step."""
    eval_loss: float | None = None
    """The saved adapter's loss on them."""


class Sample(Model):
    """The model's likeliest answers to one of `spec.evaluation.prompts`."""

    prompt: str
    before: str
    """The answer before the first step."""
    after: str
    """The answer with the saved adapter."""


class LengthHistogram(Model):
    """The examples' lengths in tokens, after truncation. A pair counts as its longer sequence."""

    bin_width: int
    counts: list[int]
    """The number of examples in each bin. The first bin begins at 0."""
    median: float
    longest: int


AttemptOutcome = Literal["finished", "stopped", "failed", "killed"]


class RecordedAttempt(Model):
    """An attempt that reached the output. The figures of a killed one are those of its last heartbeat."""

    job: str
    """The name of its job. Several jobs may have worked on one output."""
    number: int
    """Its number in that job."""
    outcome: AttemptOutcome
    """`stopped` means that it was asked to stop, and `killed` that it had no chance to record its end."""
    from_step: int | None = None
    """The number of steps that had been made when it began. It is absent if it never got ready to train."""
    last_step: int | None = None
    """The number of steps that had been made when it ended."""
    ranks: int
    device: Literal["cuda", "cpu"]
    gpus: dict[str, int] = {}
    """The number of its GPUs of each model."""
    seconds: float
    """The wall time since its leading rank started."""


class Report(Result, Choices, LayerCounts):
    """The facts of a finished training. Those of the hardware and the choices are the last attempt's."""

    version: Literal[1] = 1
    """The format's version. A key that is added within a version is optional."""
    job: str | None = None
    """The name of the job that finished the training. A report of an older trainer lacks it."""
    model: str
    """The base model's repository or folder."""
    model_revision: str | None = None
    """The base model's commit on the hub."""
    starting_adapter: str | None = None
    """The place of the adapter that the training started from."""
    objective: ObjectiveType = "sft"
    """What the training minimised."""
    world_size: int
    """The number of ranks."""
    strategy: Strategy
    """The strategy that was used, which is never `auto`."""
    shard_ranks: int | None = None
    """Under `fsdp`, the number of ranks that shared one copy of the model."""
    device: Literal["cuda", "cpu"]
    precision: str
    """The precision that the model computed in: `bf16`, `fp16` or `fp32`."""
    bits: int
    """The bits for each quantised weight, or 16 if none was."""
    tokens_per_second: float
    """The speed over all ranks and attempts, without padding."""
    median_tokens_per_second: float | None = None
    """The speed of the last attempt's median step."""
    peak_memory_bytes: int
    """The highest peak of any rank: allocated memory on a GPU, and resident memory on the CPU."""
    quantized_bytes_by_rank: list[int]
    """The bytes of quantised weights that each rank held."""
    rows_held_out: int
    """The rows that were kept for evaluation."""
    held_out_digest: str | None = None
    """A hash of the held-out examples' tokens, masks, labels and images. It tells whether two losses are comparable."""
    lengths: LengthHistogram | None = None
    """The lengths of all examples, with the held-out ones."""
    settings: dict[str, JsonValue] = {}
    """The job's settings by their paths in the spec, with defaults resolved, and without how places are reached."""
    attempts: list[RecordedAttempt] = []
    """The attempts, oldest first. An older trainer recorded none."""
    warnings: list[str] = []
    """Sentences about what did not stop the training but deserves a look."""
    export_checks: ExportChecks | None = None
    """The proof that what was written is the model that was trained."""
    versions: dict[str, str]
    """The versions of the trainer and its libraries."""
    sources: list[SourceResult] = []
    """The sources of the data. A report of an older trainer lacks them."""
    samples: list[Sample] = []
    """The answers to `spec.evaluation.prompts`."""
    evaluations: list[EvaluationResult] = []
    """The measurements on the held-out rows, without the one before the first step."""
    metrics: dict[str, list[float]] = {}
    """Under a preference objective, each step's `rewardAccuracy` and `rewardMargin`."""
    losses: list[float]
    """Each step's loss. Under `sft`, that is the mean over its supervised tokens."""
