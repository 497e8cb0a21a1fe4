"""Custom metrics. The import path `module:function` of each is also its key."""

import math
from dataclasses import dataclass
from numbers import Real

from tst_search.errors import UserError
from tst_search.evaluation.scores import Scores
from tst_search.imports import import_object


@dataclass(frozen=True, kw_only=True)
class MetricInputs:
    """The argument of a custom metric. The lists are parallel, and their text is normalized."""

    sources: list[str]
    rewrites: list[str]
    references: list[tuple[str, ...]]
    styles: list[str]  # the target styles
    scores: Scores


def compute_custom_metric(name: str, metric_inputs: MetricInputs) -> float:
    """Call the function `name` on `metric_inputs`, and return its value.

    Raises:
        UserError: It cannot be imported, or does not return a finite number.
    """
    value = import_object("objective", name)(metric_inputs)
    scalar = value.item() if getattr(value, "shape", None) == () else value  # 0-d tensor
    if not (isinstance(scalar, Real) and math.isfinite(scalar)):
        raise UserError(f"The metric {name} returned {value!r}: expected a finite number.")
    return float(scalar)
