"""`qlorajob compare` reads several runs' reports, and shows them side by side."""

import functools
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from qlorajob.api.base import DNS_NAME
from qlorajob.cli import comparison_text
from qlorajob.cli.cluster import Cluster
from qlorajob.cli.errors import UsageError
from qlorajob.cli.volumes import folders
from qlorajob.client import Client, ClientError, Job, NoReport, Phase, read_report
from qlorajob.reporting import wording
from qlorajob.reporting.comparison import RunComparison
from qlorajob.reporting.runs import ComparedRun

_MOST_RUNS = 256
_READS_AT_ONCE = 8
_NO_REPORT = "No report"
# kubectl prints a job's name after its kind.
_JOB_NAME = re.compile(rf"((qlj|qlorajobs?)(\.qlorajob\.dev)?/)?(?P<name>{DNS_NAME})")


def main(
    cluster: Cluster,
    places: Sequence[str],
    selector: str | None,
    html_file: str | None,
    volumes: Sequence[str],
    output_format: str,
) -> int:
    if not places and not selector:
        raise UsageError("compare needs jobs' names, outputs or --selector")
    mounted = folders(volumes)
    with cluster.client(mounted) as client, ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        readers = [_reader(place, client, mounted) for place in places]
        readers += [functools.partial(_of_job, job) for job in _selected(client, selector)] if selector else []
        if len(readers) > _MOST_RUNS:
            raise UsageError(f"compare takes at most {_MOST_RUNS} runs, not {len(readers)}")
        try:
            runs = {run.source: run for run in pool.map(lambda read: read(), readers)}  # one may be named twice
        except BaseException:
            client.close()  # or Ctrl-C would wait for the pods that are reading claims
            raise
    comparison = RunComparison([*runs.values()])
    if html_file:
        _write(html_file, comparison.to_html())
    if output_format == "json":
        print(json.dumps(comparison.to_wire(), indent=2))
    else:
        comparison_text.show(comparison)
    return 0 if any(run.report for run in comparison.runs) else 1


def _reader(place: str, client: Client, volumes: Mapping[str, Path]) -> Callable[[], ComparedRun]:
    """An argument that names nothing is a mistake, unlike a run that has no report yet."""
    if "://" in place or os.path.exists(place):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return functools.partial(_of_output, place, volumes)
    if not (found := _JOB_NAME.fullmatch(place)):
        raise UsageError(f"there is no file or folder {wording.one_line(place)}")
    try:
        return functools.partial(_of_job, client.get(found["name"]))
    except ClientError as error:
        raise UsageError(f"there is no file or folder {place}, and it cannot be read as a job: {error}") from error


def _selected(client: Client, selector: str) -> list[Job]:
    if not (jobs := client.list(selector)):
        raise UsageError(f"no job in the namespace {client.namespace} matches {selector}")
    return jobs


def _of_output(place: str, volumes: Mapping[str, Path]) -> ComparedRun:
    try:
        report = read_report(place, volumes)
    except NoReport as error:
        return ComparedRun(place, place, state=_NO_REPORT, problem=str(error))
    return ComparedRun(report.job or place, place, report)


def _of_job(job: Job) -> ComparedRun:
    status, run = job.last_status, functools.partial(ComparedRun, job.name, f"qlorajob/{job.name}")
    if status.phase is Phase.SUCCEEDED:
        try:
            return run(job.report())
        except ClientError as error:
            return run(state=_NO_REPORT, problem=str(error))
    if status.phase is Phase.FAILED:
        return run(state=status.phase.value, problem=f"it failed with {status.reason}. {status.message}")
    at_step = f", and is at step {status.progress.step:,}" if status.progress else ""
    return run(state=status.phase.value if status.phase else "New", problem=f"it has not finished{at_step}")


def _write(name: str, page: str) -> None:
    try:
        Path(name).write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror or error}") from error
