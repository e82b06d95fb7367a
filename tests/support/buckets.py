"""A bucket of each cloud on loopback: SeaweedFS for s3://, Azurite for az:// and a stand-in for gs://.

Tests take the fixture `bucket`, which runs them on all three, or `s3_bucket`, `gs_bucket` or `az_bucket`.
"""

import base64
import contextlib
import email.utils
import hmac
import json
import os
import subprocess
import urllib.request
import uuid
from dataclasses import dataclass, field

import pytest

from qlorajob.api.locations import BUCKET_SECTIONS
from qlorajob.api.plan import Place
from qlorajob.api.spec import credentials_prefix
from tests.support import s3
from tests.support.cluster import eventually, free_ports
from tests.support.jobs import ROOT

NAME = s3.BUCKET
ACCOUNT, ACCOUNT_KEY = "tester", base64.b64encode(b"only-for-tests").decode()
_GOOGLE_KEY = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}
KEYS = {
    "s3": s3.KEYS,
    "gs": {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(_GOOGLE_KEY)},
    "az": {"AZURE_STORAGE_ACCOUNT_KEY": ACCOUNT_KEY},
}
FIELDS = ("dataset.mix[0]", "model", "dataset", "output", "output.publish[0]")
_AZURITE = [ROOT / ".cache/azurite/bin/node", ROOT / ".cache/azurite/node_modules/.bin/azurite-blob"]


@dataclass
class Bucket:
    """A new prefix in a server's bucket. Every path here is below it."""

    scheme: str
    url: str
    prefix: str = field(default_factory=lambda: uuid.uuid4().hex)

    def give_keys(self, monkeypatch):
        """Set the variables that a pod would get from each section's Secret."""
        for section in FIELDS:
            for name, key in KEYS[self.scheme].items():
                monkeypatch.setenv(credentials_prefix(section) + name, key)
        return self

    def section(self, path):
        """Return what a spec's model, dataset, output or copy needs to name this path."""
        return {"uri": f"{self.scheme}://{NAME}/{self.prefix}/{path}", **self._settings()}

    def place(self, path, field="output", name=NAME):
        where = {"scheme": self.scheme, "name": name, "path": f"{self.prefix}/{path}", "field": field}
        return Place.model_validate(where | self._settings())

    def put(self, files):
        for path, content in files.items():
            self._client().put(path, content)

    def put_folder(self, folder, path):
        files = (file for file in folder.rglob("*") if file.is_file())
        self.put({f"{path}/{file.relative_to(folder)}": file.read_bytes() for file in files})

    def read(self, path):
        return bytes(self._client().get(path).bytes())

    def names(self, path):
        return {each["path"].removeprefix(f"{path}/") for each in self._client().list(path).collect()}

    def _settings(self):
        account = {"account": ACCOUNT} if self.scheme == "az" else {}
        return {BUCKET_SECTIONS[self.scheme]: {"endpoint": self.url, **account}}

    def _client(self):
        from obstore import store

        keys = {name.lower(): key for name, key in KEYS[self.scheme].items()}
        options = {"prefix": self.prefix, "client_options": {"allow_http": True}, **keys}
        if self.scheme == "gs":
            return store.GCSStore(NAME, base_url=self.url, **options)
        if self.scheme == "az":
            return store.AzureStore(NAME, account_name=ACCOUNT, endpoint=self.url, **options)
        return store.S3Store(NAME, endpoint=self.url, **options)


def azure_signature(text):
    return base64.b64encode(hmac.digest(base64.b64decode(ACCOUNT_KEY), text.encode(), "sha256")).decode()


@contextlib.contextmanager
def azurite(folder):
    """Run Microsoft's emulator with one container, and yield the account's URL."""
    if not all(path.exists() for path in _AZURITE):
        pytest.skip("Azurite is not installed: `make programs` installs it")
    (port,) = free_ports(1)
    command = [*_AZURITE, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--silent", "--disableTelemetry", "--skipApiVersionCheck"]
    options = {"env": os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}, "cwd": folder}
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as process:
        try:
            eventually(lambda: b"successfully listens" in (folder / "log").read_bytes(), seconds=90)
            _create_container(url := f"http://127.0.0.1:{port}/{ACCOUNT}")
            yield url
        finally:
            process.kill()


def _create_container(url):
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed = "\n".join([*lines, f"/{ACCOUNT}/{ACCOUNT}/{NAME}", "restype:container"])
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{azure_signature(signed)}"
    urllib.request.urlopen(urllib.request.Request(f"{url}/{NAME}?restype=container", None, headers, method="PUT"))
