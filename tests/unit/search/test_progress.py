"""What the terminal and a log show while trials run."""

import re

import pytest

from process_utils import wait_until
from simulation import OBJECTIVE, ONE_SEED, make_scores
from step_reports import make_report
from tst_search.search import progress
from tst_search.search.controller import SearchController
from tst_search.search.trial_protocol import ActivityStarted, EpochsCompleted, TrialStarted
from tst_search.space import load_space
from tst_search.training.trial_result import EpochResult

SPACE = ONE_SEED | {"loss_order": "together", "epochs": 4, "steps_per_epoch": 100}


@pytest.fixture
def wait_for_text(capsys, monkeypatch):
    """A function that returns once standard error has shown its argument."""
    monkeypatch.setattr(progress, "STATUS_INTERVAL_SECONDS", 0.01)
    chunks = []

    def has_text(text):
        chunks.append(capsys.readouterr().err)
        return text in re.sub(r"\x1b\[[\d;?]*\w", "", "".join(chunks))

    return lambda text: wait_until(lambda: has_text(text), 30)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_running_trial_shows_its_epoch_step_score_and_time_left(
    is_terminal, wait_for_text, monkeypatch
):
    for name, value in {"TTY_COMPATIBLE": int(is_terminal), "TERM": "xterm", "COLUMNS": 80}.items():
        monkeypatch.setenv(name, str(value))
    with SearchController(
        load_space(SPACE),
        OBJECTIVE,
        concurrency=1,
        get_elapsed=lambda: 0.0,
        callbacks=[progress.ProgressDisplay()],
    ) as controller:
        trial_id = controller.schedule_trial().trial
        controller.handle_event(trial_id, TrialStarted("node"))
        controller.handle_progress(trial_id, ActivityStarted("preparing X", is_shared=True))
        wait_for_text("trial 0: preparing X, once for all trials.")
        controller.handle_progress(trial_id, make_report(100))
        wait_for_text("epoch 1/4, step 100/400, 0:02:00 left, validating")
        epoch = EpochResult(
            number=1,
            steps=100,
            losses={},
            metrics=make_scores(61.0).metrics(),
            training_seconds=40.0,
            scoring_seconds=10.0,
        )
        controller.handle_event(trial_id, EpochsCompleted(epochs=[epoch], hardware="", seconds=50))
        controller.handle_progress(trial_id, make_report(150))
        # 250 steps of 0.4 s, and three validations of 10 s.
        wait_for_text("epoch 2/4, step 150/400, sta 61.0, 0:02:10 left")


def test_long_stage_repeats_its_description(wait_for_text):
    with progress.report_stage("Final scoring."):
        wait_for_text("Final scoring.\nFinal scoring. [0:00:0")


def test_disabled_stage_prints_nothing(capsys):
    with progress.report_stage("Final scoring.", is_enabled=False):
        pass
    assert capsys.readouterr() == ("", "")
