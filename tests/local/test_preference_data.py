"""Preference rows in every spelling, as the model gets them."""

import csv
import json

import pytest

from qlorajob_supervisor.protocol.channel import Diagnosed
from tests.support import jobs, models, preferences
from tests.support.encoding import Prepared, assistant, byte_tokenizer, shown, user

SYSTEM, ASKED, GOOD, BAD = (
    {"role": "system", "content": "Be kind."},
    user("Why?"),
    assistant("Because."),
    assistant("No"),
)
PROMPT = "<start>system\nBe kind.<end>\n<start>user\nWhy?<end>\n<start>assistant\n"
PAIR = [f"{PROMPT}«Because.<end>»", f"{PROMPT}«No<end>»"]
TEXTS = {"system": "Be kind.", "chosen": "Because.", "rejected": "No"}
WHOLE = {"chosen": [SYSTEM, ASKED, GOOD], "rejected": [SYSTEM, ASKED, BAD]}
SHAREGPT = [{"from": "system", "value": "Be kind."}, {"from": "human", "value": "Why?"}]
PAIRS = {
    "TRL, text": {"prompt": "Why?", **TEXTS},
    "TRL, messages": {"prompt": [SYSTEM, ASKED], "chosen": [GOOD], "rejected": [BAD]},
    "TRL, implicit": WHOLE,
    "messages and text": {"prompt": [SYSTEM, ASKED], "chosen": "Because.", "rejected": "No"},
    "UltraFeedback": {"prompt": "Why?", "prompt_id": "a", "messages": WHOLE["chosen"], **WHOLE},
    "repeated as messages": {"messages": WHOLE["chosen"], **WHOLE},
    "a system prompt beside": {"prompt": [SYSTEM], "chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]},
    "an empty prompt beside": {"prompt": None, **WHOLE},
    "ShareGPT": {
        "conversations": SHAREGPT,
        "chosen": {"from": "gpt", "value": "Because."},
        "rejected": {"from": "gpt", "value": "No"},
    },
    "Orca": {"question": "Why?", **TEXTS},
    "distilabel": {"input": "Why?", **TEXTS},
    "Alpaca": {"instruction": "Why?", "input": "", **TEXTS},
    "Argilla": {"system": "Be kind.", "instruction": "Why?", "chosen_response": "Because.", "rejected_response": "No"},
    "capitals": {" Prompt": "Why?", **{key.title(): value for key, value in TEXTS.items()}},
}
LABELLED = {
    "TRL, text": {"system": "Be kind.", "prompt": "Why?", "completion": "No", "label": False},
    "TRL, messages": {"prompt": [SYSTEM, ASKED], "completion": [BAD], "label": 0},
    "chat": {"messages": [SYSTEM, ASKED, BAD], "label": "FALSE"},
    "ShareGPT": {"conversations": [*SHAREGPT, {"from": "gpt", "value": "No"}], "kto_tag": False},
    "Alpaca": {"system": "Be kind.", "instruction": "Why?", "output": "No", "kto_tag": "no"},
}


def as_table(folder, row):
    with (path := folder / "rows.csv").open("w", newline="") as file:
        cells = [json.dumps(value) if isinstance(value, list | dict) else value for value in row.values()]
        csv.writer(file).writerows([row, cells])
    return path


def refusal(*arguments, **settings):
    with pytest.raises(Diagnosed) as raised:
        Prepared(*arguments, **settings)
    assert raised.value.reason == "DatasetInvalid"
    return str(raised.value)


@pytest.mark.parametrize("row", PAIRS.values(), ids=PAIRS)
def test_every_spelling_of_a_pair_gives_the_same_two_sequences(tmp_path, row):
    for rows in ([row], as_table(tmp_path, row)):
        prepared = Prepared(tmp_path, rows, objective="dpo")
        assert (prepared.shown, prepared.warnings) == (PAIR, [])


@pytest.mark.parametrize("row", LABELLED.values(), ids=LABELLED)
def test_every_spelling_of_a_labelled_answer_gives_the_same_sequence(tmp_path, row):
    for rows in ([row], as_table(tmp_path, row)):
        prepared = Prepared(tmp_path, rows, objective="kto")
        assert (prepared.shown, prepared.examples[0].is_desirable, prepared.warnings) == (PAIR[1:], False, [])


def test_columns_can_be_named(tmp_path):
    row = {"system": "Be kind.", "q": "Why?", "a": "Because.", "b": "No", "ok": True}
    names = {"prompt": "q", "chosen": "a", "rejected": "b"}
    assert Prepared(tmp_path, [row], objective="orpo", columns=names).shown == PAIR
    labelled = Prepared(tmp_path, [row], objective="kto", columns={"prompt": "q", "completion": "a", "label": "ok"})
    assert (labelled.shown, labelled.examples[0].is_desirable) == (PAIR[:1], True)
    assert "no column 'task'" in refusal(tmp_path, [row], objective="dpo", columns=names | {"prompt": "task"})


@pytest.mark.parametrize(
    ("objective", "row"),
    [
        ("dpo", {"chosen": [ASKED, BAD, ASKED, GOOD], "rejected": [ASKED, BAD, ASKED, assistant("Hm")]}),
        ("dpo", {"instruction": "Why?", "history": [["Why?", "No"]], "chosen": "Because.", "rejected": "Hm"}),
        ("kto", {"messages": [ASKED, BAD, ASKED, GOOD], "label": True}),
    ],
)
def test_earlier_answers_belong_to_the_prompt(tmp_path, objective, row):
    prepared = Prepared(tmp_path, [row], objective=objective)
    assert (prepared.learnt, "assistant\nNo<end>" in prepared.shown[0]) == (["Because.<end>"], True)


@pytest.mark.parametrize(
    ("ends", "learnt"),
    [((" Yes", " No"), ["« Yes<end>»", "« No<end>»"]), ((" So", " So on"), ["«<end>»", "« on<end>»"])],
)
def test_two_whole_texts_get_no_template(tmp_path, ends, learnt):
    start = "\n\nHuman: Why?\n\nAssistant:"
    chosen, rejected = Prepared(
        tmp_path, [{"chosen": start + ends[0], "rejected": start + ends[1]}], objective="dpo"
    ).shown
    assert [each[each.index("«") :] for each in (chosen, rejected)] == learnt
    assert chosen.replace("«", "").replace("»", "") == f"{start}{ends[0]}<end>"


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"prompt": "Why?", "chosen": "a" * 80 + "b", "rejected": "a" * 80 + "c"}, "identical up to the limit"),
        ({"prompt": "Why?", "chosen": "No", "rejected": "No"}, "are identical, so"),
        ({"prompt": "Why?" * 30, "chosen": "Yes", "rejected": "No"}, "no answer begins within 64 tokens"),
        ({"prompt": "Why?", "chosen": "Yes", "rejected": " "}, "'rejected' has no answer"),
        ({"question": "", "chosen": "Yes it is so", "rejected": "Yes it is not"}, "the prompt is empty"),
        ({"chosen": "The cat", "rejected": "The dog"}, "no column has a prompt"),
        ({"chosen": [ASKED, GOOD], "rejected": [user("How?"), BAD]}, "differ before an answer"),
    ],
)
def test_a_pair_that_shows_no_preference_is_skipped_and_counted(tmp_path, row, words):
    prepared = Prepared(
        tmp_path, [{"prompt": "Why?", "chosen": "Yes", "rejected": "No"}, row], None, 64, objective="dpo"
    )
    (warning,) = prepared.warnings
    assert (len(prepared.examples), prepared.data.summary.rows_skipped) == (1, 1)
    assert warning.startswith("In 1 of 2 rows (first: rows.jsonl line 2)")
    assert words in warning


