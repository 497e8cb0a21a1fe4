"""The sampler and the pruner that a space's options name."""

import warnings
from collections.abc import Callable

from optuna import pruners, samplers
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from tst_search.evaluation.objective import Objective
from tst_search.search.pruner import SchedulePruner
from tst_search.search.samplers import GridSampler, RandomSampler, ScheduleGPSampler
from tst_search.space.options import Options
from tst_search.space.space import Space

_NSGA_POPULATION_SIZE = 10  # Optuna's 50 would leave most searches in their random first generation

_OPTUNA_SAMPLERS: dict[str, Callable[[int], BaseSampler]] = {  # each takes a seed
    "tpe": lambda seed: samplers.TPESampler(seed=seed),
    "gp": lambda seed: samplers.GPSampler(seed=seed, warn_independent_sampling=False),
    "qmc": lambda seed: samplers.QMCSampler(
        seed=seed, scramble=True, warn_independent_sampling=False
    ),
    "nsga2": lambda seed: samplers.NSGAIISampler(seed=seed, population_size=_NSGA_POPULATION_SIZE),
}
_PRUNERS: dict[str, Callable[[], BasePruner]] = {
    "schedule": SchedulePruner,
    "median": pruners.MedianPruner,
    "hyperband": pruners.HyperbandPruner,
    "none": pruners.NopPruner,
}


def build_optuna_sampler(options: Options, seed: int) -> BaseSampler | None:
    """Return the Optuna sampler of `options`, or None if they name a built-in one."""
    if isinstance(options.sampler, BaseSampler):
        return options.sampler
    if options.sampler not in _OPTUNA_SAMPLERS:
        return None
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return _OPTUNA_SAMPLERS[options.sampler](seed)


def build_point_sampler(space: Space, objective: Objective) -> GridSampler:
    """Return the built-in sampler of `space`. With one of Optuna's, that is the random fallback."""
    if space.options.sampler == "model":
        return ScheduleGPSampler(space, objective)
    return GridSampler(space) if space.options.sampler == "grid" else RandomSampler(space)


def build_pruner(options: Options) -> BasePruner:
    """Return the pruner of `options`."""
    return options.pruner if isinstance(options.pruner, BasePruner) else _PRUNERS[options.pruner]()
