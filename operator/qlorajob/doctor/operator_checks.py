"""Makes the requests that check the installation and the user's rights."""

import asyncio

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.doctor.inquiry import Inquiry, api_path, path
from qlorajob.doctor.judge import installation, rights
from qlorajob.doctor.judge.installation import Installation
from qlorajob.doctor.judge.results import Answer, CheckResult, Object, Refusal
from qlorajob.doctor.temporary import Reporter, poll

USUAL_NAMESPACE = "qlorajob"
_TAKEOVER_SECONDS = 20  # a standby takes the Lease 15 s after its holder has died


async def definition(inquiry: Inquiry, manifest: Object) -> CheckResult:
    discovery, dry_run = await inquiry.get(api_path(names.API_VERSION)), await inquiry.create(manifest, dry_run=True)
    return installation.definition(discovery, dry_run, manifest["metadata"]["name"])


async def own_rights(inquiry: Inquiry) -> CheckResult:
    reviews = await asyncio.gather(*(inquiry.create(right.review(inquiry.namespace)) for right in rights.NEEDED))
    return rights.rights(dict(zip(rights.NEEDED, reviews, strict=True)), inquiry.namespace)


async def operator(inquiry: Inquiry, operator_namespace: str | None, report: Reporter) -> Installation | None:
    """Check the operator, and return the one that serves the namespace if it can be seen."""
    searched, label = operator_namespace, installation.OPERATOR_LABEL
    deployments = await inquiry.listing(path("apps/v1", "Deployment", searched), labelSelector=label)
    if searched is None and isinstance(deployments, Refusal):
        searched = USUAL_NAMESPACE
        deployments = await inquiry.listing(path("apps/v1", "Deployment", searched), labelSelector=label)
    if isinstance(deployments, Refusal):
        action = f"list the Deployments in {searched}, to see whether the operator runs and serves this namespace"
        report(installation.OPERATOR.refused(action, deployments))
        return None
    if not deployments:
        report(installation.not_found(searched, was_named=operator_namespace is not None))
        return None
    installations = [Installation.of(deployment) for deployment in deployments]
    report(installation.operator(installations, inquiry.namespace))
    found = next((each for each in installations if each.serves(inquiry.namespace)), None)
    if found and found.available and found.lease:
        report(await _leader(inquiry, found, path("coordination.k8s.io/v1", "Lease", *found.lease)))
    return found


async def _leader(inquiry: Inquiry, found: Installation, lease: str) -> CheckResult:
    def is_final(now: Answer) -> bool:
        return installation.is_renewed(before, now) or (isinstance(now, Refusal) and not now.is_missing)

    before = await inquiry.get(lease)
    return installation.leader(found, before, await poll(lambda: inquiry.get(lease), is_final, _TAKEOVER_SECONDS))


async def defaults(inquiry: Inquiry, found: Installation | None) -> tuple[CheckResult, ClusterDefaults | None]:
    if found is None or found.config_map is None:
        return installation.defaults(found, None)
    return installation.defaults(found, await inquiry.get(path("v1", "ConfigMap", found.namespace, found.config_map)))
