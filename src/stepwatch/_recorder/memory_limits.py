"""How much of the host's memory a job may use, and whether the kernel has killed for it."""

from __future__ import annotations

import contextlib
import os
import sys

from stepwatch._recorder import usage


def of_host() -> tuple[int | None, str | None]:
    """Returns the tightest limit in bytes, and what sets it."""
    limits: list[tuple[int, str]] = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append((os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "the machine"))
    for folder in usage.control_groups("memory"):
        found = usage.words(f"{folder}/memory.max") + usage.words(f"{folder}/memory.limit_in_bytes")
        limits += [(int(word), "the control group") for word in found if word.isdecimal()]
    limits += [(mebibytes << 20, "Slurm") for mebibytes in _of_slurm() if mebibytes]
    if pages := usage.words("/proc/self/statm"):
        import resource

        # These limit what is mapped, and much of that is never resident.
        for kind, mapped in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
            if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                unused = (int(mapped) - int(pages[1])) * resource.getpagesize()
                limits.append((most - unused, "a resource limit"))
    return min(limits, key=lambda one: one[0], default=(None, None))


def _of_slurm() -> list[int]:
    names = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")
    node, each, cores = (int(w) if (w := os.environ.get(n, "")).isdecimal() else 0 for n in names)
    return [node, each * cores]


def of_shared_memory() -> int | None:
    """Returns the size of /dev/shm, through which a loader's workers hand their batches over."""
    with contextlib.suppress(AttributeError, OSError):
        found = os.statvfs("/dev/shm")
        return found.f_blocks * found.f_frsize
    return None


def kills() -> int | None:
    """Returns how many processes of this control group the kernel has killed for lack of memory."""
    for folder in reversed(usage.control_groups("memory")):
        found = usage.words(f"{folder}/memory.events") + usage.words(f"{folder}/memory.oom_control")
        if "oom_kill" in found:
            return int(found[found.index("oom_kill") + 1])
    return None


def trimmed_resident_bytes() -> int:
    """Returns the process's memory once malloc has given back what is free. For trials only."""
    import ctypes

    import psutil

    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
    return int(psutil.Process().memory_info().rss)
