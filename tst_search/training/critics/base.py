"""The interface through which the `class` loss uses a critic."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.sentences import Sentences


class Critic(Protocol):
    """A differentiable style classifier or discriminator."""

    def nll(self, sentences: Sentences, styles: Tensor) -> Tensor:
        """Return (B,) -log p(`styles` | `sentences`), differentiable in `sentences`."""


@dataclass(frozen=True)
class FrozenClassifier:
    """A classifier pretrained on the corpus, in the generator's vocabulary."""

    model: nn.Module

    def nll(self, sentences: Sentences, styles: Tensor) -> Tensor:
        """Return the (B,) cross-entropy of `styles` given `sentences`."""
        return F.cross_entropy(self.model(sentences), styles, reduction="none")
