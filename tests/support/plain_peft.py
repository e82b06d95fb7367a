"""Adapters that plain PEFT makes, and the losses that the plain libraries give for a training's start and results."""

import json
import warnings

import peft
import pytest
import torch
import transformers

from qlorajob_supervisor.protocol.channel import Diagnosed
from tests.support import jobs, models

# Nothing is quantised, so that the plain libraries must give the very same losses.
EXACT = {"quantization": {"bits": 16}, "output": {"merge": True}, "dataset": {"evalFraction": 0.05}}


def write_base(folder, **changes):
    """Its weights are large enough for any misplaced tensor to show in the loss."""
    return models.write_tiny_model(folder, initializer_range=0.2, **changes)


def model_in(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    return getattr(transformers, config.architectures[0]).from_pretrained(folder, dtype=torch.float32)


def write_adapter(base, folder, tokens=(), rows=None, safe_serialization=True, **settings):
    """Save a LoRA whose every weight has moved. With `tokens`, the model is resized first, to `rows` if given."""
    transformers.set_seed(1)
    model = model_in(base)
    if tokens:
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens(list(tokens))
        tokenizer.save_pretrained(folder)
        model.resize_token_embeddings(rows or len(tokenizer), mean_resizing=False)
    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(model, peft.LoraConfig(**{"task_type": task, "r": 4} | settings))
        for weight in (each for each in adapted.parameters() if each.requires_grad):
            weight.data += 0.05 * torch.randn_like(weight)
        adapted.save_pretrained(folder, safe_serialization=safe_serialization)
    return adapted.eval()


def edit_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def loaded(base, adapter):
    """Load an adapter as docs/adapters.md says. The new rows are random, so it must not depend on them."""
    model, tokens = model_in(base), len(transformers.AutoTokenizer.from_pretrained(adapter))
    if tokens > len(model.get_input_embeddings().weight):
        model.resize_token_embeddings(tokens, mean_resizing=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        return peft.PeftModel.from_pretrained(model, adapter)


@torch.no_grad()
def loss_of(model, examples):
    total = 0
    for each in examples:
        tokens = torch.tensor(each.tokens).long()[None]
        labels = tokens.where(torch.tensor(each.supervised), -100)
        total += model(input_ids=tokens, labels=labels, use_cache=False).loss.item() * each.supervised_count
    return pytest.approx(total / sum(each.supervised_count for each in examples), rel=2e-5)


def assert_results_have_the_trained_loss(setup, base, output):
    report, examples = jobs.report_in(output), setup.data.held_out
    assert report["evalLossAfter"] != pytest.approx(report["evalLossBefore"], rel=1e-3)
    assert report["evalLossAfter"] == loss_of(loaded(base, output / "adapter"), examples)
    assert report["evalLossAfter"] == loss_of(model_in(output / "merged"), examples)


def refusal(attempt, until="claim", **spec):
    with pytest.raises(Diagnosed) as raised:
        attempt(until, **spec)
    return f"{raised.value.reason}: {raised.value}"
