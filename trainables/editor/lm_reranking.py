"""`decoding: polished`: a cascade that ends in reranking by a pretrained language model.

The stages are the CNN critic, the LSTM and the pretrained model. Each is more expensive than the
previous one, and scores only that stage's top candidates.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.vocabulary import PAD, SPECIAL_TOKENS
from tst_search.device import DeviceConfig
from tst_search.evaluation.perplexity.causal_lm import CachedPerplexityScorer
from tst_search.modeling.causal_lm import LanguageModel

from .beam_search import BeamConfig, EditDistribution, Reranker
from .rescoring import (
    Rescorer,
    count_missing_keys,
    count_occurrences,
    hash_ngrams,
    select_top_candidates,
    update_scores,
)
from .slots import compact_slots, decode_slots, interleave

_BEAM_SCORE_WEIGHT = 0.25  # the weight of `Reranker.score` after the beam search
# The cost of an n-gram that the source lacks, for n = 1 to 4. BLEU loses more on a longer one.
_NOVEL_NGRAM_COSTS = (0.6, 0.8, 1.1, 1.5)
_REPEAT_COST = 3.0  # for adding a word that is already present, times its style log-ratio
_LSTM_CANDIDATE_MULTIPLIER = 5  # the LSTM scores this multiple of `polish_candidates`
_LSTM_MARGIN, _PRETRAINED_MARGIN = 20.0, 13.0  # the maximum score gap to the best candidate
# The weights with which a stage's log-probability estimates those of the later stages.
_NGRAM_PROXY_WEIGHT, _LSTM_PROXY_WEIGHT = 0.5, 0.55


def _build_beam_config(candidate_count: int) -> BeamConfig:
    """Return a beam size that scales with `candidate_count`, the value of `polish_candidates`."""
    return BeamConfig(
        candidates_per_round=16 * candidate_count,
        beam_size=min(16, 3 + 2 * candidate_count // 3),
        proposal_count=30 + 10 * candidate_count,
        words_per_slot=8 + 2 * candidate_count,
        word_bonus=3.0,  # the later stages favor longer candidates
    )


@lru_cache(maxsize=1)  # a worker's trials share one model
def load_language_model(name: str, device_config: DeviceConfig, *, cached: bool) -> LanguageModel:
    """Return the model `name` on `device_config`, with scores cached on disk if `cached`.

    Trials share most of their candidates, so they cache. `transfer` never writes its text to disk.
    """
    return (CachedPerplexityScorer if cached else LanguageModel)(name, device_config)


@dataclass(frozen=True)
class PretrainedLMReranker:
    """Runs a wide beam search with `reranker`, then scores by `rescorer` and `model`."""

    reranker: Reranker
    rescorer: Rescorer
    model: LanguageModel
    vocabulary_words: list[str]

    def __call__(
        self, edits: EditDistribution, source_words: list[list[str]]
    ) -> tuple[Tensor, Tensor]:
        """Return (B, N, S) candidate slots for `edits`, and their (B, N) scores.

        `source_words` holds the words of each sentence, including those outside the vocabulary.
        """
        settings, style = self.reranker.settings, self.reranker.style
        reranker = replace(
            self.reranker,
            beam_config=_build_beam_config(settings.polish_candidates),
            content_weight=settings.content_weight,
        )
        source_slots, _, log_probs = edits
        similarity = self._compute_embedding_similarity(source_words, log_probs.shape[-1])
        similarity_weight = settings.kinship_weight / settings.editor_weight
        log_probs = log_probs + similarity_weight * similarity.to(log_probs.device)
        candidates, scores = reranker(edits._replace(token_log_probs=log_probs))

        indices = scores.isfinite().nonzero(as_tuple=True)
        slots = candidates[indices]
        ids = compact_slots(slots)[0]
        gains = self._score_first_pass(reranker, slots, source_slots[indices[0]], ids)
        scores = _deduplicate(update_scores(scores, indices, gains), indices, ids)

        lookahead = torch.zeros_like(scores)  # an estimate of what the remaining stages add
        lstm_weight, pretrained_weight = settings.fluency_weight, settings.polish_weight
        ngram_weight = (lstm_weight + pretrained_weight) * _NGRAM_PROXY_WEIGHT
        lookahead[indices] = ngram_weight * reranker.ngrams(ids, style)
        lstm_count = _LSTM_CANDIDATE_MULTIPLIER * settings.polish_candidates
        indices = select_top_candidates(scores + lookahead, lstm_count, _LSTM_MARGIN)
        fluency = self.rescorer.score_fluency(compact_slots(candidates[indices])[0], reranker)
        scores = update_scores(scores, indices, lstm_weight * fluency)

        lookahead[indices] = pretrained_weight * _LSTM_PROXY_WEIGHT * fluency
        final_count = settings.polish_candidates
        indices = select_top_candidates(scores + lookahead, final_count, _PRETRAINED_MARGIN)
        source_rows, edited_rows = source_slots.tolist(), candidates[indices].tolist()
        texts = [
            decode_slots(self.vocabulary_words, source_words[i], source_rows[i], edited_row)
            for i, edited_row in zip(indices[0].tolist(), edited_rows, strict=True)
        ]
        nll, token_counts = scores.new_tensor(self.model.compute_sentence_nll(texts)).T
        gains = settings.piece_bonus * token_counts - pretrained_weight * nll
        return candidates, update_scores(scores, indices, gains)

    def _compute_embedding_similarity(
        self, source_words: list[list[str]], output_size: int
    ) -> Tensor:
        """Return the (B, S, C) cosine of each source and output word. Antonyms score high."""
        output_embeddings = self.model.embed_words(self.vocabulary_words[:output_size])
        source_embeddings = torch.stack([self.model.embed_words(words) for words in source_words])
        center = output_embeddings.mean(0)
        source_directions = F.normalize(source_embeddings - center, dim=-1)
        cosines = source_directions @ F.normalize(output_embeddings - center, dim=-1).T
        cosines[..., : len(SPECIAL_TOKENS)] = 0
        batch_size, length, _ = cosines.shape
        return interleave(cosines.new_zeros(batch_size, length + 1, output_size), cosines)

    def _score_first_pass(
        self, reranker: Reranker, slots: Tensor, source_slots: Tensor, ids: Tensor
    ) -> Tensor:
        """Return the (M,) score gains of (M, S) candidate `slots` with the (M, L) token `ids`."""
        settings, style = reranker.settings, reranker.style
        novelty = sum(
            cost * count_missing_keys(hash_ngrams(ids, n), hash_ngrams(source_slots[:, 1::2], n))
            for n, cost in enumerate(_NOVEL_NGRAM_COSTS, 1)
        )
        log_probs = reranker.unigram_log_probs
        style_log_ratio = (log_probs[style] - log_probs.mean(0)).clamp_min(0)[slots]
        is_new_word = (slots != source_slots) & (slots != PAD)
        repetition = (style_log_ratio * (is_new_word & (count_occurrences(slots, ids) > 1))).sum(1)
        return (
            (_BEAM_SCORE_WEIGHT - 1) * reranker.score(slots[:, None], source_slots)[:, 0]
            + self.rescorer.score_style(ids, style)
            + settings.word_bonus * (ids != PAD).sum(1)
            - settings.novelty_cost * novelty
            - _REPEAT_COST * repetition
        )


def _deduplicate(scores: Tensor, indices: tuple[Tensor, ...], ids: Tensor) -> Tensor:
    """Return `scores` with -inf for all but the best of a sentence's equal candidates."""
    _, group_ids = torch.cat([indices[0][:, None], ids], 1).unique(dim=0, return_inverse=True)
    best_scores = scores.new_full(group_ids.shape, -torch.inf)
    best_scores = best_scores.scatter_reduce(0, group_ids, scores[indices], "amax")
    is_duplicate = scores[indices] < best_scores[group_ids]
    return update_scores(scores, indices, torch.where(is_duplicate, -torch.inf, 0.0))
