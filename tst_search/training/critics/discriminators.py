"""The Style Transformer paper's two discriminators, trained against the generator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import Batch, TokenizedDataset
from tst_search.corpus.sentences import ConcatenatedSentences, Sentences
from tst_search.modeling.transformer import Encoder, compute_position_encodings

Samples = Literal["both", "real", "generated"]  # a discriminator's positive samples


class Discriminator(nn.Module, ABC):
    """A Transformer encoder whose output is the hidden state of a <cls> token."""

    # Whether a real sentence paired with another style is a negative sample.
    rejects_real_sentences: ClassVar[bool] = False

    def __init__(self, dataset: TokenizedDataset, hidden_size: int, layer_count: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.1 * torch.randn(len(dataset.vocabulary), hidden_size))
        self.cls = nn.Parameter(0.1 * torch.randn(hidden_size))
        self.encoder = Encoder(hidden_size, layer_count)

    def encode(self, sentences: Sentences, *extra_tokens: Tensor) -> Tensor:
        """Return the (B, D) encodings of `sentences`. `extra_tokens` are (B, D), unpositioned."""
        words = sentences.embed(self.words)
        prefix = torch.stack([self.cls.expand(len(words), -1), *extra_tokens], 1)
        mask = F.pad(sentences.mask, (prefix.shape[1], 0), value=True)
        states = torch.cat([prefix, words + 0.1 * compute_position_encodings(words)], 1)
        return self.encoder(states, mask, output_length=1)[:, 0]

    @abstractmethod
    def compute_nll(self, sentences: Sentences, styles: Tensor, is_positive: Tensor) -> Tensor:
        """Return (B,) losses. The (B,) booleans `is_positive` say which rows have their style."""

    def nll(self, sentences: Sentences, styles: Tensor) -> Tensor:
        """Return the generator's (B,) style controlling loss: equations 8 and 9."""
        return self.compute_nll(sentences, styles, torch.ones_like(styles, dtype=torch.bool))

    def compute_loss(
        self, batch: Batch, generated: Sequence[Sentences], samples: Samples
    ) -> Tensor:
        """Return the discriminator's mean loss: Algorithm 1.

        Args:
            batch: The real sentences.
            generated: Their transfer, then their reconstruction unless `samples` is `real`.
            samples: Which sentences are the positive samples.
        """
        transfer, *reconstruction = generated
        real = [] if samples == "generated" else [batch.sentences]
        negatives = [*real, transfer] if self.rejects_real_sentences else [transfer]
        all_true = torch.ones_like(batch.styles, dtype=torch.bool)
        groups = [(sentences, batch.styles, all_true) for sentences in real + reconstruction]
        groups += [(sentences, batch.target_styles, ~all_true) for sentences in negatives]
        if (
            all_true.is_cuda
        ):  # one pass launches fewer kernels; on a CPU its padding would cost more
            parts, styles, labels = zip(*groups, strict=True)
            concatenated = ConcatenatedSentences.from_parts(parts)
            groups = [(concatenated, torch.cat(styles), torch.cat(labels))]
        return torch.cat([self.compute_nll(*group) for group in groups]).mean()


class ConditionalDiscriminator(Discriminator):
    """Predicts whether a sentence has a given style."""

    rejects_real_sentences = True

    def __init__(self, dataset: TokenizedDataset, hidden_size: int, layer_count: int) -> None:
        super().__init__(dataset, hidden_size, layer_count)
        self.styles = nn.Embedding(dataset.style_count, hidden_size)
        self.output = nn.Linear(hidden_size, 1)

    def forward(self, sentences: Sentences, styles: Tensor) -> Tensor:
        """Return the (B,) log-odds that `sentences` have `styles`."""
        return self.output(self.encode(sentences, self.styles(styles))).squeeze(-1).float()

    def compute_nll(self, sentences: Sentences, styles: Tensor, is_positive: Tensor) -> Tensor:
        """Return the (B,) binary cross-entropy of `is_positive`: equation 4."""
        log_odds = self(sentences, styles)
        return F.softplus(torch.where(is_positive, -log_odds, log_odds))


class MulticlassDiscriminator(Discriminator):
    """Predicts which of the K styles a sentence has, or class 0 for a transfer."""

    def __init__(self, dataset: TokenizedDataset, hidden_size: int, layer_count: int) -> None:
        super().__init__(dataset, hidden_size, layer_count)
        self.output = nn.Linear(hidden_size, 1 + dataset.style_count)

    def forward(self, sentences: Sentences) -> Tensor:
        """Return the (B, 1 + K) class log-probabilities of `sentences`."""
        return self.output(self.encode(sentences)).float().log_softmax(-1)

    def compute_nll(self, sentences: Sentences, styles: Tensor, is_positive: Tensor) -> Tensor:
        """Return the (B,) NLL of `styles`, or of class 0 where not `is_positive`: equation 5."""
        return F.nll_loss(
            self(sentences), torch.where(is_positive, 1 + styles, 0), reduction="none"
        )
