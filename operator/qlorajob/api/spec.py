"""Defines a job's spec. The attribute docstrings become `kubectl explain` and docs/reference.md."""

import functools
import re
from typing import Annotated, ClassVar, Literal

from pydantic import Field
from pydantic.alias_generators import to_camel

from qlorajob.api import uri
from qlorajob.api.base import Input, Name, Rule
from qlorajob.api.locations import (
    URI_SCHEMES,
    BaseModelSource,
    Copy,
    Dataset,
    Oci,
    Output,
    Remote,
    Script,
    remote_sections,
)
from qlorajob.api.pod import PodOptions

Precision = Literal["auto", "bf16", "fp16", "fp32"]
Strategy = Literal["ddp", "zero1", "zero2", "zero3", "fsdp", "auto"]
ObjectiveType = Literal["sft", "dpo", "kto", "orpo"]


class Quantization(Input):
    bits: Literal[4, 8, 16] = 4
    """Each weight of the base model is stored in this many bits. With 16 nothing is quantised, which is plain LoRA. A
    model that bitsandbytes has quantised already keeps its own settings."""
    type: Literal["nf4", "fp4"] = "nf4"
    """4-bit weights are stored in this number format."""
    double_quant: bool = True
    """If true, the quantisation constants are quantised too, which saves more memory."""


class Lora(Input):
    rank: int = Field(default=16, ge=1, le=1024)
    """This is the rank of each update matrix."""
    alpha: int = Field(default=32, ge=1, le=4096)
    """The updates are scaled by `alpha` divided by `rank`."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """This share of the adapter's input is dropped out. Above 0, the losses depend on how a step is split into
    micro-batches."""
    target_modules: list[Name] = Field(default=["all-linear"], min_length=1, max_length=64)
    """The language model's layers whose names end in one of these are adapted. Llama's seven names, from `q_proj` to
    `down_proj`, also select the layers that do their work in other families. `all-linear` selects every linear layer
    and every expert, but no router, head or vision tower, and must be the only entry."""
    modules_to_save: list[Name] = Field(default=[], max_length=16)
    """These layers, such as `lm_head`, are trained in full and saved with the adapter."""
    rs_lora: bool = False
    """If true, rank-stabilised LoRA is used, which scales by `alpha` divided by the square root of `rank`."""
    dora: bool = False
    """If true, DoRA is used, which also learns the magnitude of each row. It is slower."""


class Training(Input):
    ONE_LENGTH: ClassVar = Rule("!(has(self.epochs) && has(self.maxSteps))", "maxSteps", "cannot be set with epochs")
    ONE_WARM_UP: ClassVar = Rule(
        "!(has(self.warmupRatio) && has(self.warmupSteps))", "warmupSteps", "cannot be set with warmupRatio"
    )
    rules = (ONE_LENGTH, ONE_WARM_UP)

    epochs: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """Training goes through the data this many times. If neither this nor `maxSteps` is set, it goes through once."""
    max_steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    """Training runs for this many optimizer steps. It cannot be set together with `epochs`."""
    batch_size: int = Field(default=16, ge=1, le=65_536)
    """Each optimizer step takes this many examples, counted over all ranks."""
    micro_batch_size: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """The most examples in one forward pass on a rank. A pass never gets more tokens than fit in memory."""
    learning_rate: float = Field(default=2e-4, gt=0, le=1)
    """This is the peak learning rate."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """After the warm-up, `linear` and `cosine` lower the learning rate to 0, and `constant` keeps it."""
    warmup_ratio: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The learning rate rises from 0 over this share of the steps. If neither this nor `warmupSteps` is set, there is
    no warm-up."""
    warmup_steps: Annotated[int, Field(ge=0, le=10_000_000)] | None = None
    """The learning rate rises from 0 over this many steps. It cannot be set together with `warmupRatio`."""
    optimizer: Literal["adamw", "adamw8bit", "pagedAdamw", "pagedAdamw8bit"] = "adamw"
    """Chooses the optimizer. All but `adamw` come from bitsandbytes and need the strategy `ddp`."""
    weight_decay: float = Field(default=0.0, ge=0, le=1)
    """Sets AdamW's weight decay."""
    max_grad_norm: float = Field(default=1.0, ge=0, le=1e6)
    """Gradients are clipped to this norm. 0 turns clipping off."""
    max_length: int = Field(default=2048, ge=8, le=1_048_576)
    """Each example is truncated to this many tokens, or to the model's own limit if that is lower. The report counts
    the truncated examples."""
    precision: Precision = "auto"
    """Sets the compute precision. `auto` chooses bf16 on GPUs that have it, or else fp16 if that is safe for the model,
    or else fp32. On the CPU it chooses fp32."""
    gradient_checkpointing: Literal["auto", "always", "never"] = "auto"
    """Recomputes activations in the backward pass to save memory, always in the non-reentrant way. `auto` does so for
    only as many layers as it must."""
    compile: bool | None = None
    """If true, each layer is compiled with `torch.compile`. That lengthens the start, and its gain has not been
    measured on a GPU. It is off if unset."""
    checkpoint_every_steps: int = Field(default=100, ge=1, le=10_000_000)
    """A checkpoint is saved each time this many steps have been made."""
    checkpoint_every_seconds: int = Field(default=1800, ge=1, le=604_800)
    """A checkpoint is also saved after the first step that ends this many seconds after the last checkpoint."""
    keep_checkpoints: int = Field(default=2, ge=1, le=100)
    """This many of the newest checkpoints are kept."""
    report_to: list[Literal["tensorboard", "mlflow", "wandb"]] = Field(default=[], max_length=3)
    """Each step's loss is also sent to these trackers. MLflow and W&B read their usual environment variables, which you
    can set in `pod.env`."""
    seed: int = Field(default=42, ge=0, le=2**31 - 1)
    """The seed decides which rows are held out, the order of the examples and the adapter's initial weights."""


