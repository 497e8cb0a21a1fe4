"""The slot representation of a sentence. Each slot holds one token, or PAD if it is empty.

A sentence of L tokens has S = 2L + 1 slots: gap, word, gap, ..., word, gap. Emptying a word slot
is a deletion, and filling a gap slot is an insertion.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import PAD


def interleave(gaps: Tensor, words: Tensor) -> Tensor:
    """Merge (B, L + 1, ...) `gaps` and (B, L, ...) `words` into (B, S, ...) slots."""
    return torch.cat([gaps[:, :1], torch.stack([words, gaps[:, 1:]], 2).flatten(1, 2)], 1)


def to_slots(sentences: Sentences) -> tuple[Tensor, Tensor]:
    """Return the (B, S) slot ids of `sentences`, and the (B, S) mask of non-padding slots."""
    ids, mask = sentences.ids, sentences.mask
    gaps = ids.new_full((len(ids), ids.shape[1] + 1), PAD)
    return interleave(gaps, ids), interleave(F.pad(mask, (1, 0), value=True), mask)


def compact_slots(slots: Tensor) -> tuple[Tensor, Tensor]:
    """Remove the empty `slots`, and return the (B, L') ids and each slot's (B, S) position.

    An empty slot has the position of the preceding token.
    """
    is_filled = slots != PAD
    positions = (is_filled.cumsum(1) - 1).clamp_min(0)
    ids = slots.new_full((len(slots), int(positions.max()) + 1), PAD)
    # PAD is zero, so empty slots add nothing.
    return ids.scatter_add(1, positions, slots), positions


def decode_slots(
    vocabulary_words: list[str],
    source_words: list[str],
    source_slots: list[int],
    edited_slots: list[int],
) -> str:
    """Return the text of `edited_slots`.

    A slot that equals its entry in `source_slots` is copied from `source_words`, which preserves
    unknown words. An edited slot is looked up in `vocabulary_words`.
    """
    words = [
        source_words[slot // 2] if token_id == source_slots[slot] else vocabulary_words[token_id]
        for slot, token_id in enumerate(edited_slots)
        if token_id != PAD
    ]
    return " ".join(words)


def align(source: Sentences, target: Sentences) -> Tensor:
    """Return the (B, S) slots of `source` after the shortest edit script that yields `target`.

    A target with more tokens than the source has slots is truncated.
    """
    source_slots, slot_mask = (tensor.cpu().numpy().T for tensor in to_slots(source))  # (S, B)
    target_ids = target.ids.cpu().numpy().T  # (T, B)
    # An insertion or deletion costs slightly more than a substitution, to break ties.
    indel_cost, infinite_cost = np.float32(1.01), np.float32(1e6)
    empty_costs = np.where(source_slots == PAD, np.float32(0), indel_cost)
    edit_costs = np.where(source_slots == PAD, indel_cost, np.float32(1))
    edit_costs = np.where(slot_mask, edit_costs, infinite_cost)
    is_match = slot_mask[:, None] & (source_slots[:, None] == target_ids)
    fill_costs = np.where(is_match, np.float32(0), edit_costs[:, None])

    # cost[j]: the minimum cost at which the slots so far yield the first j target tokens.
    cost = np.full((len(target_ids) + 1, source_slots.shape[1]), infinite_cost)
    cost[0] = 0
    backpointers = np.zeros((len(source_slots), *cost.shape), bool)
    for slot in range(len(source_slots)):
        cost_if_filled = cost[:-1] + fill_costs[slot]
        cost = cost + empty_costs[slot]
        backpointers[slot, 1:] = cost_if_filled < cost[1:]
        np.minimum(cost[1:], cost_if_filled, out=cost[1:])

    rows = np.arange(source_slots.shape[1])
    remaining = np.minimum((target_ids != PAD).sum(0), slot_mask.sum(0))
    target_slots = np.empty_like(source_slots)
    for slot in reversed(range(len(source_slots))):
        is_filled = backpointers[slot, remaining, rows]
        remaining = remaining - is_filled
        token_ids = target_ids[np.minimum(remaining, len(target_ids) - 1), rows]
        target_slots[slot] = np.where(is_filled, token_ids, PAD)
    return torch.from_numpy(target_slots.T).to(source.ids.device)


@dataclass(frozen=True)
class EditedSentences(Sentences):
    """Discrete sentences, with straight-through gradients for E edits each, applied or not.

    Only those E slots carry a distribution, over the C most frequent words, which keeps it cheap.
    """

    positions: Tensor  # (B, E): each edit's position in `ids`
    old_ids: Tensor  # (B, E): the source token in its slot
    new_ids: Tensor  # (B, E): the sampled token
    edit_surrogates: Tensor  # (B, E): zero, with the gradient of the probability of editing
    token_surrogates: Tensor  # (B, E, C): zero, with the gradient of the new word's distribution

    def embed(self, table: Tensor) -> Tensor:
        """Return the (B, L, D) rows of `table` for `ids`, with the straight-through gradients."""
        # A single lookup, because each one allocates a gradient the size of `table`.
        length, edit_count = self.ids.shape[1], self.old_ids.shape[1]
        ids = torch.cat([self.ids, self.old_ids, self.new_ids], 1)
        sizes = [length, edit_count, edit_count]
        embeddings, old_embeddings, new_embeddings = F.embedding(ids, table).split(sizes, 1)
        if not self.edit_surrogates.requires_grad:
            return embeddings
        old_embeddings = old_embeddings * (self.old_ids != PAD)[..., None]
        new_embeddings = new_embeddings * (self.new_ids != PAD)[..., None]
        surrogates = self.edit_surrogates[..., None] * (new_embeddings - old_embeddings).detach()
        output_table = F.pad(table[1 : self.token_surrogates.shape[-1]].detach(), (0, 0, 1, 0))
        surrogates = surrogates + self.token_surrogates @ output_table
        positions = self.positions[..., None].expand_as(surrogates)
        return embeddings.scatter_add(1, positions, surrogates)
