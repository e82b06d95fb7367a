"""Prints one file of a bucket, for the SDK. The argument is its key, and standard input holds the place as JSON."""

import sys
from pathlib import Path

from qlorajob.api.plan import Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.bucket import BucketStore

if __name__ == "__main__":
    place, key = Place.model_validate_json(sys.stdin.buffer.read()), sys.argv[1]
    try:
        content = BucketStore(place, Path()).read(key)
    except Diagnosed as error:
        # The advice at its end is about a pod.
        sys.exit(" ".join(str(error).partition("; check spec.")[0].split()))
    if content is None:
        sys.exit(f"{place} has no {key}")
    sys.stdout.buffer.write(content)
