"""Plans between an operator and a trainer of different releases.

tests/support/released holds what the last release (60becc7) defined, wrote and printed, with the logs' paths changed to
a pod's. tests/local/test_released_images.py runs that release itself.
"""

import json
from pathlib import Path
from typing import Literal

import pytest

from qlorajob.api import plan_versions
from qlorajob.api.plan import Plan
from qlorajob.api.spec import Quantization
from qlorajob.lifecycle.launching import cluster_objects
from qlorajob.planning.validation import validate
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer import plans
from tests.support import logs
from tests.support.jobs import merged
from tests.support.lifecycle import Job, ended

RELEASED = Path(logs.__file__).with_name("released")
FIELDS = json.loads((RELEASED / "plan_fields.json").read_text())
ATTEMPT = json.loads((RELEASED / "attempt.json").read_text())
PLAN = ATTEMPT["plan.json"]
TOO_OLD = "the trainer's image is too old for this job, as it does not know"


def released_log(name):
    return (RELEASED / f"{name}.log").read_bytes()


def next_attempt(job):
    config, _, batch_job = cluster_objects(validate(job.manifest, job.status), job.status.attempt, job.defaults)
    pod = batch_job["spec"]["template"]["spec"]
    files = {name: json.loads(config["data"][name]) for name in ("plan.json", "launch.json")}
    return files | {"commands": [pod["initContainers"][0]["command"], pod["containers"][0]["command"]]}


def known_in(schema):
    """What the released schema of a field allows, in the form of the table in plan_versions."""
    schema = schema.get("anyOf", [schema])[0]
    schema = schema.get("items", schema)
    if "$ref" in schema:
        fields = FIELDS[schema["$ref"].rpartition("/")[2]]
        return {name: known_in(field) for name, field in fields.items() if name != "version"}
    return set(schema["enum"]) if "enum" in schema else None


def test_the_table_of_version_1_is_the_released_plan():
    assert known_in({"$ref": "Plan"}) == plan_versions._VERSION_1


def test_a_released_field_keeps_its_default_and_its_limits():
    """A default is left out of a plan, and a wider limit would reach an old trainer in a plan of version 1."""
    schema = Plan.model_json_schema()
    today = {name: model["properties"] for name, model in {**schema["$defs"], "Plan": schema}.items()}

    def settled(field):
        field = field.get("anyOf", [field])[0] | {"default": field.get("default")}
        nested = "$ref" in field
        return nested or {key: field[key] for key in field.keys() - {"title", "description", "enum", "const", "items"}}

    for model, fields in FIELDS.items():
        assert {name: settled(today[model][name]) for name in fields} == {n: settled(f) for n, f in fields.items()}


def test_a_released_spec_gets_the_files_and_commands_that_the_release_gave_it():
    assert {"spec": ATTEMPT["spec"], **next_attempt(Job(**ATTEMPT["spec"]))} == ATTEMPT


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({"training": {"compile": True}}, ["training.compile"]),
        ({"microBatchTokens": 512, "mostUncheckpointedLayers": 0}, ["mostUncheckpointedLayers", "microBatchTokens"]),
        ({"microBatchTokens": None, "training": {"seed": 1}}, []),
    ],
)
def test_the_version_is_1_exactly_when_nothing_newer_is_used(changes, names):
    plan = Plan.model_validate(merged(PLAN, changes))
    written = plan.to_json()
    assert (plan.newer_fields(), json.loads(written)["version"]) == (names, 2 if names else 1)
    assert plans.read(written.encode()).model_copy(update={"version": 1}) == plan


def test_a_future_field_or_value_raises_the_version_by_itself():
    class FutureQuantization(Quantization):
        bits: Literal[4, 8, 16] = 4

    class FuturePlan(Plan):
        curriculum: str = "none"
        quantization: FutureQuantization

    assert json.loads(FuturePlan.model_validate(PLAN).to_json()) == PLAN
    plan = FuturePlan.model_validate(merged(PLAN, {"curriculum": "easy", "quantization": {"bits": 16}}))
    assert (json.loads(plan.to_json())["version"], plan.newer_fields()) == (2, ["quantization.bits", "curriculum"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"curriculum": {"type": "easy"}}, "these settings or their values: curriculum"),
        ({"lora": {"init": "pissa"}, "owner": {"team": "a"}}, "these settings or their values: lora.init, owner.team"),
        ({"copies": [{"scheme": "hf", "tag": "a"}] * 2}, "these settings or their values: copies.tag"),
        ({"source": {"s3": {"role": "a"}}}, "these settings or their values: source.s3.role"),
        ({"version": 3, "strategy": "zero9"}, "these settings or their values: strategy"),
        ({"version": 3}, "this version of the plan"),
    ],
)
def test_todays_trainer_refuses_what_it_does_not_know(changes, words):
    with pytest.raises(Diagnosed) as raised:
        plans.read(json.dumps(merged(PLAN, changes)).encode())
    assert (raised.value.reason, str(raised.value)) == ("ImageTooOld", f"{TOO_OLD} {words}")


@pytest.mark.parametrize("with_records", [True, False])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("refused_setting", "these settings or their values: training.compile"),
        ("refused_version", "this version of the plan"),
    ],
)
def test_the_released_trainers_refusal_is_diagnosed_from_its_log(name, words, with_records):
    lines = [line for line in released_log(name).decode().split("\n") if with_records or "\x1e" not in line]
    failure = logs.failure_in(lines)
    assert (failure.reason, failure.message) == ("ImageTooOld", f"Rank 0: {TOO_OLD} {words}.")


def test_the_operator_names_the_fields_that_the_released_trainer_does_not_and_makes_no_retry():
    job = Job(distributed={"pods": 1}, training={"compile": True}, pod={"image": "acme/trainer:old"})
    job.see(ended(0, released_log("refused_version")), after=600)
    assert (job.status.phase, job.status.reason, job.status.attempt) == ("Failed", "ImageTooOld", 1)
    assert job.status.failure.message.endswith("training.compile.")
    assert "spec.pod.image (now acme/trainer:old)" in job.status.failure.fix


def test_a_pinned_job_is_followed_through_a_stop_and_a_retry():
    job = Job(distributed={"pods": 1})
    for _ in range(2):
        job.see(ended(0, released_log("stopped")), after=600)
    assert (job.status.attempt, next_attempt(job)["plan.json"]["version"]) == (2, 1)
    job.see(ended(0, released_log("resumed"), code=0))
    stopped, resumed = job.status.attempts
    assert (stopped.failure.reason, job.status.phase) == ("Terminated", "Succeeded")
    assert 0 < stopped.checkpoint_step == resumed.from_step < resumed.last_step == 16
    assert (job.status.result.rows_read, round(job.status.result.eval_loss_before, 2)) == (160, 6.3)


@pytest.mark.parametrize("checkpointing", ["auto", "never"])
def test_healing_a_pinned_job_asks_only_for_what_its_trainer_knows(checkpointing):
    report = json.loads(next(line[1:] for line in released_log("stopped").split(b"\n") if b'"progress"' in line))
    job, tried = Job(training={"gradientCheckpointing": checkpointing}), []
    while job.fail_and_wait([f"\x1e{json.dumps(report)}", *logs.crashed(logs.OUT_OF_MEMORY, 1)]):
        plan = next_attempt(job)["plan.json"]
        assert plan["version"] == 1
        assert plan.keys() <= FIELDS["Plan"].keys()
        report["microBatchSize"] = plan["training"]["microBatchSize"]
        tried.append((report["microBatchSize"], plan["training"].get("gradientCheckpointing") == "always"))
    assert tried == [(2, False), (1, False), (1, True)]
