"""`run`: a hyperparameter search, from its inputs to the winner's holdout scores."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from tst_search.api.inputs import Inputs, download_models
from tst_search.api.load import attach_study
from tst_search.api.repair import (
    end_excluded_trials,
    postpone_damaged_rewrites,
    rebuild_truncated_config,
    requeue_deleted_trials,
    requeue_failed_trials,
)
from tst_search.api.search_header import open_search, read_bundled_space
from tst_search.console import format_count
from tst_search.corpus import CorpusSource
from tst_search.corpus.corpus import Corpus
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.distributed.pools import LocalResources, open_resource_pool, start_ray_if_local
from tst_search.distributed.resources import ResourcePool
from tst_search.evaluation.baselines import compute_baselines
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.output_files import read_outputs
from tst_search.modeling.auxiliary_training import use_model_store
from tst_search.results.holdout_predictions import save_holdout_predictions
from tst_search.results.model_store import BEST_DIRECTORY
from tst_search.results.records import TrialRecord
from tst_search.results.results import Results
from tst_search.results.run_directory import RunDirectory
from tst_search.search.budget import find_target_trial
from tst_search.search.callbacks import SearchCallback
from tst_search.search.controller import SearchController
from tst_search.search.progress import ProgressDisplay, report_stage
from tst_search.search.storage_callback import StorageCallback
from tst_search.search.study_callback import StudyCallback
from tst_search.space import SpaceSource
from tst_search.storage.cache import handle_full_disk
from tst_search.tracking.mlflow_logger import MlflowLogger
from tst_search.training.model_export import complete_model

log = logging.getLogger(__name__)


def run(
    space: SpaceSource,
    *,
    out: str | os.PathLike[str],
    data: CorpusSource | None = None,
    trials: int | None = None,
    time: str | float | None = None,
    seed: int | None = None,
    sampler: str | BaseSampler | None = None,
    pruner: str | BasePruner | None = None,
    retry_failed: bool = False,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Search `space` for the best configuration, and score the winner on the holdout split.

    Repeating a call resumes the search in `out`, and a larger budget extends it.

    Args:
        space: The name of a bundled search space, the path of a YAML file, a mapping, or a
            function that takes an `optuna.Trial` and returns a dict of settings.
        out: The output directory, or a URI such as `s3://bucket/prefix`.
        data: The corpus: a directory, a table, `"demo"`, `"yelp"` or the result of `load_corpus`.
            Defaults to the space's `data`.
        trials: The maximum number of trials. `trials` and `time` replace the space's whole budget.
        time: The time limit, in seconds or as a duration such as `"20m"`.
        seed: The seed of the sampler and of each configuration's first training. Defaults to the
            space's `seed`.
        sampler: Any Optuna sampler, or a name. Defaults to the space's `sampler`.
        pruner: Any Optuna pruner, or a name. Defaults to the space's `pruner`.
        retry_failed: Whether to train the failed trials in `out` again, under their own IDs.
        overrides: Values that replace keys of the space.
        address: The address of a Ray cluster. Without one, trials run on the Ray instance that
            this program has initialized, or else on this machine.
        progress: Whether to print progress to standard error.

    Returns:
        The trials, their ranking and the winner's holdout scores. `best` is None if no trial is
        eligible to win.

    Raises:
        UserError: If the space or the corpus is invalid, if `out` is in use, damaged or holds an
            incompatible search, or if the resources cannot run a trial.
    """
    start_time = monotonic()
    duration = time if time is None or isinstance(time, str) else f"{time:f}s"
    unlocked = RunDirectory(out)  # caches the header, which must be read again under the lock
    bundled_space = read_bundled_space(space, unlocked)
    flags = {"trials": trials, "time": duration, "seed": seed, "sampler": sampler, "pruner": pruner}
    inputs = Inputs.load(bundled_space or space, data, overrides, default_only=False, **flags)
    if bundled_space:
        inputs.space.name = str(space)
    with report_stage("Loading the corpus.", is_enabled=progress):
        corpus = inputs.load_corpus()
        inputs = inputs.resolve_models(corpus, unlocked.header if unlocked.has_search else None)
    run_directory = RunDirectory(out)
    run_directory.model_store.styles = corpus.styles

    with open_resource_pool(inputs.space, corpus, address) as pool:
        objective = inputs.build_objective(corpus)
        download_start_time = monotonic()
        if model_names := inputs.space.list_pretrained_models():
            with report_stage("Locating the pretrained models.", is_enabled=progress):
                download_models(model_names)
        start_time += monotonic() - download_start_time  # downloads do not count against `time`
        evaluator = Evaluator(
            corpus, inputs.evaluator_config, _select_driver_device(pool), objective.extra_metrics
        )
        with (
            run_directory.lock(),
            handle_full_disk(run_directory.user_path),
            use_model_store(run_directory.storage),
        ):
            inputs, records = open_search(
                run_directory, inputs, corpus, objective, evaluator.signature, bundled_space
            )
            records = end_excluded_trials(run_directory, inputs.space, records)
            if retry_failed:
                records = requeue_failed_trials(run_directory, inputs.space, records)
            search = _Search(inputs, corpus, objective, evaluator, run_directory, pool, progress)
            source = inputs.model_metadata.get("data")
            mlflow_logger = MlflowLogger(run_directory, corpus=corpus, corpus_source=source)
            with closing(mlflow_logger):
                with _report_abort(run_directory, mlflow_logger):
                    results = search.run_trials(records, start_time, mlflow_logger)
                    stage = search.describe_final_scoring()
                    with report_stage(stage, is_enabled=progress and results.has_scored_trial):
                        results = search.score_holdout(results)
                    run_directory.publish(results)
                with report_stage("Logging the results to MLflow.", is_enabled=progress):
                    mlflow_logger.sync(results, "FINISHED" if results.best else "FAILED")
                    mlflow_logger.close()
    return attach_study(results, run_directory)


