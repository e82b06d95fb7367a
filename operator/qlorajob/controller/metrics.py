"""Exports Prometheus metrics. Only the gauges of running jobs carry a job's name, and their number is capped."""

import collections
from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily

from qlorajob.api.status import Attempt, Phase, Status
from qlorajob.controller.cache import Cache
from qlorajob.diagnosis.catalogue import causes
from qlorajob.lifecycle.retries import saved_steps

MOST_JOBS_BY_NAME = 200
_PROGRESS = {
    "step": ("qlorajob_job_step", "Optimizer steps made"),
    "totalSteps": ("qlorajob_job_total_steps", "Steps in all"),
    "loss": ("qlorajob_job_loss", "The last step's loss"),
    "evalLoss": ("qlorajob_job_eval_loss", "The latest loss on the held-out rows"),
    "bestEvalLoss": ("qlorajob_job_best_eval_loss", "The lowest loss on the held-out rows"),
    "rewardAccuracy": ("qlorajob_job_reward_accuracy", "The share of the last step's examples that are ranked right"),
    "rewardMargin": ("qlorajob_job_reward_margin", "The last step's mean margin of better over worse answers"),
    "tokensPerSecond": ("qlorajob_job_tokens_per_second", "Over all ranks, without padding"),
}


class Metrics:
    """The operator's metrics. It is also the collector that computes the gauges from the cache."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.leading = prometheus.Gauge("qlorajob_leader", "Whether this replica does the work", registry=registry)
        self.reconcile_seconds = prometheus.Histogram(
            "qlorajob_reconcile_seconds", "One look at a job", registry=registry
        )
        self.reconcile_errors = prometheus.Counter("qlorajob_reconcile_errors", "Looks that raised", registry=registry)
        self._failures = prometheus.Counter(
            "qlorajob_failures",
            "Failed attempts, and whether the job ended with it",
            ["reason", "final"],
            registry=registry,
        )
        self._gpu_seconds = prometheus.Counter(
            "qlorajob_gpu_seconds", "Of ended attempts, by whether their work was kept", ["outcome"], registry=registry
        )
        # Each series starts at 0, because increase() would otherwise miss its first increment.
        for reason in causes():
            for final in ("true", "false"):
                self._failures.labels(reason, final)
        for outcome in ("useful", "lost"):
            self._gpu_seconds.labels(outcome)
        registry.register(self)

    def count(self, before: Status, after: Status) -> None:
        """Count the failure and the GPU time of an attempt whose pods stopped with this change of status."""
        last = after.attempts[-1] if after.attempts else None
        ended = last if last and last.end_time and before.attempts and not before.attempts[-1].end_time else None
        if failure := (after.failure if not before.failure else None) or (ended.failure if ended else None):
            self._failures.labels(failure.reason, str(after.finished).lower()).inc()
        # The active time grows whenever the pods stop, which under Kueue they can do several times in one attempt.
        if last and last.running_time and (active := (after.active_seconds or 0) - (before.active_seconds or 0)):
            running = max(0, active - (last.running_time - last.start_time).total_seconds())
            spent = (last.pods or 0) * (last.gpus_per_pod or 0) * running
            kept = 1 if after.phase is Phase.SUCCEEDED else _share_kept(last)
            self._gpu_seconds.labels("useful").inc(spent * kept)
            self._gpu_seconds.labels("lost").inc(spent * (1 - kept))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the number of jobs in each phase and the progress of the running ones."""
        jobs = list(self._cache.jobs.values())
        phases = collections.Counter(job.get("status", {}).get("phase", Phase.PENDING) for job in jobs)
        by_phase = GaugeMetricFamily("qlorajob_jobs", "Jobs by phase", labels=["phase"])
        for phase in Phase:
            by_phase.add_metric([phase], phases[phase])
        yield by_phase
        running = [job for job in jobs if job.get("status", {}).get("phase") == Phase.RUNNING][:MOST_JOBS_BY_NAME]
        for field, (name, meaning) in _PROGRESS.items():
            gauge = GaugeMetricFamily(name, meaning, labels=["job_namespace", "job_name"])
            for job in running:
                if (value := job["status"].get("progress", {}).get(field)) is not None:
                    gauge.add_metric([job["metadata"]["namespace"], job["metadata"]["name"]], value)
            yield gauge
        meaning = "A slow rank's compute time for each token, over the others' median"
        labels = ["job_namespace", "job_name", "rank", "job_node"]
        stragglers = GaugeMetricFamily("qlorajob_job_straggler_slowdown", meaning, labels=labels)
        for job in running:
            if slow := job["status"].get("straggler"):
                place = [job["metadata"]["namespace"], job["metadata"]["name"], str(slow["rank"]), slow.get("node", "")]
                stragglers.add_metric(place, slow["slowdown"])
        yield stragglers


def _share_kept(attempt: Attempt) -> float:
    """Return the share of the attempt's steps that a checkpoint has kept."""
    made = (attempt.last_step or 0) - (attempt.from_step or 0)
    return min(1, saved_steps(attempt) / made) if made > 0 else 0
