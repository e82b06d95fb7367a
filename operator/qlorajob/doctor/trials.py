"""Runs the checks that need pods: the file operations on claims, and the all-reduce between two pods."""

import asyncio
from collections.abc import Callable, Sequence

from qlorajob.api import names
from qlorajob.api.job import QLoraJob
from qlorajob.api.status import Phase, Status
from qlorajob.doctor import manifests
from qlorajob.doctor.inquiry import Inquiry, path
from qlorajob.doctor.judge import files, network
from qlorajob.doctor.judge.claims import ClaimUse
from qlorajob.doctor.judge.results import Answer, CheckResult, Object, Refusal, sentence
from qlorajob.doctor.temporary import Reporter, TemporaryObjects, poll, temporary_objects

_ALL_REDUCE_SECONDS = 180


async def try_files(
    inquiry: Inquiry, uses: Sequence[ClaimUse], base: Object, hosts: Sequence[str], seconds: int, report: Reporter
) -> None:
    """Try each claim in a pod of its own, so that one which cannot be mounted does not hide the others."""
    async with temporary_objects(inquiry, base, seconds, report) as objects:
        pods = [
            await objects.create(manifests.file_pod(f"{objects.name}-{index}", base, use, hosts))
            for index, use in enumerate(uses)
        ]
        waits = (_file_results(inquiry, use, pod, seconds) for use, pod in zip(uses, pods, strict=True))
        for results in await asyncio.gather(*waits):
            for result in results:
                report(result)


async def _file_results(inquiry: Inquiry, use: ClaimUse, pod: Answer, seconds: int) -> list[CheckResult]:
    if isinstance(pod, Refusal):
        if pod.says_nothing:
            return [files.FILES.refused(f"create the Job and the pod that try the files of the claim {use.name}", pod)]
        reason = f"the pod was refused: {sentence(pod.message)[:-1]}"
        return [files.not_tried(use, reason, "Remove that obstacle, and run this command again.")]
    place, about = path("v1", "Pod", inquiry.namespace, pod["metadata"]["name"]), pod["metadata"]["uid"]
    last = await poll(
        lambda: inquiry.get(place), lambda now: isinstance(now, Refusal) or files.is_settled(now), seconds
    )
    if isinstance(last, Refusal):
        return [files.FILES.refused(f"read the pod that tries the files of the claim {use.name}", last)]
    selector = f"involvedObject.uid={about},type=Warning"
    events = await inquiry.listing(path("v1", "Event", inquiry.namespace), fieldSelector=selector)
    return list(files.trial(use, last, [] if isinstance(events, Refusal) else events, seconds))


async def try_network(
    inquiry: Inquiry, job: QLoraJob, base: Object, start_seconds: int, report: Reporter, tell: Callable[[str], None]
) -> None:
    """Run a two-pod job through the operator, and report its all-reduce or the cause of its failure."""
    seconds = start_seconds + _ALL_REDUCE_SECONDS
    async with temporary_objects(inquiry, base, seconds, report) as objects:
        manifest = manifests.network_job(objects.name, job, start_seconds, seconds)
        for result in await _network_results(inquiry, objects, manifest, seconds, tell):
            report(result)


async def _network_results(
    inquiry: Inquiry, objects: TemporaryObjects, manifest: Object, seconds: int, tell: Callable[[str], None]
) -> list[CheckResult]:
    for item in (manifests.network_script(objects.name), manifest):
        if isinstance(created := await objects.create(item), Refusal):
            return [network.NETWORK.refused("create the two-pod job, its script and their owner", created)]
    told = set()

    async def read() -> Answer:
        now = await inquiry.get(path(names.API_VERSION, names.KIND, inquiry.namespace, objects.name))
        if not isinstance(now, Refusal) and (message := _status(now).message) and message not in told:
            told.add(message)
            tell(f"{objects.name}: {message}")
        return now

    last = await poll(read, lambda now: isinstance(now, Refusal) or _status(now).finished, seconds)
    if isinstance(last, Refusal):
        return [network.NETWORK.refused("read the two-pod job", last)]
    if _status(last).phase is not Phase.SUCCEEDED:
        return [network.unfinished(_status(last), seconds)]
    return list(network.measured(*await _log_and_nodes(inquiry, last["metadata"]["uid"])))


def _status(job: Object) -> Status:
    return Status.model_validate(job.get("status", {}))


async def _log_and_nodes(inquiry: Inquiry, uid: str) -> tuple[bytes | Refusal, list[str]]:
    pods = await inquiry.listing(path("v1", "Pod", inquiry.namespace), labelSelector=f"{names.UID_LABEL}={uid}")
    if isinstance(pods, Refusal):
        return pods, []
    logs = b""
    for pod in pods:
        place = path("v1", "Pod", inquiry.namespace, pod["metadata"]["name"])
        if isinstance(log := await inquiry.raw("GET", f"{place}/log", query={"container": names.CONTAINER}), Refusal):
            return log, []
        logs += log
    return logs, [pod["spec"]["nodeName"] for pod in pods]
