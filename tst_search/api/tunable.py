"""`tunable`: the trainable, for use in the caller's own `tune.Tuner`."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tst_search.api.inputs import Inputs, download_models
from tst_search.corpus import CorpusSource
from tst_search.distributed.pools import open_resource_pool, start_ray_if_local
from tst_search.distributed.tune_runner import BaseTrainable, configure_trainable
from tst_search.distributed.worker_config import WorkerConfig, build_worker_config
from tst_search.errors import MissingCriticError, UserError
from tst_search.evaluation.scores import METRICS, Scores
from tst_search.results.run_directory import RunDirectory
from tst_search.search.trial_protocol import (
    EpochsCompleted,
    SearchAborted,
    TrialFinished,
    TrialInterrupted,
    TrialSpec,
)
from tst_search.space import SpaceSource, load_space
from tst_search.training.checkpoint import CheckpointStore
from tst_search.training.corpus_defaults import get_corpus_defaults
from tst_search.training.trial_result import TrialResult

log = logging.getLogger(__name__)


@contextmanager
def tunable(
    space: SpaceSource,
    *,
    out: str | os.PathLike[str],
    data: CorpusSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> Iterator[Any]:
    """Provide a Ray Tune trainable, with Ray running for the duration of the `with` block.

    A Tune trial's config replaces keys of the space's default configuration. Each result has an
    epoch's metrics and a `score` to maximize. A trial that ends eligible saves its model in
    `out/models/TRIAL_ID`.

    Args:
        space: The name of a bundled search space, the path of a YAML file, or a mapping.
        out: The output directory, or a URI such as `s3://bucket/prefix`.
        data: The corpus: a directory, a table, `"demo"`, `"yelp"` or the result of `load_corpus`.
            Defaults to the space's `data`.
        overrides: Values that replace keys of the space.
        address: The address of a Ray cluster. Without one, trials run on the Ray instance that
            this program has initialized, or else on this machine.

    Yields:
        The trainable, with its resource request, to pass to `tune.Tuner`.

    Raises:
        UserError: If the space or the corpus is invalid, if `out` is in use or holds a search, or
            if the resources cannot run a trial.
    """
    inputs, run_directory = Inputs.load(space, data, overrides), RunDirectory(out)
    if run_directory.has_search:
        raise UserError(f"{run_directory.user_path} holds a search: choose another out.")
    corpus = inputs.load_corpus()
    inputs = inputs.resolve_models(corpus).apply_corpus_defaults(get_corpus_defaults(corpus))
    loaded_space = inputs.space
    download_models(loaded_space.list_pretrained_models())
    with (
        open_resource_pool(loaded_space, corpus, address) as pool,
        run_directory.lock(),
        start_ray_if_local(pool),
    ):
        worker_config = build_worker_config(
            loaded_space,
            corpus,
            inputs.build_objective(corpus),
            pool.request,
            run_directory.storage,
            evaluator_config=inputs.evaluator_config,
            model_metadata=inputs.model_metadata,
        )
        # Tune cannot be told to retry a trial that died while it prefetched for the others.
        worker_config = replace(worker_config, artifacts={})
        # A user's scheduler needs the objective after each epoch.
        default = (
            {"seed": loaded_space.options.seed}
            | loaded_space.get_settings({})
            | {"epoch_metric": "objective"}
        )
        try:
            yield configure_trainable(
                StandaloneTrainable, pool.request, worker_config=worker_config, default=default
            )
            for trial in worker_config.driver.supervisor.list_killed_trials():
                log.warning(
                    "Trial %s made no progress for %s (trial_timeout), so its worker was killed.",
                    trial,
                    loaded_space.options.trial_timeout,
                )
        finally:
            CheckpointStore(run_directory.storage).retain_trials([])


class StandaloneTrainable(BaseTrainable):
    """Reports each epoch as flat metrics with a `score`, and raises if the trial fails."""

    def setup(
        self, config: dict[str, Any], worker_config: WorkerConfig, default: dict[str, Any]
    ) -> None:
        """Prepare for the Tune `config`, which overrides the space's `default` settings."""
        super().setup(config, worker_config)
        self._default, self._objective = default, worker_config.objective

    def step(self) -> dict[str, Any]:
        """Train one epoch and return its metrics. Raises `RuntimeError` if the trial fails."""
        if self.executor is None:
            try:
                self._start_trial()
            except MissingCriticError as error:
                return {"done": True, "score": self._worst_score, "reason": str(error)}
        while True:
            match self.executor.step():
                case EpochsCompleted(epochs=[*_, epoch], hardware=hardware, seconds=seconds):
                    can_win = epoch.eligible and epoch.number >= self._first_full_epoch
                    result: dict[str, Any] = {"epoch": epoch.number}
                    result |= {"hardware": hardware, "seconds": seconds}
                    return result | self._add_score(epoch.metrics, can_win=can_win)
                case TrialFinished(TrialResult(scores=Scores() as scores) as trial_result):
                    can_win = scores.eligible and not trial_result.unmet
                    result = {"done": True, "epoch": len(trial_result.epochs)}
                    result |= {"hardware": trial_result.hardware, "seconds": trial_result.seconds}
                    return result | self._add_score(scores.metrics(), can_win=can_win)
                case TrialFinished(trial_result):
                    raise RuntimeError(trial_result.traceback)
                case SearchAborted(message) | TrialInterrupted(message):
                    raise UserError(message)

    def _start_trial(self) -> None:
        # This comes first: it installs the user's modules, which the space may refer to.
        corpus = self.context.training_context.corpus
        space = load_space(self._default, self.config)
        config = space.apply_corpus_defaults(get_corpus_defaults(corpus)).get_config({})
        self._first_full_epoch = config.trainer.first_full_epoch
        self.start_trial(
            TrialSpec(
                trial=self.trial_id,
                name=config.name,
                seed=space.options.seed,
                settings=config.to_dict(),
            )
        )

    def _add_score(self, metrics: dict[str, float], *, can_win: bool) -> dict[str, Any]:
        objective = self._objective
        if (
            can_win
            and objective.objective in metrics
            and not objective.find_violated_constraint(metrics)
        ):
            return metrics | {"score": objective.to_signed_score(metrics[objective.objective])}
        return metrics | {"score": self._worst_score}

    @property
    def _worst_score(self) -> float:
        objective = self._objective
        return 0.0 if objective.direction == "maximise" and objective.objective in METRICS else -1e9
