"""Stuck trials, failed shared artifacts, signals and dead Ray processes, on real Ray."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
import yaml
from ray import tune

import tst_search
from process_utils import COMMAND, get_mlflow_runs, list_surviving_processes, wait_until
from tst_search.distributed.supervisor import (
    OVERTIME_STALL_SECONDS,
)
from tst_search.results.run_directory import RunDirectory
from tst_search.tracking.database import get_local_uri
from unreliable_generator import SLOW_SECONDS, TIMEOUT_SECONDS


@pytest.fixture
def space(fast_settings, small_corpus_directory, tmp_path):
    pytest.importorskip("kenlm")  # it loads well within the timeout
    return fast_settings | {
        "data": str(small_corpus_directory),
        "generator": "unreliable_generator:Unreliable",
        "marker_directory": str(tmp_path),
        "language_model": "kenlm",
        "loss_order": "together",
        "epochs": 1,
        "steps_per_epoch": SLOW_SECONDS,
        "seeds": 1,
        "baseline": "none",
        "pruner": "none",
    }


@contextmanager
def start_blocked_search(space, directory, *, from_python=False, **environment):
    """Yield a search's process and its descendants, once its only trial is stuck."""
    path, output_directory = directory / "space.yaml", directory / "out"
    path.write_text(yaml.safe_dump(space | {"behavior": "block", "trials": 1}))
    command = [*COMMAND, "run", path, "--out", output_directory]
    if from_python:
        script = "import sys, tst_search; tst_search.run(sys.argv[1], out=sys.argv[2])"
        command = [sys.executable, "-c", script, path, output_directory]
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with (directory / "output").open("w") as output:
        process = psutil.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, env=os.environ | environment
        )
    try:
        wait_until(lambda: (directory / "blocked").exists() or process.poll() is not None)
        assert process.poll() is None, (directory / "output").read_text()
        descendants = process.children(recursive=True)
        yield process, descendants
        assert not list_surviving_processes(descendants)
    finally:
        if process.poll() is None:
            process.kill()


def get_parent_run_status(output_directory):
    return get_mlflow_runs(get_local_uri(RunDirectory(output_directory)))[1].info.status


@pytest.mark.usefixtures("shared_ray")
def test_only_stuck_trials_and_dependents_of_failed_artifact_fail(space, tmp_path):
    expected_errors = {
        "slow": None,  # its one epoch takes longer than the timeout
        "block": f"no progress for {TIMEOUT_SECONDS}s (trial_timeout)",
        "prepare_raises": "the preparation raised",
        "prepare_refuses": "the preparation refused its input",
        "prepare_exits": "died twice",
        "outage_once": None,  # it is paused, and resumes
        "normal": None,
    }
    space |= {"behavior": [*expected_errors], "trial_timeout": f"{TIMEOUT_SECONDS}s"}
    results = tst_search.run(space, out=tmp_path / "out", trials=7, progress=False)

    errors = {record.config["behavior"]: record.result.error for record in results.trials}
    for behavior, expected in expected_errors.items():
        assert errors[behavior] is None if expected is None else expected in errors[behavior]


@pytest.mark.usefixtures("shared_ray")
def test_tunable_continues_after_lock_holder_dies_or_trial_is_stuck(space, tmp_path, caplog):
    # One trial dies holding the lock. Another then holds it for longer than the third's timeout.
    behaviors = ["prepare_exits_once"] * 3 + ["block"]
    space |= {"trial_timeout": f"{TIMEOUT_SECONDS}s", "epochs": 2}
    user_file = tmp_path / "out/checkpoints/mine/weights.pt"
    user_file.parent.mkdir(parents=True)
    user_file.touch()
    with tst_search.tunable(space, out=tmp_path / "out") as trainable:
        results = tune.Tuner(
            trainable,
            param_space={"behavior": tune.grid_search(behaviors)},
            tune_config=tune.TuneConfig(reuse_actors=True, time_budget_s=240),
            run_config=tune.RunConfig(storage_path=str(tmp_path / "tune"), verbose=0),
        ).fit()

    failed = sorted(result.config["behavior"] for result in results if result.error)
    assert failed == ["block", "prepare_exits_once"]
    completed = [result.metrics for result in results if not result.error]
    assert all(metrics["done"] and {"score", "sta"} <= metrics.keys() for metrics in completed)
    assert caplog.text.count("(trial_timeout)") == 1
    assert [*(tmp_path / "out/checkpoints").glob("*/*")] == [user_file]


def test_stuck_search_ends_after_its_time_limit_under_a_long_tmpdir(space, tmp_path):
    temp_directory = tmp_path / ("long" * 20)
    temp_directory.mkdir()
    space |= {"time": "1s"}
    with start_blocked_search(space, tmp_path, TMPDIR=str(temp_directory)) as (process, _):
        assert process.wait(OVERTIME_STALL_SECONDS + 45) == 1
    assert "set trial_timeout" in (tmp_path / "output").read_text()
    assert json.loads((tmp_path / "out/results.json").read_text())["trials"] == []  # it is paused
    assert any(temp_directory.glob("ray/session_*/logs/raylet.out"))


def test_sigterm_interrupts_a_python_program_as_ctrl_c_does(space, tmp_path):
    with start_blocked_search(space, tmp_path, from_python=True) as (process, descendants):
        for target in [*descendants, process]:  # Slurm signals every process of the job
            with suppress(psutil.NoSuchProcess):
                target.terminate()
        process.wait(90)
    output = (tmp_path / "output").read_text()
    assert "SIGTERM received" not in output and output.splitlines()[-1] == "KeyboardInterrupt"
    assert get_parent_run_status(tmp_path / "out") == "KILLED"


def test_dead_raylet_stops_the_search_with_a_message(space, tmp_path):
    with start_blocked_search(space, tmp_path) as (process, _):
        [raylet] = [child for child in process.children() if child.name() == "raylet"]
        raylet.kill()
        assert process.wait(90) == 2
    output = (tmp_path / "output").read_text()
    assert "raylet process died with exit code -9" in output
    assert "Traceback" not in output and "state-dump" not in output
    assert get_parent_run_status(tmp_path / "out") == "KILLED"
    assert not RunDirectory(tmp_path / "out").read_records()
