"""`qlorajob import` turns a config of Axolotl, LLaMA-Factory or accelerate into a manifest."""

import dataclasses
import os
import sys
import textwrap
from pathlib import Path

from qlorajob.cli import init
from qlorajob.cli.errors import UsageError
from qlorajob.cli.files import read_text
from qlorajob.importing import accelerate_config, config_text, tools
from qlorajob.importing.draft import Draft, Overrides

_NOTE_WIDTH = 118


@dataclasses.dataclass(frozen=True)
class FilesNearConfig:
    """Finds the files that a config names, whose paths start in a folder that the config does not name."""

    folder: Path

    def exists(self, path: str) -> bool:
        return any(map(os.path.exists, (Path(path), self.folder / path)))

    def read(self, path: str) -> tuple[str, str] | None:
        """Look from the working folder, beside the config, and then from each folder above the config."""
        starts = (self.folder, *self.folder.absolute().parents)
        candidates = [Path(path), self.folder / path, self.folder / Path(path).name, *(each / path for each in starts)]
        found = next(filter(os.path.isfile, candidates), None)
        return (str(found), read_text(str(found))) if found else None


def main(config_file: str, job: init.NewJob, overrides: Overrides) -> int:
    """`job` has the name, and the URIs for an accelerate config, which names none."""
    text = read_text(config_file)
    try:
        document = config_text.parse(text)
    except config_text.ConfigError as error:
        if "distributed_type" not in text:  # accelerate's config is also read once it has lost its layout
            raise UsageError(f"{config_file} {error}") from error
        document = config_text.Document()
    if not (tool := tools.recognise(document)):
        return _import_accelerate(config_file, text, job, overrides)
    draft = tools.translate(tool, document, overrides, FilesNearConfig(Path(config_file).parent))
    if refusals := draft.ledger.refusals():
        print(f"qlorajob: {config_file} cannot be imported:", *_listed(refusals), sep="\n", file=sys.stderr)
        return 1
    notes = _notes(draft)
    print(*notes, sep="\n", file=sys.stderr)
    return init.write_spec(job.name, draft.spec(), notes)


def _notes(draft: Draft) -> list[str]:
    lines = [f"Imported from {draft.tool}. Each key that is not named here is carried over."]
    for heading, notes in draft.ledger.notes().items():
        lines += ["", f"{heading}:", *_listed(notes)]
    return lines


def _listed(notes: list[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_NOTE_WIDTH, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return [line for note in notes for line in wrapper.wrap(note)]


def _import_accelerate(config_file: str, text: str, job: init.NewJob, overrides: Overrides) -> int:
    settings = _accelerate_settings(config_file, text)
    if "distributed_type" not in settings:
        raise UsageError(
            f"{config_file} is not an accelerate config: it has no distributed_type. "
            "Nor has it Axolotl's base_model or LLaMA-Factory's model_name_or_path"
        )
    if path := settings.pop("deepspeed_config_file", None):
        # The path often belongs to another machine, so a file of that name beside the config counts too.
        beside = Path(config_file).parent / Path(str(path)).name
        found = path if Path(str(path)).exists() or not beside.exists() else beside
        settings |= _deepspeed_settings(str(found))
    translation = accelerate_config.translate(settings, overrides.pods, overrides.gpus)
    for note in translation.notes:
        print(f"qlorajob: {note}", file=sys.stderr)
    return init.write(job, translation.training, translation.distributed, translation.notes)


def _accelerate_settings(name: str, text: str) -> accelerate_config.Settings:
    try:
        return accelerate_config.parse(text)
    except ValueError:
        if settings := accelerate_config.parse_pasted(text):
            found = ", ".join(settings)
            print(f"qlorajob: {name} is not a YAML config; only these were read: {found}", file=sys.stderr)
        return settings


def _deepspeed_settings(name: str) -> accelerate_config.Settings:
    try:
        return accelerate_config.parse(read_text(name))
    except ValueError as error:
        raise UsageError(f"{name} is not a DeepSpeed config in JSON: {error}") from error
