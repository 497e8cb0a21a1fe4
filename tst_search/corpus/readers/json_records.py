"""The JSON, JSON Lines and Parquet readers."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tst_search.corpus.readers.compression import open_file
from tst_search.corpus.readers.delimited import Records
from tst_search.corpus.readers.file_names import SPLIT_ALIASES, format_names, get_extension
from tst_search.corpus.readers.lines import (
    MARKDOWN_FENCE,
    check_readable,
    iter_raw_lines,
    read_text,
)
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import UserError

_SURROGATE = re.compile("[\ud800-\udfff]")
_FENCE_LINE = re.compile(rf"^{MARKDOWN_FENCE.pattern}$", re.MULTILINE)
_WHITESPACE = re.compile(r"\s*")
_MAX_DEPTH = 3  # of nested objects and lists


class UndecodableText(str):
    """The start of a binary cell that is not text. It is an error only if its column is read."""


def read_json_records(path: Path, reader_options: ReaderOptions) -> tuple[Records, str]:
    """Return the records of `path`, and the unit that numbers them: `item` or `line`.

    Raises:
        UserError: The file is not JSON in `reader_options.encoding`, or does not hold one table.
    """
    with check_readable(path), open_file(path) as file:
        is_array = re.match(rb"[^{\[]*\[\W*\{", file.read(256))
    if is_array or get_extension(path) == "json":
        text = _FENCE_LINE.sub("", read_text(path, reader_options))
        if (start := _skip_whitespace(text, 0)) < len(text):
            try:
                document, end = json.JSONDecoder().raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                raise _make_syntax_error(path, 1, error) from None
            if isinstance(document, list) or _skip_whitespace(text, end) == len(text):
                if (end := _skip_whitespace(text, end)) < len(text):
                    raise _make_syntax_error(path, 1, json.JSONDecodeError("Extra data", text, end))
                items = enumerate(_extract_rows(document, path), 1)
                return _flatten_objects(path, items, "item", reader_options), "item"
    objects = _parse_lines(path, reader_options)
    return _flatten_objects(path, objects, "line", reader_options), "line"


def read_parquet_records(path: Path, reader_options: ReaderOptions) -> Records:
    """Return the records of `path`, with binary cells decoded by `reader_options.encoding`.

    Iterating them raises `UserError` if the file is not valid Parquet.
    """
    return _flatten_objects(path, enumerate(_read_parquet_rows(path), 1), "row", reader_options)


def _skip_whitespace(text: str, index: int) -> int:
    match = _WHITESPACE.match(text, index)
    return match.end() if match else index


def _parse_lines(path: Path, reader_options: ReaderOptions) -> Iterator[tuple[int, object]]:
    for line_number, line in enumerate(iter_raw_lines(path, reader_options), 1):
        if (text := line.strip()) and not MARKDOWN_FENCE.fullmatch(text):
            try:
                yield line_number, json.loads(text)
            except (ValueError, RecursionError) as error:
                raise _make_syntax_error(path, line_number, error) from None


def _make_syntax_error(path: Path, first_line: int, error: Exception) -> UserError:
    line = first_line + getattr(error, "lineno", 1) - 1
    return UserError(
        f"{path}, line {line}: not JSON ({getattr(error, 'msg', error)}). Expected one complete "
        "object on each line, or one JSON document, without comments or trailing commas."
    )


def _extract_rows(document: Any, path: Path) -> list[Any]:
    """Return the rows of a list, of a wrapped list, or of any `orient` of pandas that has names."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    columns, data = document.get("columns", []), document.get("data", [])
    if _is_list_of(columns, str | int) and _is_list_of(data, list):  # orient="split"
        if any(len(row) != len(columns) for row in data):
            raise UserError(f"{path}: each row of 'data' needs one value for each of 'columns'.")
        return [dict(zip(columns, row, strict=True)) for row in data]
    if row_lists := {name: rows for name, rows in document.items() if _is_list_of(rows, dict)}:
        if all(name.lower() in SPLIT_ALIASES for name in row_lists):
            return [row | {"split": name} for name, rows in row_lists.items() for row in rows]
        if len(row_lists) > 1:
            raise UserError(
                f"{path} has several lists of objects, under the keys {format_names(row_lists)}. "
                "Expected one list, or lists under the keys train, dev and test."
            )
        return next(iter(row_lists.values()))
    values = list(document.values())
    if _is_list_of(values, list):  # column name -> cells
        if len(set(map(len, values))) > 1:
            lengths = format_names(f"{name} ({len(cells):,})" for name, cells in document.items())
            raise UserError(
                f"{path}: the lists {lengths} differ in length, so they are not the columns of a "
                "table. If each list is a style, save it as a file with one sentence on each line."
            )
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    objects = [value for value in values if isinstance(value, dict)]
    wrappers = [o for o in objects if any(_is_list_of(value, dict) for value in o.values())]
    if len(wrappers) == 1:
        return _extract_rows(wrappers[0], path)
    if not objects or len(objects) < len(values):
        return [document]
    if len(objects) >= max(map(len, objects)):  # orient="index": more rows than columns
        return objects
    indices = dict.fromkeys(index for cells in objects for index in cells)  # orient="columns"
    return [{name: cells.get(index) for name, cells in document.items()} for index in indices]


def _is_list_of(value: object, item_type: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, item_type) for v in value)


def _read_parquet_rows(path: Path) -> Iterator[object]:
    from pyarrow import ArrowException, parquet

    with check_readable(path), open_file(path) as file:
        try:
            for batch in parquet.ParquetFile(file).iter_batches():
                yield from batch.to_pylist()
        except (ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"{path} is not a valid Parquet file: {error}") from None


def _flatten_objects(
    path: Path, values: Iterable[tuple[int, object]], unit: str, reader_options: ReaderOptions
) -> Records:
    encoding = reader_options.encoding or "utf-8"
    for record_number, value in values:
        if not isinstance(value, dict):
            raise UserError(
                f'{path}, {unit} {record_number}: expected an object, such as {{"text": "...", '
                '"style": "formal"}.'
            )
        cells = [
            cell
            for name, child in value.items()
            for cell in _flatten_value(str(name), child, _MAX_DEPTH, encoding)
        ]
        if any(not text.isascii() and _SURROGATE.search(text) for cell in cells for text in cell):
            raise UserError(
                f"{path}, {unit} {record_number}: an unpaired surrogate ( \\ud800 to \\udfff). "
                "Repair or remove it."
            )
        yield record_number, cells


def _flatten_value(name: str, value: object, depth: int, encoding: str) -> list[tuple[str, str]]:
    """Return the (column, cell) pairs of `value`: `refs.1` and `refs.2` for a list named `refs`."""
    if isinstance(value, str):
        return [(name, value)]
    if isinstance(value, bytes):
        try:
            return [(name, value.decode(encoding))]
        except UnicodeError:
            return [(name, UndecodableText(value[:200].decode("ascii", "replace")))]
    if isinstance(value, list) and value and all(isinstance(v, int | float) for v in value):
        return [(name, " ".join(map(str, value)))]  # several labels, or an embedding
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value, 1)
        return [
            cell
            for key, child in items
            if depth
            for cell in _flatten_value(f"{name}.{key}", child, depth - 1, encoding)
        ]
    return [(name, "" if value is None else str(value).lower())]
