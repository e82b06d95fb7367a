"""Adds up a pod's resources as the scheduler and quotas do. An amount is a whole number of thousandths."""

import functools
from collections import Counter
from collections.abc import Mapping

import quantiphy

from qlorajob.doctor.judge.results import Object

ONE = 1000


@functools.lru_cache(maxsize=1024)
def _thousandths(quantity: str) -> int:
    # The API server also writes prefixes that a job's spec refuses, such as Pi.
    return round(float(quantiphy.Quantity(quantity, binary=True)) * ONE)


def parsed(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: _thousandths(quantity) for name, quantity in quantities.items()})


def of_pod(spec: Object, section: str = "requests") -> Counter[str]:
    """Return a pod's requests or limits: the most that its containers need at one time, and its overhead."""
    running, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers", ()):
        own = parsed(container.get("resources", {}).get(section, {}))
        peak |= running + own
        if container.get("restartPolicy") == "Always":  # a sidecar
            running += own
    for container in spec["containers"]:
        running += parsed(container.get("resources", {}).get(section, {}))
    whole_pod = parsed(spec.get("resources", {}).get(section, {}))
    return (running | peak | whole_pod) + parsed(spec.get("overhead", {}))


def shown(name: str, amount: int) -> str:
    """Write an amount of the resource `name` as a manifest would."""
    if any(word in name for word in ("memory", "storage", "hugepages")):
        mebibytes = amount / ONE / 2**20
        return f"{round(mebibytes / 1024, 1):g}Gi" if mebibytes >= 1024 else f"{mebibytes:.0f}Mi"
    return f"{amount / ONE:g}"
