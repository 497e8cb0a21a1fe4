"""Beam search and sampling with a key-value cache, over a restricted output layer.

transformers' `generate` needs the full output layer, and decodes each row until the last one ends.
In shapes, N is the number of unfinished sentences, K the beam size, and C the output size.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .network import Rows, pad_rows, restrict_output_layer
from .tokenization import SubwordTokenizer

_MAX_LENGTH_RATIO, _MAX_EXTRA_TOKENS = 2, 10  # of an output, relative to its source


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """Decodes with `network`. A row may use the (C,) sorted `output_ids`, and its source's ids."""

    network: Any
    tokenizer: SubwordTokenizer
    output_ids: Tensor
    start_id: int
    max_length: int

    @torch.no_grad()
    def decode(
        self,
        sources: Rows,
        *,
        beam_size: int = 1,
        temperature: float | None = None,
        penalties: Tensor | None = None,
    ) -> list[list[int]]:
        """Return the output ids of each of `sources`, ending with the end token.

        With a `temperature`, they are sampled, and `beam_size` must be 1. `penalties` has a
        non-negative value for each of `output_ids`, which is subtracted from its log-probability.
        """
        from transformers.modeling_outputs import BaseModelOutput

        device, end_id = self.output_ids.device, self.tokenizer.end_id
        source_ids, mask = pad_rows(sources, self.tokenizer.pad_id, device)
        token_ids = torch.cat([self.output_ids, source_ids[mask]]).unique()
        columns = torch.searchsorted(token_ids, source_ids.masked_fill(~mask, end_id))
        is_output_id = torch.isin(token_ids, self.output_ids)
        token_penalties = torch.zeros(len(token_ids), device=device)
        if penalties is not None:
            token_penalties[is_output_id] = penalties.to(device)
        is_allowed = is_output_id.repeat(len(sources), 1)
        is_allowed.scatter_(1, columns, True)
        is_end = token_ids == end_id
        max_lengths = _MAX_LENGTH_RATIO * mask.sum(1) + _MAX_EXTRA_TOKENS
        max_lengths = max_lengths.clamp_max(self.max_length)
        encoder = self.network.get_encoder()
        states = encoder(input_ids=source_ids, attention_mask=mask).last_hidden_state

        # The first step has one hypothesis for each sentence, and later steps have K.
        rows = torch.arange(len(sources), device=device)  # each hypothesis's index in `sources`
        prefixes = torch.full((len(sources), 1), self.start_id, device=device)
        scores = torch.zeros(len(sources), 1, device=device)  # (N, K)
        is_finished = torch.zeros_like(rows, dtype=torch.bool)
        outputs: list[list[int]] = [[] for _ in sources]
        cache = None
        with restrict_output_layer(self.network, token_ids):
            while len(rows):
                result = self.network(
                    encoder_outputs=BaseModelOutput(last_hidden_state=states[rows]),
                    attention_mask=mask[rows],
                    decoder_input_ids=prefixes[:, -1:],
                    cache=cache,
                    use_cache=True,
                )
                logits = result.logits[:, -1].float().nan_to_num()
                log_probs = logits.masked_fill(~is_allowed[rows], -math.inf).log_softmax(-1)
                log_probs -= token_penalties
                if temperature:  # the Gumbel-max trick
                    uniform = torch.rand_like(log_probs).clamp_min_(1e-10)
                    log_probs = log_probs / temperature - uniform.log_().neg_().log_()
                # A finished hypothesis repeats the end token at no cost.
                log_probs[is_finished] = 0
                must_end = is_finished | (max_lengths[rows] <= prefixes.shape[1])
                log_probs.masked_fill_(must_end[:, None] & ~is_end, -math.inf)

                sentence_count, width = scores.shape
                candidates = (scores.view(-1, 1) + log_probs).view(sentence_count, -1)
                scores, indices = candidates.topk(min(beam_size, candidates.shape[1]))
                offsets = width * torch.arange(sentence_count, device=device)[:, None]
                parents = offsets + indices // len(token_ids)
                next_ids = token_ids[indices % len(token_ids)]
                # Scores only decrease, so no other hypothesis can overtake a finished best one.
                is_done = (next_ids[:, 0] == end_id) | (
                    max_lengths[rows[parents[:, 0]]] <= prefixes.shape[1]
                )
                best_parents = parents[is_done, 0]
                for row, ids in zip(
                    rows[best_parents].tolist(), prefixes[best_parents, 1:].tolist(), strict=True
                ):
                    outputs[row] = [*(i for i in ids if i != end_id), end_id]

                parents, next_ids = parents[~is_done].flatten(), next_ids[~is_done].flatten()
                cache = result.cache
                if not torch.equal(rows[parents], rows):
                    cache.reorder_cache(parents)
                elif beam_size > 1:  # a sentence's hypotheses have equal cross-attention caches
                    cache.self_attention_cache.reorder_cache(parents)
                rows, scores, is_finished = rows[parents], scores[~is_done], next_ids == end_id
                prefixes = torch.cat([prefixes[parents], next_ids[:, None]], 1)
        return outputs

    def compute_nll(self, sources: Rows, targets: Rows, temperature: float = 1.0) -> Tensor:
        """Return the (B,) NLL of `targets` with teacher forcing, at `temperature`."""
        device, pad_id = self.output_ids.device, self.tokenizer.pad_id
        source_ids, source_mask = pad_rows(sources, pad_id, device)
        target_ids, target_mask = pad_rows(targets, pad_id, device)
        token_ids = torch.cat([self.output_ids, target_ids[target_mask]]).unique()
        with restrict_output_layer(self.network, token_ids):
            logits = self.network(
                input_ids=source_ids,
                attention_mask=source_mask,
                decoder_input_ids=F.pad(target_ids[:, :-1], (1, 0), value=self.start_id),
                use_cache=False,
            ).logits
        if temperature != 1:
            logits = logits / temperature
        labels = torch.searchsorted(token_ids, target_ids).masked_fill(~target_mask, -100)
        nll = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
        return nll.view_as(labels).sum(1)
