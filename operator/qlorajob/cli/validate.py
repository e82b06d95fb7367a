"""`qlorajob validate` lists everything that would keep a job from running."""

from qlorajob.cli.manifests import jobs_in
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate


def main(manifest_file: str) -> int:
    valid = True
    for manifest in jobs_in(manifest_file):
        try:
            print(f"{validate(manifest).name}: valid")
        except InvalidJob as invalid:
            valid = False
            print(invalid)
    return 0 if valid else 1
