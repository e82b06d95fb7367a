"""Columns and keys that carry meaning, and rows that are too long: each is learnt as it was meant, or is told."""

import json

import pytest

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.control_tokens import ControlTokens
from tests.support import models
from tests.support.encoding import Prepared, assistant, byte_tokenizer, user

PAIR = {"prompt": "Help?", "completion": "Yes."}
FIRST = "In 1 of 2 rows (first: rows.jsonl line 2), "


@pytest.mark.parametrize(
    "off", [{"weight": 0}, {"weight": "0"}, {"weight": "0.0"}, {"train": False}, {"Train": "FALSE"}, {"loss": False}]
)
def test_a_turn_that_is_switched_off_is_only_read(tmp_path, off):
    chat = [user("Spell it."), assistant("Recieve.", **off), user("No."), assistant("Receive.", weight="1")]
    prepared = Prepared(tmp_path, [{"messages": chat}])
    assert (prepared.learnt, "Recieve." in prepared.shown[0], prepared.warnings) == (["Receive.<end>"], True, [])


@pytest.mark.parametrize(
    "history", [[["1?", "One."]], json.dumps([["1?", "One."]]), [user("1?"), assistant("One.")]], ids=range(3)
)
def test_a_history_comes_before_the_instruction(tmp_path, history):
    prepared = Prepared(tmp_path, [{"instruction": "2?", "output": "Two.", "system": "Count.", "history": history}])
    chat = [{"role": "system", "content": "Count."}, user("1?"), assistant("One."), user("2?"), assistant("Two.")]
    assert (prepared.shown, prepared.warnings) == (Prepared(tmp_path, [{"messages": chat}]).shown, [])


@pytest.mark.parametrize(
    "answer",
    [
        *(assistant("No.", **{key: "7 x 13."}) for key in ("reasoning_content", "reasoning", "thinking")),
        assistant([{"type": "thinking", "thinking": "7 x 13."}, {"type": "text", "text": "No."}]),
    ],
)
@pytest.mark.parametrize("template", [models.CHAT_TEMPLATE, None], ids=["a template without reasoning", "none"])
def test_reasoning_that_the_template_has_no_place_for_is_learnt_in_tags(tmp_path, answer, template):
    prepared = Prepared(tmp_path, [{"messages": [user("Is 91 prime?"), answer]}], byte_tokenizer(template))
    assert prepared.learnt == ["<think>\n7 x 13.\n</think>\n\nNo.<end>"]
    assert ["no place for the reasoning" in each for each in prepared.warnings] == [True]


@pytest.mark.parametrize(
    "mark", [{"label": False}, {"label": "False"}, {"kto_tag": False}, {"train": False}, {"weight": "0"}]
)
def test_a_row_that_is_marked_as_bad_is_skipped_unless_the_mark_is_ignored(tmp_path, mark):
    (name,), rows = mark, [PAIR | {"label": True}, PAIR | {"completion": "Go away."} | mark]
    prepared = Prepared(tmp_path, rows)
    (warning,) = prepared.warnings
    assert (prepared.learnt, prepared.data.summary.rows_skipped) == (["Yes.<end>"], 1)
    assert (warning.startswith(f"{FIRST}{name!r} is false"), f"add {name} to spec.dataset.ignore" in warning) == (
        True,
        True,
    )
    ignoring = Prepared(tmp_path, rows, ignore=[name])
    assert (ignoring.learnt, ignoring.warnings) == (["Yes.<end>", "Go away.<end>"], [])


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (PAIR | {"images": ["red.png"]}, "images"),
        (PAIR | {"Audio": {"path": "a.wav"}}, "audio"),
        ({"messages": [user("What?", images=["aGk="]), assistant("Yes.")]}, "images"),
    ],
)
def test_a_row_that_needs_a_picture_is_refused_unless_that_is_ignored(tmp_path, row, name):
    with pytest.raises(Diagnosed, match=rf"line 2: it has '{name}'.*add {name} to spec\.dataset\.ignore"):
        Prepared(tmp_path, [PAIR | {"images": []} if "prompt" in row else {"messages": []}, row])
    assert Prepared(tmp_path, [row], ignore=[name]).learnt == ["Yes.<end>"]


