"""Every cause in the catalogue has a case here."""

import re

import pytest

from qlorajob.api import crd
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Spec
from qlorajob.api.status import Status
from qlorajob.diagnosis import pods, rules, verdict
from qlorajob.diagnosis.anatomy import Manner
from qlorajob.diagnosis.catalogue import Depth, Then, causes
from qlorajob.diagnosis.suspect import Suspect, Weight
from qlorajob.lifecycle import facts
from qlorajob.planning.validation import validate
from qlorajob_supervisor import phases
from tests.support import jobs, logs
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
    ("GpuArchUnsupported", "torch.AcceleratorError: CUDA error: no kernel image is available for execution"),
    ("CheckpointMismatch", "RuntimeError: Error(s) in loading state_dict for PeftModel:\n\tsize mismatch for a.weight"),
    ("VisionInputMismatch", "ValueError: Image features and image tokens do not match, tokens: 0, features: 64"),
    ("CompileFailure", "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:"),
    ("ShapeMismatch", "RuntimeError: shape '[2, 3]' is invalid for input of size 7"),
    ("InvalidArguments", "ValueError: `eval_steps` must be a multiple of `logging_steps`"),
    ("Terminated", "KeyboardInterrupt"),
    ("CollectiveTimeout", "RuntimeError: Timed out waiting 1800000ms for recv operation to complete"),
    ("PeerLost", logs.PEER_LOST),
    ("LibraryError", "ZeroDivisionError: division by zero"),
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
    ("Killed", {}, {"containerStatuses": [{"name": "trainer", "state": {"terminated": {"exitCode": 137}}}]}),
    ("NodeLost", {}, {**RUNNING, "conditions": [condition("ContainersReady"), condition("Ready", "False")]}),
    ("DiskFull", {}, evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.")),
    ("HostOutOfMemory", {}, evicted("The node was low on resource: memory. Container trainer was using 9Gi")),
    ("NodeRefusedPod", {}, {"phase": "Failed", "reason": "TopologyAffinityError"}),
    ("SharedMemoryExhausted", {}, evicted('Usage of EmptyDir volume "shm" exceeds the limit "2Gi".')),
]
OBSTACLES = [
    ("ImagePullFailed", "ImagePullBackOff", "Back-off pulling image"),
    ("Unschedulable", "Unschedulable", "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."),
    ("VolumeUnavailable", "Unschedulable", "pod has unbound immediate PersistentVolumeClaims."),
    ("VolumeUnavailable", "FailedAttachVolume", "Multi-Attach error for volume"),
    ("ConfigMissing", "FailedMount", 'configmap "code" not found'),
    ("PodRejected", "FailedCreate", "violates PodSecurity"),
    ("SandboxFailed", "FailedCreatePodSandBox", "failed to assign an IP address to container"),
    ("ContainerStartFailed", "CreateContainerError", "context deadline exceeded"),
    ("ContainerStartFailed", "FailedPrepareDynamicResources", "driver gpu.example.com is not registered"),
    ("ConfigMissing", "FailedMount", "references non-existent secret key: token"),
    ("VolumeUnavailable", "FailedMount", "unmounted volumes=[configmap-code pvc-demo]: timed out waiting"),
    (
        None,
        "FailedMount",
        'volumes=[configmap-a]: persistentvolumeclaims "b" is forbidden: User "system:node:c" cannot',
    ),
    (None, "FailedMount", "failed to sync configmap cache: timed out waiting for the condition"),
]
WITH_CASES = [each for cause in causes().values() for each in (cause, *cause.cases.values())]
ONLY_FROM_KUBERNETES = {
    *("DeadlineExceeded", "Evicted", "ImagePullFailed", "PodRejected", "Preempted", "Unschedulable"),
    *("NodeRefusedPod", "SandboxFailed", "InitContainerFailed", "ContainerStartFailed"),
}
TESTED_WITH_DECIDE = {
    *("InvalidSpec", "RankStalled", "DeadlineExceeded", "Unknown"),
    *("InitContainerFailed", "QueueUnsupported", "Dequeued", "UpstreamFailed"),
}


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
    assert cases | TESTED_WITH_DECIDE == set(causes()) >= set(Reason)


def test_every_rule_names_a_real_cause_manner_and_phase():
    for rule in rules.inferences():
        assert (rule.reason in causes(), rule.by in (None, "user", "library")) == (True, True), rule
        assert (set(rule.manner) - set(Manner), set(rule.phase) - {"none", *phases.NAMES}) == (set(), set()), rule


@pytest.mark.parametrize("cause", WITH_CASES, ids=lambda cause: cause.reason)
def test_a_saved_logs_verdict_speaks_of_no_pod_and_no_spec(cause):
    failure = verdict.failure(verdict.Verdict(Suspect(cause.reason, Weight.MENTION, case=cause)), verdict.JobFacts())
    assert cause.reason in ONLY_FROM_KUBERNETES or not re.search(r"\bpod|\bspec\.", failure.message + failure.fix)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"training": {"precision": "fp32", "gradientCheckpointing": "always", "microBatchSize": 1, "compile": True}},
        {"training": {"precision": "bf16", "gradientCheckpointing": "never"}, "distributed": {"strategy": "zero2"}},
        {"distributed": {"nccl": {"debug": "INFO", "infiniband": "disabled"}, "gpusPerPod": 0}},
    ],
)
def test_no_fix_repeats_the_current_value(settings):
    job = facts.of(validate(jobs.manifest(**settings)).spec, Status())
    for cause in WITH_CASES:
        fix = verdict.failure(verdict.Verdict(Suspect(cause.reason, Weight.MENTION, case=cause)), job).fix
        assert fix.endswith(".")
        assert not re.search(r"\(now ([^)]+)\) to \1|[Ll]ower \S+ \(now 1\)|in place of spec.pod.image", fix), fix


@pytest.mark.parametrize("cause", WITH_CASES, ids=lambda cause: cause.reason)
def test_an_entry_names_real_fields_and_policies(cause):
    assert cause.then in list(Then)
    assert cause.depth in list(Depth)
    for path in re.findall(r"`spec\.([\w.-]+)`", f"{cause.fix} {cause.script_fix}"):
        schema = crd.schema_of(Spec)
        for part in path.split("."):
            schema = schema.get("additionalProperties") or schema["properties"][part]
