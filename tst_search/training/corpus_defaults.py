"""Defaults that depend on the size of the corpus."""

import math

from tst_search.corpus.corpus import Corpus

_SMALL_CORPUS_SENTENCES = 50_000
_BASE_TOKEN_COUNT, _BYTES_PER_TOKEN = (
    2_000_000,
    150,
)  # `memory_gb` covers the base count


def get_corpus_defaults(corpus: Corpus) -> dict[str, int]:
    """Return the default `steps_per_epoch` and `min_count` for `corpus`.

    An epoch is 20 steps for 2,000 sentences, 100 for Yelp's 167,000, and 350 for 2 million.
    """
    sentence_count = sum(map(len, corpus.train))
    return {
        "steps_per_epoch": 10 * min(40, max(2, round(math.sqrt(sentence_count) / 40))),
        "min_count": 2 if sentence_count < _SMALL_CORPUS_SENTENCES else 3,
    }


def estimate_corpus_memory_gb(corpus: Corpus) -> float:
    """Return the memory that a trial on `corpus` needs beyond its generator's `memory_gb`."""
    token_count = sum(line.count(" ") + 1 for lines in corpus.train for line in lines)
    return round(max(0, token_count - _BASE_TOKEN_COUNT) * _BYTES_PER_TOKEN / 1e9, 1)
