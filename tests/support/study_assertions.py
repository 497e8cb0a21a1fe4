"""The assertion that a search's Optuna study agrees with its records."""

import pytest

from tst_search.storage.sqlite_files import format_sqlite_uri

STATES = {"complete": "COMPLETE", "ineligible": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}


def get_study_uri(run_directory):
    return format_sqlite_uri(run_directory.local_path / "optuna.db")


def assert_study_matches_records(results, study=None):
    objective, trials = results.search_objective, (study or results.study).trials
    assert [t.number for t in trials if t.state.is_finished()] == [r.trial for r in results.trials]
    for record in results.trials:
        trial = trials[record.trial]
        assert trial.state.name == STATES[record.state]
        assert (trial.user_attrs["name"], trial.user_attrs["seed"]) == (record.name, record.seed)
        assert trial.datetime_start.timestamp() == pytest.approx(record.started, abs=1e-3)
        assert trial.duration.total_seconds() == pytest.approx(record.result.seconds, abs=1e-3)
        for name, value in trial.params.items():
            assert value == record.point.get(name, value) or record.point[name] is None
        if record.result.scores:
            assert trial.values == [record.metrics[name] for name in objective.objectives]
            assert (max(trial.constraints.values()) <= 0) == (record.state == "complete")
        if record.state != "failed":
            metric = objective.get_epoch_metric(record.config.get("epoch_metric", "objective"))
            epochs = [epoch for epoch in record.result.epochs if metric in epoch.metrics]
            assert trial.intermediate_values == {e.number: e.metrics[metric] for e in epochs}
