"""On a real API server, how long many jobs wait for their Jobs, beside a bare client that makes the same writes.

Each run has a control plane of its own, whose controller manager and scheduler are stopped: on a small host they
would take the cores, and pods are not what is measured. Exits 1 if a target is missed.
"""

import asyncio
import contextlib
import datetime
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.status import Status
from qlorajob.controller import effects
from qlorajob.controller.kube import Kube
from qlorajob.controller.operator import WORKERS
from qlorajob.lifecycle import events, launching
from qlorajob.lifecycle.decide import decide
from qlorajob.lifecycle.model import Observed
from qlorajob.planning.validation import validate
from tests.support.cluster import control_plane, eventually
from tests.support.jobs import manifest

MOST_RATIO, MOST_MB, IDLE_SECONDS = 1.5, 250, 15
REPEATS = 3
WRITES_FOR_EACH_JOB = 5  # its status, an event, a ConfigMap, a Service and a Job


async def each(items, work):
    remaining = iter(items)

    async def worker():
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(WORKERS)))


@contextlib.contextmanager
def watching_jobs(cluster, count):
    """Yields a function that waits until all exist. Both clients are timed by it, and share the cores with it."""
    watch = [cluster.state / "run", "kubectl", "get", "jobs", "--watch", "--no-headers"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE) as watcher:

        def wait_for_all():
            assert all(watcher.stdout.readline() for _ in range(count)), "The watch ended early."

        try:
            yield wait_for_all
        finally:
            watcher.kill()


async def bare_client(cluster, count):
    """Under the operator's account, with everything worked out before its clock starts."""
    kube, now, writes = await Kube.connect(str(cluster.operator_kubeconfig())), datetime.datetime.now(datetime.UTC), []
    for job in cluster.get("qlj")["items"]:
        status = decide(job, Status(), Observed(), ClusterDefaults(), now).status
        children = launching.cluster_objects(validate(job, status), 1, ClusterDefaults())
        writes.append((job, status.to_wire(), next(events.between(Status(), status)), children))

    async def write(item):
        job, status, event, children = item
        await effects.record_event(kube, await kube.replace_status(job, status), event, now)
        await effects.create_all(kube, children)

    with watching_jobs(cluster, count) as wait_for_all:
        started = time.monotonic()
        await asyncio.gather(each(writes, write), asyncio.to_thread(wait_for_all))
        seconds = time.monotonic() - started
    await kube.close()
    return {"seconds": seconds}


def writes_served(cluster):
    ours = ("qlorajobs", "jobs", "events", "configmaps", "services")
    return sum(
        n for key, n in cluster.requests_served().items() if key[0] in ("POST", "PUT", "PATCH") and key[1] in ours
    )


async def operator(cluster, count):
    """Its clock starts once it has been imported and has logged in."""
    before = writes_served(cluster)
    with (cluster.state / "log/operator.log").open("w+") as log, cluster.operator_process(stderr=log) as process:
        with watching_jobs(cluster, count) as wait_for_all:
            while "authentication has finished" not in Path(log.name).read_text():
                time.sleep(0.02)
            started, cpu_before = time.monotonic(), sum(psutil.Process(process.pid).cpu_times()[:2])
            wait_for_all()
            figures = {"seconds": time.monotonic() - started}
        figures["CPU seconds"] = sum(psutil.Process(process.pid).cpu_times()[:2]) - cpu_before
        time.sleep(IDLE_SECONDS)
        figures["extra writes"] = writes_served(cluster) - before - WRITES_FOR_EACH_JOB * count
        peak = next(line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if "VmHWM" in line)
        return figures | {"MB": int(peak.split()[1]) * 1024 / 10**6}


def accepts_children(cluster):
    """For up to 30 seconds after a CRD is installed, the API server refuses an owner of that kind."""
    child = launching.cluster_objects(validate(cluster.get("qlj", "job-0")), 1, ClusterDefaults())[0]
    trial = ["create", "--dry-run=server", "-f", "-", "--kubeconfig", cluster.operator_kubeconfig()]
    return cluster.kubectl(*trial, stdin=json.dumps(child), check=False).returncode == 0


async def measure(client, count):
    with tempfile.TemporaryDirectory() as folder, control_plane(Path(folder)) as cluster:
        for name in ("controller-manager", "scheduler"):
            os.kill(int((cluster.state / f"{name}.pid").read_text()), signal.SIGSTOP)
        kube = await Kube.connect(str(cluster.state / "admin.conf"))
        await each(
            range(count), lambda n: kube.create(manifest() | {"metadata": {"name": f"job-{n}", "namespace": "default"}})
        )
        await kube.close()
        eventually(lambda: accepts_children(cluster))
        figures = await client(cluster, count)
    print(
        f"{client.__name__}, {count} jobs:",
        ", ".join(f"{value:.1f} {name}" for name, value in figures.items()),
        flush=True,
    )
    return figures


async def main():
    runs = {(operator, 100): [], (bare_client, 1000): [], (operator, 1000): []}
    for _ in range(REPEATS):
        for run, found in runs.items():
            found.append(await measure(*run))
    few, bare, many = (
        {name: statistics.median(each[name] for each in found) for name in found[0]} for found in runs.values()
    )
    ratio, growth = many["seconds"] / bare["seconds"], many["CPU seconds"] / few["CPU seconds"]
    print(f"By the medians: {ratio:.2f} times the bare client; ten times the jobs take {growth:.1f} times the CPU")
    wrote_more = any(each["extra writes"] for each in runs[operator, 1000])
    sys.exit(
        0
        if ratio <= MOST_RATIO and many["MB"] <= MOST_MB and not wrote_more and growth <= 12
        else "A target was missed."
    )


if __name__ == "__main__":
    asyncio.run(main())
