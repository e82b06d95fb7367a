"""DPO, KTO and ORPO give the losses, the gradients and the rewards of TRL's own trainers, on a tiny model in 4 bits.

The trainer is a black box here. Each step's gradient is read from the first moments in its checkpoints. Steps after the
first are compared too, because in the first the policy is the reference, so that every log-ratio is zero.
"""

import os
import subprocess

import peft
import pytest
import torch
import transformers

from tests.benchmarks import pairs, throughput
from tests.support import jobs, models

PYTHON = jobs.ROOT / ".cache/trl/bin/python"
STEPS, ROWS, TOLERANCE = 3, 8, 1e-4
FIRST_MOMENT_DECAY = 0.9
# None of these is a default, so that a setting which is ignored shows.
OBJECTIVES = {
    "dpo": {"beta": 0.3},
    "kto": {"beta": 0.2, "desirableWeight": 1.5, "undesirableWeight": 0.7},
    "orpo": {"beta": 0.4},
}
PAIR_CASES = [("messages", "fresh"), ("implicit", "started"), ("text", "fresh")]
CASES = [(objective, *case) for objective in ("dpo", "orpo") for case in PAIR_CASES]
CASES += [("kto", "labelled", "fresh"), ("kto", "labelled", "started")]

pytestmark = [
    pytest.mark.skipif(not PYTHON.exists(), reason="TRL is missing: run make .cache/trl/.installed"),
    pytest.mark.xdist_group("trl"),  # or each worker would train all the cases
]
each_case = pytest.mark.parametrize("case", CASES, ids="-".join)


def rows_as(form):
    """Return tickets with answers of different lengths. Every third prompt has an earlier exchange."""
    tickets = [[turn["content"] for turn in row["messages"]] for row in pairs.read(jobs.TICKETS)[: 2 * ROWS]]
    rows = []
    for place, ((question, right), earlier) in enumerate(zip(tickets[:ROWS], tickets[ROWS:], strict=True)):
        texts = [*earlier, question] if place % 3 == 0 else [question]
        # Some pairs' answers begin alike, and those tokens count on both sides.
        wrong = f"{right} {earlier[0]}" if place % 2 else earlier[0][: 12 + 4 * place].strip()
        prompt, is_desirable = pairs.turns(*texts), place % 4 != 1
        forms = {
            "messages": pairs.pair(prompt, right, wrong),
            "implicit": {"chosen": pairs.turns(*texts, right), "rejected": pairs.turns(*texts, wrong)},
            "text": {"chosen": f"{question} {right}", "rejected": f"{question} {wrong.replace('Priority', 'Level')}"},
            "labelled": {"prompt": prompt, "completion": pairs.answer(right if is_desirable else wrong)}
            | {"label": is_desirable},
        }
        rows.append(forms[form])
    return rows


def write_starting_adapter(model, folder):
    """Write a plain PEFT adapter whose B is not zero, so that the reference is not the base model."""
    transformers.set_seed(1)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, target_modules="all-linear")
    adapted = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(model), lora)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.1)
    adapted.save_pretrained(folder)
    return folder


def gradients_in(output):
    gradients, before = [], {}
    for step in range(1, STEPS + 1):
        saved = torch.load(output / f"checkpoints/step-{step}/optimizer.pt")["moments"]
        moments = {name: each["exp_avg"].double() for name, each in saved.items()}
        added = {name: each - FIRST_MOMENT_DECAY * before.get(name, 0) for name, each in moments.items()}
        gradients.append({name: each / (1 - FIRST_MOMENT_DECAY) for name, each in added.items()})
        before = moments
    return gradients


