"""The Excel workbook reader."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from tst_search.corpus.readers.compression import check_decompressed_size, open_file
from tst_search.corpus.readers.delimited import Records, make_records
from tst_search.corpus.readers.file_names import SPLIT_ALIASES, format_names
from tst_search.corpus.readers.lines import check_readable
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import UserError, format_suggestion

_MAX_ROWS = 1 << 20  # Excel's own limit
_MAX_NOTES_ROWS = 20  # a sheet of at most this many rows is skipped if another is longer
_WIDTH_SAMPLE_ROWS = 200


def read_workbook_records(path: Path, reader_options: ReaderOptions, notes: list[str]) -> Records:
    """Yield the records of the data sheets of `path`. Skipped sheets are reported in `notes`.

    Raises:
        UserError: The workbook is invalid or too large, or `reader_options.sheet` is missing from
            it, or is unset although several sheets have data.
    """
    with _open_workbook(path) as workbook:
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        titles = _select_sheets(path, sheets, reader_options, notes)
        for title in titles:
            split_cells = [("split", title)] if len(titles) > 1 else []
            rows = _pad_rows(_read_rows(path, sheets[title]))
            for row_number, cells in make_records(path, reader_options, rows):
                yield row_number, chain(cells, split_cells)


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    from openpyxl import load_workbook

    with check_readable(path), open_file(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about unsupported formatting
        with _convert_parse_errors(path):
            # `zipfile` reads no more of a member than its declared size.
            size = sum(member.file_size for member in ZipFile(file).infolist())
            check_decompressed_size(path, size, path.stat().st_size)
            workbook = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(workbook):
            yield workbook


@contextmanager
def _convert_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # openpyxl has no common base class for a malformed file's errors
        raise UserError(
            f"{path} is not a valid .xlsx workbook ({error}). Remove any password and save it "
            "again, or save it as CSV."
        ) from None


def _select_sheets(
    path: Path, sheets: dict[str, Any], reader_options: ReaderOptions, notes: list[str]
) -> list[str]:
    """Return `reader_options.sheet`, or the sheets named after splits, or the only data sheet."""
    if reader_options.sheet:
        if not (titles := [t for t in sheets if t.strip().lower() == reader_options.sheet.lower()]):
            advice = format_suggestion(reader_options.sheet, sheets)
            raise UserError(f"--sheet: {path} has no sheet '{reader_options.sheet}'. {advice}")
        return titles[:1]
    row_counts = {
        title: count
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
        and (count := len(list(islice(_read_rows(path, sheet), _MAX_NOTES_ROWS + 1))))
    }
    titles = [title for title in row_counts if title.lower() in SPLIT_ALIASES]
    if len(titles) < 2 or not any(SPLIT_ALIASES[title.lower()] == "train" for title in titles):
        titles = [t for t, count in row_counts.items() if count > _MAX_NOTES_ROWS] or [*row_counts]
        if len(titles) > 1:
            raise UserError(
                f"{path} has data in the sheets {format_names(titles)}. Name one with --sheet or, "
                "if each sheet is a style, save each as a file in one directory."
            )
    if skipped_titles := [title for title in row_counts if title not in titles]:
        notes.append(
            f"{path.name}: read the sheet {format_names(titles)}, and not "
            f"{format_names(skipped_titles)}. --sheet selects another."
        )
    return titles


def _read_rows(path: Path, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its number and without trailing empty cells."""
    sheet.reset_dimensions()  # some writers declare too few rows, and openpyxl would stop there
    character_count, file_size = 0, path.stat().st_size
    with _convert_parse_errors(path):
        for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if row_number > _MAX_ROWS:
                raise UserError(f"{path} has over the limit of {_MAX_ROWS:,} rows in a sheet.")
            row = list(map(_format_cell, values))
            # Any number of cells can refer to one shared string.
            character_count += len(row) + sum(map(len, row))
            check_decompressed_size(path, character_count, file_size)
            while row and not row[-1].strip():
                row.pop()
            if row:
                yield row_number, row


def _pad_rows(rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """Pad `rows` to equal widths, as a CSV export does."""
    first_rows = list(islice(rows, _WIDTH_SAMPLE_ROWS))
    width = max((len(row) for _, row in first_rows), default=0)
    for row_number, row in chain(first_rows, rows):
        yield row_number, row + [""] * (width - len(row))


def _format_cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    if "_x" not in value:
        return value
    from openpyxl.utils.escape import unescape

    # openpyxl leaves OOXML's escapes, such as `_x000D_`, in the text. They are UTF-16 code units.
    return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
