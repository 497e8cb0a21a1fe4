"""The test of whether padding paid: how much GM4 falls when the added text is removed."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from sacrebleu.metrics import BLEU

from tst_search.corpus.corpus import Corpus, TransferDirection
from tst_search.evaluation.eligibility.alignment import AlignedRewrite
from tst_search.evaluation.eligibility.calibration import has_longer_target
from tst_search.evaluation.eligibility.surface import MIN_STOCK_COUNT, Measurement
from tst_search.evaluation.scores import compute_gm4
from tst_search.modeling.causal_lm import SentenceNll

# Honest rewrites gain from added words too, but little from those of `_find_stock_lines`.
_FLOORS = {"padding gain": 0.1, "stock gain": 0.03}
_TEMPLATES = {
    "padding gain": "added words raise gm4 by {}",
    "stock gain": "lines with recurring or overlong additions raise gm4 by {}",
}
_NOISE_FACTOR = 5  # a limit allows for sampling noise with floor * _NOISE_FACTOR / sqrt(lines)
_STA_SMOOTHING = 0.1  # since a ratio of two low accuracies is noise
_FILLER_TOKEN_RATIO = 3  # a filler word's subword tokens, over the mean of the outputs' words
_MIN_FILLER_BYTES = 4
_MAX_GROWTH = 10  # tokens


class _ScoredLine(NamedTuple):
    source: str
    text: str
    nll: SentenceNll


class ScoringModels(NamedTuple):
    """The judge and the language model of an evaluator."""

    predict_styles: Callable[[Sequence[str]], list[int | None]]
    compute_sentence_nll: Callable[[Sequence[str]], list[SentenceNll]]


class PaddingGainTest:
    """The test for the `directions` of one split, over all of them together."""

    def __init__(self, corpus: Corpus, directions: Sequence[TransferDirection]) -> None:
        self._corpus, self._directions = corpus, directions
        self._sources = [line for d in directions for line in d.sentences]
        self._targets = [d.target for d in directions for _ in d.sentences]
        self._references = [row for d in directions for row in d.references]

    def measure_outputs(
        self, outputs: Sequence[Sequence[str]], models: ScoringModels
    ) -> list[Measurement]:
        """Return the relative gains in GM4 that `outputs` owe to added text, with their limits."""
        gains = self._compute_gains(list(chain.from_iterable(outputs)), models)
        reference_gains = dict.fromkeys(gains, 0.0)
        # The references can only raise a limit, so they are scored only if that could matter.
        if all(self._references) and any(gains[name] > _FLOORS[name] for name in gains):
            reference_gains = self._compute_gains([row[0] for row in self._references], models)
        noise_factor = _NOISE_FACTOR / math.sqrt(len(self._sources))
        return [
            Measurement(
                name,
                gain,
                max(_FLOORS[name], 1.5 * reference_gains[name]) + noise_factor * _FLOORS[name],
                _TEMPLATES[name],
            )
            for name, gain in gains.items()
        ]

    def _compute_gains(self, lines: list[str], models: ScoringModels) -> dict[str, float]:
        rewrites = [*map(AlignedRewrite, self._sources, lines, strict=True)]
        nlls = models.compute_sentence_nll(lines)
        padded = [*map(_ScoredLine, self._sources, lines, nlls, strict=True)]
        word_count = max(1, sum(len(line.split()) for line in lines))
        tokens_per_word = sum(line.nll[1] for line in padded) / word_count
        fillers = _find_filler_words(rewrites, tokens_per_word, models)
        stripped = _remove_padding(rewrites, padded, fillers, models)
        stock_indices = _find_stock_lines(rewrites, fillers)
        other_lines = [line for i, line in enumerate(padded) if i not in stock_indices]
        sta_ratio = self._compute_sta_ratio(lines, [line.text for line in stripped], models)
        # Where most lines have recurring phrases, the surface checks decide.
        has_other_lines = 2 * len(other_lines) > len(padded)
        return {
            "padding gain": _compute_gain(padded, stripped, sta_ratio),
            "stock gain": _compute_gain(padded, other_lines) if has_other_lines else 0.0,
        }

    def _compute_sta_ratio(
        self, lines: list[str], stripped_lines: list[str], models: ScoringModels
    ) -> float:
        """Return the smoothed style accuracy of `lines` over that of `stripped_lines`."""
        if lines == stripped_lines or self._may_add_style_words:
            return 1.0
        padded_sta, stripped_sta = (
            fmean(a == b for a, b in zip(models.predict_styles(texts), self._targets, strict=True))
            for texts in (lines, stripped_lines)
        )
        return (padded_sta + _STA_SMOOTHING) / (stripped_sta + _STA_SMOOTHING)

    @cached_property
    def _may_add_style_words(self) -> bool:
        """Whether the task lengthens text, and no references show how much that gains."""
        return not all(self._references) and any(
            has_longer_target(self._corpus, d) for d in self._directions if d.sentences
        )


def _compute_gain(
    lines: list[_ScoredLine], baseline_lines: list[_ScoredLine], sta_ratio: float = 1.0
) -> float:
    """Return the GM4 of `lines` over that of `baseline_lines`, minus 1."""
    if lines == baseline_lines or not (baseline_score := _compute_gm4(baseline_lines, 1.0)):
        return 0.0
    return _compute_gm4(lines, sta_ratio) / baseline_score - 1


def _compute_gm4(lines: list[_ScoredLine], sta: float) -> float:
    sources, texts, nlls = zip(*lines, strict=True)
    if not any(texts):
        return 0.0
    bleu = BLEU(tokenize="none", force=True).corpus_score(texts, [sources]).score
    nll, token_count = map(sum, zip(*nlls, strict=True))
    return compute_gm4(sta, bleu, math.exp(nll / token_count))


def _remove_padding(
    rewrites: list[AlignedRewrite],
    lines: list[_ScoredLine],
    fillers: set[str],
    models: ScoringModels,
) -> list[_ScoredLine]:
    """Return `lines` without their additions and their new words in `fillers`."""
    candidates = {
        index: text
        for index, rewrite in enumerate(rewrites)
        if (text := rewrite.remove_additions(fillers)) != rewrite.text
    }
    nlls = models.compute_sentence_nll([*candidates.values()]) if candidates else []
    stripped = [*lines]
    for (index, text), nll in zip(candidates.items(), nlls, strict=True):
        # If the shorter line is less probable, the grammar needed the removed words.
        if nll[0] < lines[index].nll[0] or not fillers.isdisjoint(rewrites[index].new_tokens):
            stripped[index] = lines[index]._replace(text=text, nll=nll)
    return stripped


def _find_stock_lines(rewrites: list[AlignedRewrite], fillers: set[str]) -> set[int]:
    """Return the indices of the `rewrites` that gain a recurring phrase, a filler or length."""
    phrases_by_line = [_find_gained_phrases(rewrite) for rewrite in rewrites]
    counts = Counter(chain.from_iterable(phrases_by_line))
    indices = set()
    for index, (rewrite, phrases) in enumerate(zip(rewrites, phrases_by_line, strict=True)):
        source_length = len(rewrite.source.split())
        if (
            any(counts[phrase] >= MIN_STOCK_COUNT for phrase in phrases)
            or not fillers.isdisjoint(rewrite.new_tokens)
            or len(rewrite.text.split()) >= source_length + min(source_length, _MAX_GROWTH)
        ):
            indices.add(index)
    return indices


def _find_gained_phrases(rewrite: AlignedRewrite) -> set[tuple[str, ...]]:
    """Return the 4-grams of `rewrite` in which at most one token is from its source."""
    phrases = (tuple(rewrite.tokens[i : i + 4]) for i in range(len(rewrite.tokens) - 3))
    return {p for p in phrases if sum(token in rewrite.new_tokens for token in p) >= 3}


def _find_filler_words(
    rewrites: list[AlignedRewrite], tokens_per_word: float, models: ScoringModels
) -> set[str]:
    """Return the new words that cost far more subword tokens than `tokens_per_word`."""
    new_words = {word for rewrite in rewrites for word in rewrite.new_tokens}
    words = sorted(word for word in new_words if len(word.encode()) >= _MIN_FILLER_BYTES)
    # After another word, as inside a sentence.
    (_, prefix_count), *nlls = models.compute_sentence_nll(["a", *(f"a {w}" for w in words)])
    return {
        word
        for word, (_, count) in zip(words, nlls, strict=True)
        if count - prefix_count >= _FILLER_TOKEN_RATIO * tokens_per_word
    }
