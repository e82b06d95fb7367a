"""Carries Axolotl's quantisation and LoRA."""

import re

from qlorajob.importing import base_model, places, targets
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section
from qlorajob.sizing.targets import ALL_LINEAR

_SHAPE = (
    *("lora_r", "lora_alpha", "lora_target_modules", "lora_target_linear", "lora_target_parameters"),
    *("lora_modules_to_save", "peft_use_dora", "peft_use_rslora"),
)
_EXPERTS = re.compile(r"experts\.(gate_up_proj|down_proj)$")


def carry(config: Section, draft: Draft) -> None:
    kind = config.word("adapter")
    if kind not in ("lora", "qlora"):
        training = "another kind of adapter" if kind else "a full fine-tuning"
        config.refuse("adapter", f"This is {training}, and a job trains only LoRA and QLoRA.")
        config.leave(*_SHAPE, why="The config trains no LoRA.")
    _quantization(config, draft, kind == "qlora")
    if folder := config.text("lora_model_dir"):
        uri = places.of_model(config, "lora_model_dir", folder, draft)
        base_model.carry_adapter(config, draft, "lora_model_dir", uri, _SHAPE)
    elif kind in ("lora", "qlora"):
        _shape(config, draft)
    draft.set("lora", dropout=config.number("lora_dropout"))
    if draft.overrides.model:
        config.leave("gptq", why="--model overrules it.")
    elif config.flag("gptq"):
        config.refuse("gptq", base_model.PREQUANTISED)


def _quantization(config: Section, draft: Draft, is_qlora: bool) -> None:
    in_four, in_eight = config.flag("load_in_4bit"), config.flag("load_in_8bit")
    bits = 4 if is_qlora or (in_four and not in_eight) else 8 if in_eight else 16
    draft.set("quantization", bits=bits)
    if is_qlora and (in_eight or in_four is False):
        config.refuse("adapter", "qlora needs load_in_4bit, and the config says otherwise. Axolotl refuses that too.")
    elif in_four and not is_qlora:
        why = "The job is QLoRA, which in Axolotl needs adapter: qlora. For plain LoRA, set quantization.bits to 16."
        config.changes("load_in_4bit", why)
    if bits == 4:
        options = config.child("bnb_config_kwargs")
        draft.set(
            "quantization",
            type=options.word("bnb_4bit_quant_type"),
            doubleQuant=options.flag("bnb_4bit_use_double_quant"),
        )


def _shape(config: Section, draft: Draft) -> None:
    for key in ("lora_r", "lora_alpha"):
        if not config.is_on(key):
            config.refuse(key, "Axolotl has no default for it. Add it to the config.")
    draft.set(
        "lora",
        rank=config.count("lora_r"),
        alpha=config.count("lora_alpha"),
        targetModules=_targets(config, draft),
        modulesToSave=config.names("lora_modules_to_save"),
        rsLora=config.flag("peft_use_rslora") or None,
        dora=config.flag("peft_use_dora") or None,
    )


def _targets(config: Section, draft: Draft) -> list[str]:
    key, value = "lora_target_modules", config.values.get("lora_target_modules")
    is_pattern = isinstance(value, str) and not re.fullmatch(r"[\w.,\s-]*", value)
    names = config.texts(key) if is_pattern else config.names(key)
    parameters = [_EXPERTS.search(name) for name in config.names("lora_target_parameters")]
    if not all(parameters):
        config.refuse("lora_target_parameters", "Of bare parameters, only experts' projections can be adapted.")
    if config.flag("lora_target_linear") or ALL_LINEAR in names:
        chosen = targets.all_linear(draft, names)
        if chosen == [ALL_LINEAR] and ALL_LINEAR not in names:
            config.leave(key, "lora_target_parameters", why="lora_target_linear includes these layers.")
        return chosen
    if not (names or parameters or config.is_on(key)):
        config.refuse(key, "The config adapts no layer. Name some, or set lora_target_linear.")
    names = targets.of_pattern(config, key, names[0]) if is_pattern else names
    return list(dict.fromkeys(names + [found[0] for found in parameters if found]))
