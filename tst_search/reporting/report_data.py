"""Loading of the data that a report needs from a run directory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tst_search.corpus.corpus import Split
from tst_search.errors import UserError
from tst_search.evaluation.baselines import Baselines
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import Scores
from tst_search.modeling.model_files import FORMAT as MODEL_FORMAT
from tst_search.reporting.bootstrap import BootstrapDistribution
from tst_search.results.holdout_predictions import (
    FILE_NAME,
    HoldoutPredictions,
    read_holdout_predictions,
)
from tst_search.results.leaderboard import Interval
from tst_search.results.model_store import BEST_DIRECTORY, DESCRIPTION_FILE
from tst_search.results.results import Results
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.backends import Storage, open_storage

Location = str | os.PathLike[str]

_RERUN_ADVICE = "Run the same command again to add them: a finished search trains no more trials."


@dataclass(frozen=True, kw_only=True)
class ReportData:
    """The stored results of one `run` or `train`."""

    label: str
    objective: Objective
    signature: str
    results: Results | None  # None for the output of `train`
    config: dict[str, Any] | None  # the winner's
    holdout: Scores | None
    predictions: HoldoutPredictions | None
    missing_predictions_reason: str | None = None

    @property
    def split(self) -> Split:
        """The split on which `holdout` was scored."""
        return self.predictions.split if self.predictions else self.objective.holdout_split

    @property
    def baselines(self) -> Baselines | None:
        """The holdout baselines. A search without a winner has them only in `results.json`."""
        stored_baselines = self.predictions.baselines if self.predictions else None
        return stored_baselines or (self.results.baselines if self.results else None)

    @cached_property
    def bootstrap(self) -> BootstrapDistribution | None:
        """The bootstrap distribution of the holdout scores, if there are predictions."""
        if self.predictions is None:
            return None
        return BootstrapDistribution(self.predictions.rewrites, self.predictions.scores)

    def compute_interval(self, key: str) -> Interval | None:
        """Return the bootstrap interval of the holdout metric `key`, or None if it has none."""
        return self.bootstrap.compute_interval(key) if self.bootstrap else None


def read_report_data(run_directories: Sequence[Location]) -> list[ReportData]:
    """Read each distinct one of `run_directories`, labeled by its shortest unique path suffix.

    Raises:
        UserError: If a directory contains neither a search nor a model with holdout predictions.
    """
    locations_by_path = {
        open_storage(location).format_path(): location for location in run_directories
    }
    paths = [
        Path(display_path.partition("?")[0]).parts
        if "://" in display_path
        else Path(display_path).resolve().parts
        for display_path in locations_by_path
    ]
    depths = range(1, max(map(len, paths)) + 1)
    depth = next((n for n in depths if len({p[-n:] for p in paths}) == len(paths)), 1)
    return [
        _read_run(location, Path(*path[-depth:]).as_posix())
        for location, path in zip(locations_by_path.values(), paths, strict=True)
    ]


def _read_run(location: Location, label: str) -> ReportData:
    run_directory, storage = RunDirectory(location), open_storage(location)
    if not run_directory.has_search:
        return _read_training_run(storage, label)
    results = run_directory.read()
    predictions, missing_reason = (
        _read_winner_predictions(results, storage) if results.best else (None, None)
    )
    return ReportData(
        label=label,
        objective=results.search_objective,
        signature=results.signature,
        results=results,
        config=results.best.config if results.best else None,
        holdout=predictions.scores if predictions else results.holdout,
        predictions=predictions,
        missing_predictions_reason=missing_reason,
    )


def _read_winner_predictions(
    results: Results, storage: Storage
) -> tuple[HoldoutPredictions | None, str | None]:
    """Return the winner's holdout predictions and None, or None and why they are unavailable."""
    try:
        predictions = read_holdout_predictions(storage)
    except UserError as error:
        message = str(error).replace(storage.format_path(FILE_NAME), FILE_NAME)
        return None, f"{message} {_RERUN_ADVICE}"
    winner = results.best and results.best.trial, results.signature
    if predictions and (predictions.trial, predictions.scores.signature) == winner:
        return predictions, None
    cause = (
        f"{FILE_NAME} belongs to an earlier winner"
        if predictions
        else f"The directory has no {FILE_NAME}"
    )
    remedy = _RERUN_ADVICE if results.holdout else "They are written when the search ends."
    return None, f"{cause}. {remedy}"


def _read_training_run(storage: Storage, label: str) -> ReportData:
    if not storage.exists(description_path := f"{BEST_DIRECTORY}/{DESCRIPTION_FILE}"):
        raise UserError(
            f"{storage.format_path()} contains no search: expected the --out of run or train."
        )
    if (predictions := read_holdout_predictions(storage)) is None:
        raise UserError(
            f"{storage.format_path()} contains a model but no {FILE_NAME}: "
            "run the same train command again."
        )
    return ReportData(
        label=label,
        objective=Objective(
            objective=predictions.objective,
            direction=predictions.direction,
            select_on="dev" if predictions.split == "all" else "search",
        ),
        signature=predictions.scores.signature,
        results=None,
        config=storage.read_json(description_path, MODEL_FORMAT)["config"],
        holdout=predictions.scores,
        predictions=predictions,
    )
