"""Puts a config's datasets together as `spec.dataset`."""

from typing import Any

from qlorajob.api.roles import ROLES
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section

Source = dict[str, Any]
"""The fields of one source, as a manifest spells them."""

OVERRULED = "--dataset overrules it."
ALL_ROWS = "All rows are trained on. To train on a part, save it as a file of its own."
UNREAD_ROLES = "The trainer reads the roles system, user, human, assistant, gpt and tool. Rename yours in the data."
_MESSAGE_KEYS = {"role": ("role", "from"), "content": ("content", "value")}
_MOST_SOURCES = 17
USUAL_FRACTION, _LARGEST_FRACTION = 0.05, 0.5


def rows(row_format: str, ignore: list[str] | None = None, **columns: str | None) -> Source:
    """Describe a source's rows. Columns with the usual names need no mention, and one that is read is not ignored."""
    named = {column: name for column, name in columns.items() if name and name != column}
    ignored = [name for name in ignore or () if name not in columns.values()]
    return {key: value for key, value in (("format", row_format), ("columns", named), ("ignore", ignored)) if value}


def instructions(
    instruction: str, given: str | None, output: str | None, ignore: list[str], **columns: str | None
) -> Source:
    """Describe rows with Alpaca's parts. Without an input they are prompts, so no column is taken for one."""
    if given and given != instruction:
        return rows("alpaca", ignore, instruction=instruction, input=given, output=output, **columns)
    return rows("promptCompletion", ignore, prompt=instruction, completion=output, **columns)


def require_role(section: Section, key: str, role: str, spellings: list[str]) -> None:
    """Refuse spellings of a role that the trainer would not read as that role."""
    if any(ROLES.get(spelling.strip().lower()) != role for spelling in spellings):
        section.refuse(key, UNREAD_ROLES)


def require_message_key(section: Section, key: str, part: str) -> None:
    if section.word(key) not in (None, *_MESSAGE_KEYS[part]):
        section.refuse(key, "The trainer reads messages as role and content, or from and value. Rename the keys.")


def carry(config: Section, key: str, sources: list[Source], draft: Draft) -> None:
    """Set the sources to train on. `--dataset` replaces them all, and keeps their format if they share one."""
    if uri := draft.overrides.dataset:
        agree = sources and all(source == sources[0] for source in sources)
        sources = [{"uri": uri} | (sources[0] if agree else {})]
        if not agree and config.has(key):
            draft.ledger.check("The format of --dataset is detected. Set dataset.columns if its names are unusual.")
    elif not config.is_on(key):
        config.refuse(key, "The config names no dataset. Give one with --dataset.")
    elif len(sources) > _MOST_SOURCES:
        config.refuse(key, f"A job takes up to {_MOST_SOURCES} sources. Put files of one format in a folder.")
    if sources:
        draft.set("dataset", **sources[0], mix=sources[1:])


def carry_held_out(config: Section, draft: Draft, sets_key: str, sets: list[Source], size_key: str) -> None:
    """Set the held-out rows. Unlike a job, the tools hold out none by default."""
    if sets:
        draft.set("dataset", eval=sets[0])
        config.leave(size_key, why=f"{sets_key} overrules it.")
        if sets[1:]:
            config.changes(sets_key, "Only the first is evaluated, and decides on the best step.")
        return
    size = config.number(size_key) or 0
    if size >= 1:
        size = USUAL_FRACTION
        config.changes(size_key, "A job holds out a share, here 5%. Set evalFraction to this number over the rows'.")
    elif size > _LARGEST_FRACTION:
        size = _LARGEST_FRACTION
        config.changes(size_key, "A job holds out half of the rows at most.")
    draft.set("dataset", evalFraction=size)
