"""Which directories of a checkout import as subpackages, and what they import."""

import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec

import pytest


@pytest.mark.parametrize(
    ("name", "resource"), [("trainables", "bert.py"), ("search_spaces", "default.yaml")]
)
def test_outer_package_is_a_subpackage(name, resource):
    assert (files(f"tst_search.{name}") / resource).is_file()


@pytest.mark.parametrize("name", ["tests", "tst_search", "benchmarks", "docs"])
def test_other_directories_are_not_subpackages(name):
    assert find_spec(f"tst_search.{name}") is None


def test_trainable_class_loads_without_pytorch():
    """Ray loads it in the supervisor's process, which receives the workers' actor handles."""
    script = "import sys, tst_search.trainables.tune_trainable; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
