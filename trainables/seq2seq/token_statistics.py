"""The subword tokens of a training set, and how untypical of each style they are."""

from collections import Counter
from itertools import chain

import torch
from torch import Tensor

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.raw_text import get_raw_text

from .tokenization import SubwordTokenizer

_SMOOTHING_COUNT = 2
_PENALTY_MARGIN = 1.0  # in nats: a token up to e times as frequent in other styles has no penalty


def compute_token_statistics(corpus: Corpus, tokenizer: SubwordTokenizer) -> tuple[Tensor, Tensor]:
    """Return the (C,) sorted token ids of `corpus.train`, and their (styles, C) penalties.

    A penalty is max(0, log p(token | the other styles) - log p(token | style) - margin).
    """
    word_counts = [
        Counter(word for line in lines for word in get_raw_text(line).split())
        for lines in corpus.train
    ]
    words = sorted(set().union(*word_counts))
    # Twice, since some tokenizers have other tokens for a word after a space.
    rows = tokenizer.encode([f"{word} {word}" for word in words])
    token_ids, columns = torch.tensor([*chain.from_iterable(rows)]).unique(return_inverse=True)
    counts = torch.tensor([[counter[word] / 2 for word in words] for counter in word_counts])
    counts = counts.repeat_interleave(torch.tensor([*map(len, rows)]), 1)
    counts = torch.zeros(len(counts), len(token_ids)).index_add(1, columns, counts)
    # The prior is the same rate in every style, so a rare token has no penalty.
    totals = counts.sum(1, keepdim=True)
    rates = counts / totals + _SMOOTHING_COUNT / totals.min()
    other_rates = (rates.sum(0) - rates) / (len(rates) - 1)
    return token_ids, ((other_rates / rates).log() - _PENALTY_MARGIN).clamp_min(0)
