"""Search loss orders, critics and hyperparameters for text style transfer."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any


class _CheckoutFinder:
    """Finds the two subpackages that a checkout keeps beside this package. A wheel nests them."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        """Return the spec of the subpackage `name` in the parent of `path`, or None."""
        if path and name in ("tst_search.trainables", "tst_search.search_spaces"):
            return PathFinder.find_spec(name, [str(Path(path[0]).parent)])
        return None


if not (Path(__file__).parent / "trainables").is_dir():
    sys.meta_path.append(_CheckoutFinder())

if TYPE_CHECKING:
    from tst_search.api.load import load_results as load_results
    from tst_search.api.plan import plan as plan
    from tst_search.api.run import run as run
    from tst_search.api.score import score as score
    from tst_search.api.train import train as train
    from tst_search.api.tunable import tunable as tunable
    from tst_search.api.ui import ui as ui
    from tst_search.corpus import describe_corpus as describe_corpus
    from tst_search.corpus import load_corpus as load_corpus
    from tst_search.errors import UserError as UserError
    from tst_search.evaluation.scores import Scores as Scores
    from tst_search.modeling.generator import Generator as Generator
    from tst_search.modeling.settings import Settings as Settings
    from tst_search.reporting import report as report
    from tst_search.results.results import Results as Results
    from tst_search.serving.rewriter import Rewriter as Rewriter
    from tst_search.serving.rewriter import transfer as transfer

# Each name is imported lazily, because importing torch takes seconds.
_MODULES = {
    "run": "api.run",
    "load_results": "api.load",
    "train": "api.train",
    "score": "api.score",
    "plan": "api.plan",
    "report": "reporting",
    "transfer": "serving.rewriter",
    "Rewriter": "serving.rewriter",
    "ui": "api.ui",
    "tunable": "api.tunable",
    "load_corpus": "corpus",
    "describe_corpus": "corpus",
    "Results": "results.results",
    "Scores": "evaluation.scores",
    "Generator": "modeling.generator",
    "Settings": "modeling.settings",
    "UserError": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tst_search' has no attribute '{name}'")
    return getattr(import_module(f"tst_search.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
