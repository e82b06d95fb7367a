"""`qlorajob doctor` against a real control plane. The tests write the statuses that kubelets would."""

import contextlib
import copy
import itertools
import json
import re
import signal
import subprocess

import pytest

from qlorajob.api import crd, names
from qlorajob.cli.commands import qlorajob
from qlorajob.doctor import job_checks, operator_checks
from tests.support.cluster import CHART, eventually
from tests.support.jobs import QLORAJOB, cli, manifest, merged

NUMBERS = itertools.count()
# Without this taint, the pending pods of other tests would be bound to these nodes.
OURS = {"key": "doctor", "effect": "NoSchedule"}
WITHOUT_CLAIMS = {"dataset": {"uri": "file:///rows"}, "output": {"uri": "file:///out"}}
MADE = ("jobs,pods", "-l", "qlorajob.dev/doctor")


def thing(kind, name, api_version="v1", **rest):
    return merged({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}, rest)


def job(**spec):
    return manifest(**merged({"pod": {"tolerations": [OURS]}}, spec))


def claim(name, modes=("ReadWriteMany",), **spec):
    asked = {"accessModes": list(modes), "resources": {"requests": {"storage": "1Gi"}}}
    return thing("PersistentVolumeClaim", name, spec=asked | spec)


def gpu_node(name, gpus, **labels):
    capacity = {
        "cpu": "32",
        "memory": "128Gi",
        "ephemeral-storage": "100Gi",
        "pods": "110",
        "nvidia.com/gpu": str(gpus),
    }
    status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
    return thing("Node", name, metadata={"labels": labels}, spec={"taints": [OURS]}, status=status)


def stand_in_crd(group, kind, scope, version):
    """Kueue has no package here, so its kinds are declared with any fields allowed."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return thing("CustomResourceDefinition", f"{kind.lower()}s.{group}", "apiextensions.k8s.io/v1", spec=spec)


class Results(list):
    def of(self, check, grade):
        """The messages and fixes of one check's results of one grade."""
        return "\n".join(f"{r['message']} {r['fix']}" for r in self if (r["check"], r["grade"]) == (check, grade))

    def grades(self, check):
        return [result["grade"] for result in self if result["check"] == check]


