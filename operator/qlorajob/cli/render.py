"""`qlorajob render` prints the objects that the operator would create."""

from qlorajob.api import manifest
from qlorajob.cli.job_file import JobFile
from qlorajob.cli.manifests import defaults_in, jobs_in
from qlorajob.lifecycle import launching


def main(manifest_file: str, defaults_file: str | None) -> int:
    defaults, file = defaults_in(defaults_file), JobFile(jobs_in(manifest_file))
    jobs = [file.validated(index, defaults if defaults_file else None) for index in file.indexes]
    objects = [item for job in jobs for item in launching.cluster_objects(job, 1, defaults)]
    print(manifest.dump(objects), end="")
    return 0
