"""A small output that the release 60becc7 wrote opens whole today."""

import pytest

from tests.support import jobs, released_outputs

RELEASED = jobs.ROOT / "tests/support/released/training"


@pytest.mark.parametrize("distributed", [{}, pytest.param({"pods": 2, "strategy": "zero3"}, marks=pytest.mark.long)])
def test_it_resumes_to_the_same_losses(tmp_path, distributed):
    released_outputs.assert_resumes_to_the_same_losses(RELEASED, tmp_path, 6, distributed=distributed)


def test_a_finished_one_succeeds_at_once(tmp_path):
    released_outputs.assert_succeeds_at_once(RELEASED, tmp_path)


def test_a_finished_output_can_be_merged_afterwards(tmp_path):
    released_outputs.assert_merges_without_training(RELEASED, tmp_path)