class Objective(Input):
    type: ObjectiveType = "sft"
    """`sft` learns the answers. `dpo` and `orpo` learn from pairs of a chosen and a rejected answer, and `kto` from
    answers that are labelled as desirable or not."""
    beta: Annotated[float, Field(gt=0, le=100)] | None = None
    """Under `dpo` and `kto`, a higher value keeps the model closer to where it started. Under `orpo`, it weighs the
    preference against the cross-entropy. If it is unset, it is 0.1."""
    desirable_weight: Annotated[float, Field(gt=0, le=1000)] | None = None
    """Under `kto`, the loss of a desirable answer is multiplied by this. If it is unset, it is 1."""
    undesirable_weight: Annotated[float, Field(gt=0, le=1000)] | None = None
    """Under `kto`, the loss of an undesirable answer is multiplied by this. If it is unset, it is 1."""

    @property
    def sequences(self) -> int:
        """How many sequences an example has. They are always in the same pass."""
        return 2 if self.type in ("dpo", "orpo") else 1


class Evaluation(Input):
    every_steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    """The held-out loss is measured each time this many steps have been made. It always is before the first step and
    after the last."""
    patience: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The training ends once this many evaluations in a row have not lowered the best loss."""
    keep_best: bool | None = None
    """If true, `adapter/` is the adapter with the lowest held-out loss, and not the last one. If it is unset, it is
    true when `patience` is set."""
    prompts: Annotated[list[Annotated[str, Field(min_length=1, max_length=4096)]], Field(max_length=16)] | None = None
    """The model answers each of these before and after the training. The answers are in the report."""

    @property
    def keeps_best(self) -> bool:
        return self.patience is not None if self.keep_best is None else self.keep_best


class Nccl(Input):
    socket_interface: Annotated[str, Field(max_length=256, pattern=r"^[\^=]{0,2}[-\w.,]+$")] | None = None
    """Sets NCCL_SOCKET_IFNAME, which chooses the network interfaces that NCCL uses."""
    infiniband: Literal["auto", "enabled", "disabled"] | None = None
    """`enabled` sets NCCL_NET=IB, so the job fails without InfiniBand. `disabled` sets NCCL_IB_DISABLE, and `auto`
    leaves the choice to NCCL."""
    debug: Literal["VERSION", "WARN", "INFO", "TRACE"] | None = None
    """Sets NCCL_DEBUG, which is NCCL's log level."""
    efa: Annotated[int, Field(ge=0, le=64)] | None = None
    """Each pod with GPUs gets this many of Amazon's EFA devices, and libfabric is told to use them. The image must have
    the aws-ofi-nccl plug-in."""


