"""A trial's lifecycle, as the controller's callbacks and the run directory see it."""

from dataclasses import replace

import pytest

from simulation import OBJECTIVE, ONE_SEED, make_scores, simulate_curve
from tst_search import UserError
from tst_search.results.run_directory import RunDirectory
from tst_search.search.callbacks import SearchCallback
from tst_search.search.controller import SearchController
from tst_search.search.progress import ProgressDisplay
from tst_search.search.storage_callback import StorageCallback
from tst_search.search.trial_protocol import (
    EpochsCompleted,
    SearchAborted,
    TrialFinished,
    TrialStarted,
)
from tst_search.space import load_space
from tst_search.training.trial_result import TrialResult

SPACE = ONE_SEED | {"loss_order": "together", "class_weight": [0.1, 0.2], "epochs": 8}


def create_controller(*callbacks):
    return SearchController(
        load_space(SPACE), OBJECTIVE, concurrency=1, get_elapsed=lambda: 0.0, callbacks=callbacks
    )


def run_trial(controller, score):
    """Send the events of a trial that rises to `score`, until it is pruned or finishes."""
    trial = controller.schedule_trial()
    epochs = simulate_curve(trial, score, None)
    events = [
        TrialStarted("node"),
        *(EpochsCompleted(epochs=[e], hardware="cpu", seconds=e.number) for e in epochs[:-1]),
        TrialFinished(TrialResult(epochs=epochs, scores=make_scores(score), seconds=len(epochs))),
    ]
    assert any(controller.handle_event(trial.trial, event) for event in events)
    return controller.end_trial(trial.trial, controller.running[trial.trial].result)


def test_pruned_trial_keeps_its_epochs_hardware_and_duration():
    controller = create_controller()
    assert run_trial(controller, 90).state == "complete"
    record = run_trial(controller, 10)
    assert (record.state, len(record.result.epochs)) == ("pruned", 2)
    assert (record.result.hardware, record.result.seconds) == ("cpu", 2)
    assert not controller.running and not controller.has_next_trial()


def test_paused_trial_resumes_first_and_discards_the_previous_attempt():
    controller = create_controller()
    trial = controller.schedule_trial()
    controller.handle_event(trial.trial, TrialStarted("node"))
    controller.pause_trial(trial.trial, "its worker died.")
    assert not controller.running and len(controller.paused) == 1
    assert replace(controller.schedule_trial(), started=trial.started) == trial
    assert not controller.paused and controller.running[trial.trial].node_id is None


def test_storage_has_a_trial_before_it_starts_and_its_record_once_it_ends(tmp_path):
    run_directory = RunDirectory(tmp_path)
    run_directory.open(name="test", objective=OBJECTIVE, signature="", basis={})
    with create_controller(StorageCallback(run_directory)) as controller:
        trial = controller.schedule_trial()
        assert run_directory.read_unfinished([])[0] == [trial]
        record = controller.end_trial(trial.trial, TrialResult(error="out of memory"))
        assert run_directory.read_records() == [record]
    assert run_directory.read_unfinished([])[0] == []


def test_aborted_search_ends_every_callback_even_if_one_raises():
    abort_flags = []

    class FailingCallback(SearchCallback):
        def on_search_end(self, search, *, is_aborted):
            abort_flags.append(is_aborted)
            raise OSError("cleanup failed")

    with (
        pytest.raises(OSError, match="cleanup failed"),
        create_controller(FailingCallback(), FailingCallback()) as controller,
    ):
        trial = controller.schedule_trial()
        controller.handle_event(trial.trial, SearchAborted("The disk is full."))
    assert abort_flags == [True, True]


def test_search_aborted_event_raises_its_message():
    controller = create_controller()
    with pytest.raises(UserError, match="The disk is full"):
        controller.handle_event(
            controller.schedule_trial().trial, SearchAborted("The disk is full")
        )


def test_progress_reports_each_trial_and_a_shortage_of_nodes_once(capsys):
    with create_controller(ProgressDisplay()) as controller:
        run_trial(controller, 90)
        controller.schedule_trial()
        for _ in range(2):
            controller.set_concurrency(1, available=0, resources="1 CPU")
    trial_line, waiting_line = capsys.readouterr().err.splitlines()
    assert trial_line.startswith("trial 0 (") and "sta 90.000 in 8 s [1 of 2 done" in trial_line
    assert "room for 0 of 1 trial. Each trial requests 1 CPU." in waiting_line
