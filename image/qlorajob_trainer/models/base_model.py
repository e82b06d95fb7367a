"""Reads the base model's config and tokenizer, which come before its weights are downloaded."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import errors
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.utils import cached_file, has_file

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config
from qlorajob_trainer.models.starting_adapter import StartingAdapter
from qlorajob_trainer.storage.documents import RECIPE


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str | None
    """The hub's commit, or None for a folder."""
    config: Any
    generation_config: dict[str, Any]
    tokenizer: Any
    folder: Path
    """Where its files are, or will be once they are downloaded."""
    trust_remote_code: bool = False
    recipe: int = RECIPE
    """How the model is set up for training. An output keeps the recipe that it began with."""
    uri: str | None = None
    """The place in a bucket that `name` is a copy of."""
    adapter: StartingAdapter | None = None
    own_tokens: tuple[str, ...] = ()
    """The tokens that the starting adapter or the spec has added to the model's tokenizer."""
    new_tokens: dict[int, list[int]] = field(default_factory=dict)
    """The tokens that this training adds, each with the pieces that its text had before."""
    grown_from: int | None = None
    """The rows of the embedding in the model's files, if `config` has more to make room for added tokens."""

    @property
    def title(self) -> str:
        """What results and messages call it."""
        return self.uri or self.name

    @property
    def adapter_title(self) -> str | None:
        """What results and messages call the starting adapter."""
        return self.adapter.title if self.adapter else None

    @property
    def quantization(self) -> dict[str, Any] | None:
        """The settings that it was stored with, if it is stored quantised."""
        return getattr(self.config, "quantization_config", None)

    @property
    def is_bitsandbytes(self) -> bool:
        return self.quantization is not None and self.quantization.get("quant_method", "bitsandbytes") == "bitsandbytes"

    @property
    def is_multimodal(self) -> bool:
        return is_multimodal(self.config)

    @property
    def stop_tokens(self) -> list[int]:
        """The tokens at which generation stops."""
        tokens = self.generation_config.get("eos_token_id")
        return tokens if isinstance(tokens, list) else [] if tokens is None else [tokens]

    def max_length(self, wanted: int) -> int:
        """Limit a length to the positions that the model has."""
        return min(wanted, getattr(self.config.get_text_config(), "max_position_embeddings", None) or wanted)


def is_multimodal(config: Any) -> bool:
    return not config.is_encoder_decoder and config.get_text_config() is not config


def resolve_commit(plan: Plan) -> str | None:
    """Find the hub's commit. One rank asks for all, so that a push cannot leave them with different models."""
    if plan.model_is_folder:
        return None
    try:
        path = cached_file(plan.model, "config.json", revision=plan.model_revision)
    except OSError as error:
        if not isinstance(error.__cause__, errors.EntryNotFoundError | None):
            raise
        _require_no_adapter_on_the_hub(plan)
        raise
    if path is None:
        _require_no_adapter_on_the_hub(plan)
        raise Diagnosed(Reason.MODEL_NOT_FOUND, f"{plan.model} has no config.json")
    return Path(path).parent.name


def _require_no_adapter_on_the_hub(plan: Plan) -> None:
    with contextlib.suppress(OSError):
        if path := cached_file(plan.model, adapter_config.FILE, revision=plan.model_revision):
            raise adapter_config.taken_for_a_model(plan.model, Path(path).read_bytes()) from None


def inspect(plan: Plan, commit: str | None, recipe: int = RECIPE, copy: Path | None = None) -> ModelInfo:
    """Read all but the weights. A model in a bucket is read from its `copy`."""
    name = str(copy or plan.model)
    folder, uri = Path(name), plan.model if copy else None
    if plan.model_is_folder and not (folder / "config.json").is_file():
        if found := next(filter(Path.is_file, map(folder.joinpath, adapter_config.PLACES)), None):
            raise adapter_config.taken_for_a_model(str(folder), found.read_bytes())
        # transformers would take the path for a repository, and complain of its form.
        problem = "has no config.json" if folder.exists() else "does not exist"
        raise Diagnosed(Reason.MODEL_NOT_FOUND, f"{folder} {problem}")
    options = {"revision": commit, "trust_remote_code": plan.trust_remote_code}
    try:
        config = AutoConfig.from_pretrained(name, **options)
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        message = "spec.model.trustRemoteCode: the model needs code of its own; read it, then set this to true"
        raise Diagnosed(Reason.INVALID_SPEC, message) from None
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        message = f"{plan.model} has no tokenizer that the tokenizers library reads"
        raise Diagnosed(Reason.TOKENIZER_MISCONFIGURED, message)
    if not plan.model_is_folder:
        folder = Path(cached_file(name, "config.json", revision=commit)).parent
    # A multimodal model's processor may have a template of its own, and only that one knows images.
    has_processor = recipe > 1 and hasattr(config, "vision_config")
    if has_processor and (path := fetch(name, commit, folder, "chat_template.json")):
        tokenizer.chat_template = json.loads(path.read_bytes())["chat_template"]
    tokenizer.chat_template = plan.chat_template or tokenizer.chat_template
    if tokenizer.eos_token is None and not tokenizer.chat_template:
        raise Diagnosed(Reason.TOKENIZER_MISCONFIGURED, "the tokenizer has no token to end an answer with")
    path = fetch(name, commit, folder, "generation_config.json")
    generation = json.loads(path.read_bytes()) if path else GenerationConfig.from_model_config(config).to_diff_dict()
    return ModelInfo(name, commit, config, generation, tokenizer, folder, plan.trust_remote_code, recipe, uri)


def fetch(model: str, commit: str | None, folder: Path, name: str) -> Path | None:
    """Return one of the model's files, downloaded if need be, or None if it has no such file."""
    is_there = (folder / name).is_file() or has_file(model, name, revision=commit)
    return Path(cached_file(model, name, revision=commit)) if is_there else None