class Distributed(Input):
    CPU_ONLY: ClassVar = Rule(
        "!has(self.processesPerPod) || self.gpusPerPod == 0",
        "processesPerPod",
        "needs gpusPerPod: 0, since a pod with GPUs runs one process for each",
    )
    WITHIN_PODS: ClassVar = Rule("!has(self.minPods) || self.minPods <= self.pods", "minPods", "cannot be above pods")
    rules = (CPU_ONLY, WITHIN_PODS)

    pods: int = Field(default=1, ge=1, le=256)
    """This many pods train together."""
    min_pods: Annotated[int, Field(ge=1, le=256)] | None = None
    """If not all pods can be placed, the job goes on with as few as this, and grows back once there is room. If it is
    unset, the job needs all its pods."""
    gpus_per_pod: int = Field(default=1, ge=0, le=16)
    """Each pod gets this many GPUs and runs one rank on each. With 0, the job trains on the CPU."""
    processes_per_pod: Annotated[int, Field(ge=1, le=64)] | None = None
    """Each pod runs this many ranks when the job trains on the CPU. If it is unset, each runs one."""
    strategy: Strategy = "ddp"
    """`ddp` keeps a full copy of everything on each rank. `fsdp` shards the model while it loads, within each pod if
    that fits. `auto` is `ddp` if that fits, and otherwise `fsdp`. DeepSpeed's `zero1` shards the optimizer's state,
    `zero2` also shards the gradients, and `zero3` also shards the weights, once each rank has loaded them all."""
    offload: Literal["none", "optimizer", "all"] = "none"
    """Says what moves to the host's memory. `optimizer` moves the optimizer's state, and needs a ZeRO strategy. `all`
    also moves the weights, and needs `fsdp`, `auto` or `zero3`."""
    launcher: Literal["torchrun", "accelerate"] = "torchrun"
    """This program starts the ranks."""
    nccl: Nccl = Nccl()
    """Configures NCCL. A field that is unset sets no variable."""

    @property
    def uses_deepspeed(self) -> bool:
        return self.strategy.startswith("zero")

    @property
    def ranks_per_pod(self) -> int:
        return self.gpus_per_pod or self.processes_per_pod or 1

    @property
    def world_size(self) -> int:
        return self.pods * self.ranks_per_pod


class FailurePolicy(Input):
    max_retries: int = Field(default=3, ge=0, le=100)
    """A failure that may be temporary is retried up to this many times. The count starts again at each new
    checkpoint."""
    remediate: bool = True
    """If true, a failure that a setting can cure is retried with that setting changed. The spec itself stays as it
    is."""
    stall_timeout_seconds: int = Field(default=600, ge=5, le=86_400)
    """The job counts as hung once no rank has shown a sign of work for this many seconds."""
    start_timeout_seconds: int = Field(default=1800, ge=5, le=604_800)
    """An attempt's containers must start within this many seconds. The model's download does not count. A job that has
    run before waits for nodes without a limit, and then has this long to start on them."""
    placement_timeout_seconds: Annotated[int, Field(ge=1, le=604_800)] | None = None
    """Pods that have a node wait this many seconds for the next of the others to get one. Then the job goes on with
    fewer pods if it may, or else frees its GPUs and tries again. If it is unset, it is 300, or 60 with `minPods`."""


TRAINER_NEEDS = {
    field: Rule(f"has(self.script) || has(self.{field})", field, "is required unless spec.script is set")
    for field in ("model", "dataset", "output")
}
CHANGEABLE_TRAINING = ("microBatchSize", "gradientCheckpointing")
"""The fields of `training` that can be edited on a live job, as they do not change its result."""


def _immutable(section: str, paths: list[str]) -> Rule:
    same = (f"has(self.{p}) == has(oldSelf.{p}) && (!has(self.{p}) || self.{p} == oldSelf.{p})" for p in paths)
    return Rule(
        " && ".join(same), section, "defines the training and cannot change: apply the manifest under a new name"
    )


