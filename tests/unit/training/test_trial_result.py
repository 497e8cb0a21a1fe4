"""The stored JSON form of a trial's result."""

import json
from dataclasses import fields, replace
from pathlib import Path

import pytest

from tst_search.evaluation.scores import OPTIONAL_METRICS
from tst_search.training.trial_result import TrialResult

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures"


def read_results(release):
    paths = sorted((FIXTURE_DIRECTORY / release).rglob("trials/*.json"))
    return [json.loads(path.read_text())["outcome"] for path in paths]


def read_scored_result(release):
    return next(stored for stored in read_results(release) if stored["scores"])


@pytest.mark.parametrize("release", ["format-2", "release-b3fd214"])
def test_stored_results_round_trip(release):
    stored_results = read_results(release)
    assert stored_results
    for stored in stored_results:
        result = TrialResult.from_json(stored)
        encoded = json.loads(json.dumps(result.to_json()))
        assert TrialResult.from_json(encoded) == result
        for key in stored.keys() - {"epochs", "scores"}:
            assert encoded[key] == stored[key]
        for epoch, stored_epoch in zip(encoded["epochs"], stored["epochs"], strict=True):
            assert epoch.items() >= stored_epoch.items()
        assert (encoded["scores"] or {}).items() >= (stored["scores"] or {}).items()


def test_every_field_is_stored():
    result = TrialResult.from_json(read_scored_result("format-2"))
    for value in (result, result.epochs[0], result.samples[0]):
        assert len(value.to_json()) == len(fields(value))
    result = replace(result, scores=replace(result.scores, **dict.fromkeys(OPTIONAL_METRICS, 0.5)))
    assert len(result.to_json()["scores"]) == len(fields(result.scores))
    assert TrialResult.from_json(result.to_json()) == result


def test_every_key_of_the_first_records_of_format_2_is_required():
    stored = read_scored_result("format-2")
    for mapping in (stored, stored["epochs"][0], stored["samples"][0], stored["scores"]):
        for key in mapping.keys() - {"node", "versions", "own"}:
            value = mapping.pop(key)
            with pytest.raises(ValueError, match=f"required key '{key}'"):
                TrialResult.from_json(stored)
            mapping[key] = value


@pytest.mark.parametrize(
    "changes",
    [{"seconds": "1"}, {"epochs": [1]}, {"scores": []}, {"jackknife": [None]}, {"versions": []}],
)
def test_mistyped_value_is_rejected(changes):
    with pytest.raises(ValueError, match="key"):
        TrialResult.from_json(read_scored_result("format-2") | changes)
