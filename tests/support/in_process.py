"""A model as the trainer loads it, in this process, and the plain library's loss to hold it against."""

import contextlib

import numpy as np
import torch
import transformers
from accelerate.state import AcceleratorState, PartialState

from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob_trainer.data.masks import Example
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.kernels.selection import FastPathSelection
from qlorajob_trainer.kernels.trial import Trial
from qlorajob_trainer.models import adapter, base_model, precision
from qlorajob_trainer.models.quantized_model import QuantizedModel
from tests.support import jobs, models

PRECISIONS = {each.dtype: each for each in precision.BY_NAME.values()}
CPU = torch.device("cpu")
SMALL = {
    "vocab_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "hidden_size": 64,
    "initializer_range": 0.2,
}
GATED = SMALL | {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = GATED | {"moe_intermediate_size": 32, "num_experts": 4, "num_experts_per_tok": 2}


def example(seed, length):
    """All begin with the same five tokens."""
    tokens = np.append(np.arange(5), np.random.RandomState(seed).randint(512, size=length - 5)).astype(np.int32)
    return Example(tokens, np.arange(length) >= 8)


def plan_of(**spec):
    valid = validate(jobs.manifest(**spec)).spec
    return resolve.plan(valid, resolve.locations(valid, str))


@contextlib.contextmanager
def lone_rank(device=CPU):
    """A process group of this process alone. accelerate's state is global, so it is reset afterwards."""
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    PartialState(cpu=device == CPU)
    try:
        yield ProcessGroup(0, 1, device)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        torch.distributed.destroy_process_group()


def quantized(plan, base, dtype=torch.float32, device=CPU):
    loaded = QuantizedModel(plan, base, dtype, device)
    loaded.fill(loaded.layers)
    return loaded.model


def load(folder, dtype=torch.float32, device=CPU, rows=None, **spec):
    plan = plan_of(model={"uri": f"file://{folder}"}, **spec)
    base = base_model.inspect(plan, None)
    return adapter.add(quantized(plan, base, dtype, device), plan, base, rows)


def partly_trained(config, folder, dtype=torch.float32, **spec):
    """No bias, norm or adapter is left at a value that would hide its being left out."""
    transformers.set_seed(0)
    original = transformers.AutoModelForCausalLM.from_config(config)
    for weight in (each for each in original.parameters() if each.ndim == 1):
        weight.data += 0.1 * torch.randn_like(weight)
    original.save_pretrained(folder)
    models.tiny_tokenizer().save_pretrained(folder)
    adapted = load(folder, dtype, **spec)
    for weight in adapter.trainable(adapted).values():
        weight.data += 0.02 * torch.randn_like(weight)
    return adapted


def trial_of(adapted, dtype=torch.float32, longest=600):
    return Trial(adapted, PRECISIONS[dtype], np.random.RandomState(9).randint(512, size=400).astype(np.int32), longest)


@contextlib.contextmanager
def selected(adapted, dtype=torch.float32, longest=600, gpu_kernels=False, **options):
    selection = FastPathSelection(trial_of(adapted, dtype, longest), ProcessGroup(0, 1, adapted.device))
    with selection.patches:
        selection.choose(gpu_kernels, **options)
        yield selection


def autocast(adapted, dtype):
    return torch.autocast(adapted.device.type, dtype, enabled=dtype != torch.float32)


def one_pass(forward, batch):
    loss = -forward.log_probs(batch).sum()
    loss.backward()
    return loss.detach()


def take_gradient(adapted):
    gradient = torch.cat([weight.grad.flatten() for weight in adapter.trainable(adapted).values()])
    adapted.zero_grad()
    return gradient


def plain_result(adapted, examples, dtype=torch.float32):
    """The summed loss and its gradient from transformers and PEFT, with each example alone."""
    total = 0
    for each in examples:
        tokens = torch.from_numpy(each.tokens).long()[None]
        labels = tokens.where(torch.from_numpy(each.supervised), -100)
        with autocast(adapted, dtype):
            total += adapted(input_ids=tokens, labels=labels, use_cache=False).loss * each.supervised_count
    total.backward()
    return total.item(), take_gradient(adapted)


def errors_against(expected, forward, examples):
    """The relative errors of the loss and of the gradient."""
    loss, gradient = expected
    found = one_pass(forward, forward.collate(examples)).item()
    return abs(found / loss - 1), (torch.dist(take_gradient(forward.model), gradient) / gradient.norm()).item()
