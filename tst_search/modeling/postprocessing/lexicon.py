"""Classification of input tokens by a model's vocabulary."""

from collections.abc import Sequence

import regex

from tst_search.corpus.vocabulary import NUMBER_TOKEN, SPECIAL_TOKENS, UNK, Vocabulary

UNKNOWN = SPECIAL_TOKENS[UNK]
PLACEHOLDERS = frozenset([*SPECIAL_TOKENS, NUMBER_TOKEN])
NUMERAL = regex.compile(r"\d+(?:[-.,:/]\d+)*")

_COMMON_WORD_COUNT = 1000  # few of a corpus's most frequent words are names


class Lexicon:
    """The words of `vocabulary`, its most frequent words, and its alphabet."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.words = frozenset(vocabulary.words)
        self.common_words = frozenset(vocabulary.words[:_COMMON_WORD_COUNT])
        self._letters = frozenset(filter(str.isalpha, set("".join(self.words - PLACEHOLDERS))))

    def is_foreign(self, token: str) -> bool:
        """Return whether `token` is an unknown symbol, or a word in an unknown script."""
        return token not in self.words and self._letters.isdisjoint(token)

    def mask_numbers(self, tokens: Sequence[str]) -> list[str]:
        """Replace each unknown numeral in `tokens` with `_num_`, if the vocabulary has `_num_`."""
        if NUMBER_TOKEN not in self.words:
            return list(tokens)
        return [NUMBER_TOKEN if t not in self.words and NUMERAL.fullmatch(t) else t for t in tokens]

    def has_known_word(self, tokens: Sequence[str]) -> bool:
        """Return whether one of `tokens` is in the vocabulary and has a letter."""
        return any(
            token in self.words and token not in PLACEHOLDERS and any(map(str.isalpha, token))
            for token in tokens
        )
