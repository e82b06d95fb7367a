"""Asks this process's cgroup whether the kernel has killed one of its processes for lack of memory."""

from __future__ import annotations

import contextlib
import re
import time
from pathlib import Path

_COUNT = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)
# An older kill, which the job has survived, does not explain a death.
_RECENT_SECONDS = 60


class OomWatch:
    """Follows the cgroup's count of OOM kills."""

    def __init__(self, memberships: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> None:
        self._file = next((file for file in _candidates(memberships, mount) if _count_in(file) is not None), None)
        self._count = _count_in(self._file) if self._file else None
        self._killed_at = float("-inf")

    def killed_recently(self) -> bool | None:
        """Return None if the cgroup does not say. Call it regularly, since a kill is dated by when it is first seen."""
        count = _count_in(self._file) if self._file else None
        if count is None:
            return None
        if count != self._count:
            self._count, self._killed_at = count, time.monotonic()
        return time.monotonic() - self._killed_at < _RECENT_SECONDS


def _candidates(memberships: Path, mount: Path) -> list[Path]:
    """Return where the count may be, under cgroup v1 or v2. In a container, the mount may be the cgroup itself."""
    files = []
    with contextlib.suppress(OSError):
        for line in memberships.read_text(encoding="utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            if "memory" in controllers.split(","):
                files += [mount / "memory" / folder / "memory.oom_control" for folder in (path.lstrip("/"), "")]
            elif not controllers:
                names = ("memory.events.local", "memory.events")  # the second also counts the cgroups below
                files += [mount / folder / name for folder in (path.lstrip("/"), "") for name in names]
    return files


def _count_in(file: Path) -> int | None:
    try:
        found = _COUNT.search(file.read_text(encoding="utf-8"))
    except OSError:
        return None
    return int(found[1]) if found else None
