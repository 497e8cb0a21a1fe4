"""Unigram and bigram statistics of each style, which the editor would otherwise have to learn.

K is the number of styles, and C the size of the editor's output vocabulary.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import BOS, EOS, UNK

from .slots import interleave


class WordCounts(nn.Module):
    """Smoothed log-probability tables, stored as buffers."""

    rates: Tensor  # (K, V): log p(word | style)
    follows: Tensor  # (K, C, C): log p(second word | first word, style)

    def __init__(self, style_count: int, vocabulary_size: int, output_size: int) -> None:
        super().__init__()
        self.output_size = output_size
        self.register_buffer("rates", torch.zeros(style_count, vocabulary_size))
        bigram_shape = style_count, output_size, output_size
        self.register_buffer("follows", torch.zeros(bigram_shape, dtype=torch.float16))
        self._transposed_bigrams: Tensor | None = None

    def fit(self, dataset: TokenizedDataset) -> None:
        """Estimate both tables from `dataset`."""
        unigram_log_probs, bigram_log_probs = _estimate_tables(dataset, self.output_size)
        self.rates.copy_(unigram_log_probs)
        self.follows.copy_(bigram_log_probs)

    def get_style_log_ratio(self, ids: Tensor, styles: Tensor) -> Tensor:
        """Return the (B, L) log p(word | style) of `ids` in `styles`, less its mean over styles."""
        log_probs = self.rates[:, ids]
        return self.rates[styles[:, None], ids] - log_probs.mean(0)

    def get_neighbors(self, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """Return the (B, S) ids of the words to the left and right of each slot of `sentences`."""
        ids = sentences.ids
        context_ids = torch.where(ids < self.output_size, ids, UNK)
        context_ids = context_ids.masked_fill(~sentences.mask, EOS)
        left, right = F.pad(context_ids, (1, 0), value=BOS), F.pad(context_ids, (0, 1), value=EOS)
        return interleave(left, left[:, :-1]), interleave(right, right[:, 1:])

    def get_bigram_scores(self, styles: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Return the (..., C) log p(word, `right` | `left`, `styles`) of each output word.

        The entry for PAD is log p(`right` | `left`, `styles`): no word between the two.
        """
        if self._transposed_bigrams is None:
            self._transposed_bigrams = self.follows.mT.contiguous()
        scores = self.follows[styles, left].float() + self._transposed_bigrams[styles, right]
        scores[..., 0] = self.follows[styles, left, right]
        return scores


@lru_cache(maxsize=1)  # a worker's trials share one dataset
def _estimate_tables(dataset: TokenizedDataset, output_size: int) -> tuple[Tensor, Tensor]:
    style_count, styles = dataset.style_count, np.repeat(dataset.styles, dataset.lengths)
    counts = _count_indices((styles, dataset.tokens), (style_count, len(dataset.vocabulary)))
    # Additive smoothing, so that a rare word is not a style marker.
    unigram_probs = counts / counts.sum(1, keepdim=True) + 3 * style_count / counts.sum()

    words = np.where(dataset.tokens < output_size, dataset.tokens, UNK)
    previous_words = np.roll(words, 1)
    previous_words[dataset.starts] = BOS
    bigram_shape = style_count, output_size, output_size
    bigram_counts = _count_indices((styles, previous_words, words), bigram_shape)
    last_words = words[dataset.starts + dataset.lengths - 1]
    bigram_counts[..., EOS] = _count_indices((dataset.styles, last_words), bigram_shape[:2])
    # Kneser-Ney. The discount also cancels a training sentence's own bigram counts.
    is_observed = (bigram_counts > 0).float()
    continuation_probs = F.normalize(is_observed.sum(1, keepdim=True) + 0.1, p=1, dim=-1)
    backoff_mass = 1 + is_observed.sum(-1, keepdim=True)
    smoothed = bigram_counts - 0.95 * is_observed + backoff_mass * continuation_probs
    return unigram_probs.log(), F.normalize(smoothed, p=1, dim=-1).log().half()


def _count_indices(indices: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> Tensor:
    flat_counts = np.bincount(np.ravel_multi_index(indices, shape), minlength=np.prod(shape))
    return torch.from_numpy(flat_counts.reshape(shape)).float()
