"""`qlorajob generate` answers prompts with a finished adapter, beside the base model's answers."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qlorajob.api import names
from qlorajob.api.generation import Answer, AnswerPair, Questions
from qlorajob.api.plan import Plan
from qlorajob.api.report import Report
from qlorajob.cli import volumes
from qlorajob.cli.errors import UsageError
from qlorajob.client import InvalidJob, outputs, read_report
from qlorajob.local import machine
from qlorajob.planning import edits, resolve
from qlorajob.planning.validation import validate
from qlorajob.reporting import wording

_INSIDE_AN_OUTPUT = re.compile(r"(?<![^/])(report\.json|adapter/?)$")
_IN_A_POD = re.compile(r"/mnt/pvc/([^/]+)(.*)")


@dataclass(frozen=True)
class GenerateFlags:
    """The command's argument and flags."""

    output: str
    prompts: Sequence[str]
    system: str | None
    max_tokens: int
    model: str | None
    trust_remote_code: bool
    volumes: Sequence[str]
    output_format: str


def main(flags: GenerateFlags) -> int:
    if not all(prompt.strip() for prompt in flags.prompts):
        raise UsageError("--prompt needs some text")
    try:
        plan = plan_for(flags, volumes.folders(flags.volumes))
        machine.require_packages(["torch", "transformers", "peft", "bitsandbytes"])
    except machine.CannotRunHere as error:
        raise UsageError(str(error).replace("spec.model.uri", "the base model")) from error
    questions = Questions(plan=plan, prompts=list(flags.prompts), system=flags.system, max_tokens=flags.max_tokens)
    # The model is loaded in its own process, because this package never imports the training stack.
    command, environment = [sys.executable, "-m", "qlorajob_trainer.generate"], {"HF_HUB_DISABLE_TELEMETRY": "1"}
    sent = json.dumps(questions.model_dump(mode="json")).encode()
    done = subprocess.run(command, input=sent, stdout=subprocess.PIPE, env=environment | dict(os.environ))
    if done.returncode:
        return done.returncode if done.returncode > 0 else 128 - done.returncode
    pairs = [AnswerPair.model_validate_json(line) for line in done.stdout.splitlines()]
    as_json = flags.output_format == "json"
    print(json.dumps([pair.to_wire() for pair in pairs], indent=2) if as_json else "\n\n".join(map(_described, pairs)))
    return 0


def plan_for(flags: GenerateFlags, folders: Mapping[str, Path]) -> Plan:
    """Describe the base model and the adapter as those of a job that would go on from the output."""
    output = _INSIDE_AN_OUTPUT.sub("", flags.output) or "."
    report = read_report(output, folders)
    settings = {
        **dict.fromkeys(("dataset.uri", "output.uri"), "file:///unused"),
        "model.uri": _given_model(flags.model) if flags.model else _trained_model(report),
        "model.trustRemoteCode": flags.trust_remote_code,
        "model.chatTemplateArgs": report.settings.get("model.chatTemplateArgs"),
        "quantization.bits": report.bits,
        **{path: value for path, value in report.settings.items() if path.startswith("quantization.")},
    }
    job = edits.changed({"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "any"}}, settings)
    try:
        spec = validate(job).spec
    except InvalidJob as invalid:
        raise UsageError(str(invalid.findings[0]).replace("spec.model.uri:", "--model")) from invalid
    plan = resolve.plan(spec, machine.locations(spec, folders, ["model.uri"]))
    assert plan
    return plan.model_copy(update={"adapter": outputs.place_of(output, folders)})


def _given_model(model: str) -> str:
    return f"file://{Path(model).absolute()}" if "://" not in model and Path(model).is_dir() else model


def _trained_model(report: Report) -> str:
    """Return the URI of the report's base model. A pod knows a claim by its mount."""
    if report.model_revision:
        return f"hf://{report.model}@{report.model_revision}"
    if "://" in report.model:
        return report.model
    if Path(report.model).is_dir():
        return f"file://{report.model}"
    if mounted := _IN_A_POD.fullmatch(report.model):
        return f"pvc://{mounted[1]}{mounted[2]}"
    raise UsageError(f"the base model was in {report.model}, which this machine does not have: name it with --model")


def _described(pair: AnswerPair) -> str:
    def block(title: str, answer: Answer) -> str:
        return f"--- {title}{', cut off' * answer.is_cut}\n{answer.text.strip()}"

    parts = (f"=== {pair.prompt}", block("base model", pair.base), block("with the adapter", pair.adapter))
    return wording.visible("\n".join(parts))
