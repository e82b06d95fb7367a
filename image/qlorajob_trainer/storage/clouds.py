"""A client for Google Cloud Storage and Azure Blob Storage, with a place's own Secret or else the pod's identity."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError
from obstore.store import AzureStore, GCSStore

from qlorajob.api.locations import AZURE_ACCOUNT_VARIABLE
from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import credentials
from qlorajob_trainer.storage.bucket_client import PART_BYTES, PARTS_AT_ONCE, RequestFailed, StoredObject

_HTTP: Any = {"allow_http": True, "connect_timeout": "10s", "timeout": "2m"}
_RETRIES: Any = {"max_retries": 6, "retry_timeout": timedelta(minutes=4), "backoff": {"base": 3}}
_GOOGLE_KEY = "GOOGLE_SERVICE_ACCOUNT_KEY"
# These are the keys of an Azure Secret, each with obstore's names for it and for its kind.
_AZURE_KEYS = {
    "AZURE_STORAGE_ACCOUNT_KEY": ("account_key", "access_key"),
    "AZURE_STORAGE_SAS_TOKEN": ("sas_key", "sas_token"),
}


class CloudClient:
    def __init__(self, place: Place) -> None:
        self._place = place
        if (path := place.path.strip("/")) and {"", ".", ".."}.intersection(path.split("/")):
            raise self._invalid("a path in this kind of bucket cannot have a part that is empty, '.' or '..'")
        try:
            self._store = _google(place) if place.scheme == "gs" else _azure(place)
        except (BaseError, ValueError) as error:
            raise credentials.refusal(place, _summary(error)) from None

    def get(self, key: str) -> bytes:
        with self._as_request():
            return bytes(self._store.get(key).bytes())

    def get_part(self, key: str, start: int, end: int, version: str) -> bytes:
        with self._as_request():
            return bytes(self._store.get(key, options={"range": (start, end), "if_match": version}).bytes())

    def head(self, key: str) -> StoredObject:
        with self._as_request():
            return _stored(self._store.head(key))

    def put(self, key: str, content: bytes | Path) -> None:
        with self._as_request():
            self._store.put(key, content, chunk_size=PART_BYTES, max_concurrency=PARTS_AT_ONCE)

    def create(self, key: str, content: bytes) -> bool:
        with self._as_request(), contextlib.suppress(AlreadyExistsError):
            self._store.put(key, content, mode="create")
            return True
        return False

    def delete(self, key: str) -> None:
        with self._as_request():
            self._store.delete(key)

    def below(self, prefix: str) -> dict[str, StoredObject]:
        with self._as_request():
            listed = {each["path"]: _stored(each) for each in self._store.list(prefix or None).collect()}
        parents = {posixpath.dirname(key) for key in listed}
        inside = ((key, found) for key, found in listed.items() if key.startswith(prefix))
        return {key: found for key, found in inside if found.size or (key not in parents and self._exists(key))}

    def _exists(self, key: str) -> bool:
        """Tell an empty file from the marker that consoles and mounts make for a folder. obstore drops its slash."""
        try:
            self.head(key)
        except RequestFailed as error:
            if error.status == 404:
                return False
            raise
        return True

    def _invalid(self, problem: str) -> Diagnosed:
        return Diagnosed(Reason.INVALID_SPEC, f"spec.{self._place.field}.uri: {problem}")

    @contextlib.contextmanager
    def _as_request(self) -> Iterator[None]:
        try:
            yield
        except InvalidPathError as error:
            raise self._invalid(f"{self._place} holds a key that is no file's name: {_summary(error)}") from None
        except (BaseError, FileNotFoundError) as error:
            words, status = _summary(error), _status(error)
            has_no_token = "token request" in words and status is not None and status < 429
            raise RequestFailed(401 if has_no_token else status, words) from None


def _google(place: Place) -> GCSStore:
    key = credentials.variable(place, _GOOGLE_KEY)
    _require_keys(place, bool(key), _GOOGLE_KEY)
    settings = _given(service_account_key=key, base_url=(place.gcs.endpoint or "").rstrip("/"))
    return GCSStore(place.name, config=settings, client_options=_HTTP, retry_config=_RETRIES)


def _azure(place: Place) -> AzureStore:
    account = place.azure.account or credentials.variable(place, AZURE_ACCOUNT_VARIABLE)
    if not (account := account or os.environ.get(AZURE_ACCOUNT_VARIABLE, "").strip()):
        message = f"is required, as neither a Secret nor the pod's variables set {AZURE_ACCOUNT_VARIABLE}"
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.{place.field}.azure.account: {message}")
    settings = _given(account_name=account, endpoint=place.azure.endpoint)
    for variable, (name, kind) in _AZURE_KEYS.items():
        if key := credentials.variable(place, variable):
            settings |= {name: key, "credential_type": kind}  # or the pod's identity would come before a SAS token
    _require_keys(place, "credential_type" in settings, " or ".join(_AZURE_KEYS))
    return AzureStore(place.name, config=settings, client_options=_HTTP, retry_config=_RETRIES)


def _require_keys(place: Place, has_them: bool, wanted: str) -> None:
    """Refuse a Secret whose keys have other names, which would leave the pod's identity to be used in silence."""
    if not has_them and credentials.has_secret(place):
        raise credentials.refusal(place, f"the Secret must hold {wanted}")


def _given(**settings: str | None) -> Any:
    return {name: value for name, value in settings.items() if value}


def _stored(found: Any) -> StoredObject:
    return StoredObject(found["size"], found["e_tag"])


def _status(error: Exception) -> int | None:
    """Return the HTTP status. It is read from the message, as a failed listing has no class of its own."""
    found = re.search(r"status code: (\d{3})|\(code: (\d{3})\)", str(error))
    return int(found[1] or found[2]) if found else 404 if isinstance(error, FileNotFoundError) else None


def _summary(error: Exception) -> str:
    """Return obstore's message with only the code of a server's XML, and only the network's error of its dump."""
    words, _, dump = str(error).partition("\n\nDebug source")
    details = re.findall(r"<Code>(.*?)</Code>", words) or re.findall(r'(?:message|error): "(.*)"', dump)[-1:]
    if refused := re.search(r"InvalidCertificate\((?:\s*\w+\()*\s*(\w+)", dump):
        advice = "it must be issued for this host by a trusted authority, and cannot be that authority's own"
        details = [f"(the server's certificate is refused as {refused[1]}: {advice})"]
    return " ".join([*re.split(r"\ufeff?<\??[a-zA-Z]", words)[0].split(), *details])
