"""How the commands and the operator reach a real API server, beside the real kubectl."""

import asyncio
import base64
import contextlib
import json
import os
import signal
import subprocess
import time
import urllib.parse

import pytest
import yaml

from qlorajob.controller import kubeconfig as rules
from qlorajob.controller.kube import ApiError, Kube
from tests.support import kubeconfigs
from tests.support.cluster import eventually, free_ports
from tests.support.jobs import QLORAJOB, ROOT, cli, manifest
from tests.support.kubeconfigs import ConnectProxy, Plugin, connected

KUBECTL = ROOT / ".cache/programs/bin/kubectl"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PAST, FUTURE = "2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"
ADMIN, SCHEDULER, PROXY = "admin", "system:kube-scheduler", "system:kube-proxy"
# Proxies are never used for the loopback. This address is not counted as one, yet it leads to this host alone.
THIS_HOST = "0.0.0.0"


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("KUBE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(api):
    return yaml.safe_load((api.state / "admin.conf").read_text())["clusters"][0]["cluster"]


@pytest.fixture
def tokens(api):
    return {line.split(",")[1]: line.split(",")[0] for line in (api.state / "tokens.csv").read_text().splitlines()}


@pytest.fixture
def proxy(server):
    with ConnectProxy(urllib.parse.urlsplit(server["server"]).port) as running:
        yield running


def kubectl(*arguments, **options):
    return subprocess.run([KUBECTL, *map(str, arguments)], capture_output=True, text=True, **options)


def kubectls_user(*flags):
    done = kubectl("create", "--raw", REVIEWS, "-f", "-", *flags, input=json.dumps(REVIEW))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["status"]["userInfo"]


async def user_of(kube):
    return json.loads(await kube.request("POST", REVIEWS, REVIEW))["status"]["userInfo"]


async def name_of(kube):
    return (await user_of(kube))["username"]


def certificate_for(api, name, folder):
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key"
    signing = ["-CA", api.state / "ca.crt", "-CAkey", api.state / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    command = ["openssl", *request.split(), *signing, "-out", f"{name}.crt"]
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    files = {"clientCertificateData": f"{name}.crt", "clientKeyData": f"{name}.key"}
    return {field: (folder / file).read_text() for field, file in files.items()}


class Account:
    """An administrator whose tokens can be made to lapse at once."""

    def __init__(self, api, name):
        self._api, self.namespace = api, name
        api.kubectl("create", "namespace", name)
        group = f"--group=system:serviceaccounts:{name}"
        api.kubectl("create", "clusterrolebinding", name, "--clusterrole=cluster-admin", group)

    def token(self, name):
        self._api.kubectl("create", "serviceaccount", name, "-n", self.namespace)
        return self._api.kubectl("create", "token", name, "-n", self.namespace).stdout.strip()

    def revoke(self, name, token):
        self._api.kubectl("delete", "serviceaccount", name, "-n", self.namespace)
        # The server remembers a good token for ten seconds.
        eventually(lambda: self._api.kubectl("get", "--raw=/api", "--token", token, check=False).returncode)


@contextlib.contextmanager
def running(*arguments, log):
    with log.open("w") as file, subprocess.Popen([QLORAJOB, *arguments], stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


@pytest.fixture
def files(api, server, tokens, tmp_path):
    """Two kubeconfigs in folders of their own, which disagree about every name that they share."""
    relative = server | {"certificate-authority": "ca.crt"}
    kubeconfigs.write(
        tmp_path / "dev/config",
        "dev",
        clusters={"shared": relative},
        users={"shared": {"tokenFile": "token"}},
        contexts={
            "dev": {"cluster": "shared", "user": "shared", "namespace": "dev"},
            "both": {"cluster": "shared", "user": "shared"},
        },
    )
    kubeconfigs.write(
        tmp_path / "prod/config",
        "prod",
        clusters={"shared": relative},
        users={"shared": {"tokenFile": "token", "as": "deployer"}, "own": {"token": tokens[PROXY]}},
        contexts={
            "prod": {"cluster": "shared", "user": "shared", "namespace": "prod"},
            "both": {"cluster": "shared", "user": "own", "namespace": "prod"},
        },
    )
    for folder, user in (("dev", SCHEDULER), ("prod", ADMIN)):
        (tmp_path / folder / "token").write_text(tokens[user] + "\n")
        (tmp_path / folder / "ca.crt").write_bytes((api.state / "ca.crt").read_bytes())
    kubeconfigs.write(
        tmp_path / ".kube/config",
        "home",
        clusters={"c": server},
        users={"u": {"token": tokens[ADMIN]}},
        contexts={"home": {"cluster": "c", "user": "u", "namespace": "home"}},
    )
    kubeconfigs.write(tmp_path / "blank", "")
    kubeconfigs.write(tmp_path / "choice", "both")
    (tmp_path / "empty").touch()


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("listed", "flags", "user", "namespace"),
    [
        ("dev/config:prod/config", {}, SCHEDULER, "dev"),
        ("prod/config:dev/config", {}, "deployer", "prod"),
        ("absent::empty:blank:dev/config:prod/config:dev/config", {}, SCHEDULER, "dev"),
        ("choice:prod/config:dev/config", {}, PROXY, "prod"),
        ("choice:dev/config:prod/config", {}, SCHEDULER, "default"),
        ("dev/config:prod/config", {"context": "prod"}, SCHEDULER, "prod"),
        ("dev/config", {"kubeconfig": "prod/config"}, "deployer", "prod"),
        ("", {}, ADMIN, "home"),
    ],
)
def test_a_list_of_kubeconfigs_is_merged_as_kubectl_merges_it(monkeypatch, listed, flags, user, namespace):
    monkeypatch.setenv("KUBECONFIG", listed)
    spelt = [f"--{name}={value}" for name, value in flags.items()]
    draft = kubectl("create", "configmap", "a", "--dry-run=server", "-v=6", *spelt)
    assert (kubectls_user(*spelt)["username"], f"/namespaces/{namespace}/configmaps" in draft.stderr) == (user, True)

    async def ask():
        kube = await Kube.connect(**flags)
        try:
            return await name_of(kube), kube.namespace
        finally:
            await kube.close()

    assert asyncio.run(ask()) == (user, namespace)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("listed", "flags", "problem"),
    [
        ("dev/config", {"kubeconfig": "absent"}, "absent does not exist"),
        ("", {"kubeconfig": "dev/config:prod/config"}, "does not exist"),
        ("dev/config", {"context": "prod"}, "there is no context prod"),
        ("dev/config:prod/token", {}, "prod/token is not a kubeconfig"),
        ("dev/config:prod", {}, "cannot read prod: Is a directory"),
    ],
)
def test_what_kubectl_refuses_is_refused(monkeypatch, listed, flags, problem):
    monkeypatch.setenv("KUBECONFIG", listed)
    assert kubectl("config", "view", "--minify", *(f"--{name}={value}" for name, value in flags.items())).returncode
    with pytest.raises(rules.KubeconfigError, match=problem):
        rules.choose(**flags)


def test_certificates_in_place_and_impersonation_are_sent_as_kubectl_sends_them(api, server, tokens, tmp_path):
    certificate_for(api, "inline", tmp_path)
    sources = {"client-certificate": "inline.crt", "client-key": "inline.key"}
    inline = {
        f"{field}-data": base64.b64encode((tmp_path / file).read_bytes()).decode() for field, file in sources.items()
    }
    acting = {"as": "other", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"a.test/scope": ["x", "y"]}}
    for user, name in ((sources, "inline"), (inline, "inline"), (acting | {"token": tokens[ADMIN]}, "other")):
        path = kubeconfigs.single(tmp_path, server, user)
        ours = connected(path, user_of)
        assert (ours["username"], ours) == (name, kubectls_user("--kubeconfig", path))


