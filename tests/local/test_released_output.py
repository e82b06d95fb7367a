"""A small output that the release 60becc7 wrote opens whole today."""

import pytest

from tests.support import jobs, released_outputs

RELEASED = jobs.ROOT / "tests/support/released/training"


@pytest.mark.parametrize("distributed", [{}, pytest.param({"pods": 2, "strategy": "zero3"}, marks=pytest.mark.long)])
def test_it_resumes_to_the_same_losses(tmp_path, distributed):
    released_outputs.assert_resumes_to_the_same_losses(RELEASED, tmp_path, 6, distributed=distributed)


@pytest.mark.parametrize("name", ["experts", "multimodal"])
def test_a_model_that_is_set_up_in_another_way_today_resumes_as_it_began_and_merges(tmp_path, name):
    """The first has unquantised experts and an adapted router, and the second was loaded without its vision tower."""
    for folder in ("resumed", "merged"):
        (tmp_path / folder).mkdir()
    released_outputs.assert_resumes_to_the_same_losses(RELEASED.with_name(name), tmp_path / "resumed", 2)
    released_outputs.assert_merges_without_training(RELEASED.with_name(name), tmp_path / "merged")


def test_a_finished_one_succeeds_at_once(tmp_path):
    released_outputs.assert_succeeds_at_once(RELEASED, tmp_path)


def test_a_finished_output_can_be_merged_afterwards(tmp_path):
    released_outputs.assert_merges_without_training(RELEASED, tmp_path)