@pytest.mark.parametrize(
    ("extra", "told"),
    [
        ({"context": "The manual says yes."}, "never sees what is in 'context'"),
        ({"history": "Asthma since 2019."}, "never sees what is in 'history'"),
        ({"label": 0, "split": "test"}, "never sees what is in 'label', 'split'"),
        ({"tools": [{"name": "add"}]}, "never sees what is in 'tools'"),
        ({"prompt": [user("Help?", train=True)]}, "only the assistant's are learnt"),
        ({"weight": 0.5}, "'weight' is neither 0 nor 1"),
        ({"completion": [assistant("Yes.", train_detail=[{"train": False}])]}, "never sees what is in 'train_detail'"),
        ({"id": 7, "source": "web", "created_at": "May", "notes": "", "split": "train", "question": "Help?"}, None),
    ],
)
def test_what_else_the_model_never_sees_is_told(tmp_path, extra, told):
    prepared = Prepared(tmp_path, [PAIR, PAIR | extra])
    assert prepared.learnt == ["Yes.<end>"] * 2
    assert [each.startswith(FIRST) and told in each for each in prepared.warnings] == [True] * bool(told)


def test_an_empty_column_is_named(tmp_path):
    (path := tmp_path / "rows.csv").write_text("Question,completion\n,Yes.\n ,No.\n")
    with pytest.raises(
        Diagnosed, match=r"In 2 of 2 rows \(first: rows.csv line 2\), the column 'Question' is empty"
    ) as found:
        Prepared(tmp_path, path, columns={"prompt": "Question"})
    assert "maxLength" not in str(found.value)


@pytest.mark.parametrize(
    ("column", "words", "allowance"),
    [
        ("prompt", "no answer begins within 64", "skippedRows"),
        ("completion", "answer is cut at 64", "unfinishedAnswers"),
    ],
)
def test_rows_past_the_length_are_told_and_refused_once_they_are_nearly_all(tmp_path, column, words, allowance):
    long = PAIR | {column: "and so on " * 20}
    (warning,) = Prepared(tmp_path, [PAIR, long], max_length=64).warnings
    assert (warning.startswith(FIRST), words in warning, "spec.training.maxLength" in warning) == (True, True, True)
    with pytest.raises(Diagnosed, match=f"In 9 of 10 rows .*{words}.*add {allowance} to spec.dataset.allow"):
        Prepared(tmp_path, [PAIR, *[long] * 9], max_length=64)
    assert words in Prepared(tmp_path, [PAIR, *[long] * 9], max_length=64, allow=[allowance]).warnings[0]


def test_long_texts_are_only_cut(tmp_path):
    (warning,) = Prepared(tmp_path, [{"text": "and so on " * 20}], max_length=64).warnings
    assert "what lies past 64 tokens" in warning


@pytest.mark.parametrize("text", ["Your order has left. " * 10_000, "=" * 200_000, " " * 3000 + "é" * 9000])
def test_only_the_start_of_a_long_text_is_tokenised_and_its_tokens_are_the_same(text):
    tokenizer = models.tiny_tokenizer()
    found = ControlTokens(tokenizer, False).encode(text, 100).ids
    assert (found[:101], len(found) < 2000) == (tokenizer.encode(text)[:101], True)


def test_nesting_that_only_a_template_trips_over_names_its_line(tmp_path):
    nested = "[" * 600 + "]" * 600
    row = '{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [{"name": "f", '
    (path := tmp_path / "rows.jsonl").write_text(row + '"arguments": {"a": ' + nested + "}}]}]}")
    with pytest.raises(Diagnosed, match="line 1: its lists or objects are nested too deeply"):
        Prepared(tmp_path, path)


def test_a_bad_file_in_a_folder_names_the_way_to_leave_it_out(tmp_path):
    (folder := tmp_path / "rows").mkdir()
    (folder / "a.jsonl").write_text(json.dumps(PAIR))
    (folder / "prices.csv").write_text("item,price\nInk,3\n")
    with pytest.raises(Diagnosed, match=r"prices\.csv line 2.*spec\.dataset\.files"):
        Prepared(tmp_path, folder)
    assert Prepared(tmp_path, folder, files=["*.jsonl"]).learnt == ["Yes.<end>"]
