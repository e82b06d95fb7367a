"""Fills the folder gguf/ from a model that has the adapter loaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qlorajob_trainer.export import checks
from qlorajob_trainer.export.gguf import modelfile
from qlorajob_trainer.export.gguf.adapter_file import GgufAdapter
from qlorajob_trainer.preflight import gguf_layout
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.storage.output import GGUF_FILE, RESULTS


def write(setup: Setup, adapted: Any, stop_tokens: Sequence[int], folder: Path) -> list[str]:
    """Write both files, and return the warnings about them. Fail if the adapter does not read back as it was."""
    converted = GgufAdapter(adapted, layout := gguf_layout.of(adapted, setup.base))
    converted.write(folder / GGUF_FILE)
    with checks.blaming("gguf"):
        converted.require_in(folder / GGUF_FILE)
    is_plain_text = all(example.supervised[1:].all() for example in checks.sample_of(setup.data))
    for_ollama = modelfile.of(setup.plan, setup.base, layout.architecture, stop_tokens, is_plain_text)
    (folder / RESULTS["gguf"]).write_text(for_ollama.text, encoding="utf-8")
    return for_ollama.warnings
