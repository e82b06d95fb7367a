"""What a user asks for. Attribute docstrings become `kubectl explain` and docs/reference.md."""

import functools
import re
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from qlorajob.api import uri
from qlorajob.api.base import Input, Name, Rule
from qlorajob.api.locations import URI_SCHEMES, BaseModelSource, Copy, Dataset, Output, Script
from qlorajob.api.pod import PodOptions

Precision = Literal["auto", "bf16", "fp16", "fp32"]
Strategy = Literal["ddp", "zero1", "zero2", "zero3"]


class Quantization(Input):
    bits: Literal[4, 8] = 4
    """Bits for each weight of the base model. One that is already quantised keeps its own settings."""
    type: Literal["nf4", "fp4"] = "nf4"
    """The 4-bit number format."""
    double_quant: bool = True
    """Quantise the quantisation constants too."""


class Lora(Input):
    rank: int = Field(default=16, ge=1, le=1024)
    """The rank of each update matrix."""
    alpha: int = Field(default=32, ge=1, le=4096)
    """Updates are scaled by alpha / rank."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout on the adapter's input. Above 0, losses depend on how a step is split."""
    target_modules: list[Name] = Field(default=["all-linear"], min_length=1, max_length=64)
    """The last parts of the names of the layers to adapt, or `all-linear` alone."""
    modules_to_save: list[Name] = Field(default=[], max_length=16)
    """Layers to train whole and save with the adapter, such as `lm_head`."""
    rs_lora: bool = False
    """Rank-stabilised LoRA: scale by alpha over the square root of the rank."""
    dora: bool = False
    """DoRA: learn each row's magnitude too. It is slower."""


class Training(Input):
    ONE_LENGTH: ClassVar = Rule("!(has(self.epochs) && has(self.maxSteps))", "maxSteps", "cannot be set with epochs")
    ONE_WARM_UP: ClassVar = Rule(
        "!(has(self.warmupRatio) && has(self.warmupSteps))", "warmupSteps", "cannot be set with warmupRatio"
    )
    rules = (ONE_LENGTH, ONE_WARM_UP)

    epochs: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """Passes over the data. Unset: 1, unless `maxSteps` is set."""
    max_steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    """Optimizer steps, in place of `epochs`."""
    batch_size: int = Field(default=16, ge=1, le=65_536)
    """Examples for each optimizer step, over all ranks."""
    micro_batch_size: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """Examples for each forward pass on one rank. It changes memory and speed, not the result. Unset: what fits."""
    learning_rate: float = Field(default=2e-4, gt=0, le=1)
    """The highest learning rate."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the learning rate falls to 0 after the warm-up, if at all."""
    warmup_ratio: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of the steps over which the learning rate rises from 0. Unset: none."""
    warmup_steps: Annotated[int, Field(ge=0, le=10_000_000)] | None = None
    """The same as a number of steps."""
    optimizer: Literal["adamw", "adamw8bit", "pagedAdamw", "pagedAdamw8bit"] = "adamw"
    """All but `adamw` are bitsandbytes', and need the strategy `ddp`."""
    weight_decay: float = Field(default=0.0, ge=0, le=1)
    """AdamW's weight decay."""
    max_grad_norm: float = Field(default=1.0, ge=0, le=1e6)
    """Gradients are clipped to this norm. 0: never."""
    max_length: int = Field(default=2048, ge=8, le=1_048_576)
    """Tokens kept of each example, at most as many as the model takes. The report counts the examples cut."""
    precision: Precision = "auto"
    """`auto` is bf16 on GPUs that have it, else fp16 if the model can bear it, else fp32, as on the CPU."""
    gradient_checkpointing: Literal["auto", "always", "never"] = "auto"
    """Recompute activations to save memory, never reentrantly. `auto` does so for as few layers as it must."""
    compile: bool | None = None
    """Compile each layer with `torch.compile`. It lengthens the start, and no GPU has shown its gain yet. Unset: no."""
    checkpoint_every_steps: int = Field(default=100, ge=1, le=10_000_000)
    """How often a checkpoint is saved."""
    checkpoint_every_seconds: int = Field(default=1800, ge=1, le=604_800)
    """One is also saved after the first step that ends this long after the last one."""
    keep_checkpoints: int = Field(default=2, ge=1, le=100)
    """How many of the newest are kept."""
    report_to: list[Literal["tensorboard", "mlflow", "wandb"]] = Field(default=[], max_length=3)
    """Where each step's loss also goes. MLflow and W&B read their usual variables, from `pod.env`."""
    seed: int = Field(default=42, ge=0, le=2**31 - 1)
    """Decides the held-out rows, the order of examples and the adapter's first weights."""


class Nccl(Input):
    socket_interface: Annotated[str, Field(max_length=256, pattern=r"^[\^=]{0,2}[-\w.,]+$")] | None = None
    """NCCL_SOCKET_IFNAME."""
    infiniband: Literal["auto", "enabled", "disabled"] | None = None
    """`enabled` fails without InfiniBand (NCCL_NET=IB), `disabled` sets NCCL_IB_DISABLE, `auto` leaves it to NCCL."""
    debug: Literal["VERSION", "WARN", "INFO", "TRACE"] | None = None
    """NCCL_DEBUG."""


