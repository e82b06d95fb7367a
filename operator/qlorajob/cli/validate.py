from argparse import Namespace

from qlorajob.cli.manifests import jobs_in
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate


def main(arguments: Namespace) -> int:
    valid = True
    for manifest in jobs_in(arguments.manifest):
        try:
            print(f"{validate(manifest).name}: valid")
        except InvalidJob as invalid:
            valid = False
            print(invalid)
    return 0 if valid else 1
