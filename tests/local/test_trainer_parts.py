"""The trainer's parts in this process, against references that share no code with them."""

import json

import bitsandbytes as bnb
import pytest
import torch
from safetensors.torch import load_file

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.encoder import Encoder
from qlorajob_trainer.models import adapter, base_model
from tests.support import in_process, jobs, models


@pytest.fixture
def loaded(plan_for, monkeypatch):
    monkeypatch.setattr(bnb.nn.modules, "has_avx512bf16", lambda: True)  # where evaluation would repack the weights
    plan = plan_for()
    base = base_model.inspect(plan, None)
    return plan, base, adapter.add(in_process.quantized(plan, base), plan, base)


def test_the_losses_are_those_of_a_plain_padded_loop(loaded, one_process, tmp_path):
    plan, base, adapted = loaded
    preparation.prepare(plan.source, plan.dataset, Encoder(base.tokenizer, 2048), tmp_path / "data")
    data = examples.load(tmp_path / "data", 0.1, 42).train
    losses = models.train_plainly(adapted, data, batch_size=50, steps=6, learning_rate=0.01)
    assert jobs.report_in(one_process)["losses"] == pytest.approx(losses, abs=1e-3)


def test_the_weights_are_nf4_and_evaluation_leaves_them_so(loaded):
    *_, adapted = loaded
    layers = [module for module in adapted.modules() if isinstance(module, bnb.nn.Linear4bit)]
    before = [layer.weight.clone() for layer in layers]
    with torch.no_grad():
        adapted.eval()(torch.ones(1, 4, dtype=torch.long))
    assert [layer.weight.quant_state.quant_type for layer in layers] == ["nf4"] * 14
    assert all(torch.equal(layer.weight, weight) for layer, weight in zip(layers, before, strict=True))


def test_rows_that_end_within_a_block_are_dequantised_by_their_own_scales(plan_for, tmp_path, monkeypatch):
    """Only a CPU with AVX-512 would get the values wrong, so the shapes that reach the kernel are checked too."""
    folder = models.write_tiny_model(tmp_path / "narrow", hidden_size=48, intermediate_size=80)
    name, calls = "cdequantize_blockwise_cpu_nf4_fp32", []
    kernel = getattr(bnb.cextension.lib, name)
    monkeypatch.setattr(bnb.cextension.lib, name, lambda *given: calls.append(given[3:]) or kernel(*given))
    plan = plan_for(model={"uri": f"file://{folder}"})
    model = in_process.quantized(plan, base_model.inspect(plan, None))
    for key, weight in load_file(folder / "model.safetensors").items():
        if key.endswith("_proj.weight"):
            found = model.get_submodule(key.removesuffix(".weight"))(torch.eye(weight.shape[1])).T
            assert torch.dist(found, weight) / weight.norm() < 0.11, key  # NF4's own error is 0.09
    assert [rows.value == 1 or width.value % block.value == 0 for block, rows, width in calls] == [True] * 14


def test_an_untouched_adapter_is_refused(loaded):
    with pytest.raises(Diagnosed, match="no step changed"):
        adapter.require_trained(adapter.trainable(loaded[2]))


def test_a_partial_adapter_is_refused(loaded, tmp_path):
    with pytest.raises(Diagnosed, match="numbers were saved"):
        adapter.save(loaded[2], dict(list(adapter.trainable(loaded[2]).items())[1:]), tmp_path)


def test_cut_and_skipped_rows_are_counted_and_shown(training, tmp_path):
    rows = [("a", "b\x1b[2J"), ("a", "b " * 99), ("a " * 99, "b"), ("a", ""), ("", "b")]
    table = "".join(f"{a},{b}\n" for a, b in [("prompt", "completion"), *rows, ("Как сбросить пароль?", "")])
    (path := tmp_path / "rows.csv").write_text(table, "cp1251")
    job = training(tmp_path, dataset={"uri": "pvc://data/rows.csv", "evalFraction": 0.0}, training={"maxLength": 40})
    shown = jobs.cli("data", "-", "--volume", f"data={path.parent}", input=json.dumps(job)).stdout
    assert "<start>user\na<end>\n<start>assistant\n«b\\x1b[2J<end>»" in shown
    assert "6 rows: 1 truncated, 4 skipped" in shown
    assert "Warning: In 2 of 6 rows (first: rows.csv line 5), the column 'completion' is empty, so the row is" in shown
    assert "Warning: rows.csv was guessed to be cp1251, in which it reads 'Как', 'сбросить', 'пароль'." in shown
