"""Text normalization: lowercase, with punctuation and clitics split off as in the Yelp corpus."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

import regex

# Part of every score's signature: increment it whenever any text would be tokenized differently.
VERSION = 1

_UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--{_UNSPACED_SCRIPT}]"
_APOSTROPHE = r"['\u2019]"
_CLITIC = rf"(?:n{_APOSTROPHE}t|{_APOSTROPHE}(?:s|m|d|re|ve|ll))(?!{_LETTER})"
_TOKEN = regex.compile(
    rf"""
      {_CLITIC}
    | <unk>
    | can(?=not(?!{_LETTER}))
    | {_LETTER} (?: (?!{_CLITIC}) (?:
          {_LETTER}
        | (?:[-/&]|{_APOSTROPHE}) (?={_LETTER}) (?!{_CLITIC})  # so-so, a/c, o'clock
        | (?<=\d) [.,:] (?=\d)                                 # 6:30, 4.50
        | [-&/] $                                              # pre- and post-war, w/
      ))*
    | \.{{2,}} | -{{2,}} | `` | ''
    | \X
    """,
    regex.VERBOSE | regex.IGNORECASE | regex.VERSION1,
)
_PUNCTUATION_TRANSLATION = str.maketrans(
    {"\u2019": "'", "\u2018": "`", "\u201c": "``", "\u201d": "''", '"': "''", "\u2026": "..."}
)


class Token(NamedTuple):
    """A normalized token, and its span in the original text: `line[start:end]`."""

    text: str
    start: int
    end: int


@lru_cache(maxsize=1 << 16)
def _tokenize_chunk(chunk: str) -> tuple[Token, ...]:
    """Return the tokens of `chunk`, which contains no whitespace."""
    tokens = []
    for match in _TOKEN.finditer(chunk):
        start, end = match.span()
        opens_quote = match[0] == '"' and end < len(chunk) and chunk[start - 1 : start] in "([{"
        text = "``" if opens_quote else match[0].lower().translate(_PUNCTUATION_TRANSLATION)
        tokens.append(Token(unicodedata.normalize("NFC", text), start, end))
    return tuple(tokens)


def tokenize(line: str) -> list[Token]:
    """Return the tokens of `normalize(line)`, each with its span in `line`."""
    tokens: list[Token] = []
    offset = 0
    for chunk in line.split():
        offset = line.index(chunk, offset)
        tokens += [
            Token(text, offset + start, offset + end) for text, start, end in _tokenize_chunk(chunk)
        ]
        offset += len(chunk)
    return tokens


def normalize(line: str) -> str:
    """Return `line` as lowercase, space-separated tokens: `did n't work !` for `Didn't work!`."""
    return " ".join([token[0] for chunk in line.split() for token in _tokenize_chunk(chunk)])
