"""Runs all the checks in order, and passes on what each has learnt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.doctor import job_checks, manifests, operator_checks, trials
from qlorajob.doctor.inquiry import Inquiry, path
from qlorajob.doctor.judge import admission, claims, files, gpus, network, quota, references, selectors, upstream
from qlorajob.doctor.judge.claims import ClaimUse
from qlorajob.doctor.judge.placement import Demand
from qlorajob.doctor.judge.references import NamedObject
from qlorajob.doctor.judge.results import Answer, Check, CheckResult, Grade, Object, Refusal, some_of
from qlorajob.doctor.temporary import Reporter
from qlorajob.lifecycle import launching
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate

_JOB = Check("job")
_FILE_SECONDS = 120
_NETWORK_SECONDS = 900  # a GPU node may have to start, and to pull the trainer's image
_PREFERRED_HOSTS = 100


@dataclass(frozen=True)
class Consultation:
    """What the user has asked to be checked."""

    manifest: Object
    in_file: frozenset[NamedObject] = frozenset()
    """The other objects in the job's file."""
    jobs_in_file: Sequence[Object] = ()
    """The jobs in that file that go into the same namespace."""
    defaults: ClusterDefaults | None = None
    operator_namespace: str | None = None
    start_pods: bool = True
    network: bool = False
    timeout: int | None = None


class Examination:
    """One run of the checks. It hands each result to `show` at once, and tells `tell` what it is waiting for."""

    def __init__(self, inquiry: Inquiry, asked: Consultation, show: Reporter, tell: Callable[[str], None]) -> None:
        self._inquiry, self._asked, self._show, self._tell = inquiry, asked, show, tell
        self.results: list[CheckResult] = []

    def _report(self, result: CheckResult) -> None:
        self.results.append(result)
        self._show(result)

    async def run(self) -> None:
        inquiry, asked, report = self._inquiry, self._asked, self._report
        namespace = await inquiry.metadata(path("v1", "Namespace", name=inquiry.namespace))
        if isinstance(namespace, Refusal) and namespace.is_missing:
            return report(admission.missing_namespace(inquiry.namespace))
        found = await operator_checks.operator(inquiry, asked.operator_namespace, report)
        if (defaults := asked.defaults) is None:
            result, defaults = await operator_checks.defaults(inquiry, found)
            report(result)
        report(await operator_checks.own_rights(inquiry))
        manifest = manifests.as_new(asked.manifest, inquiry.namespace)
        try:
            job = validate(manifest, defaults=defaults)
        except InvalidJob as invalid:
            for finding in invalid.findings:
                report(_JOB.failed(f"{finding}.", "Correct the job. The checks that depend on it were not made."))
            return None
        report(await operator_checks.definition(inquiry, manifest))
        others = [manifests.as_new(other, inquiry.namespace) for other in asked.jobs_in_file]
        unwritten = await job_checks.chain(inquiry, manifest, job.spec, others, report)
        return await self._examine(job, defaults, unwritten)

    async def _examine(self, job: QLoraJob, known_defaults: ClusterDefaults | None, unwritten: set[str]) -> None:
        inquiry, asked, report = self._inquiry, self._asked, self._report
        defaults, pods = known_defaults or ClusterDefaults(), job.spec.distributed.pods
        min_pods = job.spec.distributed.min_pods or pods
        objects = {item["kind"]: item for item in launching.cluster_objects(job, 1, defaults)}
        rendered = manifests.pod_of(objects["Job"])
        own = NamedObject("ConfigMap", objects["ConfigMap"]["metadata"]["name"])
        named = [each for each in references.named_by(rendered["spec"]) if each != own]
        await job_checks.named_objects(inquiry, named, asked.in_file, report)
        pod = await job_checks.admitted(inquiry, rendered, list(objects.values()), report)
        quotas = await inquiry.listing(path("v1", "ResourceQuota", inquiry.namespace))
        for result in quota.quotas(quotas, pod["spec"], pods, min_pods):
            report(result)
        if queue := job.labels.get(names.QUEUE_LABEL):
            await job_checks.queue(inquiry, str(queue), report)
        uses, found = claims.uses(job.spec, unwritten), dict[str, Answer]()
        for use in uses:
            is_in_file = NamedObject("PersistentVolumeClaim", use.name) in asked.in_file
            found[use.name] = await job_checks.claim(inquiry, use, pod, pods, is_in_file, report)
        bound = {
            name: claim for name, claim in found.items() if not isinstance(claim, Refusal) and claims.is_bound(claim)
        }
        reach = await job_checks.volume_selectors(inquiry, bound, report)
        demand = Demand(pod, pods, min_pods, defaults.gpu_resource_name, reach, is_queued=bool(queue))
        usable = await job_checks.nodes(inquiry, demand, report)
        if job.spec.distributed.gpus_per_pod:
            image = job.spec.pod.image or defaults.trainer_image
            is_counted = bool(demand.requests[demand.gpu_resource])
            for result in gpus.against_image(usable, image, bool(job.spec.pod.image), is_counted):
                report(result)
        # The operator's image is small, and every job pulls it. Without the chart's defaults its name is unknown.
        small_image = known_defaults.supervisor_image if known_defaults else job.spec.pod.image
        seconds = asked.timeout or _FILE_SECONDS
        base = manifests.small_pod(job, rendered, small_image or defaults.supervisor_image, seconds)
        if tried := self._claims_to_try(uses, found, has_image=bool(small_image)):
            self._tell(f"Starting a pod for each claim. This can take up to {seconds} s.")
            await trials.try_files(inquiry, tried, base, _hosts(usable), seconds, report)
        if asked.network:
            await self._try_network(job, base)

    def _claims_to_try(self, uses: Sequence[ClaimUse], found: Mapping[str, Answer], has_image: bool) -> list[ClaimUse]:
        """Return the claims that a pod may be started for, and report why the others are left alone."""
        tried = []
        for use in uses:
            if result := files.left_alone(use, found[use.name], self._asked.start_pods, has_image):
                self._report(result)
            else:
                tried.append(use)
        return tried

    async def _try_network(self, job: QLoraJob, base: Object) -> None:
        failed = {result.check for result in self.results if result.grade is Grade.FAILED}
        if blocking := failed - {
            claims.CLAIM.name,
            files.FILES.name,
            upstream.CHAIN.name,
        }:  # the two-pod job reads no file
            message = f"The two-pod job was not started, as these checks failed: {some_of(blocking)}."
            self._report(network.NETWORK.not_checked(message, "Fix those first."))
        else:
            seconds = self._asked.timeout or _NETWORK_SECONDS
            await trials.try_network(self._inquiry, job, base, seconds, self._report, self._tell)


def _hosts(nodes: Sequence[Object]) -> list[str]:
    hosts = (node["metadata"].get("labels", {}).get(selectors.HOST_LABEL) for node in nodes[:_PREFERRED_HOSTS])
    return [host for host in hosts if host]
