"""Distinguishes the files that tst-search wrote from a user's files with the same names."""

import json
from collections.abc import Collection
from pathlib import Path

from tst_search.errors import UserError
from tst_search.storage.atomic_io import is_partial_name
from tst_search.storage.backends import Storage

HOLDOUT_PREDICTION_KEYS = ("basis", "rewrites")
_JSON_PREFIX = b'{"format":'  # of every JSON file that tst-search writes, without whitespace
_WRITTEN_DIRECTORIES = (".", "trials", "best", "classifiers", "models/*", "checkpoints/*")


def check_replaceable(storage: Storage, name: str, keys: Collection[str]) -> None:
    """Raise `UserError` if the JSON file `name` is in `storage` and tst-search did not write it.

    A file from tst-search has a `format` and all of `keys`, or is a truncated prefix of one.
    """
    if not storage.exists(name):
        return
    content = storage.read(name)
    try:
        stored = json.loads(content)
        is_generated = isinstance(stored, dict) and {"format", *keys} <= stored.keys()
    except ValueError:
        prefix = b"".join(content.rstrip(b"\0").split(maxsplit=2))[: len(_JSON_PREFIX)]
        is_generated = _JSON_PREFIX.startswith(prefix)
    if not is_generated:
        raise UserError(
            f"{storage.format_path(name)} was not written by tst-search, which would replace it. "
            "Move it and run the same command again, or choose another --out."
        )


def delete_partial_files(output_directory: Path) -> None:
    """Delete the temporary files of interrupted atomic writes under `output_directory`."""
    for directory in _WRITTEN_DIRECTORIES:
        for path in output_directory.glob(f"{directory}/.*.partial"):
            if is_partial_name(path.name) and path.is_file():
                path.unlink()
