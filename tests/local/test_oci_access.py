"""Logins, TLS and refusals, against a real registry wherever one can be made to behave so."""

import json
import random
import re

import pytest

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.oci import image, logins
from qlorajob_trainer.storage.oci.repository import ImageRepository
from tests.support import in_process, registries, web
from tests.support.cluster import free_ports
from tests.support.registries import PASSWORD, USER, Registry, auth

pytestmark = [registries.NEEDED, pytest.mark.usefixtures("docker_config")]
docker_config = registries.docker_config
HOST = "eu.registry.example.com"  # it is only looked up in a config, and never reached
LOGIN, OTHER = {"auth": auth()}, {"auth": auth("other")}


@pytest.fixture(scope="module", params=["basic", "token"])
def registry(request, tmp_path_factory):
    with registries.running(tmp_path_factory.mktemp("registry"), request.param) as served:
        yield served


@pytest.fixture
def files(tmp_path):
    (path := tmp_path / "weights").write_bytes(random.Random(str(tmp_path)).randbytes(2**23))
    return {"models/model.safetensors": path}


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


def refusal(place):
    with pytest.raises(Diagnosed) as raised:
        image.require_access(place)
    return f"{raised.value.reason}: {raised.value}"


def login_for(uri=f"oci://{HOST}/acme/bot:v1"):
    found = logins.find(in_process.plan_of(output={"publish": [{"uri": uri}]}).copies[0])
    return found and (found.identitytoken or found.basic().removeprefix("Basic "))


def test_the_secrets_login_comes_before_the_users_and_is_read_again_for_the_push(
    registry, docker_config, files, tmp_path, monkeypatch
):
    docker_config({"auths": {registry.host: LOGIN}})
    monkeypatch.setenv("QLORAJOB_OUTPUT_PUBLISH_0_DOCKER_CONFIG", str(tmp_path))
    (secret := tmp_path / "config.json").write_text(
        json.dumps({"auths": {registry.host: {"auth": auth(USER, "stale")}}})
    )
    found = refusal(place := registry.place("acme/bot:v1"))
    assert found.startswith("PermissionDenied")
    assert found.endswith("check spec.output.publish[0].oci.credentialsSecret")
    secret.write_text(json.dumps({"auths": {registry.host: LOGIN}}))
    image.require_access(place)
    assert not registry.has("acme/bot:v1")
    assert image.push(place, files, lambda: None) == registry.digest("acme/bot:v1")


def test_a_missing_login_is_named(registry, docker_config):
    docker_config({"auths": {HOST: LOGIN}})
    found = refusal(registry.place("acme/bot:v1"))
    assert (found.startswith("PermissionDenied"), f"no login was found for {registry.host}" in found) == (True, True)


@pytest.mark.parametrize("registry", ["token"], indirect=True)
def test_a_login_that_only_pulls_is_refused_and_a_refresh_token_is_taken(registry, docker_config):
    docker_config({"auths": {registry.host: {"auth": auth("reader")}}})
    assert refusal(registry.place("acme/bot:v1")).startswith("PermissionDenied")
    docker_config({"auths": {registry.host: {"auth": auth("nobody", ""), "identitytoken": "refresh"}}})
    image.require_access(registry.place("acme/bot:v1"))


@pytest.mark.parametrize("registry", ["token"], indirect=True)
def test_a_token_that_expires_during_an_upload_is_renewed(registry, docker_config, files, tmp_path, monkeypatch):
    def begin_and_expire(repository, begin=ImageRepository._begin_upload):
        location = begin(repository)
        repository._authorization = {"Authorization": f"Bearer {expired}"}
        return location

    expired = registry.tokens.token("late", ["pull", "push"], lifetime=-600)
    docker_config({"auths": {registry.host: LOGIN}})
    monkeypatch.setattr(ImageRepository, "_begin_upload", begin_and_expire)
    monkeypatch.setattr(image, "_LAYERS_AT_ONCE", 1)
    image.push(registry.place("late:1"), files, lambda: None)
    assert registry.tokens.scopes.count("repository:late:pull,push") > 2
    _, root = registry.pull("late:1", tmp_path / "pulled")
    assert (root / "models/model.safetensors").read_bytes() == files["models/model.safetensors"].read_bytes()


@pytest.mark.parametrize("registry", ["basic"], indirect=True)
def test_tls_is_verified_and_never_left_out_unasked(registry, tmp_path):
    (tmp_path / "not.pem").write_text("text")
    for ca, problem in {None: "CERTIFICATE_VERIFY_FAILED", f"file://{tmp_path}/not.pem": "cannot read PEM"}.items():
        found = refusal(registry.place("bot:v1", ca=ca))
        assert (found.startswith("InvalidSpec"), problem in found, "publish[0].oci.ca" in found) == (True, True, True)
    with registries.running(tmp_path) as plain:
        assert refusal(plain.place("bot:v1", plainHttp=None)).endswith("set spec.output.publish[0].oci.plainHttp")


