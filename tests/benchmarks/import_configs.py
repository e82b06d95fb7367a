"""Imports every YAML file below the given folders, and counts the outcomes. Exits 1 if any is invalid or crashes.

Give it the `examples` folders of Axolotl and LLaMA-Factory, in checkouts that you have made yourself.
"""

import argparse
import collections
import contextlib
import io
import re
import sys
import traceback
from pathlib import Path

from qlorajob.cli import importing
from qlorajob.cli.errors import UsageError
from qlorajob.cli.init import NewJob
from qlorajob.importing.draft import Overrides
from qlorajob.planning.findings import InvalidJob

JOB = NewJob("job", "hf://acme/base", "pvc://training/rows.jsonl", None)
LORA = re.compile(r"^(adapter|finetuning_type|  name): *q?lora\b", re.MULTILINE)


def outcome_of(path):
    """Return the outcome, and the first reason of a refusal or the fault."""
    errors = io.StringIO()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
            is_refused = importing.main(str(path), JOB, Overrides())
    except UsageError:
        return "not a config", ""
    except InvalidJob as invalid:
        return "invalid", f"{path}: {invalid}"
    except Exception:
        return "crashed", f"{path}: {traceback.format_exc()}"
    if is_refused:
        first = " ".join(errors.getvalue().split("\n- ")[1].split())
        return "refused", first.partition(": ")[2].partition(". ")[0].rstrip(".")
    if not errors.getvalue().startswith("Imported from"):
        return "valid, as a config of accelerate", ""
    return "valid", "with unknown keys" if "\nUnknown" in errors.getvalue() else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    is_faulty = False
    for folder in parser.parse_args().folders:
        paths = sorted([*folder.rglob("*.yaml"), *folder.rglob("*.yml")])
        for kind, wanted in (("LoRA and QLoRA", True), ("other", False)):
            outcomes = [outcome_of(path) for path in paths if bool(LORA.search(path.read_text())) == wanted]
            print(f"{folder}: {len(outcomes)} {kind} files")
            for outcome, count in collections.Counter(name for name, _ in outcomes).most_common():
                print(f"  {count:4} {outcome}")
                reasons = collections.Counter(why for name, why in outcomes if name == outcome and why)
                print(*(f"       {number:4} {why}\n" for why, number in reasons.most_common()), sep="", end="")
                is_faulty |= outcome in ("invalid", "crashed")
    return int(is_faulty)


if __name__ == "__main__":
    sys.exit(main())
