"""Carries the base model, the starting adapter and the output, which both tools name in the same way."""

import re

from qlorajob.importing import places
from qlorajob.importing.draft import Draft
from qlorajob.importing.ledger import Fate
from qlorajob.importing.section import Section

PREQUANTISED = "The trainer cannot read GPTQ, AWQ, AQLM or NVFP4 weights. Name the unquantised model with --model."
_PREQUANTISED_NAME = re.compile(r"(?i)(?<![a-z])(gptq|awq|aqlm|nvfp4)(?![a-z])[^/]*/?$")


def carry_model(config: Section, draft: Draft, key: str, *revision_keys: str) -> None:
    if draft.overrides.model:
        config.leave(key, *revision_keys, why="--model overrules it.")
        draft.set("model", uri=draft.overrides.model)
    elif name := config.text(key):
        draft.set("model", uri=places.of_model(config, key, name, draft, config.text(*revision_keys)))
        if not draft.get("model.uri").startswith("hf:"):
            config.leave(*revision_keys, why="Only a model on the hub has a revision.")
        if _PREQUANTISED_NAME.search(name):
            config.refuse(key, PREQUANTISED)
    else:
        config.refuse(key, "The config names no model. Give one with --model.")
    if config.flag("trust_remote_code"):
        draft.set("model", trustRemoteCode=True)
        draft.ledger.check("trustRemoteCode runs the Python code in the model's repository. Most models need none.")


def carry_adapter(config: Section, draft: Draft, key: str, uri: str, shape_keys: tuple[str, ...]) -> None:
    """Go on from an adapter. As in the tools, its own shape then overrules the config's."""
    draft.set("model", adapter=uri)
    config.leave(*shape_keys, why="The starting adapter's own shape applies.")
    draft.ledger.check(f"{draft.tool} takes the dropout from the starting adapter. See that lora.dropout is the same.")
    if draft.objective in ("dpo", "kto"):
        config.changes(
            key,
            f"The reference policy is the base model with this adapter, where {draft.tool} may turn the adapter off.",
        )


def carry_output(config: Section, draft: Draft) -> None:
    if draft.overrides.output:
        config.leave("output_dir", why="--output overrules it.")
        draft.set("output", uri=draft.overrides.output)
    elif folder := config.text("output_dir"):
        if (uri := places.of_path(config, "output_dir", folder, draft)) == draft.get("model.adapter"):
            uri += "-continued"
            config.settle("output_dir", Fate.SPEED, "The output has a new folder, so the starting adapter is kept.")
        draft.set("output", uri=uri)


def carry_publishing(draft: Draft, repository: str, is_private: bool) -> None:
    draft.set("output", publish=[{"uri": f"hf://{repository}", "private": is_private}])
    draft.ledger.check("Publishing needs a token that may write. Put it in a Secret, and name that in tokenSecret.")
