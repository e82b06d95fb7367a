"""Models of the chart's values, from which values.schema.json is generated. values.yaml explains each value."""

from typing import Annotated, Any, Literal

from pydantic import Field

from qlorajob.api.base import Input, ObjectName
from qlorajob.api.defaults import PodGroupKind
from qlorajob.api.pod import SecurityContext, Toleration
from qlorajob.api.spec import Nccl


class Image(Input):
    repository: Annotated[str, Field(min_length=1)]
    tag: str | int = ""


class OperatorImage(Image):
    pull_policy: Literal["Always", "IfNotPresent", "Never"]


class JobDefaults(Input):
    gpu_resource_name: Annotated[str, Field(pattern="/")]
    security_context: SecurityContext | None = None
    tolerations: list[Toleration] = []
    runtime_class_name: str = ""
    scheduler_name: str = ""
    pod_groups: dict[str, PodGroupKind] = {}
    label_avoided_nodes: bool = False
    nccl: Nccl | None = None
    hub_endpoint: Annotated[str, Field(pattern="^(https?://.+)?$")] = ""


class Policy(Input):
    allowed_images: list[str] = []
    allowed_service_accounts: list[str] = []
    allowed_runtime_classes: list[str] = []
    allow_ipc_lock: bool


class Extra(Input):
    enabled: bool
    labels: dict[str, str]


class Metrics(Input):
    service_monitor: Extra
    prometheus_rule: Extra
    dashboard: Extra


class NetworkPolicy(Input):
    enabled: bool
    peers: list[dict[str, Any]] = Field(default=[], alias="from")


class Values(Input):
    image: OperatorImage
    trainer_image: Image
    image_pull_secrets: list[ObjectName] = []
    job_defaults: JobDefaults
    policy: Policy
    watch_namespaces: list[ObjectName] = []
    rbac: dict[Literal["aggregate"], bool]
    metrics: Metrics
    network_policy: NetworkPolicy
    crd: dict[Literal["install"], bool]
    replicas: Annotated[int, Field(ge=0)]
    log_format: Literal["text", "json"]
    priority_class_name: str = ""
    pod_annotations: dict[str, str] = {}
    pod_security_context: dict[str, Any] | None = None
    resources: dict[str, Any] | None = None
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    # Helm adds these two values when the chart is a dependency of another chart.
    parents: dict[str, Any] = Field(default={}, alias="global")
    enabled: bool = True
