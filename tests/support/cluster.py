"""The embedded cluster, driven as a user would drive it: through kubectl and helm."""

import collections
import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.jobs import FAULTS, QLORAJOB, ROOT

SCRIPTS = ROOT / "tests/cluster"
CHART = ROOT / "charts/qlorajob"
FAULTS_URI = "configmap://faults/faults.py"


def eventually(probe, seconds=90, pause=0.5):
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(pause)
    return result


@contextlib.contextmanager
def deployed(folder):
    state = folder / "cluster"
    try:
        subprocess.run([SCRIPTS / "deploy.sh", state], check=True)
        yield Cluster(state)
    finally:
        subprocess.run([SCRIPTS / "down.sh", state], check=True)


@contextlib.contextmanager
def control_plane(folder):
    """Without nodes, and with the chart installed."""
    state = folder / "cluster"
    try:
        subprocess.run([SCRIPTS / "up.sh", state], env=os.environ | {"NODES": "0"}, check=True)
        cluster = Cluster(state)
        cluster.helm("install", "qlorajob", CHART, "-n", "qlorajob", "--create-namespace")
        cluster.wait_for_crd("qlorajobs.qlorajob.dev")
        yield cluster
    finally:
        subprocess.run([SCRIPTS / "down.sh", state], check=True)


