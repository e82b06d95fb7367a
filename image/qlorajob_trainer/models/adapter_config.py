"""Reads the `adapter_config.json` that a user brings, and refuses each feature that the trainer cannot follow."""

import contextlib
import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed

FILE = "adapter_config.json"
PLACES = (FILE, f"adapter/{FILE}")
"""Where that file is in an adapter's own folder, and in a job's output."""

# These leave the saved adapter's function as it is, or matter only together with a setting that is refused.
_WITHOUT_EFFECT = {
    *("auto_mapping", "peft_version", "inference_mode", "lora_dropout", "fan_in_fan_out", "runtime_config"),
    *("merge_weights", "eva_config", "loftq_config", "megatron_core", "qalora_group_size"),
}
# The others, such as PiSSA, OLoRA and LoftQ, change the base model's weights or freeze a part of the adapter.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "nora")

_Index = Annotated[int, Field(ge=0)]
_Rank = Annotated[int, Field(ge=1)]
_Alpha = Annotated[int, Field(gt=0)] | Annotated[float, Field(gt=0)]


class AdapterConfig(BaseModel):
    """The settings of PEFT's `LoraConfig` that the trainer follows, with PEFT's defaults."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    base_model_name_or_path: str | None = None
    revision: str | None = None
    task_type: str | None = None
    r: _Rank = 8
    lora_alpha: _Alpha = 8
    rank_pattern: dict[str, _Rank] | None = None
    alpha_pattern: dict[str, _Alpha] | None = None
    use_rslora: bool = False
    use_dora: bool = False
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    target_parameters: list[str] | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    modules_to_save: list[str] | None = None
    trainable_token_indices: dict[str, list[_Index]] | list[_Index] | None = None
    ensure_weight_tying: bool = False


def parse(content: bytes, title: str) -> AdapterConfig:
    try:
        fields = json.loads(content)
    except ValueError as error:
        raise refusal(title, f"has an {FILE} that is not JSON: {error}") from None
    if not isinstance(fields, dict) or "peft_type" not in fields:
        raise refusal(title, f"has no peft_type in its {FILE}, so PEFT did not save it")
    if problem := _unsupported(fields):
        raise refusal(title, problem)
    try:
        return AdapterConfig.model_validate(fields)
    except ValidationError as error:
        key = str((first := error.errors()[0])["loc"][0])
        raise refusal(title, f"has {_setting(key, fields[key])} in its {FILE}: {first['msg'].lower()}") from None


def refusal(title: str, problem: str) -> Diagnosed:
    """Return the error for a starting adapter that cannot be used."""
    return Diagnosed(Reason.INVALID_SPEC, f"spec.model.adapter: {title} {problem}")


def taken_for_a_model(title: str, content: bytes) -> Diagnosed:
    """Return the error for an adapter that is given as the base model. `content` is its config."""
    base = None
    with contextlib.suppress(ValueError, AttributeError):
        base = json.loads(content).get("base_model_name_or_path")
    advice = f"put its base model{f', {base},' if base else ''} in spec.model.uri, and it in spec.model.adapter"
    return Diagnosed(Reason.INVALID_SPEC, f"spec.model.uri: {title} holds an adapter and no whole model; {advice}")


def _unsupported(fields: dict[str, Any]) -> str | None:
    advice = "merge it into its base model with PEFT, and give the result as spec.model.uri"
    if fields["peft_type"] != "LORA":
        return f"has {_setting('peft_type', fields['peft_type'])}, and a training can only start from LORA"
    if (start := fields.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        return f"has {_setting('init_lora_weights', start)}, so it is no plain LoRA on the base's own weights; {advice}"
    known = {"peft_type", "init_lora_weights", *_WITHOUT_EFFECT, *AdapterConfig.model_fields}
    for key, value in fields.items():
        if key not in known and value and (key, value) != ("bias", "none"):
            unless = "unless that key has no effect and can be removed"
            return f"has {_setting(key, value)} in its {FILE}, which the trainer does not support; {unless}, {advice}"
    return None


def _setting(key: str, value: Any) -> str:
    return f"{key}: {json.dumps(value, ensure_ascii=False)[:80]}"
