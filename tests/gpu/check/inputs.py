"""Random weights in real models' shapes, and rows of ordinary lengths. A rehearsal has both at toy size."""

import numpy as np
import torch
import transformers

from qlorajob_trainer.data.masks import Example
from tests.benchmarks import pairs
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
# The experts are a quarter of Qwen3-30B-A3B's blocks, as all would take 57 GiB of disk.
_SIZES = {"8b": shapes.LLAMA_8B, "1b": shapes.LLAMA_1B, "experts": shapes.QWEN3_30B | {"num_hidden_layers": 12}}
_TOY_CHANGES = {
    "8b": {"num_hidden_layers": 3},
    "1b": {"num_hidden_layers": 1},
    "experts": {"num_hidden_layers": 2, "num_experts": 16, "moe_intermediate_size": 64, "head_dim": 16},
}
MEAN_LENGTH, LONGEST = (250, 2048) if ON_GPU else (16, 64)


def model_folder(name, work):
    folder = work / name
    if not (folder / "config.json").exists():
        sizes = {"model_type": "llama"} | _SIZES[name] | ({} if ON_GPU else _TOY | _TOY_CHANGES[name])
        models.write_in_blocks(transformers.AutoConfig.for_model(**sizes, max_position_embeddings=8192), folder, DEVICE)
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


def _texts(count, prompt_thirds):
    """Yield prompts, each with its completion."""
    tokenizer, rng = models.tiny_tokenizer(), np.random.RandomState(2)
    tokens = np.resize(tokenizer.encode(jobs.TICKETS.read_text()), 4 * LONGEST)
    for length in lengths(count):
        start = rng.randint(len(tokens) - length)
        yield [*map(tokenizer.decode, np.split(tokens[start : start + length], [length * prompt_thirds // 3]))]


def data_file(count, work):
    """A third of each row is its prompt."""
    rows = [{"prompt": prompt, "completion": completion} for prompt, completion in _texts(count, 1)]
    return pairs.write(rows, work / f"rows-{count}.jsonl")


def pairs_file(count, prompt_thirds, work):
    """Each rejected answer is the chosen one of the row before. The marks keep two answers from being the same."""
    prompts, answers = zip(*_texts(count, prompt_thirds), strict=True)
    rows = [
        pairs.pair(pairs.turns(f"Q{prompt}."), f"A{answers[place]}.", f"B{answers[place - 1]}.")
        for place, prompt in enumerate(prompts)
    ]
    return pairs.write(rows, work / f"pairs-{count}-{prompt_thirds}.jsonl")
