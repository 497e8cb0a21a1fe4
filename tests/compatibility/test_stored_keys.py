"""The keys of a search's JSON files are fixed, and a file that lacks a required key is refused."""

import json
import re
import shutil
from functools import reduce
from operator import getitem

import pytest

import tst_search
from release_fixtures import RELEASE_DIRECTORY, SEARCH_SPACE, copy_fixture, read_json
from tst_search.results.holdout_predictions import read_holdout_predictions
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.backends import open_storage

RECORD_FILE = "trials/0000.json"
SCHEDULED_KEYS = "trial name role seed config point origin started"
SCORE_KEYS = "sta self_bleu bleu_h bleu_h4 ppl length_ratio copy_rate reason signature"
# By the path of each JSON object in a record.
RECORD_KEYS = {
    (): f"format {SCHEDULED_KEYS} outcome elapsed",
    ("outcome",): "epochs best_epoch scores unmet jackknife samples out_of_time pruned error "
    "traceback hardware node versions seconds",
    ("outcome", "epochs", 0): "number steps losses metrics eligible transfers_style "
    "training_seconds scoring_seconds cpu_seconds reused",
    ("outcome", "scores"): f"{SCORE_KEYS} own",
    ("outcome", "samples", 0): "style source rewrite",
}
DERIVED_KEYS = "g2 g2_h4 gm4 gm4_h4 eligible"
AUXILIARY_KEYS = "sta_second meaning joint least_meaning most_ppl meaning_model"
GOAL_KEYS = "objective direction constraints select_on"
HEADER_KEYS = {
    (): "format id name signature basis parameters defaults selected_models corpus code weights "
    "bundled_space goal",
    ("corpus",): "name digest",
    ("goal",): GOAL_KEYS,
}
RESULTS_KEYS = {
    (): f"format {GOAL_KEYS} signature best baselines judge_accuracy leaders sequencing trials",
    ("best",): "trial config search holdout holdout_by_direction",
    ("best", "search"): f"{SCORE_KEYS} {DERIVED_KEYS}",
    ("best", "holdout"): f"{SCORE_KEYS} {DERIVED_KEYS} {AUXILIARY_KEYS} chrf bleu_cased",
    ("baselines",): "copy reference",
    ("baselines", "copy"): f"{SCORE_KEYS} {DERIVED_KEYS}",
    ("leaders", 0): "name trials mean rerun_mean interval ties_with_best",
    ("sequencing",): "verdict sequence together difference interval pairs "
    "includes_sentence_noise reason",
    ("trials", 0): "trial name state reason role seed config origin metrics best_epoch "
    "epochs_trained epochs_reused seconds hardware node",
}
EVIDENCE_KEYS = {
    (): "format trial corpus objective direction split basis scores rewrites baselines "
    "judge_accuracy",
    ("scores",): f"{SCORE_KEYS} own {AUXILIARY_KEYS} chrf bleu_cased",
    ("rewrites", 0): "source text references style styled styled_second meaning nll pieces bleu",
}
OPTIONAL_EVIDENCE_KEYS = {"baselines", "judge_accuracy", "own", "chrf", "bleu_cased"}
OPTIONAL_RECORD_KEYS = {"jackknife", "node", "versions", "transfers_style", "own"}  # added later


def list_required_keys(keys_by_path, optional_keys):
    return [
        pytest.param(path, key, id=".".join(map(str, (*path, key))))
        for path, keys in keys_by_path.items()
        for key in keys.split()
        if key not in optional_keys and key != "format"
    ]


def get_object(document, path):
    return reduce(getitem, path, document)


def assert_exact_keys(document, keys_by_path):
    for path, keys in keys_by_path.items():
        assert set(get_object(document, path)) == set(keys.split()), path


def rename_key(file_path, path, key):
    document = read_json(file_path)
    parent = get_object(document, path)
    parent[f"renamed_{key}"] = parent.pop(key)
    file_path.write_text(json.dumps(document))


@pytest.fixture
def record_path(tmp_path):
    """The record of a complete trial, alone in a run directory at `tmp_path`."""
    (tmp_path / "trials").mkdir()
    source = RELEASE_DIRECTORY / "searches/finished" / RECORD_FILE
    return shutil.copyfile(source, tmp_path / RECORD_FILE)


@pytest.mark.parametrize(("path", "key"), list_required_keys(RECORD_KEYS, OPTIONAL_RECORD_KEYS))
def test_record_without_a_required_key_is_refused(path, key, record_path, tmp_path):
    rename_key(record_path, path, key)
    with pytest.raises(
        tst_search.UserError, match=rf"0000\.json is damaged: .*'{key}' is missing\. Delete"
    ):
        RunDirectory(tmp_path).read_records()


