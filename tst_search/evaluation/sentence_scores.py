"""Sentence-level statistics. Every corpus-level metric is a function of their sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from sacrebleu.metrics import BLEU


@dataclass(frozen=True, kw_only=True)
class SentenceScores:
    """One rewrite and its statistics."""

    source: str
    text: str
    references: list[str]
    style: str  # the target style
    styled: bool  # whether the judge predicts the target style
    styled_second: bool  # the same for the character n-gram classifier
    meaning: float | None
    nll: float
    pieces: int  # the number of tokens that `nll` sums over
    bleu: dict[str, list[int]]  # `compute_bleu_counts`, by metric
    acceptable: bool | None = None  # None without an encoder, and in the files of release 0.4.0
    # The evidence for `acceptable`, which evidence.json omits.
    measures: dict[str, float] = field(default_factory=dict, compare=False)

    @property
    def ppl(self) -> float:
        """The perplexity of `text`, or infinity if it is empty."""
        return math.exp(self.nll / self.pieces) if self.text and self.pieces else math.inf

    def list_failed_checks(self, least_meaning: float | None, most_ppl: float) -> list[str]:
        """Return why this rewrite does not count towards `joint`, or [] if it does.

        It fails "style" unless both classifiers predict the target style, "meaning" below
        `least_meaning` (unless that is None), and "fluency" above `most_ppl`. These checks decide
        only if `acceptable` is None. An unacceptable rewrite that passes them fails "overall".
        """
        if self.acceptable:
            return []
        checks = {
            "style": not (self.styled and self.styled_second),
            "meaning": least_meaning is not None and (self.meaning or 0.0) < least_meaning,
            "fluency": self.ppl > most_ppl,
        }
        failed_checks = [name for name, has_failed in checks.items() if has_failed]
        return failed_checks or ([] if self.acceptable is None else ["overall"])


def compute_bleu_counts(text: str, references: Sequence[str]) -> list[int]:
    """Return the sufficient statistics of BLEU for `text` against `references`.

    They are its length, the closest reference length, the matching n-gram counts for n = 1 to 4,
    and the total n-gram counts for n = 1 to 4.
    """
    score = _get_sentence_bleu().sentence_score(text, references)
    return [score.sys_len, score.ref_len, *score.counts, *score.totals]


def compute_bleu_from_counts(counts: Sequence[float]) -> float:
    """Return corpus BLEU from `counts`, the sum of `compute_bleu_counts` over the sentences."""
    length, reference_length, *ngrams = map(round, counts)
    score = BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference_length, smooth_method="exp")
    return min(100.0, score.score)


@cache
def _get_sentence_bleu() -> BLEU:
    return BLEU(tokenize="none", force=True, effective_order=True)
