"""Which trials of a resumed search are in its space, which may have been narrowed since."""

from collections.abc import Iterable

from tst_search.results.records import ScheduledTrial
from tst_search.space.space import Point, Space
from tst_search.training.config import Config


def locate_trials(
    space: Space, trials: Iterable[ScheduledTrial]
) -> dict[int, tuple[Point, Config]]:
    """Return the point and configuration of each of `trials` that belongs to `space`, by ID.

    A follow-up trial belongs to it if its origin does, and keeps its own point.
    """
    initial_trials = {config.key: (point, config) for point, config in space.initial_trials}
    locations: dict[int, tuple[Point, Config]] = {}
    for trial in sorted(trials, key=lambda trial: trial.trial):
        if trial.key in initial_trials:
            locations[trial.trial] = initial_trials[trial.key]
        elif trial.origin in locations:
            locations[trial.trial] = trial.point, Config.from_dict(trial.config)
        elif location := space.locate_config(trial.config, trial.point):
            locations[trial.trial] = location
    return locations
