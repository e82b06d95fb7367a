"""The parts of a spec that say where the model, the data, the output and the script are."""

from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, field_validator

from qlorajob.api import uri
from qlorajob.api.base import Input, Name, ObjectName, Rule
from qlorajob.api.pod import DataKey

UriText = Annotated[str, Field(min_length=1, max_length=1024)]
Endpoint = Annotated[str, Field(max_length=256, pattern=r"^https?://[^\s@]+$")]
DataFormat = Literal["auto", "chat", "sharegpt", "alpaca", "promptCompletion", "text"]
Allowance = Literal["controlTokens", "droppedText", "skippedRows", "unfinishedAnswers"]
MergeTarget = Literal["original", "dequantized"]
OutputFormat = Literal["gguf"]

# The trainer gives these to the template itself, or transformers would take them for its own options.
_RESERVED_TEMPLATE_ARGS = {
    *("messages", "conversation", "conversations", "tools", "chat_template", "add_generation_prompt", "tokenize"),
    *("continue_final_message", "return_assistant_tokens_mask", "sanitize_control_tokens", "self"),
}

_DATA_SCHEMES = ("pvc", "configmap", "hf", *uri.BUCKET_SCHEMES, "https", "file")
# This lists the schemes that each URI field takes, by the field's path below `spec`.
URI_SCHEMES = {
    "model.uri": ("hf", "pvc", *uri.BUCKET_SCHEMES, "file"),
    "model.cache": ("pvc", "file"),
    "model.adapter": ("hf", "pvc", *uri.BUCKET_SCHEMES, "file"),
    **dict.fromkeys(("dataset.uri", "dataset.mix.uri", "dataset.eval.uri"), _DATA_SCHEMES),
    "output.uri": ("pvc", *uri.BUCKET_SCHEMES, "file"),
    "output.publish.uri": ("hf", *uri.BUCKET_SCHEMES, "oci"),
    "output.publish.oci.ca": ("configmap", "file"),
    "script.uri": ("configmap", "pvc", "file"),
}
# This names the section that says how to reach a bucket, by the bucket's scheme.
BUCKET_SECTIONS = {"s3": "s3", "gs": "gcs", "az": "azure"}
AZURE_ACCOUNT_VARIABLE = "AZURE_STORAGE_ACCOUNT_NAME"


def _scheme_rule(path: str) -> Rule:
    field, schemes = path.rpartition(".")[2], URI_SCHEMES[path]
    ways = [f"!has(self.{field})", f"self.{field}.matches('^({'|'.join(schemes)})://')"]
    if "hf" in schemes:
        ways.append(f"!self.{field}.contains('://')")
    return Rule(" || ".join(ways), field, f"must be {uri.describe(schemes)}")


class SecretKey(Input):
    name: ObjectName
    """A Secret in the job's namespace."""
    key: DataKey = "token"
    """The key that holds the value."""


class S3(Input):
    endpoint: Endpoint | None = None
    """The server's URL. By default it is Amazon's."""
    region: Annotated[str, Field(max_length=64, pattern=r"^[-a-zA-Z0-9]+$")] | None = None
    """The bucket's region."""
    credentials_secret: ObjectName | None = None
    """A Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. By default the pod's identity is used."""


class Gcs(Input):
    endpoint: Endpoint | None = None
    """The server's URL. By default it is Google's."""
    credentials_secret: ObjectName | None = None
    """A Secret whose key `GOOGLE_SERVICE_ACCOUNT_KEY` holds a service account's JSON key. By default the pod's identity
    is used."""


class Azure(Input):
    account: Annotated[str, Field(max_length=24, pattern=r"^[a-z0-9]{3,24}$")] | None = None
    """The storage account. By default it is `AZURE_STORAGE_ACCOUNT_NAME` from the Secret or the pod's variables."""
    endpoint: Endpoint | None = None
    """The account's URL. By default it is `https://ACCOUNT.blob.core.windows.net`."""
    credentials_secret: ObjectName | None = None
    """A Secret with the key `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN`. By default the pod's identity is
    used."""


