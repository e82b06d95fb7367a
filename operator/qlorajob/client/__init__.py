"""The Python SDK: it builds, submits and follows jobs, in a cluster or on this machine. See docs/sdk.md."""

from qlorajob.api.report import Report
from qlorajob.api.status import Failure, Phase, Progress, Status
from qlorajob.client.client import Client
from qlorajob.client.errors import ClientError, ClusterUnreachable, JobFailed, JobNotFound, NoReport
from qlorajob.client.job import Job
from qlorajob.client.log_lines import RankLine
from qlorajob.client.manifest import Manifest, build, load
from qlorajob.client.memory import MemoryPlan
from qlorajob.client.outputs import read_report
from qlorajob.planning.findings import InvalidJob

__all__ = [
    "Client",
    "ClientError",
    "ClusterUnreachable",
    "Failure",
    "InvalidJob",
    "Job",
    "JobFailed",
    "JobNotFound",
    "Manifest",
    "MemoryPlan",
    "NoReport",
    "Phase",
    "Progress",
    "RankLine",
    "Report",
    "Status",
    "build",
    "load",
    "read_report",
]
