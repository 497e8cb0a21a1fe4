import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from namespace_hosts import ISOLATED


def test_lab_cluster_runs_search_and_survives_lost_worker():
    has_programs = all(map(shutil.which, ("ip", "rsync", "/usr/sbin/sshd", "unshare")))
    if not (has_programs and find_spec("boto3") and os.geteuid() == 0):
        pytest.skip("test hosts need root, iproute2, sshd, rsync and the cluster extra")
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("namespaces cannot be made here")
    script = Path(__file__).parents[1] / "support" / "ray_up.py"
    process = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert process.returncode == 0 and "Passed." in process.stdout, process.stdout + process.stderr
