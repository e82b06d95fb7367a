"""Repeats finished jobs with TRL's own trainers, and saves each step's log and gradient beside the plan, in `trl.pt`.

Usage: python -m tests.conformance.trl_steps, with the path of a plan on each line of its input.

TRL reads and tokenises the plan's rows itself, and takes them all as one batch.
"""

import sys
from pathlib import Path

from tests.benchmarks import pairs, trl_peer  # isort: skip  # first, as it keeps DeepSpeed from being imported

import bitsandbytes
import datasets
import numpy as np
import peft
import torch
import transformers
import trl
from safetensors.torch import load_file
from trl.experimental import orpo

from qlorajob.api.plan import Plan
from qlorajob_trainer.data.order import Order

TRAINERS = {
    "dpo": (trl.DPOTrainer, trl.DPOConfig),
    "kto": (trl.KTOTrainer, trl.KTOConfig),
    "orpo": (orpo.ORPOTrainer, orpo.ORPOConfig),
}


class Follower(transformers.TrainerCallback):
    """Starts each of TRL's steps from the weights that the job had then, and records the step's gradient.

    Left alone, the two would drift apart: AdamW turns the rounding of a gradient near zero into a part of a whole step.
    """

    def __init__(self, plan):
        self.plan, self.gradients = plan, []

    def on_step_begin(self, *_, model, **__):
        step = len(self.gradients)
        saved = load_file(f"{self.plan.output.path}/checkpoints/step-{max(step, 1)}/adapter_model.safetensors")
        for name, weight in saved.items():
            # A fresh adapter's A is still as it began after one step, since its gradient is zero while B is.
            if step or ("lora_A" in name and not self.plan.adapter):
                model.get_parameter(name.replace(".weight", ".default.weight")).data.copy_(weight)

    def on_pre_optimizer_step(self, *_, model, **__):
        trained = ((name, weight) for name, weight in model.named_parameters() if weight.requires_grad)
        self.gradients.append({name: weight.grad.clone() for name, weight in trained})


def rows_of(plan):
    """Arrange the rows so that KTOTrainer's shuffle leaves them in our first epoch's order, which it then rotates."""
    rows, seed = pairs.read(plan.source.path), plan.training.seed
    ours = datasets.Dataset.from_list(rows).select(Order(len(rows), len(rows), seed).examples_of(0))
    shuffled = datasets.Dataset.from_dict({"place": range(len(rows))}).shuffle(seed=seed)["place"]
    return ours.select(np.argsort(shuffled))


def train(plan, folder):
    model, tokenizer = trl_peer.load_model(plan, "tuned"), trl_peer.load_tokenizer(plan)
    assert isinstance(model.model.layers[0].mlp.up_proj, bitsandbytes.nn.Linear4bit)
    tokenizer.pad_token = tokenizer.eos_token  # ORPOTrainer does not choose one
    if plan.adapter:
        model = peft.PeftModel.from_pretrained(model, plan.adapter.path, is_trainable=True)
    settings = trl_peer.settings_of(plan, "tuned", folder / "trl")
    settings |= {"per_device_train_batch_size": plan.training.batch_size, "gradient_accumulation_steps": 1}
    trainer_class, config_class = TRAINERS[plan.objective.type]
    trainer = trainer_class(
        model,
        args=config_class(**settings, **plan.objective.model_dump(exclude={"type"}, exclude_none=True)),
        train_dataset=rows_of(plan),
        processing_class=tokenizer,
        peft_config=None if plan.adapter else trl_peer.lora_of(plan),
        callbacks=[follower := Follower(plan)],
    )
    trainer.train()
    logs = [each for each in trainer.state.log_history if "loss" in each]
    torch.save({"logs": logs, "gradients": follower.gradients}, folder / "trl.pt")


if __name__ == "__main__":
    for path in (Path(line.strip()) for line in sys.stdin):
        train(Plan.model_validate_json(path.read_text()), path.parent)
