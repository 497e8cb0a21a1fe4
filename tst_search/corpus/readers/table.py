"""A CSV, TSV, JSON, Parquet or Excel file as columns of text."""

import shlex
from array import array
from collections import Counter
from pathlib import Path

from tst_search.corpus.readers.builder import LoadReport
from tst_search.corpus.readers.column_names import normalize_column_name
from tst_search.corpus.readers.delimited import Records, read_delimited
from tst_search.corpus.readers.file_names import BINARY_EXTENSIONS, get_extension, parse_alias
from tst_search.corpus.readers.json_records import (
    UndecodableText,
    read_json_records,
    read_parquet_records,
)
from tst_search.corpus.readers.lines import MAX_LINE_CHARACTERS, make_line_length_error
from tst_search.corpus.readers.markup import ERROR_VALUES, normalize_texts
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.corpus.readers.workbook import read_workbook_records
from tst_search.errors import UserError

MAX_COLUMNS = 1000
# How spreadsheets, R, Python, pandas and databases write an empty cell.
_MISSING_VALUES = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N", "None", "<NA>"}


class InputTable:
    """Cells by column name. Names that differ only in letter case or spacing are one column."""

    def __init__(
        self, path: Path, records: Records, reader_options: ReaderOptions, unit: str = "line"
    ) -> None:
        self.path, self._unit, self._reader_options = path, unit, reader_options
        self._undecodable_rows: dict[str, int] = {}  # column key -> first undecodable row
        self._record_numbers = array("L")
        self._cells: dict[str, list[str]] = {}
        self.column_names: dict[str, str] = {}  # column key -> name
        columns_by_name: dict[str, list[str]] = {}
        for record_number, cells in records:
            row_index = len(self._record_numbers)
            self._record_numbers.append(record_number)
            for column_name, cell in cells:
                if (column := columns_by_name.get(column_name)) is None:
                    column = columns_by_name[column_name] = self._add_column(column_name, row_index)
                if len(cell) > MAX_LINE_CHARACTERS:
                    raise make_line_length_error(self.describe_location(row_index))
                if len(column) != row_index:
                    column[row_index:] = [""] * (row_index - len(column))
                if type(cell) is UndecodableText:
                    self._undecodable_rows.setdefault(normalize_column_name(column_name), row_index)
                column.append(cell.strip())
        if not self._record_numbers:
            raise UserError(f"{path} has no rows: expected a sentence in each.")
        self._literals = {
            *reader_options.literal_values,
            *(parse_alias(entry)[1] for entry in reader_options.styles),
        }
        self._missing_counts = {
            name: _clear_missing_values(column, _MISSING_VALUES - self._literals)
            for name, column in self._cells.items()
        }

    def _add_column(self, column_name: str, row_index: int) -> list[str]:
        self.column_names.setdefault(normalize_column_name(column_name), column_name)
        if len(self.column_names) > MAX_COLUMNS:
            raise UserError(
                f"{self.describe_location(row_index)}: over the limit of {MAX_COLUMNS:,} columns. "
                "Keep only those of the text, its style and its rewrites."
            )
        return self._cells.setdefault(normalize_column_name(column_name), [])

    def __len__(self) -> int:
        return len(self._record_numbers)

    def __contains__(self, column_name: str) -> bool:
        return normalize_column_name(column_name) in self._cells

    def __getitem__(self, column_name: str) -> list[str]:
        """Return the cells of `column_name`, which are all blank if the table lacks it."""
        column = self._cells.get(normalize_column_name(column_name), [])
        column += [""] * (len(self) - len(column))
        return column

    def clear_error_values(self, column_name: str) -> None:
        """Treat spreadsheet errors such as `#REF!` in `column_name` as missing values."""
        if counts := _clear_missing_values(self[column_name], ERROR_VALUES - self._literals):
            self._missing_counts[normalize_column_name(column_name)] += counts

    def check_column(self, column_name: str, file_name: str, load_report: LoadReport) -> None:
        """Add a notice to `load_report` of the missing values in `column_name` of `file_name`.

        Raises:
            UserError: The column has undecodable bytes.
        """
        if (
            row_index := self._undecodable_rows.get(normalize_column_name(column_name))
        ) is not None:
            raise UserError(
                f"{self.describe_location(row_index)}: the binary column {column_name} is not "
                f"{self._reader_options.encoding or 'UTF-8'} text. Pass its encoding with "
                "--encoding."
            )
        if counts := self._missing_counts.get(normalize_column_name(column_name)):
            values = ", ".join(f"'{value}' ({count:,})" for value, count in counts.items())
            load_report.notes.append(
                f"{file_name}: in the column {column_name}, these cells are read as missing: "
                f"{values}. To read them as text, pass --literal-values "
                f"{shlex.quote(','.join(counts))}."
            )

    def pop_sentences(self, column_name: str, file_name: str, load_report: LoadReport) -> list[str]:
        """Remove `column_name`, to avoid a second copy of its text, and return it normalized.

        It is first checked by `check_column`, with `file_name` and `load_report`.
        """
        self.check_column(column_name, file_name, load_report)
        column = self[column_name]
        self._cells.pop(normalize_column_name(column_name), None)
        return normalize_texts(column, file_name, self._reader_options, load_report)

    def describe_location(self, row_index: int) -> str:
        """Return the path and the position of `row_index` for a message: `t.csv, line 3`."""
        return f"{self.path}, {self.describe_cell(row_index)}"

    def describe_cell(self, row_index: int) -> str:
        """Return the position of `row_index` in the file for a message: `line 3`."""
        return f"{self._unit} {self._record_numbers[row_index]}"


def _clear_missing_values(column: list[str], markers: set[str]) -> Counter[str]:
    """Blank the cells of `column` that are `markers`, and return their counts."""
    counts: Counter[str] = Counter()
    if not (present_markers := markers.intersection(column)):
        return counts
    other_values = set(column) - present_markers - {""}
    if (
        "None" in present_markers
        and len(other_values) == 1
        and sum(map(other_values.__contains__, column)) > 1
    ):
        present_markers.remove("None")  # one of two labels, as in `None` and `Toxic`
    for row_index, cell in enumerate(column):
        if cell in present_markers:
            counts[cell] += 1
            column[row_index] = ""
    return counts


def read_table(path: Path, reader_options: ReaderOptions, notes: list[str]) -> InputTable:
    """Read `path` with `reader_options`, in the format of its suffix. Notices go in `notes`.

    Raises:
        UserError: The file is unreadable, malformed, empty, or over a size limit.
    """
    match get_extension(path):
        case suffix if suffix in BINARY_EXTENSIONS:
            raise UserError(
                f"{path} is not text. Unpack it, or save it as CSV, TSV, JSON Lines or .xlsx."
            )
        case "parquet":
            return InputTable(
                path, read_parquet_records(path, reader_options), reader_options, "row"
            )
        case "xlsx":
            return InputTable(
                path, read_workbook_records(path, reader_options, notes), reader_options, "row"
            )
        case "json" | "jsonl" | "ndjson":
            records, unit = read_json_records(path, reader_options)
            return InputTable(path, records, reader_options, unit)
    return read_delimited(
        path, reader_options, lambda records: InputTable(path, records, reader_options)
    )
