"""Perplexity under a 5-gram model of the training text, computed without the `kenlm` extra."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from tst_search.corpus.corpus import Corpus
from tst_search.evaluation.perplexity import kneser_ney
from tst_search.evaluation.perplexity.kenlm import ORDER, compute_corpus_model_digest
from tst_search.modeling.causal_lm import SentenceNll
from tst_search.storage.verified_cache import get_intact_file, is_safetensors

NGRAM = "ngram"


class NgramPerplexityScorer:
    """The model that `language_model: kenlm` estimates, so the two share a signature."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self.digest = compute_corpus_model_digest(corpus)

    def compute_perplexity(self, sentences: Sequence[str]) -> float:
        """Return the perplexity over words and `</s>` tokens, or infinity without any words."""
        if not any(sentences):
            return math.inf
        nlls, token_counts = zip(*self.compute_sentence_nll(sentences), strict=True)
        return math.exp(sum(nlls) / sum(token_counts))

    def compute_sentence_nll(self, sentences: Sequence[str]) -> list[SentenceNll]:
        """Return the negative log-likelihood and the token count of each of `sentences`."""
        rows = [["<s>", *sentence.split(), "</s>"] for sentence in sentences]
        ids = np.array([self._word_ids.get(word, 0) for word in chain(*rows)], np.int64)
        lengths = np.array([len(row) for row in rows], np.int64)
        starts = lengths.cumsum() - lengths
        nlls = -np.add.reduceat(self._compute_log_probabilities(ids, starts), starts)
        return list(zip(nlls.tolist(), (lengths - 1).tolist(), strict=True))

    def _compute_log_probabilities(
        self, ids: NDArray[np.int64], starts: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Back off from the longest known n-gram at each token. `starts` index the `<s>` tokens."""
        tables = self._tables
        result = tables["log_probabilities.1"][ids].astype(np.float64)
        rows = ids  # of the n-gram that ends at each token, or -1 if it is unknown
        for order in range(2, ORDER + 1):
            contexts = np.roll(rows, 1)
            contexts[starts] = -1
            has_context = contexts >= 0
            result[has_context] += tables[f"log_backoffs.{order - 1}"][contexts[has_context]]
            keys, queries = tables[f"keys.{order}"], contexts * len(self._word_ids) + ids
            rows = keys.searchsorted(queries)
            rows[keys.searchsorted(queries, side="right") == rows] = -1
            result[rows >= 0] = tables[f"log_probabilities.{order}"][rows[rows >= 0]]
        result[starts] = 0
        return result

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self._tables["words"].tobytes().decode().split())}

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        def build() -> bytes:
            return save(kneser_ney.estimate_tables(list(chain(*self._corpus.train)), ORDER))

        name = f"fluency/{self.digest}.safetensors"
        return load_file(get_intact_file(name, build, is_safetensors))
