"""Repair of English contractions, which the normalizer splits and an edit may leave incomplete."""

from functools import lru_cache
from itertools import pairwise

from tst_search.modeling.postprocessing.word_alignment import AlignedWord

NEGATION_CLITIC = "n't"
CLITICS = {
    NEGATION_CLITIC: "not",
    "'s": "is",
    "'m": "am",
    "'re": "are",
    "'ve": "have",
    "'ll": "will",
    "'d": "would",
}
_FULL_FORMS = {"ca": "can", "wo": "will", "sha": "shall", "ai": "is"}
_CONTRACTION_PARTS = {*CLITICS, *_FULL_FORMS}
_STEMS = {"can": "ca", "will": "wo", "shall": "sha"}
_AUXILIARIES = {"is", "are", "was", "were", "do", "does", "did", "has", "have", "had"}
_AUXILIARIES |= {"could", "would", "should", "might", "must", "need", *_FULL_FORMS}


def repair_contractions(words: list[AlignedWord], source: list[str]) -> None:
    """Repair the contractions in `words`, a rewrite of the tokens `source`, in place.

    `wo go` becomes `will go`, `will n't` becomes `wo n't`, and `am n't` becomes `am not`.
    """
    if _CONTRACTION_PARTS.isdisjoint([word.text for word in words]):
        return
    start, end = AlignedWord("", None, -1), AlignedWord("", None, None)
    for word, next_word in pairwise([start, *words, end]):
        if word.source_index is not None and next_word.source_index == word.source_index + 1:
            continue
        if next_word.text == NEGATION_CLITIC and word.text in _STEMS:
            _replace_text(word, _STEMS[word.text])
        elif next_word.text in CLITICS and not _can_take_clitic(word.text, next_word.text):
            _replace_text(next_word, CLITICS[next_word.text])
        elif next_word.text != NEGATION_CLITIC and word.text in _FULL_FORMS:
            # Unless it was a stem, it is a word of the source, such as CA or AI.
            index = word.source_index
            if index is None or source[index + 1 : index + 2] == [NEGATION_CLITIC]:
                _replace_text(word, _FULL_FORMS[word.text])


@lru_cache(maxsize=4096)
def is_word(text: str) -> bool:
    """Return whether the token `text` is neither punctuation nor a clitic."""
    return text not in CLITICS and any(map(str.isalnum, text))


def _can_take_clitic(host: str, clitic: str) -> bool:
    return host in _AUXILIARIES if clitic == NEGATION_CLITIC else is_word(host)


def _replace_text(word: AlignedWord, text: str) -> None:
    if not word.is_protected:
        word.text, word.source_index = text, None
