"""`train`: one configuration in this process, without Ray, Optuna or MLflow."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tst_search.api.inputs import Inputs, download_models
from tst_search.corpus import CorpusSource
from tst_search.distributed.resources import select_trial_device
from tst_search.errors import DamagedFileError, UserError
from tst_search.evaluation.baselines import Baselines
from tst_search.evaluation.objective import SelectOn
from tst_search.evaluation.output_files import read_outputs
from tst_search.evaluation.scores import Scores
from tst_search.modeling.model_files import FORMAT, delete_model, list_model_files, move_model
from tst_search.results.holdout_predictions import FILE_NAME as PREDICTIONS_FILE
from tst_search.results.holdout_predictions import (
    read_holdout_predictions,
    save_holdout_predictions,
)
from tst_search.results.model_store import BEST_DIRECTORY, DESCRIPTION_FILE
from tst_search.results.ownership import HOLDOUT_PREDICTION_KEYS, check_replaceable
from tst_search.results.run_directory import RunDirectory
from tst_search.space import SpaceSource
from tst_search.storage.atomic_io import make_partial_name
from tst_search.training.context import TrainingContext
from tst_search.training.corpus_defaults import get_corpus_defaults
from tst_search.training.model_export import write_model
from tst_search.training.trial_result import EpochResult, TrialResult
from tst_search.training.trial_runner import TrialRunner

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainResult:
    """The result of `train`.

    Attributes:
        output_directory: The output directory or URI. The model is in its `best/`.
        config: The settings that were trained.
        seed: The training seed.
        search: The scores of the best epoch on the validation split.
        holdout: Its scores on the holdout split.
        trial_result: The metrics and losses of every epoch.
        baselines: The holdout scores of the unchanged sources and of the references.
        select_on: The name of the validation split.
    """

    output_directory: Path | str
    config: dict[str, Any]
    seed: int
    search: Scores
    holdout: Scores
    trial_result: TrialResult
    baselines: Baselines | None
    select_on: SelectOn


def train(
    space: SpaceSource,
    *,
    out: str | os.PathLike[str],
    data: CorpusSource | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> TrainResult:
    """Train the default configuration of `space`, and save its best epoch in `out/best`.

    The default has the first value of each list and the midpoint of each range.

    Args:
        space: The name of a bundled search space, the path of a YAML file, or a mapping.
        out: The output directory, or a URI such as `s3://bucket/prefix`.
        data: The corpus: a directory, a table, `"demo"`, `"yelp"` or the result of `load_corpus`.
            Defaults to the space's `data`.
        seed: The training seed. Defaults to the space's `seed`.
        overrides: Values that replace keys of the space.

    Returns:
        The configuration, with its validation and holdout scores.

    Raises:
        UserError: If the space or the corpus is invalid, or if `out` is in use, or holds a search
            or a model with another configuration, seed or corpus.
    """
    inputs = Inputs.load(space, data, overrides, seed=seed, default_only=True)
    corpus = inputs.load_corpus()
    inputs = inputs.resolve_models(corpus)
    options, run_directory = inputs.space.options, RunDirectory(out)
    device_config = select_trial_device(options)
    config = inputs.space.apply_corpus_defaults(get_corpus_defaults(corpus)).get_config({})
    download_models([*options.evaluator_config.pretrained_models, *config.pretrained_models])
    context = TrainingContext(
        corpus, options.evaluator_config, device_config, inputs.build_objective(corpus)
    )
    storage, objective = run_directory.storage, context.objective

    with run_directory.lock():
        identity = {
            "config": config.to_dict(),
            "seed": options.seed,
            "corpus": corpus.train_digest,
            "corpus_digests": config.get_corpus_digests(corpus) or None,
        }
        _check_output_directory(run_directory, identity, corpus.styles)
        context.evaluator.check_judge()
        log.info("Training %s on %s (%s).", config.name, corpus.name, device_config)
        runner = TrialRunner(config, options.seed, context)
        while not runner.is_done:
            _log_epoch(runner.train_epoch(), config.trainer.epochs, runner.metric)
        result = runner.finish()
        assert result.scores, "a finished training has at least one epoch with every loss"
        staging_name = make_partial_name(BEST_DIRECTORY)
        try:
            with storage.upload_directory(staging_name, marker=DESCRIPTION_FILE) as model_directory:
                write_model(model_directory, runner, metadata=inputs.model_metadata, trial=None)
                outputs = read_outputs(corpus, model_directory / "test", objective.holdout_split)
            # This can replace only an identical model: `_check_output_directory` rejects any other.
            move_model(storage, staging_name, BEST_DIRECTORY, corpus.styles)
        finally:
            delete_model(storage, staging_name, corpus.styles)
        evaluator, meaning_model = context.evaluator, options.meaning_model
        holdout_scores = save_holdout_predictions(
            storage, evaluator, objective, outputs, trial=None, meaning_model=meaning_model
        )
        holdout_predictions = read_holdout_predictions(storage)
    return TrainResult(
        output_directory=run_directory.user_path,
        config=config.to_dict(),
        seed=options.seed,
        search=result.scores,
        holdout=holdout_scores,
        trial_result=result,
        baselines=holdout_predictions.baselines if holdout_predictions else None,
        select_on=objective.select_on,
    )


def _log_epoch(epoch: EpochResult, epoch_count: int, metric: str) -> None:
    values = epoch.losses | {key: epoch.metrics.get(key) for key in ("sta", "self_bleu", metric)}
    summary = ", ".join(f"{key} {value:.2f}" for key, value in values.items() if value)
    log.info("epoch %d of %d: %s", epoch.number, epoch_count, summary)


def _check_output_directory(
    run_directory: RunDirectory, identity: Mapping[str, object], styles: Sequence[str]
) -> None:
    """Raise `UserError` if there is a search, or a model.json that differs from `identity`."""
    if run_directory.has_search:
        raise UserError(f"{run_directory.user_path} holds a search: choose another --out.")
    check_replaceable(storage := run_directory.storage, PREDICTIONS_FILE, HOLDOUT_PREDICTION_KEYS)
    if file_names := list_model_files(storage, BEST_DIRECTORY, styles):
        try:
            stored_metadata = (
                storage.read_json(f"{BEST_DIRECTORY}/{DESCRIPTION_FILE}", FORMAT)
                if DESCRIPTION_FILE in file_names
                else {}
            )
        except DamagedFileError as error:
            raise UserError(
                f"{error} Move {storage.format_path(BEST_DIRECTORY)}, or choose another --out."
            ) from None
        if {key: stored_metadata.get(key) for key in identity} != identity:
            raise UserError(
                f"{storage.format_path(BEST_DIRECTORY)} holds another model, "
                "which this one would replace: choose another --out."
            )
