"""Datasets in the hub's layouts, each with the rows that the datasets library's `load_dataset` gives for it.

A file that is given by its name alone holds one row, whose text is that name.
"""

import gzip
import json
from dataclasses import dataclass, field

import pyarrow
import pyarrow.parquet


@dataclass(frozen=True)
class Case:
    header: str | None
    names: str
    rows: list | str | None
    """The rows or their texts. None means that the library refuses the dataset, and then `told` is our refusal."""
    settings: dict = field(default_factory=dict)
    contents: dict = field(default_factory=dict)
    told: str = ""
    """Words of the refusal or of the warning."""

    @property
    def expected(self):
        rows = self.rows.split() if isinstance(self.rows, str) else self.rows
        return rows and [row if isinstance(row, dict) else {"text": row} for row in rows]

    def files(self):
        card = {} if self.header is None else {"README.md": f"---\nlicense: mit\n{self.header}\n---\n# Rows\n"}
        files = {name: _one_row(name) for name in self.names.split()} | card | self.contents
        return {name: each if isinstance(each, bytes) else each.encode() for name, each in files.items()}

    def write(self, folder):
        for name, content in self.files().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder


def parquet(*rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), sink := pyarrow.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def _one_row(name):
    if name.endswith(".parquet"):
        return parquet({"text": name})
    row = (f"text\n{name}\n" if name.endswith(".csv") else json.dumps({"text": name}) + "\n").encode()
    return gzip.compress(row) if name.endswith(".gz") else row


def only(keys):
    return f"configs: [{{config_name: only, {keys}}}]"


def table(options, content, rows, name="t.csv"):
    return Case(only(f"data_files: {name}, {options}"), "", rows, contents={name: content})


def shards(*splits):
    return " ".join(f"data/{split}-00000-of-00001.parquet" for split in splits)


ULTRACHAT = """configs:
- config_name: default
  data_files:
  - {split: train_sft, path: data/train_sft-*}
  - {split: test_sft, path: data/test_sft-*}
  - {split: train_gen, path: data/train_gen-*}"""
CHATS = shards("train_sft", "test_sft", "train_gen")
SMOLTALK = """configs:
- config_name: all
  data_files: [{split: train, path: data/all/train-*}, {split: test, path: data/all/test-*}]
- config_name: math
  data_files: [{split: train, path: data/math/train-*}, {split: test, path: data/math/test-*}]"""
TALK = "data/all/train-0.parquet data/all/test-0.parquet data/math/train-0.parquet data/math/test-0.parquet"
TWO = "configs: [{{config_name: a, data_files: a.jsonl{}}}, {{config_name: {}, data_files: b.jsonl{}}}]"
AB, PAIR = "a.jsonl b.jsonl", {"prompt": "a, b", "completion": "c"}
NESTED = "a.jsonl d/b.jsonl d/e/c.jsonl d/.f.jsonl .g/h.jsonl __i/j.jsonl d/config.json"
PROSE = "one\ntwo\n\n\nthree\n\n\n\nfour\n"