class Practice:
    """A namespace of its own, and the command in it."""

    def __init__(self, api, folder, capsys, stack):
        self.api, self.folder, self.capsys, self.stack = api, folder, capsys, stack
        self.namespace = f"doctor-{next(NUMBERS)}"
        self.apply(thing("Namespace", self.namespace))
        eventually(lambda: self.get("serviceaccounts")["items"], pause=0.1)

    def apply(self, *objects):
        self.api.apply(*objects, namespace=self.namespace)

    def get(self, *what):
        return self.api.get(*what, namespace=self.namespace)

    def kubectl(self, *arguments, **options):
        return self.api.kubectl("-n", self.namespace, *arguments, **options)

    def for_this_test(self, *objects):
        """Create objects outside the namespace, and delete them afterwards."""
        listed = "\n".join(map(json.dumps, objects))
        self.api.kubectl("create", "-f", "-", stdin=listed)
        self.stack.callback(self.api.kubectl, "delete", "--wait=false", "-f", "-", stdin=listed)

    def add_crds(self, *definitions):
        self.for_this_test(*definitions)
        for definition in definitions:
            self.api.wait_for_crd(definition["metadata"]["name"])

    def add_nodes(self, *nodes):
        self.for_this_test(*nodes)
        eventually(lambda: "node.kubernetes.io/not-ready" not in json.dumps(self.get("nodes")), pause=0.1)

    def add_bound_claim(self, name, modes=("ReadWriteMany",), **volume):
        own = f"{self.namespace}-{name}"
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": list(modes), "hostPath": {"path": "/unused"}}
        self.apply(thing("PersistentVolume", own, spec=spec | {"storageClassName": own} | volume))
        # A claim that is seen before its volume waits for the controller's next round.
        eventually(lambda: self.get("pv", own)["status"]["phase"] == "Available", pause=0.1)
        self.apply(claim(name, modes, storageClassName=own))
        eventually(lambda: self.get("pvc", name)["status"]["phase"] == "Bound", pause=0.1)

    def arguments(self, *flags, objects=(), kubeconfig=None):
        (file := self.folder / "job.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
        cluster = ["-n", self.namespace, "--kubeconfig", str(kubeconfig or self.api.state / "admin.conf")]
        return ["doctor", *cluster, *flags, *[str(file)] * bool(objects)]

    def doctor(self, *objects, flags=("--no-pods",), kubeconfig=None):
        self.capsys.readouterr()
        arguments = self.arguments("-o", "json", *flags, objects=objects, kubeconfig=kubeconfig)
        code = qlorajob.main(arguments, standalone_mode=False)
        report = json.loads(self.capsys.readouterr().out)
        print(json.dumps(report, indent=1))
        grades = [result["grade"] for result in report["checks"]]
        assert (code, report["passed"]) == ((1, False) if "failed" in grades else (0, True))
        assert all(bool(result["fix"]) == (result["grade"] != "passed") for result in report["checks"])
        return Results(report["checks"])

    def user(self, role=None):
        """The kubeconfig of a user who has this role in the namespace, and nothing else."""
        account = f"{self.namespace}-{role}".lower()
        self.api.kubectl("create", "serviceaccount", account, "-n", "qlorajob")
        if role:
            self.kubectl("create", "rolebinding", role, "--clusterrole", role, f"--serviceaccount=qlorajob:{account}")
        return self.api.operator_kubeconfig(account)

    def operator_looks_ready(self):
        def set_ready(ready):
            for pod in self.api.get("pods", namespace="qlorajob")["items"]:
                status = json.dumps({"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}})
                self.api.kubectl(
                    "patch", "pod", pod["metadata"]["name"], "-n", "qlorajob", "--subresource=status", "-p", status
                )
            return (
                bool(self.api.get("deployment", "qlorajob", namespace="qlorajob")["status"].get("availableReplicas"))
                == ready
            )

        self.stack.callback(eventually, lambda: set_ready(False), pause=0.1)
        eventually(lambda: set_ready(True), pause=0.1)


@pytest.fixture
def here(api, tmp_path, capsys):
    with contextlib.ExitStack() as stack:
        yield Practice(api, tmp_path, capsys, stack)


def test_a_sound_cluster_passes_until_its_leader_dies(here, api, monkeypatch):
    here.add_nodes(gpu_node("a", 2, **{"nvidia.com/cuda.driver-version.major": "580"}))
    here.operator_looks_ready()
    sound = job(distributed={"pods": 2}, **WITHOUT_CLAIMS)
    here.stack.callback(api.kubectl, "delete", "lease", "qlorajob", "-n", "qlorajob")
    with api.operator_process("--lease=qlorajob/qlorajob", f"--namespace={here.namespace}") as operator:
        eventually(lambda: [each for each in api.get("leases", namespace="qlorajob")["items"] if each.get("spec")])
        done = api.cli(*here.arguments(objects=[sound]))
        operator.kill()
    *lines, _, summary = done.stdout.splitlines()
    checks = "operator leader defaults rights crd admission quota nodes room driver"
    assert [line.split()[:2] for line in lines] == [["ok", check] for check in checks.split()]
    assert summary == "10 passed, 0 failed, 0 warnings, 0 not checked."
    monkeypatch.setattr(operator_checks, "_TAKEOVER_SECONDS", 1)
    assert "has stopped renewing" in here.doctor(sound).of("leader", "failed")


def test_a_missing_claim_gpu_and_operator_are_named_with_their_fixes(here, api):
    here.add_nodes(gpu_node("plain", 0))
    done = api.cli(*here.arguments("--claim=absent", "--gpus=2", "--network"), check=False)
    assert done.returncode == 1
    assert re.findall(r"FAILED +(\w+) +(.*)\n +Fix: \w", done.stdout) == [
        ("operator", "The operator qlorajob/qlorajob has no replica that is available."),
        ("claim", f"The claim absent does not exist in {here.namespace}."),
        ("nodes", "The job's pod with 2 nvidia.com/gpu cannot be placed (plain: no nvidia.com/gpu)."),
    ]
    assert re.search("not checked +network", done.stdout)
    here.for_this_test(thing("ConfigMap", "cluster-autoscaler-status", metadata={"namespace": "kube-system"}))
    assert "Cluster Autoscaler may add nodes" in here.doctor().of("nodes", "warning")


def test_the_operators_namespaces_and_defaults_come_from_its_release(here, api):
    values = ["watchNamespaces={elsewhere}", "jobDefaults.runtimeClassName=nvidia", "policy.allowedImages={ours/*}"]

    def install():
        shown = ["--show-only=templates/deployment.yaml", "--show-only=templates/configmap.yaml"]
        release = api.helm("template", "own", CHART, "-n", here.namespace, *shown, *(f"--set={v}" for v in values))
        here.kubectl("apply", "-f", "-", stdin=release.stdout)

    flags = ["--operator-namespace", here.namespace]
    assert "There is no operator" in here.doctor(flags=flags).of("operator", "failed")
    here.stack.callback(here.kubectl, "delete", "deployments", "--all")
    install()
    assert "serves only elsewhere" in here.doctor(flags=flags).of("operator", "failed")
    values[0] = f"watchNamespaces={{elsewhere,{here.namespace}}}"
    install()
    assert "RuntimeClass nvidia does not exist" in here.doctor(flags=flags).of("references", "failed")
    assert "allows ours/*" in here.doctor(job(pod={"image": "theirs"}), flags=flags).of("job", "failed")


def test_a_crd_that_is_missing_or_older_than_the_job(here, monkeypatch):
    monkeypatch.setattr(names, "API_VERSION", f"older.{names.API_VERSION}")
    newer = job(lora={"dora": True}) | {"apiVersion": names.API_VERSION}
    assert "the CRD is not installed" in here.doctor(newer).of("crd", "failed")
    older = copy.deepcopy(crd.definition())
    older["metadata"]["name"], older["spec"]["group"] = f"qlorajobs.older.{names.GROUP}", f"older.{names.GROUP}"
    older["spec"]["names"] = {"kind": "QLoraJob", "plural": "qlorajobs", "singular": "olderjob"}
    spec = older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    del spec["properties"]["lora"]["properties"]["dora"]
    here.add_crds(older)
    eventually(lambda: "does not know spec.lora.dora." in here.doctor(newer).of("crd", "failed"), pause=0.1)


def test_a_missing_namespace_is_the_only_result(here):
    here.namespace = "absent"
    assert [(result["check"], result["grade"]) for result in here.doctor()] == [("namespace", "failed")]


def test_pod_security_refuses_root(here):
    here.kubectl("label", "namespace", here.namespace, "pod-security.kubernetes.io/enforce=restricted")
    as_root = job(pod={"securityContext": {"runAsUser": 0}})
    refusal = eventually(lambda: here.doctor(as_root).of("admission", "failed"), pause=0.1)
    assert re.search(r'violates PodSecurity "restricted:latest".*runAsUser=0.* Remove spec.pod', refusal)
    assert here.doctor(job()).grades("admission") == ["passed"]


def test_limit_ranges_and_quotas(here):
    def refusal(**spec):
        return here.doctor(job(**spec)).of("admission", "failed")

    here.apply(thing("ResourceQuota", "team", spec={"hard": {"limits.memory": "20Gi"}}))
    eventually(lambda: here.get("quota", "team")["status"], pause=0.1)
    assert "The quota needs these values" in eventually(refusal, pause=0.1)
    limits = {"type": "Container", "default": {"memory": "8Gi"}, "max": {"memory": "16Gi"}}
    here.apply(thing("LimitRange", "team", spec={"limits": [limits]}))
    eventually(lambda: not refusal(), pause=0.1)
    assert "within the namespace's LimitRange" in refusal(pod={"resources": {"limits": {"memory": "17Gi"}}})
    assert "a default limit that is below the request" in refusal(distributed={"gpusPerPod": 4})
    # One pod is admitted, and its limit is the LimitRange's.
    assert "2 of 3 pods: limits.memory needs 24Gi" in here.doctor(job(distributed={"pods": 3})).of("quota", "failed")


def test_as_many_pods_fit_as_the_real_scheduler_places(here):
    pool = {"pool": "train"}
    cordoned = merged(gpu_node("cordoned", 8, **pool), {"spec": {"unschedulable": True}})
    little_memory = merged(gpu_node("small", 8, **pool), {"status": {"capacity": {"memory": "17Gi"}}})
    spot = merged(gpu_node("spot", 8, **pool), {"spec": {"taints": [OURS, OURS | {"key": "spot"}]}})
    here.add_nodes(gpu_node("odd", 3, **pool), gpu_node("other", 8), cordoned, little_memory, spot)
    large = job(distributed={"pods": 5, "gpusPerPod": 2}, pod={"nodeSelector": pool}, **WITHOUT_CLAIMS)
    assert "Only 3 of the job's 5 pods" in here.doctor(large).of("nodes", "failed")

    def scheduled():
        pods = here.get("pods")["items"]
        return len(pods) == 5 and all(pod["status"].get("conditions") for pod in pods) and pods

    here.stack.callback(here.kubectl, "delete", "jobs,pods", "--all", "--force", "--wait=false")
    here.kubectl("create", "-f", "-", stdin=cli("render", "-", input=json.dumps(large)).stdout)
    assert sum("nodeName" in pod["spec"] for pod in eventually(scheduled, pause=0.1)) == 3
    assert "room for 0 of 5 pods" in here.doctor(merged(large, {"spec": {"distributed": {"minPods": 1}}})).of(
        "room", "warning"
    )


def test_room_for_only_min_pods_is_a_warning(here):
    here.add_nodes(gpu_node("a", 2))
    assert "Only 2 of the job's 3 pods" in here.doctor(job(distributed={"pods": 3})).of("nodes", "failed")
    assert "enough for minPods" in here.doctor(job(distributed={"pods": 3, "minPods": 2})).of("nodes", "warning")


def test_each_state_of_a_claim(here, monkeypatch):
    monkeypatch.setattr(job_checks, "_BINDING_SECONDS", 0)
    here.add_nodes(gpu_node("a", 2, zone="x"))
    elsewhere = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["y"]}]}]}
    here.add_bound_claim("disk", ["ReadWriteOnce"], nodeAffinity={"required": elsewhere})
    here.for_this_test(
        *(
            thing("StorageClass", name, "storage.k8s.io/v1", provisioner="example.com/none", volumeBindingMode=mode)
            for name, mode in (("late", "WaitForFirstConsumer"), ("prompt", "Immediate"))
        )
    )
    here.apply(claim("bare"), *(claim(name, storageClassName=name) for name in ("late", "prompt", "typo")))
    flags = [f"--claim={name}" for name in ("disk", "bare", "late", "prompt", "typo")]
    results = here.doctor(flags=[*flags, "--pods=2", "--no-pods"])
    expected = ["disk is ReadWriteOnce, so", "bare .* no storage class", "prompt .* at once", "typo .* does not exist"]
    for words, line in zip(expected, results.of("claim", "failed").splitlines(), strict=True):
        assert re.search(words, line)
    assert "late waits for its first consumer" in results.of("claim", "passed")
    assert "a: cannot reach the claim disk" in results.of("nodes", "failed")
    # A pod would bind the claim, perhaps in a zone without GPUs.
    assert "it is not bound" in here.doctor(flags=["--claim=late"]).of("files", "notChecked")


