"""Defines `spec.pod`, the part of a pod that users may set, with Kubernetes' own field names."""

from typing import Annotated, Literal

from pydantic import Field

from qlorajob.api.affinity import Affinity, Labels
from qlorajob.api.base import DNS_NAME, Input, ObjectName, ShortText
from qlorajob.api.quantity import Quantity

DataKey = Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")]
VariableName = Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*$")]
VolumeName = Annotated[str, Field(max_length=50, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
NameOrEmpty = Annotated[str, Field(max_length=253, pattern=f"^({DNS_NAME})?$")]
UnixId = Annotated[int, Field(ge=0, le=2**31 - 1)]


class Reference(Input):
    name: ObjectName
    """This is the object's name, in the job's namespace."""
    optional: bool | None = None
    """If true, the pods start even if the object is missing."""


class KeyReference(Reference):
    key: DataKey
    """This key holds the value."""


class VariableSource(Input):
    secret_key_ref: KeyReference | None = None
    """Takes the value from a key of a Secret."""
    config_map_key_ref: KeyReference | None = None
    """Takes the value from a key of a ConfigMap."""


class Variable(Input):
    name: VariableName
    """This is the variable's name."""
    value: Annotated[str, Field(max_length=8192)] | None = None
    """This is the variable's value."""
    value_from: VariableSource | None = None
    """Takes the value from a Secret or a ConfigMap, in place of `value`."""


class VariablesSource(Input):
    secret_ref: Reference | None = None
    """Turns every key of a Secret into a variable."""
    config_map_ref: Reference | None = None
    """Turns every key of a ConfigMap into a variable."""
    prefix: VariableName | None = None
    """This text is put before each variable's name."""


class Resources(Input):
    requests: dict[str, Quantity] = Field(default={}, max_length=8)
    """Each pod requests this much `cpu`, `memory` and `ephemeral-storage`. If CPU or memory is not given, its request
    grows with the number of ranks in the pod. If storage is not given, room for the model's download is requested."""
    limits: dict[str, Quantity] = Field(default={}, max_length=8)
    """Each pod is limited to this much `cpu`, `memory`, `ephemeral-storage`, huge pages, and devices such as `rdma/ib`.
    The GPU limit comes from `distributed.gpusPerPod`."""


class Toleration(Input):
    key: ShortText | None = None
    """This is the taint's key. If it is unset, any key matches."""
    operator: Literal["Equal", "Exists"] | None = None
    """`Equal` compares the taint's value with `value`, and `Exists` accepts any value."""
    value: ShortText | None = None
    """This is the taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """This is the taint's effect. If it is unset, any effect matches."""
    toleration_seconds: int | None = None
    """A NoExecute taint is tolerated for this many seconds."""


class SecurityContext(Input):
    run_as_user: UnixId | None = None
    """The pods run as this user. If it is unset, the chart's value applies, which is 1000 by default. With 0, the pods
    no longer pass the Pod Security level `restricted`."""
    run_as_group: UnixId | None = None
    """The pods run as this group. If it is unset, the chart's value applies, which is 1000 by default."""
    fs_group: UnixId | None = None
    """This group may write to the volumes. If it is unset, the chart's value applies, which is 1000 by default."""


class Named(Input):
    name: ObjectName
    """This is the Secret's name, in the job's namespace."""


class ClaimVolume(Input):
    claim_name: ObjectName
    """This is the claim's name, in the job's namespace."""
    read_only: bool | None = None
    """If true, the claim is mounted read-only."""


class SecretVolume(Input):
    secret_name: ObjectName
    """This is the Secret's name, in the job's namespace."""
    optional: bool | None = None
    """If true, the pods start even if the Secret is missing."""


class EmptyVolume(Input):
    medium: Literal["", "Memory"] | None = None
    """`Memory` keeps the files in memory. If it is unset, they are on the node's disk."""
    size_limit: Quantity | None = None
    """The pod is evicted if the volume grows beyond this size."""


class Volume(Input):
    name: VolumeName
    """`volumeMounts` refers to the volume by this name."""
    persistent_volume_claim: ClaimVolume | None = None
    """Makes a volume from a PersistentVolumeClaim."""
    config_map: Reference | None = None
    """Makes a volume from a ConfigMap."""
    secret: SecretVolume | None = None
    """Makes a volume from a Secret."""
    empty_dir: EmptyVolume | None = None
    """Makes an empty volume for scratch files."""


class VolumeMount(Input):
    name: VolumeName
    """This is the name of an entry in `volumes`."""
    mount_path: Annotated[str, Field(max_length=1024, pattern=r"^/[^:]*$")]
    """The volume appears at this path."""
    sub_path: Annotated[str, Field(max_length=1024)] | None = None
    """Only this part of the volume is mounted."""
    read_only: bool | None = None
    """If true, the volume is mounted read-only."""


class DeviceClaim(Input):
    name: VolumeName
    """This name tells the entry from the others."""
    resource_claim_template_name: ObjectName | None = None
    """Each pod gets a claim of its own from this ResourceClaimTemplate."""
    resource_claim_name: ObjectName | None = None
    """All pods share this ResourceClaim."""
    gpus: bool | None = None
    """If true, the claim supplies the `distributed.gpusPerPod` GPUs of each pod, and none are requested from a device
    plugin. If it is unset, that holds for an entry named `gpu` or `gpus`."""

    @property
    def supplies_gpus(self) -> bool:
        return self.name in ("gpu", "gpus") if self.gpus is None else self.gpus


class PodOptions(Input):
    image: Annotated[str, Field(max_length=512, pattern=r"^\S*$")] | None = None
    """The pods run this image. If it is unset, they run the chart's trainer image. A script can use any image that has
    torch and `python3` 3.8 or newer."""
    resources: Resources = Resources()
    """Sets each pod's resource requests and limits."""
    shared_memory: Quantity | None = None
    """Sets the size of `/dev/shm`, whose contents count as the pod's memory. If it is unset, each rank gets 2Gi."""
    env: list[Variable] = Field(default=[], max_length=128)
    """Sets environment variables in each pod."""
    env_from: list[VariablesSource] = Field(default=[], max_length=32)
    """Takes environment variables from Secrets and ConfigMaps."""
    node_selector: Labels = {}
    """The pods run only on nodes that have these labels."""
    tolerations: list[Toleration] = Field(default=[], max_length=32)
    """The pods tolerate these taints."""
    affinity: Affinity | None = None
    """Sets the affinity as in a pod, except that terms cannot name namespaces. A job's own pods have the label
    `qlorajob.dev/job`."""
    priority_class_name: ObjectName | None = None
    """The pods get this priority class. Kubernetes' own `system-` classes are not allowed."""
    scheduler_name: NameOrEmpty | None = None
    """This scheduler places the pods. For Volcano and for coscheduling, the operator adds a PodGroup."""
    runtime_class_name: NameOrEmpty | None = None
    """The pods run under this RuntimeClass. If it is unset, pods with GPUs get the chart's."""
    resource_claims: Annotated[list[DeviceClaim], Field(max_length=8)] | None = None
    """The pods get these devices through dynamic resource allocation."""
    service_account_name: ObjectName | None = None
    """The pods run under this service account, for a cloud's workload identity. Its API token is never mounted."""
    image_pull_secrets: list[Named] = Field(default=[], max_length=16)
    """These Secrets are used to pull images, in addition to the chart's."""
    labels: Labels = {}
    """These labels are added to each pod."""
    annotations: dict[str, Annotated[str, Field(max_length=4096)]] = Field(default={}, max_length=32)
    """These annotations are added to each pod. Kueue's topology annotations go here."""
    volumes: list[Volume] = Field(default=[], max_length=16)
    """Adds volumes to each pod. A volume that one of the job's URIs names needs no entry."""
    volume_mounts: list[VolumeMount] = Field(default=[], max_length=16)
    """Says where the entries of `volumes` are mounted."""
    ipc_lock: bool | None = None
    """If true, the pods get the capability IPC_LOCK, which RDMA needs. The chart must allow it."""
    security_context: SecurityContext = SecurityContext()
    """Sets the user and the groups that the pods run as."""
    termination_grace_period_seconds: int = Field(default=120, ge=0, le=3600)
    """An evicted pod has this many seconds to finish its step and save a checkpoint."""
