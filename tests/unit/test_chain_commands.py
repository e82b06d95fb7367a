"""The commands, given a file with several jobs."""

import json
import signal
import subprocess
import types

import pytest
import yaml

from qlorajob.api.manifest import documents
from qlorajob.cli import data, run
from qlorajob.cli.commands import qlorajob
from qlorajob.cli.errors import UsageError
from qlorajob.local import runner
from qlorajob.planning.findings import InvalidJob
from tests.support import logs
from tests.support.jobs import manifest, merged
from tests.support.lifecycle import COMPLETE, ended

CONFIG = {"hidden_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 100}


def job(name, after=None, **spec):
    model = {"uri": "pvc://demo/base", "adapter": after and f"pvc://demo/{after}/adapter"}
    base = {"model": model, "output": {"uri": f"pvc://demo/{name}"}, "distributed": {"gpusPerPod": 0}}
    base["failurePolicy"] = {"maxRetries": 0}
    return manifest(name, **merged(base, spec))


@pytest.fixture
def command(tmp_path, capsys):
    """Calls a command on a file of jobs, with `tmp_path` as the claim, and returns its exit code and its output."""
    (tmp_path / "base").mkdir()
    (tmp_path / "base/config.json").write_text(json.dumps(CONFIG))

    def call(name, jobs, *flags):
        (file := tmp_path / "jobs.yaml").write_text(yaml.safe_dump_all(jobs))
        volume = [f"--volume=demo={tmp_path}"] * (name in ("run", "plan", "data"))
        memory = ["--gpu-memory=24Gi"] * (name == "plan")
        code = qlorajob.main([name, str(file), *volume, *memory, *flags], standalone_mode=False)
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def launched(monkeypatch):
    """The pods that `run` starts. Each ends at once: it fails if it is named bad, and is interrupted if slow."""
    names, handlers = [], {}

    def process_pod(name, index, *_):
        names.append(name)
        if name.startswith("slow"):
            handlers[signal.SIGINT]()
        pod = ended(index, logs.crashed("KeyError: 'a'")) if name.startswith("bad") else ended(index, COMPLETE, code=0)
        return types.SimpleNamespace(name=pod.name, observe=lambda _: pod, new_output=list)

    monkeypatch.setattr(runner, "ProcessPod", process_pod)
    monkeypatch.setattr(run, "TICK_SECONDS", 0)
    monkeypatch.setattr(run, "signal", types.SimpleNamespace(**vars(signal) | {"signal": handlers.__setitem__}))
    return names


def test_validate_finds_a_cycle_among_the_files_jobs(command):
    code, out, _ = command("validate", [job("a", "b"), job("b", "a"), job("c"), {"kind": "QLoraJob", "spec": 1}])
    assert code == 1
    assert out.splitlines()[0].endswith("none of its jobs can start: a waits for b, which waits for a")
    assert (out.splitlines()[1].startswith("b: spec.model.adapter"), out.splitlines()[2]) == (True, "c: valid")


def test_run_takes_the_jobs_in_the_order_that_they_need(command, launched):
    code, out, _ = command("run", [job("kto", "dpo"), job("dpo", "sft"), job("sft")])
    assert (code, launched) == (0, ["sft-1-0", "dpo-1-0", "kto-1-0"])
    assert out.splitlines()[::2] == ["== sft ==", "== dpo ==", "== kto =="]


def test_run_stops_only_the_jobs_that_start_from_a_failed_one(command, launched):
    code, out, _ = command("run", [job("bad"), job("dpo", "bad"), job("kto", "dpo"), job("other")], "-o", "json")
    assert (code, launched) == (1, ["bad-1-0", "other-1-0"])
    reasons = {name: status.get("reason") for name, status in json.loads(out).items()}
    assert reasons == {"bad": "LibraryError", "other": None, "dpo": "UpstreamFailed", "kto": "UpstreamFailed"}


def test_run_starts_no_further_job_once_it_is_interrupted(command, launched):
    assert (command("run", [job("slow"), job("other")])[0], launched) == (1, ["slow-1-0"])


def test_run_of_one_job_prints_its_status_alone(command, launched):
    code, out, err = command("run", [job("dpo", "elsewhere")], "-o", "json")
    assert (code, json.loads(out)["phase"], "==" in err, launched) == (0, "Succeeded", False, ["dpo-1-0"])


@pytest.mark.parametrize(
    ("last", "error", "words"),
    [
        (
            job("dpo", "sft", dataset={"eval": {"uri": "pvc://test/rows"}}),
            UsageError,
            "dpo: spec.dataset.eval.uri needs",
        ),
        (job("dpo", "sft", objective={"beta": 1}), InvalidJob, "dpo: spec.objective.beta"),
        (job("sft"), UsageError, "two of the jobs have the name sft"),
    ],
)
def test_run_finds_a_mistake_in_the_last_job_before_it_starts_the_first(command, launched, last, error, words):
    with pytest.raises(error, match=words):
        command("run", [job("sft"), last])
    assert launched == []


@pytest.mark.long
def test_run_hands_a_real_scripts_output_to_the_next(command, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "signal", types.SimpleNamespace(**vars(signal) | {"signal": lambda *_: None}))
    (tmp_path / "step.py").write_text(
        "import os, pathlib\n"
        "start, output = os.environ.get('QLORAJOB_ADAPTER'), pathlib.Path(os.environ['QLORAJOB_OUTPUT'])\n"
        "output.mkdir()\n"
        "(output / 'adapter').write_text((pathlib.Path(start).read_text() if start else '') + output.name)\n"
    )
    script = {"uri": "pvc://demo/step.py"}
    assert command("run", [job("dpo", "sft", script=script), job("sft", script=script)])[0] == 0
    assert (tmp_path / "dpo/adapter").read_text() == "sftdpo"


def adapter_sizes(out):
    return [line.rpartition("the adapter has ")[2] for line in out.splitlines() if "and the adapter has" in line]


def test_plan_takes_the_shape_from_the_job_that_writes_the_adapter(command):
    small = {"rank": 4, "targetModules": ["q_proj"]}
    jobs = [job("sft", lora=small), job("dpo", "sft", objective={"type": "dpo"}), job("kto", "dpo"), job("own")]
    code, out, _ = command("plan", jobs)
    *inherited, default = adapter_sizes(out)
    assert (code, len(inherited), len(set(inherited)), default in inherited) == (0, 3, 1, False)
    _, sft, dpo, *_ = out.split("== ")
    assert "rank 4 on q_proj, according to the job sft" in dpo
    assert ("pair" in sft, "both sequences of every pair" in dpo) == (False, True)


@pytest.mark.parametrize(
    ("config", "words", "like"),
    [
        (
            {"r": 4, "target_modules": ["model.layers.0.self_attn.q_proj"]},
            "rank 4 on q_proj",
            {"rank": 4, "targetModules": ["q_proj"]},
        ),
        ({"r": 8, "target_modules": ".*proj"}, "rank 8 on all-linear", {"rank": 8}),
        ({"r": "many"}, "unusable value, 'many'", {}),
        ({"peft_type": "IA3"}, "not that of a LoRA adapter", {}),
        (None, "shape is unknown: cannot read", {}),
    ],
)
def test_plan_reads_an_adapters_config(command, tmp_path, config, words, like):
    (tmp_path / "sft/adapter").mkdir(parents=True)
    if config:
        (tmp_path / "sft/adapter/adapter_config.json").write_text(json.dumps(config))
    code, out, _ = command("plan", [job("dpo", model={"adapter": "pvc://demo/sft"}), job("like", lora=like)])
    assert (code, words in out, len(adapter_sizes(out)), len(set(adapter_sizes(out)))) == (0, True, 2, 1)


def test_plan_goes_on_after_an_error_and_stands_in_for_a_merged_model(command):
    script, merged_model = {"uri": "pvc://demo/a.py"}, {"uri": "pvc://demo/sft/merged"}
    code, out, err = command("plan", [job("own", script=script), job("sft"), job("more", model=merged_model)])
    assert (code, err.startswith("qlorajob: own: a job with spec.script"), len(adapter_sizes(out))) == (2, True, 2)
    assert "so pvc://demo/base stands in for it" in out


def test_data_leaves_out_an_adapter_until_it_exists(command, tmp_path, monkeypatch):
    adapters = []

    def preview(command, **options):
        adapters.append((json.loads(options["input"])["adapter"] or {}).get("path"))
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(data, "subprocess", types.SimpleNamespace(run=preview))
    jobs = [job("sft"), job("dpo", "sft")]
    assert "== dpo ==\nThe job sft is to write the starting adapter" in command("data", jobs)[1]
    assert "does not exist yet, so it is left out" in command("data", jobs[1:])[1]
    (tmp_path / "sft/adapter").mkdir(parents=True)
    (tmp_path / "sft/adapter/adapter_config.json").write_text("{}")
    assert "left out" not in command("data", jobs)[1]
    assert adapters == [None, None, None, None, str(tmp_path / "sft/adapter")]


@pytest.mark.parametrize(
    "spec", [{"dataset": {"mix": [{"uri": "pvc://more/rows"}]}}, {"model": {"adapter": "pvc://more/adapter"}}]
)
def test_data_needs_the_volume_of_each_source_and_of_the_adapter(command, spec):
    with pytest.raises(UsageError, match="add --volume more=FOLDER"):
        command("data", [job("dpo", **spec)])


@pytest.mark.parametrize(("objective", "rate"), [("sft", 2e-4), ("dpo", 5e-5), ("kto", 5e-5), ("orpo", 5e-5)])
def test_init_writes_an_objective_and_comments_that_are_valid_once_uncommented(command, capsys, objective, rate):
    qlorajob.main(["init", "--objective", objective, "--adapter", "pvc://training/sft/adapter"], standalone_mode=False)
    written = capsys.readouterr().out
    spec = yaml.safe_load(written)["spec"]
    assert (spec.get("objective", {"type": "sft"}), spec["training"]["learningRate"]) == ({"type": objective}, rate)
    assert spec["model"]["adapter"] == "pvc://training/sft/adapter"
    for field in ("columns", "mix", "evaluation", "beta"):
        written = written.replace(f"# {field}:", f"{field}:")
    (uncommented,) = documents(written.encode())
    assert ("evaluation" in uncommented["spec"], command("validate", [uncommented])[0]) == (True, 0)
