"""Whether a corpus is English, which decides the default language model and embedding model."""

from tst_search.corpus.corpus import Corpus, sample_evenly

# Frequent English words, except those that are frequent in another Latin-script language:
# a, in, i, to, is, was, of, for, we, he, me, my, an, on, so, do, no, also, will, had, have, her,
# at, as, over, thee.
_FUNCTION_WORDS_TEXT = """
    the and you that it with this they she his him their them your our its are were been be
    not n't 's 'm 're 've 'll would could should what which who when where why how there here from
    about very but or if by just did does out up all some than then these those into through
    after before while get got like really always never because only too
    thou thy thine hath doth shall unto 'tis
"""
_FUNCTION_WORDS = frozenset(_FUNCTION_WORDS_TEXT.split())
_SAMPLE_SIZE = 2000  # sentences of each style
_MIN_ENGLISH_FRACTION = 0.5


def is_english(corpus: Corpus) -> bool:
    """Check that the training text of every style is mostly English."""
    return min(map(compute_english_fraction, corpus.train)) >= _MIN_ENGLISH_FRACTION


def compute_english_fraction(sentences: list[str]) -> float:
    """Return the fraction of tokens that are in English sentences, among normalized `sentences`.

    A sentence is English if it has an English function word for every 15 tokens.
    """
    english_count = token_count = 0
    for sentence in sample_evenly(sentences, _SAMPLE_SIZE):
        tokens = sentence.split()
        token_count += len(tokens)
        if 15 * sum(token in _FUNCTION_WORDS for token in tokens) >= len(tokens):
            english_count += len(tokens)
    return english_count / max(1, token_count)