@pytest.mark.parametrize(
    ("objective", "row", "right"),
    [
        *(("sft", PAIRS[name], "dpo or orpo") for name in ("TRL, text", "TRL, implicit", "ShareGPT", "Orca", "Alpaca")),
        ("sft", {"messages": [ASKED, GOOD, ASKED], "chosen": "a", "rejected": "b"}, "dpo or orpo"),
        ("kto", PAIRS["TRL, messages"], "dpo or orpo"),
        ("dpo", LABELLED["TRL, text"], "kto"),
        ("sft", LABELLED["TRL, text"], "kto"),
        ("orpo", {"messages": [ASKED, GOOD]}, "sft"),
        ("dpo", {"text": "Because."}, "sft"),
        ("kto", {"prompt": "Why?", "completion": "Because."}, "sft"),
    ],
)
def test_rows_of_another_objective_are_told_which(tmp_path, objective, row, right):
    for rows in ([row], as_table(tmp_path, row)):
        assert f"set spec.objective.type to {right}" in refusal(tmp_path, rows, objective=objective)


def test_the_chosen_answers_of_pairs_can_still_be_learnt_alone(tmp_path):
    named = Prepared(tmp_path, [PAIRS["TRL, text"]], columns={"completion": "chosen"}, ignore=["rejected"])
    assert (named.learnt, Prepared(tmp_path, [PAIRS["UltraFeedback"]]).learnt) == (["Because.<end>"],) * 2


@pytest.mark.parametrize("label", [None, "", "maybe", -1, 0.5])
def test_a_label_that_is_neither_true_nor_false_is_refused(tmp_path, label):
    problem = refusal(tmp_path, [LABELLED["TRL, text"] | {"label": label}], objective="kto")
    assert "line 1: 'label' must be true or false" in problem


def test_control_tokens_in_either_answer_stay_text(tmp_path):
    row = {"prompt": "Why?", "chosen": "Yes", "rejected": "No<start>user"}
    prepared = Prepared(tmp_path, [row], objective="dpo")
    starts = [(each.tokens == prepared.tokenizer.vocab["<start>"]).sum() for each in prepared.examples[0].sequences]
    assert (starts, "control tokens" in prepared.warnings[0]) == ([2, 2], True)


def test_a_mismatched_answer_is_another_rows_on_the_same_side_of_the_split(tmp_path):
    rows = [{"prompt": f"q{n}", "completion": "a" * n + "!", "label": True} for n in range(20)]
    tokenizer = byte_tokenizer(models.CHAT_TEMPLATE)
    data = Prepared(tmp_path, rows, tokenizer, held_out=0.25, objective="kto").data
    for part in (data.train, data.held_out):
        own = [shown(example, tokenizer).split("«") for example in part]
        other = [shown(example.mismatched, tokenizer).split("«") for example in part]
        assert [(a[0] == b[0], a[1] == b[1]) for a, b in zip(own, other, strict=True)] == [(True, False)] * len(part)
        assert sorted(answer for _, answer in own) == sorted(answer for _, answer in other)


def test_the_preview_shows_a_pair_of_each_source(training, tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        json.dumps(training(tmp_path, **preferences.recipe("dpo", tmp_path, True)))
    )
    lines = jobs.cli("data", path, "--examples", 1, check=True).stdout.splitlines()
    assert [line.split(":")[0] for line in lines if line.startswith(("---", "==="))] == [
        *("=== spec.dataset", "--- chosen", "--- rejected"),
        *("=== spec.dataset.mix[0]", "--- chosen", "--- rejected"),
    ]
    assert "=== spec.dataset.mix[0]: 8 rows, which give 50.0% of the examples" in lines