class BaseModelSource(Input):
    rules = (_scheme_rule("model.uri"), _scheme_rule("model.cache"), _scheme_rule("model.adapter"))

    uri: UriText
    """`hf://ORG/NAME[@REVISION]` (a bare `ORG/NAME` too), or a folder: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH`,
    `gs://BUCKET/PATH`, `az://CONTAINER/PATH` or `file:///PATH`."""
    adapter: UriText | None = None
    """The training starts from this PEFT adapter: a repository on the hub or a folder, spelled as `uri` is and reached
    with this section's credentials. If it lies in the output of an unfinished job, this job waits for that one."""
    add_tokens: Annotated[list[Name], Field(min_length=1, max_length=1024)] | None = None
    """These tokens are added to the tokenizer. Only their own rows of the embedding and the head are trained."""
    token_secret: SecretKey | None = None
    """A Hugging Face token, for gated and private models."""
    cache: UriText | None = None
    """Where downloads are kept: `pvc://CLAIM/PATH` or `file:///PATH`. By default they go to the pod's own disk."""
    chat_template: Annotated[str, Field(min_length=1, max_length=32_768)] | None = None
    """A Jinja chat template, in place of the tokenizer's. It is saved with the adapter."""
    chat_template_args: Annotated[dict[str, JsonValue], Field(max_length=32)] | None = None
    """Variables for the chat template, such as `enable_thinking: false`. Give the same ones when you serve the
    model."""
    trust_remote_code: bool = False
    """Run the Python code in the model's repository. Pin a revision that you have read."""
    s3: S3 | None = None
    """How to reach an `s3://` URI."""
    gcs: Gcs | None = None
    """How to reach a `gs://` URI."""
    azure: Azure | None = None
    """How to reach an `az://` URI."""

    @field_validator("chat_template_args")
    @classmethod
    def _refuse_reserved_names(cls, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
        if reserved := _RESERVED_TEMPLATE_ARGS.intersection(arguments or ()):
            raise ValueError(f"cannot set {min(reserved)}, which the trainer sets itself")
        return arguments


class Columns(Input):
    messages: Name | None = None
    """The column with a chat's messages."""
    conversations: Name | None = None
    """The column with ShareGPT's turns."""
    instruction: Name | None = None
    """The column with an Alpaca instruction."""
    input: Name | None = None
    """The column with its optional input."""
    output: Name | None = None
    """The column with its answer."""
    prompt: Name | None = None
    """The column with a prompt."""
    completion: Name | None = None
    """The column with its completion."""
    chosen: Name | None = None
    """The column with the better answer of a pair."""
    rejected: Name | None = None
    """The column with the worse one."""
    label: Name | None = None
    """The column that says whether a completion is desirable, for KTO."""
    text: Name | None = None
    """The column with plain text."""
    system: Name | None = None
    """The optional column with a system prompt."""
    tools: Name | None = None
    """The optional column with the tools that a chat may call."""
    images: Name | None = None
    """The optional column with an image or a list of images, each a path beside the data or a file's bytes."""


class DataSource(Input):
    rules = (_scheme_rule("dataset.uri"),)

    uri: UriText
    """A file or folder: `pvc://CLAIM/PATH`, `configmap://NAME/KEY`, `hf://datasets/ORG/NAME[@REVISION][/PATH]`,
    `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `https://HOST/PATH` or `file:///PATH`."""
    config: Name | None = None
    """A configuration that the dataset's README names under `configs`. If it is unset, the default one is read."""
    format: DataFormat = "auto"
    """The format of the rows. `auto` detects it from the columns."""
    columns: Columns = Columns()
    """Column names, where they differ from the usual ones."""
    ignore: Annotated[list[Name], Field(max_length=64)] | None = None
    """These columns, and these keys of messages, are left out without a warning. Name one such as `images` or `label`
    to train as if it were not there."""
    allow: Annotated[list[Allowance], Field(max_length=4)] | None = None
    """`controlTokens` turns the control tokens that the rows' text quotes into real ones. The others turn a refusal
    into a warning: `droppedText` where the chat template leaves out part of a row, `skippedRows` where nine rows in ten
    are skipped, and `unfinishedAnswers` where nine in ten are cut before an answer ends."""
    files: Annotated[list[Name], Field(min_length=1, max_length=64)] | None = None
    """Selects a folder's files by patterns for their paths, such as `2026/*.jsonl`. It overrules `split`."""
    encoding: Annotated[str, Field(max_length=64, pattern=r"^\w[\w -]*$")] | None = None
    """The files' text encoding, by its Python name, such as `utf-8` or `cp1251`. By default it is detected."""
    split: Annotated[str, Field(max_length=64, pattern=r"^\w+$")] | None = None
    """Selects a folder's files by a word in their path. The default is `train`, or all but test and validation."""
    max_image_pixels: Annotated[int, Field(ge=784, le=2**26)] | None = None
    """A larger image is scaled down to this many pixels before the model's processor gets it. With Qwen's models that
    bounds an image's tokens. If it is unset, only the processor's own limit applies."""
    token_secret: SecretKey | None = None
    """A token for the hub, or a bearer token for HTTPS. For the hub, the default is the model's token."""
    s3: S3 | None = None
    """How to reach an `s3://` URI."""
    gcs: Gcs | None = None
    """How to reach a `gs://` URI."""
    azure: Azure | None = None
    """How to reach an `az://` URI."""

    @field_validator("encoding")
    @classmethod
    def _require_text_codec(cls, name: str | None) -> str | None:
        try:
            "text".encode(name or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError("is not a text encoding; use a name such as utf-8, utf-16 or cp1251") from None
        return name


class WeightedSource(DataSource):
    weight: Annotated[float, Field(gt=0, le=1e12)] | None = None
    """This source's share of the examples, beside the other sources' weights. If it is unset, it is the source's number
    of rows."""


class Dataset(WeightedSource):
    eval_fraction: float = Field(default=0.05, ge=0, le=0.5)
    """The share of each source's rows that is held out to measure the loss. With 0, nothing is evaluated."""
    mix: Annotated[list[WeightedSource], Field(min_length=1, max_length=16)] | None = None
    """Further sources to train on, each with its own place, format and credentials."""
    eval: DataSource | None = None
    """The held-out rows, in place of `evalFraction`. Unless it sets `format` or `columns`, its rows are read as the
    dataset's are. In the same bucket, repository or host, it is reached with the dataset's credentials."""

    def sources(self) -> dict[str, DataSource]:
        """Return the sources by field path: the dataset's own, those of `mix`, and last the held-out one."""
        found: dict[str, DataSource] = {"dataset": self}
        found |= {f"dataset.mix[{index}]": source for index, source in enumerate(self.mix or ())}
        return found | ({"dataset.eval": self._completed(self.eval)} if self.eval else {})

    def _completed(self, held_out: DataSource) -> DataSource:
        """Fill in what the held-out source leaves to the dataset."""
        names = ["ignore", "allow", "max_image_pixels"]
        names += ["format", "columns"] if (held_out.format, held_out.columns) == ("auto", Columns()) else []
        names += ["token_secret", *BUCKET_SECTIONS.values()] if _origin(held_out.uri) == _origin(self.uri) else []
        names += ["config"] if held_out.uri == self.uri else []
        unset = (name for name in names if getattr(held_out, name) == DataSource.model_fields[name].default)
        return held_out.model_copy(update={name: getattr(self, name) for name in unset})


def _origin(text: str) -> tuple[str, str] | str:
    """Return a URI's scheme with its bucket, repository or host. An invalid URI is like no other."""
    try:
        parsed = uri.parse(text, is_dataset=True)
    except ValueError:
        return text
    return parsed.scheme, parsed.name


class Oci(Input):
    rules = (_scheme_rule("output.publish.oci.ca"),)

    credentials_secret: ObjectName | None = None
    """A Secret of the type `kubernetes.io/dockerconfigjson`, with a login that may push. By default the Docker config
    of the job's user is read."""
    ca: UriText | None = None
    """A PEM file of certificate authorities to trust beside the system's: `configmap://NAME/KEY` or `file:///PATH`."""
    plain_http: bool | None = None
    """Reach the registry without TLS, so that the login and the model travel unencrypted."""
    result: Literal["adapter", "merged"] | None = None
    """What the image has in `/models`. By default it is the merged model if there is one, else the adapter."""
    base_image: UriText | None = None
    """An image to put under the result, as `REGISTRY/NAME:TAG` or `REGISTRY/NAME@sha256:DIGEST`. A KServe modelcar
    needs one with a shell, such as BusyBox. An image volume needs none."""

    @field_validator("base_image")
    @classmethod
    def _require_full_name(cls, name: str | None) -> str | None:
        if name:
            uri.parse_image(name)
        return name


class Copy(Input):
    rules = (_scheme_rule("output.publish.uri"),)

    uri: UriText
    """`hf://ORG/NAME` and `oci://REGISTRY/NAME:TAG` get the merged model if there is one, else the adapter.
    `s3://BUCKET/PATH`, `gs://BUCKET/PATH` and `az://CONTAINER/PATH` get both."""
    private: bool = True
    """Whether a new repository on the hub is private."""
    token_secret: SecretKey | None = None
    """A token that may write to the hub. The default is the model's token."""
    s3: S3 | None = None
    """How to reach an `s3://` URI."""
    gcs: Gcs | None = None
    """How to reach a `gs://` URI."""
    azure: Azure | None = None
    """How to reach an `az://` URI."""
    oci: Oci | None = None
    """How to reach an `oci://` URI, and what its image holds."""


class Output(Input):
    rules = (_scheme_rule("output.uri"),)

    uri: UriText
    """A folder for `adapter/`, `checkpoints/` and `report.json`: `pvc://CLAIM/PATH`, `s3://BUCKET/PATH`,
    `gs://BUCKET/PATH`, `az://CONTAINER/PATH` or `file:///PATH`."""
    s3: S3 | None = None
    """How to reach an `s3://` URI."""
    gcs: Gcs | None = None
    """How to reach a `gs://` URI."""
    azure: Azure | None = None
    """How to reach an `az://` URI."""
    merge: bool = False
    """Also write `merged/`: the unquantised base model with the adapter added in."""
    merge_into: Literal["auto", MergeTarget] | None = None
    """The weights that the adapter is added to: the base model's `original` ones, or the `dequantized` ones that it was
    trained against. `auto`, which is the default, takes those that give the lower loss on held-out rows."""
    formats: Annotated[list[OutputFormat], Field(max_length=4)] | None = None
    """The adapter is also written in these formats. `gguf` writes `gguf/adapter.gguf` for llama.cpp, and a Modelfile
    for Ollama."""
    publish: list[Copy] = Field(default=[], max_length=4)
    """Copies of the result, made once it is safe in the output."""


class Script(Input):
    rules = (_scheme_rule("script.uri"),)

    uri: UriText
    """A Python file: `configmap://NAME/KEY`, `pvc://CLAIM/PATH` or `file:///PATH`."""
    args: list[Annotated[str, Field(max_length=4096)]] = Field(default=[], max_length=128)
    """Its arguments, passed exactly as written."""
    guard: bool = True
    """Bind each rank's GPU, and correct a device map or reentrant checkpointing that cannot work."""


Remote = BaseModelSource | DataSource | Output | Copy


def bucket_settings(section: Remote) -> dict[str, S3 | Gcs | Azure]:
    """Return those of `s3`, `gcs` and `azure` that a section sets, by name."""
    return {name: settings for name in BUCKET_SECTIONS.values() if (settings := getattr(section, name))}


def reached_by(section: Remote) -> list[str]:
    """Return the URIs that a section's credentials serve: its own and, for the model, the starting adapter's."""
    adapter = section.adapter if isinstance(section, BaseModelSource) else None
    return [section.uri, *filter(None, [adapter])]


def remote_sections(model: BaseModelSource | None, dataset: Dataset | None, output: Output | None) -> dict[str, Remote]:
    """Return the sections that may need credentials of their own, by field path."""
    copies = enumerate(output.publish if output else ())
    sections: dict[str, Remote | None] = {"model": model, **(dataset.sources() if dataset else {}), "output": output}
    found = {path: section for path, section in sections.items() if section}
    return found | {f"output.publish[{index}]": copy for index, copy in copies}
