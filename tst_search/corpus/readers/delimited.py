"""The CSV and TSV reader, with detection of the separator, the quoting and the header."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, takewhile
from pathlib import Path
from statistics import median_high

from tst_search.corpus.readers.column_names import (
    KNOWN_COLUMN_NAMES,
    TEXT_COLUMN_NAMES,
    get_stem_key,
    normalize_column_name,
)
from tst_search.corpus.readers.file_names import get_extension, parse_alias
from tst_search.corpus.readers.lines import MARKDOWN_FENCE, iter_raw_lines
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import CsvQuotingError, UserError

Records = Iterable[
    tuple[int, Iterable[tuple[str, str]]]
]  # (line number, (column name, cell) pairs)
Rows = list[list[str]]

_SAMPLE_LINE_COUNT = 200  # lines used to detect the separator and the header
_MAX_TITLE_ROWS = 20  # rows that may precede the header
_NO_SEPARATOR = "\0"  # `iter_raw_lines` rejects NUL, so no line contains it


def read_delimited[T](
    path: Path, reader_options: ReaderOptions, collect: Callable[[Records], T]
) -> T:
    """Detect the dialect of `path`, and return the result of `collect` on its records.

    If the quotes of a TSV file are invalid, `collect` is called again with quoting disabled.

    Raises:
        UserError: The file is not text in `reader_options.encoding`, or is malformed.
    """
    sample = list(
        islice(filter(str.strip, iter_raw_lines(path, reader_options)), _SAMPLE_LINE_COUNT)
    )
    separators = ",;\t|" if get_extension(path) == "csv" else "\t,;|"
    separator = max(separators, key=lambda s: _score_separator(sample, s))
    if _score_separator(sample, separator) < 0.5:  # one column
        separator = separators[0]
    if _is_text_column(sample, separator):
        separator = _NO_SEPARATOR

    def collect_rows(*, quoted: bool) -> T:
        rows = read_rows(path, reader_options, separator, quoted=quoted)
        return collect(make_records(path, reader_options, rows))

    try:
        return collect_rows(quoted=True)
    except CsvQuotingError:
        if separator not in ("\t", _NO_SEPARATOR):
            raise
    # TSV is written both with CSV's quoting and with none, where a quote is only a character.
    return collect_rows(quoted=False)


def _is_text_column(sample: list[str], separator: str) -> bool:
    """Return whether the header is `text` alone, and `separator` is punctuation in the rows."""
    if (
        len(sample) < 2
        or normalize_column_name(sample[0].strip().strip('"')) not in TEXT_COLUMN_NAMES
    ):
        return False
    try:
        rows = list(csv.reader(sample[1:], delimiter=separator))
    except csv.Error:
        return False
    has_header_below = len(rows[0]) > 1 and any(
        normalize_column_name(cell) in KNOWN_COLUMN_NAMES for cell in rows[0]
    )
    # Punctuation has a space after it, or is absent from some rows.
    divided_count = sum(any(not cell.startswith(" ") for cell in row[1:]) for row in rows)
    return not has_header_below and divided_count < 0.9 * len(rows)


def _score_separator(sample: list[str], separator: str) -> float:
    """Return the fraction of `sample` that `separator` splits into a plausible number of cells."""
    try:
        widths = [len(row) for row in csv.reader(sample, delimiter=separator)]
    except csv.Error:
        return 0.0
    if not (split_widths := [width for width in widths if width > 1]):
        return 0.0
    max_width = max(split_widths[0], median_high(split_widths))
    return sum(width <= max_width for width in split_widths) / len(widths)


def read_rows(
    path: Path, reader_options: ReaderOptions, separator: str, *, quoted: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each nonblank row of `path`, split at `separator`, with its first line number.

    Raises:
        CsvQuotingError: `quoted` is true, and a cell's quotes are unbalanced.
    """
    reader = csv.reader(
        iter_raw_lines(path, reader_options),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line_number = 1
    try:
        for row in reader:
            is_multiline = reader.line_num > line_number
            if (
                is_multiline
                and separator == "\t"
                and any("\t" in cell and "\n" in cell for cell in row)
            ):
                raise csv.Error  # two unrelated quotes have merged the rows between them
            if (text := "".join(row).strip()) and not MARKDOWN_FENCE.fullmatch(text):
                yield line_number, row
            line_number = reader.line_num + 1
    except csv.Error:
        raise CsvQuotingError(
            f"{path}, line {line_number}: a cell has an unbalanced quote. Enclose the whole cell "
            'in quotes, and double the quotes inside it: "a ""good"" meal".'
        ) from None


def make_records(
    path: Path, reader_options: ReaderOptions, rows: Iterator[tuple[int, list[str]]]
) -> Records:
    """Yield the numbered `rows` of `path` as (column name, cell) pairs, without title or header.

    Without a header, the columns are named `1`, `2` and so on.

    Raises:
        UserError: A row has more cells than the table has columns.
    """
    first_rows = list(islice(rows, _SAMPLE_LINE_COUNT))
    if not first_rows:
        return
    start, has_header = _find_table_start([row for _, row in first_rows], reader_options)
    header = first_rows[start][1] if has_header else []
    width = len(header) or median_high(len(row) for _, row in first_rows)
    column_names = [str(index + 1) for index in range(width)]
    seen_keys: set[str] = set()
    for index, cell in enumerate(header):
        if column_name := " ".join(cell.split()):
            column_names[index] = (
                f"{column_name} {index + 1}"
                if normalize_column_name(column_name) in seen_keys
                else column_name
            )
            seen_keys.add(normalize_column_name(column_name))
    for line_number, row in chain(first_rows[start:], rows):
        if len(row) > width and "".join(row[width:]).strip():
            raise UserError(
                f"{path}, line {line_number}: {len(row)} cells in a table of {width} "
                f"{'column' if width == 1 else 'columns'}. Quote any cell that contains the "
                "separator."
            )
        if row != header:  # concatenated files repeat the header
            yield line_number, zip(column_names, row, strict=False)


def _find_table_start(rows: Rows, reader_options: ReaderOptions) -> tuple[int, bool]:
    """Return the index of the first of `rows` below any title, and whether it is a header."""
    option_columns = [
        reader_options.text_column,
        reader_options.style_column,
        reader_options.source_column,
    ]
    explicit_keys = {
        normalize_column_name(parse_alias(name)[1])
        for name in (*option_columns, *reader_options.rewrite_columns)
        if name
    }
    known_keys = KNOWN_COLUMN_NAMES | {name for name in explicit_keys if not name.isdigit()}
    nonempty_cells = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    median_width = median_high(map(len, nonempty_cells))
    wide_indices = [
        index
        for index, cells in enumerate(nonempty_cells[:_MAX_TITLE_ROWS])
        if len(cells) >= min(2, median_width)
    ] or [0]
    header_indices = [index for index in wide_indices if _is_header(rows[index], rows[index + 1 :])]

    def count_known_names(index: int) -> int:
        return sum(
            normalize_column_name(cell) in known_keys or get_stem_key(cell) in known_keys
            for cell in nonempty_cells[index]
        )

    def get_max_word_count(index: int) -> int:
        return max(len(cell.split()) for cell in nonempty_cells[index])

    def score_header(index: int) -> tuple[int, int, int]:
        return count_known_names(index), len(rows[index]), -get_max_word_count(index)

    # Among titles and short rows, a header with unknown names is the widest, with the fewest words.
    leading_indices = {
        *takewhile(header_indices.__contains__, wide_indices),
        *(index for index in wide_indices[:3] if get_max_word_count(index) == 1),
    }
    if candidates := [
        index
        for index in header_indices
        if count_known_names(index)
        or (index in leading_indices and len(rows[index]) >= median_width)
    ]:
        return max(candidates, key=score_header), True
    full_indices = [index for index in wide_indices if len(rows[index]) >= median_width]
    return (full_indices or wide_indices)[0], False


def _is_header(row: list[str], following_rows: Rows) -> bool:
    """Return whether `row` has no sentence, no number, and no label that recurs in its column."""
    for index, cell in enumerate(row):
        if not (text := cell.strip()):
            continue
        if len(text.split()) > 4 or text[-1] in ".!\u3002" or not any(map(str.isalpha, text)):
            return False
        if any(
            other_row[index : index + 1] == [cell] and other_row != row
            for other_row in following_rows
        ):
            return False
    return True