def test_a_plugin_is_asked_what_kubectl_asks_it(server, tokens, tmp_path):
    plugin = Plugin(tmp_path, provideClusterInfo=True, interactiveMode="IfAvailable")
    plugin.gives(token=tokens[ADMIN])
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    path = kubeconfigs.single(tmp_path, server | {"extensions": extensions}, plugin.user)
    assert connected(path, user_of) == kubectls_user("--kubeconfig", path)
    ours, kubectls = plugin.questions()
    assert ours == kubectls


@pytest.mark.parametrize("kind", ["token", "certificate"])
def test_a_plugin_is_run_again_when_its_credentials_expire_and_no_sooner(api, server, tokens, tmp_path, kind):
    def credentials(name):
        return {"token": tokens[name]} if kind == "token" else certificate_for(api, name, tmp_path)

    plugin = Plugin(tmp_path)
    plugin.gives(**credentials(ADMIN), expirationTimestamp=PAST)

    async def work(kube):
        assert set(await asyncio.gather(*(name_of(kube) for _ in range(4)))) == {ADMIN}  # four connections are open
        plugin.gives(**credentials(SCHEDULER), expirationTimestamp=FUTURE)
        runs = len(plugin.questions())
        for _ in range(2):
            assert set(await asyncio.gather(*(name_of(kube) for _ in range(4)))) == {SCHEDULER}
        assert len(plugin.questions()) == runs + 1

    connected(kubeconfigs.single(tmp_path, server, plugin.user), work)


