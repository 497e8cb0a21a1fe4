"""Sentences as tensors. Shapes: B batch size, L length, V vocabulary size, D embedding size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.vocabulary import EOS, PAD
from tst_search.heartbeat import record_progress


@dataclass(frozen=True)
class Sentences:
    """A batch of discrete sentences. A model that reads it by `embed` accepts soft ones too."""

    ids: Tensor  # (B, L), with PAD after each sentence's end

    @staticmethod
    def of(rows: Sequence[Sequence[int]], device: torch.device) -> Sentences:
        """Return the batch of the token id sequences `rows`, padded with PAD, on `device`."""
        max_length = max(1, *map(len, rows))
        padded_rows = [[*row, *[PAD] * (max_length - len(row))] for row in rows]
        return Sentences(torch.tensor(padded_rows, device=device))

    @property
    def mask(self) -> Tensor:
        """(B, L): true at tokens, false at padding."""
        return self.ids != PAD

    def with_end(self) -> Tensor:
        """Return the (B, L + 1) ids, with EOS after each sentence."""
        return F.pad(self.ids, (0, 1)).scatter(1, self.mask.sum(1, keepdim=True), EOS)

    def embed(self, table: Tensor) -> Tensor:
        """Return the (B, L, D) embeddings of the tokens in the (V, D) `table`."""
        return F.embedding(self.ids, table)

    def attach_gradient(self, nll: Tensor) -> Tensor:
        """Return a critic's (B,) `nll` of these sentences, with a gradient for their generator.

        A gradient that passes through `embed` is already there.
        """
        return nll

    def chunk(self, count: int) -> list[Self]:
        """Split the rows into at most `count` batches. Every field's first axis is the batch."""
        if count == 1:
            return [self]
        columns = [getattr(self, field.name).chunk(count) for field in fields(self)]
        return [type(self)(*tensors) for tensors in zip(*columns, strict=True)]


@dataclass(frozen=True)
class SoftSentences(Sentences):
    """A distribution over the vocabulary at each position, which gradients pass through."""

    probabilities: Tensor  # (B, L, V)

    def embed(self, table: Tensor) -> Tensor:
        """Return the (B, L, D) expected embeddings in the (V, D) `table`."""
        return self.probabilities @ table


@dataclass(frozen=True)
class TextSentences(Sentences):
    """Sentences with their raw text, for a generator that has its own tokenizer."""

    texts: Sequence[str]

    def chunk(self, count: int) -> list[Self]:
        """Split the rows into at most `count` batches."""
        texts = iter(self.texts)
        return [
            replace(self, ids=ids, texts=[*islice(texts, len(ids))])
            for ids in self.ids.chunk(count)
        ]


@dataclass(frozen=True)
class ConcatenatedSentences(Sentences):
    """Several batches, discrete or soft, that a model reads in one pass."""

    parts: Sequence[Sentences]

    @classmethod
    def from_parts(cls, parts: Sequence[Sentences]) -> ConcatenatedSentences:
        """Return the concatenation of `parts`, padded to the longest."""
        return cls(_pad_and_concatenate([part.ids for part in parts]), parts)

    def embed(self, table: Tensor) -> Tensor:
        """Return the (B, L, D) embeddings of all parts in the (V, D) `table`."""
        return _pad_and_concatenate([part.embed(table) for part in self.parts])


def _pad_and_concatenate(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate (B, L, ...) `tensors` on the batch axis, padded with zeros to the largest L."""
    length = max(tensor.shape[1] for tensor in tensors)
    return torch.cat([F.pad(t, (0, 0) * (t.ndim - 2) + (0, length - t.shape[1])) for t in tensors])


def group_by_length(rows: Sequence[Sized], *, max_tokens: int) -> Iterator[list[int]]:
    """Yield the indices of equal-length `rows`, in groups of one row or up to `max_tokens`."""
    indices_by_length = defaultdict(list)
    for index, row in enumerate(rows):
        indices_by_length[len(row)].append(index)
    for length, indices in indices_by_length.items():
        group_size = max(1, max_tokens // max(1, length))
        for start in range(0, len(indices), group_size):
            yield indices[start : start + group_size]
            record_progress()  # every decoding and scoring loop gets its batches here
