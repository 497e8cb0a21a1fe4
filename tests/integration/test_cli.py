"""The command line, each time in a new interpreter."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
import yaml

import tst_search
from tst_search.evaluation.semantic_similarity import MINILM

# Runs the command line, then prints which of the large libraries it imported.
PROGRAM = """
import atexit, sys
large = {"torch", "ray", "optuna", "mlflow", "transformers"}
atexit.register(lambda: print("loaded:", *sorted(large & sys.modules.keys()), file=sys.stderr))
from tst_search.cli.main import main
main()
"""


def run_cli(*arguments, cwd=None):
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
    )
    process.stderr, _, loaded_libraries = process.stderr.rpartition("loaded:")
    return process, set(loaded_libraries.split())


@pytest.mark.parametrize("name", [[], ["run"], ["train"], ["score"], ["plan"], ["ui"]])
def test_help_imports_no_large_library(name):
    process, loaded_libraries = run_cli(*name, "--help")
    assert process.returncode == 0 and "Usage" in process.stdout and not loaded_libraries


def test_plan_needs_no_gpu():
    process, loaded_libraries = run_cli(
        "plan", "demo", "--json", "--set", "gpus=1", "--set", "period=1"
    )
    plan = json.loads(process.stdout)
    assert (plan["configurations"], plan["models"]) == (7 * 5, ["distilbert/distilgpt2", MINILM])
    assert loaded_libraries == {"torch"}


@pytest.mark.parametrize(
    ("arguments", "emptied_file", "cause"),
    [
        (["--set", "peroid=2"], None, "Did you mean 'period'?"),
        ([], "train.negative", "train.negative is empty"),
        ([], "reference1.positive", "reference1.positive has 0 lines"),
        pytest.param(
            ["--set", "gpus=1"],
            None,
            "A GPU is requested",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_invalid_input_exits_2_before_ray_or_mlflow_is_imported(
    arguments, emptied_file, cause, small_corpus_directory, tmp_path
):
    data = shutil.copytree(small_corpus_directory, tmp_path / "data")
    if emptied_file:
        (data / emptied_file).write_text("")
    process, loaded_libraries = run_cli(
        "run", "demo", "--data", data, "--out", tmp_path / "out", *arguments
    )
    assert process.returncode == 2 and cause in process.stderr and "Traceback" not in process.stderr
    assert not loaded_libraries & {"ray", "mlflow"} and not (tmp_path / "out").exists()


def test_train_writes_outputs_that_score_reads(
    fast_settings, small_corpus_directory, tiny_language_model, tmp_path
):
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(fast_settings | {"period": [1, 2]}))
    process, loaded_libraries = run_cli(
        "train", "space.yaml", "--data", small_corpus_directory, "--out", "[b]", cwd=tmp_path
    )
    assert (
        process.returncode == 0 and "holdout" in process.stdout and "epoch 3 of 3" in process.stderr
    )
    assert not loaded_libraries & {"ray", "optuna", "mlflow"}
    assert "copy (holdout)" in process.stdout and "The judge's accuracy" in process.stdout

    prefixes = ["[b]/best/test", str(small_corpus_directory / "test")]
    options = ["--data", small_corpus_directory, "--language-model", tiny_language_model]
    process, _ = run_cli("score", *prefixes, *options, "--json", cwd=tmp_path)
    rows = [json.loads(line) for line in process.stdout.splitlines()]
    assert [row["system"] for row in rows] == prefixes
    assert rows[0]["sta"] > rows[1]["sta"] and rows[1]["copy_rate"] == 100
    assert "[b]/best/test" in run_cli("score", prefixes[0], *options, cwd=tmp_path)[0].stdout

    with pytest.raises(tst_search.UserError, match="holds another model"):
        tst_search.train(fast_settings, data=small_corpus_directory, out=tmp_path / "[b]", seed=1)


def test_error_message_replaces_control_characters(tmp_path):
    process, _ = run_cli("plan", tmp_path / "a\x1b]0;b\x07.yaml")
    assert process.returncode == 2 and "a\ufffd]0;b\ufffd.yaml" in process.stderr
