"""A store in S3, for an output, a copy or a dataset."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, PartialCredentialsError

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import credentials

_CONFIG = Config(
    retries={"mode": "standard", "max_attempts": 4},
    connect_timeout=10,
    # Servers other than Amazon's often refuse the checksums that boto3 adds by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class S3Store:
    def __init__(self, place: Place, scratch: Path) -> None:
        self._place, self._bucket, self._prefix = place, place.name, place.path.strip("/")
        self._scratch, self.staging = scratch, scratch / "staging"
        with self._translating_errors():
            self._client = boto3.client(
                "s3",
                endpoint_url=place.s3.endpoint,
                region_name=place.s3.region,
                aws_access_key_id=credentials.variable(place, "AWS_ACCESS_KEY_ID"),
                aws_secret_access_key=credentials.variable(place, "AWS_SECRET_ACCESS_KEY"),
                aws_session_token=credentials.variable(place, "AWS_SESSION_TOKEN"),
                config=_CONFIG,
            )

    def read(self, key: str) -> bytes | None:
        with self._translating_errors(expected=("NoSuchKey",)):
            return bytes(self._client.get_object(**self._at(key))["Body"].read())
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._translating_errors():
            self._client.put_object(**self._at(key), Body=content)

    def create(self, key: str, content: bytes) -> bool:
        with self._translating_errors(expected=("PreconditionFailed", "ConditionalRequestConflict")):
            self._client.put_object(**self._at(key), Body=content, IfNoneMatch="*")
            return True
        return False

    def children(self, key: str) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.sizes(key)})

    def remove(self, key: str) -> None:
        with self._translating_errors():
            for name in [*(f"{key}/{name}" for name in self.sizes(key)), key]:
                self._client.delete_object(**self._at(name))

    def put_folder(self, staged: Path, key: str, last: str) -> None:
        self.copy_folder(staged, key, last)
        shutil.rmtree(staged)

    def copy_folder(self, folder: Path, key: str, last: str) -> None:
        names = sorted((path.name for path in folder.iterdir()), key=lambda name: name == last)
        with self._translating_errors():
            self._client.delete_object(**self._at(f"{key}/{last}"))
            for name in names:
                self._client.upload_file(str(folder / name), **self._at(f"{key}/{name}"))

    def get_folder(self, key: str) -> Path:
        folder = self._scratch / "fetched" / key
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name in self.sizes(key):
            if "/" not in name:
                self.download(f"{key}/{name}", folder / name)
        return folder

    def download(self, key: str, path: Path) -> Path:
        with self._translating_errors():
            self._client.download_file(**self._at(key), Filename=str(path))
        return path

    def size_of(self, key: str) -> int | None:
        if self._at(key)["Key"]:
            with self._translating_errors(expected=("404",)):
                head = self._client.head_object(**self._at(key))
                return int(head["ContentLength"]) or None  # some servers show a folder as an empty object
        return None

    def sizes(self, key: str = "") -> dict[str, int]:
        """Return the sizes of the objects below `key`, by the rest of their keys."""
        prefix = f"{self._at(key)['Key']}/".lstrip("/")
        with self._translating_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            found = [item for page in pages for item in page.get("Contents", ())]
        return {item["Key"].removeprefix(prefix): item["Size"] for item in found if not item["Key"].endswith("/")}

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{key}".strip("/")}

    @contextlib.contextmanager
    def _translating_errors(self, expected: tuple[str, ...] = ()) -> Iterator[None]:
        field = f"spec.{self._place.field}"
        denied = f"check {field}.s3.credentialsSecret and the bucket's policy"
        try:
            yield
        except (NoCredentialsError, PartialCredentialsError) as error:
            raise Diagnosed(Reason.PERMISSION_DENIED, f"{self._place}: {error}; {denied}") from None
        except (ClientError, BotoCoreError, Boto3Error) as error:
            # A failed upload wraps the server's answer.
            answer = getattr(error, "response", None) or getattr(error.__context__, "response", None)
            answer = answer if isinstance(answer, dict) else {}
            code, status = answer.get("Error", {}).get("Code"), answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if code in expected:
                return
            if code == "NoSuchBucket":
                raise Diagnosed(Reason.INVALID_SPEC, f"{field}.uri: there is no bucket {self._bucket}") from None
            if status in (401, 403):
                raise Diagnosed(Reason.PERMISSION_DENIED, f"{self._place} answers {code}: {denied}") from None
            raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"{self._place}: {error}") from None
