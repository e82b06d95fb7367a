"""`qlorajob doctor` says what would keep a job from running in a cluster."""

import asyncio
import json
import re
import signal
import sys
from collections import Counter
from collections.abc import Awaitable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from qlorajob.api.base import DNS_NAME
from qlorajob.cli import manifests
from qlorajob.cli.cluster import Cluster
from qlorajob.cli.errors import UsageError
from qlorajob.cli.job_file import JobFile
from qlorajob.client.session import translating_errors
from qlorajob.controller.kube import Kube
from qlorajob.doctor.examination import Consultation, Examination
from qlorajob.doctor.inquiry import Inquiry
from qlorajob.doctor.judge.references import NamedObject
from qlorajob.doctor.judge.results import CheckResult, Grade, counted
from qlorajob.doctor.manifests import default_job

_WORDS = {Grade.PASSED: "ok", Grade.WARNING: "WARNING", Grade.FAILED: "FAILED", Grade.NOT_CHECKED: "not checked"}


@dataclass(frozen=True)
class DoctorFlags:
    """The command's argument and flags, apart from those that select the cluster."""

    manifest_file: str | None
    claims: Sequence[str]
    pods: int | None
    gpus: int | None
    network: bool
    no_pods: bool
    timeout: int | None
    operator_namespace: str | None
    defaults_file: str | None
    output_format: str


def main(cluster: Cluster, flags: DoctorFlags) -> int:
    if flags.network and flags.no_pods:
        raise UsageError("--network starts pods, so it cannot be given with --no-pods")
    jobs, in_file = _jobs_and_neighbours(flags)
    own_namespaces = [_metadata(job).get("namespace") for job in jobs.manifests]
    for own in own_namespaces:
        if own and cluster.namespace not in (None, own):
            raise UsageError(f"the job is in the namespace {own}, not {cluster.namespace}")
    for name in (*own_namespaces, cluster.namespace, flags.operator_namespace, *flags.claims):
        if name is not None and not (isinstance(name, str) and re.fullmatch(DNS_NAME, name)):
            raise UsageError(f"{name!r} is not a name that Kubernetes allows")
    asked = Consultation(
        manifest=jobs.manifests[0],
        in_file=in_file,
        defaults=manifests.defaults_in(flags.defaults_file) if flags.defaults_file else None,
        operator_namespace=flags.operator_namespace,
        start_pods=not flags.no_pods,
        network=flags.network,
        timeout=flags.timeout,
    )
    as_json = flags.output_format == "json"

    async def examine(kube: Kube, default_namespace: str) -> int:
        namespaces, results = [own or default_namespace for own in own_namespaces], list[tuple[int, CheckResult]]()

        async def each_in_turn() -> None:
            for index, namespace in enumerate(namespaces):
                jobs.announce(index, sys.stderr if as_json else sys.stdout)
                beside = [job for job, its in zip(jobs.manifests, namespaces, strict=True) if its == namespace]
                one = replace(asked, manifest=jobs.manifests[index], jobs_in_file=beside)
                examination = Examination(Inquiry(kube, namespace), one, (lambda _: None) if as_json else _print, _tell)
                await examination.run()
                results.extend((index, result) for result in examination.results)

        if number := await _until_signalled(each_in_turn()):
            return 128 + number
        has_passed = all(result.grade is not Grade.FAILED for _, result in results)
        checks = [({"job": jobs.name(index)} if jobs.has_several else {}) | asdict(each) for index, each in results]
        report = {"namespace": namespaces[0], "passed": has_passed, "checks": checks}
        print(json.dumps(report, indent=2) if as_json else f"\n{_summary([result for _, result in results])}")
        return 0 if has_passed else 1

    # It runs in the main thread, and not in the SDK's, since a signal must reach it.
    async def connected() -> int:
        kube = await Kube.connect(cluster.kubeconfig, cluster.context)
        try:
            return await examine(kube, cluster.namespace or kube.namespace)
        finally:
            await kube.close()

    with translating_errors():
        return asyncio.run(connected())


def _jobs_and_neighbours(flags: DoctorFlags) -> tuple[JobFile, frozenset[NamedObject]]:
    """Return the jobs to check, and the names of the objects in their file."""
    if flags.manifest_file is None:
        job = default_job(flags.pods or 1, 1 if flags.gpus is None else flags.gpus, flags.claims)
        return JobFile([job]), frozenset()
    if flags.claims or flags.pods is not None or flags.gpus is not None:
        raise UsageError("--claim, --pods and --gpus stand in for a manifest, so they cannot be given with one")
    objects = manifests.objects_in(flags.manifest_file)
    jobs = JobFile(manifests.jobs_among(objects, flags.manifest_file))
    return jobs, frozenset(NamedObject(str(item.get("kind")), str(_metadata(item).get("name"))) for item in objects)


def _metadata(item: dict[str, Any]) -> dict[str, Any]:
    return item["metadata"] if isinstance(item.get("metadata"), dict) else {}


async def _until_signalled(work: Awaitable[None]) -> int | None:
    """Do the work. A signal cancels it, which removes what it has created, and the signal's number is returned."""
    task, loop, received = asyncio.ensure_future(work), asyncio.get_running_loop(), list[int]()

    def stop(number: int) -> None:
        received.append(number)
        _tell("Stopping.")
        task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop, number)
    try:
        await task
    except asyncio.CancelledError:
        return received[0]
    return None


def _tell(words: str) -> None:
    print(words, file=sys.stderr, flush=True)


def _print(result: CheckResult) -> None:
    heading = f"{_WORDS[result.grade]:<13}{result.check:<12}"
    print(heading + result.message + (f"\n{'':<{len(heading)}}Fix: {result.fix}" if result.fix else ""), flush=True)


def _summary(results: Sequence[CheckResult]) -> str:
    counts = Counter(result.grade for result in results)
    return (
        f"{counts[Grade.PASSED]} passed, {counts[Grade.FAILED]} failed, "
        f"{counted(counts[Grade.WARNING], 'warning')}, {counts[Grade.NOT_CHECKED]} not checked."
    )
