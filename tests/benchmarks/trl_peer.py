"""One run of TRL's SFTTrainer or DPOTrainer on the steps that a plan describes. Prints its figures as JSON.

Usage: python -m tests.benchmarks.trl_peer PLAN.json KIND

Every kind but "defaults" has the plan's checkpointing, and on a GPU Liger's kernels and flash attention where that is
installed. Under sft, "tuned" is padding-free, and "padded" is not, which can be faster without flash attention. Under
dpo, "tuned" computes the reference in each step, and "precomputed" before the first. TRL has no padding-free DPO.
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
from tests.benchmarks import pairs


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


def load_model(plan, kind):
    on_gpu, dtype = plan.device == "cuda", BY_NAME[plan.training.precision].dtype
    nf4 = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    has_flash = on_gpu and kind != "defaults" and importlib.util.find_spec("flash_attn")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        plan.model,
        dtype=dtype,
        quantization_config=nf4,
        device_map={"": 0 if on_gpu else "cpu"},
        attn_implementation="flash_attention_2" if has_flash else "sdpa",
        use_kernels=None if kind == "defaults" else False,  # they would take the place of Liger's
    )
    for module in model.modules():  # a pass outside training would repack the weights for inference, for good
        module.support_avx512bf16_for_cpu = False
    return model


def load_tokenizer(plan):
    tokenizer = transformers.AutoTokenizer.from_pretrained(plan.model)
    tokenizer.chat_template = plan.chat_template or tokenizer.chat_template
    return tokenizer


def lora_of(plan):
    return peft.LoraConfig(
        task_type="CAUSAL_LM", r=plan.lora.rank, lora_alpha=plan.lora.alpha, target_modules="all-linear"
    )


def settings_of(plan, kind, folder):
    """Return the arguments that all of TRL's trainers take."""
    training, on_gpu = plan.training, plan.device == "cuda"
    micro_batch_size = training.micro_batch_size or training.batch_size
    tuned = {"use_liger_kernel": on_gpu, "activation_checkpointing": training.gradient_checkpointing == "always"}
    return (tuned if kind != "defaults" else {}) | {
        "output_dir": folder,
        "use_cpu": not on_gpu,
        "bf16": training.precision == "bf16",
        "fp16": training.precision == "fp16",
        "max_steps": training.max_steps,
        "per_device_train_batch_size": micro_batch_size,
        "gradient_accumulation_steps": training.batch_size // micro_batch_size,
        "learning_rate": training.learning_rate,
        "max_grad_norm": training.max_grad_norm,
        "seed": training.seed,
        "train_sampling_strategy": "sequential",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
    }


def in_our_order(rows, training):
    """Return the rows of all steps, so that both trainers learn the same and their losses can be compared."""
    order = Order(len(rows), training.batch_size, training.seed)
    return [rows[index] for step in range(training.max_steps) for index in order.examples_of(step)]


def sft_trainer(plan, kind, folder, **parts):
    tuned = {"padding_free": kind == "tuned", "max_length": None} if kind != "defaults" else {}  # its loss is chunked
    arguments = trl.SFTConfig(**settings_of(plan, kind, folder), **tuned, completion_only_loss=True)
    rows = rows_of(plan, parts["processing_class"], folder / "data")
    transformers.set_seed(plan.training.seed)
    trainer = trl.SFTTrainer(args=arguments, train_dataset=datasets.Dataset.from_list(rows), **parts)
    return trainer, [len(row["input_ids"]) for row in rows]


class TimedDpoTrainer(trl.DPOTrainer):
    reference_seconds = 0.0

    def _precompute_ref_logps(self, dataset, *arguments):
        # The first pass warms up and compiles kernels. Ours is not timed either, since it is the start-up trial.
        short = {name: dataset[0][name][:8] for name in ("prompt_ids", "chosen_ids", "rejected_ids")}
        self.compute_ref_log_probs(self.model, self._prepare_inputs(self.data_collator([short])))
        started = time.monotonic()
        dataset = super()._precompute_ref_logps(dataset, *arguments)
        self.reference_seconds += time.monotonic() - started
        return dataset


def dpo_trainer(plan, kind, folder, **parts):
    arguments = trl.DPOConfig(
        **settings_of(plan, kind, folder),
        max_length=plan.training.max_length,
        precompute_ref_log_probs=kind == "precomputed",
    )
    if kind != "defaults":
        # On a GPU, TRL sends only the answers' tokens through the head. Elsewhere it sends the prompts and the padding
        # too, which would flatter the trainer, so this makes it choose as on a GPU. Its kernels have their own check.
        trl.trainer.utils._use_triton = lambda _: True
    rows = datasets.Dataset.from_list(in_our_order(pairs.read(plan.source.path), plan.training))
    trainer = TimedDpoTrainer(args=arguments, train_dataset=rows, **parts)
    columns = ("prompt_ids", "chosen_ids", "prompt_ids", "rejected_ids")
    return trainer, [sum(len(row[name]) for name in columns) for row in trainer.train_dataset]


def main(plan, kind, folder):
    model, clock = load_model(plan, kind), Clock()
    parts = {"model": model, "processing_class": load_tokenizer(plan), "peft_config": lora_of(plan)}
    build = {"sft": sft_trainer, "dpo": dpo_trainer}[plan.objective.type]
    trainer, lengths = build(plan, kind, folder, **parts, callbacks=[clock])
    trainer.train()
    on_gpu = plan.device == "cuda"
    peak = torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    tokens, seconds = np.reshape(lengths, (plan.training.max_steps, -1)).sum(1), np.diff(clock.times)
    figures = {
        "tokensPerSecond": tokens.sum() / seconds.sum(),
        "medianTokensPerSecond": np.median(tokens / seconds),
        "tokens": int(tokens.sum()),
        "referenceSeconds": getattr(trainer, "reference_seconds", 0.0),
        "peakMemoryBytes": peak,
        "losses": clock.losses,
        "attention": model.config._attn_implementation,
        "microBatchSize": trainer.args.per_device_train_batch_size,
        "checkpointed": model.is_gradient_checkpointing,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Plan.model_validate_json(Path(sys.argv[1]).read_text()), sys.argv[2], Path(scratch))
