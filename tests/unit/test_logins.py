"""Kubeconfigs and plugins that are wrong, and credentials that the embedded API server does not take."""

import base64
import json
import os

import pytest

from qlorajob.controller.kubeconfig import KubeconfigError, choose
from qlorajob.controller.logins import LoginFailed
from tests.support import kubeconfigs, web
from tests.support.jobs import cli
from tests.support.kubeconfigs import PLUGIN_VERSION, Plugin, connected

UNUSED_SERVER = {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": True}
UNSIGNED_JWT = ".".join(base64.b64encode(part).decode() for part in (b"{}", b'{"exp": 99999999999}', b"x"))


def echo(_, __, headers, ___):
    return 200, dict(headers), {}


async def authorization(kube):
    return json.loads(await kube.request("GET", "/")).get("Authorization")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("users: [{name: a, user: {token: secret}]", "is not YAML: .* line 1"),
        ("users: [{name: a, user: {token: [secret]}}]", "users.0.user.token: Input should be a valid string"),
        ("users: [{name: a, user: {exec: {command: secret}}}]", "users.0.user.exec.apiVersion: Field required"),
        ("users: [{name: a}, {name: a}]", "two are named a"),
        ("secret", "is not a kubeconfig"),
        ("", "no current-context is set in"),
        ("current-context: a", "there is no context a in"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", "the cluster b, which has no server"),
    ],
)
def test_a_wrong_kubeconfig_is_named_without_its_secrets(tmp_path, content, problem):
    (tmp_path / "config").write_text(content)
    with pytest.raises(KubeconfigError, match=problem) as refusal:
        choose(str(tmp_path / "config"))
    assert "secret" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("cluster", "user", "problem"),
    [
        ({"server": "ftp://127.0.0.1"}, {}, "is not an http:// or https:// URL"),
        ({"server": "https://127.0.0.1:1", "certificate-authority": "absent"}, {}, "certificate authority: .*absent"),
        (UNUSED_SERVER, {"tokenFile": "absent"}, "cannot read /.*/absent"),
        (UNUSED_SERVER, {"tokenFile": os.devnull}, "is empty"),
        (UNUSED_SERVER, {"client-certificate": "config", "client-key": "config"}, "not a PEM pair"),
        (UNUSED_SERVER, {"auth-provider": {"name": "azure"}}, "azure is not supported; use an exec plugin"),
    ],
)
def test_an_entry_that_cannot_work_is_named(tmp_path, cluster, user, problem):
    with pytest.raises((KubeconfigError, LoginFailed), match=problem):
        connected(kubeconfigs.single(tmp_path, cluster, user), authorization)


@pytest.mark.parametrize(
    ("settings", "status", "problem"),
    [
        ({"command": "./absent", "installHint": "Install it so."}, None, "cannot run .*absent: .*Install it so."),
        ({}, None, "failed with exit code 1"),
        ({}, {"token": ["secret"]}, "did not print an ExecCredential: status.token"),
        ({}, {"clientCertificateData": "secret"}, "neither a token nor a certificate with its key"),
        ({"apiVersion": f"{PLUGIN_VERSION}beta1"}, {"token": "secret"}, "the kubeconfig asks for .*v1beta1"),
        ({"interactiveMode": "Always"}, {"token": "secret"}, "needs a terminal"),
    ],
)
def test_a_plugin_that_fails_is_named(tmp_path, settings, status, problem):
    plugin = Plugin(tmp_path, **settings)
    if status:
        plugin.gives(**status)
    with pytest.raises(LoginFailed, match=problem) as failure:
        connected(kubeconfigs.single(tmp_path, UNUSED_SERVER, plugin.user), authorization)
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ({"username": "me", "password": "word"}, "Basic bWU6d29yZA=="),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": UNSIGNED_JWT}}}, f"Bearer {UNSIGNED_JWT}"),
        ({"token": "own", "exec": {"apiVersion": PLUGIN_VERSION, "command": "false", "env": None}}, "Bearer own"),
    ],
)
def test_the_other_kinds_of_credentials_are_sent(tmp_path, user, expected):
    with web.serving(echo, tmp_path / "server.pem") as url:
        cluster = {"server": url.removeprefix("https://"), "certificate-authority": "server.pem"}
        assert connected(kubeconfigs.single(tmp_path, cluster, user), authorization) == expected


def test_credentials_go_neither_in_the_clear_nor_to_another_server(tmp_path):
    with web.serving(echo) as plain, web.serving(lambda *_: (307, b"", {"Location": plain}), tmp_path / "pem") as url:
        for cluster in ({"server": plain}, {"server": url, "certificate-authority": "pem"}):
            assert connected(kubeconfigs.single(tmp_path, cluster, {"token": "own"}), authorization) is None


def test_a_server_that_the_authority_did_not_sign_is_refused(tmp_path):
    with web.serving(echo, tmp_path / "server.pem") as url:
        done = cli("explain", "job", "--kubeconfig", kubeconfigs.single(tmp_path, {"server": url}, {"token": "own"}))
    assert (done.returncode, "CERTIFICATE_VERIFY_FAILED" in done.stderr) == (2, True)