@pytest.mark.long
def test_a_new_claim_is_given_time_to_be_bound(here, monkeypatch):
    # Without a class of its own, the volume could go to a claim that another test has left unbound.
    own = {"storageClassName": here.namespace}
    here.apply(claim("new", volumeName="afterwards", **own))
    monkeypatch.setattr(job_checks, "_BINDING_SECONDS", 0)
    assert "not bound to the volume afterwards" in here.doctor(flags=["--claim=new"]).of("claim", "failed")
    monkeypatch.setattr(job_checks, "_BINDING_SECONDS", 90)
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/unused"}}
    here.apply(thing("PersistentVolume", "afterwards", spec=spec | own))
    assert "new is bound" in here.doctor(flags=["--claim=new", "--no-pods"]).of("claim", "passed")


def test_what_the_job_names_must_exist(here):
    here.apply(thing("Secret", "token", stringData={"token": "hush-hush"}))
    pod = {
        "envFrom": [{"secretRef": {"name": "keys"}}, {"secretRef": {"name": "beside"}}],
        "imagePullSecrets": [{"name": "registry"}],
        "serviceAccountName": "trainer",
        "priorityClassName": "urgent",
        "runtimeClassName": "nvidia",
        "schedulerName": "volcano",
        "resourceClaims": [{"name": "cards", "resourceClaimTemplateName": "two", "gpus": True}],
    }
    named = job(model={"tokenSecret": {"name": "token"}}, dataset={"uri": "configmap://rows/a.jsonl"}, pod=pod)
    results = here.doctor(thing("ConfigMap", "rows"), thing("Secret", "beside"), named)
    assert re.findall(r"The (\w+ \w+) does not exist", results.of("references", "failed")) == [
        *("Secret keys", "ServiceAccount trainer", "PriorityClass urgent", "RuntimeClass nvidia"),
        "ResourceClaimTemplate two",
    ]
    assert re.findall(r"The (\w+ \w+)", results.of("references", "passed")) == ["ConfigMap rows", "Secret token"]
    assert re.findall(r"The (\w+ \w+)", results.of("references", "warning")) == ["Secret beside", "Secret registry"]
    assert "needs a PodGroup, and the cluster does not know scheduling.volcano.sh" in results.of("admission", "failed")
    assert "come from a resource claim" in results.of("driver", "notChecked")


