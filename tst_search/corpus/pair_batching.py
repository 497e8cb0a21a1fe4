"""Deterministic batches of a corpus's training pairs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tst_search.corpus.batching import Indices, TokenizedDataset
from tst_search.corpus.raw_text import get_raw_text
from tst_search.corpus.sentences import Sentences, TextSentences
from tst_search.hashing import compute_hash

# Pairs are sorted by length within this many batches, so that a batch differs in each pass.
_BATCHES_PER_WINDOW = 128
# Within this many batches of similar source length, pairs are sorted by the rewrite's length.
_BATCHES_PER_BUCKET = 8


@dataclass(frozen=True)
class PairBatch:
    """Source sentences, their rewrites, and the (B,) styles of the rewrites."""

    sources: Sentences
    rewrites: Sentences
    target_styles: Tensor

    def split(self, count: int) -> list[PairBatch]:
        """Split the batch into at most `count` microbatches."""
        columns = (
            self.sources.chunk(count),
            self.rewrites.chunk(count),
            self.target_styles.chunk(count),
        )
        return [*map(PairBatch, *columns, strict=True)]


class PairBatchLoader:
    """An infinite sequence of length-bucketed batches of pairs, indexed by step.

    Args:
        dataset: The training set, whose corpus has pairs.
        batch_size: The number of pairs in a batch.
        seed_key: The values that seed the shuffling.
        device: The device of the returned tensors.
        max_count: The number of pairs to use, or None for all. The sample is the same for every
            seed, and contains every smaller sample.
        count_tokens: Returns the length of each normalized sentence, as the generator reads it.
    """

    def __init__(
        self,
        dataset: TokenizedDataset,
        *,
        batch_size: int,
        seed_key: tuple[object, ...],
        device: torch.device,
        max_count: int | None,
        count_tokens: Callable[[Sequence[str]], list[int]],
    ) -> None:
        self._vocabulary, self._batch_size = dataset.vocabulary, batch_size
        self._seed_key, self._device = seed_key, device
        pairs = [
            (source, rewrite, target_style)
            for (_, target_style), rows in sorted(dataset.corpus.pairs.items())
            for source, rewrite in rows
        ]
        indices = np.random.default_rng(0).permutation(len(pairs))[:max_count]
        self._sources, self._rewrites, self._styles = zip(*(pairs[i] for i in indices), strict=True)
        self._lengths = np.array([count_tokens(self._sources), count_tokens(self._rewrites)])
        self._batches_per_pass = math.ceil(len(indices) / batch_size)
        self._cached_pass: tuple[int, Indices] | None = None

    def __getitem__(self, index: int) -> PairBatch:
        pass_index, position = divmod(index, self._batches_per_pass)
        if self._cached_pass is None or self._cached_pass[0] != pass_index:
            self._cached_pass = pass_index, self._shuffle_pass(pass_index)
        rows = self._cached_pass[1][position]
        return PairBatch(
            self._encode([self._sources[row] for row in rows]),
            self._encode([self._rewrites[row] for row in rows]),
            torch.tensor([self._styles[row] for row in rows], device=self._device),
        )

    def _encode(self, lines: list[str]) -> TextSentences:
        ids = Sentences.of([*map(self._vocabulary.encode, lines)], self._device).ids
        return TextSentences(ids, [*map(get_raw_text, lines)])

    def _shuffle_pass(self, pass_index: int) -> Indices:
        """Return the (batches, size) rows of the pass `pass_index`. Repeats fill its last batch."""
        rng = np.random.default_rng(int(compute_hash(self._seed_key, pass_index), 16))
        row_count = self._batches_per_pass * self._batch_size
        rows = np.resize(rng.permutation(len(self._sources)), row_count)
        group_sizes = _BATCHES_PER_WINDOW, _BATCHES_PER_BUCKET
        for lengths, batch_count in zip(self._lengths, group_sizes, strict=True):
            groups = np.arange(row_count) // (batch_count * self._batch_size)
            rows = rows[np.lexsort((lengths[rows], groups))]
        return rng.permutation(rows.reshape(-1, self._batch_size))
