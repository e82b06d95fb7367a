"""Carries a LLaMA-Factory config into a job, with LLaMA-Factory's default for each key that it leaves out."""

from qlorajob.importing import base_model, batch, chat_templates, monitoring, schedule, sharding
from qlorajob.importing.draft import Draft
from qlorajob.importing.ledger import Fate
from qlorajob.importing.llama_factory import adapter, datasets
from qlorajob.importing.section import Section

_V1 = "This is the layout of LLaMA-Factory's v1 trainer. Only configs with model_name_or_path are read."
OTHER_LAYOUTS = {
    "top.model_name": "This is the web UI's own state. Import training_args.yaml from the output folder.",
    **dict.fromkeys(("train_dataset", "peft_config"), _V1),
}
_TEMPLATES = {
    "chatml": chat_templates.CHATML,
    "llama3": chat_templates.llama3(),
    "default": chat_templates.HUMAN_ASSISTANT,
}
_SPECIAL_TOKENS = ("add_special_tokens", "new_special_tokens")
_BETAS = ("pref_beta", "dpo_beta", "kto_beta", "orpo_beta")


def carry(config: Section, draft: Draft) -> None:
    if layout := next((key for key in OTHER_LAYOUTS if key in config.values), None):
        config.refuse(layout, OTHER_LAYOUTS[layout])
        return
    if not config.flag("do_train"):
        config.refuse("do_train", "Without do_train: true, the config exports, evaluates or chats, and trains nothing.")
        return
    stage = _objective(config, draft)
    base_model.carry_model(config, draft, "model_name_or_path", "model_revision")
    adapter.carry(config, draft)
    datasets.carry(config, draft, stage)
    _tokenizer(config, draft, stage)
    base_model.carry_output(config, draft)
    _publishing(config, draft)
    schedule.carry_length(config, draft, "num_train_epochs", 3)
    _batch(config, draft, stage)
    rate = config.number("learning_rate")
    draft.set("training", learningRate=5e-5 if rate is None else rate)
    if schedule.carry_schedule(config, draft, "lr_scheduler_type", "linear"):
        _warm_up(config, draft)
    schedule.carry_optimizer(config, draft, "optim")
    draft.set("training", maxLength=config.count("cutoff_len") or 2048)
    bf16, pure_bf16, fp16 = map(config.flag, ("bf16", "pure_bf16", "fp16"))
    schedule.carry_precision(config, draft, "bf16" if bf16 or pure_bf16 else "fp16" if fp16 else "auto")
    if pure_bf16:
        config.changes("pure_bf16", "The adapter is kept in 32 bits, so its updates are rounded less.")
    sharding.carry(config, draft, "optim")
    _monitoring(config, draft)


def _objective(config: Section, draft: Draft) -> str:
    stage = config.word("stage") or "sft"
    if stage == "dpo":
        loss = config.word("pref_loss", "dpo_loss") or "sigmoid"
        if loss not in ("sigmoid", "orpo"):
            config.refuse(
                config.spelling("pref_loss", "dpo_loss"), "Of DPO's losses, only sigmoid and orpo exist here."
            )
        stage = "orpo" if loss == "orpo" else stage
    if stage in ("dpo", "kto", "orpo"):
        draft.set("objective", type=stage, beta=config.number(*_BETAS))
    elif stage not in ("sft", "pt"):
        config.refuse("stage", "The objectives are SFT, DPO, KTO and ORPO, and this is another.")
    if stage == "kto":
        draft.set(
            "objective",
            desirableWeight=config.number("kto_chosen_weight"),
            undesirableWeight=config.number("kto_rejected_weight"),
        )
    elif stage == "orpo":
        why = "ORPO's cross-entropy covers the prompt too, where LLaMA-Factory's covers only the answer."
        config.changes(config.spelling("pref_loss", "stage"), why)
    return stage


def _tokenizer(config: Section, draft: Draft, stage: str) -> None:
    if stage == "pt":
        config.leave("template", "enable_thinking", why="Plain text gets no chat template.")
    else:
        if name := config.word("template"):
            # These templates have no place for tools or images, which the model's own may have.
            chat_templates.carry_named(
                config, "template", name, {} if datasets.needs_more(draft) else _TEMPLATES, draft
            )
        if draft.get("model.chatTemplate"):
            config.leave("enable_thinking", why="This template has no reasoning.")
        elif (thinks := config.flag("enable_thinking")) is not None:
            draft.set("model", chatTemplateArgs={"enable_thinking": thinks})
        config.changes("cutoff_len", "A longer row loses its end, where LLaMA-Factory shortens both prompt and answer.")
    draft.extend("model.addTokens", config.names("add_tokens"))
    if tokens := config.names(*_SPECIAL_TOKENS):
        draft.extend("model.addTokens", tokens)
        key = config.spelling(*_SPECIAL_TOKENS)
        config.changes(key, "They are added as ordinary tokens, which decoding does not hide.")
    if draft.get("model.addTokens") and not draft.get("lora.modulesToSave"):
        why = "Only a new token's rows are trained, where LLaMA-Factory trains the whole embedding and head."
        config.changes(config.spelling("add_tokens", *_SPECIAL_TOKENS), why)


def _publishing(config: Section, draft: Draft) -> None:
    if not config.flag("push_to_hub"):
        config.leave("hub_model_id", "hub_private_repo", why="push_to_hub is off.")
    elif repository := config.text("hub_model_id"):
        is_private = config.flag("hub_private_repo")
        base_model.carry_publishing(draft, repository, is_private is not False)
        if is_private is None:
            draft.ledger.check("A new repository is private, where LLaMA-Factory's is public by default.")
    else:
        config.settle("push_to_hub", Fate.SPEED, "Nothing is published without hub_model_id. Set output.publish.")


def _batch(config: Section, draft: Draft, stage: str) -> None:
    micro, accumulation = config.count("per_device_train_batch_size"), config.count("gradient_accumulation_steps")
    batch.carry(config, draft, micro or 8, accumulation or 1)
    packs = config.flag("packing", "sft_packing")
    if config.flag("neat_packing") and stage == "sft":
        batch.note_packing(config, "neat_packing")
    elif (packs and stage == "sft") or (packs is not False and stage == "pt"):
        key = config.spelling("packing", "sft_packing")
        batch.note_packing(config, key)
        config.changes(key, "Examples do not see each other, as packed ones do there.")
    elif packs:
        config.leave("packing", "sft_packing", why="LLaMA-Factory does not pack preferences.")
    if stage == "pt":
        config.changes("stage", "Each row is one example and is cut at maxLength, so split long texts first.")


def _warm_up(config: Section, draft: Draft) -> None:
    if steps := config.number("warmup_steps"):
        config.leave("warmup_ratio", why="warmup_steps overrules it.")
    schedule.carry_warm_up(draft, steps or config.number("warmup_ratio"))


def _monitoring(config: Section, draft: Draft) -> None:
    monitoring.carry_checkpoints(config, draft, steps=500)
    keys = ("eval_strategy", "evaluation_strategy")
    strategy = config.word(*keys)
    steps_key = config.spelling("eval_steps", "logging_steps") if strategy == "steps" else None  # as in the Trainer
    monitoring.carry_evaluation(config, draft, "early_stopping_steps", steps_key, best_with_patience=False)
    if strategy == "epoch":
        config.settle(config.spelling(*keys), Fate.SPEED, "The loss is measured at the start and at the end only.")
    monitoring.carry_trackers(config, "report_to", [name.lower() for name in config.names("report_to")], draft)
