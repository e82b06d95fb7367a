"""`qlorajob validate` lists everything that would keep a job from running."""

from qlorajob.cli.job_file import JobFile
from qlorajob.cli.manifests import jobs_in
from qlorajob.planning.findings import InvalidJob


def main(manifest_file: str) -> int:
    jobs, valid = JobFile(jobs_in(manifest_file)), True
    for index in jobs.indexes:
        try:
            print(f"{jobs.validated(index).name}: valid")
        except InvalidJob as invalid:
            valid = False
            print(invalid)
    return 0 if valid else 1
