import json
import re

import pytest
import yaml

from qlorajob.api import crd, names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.plan import Plan
from qlorajob.api.spec import Spec
from qlorajob.api.status import Images, Status
from qlorajob.lifecycle.launching import cluster_objects
from qlorajob.planning.validation import validate
from tests.support.jobs import manifest


class Rendered:
    def __init__(self, name="job", status=None, **spec):
        config, self.service, self.job = cluster_objects(validate(manifest(name, **spec), status), 1, ClusterDefaults())
        self.files = config["data"]
        self.launch = json.loads(self.files["launch.json"])
        self.pod = self.job["spec"]["template"]["spec"]
        (self.container,) = self.pod["containers"]
        self.env = {variable["name"]: variable.get("value") for variable in self.container["env"]}
        self.volumes = {volume["name"]: volume for volume in self.pod["volumes"]}


def test_each_pod_gets_its_gpus_and_shared_memory():
    rendered = Rendered(distributed={"pods": 2, "gpusPerPod": 3})
    assert rendered.container["resources"] == {
        "requests": {"cpu": "6000m", "memory": "12Gi", "ephemeral-storage": "1Gi", "nvidia.com/gpu": "3"},
        "limits": {"nvidia.com/gpu": "3"},
    }
    assert rendered.volumes["shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "6Gi"}
    assert rendered.pod["automountServiceAccountToken"] is False
    assert "--nnodes 2 --nproc_per_node 3 --node_rank {podIndex} --master_addr job-1-0.job-1" in " ".join(
        rendered.launch["launcher"]
    )
    plan = Plan.model_validate_json(rendered.files["plan.json"])
    assert (plan.device, plan.world_size) == ("cuda", 6)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, ["2", "2000", "expandable_segments:True"]),
        ({"pod": {"env": [{"name": "PYTORCH_ALLOC_CONF", "value": "mine"}]}}, ["2", "2000", "mine"]),
        ({"script": {"uri": "file:///a.py"}}, ["2", "2000", None]),
        ({"distributed": {"gpusPerPod": 0}}, ["1", None, None]),
    ],
)
def test_a_gpu_rank_gets_two_threads_the_flight_recorder_and_expandable_segments(spec, expected):
    names = ("OMP_NUM_THREADS", "TORCH_FR_BUFFER_SIZE", "PYTORCH_ALLOC_CONF")
    assert [*map(Rendered(**spec).env.get, names)] == expected


def test_a_small_limit_stands_in_for_the_derived_request():
    resources = Rendered(distributed={"gpusPerPod": 0}, pod={"resources": {"limits": {"memory": "1Gi"}}}).container[
        "resources"
    ]
    assert (resources["requests"]["memory"], resources["limits"]) == ("1Gi", {"memory": "1Gi"})


@pytest.mark.parametrize(
    ("nccl", "variables"),
    [
        ({}, {}),
        ({"infiniband": "auto"}, {}),
        ({"infiniband": "disabled", "debug": "INFO"}, {"NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "INFO"}),
        ({"infiniband": "enabled", "socketInterface": "^lo"}, {"NCCL_NET": "IB", "NCCL_SOCKET_IFNAME": "^lo"}),
    ],
)
def test_only_the_nccl_fields_that_are_set_become_variables(nccl, variables):
    env = Rendered(distributed={"nccl": nccl}).env
    assert {name: value for name, value in env.items() if name.startswith("NCCL_")} == variables


@pytest.mark.parametrize(("pods", "kind"), [(1, "NO"), (2, "MULTI_GPU")])
def test_accelerate_starts_every_rank(pods, kind):
    config = yaml.safe_load(Rendered(distributed={"pods": pods, "launcher": "accelerate"}).files["accelerate.yaml"])
    assert (config["distributed_type"], config["num_processes"], config["num_machines"]) == (kind, pods, pods)


def test_a_claim_is_mounted_once_and_writable_only_where_it_is_written():
    rendered = Rendered(model={"uri": "pvc://models/base"})
    mounts = rendered.container["volumeMounts"]
    assert [rendered.volumes[f"pvc-{name}"]["persistentVolumeClaim"] for name in ("models", "demo")] == [
        {"claimName": "models", "readOnly": True},
        {"claimName": "demo", "readOnly": False},
    ]
    assert [(m["mountPath"], m["readOnly"]) for m in mounts if m["mountPath"].startswith("/mnt")] == [
        ("/mnt/pvc/models", True),
        ("/mnt/pvc/demo", False),
    ]


def test_users_text_stays_out_of_the_pod_where_kubernetes_would_expand_it():
    text = '$(HF_TOKEN) {podIndex} `x` "y"'
    rendered = Rendered(script={"uri": "configmap://code/a.py", "args": [text]}, output={"uri": f"pvc://demo/{text}"})
    assert "HF_TOKEN" not in json.dumps(rendered.job)
    assert rendered.launch["arguments"] == [text]
    assert rendered.launch["environment"]["QLORAJOB_OUTPUT"] == f"/mnt/pvc/demo/{text}"


def test_pinned_images_outrank_the_charts():
    rendered = Rendered(status=Status(images=Images(trainer="trainer:old", supervisor="operator:old")))
    assert (rendered.container["image"], rendered.pod["initContainers"][0]["image"]) == ("trainer:old", "operator:old")


def test_any_job_name_gives_distinct_host_names():
    job_names = ["llama-3.1", "llama-3-1", "7b", "a" * 63, "a" * 62 + "b"]
    hosts = {f"{names.attempt_name(name, 99999)}-255" for name in job_names}
    assert len(hosts) == len(job_names)
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,62}", host) for host in hosts)


def test_a_queue_label_hands_the_job_to_kueue():
    job = manifest()
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "gpus", "app.kubernetes.io/instance": "gitops"}
    config, _, batch_job = cluster_objects(validate(job), 1, ClusterDefaults())
    assert batch_job["metadata"]["labels"] == config["metadata"]["labels"] | {"kueue.x-k8s.io/queue-name": "gpus"}
    assert (batch_job["spec"]["suspend"], "suspend" in Rendered().job["spec"]) == (True, False)


def test_the_clusters_defaults_fill_what_a_job_leaves_unset():
    given = {
        "nccl": {"debug": "WARN", "socketInterface": "ib0"},
        "hubEndpoint": "https://mirror",
        "tolerations": [{"key": "a"}],
    }
    job = validate(manifest(distributed={"nccl": {"debug": "INFO"}}))
    pod = cluster_objects(job, 1, ClusterDefaults.model_validate(given))[2]["spec"]["template"]["spec"]
    env = {variable["name"]: variable["value"] for variable in pod["containers"][0]["env"]}
    assert (env["NCCL_DEBUG"], env["NCCL_SOCKET_IFNAME"], env["HF_ENDPOINT"]) == ("INFO", "ib0", "https://mirror")
    assert {"key": "a"} in pod["tolerations"]


def unbounded(schema, path):
    limit = {"string": "maxLength", "array": "maxItems", "object": "maxProperties"}.get(schema.get("type"))
    if limit and not schema.keys() & {limit, "enum", "properties"}:
        yield path
    children = schema.get("properties", {}) | {
        key: schema[key] for key in ("items", "additionalProperties") if key in schema
    }
    for name, child in children.items():
        yield from unbounded(child, f"{path}.{name}")


def test_every_list_and_string_in_the_spec_has_a_limit():
    assert list(unbounded(crd.schema_of(Spec), "spec")) == []
