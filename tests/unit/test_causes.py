"""Every cause in the catalogue has a case here."""

import re

import pytest

from qlorajob.api import crd
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.diagnosis import pods, verdict
from qlorajob.diagnosis.catalogue import Depth, Then, causes
from tests.support import logs
from tests.support.logs import SITE

EXCEPTIONS = [
    ("ImageTooOld", "pydantic_core.ValidationError: 1 validation error for Plan\nversion\n  Input should be 1"),
    ("StorageUnreachable", 'botocore.exceptions.EndpointConnectionError: Could not connect to the endpoint URL: "x"'),
    ("DeviceMapMismatch", "RuntimeError: Expected all tensors to be on the same device, but got index is on cuda:1"),
    ("ReentrantCheckpointing", "RuntimeError: Expected to mark a variable ready only once."),
    ("UnusedParameters", "RuntimeError: Expected to have finished reduction in the prior iteration"),
    ("NoGradient", "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"),
    ("CheckpointRecomputeMismatch", "torch.utils.checkpoint.CheckpointError: Recomputed values differ"),
    ("ShardedDtypeMismatch", "ValueError: Cannot flatten integer dtype tensors"),
    ("ShardingIncompatible", "RuntimeError: 'weight' must be 2-D"),
    ("DeepSpeedConfigMismatch", "pydantic_core.ValidationError: 1 validation error for DeepSpeedZeroConfig"),
    ("UnsupportedCollective", "RuntimeError: Backend gloo does not support allgather_into_tensor_coalesced"),
    ("PrecisionUnsupported", "ValueError: Your setup doesn't support bf16/gpu."),
    ("DtypeMismatch", "RuntimeError: mat1 and mat2 must have the same dtype, but got Float and Half"),
    ("LossDiverged", "Exception: Current loss scale already at minimum - cannot decrease scale anymore."),
    ("LoraTargetNotFound", "ValueError: Target module Dropout(p=0.1) is not supported."),
    ("TokenizerMisconfigured", "ValueError: Cannot use chat template functions because it is not set"),
    ("IndexOutOfRange", "IndexError: index out of range in self"),
    ("DatasetInvalid", "datasets.exceptions.DatasetGenerationError: An error occurred"),
    ("CheckpointCorrupt", "_pickle.UnpicklingError: invalid load key, 'v'."),
    ("ModelNotFound", "OSError: acme/x is not a local folder and is not a valid model identifier"),
    ("HubAccessDenied", "huggingface_hub.errors.GatedRepoError: 401 Client Error."),
    ("DependencyMismatch", "TypeError: Trainer.__init__() got an unexpected keyword argument 'tokenizer'"),
    ("PermissionDenied", "OSError: [Errno 30] Read-only file system: '/mnt/x'"),
    ("DiskFull", "safetensors.SafetensorError: I/O error: No space left on device (os error 28)"),
    ("OutputConflict", "ValueError: Output directory (out) already exists and is not empty."),
    ("GpuOutOfMemory", "torch.AcceleratorError: CUDA error: out of memory"),
    ("HostOutOfMemory", "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."),
    ("SharedMemoryExhausted", "RuntimeError: DataLoader worker (pid 9) is killed by signal: Bus error."),
    ("GpuHardwareFault", "torch.AcceleratorError: CUDA error: uncorrectable NVLink error detected"),
    ("GpuUnavailable", "torch.distributed.DistBackendError: NCCL error\nLast error:\nDuplicate GPU detected : rank 1"),
    ("CudaKernelError", "RuntimeError: CUDA error: misaligned address"),
    ("NativeCrash", "RuntimeError: DataLoader worker (pid 9) is killed by signal: Segmentation fault."),
    ("NetworkFailure", "torch.distributed.DistBackendError: NCCL error\nBootstrap : no socket interface found"),
    ("RendezvousFailed", "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError"),
    ("ExportDamaged", "Diagnosed: merged/ is not the model that was trained: its loss is 9.1, and should be 0.6"),
    ("RanksDiverged", "Diagnosed: the ranks ended with different adapters, so they trained apart"),
    ("HubUnreachable", "huggingface_hub.errors.HfHubHTTPError: 503 Server Error: Service Unavailable"),
    ("Terminated", "KeyboardInterrupt"),
    ("CollectiveTimeout", "RuntimeError: Timed out waiting 1800000ms for recv operation to complete"),
    ("PeerLost", logs.PEER_LOST),
    ("Unknown", "RuntimeError: shape '[2, 3]' is invalid for input of size 7"),
]
FRAMES = [
    ("UserCodeError", "KeyError: 'text'", None),
    ("UserCodeError", "KeyError: 'HOME'", "<frozen os>:__getitem__"),
    ("DatasetInvalid", "KeyError: 'text'", f"{SITE}/datasets/formatting/formatting.py:__getitem__"),
    ("CheckpointCorrupt", "OSError: [Errno 22] Invalid argument", f"{SITE}/torch/serialization.py:load"),
    ("DeepSpeedConfigMismatch", "TypeError: 'str' and 'int'", f"{SITE}/deepspeed/runtime/config.py:_batch_assertion"),
]
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
RUNNING = {"containerStatuses": [{"name": "trainer", "state": {"running": {}}}]}


