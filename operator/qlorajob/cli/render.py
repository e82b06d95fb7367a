import sys
from argparse import Namespace

import yaml

from qlorajob.cli.manifests import defaults_in, jobs_in
from qlorajob.lifecycle import launching
from qlorajob.planning.validation import validate


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML would leave 1e5, 0o7 and y bare, and kubectl would read them as numbers and a boolean.
        ambiguous = data.lower() in ("y", "n") or data[:1] in tuple("+-.0123456789")
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, style="|" if "\n" in data else "'" if ambiguous else None
        )


_Dumper.add_representer(str, _Dumper.represent_str)


def main(arguments: Namespace) -> int:
    defaults = defaults_in(arguments.defaults)
    jobs = [validate(job, defaults=defaults if arguments.defaults else None) for job in jobs_in(arguments.manifest)]
    objects = [item for job in jobs for item in launching.cluster_objects(job, 1, defaults)]
    yaml.dump_all(objects, sys.stdout, _Dumper, sort_keys=False, width=120)
    return 0
