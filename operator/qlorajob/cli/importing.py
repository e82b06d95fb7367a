"""`qlorajob import` turns an accelerate config into a manifest."""

import sys
from pathlib import Path

from qlorajob.cli import init
from qlorajob.cli.errors import UsageError
from qlorajob.cli.files import read_text
from qlorajob.planning import accelerate_config


def main(config_file: str, job: init.NewJob) -> int:
    settings = _accelerate_settings(config_file)
    if "distributed_type" not in settings:
        raise UsageError(f"{config_file} is not an accelerate config: it has no distributed_type")
    if name := settings.pop("deepspeed_config_file", None):
        # The path often belongs to another machine, so a file of that name beside the config counts too.
        beside = Path(config_file).parent / Path(str(name)).name
        found = name if Path(str(name)).exists() or not beside.exists() else beside
        settings |= _deepspeed_settings(str(found))
    translation = accelerate_config.translate(settings)
    for note in translation.notes:
        print(f"qlorajob: {note}", file=sys.stderr)
    return init.write(job, translation.training, translation.distributed, translation.notes)


def _accelerate_settings(name: str) -> accelerate_config.Settings:
    text = read_text(name)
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