def test_kueue(here):
    def queue_results(name):
        return here.doctor(merged(job(), {"metadata": {"labels": {names.QUEUE_LABEL: name}}}))

    def local_queue(name, status):
        active = {"type": "Active", "status": status, "reason": "Stopped", "message": "LocalQueue is stopped"}
        return thing("LocalQueue", name, version, spec={"clusterQueue": name}, status={"conditions": [active]})

    assert "Kueue is not installed" in queue_results("team").of("queue", "failed")
    version, scopes = "kueue.x-k8s.io/v1beta2", {"LocalQueue": "Namespaced", "ClusterQueue": "Cluster"}
    scopes["AdmissionCheck"] = "Cluster"
    kinds = [stand_in_crd("kueue.x-k8s.io", kind, scope, "v1beta2") for kind, scope in scopes.items()]
    here.add_crds(*kinds)
    here.apply(
        *(local_queue("team", "True"), local_queue("held", "False"), local_queue("fleet", "True")),
        thing("ClusterQueue", "team", version, spec={}),
        thing("ClusterQueue", "fleet", version, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "m"}]}}),
        thing("AdmissionCheck", "m", version, spec={"controllerName": "kueue.x-k8s.io/multikueue"}),
    )
    assert queue_results("team").grades("queue") == ["passed", "passed"]
    assert "LocalQueue typo does not exist" in queue_results("typo").of("queue", "failed")
    assert "not active (Stopped)" in queue_results("held").of("queue", "failed")
    assert "MultiKueue check m" in queue_results("fleet").of("queue", "failed")


