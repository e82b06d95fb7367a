"""CPU time and peak memory of preparing many rows, many turns and long rows. Exits 1 if a target is missed."""

import concurrent.futures
import itertools
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_trainer.data import preparation
from qlorajob_trainer.data.encoder import Encoder
from tests.support import jobs, models

MOST_RATIO, MOST_GROWTH_MB, MOST_FOR_LONG_ROWS_MB = 12, 30, 200
UNLIMITED = 2**20


def tickets(count):
    return itertools.islice(itertools.cycle(jobs.TICKETS.read_text().splitlines()), count)


def chats(exchanges):
    turns = [turn for row in tickets(exchanges) for turn in json.loads(row)["messages"] if turn["role"] != "system"]
    return [json.dumps({"messages": turns})] * 10


def long_rows(count):
    return itertools.repeat(json.dumps({"text": "Your order has left. " * 9524}), count)


def prepare(rows, count, max_length):
    """As one JSON array, which is the hardest to read without holding it."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "rows.json")).open("w") as file:
            file.writelines(itertools.chain("[", (f"{',' * bool(at)}{row}" for at, row in enumerate(rows(count))), "]"))
        encoder, started = Encoder(models.tiny_tokenizer(), max_length), time.process_time()
        source = Place(scheme="file", path=str(path))
        preparation.prepare(source, Dataset(uri="file:///x"), encoder, Path(folder, "out"))
        return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 10**6


def main():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:

        def measure(name, rows, count, max_length=2048):
            seconds, megabytes = pool.submit(prepare, rows, count, max_length).result()
            print(f"{count:,} {name}, cut at {max_length:,} tokens: {seconds:.2f} s, {megabytes:.0f} MB")
            return seconds, megabytes

        (short, little), (long, much) = (measure("short chats", tickets, count) for count in (50_000, 500_000))
        (few, _), (many, _) = (
            measure("exchanges in each of 10 chats", chats, count, UNLIMITED) for count in (160, 1600)
        )
        heavy = max(measure("rows of 200 kB", long_rows, 100, length)[1] for length in (2048, UNLIMITED))
    is_linear = max(long / short, many / few) <= MOST_RATIO
    is_light = much - little <= MOST_GROWTH_MB and heavy - little <= MOST_FOR_LONG_ROWS_MB
    sys.exit(0 if is_linear and is_light else "A target was missed.")


if __name__ == "__main__":
    main()
