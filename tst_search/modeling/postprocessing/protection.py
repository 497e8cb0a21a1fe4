"""Protected spans: the tokens that a rewrite must keep, in order and with nothing between them.

The patterns match normalized text, since scoring has nothing else. There `a.org` is `a . org`,
and a slash between two letters stays inside its token: `/var/log` is `/ var/log`.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import regex

from tst_search.corpus.vocabulary import NUMBER_TOKEN
from tst_search.modeling.postprocessing.lexicon import NUMERAL, Lexicon

_WORD = r"\w\S*+"
_NUMBER = rf"(?:\d\S*+|{NUMBER_TOKEN})"
_SUFFIXES = """com org net edu gov io co uk de fr ru cn jp ca au eu info dev app
    txt md rst csv tsv json jsonl xml yaml yml toml ini cfg conf env log bak tmp dat db sql parquet
    pdf rtf tex doc docx odt xls xlsx ods ppt pptx htm html css php epub
    jpg jpeg png gif bmp svg tif tiff webp heic mp3 mp4 wav flac avi mov mkv
    zip tar gz bz2 xz rar 7z iso exe dll msi dmg apk deb bin sh bat ps1
    py ipynb js jsx ts tsx java jar cpp hpp cs rb rs kt"""
_SUFFIX = f"(?:{'|'.join(_SUFFIXES.split())})"
_ROOT = r"(?:(?:(?:~|\.\.?) )?/ )"
# Further components of a URL or path. A final slash would join its word without the next token.
_TAIL = rf"(?:(?: (?:[-./\\?=&%#~+@:]|\.\.|--)){{1,4}} {_WORD}| \( {_WORD} \))*+(?: / \W\S*+)?"
_PATTERN_SOURCES = [
    rf"{_WORD} : / /(?: /)? {_WORD}{_TAIL}",  # URL
    rf"www \. {_WORD}{_TAIL}",
    rf"{_WORD}(?: [.+] {_WORD}){{0,3}} @ {_WORD}(?: \. {_WORD})++",  # email address
    rf"[@#] {_WORD}",  # handle, hashtag
    rf"{_ROOT}?{_WORD}(?: \. {_WORD}){{0,3}} \. {_SUFFIX}(?:/\S*+{_TAIL})?",  # file or host name
    rf"(?:{_ROOT}[^\s/]++/|[^\s/]++/[^\s/]++/|(?:~|\.\.) / (?:\. )?){_WORD}{_TAIL}",  # POSIX path
    rf"(?:[a-z] : |{_WORD} )?(?:\\ ){{1,2}}{_WORD}{_TAIL}",  # Windows path
    rf"{_WORD}(?: \. {_WORD}){{0,3}}(?: \( \)| : : {_WORD})",  # call, qualified name
    r"[^\s\d_]*+[\d_]\S*+",  # token with a digit or an underscore
    rf"(?:[-+.] )?(?:\p{{Sc}} )?{_NUMBER}",  # number with a sign or a currency
    rf"{_NUMBER} [%\p{{Sc}}\u00b0]",
    r"< (?:/ )?[a-z][^<>]{0,1000}+>",  # HTML tag
    r"[^\s&]*+& ?(?:# )?\w{1,10} ;",  # HTML entity
    r"\{ (?:\w++ )?\}",  # format field
    r"` [^`']{1,200}+(?:'[^`']{0,200}+'[^`']{0,200}+){0,8}+`",  # inline code
    rf"\x1b \[(?: {_NUMBER} ;){{0,8}} \d*+m\S*+",  # ANSI color
    rf"[:;=] (?:- )?[()dp/]|< {_NUMBER}",  # emoticon
    rf"\*|^(?:[>\u2022]|-++|{_NUMBER} [.)])",  # emphasis, bullet
]
_PATTERNS = [regex.compile(rf"(?<!\S)(?:{source})(?!\S)") for source in _PATTERN_SOURCES]
# Every match of the patterns contains a match of this, and most sentences have none.
_PREFILTER = regex.compile(r"[^\p{L} ,.!?']|\. \w")
_CURRENCY = regex.compile(r"\p{Sc}")
_MULTIPLIERS = {"hundred", "thousand", "million", "billion", "trillion", "\u00b0"}


def find_protected_spans(
    tokens: Sequence[str], lexicon: Lexicon, *, with_units: bool = True
) -> list[range]:
    """Return the disjoint, sorted index ranges of `tokens` that no edit may change or split.

    With `with_units`, the span of a number includes the word after it.
    """
    spans = list(_match_patterns(tokens, with_units))
    spans += [range(i, i + 1) for i, token in enumerate(tokens) if lexicon.is_foreign(token)]
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start < merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged


def _match_patterns(tokens: Sequence[str], with_units: bool) -> Iterator[range]:
    text = " ".join(tokens)
    if not _PREFILTER.search(text):
        return
    offsets = accumulate((len(token) + 1 for token in tokens), initial=0)
    index_at = {offset: index for index, offset in enumerate(offsets)}
    for pattern in _PATTERNS:
        for match in pattern.finditer(text):
            yield range(index_at[match.start()], index_at[match.end() + 1])
    for index, token in enumerate(tokens):
        if with_units and (token == NUMBER_TOKEN or NUMERAL.fullmatch(token)):
            yield range(index, _find_unit_end(tokens, index))


def _find_unit_end(tokens: Sequence[str], number_index: int) -> int:
    """Return the index after a number's unit: the next word, unless a currency sign precedes."""
    end = number_index + 1
    if end < len(tokens) and tokens[end] in _MULTIPLIERS:
        end += 1
    is_price = number_index > 0 and _CURRENCY.fullmatch(tokens[number_index - 1])
    if end < len(tokens) and tokens[end][0].isalpha() and not is_price:
        end += 1
    return end
