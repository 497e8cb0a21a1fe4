"""The history that the sampler and the pruner see, as an in-memory Optuna study.

It is rebuilt from the records on resumption. Unlike the study in optuna.db, it has penalized
scores and the points that were rejected, and lacks the trials that are not comparable.
"""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optuna.storages import InMemoryStorage
from optuna.trial import TrialState, create_trial

from tst_search.console import format_count
from tst_search.evaluation.objective import Objective
from tst_search.hashing import compute_hash
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.search import trial_values
from tst_search.search.algorithms import build_optuna_sampler, build_point_sampler, build_pruner
from tst_search.search.followup_trials import TrialRequest
from tst_search.search.membership import locate_trials
from tst_search.search.pruner import SchedulePruner
from tst_search.search.suggestion import StoppableStudy, suggest_untried
from tst_search.space.function_space import FunctionSpace
from tst_search.space.optuna_distributions import silence_optuna, to_distribution
from tst_search.space.space import Parameter, Point, Space
from tst_search.training.config import Config
from tst_search.training.trainer_config import TrainerConfig
from tst_search.training.trial_result import EpochResult, TrialResult


@dataclass
class _OpenTrial:
    """A trial of the study whose result has not been told yet."""

    number: int
    trainer_config: TrainerConfig
    is_asked: bool  # whether an Optuna sampler suggested it in this process
    reported_count: int = 0  # of its full epochs


