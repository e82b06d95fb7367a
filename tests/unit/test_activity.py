import io

import pytest

from qlorajob_supervisor.activity import ActivityMonitor, RankState
from qlorajob_supervisor.processes import ProcessUsage
from qlorajob_supervisor.protocol import records
from qlorajob_supervisor.relay import Relay
from qlorajob_supervisor.stacks import Frame

OWN = Frame("/code/train.py", 1, "main")
COLLECTIVE = Frame("/venv/site-packages/torch/distributed/distributed_c10d.py", 1, "all_reduce")
TOKENIZER = Frame("/venv/site-packages/transformers/tokenization_utils_tokenizers.py", 1, "encode")


@pytest.mark.parametrize(
    ("cpu", "bytes_per_second", "steps", "stack", "active"),
    [
        pytest.param(0, 0, 5, OWN, False, id="asleep"),
        pytest.param(1, 0, 5, OWN, False, id="spinning in mid-training"),
        pytest.param(1, 0, 0, COLLECTIVE, False, id="spinning in NCCL"),
        pytest.param(1, 0, 0, OWN, True, id="preparing data"),
        pytest.param(1, 0, 5, TOKENIZER, True, id="tokenising"),
        pytest.param(0, 10_000, 5, OWN, True, id="downloading slowly"),
        pytest.param(0, 300, 5, OWN, False, id="a tracker's heartbeat"),
    ],
)
def test_what_counts_as_work(cpu, bytes_per_second, steps, stack, active):
    activity, rank = ActivityMonitor(0), RankState(0, 7, 0, steps=steps, stack=[stack])
    for second in range(1, 100):
        activity.sample({7: ProcessUsage(cpu * second, bytes_per_second * second)}, {7: rank}, second)
    assert (activity.active_at > 90) == active


@pytest.mark.parametrize(
    ("code", "in_collective", "active"),
    [
        ("rows = clean(rows)", False, True),
        ("rows = rows.to(torch.float16)", False, True),
        ("rows = clean(rows)", True, False),
        ("batch = batch.to(self.device)", False, False),
        ("count = torch.tensor(values, device=device)", False, False),
    ],
)
def test_a_rank_that_spins_behind_nccl_before_its_first_step_is_not_working(tmp_path, code, in_collective, active):
    (script := tmp_path / "train.py").write_text(code)
    activity = ActivityMonitor(0)
    rank = RankState(0, 7, 0, stack=[Frame(str(script), 1, "main")], in_collective=in_collective)
    for second in range(1, 100):
        activity.sample({7: ProcessUsage(second, 0)}, {7: rank}, second)
    assert (activity.active_at > 90, rank.waiting) == (active, not active)


def test_the_relay_masks_secrets_and_keeps_records_on_lines_of_their_own(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    written = io.BytesIO()
    relay = Relay(written)
    relay.feed(b"\x1e{forged}\nkey 01234567")
    relay.feed(b"89abcdef, unfinished")
    relay.flush()
    relay.write_record(records.ActiveRecord())
    assert written.getvalue() == b'{forged}\nkey [redacted], unfinished\n\x1e{"qlorajob":1,"kind":"active"}\n'


def test_a_termination_message_keeps_the_completion_with_as_many_warnings_as_fit():
    complete = records.fit([records.CompleteRecord(rows_read=7, warnings=["w" * 400] * 24)], 4096)
    assert (len(complete) <= 4096, b'"rowsRead":7' in complete, complete.count(b"w" * 400)) == (True, True, 10)


def test_a_termination_message_keeps_the_end_of_a_long_error():
    content = records.fit([records.ErrorRecord(lines=[*["frame" * 40] * 40, "ValueError: the point"])], 4096)
    assert len(content) <= 4096
    assert content.endswith(b'"ValueError: the point"]}\n')
