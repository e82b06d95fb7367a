"""Axolotl's and LLaMA-Factory's configs: what they become, and that no key vanishes on the way."""

import copy
import json
import tomllib
from collections import Counter

import jinja2
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.api.manifest import parse
from qlorajob.cli import init
from qlorajob.importing import config_text, key_tables, tools
from qlorajob.importing.draft import Overrides
from qlorajob.importing.ledger import Fate
from qlorajob.planning.validation import validate
from tests.support.jobs import ROOT, cli, manifest, merged

AXOLOTL = {
    "base_model": "acme/base",
    "adapter": "qlora",
    "load_in_4bit": True,
    "lora_r": 32,
    "lora_alpha": 16,
    "lora_target_modules": ["q_proj", "v_proj"],
    "learning_rate": "1e-4",
    "datasets": [{"path": "acme/chats", "type": "chat_template"}],
}
FACTORY = {"model_name_or_path": "acme/base", "do_train": True, "dataset": "tickets"}
PAIR = {"chosen": "better", "rejected": "worse"}
INFO = {
    "tickets": {"file_name": "tickets.json"},
    "answers": {"file_name": "answers", "columns": {"prompt": "input", "response": "reply", "system": "role"}},
    "chats": {
        "hf_hub_url": "acme/chats",
        "subset": "en",
        "split": "train_sft",
        "formatting": "sharegpt",
        "columns": {"messages": "turns", "tools": "tools", "images": "pictures"},
        "tags": {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"},
    },
    "pairs": {"file_name": "pairs.json", "ranking": True, "columns": {"prompt": "question", **PAIR}},
    "labelled": {"file_name": "kto.json", "formatting": "sharegpt", "columns": {"kto_tag": "liked"}},
    "clips": {"file_name": "clips.json", "columns": {"videos": "videos"}},
    "swapped": {"file_name": "a.json", "formatting": "sharegpt", "tags": {"user_tag": "gpt"}},
    "scoped": {"ms_hub_url": "acme/rows"},
}
ZERO3 = {"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}, "train_batch_size": "auto"}
TOKEN = "hf_" + "aB3" * 12


class Files:
    contents = {
        "data/dataset_info.json": json.dumps(INFO),
        "ds.json": json.dumps(ZERO3),
        "mine.jinja": "{{ messages }}",
        "token": TOKEN,
        "here/rows": "",
    }

    def exists(self, path):
        return path in self.contents

    def read(self, path):
        return (path, self.contents[path]) if self.exists(path) else None


def imported(base, changes=None, **overrides):
    """None in `changes` removes a key."""
    document = config_text.parse(yaml.safe_dump(merged(base, changes or {})))
    tool = tools.recognise(config_text.Document(base))
    return tools.translate(tool, document, Overrides(**overrides), Files())


def valid_spec(draft):
    assert draft.ledger.refusals() == []
    validate(manifest(**draft.spec()))
    return draft.spec()


def rows(**entry):
    return {"datasets": [{"path": "acme/rows", "type": "chat_template"} | entry]}


def test_axolotls_defaults_are_written_out():
    assert valid_spec(imported(AXOLOTL)) == {
        "model": {"uri": "hf://acme/base"},
        "dataset": {
            "uri": "hf://datasets/acme/chats",
            "format": "chat",
            "ignore": ["train", "weight"],
            "evalFraction": 0,
        },
        "quantization": {"bits": 4},
        "lora": {"rank": 32, "alpha": 16, "targetModules": ["q_proj", "v_proj"]},
        "training": {
            "epochs": 1,
            "batchSize": 1,
            "learningRate": 1e-4,
            "schedule": "cosine",
            "warmupRatio": 0.03,
            "optimizer": "adamw",
            "maxLength": 512,
            "precision": "auto",
            "keepCheckpoints": 4,
        },
        "distributed": {"pods": 1, "gpusPerPod": 1, "strategy": "ddp"},
    }


def test_llama_factorys_defaults_are_written_out():
    assert valid_spec(imported(FACTORY)) == {
        "model": {"uri": "hf://acme/base"},
        "dataset": {
            "uri": "pvc://training/data/tickets.json",
            "format": "alpaca",
            "ignore": ["system", "history", "tools", "images"],
            "evalFraction": 0,
        },
        "quantization": {"bits": 16},
        "lora": {"rank": 8, "alpha": 16, "targetModules": ["all-linear"]},
        "training": {
            "epochs": 3,
            "batchSize": 8,
            "learningRate": 5e-5,
            "schedule": "linear",
            "optimizer": "adamw",
            "maxLength": 2048,
            "precision": "auto",
            "checkpointEverySteps": 500,
        },
        "distributed": {"pods": 1, "gpusPerPod": 1, "strategy": "ddp"},
    }


SEVEN = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
STOPPING = {"val_set_size": 0.1, "eval_steps": 20, "early_stopping_patience": 3}
BY_STEPS = {"val_size": 0.1, "eval_strategy": "steps"}
AXOLOTL_FIELDS = [
    ({"revision_of_model": "abc123"}, {"model.uri": "hf://acme/base@abc123"}),
    ({"base_model": "/models/base/"}, {"model.uri": "file:///models/base"}),
    ({"base_model": "models/base"}, {"model.uri": "pvc://training/models/base"}),
    ({"adapter": "lora", "load_in_4bit": False}, {"quantization.bits": 16}),
    ({"adapter": "LoRA", "load_in_4bit": None, "load_in_8bit": "True"}, {"quantization.bits": 8}),
    ({"bnb_config_kwargs": {"bnb_4bit_use_double_quant": False}}, {"quantization.doubleQuant": False}),
    ({"lora_target_linear": True}, {"lora.targetModules": ["all-linear"]}),
    ({"lora_target_linear": True, "lora_target_modules": ["lm_head"]}, {"lora.targetModules": [*SEVEN, "lm_head"]}),
    ({"lora_target_modules": r".*\.(q|up)_proj"}, {"lora.targetModules": ["self_attn.q_proj", "mlp.up_proj"]}),
    (
        {"lora_target_modules": None, "lora_target_parameters": ["mlp.experts.down_proj"]},
        {"lora.targetModules": ["experts.down_proj"]},
    ),
    ({"peft_use_dora": True, "peft_use_rslora": True}, {"lora.dora": True, "lora.rsLora": True}),
    ({"lora_model_dir": "./sft"}, {"model.adapter": "pvc://training/sft", "lora.rank": None}),
    ({"lora_model_dir": "./sft", "output_dir": "sft/"}, {"output.uri": "pvc://training/sft-continued"}),
    (
        {"tokens": ["<a,b>"], "special_tokens": {"additional_special_tokens": ["<c>"]}},
        {"model.addTokens": ["<a,b>", "<c>"]},
    ),
    ({"chat_template": "chatml", "special_tokens": {"eos_token": "<|im_end|>"}}, {"model.addTokens": ["<|im_end|>"]}),
    ({"chat_template_jinja": "mine.jinja"}, {"model.chatTemplate": "{{ messages }}"}),
    ({"max_steps": 1000, "num_epochs": 4}, {"training.epochs": None, "training.warmupSteps": 30}),
    ({"warmup_steps": 0.1, "warmup_ratio": 0.2}, {"training.warmupRatio": 0.1, "training.warmupSteps": None}),
    ({"warmup_steps": 0}, {"training.warmupRatio": None}),
    ({"lr_scheduler": "constant", "warmup_steps": 10}, {"training.warmupSteps": None}),
    ({"lr_scheduler": "constant_with_warmup", "warmup_steps": 10}, {"training.warmupSteps": 10}),
    (
        {"optimizer": "paged_adamw_8bit", "max_grad_norm": 0},
        {"training.optimizer": "pagedAdamw8bit", "training.maxGradNorm": 0},
    ),
    ({"bf16": False, "fp16": True}, {"training.precision": "fp16"}),
    ({"bf16": "auto", "fp16": True}, {"training.precision": "auto"}),
    ({"bf16": False}, {"training.precision": "fp32"}),
    ({"batch_size": 8, "micro_batch_size": 2}, {"training.batchSize": 8}),
    (
        {"rl": "dpo", "dpo_beta": 0.3} | rows(type="chatml.intel"),
        {"objective.beta": 0.3, "dataset.columns": {"prompt": "question"}},
    ),
    (
        {"rl": "orpo", "orpo_alpha": 0.2} | rows(type="chat_template.argilla"),
        {"objective.beta": 0.2, "dataset.columns": None},
    ),
    ({"rl": "kto", "kto_desirable_weight": 2} | rows(type="llama3.ultra"), {"objective.desirableWeight": 2}),
    (rows(type="sharegpt", conversation="chatml"), {"dataset.format": "sharegpt", "dataset.ignore": None}),
    (
        rows(field_messages="turns", name="en", split="sft"),
        {"dataset.columns": {"messages": "turns"}, "dataset.config": "en", "dataset.split": "sft"},
    ),
    (rows(type="completion", field="body"), {"dataset.format": "text", "dataset.columns": {"text": "body"}}),
    # With the format alpaca, the column `input` would be read twice.
    (
        rows(type={"field_instruction": "input", "format": "Q: {instruction}"}),
        {"dataset.format": "promptCompletion", "dataset.columns": {"prompt": "input", "completion": "output"}},
    ),
    (
        rows(data_files="a.jsonl", revision="refs/pr/1"),
        {"dataset.uri": "hf://datasets/acme/rows@refs%2Fpr%2F1", "dataset.files": ["a.jsonl"]},
    ),
    (rows(path="json", data_files=["in/*.jsonl"]), {"dataset.uri": "pvc://training/in", "dataset.files": ["*.jsonl"]}),
    (rows(path="here/rows"), {"dataset.uri": "pvc://training/here/rows"}),
    (rows(path="..\\in\\rows.jsonl"), {"dataset.uri": "pvc://training/in/rows.jsonl"}),
    (rows(path="gcs://corp/rows.jsonl"), {"dataset.uri": "gs://corp/rows.jsonl"}),
    (rows(path="abfs://corp@account.example.com/rows.jsonl"), {"dataset.uri": "az://corp/rows.jsonl"}),
    (
        rows(type="completion", split="a+b"),
        {"dataset.mix": [{"uri": "hf://datasets/acme/rows", "split": "b", "format": "text"}]},
    ),
    (
        {"test_datasets": [{"path": "acme/rows", "type": "completion"}]},
        {"dataset.eval": {"uri": "hf://datasets/acme/rows", "split": "test", "format": "text"}},
    ),
    # Without the slices, the job would be evaluated on its training rows.
    (
        rows(split="train[:90%]") | {"test_datasets": rows(split="train[90%:]")["datasets"]},
        {"dataset.eval": None, "dataset.evalFraction": 0.05},
    ),
    (STOPPING, {"evaluation.everySteps": 20, "evaluation.patience": 3, "evaluation.keepBest": True}),
    (STOPPING | {"eval_steps": 0.1, "max_steps": 50}, {"evaluation.everySteps": 5}),
    (STOPPING | {"val_set_size": 0}, {"evaluation.everySteps": None}),
    ({"deepspeed": False, "wandb_project": False}, {"distributed.strategy": "ddp", "training.reportTo": None}),
    ({"deepspeed": "ds.json"}, {"distributed.strategy": "zero3", "distributed.offload": "all"}),
    ({"deepspeed": "configs/zero2.json"}, {"distributed.strategy": "zero2"}),
    ({"deepspeed": ZERO3, "peft_use_dora": True}, {"distributed.strategy": "ddp", "distributed.offload": None}),
    (
        {"fsdp_config": {"fsdp_offload_params": True}, "optimizer": "adamw_8bit"},
        {"distributed.offload": "all", "training.optimizer": "adamw"},
    ),
    (
        {"wandb_project": "bots", "use_tensorboard": True},
        {"training.reportTo": ["wandb", "tensorboard"], "pod.env": [{"name": "WANDB_PROJECT", "value": "bots"}]},
    ),
    ({"hub_model_id": "acme/bot"}, {"output.publish": [{"uri": "hf://acme/bot", "private": True}]}),
]
FACTORY_FIELDS = [
    (
        {"lora_rank": 64, "lora_target": "q_proj, v_proj"},
        {"lora.alpha": 128, "lora.targetModules": ["q_proj", "v_proj"]},
    ),
    ({"additional_target": "embed_tokens,lm_head"}, {"lora.modulesToSave": ["embed_tokens", "lm_head"]}),
    ({"quantization_bit": "4", "quantization_type": "fp4"}, {"quantization.bits": 4, "quantization.type": "fp4"}),
    ({"quantization_bit": "none", "quantization_method": "bnb"}, {"quantization.bits": 16}),
    (
        {"adapter_name_or_path": "saves/sft", "quantization_bit": 4, "create_new_adapter": True},
        {"model.adapter": "pvc://training/saves/sft"},
    ),
    ({"warmup_steps": 0, "warmup_ratio": 0.1, "max_steps": -1}, {"training.warmupRatio": 0.1, "training.epochs": 3}),
    ({"template": "qwen3", "enable_thinking": False}, {"model.chatTemplateArgs": {"enable_thinking": False}}),
    ({"template": "llama3", "dataset": "chats"}, {"model.chatTemplate": None}),
    (
        {"dataset": "answers"},
        {"dataset.columns": {"prompt": "input", "completion": "reply", "system": "role"}, "dataset.files": ["*"]},
    ),
    (
        {"dataset": "chats"},
        {
            "dataset.columns": {"messages": "turns", "images": "pictures"},
            "dataset.ignore": ["system", "images", "train", "weight"],
        },
    ),
    ({"dataset": "chats"}, {"dataset.config": "en", "dataset.split": "train_sft", "dataset.maxImagePixels": 768**2}),
    ({"dataset": "acme/rows", "dataset_dir": "ONLINE"}, {"dataset.uri": "hf://datasets/acme/rows"}),
    (
        {"dataset": "tickets,answers", "mix_strategy": "interleave_over", "interleave_probs": "0.75,0.25"},
        {"dataset.weight": 0.75},
    ),
    (
        {"stage": "dpo", "dataset": "pairs", "pref_loss": "orpo", "pref_ftx": 0},
        {"objective.type": "orpo", "dataset.columns": {"prompt": "question", **PAIR}},
    ),
    (
        {"stage": "kto", "dataset": "labelled", "kto_rejected_weight": 2},
        {"objective.undesirableWeight": 2, "dataset.columns": {"label": "liked"}},
    ),
    ({"stage": "pt", "dataset": "answers"}, {"dataset.format": "text", "dataset.columns": {"text": "input"}}),
    (
        BY_STEPS | {"logging_steps": 5, "early_stopping_steps": 2},
        {"evaluation.everySteps": 5, "evaluation.keepBest": False},
    ),
    ({"val_size": 0.1, "eval_strategy": False, "eval_steps": 5}, {"evaluation.everySteps": None}),
    (
        {"push_to_hub": True, "hub_model_id": "acme/bot"},
        {"output.publish": [{"uri": "hf://acme/bot", "private": True}]},
    ),
]


def cases(axolotl, factory):
    found = [(AXOLOTL, *case) for case in axolotl] + [(FACTORY, *case) for case in factory]
    return [pytest.param(*case, id=",".join(case[1])) for case in found]


@pytest.mark.parametrize(("base", "changes", "fields"), cases(AXOLOTL_FIELDS, FACTORY_FIELDS))
def test_a_key_becomes_the_fields_that_mean_the_same(base, changes, fields):
    draft = imported(base, changes)
    valid_spec(draft)
    assert {path: draft.get(path) for path in fields} == fields
    assert draft.ledger.keys(Fate.UNKNOWN) == []


AXOLOTL_FATES = [
    ({"adapter": None}, "adapter", Fate.REFUSED),
    ({"rl": "grpo"}, "rl", Fate.REFUSED),
    ({"rl": "dpo", "dpo_loss_type": ["ipo"]}, "dpo_loss_type", Fate.REFUSED),
    ({"rl": "dpo", "dpo_loss_type": ["sigmoid"]}, "dpo_loss_type", Fate.IDLE),
    ({"reward_model": True}, "reward_model", Fate.REFUSED),
    ({"base_model": "acme/base-GPTQ"}, "base_model", Fate.REFUSED),
    ({"plugins": ["axolotl.integrations.kd.KDPlugin"]}, "plugins", Fate.REFUSED),
    ({"learning_rate": "2,5e-4"}, "learning_rate", Fate.REFUSED),
    ({"lora_r": None}, "lora_r", Fate.REFUSED),
    ({"output_dir": "${OUT}/a"}, "output_dir", Fate.REFUSED),
    (rows(type="input_output"), "datasets[0].type", Fate.REFUSED),
    (rows(roles={"user": ["customer"]}), "datasets[0].roles.user", Fate.REFUSED),
    (rows(message_field_content="text"), "datasets[0].message_field_content", Fate.REFUSED),
    (rows(train_on_eos="none"), "datasets[0].train_on_eos", Fate.RESULT),
    (rows(roles_to_train=["user", "assistant"]), "datasets[0].roles_to_train", Fate.RESULT),
    (rows(split="train[:10%]"), "datasets[0].split", Fate.RESULT),
    (rows(splitt="train"), "datasets[0].splitt", Fate.UNKNOWN),
    ({"adam_eps": None, "liger_new": False}, "liger_new", Fate.UNKNOWN),
    ({"sample_packing": True}, "sample_packing", Fate.RESULT),
    ({"train_on_inputs": "True"}, "train_on_inputs", Fate.RESULT),
    ({"train_on_inputs": "False"}, "train_on_inputs", Fate.IDLE),
    ({"adam_epsilon": "1e-8"}, "adam_epsilon", Fate.IDLE),
    ({"adam_beta2": 0.95}, "adam_beta2", Fate.RESULT),
    ({"optimizer": "lion_8bit"}, "optimizer", Fate.RESULT),
    ({"val_set_size": 200}, "val_set_size", Fate.RESULT),
    (STOPPING | {"eval_steps": None}, "early_stopping_patience", Fate.RESULT),
    ({"deepspeed": ZERO3 | {"scheduler": {"type": "WarmupLR"}}}, "deepspeed.scheduler", Fate.RESULT),
    ({"flash_attention": True}, "flash_attention", Fate.SPEED),
]
FACTORY_FATES = [
    ({"finetuning_type": "full"}, "finetuning_type", Fate.REFUSED),
    ({"stage": "ppo"}, "stage", Fate.REFUSED),
    ({"do_train": None}, "do_train", Fate.REFUSED),
    ({"top.model_name": "Base"}, "top.model_name", Fate.REFUSED),
    ({"stage": "dpo", "dataset": "pairs", "pref_loss": "simpo"}, "pref_loss", Fate.REFUSED),
    ({"stage": "dpo"}, "dataset_info.json[tickets].ranking", Fate.REFUSED),
    ({"adapter_name_or_path": "saves/a,saves/b"}, "adapter_name_or_path", Fate.REFUSED),
    ({"adapter_name_or_path": "saves/a", "create_new_adapter": True}, "create_new_adapter", Fate.REFUSED),
    ({"dataset": "tickets,lost"}, "dataset", Fate.REFUSED),
    ({"dataset_dir": "elsewhere"}, "dataset", Fate.REFUSED),
    ({"dataset": "clips"}, "dataset_info.json[clips].columns.videos", Fate.REFUSED),
    ({"dataset": "swapped"}, "dataset_info.json[swapped].tags.user_tag", Fate.REFUSED),
    ({"dataset": "scoped"}, "dataset_info.json[scoped].ms_hub_url", Fate.REFUSED),
    ({"stage": "dpo", "dataset": "pairs", "adapter_name_or_path": "saves/a"}, "adapter_name_or_path", Fate.RESULT),
    ({"max_samples": 1000}, "max_samples", Fate.RESULT),
    ({"packing": True}, "packing", Fate.RESULT),
    ({"freeze_vision_tower": False}, "freeze_vision_tower", Fate.RESULT),
    ({"plot_loss": True}, "plot_loss", Fate.SPEED),
]


@pytest.mark.parametrize(("base", "changes", "key", "fate"), cases(AXOLOTL_FATES, FACTORY_FATES))
def test_a_key_that_is_not_carried_has_its_fate(base, changes, key, fate):
    assert imported(base, changes).ledger.entries[key].fate == fate


@pytest.mark.parametrize(
    ("base", "changes", "pods", "gpus", "size"),
    [
        (AXOLOTL, {"micro_batch_size": 2, "gradient_accumulation_steps": 3}, 2, 4, 48),
        (AXOLOTL, {"micro_batch_size": 2, "gradient_accumulation_steps": 3, "context_parallel_size": 2}, 1, 4, 12),
        (AXOLOTL, {"tensor_parallel_size": 4}, 1, 4, 4),
        (FACTORY, {"per_device_train_batch_size": 5, "gradient_accumulation_steps": 2}, 3, 0, 30),
    ],
)
def test_the_batch_is_counted_over_all_devices(base, changes, pods, gpus, size):
    spec = valid_spec(imported(base, changes, pods=pods, gpus=gpus))
    assert spec["training"]["batchSize"] == size
    assert (spec["distributed"]["pods"], spec["distributed"]["gpusPerPod"]) == (pods, gpus)


@pytest.mark.parametrize(
    ("base", "changes", "row_format"),
    [
        (AXOLOTL, {"base_model": "acme/base-AWQ", "output_dir": "out"} | rows(split="sft", name="en"), "chat"),
        (FACTORY, {"dataset": "scoped"}, "alpaca"),
        (FACTORY, {"dataset_dir": "elsewhere", "eval_dataset": "tickets"}, None),
    ],
)
def test_flags_overrule_the_config(base, changes, row_format):
    uris = {name: f"s3://corp/{name}" for name in ("model", "dataset", "output")}
    spec = valid_spec(imported(base, changes, **uris))
    assert {name: spec[name]["uri"] for name in uris} == uris
    assert (spec["dataset"].get("format"), spec["dataset"].keys() & {"split", "config"}) == (row_format, set())


@pytest.mark.parametrize(
    ("base", "changes", "text"),
    [
        (AXOLOTL, {"chat_template": "chatml"}, "<|im_start|>user\n a<|im_end|>\n<|im_start|>assistant\n"),
        (FACTORY, {"template": "default"}, "Human:  a</s>\nAssistant:"),
        (
            AXOLOTL,
            {"chat_template": "llama3"},
            "<s><|start_header_id|>user<|end_header_id|>\n\na<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
    ],
)
def test_a_named_template_is_written_out(base, changes, text):
    template = jinja2.Template(imported(base, changes).get("model.chatTemplate"))
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    assert template.render(messages=[{"role": "user", "content": " a"}], add_generation_prompt=True, **tokens) == text


def leaves(value, path=()):
    """Yields the path of each value that is no mapping and no list of mappings."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path


def entry_for(path, ledger):
    """Returns the name and the entry of a key, or of the nearest key above it that has one."""
    spelled = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    return (spelled, ledger.entries[spelled]) if spelled in ledger.entries else entry_for(path[:-1], ledger)


CONFIGS = [(case.values[0], case.values[1]) for case in cases(AXOLOTL_FIELDS, FACTORY_FIELDS)]


@pytest.mark.parametrize(("base", "changes"), CONFIGS)
def test_a_key_counts_as_carried_only_if_another_value_makes_a_difference(base, changes):
    config, before = merged(base, changes), imported(base, changes)
    for path in leaves(config):
        if entry_for(path, before.ledger)[1].fate != Fate.CARRIED:
            continue
        holder = altered = copy.deepcopy(config)
        for part in path[:-1]:
            holder = holder[part]
        value = holder[path[-1]]
        holder[path[-1]] = not value if isinstance(value, bool) else value + 7 if isinstance(value, int) else "0.375"
        after = imported(altered)
        assert (after.spec(), after.ledger.notes(), after.ledger.refusals()) != (
            before.spec(),
            before.ledger.notes(),
            [],
        ), path


KEYS = sorted(
    {part for tool in ("axolotl", "llama_factory") for key in key_tables.load(tool).fates for part in key.split(".")}
    | {part for base, changes in CONFIGS for path in leaves(base | changes) for part in path if isinstance(part, str)}
)
READ_KEYS = sorted({key for base, changes in CONFIGS for key in base | changes})
keys = st.sampled_from(READ_KEYS) | st.sampled_from(KEYS) | st.from_regex(r"[a-z_]{1,9}", fullmatch=True)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9) | st.sampled_from(["dpo", "steps"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(CONFIGS), st.dictionaries(keys, values, max_size=8))
def test_no_key_vanishes_whatever_its_value(case, changes):
    config = case[0] | case[1] | changes
    tool = tools.recognise(config_text.Document(case[0]))
    ledger = tools.translate(tool, config_text.Document(config), Overrides(), Files()).ledger
    assert config.keys() <= ledger.entries.keys()
    lines = [*ledger.refusals(), *(line for listed in ledger.notes().values() for line in listed)]
    assert all(line.isprintable() for line in lines)
    for name, entry in (entry_for(path, ledger) for path in leaves(config)):
        assert entry.fate == Fate.CARRIED or any(name in line.partition(": ")[0] for line in lines)


@pytest.mark.parametrize("tool", ["axolotl", "llama_factory"])
def test_the_tables_give_each_key_one_fate(tool):
    paths = [ROOT / "operator/qlorajob/importing" / folder / "keys.toml" for folder in ("", tool)]
    tables = [tomllib.loads(path.read_text()) for path in paths]
    neutral = {key for table in tables for key in table.pop("neutral")}
    listed = Counter(
        key for table in tables for kind in table.values() for each in kind for key in each["keys"].split()
    )
    assert [key for key, count in listed.items() if count > 1] == []
    assert neutral <= listed.keys()


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("\n\x85\u2028#:'\"😀"), min_size=1).filter(str.strip))
def test_text_stays_text_in_the_manifest(text):
    spec = {"model": {"chatTemplate": text, "chatTemplateArgs": {text: [text, {"on": 5e-5}], "no": {}}}}
    assert parse("\n".join(init._block(spec))) == [spec]


PLAIN = yaml.safe_dump(AXOLOTL)
SPELLINGS = {
    "json": json.dumps(AXOLOTL, indent="\t"),
    "card": f"---\nbase_model: acme/other\n---\n# Bot\n\n```yaml\n{PLAIN}```\n\n```sh\nserve\n```\n",
    "anchors": f"x-shared: &shared {{lora_r: 32}}\n<<: *shared\n{PLAIN.replace('lora_r: 32', '')}",
    "repeated": f"lora_r: 4\n{PLAIN}",
    "nulls": f"---\n{PLAIN}lora_dropout:\nwarmup_steps: None\nspecial_tokens:\nfsdp: []\n",
    "quoted": PLAIN.replace("32", "'32'").replace("16", "16.0").replace("true", "'yes'"),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_gives_the_same_job(text):
    document = config_text.parse(text)
    draft = tools.translate(tools.recognise(document), document, Overrides(), Files())
    assert valid_spec(draft) == imported(AXOLOTL).spec()
    assert any("set twice" in check for check in draft.ledger.checks) == (text == SPELLINGS["repeated"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("base_model: a\n\tlora_r: 1", "line 2"),
        ("base_model:\xa0a\nlora_r: 1", "no-break"),
        ("base_model: &a [*a]", "nests them"),
        (f"{PLAIN}---\n{PLAIN}", "2 documents"),
        (f"```\n{PLAIN}```\n```\n{PLAIN}```\n", "2 configs"),
        ("", "no settings"),
    ],
)
def test_what_is_not_one_config_is_refused(text, words):
    with pytest.raises(config_text.ConfigError, match=words):
        config_text.parse(text)


def test_the_command_prints_the_notes_twice_the_gravest_first_and_no_secret(tmp_path):
    secrets = {
        **dict.fromkeys(("hub_token", "comet_api_key", "my_key", "resume_from_checkpoint", "wandb_project"), TOKEN),
        "wandb_api_key": "0123abcd",
        "use_mlflow": True,
        "mlflow_tracking_uri": "https://me:0123abcd@mlflow.example.com",
        **rows(path="https://me:0123abcd@data.example.com/rows.jsonl?sig=0123abcd"),
    }
    config = AXOLOTL | secrets | {"flash_attention": True, "a\nkind: Pod\u2028b": 1, "deepspeed": "/far/ds.json"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config), "utf-16")
    (tmp_path / "ds.json").write_text(json.dumps(ZERO3))
    done = cli("import", tmp_path / "config.yaml", "bot", "--gpus", "4", check=True)
    (job,) = parse(done.stdout)
    assert (job["kind"], job["spec"]["output"]["uri"]) == ("QLoraJob", "pvc://training/bot")
    assert job["spec"]["dataset"]["uri"] == "https://data.example.com/rows.jsonl"
    assert job["spec"]["distributed"] == {"pods": 1, "gpusPerPod": 4, "strategy": "zero3", "offload": "all"}
    assert [line[2:] for line in done.stdout.splitlines() if line[0] == "#"] == done.stderr.splitlines()
    assert done.stderr.index("Changes the result") < done.stderr.index("Unknown") < done.stderr.index("Changes only")
    assert TOKEN not in done.stdout
    assert "0123abcd" not in done.stdout


def test_a_file_that_is_no_template_stays_out_of_the_job():
    draft = imported(AXOLOTL, {"chat_template_jinja": "token"})
    assert (draft.ledger.keys(Fate.REFUSED), draft.get("model.chatTemplate")) == (["chat_template_jinja"], None)


def test_the_command_refuses_with_every_reason_and_no_manifest():
    done = cli("import", "-", input=yaml.safe_dump(AXOLOTL | {"adapter": None, "rl": "grpo"}))
    assert (done.returncode, done.stdout) == (1, "")
    assert "rl = grpo: " in done.stderr
    assert "adapter: This is a full fine-tuning" in done.stderr


def test_flags_overrule_an_accelerate_configs_machines():
    config = "distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 8\n"
    spec = parse(cli("import", "-", "--pods", "3", input=config, check=True).stdout)[0]["spec"]
    assert (spec["distributed"]["pods"], spec["distributed"]["gpusPerPod"], spec["training"]["batchSize"]) == (3, 4, 12)


def test_only_a_flag_that_is_given_overrules_the_config():
    done = cli("import", "-", "--dataset", "pvc://training/data.jsonl", input=PLAIN, check=True)
    spec = parse(done.stdout)[0]["spec"]
    assert (spec["model"]["uri"], spec["dataset"]["uri"]) == ("hf://acme/base", "pvc://training/data.jsonl")
