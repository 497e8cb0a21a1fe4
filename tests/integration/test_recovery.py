"""Searches that are killed, run out of disk or run out of time, and then resume."""

import json
import random
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tst_search
from mlflow_assertions import assert_runs_match_records, read_curve
from process_utils import (
    COMMAND,
    get_mlflow_runs,
    list_surviving_processes,
    wait_until,
    watch_process,
)
from tst_search.modeling.serialization import read_model
from tst_search.results.run_directory import RunDirectory
from tst_search.tracking.database import get_local_uri

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.usefixtures("shared_ray")
def test_prefixes_are_shared_and_no_trial_waits_for_a_hung_mlflow_server(
    small_search, tmp_path, monkeypatch, caplog
):
    def hang_until_all_trials_end(server):
        with server, server.accept()[0]:
            wait_until(lambda: len([*tmp_path.glob("out/trials/*.json")]) == 6)

    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(600)
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as executor:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
        patch.setenv("no_proxy", "127.0.0.1")
        hang = executor.submit(hang_until_all_trials_end, server)
        tst_search.run(small_search.path, out=tmp_path / "out", progress=False)
        hang.result()
    assert "MLflow could not be brought up to date" in caplog.text
    tst_search.run(small_search.path, out=tmp_path / "out", progress=False)  # logs to mlflow.db
    trials = small_search.assert_complete(tmp_path / "out")
    # Four trials share two epochs of rec, and two of them share two more with bt.
    assert sum(trial["epochs_reused"] for trial in trials) == 3 * 2 + 2
    assert {trial["epochs_trained"] + trial["epochs_reused"] for trial in trials} == {8}


def test_search_killed_at_random_times_resumes_to_identical_results(small_search, tmp_path):
    output_directory, rng = tmp_path / "out", random.Random(4)
    command = [*COMMAND, "run", small_search.path, "--out", output_directory]
    uri = get_local_uri(RunDirectory(output_directory))

    def list_progress_files():
        return {
            *output_directory.glob("checkpoints/[0-9]*/*.safetensors"),
            *output_directory.glob("trials/*.json"),
        }

    # The first kill comes as MLflow and Ray start, and the others during training.
    for has_progressed in [lambda _: (output_directory / "search.json").exists()] + [
        lambda old: list_progress_files() - old
    ] * 2:
        before, process = list_progress_files(), psutil.Popen(command)
        try:
            processes, _ = watch_process(process, until=lambda: has_progressed(before))  # noqa: B023
            time.sleep(rng.uniform(0, 1))
            processes.update(process.children(recursive=True))
        finally:
            process.kill()
        assert process.wait() == -9 and not list_surviving_processes(processes)
    interrupted_ids = {
        int(path.parent.name) for path in list_progress_files() if path.suffix != ".json"
    }
    ended_ids = {record.trial for record in RunDirectory(output_directory).read_records()}
    interrupted_ids -= ended_ids
    run_ids = {trial_id: run.info.run_id for trial_id, run in get_mlflow_runs(uri)[2].items()}
    subprocess.run(command, check=True)
    trials = small_search.assert_complete(output_directory)  # which also checks the study
    records = RunDirectory(output_directory).read_records()
    assert_runs_match_records(uri, records)
    client, _, children = get_mlflow_runs(uri)
    assert run_ids == {trial_id: children[trial_id].info.run_id for trial_id in run_ids}
    for record in records:  # a kill loses the step reports of its last seconds
        if record.trial not in ended_ids and not record.result.epochs[-1].reused:
            curve = read_curve(client, children[record.trial], "train/gradient_norm")
            assert max(curve) == record.result.epochs[-1].steps
    assert interrupted_ids and all(
        trials[trial_id]["epochs_reused"] for trial_id in interrupted_ids
    )


def test_full_disk_stops_search_and_fails_no_trial(small_search, tmp_path):
    disk, output_directory = tmp_path / "disk", tmp_path / "out"
    disk.mkdir()
    unshare_command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=10m none "$0"'
    if not shutil.which("unshare") or subprocess.run([*unshare_command, mount, disk]).returncode:
        pytest.skip("a small file system cannot be mounted here")
    script = f'{mount}; "$@"; code=$?; cp -r "$0/out" "$0/.."; exit $code'
    command = [
        *unshare_command,
        script,
        disk,
        *COMMAND,
        "run",
        small_search.path,
        "--out",
        disk / "out",
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2 and "disk is full" in process.stderr, process.stderr
    assert "Traceback" not in process.stderr and any(
        output_directory.glob("checkpoints/*/*.safetensors")
    )
    tst_search.run(small_search.path, out=output_directory, progress=False)
    small_search.assert_complete(output_directory)


@pytest.mark.usefixtures("shared_ray")
def test_format_1_search_loads_completely_and_extends(tmp_path):
    pytest.importorskip("kenlm")
    output_directory = shutil.copytree(FIXTURES / "format-1", tmp_path / "out")
    before, loaded = (
        json.loads((output_directory / "results.json").read_text()),
        RunDirectory(output_directory).read().to_json(),
    )
    assert loaded["best"].items() >= before["best"].items()
    for old, new in zip(before["trials"], loaded["trials"], strict=True):
        assert old.items() <= new.items()
    assert [trial["role"] for trial in loaded["trials"]] == ["search"] * 3 + ["final"]
    assert read_model(output_directory / "best").rewrite(["the food was awful ."], 1)[0]

    results = tst_search.run(
        FIXTURES / "space.yaml", out=output_directory, trials=8, progress=False
    )
    assert results.to_json()["trials"][:4] == loaded["trials"] and len(results.trials) == 8
    assert (
        results.holdout
        and len(get_mlflow_runs(get_local_uri(RunDirectory(output_directory)))[2]) == 8
    )


def test_format_2_search_loads_completely(tmp_path):
    output_directory = shutil.copytree(FIXTURES / "format-2", tmp_path / "out")
    before, loaded = (
        json.loads((output_directory / "results.json").read_text()),
        RunDirectory(output_directory).read().to_json(),
    )
    for old, new in zip(before.pop("leaders"), loaded.pop("leaders"), strict=True):
        assert old.items() <= new.items()
    assert before.pop("sequencing")["verdict"] == loaded.pop("sequencing")["verdict"] == "unknown"
    assert loaded.items() >= before.items()
    assert tst_search.transfer(output_directory, "The food was awful.", to="positive")
    assert "95% interval" in tst_search.report(output_directory).read_text()