class Distributed(Input):
    CPU_ONLY: ClassVar = Rule(
        "!has(self.processesPerPod) || self.gpusPerPod == 0",
        "processesPerPod",
        "needs gpusPerPod: 0, since a pod with GPUs runs one process for each",
    )
    rules = (CPU_ONLY,)

    pods: int = Field(default=1, ge=1, le=256)
    """How many pods train together."""
    gpus_per_pod: int = Field(default=1, ge=0, le=16)
    """Each pod's GPU limit, and its number of ranks. 0 trains on the CPU."""
    processes_per_pod: Annotated[int, Field(ge=1, le=64)] | None = None
    """Ranks in each pod on the CPU. Unset: 1."""
    strategy: Strategy = "ddp"
    """DeepSpeed's `zero1` shards the optimizer's state, `zero2` the gradients too, and `zero3` the weights too."""
    offload: Literal["none", "optimizer", "all"] = "none"
    """What ZeRO keeps in the host's memory. `all` adds the weights, and needs `zero3`."""
    launcher: Literal["torchrun", "accelerate"] = "torchrun"
    """What starts the ranks."""
    nccl: Nccl = Nccl()
    """NCCL's settings. A field that is unset sets no variable."""

    @property
    def ranks_per_pod(self) -> int:
        return self.gpus_per_pod or self.processes_per_pod or 1

    @property
    def world_size(self) -> int:
        return self.pods * self.ranks_per_pod


class FailurePolicy(Input):
    max_retries: int = Field(default=3, ge=0, le=100)
    """Retries for causes that may pass. The count starts afresh at each new checkpoint."""
    remediate: bool = True
    """After a failure that a setting can cure, try again with that setting changed. The spec stays as it is."""
    stall_timeout_seconds: int = Field(default=600, ge=5, le=86_400)
    """How long every rank may show no sign of work before the job counts as hung."""
    start_timeout_seconds: int = Field(default=1800, ge=5, le=604_800)
    """How long an attempt's containers may take to start. The model's download does not count."""


TRAINER_NEEDS = {
    field: Rule(f"has(self.script) || has(self.{field})", field, "is required unless spec.script is set")
    for field in ("model", "dataset", "output")
}
_IMMUTABLE = tuple(
    Rule(
        f"has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})",
        field,
        "defines the training and cannot change: apply the manifest under a new name",
    )
    for field in ("model", "dataset", "output", "quantization", "lora", "training", "distributed", "script")
)


class Spec(Input):
    rules = (*TRAINER_NEEDS.values(), *_IMMUTABLE)

    model: BaseModelSource | None = None
    """The model to fine-tune."""
    dataset: Dataset | None = None
    """The examples to learn from."""
    output: Output | None = None
    """Where the result goes. It outlives the job."""
    quantization: Quantization = Quantization()
    """How bitsandbytes stores the base model."""
    lora: Lora = Lora()
    """The adapter's shape."""
    training: Training = Training()
    """The optimisation."""
    distributed: Distributed = Distributed()
    """Pods, GPUs and how they talk."""
    script: Script | None = None
    """Your own script, in place of the built-in trainer."""
    pod: PodOptions = PodOptions()
    """Settings of the pods. A change applies from the next attempt."""
    failure_policy: FailurePolicy = FailurePolicy()
    """When to retry and when to give up. It can change at any time."""
    suspend: bool = False
    """Save a checkpoint and free the GPUs. Set it back to resume."""
    active_deadline_seconds: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """A limit on the time of all attempts together. At it, the job saves a checkpoint and fails."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=2**31 - 1)] | None = None
    """How long a finished job's pods and their logs are kept. The QLoraJob and its output stay."""

    def remotes(self) -> dict[str, Dataset | Output | Copy]:
        """The sections that may need credentials of their own, by field path."""
        copies = enumerate(self.output.publish if self.output else ())
        sections = {"dataset": self.dataset, "output": self.output}
        found: dict[str, Dataset | Output | Copy] = {path: section for path, section in sections.items() if section}
        return found | {f"output.publish[{index}]": copy for index, copy in copies}

    def uri_texts(self) -> dict[str, str]:
        """The URIs that are set, by field path."""
        texts = {
            "model.uri": self.model.uri if self.model else None,
            "model.cache": self.model.cache if self.model else None,
            **{f"{path}.uri": section.uri for path, section in self.remotes().items()},
            "script.uri": self.script.uri if self.script else None,
        }
        return {path: text for path, text in texts.items() if text}

    def uris(self) -> dict[str, uri.Uri]:
        return {path: parse_uri(path, text) for path, text in self.uri_texts().items()}


@functools.lru_cache(maxsize=256)
def parse_uri(path: str, text: str) -> uri.Uri:
    return uri.parse(text, URI_SCHEMES[re.sub(r"\[\d+\]", "", path)], is_dataset=path == "dataset.uri")


def credentials_prefix(path: str) -> str:
    """What the names of a section's variables start with, such as QLORAJOB_OUTPUT_PUBLISH_0_."""
    return "_".join(["QLORAJOB", *re.findall(r"\w+", path.upper()), ""])
