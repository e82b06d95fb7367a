"""Lets synchronous code call the API server, whose client is asynchronous."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp

from qlorajob.client.errors import ClientError, ClusterUnreachable
from qlorajob.controller.kube import ApiError, Kube
from qlorajob.controller.kubeconfig import KubeconfigError

_T = TypeVar("_T")


class ClusterSession:
    """A connection with an event loop in a thread of its own, since a notebook's thread already runs one."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="qlorajob-client", daemon=True)
        self._thread.start()
        try:
            self.kube = self.call(Kube.connect(kubeconfig, context))
        except BaseException:
            self._stop(None)
            raise

    def call(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Return the result of `work`. Ctrl-C cancels it."""
        if not self._thread.is_alive():
            work.close()
            raise ClientError("the client is closed")
        result = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            with translating_errors():
                return result.result()
        finally:
            result.cancel()

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Have the loop call a function, unless it is closed. It does not wait, so it is safe in any thread."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def close(self) -> None:
        self._stop(self.kube)

    def _serve(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_forever()

    def _stop(self, kube: Kube | None) -> None:
        async def stop() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                if not task.cancelling():  # a second cancellation would interrupt its cleaning up
                    task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            if kube:
                await kube.close()
            self._loop.stop()

        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(stop(), self._loop)
            if threading.current_thread() is not self._thread:  # the garbage collector may call from any thread
                self._thread.join()


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    """Turn the errors of connections and of the API server into the SDK's."""
    try:
        yield
    except (KubeconfigError, aiohttp.ClientError, TimeoutError) as error:
        kind = ClusterUnreachable if isinstance(error, aiohttp.ClientError | TimeoutError) else ClientError
        raise kind(f"cannot reach a cluster: {str(error) or 'it does not answer'}") from error
    except ApiError as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise ClientError("the cluster does not accept your credentials; sign in again") from error
        kind = ClusterUnreachable if error.status >= HTTPStatus.TOO_MANY_REQUESTS else ClientError
        advice = " (is the chart installed?)" if error.message.startswith("404 page") else ""
        raise kind(error.message.strip() + advice) from error
