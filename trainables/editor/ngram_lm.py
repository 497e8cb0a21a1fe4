"""An interpolated Kneser-Ney language model of each style's training text, as tensors."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import BOS, EOS, PAD

ORDER = 4
_DISCOUNT = 0.8
_MISSING, _ROOT = 0, 1  # the table rows of a pruned or unseen n-gram, and of the empty n-gram


class NgramLanguageModel(nn.Module):
    """A trie of M n-grams. An n-gram's key is its prefix's row x V + its last word."""

    keys: Tensor  # (M,), sorted
    mass: Tensor  # (K, M): the discounted p(last word | prefix, style)
    backoff: Tensor  # (K, M): the backoff weight of the n-gram as a prefix

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.vocabulary_size = vocabulary_size
        self.register_buffer("keys", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("mass", torch.zeros(0))
        self.register_buffer("backoff", torch.zeros(0))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    def fit(self, dataset: TokenizedDataset) -> None:
        """Estimate the tables from `dataset`."""
        self.keys, self.mass, self.backoff = (
            table.to(self.keys.device) for table in _estimate_tables(dataset)
        )

    def forward(self, ids: Tensor, style: int) -> Tensor:
        """Return the (B,) log p(sentence | `style`) of the (B, L) `ids`."""
        tokens = F.pad(Sentences(ids).with_end(), (1, 0), value=BOS)
        probabilities = torch.full((), 1 / self.vocabulary_size, device=ids.device)
        prefixes = torch.full_like(tokens, _ROOT)
        for _ in range(ORDER):
            keys = prefixes * self.vocabulary_size + tokens
            rows = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
            rows *= self.keys.take(rows) == keys  # _MISSING is zero
            probabilities = (
                self.mass[style].take(rows) + self.backoff[style].take(prefixes) * probabilities
            )
            prefixes = F.pad(rows[:, :-1], (1, 0), value=_MISSING)
        return (probabilities.log() * (tokens != PAD))[:, 1:].sum(1)


@lru_cache(maxsize=1)  # a worker's trials share one dataset
def _estimate_tables(dataset: TokenizedDataset) -> tuple[Tensor, Tensor, Tensor]:
    vocabulary_size, style_count = len(dataset.vocabulary), dataset.style_count
    lengths = dataset.lengths + 2  # with BOS and EOS
    offsets = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    tokens = np.where(offsets == 0, BOS, EOS)
    tokens[(offsets > 0) & (offsets < np.repeat(lengths, lengths) - 1)] = dataset.tokens
    styles = np.repeat(dataset.styles, lengths)

    keys, mass = np.array([-2, -1]), np.zeros((2, style_count))
    prefixes = np.full(len(tokens), _ROOT)
    for n in range(1, ORDER + 1):
        positions = np.flatnonzero(prefixes != _MISSING)
        ngram_keys, inverse, raw_counts = np.unique(
            prefixes[positions] * vocabulary_size + tokens[positions],
            return_inverse=True,
            return_counts=True,
        )
        cells = inverse * style_count + styles[positions]
        # Below the top order, Kneser-Ney counts the distinct words that precede an n-gram.
        uses_raw_count = (offsets[positions] < n) | (n == ORDER)
        left_contexts = tokens[positions[~uses_raw_count] - n]
        extended_cells = np.unique(cells[~uses_raw_count] * vocabulary_size + left_contexts)
        raw_cells = cells[uses_raw_count & (tokens[positions] != BOS)]
        counted_cells = np.concatenate([raw_cells, extended_cells // vocabulary_size])
        flat_counts = np.bincount(counted_cells, minlength=len(ngram_keys) * style_count)
        counts = flat_counts.reshape(-1, style_count)

        # Singletons above order 2 are pruned: they are most of the table, and add little.
        is_retained = raw_counts > (1 if n > 2 else 0)
        totals, prefix_rows = np.zeros_like(mass), ngram_keys // vocabulary_size
        np.add.at(totals, prefix_rows, counts)
        discounted_probs = (counts - _DISCOUNT).clip(0) / totals[prefix_rows].clip(1)
        ngram_rows = np.where(is_retained, len(keys) + is_retained.cumsum() - 1, _MISSING)
        rows = np.full(len(tokens), _MISSING)
        rows[positions] = ngram_rows[inverse]
        prefixes = np.where(offsets > 0, np.roll(rows, 1), _MISSING)
        keys = np.concatenate([keys, ngram_keys[is_retained]])
        mass = np.concatenate([mass, discounted_probs[is_retained]])

    backoff = np.ones_like(mass)
    np.subtract.at(backoff, keys[2:] // vocabulary_size, mass[2:])
    by_style = torch.from_numpy(np.stack([mass.T, backoff.T])).float().contiguous()
    return torch.from_numpy(keys), by_style[0].clone(), by_style[1].clone()


def _resize_buffers(
    model: NgramLanguageModel, state_dict: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Resize the buffers to those in `state_dict`, since their size depends on the dataset."""
    for name, buffer in list(model.named_buffers()):
        setattr(model, name, buffer.new_empty(state_dict[prefix + name].shape))
