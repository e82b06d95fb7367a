"""Connects a command to the same cluster that kubectl would use."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp

from qlorajob.cli.errors import UsageError
from qlorajob.controller.kube import ApiError, Kube
from qlorajob.controller.kubeconfig import KubeconfigError


@dataclass(frozen=True)
class Cluster:
    """The cluster and namespace that the flags select. A flag that was not given is None."""

    namespace: str | None
    context: str | None
    kubeconfig: str | None

    def run(self, command: Callable[[Kube, str], Awaitable[int]]) -> int:
        """Call `command` with a connection and the namespace, and return its exit code."""

        async def connected() -> int:
            kube = await Kube.connect(self.kubeconfig, self.context)
            try:
                return await command(kube, self.namespace or kube.namespace)
            finally:
                await kube.close()

        try:
            return asyncio.run(connected())
        except (KubeconfigError, aiohttp.ClientError, TimeoutError) as error:
            raise UsageError(f"cannot reach a cluster: {str(error) or 'it does not answer'}") from error
        except ApiError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise UsageError("the cluster does not accept your credentials; sign in again") from error
            advice = " (is the chart installed?)" if error.message.startswith("404 page") else ""
            raise UsageError(error.message.strip() + advice) from error
