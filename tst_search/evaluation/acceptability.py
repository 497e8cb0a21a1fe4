"""Whether people would accept a rewrite. The percentage of accepted rewrites is `joint`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tst_search.corpus.corpus import Corpus
from tst_search.evaluation.acceptability_features import FeatureExtractor, Features
from tst_search.evaluation.perplexity.causal_lm import CachedPerplexityScorer
from tst_search.evaluation.semantic_similarity import SemanticSimilarityScorer
from tst_search.evaluation.signature import format_signature

# Part of `joint_signature`. Version 1 was three thresholds, and stored no signature.
VERSION = 2
MIN_STYLE_MARGIN = -0.5  # a typical sentence has 1 for its own style, and -1 for another
MIN_MEANING = 0.35  # raters accepted about one in ten rewrites below this cosine


@dataclass(frozen=True, kw_only=True)
class Regression:
    """A logistic regression on `Features`, which accepts a probability of at least `threshold`."""

    weights: Mapping[str, float]
    intercept: float
    threshold: float

    def compute_probability(self, features: Features) -> float:
        """Return the probability that a rater accepts a rewrite with these `features`."""
        logit = self.intercept + sum(w * features[name] for name, w in self.weights.items())
        return (1 + math.tanh(logit / 2)) / 2  # the sigmoid, without overflow


# `python -m benchmarks.acceptability DATA` fits both to the ratings of Li et al. 2018.
REGRESSION = Regression(
    weights={
        "meaning": 3.8,
        "style_margin": 0.394,
        "new_content": 0.422,
        "edit_spans": 0.742,
        "repeated_words": -0.522,
        "nll_change": -0.597,
        "relative_nll": -2.622,
    },
    intercept=-3.604,
    threshold=0.385,
)
REGRESSION_WITHOUT_FLUENCY = Regression(
    weights={
        "meaning": 2.389,
        "style_margin": 0.557,
        "new_content": -0.316,
        "edit_spans": 0.414,
        "repeated_words": -0.455,
    },
    intercept=-2.471,
    threshold=0.384,
)


@dataclass(frozen=True, kw_only=True)
class Acceptability:
    """The verdict on one rewrite, and its evidence."""

    features: Features
    probability: float  # 0 unless `is_candidate`
    acceptable: bool


def is_candidate(source: str, rewrite: str, features: Features) -> bool:
    """Return False if `rewrite` equals `source`, is unrelated to it, or clearly has another style.

    No other feature can make up for these. An empty rewrite has a `meaning` of 0.
    """
    return (
        rewrite != source
        and features["meaning"] > MIN_MEANING
        and features["style_margin"] > MIN_STYLE_MARGIN
    )


class AcceptabilityScorer:
    """Judges rewrites of `corpus`, each independently of the others.

    Args:
        corpus: Its training text trains the style classifiers.
        encoder: The sentence encoder.
        fluency_model: A pretrained causal language model, or None to judge without fluency.
    """

    def __init__(
        self,
        corpus: Corpus,
        encoder: SemanticSimilarityScorer,
        fluency_model: CachedPerplexityScorer | None,
    ) -> None:
        self.encoder = encoder
        self._extractor = FeatureExtractor(corpus, encoder, fluency_model)
        self._regression = REGRESSION if fluency_model else REGRESSION_WITHOUT_FLUENCY
        self.signature = format_signature(
            {
                "version": VERSION,
                "encoder": encoder.digest[:8],
                "fluency": fluency_model.digest[:8] if fluency_model else "none",
            }
        )

    def score_rewrites(
        self, sources: Sequence[str], rewrites: Sequence[str], targets: Sequence[int]
    ) -> list[Acceptability]:
        """Judge each normalized rewrite of `sources` into the style whose index is in `targets`."""
        verdicts = []
        all_features = self._extractor.compute_features(sources, rewrites, targets)
        for source, rewrite, features in zip(sources, rewrites, all_features, strict=True):
            probability = 0.0
            if is_candidate(source, rewrite, features):
                probability = self._regression.compute_probability(features)
            acceptable = probability >= self._regression.threshold
            verdicts.append(
                Acceptability(features=features, probability=probability, acceptable=acceptable)
            )
        return verdicts