WITH_CONFIGS = {
    "no train split": Case(ULTRACHAT, CHATS, None, told="spec.dataset.split to one of test_sft, train_gen, train_sft"),
    "a named split": Case(ULTRACHAT, CHATS, shards("train_sft"), {"split": "train_sft"}),
    "part of a split's name": Case(ULTRACHAT, CHATS, None, {"split": "sft"}, told="has no split sft"),
    "no default": Case(SMOLTALK, TALK, None, told="set spec.dataset.config to one of all, math"),
    "a named config": Case(SMOLTALK, TALK, "data/all/train-0.parquet", {"config": "all"}),
    "a config and a split": Case(SMOLTALK, TALK, "data/math/test-0.parquet", {"config": "math", "split": "test"}),
    "an unknown config": Case(SMOLTALK, TALK, None, {"config": "default"}, told="no config default"),
    "default by name": Case(TWO.format("", "default", ""), AB, "b.jsonl"),
    "default by mark": Case(TWO.format("", "b", ", default: true"), AB, "b.jsonl"),
    "default by dataset_info": Case(TWO.format("", "b", "") + "\ndataset_info: {config_name: b}", AB, "b.jsonl"),
    "two defaults": Case(TWO.format(", default: true", "default", ""), AB, None, told="no one default"),
    "a list, in its order": Case(only("data_files: [b.jsonl, ./a.jsonl]"), f"{AB} c.jsonl", "b.jsonl a.jsonl"),
    "a test file as train": Case(only("data_files: test.csv"), "train.csv test.csv", "test.csv"),
    "a split's list": Case(only("data_files: [{split: train, path: [b.*, a.*]}]"), AB, "b.jsonl a.jsonl"),
    "a star stays in its folder": Case(only("data_files: '*.jsonl'"), NESTED, "a.jsonl"),
    "two stars": Case(only("data_files: '**'"), NESTED, "a.jsonl d/b.jsonl d/e/c.jsonl"),
    "hidden files by name": Case(only("data_files: [d/.*, .g/*, __i/*]"), NESTED, "d/.f.jsonl .g/h.jsonl __i/j.jsonl"),
    "sets and marks": Case(only("data_files: ['[!a].jsonl', 'a?.*']"), f"{AB} a1.jsonl.gz", "b.jsonl a1.jsonl.gz"),
    "other extensions": Case(only("data_files: '*'"), "a.jsonl a.sha256 b.JSONL", "a.jsonl", told="left out: b.JSONL"),
    "overlap": Case(only("data_files: ['*.jsonl', a.*]"), AB, f"{AB} a.jsonl", told="match a.jsonl, whose rows are"),
    "an idle pattern": Case(only("data_files: [a.*, c.*]"), AB, "a.jsonl", told="names c.*, and there is no such"),
    "a missing file": Case(only("data_files: [a.jsonl, c.jsonl]"), AB, None, told="names c.jsonl, and there is no"),
    "two formats in a split": Case(only("data_files: '*'"), f"{AB} a.parquet", None, told="in several formats"),
    "no file": Case(only("data_files: c*"), AB, None, told="has no data file"),
    "a bad pattern": Case(only("data_files: '**.jsonl'"), AB, None, told="is not a pattern"),
    "a mapping": Case(only("data_files: {train: a.jsonl}"), AB, None, told="data_files of the config only must be"),
    "a split twice": Case(
        only("data_files: [{split: train, path: a.*}, {split: train, path: b.*}]"), AB, None, told="must be"
    ),
    "a list of names": Case("configs: [a, b]", AB, None, told="each have a config_name"),
    "broken YAML": Case("configs:\n- config_name: a\n data_files: a.jsonl", AB, None, told="README.md line 5 is not"),
    "data_dir": Case(only("data_dir: d"), "train.csv d/train.csv d/test.csv d/x.csv", "d/train.csv"),
    "data_dir and data_files": Case(only("data_dir: d/, data_files: '*.jsonl'"), NESTED, "d/b.jsonl"),
    "a name alone": Case(only("description: All"), shards("train", "train_gen"), shards("train")),
    "a file of its own": Case(
        only("data_files: a.jsonl"), AB, "b.jsonl", contents={".huggingface.yaml": only("data_files: b.jsonl")}
    ),
    "sep": table("sep: ':'", "prompt:completion\na, b:c\n", [PAIR]),
    "an escaped tab": table(r"delimiter: '\t'", "prompt\tcompletion\na, b\tc\n", [PAIR]),
    "names": table("column_names: [prompt, completion]", '"a, b",c\n\n"a, b",c\n', [PAIR, PAIR]),
    "names for a header": table("names: [prompt, completion], header: 0", "q\ta\na, b\tc\n", [PAIR], "t.tsv"),
    "no header": table("header: null", "a,b\n", [{"0": "a", "1": "b"}]),
    "a late header": table("header: 1", "text\n\ntext\nx\n", "x"),
    "skiprows and nrows": table("skiprows: 2, nrows: 1", "text\n\ntext\nx\ny\n", "x"),
    "no quoting": table("quoting: 3", 'text\n"x"\n', ['"x"'], "t.tsv"),
    "quotes": table(r"""quotechar: "'", escapechar: '\'""", "text\n'a,\\'b'\n", ["a,'b"]),
    "spaces": table("skipinitialspace: true", 'prompt, completion\n"a, b", c\n', [PAIR]),
    "usecols": table("usecols: [text]", "text,weight\nx,0\n", "x"),
    "encoding": table("encoding: cp850", "text\nné\n".encode("cp850"), "né"),
    "field": table("field: b", json.dumps({"a": [{"text": "no"}], "text": "no", "b": [PAIR]}), [PAIR], "t.json"),
    "a field of strings": table("field: b", json.dumps({"b": ["x", "y"]}), "x y", "t.json"),
    "an absent field": Case(only("data_files: a.jsonl, field: b"), AB, None, told="a list of rows in 'b'"),
    "columns": table("columns: [text]", parquet({"text": "x", "prompt": "y"}), "x", "t.parquet"),
    "features": table("features: [{name: body, dtype: string}]", "x\n", [{"body": "x"}], "t.txt"),
    "paragraphs": table("sample_by: paragraph", PROSE, ["one\ntwo", "\nthree", "four\n"], "t.txt"),
    "documents": table("sample_by: document", PROSE, [PROSE], "t.txt"),
    "line ends": table("keep_linebreaks: true", "x\ny", ["x\n", "y"], "t.txt"),
    "an option that is none": table("drop_labels: true, chunksize: 5", "text\nx\n", "x"),
}

WITHOUT_CONFIGS = {
    "shards": Case("", f"{shards('train', 'train_gen')} train.parquet", shards("train"), told="out: data/train_gen"),
    "shards without train": Case("", CHATS, None, told="one of test_sft, train_gen, train_sft"),
    "shards of a named split": Case(None, CHATS, shards("train_gen"), {"split": "train_gen"}),
    "a word of shards": Case(None, CHATS, None, {"split": "sft"}, told="has no split sft"),
    "folders come first": Case(None, "train/a.csv test/b.csv train.csv", "train/a.csv", told="left out: train.csv"),
    "words": Case(None, "en/training.csv de/my_train2.csv dev.csv", "de/my_train2.csv en/training.csv"),
    "a word for a split": Case(None, "train.csv dev.csv", "dev.csv", {"split": "validation"}),
    "a word twice": Case(None, "train_train.csv", "train_train.csv train_train.csv", told="repeated"),
    "only a test split": Case(None, "a.csv test.csv", None, told="spec.dataset.split to one of test"),
    "no split": Case(None, NESTED, "a.jsonl d/b.jsonl d/e/c.jsonl", told="out: __i/j.jsonl, d/config.json"),
    "words that are no split": Case(None, "a.csv Test.csv", "Test.csv a.csv", told="such as test or dev"),
    "two formats": Case(None, "a.jsonl a.parquet", "a.parquet", told="left out: a.jsonl"),
    "the commonest format": Case(None, "a.parquet b.json c.jsonl.gz d.json", "b.json c.jsonl.gz d.json", told="a.parq"),
    "the config default": Case(None, AB, AB, {"config": "default"}),
    "any other config": Case("", AB, None, {"config": "a"}, told="so it has no config a"),
}
CASES = WITH_CONFIGS | WITHOUT_CONFIGS
