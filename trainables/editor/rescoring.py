"""`decoding: rescored`: rescoring of the beam search's n-best list by an LSTM and a CNN."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import BOS, PAD
from tst_search.device import DeviceConfig
from tst_search.modeling.text_cnn import TextCNN
from tst_search.training.critics import cnn

from .beam_search import BeamConfig, EditDistribution, Reranker
from .config import EditorSettings
from .lstm_lm import StyleLSTM, load_or_train_lstm
from .slots import compact_slots

_CANDIDATE_COUNT = 32  # per sentence
_SCORE_MARGIN = 12.0  # the maximum beam score gap to the best candidate
_NGRAM_WEIGHT_REDUCTION = 0.7  # lowers the n-gram model's weight from 1 to 0.3
_MAX_CHUNK_TOKENS = 2048  # the critic's windows over all candidates would take a gigabyte


class Rescorer(nn.Module):
    """The frozen LSTM and CNN critic. They are stored with the editor, so it needs no cache."""

    def __init__(self, settings: EditorSettings, vocabulary_size: int, style_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.fluency = StyleLSTM(vocabulary_size, style_count) if settings.fluency_steps else None
        self.critic = TextCNN(vocabulary_size, style_count, cnn.FILTER_SIZES)
        self.requires_grad_(False)

    def fit(self, dataset: TokenizedDataset, device_config: DeviceConfig) -> None:
        """Load the LSTM and the critic of `dataset`, or train them on `device_config`."""
        if self.fluency:
            lstm = load_or_train_lstm(dataset, self.settings.fluency_steps, device_config)
            self.fluency.load_state_dict(lstm.state_dict())
        self.critic.load_state_dict(cnn.load_or_train_cnn(dataset, device_config).state_dict())

    def forward(self, reranker: Reranker, edits: EditDistribution) -> tuple[Tensor, Tensor]:
        """Run `reranker` on `edits`, and return its (B, N, S) candidates with new (B, N) scores."""
        style, beam_config = reranker.style, BeamConfig(candidates_per_round=_CANDIDATE_COUNT)
        candidates, scores = replace(reranker, beam_config=beam_config)(edits)
        indices = select_top_candidates(scores, _CANDIDATE_COUNT, _SCORE_MARGIN)
        ids = compact_slots(candidates[indices])[0]
        source_bigrams = _hash_bigrams(edits.source_slots[:, 1::2])[indices[0]]
        gains = (
            self.settings.fluency_weight * self.score_fluency(ids, reranker)
            - _NGRAM_WEIGHT_REDUCTION * reranker.ngrams(ids, style)
            + self.score_style(ids, style)
            + self.settings.word_bonus * (ids != PAD).sum(1)
            - self.settings.phrase_cost * count_missing_keys(source_bigrams, _hash_bigrams(ids))
        )
        return candidates, update_scores(scores, indices, gains)

    def score_fluency(self, ids: Tensor, reranker: Reranker) -> Tensor:
        """Return the (M,) log p(`ids` | style) under the LSTM, or else `reranker`'s n-grams."""
        if self.fluency is None:
            return reranker.ngrams(ids, reranker.style)
        return -self.fluency(Sentences(ids), reranker.style)

    def score_style(self, ids: Tensor, style: int) -> Tensor:
        """Return the critic's (M,) log p(`style` | `ids`), times `critic_weight`."""
        chunks = ids.split(max(1, _MAX_CHUNK_TOKENS // ids.shape[1]))
        logits = torch.cat([self.critic(Sentences(chunk)) for chunk in chunks])
        return self.settings.critic_weight * logits.log_softmax(-1)[:, style]


def select_top_candidates(scores: Tensor, max_count: int, margin: float) -> tuple[Tensor, ...]:
    """Return the indices of each row's `max_count` best `scores` within `margin` of its best."""
    top_scores = scores.topk(min(max_count, scores.shape[1])).values
    is_selected = (scores >= top_scores[:, -1:]) & (scores > top_scores[:, :1] - margin)
    return is_selected.nonzero(as_tuple=True)


def update_scores(scores: Tensor, indices: tuple[Tensor, ...], gains: Tensor) -> Tensor:
    """Return `scores` plus `gains` at `indices`, and -inf elsewhere."""
    return torch.full_like(scores, -torch.inf).index_put(indices, scores[indices] + gains)


def hash_ngrams(ids: Tensor, n: int) -> Tensor:
    """Return an (M, L) hash of the `n`-gram at each position of `ids`; zero past the end."""
    tokens, keys = F.pad(ids, (0, n - 1)), torch.zeros_like(ids)
    for i in range(n):
        keys = keys * 1_000_003 + tokens[:, i : i + ids.shape[1]]
    return keys * (tokens[:, n - 1 :] != PAD)


def _hash_bigrams(ids: Tensor) -> Tensor:
    return hash_ngrams(F.pad(Sentences(ids).with_end(), (1, 0), value=BOS), 2)


def count_missing_keys(keys: Tensor, reference_keys: Tensor) -> Tensor:
    """Return the (M,) count of each row's nonzero `keys` that are not in its `reference_keys`."""
    return ((count_occurrences(keys, reference_keys) == 0) & (keys != 0)).sum(1)


def count_occurrences(values: Tensor, reference_values: Tensor) -> Tensor:
    """Return how often each of the (M, L) `values` occurs in its row of `reference_values`."""
    sorted_values = reference_values.sort().values
    end_indices = torch.searchsorted(sorted_values, values, right=True)
    return end_indices - torch.searchsorted(sorted_values, values)
