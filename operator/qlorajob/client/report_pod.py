"""Reads a job's report through a short pod, where only the cluster can mount the output."""

import asyncio
import base64
import contextlib
import gzip
import json
import uuid
import zlib
from http import HTTPStatus

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.job import QLoraJob
from qlorajob.api.status import Status
from qlorajob.client.backend import Object
from qlorajob.client.errors import NoReport
from qlorajob.client.outputs import REPORT_FILE
from qlorajob.controller.kube import REQUEST_ERRORS, ApiError, Kube
from qlorajob.controller.resources import path_of
from qlorajob.diagnosis import pods
from qlorajob.doctor import manifests
from qlorajob.doctor.temporary import poll
from qlorajob.lifecycle import launching
from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob.render.pod import volume_folder

_SECONDS = 180
# It is compressed since the kubelet keeps only the last 10 MiB of a log, and gzip's checksum shows a cut.
_PRINT = """import base64, gzip, json, pathlib, sys
try:
    sys.stdout.buffer.write(base64.encodebytes(gzip.compress(pathlib.Path(json.loads(sys.argv[1])).read_bytes())))
except OSError as error:
    sys.exit(error.strerror)
"""


async def read(kube: Kube, manifest: Object) -> bytes:
    """Return the report of a job that has succeeded."""
    job = validate(manifest, Status.model_validate(manifest["status"]))
    pod = reader(job, await _template(kube, job))
    namespace, name, output = pod["metadata"]["namespace"], pod["metadata"]["name"], manifest["spec"]["output"]["uri"]
    try:
        await kube.create(pod)
        last = await poll(
            lambda: kube.get("Pod", namespace, name), lambda now: not pods.from_object(now).alive, _SECONDS
        )
        if (found := pods.from_object(last)).succeeded:
            log = await kube.request(
                "GET", f"{path_of('Pod', namespace, name)}/log", query={"container": names.CONTAINER}
            )
            return gzip.decompress(base64.b64decode(log))
        events = [each["message"] for each in await kube.warnings_about(namespace, found.uid)]
        ending = found.ending and found.ending.message
        problem = ending or next(reversed(events), f"the pod that reads it has not started in {_SECONDS} s")
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        problem = f"{error.message}. Mount the output on this machine, and name its folder as a volume"
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile):
        problem = "it is too large for a pod's log"
    finally:
        with contextlib.suppress(*REQUEST_ERRORS):  # it then ends by its deadline, and goes with the job
            await asyncio.shield(kube.request("DELETE", path_of("Pod", namespace, name)))
    raise NoReport(f"cannot read {output.rstrip('/')}/{REPORT_FILE}: {' '.join(problem.split())}")


def reader(job: QLoraJob, template: Object) -> Object:
    """Return a pod with the identity of the job's pods, which mounts only the output, to read, and needs no GPU."""
    assert job.status.images
    path = f"{resolve.locations(job.spec, volume_folder)['output.uri']}/{REPORT_FILE}"
    pod = manifests.small_pod(job, template, job.status.images.supervisor, _SECONDS)
    (trainer,) = (each for each in template["spec"]["containers"] if each["name"] == names.CONTAINER)
    mounts = [each for each in trainer["volumeMounts"] if path.startswith(f"{each['mountPath'].rstrip('/')}/")]
    volumes = [each for each in template["spec"]["volumes"] if each["name"] in {mount["name"] for mount in mounts}]
    container = pod["spec"]["containers"][0] | {
        "command": ["python3", "-c", _PRINT, json.dumps(path).replace("$", "\\u0024")],  # Kubernetes expands $(NAME)
        "volumeMounts": [mount | {"readOnly": True} for mount in mounts],
    }
    owner = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": job.name, "uid": job.uid}
    name = names.attempt_name(job.name, f"read-{uuid.uuid4().hex[:5]}")
    metadata = pod["metadata"] | {"name": name, "namespace": job.namespace, "ownerReferences": [owner]}
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"containers": [container], "volumes": volumes}}


async def _template(kube: Kube, job: QLoraJob) -> Object:
    """Return the last attempt's pod template, which has the cluster's defaults. Once it is gone, render one."""
    attempt = job.status.attempt or 1
    selector = f"{names.UID_LABEL}={job.uid},{names.ATTEMPT_LABEL}={attempt}"
    found = await kube.labelled("Job", job.namespace or "", selector)
    template: Object = (found or launching.cluster_objects(job, attempt, ClusterDefaults()))[-1]["spec"]["template"]
    return template
