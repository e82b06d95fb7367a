"""The plan tells the built-in trainer what to do. It is the spec with its locations resolved, written to plan.json.

A job's image may be older than the operator, because images are pinned at the first attempt and `spec.pod.image` can
name any. Three rules keep such an image from running a job other than the one that was asked for:

- A field that has its default is left out, so a job that uses nothing new gets a plan that old images run.
- The plan has version 1 exactly when it uses only what plan_versions.py lists, and otherwise version 2. A trainer of
  version 1 ignores unknown top-level fields, so the version is what makes it refuse.
- Later trainers refuse any field or value that they do not know, at any depth. A new field therefore needs no new
  version. Only a change to the meaning or the default of an existing field would.

Both refusals fail the job with the reason ImageTooOld. A remedy may set a newer field only after the job's trainer has
reported the matching figure, which shows that it knows the field.
"""

import json
from typing import Any, Literal, Self

from pydantic import ValidationError

from qlorajob.api import plan_versions
from qlorajob.api.base import Model
from qlorajob.api.locations import S3, Azure, Dataset, DataSource, Gcs, MergeTarget, Oci, OutputFormat
from qlorajob.api.spec import Evaluation, Lora, Objective, Quantization, Strategy, Training


class Place(Model):
    """A location that the trainer reads or writes. A URI on a volume has become a path in the pod."""

    scheme: Literal["file", "hf", "s3", "gs", "az", "oci", "https"]
    name: str = ""
    path: str = ""
    revision: str | None = None
    field: str = ""
    """The section of the spec that names it, which is used in messages and to find its credentials."""
    s3: S3 = S3()
    gcs: Gcs = Gcs()
    azure: Azure = Azure()
    oci: Oci = Oci()
    private: bool = True

    def __str__(self) -> str:
        """Return the location for a message. An HTTPS query is left out, since it may hold a signature."""
        if self.scheme == "file":
            return self.path
        if self.scheme == "oci":
            return f"oci://{self.name}/{self.path}{'@' if ':' in (self.revision or '') else ':'}{self.revision}"
        path = self.path.partition("?")[0] if self.scheme == "https" else self.path
        return f"{self.scheme}://{self.name}/{path.strip('/')}".rstrip("/")


class Owner(Model):
    """Identifies the job and the attempt that are writing an output."""

    name: str
    uid: str
    attempt: int


class Plan(Model):
    """Everything that the built-in trainer needs to know for one attempt."""

    version: Literal[1, 2] = 1
    """The version of the file that this plan was read from. `to_json` derives the one that it writes."""
    owner: Owner
    model: str
    """The base model, which is a repository on the hub, a folder, or the URI of a folder in a bucket."""
    model_is_folder: bool
    """It is false only for a repository on the hub."""
    model_source: Place | None = None
    """The bucket that the model must be downloaded from, if it is in one."""
    model_revision: str | None = None
    adapter: Place | None = None
    """The adapter that the training starts from. It has the model's credentials."""
    add_tokens: list[str] | None = None
    chat_template: str | None = None
    chat_template_args: dict[str, Any] | None = None
    trust_remote_code: bool
    source: Place
    other_sources: list[Place] = []
    """The places of the dataset's further sources, in the order of `dataset.sources()`."""
    dataset: Dataset
    output: Place
    merge: bool
    merge_into: MergeTarget | None = None
    """None leaves the choice to the trainer."""
    formats: list[OutputFormat] = []
    copies: list[Place]
    quantization: Quantization
    lora: Lora
    objective: Objective = Objective()
    evaluation: Evaluation = Evaluation()
    training: Training
    device: Literal["cuda", "cpu"]
    strategy: Strategy
    world_size: int
    deepspeed: dict[str, Any] | None = None
    offloads_weights: bool = False
    """Whether FSDP keeps its shards in the host's memory. ZeRO's offloading is in `deepspeed`."""
    shard_ranks: int | None = None
    """How many ranks share one copy of the model under FSDP. Only the trainer sets it, once it knows its memory."""
    most_uncheckpointed_layers: int | None = None
    """The most layers that may keep their activations. An out-of-memory remedy sets it, and then no layer is kept
    dequantised either."""
    micro_batch_tokens: int | None = None
    """The most tokens in a micro-batch. Only an out-of-memory remedy sets it, once the trainer has reported one."""

    @classmethod
    def from_json(cls, content: bytes | str) -> Self:
        """Parse plan.json. Raise `UnsupportedPlan` for a field, a value or a version that this release lacks."""
        try:
            return cls.model_validate(json.loads(content), extra="forbid")
        except ValidationError as error:
            # The operator wrote it from a valid spec, so whatever is refused here is newer than this code.
            paths = (".".join(part for part in each["loc"] if isinstance(part, str)) for each in error.errors())
            raise plan_versions.UnsupportedPlan(paths) from error

    def to_json(self) -> str:
        """Return the content of plan.json, with the oldest version that can express this plan."""
        return json.dumps({"version": 2 if self.newer_fields() else 1, **self._settings()}, indent=2) + "\n"

    def newer_fields(self) -> list[str]:
        """Return the paths of the fields in use that a trainer of version 1 does not know."""
        return plan_versions.newer_fields(self._settings())

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.to_short_wire().items() if name != "version"}

    def sources(self) -> list[tuple[Place, DataSource]]:
        """Return each source's place with its settings."""
        return list(zip([self.source, *self.other_sources], self.dataset.sources().values(), strict=True))

    @property
    def shards_weights(self) -> bool:
        """Whether the weights are split among the ranks."""
        return self.strategy in ("zero3", "fsdp")

    @property
    def shards(self) -> int:
        """The number of parts that sharded weights are split into."""
        return self.shard_ranks or self.world_size
