"""The outputs that each released commit wrote open whole today."""

import pytest

from tests.support import released_outputs


@pytest.mark.parametrize("step", [15, 30])
def test_one_resumes_to_the_same_losses(shared, tmp_path, step):
    released_outputs.assert_resumes_to_the_same_losses(shared / "released/60becc7", tmp_path, step)


def test_a_finished_one_succeeds_at_once(shared, tmp_path):
    released_outputs.assert_succeeds_at_once(shared / "released/60becc7", tmp_path)
