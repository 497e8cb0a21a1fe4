"""The metrics on public corpora, against independent implementations."""

import csv
from dataclasses import replace

import pytest

from tst_search.corpus.normalizer import normalize
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.language import is_english
from tst_search.evaluation.output_files import read_outputs
from tst_search.evaluation.perplexity.kenlm import KenLMPerplexityScorer
from tst_search.evaluation.style_accuracy.char_ngram import CharNgramStyleClassifier

PUBLISHED = [
    *("bart_lai", "dirr", "dualrl", "style_transformer_multi", "style_transformer_cond"),
    *("template", "delete_retrieve", "cross_align", "multi_decoder"),
]


@pytest.fixture(scope="module")
def yelp_evaluator(yelp):
    return Evaluator(yelp, EvaluatorConfig(), DeviceConfig.detect(threads=count_usable_cores()))


@pytest.mark.parametrize("split", ["all", "holdout"])
@pytest.mark.parametrize("system", [*PUBLISHED, "copy", "stock_phrase", "repetition"])
def test_agreement_with_an_independent_implementation(system, split, yelp_evaluator, public_data):
    with (public_data / "yelp-scores.tsv").open() as file:
        table = {(r["system"], r["split"]): r for r in csv.DictReader(file, delimiter="\t")}
    expected = table[system, split]
    padded = system in ("stock_phrase", "repetition")
    prefix = (
        "yelp/test" if system == "copy" else f"yelp-{'padded' if padded else 'systems'}/{system}"
    )
    outputs = read_outputs(yelp_evaluator.corpus, public_data / prefix, split)
    # GPT-2 is slow, so it scores one tokenised system and the one that is not.
    with_perplexity = split == "holdout" and system in ("dualrl", "bart_lai")
    scores = yelp_evaluator.score(outputs, split, with_perplexity=with_perplexity)

    assert scores.eligible != padded
    for key in ("self_bleu", "bleu_h", "bleu_h4"):
        assert getattr(scores, key) == pytest.approx(float(expected[key]), abs=0.7)
    assert scores.length_ratio == pytest.approx(float(expected["length_ratio"]), abs=0.02)
    if not padded:  # a padded line holds both styles, and good judges differ on it
        assert scores.sta == pytest.approx(float(expected["sta"]), abs=4)
    if with_perplexity:
        assert scores.ppl == pytest.approx(float(expected["ppl"]), rel=0.03)


def test_char_ngram_classifier_accuracy_on_yelp(yelp):
    judge = CharNgramStyleClassifier(yelp)
    for style, lines in enumerate(yelp.dev):
        assert judge.predict_styles(lines).count(style) > 0.94 * len(lines)


def test_perplexity_matches_lmplz(yelp):
    """The expected values are from `lmplz -o 5` on the same text, by KenLM's own query."""
    pytest.importorskip("kenlm", reason="the kenlm extra is not installed")
    scorer = KenLMPerplexityScorer("kenlm", yelp.sample(max_words=None, size=20_000))
    assert scorer.compute_perplexity(yelp.test[0]) == pytest.approx(79.56856, rel=1e-4)
    assert scorer.compute_perplexity(yelp.test[1]) == pytest.approx(59.11871, rel=1e-4)


def test_public_corpora_are_english(yelp, public_data):
    assert is_english(yelp)
    for name in ("captions/sentiment.train.0", "paradetox/paradetox.tsv"):
        lines = (public_data / name).read_text("utf-8").splitlines()[:500]
        assert is_english(replace(yelp, train=[[*map(normalize, lines)]] * 2)), name
