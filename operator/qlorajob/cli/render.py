"""`qlorajob render` prints the objects that the operator would create."""

import sys

import yaml

from qlorajob.cli.job_file import JobFile
from qlorajob.cli.manifests import defaults_in, jobs_in
from qlorajob.lifecycle import launching


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that uses no anchors and quotes any text that kubectl would read as another type."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML would leave 1e5, 0o7 and y bare, and kubectl would read them as numbers and a boolean.
        ambiguous = data.lower() in ("y", "n") or data[:1] in tuple("+-.0123456789")
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, style="|" if "\n" in data else "'" if ambiguous else None
        )


_Dumper.add_representer(str, _Dumper.represent_str)


def main(manifest_file: str, defaults_file: str | None) -> int:
    defaults, file = defaults_in(defaults_file), JobFile(jobs_in(manifest_file))
    jobs = [file.validated(index, defaults if defaults_file else None) for index in file.indexes]
    objects = [item for job in jobs for item in launching.cluster_objects(job, 1, defaults)]
    yaml.dump_all(objects, sys.stdout, _Dumper, sort_keys=False, width=120)
    return 0
