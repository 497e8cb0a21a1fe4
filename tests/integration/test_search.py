"""End-to-end searches, on real Ray, Optuna and MLflow."""

import ipaddress
import json
import shutil
import signal

import psutil
import pytest
import yaml

import tst_search
from process_utils import COMMAND, get_mlflow_runs, list_surviving_processes, watch_process
from study_assertions import assert_study_matches_records
from tst_search import UserError
from tst_search.device import count_usable_cores
from tst_search.results.run_directory import RunDirectory
from tst_search.tracking.database import get_local_uri


def filter_non_loopback(addresses):
    return {a for a in addresses if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback}


@pytest.fixture(scope="module")
def space(fast_settings, small_corpus_directory, tmp_path_factory):
    values = fast_settings | {
        "data": str(small_corpus_directory),
        "loss_order": ["rec-class-bt", "bt-rec-class", "together"],
        "classifiers": ["cnn", "none"],
        "discriminator": ["none", "multiclass"],
        "learning_rate": {"low": 0.005, "high": 0.02},
        "trials": 8,
        "seeds": 2,
        "leaders": 1,
        "final_trials": 1,
        "final_scale": 2,
    }
    path = tmp_path_factory.mktemp("space") / "space.yaml"
    path.write_text(yaml.safe_dump(values))
    return path


@pytest.fixture(scope="module")
def search(space, tmp_path_factory):
    """A search from the command line, in a directory whose name needs quoting."""
    working_directory = tmp_path_factory.mktemp("search")
    out = working_directory / "my [run] 100%25?"
    with (
        (working_directory / "out").open("w") as stdout,
        (working_directory / "err").open("w") as stderr,
    ):
        process = psutil.Popen(
            [*COMMAND, "run", space, "--out", out],
            stdout=stdout,
            stderr=stderr,
            cwd=working_directory,
        )
        processes, addresses = watch_process(process)
    assert process.wait() == 0, (working_directory / "err").read_text()
    return {
        "out": out,
        "results": json.loads((out / "results.json").read_text()),
        "stdout": (working_directory / "out").read_text(),
        "stderr": (working_directory / "err").read_text(),
        "processes": processes,
        "addresses": addresses,
    }


def test_results_json_has_trials_winner_and_matched_pairs(search):
    results = search["results"]
    trials, best = results["trials"], results["best"]
    assert (results["format"], results["objective"]) == (1, "gm4_h4")
    assert [trial["trial"] for trial in trials] == list(range(8))
    assert len({json.dumps([trial["config"], trial["seed"]]) for trial in trials}) == 8
    assert [trial["role"] for trial in trials[:3]] == ["search"] * 3
    assert {"rerun", "final"} <= {trial["role"] for trial in trials[3:]}
    assert "together" in {trial["config"]["loss_order"] for trial in trials}

    winner = results["leaders"][0]
    values = [trials[trial_id]["metrics"]["gm4_h4"] for trial_id in winner["trials"]]
    assert winner["interval"][0] < winner["mean"] == pytest.approx(sum(values) / len(values))
    assert best["trial"] == winner["trials"][0] and best["search"]["gm4_h4"] == max(values)
    assert best["holdout"]["signature"] == results["signature"]
    assert results["sequencing"]["verdict"] != "unknown"
    pairs = [(trials[first], trials[second]) for first, second in results["sequencing"]["pairs"]]
    assert len(pairs) >= 2
    for sequence, together in pairs:
        assert sequence["seed"] == together["seed"] != 0
        assert sequence["config"] | {"loss_order": "together", "period": None} == together["config"]


def test_baselines_are_in_json_stdout_and_mlflow(search):
    results = search["results"]
    copy, reference = results["baselines"]["copy"], results["baselines"]["reference"]
    assert copy["copy_rate"] == 100 and reference["sta"] > 80 and 0 < reference["bleu_h4"] < 100
    assert results["judge_accuracy"] == pytest.approx(100 - copy["sta"])
    assert "copy (holdout)" in search["stdout"] and "reference (holdout)" in search["stdout"]
    metrics = get_mlflow_runs(get_local_uri(RunDirectory(search["out"])))[1].data.metrics
    assert metrics["baseline/copy/bleu_h4"] == copy["bleu_h4"]
    assert metrics["baseline/reference/sta"] == reference["sta"]
    assert metrics["judge/accuracy"] == results["judge_accuracy"]
    assert RunDirectory(search["out"]).read().baselines.copy.to_json() == copy


