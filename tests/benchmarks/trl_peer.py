"""One run of TRL's SFTTrainer on the steps that a plan describes. Prints its figures as JSON.

Usage: python -m tests.benchmarks.trl_peer PLAN.json defaults|tuned|padded

"tuned" is padding-free, and on a GPU has Liger's kernels and flash attention where that is installed. "padded" is the
same with padding, which can be faster without flash attention.
"""

# ruff: noqa: E402
import importlib.util
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

# TRL needs neither, and accelerate would import them into it only because the trainer has installed them.
sys.modules |= {"deepspeed": None, "boto3": None}

import datasets
import numpy as np
import peft
import torch
import transformers
import trl

from qlorajob.api.plan import Plan
from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.encoder import Encoder
from qlorajob_trainer.data.order import Order
from qlorajob_trainer.models.precision import BY_NAME


class Clock(transformers.TrainerCallback):
    def on_train_begin(self, *_, **__):
        self.times, self.losses = [time.monotonic()], []

    def on_log(self, *_, logs, **__):
        if "loss" in logs:
            self.times.append(time.monotonic())
            self.losses.append(logs["loss"])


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
    dtype = BY_NAME[training.precision].dtype
    tokenizer = transformers.AutoTokenizer.from_pretrained(plan.model)
    rows = rows_of(plan, tokenizer, folder / "data")
    nf4 = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    has_flash = on_gpu and kind != "defaults" and importlib.util.find_spec("flash_attn")
    attention = "flash_attention_2" if has_flash else "sdpa"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        plan.model,
        dtype=dtype,
        quantization_config=nf4,
        device_map={"": 0 if on_gpu else "cpu"},
        attn_implementation=attention,
        use_kernels=None if kind == "defaults" else False,  # they would take the place of Liger's
    )
    tuned = {"padding_free": kind == "tuned", "max_length": None, "use_liger_kernel": on_gpu}  # its loss is chunked
    tuned["activation_checkpointing"] = training.gradient_checkpointing == "always"
    micro_batch_size = training.micro_batch_size or training.batch_size
    arguments = trl.SFTConfig(
        output_dir=folder,
        use_cpu=not on_gpu,
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        max_steps=training.max_steps,
        per_device_train_batch_size=micro_batch_size,
        gradient_accumulation_steps=training.batch_size // micro_batch_size,
        learning_rate=training.learning_rate,
        completion_only_loss=True,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        **(tuned if kind != "defaults" else {}),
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
    tokens = np.reshape([len(row["input_ids"]) for row in rows], (training.max_steps, -1)).sum(1)
    seconds = np.diff(clock.times)
    speeds = {"tokensPerSecond": tokens.sum() / seconds.sum(), "medianTokensPerSecond": np.median(tokens / seconds)}
    figures = speeds | {"peakMemoryBytes": peak, "losses": clock.losses, "attention": attention}
    print(json.dumps(figures | {"microBatchSize": micro_batch_size, "checkpointed": model.is_gradient_checkpointing}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Plan.model_validate_json(Path(sys.argv[1]).read_text()), sys.argv[2], Path(scratch))
