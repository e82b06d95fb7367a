"""Gets a user's credentials from wherever the kubeconfig says: the entry itself, a file, or a plugin."""

import asyncio
import base64
import json
import math
import os
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import pydantic
from pydantic.alias_generators import to_camel

from qlorajob.controller.kubeconfig import ClusterEntry, PluginEntry, UserEntry, data_or_file, problems_in

_REREAD_SECONDS = 60  # as in client-go. The kubelet replaces a pod's token at least two minutes before it expires
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class LoginFailed(aiohttp.ClientConnectionError):
    """No credentials could be had. It is a connection error so that kopf and the other callers try again."""


@dataclass(frozen=True, repr=False)
class Login:
    """What a request shows to say who sends it. Two are equal if they differ only in their expiry."""

    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    expires_at: float = field(default=math.inf, compare=False)


class _PluginStatus(pydantic.BaseModel, alias_generator=to_camel):
    token: str | None = None
    client_certificate_data: bytes | None = None
    client_key_data: bytes | None = None
    expiration_timestamp: pydantic.AwareDatetime | None = None


class _PluginAnswer(pydantic.BaseModel, alias_generator=to_camel):
    api_version: str
    status: _PluginStatus


async def log_in(user: UserEntry, cluster: ClusterEntry) -> Login:
    """Return the user's present credentials. As in kubectl, a plugin is run only if the entry has no others."""
    try:
        authorization = await _authorization(user)
        certificate = data_or_file(user.client_certificate_data, user.client_certificate)
        key = data_or_file(user.client_key_data, user.client_key)
    except OSError as error:
        raise LoginFailed(f"cannot read {error.filename}: {error.strerror}") from error
    if user.plugin and not (authorization or certificate):
        return await _from_plugin(user.plugin, cluster)
    return Login(authorization, certificate, key, time.time() + _REREAD_SECONDS)


async def _authorization(user: UserEntry) -> str:
    if user.token_file:
        if not (token := Path(user.token_file).read_text(errors="replace").strip()):
            raise LoginFailed(f"the token file {user.token_file} is empty")
        return f"Bearer {token}"
    if user.token:
        return f"Bearer {user.token.strip()}"
    if user.username:
        return aiohttp.encode_basic_auth(user.username, user.password)
    return await _from_auth_provider(user.auth_provider) if user.auth_provider else ""


async def _from_auth_provider(provider: dict[str, Any]) -> str:
    """Ask the Kubernetes client for the token of an `auth-provider`. It keeps a refreshed one in `provider`."""
    from kubernetes.aio import client, config  # slow to import, and few kubeconfigs need it

    settings = client.Configuration()
    entries = {"cluster": {"server": ""}, "user": {"auth-provider": provider}, "context": {"cluster": "-", "user": "-"}}
    only = {f"{kind}s": [{"name": "-", kind: entry}] for kind, entry in entries.items()}
    try:
        await config.load_kube_config_from_dict(only, "-", settings)
    except (config.ConfigException, ValueError, KeyError, OSError) as error:
        raise LoginFailed(f"the auth-provider {provider.get('name')} gave no token: {error}") from error
    if "BearerToken" not in settings.api_key:
        raise LoginFailed(f"the auth-provider {provider.get('name')} is not supported; use an exec plugin")
    return str(settings.api_key["BearerToken"])


async def _from_plugin(plugin: PluginEntry, cluster: ClusterEntry) -> Login:
    name = f"the credential plugin {plugin.command}"
    try:
        answer = _PluginAnswer.model_validate_json(await _output_of(plugin, cluster, name))
    except pydantic.ValidationError as error:
        raise LoginFailed(f"{name} did not print an ExecCredential: {problems_in(error)}") from None
    status = answer.status
    if answer.api_version != plugin.api_version:
        raise LoginFailed(f"{name} answered in {answer.api_version}, but the kubeconfig asks for {plugin.api_version}")
    if not (status.token or (status.client_certificate_data and status.client_key_data)):
        raise LoginFailed(f"{name} gave neither a token nor a certificate with its key")
    return Login(
        f"Bearer {status.token.strip()}" if status.token else "",
        status.client_certificate_data or b"",
        status.client_key_data or b"",
        status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf,
    )


async def _output_of(plugin: PluginEntry, cluster: ClusterEntry, name: str) -> bytes:
    """Run a plugin. It shares our standard error, where it may ask the user to sign in."""
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise LoginFailed(f"{name} needs a terminal, and standard input is not one")
    spec = {"interactive": interactive} | ({"cluster": _described(cluster)} if plugin.provide_cluster_info else {})
    question = json.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": question},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        raise LoginFailed(f"cannot run {name}: {error.strerror}. {plugin.install_hint}".strip()) from error
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise LoginFailed(f"{name} failed with exit code {process.returncode}")
    return output


def _described(cluster: ClusterEntry) -> dict[str, Any]:
    """Describe the cluster to a plugin that asks for it, as GKE's does."""
    extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
    }
    return {name: value for name, value in fields.items() if value} | {"config": extensions.get(_PLUGIN_EXTENSION)}
