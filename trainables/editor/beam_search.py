"""Greedy decoding and beam search over edits. N is candidates per sentence, P proposed edits."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.vocabulary import PAD

from .config import EditorSettings
from .ngram_lm import NgramLanguageModel
from .slots import compact_slots

_STYLE_MARGIN = 1.5  # the style score saturates above these log-odds of the target style
# A sentence stays in the search while its newest candidates are within this margin of its best
# score: an edit that lowers the score a little can be the first half of a phrase.
_CONTINUATION_MARGIN = 3


class EditDistribution(NamedTuple):
    """The editor's output for a batch, which each reranker decodes."""

    source_slots: Tensor  # (B, S) token ids
    edit_logits: Tensor  # (B, S) log-odds of editing each slot
    token_log_probs: Tensor  # (B, S, C) distribution of each slot's new token


@dataclass(frozen=True)
class BeamConfig:
    """The size of the beam search, and its length bonus."""

    candidates_per_round: int = 1  # returned for each edit count
    beam_size: int = 4
    proposal_count: int = 40  # single edits per sentence that the beam combines
    words_per_slot: int = 8
    word_bonus: float = 1.5  # per word: offsets the language model's bias towards short outputs


def decode_greedy(token_log_probs: Tensor) -> Tensor:
    """Return the new token id, or PAD to delete, for (..., C) `token_log_probs`."""
    # Deletion must beat the sum over all words, since their probability is spread thinly.
    is_deleted = token_log_probs[..., PAD].exp() > 0.5
    return torch.where(is_deleted, PAD, 1 + token_log_probs[..., 1:].argmax(-1))


def select_best(candidates: Tensor, scores: Tensor) -> Tensor:
    """Return the (B, S) slots of the (B, N, S) `candidates` with the highest `scores`."""
    return candidates[torch.arange(len(candidates), device=candidates.device), scores.argmax(1)]


