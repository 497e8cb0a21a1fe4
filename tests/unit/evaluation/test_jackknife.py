"""The leave-one-group-out values that each trial stores."""

from dataclasses import replace

import pytest

from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.jackknife import GROUP_COUNT, compute_jackknife
from tst_search.evaluation.scores import METRICS

CUSTOM_METRIC = "test_jackknife:count_characters"


def count_characters(inputs):
    return sum(map(len, inputs.rewrites)) * inputs.scores.sta / len(inputs.sources)


def require_all_sentences(inputs):
    return len(inputs.rewrites[79])


@pytest.fixture(scope="module")
def outputs(small_corpus):
    """References, with every third line copied."""
    return [
        [row[0] if index % 3 else d.sentences[index] for index, row in enumerate(d.references)]
        for d in small_corpus.get_directions("all")
    ]


def test_a_value_is_the_metric_of_the_corpus_without_that_group(
    context, tiny_language_model, small_corpus, outputs
):
    def drop_group(rows):
        return [row for index, row in enumerate(rows) if index % GROUP_COUNT != 4]

    subset = replace(
        small_corpus,
        test=[drop_group(lines) for lines in small_corpus.test],
        references={pair: drop_group(rows) for pair, rows in small_corpus.references.items()},
    )
    subset_evaluator = Evaluator(
        subset, EvaluatorConfig(tiny_language_model), context.device_config, [CUSTOM_METRIC]
    )
    expected = subset_evaluator.score([drop_group(lines) for lines in outputs], "all").metrics()
    scores = context.evaluator.score(outputs, "all")
    for metric in (*METRICS, CUSTOM_METRIC):
        values = compute_jackknife(context.evaluator, outputs, "all", scores, metric)
        assert len(values) == GROUP_COUNT and values[4] == pytest.approx(expected[metric]), metric


def test_a_metric_that_is_undefined_on_a_subset_has_no_values(context, outputs):
    evaluator, empty = context.evaluator, [[""] * len(lines) for lines in outputs]
    for lines, metric in [(outputs, "test_jackknife:require_all_sentences"), (empty, "gm4")]:
        scores = evaluator.score(lines, "all")
        assert compute_jackknife(evaluator, lines, "all", scores, metric) == []
