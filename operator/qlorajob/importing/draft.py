"""Holds a job while it is put together from a config."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from qlorajob.importing.ledger import Ledger

_SECTIONS = "model dataset output quantization lora objective evaluation training distributed pod"


class NamedFiles(Protocol):
    """The files that a config names. The caller looks for them, so this package does no I/O."""

    def exists(self, path: str) -> bool: ...

    def read(self, path: str) -> tuple[str, str] | None:
        """Return where the file was found and its text, or None if there is no such file."""


@dataclass(frozen=True)
class Overrides:
    """What the user says beside the config. Each URI that is set overrules the config's."""

    model: str | None = None
    dataset: str | None = None
    output: str | None = None
    pods: int | None = None
    gpus: int | None = None


@dataclass
class Draft:
    """The fields of a job so far, by paths such as `training.batchSize`, and the ledger of the config's keys."""

    tool: str
    overrides: Overrides
    files: NamedFiles
    ledger: Ledger = field(default_factory=Ledger)
    fields: dict[str, Any] = field(default_factory=dict)

    def set(self, section: str, **values: Any) -> None:
        """Set fields of a section. One that is None or an empty list stays unset."""
        self.fields |= {f"{section}.{name}": value for name, value in values.items() if value not in (None, [])}

    def get(self, path: str) -> Any:
        return self.fields.get(path)

    def extend(self, path: str, items: list[Any]) -> None:
        """Add to a list those items that it lacks."""
        for item in items:
            if item not in self.fields.setdefault(path, []):
                self.fields[path].append(item)

    @property
    def objective(self) -> str:
        return str(self.get("objective.type") or "sft")

    def spec(self) -> dict[str, Any]:
        sections: dict[str, dict[str, Any]] = {name: {} for name in _SECTIONS.split()}
        for path, value in self.fields.items():
            section, name = path.split(".")
            sections[section][name] = value
        return {name: values for name, values in sections.items() if values}
