"""`qlorajob operator` sets up logging and runs the operator."""

import asyncio
import gc
import logging
from collections.abc import Sequence
from http import HTTPStatus

import aiohttp
from pythonjsonlogger.json import JsonFormatter

from qlorajob.cli.errors import UsageError
from qlorajob.cli.manifests import defaults_in
from qlorajob.controller import operator
from qlorajob.controller.kube import ApiError
from qlorajob.controller.kubeconfig import KubeconfigError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def main(
    defaults_file: str | None,
    health_port: int | None,
    health_host: str | None,
    namespaces: Sequence[str],
    lease: str | None,
    log_format: str,
) -> int:
    _set_up_logging(log_format)
    namespace, _, name = (lease or "").partition("/")
    if lease and not (namespace and name):
        raise UsageError(f"--lease takes NAMESPACE/NAME, not {lease}")
    options = operator.OperatorOptions(
        defaults=defaults_in(defaults_file),
        namespaces=namespaces,
        lease=(namespace, name) if lease else None,
        address=(health_host, health_port) if health_port else None,
    )
    # The cache is long-lived and has no cycles, yet at the default threshold the collector keeps walking it.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        asyncio.run(operator.run(options))
    except (KubeconfigError, aiohttp.ClientError) as error:
        raise UsageError(f"cannot reach a cluster: {error}") from error
    except ApiError as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise UsageError("the cluster does not accept the operator's credentials") from error
        raise UsageError(f"cannot list QLoraJobs; is the chart installed? {error}") from error
    except operator.LeaseLost:
        logging.error("The Lease could not be renewed. Stopping, so that another replica can take over")
        return 1
    return 0


def _set_up_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    if log_format == "json":
        handler.setFormatter(JsonFormatter(["levelname", "name", "message"], timestamp=True))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
