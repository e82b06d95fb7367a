"""A dataset in the hub's layout gives the rows that `load_dataset` gives. tests/conformance asks the library itself."""

import pytest

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import files, sources
from tests.support import web
from tests.support.hub_datasets import AB, CASES, CHATS, SMOLTALK, TALK, WITH_CONFIGS, Case, only, shards, table


def read(place, settings, scratch):
    chosen = sources.fetch(place, Dataset(uri="file:///x", **settings), scratch, warnings := [])
    rows = (row for path, name in chosen for row in files.read(path, name, chosen.options, bool, warnings))
    return [row.values for row in rows if not row.is_blank], " ".join(warnings)


def check(case, place, scratch):
    if case.rows is None:
        with pytest.raises(Diagnosed) as raised:
            read(place, case.settings, scratch)
        assert (raised.value.reason, case.told in str(raised.value)) == ("DatasetInvalid", True), raised.value
    else:
        rows, warnings = read(place, case.settings, scratch)
        assert (rows, case.told in warnings, bool(warnings)) == (case.expected, True, bool(case.told)), warnings


@pytest.fixture
def on_the_hub(monkeypatch, tmp_path):
    with web.as_the_hub(web.Hub({}), monkeypatch, tmp_path / "hub") as hub:

        def push(case, path=""):
            hub.rows.push(case.files())
            return Place(scheme="hf", name="acme/rows", path=path, field="dataset")

        yield push


def test_a_dataset_on_the_hub(on_the_hub, tmp_path, subtests):
    for name, case in CASES.items():
        with subtests.test(name):
            check(case, on_the_hub(case), tmp_path)


@pytest.mark.parametrize("case", WITH_CONFIGS.values(), ids=WITH_CONFIGS)
def test_a_copy_in_a_folder(case, tmp_path):
    check(case, Place(scheme="file", path=str(case.write(tmp_path))), tmp_path)


def card(content):
    return {"contents": {"README.md": content}}


B = f"---\n{only('data_files: b.jsonl')}\n---\nCafé\n"
# Here the trainer parts from the library, or does what the library has no words for.
OUR_OWN = {
    "files overrule the card": Case(SMOLTALK, TALK, "data/all/test-0.parquet", {"files": ["data/all/test*"]}),
    "files with a config's options": Case(
        only("sep: ':'"), "", [{"a": "1", "b": "2"}], {"files": ["*.csv"], "config": "only"}, {"t.csv": "a:b\n1:2"}
    ),
    "the spec's encoding": Case(only("encoding: cp850"), "", "né", {"encoding": "utf-8"}, {"t.csv": "text\nné"}),
    "a number as a name": Case(
        "configs: [{config_name: 2026, data_files: b.jsonl}]", AB, "b.jsonl", {"config": "2026"}
    ),
    "a mark and CRLF": Case(None, AB, "b.jsonl", **card("\ufeff" + B.replace("\n", " \r\n"))),
    "UTF-16": Case(None, AB, "b.jsonl", **card(B.encode("utf-16"))),
    "a code page": Case(None, AB, "b.jsonl", **card(B.encode("cp1252"))),
    "a README that is no card": Case(None, AB, AB, **card("---\nNote: this: that\n---\nconfigs: none\n")),
    "an open header": Case(None, AB, None, **card(B.replace("\n---", "")), told="not between two lines"),
    "a path outside": Case(only("data_files: ../a.jsonl"), AB, None, told="not among the dataset's own files"),
    "an absolute folder": Case(only("data_dir: /data"), AB, None, told="not among the dataset's own files"),
    "a URL": Case(only("data_files: 'hf://datasets/a/b/c.csv'"), AB, None, told="not among the dataset's own files"),
    "an archive": Case(only("data_files: '*'"), f"{AB} c.zip", None, told="cannot be read: c.zip"),
    "filters": Case(only("filters: [[a, '==', 1]]"), AB, None, told="has filters: [['a', '==', 1]], which cannot be"),
    "a long delimiter": Case(only("sep: '::'"), AB, None, told="has sep: '::', which cannot be followed"),
    "columns by number": Case(only("usecols: [0]"), AB, None, told="given by name"),
    "absent columns": Case(only("columns: [body]"), AB, None, told="a.jsonl line 1: it has none of the columns"),
    "too many cells": Case(only("sep: ','"), "", None, contents={"t.csv": 'a\n"1\n2"\n3,4'}, told="line 4: it has 2"),
    "an open quote": Case(only("sep: ','"), "", None, contents={"t.csv": 'a\n"1\n2'}, told="line 2: it cannot be read"),
    "text stays text": table("sep: ','", "text\n007\nNA\n", "007 NA"),
    "shards without their card": Case(
        None, CHATS, None, told="several splits that may be meant (train_gen, train_sft)"
    ),
    "shards beside train": Case(None, shards("train", "train_gen"), shards("train"), told="left out: data/train_gen"),
}


@pytest.mark.parametrize("case", OUR_OWN.values(), ids=OUR_OWN)
def test_beyond_the_library(case, tmp_path):
    check(case, Place(scheme="file", path=str(case.write(tmp_path))), tmp_path)


def test_a_folder_of_a_hub_dataset_does_not_mix_its_splits(on_the_hub, tmp_path):
    case = OUR_OWN["shards without their card"]
    check(case, on_the_hub(case, "data"), tmp_path)


@pytest.mark.parametrize(
    "case",
    [
        Case(None, "train_sft.json other.json", "train_sft.json", {"split": "train_sft"}),
        Case(None, shards("train_sft", "test_sft"), shards("train_sft")),
        Case("configs: [{config_name: a, data_files: [{split: all, path: a.json}]}]", "a.json b.json", "a.json"),
        Case(None, "rows.jsonl train/a.png train/b.png", "rows.jsonl"),
        Case(None, "rows.csv LICENSE.txt README.txt", "rows.csv"),
    ],
)
def test_a_hub_dataset_that_the_library_finds_no_such_rows_in_is_still_read(on_the_hub, case, tmp_path):
    check(case, on_the_hub(case), tmp_path)
