"""Holdout baselines: the unchanged sources, a human reference, and classifier accuracy."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean
from typing import Any, Self

from tst_search.corpus.corpus import Split, select_split
from tst_search.evaluation.custom_metrics import MetricInputs
from tst_search.evaluation.evaluator import Evaluator, Outputs
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import Scores
from tst_search.evaluation.sentence_scores import compute_bleu_counts, compute_bleu_from_counts

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Baselines:
    """Scores on the holdout split that do not depend on any model."""

    copy: Scores  # the unchanged sources
    reference: Scores | None  # the first reference against the others; None without references
    judge_accuracy: float  # percent of test sentences that the judge assigns to their own style

    def get_scores(self) -> dict[str, Scores]:
        """Return the baselines that the corpus has, by name."""
        return {"copy": self.copy} | ({"reference": self.reference} if self.reference else {})

    def to_json(self) -> dict[str, Any]:
        """Return the keys that results.json and evidence.json hold at their top level."""
        reference = self.reference and self.reference.to_json()
        return {
            "baselines": {"copy": self.copy.to_json(), "reference": reference},
            "judge_accuracy": self.judge_accuracy,
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self | None:
        """Parse the keys of `to_json`. Return None if `document` has no baselines."""
        if not (stored := document.get("baselines")):
            return None
        return cls(
            copy=Scores.from_json(stored["copy"]),
            reference=stored["reference"] and Scores.from_json(stored["reference"]),
            judge_accuracy=document["judge_accuracy"],
        )


def compute_baselines(evaluator: Evaluator, objective: Objective) -> Baselines:
    """Score the unchanged sources and the first reference on `objective.holdout_split`."""
    directions = evaluator.corpus.get_directions(objective.holdout_split)
    references = [row for direction in directions for row in direction.references]
    sources = [direction.sentences for direction in directions]
    reference_scores = None
    if all(references):
        first_references = [[row[0] for row in direction.references] for direction in directions]
        other_references = [row[1:] for row in references]
        reference_scores = _score_baseline(evaluator, objective, first_references, other_references)
    return Baselines(
        copy=_score_baseline(evaluator, objective, sources, references),
        reference=reference_scores,
        judge_accuracy=_compute_judge_accuracy(evaluator, objective.holdout_split),
    )


def _score_baseline(
    evaluator: Evaluator, objective: Objective, outputs: Outputs, references: list[tuple[str, ...]]
) -> Scores:
    """Score `outputs` against `references`, which replace the corpus's own."""
    corpus, lines = evaluator.corpus, list(chain.from_iterable(outputs))
    perplexity = evaluator.perplexity_scorer.compute_perplexity(lines)
    # With with_perplexity=True, custom metrics would receive the corpus's references.
    scores = replace(
        evaluator.score(outputs, objective.holdout_split, with_perplexity=False),
        bleu_h=_compute_bleu(lines, [row[:1] for row in references]),
        bleu_h4=_compute_bleu(lines, references),
        ppl=perplexity if math.isfinite(perplexity) else None,
    )
    directions = corpus.get_directions(objective.holdout_split)
    metric_inputs = MetricInputs(
        sources=[line for direction in directions for line in direction.sentences],
        rewrites=lines,
        references=references,
        styles=[corpus.styles[d.target] for d in directions for _ in d.sentences],
        scores=scores,
    )
    for name in objective.extra_metrics:
        try:
            scores = evaluator.add_metrics([name], replace(metric_inputs, scores=scores))
        except Exception as error:  # user code, which may assume an edit or a reference
            log.warning("The metric %s is undefined for a baseline: %r", name, error)
    return scores


def _compute_bleu(lines: Sequence[str], references: Sequence[Sequence[str]]) -> float | None:
    """Compute corpus BLEU over the `lines` that have a reference. Return None if none has."""
    counts = [
        compute_bleu_counts(line, row) for line, row in zip(lines, references, strict=True) if row
    ]
    return compute_bleu_from_counts([*map(sum, zip(*counts, strict=True))]) if counts else None


def _compute_judge_accuracy(evaluator: Evaluator, split: Split) -> float:
    return 100 * fmean(
        predicted == style
        for style, lines in enumerate(evaluator.corpus.test)
        for predicted in evaluator.judge.predict_styles(select_split(lines, split))
    )
