"""The operator's process: probes and metrics, the election, and then the work until it is told to stop."""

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
    pass


@dataclass(frozen=True)
class OperatorOptions:
    defaults: ClusterDefaults
    namespaces: Sequence[str]
    """Empty: all."""
    lease: tuple[str, str] | None
    address: tuple[str | None, int] | None


async def run(options: OperatorOptions) -> None:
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
    """The others are cancelled. Every write can be cut short and made again, so none needs to be waited for."""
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
    """A replica that stands by is ready too, or a rollout would never end."""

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
