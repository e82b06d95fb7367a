"""On the embedded cluster, what 50 running pods cost the API server, and whether a verdict among them is prompt.

Usage: python -m tests.benchmarks.operator_rates [RUNNING_CLUSTER]. Exits 1 if a target is missed.
"""

import sys
import time

from tests.support import jobs
from tests.support.cluster import eventually, running_or_new
from tests.support.light_jobs import install_code

JOBS, SECONDS = 25, 30
MOST_PER_JOB_AND_SECOND, VERDICT_SECONDS = 0.4, 10
SCRIPT = """
import itertools, os, sys, time
from qlorajob_supervisor.protocol import channel, records
for step in itertools.count(1):
    channel.send(records.ProgressRecord(step=step))
    if os.environ["RANK"] == "1" and os.path.exists(sys.argv[1]):
        raise KeyError("answer")
    time.sleep(1)
"""


def main():
    with running_or_new(*sys.argv[1:]) as cluster:
        spec, names = install_code(cluster, SCRIPT), [f"busy-{number}" for number in range(JOBS)]
        cluster.apply(
            *(jobs.script_job(name, "pvc://demo/light/job.py", f"/mnt/pvc/demo/{name}", **spec) for name in names)
        )
        eventually(lambda: all("progress" in job["status"] for job in cluster.get("qlj")["items"]), seconds=600)
        before, started = cluster.requests_served(), time.monotonic()
        time.sleep(SECONDS)
        served, seconds = cluster.requests_served() - before, time.monotonic() - started
        rates = {
            "log reads": sum(count for key, count in served.items() if key[2] == "log") / seconds / JOBS,
            "status writes": served["PUT", "qlorajobs", "status"] / seconds / JOBS,
        }
        waits = []
        for name in names[:3]:
            (cluster.volume / name).touch()
            started = time.monotonic()
            cluster.kubectl("wait", "--for=condition=Failed", f"qlj/{name}", "--timeout=120s")
            waits.append(time.monotonic() - started)
            (cluster.volume / name).unlink()
        cluster.kubectl("delete", "qlj", "--all", "--cascade=foreground")
    for what, rate in rates.items():
        print(f"{what}: {rate:.2f} a second for each job (at most {MOST_PER_JOB_AND_SECOND})")
    print(f"a verdict after at worst {max(waits):.1f} s (at most {VERDICT_SECONDS})")
    met = all(0 < rate <= MOST_PER_JOB_AND_SECOND for rate in rates.values()) and max(waits) <= VERDICT_SECONDS
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