def test_a_refused_request_is_sent_again_with_new_credentials(api, server, tmp_path):
    plugin = Plugin(tmp_path)
    plugin.gives(token="revoked", expirationTimestamp=FUTURE)

    async def work(kube):
        with pytest.raises(ApiError, match="401"):
            await name_of(kube)
        plugin.gives(**certificate_for(api, "renewed", tmp_path))
        return await name_of(kube)

    assert connected(kubeconfigs.single(tmp_path, server, plugin.user), work) == "renewed"
    assert len(plugin.questions()) == 3


@pytest.mark.parametrize("place", ["kubeconfig", "pod"])
def test_a_token_file_is_read_again_after_a_refusal_and_each_minute(api, server, tokens, tmp_path, monkeypatch, place):
    (token := tmp_path / "token").write_text("revoked")
    (tmp_path / "namespace").write_text("own\n")
    (tmp_path / "ca.crt").write_bytes((api.state / "ca.crt").read_bytes())
    monkeypatch.setattr(rules, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    # A kubeconfig takes precedence, so with one the pod's own server is never tried.
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", server["server"].rpartition(":")[2] if place == "pod" else "none")

    async def work(kube):
        token.write_text(tokens[ADMIN])
        assert (await name_of(kube), kube.namespace) == (ADMIN, "own")
        token.write_text(tokens[SCHEDULER])
        later = time.time() + 61
        monkeypatch.setattr(time, "time", lambda: later)
        assert await name_of(kube) == SCHEDULER

    connected(None if place == "pod" else kubeconfigs.single(tmp_path, server, {"tokenFile": "token"}), work)


@pytest.mark.parametrize(
    ("host", "no_proxy", "in_kubeconfig", "is_proxied"),
    [
        (THIS_HOST, "10.0.0.0/8,0.0.0.0:1", False, True),
        (THIS_HOST, "a.test,0.0.0.0/8", False, False),
        ("127.0.0.1", "", False, False),
        ("127.0.0.1", "*", True, True),
    ],
)
def test_the_proxy_is_used_when_kubectl_uses_it(
    server, tokens, proxy, tmp_path, monkeypatch, host, no_proxy, in_kubeconfig, is_proxied
):
    monkeypatch.setenv("HTTPS_PROXY", f"me:word@{proxy.address}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    cluster = server | {"server": f"https://{host}:{proxy.target_port}", "tls-server-name": "kubernetes.default"}
    cluster["proxy-url"] = f"http://me:word@{proxy.address}" if in_kubeconfig else ""
    path = kubeconfigs.single(tmp_path, cluster, {"token": tokens[ADMIN]})
    for ask in (lambda: kubectls_user("--kubeconfig", path), lambda: connected(path, user_of)):
        proxy.requests.clear()
        assert (ask()["username"], bool(proxy.requests)) == (ADMIN, is_proxied)
        for request in proxy.requests:
            assert request[0] == f"CONNECT {host}:{proxy.target_port} HTTP/1.1"
            assert "Proxy-Authorization: Basic bWU6d29yZA==" in request
            assert tokens[ADMIN] not in str(request)


def test_the_operator_and_watch_go_on_behind_a_proxy_when_their_token_lapses(api, server, proxy, tmp_path, monkeypatch):
    account, plugin = Account(api, "lapsing"), Plugin(tmp_path)
    plugin.gives(token=(first := account.token("first")), expirationTimestamp=FUTURE)
    # Nothing listens on this port, so only the proxy leads to the server.
    hidden = server | {"server": f"https://{THIS_HOST}:{free_ports(1)[0]}", "tls-server-name": "kubernetes.default"}
    kubeconfigs.write(tmp_path / "later", "absent")
    monkeypatch.setenv("KUBECONFIG", f"{kubeconfigs.single(tmp_path, hidden, plugin.user)}:later")
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    log, followed = tmp_path / "operator.log", tmp_path / "watch.log"
    api.apply(manifest("job", suspend=True), namespace="lapsing")
    with (
        running("operator", "-n", "lapsing", log=log) as operator,
        running("watch", "job", "-n", "lapsing", log=followed) as watch,
    ):
        eventually(lambda: "Suspended" in followed.read_text())
        plugin.gives(token=account.token("second"))
        account.revoke("first", first)
        proxy.is_refusing = True
        proxy.cut_tunnels()  # an open watch is never authenticated again
        eventually(lambda: "the proxy answered 502" in log.read_text())
        proxy.is_refusing = False
        api.apply(manifest("job"), namespace="lapsing")
        eventually(lambda: "Pending" in followed.read_text())
        assert (operator.poll(), watch.poll()) == (None, None)
    assert operator.returncode == 0, log.read_text()
    api.kubectl("delete", "qlj", "job", "-n", "lapsing")


@pytest.mark.long
def test_the_operators_watches_outlast_a_plugin_that_is_stale_and_then_broken(
    api, server, proxy, tmp_path, monkeypatch
):
    account, plugin = Account(api, "stale"), Plugin(tmp_path)
    plugin.gives(token=(first := account.token("first")))
    path = kubeconfigs.single(tmp_path, server | {"proxy-url": f"http://{proxy.address}"}, plugin.user)
    monkeypatch.setenv("KUBECONFIG", str(path))
    with running("operator", "-n", "stale", log=(log := tmp_path / "log")) as operator:
        api.apply(manifest("before", suspend=True), namespace="stale")
        api.status_once("before", lambda status: status.get("phase"), "stale")
        account.revoke("first", first)
        proxy.cut_tunnels()
        eventually(lambda: "the cluster refuses the credentials" in log.read_text())
        plugin.fails()
        eventually(lambda: "failed with exit code 1" in log.read_text())
        plugin.gives(token=account.token("second"))
        api.apply(manifest("after", suspend=True), namespace="stale")
        api.status_once("after", lambda status: status.get("phase"), "stale", seconds=60)
    assert operator.returncode == 0, log.read_text()


def test_a_command_says_that_its_credentials_are_refused(server, tmp_path):
    done = cli("explain", "job", "--kubeconfig", kubeconfigs.single(tmp_path, server, {"token": "revoked"}))
    assert (done.returncode, done.stderr) == (
        2,
        "qlorajob: the cluster does not accept your credentials; sign in again\n",
    )


@pytest.mark.parametrize("url", ["https://kubernetes.default:443", "https://Kubernetes.default/", "10.96.0.1:443"])
def test_each_spelling_of_a_server_gets_the_credentials(server, tokens, proxy, tmp_path, url):
    """Only the proxy is connected to. A pod's own server is always written with the default port."""
    cluster = server | {"server": url, "proxy-url": f"http://{proxy.address}"}
    assert connected(kubeconfigs.single(tmp_path, cluster, {"token": tokens[ADMIN]}), name_of) == ADMIN
