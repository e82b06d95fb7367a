"""Experts in 4 bits: their products, their memory, and which of a model's layers the targets select."""

import peft
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from qlorajob.sizing import memory
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.kernels import grouped
from qlorajob_trainer.models import adapter, targets
from qlorajob_trainer.models.patches import Patches
from tests.support import families, in_process, jobs, models

SEVEN = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TWO_STEPS = {"epochs": None, "maxSteps": 2}
EXAMPLES = [in_process.example(0, 9), in_process.example(1, 40)]


def with_noise(adapted):
    generator = torch.Generator().manual_seed(0)
    for weight in adapter.trainable(adapted).values():
        weight.data += 0.05 * torch.randn(weight.shape, generator=generator)
    return adapted.train()


@pytest.mark.parametrize("at_once", [1, 3 * 64 * 128, 2**24], ids=["one", "three", "all"])
@pytest.mark.parametrize("is_grouped", [False, True], ids=["one by one", "grouped"])
@pytest.mark.parametrize("family", ["Qwen3-MoE", "gpt-oss", "Llama 4"])
def test_the_loss_and_the_gradient_are_pefts_however_many_are_dequantised_at_once(
    tmp_path, monkeypatch, family, is_grouped, at_once
):
    monkeypatch.setitem(memory.EXPERT_WEIGHTS_AT_ONCE, "cpu", at_once)
    folder = families.write(family, tmp_path / "model")
    ours = with_noise(in_process.load(folder, quantization={"bits": 16}, lora={"rank": 3}))
    adapter.save(ours, adapter.trainable(ours), tmp_path / "adapter")
    base = families.published_class(family).from_pretrained(folder)
    theirs = peft.PeftModel.from_pretrained(base, tmp_path / "adapter", is_trainable=True).train()
    if is_grouped:
        grouped.use_for_experts(ours, Patches())
    (loss, gradient), (expected, wanted) = (in_process.plain_result(each, EXAMPLES) for each in (ours, theirs))
    assert loss == pytest.approx(expected, rel=1e-5)
    assert torch.dist(gradient, wanted) < 1e-4 * wanted.norm()


class Dequantised(TorchDispatchMode):
    """Finds the most dequantised numbers that were alive at once."""

    def __init__(self):
        super().__init__()
        self.storages, self.most = [], 0

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        if "dequantize_4bit" in operator.name():
            self.storages.append(
                (torch.multiprocessing.reductions.StorageWeakRef(result.untyped_storage()), result.numel())
            )
            self.most = max(self.most, sum(size for storage, size in self.storages if not storage.expired()))
        return result


def test_without_checkpointing_no_dequantised_expert_is_kept_for_the_backward_pass(tmp_path, monkeypatch):
    monkeypatch.setitem(memory.EXPERT_WEIGHTS_AT_ONCE, "cpu", 2 * 64 * 128)
    adapted = with_noise(in_process.load(families.write("Qwen3-MoE", tmp_path)))
    with Dequantised() as watcher:
        in_process.plain_result(adapted, EXAMPLES)
    assert watcher.most == 2 * 64 * 128


def kinds_adapted(folder, names):
    return set(targets.summary(adapter.layers(in_process.load(folder, lora={"targetModules": names}))))


@pytest.mark.parametrize("family", families.FAMILIES)
def test_the_usual_seven_names_select_all_of_attention_and_of_the_feed_forward_layers(tmp_path, family):
    folder = families.write(family, tmp_path)
    left_out = kinds_adapted(folder, ["all-linear"]) - kinds_adapted(folder, SEVEN)
    assert left_out <= {"mamba.in_proj", *(f"linear_attn.in_proj_{gate}" for gate in "zab")}


@pytest.mark.parametrize(
    ("family", "names", "kinds"),
    [
        ("Qwen3-MoE", ["q_proj", "gate"], {"self_attn.q_proj", "mlp.gate.weight"}),
        ("Qwen3-MoE", ["up_proj"], {"mlp.experts.gate_up_proj"}),
        ("Mixtral", ["w2"], {"mlp.experts.down_proj"}),
        ("DeepSeek-V3", ["shared_experts.gate_proj"], {"mlp.shared_experts.gate_proj"}),
        (
            "Qwen3.5-MoE",
            ["shared_expert.gate_proj", "shared_expert.up_proj"],
            {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"},
        ),
        ("Gemma 3", ["q_proj", "lm_head"], {"self_attn.q_proj", "lm_head"}),
        ("Qwen2.5-VL", ["qkv"], {"attn.qkv"}),
    ],
)
def test_a_target_selects_what_it_names_and_peft_reads_the_same_back(tmp_path, family, names, kinds):
    folder = families.write(family, tmp_path / "model")
    ours = in_process.load(folder, lora={"targetModules": names})
    assert set(targets.summary(adapter.layers(ours))) == kinds
    adapter.save(ours, adapter.trainable(ours), tmp_path / "adapter")
    theirs = peft.PeftModel.from_pretrained(
        families.published_class(family).from_pretrained(folder), tmp_path / "adapter"
    )
    assert list(adapter.layers(theirs)) == list(adapter.layers(ours))


def test_dropout_reaches_the_experts_and_the_adapter_still_loads(training, tmp_path):
    folder = families.write("Qwen3-MoE", tmp_path / "model")
    for names in (["down_proj"], ["q_proj", "down_proj"]):
        adapted = in_process.load(folder, lora={"dropout": 0.5, "targetModules": names})
        for name, weight in adapter.trainable(adapted).items():
            weight.data += 0.05 * (names[0] in name or len(names) == 1)
        losses = [in_process.plain_result(adapted.train(is_on), EXAMPLES)[0] for is_on in (True, True, False, False)]
        assert (losses[0] != losses[1], losses[2] == losses[3]) == (True, True)
    job = training(tmp_path / "out", model={"uri": f"file://{folder}"}, lora={"dropout": 0.1}, training=TWO_STEPS)
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    assert models.adapter_changes_logits(folder, tmp_path / "out/adapter")


def test_dora_leaves_the_experts_out_and_says_so(training, tmp_path):
    folder = families.write("Mixtral", tmp_path / "model")
    with pytest.raises(Diagnosed, match="PEFT has no DoRA for experts"):
        in_process.load(folder, lora={"dora": True, "targetModules": ["down_proj"]})
    job = training(tmp_path / "out", model={"uri": f"file://{folder}"}, lora={"dora": True}, training=TWO_STEPS)
    (warning,) = jobs.run(job, tmp_path)["result"]["warnings"]
    assert warning.startswith("The experts get no adapter")
    assert [*jobs.report_in(tmp_path / "out")["adaptedLayers"]] == [f"self_attn.{name}" for name in SEVEN[:4]]


@pytest.mark.long
def test_experts_can_be_trained_whole_and_are_then_not_quantised(training, tmp_path):
    folder, out = families.write("Qwen3-MoE", tmp_path / "model"), tmp_path / "out"
    job = training(out, model={"uri": f"file://{folder}"}, lora={"modulesToSave": ["experts"]}, training=TWO_STEPS)
    job["spec"]["output"] |= {"merge": True, "mergeInto": "original"}
    assert "are not quantised" in jobs.run(job, tmp_path)["result"]["warnings"][0]
    assert models.logits_of(out / "merged").allclose(models.logits_of(folder, out / "adapter"), atol=1e-4)
