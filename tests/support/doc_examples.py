"""The Python examples in the docs. Each is a whole script, which may read job.yaml and the folder data."""

import re

from tests.support.jobs import ROOT

ALL = {
    f"{page.stem}-{number}": code
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
    if not code.startswith("def test_")
}
WITH_A_CLUSTER = {name: code for name, code in ALL.items() if "Client(" in code}
