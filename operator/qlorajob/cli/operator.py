import asyncio
import gc
import logging
from argparse import Namespace

import aiohttp
from kubernetes.aio.config import ConfigException
from pythonjsonlogger.json import JsonFormatter

from qlorajob.cli.errors import UsageError
from qlorajob.cli.manifests import defaults_in
from qlorajob.controller import operator
from qlorajob.controller.kube import ApiError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def main(arguments: Namespace) -> int:
    _set_up_logging(arguments.log_format)
    namespace, _, name = (arguments.lease or "").partition("/")
    if arguments.lease and not (namespace and name):
        raise UsageError(f"--lease takes NAMESPACE/NAME, not {arguments.lease}")
    options = operator.OperatorOptions(
        defaults=defaults_in(arguments.defaults),
        namespaces=arguments.namespace,
        lease=(namespace, name) if arguments.lease else None,
        address=(arguments.health_host, arguments.health_port) if arguments.health_port else None,
    )
    # The cache is long-lived and has no cycles, yet at the default threshold the collector keeps walking it.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        asyncio.run(operator.run(options))
    except (ConfigException, aiohttp.ClientConnectorError) as error:
        raise UsageError(f"cannot reach a cluster: {error}") from error
    except ApiError as error:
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
