"""A Hugging Face encoder-decoder, with its output layer restricted to a subset of the tokens.

In shapes, B is the batch size, T the target length, and C the size of that subset.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tst_search.modeling import pretrained

Rows = Sequence[Sequence[int]]
_DROPOUT_KEYS = ("dropout", "dropout_rate", "attention_dropout", "activation_dropout")


def load_network(name: str, dropout: float | None = None) -> Any:
    """Return the model `name` in fp32. `dropout`, if given, replaces its config's rates."""
    config = pretrained.load("AutoConfig", name)
    for key in _DROPOUT_KEYS:
        if dropout is not None and getattr(config, key, None):
            setattr(config, key, dropout)
    for key in ("dense_act_fn", "activation_function"):
        if getattr(config, key, None) == "gelu_new":  # the same function, as one kernel
            setattr(config, key, "gelu_pytorch_tanh")
    # Explicit, since a config may name an implementation that transformers would download.
    return pretrained.load(
        "AutoModelForSeq2SeqLM",
        name,
        config=config,
        dtype=torch.float32,
        attn_implementation="eager",
    )


def get_start_id(network: Any, default: int) -> int:
    """Return the decoder's first input token, or `default` if `network` names none."""
    configs = (network.config, network.generation_config)
    ids = [getattr(c, f"{key}_token_id", None) for key in ("decoder_start", "bos") for c in configs]
    return next((i for i in ids if i is not None), default)


def pad_rows(rows: Rows, pad_id: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the (B, L) ids of `rows`, padded with `pad_id`, and a mask that is true at tokens."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1)
    ids = ids.to(device)
    return ids.masked_fill(ids < 0, pad_id), ids >= 0


@contextmanager
def restrict_output_layer(network: Any, token_ids: Tensor) -> Iterator[None]:
    """Make the logits of `network` cover only the (C,) `token_ids`, within the `with` block.

    Gradients reach the selected rows of the full layer.
    """
    layer = network.get_output_embeddings()
    # (module, attribute, vocabulary axis). BART's family adds a bias outside the layer.
    candidates = [(layer, "weight", 0), (layer, "bias", 0), (network, "final_logits_bias", 1)]
    targets = [target for target in candidates if getattr(*target[:2], None) is not None]
    for module, name, axis in targets:
        # An instance attribute shadows the registered parameter, which tied embeddings keep using.
        vars(module)[name] = getattr(module, name).index_select(axis, token_ids)
    try:
        yield
    finally:
        for module, name, _ in targets:
            del vars(module)[name]
