"""Finds the login for a registry in a Docker config, which is a mounted Secret's or the user's own."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

from pydantic import Field

from qlorajob.api.base import Model
from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import credentials

_HELPER_SECONDS = 120


class DockerLogin(Model):
    """An entry of a Docker config's `auths`."""

    username: str = ""
    password: str = Field(default="", repr=False)
    auth: str = Field(default="", repr=False)
    """The user's name and password, joined by a colon, in Base64."""
    identitytoken: str = Field(default="", repr=False)
    """An OAuth refresh token, which takes the place of the password at the token server."""

    def basic(self) -> str:
        """Return the value of an Authorization header."""
        pair = base64.b64decode(self.auth).strip() or f"{self.username}:{self.password}".encode()
        return f"Basic {base64.b64encode(pair).decode()}"


class _DockerConfig(Model):
    auths: dict[str, DockerLogin] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str | None = None


def find(place: Place) -> DockerLogin | None:
    """Return the login for an image's repository, or None if there is none. It is read anew, as logins are renewed."""
    path = _config_file(place)
    try:
        config = _DockerConfig.model_validate(json.loads(path.read_bytes()))
        key = _closest(list(auths := config.auths or {}), place)
        if helper := (config.cred_helpers or {}).get(place.name, config.creds_store):
            return _from_helper(helper, key or place.name, place)
        login = auths[key] if key else DockerLogin()
        return login if login.basic() != DockerLogin().basic() or login.identitytoken else None
    except FileNotFoundError:
        return None
    except ValueError:  # its own message might quote a password
        raise refusal(place, f"{path} is not a valid Docker config") from None


def refusal(place: Place, problem: str) -> Diagnosed:
    """Return the error for a login that is missing, malformed or refused."""
    secret = f"spec.{place.field}.oci.credentialsSecret"
    is_mounted = credentials.variable(place, "DOCKER_CONFIG")
    advice = f"check {secret}" if is_mounted else f"set {secret}, or outside a cluster run docker login {place.name}"
    return Diagnosed(Reason.PERMISSION_DENIED, f"{place}: {problem}; {advice}")


def _config_file(place: Place) -> Path:
    folder = credentials.variable(place, "DOCKER_CONFIG") or os.environ.get("DOCKER_CONFIG")
    # Unlike Path.home(), this does not fail for a user who has no entry in /etc/passwd.
    return Path(folder or os.path.expanduser("~/.docker"), "config.json")  # noqa: PTH111


def _closest(keys: list[str], place: Place) -> str | None:
    """Choose a key as the kubelet does. It may be a URL, name an organisation, or have * in a part of its host."""
    scopes = {key: re.sub(r"^https?://|/v[12]/?$|/$", "", key.lower()) for key in keys}
    patterns = {key: re.escape(f"{scope}/").replace(r"\*", "[^./:]*") for key, scope in scopes.items()}
    matching = (key for key in keys if re.match(patterns[key], f"{place.name.lower()}/{place.path}/"))
    return max(matching, key=lambda key: len(scopes[key].replace("*", "")), default=None)


def _from_helper(helper: str, server: str, place: Place) -> DockerLogin | None:
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run([program, "get"], input=server, capture_output=True, text=True, timeout=_HELPER_SECONDS)
        if done.returncode and "credentials not found" in done.stdout:
            return None
        if done.returncode:
            raise refusal(place, f"{program} failed: {(done.stderr or done.stdout).strip()[:200]}")
        answer = json.loads(done.stdout)
        user, secret = answer["Username"], answer["Secret"]
    except (OSError, subprocess.TimeoutExpired, ValueError, KeyError) as error:
        raise refusal(place, f"the Docker config's {program} gave no login ({type(error).__name__})") from None
    return DockerLogin(identitytoken=secret) if user == "<token>" else DockerLogin(username=user, password=secret)
