"""Judges whether the namespace's quotas have room for all of a job's pods. A dry run tries only one."""

from collections import Counter
from collections.abc import Iterator

from qlorajob.doctor.judge import amounts, selectors
from qlorajob.doctor.judge.results import Check, CheckResult, Listing, Object, Refusal, counted

QUOTA = Check("quota")
_FIX = "Ask for less in spec.pod.resources or spec.distributed, wait for other work to end, or have the quota raised."


def quotas(listed: Listing, pod: Object, pods: int, min_pods: int) -> Iterator[CheckResult]:
    """Judge each quota that applies to `pod`, which is a pod's spec."""
    if isinstance(listed, Refusal):
        yield QUOTA.refused("list the namespace's quotas", listed)
        return
    applying = [quota for quota in listed if _applies(quota["spec"], pod)]
    if not applying:
        yield QUOTA.passed("No quota limits the job's pods.")
    for quota in applying:
        yield _room_in(quota, _usage(pod), pods, min_pods)


def _room_in(quota: Object, usage: Counter[str], pods: int, min_pods: int) -> CheckResult:
    name = quota["metadata"]["name"]
    hard, used = amounts.parsed(quota["spec"].get("hard", {})), amounts.parsed(quota.get("status", {}).get("used", {}))
    room = {key: max(0, hard[key] - used[key]) // usage[key] for key in hard if usage[key]}
    short = [
        f"{key} needs {amounts.shown(key, pods * usage[key])}, and "
        f"{amounts.shown(key, max(0, hard[key] - used[key]))} of {amounts.shown(key, hard[key])} is free"
        for key in sorted(room)
        if room[key] < pods
    ]
    if not short:
        return QUOTA.passed(f"The quota {name} has room for {counted(pods, 'pod')}.")
    fitting = min(room.values())
    message = f"The quota {name} has room for {fitting} of {counted(pods, 'pod')}: {'; '.join(short)}."
    if fitting >= min_pods:
        return QUOTA.warning(f"{message} That is enough for minPods.", _FIX)
    return QUOTA.failed(message, _FIX)


def _usage(pod: Object) -> Counter[str]:
    """Return what one pod takes, under every key that a quota may have for it."""
    usage = Counter({"pods": amounts.ONE, "count/pods": amounts.ONE})
    for name, amount in amounts.of_pod(pod).items():
        usage[f"requests.{name}"] = amount
        if "/" not in name:
            usage[name] = amount
    for name, amount in amounts.of_pod(pod, "limits").items():
        if "/" not in name:  # a device counts only as a request
            usage[f"limits.{name}"] = amount
    return usage


def _applies(quota: Object, pod: Object) -> bool:
    # A job's pod has no deadline of its own, and always has requests.
    scopes = {"NotTerminating": "", "NotBestEffort": ""}
    scopes |= {"PriorityClass": pod["priorityClassName"]} if pod.get("priorityClassName") else {}
    required = [{"scopeName": scope, "operator": "Exists"} for scope in quota.get("scopes", ())]
    required += quota.get("scopeSelector", {}).get("matchExpressions", [])
    return all(selectors.holds(each | {"key": each["scopeName"]}, scopes) for each in required)
