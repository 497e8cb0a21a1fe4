"""MLflow during a search, on real SQLite stores. The tests send a worker's events, without Ray."""

import json
import random
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from mlflow_assertions import assert_runs_match_records, read_curve
from process_utils import get_mlflow_runs, wait_until
from simulation import OBJECTIVE, ONE_SEED, make_scores, simulate_curve
from step_reports import make_report
from tst_search.evaluation.objective import Objective
from tst_search.results.run_directory import RunDirectory
from tst_search.search.controller import SearchController
from tst_search.search.storage_callback import StorageCallback
from tst_search.search.trial_protocol import EpochsCompleted, TrialStarted
from tst_search.space import load_space
from tst_search.storage.sqlite_files import format_sqlite_uri
from tst_search.tracking import mlflow_logger
from tst_search.tracking.database import get_local_uri
from tst_search.tracking.merged_database import MergedDatabase
from tst_search.training.trial_result import Sample, TrialResult

SPACE = ONE_SEED | {"loss_order": "rec-class", "class_weight": [0.1, 0.2, 0.3], "period": 2}
SPACE |= {"epochs": 4, "steps_per_epoch": 10, "batch_size": 8, "pruner": "none"}
SAMPLE = Sample(style="positive", source="it was bad .", rewrite="it was good .")


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(mlflow_logger, "UPDATE_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(mlflow_logger, "RETRY_INTERVAL_SECONDS", 0.05)


def create_search(path, objective=OBJECTIVE):
    run_directory, corpus = RunDirectory(path), {"name": "reviews", "digest": "0123abcd"}
    run_directory.open(
        name="space", objective=objective, signature="", basis={"period": 2}, corpus=corpus
    )
    return run_directory


@contextmanager
def resume_search(run_directory, **options):
    """Yield a controller. The block ends as a killed search does: nothing more is logged."""
    records = run_directory.read_records()
    with closing(mlflow_logger.MlflowLogger(run_directory, **options)) as logger:
        yield SearchController(
            load_space(SPACE),
            run_directory.objective,
            records,
            run_directory.read_unfinished(records)[0],
            concurrency=1,
            get_elapsed=lambda: 0.0,
            callbacks=[StorageCallback(run_directory), logger],
        ).__enter__()


def start_trial(controller):
    trial = controller.schedule_trial()
    controller.handle_event(trial.trial, TrialStarted("node"))
    return trial


def get_epochs(trial):
    return [
        replace(epoch, steps=10 * epoch.number, losses={"rec": 1 / epoch.number})
        for epoch in simulate_curve(trial, 80, None)
    ]


def send_steps(controller, trial, steps):
    """Report each of `steps`, and each epoch that ends with one of them."""
    for step in steps:
        controller.handle_progress(trial.trial, make_report(step))
        if step % 10 == 0:
            epochs = get_epochs(trial)[len(controller.running[trial.trial].epochs) : step // 10]
            event = EpochsCompleted(epochs=epochs, hardware="cpu", seconds=1.0)
            controller.handle_event(trial.trial, event)


def finish_trial(controller, trial, sta=80.0, self_bleu=1.0):
    scores = replace(make_scores(sta), self_bleu=self_bleu)
    result = TrialResult(epochs=get_epochs(trial), best_epoch=4, scores=scores, samples=[SAMPLE])
    controller.end_trial(trial.trial, result)


def wait_for_run(uri, predicate):
    """Return the client and the run of trial 0, once `predicate(run)` is true."""

    def is_logged():
        try:
            return predicate(get_mlflow_runs(uri)[2][0])
        except AttributeError, KeyError, ValueError:  # the experiment or a run does not exist yet
            return False

    wait_until(is_logged, 120)
    client, _, children = get_mlflow_runs(uri)
    return client, children[0]


def sync_search(run_directory):
    with closing(mlflow_logger.MlflowLogger(run_directory)) as logger:
        logger.sync(run_directory.read(), "KILLED")


def test_run_shows_a_trial_from_its_start_to_its_end(tmp_path, small_corpus):
    run_directory = create_search(tmp_path)
    uri = get_local_uri(run_directory)
    with resume_search(run_directory, corpus=small_corpus, corpus_source="/data") as controller:
        trial = start_trial(controller)
        wait_until((tmp_path / "mlflow.db").exists)
        _, run = wait_for_run(uri, lambda run: run.data.params["class_entry"] == "2")
        assert (run.info.status, run.data.tags["state"]) == ("RUNNING", "running")
        dataset = run.inputs.dataset_inputs[0].dataset
        assert (dataset.name, dataset.digest) == ("reviews", "0123abcd")
        assert json.loads(dataset.source) == {"uri": "/data"}
        assert json.loads(dataset.profile)["train"] == dict.fromkeys(small_corpus.styles, 1500)

        send_steps(controller, trial, [5])
        _, run = wait_for_run(uri, lambda run: "train/loss_rec" in run.data.metrics)
        assert run.data.metrics == {
            "train/loss_rec": 20.0,
            "train/learning_rate": 0.01,
            "train/gradient_norm": 3.0,
            "train/sentences_per_second": 5 * 8 / 2,
            "system/process_memory_megabytes": 500.0,
            "entry/rec": 1.0,
            "entry/class": 0.0,
        }
        send_steps(controller, trial, [10])
        controller.pause_trial(trial.trial, "its worker died.")
        _, run = wait_for_run(uri, lambda run: run.info.status == "SCHEDULED")
        assert (run.data.tags["state"], run.data.metrics["loss/rec"]) == ("paused", 1.0)

        trial = start_trial(controller)
        client, _ = wait_for_run(uri, lambda run: run.info.status == "RUNNING")
        send_steps(controller, trial, [20, 30])
        finish_trial(controller, trial)
    assert_runs_match_records(uri, controller.records)
    assert read_curve(client, run, "entry/class") == {1: 0, 10: 0, 20: 0, 21: 1, 30: 1, 40: 1}
    table = client.load_table(run.info.experiment_id, "samples.json", extra_columns=["run_id"])
    assert table.values.tolist() == [[SAMPLE.source, SAMPLE.rewrite, "positive", run.info.run_id]]


@pytest.mark.parametrize("seed", range(3))
def test_trial_is_one_run_with_no_step_twice_after_any_stops(seed, tmp_path):
    run_directory, rng = create_search(tmp_path), random.Random(seed)
    uri, expected_steps, run_ids = get_local_uri(run_directory), [0], set()
    for stop_step in sorted(rng.sample(range(5, 40), 3)):
        checkpoint_step = 10 * (expected_steps[-1] // 10)
        steps = [
            step
            for step in range(checkpoint_step + 1, stop_step + 1)
            if step % 10 == 0 or rng.random() < 0.4
        ]
        expected_steps += [step for step in steps if step > expected_steps[-1]]
        with resume_search(run_directory) as controller:
            send_steps(controller, start_trial(controller), steps)
        if rng.random() < 0.5:  # as `ui` does
            sync_search(run_directory)
            assert get_mlflow_runs(uri)[2][0].info.status == "SCHEDULED"
        run_ids.add(get_mlflow_runs(uri)[2][0].info.run_id)
    with resume_search(run_directory) as controller:
        finish_trial(controller, start_trial(controller))
    assert_runs_match_records(uri, controller.records)
    client, _, children = get_mlflow_runs(uri)
    assert run_ids == {children[0].info.run_id}
    assert [0, *read_curve(client, children[0], "train/loss_rec")] == expected_steps


def test_reports_during_an_outage_are_logged_after_it(tmp_path, caplog):
    run_directory, store = create_search(tmp_path / "search"), tmp_path / "team.db"
    store.write_text("not a database")
    with resume_search(run_directory, uri=format_sqlite_uri(store)) as controller:
        trial = start_trial(controller)
        send_steps(controller, trial, [5, 10])
        wait_until(lambda: "Logging to MLflow failed" in caplog.text)
        store.unlink()
        send_steps(controller, trial, [15])
    client, _, children = get_mlflow_runs(format_sqlite_uri(store))
    assert [*read_curve(client, children[0], "train/loss_rec")] == [5, 10, 15]
    assert "could not be brought" not in caplog.text


def test_moved_search_continues_the_curves_of_its_unfinished_trial(tmp_path):
    with resume_search(create_search(tmp_path / "old")) as controller:
        send_steps(controller, start_trial(controller), [5, 10, 15])
    run_directory = RunDirectory((tmp_path / "old").rename(tmp_path / "new"))
    with resume_search(run_directory) as controller:
        send_steps(controller, trial := start_trial(controller), [14, 20])
        finish_trial(controller, trial)
    assert_runs_match_records(get_local_uri(run_directory), controller.records)
    client, _, children = get_mlflow_runs(get_local_uri(run_directory))
    assert [*read_curve(client, children[0], "train/loss_rec")] == [5, 10, 15, 20]
    assert children[0].data.tags["search"] == "new"


def test_runs_of_release_0_4_are_kept_and_a_changed_space_is_tagged(tmp_path):
    run_directory = create_search(tmp_path)
    uri = get_local_uri(run_directory)
    with resume_search(run_directory) as controller:
        finish_trial(controller, start_trial(controller))
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as connection, connection:
        connection.execute("DELETE FROM tags WHERE key IN ('record', 'seed')")  # added since
    run_id = get_mlflow_runs(uri)[2][0].info.run_id
    run_directory.header["basis"] = {"period": [1, 2], "width": 8}
    with resume_search(run_directory) as controller:
        finish_trial(controller, start_trial(controller))
    assert_runs_match_records(uri, controller.records)
    _, parent, children = get_mlflow_runs(uri)
    assert children[0].info.run_id == run_id
    assert (parent.data.params["space/period"], parent.data.params["space/width"]) == ("2", "8")
    assert parent.data.tags["space/period"] == "[1, 2]"


def test_pareto_tags_follow_the_front(tmp_path, small_corpus):
    objective = Objective.from_corpus(small_corpus, objectives=["sta", "self_bleu"])
    run_directory = create_search(tmp_path, objective)
    for scores, expected in (((70, 50), [0]), ((90, 20), [1, 0]), ((80, 60), [1, 2])):
        with resume_search(run_directory) as controller:
            finish_trial(controller, start_trial(controller), *map(float, scores))
        client, parent, children = get_mlflow_runs(get_local_uri(run_directory))
        assert json.loads(parent.data.tags["pareto_trials"]) == expected
        assert {trial: run.data.tags["pareto"] for trial, run in children.items()} == {
            trial: json.dumps(trial in expected) for trial in children
        }
    table = client.load_table(parent.info.experiment_id, "pareto.json")
    assert table[["trial", "sta", "self_bleu"]].values.tolist() == [[1, 90, 20], [2, 80, 60]]


def test_merged_database_follows_its_searches(tmp_path):
    from mlflow import MlflowClient

    searches = [create_search(tmp_path / name / "out") for name in ("first", "second")]
    for run_directory in searches:
        with resume_search(run_directory) as controller:
            send_steps(controller, start_trial(controller), [5])
    merged = MergedDatabase(tmp_path / "merged.db", searches)
    client = MlflowClient(format_sqlite_uri(merged.path))

    def read_steps():
        merged.refresh()
        runs = client.search_runs([merged.experiment_id], "tags.trial = '0'")
        for run in runs:
            assert run.info.run_name.startswith(f"{run.data.tags['search']}: 0 rec-class")
            assert run.inputs.dataset_inputs[0].dataset.name == "reviews"
        runs.sort(key=lambda run: run.data.tags["search"])
        return [[*read_curve(client, run, "train/loss_rec")] for run in runs]

    assert read_steps() == [[5], [5]]
    with resume_search(searches[1]) as controller:
        send_steps(controller, start_trial(controller), [7])
    assert read_steps() == [[5], [5, 7]]
    (searches[1].local_path / "mlflow.db").unlink()
    with resume_search(searches[1]) as controller:
        send_steps(controller, start_trial(controller), [2, 4, 6])
    assert read_steps() == [[5], [2, 4, 6]]
