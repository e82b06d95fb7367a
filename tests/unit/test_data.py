"""Tests how files are found, decoded and turned into conversations, and the order of examples."""

import bz2
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import tracemalloc
import zipfile

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import compression, files, order, preparation, rows, sources
from qlorajob_trainer.data.micro_batches import BatchSplitter
from qlorajob_trainer.data.options import ReadOptions
from tests.support import jobs, web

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


def arrow(values, writer=pyarrow.ipc.new_stream):
    table, file = pyarrow.Table.from_pylist(values), io.BytesIO()
    with writer(file, table.schema) as stream:
        stream.write_table(table)
    return file.getvalue()


def zstandard(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


def workbook(formats=(), **sheets):
    book = openpyxl.Workbook()
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for cells in table:
            sheet.append(cells)
        for cell, number_format in formats:
            sheet[cell].number_format = number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, "<workbook/>")
    return file.getvalue()


def plan_for(**changes):
    spec = validate(jobs.manifest(**changes)).spec
    return resolve.plan(spec, resolve.locations(spec, str))


def contents(path, content=None, warnings=None, **dataset):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = Dataset.model_validate({"uri": "file:///rows", **dataset})
    place = Place(scheme="file", path=str(path))
    return list(preparation.contents(place, settings, [] if warnings is None else warnings))


