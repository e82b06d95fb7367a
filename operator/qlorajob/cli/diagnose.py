"""`qlorajob diagnose` names the root cause in saved logs."""

import gzip
import json
import sys
import zlib
from collections.abc import Iterator, Sequence

from qlorajob.cli import text
from qlorajob.cli.errors import UsageError
from qlorajob.cli.files import opened
from qlorajob.diagnosis import log, skim, transcoding, verdict
from qlorajob.diagnosis.pods import Pod


def main(log_files: Sequence[str], output_format: str) -> int:
    pods = [Pod(name, index, log=log.read(transcoding.to_utf8(_chunks(name)))) for index, name in enumerate(log_files)]
    found = verdict.diagnose_saved(pods)
    source = found.pod.name if found and found.pod else None
    failure = verdict.failure(found, verdict.JobFacts()).model_copy(update={"pod": None}) if found else None
    if output_format == "json":
        print(json.dumps({**(failure.to_wire() if failure else {"reason": None}), "source": source}, indent=2))
    else:
        print(text.failure(failure, source) if failure else "These logs show no failure.")
    return 0


def _chunks(name: str) -> Iterator[bytes]:
    """Yield a log in pieces, and unpack it if it is gzipped. A job that dies often leaves its archive unfinished."""
    with opened(name) as file:
        if not file.peek(1):
            print(f"qlorajob: {name} is empty", file=sys.stderr)
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        chunk = bytearray()
        try:
            while piece := stream.read1(skim.CHUNK_BYTES):  # `read` would lose what it had unpacked before an error
                if len(chunk) >= skim.CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
                chunk += piece
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            if not chunk:
                raise UsageError(f"cannot read {name}: {error}") from error
            print(f"qlorajob: {name} is cut off or damaged, so only its start is read ({error})", file=sys.stderr)
        yield bytes(chunk)
