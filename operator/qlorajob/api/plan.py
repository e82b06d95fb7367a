"""What the built-in trainer reads: the spec, with locations resolved and all that needs no device derived."""

from typing import Any, Literal

from qlorajob.api.base import Model
from qlorajob.api.locations import S3, Dataset
from qlorajob.api.spec import Lora, Quantization, Strategy, Training


class Place(Model):
    """A URI as the trainer uses it. A volume has become a path."""

    scheme: Literal["file", "hf", "s3", "https"]
    name: str = ""
    path: str = ""
    revision: str | None = None
    field: str = ""
    """The section of the spec that names it, for messages and to find its credentials."""
    s3: S3 = S3()
    private: bool = True

    def __str__(self) -> str:
        """Without a query, which may be a signature."""
        if self.scheme == "file":
            return self.path
        path = self.path.partition("?")[0] if self.scheme == "https" else self.path
        return f"{self.scheme}://{self.name}/{path.strip('/')}".rstrip("/")


class Owner(Model):
    """Who is writing an output."""

    name: str
    uid: str
    attempt: int


class Plan(Model):
    version: Literal[1] = 1
    owner: Owner
    model: str
    """A repository on the hub, or a folder."""
    model_is_folder: bool
    model_revision: str | None = None
    chat_template: str | None = None
    trust_remote_code: bool
    source: Place
    dataset: Dataset
    output: Place
    merge: bool
    copies: list[Place]
    quantization: Quantization
    lora: Lora
    training: Training
    device: Literal["cuda", "cpu"]
    strategy: Strategy
    world_size: int
    deepspeed: dict[str, Any] | None = None
    most_uncheckpointed_layers: int | None = None
    """Set once an attempt has run out of memory. Then no layer is kept dequantised either."""
    micro_batch_tokens: int | None = None
    """The most tokens in a micro-batch. Only an out-of-memory remedy sets it, once the trainer has reported one."""

    @property
    def shards_weights(self) -> bool:
        """Then the 4-bit weights are stored in the compute dtype, and there is no device map."""
        return self.strategy == "zero3"
