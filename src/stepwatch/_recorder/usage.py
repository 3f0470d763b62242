"""What the process uses of its machine, and how many cores it may use.

On Linux it does without psutil: importing that would cost the job's time.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time

from stepwatch._recorder.hot import core
from stepwatch._runfile import cluster, ops

_CONTROL_GROUPS = "/sys/fs/cgroup"
_OWN_GROUPS = "/proc/self/cgroup"

latest: dict[int, int] = {}  # by op


def record() -> None:
    now = core.now()
    core.put(now, ops.CPU_TIME, 0, _cpu_ms())
    for op, value in (_from_proc() if sys.platform == "linux" else _from_psutil()).items():
        core.put(now, op, 0, value)
        latest[op] = value


def _cpu_ms() -> int:
    return time.process_time_ns() // 1_000_000


def batch_made(began: int, cpu_ns: int) -> None:
    now = core.now()
    core.put(now, ops.LOADED, min((now - began) // 1000, 0xFFFFFFFF), cpu_ns // 1000)


def words(path: str) -> list[str]:
    """Empty where there is no such file."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 16384).decode("ascii", "replace").split()
        finally:
            os.close(descriptor)
    except OSError:
        return []


def _from_proc() -> dict[int, int]:
    found = {}
    status = words("/proc/self/status")
    for op, name in ((ops.MEMORY, "VmRSS:"), (ops.MEMORY_PEAK, "VmHWM:")):
        if name in status:
            found[op] = int(status[status.index(name) + 1]) >> 10
    if "read_bytes:" in (counters := words("/proc/self/io")):
        found[ops.DISK_READ] = int(counters[counters.index("read_bytes:") + 1]) >> 10
    if times := words("/proc/self/schedstat"):
        found[ops.RUN_DELAY] = int(times[1]) // 1_000_000
    return found


def _from_psutil() -> dict[int, int]:
    found = {}
    with contextlib.suppress(Exception):  # not every system has every counter
        import psutil

        process = psutil.Process()
        found[ops.MEMORY] = process.memory_info().rss >> 20
        found[ops.DISK_READ] = process.io_counters().read_bytes >> 10
    return found


def cores() -> float:
    """This process's share: within its affinity and its container's limit, split among ranks.

    A rank that is pinned has its share already, so what is split is the launcher's cores.
    """
    allowed = _affinity(0)
    sharing, of_launcher = cluster.ranks_on_this_host(), cluster.cores_of_this_host()
    if "LOCAL_WORLD_SIZE" in os.environ:  # then the parent is the launcher
        of_launcher = max(allowed, _affinity(os.getppid()))
    return min(float(allowed), min([float(of_launcher), *_container_limits()]) / sharing)


def _affinity(pid: int) -> int:
    with contextlib.suppress(AttributeError, OSError):
        return len(os.sched_getaffinity(pid))
    return os.cpu_count() or 1


def control_groups(controller: str) -> list[str]:
    """Returns the folders of this process's groups and of those above, whose limits hold too."""
    folders = []
    for line in words(_OWN_GROUPS):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            parts = group.strip("/").split("/")
            above = (parts[:depth] for depth in range(len(parts) + 1))
            folders += [os.path.join(_CONTROL_GROUPS, controllers, *one) for one in above]
    return folders


def _container_limits() -> list[float]:
    limits = []
    for folder in control_groups("cpu"):
        limit = words(f"{folder}/cpu.max") or [
            *words(f"{folder}/cpu.cfs_quota_us"),
            *words(f"{folder}/cpu.cfs_period_us"),
        ]
        if len(limit) == 2 and all(word.isdecimal() and int(word) for word in limit):
            limits.append(int(limit[0]) / int(limit[1]))
    return limits