def job_for(case, model, adapter, folder):
    objective, form, start = case
    source = {"uri": f"file://{model}", "chatTemplate": pairs.TEMPLATE, "adapter": f"file://{adapter}"}
    steps = {"maxSteps": STEPS, "batchSize": ROWS, "microBatchSize": 3, "learningRate": 0.001, "precision": "fp32"}
    return jobs.manifest(
        model=source | ({"adapter": None} if start == "fresh" else {}),
        dataset={"uri": f"file://{pairs.write(rows_as(form), folder / 'rows.jsonl')}", "evalFraction": 0.0},
        output={"uri": f"file://{folder}/out"},
        objective={"type": objective, **OBJECTIVES[objective]},
        training=steps | {"maxGradNorm": 0.0, "checkpointEverySteps": 1, "keepCheckpoints": STEPS},
        distributed={"gpusPerPod": 0},
    )


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Run the cases' jobs, two at a time. One process of TRL's repeats them while the next two run."""
    command = [PYTHON, "-m", "tests.conformance.trl_steps"]
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "TRL_EXPERIMENTAL_SILENCE": "1"}
    folders = {case: tmp_path_factory.mktemp("-".join(case)) for case in CASES}
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, cwd=jobs.ROOT, env=variables) as trl:
        # At the usual scale of random weights, a token's probability would hardly depend on what precedes it.
        model = models.write_tiny_model(tmp_path_factory.mktemp("model"), initializer_range=0.1)
        adapter = write_starting_adapter(model, tmp_path_factory.mktemp("adapter"))
        for couple in zip(CASES[::2], CASES[1::2], strict=True):
            manifests = {folders[case]: job_for(case, model, adapter, folders[case]) for case in couple}
            for status in [jobs.finish(each) for each in [jobs.start(job, at) for at, job in manifests.items()]]:
                assert status["phase"] == "Succeeded", status
            for folder, job in manifests.items():
                print(throughput.write_plan(job, folder), file=trl.stdin, flush=True)
    assert trl.returncode == 0
    return folders


def logged_by_trl(folder, key):
    return [each[key] for each in torch.load(folder / "trl.pt")["logs"]]


@each_case
def test_each_steps_loss_is_trls(folders, case):
    report, expected = jobs.report_in(folders[case] / "out"), logged_by_trl(folders[case], "loss")
    assert (report["bits"], report["rowsSkipped"]) == (4, 0)
    assert report["quantisedShare"] > 0.5
    assert expected[0] - expected[-1] > 100 * TOLERANCE, "the later steps would prove nothing"
    print("largest difference:", max(abs(a - b) for a, b in zip(report["losses"], expected, strict=True)))
    assert report["losses"] == pytest.approx(expected, abs=TOLERANCE)


@each_case
def test_each_steps_gradient_is_trls(folders, case):
    """Each matrix is held to its own norm, so that a small one cannot hide behind the others."""
    theirs = torch.load(folders[case] / "trl.pt")["gradients"]
    for step, (found, expected) in enumerate(zip(gradients_in(folders[case] / "out"), theirs, strict=True), 1):
        assert found.keys() == expected.keys()
        still = {name for name in expected if (step, case[2]) == (1, "fresh") and "lora_A" in name}
        assert {name for name, each in found.items() if not each.any()} == still
        errors = {
            name: float((found[name] - each).norm() / each.norm()) for name, each in expected.items() if each.any()
        }
        assert errors.keys() == expected.keys() - still
        print(f"step {step}, largest relative error: {max(errors.values()):.2g}")
        assert max(errors.values()) < TOLERANCE, (step, errors)


@each_case
def test_each_steps_rewards_are_trls(folders, case):
    folder, objective = folders[case], case[0]
    metrics = jobs.report_in(folder / "out")["metrics"]
    assert metrics["rewardMargin"] == pytest.approx(logged_by_trl(folder, "rewards/margins"), abs=TOLERANCE)
    if objective == "kto":  # TRL has no accuracy for it
        assert min(logged_by_trl(folder, "kl")[1:]) > 0.1, "a KL estimate that is clamped to 0 would prove nothing"
    else:
        assert metrics["rewardAccuracy"] == logged_by_trl(folder, "rewards/accuracies")
