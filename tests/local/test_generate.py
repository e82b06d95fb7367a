"""`qlorajob generate` must give the answers that the trainer itself gave, which it computes in another way."""

import json
import shutil

import pytest

from qlorajob.api.generation import Questions
from qlorajob.cli import generate as command
from qlorajob.cli.errors import UsageError
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import generate
from qlorajob_trainer.evaluation import samples
from tests.support import attempts, jobs, models

attempt = attempts.attempt

PROMPTS, TOKENS = ["Where is my <order>?", "Say <end> twice."], 10
LEARNS = {"training": attempts.SHORT["training"] | {"learningRate": 0.03}, "evaluation": {"prompts": PROMPTS}}
TEMPLATE = "{% for m in messages %}{{ mood }} {{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}{{ mood }} assistant: {% endif %}"


@pytest.fixture(scope="module")
def sure_model(tmp_path_factory):
    return models.write_tiny_model(tmp_path_factory.mktemp("sure"), initializer_range=0.2)


@pytest.fixture(autouse=True)
def short_answers(monkeypatch):
    monkeypatch.setattr(samples, "MOST_ANSWER_TOKENS", TOKENS)


def answers(output, scratch, model=None, system=None, volumes=()):
    flags = command.GenerateFlags(str(output), PROMPTS, system, TOKENS, model, False, (), "json")
    questions = Questions(
        plan=command.plan_for(flags, dict(volumes)), prompts=PROMPTS, system=system, max_tokens=TOKENS
    )
    shutil.rmtree(scratch / "generate", ignore_errors=True)
    pairs = generate.answers(questions, scratch / "generate")
    return [{"prompt": each.prompt, "before": each.base.text, "after": each.adapter.text} for each in pairs]


@pytest.mark.parametrize(
    "spec",
    [
        {"quantization": {"type": "fp4"}, "model": {"chatTemplate": TEMPLATE, "chatTemplateArgs": {"mood": "calm"}}},
        {"quantization": {"bits": 16}, "lora": {"dora": True, "modulesToSave": ["lm_head"]}},
    ],
)
def test_the_answers_are_the_reports(attempt, sure_model, tmp_path, spec):
    attempt(**jobs.merged(LEARNS | {"model": {"uri": f"file://{sure_model}"}}, spec))
    expected = jobs.report_in(tmp_path / "out")["samples"]
    assert all(each["before"] != each["after"] for each in expected)
    assert answers(tmp_path / "out/adapter", tmp_path) == expected
    assert answers(tmp_path / "out", tmp_path, system="Be brief.") != expected


def test_an_encoder_decoder_answers_too(attempt, tiny_t5, tmp_path):
    attempt(**LEARNS, model={"uri": f"file://{tiny_t5}"})
    assert answers(tmp_path / "out", tmp_path) == jobs.report_in(tmp_path / "out")["samples"]


def test_only_the_adapter_knows_its_added_tokens(attempt, sure_model, tmp_path):
    attempt(**LEARNS, model={"uri": f"file://{sure_model}"}, output={"uri": f"file://{tmp_path}/plain"})
    attempt(**LEARNS, model={"uri": f"file://{sure_model}", "addTokens": ["<order>"]})
    plain, added = (jobs.report_in(tmp_path / each)["samples"] for each in ("plain", "out"))
    expected = [ours | {"before": base["before"]} for base, ours in zip(plain, added, strict=True)]
    assert answers(tmp_path / "out", tmp_path) == expected


def test_a_moved_model_is_found_by_its_claim_or_its_flag_and_another_is_refused(
    attempt, sure_model, tiny_model, tmp_path
):
    attempt(**LEARNS, model={"uri": f"file://{shutil.copytree(sure_model, tmp_path / 'gone')}"})
    shutil.rmtree(tmp_path / "gone")
    report = jobs.report_in(output := tmp_path / "out")
    with pytest.raises(UsageError, match="name it with --model"):
        answers(output, tmp_path)
    with pytest.raises(Diagnosed, match="whose weights were not those"):
        answers(output, tmp_path, model=str(tiny_model))
    (output / "report.json").write_text(json.dumps(report | {"model": f"/mnt/pvc/models/{sure_model.name}"}))
    volumes = {"models": sure_model.parent, "results": tmp_path}
    assert answers("pvc://results/out", tmp_path, volumes=volumes) == report["samples"]


def test_the_command_answers_with_a_released_output_and_escapes_control_characters():
    released = jobs.ROOT / "tests/support/released/training"
    flags = ("--prompt=a\x1b[2J $(b)", "--max-tokens=4", f"--volume=in={released / 'in'}")
    done = jobs.cli("generate", released / "out/output", *flags)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.split("\n") if line.startswith(("=== ", "--- "))] == [
        "=== a\\x1b[2J $(b)",
        "--- base model, cut off",
        "--- with the adapter, cut off",
    ]
