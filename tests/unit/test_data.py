"""From files to conversations, and the order of examples."""

import gzip
import io
import json

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import decoding, order, preparation, rows, sources

ROWS = [{"instruction": "Café?", "input": "", "output": "Oui"}, {"instruction": "Add", "input": "1, 2", "output": "3"}]
CONVERSATIONS = [
    [{"role": "user", "content": "Café?"}, {"role": "assistant", "content": "Oui"}],
    [{"role": "user", "content": "Add\n\n1, 2"}, {"role": "assistant", "content": "3"}],
]
SHAREGPT = [
    [{"from": "human", "value": a["content"]}, {"from": "gpt", "value": b["content"]}] for a, b in CONVERSATIONS
]
CSV = 'instruction,input,output\nCafé?,,Oui\nAdd,"1, 2",3\n'
TSV = "instruction\tinput\toutput\nCafé?\t\tOui\nAdd\t1, 2\t3\n"


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def parquet(values):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(values), file := io.BytesIO())
    return file.getvalue()


def contents(path, content=None, **dataset):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = Dataset.model_validate({"uri": "file:///rows", **dataset})
    return [each for some in preparation.contents(Place(scheme="file", path=str(path)), settings) for each in some]


SPELLINGS = [
    ("rows", lines(ROWS)),
    ("rows.json", json.dumps(ROWS, indent=2)),
    ("rows.json", json.dumps({"version": 1, "data": ROWS})),
    ("rows.jsonl", lines(ROWS).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
    ("rows.txt", lines(ROWS).encode("utf-16")),
    ("rows.jsonl", lines(ROWS).encode("cp1252")),
    ("rows.jsonl.gz", gzip.compress(lines(ROWS).encode())),
    ("rows", lines({key.title(): value for key, value in row.items()} for row in ROWS)),
    ("rows", lines([{"instruction": "Café?", "input": None, "output": "Oui"}, ROWS[1] | {"output": 3}])),
    ("rows", lines({"messages": messages, "text": "ignored"} for messages in CONVERSATIONS)),
    ("rows", lines({"conversations": turns} for turns in SHAREGPT)),
    ("rows", lines({"prompt": a["content"], "completion": b["content"]} for a, b in CONVERSATIONS)),
    ("rows.csv", CSV),
    ("rows.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
    ("rows.csv", CSV.replace("\n", "\r").encode("cp1252")),
    ("rows.csv", "sep=;\n" + TSV.replace("\t", ";")),
    ("rows.csv", "Export of 1 May, all rows,,\n\n" + CSV.replace("output", " Output ").replace("Oui\n", "Oui\n,,\n\n")),
    ("rows.csv", 'instruction, input, output\nCafé?, , Oui\nAdd, "1, 2", 3'),
    ("rows.csv", CSV.replace("Oui\n", "Oui\n\ufeffinstruction,input,output\n")),
    ("rows.csv", 'prompt,completion\nCafé?,Oui\n"Add\r\n\r\n1, 2",3\n'),
    ("rows.csv.gz", gzip.compress(CSV.encode())),
    ("rows.tsv", TSV),
    ("rows.tsv", 'prompt\tcompletion\nCafé?\tOui\n"Add\n\n1, 2"\t3\n'),
    ("rows.txt", TSV.encode("utf-16")),
    ("rows.parquet", parquet(ROWS)),
    ("rows.parquet.gz", gzip.compress(parquet([{"messages": messages} for messages in CONVERSATIONS]))),
]


@pytest.mark.parametrize(("name", "content"), SPELLINGS, ids=range(len(SPELLINGS)))
def test_every_spelling_gives_the_same_conversations(tmp_path, name, content):
    assert [each.messages for each in contents(tmp_path / name, content)] == CONVERSATIONS


def test_columns_can_have_other_names(tmp_path):
    found = contents(tmp_path / "rows.csv", "id,Q,a\n1,Café?,Oui", columns={"prompt": "q", "completion": "a"})
    assert found[0].messages == CONVERSATIONS[0]


@pytest.mark.parametrize(
    ("name", "content", "answer"),
    [
        ("rows", '{"prompt": "Price?", "completion": 1.50}', "1.50"),
        ("rows.csv", "prompt,completion\nCode?,007", "007"),
        ("rows.csv", "prompt,completion\nKnown?,NA", "NA"),
        ("rows.tsv", 'prompt\tcompletion\nSay\t"Hi," she said', '"Hi," she said'),
    ],
)
def test_an_answer_keeps_its_spelling(tmp_path, name, content, answer):
    assert contents(tmp_path / name, content)[0].messages[1]["content"] == answer


def test_a_text_file_has_a_row_on_each_line(tmp_path):
    found = contents(tmp_path / "book.txt", "[One] text, more\r\n\r\ntext\n")
    assert [(each.text, each.place) for each in found] == [
        ("[One] text, more", "book.txt line 1"),
        ("text", "book.txt line 3"),
    ]


def test_rows_longer_than_a_read_are_whole(tmp_path):
    texts = ["é" * size for size in (2**18 - 12, 3, 2**19, 1)]
    found = contents(tmp_path / "rows.json", json.dumps([{"text": text} for text in texts], indent=1))
    assert [(each.text, each.place[10:]) for each in found] == [
        (text, f"line {2 + 3 * at}") for at, text in enumerate(texts)
    ]


def test_sharegpts_tool_calls_read_as_openais(tmp_path):
    tool, call = {"name": "add", "parameters": {}}, {"name": "add", "arguments": {"a": 1}}
    turns = {"human": "1?", "function_call": json.dumps(call), "observation": "2"}
    sharegpt = {
        "conversations": [{"from": who, "value": said} for who, said in turns.items()],
        "tools": json.dumps([tool]),
    }
    calls = [{"id": "call00001", "type": "function", "function": call | {"arguments": '{"a": 1}'}}]
    messages = [{"role": "user", "content": "1?"}, {"role": "assistant", "content": None, "tool_calls": calls}]
    messages.append({"role": "tool", "content": "2", "tool_call_id": "call00001"})
    openai = {"messages": messages, "tools": [{"type": "function", "function": tool}]}
    (found,) = contents(tmp_path / "rows", lines([sharegpt]))
    assert [found] == contents(tmp_path / "rows", lines([openai]))
    assert found.messages[1]["tool_calls"][0]["function"] == call


BAD = [
    ("rows", lines(ROWS) + '{"instruction": "x"\n' + lines(ROWS), "rows line 3: the row is not valid JSON"),
    ("rows", lines([*ROWS, {"instruction": "x"}]), "rows line 3: it has no column 'output'"),
    ("rows", lines([{"q": 1, "a": 2}]), "'q', 'a'.*spec.dataset.columns"),
    ("rows", lines([ROWS[0] | {"output": ["a"]}]), "'output' must be text"),
    ("rows", lines([{"messages": [{"role": "pilot", "content": "x"}]}]), "one has 'pilot'"),
    ("rows", lines([{"conversations": [{"from": "function_call", "value": "{"}]}]), "a tool call must be JSON"),
    ("rows", json.dumps(ROWS)[:-1], "cut short"),
    ("rows", lines(ROWS).encode() + b'{"text": "\xff"}', "rows line 3 has bytes that are not utf-8"),
    ("rows.gz", gzip.compress(lines(ROWS).encode())[:-9], "damaged gzip"),
    ("rows.csv", "Title\nq;a\n1;2\n", "rows.csv line 3: its columns are 'q', 'a'"),
    ("rows.csv", CSV + '"Two\nlines",,x\na,b,c,d\n', "rows.csv line 6: it has 4 cells under 3 columns"),
    ("rows.csv", CSV + '"never closed,,x\n', "rows.csv line 4: its quotes do not pair up"),
    ("rows.csv", "prompt,completion,Prompt\na,b,c", "two columns are named 'prompt'"),
    ("rows.csv", "<!DOCTYPE html>", "a web page"),
    ("rows.xlsx", b"PK\x03\x04", "a spreadsheet"),
    ("rows.parquet", parquet(ROWS)[:-9], "not a whole Parquet file"),
    ("rows.md", "words", "must be named .txt"),
    ("rows", '{"text": "' + "x" * (rows.MAX_ROW_CHARACTERS + 1), "rows line 1: the row is longer than the limit"),
    ("rows.txt", "x" * (rows.MAX_ROW_CHARACTERS + 1), "rows.txt line 1: the row is longer than the limit"),
]


@pytest.mark.parametrize(("name", "content", "words"), BAD, ids=[case[2] for case in BAD])
def test_a_bad_file_or_row_is_named(tmp_path, name, content, words):
    with pytest.raises(Diagnosed, match=words) as raised:
        contents(tmp_path / name, content)
    assert raised.value.reason == "DatasetInvalid"


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "rows").open("wb") as file:
        file.truncate(decoding.MAX_BYTES + 1)
    with pytest.raises(Diagnosed, match="larger than the limit of 32 GiB"):
        contents(path)


def test_a_folders_files_may_differ_in_kind(tmp_path):
    (tmp_path / "b.csv").write_text("prompt,completion\n" + '"Add\n\n1, 2",3')
    (tmp_path / "a.jsonl").write_text(lines(ROWS[:1]))
    assert [each.messages for each in contents(tmp_path)] == CONVERSATIONS


@pytest.mark.parametrize(
    ("names", "split", "expected"),
    [
        ("b.csv a.json notes.txt README.md ._a.json .cache/c.json dataset_info.json", None, "a.json b.csv"),
        (
            "data/train-0.parquet data/train-1.parquet data/test-0.parquet",
            None,
            "data/train-0.parquet data/train-1.parquet",
        ),
        ("train_sft.json train_gen.json", "train_sft", "train_sft.json"),
        ("contest.jsonl validation.jsonl", None, "contest.jsonl"),
        ("one.txt two.txt.gz", None, "one.txt two.txt.gz"),
    ],
)
def test_which_of_a_folders_files_are_read(names, split, expected):
    assert sources.choose(names.split(), split, "here") == expected.split()


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("main/train.csv hard/train.csv", "several subsets"),
        ("test.csv", "only test.csv"),
        ("a.csv a.json", "same rows"),
    ],
)
def test_a_folder_that_leaves_a_doubt_is_refused(names, words):
    with pytest.raises(Diagnosed, match=words):
        sources.choose(names.split(), None, "here")


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 8), st.integers(1, 5), st.integers(0, 3))
def test_an_epoch_has_each_example_once_however_it_is_split(count, batch_size, world_size, micro_batch_size, epoch):
    steps = order.Order(count, batch_size, seed=1)
    room = order.passes_needed(min(batch_size, count), world_size, micro_batch_size) * micro_batch_size
    seen = []
    for step in range(epoch * steps.steps_per_epoch, (epoch + 1) * steps.steps_per_epoch):
        examples = steps.examples_of(step)
        for share in order.shares([index % 7 for index in examples], world_size, room):
            seen += [examples[place] for place in share[:room]]
    assert sorted(seen) == list(range(count))


def test_the_order_that_checkpoints_rely_on_is_fixed():
    assert order.Order(10, 4, seed=42).examples_of(0) == [3, 1, 2, 9]


def test_ranks_get_even_tokens_rather_than_even_examples():
    assert order.shares([1, 9, 3, 2, 3], world_size=2, room=4) == [[1], [2, 4, 3, 0]]
