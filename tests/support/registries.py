"""A real image registry on the loopback, with a token server, and the real clients that pull from it."""

import base64
import contextlib
import json
import socket
import subprocess
import tarfile
import time
import urllib.parse
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support import in_process, web
from tests.support.cluster import eventually, free_ports
from tests.support.jobs import ROOT

USER, PASSWORD = "writer", "only:for-tests"
_BCRYPT_OF_PASSWORD = "$2b$04$t6qyclygXr4u2rwjE3gPoe4aL3PVDddKcyK8NNb1x5XkPLolsPwiO"
_REGISTRY, _CLIENTS = ROOT / ".cache/registry/usr/bin/docker-registry", ROOT / ".cache/serving/bin"
NEEDED = pytest.mark.skipif(
    not (_REGISTRY.exists() and (_CLIENTS / "skopeo").exists()),
    reason="docker-registry or skopeo is missing: run make .cache/registry/.installed .cache/serving/.installed",
)


def auth(user=USER, password=PASSWORD):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def _certificate(path):
    """Write a self-signed certificate for the loopback, and its key beside it."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", path.with_suffix(".pem"), "-out", path]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    return path


@dataclass
class TokenServer:
    """Signs tokens as Distribution wants them. The user `reader` may only pull, as may a client without a login."""

    certificate: Path
    scopes: list = field(default_factory=list)

    def token(self, repository, actions, lifetime=600):
        chain = "".join(self.certificate.read_text().splitlines()[1:-1])
        access = [{"type": "repository", "name": repository, "actions": actions}]
        claims = {"iss": "tests", "aud": "tests", "exp": int(time.time()) + lifetime, "access": access}
        signed = b".".join(_url_safe(json.dumps(each).encode()) for each in ({"alg": "RS256", "x5c": [chain]}, claims))
        command = ["openssl", "dgst", "-sha256", "-sign", self.certificate.with_suffix(".pem")]
        return (signed + b"." + _url_safe(subprocess.check_output(command, input=signed))).decode()

    def __call__(self, method, path, headers, body):
        asked = dict(urllib.parse.parse_qsl(body.decode() or path.partition("?")[2]))
        login = asked.get("refresh_token") or headers.get("Authorization", "").removeprefix("Basic ")
        if login not in ("", "refresh", auth(), auth("reader")) or asked["service"] != "tests":
            return 401, {"details": "incorrect username or password"}, {}
        self.scopes.append(asked["scope"])
        token = self.token(asked["scope"].split(":")[1], ["pull", *["push"] * (login in ("refresh", auth()))])
        return 200, {"access_token" if method == "POST" else "token": token}, {}


def _url_safe(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=")


@dataclass
class Registry:
    host: str
    folder: Path
    ca: Path | None = None
    tokens: TokenServer | None = None

    def copy(self, name, **settings):
        """Return an entry of `output.publish`."""
        reach = {"ca": f"file://{self.ca}"} if self.ca else {"plainHttp": True}
        return {"uri": f"oci://{self.host}/{name}", "oci": reach | settings}

    def place(self, name, **settings):
        return in_process.plan_of(output={"publish": [self.copy(name, **settings)]}).copies[0]

    def skopeo(self, command, *arguments, check=True):
        side = {"copy": "dest-" if str(arguments[-1]).startswith("docker:") else "src-"}.get(command, "")
        reach = [f"--{side}tls-verify=false", f"--{side}creds={USER}:{PASSWORD}"]
        return self._run("skopeo", "--insecure-policy", command, *reach, *arguments, check=check)

    def oras(self, *arguments):
        reach = ["--ca-file", self.ca] if self.ca else ["--plain-http"]
        return self._run("oras", *arguments, *reach, "--username", USER, "--password", PASSWORD)

    def _run(self, program, *arguments, check=True):
        variables = {"HOME": str(self.folder), "XDG_DATA_HOME": str(self.folder)}
        done = subprocess.run([_CLIENTS / program, *arguments], capture_output=True, text=True, env=variables)
        assert not (check and done.returncode), done.stderr
        return done

    def digest(self, name):
        return self.oras("resolve", f"{self.host}/{name}").stdout.strip()

    def has(self, name):
        return not self.skopeo("inspect", "--raw", f"docker://{self.host}/{name}", check=False).returncode

    def pull(self, name, folder, architecture="amd64"):
        """Pull an image with skopeo, which checks its digests. Return its config, and the folder of its files."""
        self.skopeo("copy", f"--override-arch={architecture}", f"docker://{self.host}/{name}", f"dir:{folder}")
        manifest = json.loads((folder / "manifest.json").read_text())
        config, *layers = (
            folder / each["digest"].partition(":")[2] for each in (manifest["config"], *manifest["layers"])
        )
        return json.loads(config.read_text()), unpacked(layers, folder / "root")


def unpacked(archives, folder):
    for path in archives:
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="tar")
    return folder


@contextlib.contextmanager
def running(folder, login=None, **settings):
    """Yield a registry that speaks plain HTTP to anyone, or TLS with the `login` "basic" or "token"."""
    (port,) = free_ports(1)
    registry = Registry(f"127.0.0.1:{port}", folder)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": registry.host},
    }
    with contextlib.ExitStack() as stack:
        if login:
            own, registry.ca = _certificate(folder / "own.crt"), folder / "ca.crt"
            config["http"]["tls"] = {"certificate": str(own), "key": str(own.with_suffix(".pem"))}
            registry.ca.write_text(own.read_text())
        if login == "basic":
            (folder / "users").write_text(f"{USER}:{_BCRYPT_OF_PASSWORD}\n")
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "users")}}
        if login == "token":
            registry.tokens = TokenServer(own)
            realm = stack.enter_context(web.serving(registry.tokens, folder / "tokens.pem"))
            registry.ca.write_text(own.read_text() + (folder / "tokens.pem").read_text())
            config["auth"] = {
                "token": {"realm": realm, "service": "tests", "issuer": "tests", "rootcertbundle": str(own)}
            }
        (folder / "config.yaml").write_text(json.dumps(config | settings))
        log = stack.enter_context((folder / "log").open("w"))
        server = stack.enter_context(
            subprocess.Popen([_REGISTRY, "serve", folder / "config.yaml"], stdout=log, stderr=log)
        )
        stack.callback(server.kill)
        eventually(lambda: _is_listening(port), pause=0.05)
        yield registry


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def docker_config(tmp_path, monkeypatch):
    """Each call writes the user's Docker config. The real one is never read."""
    (folder := tmp_path / "docker").mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))

    def write(config):
        (folder / "config.json").write_bytes(config if isinstance(config, bytes) else json.dumps(config).encode())
        return folder

    return write
