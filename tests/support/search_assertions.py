"""A small search, and the assertion that interruptions have not changed its results."""

from functools import cache

import optuna
import yaml

import tst_search
from process_utils import get_mlflow_runs
from study_assertions import assert_study_matches_records, get_study_uri
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.results.run_directory import RunDirectory
from tst_search.tracking.database import get_local_uri
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.trial_runner import TrialRunner


class SmallSearch:
    def __init__(self, path, fast_settings, data):
        self.path, self._data, self._language_model = path, data, fast_settings["language_model"]
        values = fast_settings | {
            "data": str(data),
            "loss_order": ["rec-bt-class", "rec-class-bt", "together"],
            "discriminator": ["none", "multiclass"],
            "period": 2,
            "epochs": 8,
            "patience": 8,
            "sampler": "grid",
            "pruner": "none",
            "trials": 6,
        }
        path.write_text(yaml.safe_dump(values))
        self._expected_by_key = {}

    def assert_complete(self, output_directory, trial_count=6, tracking_uri=None, study_uri=None):
        run_directory = RunDirectory(output_directory)
        records, results = (
            run_directory.read_records(),
            run_directory.storage.read_json("results.json", 1),
        )
        trial_ids = [trial["trial"] for trial in results["trials"]]
        assert [record.trial for record in records] == trial_ids == [*range(trial_count)]
        assert len({record.key for record in records}) == trial_count
        for record in records:
            assert get_curve_and_scores(record.result) == self._train_uninterrupted(record)
        best = results["best"]
        assert (
            best["holdout"]
            and run_directory.storage.read_json("best/model.json", 9)["trial"] == best["trial"]
        )
        _, parent, children = get_mlflow_runs(tracking_uri or get_local_uri(run_directory))
        assert sorted(children) == trial_ids
        assert {run.info.status for run in [parent, *children.values()]} == {"FINISHED"}
        # Opened directly: `Results.study` would first repair it.
        study = optuna.load_study(
            study_name=None, storage=study_uri or get_study_uri(run_directory)
        )
        assert_study_matches_records(run_directory.read(), study)
        leftover_files = [
            n
            for n in run_directory.storage.list_files("")
            if n.startswith("checkp") or "partial" in n
        ]
        assert not leftover_files
        return results["trials"]

    def _train_uninterrupted(self, record):
        """Train the configuration of `record` without checkpoints; return its curve and scores."""
        if record.key not in self._expected_by_key:
            runner = TrialRunner(
                Config.from_dict(record.config),
                record.seed,
                _get_training_context(self._data, self._language_model),
            )
            while not runner.is_done:
                runner.train_epoch()
            self._expected_by_key[record.key] = get_curve_and_scores(runner.finish())
        return self._expected_by_key[record.key]


@cache
def _get_training_context(data, language_model):
    return TrainingContext(
        tst_search.load_corpus(data), EvaluatorConfig(language_model), DeviceConfig.detect()
    )


def get_curve_and_scores(result):
    return [(epoch.losses, epoch.metrics) for epoch in result.epochs], result.scores