@pytest.mark.parametrize(
    "values", [{"format": None}, {"role": "winner"}, {"seed": "0"}, {"outcome": []}], ids=str
)
def test_record_with_an_invalid_value_is_refused(values, record_path, tmp_path):
    record_path.write_text(json.dumps(read_json(record_path) | values))
    with pytest.raises(tst_search.UserError, match=r"0000\.json is damaged"):
        RunDirectory(tmp_path).read_records()


def test_record_without_the_optional_keys_loads(record_path, tmp_path):
    pattern = f'"({"|".join(OPTIONAL_RECORD_KEYS)})":'
    record_path.write_text(re.sub(pattern, r'"renamed_\1":', record_path.read_text()))
    [record] = RunDirectory(tmp_path).read_records()
    assert record.state == "complete"


def test_rewritten_record_keeps_its_keys_and_values(record_path, tmp_path):
    expected = read_json(record_path)
    expected["outcome"]["jackknife"] = []
    for epoch in expected["outcome"]["epochs"]:
        epoch["transfers_style"] = True
    run_directory = RunDirectory(tmp_path)
    run_directory.add_record(*run_directory.read_records())
    assert read_json(record_path) == expected
    assert_exact_keys(read_json(record_path), RECORD_KEYS)


def test_rewritten_unfinished_file_keeps_its_keys_and_values(tmp_path):
    directory = copy_fixture("searches/interrupted", tmp_path / "search")
    expected = read_json(directory / "unfinished.json")
    expected["search"] = read_json(directory / "search.json")
    run_directory = RunDirectory(directory)
    run_directory.write_unfinished(*run_directory.read_unfinished([]))
    assert read_json(directory / "unfinished.json") == expected
    assert_exact_keys(expected, {(): "format elapsed trials search", ("trials", 0): SCHEDULED_KEYS})


@pytest.mark.parametrize("key", SCHEDULED_KEYS.split())
def test_unfinished_trial_without_a_required_key_is_not_resumed(key, tmp_path, caplog):
    directory = copy_fixture("searches/interrupted", tmp_path / "search")
    rename_key(directory / "unfinished.json", ("trials", 0), key)
    run_directory = RunDirectory(directory)
    header = {key: run_directory.header[key] for key in ("name", "signature", "basis")}
    run_directory.open(objective=run_directory.objective, **header)
    assert "unfinished.json is damaged, and is rebuilt" in caplog.text
    assert read_json(directory / "unfinished.json")["trials"] == []


@pytest.mark.parametrize(
    ("path", "key"),
    [((), key) for key in ("format", "id", "name", "signature", "basis", "goal")]
    + [(("goal",), key) for key in GOAL_KEYS.split()],
)
def test_header_without_a_required_key_is_refused(path, key, tmp_path):
    source = RELEASE_DIRECTORY / "searches/finished/search.json"
    rename_key(shutil.copyfile(source, tmp_path / "search.json"), path, key)
    with pytest.raises(tst_search.UserError, match=r"search\.json is damaged"):
        RunDirectory(tmp_path).read()


def test_format_1_records_are_upgraded():
    directory = RELEASE_DIRECTORY.with_name("format-1")
    results, stored = RunDirectory(directory).read(), read_json(directory / "results.json")
    for record, row in zip(results.trials, stored["trials"], strict=True):
        assert record.state == row["state"]
        assert record.role == ("search" if row["origin"] is None else "final")
    assert results.to_json()["best"]["holdout"] == stored["best"]["holdout"]


@pytest.mark.parametrize(("path", "key"), list_required_keys(EVIDENCE_KEYS, OPTIONAL_EVIDENCE_KEYS))
def test_predictions_without_a_required_key_are_refused(path, key, tmp_path):
    source = RELEASE_DIRECTORY / "searches/finished/evidence.json"
    rename_key(shutil.copyfile(source, tmp_path / "evidence.json"), path, key)
    with pytest.raises(tst_search.UserError, match=r"evidence\.json is damaged"):
        read_holdout_predictions(open_storage(tmp_path))


def test_rewritten_predictions_keep_their_keys_and_values(tmp_path):
    expected = read_json("searches/finished/evidence.json") | {"baselines": None}
    expected["scores"]["own"] = {"my_module:my_metric": 0.5}
    (tmp_path / "evidence.json").write_text(json.dumps(expected))
    assert read_holdout_predictions(open_storage(tmp_path)).to_json() == expected


@pytest.mark.usefixtures("shared_ray")
def test_new_search_writes_the_pinned_keys(tmp_path):
    pytest.importorskip("kenlm")
    tst_search.run(SEARCH_SPACE, out=tmp_path, trials=1, progress=False)
    assert_exact_keys(read_json(tmp_path / "search.json"), HEADER_KEYS)
    assert_exact_keys(read_json(tmp_path / RECORD_FILE), RECORD_KEYS)
    assert_exact_keys(read_json(tmp_path / "results.json"), RESULTS_KEYS)
    assert_exact_keys(read_json(tmp_path / "evidence.json"), EVIDENCE_KEYS)