def test_what_a_user_may_not_see_is_not_checked_and_never_passes(here):
    here.add_bound_claim("demo")
    named = job(model={"tokenSecret": {"name": "token"}})
    stranger = here.doctor(named, flags=(), kubeconfig=here.user())
    assert {result["check"] for result in stranger if result["grade"] != "notChecked"} == {"rights"}
    assert "may not create qlorajobs" in stranger.of("rights", "failed")
    editor = here.doctor(named, flags=(), kubeconfig=here.user("edit"))
    for check in ("rights", "crd", "admission", "quota"):
        assert editor.grades(check) == ["passed"]
    for check in ("operator", "defaults", "nodes", "driver", "files"):
        assert editor.grades(check) == ["notChecked"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_however_the_command_ends(here, api, number):
    here.add_bound_claim("demo")
    with subprocess.Popen([api.state / "run", QLORAJOB, *here.arguments("--claim=demo")]) as process:
        (pod,) = eventually(lambda: here.get("pods")["items"], pause=0.1)
        process.send_signal(number)
    assert pod["spec"]["activeDeadlineSeconds"] == 120
    if number == signal.SIGKILL:
        (owner,) = here.get("jobs")["items"]
        assert owner["spec"]["activeDeadlineSeconds"] == 180
        here.kubectl("patch", "job", owner["metadata"]["name"], "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
        eventually(lambda: not here.get(*MADE)["items"], pause=0.2)
    else:
        assert (process.returncode, here.get(*MADE)["items"]) == (128 + number, [])


def test_each_job_of_a_file_is_checked_and_an_adapter_may_come_from_the_file_or_the_cluster(here):
    def link(name, after=None, **spec):
        model = {"adapter": after and f"file:///{after}/adapter"}
        return manifest(name, **WITHOUT_CLAIMS | {"output": {"uri": f"file:///{name}"}}, model=model, **spec)

    here.apply(link("sft", suspend=True))
    results = here.doctor(link("kto", "dpo"), link("dpo", "sft"))
    assert [(each["job"], each["grade"], each["message"]) for each in results if each["check"] == "chain"] == [
        ("kto", "passed", "The job will wait for the job dpo to write file:///dpo/adapter."),
        ("dpo", "warning", "The job will wait for the job sft to write file:///sft/adapter. That job is suspended."),
    ]
    here.kubectl("delete", "qlj", "sft")
