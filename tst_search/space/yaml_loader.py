"""Spaces as YAML: files, bundled names and `KEY=VALUE` arguments."""

import os
import re
from collections.abc import Iterable
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from tst_search.corpus import locate_data
from tst_search.corpus.readers.lines import read_text
from tst_search.errors import UserError, format_suggestion
from tst_search.space.model_paths import resolve_model_paths

MAX_CHARACTERS = 200_000


class _StringLoader(yaml.BaseLoader):
    """Loads every scalar as a string, to be typed by its key: YAML 1.1 misreads `1e-3`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Build the mapping of `node`; raise `MarkedYAMLError` for a duplicate key."""
        mapping = super().construct_mapping(node, deep)
        seen_keys = set()
        for key, _ in node.value:
            if key.value in seen_keys:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
            seen_keys.add(key.value)
        return mapping

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        """Build the list of `node`; raise `MarkedYAMLError` for a number with a comma in it."""
        if split_number := _find_split_number(node.value):
            problem = (
                f"'{split_number}' could be one number or two. Write a number without commas and a "
                "decimal with a point, or put a space after each comma of the list"
            )
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark)
        return super().construct_sequence(node, deep)


def _find_split_number(items: list[yaml.Node]) -> str | None:
    """Return a number that YAML split at its own comma, as in `[1,500, 2,500]` or `[0,01]`."""
    joined_pairs = [
        f"{first.value},{second.value}"
        for first, second in pairwise(items)
        if all(isinstance(n.value, str) and n.value.isdecimal() for n in (first, second))
        and second.start_mark.index == first.end_mark.index + 1
    ]
    has_other_separator = len(joined_pairs) < len(items) - 1
    for text in joined_pairs:
        is_grouped = re.fullmatch(r"\d{1,3},\d{3}", text) or 2 * len(joined_pairs) == len(items)
        if re.search(r",0\d", text) or (has_other_separator and is_grouped):
            return text
    return None


def list_bundled_spaces() -> dict[str, Path]:
    """Return the path of each bundled space, by name."""
    directory = Path(str(files("tst_search.search_spaces")))
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def read_space(source: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """Return the name and the unparsed values of `source`, a YAML file or a bundled space.

    Relative corpus and model paths are resolved against the file's directory.

    Raises:
        UserError: If `source` does not exist or is not a YAML mapping.
    """
    path, bundled_spaces = Path(source).expanduser(), list_bundled_spaces()
    if source in bundled_spaces and not path.is_file():
        path = bundled_spaces[str(source)]
    elif not path.exists():
        raise UserError(
            f"The space '{source}' is neither a file nor a bundled space. "
            + format_suggestion(source, bundled_spaces)
        )
    values = _parse_yaml(read_text(path), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a space: expected lines of the form 'key: value'.")
    if isinstance(data := values.get("data"), str) and data:
        values["data"] = locate_data(data, path.parent)
    return path.stem, resolve_model_paths(values, path.parent)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` `assignments`, such as `period=[1, 2]`, into a mapping.

    Raises:
        UserError: If an assignment has no value, or its value is not valid YAML.
    """
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not value.strip():
            raise UserError(f"--set {assignment}: expected KEY=VALUE, such as period=2.")
        values[key.strip()] = _parse_yaml(value, f"--set {assignment}")
    return values


def _parse_yaml(text: str, location: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise UserError(
            f"{location} is over the limit of {MAX_CHARACTERS:,} characters for a space."
        )
    try:
        return yaml.load(text, _StringLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ""
        if (index := text.find("\xa0")) >= 0:
            line_number = text.count("\n", 0, index) + 1
            hint = f" Line {line_number} has a no-break space (U+00A0): use a plain space."
        raise UserError(f"{location}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError, RecursionError:
        raise UserError(f"{location} cannot be read as YAML text.") from None
