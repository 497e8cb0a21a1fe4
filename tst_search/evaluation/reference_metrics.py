"""chrF and cased BLEU, from sacreBLEU."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from tst_search.corpus.corpus import TransferDirection
from tst_search.corpus.raw_text import get_raw_text
from tst_search.evaluation.scores import Scores

References = Sequence[Sequence[str]]  # for each line, its references


def compute_chrf(lines: Sequence[str], references: References) -> float | None:
    """Return the chrF2 of the normalized `lines`, or None if none has a reference."""
    return _compute_corpus_score(CHRF(), lines, references)


def compute_cased_bleu(lines: Sequence[str], references: References) -> float | None:
    """Return the BLEU of the raw text of `lines` and `references`, with the 13a tokenizer."""
    raw_references = [[*map(get_raw_text, row)] for row in references]
    return _compute_corpus_score(BLEU(force=True), [*map(get_raw_text, lines)], raw_references)


REFERENCE_METRICS = {"chrf": compute_chrf, "bleu_cased": compute_cased_bleu}


def _compute_corpus_score(
    metric: Metric, lines: Sequence[str], references: References
) -> float | None:
    pairs = [(line, row) for line, row in zip(lines, references, strict=True) if row]
    if not pairs:
        return None
    # sacreBLEU takes one list for each reference, with None where a line has fewer.
    columns = list(zip_longest(*(row for _, row in pairs)))
    return min(100.0, metric.corpus_score([line for line, _ in pairs], columns).score)


def add_reference_metrics(
    scores: Scores, outputs: Sequence[Sequence[str]], directions: Sequence[TransferDirection]
) -> Scores:
    """Return `scores` with the `chrf` and `bleu_cased` of the normalized `outputs`."""
    lines = [line for direction_lines in outputs for line in direction_lines]
    references = [row for direction in directions for row in direction.references]
    return replace(
        scores,
        chrf=compute_chrf(lines, references),
        bleu_cased=compute_cased_bleu(lines, references),
    )
