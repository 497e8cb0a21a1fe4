"""Bootstrap confidence intervals and paired tests over test sentences (Koehn, 2004)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tst_search.evaluation.scores import ExtendedScores, Scores
from tst_search.evaluation.sentence_scores import SentenceScores, compute_bleu_from_counts
from tst_search.results.leaderboard import CONFIDENCE, Interval

RESAMPLE_COUNT = 2000

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Difference:
    """The difference between two systems in one metric, by the paired bootstrap."""

    value: float
    interval: Interval
    p_value: float  # the two-sided p-value

    @property
    def is_tie(self) -> bool:
        """Whether the confidence interval contains zero."""
        return self.interval[0] <= 0 <= self.interval[1]


class BootstrapDistribution:
    """The value of every metric on each bootstrap resample of `rewrites`.

    The seed is fixed, so the distributions of two systems on the same sentences are paired.
    `scores` provides the thresholds of `joint`, and `observed` has the metrics of the full sample.
    """

    def __init__(self, rewrites: Sequence[SentenceScores], scores: ExtendedScores) -> None:
        statistics = [_get_sufficient_statistics(rewrite, scores) for rewrite in rewrites]
        columns = {key: np.array([row[key] for row in statistics], float) for key in statistics[0]}

        def compute_weighted_metrics(weights: Array) -> dict[str, float]:
            sums = {key: (weights @ column).tolist() for key, column in columns.items()}
            return _compute_metrics(sums, len(rewrites), with_meaning=scores.meaning is not None)

        rng, sentence_count = np.random.default_rng(0), len(rewrites)
        self.observed = compute_weighted_metrics(np.ones(sentence_count))
        samples = []
        for _ in range(RESAMPLE_COUNT):
            indices = rng.integers(sentence_count, size=sentence_count)
            weights = np.bincount(indices, minlength=sentence_count).astype(float)
            samples.append(compute_weighted_metrics(weights))
        # A metric that is undefined on any resample has no interval.
        self._values = {
            key: np.array([sample[key] for sample in samples])
            for key in self.observed
            if all(key in sample for sample in samples)
        }

    def compute_interval(self, key: str) -> Interval | None:
        """Return the percentile interval of the metric `key`, or None if it is undefined."""
        return _compute_percentile_interval(self._values[key]) if key in self._values else None

    def compute_difference(self, other: BootstrapDistribution, key: str) -> Difference | None:
        """Return this system's `key` minus that of `other`, or None if either is undefined."""
        if key not in self._values or key not in other._values:
            return None
        differences = self._values[key] - other._values[key]
        tail_count = min(int((differences <= 0).sum()), int((differences >= 0).sum()))
        p = min(1.0, 2 * (tail_count + 1) / (RESAMPLE_COUNT + 1))
        return Difference(
            self.observed[key] - other.observed[key], _compute_percentile_interval(differences), p
        )


def _get_sufficient_statistics(
    rewrite: SentenceScores, scores: ExtendedScores
) -> dict[str, object]:
    """Return the values of `rewrite` whose sums over sentences determine every metric."""
    return {
        "sta": rewrite.styled,
        "sta_second": rewrite.styled_second,
        "copy_rate": rewrite.text == rewrite.source,
        "joint": not rewrite.list_failed_checks(scores.least_meaning, scores.most_ppl),
        "meaning": rewrite.meaning or 0.0,
        "nll": [rewrite.nll, rewrite.pieces],
        **rewrite.bleu,
    }


def _compute_metrics(
    sums: dict[str, Any], sentence_count: int, *, with_meaning: bool
) -> dict[str, float]:
    (nll, subword_count), (output_length, source_length) = sums["nll"], sums["self_bleu"][:2]
    scores = Scores(
        sta=100 * sums["sta"] / sentence_count,
        self_bleu=compute_bleu_from_counts(sums["self_bleu"]),
        bleu_h=compute_bleu_from_counts(sums["bleu_h"]) if "bleu_h" in sums else None,
        bleu_h4=compute_bleu_from_counts(sums["bleu_h4"]) if "bleu_h4" in sums else None,
        ppl=math.exp(nll / subword_count) if output_length and subword_count else None,
        length_ratio=output_length / source_length,
        copy_rate=100 * sums["copy_rate"] / sentence_count,
        reason=None,
        signature="",
    )
    metrics = scores.metrics() | {"sta_second": 100 * sums["sta_second"] / sentence_count}
    if with_meaning:
        metrics |= {
            "meaning": sums["meaning"] / sentence_count,
            "joint": 100 * sums["joint"] / sentence_count,
        }
    return metrics


def _compute_percentile_interval(values: Array) -> Interval:
    low, high = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
