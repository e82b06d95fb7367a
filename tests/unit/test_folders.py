"""Which of a folder's files are trained on, and what is said of the others."""

import pytest

from qlorajob.api.locations import Dataset
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import folders

SAVED_TO_DISK = "train/data-00000-of-00001.arrow train/cache-9f3a.arrow train/state.json train/dataset_info.json"


def choose(names, **dataset):
    chosen = folders.choose(names.split(), Dataset(uri="file:///x", **dataset), "here", warnings := [])
    return " ".join(chosen), " ".join(warnings)


@pytest.mark.parametrize(
    ("names", "settings", "expected"),
    [
        ("b.csv a.json README.md ._a.json .cache/c.json dataset_info.json", {}, "a.json b.csv"),
        ("data/train-0.parquet data/test-00000-of-00002.parquet", {}, "data/train-0.parquet"),
        ("train_sft.json train_gen.json other.json", {"split": "train_sft"}, "train_sft.json"),
        ("contest.jsonl validation.jsonl", {}, "contest.jsonl"),
        ("one.txt two.txt.gz", {}, "one.txt two.txt.gz"),
        ("training.jsonl testing.jsonl holdout.jsonl Held-Out_2.csv testset.csv evalData.json", {}, "training.jsonl"),
        ("a.jsonl.zst b.xlsx dev/c.jsonl", {}, "a.jsonl.zst b.xlsx"),
        (f"{SAVED_TO_DISK} test/data-00000-of-00001.arrow dataset_dict.json", {}, "train/data-00000-of-00001.arrow"),
        ("train.csv test.csv a[1].csv notes/x.md", {"files": ["t*.csv", "a[1].csv"]}, "a[1].csv test.csv train.csv"),
    ],
)
def test_plain_names_need_no_warning(names, settings, expected):
    assert choose(names, **settings) == (expected, "")


@pytest.mark.parametrize(
    ("names", "expected", "told"),
    [
        ("a.csv lab-test-results.csv dev-tools.csv", "a.csv dev-tools.csv lab-test-results.csv", "2 of the files that"),
        (
            "a.csv blood-test.csv test_questions.csv",
            "a.csv",
            "2 of the folder's 3 files are left out: blood-test.csv, t",
        ),
        ("train-tickets.csv billing.csv", "train-tickets.csv", "left out: billing.csv"),
        ("a.csv old.xls notes.txt state.csv _more.csv", "a.csv", "left out: _more.csv, notes.txt, old.xls, state.csv"),
    ],
)
def test_a_file_in_doubt_is_named(names, expected, told):
    chosen, warnings = choose(names)
    assert chosen == expected
    assert told in warnings
    assert "spec.dataset.files" in warnings


@pytest.mark.parametrize(
    ("names", "settings", "words"),
    [
        ("main/train.csv hard/train.csv", {}, "several subsets"),
        ("testing.csv", {}, "only testing.csv; spec.dataset.files"),
        ("a.csv a.xlsx", {}, "same rows; spec.dataset.files"),
        ("a.csv", {"files": ["a.csv", "*.json"]}, r"no file like \*.json"),
    ],
)
def test_a_folder_that_leaves_a_doubt_is_refused(names, settings, words):
    with pytest.raises(Diagnosed, match=words):
        choose(names, **settings)
