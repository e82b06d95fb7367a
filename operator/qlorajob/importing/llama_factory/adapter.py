"""Carries LLaMA-Factory's quantisation and LoRA."""

from qlorajob.importing import base_model, places, targets
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section

_SHAPE = ("lora_rank", "lora_alpha", "lora_target", "additional_target", "use_dora", "use_rslora")
_START = ("adapter_name_or_path", "checkpoint_dir")
_FOUR_BIT = ("quantization_type", "double_quantization")


def carry(config: Section, draft: Draft) -> None:
    kind = config.word("finetuning_type") or "lora"
    if kind != "lora":
        training = "a full fine-tuning" if kind in ("full", "freeze") else "another kind of adapter"
        config.refuse("finetuning_type", f"This is {training}, and a job trains only LoRA and QLoRA.")
    _quantization(config, draft)
    if adapters := config.names(*_START):
        _starting_adapter(config, draft, adapters)
    else:
        config.leave("create_new_adapter", "adapter_folder", why="There is no starting adapter.")
        _shape(config, draft)
    draft.set("lora", dropout=config.number("lora_dropout"))


def _quantization(config: Section, draft: Draft) -> None:
    bits = config.count("quantization_bit") or 16
    draft.set("quantization", bits=bits)
    if bits not in (4, 8, 16):
        config.refuse("quantization_bit", "A job holds the base model in 4, 8 or 16 bits.")
    if bits == 4:
        draft.set("quantization", type=config.word(_FOUR_BIT[0]), doubleQuant=config.flag(_FOUR_BIT[1]))
    else:
        config.leave(*_FOUR_BIT, why="Only 4-bit weights have this setting.")
    if bits == 16:
        config.leave("quantization_method", why="Nothing is quantised without quantization_bit.")
    elif config.word("quantization_method") not in (None, "bnb", "bitsandbytes"):
        config.changes("quantization_method", "bitsandbytes quantises the model, and rounds its weights differently.")


def _starting_adapter(config: Section, draft: Draft, adapters: list[str]) -> None:
    key = config.spelling(*_START)
    # LLaMA-Factory cannot merge into quantised weights, so there it goes on with the adapter whatever the key says.
    if draft.get("quantization.bits") != 16:
        config.leave("create_new_adapter", why="LLaMA-Factory ignores it for a quantised model.")
    elif config.flag("create_new_adapter"):
        config.refuse("create_new_adapter", "The adapter would be merged first. Merge it, and train on that model.")
    if adapters[1:]:
        config.refuse(key, "All adapters but the last would be merged first. Merge them, and train on that model.")
    uri = places.of_model(config, key, adapters[-1], draft)
    if folder := config.text("adapter_folder"):
        if uri.startswith("hf:"):
            config.refuse(
                "adapter_folder", "An adapter on the hub must be at its repository's top. Download the folder."
            )
        uri = f"{uri}/{folder}"
    base_model.carry_adapter(config, draft, key, uri, _SHAPE)


def _shape(config: Section, draft: Draft) -> None:
    rank, names = config.count("lora_rank") or 8, config.names("lora_target")
    draft.set(
        "lora",
        rank=rank,
        alpha=config.count("lora_alpha") or 2 * rank,
        targetModules=targets.all_linear(draft, []) if names in ([], ["all"]) else names,
        modulesToSave=config.names("additional_target"),
        rsLora=config.flag("use_rslora") or None,
        dora=config.flag("use_dora") or None,
    )
