"""The memory estimate beside the measured peak of real trainings on the CPU. Exits 1 if one is over 15% off.

With --fitted, runs the few configurations from which the estimate's CPU constants were taken.
"""

import concurrent.futures
import json
import os
import random
import sys
import tempfile
from pathlib import Path

import torch
import transformers

from qlorajob.planning import advice
from qlorajob.planning.validation import validate
from qlorajob.sizing.shape import ModelShape
from tests.benchmarks.throughput import ours
from tests.support import jobs, models

NAMES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_key_value_heads", "vocab_size")
# The model's kind and sizes, then the examples in a pass, their length, the checkpointing and the LoRA rank.
FITTED = [
    ("llama", (256, 1024, 4, 4, 2000), 1, 64, "never", 8),
    ("llama", (384, 1536, 8, 4, 16000), 4, 512, "never", 16),
    ("llama", (512, 2048, 8, 2, 32000), 4, 512, "always", 16),
    ("llama", (1024, 4096, 4, 4, 32000), 1, 128, "never", 64),
    ("llama", (576, 1536, 10, 4, 49152), 4, 448, "always", 16),
    ("llama", (192, 640, 14, 2, 96000), 5, 300, "never", 8),
    ("mistral", (320, 1120, 16, 4, 1000), 6, 128, "never", 64),
]
HELD_BACK = [
    ("llama", (256, 768, 12, 2, 8000), 8, 256, "never", 8),
    ("llama", (256, 768, 12, 2, 8000), 8, 256, "always", 8),
    ("llama", (768, 2048, 6, 8, 49152), 2, 256, "never", 32),
    ("llama", (128, 512, 6, 1, 128000), 2, 1024, "never", 4),
    ("llama", (1280, 3456, 3, 2, 4000), 1, 256, "always", 128),
    ("qwen2", (448, 2432, 6, 2, 75000), 3, 384, "never", 16),
    ("qwen2", (448, 2432, 6, 2, 75000), 3, 384, "always", 16),
    ("mistral", (512, 1792, 4, 2, 32000), 1, 2048, "never", 8),
    ("mistral", (384, 1344, 12, 2, 3000), 3, 320, "never", 96),
    ("qwen2", (512, 1408, 10, 4, 12000), 2, 192, "always", 64),
    ("phi3", (384, 1024, 8, 8, 32064), 2, 640, "never", 16),
    ("granite", (640, 2560, 5, 2, 20000), 12, 96, "always", 16),
    ("olmo2", (256, 1376, 10, 8, 50000), 4, 320, "never", 32),
    ("llama", (256, 1536, 48, 2, 4000), 4, 768, "always", 8),
]


def measure(case):
    kind, sizes, batch, length, checkpointing, rank = case
    config = transformers.AutoConfig.for_model(
        kind, **dict(zip(NAMES, sizes, strict=True)), num_attention_heads=8, pad_token_id=0
    )
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), random.Random(0)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        models.tiny_tokenizer().save_pretrained(folder)
        words = jobs.TICKETS.read_text().split()
        (folder / "rows.jsonl").write_text(
            "\n".join(json.dumps({"text": " ".join(rng.choices(words, k=length))}) for _ in range(2 * batch))
        )
        job = jobs.manifest(
            model={"uri": f"file://{folder}"},
            dataset={"uri": f"file://{folder}/rows.jsonl", "evalFraction": 0.0},
            output={"uri": f"file://{folder}/out"},
            lora={"rank": rank},
            training={
                "batchSize": batch,
                "microBatchSize": batch,
                "maxLength": length,
                "gradientCheckpointing": checkpointing,
            },
            distributed={"gpusPerPod": 0},
        )
        shape = ModelShape.of(json.loads((folder / "config.json").read_text()))
        return advice.fit(validate(job).spec, shape, 2**40).estimate, ours(job, folder)["peakMemoryBytes"]


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    transformers.utils.logging.disable_progress_bar()
    cases, worst = FITTED if "--fitted" in sys.argv else HELD_BACK, 0
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        for case, (estimate, measured) in zip(cases, pool.map(measure, cases), strict=True):
            error, parts = estimate.peak / measured - 1, [size // 2**20 for size in estimate.parts.values()]
            print(
                f"{case}: {estimate.peak / 2**20:.0f} MiB {parts}, measured {measured / 2**20:.0f}, {error:+.0%}",
                flush=True,
            )
            worst = max(worst, abs(error))
    sys.exit(0 if worst <= 0.15 else "A target was missed.")


if __name__ == "__main__":
    main()