@dataclass(frozen=True)
class Reranker:
    """A beam search over sets of edits. Each round adds one edit to every hypothesis."""

    settings: EditorSettings
    ngrams: NgramLanguageModel
    unigram_log_probs: Tensor  # (K, V): log p(word | style)
    style: int
    beam_config: BeamConfig = field(default_factory=BeamConfig)
    content_weight: float = 0.85  # scales the penalty for a removed word: its unigram surprisal

    def __call__(self, edits: EditDistribution) -> tuple[Tensor, Tensor]:
        """Return (B, N, S) candidate slots for `edits`, and their (B, N) scores.

        The candidates are the source and the best hypotheses of each round. A sentence scores -inf
        in the rounds after its search has stopped.
        """
        source_slots, beam_size = edits.source_slots, self.beam_config.beam_size
        batch_size, slot_count = source_slots.shape
        output_count = self.beam_config.candidates_per_round
        slot_indices, new_ids, gains = self._propose_edits(edits)
        beam, beam_gains = source_slots[:, None], gains.new_zeros(batch_size, 1)
        output_slots, output_scores = [beam], [self.score(beam, source_slots)]
        best_scores = output_scores[0][:, 0].clone()
        rows = torch.arange(batch_size, device=source_slots.device)  # the unfinished sentences
        for _ in range(self.settings.most_edits):
            source = source_slots[rows]
            edit_indices = slot_indices[rows].repeat(1, beam.shape[1])[..., None]
            edit_ids = new_ids[rows].repeat(1, beam.shape[1])[..., None]
            parents = beam.repeat_interleave(slot_indices.shape[1], 1)  # (B, N, S)
            is_already_edited = (parents != source[:, None]).gather(2, edit_indices).squeeze(2)
            candidates = parents.scatter(2, edit_indices, edit_ids)
            total_gains = (beam_gains[..., None] + gains[rows, None]).flatten(1)
            total_gains = total_gains.masked_fill(is_already_edited, -torch.inf)
            scores = total_gains + self.score(candidates, source)
            scores, order = _sort_unique(scores, max(output_count, beam_size))
            ranked = candidates.gather(1, order[..., None].expand(-1, -1, slot_count))
            beam, beam_gains = ranked[:, :beam_size], total_gains.gather(1, order[:, :beam_size])

            ranked, scores = ranked[:, :output_count], scores[:, :output_count]
            empty_slots = source_slots.new_zeros(batch_size, *ranked.shape[1:])
            empty_scores = scores.new_full((batch_size, scores.shape[1]), -torch.inf)
            output_slots.append(empty_slots.index_put((rows,), ranked))
            output_scores.append(empty_scores.index_put((rows,), scores))
            best_scores[rows] = best_scores[rows].maximum(scores[:, 0])
            is_active = scores[:, 0] > best_scores[rows] - _CONTINUATION_MARGIN
            rows, beam, beam_gains = rows[is_active], beam[is_active], beam_gains[is_active]
            if not len(rows):
                break
        return torch.cat(output_slots, 1), torch.cat(output_scores, 1)

    def _propose_edits(self, edits: EditDistribution) -> tuple[Tensor, ...]:
        """Return the slot indices, new ids and score gains of the likeliest edits, each (B, P)."""
        source_slots, config = edits.source_slots, self.beam_config
        log_odds = edits.edit_logits[..., None] + edits.token_log_probs
        output_ids = torch.arange(log_odds.shape[-1], device=source_slots.device)
        log_odds = log_odds.masked_fill(source_slots[..., None] == output_ids, -torch.inf)
        log_odds, top_ids = log_odds.topk(min(config.words_per_slot, len(output_ids)))
        log_odds, indices = log_odds.flatten(1).topk(min(config.proposal_count, top_ids[0].numel()))
        slot_indices, new_ids = indices // top_ids.shape[-1], top_ids.flatten(1).gather(1, indices)
        old_ids = source_slots.gather(1, slot_indices)
        old_log_probs = self.unigram_log_probs.amax(0)[old_ids]
        content_scores = self.content_weight * old_log_probs * (old_ids != PAD)
        return slot_indices, new_ids, self.settings.editor_weight * log_odds + content_scores

    def score(self, candidates: Tensor, source_slots: Tensor) -> Tensor:
        """Return the (B, N) scores of the (B, N, S) `candidates` for the (B, S) `source_slots`.

        score = n-gram log-probability + style score + length bonus - edit cost.
        """
        ids, _ = compact_slots(candidates.flatten(0, 1))
        fluency = self.ngrams(ids, self.style)
        # Naive Bayes classifies edited text better than the n-gram models' likelihood ratio.
        likelihoods = (self.unigram_log_probs[:, ids] * (ids != PAD)).sum(-1)  # (K, B x N)
        target_likelihood = likelihoods[self.style].clone()
        likelihoods[self.style] = -torch.inf
        style_score = F.logsigmoid(target_likelihood - likelihoods.logsumexp(0) - _STYLE_MARGIN)
        lengths = (ids != PAD).sum(1)
        score = (
            fluency
            + self.settings.style_weight * style_score
            + self.beam_config.word_bonus * lengths
        )
        score = score.masked_fill(lengths == 0, -torch.inf).view(candidates.shape[:2])

        # A run of adjacent edits costs the same as one edit: it breaks no more source phrases.
        is_edited = F.pad(candidates != source_slots[:, None], (2, 0))
        continues_run = is_edited[..., 1:-1].clone()
        continues_run[..., 1::2] |= is_edited[..., 1:-2:2]
        return score - self.settings.edit_cost * (is_edited[..., 2:] & ~continues_run).sum(-1)


def _sort_unique(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the top `count` of each row of `scores` and their indices, with duplicates last."""
    scores, order = scores.sort(descending=True, stable=True)
    # The same edits in another order have the same score, up to rounding.
    is_duplicate = F.pad(scores.diff() > -1e-4, (1, 0))
    unique_indices = is_duplicate.int().argsort(stable=True)[:, :count]
    return scores.gather(1, unique_indices), order.gather(1, unique_indices)
