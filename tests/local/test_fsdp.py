"""FSDP2, in real processes."""

import json
import shutil

import pytest
import transformers

from qlorajob.planning import advice
from qlorajob.planning.validation import validate
from qlorajob.sizing.shape import ModelShape
from tests.support import families, jobs, models

SHORT = {"epochs": None, "maxSteps": 4, "batchSize": 7, "microBatchSize": 2, "checkpointEverySteps": 2}
TWO = {"processesPerPod": 2, "strategy": "fsdp"}


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


def run(training, folder, name, model, /, **spec):
    job = training(folder / name, model={"uri": f"file://{model}"}, failurePolicy={"stallTimeoutSeconds": 60})
    status = jobs.run(jobs.merged(jobs.merged(job, {"spec": {"training": SHORT}}), {"spec": spec}), folder)
    assert (status["phase"], status["attempt"], status.library_warnings) == ("Succeeded", 1, [])
    return jobs.report_in(folder / name) | {"fromStep": status["attempts"][0].get("fromStep")}


def assert_alike(found, expected, tolerance=1e-4):
    for key in ("losses", "evalLossAfter"):
        assert found[key] == pytest.approx(expected[key], abs=tolerance)
    assert found["optimisations"] == expected["optimisations"]


@pytest.mark.parametrize("family", ["Llama", "Qwen3-MoE", long("gpt-oss"), long("Qwen3.5-MoE"), long("Gemma 3")])
def test_it_gives_ddps_losses_and_each_resumes_from_the_others_checkpoint(training, tmp_path, family):
    model = families.write(family, tmp_path / "model")
    ddp = run(training, tmp_path, "ddp", model)
    fsdp = run(training, tmp_path, "fsdp", model, distributed=TWO, output={"merge": True})
    assert_alike(fsdp, ddp)
    assert (fsdp["strategy"], fsdp["shardRanks"]) == ("fsdp", 2)
    assert fsdp["quantizedBytesByRank"] == [ddp["quantizedBytesByRank"][0] // 2] * 2
    assert fsdp["exportChecks"]["adapterLoss"] == pytest.approx(ddp["evalLossAfter"], abs=1e-4)
    shutil.rmtree(tmp_path / "fsdp/merged")
    for name, other in (("ddp", {"pods": 2, "strategy": "fsdp"}), ("fsdp", {})):
        jobs.rewind(tmp_path / name, 2)
        resumed = run(training, tmp_path, name, model, distributed=other)
        assert resumed["fromStep"] == 2
        assert_alike(resumed, ddp)


CHECKPOINTED = {"gradientCheckpointing": "always", "maxGradNorm": 0.01, "weightDecay": 0.1}


@pytest.mark.parametrize(
    ("family", "distributed", "spec", "shards", "tolerance"),
    [
        ("Mixtral", TWO | {"pods": 2}, {"training": CHECKPOINTED}, 2, 1e-4),
        ("Llama", TWO | {"offload": "all"}, {"lora": {"modulesToSave": ["lm_head", "norm"]}}, 2, 1e-4),
        long(
            "Llama",
            TWO | {"processesPerPod": 3},
            {"lora": {"rank": 1, "targetModules": ["lm_head", "v_proj"]}},
            3,
            1e-4,
        ),
        long("DeepSeek-V3", TWO, {"quantization": {"bits": 16}}, 2, 1e-4),
        long("Qwen3-MoE", TWO | {"launcher": "accelerate"}, {"training": {"precision": "bf16"}}, 2, 3e-2),
        long("Llama", {"strategy": "auto", "offload": "all"}, {}, 1, 1e-4),
        long("Llama", TWO | {"strategy": "auto"}, {}, None, 1e-4),
        ("gpt-oss", TWO | {"strategy": "zero3"}, {"training": CHECKPOINTED}, None, 1e-4),
        long("Qwen3-MoE", TWO | {"strategy": "zero2"}, {"quantization": {"bits": 8}}, None, 3e-2),
        long("Mixtral", TWO | {"strategy": "zero3"}, {"quantization": {"bits": 16}}, None, 1e-4),
    ],
    ids=[
        "two replicas",
        "offloaded",
        "uneven shards",
        "16 bits",
        "bf16",
        "one rank",
        "auto",
        "zero3",
        "8 bits",
        "zero3 in 16",
    ],
)
def test_other_layouts_and_settings_give_ddps_losses(training, tmp_path, family, distributed, spec, shards, tolerance):
    model = families.write(family, tmp_path / "model")
    found = run(training, tmp_path, "other", model, distributed=distributed, **spec)
    assert_alike(found, run(training, tmp_path, "ddp", model, **spec), tolerance)
    assert found.get("shardRanks") == shards
    assert found["strategy"] == ("fsdp" if shards else distributed["strategy"].replace("auto", "ddp"))
    adapters = (models.logits_of(model, tmp_path / name / "adapter") for name in ("other", "ddp"))
    assert tolerance > 1e-4 or next(adapters).allclose(next(adapters), atol=1e-2)


def test_a_fast_path_that_raises_in_the_middle_of_a_pass_leaves_the_shards_in_order(training, tmp_path):
    """Doge makes an attention mask of its own, which packing finds out only inside the first block."""
    transformers.DogeForCausalLM(transformers.DogeConfig(**families.TEXT)).save_pretrained(model := tmp_path / "model")
    models.tiny_tokenizer().save_pretrained(model)
    found = run(training, tmp_path, "fsdp", model, distributed=TWO, lora={"modulesToSave": ["lm_head"]})
    assert "mask of its own" in found["optimisationsDropped"][-1]["reason"]
    assert_alike(found, run(training, tmp_path, "ddp", model, lora={"modulesToSave": ["lm_head"]}))


# Python runs this in each of the job's processes, and the ranks then believe that their pod has that much memory.
LITTLE_MEMORY = """
import psutil
real = psutil.virtual_memory
psutil.virtual_memory = lambda: real()._replace(available={} - psutil.Process().memory_info().rss)
"""


@pytest.mark.long
def test_auto_shards_a_model_that_one_rank_has_no_room_for(training, tmp_path):
    model = models.write_tiny_model(tmp_path / "model", num_hidden_layers=8)
    settings = SHORT | {"maxSteps": 1, "batchSize": 2, "maxLength": 48, "gradientCheckpointing": "always"}
    job = training(tmp_path / "out", model={"uri": f"file://{model}"}, lora={"rank": 1024}, training=settings)
    shape = ModelShape.of(json.loads((model / "config.json").read_text()))
    specs = (
        validate(jobs.merged(job, {"spec": {"distributed": TWO | {"strategy": each}}})).spec for each in ("fsdp", "ddp")
    )
    between = sum(advice.fit(spec, shape, 2**40).estimate.peak for spec in specs) / 2
    (tmp_path / "sitecustomize.py").write_text(LITTLE_MEMORY.format(int(2 * between / 0.9)))
    changes = {
        "distributed": TWO | {"strategy": "auto"},
        "pod": {"env": [{"name": "PYTHONPATH", "value": str(tmp_path)}]},
    }
    assert jobs.run(jobs.merged(job, {"spec": changes}), tmp_path, warm=False)["phase"] == "Succeeded"
    assert jobs.report_in(tmp_path / "out")["strategy"] == "fsdp"
