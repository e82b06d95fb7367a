"""The rows that tests/unit/test_cards.py expects are those that the datasets library gives."""

import json
import os
import subprocess

import pytest

from tests.support import jobs
from tests.support.hub_datasets import CASES

PYTHON = jobs.ROOT / ".cache/trl/bin/python"
LOAD = """
import json, sys, datasets

def rows(folder, settings):
    try:
        loaded = datasets.load_dataset(folder, settings.get("config"), split=settings.get("split", "train"))
    except Exception as error:
        print(folder, repr(error), file=sys.stderr)
        return None
    return loaded.to_list()

print(json.dumps({name: rows(*case) for name, case in json.load(sys.stdin).items()}))
"""


@pytest.mark.skipif(not PYTHON.exists(), reason="the datasets library is missing: run make .cache/trl/.installed")
def test_load_dataset_gives_the_expected_rows(tmp_path):
    numbered = enumerate(CASES.items())
    cases = {name: (str(case.write(tmp_path / f"rows{number}")), case.settings) for number, (name, case) in numbered}
    variables = os.environ | {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output([PYTHON, "-c", LOAD], input=json.dumps(cases), text=True, env=variables)
    assert json.loads(printed) == {name: case.expected for name, case in CASES.items()}
