"""How many threads a call uses by default."""

import math
import os
from pathlib import Path


def available_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The cores that this process may run on, and that its containers' quotas pay for."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree with no controller's name. A limit may be set at any level.
        files = ("cpu.max",) if not controllers else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in (Path(path), *Path(path).parents):
            folder = cgroups / controllers / group.relative_to("/")
            if all((folder / name).exists() for name in files):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota not in ("max", "-1"):
                    cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores
