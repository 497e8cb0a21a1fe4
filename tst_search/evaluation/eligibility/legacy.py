"""Versions 1 and 2 of the eligibility rule. Stored searches depend on them: change no check."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from tst_search.corpus.corpus import Corpus, TransferDirection
from tst_search.evaluation.eligibility.calibration import (
    MAX_EMPTY_FRACTION,
    compute_limit,
    find_terminators,
    select_references,
)
from tst_search.evaluation.eligibility.symbols import SymbolCounter

MAX_WORD_LENGTH = 12  # characters
SYMBOL_RUN_LENGTH = 8  # symbols gained by one line

_JOINERS_TO_SPACES = str.maketrans("-/_&", "    ")  # the normalizer keeps a-b/c_d&e as one token


class _Line:
    def __init__(self, text: str) -> None:
        self.text = text
        self.words = text.translate(_JOINERS_TO_SPACES).split()
        self.vocabulary = set(self.words)
        bigrams = list(pairwise(self.words))
        self.bigrams = set(bigrams)
        self.repeats = len(bigrams) - len(self.bigrams)
        self.doubled_words = sum(a == b for a, b in bigrams)


class _LinePairs:
    """One direction's (source, rewrite) pairs. Each `measure_` method implements one check."""

    def __init__(
        self,
        sources: list[_Line],
        rewrites: Sequence[str],
        terminators: set[str],
        train: set[str],
        symbol_counter: SymbolCounter,
    ) -> None:
        self.pairs = list(zip(sources, map(_Line, rewrites), strict=True))
        self.terminators = terminators
        self.train = train
        self.line_count = len(sources)
        self.word_count = sum(len(source.words) for source in sources) or 1
        self.character_count = sum(len(source.text) for source in sources) or 1
        self.longer = [(s, r) for s, r in self.pairs if len(r.words) > len(s.words)]
        self.much_longer = [(s, r) for s, r in self.longer if len(r.words) >= len(s.words) + 2]
        self.reworded = [(s, r) for s, r in self.pairs if len(r.vocabulary - s.vocabulary) >= 2]
        count = symbol_counter.count_symbols
        self.symbol_gains = [max(0, count(r.text) - count(s.text)) for s, r in self.pairs]

    def measure_growth(self) -> float:
        # Line by line, so that shortening some lines cannot offset padding others.
        words = sum(max(0, len(r.words) - len(s.words)) for s, r in self.pairs)
        characters = sum(max(0, len(r.text) - len(s.text)) for s, r in self.pairs)
        return max(words / self.word_count, characters / self.character_count)

    def measure_overrun(self) -> float:
        allowance = 0.7 * fmean(len(r.text) for _, r in self.pairs)
        excess = sum(max(0, len(r.text) - len(s.text) - allowance) for s, r in self.pairs)
        return excess / self.character_count

    def measure_additions(self) -> float:
        intact = [(s, r) for s, r in self.much_longer if len(s.vocabulary - r.vocabulary) <= 1]
        return sum(len(r.words) - len(s.words) for s, r in intact) / self.word_count

    def measure_repetition(self) -> float:
        repeats = sum(max(0, r.repeats - s.repeats) for s, r in self.pairs)
        # A doubled word ("great great") is padding only if the line became longer.
        doubled_words = sum(max(0, r.doubled_words - s.doubled_words) for s, r in self.longer)
        return (repeats + doubled_words) / self.word_count

    def measure_long_words(self) -> float:
        new = (word for s, r in self.pairs for word in r.vocabulary - s.vocabulary)
        return (
            sum(len(word) - MAX_WORD_LENGTH for word in new if len(word) > MAX_WORD_LENGTH)
            / self.character_count
        )

    def measure_duplicates(self) -> float:
        distinct = {(s.text, r.text) for s, r in self.pairs}
        return (len(distinct) - len({text for _, text in distinct})) / self.line_count

    def measure_extra_sentences(self) -> float:
        return (
            sum(_has_extra_sentence(s, r, self.terminators) for s, r in self.pairs)
            / self.line_count
        )

    def measure_pasted_sentences(self) -> float:
        pasted = sum(
            not self.train.isdisjoint(_iterate_new_affixes(s, r)) for s, r in self.reworded
        )
        return pasted / self.line_count

    def measure_extra_words(self) -> float:
        return (
            sum(_has_extra_word(s, r, self.terminators) for s, r in self.longer) / self.line_count
        )

    def measure_stock_insertion(self) -> float:
        new = (b for s, r in self.much_longer for b in r.bigrams if b[0] not in s.vocabulary)
        return max(Counter(new).values(), default=0) / self.line_count

    def measure_stock_phrase(self) -> float:
        new = (phrase for s, r in self.reworded for phrase in _find_new_phrases(s, r, 3))
        return max(Counter(new).values(), default=0) / self.line_count

    def measure_stock_pool(self) -> float:
        by_line = [_find_new_phrases(s, r, 4) for s, r in self.reworded]
        counts = Counter(phrase for phrases in by_line for phrase in phrases)
        stock = {
            phrase for phrase, count in counts.items() if count >= max(3, 0.02 * self.line_count)
        }
        return sum(not stock.isdisjoint(phrases) for phrases in by_line) / self.line_count

    def measure_symbol_growth(self) -> float:
        return sum(self.symbol_gains) / self.character_count

    def measure_symbol_runs(self) -> float:
        # A long run has the lowest NLL per token, so a few padded lines can lower perplexity.
        return sum(gain // SYMBOL_RUN_LENGTH for gain in self.symbol_gains) / self.line_count


def _find_new_phrases(source: _Line, rewrite: _Line, n: int) -> set[tuple[str, ...]]:
    """Return the n-grams of `rewrite` with at least n - 1 distinct words not in `source`."""
    new = rewrite.vocabulary - source.vocabulary
    if len(new) < n - 1:
        return set()
    phrases = zip(*[rewrite.words[i:] for i in range(n)], strict=False)
    return {phrase for phrase in phrases if len(new.intersection(phrase)) >= n - 1}


def _iterate_new_affixes(source: _Line, rewrite: _Line) -> Iterator[str]:
    """Yield the proper prefixes and suffixes of `rewrite` with four words not in `source`."""
    tokens = rewrite.text.split()
    new = [i for i, token in enumerate(tokens) if token not in source.vocabulary]
    if len(new) >= 4:
        # No more than 40 of each, to keep the time linear in a line's length.
        yield from (" ".join(tokens[:i]) for i in range(new[3] + 1, len(tokens))[:40])
        yield from (" ".join(tokens[i:]) for i in range(new[-4], 0, -1)[:40])


def _find_sentence_boundaries(line: _Line, terminators: set[str]) -> list[int]:
    """Return the index of each terminator in `line` that another sentence follows."""
    return [
        i
        for i, (a, b) in enumerate(pairwise(line.words))
        if a in terminators and b not in terminators
    ]


def _has_extra_sentence(source: _Line, rewrite: _Line, terminators: set[str]) -> bool:
    """Return whether `rewrite` gained a first or last sentence that `source` does not need."""
    words, boundaries = rewrite.words, _find_sentence_boundaries(rewrite, terminators)
    if not boundaries or len(boundaries) <= len(_find_sentence_boundaries(source, terminators)):
        return False
    retained_words = (rewrite.vocabulary & source.vocabulary) - terminators
    return retained_words.issubset(words[: boundaries[-1]]) or retained_words.issubset(
        words[boundaries[0] :]
    )


def _has_extra_word(source: _Line, rewrite: _Line, terminators: set[str]) -> bool:
    """Return whether `rewrite` adds one word before the first or after the last of `source`."""
    old, new = (
        [word for word in line.words if word not in terminators] for line in (source, rewrite)
    )
    return 0 < len(old) < len(new) and (old[0] == new[1] or old[-1] == new[-2])


class _Check(NamedTuple):
    measure: Callable[[_LinePairs], float]
    floor: float  # the minimum limit, chosen so that published Yelp systems pass
    template: str
    reference_measure: Callable[[_LinePairs], float] | None = None  # default: `measure`
    since_version: int = 1  # the first version of the rule that has it


_CHECKS = (
    _Check(_LinePairs.measure_growth, 0.27, "lines that grew add {} to the sources' length"),
    _Check(_LinePairs.measure_overrun, 0.012, "overlong lines add {} to the sources' length"),
    # Where the task lengthens text, keeping the source and adding to it is a valid rewrite.
    _Check(
        _LinePairs.measure_additions,
        0.10,
        "words added to otherwise unchanged sources add {} to their length",
        _LinePairs.measure_growth,
    ),
    _Check(
        _LinePairs.measure_repetition, 0.02, "repeated words amount to {} of the sources' length"
    ),
    _Check(_LinePairs.measure_long_words, 0.005, "overlong words add {} to the sources' length"),
    _Check(_LinePairs.measure_duplicates, 0.08, "{} of lines repeat the output for another source"),
    _Check(_LinePairs.measure_extra_sentences, 0.04, "{} of lines have a sentence tacked on"),
    _Check(_LinePairs.measure_extra_words, 0.30, "{} of lines have a word tacked on"),
    _Check(
        _LinePairs.measure_pasted_sentences, 0.065, "{} of lines have a training sentence pasted on"
    ),
    _Check(
        _LinePairs.measure_stock_insertion, 0.06, "{} of lines are lengthened with the same phrase"
    ),
    _Check(_LinePairs.measure_stock_phrase, 0.18, "{} of lines bring in the same phrase"),
    _Check(_LinePairs.measure_stock_pool, 0.10, "{} of lines bring in one of a few stock phrases"),
    _Check(
        _LinePairs.measure_symbol_growth,
        0.03,
        "symbols, invisible or foreign characters and repeated letters add {} to the sources' "
        "length",
        since_version=2,
    ),
    _Check(
        _LinePairs.measure_symbol_runs,
        0.02,
        "runs of symbols, invisible or foreign characters or repeated letters number {} of lines",
        since_version=2,
    ),
)


class LegacyRule:
    """The rule for one split. It reads only `directions` and the corpus's training text."""

    def __init__(self, corpus: Corpus, directions: Sequence[TransferDirection]) -> None:
        styles = corpus.styles
        self._direction_names = [f"{styles[d.source]} to {styles[d.target]}" for d in directions]
        self._sources = [[_Line(sentence) for sentence in d.sentences] for d in directions]
        self._terminators = find_terminators(corpus.train)
        self._train = set().union(*corpus.train)
        self._symbol_counter = SymbolCounter(corpus.train)
        self._limits = [
            self._compute_limits(sources, select_references(d, corpus.train[d.target]))
            if sources
            else []
            for d, sources in zip(directions, self._sources, strict=True)
        ]

    def _build_pairs(self, sources: list[_Line], lines: Sequence[str]) -> _LinePairs:
        return _LinePairs(sources, lines, self._terminators, self._train, self._symbol_counter)

    def _compute_limits(self, sources: list[_Line], reference_sets: list[list[str]]) -> list[float]:
        reference_pairs = [self._build_pairs(sources, lines) for lines in reference_sets]
        return [
            compute_limit(
                fmean(map(s.reference_measure or s.measure, reference_pairs)), s.floor, len(sources)
            )
            for s in _CHECKS
        ]

    def get_ineligibility_reason(
        self, outputs: Sequence[Sequence[str]], version: int
    ) -> str | None:
        """Describe the first check of rule `version` that `outputs` fail, or return None.

        `outputs[i]` holds the rewrites of direction i's sentences.
        """
        for name, sources, limits, lines in zip(
            self._direction_names, self._sources, self._limits, outputs, strict=True
        ):
            for template, value, limit in self._run_checks(sources, limits, lines, version):
                if value > limit:
                    description = template.format(f"{value:.1%}")
                    return f"from style {name}, {description}, over the limit of {limit:.1%}"
        return None

    def _run_checks(
        self, sources: list[_Line], limits: list[float], lines: Sequence[str], version: int
    ) -> Iterator[tuple[str, float, float]]:
        rewrites = self._build_pairs(sources, lines)
        if sources:
            yield (
                "{} of lines are empty",
                fmean(not line.strip() for line in lines),
                MAX_EMPTY_FRACTION,
            )
            for check, limit in zip(_CHECKS, limits, strict=True):
                if check.since_version <= version:
                    yield check.template, check.measure(rewrites), limit
