"""Which edits of a user's code change its fingerprint."""

import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tst_search import UserError, fingerprints
from tst_search.distributed.file_sync import WorkerDependencies
from tst_search.fingerprints import compute_fingerprint, find_changed_modules

SCRIPT = '''"""A search."""
import functools
import math
from argparse import Namespace
from dataclasses import dataclass

import torch

import fp_helper
from fp_package.scaling import rescale

FACTOR = 2.0
TRIALS = 10
WEIGHTS = torch.ones(3)
CACHE = {}
arguments = Namespace(offset=3, trials=11)
options = {"power": 4, "trials": 12}


@dataclass
class Window:
    width: int = 5

    def get_area(self):
        return self.width**2


@functools.cache
def get_margin(depth=6):
    return get_margin(depth - 1) if depth else 0.25


def loss(value):
    """The loss."""
    from fp_lazy import BIAS

    CACHE[value] = math.sqrt(value)  # a comment
    scaled = rescale(fp_helper.clip(FACTOR * value)) + WEIGHTS.sum() + BIAS
    return scaled + arguments.offset + options["power"] + Window().get_area() + get_margin()


def unrelated():
    return "unused"


if __name__ == "__main__":
    budget = dict(trials=TRIALS, time="20m")
'''
FILES = {
    "fp_script.py": SCRIPT,
    "fp_helper.py": "def clip(value):\n    return min(value, 7)\n",
    "fp_lazy.py": "BIAS = 8\n",
    "fp_package/__init__.py": "",
    "fp_package/scaling.py": "from .units import UNIT\ndef rescale(v):\n    return v * UNIT\n",
    "fp_package/units.py": "UNIT = 9\nUNUSED = 1\n",
}


@pytest.fixture(params=["fp_script", "__main__"])
def get_fingerprint(request, tmp_path, monkeypatch):
    """Write FILES with one replacement, and fingerprint `loss` as a module's or a notebook's."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "fp_package").mkdir()

    def unload_modules():
        for name in [name for name in sys.modules if name.startswith("fp_")]:
            del sys.modules[name]

    def compute(old="", new=""):
        assert not old or sum(text.count(old) for text in FILES.values()) == 1
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        unload_modules()
        if request.param == "__main__":
            monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
            exec(SCRIPT.replace(old, new), vars(module))
        return {"loss": compute_fingerprint(f"{request.param}:loss")}

    compute.module = request.param
    yield compute
    unload_modules()


def test_an_edit_that_can_change_the_result_names_its_module(get_fingerprint):
    original, script = get_fingerprint(), get_fingerprint.module
    for old, new, module in [
        ("FACTOR * value", "FACTOR / value", script),
        ("FACTOR = 2.0", "FACTOR = 2.5", script),
        ("math.sqrt", "math.log", script),
        ("torch.ones(3)", "torch.zeros(3)", script),
        ("offset=3", "offset=4", script),
        ('"power": 4', '"power": 5', script),
        ("width: int = 5", "width: int = 6", script),
        ("self.width**2", "self.width**3", script),
        ("depth=6", "depth=7", script),
        ("0.25", "0.75", script),
        ("min(value, 7)", "max(value, 7)", "fp_helper"),
        ("BIAS = 8", "BIAS = 9", "fp_lazy"),
        ("v * UNIT", "v + UNIT", "fp_package.scaling"),
        ("UNIT = 9", "UNIT = 10", "fp_package.units"),
    ]:
        assert find_changed_modules(original, get_fingerprint(old, new)) == [module], new


def test_comments_budgets_and_unreachable_code_change_nothing(get_fingerprint):
    original = get_fingerprint()
    edits = [
        ("# a comment", "# another\n\n    # and one more"),
        ('    """The loss."""\n', ""),
        ('"""A search."""', "import json\n\n"),
        ("TRIALS = 10", "TRIALS = 20"),
        ('time="20m"', 'time="1h"'),
        ('"unused"', '"still unused"'),
        ("UNUSED = 1", "UNUSED = 2"),
    ]
    if get_fingerprint.module == "__main__":  # only live values can be told apart by key
        edits += [("trials=11", "trials=21"), ('"trials": 12', '"trials": 22')]
    for old, new in edits:
        assert get_fingerprint(old, new) == original, new


def test_a_cache_that_the_code_fills_is_not_an_edit(get_fingerprint):
    original = get_fingerprint()
    sys.modules[get_fingerprint.module].loss(4)
    assert {"loss": compute_fingerprint(f"{get_fingerprint.module}:loss")} == original


@pytest.mark.parametrize("get_fingerprint", ["fp_script"], indirect=True)
def test_a_worker_refuses_code_that_was_edited_after_the_search_began(get_fingerprint, monkeypatch):
    monkeypatch.setattr(fingerprints, "DRIVER_FINGERPRINTS", {})
    get_fingerprint()
    dependencies, driver = (
        WorkerDependencies.collect([], ["fp_script:loss"]),
        SimpleNamespace(is_local=True),
    )
    dependencies.install(driver)
    get_fingerprint("BIAS = 8", "BIAS = 9")
    with pytest.raises(UserError, match="fp_lazy was edited while the search ran"):
        dependencies.install(driver)


def test_a_syntax_error_in_a_helper_names_its_line(get_fingerprint):
    with pytest.raises(UserError, match=r"fp_lazy\.py, line 1"):
        get_fingerprint("BIAS = 8", "BIAS = (")


def test_a_notebooks_generator_class_includes_its_settings_and_methods(monkeypatch):
    example = (Path(__file__).parents[2] / "examples/own_generator.py").read_text()

    def compute(source):
        monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
        exec(source.partition("\nspace = ")[0], vars(module))
        return compute_fingerprint("__main__:Replacer")

    assert compute(example) == compute(f"\n\n{example}")
    for old, new in [("size: int = 64", "size: int = 32"), ("hard=True", "hard=False")]:
        assert compute(example.replace(old, new)) != compute(example), new


VALUES = st.recursive(
    st.integers(0, 2) | st.text("ab", max_size=1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=4,
)


@given(VALUES, VALUES)
def test_a_notebooks_constant_changes_the_fingerprint_iff_it_differs(first, second):
    results = []
    for value in (first, second):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
            exec("def metric(): return CONSTANT", vars(module))
            module.CONSTANT = value
            results.append(compute_fingerprint("__main__:metric"))
    assert (results[0] == results[1]) == (first == second)
