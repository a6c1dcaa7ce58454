"""How many cores this process may really use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The smallest of the CPU affinity and the quotas of the process's cgroup and its ancestors,
    rounded down; at least 1."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    groups = _groups(membership)
    version_2 = list(_quotas(cgroups, groups.get("", ""), "cpu.max"))
    version_1 = _quotas(
        cgroups / "cpu", groups.get("cpu", ""), "cpu.cfs_quota_us", "cpu.cfs_period_us"
    )
    limits = [
        int(quota) // int(period) for quota, period in version_2 or version_1 if quota.isdecimal()
    ]
    return max(1, min([cores or 1, *limits]))


def _groups(membership: Path) -> dict[str, str]:
    """The process's cgroup for each controller. Version 2 has one, under the empty name."""
    groups = {}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups.update(dict.fromkeys(controllers.split(","), group))
    return groups


def _quotas(mount: Path, group: str, *files: str) -> Iterator[list[str]]:
    """The quota and period of a cgroup and of each ancestor. A container may see only its own
    cgroup, as the root of the mount, so levels that are absent are skipped."""
    relative = Path(group.lstrip("/"))
    for level in (relative, *relative.parents):
        with suppress(OSError):
            yield " ".join((mount / level / file).read_text() for file in files).split()
