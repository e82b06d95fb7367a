"""How a step is split into micro-batches, and how full they are."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob.sizing import fitting, memory
from qlorajob.sizing.shape import ModelShape, short_rope_length
from qlorajob_trainer.data.micro_batches import BatchSplitter
from tests.support.jobs import manifest
from tests.support.shapes import LLAMA_8B, LLAMA_70B

GIB, LONGEST = 2**30, 2048
A10G, H100 = int(22.3 * GIB), int(79.1 * GIB)


def plan_of(**spec):
    valid = validate(manifest(**spec)).spec
    return resolve.plan(valid, resolve.locations(valid, str))


def work_of(config, **spec):
    shape, plan = ModelShape.of(config), plan_of(**spec)
    return memory.Workload(shape, plan, 2, memory.Paths.expected(shape, plan, 2))


def ordinary_steps(batch_size):
    """Log-normal lengths with a mean of 250, cut at 2,048."""
    lengths = np.random.RandomState(0).lognormal(5.13, 0.9, (200, batch_size)).clip(8, LONGEST).astype(int)
    assert (lengths.mean(), lengths.max()) == (pytest.approx(250, abs=10), LONGEST)
    return lengths.tolist()


@given(
    st.lists(st.integers(1, 900), min_size=1, max_size=60),
    st.integers(1, 9),
    st.integers(900, 4000),
    st.integers(1, 20),
    st.booleans(),
    st.sampled_from([None, 300]),
)
def test_each_example_is_in_one_micro_batch_within_the_limits(lengths, ranks, tokens, examples, packed, rope):
    by_rank = BatchSplitter(ranks, tokens, examples, packed, rope).split(lengths)
    assert (len(by_rank), len({len(batches) for batches in by_rank})) == (ranks, 1)
    batches = [batch for batches in by_rank for batch in batches if batch]
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for own in ([lengths[index] for index in batch] for batch in batches):
        assert len(own) <= examples
        assert (sum(own) if packed else len(own) * max(own)) <= tokens
        assert rope is None or min(own) > rope or max(own) <= rope


def test_ranks_get_nearly_equal_tokens():
    for lengths in ordinary_steps(128):
        by_rank = BatchSplitter(4, 4096, 32, True).split(lengths)
        loads = [sum(lengths[index] for batch in batches for index in batch) for batches in by_rank]
        assert max(loads) < 1.05 * sum(lengths) / 4


def test_short_examples_are_not_padded_to_a_long_one():
    assert BatchSplitter(1, 16_384, 16, False).split([100, 2000, 90, 1900, 110]) == [[[1, 3], [4, 0, 2]]]


@pytest.mark.parametrize(
    ("config", "available", "gpus", "batch_size", "fill"),
    [
        (LLAMA_8B, A10G, 1, 16, 0.7),  # a step holds one and a half passes, so no split could reach four fifths
        (LLAMA_8B, A10G, 1, 64, 0.8),
        (LLAMA_8B, A10G, 4, 128, 0.8),
        (LLAMA_70B, H100, 1, 32, 0.8),
        (LLAMA_70B, H100, 8, 256, 0.8),
        (LLAMA_8B, H100, 2, 512, 0.8),
    ],
    ids=["the default batch", "8B, an A10G", "8B, four A10Gs", "70B, an H100", "70B, eight H100s", "8B, two H100s"],
)
def test_passes_are_four_fifths_full_where_the_step_has_the_tokens(config, available, gpus, batch_size, fill):
    work = work_of(config, training={"batchSize": batch_size}, distributed={"gpusPerPod": gpus})
    fit, steps = fitting.choose(work, 10**6, LONGEST, available), ordinary_steps(batch_size)
    splitter = BatchSplitter(gpus, fit.micro_batch_tokens, fitting.most_examples(work.plan), True)
    passes = sum(len(splitter.split(lengths)[0]) for lengths in steps)
    fewest = sum(math.ceil(sum(lengths) / gpus / fit.micro_batch_tokens) for lengths in steps)
    tokens = np.sum(steps) / gpus / passes
    print(f"{tokens:.0f} of {fit.micro_batch_tokens} tokens a pass, in {passes} passes where {fewest} is the least")
    assert (fit.fits, tokens >= fill * fit.micro_batch_tokens, passes <= 1.02 * fewest) == (True, True, True)


def test_a_pass_is_checkpointed_by_its_own_size():
    work = work_of(LLAMA_70B)
    layers = [fitting.fewest_checkpointed_layers(work, tokens, tokens, H100) for tokens in (500, 1500, 2048, 10**5)]
    assert 0 == layers[0] < layers[1] < layers[2] < layers[3] == 80


def test_the_budget_is_no_larger_than_the_steps_and_no_smaller_than_an_example():
    work = work_of(LLAMA_8B)
    assert [fitting.choose(work, wanted, 700, H100).micro_batch_tokens for wanted in (300, 3000)] == [700, 3000]


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_scaling": {"type": "longrope", "long_factor": [2.0]}, "original_max_position_embeddings": 512},
        {"rope_parameters": {"rope_type": "longrope", "long_factor": [2.0], "original_max_position_embeddings": 512}},
    ],
    ids=["as published", "as loaded"],
)
def test_short_examples_share_no_pass_with_one_that_switches_longrope(settings):
    splitter = BatchSplitter(1, 4096, 4, True, short_rope_length(LLAMA_8B | settings))
    assert splitter.split([512, 513, 20, 600]) == [[[3, 1], [0, 2]]]


@pytest.mark.parametrize(
    ("batch_size", "distributed", "words"),
    [
        (16, {"gpusPerPod": 8}, "gives each GPU about 500 tokens in a step, too few to keep it busy. With 66 or more"),
        (16, {"gpusPerPod": 1}, None),
        (2, {"gpusPerPod": 0}, None),
    ],
)
def test_a_batch_that_cannot_keep_the_ranks_busy_is_named(batch_size, distributed, words):
    warnings = fitting.small_batch_warnings(plan_of(training={"batchSize": batch_size}, distributed=distributed), 250)
    assert [words in warning for warning in warnings] == ([True] if words else [])
