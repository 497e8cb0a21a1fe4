"""The tokenized training set, and deterministic batches of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.raw_text import get_raw_text
from tst_search.corpus.sentences import Sentences, TextSentences
from tst_search.corpus.vocabulary import PAD, Vocabulary
from tst_search.hashing import compute_hash

Indices = NDArray[np.int64]


class TokenizedDataset:
    """The training sentences as token ids, concatenated in `tokens`. A row is a sentence index."""

    def __init__(self, corpus: Corpus, vocabulary: Vocabulary) -> None:
        self.corpus, self.vocabulary = corpus, vocabulary
        self.style_count = len(corpus.styles)
        self.digest = compute_hash(corpus.train_digest, vocabulary.digest)
        self.styles = np.repeat(np.arange(self.style_count), [len(rows) for rows in corpus.train])
        self._lines = list(chain.from_iterable(corpus.train))

    # Computed lazily: loading a cached classifier needs only the vocabulary.
    @cached_property
    def tokens(self) -> Indices:
        """The ids of all sentences, without padding or EOS."""
        return np.fromiter(chain.from_iterable(map(self.vocabulary.encode, self._lines)), np.int64)

    @cached_property
    def lengths(self) -> Indices:
        """The token count of each row."""
        return np.fromiter((len(line.split()) for line in self._lines), np.int64)

    @cached_property
    def starts(self) -> Indices:
        """The offset of each row in `tokens`."""
        return self.lengths.cumsum() - self.lengths

    def get_lines(self, rows: Indices) -> list[str]:
        """Return the text of the sentences at `rows`."""
        return [self._lines[index] for index in rows]

    def get_padded_ids(self, rows: Indices) -> Indices:
        """Return the (B, L) ids of the (B,) `rows`, padded with PAD."""
        offsets = np.arange(self.lengths[rows].max())
        ids = self.tokens.take(self.starts[rows, None] + offsets, mode="clip")
        return np.where(offsets < self.lengths[rows, None], ids, PAD)


@dataclass(frozen=True)
class Batch:
    """Training sentences with their styles, and a target style for each."""

    sentences: Sentences
    styles: Tensor  # (B,)
    target_styles: Tensor  # (B,): a random target style that differs from `styles`

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.sentences.ids, self.styles, self.target_styles

    def map(self, function: Callable[[Tensor], Tensor]) -> Batch:
        """Return the batch that results from applying `function` to each tensor."""
        ids, styles, other_styles = map(function, self.tensors)
        return Batch(Sentences(ids), styles, other_styles)

    def split(self, count: int) -> list[Batch]:
        """Split the batch into at most `count` microbatches."""
        if count == 1:
            return [self]
        columns = (
            self.sentences.chunk(count),
            self.styles.chunk(count),
            self.target_styles.chunk(count),
        )
        return [*map(Batch, *columns, strict=True)]

    def pad(self, length: int) -> Batch:
        """Return the batch with its sentences padded to `length` tokens."""
        ids = self.sentences.ids
        padded_ids = F.pad(ids, (0, length - ids.shape[1]), value=PAD)
        return Batch(Sentences(padded_ids), self.styles, self.target_styles)

    @staticmethod
    def concatenate(batches: Sequence[Batch]) -> Batch:
        """Concatenate `batches`, whose sentences must be padded to one length."""
        if len(batches) == 1:
            return batches[0]
        ids, styles, other_styles = map(torch.cat, zip(*(b.tensors for b in batches), strict=True))
        return Batch(Sentences(ids), styles, other_styles)


def get_bucket_length(length: int) -> int:
    """Round `length` up to a multiple of 2 up to 16, of 4 up to 32, of 8 up to 64, and so on."""
    multiple = 2 ** max(1, (length - 1).bit_length() - 3)
    return math.ceil(length / multiple) * multiple


class BucketBatchLoader:
    """An infinite sequence of length-bucketed batches, indexed by step.

    Batch `i` depends only on the arguments and on `i`, so training can resume at any step. Smaller
    styles are oversampled to the size of the largest.

    Args:
        dataset: The training set.
        batch_size: The number of sentences in a batch.
        seed_key: The values that seed the shuffling.
        device: The device of the returned tensors.
        fraction: The fraction of each style's rows to use. `excluded_rows` has the rest, by style.
        with_text: Whether the sentences are `TextSentences`.
        direction: Two styles. If given, only they are used, each as the other's target.
    """

    def __init__(
        self,
        dataset: TokenizedDataset,
        *,
        batch_size: int,
        seed_key: tuple[object, ...],
        device: torch.device,
        fraction: float = 1.0,
        with_text: bool = False,
        direction: tuple[int, int] | None = None,
    ) -> None:
        self._with_text = with_text
        self._styles = np.array(sorted(direction or range(dataset.style_count)))
        self._dataset, self._batch_size, self._seed_key, self._device = (
            dataset,
            batch_size,
            seed_key,
            device,
        )
        rng = self._make_rng("share")
        rows_by_style = [np.flatnonzero(dataset.styles == style) for style in self._styles]
        partitions = [
            np.split(rng.permutation(rows), [max(1, int(fraction * len(rows)))])
            for rows in rows_by_style
        ]
        self._rows_by_style, self.excluded_rows = zip(*partitions, strict=True)
        self._rows_per_style = max(batch_size, *map(len, self._rows_by_style))
        self.batches_per_pass = self._rows_per_style * len(self._styles) // batch_size
        self._cached_pass: tuple[int, Indices] | None = None

    def __getitem__(self, index: int) -> Batch:
        pass_index, position = divmod(index, self.batches_per_pass)
        if self._cached_pass is None or self._cached_pass[0] != pass_index:
            self._cached_pass = pass_index, self._shuffle_pass(pass_index)
        rows, other_styles = self._cached_pass[1][:, position]
        ids, styles, other_styles = (
            torch.from_numpy(array).to(self._device, non_blocking=True)
            for array in (
                self._dataset.get_padded_ids(rows),
                self._dataset.styles[rows],
                other_styles,
            )
        )
        if self._with_text:
            texts = [*map(get_raw_text, self._dataset.get_lines(rows))]
            return Batch(TextSentences(ids, texts), styles, other_styles)
        return Batch(Sentences(ids), styles, other_styles)

    def _make_rng(self, key: object) -> np.random.Generator:
        return np.random.default_rng(int(compute_hash(self._seed_key, key), 16))

    def _shuffle_pass(self, pass_index: int) -> Indices:
        """Return (2, batches, size): the rows and the target styles of the pass `pass_index`."""
        dataset, rng = self._dataset, self._make_rng(pass_index)
        balanced_rows = [
            np.resize(rng.permutation(style_rows), self._rows_per_style)
            for style_rows in self._rows_by_style
        ]
        rows = rng.permutation(np.concatenate(balanced_rows))[
            : self.batches_per_pass * self._batch_size
        ]
        rows = rows[dataset.lengths[rows].argsort(kind="stable")]
        rows = rng.permutation(rows.reshape(self.batches_per_pass, self._batch_size))
        shifts = rng.integers(1, len(self._styles), rows.shape)
        target_indices = self._styles.searchsorted(dataset.styles[rows]) + shifts
        return np.stack([rows, self._styles.take(target_indices, mode="wrap")])