class Study:
    """The sampler and the pruner of `space`, with the history in `records` and `unfinished`.

    Final trials are left out, since their longer training makes their scores incomparable.
    Optuna's samplers do not see any follow-up trial, which may lie outside their distributions.

    Attributes:
        optuna: The study.
        excluded_ids: The trials that `space` no longer has.
    """

    def __init__(
        self,
        space: Space,
        objective: Objective,
        records: Sequence[TrialRecord],
        unfinished: Sequence[ScheduledTrial],
    ) -> None:
        options = space.options
        trials = sorted([*records, *unfinished], key=lambda trial: trial.trial)
        self._space, self._objective = space, objective
        self._point_sampler = build_point_sampler(space, objective)
        # With the seed of the first run, a resumed sampler would repeat its first points.
        seed = int(compute_hash(options.seed, len(trials)), 16) if trials else options.seed
        self._optuna_sampler = build_optuna_sampler(options, seed % 2**32)
        self._storage = InMemoryStorage()
        with silence_optuna():
            directions = trial_values.get_directions(objective)
            self._study_id = self._storage.create_new_study(directions, space.name)
        self.optuna = StoppableStudy(
            space.name, self._storage, self._optuna_sampler, build_pruner(options)
        )
        self._numbers_by_key: dict[str, int | None] = {}
        self._asked_numbers: dict[str, int] = {}  # until `add_trial`
        self._open_trials: dict[int, _OpenTrial] = {}
        self._is_exhausted = False
        locations = locate_trials(space, trials)
        self.excluded_ids = {trial.trial for trial in trials} - locations.keys()
        for trial in trials:
            self._add_trial(trial, locations.get(trial.trial))
            if isinstance(trial, TrialRecord):
                self.add_result(trial)

    @property
    def has_untried(self) -> bool:
        """Whether `sample_request` may return a configuration."""
        can_sample = not (self._is_exhausted or self.optuna.is_stopped)
        return bool(self._find_initial_trial()) or (can_sample and self._point_sampler.has_untried)

    def sample_request(self) -> TrialRequest | None:
        """Return an untried configuration, or None if there is none. Call `add_trial` next."""
        space, attributes = self._space, dict[str, Any]()
        if initial_trial := self._find_initial_trial():
            point, config = initial_trial
        elif self._optuna_sampler and (
            suggestion := suggest_untried(self.optuna, self._storage, space, self._numbers_by_key)
        ):
            number, point, config = suggestion
            self._asked_numbers[config.key] = number
            optuna_trial = self._storage.get_trial(number)
            attributes = {"user": optuna_trial.user_attrs, "system": optuna_trial.system_attrs}
        else:
            trial_count = self._storage.get_n_trials(self._study_id)
            rng = random.Random(compute_hash(space.options.seed, trial_count))
            sample = self._point_sampler.select_point(self.optuna, rng)
            if sample is None or self.optuna.is_stopped:
                self._is_exhausted = True
                return None
            point, config = sample, space.get_config(sample)
            if isinstance(space, FunctionSpace):
                attributes = {"user": space.get_user_attributes(point)}
        return TrialRequest(
            role="search",
            point=point,
            config=config,
            seed=space.options.seed,
            optuna_attributes=_to_json(attributes),
        )

    def add_trial(self, trial: ScheduledTrial) -> None:
        """Add the newly scheduled `trial`, whether or not it is from `sample_request`."""
        self._add_trial(trial, (trial.point, Config.from_dict(trial.config)))

    def attach_attributes(self, trial: ScheduledTrial) -> ScheduledTrial:
        """Return the running `trial` with what Optuna's sampler and pruner have stored on it."""
        if (open_trial := self._open_trials.get(trial.trial)) is None:
            return trial
        attributes = {"system": self._storage.get_trial(open_trial.number).system_attrs}
        return replace(trial, optuna_attributes=trial.optuna_attributes | _to_json(attributes))

    def check_pruning(
        self, trial: ScheduledTrial, epochs: Sequence[EpochResult]
    ) -> TrialResult | None:
        """Report all the `epochs` of `trial` so far to the pruner.

        Returns:
            The trial's result if it is pruned, or else None. Follow-up trials are never pruned,
            nor is any trial of a search with several objectives.
        """
        open_trial = self._open_trials.get(trial.trial)
        if trial.role != "search" or not open_trial or self._objective.has_several:
            return None
        trainer_config, pruner = open_trial.trainer_config, self.optuna.pruner
        full_epochs = epochs[trainer_config.first_full_epoch - 1 :]
        if not full_epochs:
            return None
        self._report_epochs(open_trial, epochs)
        if not pruner.prune(self.optuna, self._storage.get_trial(open_trial.number)):
            return None
        metric = self._objective.get_epoch_metric(trainer_config.epoch_metric)
        best_epoch = max(full_epochs, key=lambda epoch: epoch.get_sort_key(self._objective, metric))
        cause = f"{type(pruner).__name__} stopped it"
        if isinstance(pruner, SchedulePruner):
            cause = f"its {metric} trailed the leader"
        reason = f"{cause} after {format_count(len(full_epochs), 'epoch')} with all its losses"
        return TrialResult(epochs=list(epochs), best_epoch=best_epoch.number, pruned=reason)

    def add_result(self, record: TrialRecord) -> None:
        """Tell Optuna the state, constraints and penalized scores of the trial in `record`."""
        if (open_trial := self._open_trials.pop(record.trial, None)) is None:
            return
        objective, number, values = self._objective, open_trial.number, None
        self._report_epochs(open_trial, record.result.epochs)
        if (state := trial_values.get_state(record)) != TrialState.FAIL:
            constraints = trial_values.compute_constraints(record, objective)
            for key, value in trial_values.encode_constraints(constraints).items():
                self._storage.set_trial_system_attr(number, key, value)
        if state == TrialState.COMPLETE:
            self._storage.set_trial_user_attr(number, "can_win", record.state == "complete")
            # Copying the sources may be optimal for the objective, and must not attract a sampler.
            is_eligible = not (
                constraints[trial_values.ELIGIBILITY] or constraints[trial_values.BEATS_SOURCES]
            )
            values = trial_values.compute_penalized_scores(
                record.metrics, list(objective.objectives), objective, is_eligible=is_eligible
            )
        if open_trial.is_asked:
            self.optuna.tell(number, values, state)
        else:
            self._storage.set_trial_state_values(number, state, values)

    def _find_initial_trial(self) -> tuple[Point, Config] | None:
        initial_trials = self._space.initial_trials
        return next((t for t in initial_trials if t[1].key not in self._numbers_by_key), None)

    def _add_trial(self, trial: ScheduledTrial, location: tuple[Point, Config] | None) -> None:
        """Add `trial` with the point and configuration in `location`, or None outside the space."""
        self._point_sampler.tried_keys.add(trial.key)
        is_hidden = trial.role == "final" or (trial.role != "search" and self._optuna_sampler)
        if location is None or is_hidden:
            self._numbers_by_key.setdefault(trial.key, None)
            return
        point, config = location
        attributes = self._point_sampler.describe_trial(config, point, trial.role) | {
            "full_epoch_range": (config.trainer.first_full_epoch, config.trainer.epochs),
            "sign": self._objective.signs[0],
        }
        number = self._asked_numbers.pop(trial.key, None)
        is_asked = number is not None
        if number is None:
            number = self._create_trial(trial, point)
        for key, value in attributes.items():
            self._storage.set_trial_user_attr(number, key, value)
        self._numbers_by_key.setdefault(trial.key, number)
        self._open_trials[trial.trial] = _OpenTrial(number, config.trainer, is_asked)

    def _create_trial(self, trial: ScheduledTrial, point: Point) -> int:
        """Add a running trial that the sampler did not suggest now, and return its number."""
        params, distributions = {}, {}

        def record_parameter(parameter: Parameter) -> Any:
            params[parameter.sampler_name] = value = parameter.select_value(point)
            distributions[parameter.sampler_name] = to_distribution(parameter.dimension)
            return value

        if self._optuna_sampler:  # the built-in samplers read the configuration instead
            self._space.build_point(record_parameter)
        template = create_trial(
            state=TrialState.RUNNING,
            params=params,
            distributions=distributions,
            user_attrs=trial.optuna_attributes.get("user"),
            system_attrs=trial.optuna_attributes.get("system"),
        )
        return self._storage.create_new_trial(self._study_id, template)

    def _report_epochs(self, trial: _OpenTrial, epochs: Sequence[EpochResult]) -> None:
        """Report the full epochs that Optuna does not have yet, and update the trial's cost.

        A step is the number of full epochs, so that a pruner compares trials on the same losses.
        """
        config, objective, storage = trial.trainer_config, self._objective, self._storage
        if not (full_epochs := epochs[config.first_full_epoch - 1 :]):
            return
        names = [objective.get_epoch_metric(config.epoch_metric), *objective.objectives[1:]]
        for epoch in full_epochs[trial.reported_count :]:
            score, *_ = trial_values.compute_penalized_scores(
                epoch.metrics, names, objective, is_eligible=epoch.eligible
            )
            trial.reported_count += 1
            storage.set_trial_intermediate_value(trial.number, trial.reported_count, score)
        remaining_seconds = (config.epochs - len(epochs)) * epochs[-1].seconds
        total_seconds = remaining_seconds + sum(epoch.seconds for epoch in epochs)
        storage.set_trial_user_attr(trial.number, "cost", total_seconds)
        remaining_fraction = remaining_seconds / (total_seconds or 1.0)
        storage.set_trial_user_attr(trial.number, "remaining_cost_fraction", remaining_fraction)


def _to_json(attributes: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the non-empty items of `attributes`, with any value that JSON lacks as a string."""
    text = json.dumps({key: value for key, value in attributes.items() if value}, default=str)
    return dict(json.loads(text, parse_constant=str))
