"""One run of TRL's SFTTrainer on the steps that a plan describes. Prints its figures as JSON.

Usage: python -m tests.benchmarks.trl_peer PLAN.json defaults|tuned
"""

# ruff: noqa: E402
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

# TRL needs neither, and accelerate would import them into it only because the trainer has installed them.
sys.modules |= {"deepspeed": None, "boto3": None}

import datasets
import peft
import torch
import transformers
import trl

from qlorajob.api.plan import Plan
from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.masks import Encoder
from qlorajob_trainer.data.order import Order


class Clock(transformers.TrainerCallback):
    def on_train_begin(self, *_, **__):
        self.started = time.monotonic()

    def on_log(self, *_, logs, **__):
        if "loss" in logs:
            self.seconds, self.loss = time.monotonic() - self.started, logs["loss"]


def rows_of(plan, tokenizer, folder):
    """Tokenised, and in the order of our steps, so that both learn the same and the losses can be compared."""
    training = plan.training
    preparation.prepare(plan.source, plan.dataset, Encoder(tokenizer, training.max_length), folder)
    data = examples.load(folder, 0, training.seed).train
    order = Order(len(data), training.batch_size, training.seed)
    chosen = [data[index] for step in range(training.max_steps) for index in order.examples_of(step)]
    return [
        {"input_ids": each.tokens.tolist(), "completion_mask": each.supervised.astype(int).tolist()} for each in chosen
    ]


def main(plan, kind, folder):
    training, on_gpu = plan.training, plan.device == "cuda"
    dtype = torch.bfloat16 if training.precision == "bf16" else torch.float32
    tokenizer = transformers.AutoTokenizer.from_pretrained(plan.model)
    rows = rows_of(plan, tokenizer, folder / "data")
    nf4 = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        plan.model, dtype=dtype, quantization_config=nf4, device_map={"": 0 if on_gpu else "cpu"}
    )
    tuned = {"padding_free": True, "max_length": None}  # its loss is chunked already
    tuned["activation_checkpointing"] = training.gradient_checkpointing == "always"
    micro_batch_size = training.micro_batch_size or training.batch_size
    arguments = trl.SFTConfig(
        output_dir=folder,
        use_cpu=not on_gpu,
        bf16=dtype == torch.bfloat16,
        max_steps=training.max_steps,
        per_device_train_batch_size=micro_batch_size,
        gradient_accumulation_steps=training.batch_size // micro_batch_size,
        learning_rate=training.learning_rate,
        completion_only_loss=True,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        **(tuned if kind == "tuned" else {}),
    )
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=plan.lora.rank, lora_alpha=plan.lora.alpha, target_modules="all-linear"
    )
    transformers.set_seed(training.seed)
    clock, dataset = Clock(), datasets.Dataset.from_list(rows)
    trl.SFTTrainer(
        model, arguments, train_dataset=dataset, processing_class=tokenizer, peft_config=lora, callbacks=[clock]
    ).train()
    peak = torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    speed = sum(len(row["input_ids"]) for row in rows) / clock.seconds
    figures = {"tokensPerSecond": speed, "peakMemoryBytes": peak, "losses": [clock.loss]}
    print(json.dumps(figures | {"microBatchSize": micro_batch_size, "checkpointed": model.is_gradient_checkpointing}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Plan.model_validate_json(Path(sys.argv[1]).read_text()), sys.argv[2], Path(scratch))
