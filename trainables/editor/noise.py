"""Marker swap: the editor's noise function for the `rec` loss.

A style marker is dropped, or replaced by a marker of another style that is likely between the same
neighbors; or such a marker is inserted. Denoising the sentence is then a style transfer.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.batching import Batch
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import EOS, PAD, SPECIAL_TOKENS

from .counts import WordCounts
from .slots import compact_slots, interleave, to_slots


def sample_index(weights: Tensor) -> Tensor:
    """Sample an index of the last axis in proportion to `weights`, faster than `multinomial`."""
    if weights.is_cuda:  # torch has no deterministic floating-point `cumsum` on CUDA
        return (weights / torch.empty_like(weights).exponential_()).argmax(-1)
    cumulative_weights = weights.cumsum(-1)
    thresholds = torch.rand_like(cumulative_weights[..., -1:]) * cumulative_weights[..., -1:]
    indices = torch.searchsorted(cumulative_weights, thresholds, right=True)
    return indices.squeeze(-1).clamp_max(weights.shape[-1] - 1)


class MarkerSwap:
    """K is the number of styles, and C the size of the output vocabulary."""

    def __init__(self, counts: WordCounts, marker_ratio: float) -> None:
        self.counts = counts
        log_ratios = counts.rates[:, None] - counts.rates[None]
        # (K, K, V): a word's marker score for one style against another; 0.5 at `marker_ratio`.
        self.marker_scores = (3 * (log_ratios - math.log(marker_ratio))).sigmoid()
        self.marker_scores[..., : len(SPECIAL_TOKENS)] = 0
        # (K, C, C): the odds that a marker of the style occurs between two words.
        bigram_probs = counts.follows.float().exp()
        markers = self.marker_scores[..., : counts.output_size].amax(1, keepdim=True)
        self.gap_odds = ((bigram_probs * markers) @ bigram_probs / bigram_probs).clamp_max(1)

    def __call__(
        self,
        batch: Batch,
        *,
        swap_rate: float,
        insert_rate: float,
        drop_weight: float,
        stray_rate: float,
    ) -> Sentences:
        """Return the noisy sentences of `batch`. docs/editor.md describes the keyword arguments."""
        ids, mask = batch.sentences.ids, batch.sentences.mask
        styles, other_styles = batch.styles[:, None], batch.target_styles[:, None]
        left, right = self.counts.get_neighbors(batch.sentences)

        # A sentence gets swaps or one insertion: both would turn "good" into "not bad".
        uses_insertion = torch.rand(len(ids), 1, device=ids.device) < insert_rate
        odds = (self.gap_odds[other_styles, left, right] * (left != EOS))[:, ::2]
        is_inserted = F.one_hot(sample_index(odds), odds.shape[1]).bool() & uses_insertion
        swap_probs = swap_rate * self.marker_scores[styles, other_styles, ids] + stray_rate
        swap_probs = swap_probs * (mask & ~uses_insertion)
        is_swapped = torch.rand_like(swap_probs) < swap_probs

        indices = rows, columns = interleave(is_inserted, is_swapped).nonzero(as_tuple=True)
        styles, other_styles = batch.styles[rows], batch.target_styles[rows]
        left, right = left[indices], right[indices]
        bigram_probs = self.counts.get_bigram_scores(other_styles, left, right).exp()
        weights = bigram_probs * self.marker_scores[other_styles, styles, : self.counts.output_size]
        weights[:, PAD] = bigram_probs[:, PAD] * (columns % 2) * drop_weight
        slots, _ = to_slots(batch.sentences)
        slots[indices] = sample_index(weights)
        return Sentences(compact_slots(slots)[0])
