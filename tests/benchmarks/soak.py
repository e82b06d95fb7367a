"""Runs 50 two-pod jobs while the operator and the API server are killed at random, then checks that nothing was lost.

Usage: python -m tests.benchmarks.soak [RUNNING_CLUSTER]. SEED and KILLS in the environment change the run.
"""

import collections
import os
import random
import sys
import time

from tests.support import jobs
from tests.support.cluster import eventually, running_or_new
from tests.support.light_jobs import install_code

JOBS, AT_ONCE = 50, 12
KILLS = int(os.environ.get("KILLS", "50"))
LONGEST_SECONDS = 1800
SCRIPT = """
import ctypes, os, pathlib, sys, time
kind, rank = sys.argv[1], os.environ["RANK"]
ledger = pathlib.Path(os.environ["QLORAJOB_OUTPUT"])
ledger.mkdir(exist_ok=True)
is_first = not list(ledger.glob(f"{rank} *"))
(ledger / f"{rank} {os.environ['HOSTNAME']} {time.time()}").touch()
time.sleep(3)
if rank == "1" and kind == "raises":
    raise KeyError("answer")
if rank == "1" and kind == "crashes-once" and is_first:
    ctypes.string_at(0)
if rank == "0" and kind == "raises":
    time.sleep(600)
"""
# What each kind of job must end as, and after how many attempts.
KINDS = {"succeeds": (None, 1), "raises": ("UserCodeError", 1), "crashes-once": (None, 2)}


def statuses(cluster):
    return {job["metadata"]["name"]: job["status"] for job in cluster.get("qlj")["items"]}


def disturb(cluster, waiting, rng):
    """Returns the verdicts as they were first seen."""
    kills, verdicts = collections.Counter(), {}
    defaults, log_file = cluster.state / "defaults.yaml", cluster.state / "log/operator.log"
    defaults.write_text(cluster.get("configmap", "qlorajob", namespace="qlorajob")["data"]["defaults.yaml"])
    deadline = time.monotonic() + LONGEST_SECONDS
    while (len(verdicts) < JOBS or kills.total() < KILLS) and time.monotonic() < deadline:
        with log_file.open("w") as log, cluster.operator_process(f"--defaults={defaults}", stderr=log) as operator:
            seen = statuses(cluster)
            verdicts = {
                name: status for name, status in seen.items() if status.get("phase") in ("Succeeded", "Failed")
            } | verdicts
            # Paced, so that there is work under way at every kill.
            due = min(JOBS * (kills.total() + AT_ONCE) // KILLS - len(seen), AT_ONCE - len(seen) + len(verdicts))
            if batch := [waiting.pop() for _ in range(min(due, len(waiting)))]:
                cluster.apply(*batch)
            eventually(lambda: "authentication has finished" in log_file.read_text())  # killed at work, not at import
            time.sleep(rng.uniform(0.5, 4))
            if rng.random() < 0.15:
                cluster.restart_api_server()
                kills["API server"] += 1
                time.sleep(rng.uniform(2, 8))
            operator.kill()
            kills["operator"] += 1
    print(f"killed: {dict(kills)}")
    return verdicts


def faults_in(cluster, verdicts, ledger):
    final = statuses(cluster)
    yield from [f"only {len(final)} jobs were applied"] * (len(final) < JOBS)
    for name, status in final.items():
        reason, attempts = KINDS[name.rpartition("-")[0]]
        if (status.get("phase"), status.get("reason")) != ("Failed" if reason else "Succeeded", reason):
            yield f"{name} is {status.get('phase')} ({status.get('reason')})"
        if name in verdicts and verdicts[name] != status:
            yield f"{name}'s verdict changed"
        starts = [path.name.split()[1] for path in (ledger / name).glob("1 *")]
        if status.get("attempt") != attempts or len(starts) != attempts:
            yield f"{name} had {status.get('attempt')} attempts, whose second pods were {starts}"
    for child in cluster.get("configmaps,services,jobs,pods", "-l", "qlorajob.dev/job")["items"]:
        yield f"{child['kind']} {child['metadata']['name']} is left over"


def main():
    rng, started = random.Random(int(os.environ.get("SEED", "1"))), time.monotonic()
    with running_or_new(*sys.argv[1:]) as cluster:
        spec = install_code(cluster, SCRIPT) | {"ttlSecondsAfterFinished": 5, "failurePolicy": {"maxRetries": 1}}
        run = int(time.time())  # in the names, as an earlier run's children may still be there
        (ledger := cluster.volume / f"ledger-{run}").mkdir()
        ledger.chmod(0o777)
        kinds = {f"{kind}-{run}n{number}": kind for number, kind in enumerate(rng.choices(list(KINDS), k=JOBS))}
        waiting = [
            jobs.script_job(
                name, "pvc://demo/light/job.py", kind, output={"uri": f"pvc://demo/{ledger.name}/{name}"}, **spec
            )
            for name, kind in kinds.items()
        ]
        cluster.scale_operator(0)
        verdicts = disturb(cluster, waiting, rng)
        cluster.scale_operator(1)
        deadline = time.monotonic() + 120
        while (faults := list(faults_in(cluster, verdicts, ledger))) and time.monotonic() < deadline:
            time.sleep(3)
        print(f"{JOBS} jobs in {time.monotonic() - started:.0f} s: {len(faults)} faults", *faults, sep="\n")
        if not faults:
            cluster.kubectl("delete", "qlj", "--all")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
