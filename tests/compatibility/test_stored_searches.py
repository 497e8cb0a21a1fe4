"""Searches that the release stored open whole, resume and extend."""

import pytest

import tst_search
from release_fixtures import SEARCH_SPACE, assert_exact_rewrites, copy_fixture, read_json
from tst_search.results.run_directory import RunDirectory

pytest.importorskip("kenlm")

TRIAL_COUNT = 8  # the budget of SEARCH_SPACE


def assert_contains(actual, expected):
    """Assert that two JSON values are equal, apart from keys that only `actual` has."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_continued(results, name, output_directory, trial_count):
    """The stored trials and classifiers are unchanged, and no new trial fails or repeats one."""
    stored = read_json(f"searches/{name}/results.json")
    trials = results.to_json()["trials"]
    assert results.to_json()["signature"] == stored["signature"]
    assert [trial["trial"] for trial in trials] == [*range(trial_count)]
    assert_contains(trials[: len(stored["trials"])], stored["trials"])
    assert [trial["reason"] for trial in trials if trial["state"] == "failed"] == []
    assert len({(trial.key, trial.seed) for trial in results.trials}) == trial_count
    assert results.holdout.sta > 50
    original = copy_fixture(f"searches/{name}", output_directory.with_name("original"))
    for subdirectory in ("trials", "classifiers"):
        stored_files = read_files(original / subdirectory)
        assert read_files(output_directory / subdirectory).items() >= stored_files.items()


@pytest.mark.parametrize("name", ["finished", "interrupted"])
def test_stored_search_opens_whole(name, tmp_path):
    output_directory = copy_fixture(f"searches/{name}", tmp_path / "search")
    expected = read_json(f"searches/{name}.json")
    stored = read_json(f"searches/{name}/results.json")
    results = RunDirectory(output_directory).read()
    # Intervals and the verdict on sequencing are computed from the records, and may change.
    del stored["leaders"], stored["sequencing"]
    assert_contains(results.to_json(), stored)
    assert [trial.key for trial in results.trials] == expected["config_keys"]
    assert_exact_rewrites(output_directory, expected["rewrites"])
    assert results.best.name in tst_search.report(output_directory).read_text()


@pytest.mark.usefixtures("shared_ray")
def test_finished_search_extends(tmp_path):
    output_directory = copy_fixture("searches/finished", tmp_path / "search")
    stored_trials = read_json("searches/finished/results.json")["trials"]
    assert {trial["role"] for trial in stored_trials} == {"search", "baseline", "rerun"}

    # With its original budget it trains nothing, and the stored judge gives the stored scores.
    (output_directory / "evidence.json").unlink()
    results = tst_search.run(SEARCH_SPACE, out=output_directory, progress=False)
    assert len(results.trials) == TRIAL_COUNT
    stored_holdout = read_json("searches/finished/results.json")["best"]["holdout"]
    for key in ("sta", "bleu_h4", "ppl", "gm4_h4"):
        assert getattr(results.holdout, key) == pytest.approx(stored_holdout[key], rel=1e-5)

    trial_count = TRIAL_COUNT + 2
    results = tst_search.run(SEARCH_SPACE, out=output_directory, trials=trial_count, progress=False)
    assert_continued(results, "finished", output_directory, trial_count)


@pytest.mark.usefixtures("shared_ray")
def test_interrupted_search_resumes(tmp_path):
    output_directory = copy_fixture("searches/interrupted", tmp_path / "search")
    [unfinished] = read_json("searches/interrupted/unfinished.json")["trials"]
    assert any(output_directory.glob(f"checkpoints/{unfinished['trial']}/*.safetensors"))

    results = tst_search.run(SEARCH_SPACE, out=output_directory, progress=False)
    assert_continued(results, "interrupted", output_directory, TRIAL_COUNT)
    resumed = results.trials[unfinished["trial"]]
    assert (resumed.config, resumed.seed) == (unfinished["config"], unfinished["seed"])
    assert not any(output_directory.glob("checkpoints/*/*.safetensors"))
