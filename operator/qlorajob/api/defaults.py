"""Defines the cluster's defaults."""

from typing import Literal

from qlorajob.api.base import Input
from qlorajob.api.pod import SecurityContext, Toleration
from qlorajob.api.spec import Nccl

PodGroupKind = Literal["volcano", "coscheduling"]


class ClusterDefaults(Input):
    """The settings that an administrator makes for every job, through the chart."""

    trainer_image: str = "qlorajob-trainer-cuda:0.1.0"
    supervisor_image: str = "qlorajob-operator:0.1.0"
    image_pull_secrets: list[str] = []
    gpu_resource_name: str = "nvidia.com/gpu"
    runtime_class_name: str | None = None
    scheduler_name: str | None = None
    pod_groups: dict[str, PodGroupKind] = {"volcano": "volcano", "scheduler-plugins-scheduler": "coscheduling"}
    label_avoided_nodes: bool = False
    security_context: SecurityContext = SecurityContext(run_as_user=1000, run_as_group=1000, fs_group=1000)
    tolerations: list[Toleration] = []
    nccl: Nccl = Nccl()
    hub_endpoint: str | None = None
    allowed_images: list[str] = ["*"]
    allowed_service_accounts: list[str] = ["*"]
    allowed_runtime_classes: list[str] = ["*"]
    allow_ipc_lock: bool = False
