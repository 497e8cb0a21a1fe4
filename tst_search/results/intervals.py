"""Student's t intervals."""

import math
from collections.abc import Sequence
from statistics import fmean

from scipy.special import stdtrit

CONFIDENCE = 0.95

Interval = tuple[float, float]


def compute_t_quantile(degrees_of_freedom: int, probability: float = (1 + CONFIDENCE) / 2) -> float:
    """Return the `probability` quantile of Student's t with `degrees_of_freedom`."""
    return float(stdtrit(degrees_of_freedom, probability))


def pool_deviations(samples: Sequence[Sequence[float]]) -> tuple[float, int] | None:
    """Return the pooled standard deviation of `samples` and its degrees of freedom.

    The result is None if no sample has two values.
    """
    if not (degrees_of_freedom := sum(len(values) - 1 for values in samples)):
        return None
    sum_of_squares = sum((value - fmean(values)) ** 2 for values in samples for value in values)
    return math.sqrt(sum_of_squares / degrees_of_freedom), degrees_of_freedom
