"""Encodes a configuration as a feature vector for the Gaussian process.

A loss order is not one categorical value. Its features are the precedence of each pair of losses
and each loss's entry epoch, so that a result generalizes to similar orders.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tst_search.space.distributions import Dimension, Range
from tst_search.space.keys import is_schedule_key
from tst_search.space.space import Space
from tst_search.training.config import Config
from tst_search.training.critics import CLASSIFIERS

Array = NDArray[np.float64]


class ConfigEncoder:
    """Encodes the configurations of `space`."""

    def __init__(self, space: Space) -> None:
        trainer_configs = [config.trainer for config in space.representative_configs]
        self._loss_names = list(
            dict.fromkeys(name for c in trainer_configs for name in c.entry_epochs)
        )
        self._max_entry_epoch = max(1, *(c.first_full_epoch - 1 for c in trainer_configs))
        self._other_dimensions = {
            key: dimension
            for key, dimension in space.searched_dimensions.items()
            if not is_schedule_key(key) and key != "classifiers"
        }

    def encode(self, config: Config) -> Array:
        """Return the feature vector of `config`. Each feature is in [0, 1]."""
        trainer_config, settings = config.trainer, config.to_dict()
        entry_epochs = [
            trainer_config.entry_epochs.get(name, math.inf) for name in self._loss_names
        ]
        features = [0.5 if a == b else float(a < b) for a, b in combinations(entry_epochs, 2)]
        for epoch in entry_epochs:
            features += [epoch == 0, epoch == math.inf, min(1.0, epoch / self._max_entry_epoch)]
        features.append((trainer_config.first_full_epoch - 1) / self._max_entry_epoch)
        features += [name in trainer_config.classifier_names for name in CLASSIFIERS]
        for key, dimension in self._other_dimensions.items():
            features += _encode_value(dimension, settings.get(key))
        return np.array(features, dtype=float)


def _encode_value(dimension: Dimension, value: Any) -> list[float]:
    """Encode `value`, which is None if its key has no effect in the configuration."""
    if isinstance(dimension, Range):
        return [dimension.normalize(value) if type(value) in (int, float) else 0.5]
    choices = dimension.values
    if all(type(choice) in (int, float) for choice in choices):
        ordered = sorted(choices)
        return [ordered.index(value) / (len(ordered) - 1) if value in ordered else 0.5]
    # One-hot, scaled so that two choices are as far apart as the bounds of a range.
    return [math.sqrt(0.5) * (str(value).lower() == str(choice).lower()) for choice in choices]