_FIXED_TRAINING = [name for name in map(to_camel, Training.model_fields) if name not in CHANGEABLE_TRAINING]
_FIXED_SECTIONS = ("model", "dataset", "output", "quantization", "lora", "script", "objective", "evaluation")
_IMMUTABLE = (
    *(_immutable(section, [section]) for section in _FIXED_SECTIONS),
    _immutable("training", [f"training.{name}" for name in _FIXED_TRAINING]),
)


class Spec(Input):
    rules = (*TRAINER_NEEDS.values(), *_IMMUTABLE)

    model: BaseModelSource | None = None
    """Names the model to fine-tune."""
    dataset: Dataset | None = None
    """Names the data to train on."""
    output: Output | None = None
    """Says where the result is written. The result outlives the job."""
    quantization: Quantization = Quantization()
    """Says how bitsandbytes stores the base model."""
    lora: Lora = Lora()
    """Configures the LoRA adapter."""
    objective: Objective | None = None
    """Says what the training minimises. If it is unset, the job is a supervised fine-tuning."""
    evaluation: Evaluation | None = None
    """Says how often the held-out loss is measured, and what follows from it."""
    training: Training = Training()
    """Sets the length of the run, the batch, the optimizer and the checkpoints. Only `microBatchSize` and
    `gradientCheckpointing` can be changed later."""
    distributed: Distributed = Distributed()
    """Sets the number of pods and GPUs, and how they share the work. If it is changed, the job saves a checkpoint and
    goes on in the new shape."""
    script: Script | None = None
    """Runs your own script in place of the built-in trainer."""
    pod: PodOptions = PodOptions()
    """Configures the pods. A change applies from the next attempt, or at once if the pods have not started."""
    failure_policy: FailurePolicy = FailurePolicy()
    """Says when to retry and when to give up. It can be changed at any time."""
    suspend: bool = False
    """If true, the job saves a checkpoint and frees its GPUs. Set it back to false to resume."""
    active_deadline_seconds: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """All attempts together may take this many seconds. At the limit, the job saves a checkpoint and fails."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=2**31 - 1)] | None = None
    """A finished job's pods and their logs are deleted after this many seconds. The QLoraJob and its output are
    kept."""

    def remotes(self) -> dict[str, Remote]:
        """Return the sections that may need credentials of their own, by field path."""
        return remote_sections(self.model, self.dataset, self.output)

    def registries(self) -> dict[str, Oci]:
        """Return the `oci` settings that are set, by the field path of their copy."""
        return {path: copy.oci for path, copy in self.remotes().items() if isinstance(copy, Copy) and copy.oci}

    def uri_texts(self) -> dict[str, str]:
        """Return the text of each URI that is set, by field path."""
        texts = {
            "model.uri": self.model.uri if self.model else None,
            "model.cache": self.model.cache if self.model else None,
            "model.adapter": self.model.adapter if self.model else None,
            **{f"{path}.uri": section.uri for path, section in self.remotes().items()},
            **{f"{path}.oci.ca": settings.ca for path, settings in self.registries().items()},
            "script.uri": self.script.uri if self.script else None,
        }
        return {path: text for path, text in texts.items() if text}

    def uris(self) -> dict[str, uri.Uri]:
        """Return each URI that is set, parsed, by field path."""
        return {path: parse_uri(path, text) for path, text in self.uri_texts().items()}


@functools.lru_cache(maxsize=256)
def parse_uri(path: str, text: str) -> uri.Uri:
    """Parse the URI in the field `path`, or raise ValueError if that field does not take its scheme."""
    return uri.parse(text, URI_SCHEMES[re.sub(r"\[\d+\]", "", path)], is_dataset=path.startswith("dataset."))


def credentials_prefix(path: str) -> str:
    """Return the prefix of the variables with a section's credentials, such as QLORAJOB_OUTPUT_PUBLISH_0_."""
    return "_".join(["QLORAJOB", *re.findall(r"\w+", path.upper()), ""])
