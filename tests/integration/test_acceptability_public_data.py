"""`acceptable` against the ratings of Li et al. 2018."""

import csv

import numpy as np

from tst_search.corpus.normalizer import normalize
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.semantic_similarity import MINILM


def test_human_rewrites_pass_far_more_often_than_a_template_systems(public_data, yelp):
    with (public_data / "yelp-ratings.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    evaluator = Evaluator(yelp, EvaluatorConfig(), DeviceConfig.detect())
    scorer = evaluator.make_acceptability_scorer(MINILM)

    def compute_pass_rate(system):
        sample = [row for row in rows if row["system"] == system and row["style"] == "0"][:50]
        sources, rewrites = ([normalize(row[k]) for row in sample] for k in ("source", "rewrite"))
        return np.mean([v.acceptable for v in scorer.score_rewrites(sources, rewrites, [1] * 50)])

    assert compute_pass_rate("human") > 0.6 and compute_pass_rate("rule_base") < 0.35
