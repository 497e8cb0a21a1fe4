"""optuna.db, for simulated searches."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import optuna
import pytest

import tst_search
from simulation import OBJECTIVE, ORDERS, simulate_search
from study_assertions import assert_study_matches_records, get_study_uri
from tst_search.results.run_directory import RunDirectory
from tst_search.search.callbacks import SearchCallback
from tst_search.search.storage_callback import StorageCallback
from tst_search.search.study_callback import StudyCallback
from tst_search.space import load_space

SPACE = {"loss_order": ORDERS[:-1], "period": [1, 2], "epochs": 9, "patience": 9, "trials": 12}
SPACE |= {"learning_rate": {"low": 1e-3, "high": 1e-2, "log": True}}


def run_search(path, values=SPACE, callbacks=(), **options):
    run_directory, space = RunDirectory(path), load_space(values)
    parameters = {name: dimension.to_json() for name, dimension in space.parameters.items()}
    run_directory.open(
        name="space",
        objective=OBJECTIVE,
        signature="",
        basis=space.to_json(),
        parameters=parameters,
    )
    return simulate_search(
        values,
        callbacks=[StorageCallback(run_directory), StudyCallback(run_directory), *callbacks],
        get_score=lambda trial: 90 - 8 * ORDERS.index(trial.config["loss_order"]) + trial.seed,
        get_reason=lambda trial: "padded" if trial.trial == 1 else None,
        **options,
    )


def open_study(path, name=None):
    return optuna.load_study(study_name=name, storage=get_study_uri(RunDirectory(path)))


def describe_trials(study):
    return [
        (t.state, t.values, t.params, t.intermediate_values, t.constraints) for t in study.trials
    ]


def test_the_study_is_live_and_equals_one_that_is_rebuilt(tmp_path):
    class CurveCheck(SearchCallback):
        check_count = 0

        def on_epoch_end(self, search, trial_id, epoch):
            if epoch.number == 3 and trial_id < 2:
                trial = tst_search.load_results(tmp_path).study.trials[trial_id]
                assert (trial.state.name, trial.last_step) == ("RUNNING", 3) and trial.params
                self.check_count += 1

    run_search(tmp_path, callbacks=[curve_check := CurveCheck()])
    results, study = tst_search.load_results(tmp_path), open_study(tmp_path)
    assert curve_check.check_count == 2
    assert {r.state for r in results.trials} == {"complete", "pruned", "ineligible"}
    assert_study_matches_records(results, study)
    assert study.best_value == max(
        r.metrics["sta"] for r in results.trials if r.state == "complete"
    )
    assert (
        optuna.importance.get_param_importances(study).keys() == load_space(SPACE).parameters.keys()
    )
    assert optuna.visualization.plot_parallel_coordinate(study).data

    expected, database = describe_trials(study), tmp_path / "optuna.db"
    database.unlink()
    assert describe_trials(results.study) == expected
    database.write_bytes(database.read_bytes()[:9000])
    assert describe_trials(results.study) == expected
    assert (tmp_path / "optuna.db.1.bak").stat().st_size == 9000


def test_an_update_keeps_what_the_user_added(tmp_path):
    other_study = optuna.create_study(
        study_name="space", storage=get_study_uri(RunDirectory(tmp_path))
    )
    other_study.optimize(lambda trial: trial.suggest_float("period", 0, 1), n_trials=1)
    first = run_search(tmp_path, SPACE | {"trials": 3})
    study = tst_search.load_results(tmp_path).study
    study.set_user_attr("note", "mine")
    study.enqueue_trial({"period": 2})

    run_search(tmp_path, SPACE | {"trials": 5, "period": [3, 4]}, resume_from=first)
    results = tst_search.load_results(tmp_path)
    assert_study_matches_records(results, study := open_study(tmp_path, study.study_name))
    assert study.trials[0].distributions["period"].choices == (1, 2, 3, 4)
    assert study.user_attrs["note"] == "mine" and len(open_study(tmp_path, "space").trials) == 1
    backup = optuna.load_study(
        study_name=study.study_name, storage=f"sqlite:///{tmp_path}/optuna.db.1.bak"
    )
    assert len(backup.trials) == 4


def test_a_replaced_or_deleted_record_changes_the_study(tmp_path):
    first, second, _ = run_search(tmp_path, SPACE | {"trials": 3}, concurrency=1).records
    failed = replace(second, result=replace(second.result, error="diverged"), elapsed=99.0)
    RunDirectory(tmp_path).add_record(failed)
    RunDirectory(tmp_path).archive_record(first)
    trials = tst_search.load_results(tmp_path).study.trials
    assert [trial.user_attrs["reason"] for trial in trials[:2]] == [
        "its record is missing",
        "diverged",
    ]
    assert len(trials) == 3


def test_a_database_error_does_not_stop_the_search(tmp_path, caplog):
    class TableDropper(SearchCallback):
        def on_trial_end(self, search, record):
            if record.trial == 0:
                with closing(sqlite3.connect(tmp_path / "optuna.db")) as connection:
                    connection.execute("DROP TABLE trial_intermediate_values")

    assert len(run_search(tmp_path, SPACE | {"trials": 3}, [TableDropper()]).records) == 3
    assert "optuna.db could not be updated" in caplog.text
    assert [trial.state.is_finished() for trial in open_study(tmp_path).trials] == [True] * 3


def test_load_results_needs_a_search(tmp_path):
    with pytest.raises(tst_search.UserError, match="holds no search"):
        tst_search.load_results(tmp_path)