def test_finished_search_deletes_checkpoints_and_limits_saved_models(search):
    assert not (search["out"] / "checkpoints").exists()
    assert 1 <= len([*search["out"].glob("[bm][eo]*/**/model.safetensors")]) <= 4


def test_results_go_to_standard_output_and_progress_to_standard_error(search):
    for expected in (
        "Leaderboard",
        "95% interval",
        "Sequencing",
        "holdout",
        "->",
        "tst-search ui '",
    ):
        assert expected in search["stdout"]
    assert search["stdout"].lstrip().startswith("8 trials")
    assert " left]" in search["stderr"] and "8 of 8 done" in search["stderr"]
    for stage in ("Loading the corpus", "preparing the style classifier", "Final scoring"):
        assert stage in search["stderr"]
    assert {path.name for path in search["out"].parent.iterdir()} == {
        "out",
        "err",
        search["out"].name,
    }


def test_search_uses_only_loopback_and_leaves_no_process(search):
    assert search["addresses"] and not filter_non_loopback(search["addresses"])
    assert len(search["processes"]) > 3 and not list_surviving_processes(search["processes"])


def test_api_server_patch_matches_the_installed_ray():
    import inspect

    from ray._private.node import Node

    from tst_search.distributed.ray_runtime import _skip_api_server

    ray_parameters, our_parameters = (
        inspect.signature(f).parameters for f in (Node.start_api_server, _skip_api_server)
    )
    assert list(ray_parameters) == list(our_parameters)
    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)


@pytest.mark.skipif(count_usable_cores() < 2, reason="needs two cores")
def test_trials_run_concurrently(search):
    first, second = RunDirectory(search["out"]).read_records()[:2]
    assert second.started < first.started + first.result.seconds


def test_saved_winner_reproduces_its_scores_and_weights(
    search, small_corpus_directory, tiny_language_model, tmp_path
):
    best, model_directory = search["results"]["best"], search["out"] / "best"
    for split in ("search", "holdout"):
        scores = tst_search.score(
            model_directory / "test",
            data=small_corpus_directory,
            split=split,
            language_model=tiny_language_model,
        )
        expected = scores.to_json()
        if split == "search":  # a trial has these only if its objective names them
            del expected["chrf"], expected["bleu_cased"]
        assert expected.items() <= best[split].items()
    retrained = tst_search.train(model_directory / "config.yaml", out=tmp_path)
    assert (retrained.config, retrained.holdout.to_json()) == (best["config"], best["holdout"])
    weights = [
        (directory / "model.safetensors").read_bytes()
        for directory in (model_directory, tmp_path / "best")
    ]
    assert weights[0] == weights[1]


def test_mlflow_has_one_parent_run_and_a_child_run_per_trial(search):
    client, parent, children = get_mlflow_runs(get_local_uri(RunDirectory(search["out"])))
    assert (search["out"] / "mlflow.db").exists() and parent.info.status == "FINISHED"
    assert parent.data.metrics["holdout/gm4_h4"] == search["results"]["best"]["holdout"]["gm4_h4"]
    assert sorted(children) == list(range(8))
    run = children[0]
    assert run.info.run_name == "0 rec-class-bt p1 cnn"
    assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert run.data.params["loss_order"] == "rec-class-bt"
    assert run.data.metrics["gm4_h4"] == search["results"]["trials"][0]["metrics"]["gm4_h4"]
    for key, steps in {"loss/rec": [1, 2, 3], "loss/class": [2, 3], "epoch/sta": [1, 2, 3]}.items():
        assert sorted(m.step for m in client.get_metric_history(run.info.run_id, key)) == steps
    assert [run.data.params[f"{loss}_entry"] for loss in ("rec", "class", "bt")] == ["0", "1", "2"]
    assert {child.data.params["period"] for child in children.values()} == {"0", "1"}
    assert run.data.tags["version/tst-search"] and run.data.tags["corpus_digest"]
    assert not parent.data.params.keys() & run.data.params.keys()
    artifact_names = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert artifact_names == {"model", "report.html", "results.json"}
    artifact_names = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert artifact_names == {"samples.json", "samples.txt"}
    assert json.loads(run.inputs.dataset_inputs[0].dataset.profile)["num_rows"] > 0


