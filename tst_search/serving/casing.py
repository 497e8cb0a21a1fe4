"""Truecasing: source words keep their case, and the case of new words follows their context."""

from collections.abc import Iterator, Sequence

from tst_search.modeling.postprocessing.contractions import CLITICS, is_word
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.word_alignment import AlignedWord
from tst_search.serving.sentence_splitter import SEPARATOR, Sentence

_STRAIGHT_QUOTES = {"``": '"', "''": '"', "`": "'"}
_CURLY_QUOTES = {"``": "\u201c", "''": "\u201d", "`": "\u2018"}


def restore_case(words: list[AlignedWord], sentence: Sentence, lexicon: Lexicon) -> list[str]:
    """Return the cased spelling of each of `words`, which are a rewrite of `sentence`.

    `lexicon` distinguishes a capitalized common word from a proper name.
    """
    source = sentence.text
    source_spellings = [sentence.get_spelling(i) for i in range(len(sentence.words))]
    spellings = [
        _match_quote_style(word.text, source)
        if word.source_index is None
        else source_spellings[word.source_index]
        for word in words
    ]
    if source == source.lower():
        return spellings
    if _is_uppercase(source):
        return [
            spelling.upper() if word.source_index is None else spelling
            for word, spelling in zip(words, spellings, strict=True)
        ]

    # The case of a URL, a tag or a unit is independent of the sentence, and must not change.
    protected = {w.source_index for w in words if w.is_protected and w.source_index is not None}
    word_indices = [i for i, w in enumerate(sentence.words) if is_word(w) and i not in protected]
    if not word_indices:
        return spellings
    source_indices = range(len(sentence.words))
    source_starts = {i for i, _ in _find_sentence_starts(sentence.words, source_indices, protected)}
    is_title_case = len(word_indices) > 1 and all(
        source_spellings[i][0].isupper() for i in word_indices
    )

    def is_capitalized_by_position(i: int) -> bool:
        if i not in source_starts or i in protected:
            return False
        # Two consecutive capitalized words may be a name, such as New York.
        next_word = source_spellings[i + 1] if i + 1 in word_indices else ""
        is_proper_name = next_word.istitle() and next_word != "I"
        return not is_proper_name and _is_capitalized_common_word(i, sentence, lexicon)

    for index, word in enumerate(words):
        if word.source_index is not None:
            if is_capitalized_by_position(word.source_index):
                spellings[index] = spellings[index].lower()
        elif _should_be_uppercase(index, words, spellings, source_spellings):
            spellings[index] = spellings[index].upper()
        elif is_word(word.text) and (
            word.text == "i"
            or is_title_case
            or _is_clause_start(word.position, source_starts, protected, sentence, lexicon)
        ):
            spellings[index] = spellings[index].capitalize()
    _capitalize_sentence_starts(words, spellings, source_spellings, word_indices, protected)
    return spellings


def _capitalize_sentence_starts(
    words: list[AlignedWord],
    spellings: list[str],
    source_spellings: list[str],
    word_indices: list[int],
    protected_indices: set[int],
) -> None:
    """Capitalize a sentence in `spellings` if the source has a capital at the same boundary."""
    texts, source_indices = [word.text for word in words], [word.source_index for word in words]
    for index, terminator_index in _find_sentence_starts(texts, source_indices, protected_indices):
        reference_index = word_indices[0]
        if terminator_index is not None:
            reference_index = next(
                (i for i in word_indices if i > terminator_index), reference_index
            )
        source_index = source_indices[index]
        was_capitalized = source_index is not None and source_spellings[source_index][0].isupper()
        if (
            spellings[index].islower()
            and source_index not in protected_indices
            and (was_capitalized or not source_spellings[reference_index][0].islower())
        ):
            spellings[index] = spellings[index].capitalize()


def _is_capitalized_common_word(index: int, sentence: Sentence, lexicon: Lexicon) -> bool:
    """Return whether the token at `index` is a capitalized common word, rather than a name."""
    word = sentence.words[index]
    return word in lexicon.common_words and word != "i" and sentence.get_spelling(index).istitle()


def _is_clause_start(
    index: int | None,
    sentence_starts: set[int],
    protected_indices: set[int],
    sentence: Sentence,
    lexicon: Lexicon,
) -> bool:
    """Return whether token `index` is capitalized after punctuation, an emoji, a URL or a tab."""
    if (
        not index
        or index in sentence_starts
        or not _is_capitalized_common_word(index, sentence, lexicon)
    ):
        return False
    follows_word = is_word(sentence.words[index - 1]) and index - 1 not in protected_indices
    return not follows_word or bool(SEPARATOR.search(sentence.get_whitespace_before(index)))


def _find_sentence_starts(
    texts: Sequence[str], source_indices: Sequence[int | None], protected_indices: set[int]
) -> Iterator[tuple[int, int | None]]:
    """Yield each sentence's first word index, and the source index of the preceding terminator."""
    is_sentence_start, terminator_index = True, None
    for index, (text, source_index) in enumerate(zip(texts, source_indices, strict=True)):
        if is_word(text):
            if is_sentence_start:
                yield index, terminator_index
            is_sentence_start = False
        elif text in (".", "!", "?") and source_index not in protected_indices:
            is_sentence_start, terminator_index = True, source_index


def _match_quote_style(text: str, source: str) -> str:
    """Return the new word `text` with the quotation marks of `source`: curly or straight."""
    if "\u2019" in source or "\u201c" in source:
        return _CURLY_QUOTES.get(text, text.replace("'", "\u2019"))
    return _STRAIGHT_QUOTES.get(text, text)


def _is_uppercase(text: str) -> bool:
    return text.isupper() and len(text) > 1


def _should_be_uppercase(
    index: int, words: list[AlignedWord], spellings: list[str], source_spellings: list[str]
) -> bool:
    """Return whether the new word at `index` replaces, attaches to or continues uppercase text."""
    word, follows_uppercase = words[index], index > 0 and _is_uppercase(spellings[index - 1])
    if word.text in CLITICS:
        return follows_uppercase
    if word.position is not None:
        return _is_uppercase(source_spellings[word.position])
    precedes_uppercase = index + 1 < len(spellings) and _is_uppercase(spellings[index + 1])
    return follows_uppercase and (precedes_uppercase or words[index - 1].source_index is None)
