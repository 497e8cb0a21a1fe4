"""The scripts in examples/, run as a user would: in a subprocess, from another directory."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import tst_search
from study_assertions import assert_study_matches_records

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(small_corpus_directory, tmp_path):
    def run_in_process(script):
        command = [sys.executable, script, small_corpus_directory]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    def run_in_jupyter(script):
        sources = [
            f"import sys; sys.argv[1:] = [{str(small_corpus_directory)!r}]",
            script.read_text(),
        ]
        notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
        NotebookClient(notebook, startup_timeout=300).execute(cwd=tmp_path)
        outputs = notebook.cells[-1].outputs
        return "".join(output.text for output in outputs if output.get("name") == "stdout")

    def run_script(name, in_jupyter=False):
        stdout = (run_in_jupyter if in_jupyter else run_in_process)(EXAMPLES / f"{name}.py")
        results = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/results.json")]
        trials = [trial for result in results for trial in result["trials"]]
        assert not [trial for trial in trials if trial["state"] == "failed"]
        # A user's own Tuner writes no results.json. Tune gives each of its trials a directory.
        assert trials or [*tmp_path.glob("runs/*/tune/*/*/")]
        assert not [path.read_text() for path in tmp_path.glob("runs/*/tune/*/*/error.txt")]
        return stdout, results and results[0]

    return run_script


@pytest.mark.usefixtures("shared_ray")
def test_loss_orders(run_example):
    stdout, results = run_example("loss_orders")
    orders = {trial["config"]["loss_order"] for trial in results["trials"]}
    assert len(orders) == 7 and all(order in stdout for order in orders)


@pytest.mark.usefixtures("shared_ray")
def test_define_by_run(run_example, tmp_path):
    stdout, _ = run_example("define_by_run")
    results = tst_search.load_results(tmp_path / "runs/define-by-run")
    assert_study_matches_records(results)
    for record, trial in zip(results.trials, results.study.trials, strict=True):
        if record.role == "search":
            assert record.config["loss_order"].startswith(trial.params["first_loss"])
            assert record.config["learning_rate"] == trial.params["learning_rate"]
    assert "first_loss" in (tmp_path / stdout.split()[-1]).read_text()


@pytest.mark.usefixtures("shared_ray")
def test_two_objectives(run_example, tmp_path):
    stdout, document = run_example("two_objectives", in_jupyter=True)
    out = tmp_path / "runs/two-objectives"
    results = tst_search.load_results(out)
    assert_study_matches_records(results)
    assert sorted(document["pareto"]) == [trial.number for trial in results.study.best_trials]
    assert set(document["pareto"]) == set(results.model_trial_ids)
    for record in results.pareto_front:
        assert f"trial {record.trial}: sta" in stdout
    with pytest.raises(
        tst_search.UserError, match="no model of trial 9\\. The trials with a model"
    ):
        tst_search.Rewriter(out, trial=9)


@pytest.mark.usefixtures("shared_ray")
def test_custom_loss(run_example, tmp_path):
    _, results = run_example("own_loss")
    first_record = json.loads((tmp_path / "runs/own-loss/trials/0000.json").read_text())
    assert ["anchor" in e["losses"] for e in first_record["outcome"]["epochs"]] == [0, 0, 1, 1]
    assert len({trial["config"]["anchor_weight"] for trial in results["trials"]}) > 1


def test_custom_generator(run_example):
    _, results = run_example("own_generator", in_jupyter=True)
    assert results["best"]["holdout"]["sta"] > 30 and results["best"]["holdout"]["self_bleu"] > 30


@pytest.mark.usefixtures("shared_ray")
def test_custom_metric(run_example, tmp_path):
    stdout, results = run_example("own_metric")
    name, best = "__main__:compute_penalized_accuracy", results["best"]
    assert best["search"][name] == max(trial["metrics"][name] for trial in results["trials"])
    assert 0 < best["holdout"][name] < best["holdout"]["sta"]
    assert str(best["holdout"][name]) in stdout
    assert (
        f"{name} is a custom metric" in tst_search.report(tmp_path / "runs/own-metric").read_text()
    )


def test_custom_tuner(run_example):
    stdout, _ = run_example("own_tuner")
    assert float(stdout.partition(" scores ")[2].split()[0]) > 1
    assert Path(stdout.partition("model is in ")[2].strip(), "model.safetensors").exists()