def test_moved_search_resumes_without_retraining_and_rejects_changed_inputs(
    search, space, tmp_path
):
    moved = shutil.copytree(search["out"], tmp_path / "moved")
    for name in ("results.json", "evidence.json"):  # as releases without baselines wrote them
        document = json.loads((moved / name).read_text())
        del document["baselines"], document["judge_accuracy"]
        (moved / name).write_text(json.dumps(document))
    assert tst_search.run(space, out=moved).to_json() == search["results"]
    evidence = json.loads((moved / "evidence.json").read_text())
    assert evidence["baselines"] == search["results"]["baselines"]
    client, _, children = get_mlflow_runs(get_local_uri(RunDirectory(moved)))
    assert len(children) == 8 and children[0].info.artifact_uri.startswith(moved.as_uri())
    assert client.list_artifacts(children[0].info.run_id)

    for key, value in {
        "seed": 1,
        "objective": "sta",
        "constraints": "sta > 9",
    }.items():
        with pytest.raises(UserError, match=f"another {key}"):
            tst_search.run(space, out=moved, overrides={key: value})
    with pytest.raises(UserError, match="another corpus"):
        tst_search.run(space, out=moved, data="demo")
    with pytest.raises(UserError, match="holds a search"):
        tst_search.train(space, out=moved)
    assert json.loads((moved / "results.json").read_text()) == search["results"]


def test_sigint_keeps_ended_trials_and_a_concurrent_run_is_rejected(search, space, tmp_path):
    out = shutil.copytree(search["out"], tmp_path / "extended")
    process = psutil.Popen(
        [*COMMAND, "run", space, "--out", out, "--trials", "500"],
        # Run in a shell's background, the tests inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        processes, _ = watch_process(process, until=lambda: len([*out.glob("trials/*.json")]) > 9)
        with pytest.raises(UserError, match="in use"):
            tst_search.run(space, out=out)
    finally:
        process.send_signal(signal.SIGINT)
    assert process.wait(90) == 130 and not list_surviving_processes(processes)
    trials = json.loads((out / "results.json").read_text())["trials"]
    assert trials[:8] == search["results"]["trials"] and len(trials) > 9
    _, parent, children = get_mlflow_runs(get_local_uri(RunDirectory(out)))
    ended_ids = [key for key, run in children.items() if run.data.tags["state"] != "paused"]
    assert parent.info.status == "KILLED" and sorted(ended_ids) == [t["trial"] for t in trials]
    assert tst_search.run(space, out=out).holdout is not None


@pytest.mark.usefixtures("shared_ray")
def test_failed_trials_are_recorded_and_can_be_retried(
    fast_settings, small_corpus, tmp_path, monkeypatch
):
    uri = f"sqlite:///{tmp_path / 'elsewhere.db'}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    faults = ["raise", "nan", "die", "pad", "copy", "none"]
    values = fast_settings | {"generator": "toy_generators:Faulty", "fault": faults}
    values |= {"seeds": 1, "baseline": "none", "pruner": "none", "sampler": "tpe"}
    values |= {"repair_marker": str(tmp_path / "repaired")}
    results = tst_search.run(values, data=small_corpus, out=tmp_path / "out", progress=False)

    by_fault = {record.config["fault"]: record for record in results.trials}
    expected_states = ["failed"] * 3 + ["ineligible"] * 2 + ["complete"]
    assert [by_fault[fault].state for fault in faults] == expected_states
    causes = ["told to fail", "diverged", "died", "length", "unchanged sources"]
    for fault, cause in zip(faults, causes, strict=False):
        assert cause in by_fault[fault].reason
    assert by_fault["pad"].metrics["gm4_h4"] > by_fault["none"].metrics["gm4_h4"]
    assert results.best == by_fault["none"]
    _, _, children = get_mlflow_runs(uri)
    assert "gm4_h4" not in children[by_fault["pad"].trial].data.metrics
    assert children[by_fault["die"].trial].info.status == "FAILED"
    assert not (tmp_path / "out" / "mlflow.db").exists()

    (tmp_path / "repaired").touch()
    values["fault"] = [fault for fault in faults if fault != "die"]  # so it is not retried
    retried = tst_search.run(values, data=small_corpus, out=tmp_path / "out", retry_failed=True)
    raised_id, diverged_id, died_id = (by_fault[fault].trial for fault in faults[:3])
    assert [record.key for record in retried.trials] == [record.key for record in results.trials]
    assert [retried.trials[i].state for i in (raised_id, diverged_id)] == ["complete", "failed"]
    assert retried.trials[died_id] == by_fault["die"]
    assert "told to fail" in (tmp_path / f"out/failed/{raised_id:04}-1.json").read_text()
    assert_study_matches_records(retried)
    _, _, children = get_mlflow_runs(uri)
    assert len(children) == 6 and children[raised_id].info.status == "FINISHED"
    assert "gm4_h4" in children[raised_id].data.metrics
