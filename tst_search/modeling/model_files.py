"""The files of a stored model. Any other file in its directory is the user's, and is retained."""

import json
from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from typing import Any

from tst_search.corpus.corpus import get_direction_suffix
from tst_search.storage.backends import FileInfo, Storage

FORMAT = 1  # of model.json and postponed.json
DESCRIPTION_FILE = "model.json"  # written last and deleted first, so that it marks a complete model
WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.yaml"
POSTPONED_FILE = "postponed.json"
# What `transformers` may store beside the weights, for a model and its tokenizer.
TRANSFORMERS_FILES = (
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "source.spm", "target.spm"),
    *("target_vocab.json", "prophetnet.tokenizer", "chat_template.jinja"),
)
_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header


def list_generator_files(storage: Storage, directory: str) -> list[str]:
    """List the files in `directory` that `Generator.save_files` wrote, with the weights first."""
    return _select_generator_files(storage, directory, storage.list_files(directory))


def _select_generator_files(
    storage: Storage, directory: str, files: Mapping[str, FileInfo]
) -> list[str]:
    """A file such as config.json is the user's, unless `transformers` wrote the weights."""
    if WEIGHTS_FILE not in files:
        return []
    names = [name for name in TRANSFORMERS_FILES if name in files]
    if names and (parsed := _read_header(storage, directory, files[WEIGHTS_FILE].size)):
        metadata = parsed[0].get("__metadata__")
        if isinstance(metadata, dict) and metadata.get("format") == "pt":
            return [WEIGHTS_FILE, *names]
    return [WEIGHTS_FILE]


def list_model_files(storage: Storage, directory: str, styles: Sequence[str]) -> list[str]:
    """List the files of a model of `styles` in `directory`, with `DESCRIPTION_FILE` last."""
    pairs = permutations(range(len(styles)), 2)
    rewrite_names = [
        f"test.{get_direction_suffix(styles, source, target)}" for source, target in pairs
    ]
    existing_names = storage.list_files(directory)
    other_names = (CONFIG_FILE, POSTPONED_FILE, *rewrite_names, DESCRIPTION_FILE)
    return _select_generator_files(storage, directory, existing_names) + [
        name for name in other_names if name in existing_names
    ]


def delete_model(
    storage: Storage, directory: str, styles: Sequence[str], *, keep: Collection[str] = ()
) -> None:
    """Delete the files of the model in `directory`, except `keep`, then the directory if empty."""
    for name in reversed(list_model_files(storage, directory, styles)):
        if name not in keep:
            storage.delete(f"{directory}/{name}")
    storage.delete(directory)


def move_model(storage: Storage, source: str, target: str, styles: Sequence[str]) -> None:
    """Move the model in `source` to `target`. Only a complete model has its `DESCRIPTION_FILE`."""
    names = list_model_files(storage, source, styles)
    delete_model(storage, target, styles, keep=set(names) - {DESCRIPTION_FILE})
    for name in names:
        storage.copy(f"{source}/{name}", f"{target}/{name}")
    delete_model(storage, source, styles)


def has_complete_weights(storage: Storage, directory: str) -> bool:
    """Return whether the weights file in `directory` has the size that its header declares."""
    file_info = storage.list_files(directory).get(WEIGHTS_FILE)
    if file_info is None or not (parsed := _read_header(storage, directory, file_info.size)):
        return False
    header, header_end = parsed
    try:
        end_offsets = [
            spec["data_offsets"][1] for key, spec in header.items() if key != "__metadata__"
        ]
    except LookupError, TypeError:
        return False
    return bool(header_end + max(end_offsets, default=0) == file_info.size)


def _read_header(
    storage: Storage, directory: str, file_size: int
) -> tuple[dict[str, Any], int] | None:
    """Return the weights file's JSON header and its end offset, or None if it is damaged."""
    name = f"{directory}/{WEIGHTS_FILE}"
    header_end = _LENGTH_BYTES + int.from_bytes(storage.read_head(name, _LENGTH_BYTES), "little")
    if header_end > file_size:
        return None
    try:
        header = json.loads(storage.read_head(name, header_end)[_LENGTH_BYTES:])
    except ValueError:
        return None
    return (header, header_end) if isinstance(header, dict) else None
