"""Whitespace between the words of a rewrite. The source's is reused wherever it applies."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import regex

from tst_search.corpus.normalizer import normalize
from tst_search.modeling.postprocessing.contractions import is_word
from tst_search.modeling.postprocessing.word_alignment import AlignedWord
from tst_search.serving.sentence_splitter import CLOSING_TOKENS, SEPARATOR, Sentence

_WORD, _UNSPACED = "word", "unspaced"
_SENTENCE_PUNCTUATION = {*".,;:!?", "..."}
_OPENING_QUOTES = {"``": "\u201c", "`": "\u2018"}  # these normalize alike in any context
_OPENING_TOKENS = {*"([{$\u00a3\u20ac\u00bf\u00a1`", "``"}
_UNSPACED_SCRIPT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u30ff\uff01-\uff20]")


def join_words(words: list[AlignedWord], spellings: list[str], sentence: Sentence) -> str:
    """Join `spellings` into text that normalizes to `words`, with the whitespace of `sentence`.

    Every tab and newline is preserved.
    """
    spaces: list[str] = []
    previous, written_index = None, 0  # the last source token whose whitespace is written
    for word in words:
        next_index = written_index if word.position is None else word.position
        separators = _collect_separators(sentence, written_index, next_index)
        spaces.append(
            separators or (_choose_whitespace(previous, word, sentence) if previous else "")
        )
        previous, written_index = word, max(written_index, next_index)
    texts = [word.text for word in words]
    text = "".join(
        whitespace + spelling for whitespace, spelling in zip(spaces, spellings, strict=True)
    )
    if normalize(text) != " ".join(texts):
        chunk_starts = [i for i, whitespace in enumerate(spaces) if whitespace or i == 0]
        text = "".join(
            spaces[start] + " ".join(_split_chunk(spellings[start:stop], texts[start:stop]))
            for start, stop in pairwise([*chunk_starts, len(words)])
        )
    return text + _collect_separators(sentence, written_index, len(sentence.words) - 1)


def _collect_separators(sentence: Sentence, after: int, until: int) -> str:
    """Concatenate the whitespace with a tab or newline between tokens `after` and `until`."""
    spaces = map(sentence.get_whitespace_before, range(after + 1, until + 1))
    return "".join(whitespace for whitespace in spaces if SEPARATOR.search(whitespace))


def _split_chunk(spellings: list[str], texts: list[str]) -> Iterator[str]:
    """Concatenate `spellings` into the longest strings that still normalize to `texts`.

    For example `1`, `,` and `2` would merge into the one token `1,2`.
    """
    start = 0
    while start < len(texts):
        for stop in range(len(texts), start, -1):
            if normalize(chunk := "".join(spellings[start:stop])) == " ".join(texts[start:stop]):
                break
        else:  # the spelling alone is wrong, as `SS` is for the upper case of a sharp s
            chunk = _OPENING_QUOTES.get(texts[start], texts[start])
        yield chunk
        start = stop


def _choose_whitespace(previous: AlignedWord, word: AlignedWord, sentence: Sentence) -> str:
    """Return the whitespace before `word`: the source's, if it separated the same token types."""
    if word.source_index and previous.source_index == word.source_index - 1:
        whitespace = sentence.get_whitespace_before(word.source_index)
        return " " if SEPARATOR.search(whitespace) else whitespace
    token_types = _get_token_type(previous.text), _get_token_type(word.text)
    adjacent_indices = [word.position, None if previous.position is None else previous.position + 1]
    for index in adjacent_indices:
        if index and index < len(sentence.words):
            whitespace = sentence.get_whitespace_before(index)
            source_types = tuple(map(_get_token_type, sentence.words[index - 1 : index + 1]))
            if token_types != source_types or SEPARATOR.search(whitespace):
                continue
            if whitespace or token_types != (_WORD, _WORD):  # `cannot` is two words with no space
                return whitespace
    source_index = word.source_index
    if word.is_protected and source_index and sentence.get_whitespace_before(source_index):
        return " "  # as in `run ./a.sh`
    if word.text in _SENTENCE_PUNCTUATION and sentence.punctuation_style == "spaced":
        return " "
    is_attached = (
        word.text in CLOSING_TOKENS or previous.text in _OPENING_TOKENS or _UNSPACED in token_types
    )
    return "" if is_attached else " "


@lru_cache(maxsize=4096)
def _get_token_type(text: str) -> str:
    """Return the type of the token `text`. Each punctuation mark and clitic is its own type."""
    if _UNSPACED_SCRIPT.match(text):
        return _UNSPACED
    return _WORD if is_word(text) else text
