"""The memory available under cgroup v1 and v2 limits, read from a fake /proc and /sys."""

from types import SimpleNamespace

import psutil
import pytest

from tst_search.distributed.host_memory import get_available_memory

GB = 10**9
HOST_AVAILABLE_BYTES, RESIDENT_BYTES, LIMIT_BYTES = 50 * GB, 1 * GB, 8 * GB
V1_CGROUPS = "5:cpu:/other\n4:memory:/job/task\n0::/\n"
V2_CGROUPS = "0::/job/task\n"
V1_FILE = "memory.limit_in_bytes"


@pytest.fixture(autouse=True)
def fix_memory_usage(monkeypatch):
    """Replace psutil's readings, which vary, so that the expected values are exact."""
    host_memory = SimpleNamespace(available=HOST_AVAILABLE_BYTES, total=64 * GB)
    process_memory = SimpleNamespace(rss=RESIDENT_BYTES, vms=3 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host_memory)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: process_memory)


def write_cgroup_files(root, cgroups, limits):
    contents = {f"sys/fs/cgroup/{name}": f"{limit}\n" for name, limit in limits.items()}
    for name, text in (contents | {"proc/self/cgroup": cgroups}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("cgroups", "limits"),
    [
        ("0::/\n", {"memory.max": LIMIT_BYTES}),
        (V2_CGROUPS, {"job/memory.max": LIMIT_BYTES, "job/task/memory.max": "max"}),
        (V2_CGROUPS, {"job/memory.max": LIMIT_BYTES, "job/task/memory.max": 2 * LIMIT_BYTES}),
        (V2_CGROUPS, {"job/memory.max": 2 * LIMIT_BYTES, "job/task/memory.max": LIMIT_BYTES}),
        # The usage counter includes the page cache, and must be ignored.
        (V2_CGROUPS, {"job/memory.max": LIMIT_BYTES, "job/memory.current": 7 * GB}),
        (V1_CGROUPS, {f"memory/{V1_FILE}": LIMIT_BYTES}),  # a container sees only its own cgroup
        (V1_CGROUPS, {f"memory/{V1_FILE}": 2**63, f"memory/job/task/{V1_FILE}": LIMIT_BYTES}),
    ],
)
def test_available_memory_is_lowest_limit_minus_resident_size(cgroups, limits, tmp_path):
    write_cgroup_files(tmp_path, cgroups, limits)
    assert get_available_memory(tmp_path) == LIMIT_BYTES - RESIDENT_BYTES


@pytest.mark.parametrize(
    ("cgroups", "limits"),
    [
        (V2_CGROUPS, {"other/memory.max": LIMIT_BYTES}),
        (V2_CGROUPS, {"job/task/child/memory.max": LIMIT_BYTES}),
        (V2_CGROUPS, {"job/memory.max": "max"}),
        (V2_CGROUPS, {"job/memory.max": 2 * HOST_AVAILABLE_BYTES}),
        (V1_CGROUPS, {f"memory/other/{V1_FILE}": LIMIT_BYTES}),  # the cpu controller's path
    ],
)
def test_host_memory_applies_without_a_lower_limit_on_this_cgroup(cgroups, limits, tmp_path):
    write_cgroup_files(tmp_path, cgroups, limits)
    assert get_available_memory(tmp_path) == HOST_AVAILABLE_BYTES


def test_host_memory_applies_without_cgroups(tmp_path):
    assert get_available_memory(tmp_path) == HOST_AVAILABLE_BYTES
