"""Connects a command to the same cluster that kubectl would use."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from kubernetes.aio import config

from qlorajob.cli.errors import UsageError
from qlorajob.controller.kube import ApiError, Kube

_PODS_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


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
                return await command(kube, self.namespace or self._default_namespace())
            finally:
                await kube.close()

        try:
            return asyncio.run(connected())
        except (config.ConfigException, aiohttp.ClientError, TimeoutError) as error:
            raise UsageError(f"cannot reach a cluster: {str(error) or 'it does not answer'}") from error
        except ApiError as error:
            advice = " (is the chart installed?)" if error.message.startswith("404 page") else ""
            raise UsageError(error.message.strip() + advice) from error

    def _default_namespace(self) -> str:
        with contextlib.suppress(config.ConfigException):
            contexts, current = config.list_kube_config_contexts(self.kubeconfig)
            chosen = next((context for context in contexts if context["name"] == self.context), current)
            return str(chosen["context"].get("namespace", "default"))
        return _PODS_OWN_NAMESPACE.read_text() if _PODS_OWN_NAMESPACE.exists() else "default"
