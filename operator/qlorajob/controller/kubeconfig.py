"""Chooses a cluster, a user and a namespace by kubectl's rules.

The Kubernetes client for Python has other rules: its last file wins, and it ignores impersonation.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import yaml
from pydantic import AfterValidator, Base64Bytes, Field, ValidationInfo
from pydantic.alias_generators import to_camel

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class KubeconfigError(Exception):
    """The kubeconfig or the environment does not say how to reach a cluster."""


def _beside_its_file(path: str, info: ValidationInfo) -> str:
    return os.path.normpath(Path(info.context or "", path))


def _command(command: str, info: ValidationInfo) -> str:
    return _beside_its_file(command, info) if os.sep in command else command


_FilePath = Annotated[str, AfterValidator(_beside_its_file)]


class _Section(pydantic.BaseModel, alias_generator=lambda name: name.replace("_", "-"), coerce_numbers_to_str=True):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: Any) -> Any:
        """Read null and "" as unset, as Go does. Tools write both."""
        return {k: v for k, v in fields.items() if v not in (None, "")} if isinstance(fields, dict) else fields


class _PluginVariable(_Section):
    name: str
    value: str = ""


class PluginEntry(_Section, alias_generator=to_camel):
    """A user's `exec`: the program that prints their credentials."""

    api_version: str
    command: Annotated[str, AfterValidator(_command)]
    args: list[str] = []
    env: list[_PluginVariable] = []
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"
    provide_cluster_info: bool = False


class UserEntry(_Section):
    """One of a kubeconfig's `users`."""

    token: str = ""
    token_file: _FilePath = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: _FilePath = ""
    client_certificate_data: Base64Bytes = b""
    client_key: _FilePath = ""
    client_key_data: Base64Bytes = b""
    plugin: PluginEntry | None = Field(None, alias="exec")
    auth_provider: dict[str, Any] | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class ClusterEntry(_Section):
    """One of a kubeconfig's `clusters`."""

    server: str = ""
    certificate_authority: _FilePath = ""
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []

    def authority(self) -> bytes:
        """Return the certificates that sign the server's, or nothing if the system's own are to be trusted."""
        return data_or_file(self.certificate_authority_data, self.certificate_authority)


class _ContextEntry(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedEntry(_Section):
    name: str = ""
    cluster: ClusterEntry = ClusterEntry.model_validate({})
    user: UserEntry = UserEntry.model_validate({})
    context: _ContextEntry = _ContextEntry.model_validate({})


class _KubeconfigFile(_Section):
    current_context: str = ""
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []

    @pydantic.field_validator("clusters", "users", "contexts")
    @classmethod
    def _names_differ(cls, entries: list[_NamedEntry]) -> list[_NamedEntry]:
        names = [entry.name for entry in entries]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two are named {name}")
        return entries


@dataclass(frozen=True)
class ChosenContext:
    """The cluster to connect to, the user to connect as, and the namespace to use when a command names none."""

    cluster: ClusterEntry
    user: UserEntry
    namespace: str


def choose(kubeconfig: str | None = None, context: str | None = None) -> ChosenContext:
    """Return what kubectl would use with these flags. A pod's own cluster is used only if no context is chosen."""
    paths = _paths(kubeconfig)
    files = [file for path in paths if (file := _read(path))]
    where = os.pathsep.join(map(str, paths))
    name = context or next((file.current_context for file in files if file.current_context), None)
    if not name:
        if kubeconfig or not _is_in_a_pod():
            raise KubeconfigError(f"no current-context is set in {where}" if files else f"{where} does not exist")
        return _pods_own_context()
    if not (chosen := _first_of_each([file.contexts for file in files]).get(name)):
        raise KubeconfigError(f"there is no context {name} in {where}")
    cluster = _first_of_each([file.clusters for file in files]).get(chosen.context.cluster)
    if not (cluster and cluster.cluster.server):
        raise KubeconfigError(f"the context {name} names the cluster {chosen.context.cluster}, which has no server")
    user = _first_of_each([file.users for file in files]).get(chosen.context.user, _NamedEntry.model_validate({}))
    return ChosenContext(cluster.cluster, user.user, chosen.context.namespace or _default_namespace())


def data_or_file(data: bytes, path: str) -> bytes:
    """Return a value that a kubeconfig can hold either in place or in a file."""
    return data or (Path(path).read_bytes() if path else b"")


def problems_in(error: pydantic.ValidationError) -> str:
    """Name each wrong field without its value, which may be a secret."""
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'the content'}: {each['msg']}" for each in error.errors())


def _paths(kubeconfig: str | None) -> list[Path]:
    if kubeconfig:
        return [Path(kubeconfig)]
    listed = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    return [Path(path) for path in listed.split(os.pathsep) if path]


def _read(path: Path) -> _KubeconfigFile | None:
    try:
        with path.open("rb") as stream:  # from a stream, YAML's errors do not quote the line
            return _KubeconfigFile.model_validate(yaml.safe_load(stream) or {}, context=path.absolute().parent)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise KubeconfigError(f"cannot read {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise KubeconfigError(f"{path} is not YAML: {' '.join(str(error).split())}") from error
    except pydantic.ValidationError as error:
        raise KubeconfigError(f"{path} is not a kubeconfig: {problems_in(error)}") from None


def _first_of_each(lists: Sequence[Sequence[_NamedEntry]]) -> Mapping[str, _NamedEntry]:
    """Merge the files' entries. The first with a name wins whole, and takes no field from a later one."""
    return {entry.name: entry for entries in reversed(lists) for entry in entries}


def _is_in_a_pod() -> bool:
    variables = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
    return all(map(os.environ.get, variables)) and (SERVICE_ACCOUNT / "token").is_file()


def _pods_own_context() -> ChosenContext:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return ChosenContext(
        ClusterEntry.model_validate({"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}),
        UserEntry.model_validate({"tokenFile": str(SERVICE_ACCOUNT / "token")}),
        _default_namespace(),
    )


def _default_namespace() -> str:
    if not _is_in_a_pod():
        return "default"
    file = SERVICE_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.exists() else "") or "default"