SPELLINGS = [
    ("rows", lines(ROWS)),
    ("rows.json", json.dumps(ROWS, indent=2)),
    ("rows.json", json.dumps({"version": 1, "data": ROWS})),
    ("rows.jsonl", lines(ROWS).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
    ("rows.txt", lines(ROWS).encode("utf-16")),
    ("rows.jsonl", lines(ROWS).encode("cp1252")),
    ("rows.jsonl", lines(ROWS).encode("utf-16-be")),
    ("rows.jsonl", lines(ROWS).encode("utf-32")),
    ("rows.jsonl", lines(ROWS).replace('""', "NaN").replace("\n", ",\n\ufeff")),
    ("rows.json", json.dumps(ROWS[:1]) + json.dumps(ROWS[1:])),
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
    ("rows.jsonl.zst", b"".join(zstandard(lines([row]).encode()) for row in ROWS)),
    ("rows.csv.bz2", bz2.compress(CSV.encode())),
    ("rows.json.xz", lzma.compress(json.dumps(ROWS).encode())),
    ("data-00000-of-00001.arrow", arrow(ROWS)),
    ("rows.feather", arrow(ROWS, pyarrow.ipc.new_file)),
    ("rows.xlsx", workbook(Rows=[["Title"], [], list(ROWS[0]), ["Café?", None, "Oui"], [], ["Add", "1, 2", 3.0]])),
    ("rows", workbook(May=[list(ROWS[0]), list(ROWS[0].values())], June=[list(ROWS[1]), list(ROWS[1].values())])),
    ("rows.txt", CSV),
    ("rows.parquet", parquet(ROWS)),
    ("rows.parquet.gz", gzip.compress(parquet([{"messages": messages} for messages in CONVERSATIONS]))),
]


@pytest.mark.parametrize(("name", "content"), SPELLINGS, ids=range(len(SPELLINGS)))
def test_every_spelling_gives_the_same_conversations(tmp_path, name, content):
    assert [each.messages for each in contents(tmp_path / name, content)] == CONVERSATIONS


SENTENCES = {
    "cp1251": ("Как сбросить пароль?", "Откройте настройки и выберите пункт «Безопасность»."),
    "cp1250": ("Jak zmienić hasło?", "Otwórz ustawienia, a następnie wybierz bezpieczeństwo i potwierdź swoją prośbę."),
    "cp1254": ("Şifremi nasıl değiştirebilirim?", "Ayarları açın ve güvenlik bölümünü seçin."),  # noqa: RUF001
    "cp1252": ("Où est ma commande ?", "Elle a été expédiée hier, et le reçu de 20 € est déjà prêt."),
    "utf-16": ("パスワードは?", "上の設定を開いてください。"),
    "utf-8": ("Zażółć?", "Привет, 世界"),
}


@pytest.mark.parametrize("encoding", SENTENCES)
@pytest.mark.parametrize(("ascii_rows", "repeats"), [(0, 1), (0, 1000), (6000, 1)], ids=["short", "long", "late"])
def test_the_encoding_is_detected_and_logged(tmp_path, capsys, encoding, ascii_rows, repeats):
    pairs = [("Where is my order?", "It left our warehouse today.")] * ascii_rows + [SENTENCES[encoding]] * repeats
    table = "".join(f"{prompt};{answer}\r\n" for prompt, answer in [("prompt", "completion"), *pairs])
    found = contents(tmp_path / "rows.csv", table.encode(encoding), warnings := [])
    assert [tuple(turn["content"] for turn in each.messages) for each in found] == pairs
    assert capsys.readouterr().out == f"qlorajob: reading rows.csv as {encoding}\n"
    assert [f"guessed to be {encoding}" in each for each in warnings] == ([] if "utf" in encoding else [True])


def test_damaged_utf8_that_passes_for_a_code_page_is_shown_garbled_in_a_warning(tmp_path):
    path, row = tmp_path / "rows.jsonl", lines([{"text": "Le café est prêt"}]).encode()
    contents(path, row * 3 + b'{"text": "l\x92heure"}\n' + row * 50, warnings := [])
    (warning,) = warnings
    assert re.match(r"rows.jsonl was guessed to be cp\d+, in which it reads 'caf..', 'pr..t'", warning)
    with pytest.raises(Diagnosed, match="line 4 has bytes that are not utf-8"):
        contents(path, encoding="utf-8")


def test_shift_jis_keeps_the_backslashes_of_json(tmp_path):
    text = "設定を開いてください。\n次に、新しいパスワードを入力します。"
    assert contents(tmp_path / "rows.jsonl", lines([{"text": text}]).encode("cp932"))[0].text == text


@pytest.mark.parametrize("padding", [*range(4083, 4088), *range(16371, 16376)])
def test_a_letter_across_the_edge_of_the_sample_is_still_utf8(tmp_path, padding):
    text = "a" * padding + "é" + "b" * 20_000
    assert contents(tmp_path / "rows.jsonl", lines([{"text": text}]))[0].text == text


@pytest.mark.parametrize("text", ["1 +AGE- 2", "~{<:Ky2;~}", '<meta charset="utf-16">', "\x1b[1mbold\x1b[0m"])
def test_ascii_is_never_taken_for_another_encoding(tmp_path, text):
    assert contents(tmp_path / "rows.txt", text)[0].text == text


@pytest.mark.parametrize(
    ("saved_as", "encoding"), [("cp850", "cp850"), ("mac-roman", "macintosh"), ("utf-8-sig", "UTF-8")]
)
def test_the_specs_encoding_overrules_detection(tmp_path, saved_as, encoding):
    found = contents(tmp_path / "rows.csv", CSV.encode(saved_as), warnings := [], encoding=encoding)
    assert ([each.messages for each in found], warnings) == (CONVERSATIONS, [])


@pytest.mark.parametrize(
    ("encoding", "line_end", "line"), [("utf-8", "\n", 2), ("ascii", "\r", 2), ("utf-16", "\n", 1)]
)
def test_a_wrong_encoding_is_refused(tmp_path, encoding, line_end, line):
    words = f"rows.csv line {line} has bytes that are not {encoding}.*spec.dataset.encoding"
    with pytest.raises(Diagnosed, match=words):
        contents(tmp_path / "rows.csv", CSV.replace("\n", line_end).encode("cp1252"), encoding=encoding)


def test_the_plan_holds_the_encoding_only_when_it_is_set():
    assert "encoding" not in plan_for().to_short_wire()["dataset"]
    assert plan_for(dataset={"encoding": "cp1251"}).to_short_wire()["dataset"]["encoding"] == "cp1251"


@pytest.mark.parametrize("name", ["cp9999", "base64", "rot13", "undefined"])
def test_the_encoding_must_be_a_text_codec(name):
    with pytest.raises(ValidationError, match="is not a text encoding"):
        Dataset(uri="file:///rows", encoding=name)


def test_a_large_json_array_is_not_held_in_memory(tmp_path):
    (path := tmp_path / "rows.json").write_text(json.dumps([{"text": "word " * 2000}] * 4000))
    tracemalloc.start()
    count = sum(1 for _ in files.read(path, path.name, ReadOptions(), bool, []))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 4000
    assert peak < path.stat().st_size / 4


def test_columns_can_have_other_names(tmp_path):
    found = contents(tmp_path / "rows.csv", "id,Q,a\n1,Café?,Oui", columns={"prompt": "q", "completion": "a"})
    assert found[0].messages == CONVERSATIONS[0]


@pytest.mark.parametrize(
    ("name", "content", "answer"),
    [
        ("rows", '{"prompt": "Price?", "completion": 1.50}', "1.50"),
        ("rows", '{"prompt": "Mass?", "completion": 1e3}', "1e3"),
        ("rows", '{"prompt": "Sure?", "completion": true}', "true"),
        ("rows", '{"prompt": "Table?", "completion": "a\tb"}', "a\tb"),
        ("rows.csv", "prompt,completion\nCode?,007", "007"),
        ("rows.csv", "prompt,completion\nKnown?,NA", "NA"),
        ("rows.tsv", 'prompt\tcompletion\nSay\t"Hi," she said', '"Hi," she said'),
    ],
)
def test_an_answer_keeps_its_spelling(tmp_path, name, content, answer):
    assert contents(tmp_path / name, content)[0].messages[1]["content"] == answer


def test_a_text_file_has_a_row_on_each_line(tmp_path):
    found = contents(tmp_path / "book.txt", "[One] text, more\r\n\r\ntext\n")
    assert [(each.text, each.location) for each in found] == [
        ("[One] text, more", "book.txt line 1"),
        ("text", "book.txt line 3"),
    ]


@pytest.mark.parametrize(
    "first",
    [
        "Text, as we know, is hard",
        "Text, yes",
        "Text,\xa0yes",
        "Prompt, completion, and so on",
        "Messages; many of them",
    ],
)
def test_prose_that_begins_with_a_columns_name_is_not_a_table(tmp_path, first):
    assert [each.text for each in contents(tmp_path / "book.txt", f"{first}\nOne, two")] == [first, "One, two"]


@pytest.mark.parametrize(
    ("body", "answers", "warning"),
    [
        ('a\t"Out\nb\tLower\nc\t27"\n', ['"Out', "Lower", '27"'], "the quote is read as text"),
        ('a\t"Out\nb\tLower\n', ['"Out', "Lower"], "the quote is read as text"),
        ('a\t"Out\nb\tA "big" one\n', ['"Out', 'A "big" one'], "the quote is read as text"),
        ('a\t"def f():\n\treturn 1"\n', ["def f():\n\treturn 1"], None),
        ('a\t"One\ntwo\nb\tthree"\n', ["One\ntwo\nb\tthree"], "a stray quote has merged them"),
        ('a,"Out\nb,Lower\nc,27"\n', ["Out\nb,Lower\nc,27"], "a stray quote has merged them"),
        ('a,"Hello\nThanks, Al"\n', ["Hello\nThanks, Al"], None),
    ],
)
def test_a_stray_quote_merges_no_rows_in_silence(tmp_path, body, answers, warning):
    found = contents(tmp_path / "rows.tsv", f"prompt{body[1]}completion\n{body}")
    assert [each.messages[1]["content"] for each in found] == answers
    assert [warning in each for each in found[0].remarks.warnings] == [True] * bool(warning)


def test_what_a_workbook_shows_otherwise_or_leaves_out_is_told(tmp_path):
    table = [["prompt", "completion"], ["Share?", 0.5], ["Sum?", 0.1 + 0.2], ["Found?", "#N/A"]]
    content = workbook([("B2", "0%")], Rows=table, Notes=[["Ask Al"]], Test=table)
    found = contents(tmp_path / "rows.xlsx", content, warnings := [])
    assert [each.messages[1]["content"] for each in found] == ["0.5", "0.3", "#N/A"]
    assert [re.findall("without its format|an error", str(each.remarks.warnings)) for each in found] == [
        ["without its format"],
        [],
        ["an error"],
    ]
    assert [each[:42] for each in warnings] == ["The sheets 'Notes', 'Test' of rows.xlsx ar"]


def test_parquet_adds_no_null_arguments_to_a_tool_call(tmp_path):
    arguments = [{"city": "Oslo"}, {"days": 2}]
    calls = [[{"function": {"name": "weather", "arguments": each}}] for each in arguments]
    content = parquet([{"messages": [{"role": "assistant", "tool_calls": each}]} for each in calls])
    found = contents(tmp_path / "rows.parquet", content)
    assert [each.messages[0]["tool_calls"][0]["function"]["arguments"] for each in found] == arguments


def test_rows_longer_than_a_read_are_whole(tmp_path):
    texts = ["é" * size for size in (2**20 // 6 - 3, 3, 2**19, 1)]
    found = contents(tmp_path / "rows.json", json.dumps([{"text": text} for text in texts], indent=1))
    assert [(each.text, each.location[10:]) for each in found] == [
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
    ("rows", lines(ROWS * 500).encode() + b'{"text": "\xff"}', "rows line 1001 has bytes that are not utf-8.*encoding"),
    ("rows", lines(ROWS).encode("utf-16")[:-1], "rows line 2 has bytes that are not utf-16"),
    ("rows.json", "```json\n" + json.dumps(ROWS), "line 1: the row is not valid JSON .* at '```json"),
    ("rows.csv", f"```\n{CSV}```\n", "line 5: it has no column 'output', only 'instruction' .holding '```'"),
    ("rows.txt", "version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    ("rows.gz", gzip.compress(lines(ROWS).encode())[:-9], "damaged gzip"),
    ("rows.zst", zstandard(lines(ROWS).encode())[:-9], "damaged Zstandard"),
    ("rows.bz2", bz2.compress(lines(ROWS).encode())[:-9], "damaged bzip2"),
    ("rows.arrow", arrow(ROWS)[:-40], "not a whole Arrow file"),
    ("rows.xlsx", workbook(Rows=[["q", "a"], [1, 2]]), "rows.xlsx sheet 'Rows' row 2: its columns are 'q', 'a'"),
    ("rows.xlsx", b"\xd0\xcf\x11\xe0" + bytes(500), "protected by a password"),
    ("rows", lines([{"messages": "[" * 5000}]), "rows line 1: its lists or objects are nested too deeply"),
    ("rows", lines(ROWS) + '{"a": ' * 5000, "rows line 3: its lists or objects are nested too deeply"),
    ("rows.csv", "Title\nq;a\n1;2\n", "rows.csv line 3: its columns are 'q', 'a'"),
    ("rows.csv", CSV + '"Two\nlines",,x\na,b,c,d\n', "rows.csv line 6: it has 4 cells under 3 columns"),
    ("rows.csv", CSV + '"never closed,,x\n', "rows.csv line 4: its quotes do not pair up"),
    ("rows.csv", "prompt,completion,Prompt\na,b,c", "two columns are named 'prompt'"),
    ("rows.csv", "<!DOCTYPE html>", "a web page"),
    ("rows.xlsx", zipped("xl/workbook.xml"), "not a whole Excel workbook"),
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
        file.truncate(rows.MAX_BYTES + 1)
    with pytest.raises(Diagnosed, match="larger than the limit of 32 GiB"):
        contents(path)


def test_a_file_that_unzips_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_BYTES", 1000)
    with pytest.raises(Diagnosed, match="unzips to more than the limit"):
        contents(tmp_path / "rows.txt.gz", gzip.compress(b"a" * 1001))


READ_FROM_THE_HUB = """
import sys
from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_trainer.data import sources

for path in sys.argv[1:]:
    place = Place(scheme="hf", name="acme/rows", path=path, field="dataset")
    fetched = sources.fetch(place, Dataset(uri="hf://x"), None, [])
    print("".join(file.read_text() for file, _ in fetched))
"""


def test_a_hub_uri_names_a_dataset_a_folder_or_a_file(tmp_path):
    """The hub's client reads its endpoint on import, so it gets a process of its own."""
    with web.serving(web.Hub({"data/a.txt": b"a", "data/b.txt": b"b", "data2/c.txt": b"c"})) as url:
        variables = {
            "HF_ENDPOINT": url,
            "HF_HOME": tmp_path,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        command = [sys.executable, "-c", READ_FROM_THE_HUB, "", "data", "data/b.txt"]
        assert subprocess.check_output(command, env=variables, text=True).split() == ["abc", "ab", "b"]


def test_a_token_follows_a_redirect_only_on_its_own_host(tmp_path, monkeypatch):
    tokens = {}

    def answer(method, path, headers, body):
        tokens[path] = headers["Authorization"]
        target = {"/rows.txt": "/moved", "/moved": f"{elsewhere}/stored"}.get(path)
        return (302, b"", {"Location": target}) if target else (200, b"rows", {})

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
    monkeypatch.setenv("QLORAJOB_DATASET_TOKEN", "reader")
    with web.serving(answer, tmp_path / "certificate") as url, web.serving(answer) as elsewhere:
        place = Place(scheme="https", name=url.removeprefix("https://"), path="/rows.txt", field="dataset")
        ((path, _),) = sources.fetch(place, Dataset(uri="hf://x"), tmp_path, [])
    assert path.read_bytes() == b"rows"
    assert tokens == {"/rows.txt": "Bearer reader", "/moved": "Bearer reader", "/stored": None}


def test_a_folders_files_may_differ_in_kind(tmp_path):
    (tmp_path / "b.csv").write_text("prompt,completion\n" + '"Add\n\n1, 2",3')
    (tmp_path / "a.jsonl").write_text(lines(ROWS[:1]))
    assert [each.messages for each in contents(tmp_path)] == CONVERSATIONS


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 8), st.integers(1, 5), st.integers(0, 3))
def test_an_epoch_has_each_example_once_however_it_is_split(count, batch_size, world_size, micro_batch_size, epoch):
    steps = order.Order(count, batch_size, seed=1)
    splitter, seen = BatchSplitter(world_size, 10, micro_batch_size, packed=True), []
    for step in range(epoch * steps.steps_per_epoch, (epoch + 1) * steps.steps_per_epoch):
        examples = steps.examples_of(step)
        for batches in splitter.split([1 + index % 7 for index in examples]):
            seen += [examples[place] for batch in batches for place in batch]
    assert sorted(seen) == list(range(count))


def test_the_order_that_checkpoints_rely_on_is_fixed():
    assert order.Order(10, 4, seed=42).examples_of(0) == [3, 1, 2, 9]


def test_ranks_get_even_tokens_rather_than_even_examples():
    assert BatchSplitter(2, 99, 4, packed=True).split([1, 9, 3, 2, 3]) == [[[1]], [[2, 4, 3, 0]]]
