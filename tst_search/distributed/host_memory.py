"""The RAM available to trials. psutil reports the host's, and ignores cgroup limits."""

from collections.abc import Iterator
from pathlib import Path

import psutil

# By controller name, which is empty in cgroup v2.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def get_available_memory(root: Path = Path("/")) -> int:
    """Return the available bytes: the host's, or the lowest cgroup limit minus this process's RSS.

    A cgroup's usage counter is not used, because it includes the page cache. `root` is the
    directory that contains `proc` and `sys`.
    """
    resident_bytes = psutil.Process().memory_info().rss
    return min(
        [
            psutil.virtual_memory().available,
            *(limit - resident_bytes for limit in _read_cgroup_limits(root)),
        ]
    )


def _read_cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this cgroup and its ancestors: Slurm limits the job, not the task."""
    cgroup_file = root / "proc/self/cgroup"
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group_path = Path(group.lstrip("/"))
            for directory in (group_path, *group_path.parents):
                path = root / "sys/fs/cgroup" / controller / directory / _LIMIT_FILES[controller]
                if path.exists() and (limit := path.read_text().strip()).isdigit():
                    yield int(limit)
