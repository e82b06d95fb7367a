"""A client for Amazon S3 and the servers that imitate it.

It uses boto3 and not obstore, which reads no profile, follows no redirect to another region, and refuses both a
self-signed authority's certificate and a key with an empty part.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, PartialCredentialsError

from qlorajob.api.plan import Place
from qlorajob_trainer.storage import credentials
from qlorajob_trainer.storage.bucket_client import RequestFailed, StoredObject

_CONFIG = Config(
    retries={"mode": "standard", "max_attempts": 4},
    connect_timeout=10,
    # Servers other than Amazon's often refuse the checksums that boto3 adds by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class AmazonClient:
    def __init__(self, place: Place) -> None:
        self._bucket = place.name
        own = [credentials.variable(place, name) for name in _KEYS]
        if any(own[:2]) and not all(own[:2]):
            raise credentials.refusal(place, f"the Secret must hold {_KEYS[0]} and {_KEYS[1]}")
        with _as_request():
            self._s3 = boto3.Session(*own).client("s3", place.s3.region, endpoint_url=place.s3.endpoint, config=_CONFIG)

    def get(self, key: str) -> bytes:
        with self._reading(key):
            return bytes(self._s3.get_object(**self._at(key))["Body"].read())

    def get_part(self, key: str, start: int, end: int, version: str) -> bytes:
        with _as_request():
            answer = self._s3.get_object(**self._at(key), Range=f"bytes={start}-{end - 1}", IfMatch=version)
            return bytes(answer["Body"].read())

    def head(self, key: str) -> StoredObject:
        with self._reading(key):
            found = self._s3.head_object(**self._at(key))
            return StoredObject(found["ContentLength"], found["ETag"])

    def put(self, key: str, content: bytes | Path) -> None:
        with _as_request():
            if isinstance(content, Path):
                self._s3.upload_file(str(content), **self._at(key))
            else:
                self._s3.put_object(**self._at(key), Body=content)

    def create(self, key: str, content: bytes) -> bool:
        try:
            with _as_request():
                self._s3.put_object(**self._at(key), Body=content, IfNoneMatch="*")
        except RequestFailed as error:
            if error.status in (409, 412):
                return False
            raise
        return True

    def delete(self, key: str) -> None:
        with _as_request():
            self._s3.delete_object(**self._at(key))

    def below(self, prefix: str) -> dict[str, StoredObject]:
        with _as_request():
            pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            found = [item for page in pages for item in page.get("Contents", ()) if not item["Key"].endswith("/")]
        return {item["Key"]: StoredObject(item["Size"], item["ETag"]) for item in found}

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": key}

    @contextlib.contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        """Under a policy for one prefix, S3 answers 403 for an absent key too.

        A listing tells the two apart, since a checkpoint that may not be read must not pass for one never made.
        """
        try:
            with _as_request():
                yield
        except RequestFailed as error:
            raise RequestFailed(404, str(error)) if error.status == 403 and self._is_unlisted(key) else error from None

    def _is_unlisted(self, key: str) -> bool:
        with contextlib.suppress(RequestFailed):
            return self._first_key(key) != key
        with contextlib.suppress(RequestFailed):  # the policy may begin just below the key, which is then a folder
            return self._first_key(f"{key}/") is not None
        return False

    def _first_key(self, prefix: str) -> str | None:
        with _as_request():
            listed = self._s3.list_objects_v2(Bucket=self._bucket, Prefix=prefix, MaxKeys=1)
        return next((item["Key"] for item in listed.get("Contents", ())), None)


@contextlib.contextmanager
def _as_request() -> Iterator[None]:
    try:
        yield
    except (NoCredentialsError, PartialCredentialsError) as error:
        raise RequestFailed(401, str(error)) from None
    except (ClientError, BotoCoreError, Boto3Error) as error:
        # A failed upload wraps the server's answer.
        answer = getattr(error, "response", None) or getattr(error.__context__, "response", None)
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None
        raise RequestFailed(status, str(error)) from None
