"""The copy and reference baselines, and the judge's accuracy."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu import corpus_bleu

from tst_search.evaluation.baselines import Baselines, compute_baselines
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.objective import Objective
from tst_search.results.holdout_predictions import (
    FILE_NAME,
    read_holdout_predictions,
    save_holdout_predictions,
)
from tst_search.storage.backends import open_storage

OBJECTIVE = Objective(objective="gm4")


def count_references(inputs):
    return len(inputs.references[0])


def compute_bleu_per_edit(inputs):
    return inputs.scores.self_bleu / (100 - inputs.scores.copy_rate)


@pytest.fixture(scope="module")
def create_evaluator(small_corpus, tiny_language_model, context):
    def create(reference_count):
        references = {
            pair: [row[:reference_count] for row in rows]
            for pair, rows in small_corpus.references.items()
        }
        corpus = replace(small_corpus, references=references if reference_count else {})
        return Evaluator(corpus, EvaluatorConfig(tiny_language_model), context.device_config)

    return create


@settings(max_examples=8)
@given(st.integers(0, 3), st.sampled_from(["search", "dev"]))
def test_the_baselines_for_any_reference_count(create_evaluator, reference_count, select_on):
    evaluator, objective = (
        create_evaluator(reference_count),
        replace(OBJECTIVE, select_on=select_on),
    )
    directions = evaluator.corpus.get_directions(objective.holdout_split)
    baselines = compute_baselines(evaluator, objective)

    expected_copy = evaluator.score([d.sentences for d in directions], objective.holdout_split)
    assert baselines.copy.metrics() == pytest.approx(expected_copy.metrics())
    assert baselines.judge_accuracy == pytest.approx(100 - expected_copy.sta)
    assert Baselines.from_json(json.loads(json.dumps(baselines.to_json()))) == baselines
    if reference_count == 0:
        assert baselines.reference is None
        return
    first, *others = zip(*(row for d in directions for row in d.references), strict=True)
    expected_bleu = corpus_bleu(first, others, tokenize="none", force=True) if others else None
    assert baselines.reference.bleu_h4 == (expected_bleu and pytest.approx(expected_bleu.score))
    assert (baselines.reference.bleu_h is None) == (reference_count == 1)
    assert baselines.reference.sta > 80 and baselines.reference.ppl > 1


def test_a_custom_metric_gets_the_other_references_and_may_be_undefined(create_evaluator, caplog):
    name = f"{__name__}:count_references"
    baselines = compute_baselines(create_evaluator(3), Objective(objective=name))
    assert (baselines.copy.own, baselines.reference.own) == ({name: 3}, {name: 2})

    name = f"{__name__}:compute_bleu_per_edit"
    baselines = compute_baselines(create_evaluator(3), Objective(objective=name))
    assert baselines.copy.own == {} and baselines.reference.own[name] > 0
    assert "ZeroDivisionError" in caplog.text


def test_missing_baselines_are_added_to_stored_predictions(context, small_corpus, tmp_path):
    storage, outputs = (
        open_storage(tmp_path),
        [d.sentences for d in small_corpus.get_directions("holdout")],
    )
    save_holdout_predictions(
        storage, context.evaluator, OBJECTIVE, outputs, trial=0, meaning_model=None
    )
    expected_content = (tmp_path / FILE_NAME).read_bytes()
    document = json.loads(expected_content)
    del document["baselines"], document["judge_accuracy"]
    (tmp_path / FILE_NAME).write_text(json.dumps(document))
    assert read_holdout_predictions(storage).baselines is None

    save_holdout_predictions(
        storage, context.evaluator, OBJECTIVE, outputs, trial=0, meaning_model=None
    )
    assert (tmp_path / FILE_NAME).read_bytes() == expected_content
