"""Splitting of a line into model inputs: the whole line, unless it is too long or has tabs."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from tst_search.corpus.normalizer import tokenize
from tst_search.modeling.postprocessing.contractions import CLITICS
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.protection import find_protected_spans

MAX_SENTENCE_TOKENS = 100  # the cost of attention is quadratic in the length
CLOSING_TOKENS = {*".,;:!?)]}%'", "...", "''", *CLITICS}
SEPARATOR = re.compile(r"[\t\n\r\v\f\x1c-\x1f\x85\u2028\u2029]")  # of fields or lines

# "it 's good ." is normalized, "It's good ." is spaced, and "It's good." is attached.
PunctuationStyle = Literal["normalized", "spaced", "attached"]

_SPACED_PUNCTUATION = re.compile(r"\S [.,;:!?]++(?!\S)")
_ATTACHED_PUNCTUATION = re.compile(r"\w[.,;:!?]++(?!\S)")
_SENTENCE_END = re.compile(
    r"""
      (?P<stop> [.!?\u2026\u061f\u0964] (?:[ ]?[.!?\u2026])*+ )
      (?P<closers> (?: [ ]?(?:''|[)\]]) | ["'*_\u2019\u201d] )*+ ) (?P<space> [^\S\t\n\r]*+ )
    | [\u3002\uff01\uff1f]++ [\u300d\u300f\u201d\uff09]*+
    """,
    re.VERBOSE,
)
_ABBREVIATION = re.compile(
    r"(?<![\w'\u2019])(?:mrs?|ms|dr|prof|st|mt|jr|sr|vs|approx|ave|blvd|oz|lbs?|(?!i\.\s)[a-z])\.",
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    """A tokenized part of `line`. Token `i` is `line[starts[i] : ends[i]]`."""

    line: str
    words: list[str]  # normalized
    starts: Sequence[int]
    ends: Sequence[int]
    punctuation_style: PunctuationStyle  # of the whole line

    @property
    def text(self) -> str:
        """The raw text from the first token to the last."""
        return self.line[self.starts[0] : self.ends[-1]]

    def get_spelling(self, index: int) -> str:
        """Return the raw text of the token at `index`."""
        return self.line[self.starts[index] : self.ends[index]]

    def get_whitespace_before(self, index: int) -> str:
        """Return the whitespace before the token at `index`, which must be positive."""
        return self.line[self.ends[index - 1] : self.starts[index]]


def split_sentences(line: str, lexicon: Lexicon, max_line_tokens: int) -> Iterator[Sentence]:
    """Yield `line` whole, as scoring reads it, or in parts if it has over `max_line_tokens`.

    A tab always splits it, so that no edit moves a word to another field of a TSV record. `lexicon`
    determines the protected spans, which are not split.
    """
    if not (tokens := tokenize(line)):
        return
    texts, starts, ends = zip(*tokens, strict=True)
    words = list(texts)
    whole_line = Sentence(line, words, starts, ends, _detect_punctuation_style(line, words))
    if len(words) <= max_line_tokens and "\t" not in line:
        yield whole_line
        return
    for start, stop in _split_line(whole_line, lexicon, max_line_tokens):
        yield whole_line._replace(
            words=words[start:stop], starts=starts[start:stop], ends=ends[start:stop]
        )


def _detect_punctuation_style(line: str, words: list[str]) -> PunctuationStyle:
    has_closing_token = not CLOSING_TOKENS.isdisjoint(words[1:])
    if has_closing_token and line.strip().replace("\t", " ") == " ".join(words):
        return "normalized"
    if _SPACED_PUNCTUATION.search(line) and not _ATTACHED_PUNCTUATION.search(line):
        return "spaced"
    return "attached"


def _split_line(
    whole_line: Sentence, lexicon: Lexicon, max_line_tokens: int
) -> Iterator[tuple[int, int]]:
    """Yield token ranges: split at tabs and newlines, then at sentence ends, then at commas."""
    line, words, starts, ends, _ = whole_line
    spans = find_protected_spans(lexicon.mask_numbers(words), lexicon)
    span_around = {i: span for span in spans for i in span[1:]}  # for a cut before token i
    field_cuts = sorted({bisect_left(starts, match.end()) for match in SEPARATOR.finditer(line)})
    sentence_cuts = [
        cut
        for cut in (bisect_left(starts, end) for end in _find_sentence_ends(line))
        if cut not in span_around or ends[cut - 1] < starts[cut]
    ]
    cuts = [0]
    for start, stop in pairwise([0, *field_cuts, len(words)]):
        if stop - start > max_line_tokens:
            cuts += sentence_cuts[
                bisect_left(sentence_cuts, start) : bisect_left(sentence_cuts, stop)
            ]
        cuts.append(stop)
    for start, stop in pairwise(cuts):
        while stop - start > max(MAX_SENTENCE_TOKENS, max_line_tokens):
            cut = _find_clause_boundary(words, start)
            span = span_around.get(cut)
            if span and span.start <= start:  # the span exceeds the limit, so it is copied
                start = min(span.stop, stop)
                continue
            cut = span.start if span else cut
            yield start, cut
            start = cut
        if start < stop:
            yield start, stop


def _find_sentence_ends(line: str) -> Iterator[int]:
    """Yield the offsets in `line` at which a sentence ends and more text follows."""
    for match in _SENTENCE_END.finditer(line):
        start, end = match.span()
        if end == len(line):
            return
        if terminator := match["stop"]:
            if terminator == "." and _is_abbreviation(line, start):
                continue
            if not match["space"] and not line[end : end + 2].istitle():  # 4.50, but "bad.The"
                continue
            is_ellipsis = terminator.endswith(("..", "\u2026"))
            if (is_ellipsis or match["closers"]) and line[end].islower():  # "Awful!" she said
                continue
        yield end


def _is_abbreviation(line: str, period_offset: int) -> bool:
    matches = _ABBREVIATION.finditer(line, max(0, period_offset - 6), period_offset + 2)
    return any(match.end() == period_offset + 1 for match in matches)


def _find_clause_boundary(words: list[str], start: int) -> int:
    """Return where to split an overlong sentence: after clause punctuation, if any is near."""
    ends = range(start + MAX_SENTENCE_TOKENS, start + MAX_SENTENCE_TOKENS // 2, -1)
    return next((end for end in ends if words[end - 1] in (",", ";", ":", "...")), ends[0])