@contextlib.contextmanager
def running_or_new(state=None):
    if state:
        yield Cluster(Path(state).absolute())
        return
    with tempfile.TemporaryDirectory(dir=ROOT / ".cache") as folder, deployed(Path(folder)) as cluster:
        yield cluster


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Cluster:
    def __init__(self, state):
        self.state = state
        self.volume = state / "shared/demo"

    def run(self, *command, stdin=None, check=True):
        done = subprocess.run([self.state / "run", *map(str, command)], input=stdin, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def apply(self, *objects, namespace="default", flags=(), check=True):
        listed = "\n".join(map(json.dumps, objects))
        return self.kubectl("apply", "-n", namespace, "-f", "-", *flags, stdin=listed, check=check)

    def get(self, *what, namespace="default"):
        return json.loads(self.kubectl("get", *what, "-n", namespace, "-o", "json").stdout)

    def children(self, kinds, name, namespace="default"):
        items = self.get(kinds, "-l", f"qlorajob.dev/job={name}", namespace=namespace)["items"]
        return sorted(items, key=lambda item: item["metadata"]["name"])

    def wait_for_crd(self, name):
        # A new CRD's conditions are null for a moment, and `kubectl wait` fails on that.
        def established():
            conditions = self.get("crd", name)["status"].get("conditions") or []
            return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)

        eventually(established, pause=0.1)

    def status(self, name, namespace="default"):
        return self.get("qlj", name, namespace=namespace)["status"]

    def status_once(self, name, holds, namespace="default", seconds=240):
        def probe():
            status = self.status(name, namespace)
            assert holds(status) or status.get("phase") not in ("Succeeded", "Failed"), status
            return holds(status) and status

        return eventually(probe, seconds, pause=1)  # each kubectl takes processor time from the pods

    def finished(self, name, namespace="default", seconds=240):
        return self.status_once(name, lambda s: s.get("phase") in ("Succeeded", "Failed"), namespace, seconds)

    def all_stopped(self, name, namespace="default"):
        return all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in self.children("pods", name, namespace))

    def add_faults(self, namespace="default"):
        data = {"faults.py": FAULTS.read_text()}
        self.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "faults"}, "data": data}, namespace=namespace
        )

    def add_to_volume(self, path):
        """Returns its URI."""
        target = self.volume / path.name
        shutil.copytree(path, target, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, target)
        subprocess.run(["chmod", "-R", "a+rwX", target], check=True)
        return f"pvc://demo/{path.name}"

    def cli(self, *arguments, **options):
        return self.run(QLORAJOB, *arguments, **options)

    def helm(self, *arguments, **options):
        return self.run("helm", *arguments, **options)

    def evict(self, pod):
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        self.kubectl("create", "--raw", f"/api/v1/namespaces/default/pods/{pod}/eviction", "-f", "-", stdin=eviction)

    def spare_node(self):
        """The node that the operator is not on."""
        (name,) = {"node1", "node2"} - {self.get("pods", namespace="qlorajob")["items"][0]["spec"]["nodeName"]}
        return name

    @contextlib.contextmanager
    def switched_off(self, node, then_disk_size=""):
        subprocess.run([SCRIPTS / "power.sh", self.state, node, "off"], check=True)
        try:
            yield
        finally:
            subprocess.run([SCRIPTS / "power.sh", self.state, node, "on", then_disk_size], check=True)

    def restart_api_server(self):
        # Its id is the one that it has in the cluster's own PID namespace.
        init, server = ((self.state / f"{name}.pid").read_text().strip() for name in ("init", "apiserver"))
        subprocess.run(["nsenter", "--target", init, "--pid", "kill", "-KILL", server], check=True)
        eventually(lambda: self.kubectl("get", "--raw=/readyz", check=False).returncode == 0)

    def reboot(self, node, disk_size=""):
        with self.switched_off(node, disk_size):
            pass

    @contextlib.contextmanager
    def mutating(self, probe, path, value):
        """Have the API server add a CEL value to new objects that are labelled like `probe`, as a webhook would."""
        version, name = "admissionregistration.k8s.io/v1beta1", probe["metadata"]["name"]
        rule = {"apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["CREATE"]}
        selected = {
            "resourceRules": [rule | {"resources": [f"{probe['kind'].lower()}s"]}],
            "objectSelector": {"matchLabels": probe["metadata"]["labels"]},
        }
        patch = f'[JSONPatch{{op: "add", path: "{path}", value: {value}}}]'
        mutation = {"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}
        specs = {
            "MutatingAdmissionPolicy": {
                "matchConstraints": selected,
                "mutations": [mutation],
                "reinvocationPolicy": "Never",
            },
            "MutatingAdmissionPolicyBinding": {"policyName": name},
        }

        def admitted():
            done = self.apply(probe, flags=("--dry-run=server", "-o", "json"))
            return json.loads(done.stdout)["spec"].keys(), done.stdout.count('"image"')

        before = admitted()
        self.apply(
            *({"apiVersion": version, "kind": k, "metadata": {"name": name}, "spec": v} for k, v in specs.items())
        )
        try:
            eventually(lambda: admitted() != before)
            yield
        finally:
            self.kubectl("delete", ",".join(specs), name)

    def requests_served(self):
        """The API server's own counts, by verb, resource and subresource."""
        counts = collections.Counter()
        for family in text_string_to_metric_families(self.kubectl("get", "--raw=/metrics").stdout):
            for sample in family.samples if family.name == "apiserver_request" else ():
                counts[tuple(sample.labels[key] for key in ("verb", "resource", "subresource"))] += sample.value
        return counts

    def events(self, name):
        """The reasons of the job's events."""
        selector = f"--field-selector=involvedObject.uid={self.get('qlj', name)['metadata']['uid']}"
        return [event["reason"] for event in self.get("events", selector)["items"]]

    def operator_kubeconfig(self, account="qlorajob"):
        """With no more rights than the chart gives it."""
        kubeconfig = self.state / f"operator-{account}.conf"
        if not kubeconfig.exists():
            kubeconfig.write_text((self.state / "admin.conf").read_text())
            token = self.kubectl("create", "token", account, "-n", "qlorajob", "--duration=4h").stdout.strip()
            self.kubectl("config", "--kubeconfig", kubeconfig, "set-credentials", "embedded", "--token", token)
        return kubeconfig

    @contextlib.contextmanager
    def operator_process(self, *arguments, account="qlorajob", **options):
        kubeconfig = self.operator_kubeconfig(account)
        command = [self.state / "run", "env", f"KUBECONFIG={kubeconfig}", QLORAJOB, "operator", *arguments]
        with subprocess.Popen(command, **options) as process:
            try:
                yield process
            finally:
                process.terminate()

    def scale_operator(self, replicas):
        self.kubectl("scale", "-n", "qlorajob", "deployment/qlorajob", f"--replicas={replicas}")
        eventually(lambda: len(self.get("pods", namespace="qlorajob")["items"]) == replicas)
