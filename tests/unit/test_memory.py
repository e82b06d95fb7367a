"""The estimate against published figures, and the choices that follow from it."""

import dataclasses
import json

import pytest

from qlorajob.planning import advice
from qlorajob.planning.validation import validate
from qlorajob.sizing import placement
from qlorajob.sizing.shape import ModelShape
from tests.support.jobs import cli, manifest
from tests.support.shapes import GPT_OSS_120B, LLAMA_3_70B, LLAMA_8B, LLAMA_70B, QWEN3_30B

GIB = 2**30
ATTENTION_ALONE = {"lora": {"targetModules": ["q_proj", "k_proj", "v_proj", "o_proj"]}}
PUBLISHED = {"lora": {"rank": 8}, "training": {"microBatchSize": 2, "gradientCheckpointing": "always"}}


def fit(config, available, **spec):
    return advice.fit(validate(manifest(**spec)).spec, ModelShape.of(config), available)


@pytest.mark.parametrize(
    ("config", "distributed", "published"),
    [(LLAMA_8B, {}, 7.4 * GIB), (LLAMA_70B, {"gpusPerPod": 2, "strategy": "zero3"}, 36.6e9)],
    ids=["torchtune", "PEFT"],
)
def test_it_is_within_a_fifth_of_published_gpu_figures(config, distributed, published):
    peak = fit(config, 80 * GIB, distributed=distributed, **PUBLISHED).estimate.peak
    print(f"{peak / GIB:.2f} GiB, {peak / 1e9:.1f} GB")
    assert peak == pytest.approx(published, rel=0.2)


@pytest.mark.parametrize(
    ("distributed", "gibibytes", "more", "expected"),
    [
        ({"pods": 2, "gpusPerPod": 4, "strategy": "auto"}, 80, {}, ("ddp", None)),
        ({"pods": 2, "gpusPerPod": 4, "strategy": "auto"}, 40, {}, ("fsdp", 4)),
        ({"pods": 2, "gpusPerPod": 4, "strategy": "fsdp"}, 80, {}, ("fsdp", 4)),
        ({"pods": 6, "gpusPerPod": 2, "strategy": "fsdp"}, 28, {}, ("fsdp", 4)),
        ({"pods": 4, "gpusPerPod": 1, "strategy": "fsdp"}, 80, {}, ("fsdp", 2)),
        ({"pods": 4, "gpusPerPod": 2, "strategy": "fsdp"}, 8, {}, ("fsdp", 8)),
        ({"strategy": "auto"}, 40, {}, ("ddp", None)),
        ({"strategy": "auto", "offload": "all"}, 80, {}, ("fsdp", 1)),
        ({"gpusPerPod": 4, "strategy": "auto"}, 40, {"lora": {"dora": True}}, ("ddp", None)),
        ({"gpusPerPod": 4, "strategy": "zero3"}, 80, {}, ("zero3", None)),
    ],
)
def test_the_model_is_sharded_over_as_few_pods_as_it_fits_in(distributed, gibibytes, more, expected):
    spec = validate(manifest(distributed=distributed, **more)).spec
    plan = advice.workload(spec, ModelShape.of(LLAMA_3_70B), gibibytes * GIB).plan
    assert (plan.strategy, plan.shard_ranks) == expected


@pytest.mark.parametrize(
    ("strategy", "gibibytes", "fewest"),
    [("fsdp", 80, 1), ("fsdp", 28, 2), ("auto", 28, 2), ("fsdp", 8, 6), ("ddp", 80, 1), ("ddp", 28, 1)],
)
def test_a_job_needs_as_many_pods_as_hold_its_shards(strategy, gibibytes, fewest):
    spec = validate(manifest(distributed={"pods": 6, "gpusPerPod": 2, "strategy": strategy})).spec
    work = advice.workload(spec, ModelShape.of(LLAMA_3_70B), gibibytes * GIB)
    as_asked = dataclasses.replace(work, plan=work.plan.model_copy(update={"strategy": strategy, "shard_ranks": None}))
    assert placement.fewest_pods(as_asked, 2, 2048, gibibytes * GIB) == fewest


