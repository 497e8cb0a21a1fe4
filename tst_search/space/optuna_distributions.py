"""Conversions between dimensions and the distributions of Optuna."""

from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from tst_search.space.distributions import Choices, Dimension, Range


def to_distribution(dimension: Dimension) -> BaseDistribution:
    """Return Optuna's form of `dimension`."""
    if isinstance(dimension, Choices):
        return CategoricalDistribution(dimension.values)
    if isinstance(dimension.low, int):
        step = int(dimension.step or 1)
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log, step=step)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log, step=dimension.step)


def to_dimension(distribution: BaseDistribution) -> Dimension:
    """Return the dimension of Optuna's `distribution`."""
    if isinstance(distribution, CategoricalDistribution):
        return Choices(distribution.choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    if distribution.single():
        return Choices((distribution.low,))
    has_step = isinstance(distribution, FloatDistribution) or distribution.step > 1
    step = distribution.step if has_step else None
    return Range(distribution.low, distribution.high, distribution.log, step)


def suggest_value(trial: optuna.Trial, name: str, dimension: Dimension) -> object:
    """Ask the sampler of `trial` for the parameter `name`, from `dimension`."""
    if isinstance(dimension, Choices):
        return trial.suggest_categorical(name, dimension.values)
    if isinstance(dimension.low, int):
        return trial.suggest_int(name, dimension.low, int(dimension.high), log=dimension.log)
    return trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Hide Optuna's messages, such as that a study was created, within the block."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