def test_a_login_is_not_sent_to_where_the_registry_redirects(docker_config, files, tmp_path):
    seen = []

    def storage(method, path, headers, body):
        seen.append(headers.get("Authorization"))
        return 200, (tmp_path / path.lstrip("/")).read_bytes(), {}

    with web.serving(storage, tmp_path / "storage.pem") as url:
        redirecting = {"storage": [{"name": "redirect", "options": {"baseurl": url}}]}
        with registries.running(tmp_path, "basic", middleware=redirecting) as registry:
            registry.ca.write_text(registry.ca.read_text() + (tmp_path / "storage.pem").read_text())
            docker_config({"auths": {registry.host: LOGIN}})
            image.push(registry.place("base:1"), files, lambda: None)
            image.push(registry.place("bot:1", baseImage=f"{registry.host}/base:1"), files, lambda: None)
    assert set(seen) == {None}


@pytest.mark.parametrize("is_tls", [True, False])
def test_an_upload_to_another_host_has_no_login_and_needs_tls(docker_config, tmp_path, is_tls):
    seen = []

    def front(method, path, headers, body):
        if "Authorization" not in headers:
            return 401, {}, {"WWW-Authenticate": 'Basic realm="tests"'}
        return 202, b"", {"Location": f"{elsewhere}/upload"}

    def storage(method, path, headers, body):
        seen.append(headers.get("Authorization"))
        return 200, b"", {}

    with (
        web.serving(storage, tmp_path / "storage.pem" if is_tls else None) as elsewhere,
        web.serving(front, tmp_path / "front.pem") as url,
    ):
        (tmp_path / "ca.crt").write_text("".join(path.read_text() for path in tmp_path.glob("*.pem")))
        registry = Registry(url.removeprefix("https://"), tmp_path, tmp_path / "ca.crt")
        docker_config({"auths": {registry.host: LOGIN}})
        repository = ImageRepository(registry.place("bot:1"), "push")
        if is_tls:
            repository.request("POST", repository._begin_upload())
        else:
            assert "which has no TLS" in refusal(registry.place("bot:1"))
    assert seen == [None] * is_tls


@pytest.mark.parametrize(
    ("status", "code", "tries", "expected"),
    [
        (503, "UNAVAILABLE", 4, "StorageUnreachable: .*503 UNAVAILABLE"),
        (429, "TOOMANYREQUESTS", 4, "StorageUnreachable"),
        (403, "DENIED", 1, "PermissionDenied: .*DENIED: no"),
        (404, "NAME_UNKNOWN", 1, "InvalidSpec: .*create the repository"),
        (200, "", 1, "InvalidSpec: .*does not answer as a registry"),
    ],
)
def test_only_a_fault_that_may_pass_is_tried_again(tmp_path, no_pauses, status, code, tries, expected):
    requests = []

    def answer(*request):
        requests.append(request)
        return status, {"errors": [{"code": code, "message": "no"}]}, {"Set-Cookie": "sid=1"}

    with web.serving(answer) as url:
        assert re.match(expected, refusal(Registry(url.removeprefix("http://"), tmp_path).place("bot:1")))
    assert [headers.get("Cookie") for _, _, headers, _ in requests] == [None] * tries


def test_a_registry_that_is_down_is_unreachable(tmp_path, no_pauses):
    assert refusal(Registry(f"127.0.0.1:{free_ports(1)[0]}", tmp_path).place("bot:1")).startswith("StorageUnreachable")


@pytest.mark.parametrize(
    "auths",
    [
        {HOST: {"username": USER, "password": PASSWORD, "email": "a@example.com"}},
        {HOST: {"auth": auth(USER, f"{PASSWORD}\n")}},
        {f"https://{HOST.upper()}/v1/": LOGIN},
        {"*.registry.example.com": LOGIN, "*.example.com": OTHER, f"{HOST}:5000": OTHER},
        {"*.registry.example.com": OTHER, HOST: LOGIN, f"{HOST}/ac": OTHER},
        {HOST: OTHER, f"{HOST}/acme": LOGIN, f"{HOST}/acme/other": OTHER},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_spelling_of_a_config_gives_the_same_login(docker_config, auths, encoding):
    docker_config(json.dumps({"auths": auths, "currentContext": "default"}, indent="\t").encode(encoding))
    assert login_for() == auth()
    assert login_for(f"oci://{HOST}.example.org/acme/bot:v1") is None


@pytest.mark.parametrize("content", [b"", b"[]", json.dumps({"auths": {HOST: PASSWORD}}).encode()])
def test_a_malformed_config_is_refused_without_being_quoted(docker_config, content):
    docker_config(content)
    with pytest.raises(Diagnosed, match=r"config\.json is not a valid Docker config") as raised:
        login_for()
    assert PASSWORD not in str(raised.value)


def test_a_credential_helper_is_asked(docker_config, tmp_path, monkeypatch):
    answers = {
        "store": f"""[ "$1 $(cat)" = 'get {HOST}' ] && echo '{json.dumps({"Username": USER, "Secret": PASSWORD})}'""",
        "cloud": """echo '{"Username": "<token>", "Secret": "refresh"}'""",
        "empty": "echo credentials not found in native keychain; exit 1",
        "locked": "echo the keychain is locked; exit 1",
    }
    for name, script in answers.items():
        (helper := tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for helpers, expected in [({}, auth()), ({HOST: "cloud"}, "refresh"), ({HOST: "empty"}, None)]:
        docker_config({"auths": {HOST: {}}, "credsStore": "store", "credHelpers": helpers})
        assert login_for() == expected
    for name, problem in {"locked": "the keychain is locked", "absent": "absent gave no login"}.items():
        docker_config({"credsStore": name})
        with pytest.raises(Diagnosed, match=problem):
            login_for()