def test_less_memory_means_smaller_passes_and_only_then_more_checkpointing():
    fits = [fit(LLAMA_8B, size * GIB) for size in (141, 48, 24, 16, 12, 6)]
    sizes, layers = [each.micro_batch_tokens for each in fits], [each.checkpointed_layers for each in fits]
    assert (sizes, layers) == (sorted(sizes, reverse=True), sorted(layers))
    assert (sizes[0], layers[:3], 0 < layers[3] < layers[4] < 32) == (16_384, [0, 0, 0], True)
    assert [each.fits for each in fits] == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("gibibytes", "spec", "least", "most"),
    [
        (141, {}, 32, 32),
        (24, {"training": {"maxLength": 64}}, 1, 31),
        (16, {}, 0, 0),
        (141, {"training": {"gradientCheckpointing": "always"}}, 0, 0),
        (141, {"distributed": {"gpusPerPod": 2, "strategy": "zero3"}}, 0, 0),
        (141, {"quantization": {"bits": 8}}, 0, 0),
        (999, {"distributed": {"gpusPerPod": 0}}, 0, 0),
    ],
)
def test_layers_stay_dequantised_only_in_a_gpus_spare_memory(gibibytes, spec, least, most):
    found = fit(LLAMA_8B, gibibytes * GIB, **spec)
    assert least <= found.dequantised_layers <= most
    assert not found.dequantised_layers or found.estimate.peak <= 0.8 * gibibytes * GIB


@pytest.mark.parametrize(
    ("settings", "packed"),
    [
        ({"layer_types": ["sliding_attention", "full_attention"], "attention_dropout": 0.0}, True),
        ({"layer_types": ["linear_attention", "full_attention"]}, False),
        ({"layer_types": ["indexed_attention"]}, False),
        ({"attention_dropout": 0.1}, False),
        ({"attn_pdrop": 0.1}, False),
        ({"text_config": {"attn_temperature_tuning": True}}, False),
    ],
)
def test_padding_is_expected_where_the_config_rules_out_packing(settings, packed):
    assert ModelShape.of(LLAMA_8B | settings).can_pack == packed


def test_eager_attention_is_expected_from_the_config_and_grows_with_the_square_of_the_length():
    def activations(config, length):
        settings = {"maxLength": length, "microBatchSize": 1, "gradientCheckpointing": "never"}
        return fit(config, 80 * GIB, training=settings).estimate.parts["Activations"]

    capped = LLAMA_8B | {"attn_logit_softcapping": 50.0}
    assert activations(LLAMA_8B, 8192) == pytest.approx(2 * activations(LLAMA_8B, 4096))
    assert activations(capped, 8192) > 3.5 * activations(capped, 4096)


@pytest.mark.parametrize(
    ("config", "spec", "size", "code", "words"),
    [
        (LLAMA_8B, {}, "24Gi", 0, "It fits in 24 GiB"),
        (LLAMA_8B, {"training": {"microBatchSize": 16}}, "12Gi", 0, "Micro-batch 1, "),
        (LLAMA_8B, {"training": {"gradientCheckpointing": "never"}}, "12Gi", 1, "gradientCheckpointing to auto."),
        (LLAMA_8B, {"quantization": {"bits": 8}}, "10GB", 1, "if you set spec.quantization.bits to 4."),
        (LLAMA_70B, {"distributed": {"gpusPerPod": 4}}, "44Gi", 1, "if you set spec.distributed.strategy to fsdp."),
        (LLAMA_70B, {"distributed": {"gpusPerPod": 8, "strategy": "zero3"}}, "24Gi", 1, "strategy to fsdp."),
        (LLAMA_70B, {"distributed": {"gpusPerPod": 8, "strategy": "zero3"}}, "4Gi", 1, "No setting makes it fit"),
        (LLAMA_3_70B, {"distributed": {"gpusPerPod": 2, "strategy": "fsdp"}}, "48Gi", 0, "It fits in 48 GiB"),
        (LLAMA_3_70B, {"distributed": {"gpusPerPod": 2, "strategy": "auto"}}, "48Gi", 0, "auto chooses fsdp."),
        (LLAMA_3_70B, {"distributed": {"strategy": "fsdp"}}, "24Gi", 1, "if you set spec.distributed.offload to all."),
        (QWEN3_30B, ATTENTION_ALONE, "24Gi", 0, "30.5 billion parameters, 98% of them quantised"),
        (QWEN3_30B, {}, "24Gi", 1, "It fits without the experts' adapters"),
        (QWEN3_30B, {}, "48Gi", 0, "the adapter has 643 million"),
        (GPT_OSS_120B, ATTENTION_ALONE, "80Gi", 0, "It fits in 80 GiB"),
        (LLAMA_8B, {"quantization": {"bits": 16}}, "24Gi", 0, "0% of them quantised"),
        ({}, {}, "24Gi", 2, "config.json has no hidden_size"),
        (LLAMA_8B, {}, "24", 2, "needs a unit"),
    ],
)
def test_plan_says_whether_it_fits_and_the_cheapest_change(tmp_path, config, spec, size, code, words):
    (tmp_path / "config.json").write_text(json.dumps(config))
    done = cli(
        "plan", "-", "--gpu-memory", size, input=json.dumps(manifest(model={"uri": f"file://{tmp_path}"}, **spec))
    )
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True), done.stdout
