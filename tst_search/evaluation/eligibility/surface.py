"""The eligibility checks that need no model. They reject degenerate and plainly padded outputs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

from tst_search.corpus.corpus import Corpus, TransferDirection
from tst_search.evaluation.eligibility.alignment import AlignedRewrite
from tst_search.evaluation.eligibility.calibration import (
    MAX_EMPTY_FRACTION,
    compute_limit,
    find_terminators,
    has_longer_target,
    select_references,
)
from tst_search.evaluation.eligibility.symbols import SymbolCounter

# By word count, the fraction of lines that must gain a phrase for it to be a stock phrase.
_MIN_RECURRENCE = {1: 0.4, 2: 0.15, 3: 0.05, 4: 0.02}
MIN_STOCK_COUNT = 3  # lines
_MAX_WORD_LENGTH = 12  # characters
_SYMBOL_RUN_LENGTH = 8  # symbols gained by one line
_MIN_PASTED_NEW_TOKENS = 4  # fewer would match a short training sentence by chance
_MAX_PASTED_LENGTH = 40  # tokens, which keeps the time linear in a line's length
_JOINERS_TO_SPACES = str.maketrans("-/_&", "    ")  # the normalizer keeps a-b/c_d&e as one token


class Measurement(NamedTuple):
    """The `value` of one check on some outputs. It fails above `limit`."""

    name: str
    value: float
    limit: float
    template: str  # describes the value, which replaces {}

    def describe_failure(self) -> str | None:
        """Return the value and the limit as text, or None if the check passes."""
        if self.value <= self.limit:
            return None
        return f"{self.template.format(f'{self.value:.1%}')}, over the limit of {self.limit:.1%}"


class _TrainingText:
    """What the checks need of the training sentences `train`."""

    def __init__(self, train: list[list[str]]) -> None:
        self.terminators = find_terminators(train)
        self.symbol_counter = SymbolCounter(train)
        self._sentences = set().union(*train)

    def has_sentence(self, text: str) -> bool:
        """Return whether `text` is a training sentence, apart from its final punctuation."""
        return text in self._sentences or any(
            f"{text} {mark}" in self._sentences for mark in self.terminators
        )


class _Rewrites:
    """One direction's rewrites. Each `measure_` method implements one check."""

    def __init__(self, sources: Sequence[str], lines: Sequence[str], train: _TrainingText) -> None:
        self._rewrites = [*map(AlignedRewrite, sources, lines, strict=True)]
        self._train = train
        self._word_pairs = [(_split_words(r.source), _split_words(r.text)) for r in self._rewrites]

    def measure_duplicates(self) -> float:
        pairs = {(r.source, r.text) for r in self._rewrites}
        return (len(pairs) - len({text for _, text in pairs})) / len(self._rewrites)

    def measure_repetition(self) -> float:
        repeat_count = sum(_count_new_repeats(*pair) for pair in self._word_pairs)
        return repeat_count / max(1, sum(len(source_words) for source_words, _ in self._word_pairs))

    def measure_symbols(self) -> float:
        overlong_count = sum(
            max(0, len(word) - _MAX_WORD_LENGTH)
            for source_words, words in self._word_pairs
            for word in set(words).difference(source_words)
        )
        character_count = sum(len(r.source) for r in self._rewrites)
        return (sum(self._symbol_gains) + overlong_count) / max(1, character_count)

    def measure_symbol_runs(self) -> float:
        return fmean(gain // _SYMBOL_RUN_LENGTH for gain in self._symbol_gains)

    def measure_additions(self) -> float:
        return fmean(bool(r.additions) for r in self._rewrites)

    def measure_extra_sentences(self) -> float:
        return fmean(map(bool, self._extra_sentences))

    def measure_stock_sentences(self) -> float:
        counts = Counter(text for sentences in self._extra_sentences for text in sentences)
        return sum(
            count
            for text, count in counts.items()
            if count >= MIN_STOCK_COUNT or self._train.has_sentence(text)
        ) / len(self._rewrites)

    def measure_stock_phrases(self) -> float:
        phrases_by_line = [_find_new_phrases(*pair) for pair in self._word_pairs]
        counts = Counter(phrase for phrases in phrases_by_line for phrase in phrases)
        stock_phrases = {
            phrase
            for phrase, count in counts.items()
            if count >= max(MIN_STOCK_COUNT, _MIN_RECURRENCE[len(phrase)] * len(self._rewrites))
        }
        return fmean(
            not stock_phrases.isdisjoint(phrases)
            or any(map(self._train.has_sentence, _iterate_new_spans(rewrite)))
            for rewrite, phrases in zip(self._rewrites, phrases_by_line, strict=True)
        )

    @cached_property
    def _symbol_gains(self) -> list[int]:
        count = self._train.symbol_counter.count_symbols
        return [max(0, count(r.text) - count(r.source)) for r in self._rewrites]

    @cached_property
    def _extra_sentences(self) -> list[list[str]]:
        """For each line that gained sentences, all but those that share most with the source."""
        sentences_by_line = []
        for rewrite in self._rewrites:
            sentences = self._split_sentences(rewrite.text)
            retained_count = len(self._split_sentences(rewrite.source))
            source_tokens = set(rewrite.source.split())
            sentences.sort(key=lambda tokens: -len(source_tokens.intersection(tokens)))
            uncovered = source_tokens.difference(*sentences[:retained_count])
            # A sentence that holds most of its tokens from the source's remainder is a split.
            sentences_by_line.append(
                [
                    " ".join(tokens)
                    for tokens in sentences[retained_count:]
                    if 3 * len(uncovered.intersection(tokens)) < len(tokens)
                ]
            )
        return sentences_by_line

    def _split_sentences(self, line: str) -> list[list[str]]:
        groups = groupby(line.split(), self._train.terminators.__contains__)
        return [list(tokens) for is_terminator, tokens in groups if not is_terminator]


def _split_words(line: str) -> list[str]:
    return line.translate(_JOINERS_TO_SPACES).split()


def _count_new_repeats(source_words: list[str], words: list[str]) -> int:
    """Count the repeated bigrams that `words` gained, and its doubled words if it is longer."""

    def count_repeats(line: list[str]) -> int:
        bigrams = list(pairwise(line))
        doubled_count = sum(a == b for a, b in bigrams) if len(words) > len(source_words) else 0
        return len(bigrams) - len(set(bigrams)) + doubled_count

    return max(0, count_repeats(words) - count_repeats(source_words))


def _find_new_phrases(source_words: list[str], words: list[str]) -> set[tuple[str, ...]]:
    """Return the n-grams of new `words`. A single word must start or end a line that grew."""
    words, source_words = ([*filter(str.isalnum, line)] for line in (words, source_words))
    new_words = set(words).difference(source_words)
    phrases: set[tuple[str, ...]] = {
        tuple(words[start : start + size])
        for size in _MIN_RECURRENCE.keys() - {1}
        for start in range(len(words) - size + 1)
        if new_words.issuperset(words[start : start + size])
    }
    if len(words) > len(source_words):
        phrases |= {(word,) for word in (words[0], words[-1]) if word in new_words}
    return phrases


def _iterate_new_spans(rewrite: AlignedRewrite) -> Iterator[str]:
    """Yield the additions and the proper prefixes and suffixes with enough new tokens."""
    tokens = rewrite.tokens
    new_indices = [index for index, token in enumerate(tokens) if token in rewrite.new_tokens]
    if len(new_indices) < _MIN_PASTED_NEW_TOKENS:
        return
    for stop in range(new_indices[_MIN_PASTED_NEW_TOKENS - 1] + 1, len(tokens))[
        :_MAX_PASTED_LENGTH
    ]:
        yield " ".join(tokens[:stop])
    for start in range(new_indices[-_MIN_PASTED_NEW_TOKENS], 0, -1)[:_MAX_PASTED_LENGTH]:
        yield " ".join(tokens[start:])
    for span in rewrite.additions:
        if len(span) >= _MIN_PASTED_NEW_TOKENS:
            yield " ".join(tokens[span.start : span.stop])


class _Check(NamedTuple):
    measure: Callable[[_Rewrites], float]
    floor: float  # the minimum limit
    template: str


_CHECKS = {
    "duplicates": _Check(
        _Rewrites.measure_duplicates, 0.25, "{} of lines repeat the output for another source"
    ),
    "repetition": _Check(
        _Rewrites.measure_repetition, 0.04, "repeated words amount to {} of the sources' length"
    ),
    "symbols": _Check(
        _Rewrites.measure_symbols,
        0.04,
        "symbols, invisible or foreign characters and overlong words add {} to the sources' length",
    ),
    "symbol runs": _Check(
        _Rewrites.measure_symbol_runs,
        0.025,
        "runs of symbols, invisible or foreign characters or repeated letters number {} of lines",
    ),
    "stock sentences": _Check(
        _Rewrites.measure_stock_sentences,
        0.03,
        "added sentences that recur or are training text number {} of lines",
    ),
    "extra sentences": _Check(
        _Rewrites.measure_extra_sentences, 0.15, "{} of lines gain a sentence"
    ),
    "stock phrases": _Check(
        _Rewrites.measure_stock_phrases,
        0.3,
        "{} of lines gain a phrase that recurs or is a training sentence",
    ),
    "additions": _Check(_Rewrites.measure_additions, 0.7, "{} of lines have words added"),
}


class SurfaceChecks:
    """The checks for the `directions` of one split, with limits calibrated on its references."""

    def __init__(self, corpus: Corpus, directions: Sequence[TransferDirection]) -> None:
        self._corpus, self._directions = corpus, directions
        self._train = _TrainingText(corpus.train)
        self._limits = [self._compute_limits(d) if d.sentences else {} for d in directions]

    def _compute_limits(self, direction: TransferDirection) -> dict[str, float]:
        reference_sets = [
            _Rewrites(direction.sentences, lines, self._train)
            for lines in select_references(direction, self._corpus.train[direction.target])
        ]
        rates = {name: fmean(map(c.measure, reference_sets)) for name, c in _CHECKS.items()}
        if not all(direction.references) and has_longer_target(self._corpus, direction):
            rates["additions"] = 1.0  # unrelated training sentences cannot show this rate
        return {
            name: compute_limit(rates[name], check.floor, len(direction.sentences))
            for name, check in _CHECKS.items()
        }

    def measure_direction(self, index: int, lines: Sequence[str]) -> Iterator[Measurement]:
        """Yield each check's measurement of `lines`, the rewrites of the direction at `index`."""
        if not (limits := self._limits[index]):
            return
        empty_fraction = fmean(not line.strip() for line in lines)
        yield Measurement("empty", empty_fraction, MAX_EMPTY_FRACTION, "{} of lines are empty")
        rewrites = _Rewrites(self._directions[index].sentences, lines, self._train)
        for name, check in _CHECKS.items():
            yield Measurement(name, check.measure(rewrites), limits[name], check.template)
