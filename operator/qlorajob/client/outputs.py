"""Reads the report in an output that this machine can reach."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from qlorajob.api import uri
from qlorajob.api.locations import URI_SCHEMES, Output, bucket_settings
from qlorajob.api.plan import Place
from qlorajob.api.report import Report
from qlorajob.client.backend import Object
from qlorajob.client.errors import ClientError, NoReport
from qlorajob.client.volumes import Volumes, folders
from qlorajob.local import machine

REPORT_FILE = "report.json"
_BUCKET_PACKAGES = {"s3": "boto3", "gs": "obstore", "az": "obstore"}


def read_report(output: str | os.PathLike[str], volumes: Volumes | None = None) -> Report:
    """Read an output's report. `output` is a folder, the report's file, or a URI as in `spec.output.uri`.

    A bucket is read with this machine's own credentials.
    """
    place = place_of(os.fspath(output), folders(volumes))
    return parsed(_content(place), os.fspath(output))


def report_of(job: Object, volumes: Mapping[str, Path]) -> Report:
    """Read the report in a job's output, with the bucket's endpoint and region that the job has."""
    output = Output.model_validate(job["spec"]["output"], extra="ignore")
    place = place_of(output.uri, volumes).model_copy(update=bucket_settings(output))
    return parsed(_content(place), output.uri)


def uri_of(job: Object) -> uri.Uri:
    return uri.parse(job["spec"]["output"]["uri"])


def place_of(output: str, volumes: Mapping[str, Path]) -> Place:
    """Return where an output is, as this machine reaches it."""
    try:
        found = uri.parse(output, URI_SCHEMES["output.uri"]) if "://" in output else uri.Uri("file", path=output)
    except ValueError as error:
        raise ClientError(f"{output} {error}, or a folder") from None
    if found.is_bucket:
        return Place.model_validate(vars(found) | {"path": found.path.removesuffix(REPORT_FILE), "field": "output"})
    if found.is_volume and found.name not in volumes:
        raise NoReport(f"{output} needs {machine.missing_volume(found.name)}")
    path = volumes[found.name] / found.path.lstrip("/") if found.is_volume else Path(found.path).expanduser()
    return Place(scheme="file", path=str(path.absolute()), field="output")


def parsed(content: bytes, output: str) -> Report:
    try:
        fields = json.loads(content)
        if isinstance(fields, dict) and fields.get("version", 1) != 1:
            raise NoReport(f"the report in {output} has format version {fields['version']}: upgrade qlorajob")
        return Report.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
        raise NoReport(f"{output} does not hold a report of qlorajob ({problem})") from None
    except (ValueError, RecursionError) as error:
        raise NoReport(f"the report in {output} is not JSON: {error}") from None


def _content(place: Place) -> bytes:
    if place.scheme != "file":
        return _from_a_bucket(place)
    path = Path(place.path)
    try:
        return (path / REPORT_FILE if path.is_dir() else path).read_bytes()
    except FileNotFoundError:
        problem = f"has no {REPORT_FILE}, so no training has finished there" if path.exists() else "does not exist"
        raise NoReport(f"{path} {problem}") from None
    except OSError as error:
        raise NoReport(f"cannot read {error.filename}: {error.strerror}") from error


def _from_a_bucket(place: Place) -> bytes:
    """Use the trainer's clients for the clouds, in a process of their own, as this package never imports them."""
    try:
        machine.require_packages([_BUCKET_PACKAGES[place.scheme]], "buckets")
    except machine.CannotRunHere as error:
        raise NoReport(str(error)) from None
    command = [sys.executable, "-m", "qlorajob_trainer.storage.fetch", REPORT_FILE]
    done = subprocess.run(command, input=place.model_dump_json().encode(), capture_output=True)
    if done.returncode:
        raise NoReport(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return done.stdout
