"""The params of the trials in optuna.db."""

from collections.abc import Iterable, Mapping
from typing import Any

from tst_search.hashing import compute_hash
from tst_search.results.records import ScheduledTrial
from tst_search.results.search_header import get_parameters
from tst_search.space.distributions import Choices, Dimension, merge_dimensions
from tst_search.space.optuna_distributions import to_distribution


class StudyParameters:
    """One distribution for each parameter of the search with `header`, covering all its `trials`.

    Optuna refuses a categorical distribution that changes, and its importances skip any
    parameter whose distribution does.
    """

    def __init__(self, header: Mapping[str, Any], trials: Iterable[ScheduledTrial]) -> None:
        self._setting_names = header["basis"].keys()
        self._dimensions: dict[str, Dimension] = get_parameters(header)
        for trial in sorted(trials, key=lambda trial: trial.trial):
            self._extend(self.get_params(trial))
        self.distributions = {name: to_distribution(d) for name, d in self._dimensions.items()}
        self.digest = compute_hash({name: d.to_json() for name, d in self._dimensions.items()})

    def get_params(self, trial: ScheduledTrial) -> dict[str, Any]:
        """Return the value of each parameter of `trial`."""
        params = {}
        for name, dimension in self._dimensions.items():
            if name in trial.point or name in self._setting_names:
                value = trial.point.get(name, trial.config.get(name))
                # A setting without effect, such as the period of `together`, has its default.
                is_unused = value is None and not dimension.contains(None)
                value = dimension.default if is_unused else value
                if isinstance(dimension, Choices) or type(value) in (int, float):
                    params[name] = value
        return params

    def contains_params(self, trial: ScheduledTrial) -> bool:
        """Return whether the distributions contain the params of `trial`."""
        return all(self._dimensions[k].contains(v) for k, v in self.get_params(trial).items())

    def _extend(self, params: Mapping[str, Any]) -> None:
        dimensions = self._dimensions
        if outside := {
            name: Choices((value,))
            for name, value in params.items()
            if name in dimensions and not dimensions[name].contains(value)
        }:
            self._dimensions = merge_dimensions([dimensions, outside])
