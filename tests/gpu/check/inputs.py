"""Random weights in real models' shapes, and rows of ordinary lengths. A rehearsal has both at toy size."""

import itertools
import json

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from qlorajob_trainer.data.masks import Example
from tests.support import jobs, models, shapes

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
_TOY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_SIZES = {"8b": shapes.LLAMA_8B, "1b": shapes.LLAMA_1B}
_TOY_LAYERS = {"8b": 3, "1b": 1}
MEAN_LENGTH, LONGEST = (250, 2048) if ON_GPU else (16, 64)


def model_folder(name, work):
    """It is written a block at a time, so that neither the host nor the GPU need hold it in 16 bits."""
    folder = work / name
    if (folder / "config.json").exists():
        return folder
    sizes = _SIZES[name] | ({} if ON_GPU else _TOY | {"num_hidden_layers": _TOY_LAYERS[name]})
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192, dtype="bfloat16")
    with torch.device("meta"):
        skeleton = transformers.LlamaForCausalLM(config)
    models.tiny_tokenizer().save_pretrained(folder)
    generator, files = torch.Generator(DEVICE).manual_seed(0), {}
    for block, weights in itertools.groupby(skeleton.named_parameters(), lambda pair: pair[0].split(".")[:3]):
        shard = {key: torch.ones(weight.shape, dtype=torch.bfloat16, device=DEVICE) for key, weight in weights}
        for weight in (each for each in shard.values() if each.ndim > 1):
            weight.normal_(std=config.initializer_range, generator=generator)
        save_file(shard, folder / (file := f"{'-'.join(block)}.safetensors"), {"format": "pt"})
        files |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    config.save_pretrained(folder)  # last: it marks the folder as whole
    del shard, weight
    torch.cuda.empty_cache()
    return folder


def lengths(count):
    """Log-normal, as in chat data."""
    drawn = np.random.RandomState(0).lognormal(np.log(MEAN_LENGTH) - 0.32, 0.8, count)
    return drawn.clip(12, LONGEST).astype(int).tolist()


def examples(count):
    """The first has nothing to learn, as the trial wants it."""
    rng = np.random.RandomState(1)
    return [
        Example(rng.randint(512, size=length).astype(np.int32), (np.arange(length) >= length // 3) & (place > 0))
        for place, length in enumerate(lengths(count))
    ]


def data_file(count, work):
    """A third of each row is its prompt."""
    tokenizer, rng = models.tiny_tokenizer(), np.random.RandomState(2)
    tokens = np.resize(tokenizer.encode(jobs.TICKETS.read_text()), 4 * LONGEST)
    rows = []
    for length in lengths(count):
        start = rng.randint(len(tokens) - length)
        prompt, completion = map(tokenizer.decode, np.split(tokens[start : start + length], [length // 3]))
        rows.append(json.dumps({"prompt": prompt, "completion": completion}))
    (path := work / f"rows-{count}.jsonl").write_text("\n".join(rows))
    return path
