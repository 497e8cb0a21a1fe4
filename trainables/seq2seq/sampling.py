"""Sampled transfers, which pass a critic's loss to the generator as a policy gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tst_search.corpus.sentences import TextSentences


@dataclass(frozen=True)
class SampledSentences(TextSentences):
    """Discrete samples. Critics read their words, so they need not share the subword vocabulary."""

    styles: Tensor  # (B,): the styles that they were generated in
    compute_log_probs: Callable[[], Tensor]  # (B,), differentiable, and computed once

    def attach_gradient(self, nll: Tensor) -> Tensor:
        """Return `nll`, with the REINFORCE gradient of -p(style | sample).

        The reward is that probability, since its logarithm has no lower bound. A sample's baseline
        is the mean reward of the others in its style, with one more sample of reward 0.5.
        """
        rewards = torch.exp(-nll.detach().float())
        is_same_style = self.styles[:, None] == self.styles
        other_totals = (is_same_style * rewards).sum(1) - rewards
        baselines = (other_totals + 0.5) / is_same_style.sum(1)
        log_probs = self.compute_log_probs()
        return nll.detach() - (rewards - baselines) * (log_probs - log_probs.detach())
