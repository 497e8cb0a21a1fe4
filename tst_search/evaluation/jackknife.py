"""Leave-one-group-out values of a metric, which estimate its sampling variance."""

import logging
import math
from dataclasses import replace
from itertools import compress

import numpy as np

from tst_search.corpus.corpus import Split
from tst_search.evaluation.custom_metrics import MetricInputs
from tst_search.evaluation.evaluator import Evaluator, Outputs, normalize_output
from tst_search.evaluation.scores import METRICS, Scores
from tst_search.evaluation.sentence_scores import compute_bleu_counts, compute_bleu_from_counts
from tst_search.heartbeat import record_progress

log = logging.getLogger(__name__)

GROUP_COUNT = 10  # a custom metric is called once for each


def compute_jackknife(
    evaluator: Evaluator, outputs: Outputs, split: Split, scores: Scores, metric: str
) -> list[float]:
    """Return `metric` with each group left out in turn, or [] if it is undefined for any.

    `scores` are those of all `outputs` on `split`. Line i of each direction is in group
    i % GROUP_COUNT, so the values of two trials are paired.
    """
    directions = evaluator.corpus.get_directions(split)
    groups = np.array([i % GROUP_COUNT for d in directions for i in range(len(d.sentences))])
    if not groups.any():
        return []
    rewrites = [normalize_output(line) for lines in outputs for line in lines]
    sources = [line for d in directions for line in d.sentences]
    references = [row for d in directions for row in d.references]
    targets = [d.target for d in directions for _ in d.sentences]
    styles = [evaluator.corpus.styles[target] for target in targets]

    bleu_references: dict[str, list[tuple[str, ...]]]
    bleu_references = {"self_bleu": [(source,) for source in sources]}
    if scores.bleu_h4 is not None:
        bleu_references |= {"bleu_h": [row[:1] for row in references], "bleu_h4": references}
    # Each array has a row for each sentence.
    ngram_counts = {
        key: np.array([*map(compute_bleu_counts, rewrites, rows, strict=True)])
        for key, rows in bleu_references.items()
    }
    is_on_target = np.array(evaluator.judge.predict_styles(rewrites)) == targets
    is_copy = np.array(rewrites) == np.array(sources)
    sentence_nlls = np.array(evaluator.compute_sentence_nll(rewrites))

    values = []
    for group in np.unique(groups):
        mask = groups != group
        totals = {key: counts[mask].sum(0).tolist() for key, counts in ngram_counts.items()}
        bleu = {key: compute_bleu_from_counts(counts) for key, counts in totals.items()}
        (nll, token_count), (length, source_length) = (
            sentence_nlls[mask].sum(0),
            totals["self_bleu"][:2],
        )
        subset_scores = replace(
            scores,
            sta=100 * float(is_on_target[mask].mean()),
            self_bleu=bleu["self_bleu"],
            bleu_h=bleu.get("bleu_h"),
            bleu_h4=bleu.get("bleu_h4"),
            ppl=math.exp(nll / token_count) if length and token_count else None,
            length_ratio=length / source_length,
            copy_rate=100 * float(is_copy[mask].mean()),
            own={},
            chrf=None,
            bleu_cased=None,
            meaning=None,
            joint=None,
        )
        if metric not in METRICS:
            subset = MetricInputs(
                sources=list(compress(sources, mask)),
                rewrites=list(compress(rewrites, mask)),
                references=list(compress(references, mask)),
                styles=list(compress(styles, mask)),
                scores=subset_scores,
            )
            value = _compute_subset_metric(evaluator, metric, subset)
        else:
            value = subset_scores.metrics().get(metric)
        if value is None:
            return []
        values.append(value)
        record_progress()
    return values


def _compute_subset_metric(evaluator: Evaluator, metric: str, subset: MetricInputs) -> float | None:
    """Compute `metric`. A custom one that needs the whole split must not fail the trial."""
    try:
        return evaluator.add_metrics([metric], subset).metrics().get(metric)
    except Exception as error:
        log.warning("%s failed on a subset of the sentences: %r", metric, error)
        return None
