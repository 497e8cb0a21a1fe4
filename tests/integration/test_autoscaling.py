import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from namespace_hosts import ISOLATED


def test_launch_failure_is_reported_and_gpu_workers_scale_from_zero_and_back(tmp_path):
    if not (shutil.which("ip") and shutil.which("unshare") and os.geteuid() == 0):
        pytest.skip("a private network needs root and iproute2")
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("namespaces cannot be made here")
    python_path = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
    process = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "autoscaling"],
        env=os.environ | {"HOME": str(tmp_path), "PYTHONPATH": python_path},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert process.returncode == 0 and "Passed." in process.stdout, process.stdout + process.stderr
