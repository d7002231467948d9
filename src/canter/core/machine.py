"""How many cores and how much memory this process may really use, containers included."""

import contextlib
import math
import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = CGROUP) -> int:
    """The smaller of the CPU affinity and the container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    version_one = _numbers(cgroup / "cpu/cpu.cfs_quota_us") + _numbers(cgroup / "cpu/cpu.cfs_period_us")
    for quota in (_numbers(cgroup / "cpu.max"), version_one):
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_memory(cgroup: Path = CGROUP) -> int:
    """The smaller of the machine's memory and the container's limit, in bytes."""
    limits = _numbers(cgroup / "memory.max") + _numbers(cgroup / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limits])


def _numbers(path: Path) -> list[int]:
    """The limits in a cgroup file; "max", "-1" and a missing file all mean that there is none."""
    with contextlib.suppress(OSError):
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    return []