def condition(kind, status="True", **fields):
    return {"type": kind, "status": status, **fields}


def evicted(message):
    return {"phase": "Failed", "reason": "Evicted", "message": message}


POD_STATES = [
    ("Evicted", DELETED, {"conditions": [condition("DisruptionTarget", reason="EvictionByEvictionAPI")]}),
    ("Evicted", {}, evicted("The node was low on resource: memory. Threshold quantity: 100Mi, available: 9Mi.")),
    ("Preempted", DELETED, {"conditions": [condition("DisruptionTarget", reason="PreemptionByScheduler")]}),
    ("NodeLost", {}, {**RUNNING, "conditions": [condition("ContainersReady"), condition("Ready", "False")]}),
    ("DiskFull", {}, evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.")),
    ("HostOutOfMemory", {}, evicted("The node was low on resource: memory. Container trainer was using 9Gi")),
    ("SharedMemoryExhausted", {}, evicted('Usage of EmptyDir volume "shm" exceeds the limit "2Gi".')),
]
OBSTACLES = [
    ("ImagePullFailed", "ImagePullBackOff", "Back-off pulling image"),
    ("Unschedulable", "Unschedulable", "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."),
    ("VolumeUnavailable", "Unschedulable", "pod has unbound immediate PersistentVolumeClaims."),
    ("VolumeUnavailable", "FailedAttachVolume", "Multi-Attach error for volume"),
    ("ConfigMissing", "FailedMount", 'configmap "code" not found'),
    ("PodRejected", "FailedCreate", "violates PodSecurity"),
    (None, "FailedMount", "failed to sync configmap cache: timed out waiting for the condition"),
]
TESTED_IN_TEST_DECIDE = {"InvalidSpec", "RankStalled", "DeadlineExceeded"}


@pytest.mark.parametrize(("reason", "message"), EXCEPTIONS)
def test_by_words(reason, message):
    assert logs.reason_in(logs.crashed(message)) == reason


@pytest.mark.parametrize(("reason", "message", "raised_in"), FRAMES)
def test_by_the_frame_that_raised(reason, message, raised_in):
    assert logs.reason_in(logs.crashed(message, raised_in=raised_in)) == reason


@pytest.mark.parametrize(("reason", "metadata", "status"), POD_STATES)
def test_by_pod_state(reason, metadata, status):
    pod = pods.from_object({"metadata": {"name": "p", "uid": "u", **metadata}, "spec": {}, "status": status})
    assert verdict.diagnose([pod]).suspect.reason == reason


@pytest.mark.parametrize(("reason", "kubernetes_reason", "message"), OBSTACLES)
def test_by_what_keeps_a_pod_from_starting(reason, kubernetes_reason, message):
    assert pods.start_obstacle(pods.Note(kubernetes_reason, message)) == reason


def test_every_cause_has_a_case():
    cases = {case[0] for case in (*EXCEPTIONS, *FRAMES, *POD_STATES, *OBSTACLES)} - {None}
    assert cases | TESTED_IN_TEST_DECIDE == set(causes()) >= set(Reason)


@pytest.mark.parametrize("cause", causes().values(), ids=causes())
def test_an_entry_names_real_fields_and_policies(cause):
    assert cause.then in list(Then)
    assert cause.depth in list(Depth)
    for path in re.findall(r"`spec\.([\w.-]+)`", f"{cause.fix} {cause.script_fix}"):
        schema = crd.schema_of(Spec)
        for part in path.split("."):
            schema = schema.get("additionalProperties") or schema["properties"][part]
