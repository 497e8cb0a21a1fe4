"""Pre-norm Transformer layers that the generators and the discriminators share.

Between layers, states are (B x L, D) matrices, so that a linear layer is a single operator call.
Module attribute names are the tensor names of stored models, and must not change.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.errors import UserError

HEAD_COUNT = 4
_EXPANSION = 4  # the ratio of the feed-forward size to the hidden size


def check_width(key: str, width: int) -> None:
    """Raise UserError for the setting `key` unless `width` is a multiple of `2 * HEAD_COUNT`."""
    if width % (2 * HEAD_COUNT):
        raise UserError(f"{key}: expected a multiple of {2 * HEAD_COUNT}, not {width}.")


def compute_position_encodings(states: Tensor) -> Tensor:
    """Return the (L, D) sinusoidal position encodings for (B, L, D) `states`."""
    _, length, hidden_size = states.shape
    frequencies = 1000 ** -torch.linspace(0, 1, hidden_size // 2, device=states.device)
    angles = torch.arange(length, device=states.device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1)


def make_padding_bias(mask: Tensor) -> Tensor:
    """Return the (B, 1, 1, L) additive attention bias for a (B, L) `mask` that is true at tokens.

    transformers uses a 4D bias unchanged, whereas it would read a 2D mask on the host.
    """
    return torch.where(mask, 0.0, -torch.inf)[:, None, None]


def make_causal_bias(inputs: Tensor, past_length: int) -> Tensor:
    """Return the (1, 1, T, past_length + T) causal attention bias for (B, T, D) `inputs`."""
    length = inputs.shape[1]
    bias = torch.full((1, 1, length, past_length + length), -torch.inf, device=inputs.device)
    return bias.triu(past_length + 1)


class Encoder(nn.Module):
    """A stack of self-attention layers, with a feed-forward size of `expansion * hidden_size`."""

    def __init__(self, hidden_size: int, layer_count: int, *, expansion: int = _EXPANSION) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            _EncoderLayer(hidden_size, expansion) for _ in range(layer_count)
        )
        self.norm = nn.LayerNorm(hidden_size)

    def forward(self, states: Tensor, mask: Tensor, *, output_length: int | None = None) -> Tensor:
        """Encode (B, L, D) `states` under the (B, L) padding `mask`.

        Returns (B, L, D) states, or only the given number of leading positions.
        """
        bias, states = _align_bias(make_padding_bias(mask)), states.flatten(0, 1)
        for layer in self.layers:
            states = layer(states, bias, output_length if layer is self.layers[-1] else None)
        return self.norm(states).unflatten(0, (len(mask), -1))


@dataclass
class _LayerCache:
    """Keys and values, each (B, heads, positions, D / heads)."""

    source: tuple[Tensor, ...]  # for cross-attention
    target: tuple[Tensor, ...] = ()  # for self-attention


@dataclass
class DecoderCache:
    """The key-value cache of all layers, and the number of positions decoded so far."""

    layers: list[_LayerCache]
    source_bias: Tensor
    position: int = 0


class Decoder(nn.Module):
    """An incremental decoder: each call of `forward` appends positions to its cache."""

    def __init__(self, hidden_size: int, layer_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_DecoderLayer(hidden_size) for _ in range(layer_count))
        self.project_source = nn.ModuleList(
            nn.Linear(hidden_size, 2 * hidden_size) for _ in range(layer_count)
        )
        self.norm = nn.LayerNorm(hidden_size)

    def init_cache(self, source: Tensor, mask: Tensor) -> DecoderCache:
        """Return a cache with the keys and values of the (B, L, D) `source` and its `mask`."""
        source = source.flatten(0, 1)
        layers = [
            _LayerCache(_split_heads(project(source), len(mask), 2))
            for project in self.project_source
        ]
        return DecoderCache(layers, _align_bias(make_padding_bias(mask)))

    def forward(self, states: Tensor, cache: DecoderCache) -> Tensor:
        """Return the (B, T, D) outputs for the next (B, T, D) `states`, and update `cache`."""
        batch_size, length, _ = states.shape
        bias = make_causal_bias(states, cache.position) if length > 1 else None
        states = states.flatten(0, 1)
        for layer, layer_cache in zip(self.layers, cache.layers, strict=True):
            states = layer(states, bias, layer_cache, cache.source_bias)
        cache.position += length
        return self.norm(states).unflatten(0, (batch_size, length))


class _LayerBase(nn.Module):
    """The weights of self-attention and the feed-forward network."""

    def __init__(self, hidden_size: int, expansion: int) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.LayerNorm(hidden_size), nn.Linear(hidden_size, 3 * hidden_size)
        )
        self.merge = nn.Linear(hidden_size, hidden_size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(hidden_size),
            nn.Linear(hidden_size, expansion * hidden_size),
            nn.ReLU(),
            nn.Linear(expansion * hidden_size, hidden_size),
        )


class _EncoderLayer(_LayerBase):
    def forward(self, states: Tensor, bias: Tensor, output_length: int | None) -> Tensor:
        query, key, value = _split_heads(self.project(states), len(bias), 3)
        if output_length is not None:
            query = query[:, :, :output_length]
            states = states.unflatten(0, (len(bias), -1))[:, :output_length].flatten(0, 1)
        states = states + self.merge(_attend(query, key, value, bias))
        return states + self.feed_forward(states)


class _DecoderLayer(_LayerBase):
    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size, _EXPANSION)
        self.ask_source = nn.Sequential(
            nn.LayerNorm(hidden_size), nn.Linear(hidden_size, hidden_size)
        )
        self.merge_source = nn.Linear(hidden_size, hidden_size)

    def forward(
        self, states: Tensor, bias: Tensor | None, cache: _LayerCache, source_bias: Tensor
    ) -> Tensor:
        batch_size = len(source_bias)
        query, *target = _split_heads(self.project(states), batch_size, 3)
        if cache.target:
            target = [torch.cat(pair, 2) for pair in zip(cache.target, target, strict=True)]
        cache.target = key, value = target[0], target[1]
        states = states + self.merge(_attend(query, key, value, bias))
        (query,), (key, value) = _split_heads(self.ask_source(states), batch_size, 1), cache.source
        states = states + self.merge_source(_attend(query, key, value, source_bias))
        return states + self.feed_forward(states)


def _align_bias(bias: Tensor) -> Tensor:
    """On CUDA, give `bias` the dtype and row alignment that attention would make at each call."""
    if not bias.is_cuda:
        return bias
    if torch.is_autocast_enabled(bias.device.type):
        bias = bias.to(torch.get_autocast_dtype(bias.device.type))
    length = bias.shape[-1]
    return F.pad(bias, (0, -length % 16))[..., :length]


def _split_heads(projected: Tensor, batch_size: int, tensor_count: int) -> tuple[Tensor, ...]:
    """Split (B x L, tensor_count x D) into `tensor_count` tensors of (B, heads, L, D / heads)."""
    head_size = projected.shape[1] // (tensor_count * HEAD_COUNT)
    if not projected.is_cuda:  # see `_attend`
        split = projected.view(batch_size, -1, tensor_count, HEAD_COUNT, head_size)
        split = split.permute(2, 0, 3, 1, 4)
        return split.to(torch.float32, memory_format=torch.contiguous_format).contiguous().unbind()
    if len(projected) == batch_size:  # one position needs no transposition
        heads = projected.view(batch_size, tensor_count * HEAD_COUNT, 1, head_size)
    else:
        heads = projected.view(batch_size, -1, tensor_count * HEAD_COUNT, head_size).transpose(1, 2)
    return heads.chunk(tensor_count, 1) if tensor_count > 1 else (heads,)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Return the (B x T, D) attention output. `bias` may be None for a single query."""
    batch_size, _, length, head_size = query.shape
    if query.is_cuda:
        attended = F.scaled_dot_product_attention(query, key, value, bias)
    elif length == 1:  # with one query, the backward pass of a matrix product is slower
        scores = (key * query).sum(-1, keepdim=True) * head_size**-0.5
        scores = scores if bias is None else scores + bias.mT
        attended = (scores.softmax(-2) * value).sum(-2, keepdim=True)
    else:
        assert bias is not None
        # At sentence lengths, the fused CPU kernel is slower than this, especially in bf16.
        with torch.autocast("cpu", enabled=False):
            # Keys come first in the scores: a softmax over a short last axis is not vectorized.
            scores = key @ query.mT * head_size**-0.5 + bias.mT
            attended = scores.softmax(-2).mT @ value
    return (attended.transpose(1, 2) if length > 1 else attended).reshape(batch_size * length, -1)
