"""Recognises which tool a config is for, and translates it."""

from collections.abc import Callable
from dataclasses import dataclass

from qlorajob.importing import key_tables
from qlorajob.importing.axolotl import job as axolotl
from qlorajob.importing.config_text import Document
from qlorajob.importing.draft import Draft, NamedFiles, Overrides
from qlorajob.importing.llama_factory import job as llama_factory
from qlorajob.importing.section import Section


@dataclass(frozen=True)
class Tool:
    """A fine-tuning tool whose configs can be imported."""

    name: str
    package: str
    own_keys: tuple[str, ...]
    """A config is taken for the tool of whose own keys it has the most."""
    carry: Callable[[Section, Draft], None]


_TOOLS = (
    Tool("Axolotl", "axolotl", ("base_model", "datasets", "sequence_len", "adapter", "num_epochs"), axolotl.carry),
    Tool(
        "LLaMA-Factory",
        "llama_factory",
        ("model_name_or_path", "finetuning_type", "stage", "cutoff_len", "lora_rank", *llama_factory.OTHER_LAYOUTS),
        llama_factory.carry,
    ),
)


def recognise(document: Document) -> Tool | None:
    """Return the config's tool, or None if it is accelerate's or nobody's."""
    if "distributed_type" in document.values and not document.values.keys() & {"base_model", "model_name_or_path"}:
        return None

    def score(tool: Tool) -> int:
        return len(document.values.keys() & set(tool.own_keys))

    likeliest = max(_TOOLS, key=score)
    return likeliest if score(likeliest) else None


def translate(tool: Tool, document: Document, overrides: Overrides, files: NamedFiles) -> Draft:
    """Return the job that a config describes. It must not be used if its ledger has refusals."""
    draft = Draft(tool.name, overrides, files)
    config = Section(document.values, draft.ledger)
    tool.carry(config, draft)
    key_tables.load(tool.package).settle_rest(config)
    for key in document.repeated:
        draft.ledger.check(f"{key} is set twice, and its last value is used.")
    return draft
