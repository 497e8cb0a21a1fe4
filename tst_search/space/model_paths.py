"""Relative paths in the keys that name a pretrained model."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tst_search.errors import UserError
from tst_search.evaluation.config import JUDGES
from tst_search.evaluation.model_selection import AUTO
from tst_search.evaluation.perplexity.kenlm import KENLM
from tst_search.evaluation.perplexity.ngram import NGRAM
from tst_search.modeling import pretrained

MODEL_KEYS = (
    "language_model",
    "english_language_model",
    "meaning_model",
    "judge",
    "bert_model",
    "polish_model",
    "pretrained",
)
_NESTED_KEYS = ("when", "if", "set", "initial_trials")
_KEYWORDS = (AUTO, KENLM, NGRAM, *JUDGES, "none")


def resolve_model_paths(values: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """Return `values`, with an absolute path for each model that exists under `directory`."""
    resolved = dict(values)
    for key in values.keys() & MODEL_KEYS:
        if isinstance(names := values[key], list | tuple):
            resolved[key] = [_resolve_model_path(name, directory) for name in names]
        else:
            resolved[key] = _resolve_model_path(names, directory)
    for key in values.keys() & _NESTED_KEYS:
        resolved[key] = _resolve_nested_paths(values[key], directory)
    return resolved


def check_model_name(key: str, name: str) -> None:
    """Raise `UserError` for `key` if `name` is empty or a mistyped keyword, such as `kenlm.`.

    Either would otherwise be looked up on the Hugging Face Hub.
    """
    if not name.strip():
        raise UserError(f"{key}: the value is empty. Name a model, or delete the key.")
    normalized_name = unicodedata.normalize("NFKC", name).lower().strip(" .,;")
    if normalized_name in _KEYWORDS and normalized_name != name.lower():
        raise UserError(f"{key}: '{name}' is not a model. Did you mean '{normalized_name}'?")


def _resolve_nested_paths(value: object, directory: Path) -> object:
    if isinstance(value, list | tuple):
        return [resolve_model_paths(v, directory) if isinstance(v, Mapping) else v for v in value]
    return resolve_model_paths(value, directory) if isinstance(value, Mapping) else value


def _resolve_model_path(name: object, directory: Path) -> object:
    if not isinstance(name, str) or name.lower() in (*_KEYWORDS, "null", "~"):
        return name
    return name if Path(name).is_absolute() else pretrained.resolve_path(name, directory)
