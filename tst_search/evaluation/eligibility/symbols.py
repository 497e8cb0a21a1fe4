"""An estimate of the subword tokens that a text spends on anything but ordinary words.

A byte-level tokenizer spends up to one token on each byte of a character that it rarely saw, and a
run of them is predictable, so it lowers perplexity. The estimate needs no tokenizer, so that
eligibility does not depend on the language model.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from tst_search.corpus.corpus import sample_evenly

_SAMPLE_SIZE = 1000  # training sentences of each style
_MIN_SCRIPT_FRACTION = 0.005  # of the sample's characters
_MIN_SYMBOL_FRACTION = 0.0001


class SymbolCounter:
    """Counts symbols relative to the scripts and frequent characters of the text `train`."""

    def __init__(self, train: Sequence[Sequence[str]]) -> None:
        counts = Counter("".join(s for lines in train for s in sample_evenly(lines, _SAMPLE_SIZE)))
        script_counts: Counter[tuple[str, int] | None] = Counter()
        for character, count in counts.items():
            script_counts[_get_script(character)] += count
        total = counts.total()
        self._scripts = {
            script
            for script, count in script_counts.items()
            if script and count >= _MIN_SCRIPT_FRACTION * total
        }
        self._frequent_characters = {
            c for c, count in counts.items() if count >= _MIN_SYMBOL_FRACTION * total
        }
        self._get_token_cost = lru_cache(maxsize=1 << 16)(self._compute_token_cost)

    def count_symbols(self, text: str) -> int:
        """Count the symbols in `text`: non-letters, foreign letters and bigram repeats in a token.

        A symbol counts 1 if it is frequent in the corpus, and otherwise its UTF-8 length.
        """
        return sum(map(self._get_token_cost, text.split()))

    def _compute_token_cost(self, token: str) -> int:
        cost, bigrams = 0, set()
        for bigram in zip(f" {token}", token, strict=False):
            character = bigram[1]
            if bigram in bigrams or _get_script(character) not in self._scripts:
                cost += 1 if character in self._frequent_characters else _count_bytes(character)
            bigrams.add(bigram)
        return cost


def _get_script(character: str) -> tuple[str, int] | None:
    """Return a letter's or a mark's script, with its UTF-8 length to tell `a` from `ḁ`."""
    if unicodedata.category(character)[0] not in "LM":
        return None
    return unicodedata.name(character, "").partition(" ")[0], _count_bytes(character)


def _count_bytes(character: str) -> int:
    return len(character.encode(errors="surrogatepass"))
