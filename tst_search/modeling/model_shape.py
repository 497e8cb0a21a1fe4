"""The sizes of a Transformer that decide its memory use."""

import json
from pathlib import Path
from typing import NamedTuple


class ModelShape(NamedTuple):
    """The dimensions from which a trial's GPU memory is estimated."""

    hidden_size: int
    layer_count: int  # of the encoder and the decoder together
    output_size: int | None = None  # the words that the output layer covers; None for all


def read_pretrained_shape(name: str) -> ModelShape:
    """Return the shape of the local or cached encoder `name`, or else that of bert-base."""
    from huggingface_hub import try_to_load_from_cache

    path = Path(name).expanduser() / "config.json"
    try:
        location = path if path.is_file() else try_to_load_from_cache(name, "config.json")
        config = json.loads(Path(str(location)).read_bytes())
        return ModelShape(config["hidden_size"], config["num_hidden_layers"])
    except OSError, ValueError, KeyError:
        return ModelShape(768, 12)
