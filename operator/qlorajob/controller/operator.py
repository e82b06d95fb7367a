"""Runs the operator. It serves health and metrics, wins the election, and works until it is told to stop."""

import asyncio
import contextlib
import signal
import socket
import uuid
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import dataclass

import prometheus_client
from aiohttp import web

from qlorajob.api import names
from qlorajob.api.defaults import ClusterDefaults
from qlorajob.controller.cache import Cache
from qlorajob.controller.election import LeaderElection
from qlorajob.controller.kube import Kube
from qlorajob.controller.metrics import Metrics
from qlorajob.controller.queue import WorkQueue
from qlorajob.controller.reconciler import Reconciler
from qlorajob.controller.watches import Watches

WORKERS = 16


class LeaseLost(Exception):
    """This replica could not renew its Lease and must stop."""


@dataclass(frozen=True)
class OperatorOptions:
    """The operator's settings from the command line."""

    defaults: ClusterDefaults
    namespaces: Sequence[str]
    """The namespaces to watch. An empty list means all of them."""
    lease: tuple[str, str] | None
    """The namespace and the name of the Lease, if replicas elect a leader."""
    address: tuple[str | None, int] | None
    """The host and the port on which to serve health and metrics."""


async def run(options: OperatorOptions) -> None:
    """Run the operator until it gets SIGTERM or SIGINT, or loses its Lease."""
    stop, cache = asyncio.Event(), Cache()
    for number in (signal.SIGTERM, signal.SIGINT):  # kopf takes them over once it runs
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    metrics = Metrics(cache)
    async with contextlib.AsyncExitStack() as stack:
        kube = await Kube.connect()
        stack.push_async_callback(kube.close)
        for namespace in options.namespaces or [""]:
            await kube.uids(names.KIND, namespace)  # without the CRD, kopf would watch nothing and look healthy
        if options.address:
            await stack.enter_async_context(_serving(metrics, *options.address))
        duties: list[Awaitable[None]] = []
        if options.lease:
            election = LeaderElection(kube, *options.lease, f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}")
            stack.push_async_callback(election.resign)
            await _first_of(election.win(), stop.wait())
            if stop.is_set():
                return
            duties.append(_fail_once_lost(election))
        metrics.leading.set(1)
        queue = WorkQueue(Reconciler(kube, options.defaults, cache, metrics).reconcile)
        watches = Watches(kube, cache, queue, options.namespaces)
        await _first_of(_work(watches, queue), watches.audit(), *duties, watches.watch(stop))


async def _work(watches: Watches, queue: WorkQueue) -> None:
    await watches.until_filled()
    await queue.serve(WORKERS)


async def _fail_once_lost(election: LeaderElection) -> None:
    await election.until_lost()
    raise LeaseLost


async def _first_of(*duties: Awaitable[object]) -> None:
    """Run the duties until one ends, and cancel the others. Every write can be repeated, so none is waited for."""
    tasks = [asyncio.ensure_future(duty) for duty in duties]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    for task in done:
        if not task.cancelled():
            task.result()


@contextlib.asynccontextmanager
async def _serving(metrics: Metrics, host: str | None, port: int) -> AsyncIterator[None]:
    """Serve /healthz and /metrics. A replica on standby reports healthy too, or a rollout would never finish."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def exposition(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(metrics.registry), headers=headers)

    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/metrics", exposition)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
    try:
        yield
    finally:
        await runner.cleanup()