def _select_driver_device(pool: ResourcePool) -> DeviceConfig:
    """Select the device that scores the winner. A cluster's GPUs are only for its trials."""
    use_gpu = isinstance(pool, LocalResources) and pool.request.gpus > 0
    return DeviceConfig.detect(gpu=use_gpu, threads=count_usable_cores())


@contextmanager
def _report_abort(run_directory: RunDirectory, mlflow_logger: MlflowLogger) -> Iterator[None]:
    """If the block raises, log the records that reached storage as a killed MLflow run."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            ended_trials = format_count(len(run_directory.list_record_names()), "trial")
            log.info("Interrupted after %s. The same command resumes.", ended_trials)
        mlflow_logger.sync(run_directory.read(verify=False), "KILLED")
        raise


@dataclass(frozen=True)
class _Search:
    """The stages of a search whose run directory is open and locked."""

    inputs: Inputs
    corpus: Corpus
    objective: Objective
    evaluator: Evaluator
    run_directory: RunDirectory
    pool: ResourcePool
    show_progress: bool

    def run_trials(
        self, records: list[TrialRecord], start_time: float, mlflow_logger: MlflowLogger
    ) -> Results:
        """Retrain any trial whose record was deleted, and then spend the rest of the budget."""
        repair_space = requeue_deleted_trials(self.run_directory, self.inputs.space, records)
        unfinished, previous_seconds = self.run_directory.read_unfinished(records)
        for space in filter(None, [repair_space, self.inputs.space]):
            is_repair = space is repair_space
            storage_callback = StorageCallback(self.run_directory, keep_all_models=is_repair)
            callbacks: list[SearchCallback] = [
                storage_callback,
                StudyCallback(self.run_directory),
                mlflow_logger,
            ]
            if self.show_progress:
                callbacks.append(ProgressDisplay())
            with SearchController(
                space,
                self.objective,
                records,
                unfinished,
                concurrency=self.pool.get_concurrency().requested,
                get_elapsed=lambda: previous_seconds + monotonic() - start_time,
                callbacks=callbacks,
                save_all_models=is_repair,
            ) as controller:
                if controller.has_next_trial():
                    self._run_on_ray(controller)
            records, unfinished = controller.records, controller.unfinished
        if record := find_target_trial(records, self.objective, self.inputs.space.options):
            log.info("Trial %d has reached the target, so no more trials start.", record.trial)
        return replace(self.run_directory.build_results(records), unfinished_count=len(unfinished))

    def _run_on_ray(self, controller: SearchController) -> None:
        # Imported here, so that an invalid input is reported without waiting for Ray to load.
        from tst_search.distributed.tune_runner import Trainable, configure_trainable, run_trials
        from tst_search.distributed.worker_config import build_worker_config

        inputs, corpus, pool = self.inputs, self.corpus, self.pool
        controller.report_message(
            f"Searching {inputs.space.name} on {corpus.name} to {self.objective}: "
            f"trials run {pool}."
        )
        controller.report_message(
            "Starting the workers. They first train the style classifier and the frozen critics, "
            "unless those are cached."
        )
        with start_ray_if_local(pool):
            worker_config = build_worker_config(
                inputs.space,
                corpus,
                self.objective,
                pool.request,
                self.run_directory.storage,
                evaluator_config=inputs.evaluator_config,
                model_metadata=inputs.model_metadata,
            )
            trainable = configure_trainable(Trainable, pool.request, worker_config=worker_config)
            run_trials(trainable, controller, pool, worker_config.driver.supervisor)

    def describe_final_scoring(self) -> str:
        """Return the progress line for `score_holdout`."""
        suffix = " This comes on top of --time." if self.inputs.space.options.time else ""
        return f"Final scoring on the holdout split.{suffix}"

    def score_holdout(self, results: Results) -> Results:
        """Return `results` with the holdout scores of its winner and of the baselines."""
        if winner := results.best:
            outputs = self._load_holdout_outputs(winner)
            holdout = save_holdout_predictions(
                self.run_directory.storage,
                self.evaluator,
                self.objective,
                outputs,
                trial=winner.trial,
                meaning_model=self.inputs.space.options.meaning_model,
            )
            by_direction = self.evaluator.score_by_direction(outputs, self.objective.holdout_split)
            results = replace(results, holdout=holdout, holdout_by_direction=by_direction)
        if results.has_scored_trial:
            results = replace(results, baselines=compute_baselines(self.evaluator, self.objective))
        return results

    def _load_holdout_outputs(self, winner: TrialRecord) -> list[list[str]]:
        """Complete or repair the files in best/, and read the rewrites of the holdout split."""
        storage = self.run_directory.storage
        self.run_directory.check_model(winner.trial)
        rebuild_truncated_config(storage, winner, self.inputs.model_metadata)
        postpone_damaged_rewrites(storage, self.corpus)
        complete_model(storage, BEST_DIRECTORY, self.corpus, self.evaluator.device_config)
        with storage.download_directory(BEST_DIRECTORY) as model_directory:
            return read_outputs(self.corpus, model_directory / "test", self.objective.holdout_split)
