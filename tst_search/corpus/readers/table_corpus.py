"""The reader of labeled tables (text and style) and paired tables (source and rewrites)."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tst_search.corpus.readers.alignment import align
from tst_search.corpus.readers.builder import (
    CorpusBuilder,
    LoadReport,
    ParallelRow,
    get_target_styles,
)
from tst_search.corpus.readers.columns import ColumnRoles, infer_columns
from tst_search.corpus.readers.direction import parse_direction
from tst_search.corpus.readers.file_names import (
    SPLIT_ALIASES,
    CorpusFile,
    format_names,
    select_styles,
)
from tst_search.corpus.readers.labels import (
    get_label_key,
    map_labels_to_styles,
    warn_about_unlabeled_styles,
)
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.corpus.readers.table import InputTable, read_table
from tst_search.errors import UserError

_RowsBySplit = dict[str, dict[tuple[int, str], ParallelRow]]  # split -> (style, text) -> row


def read_tables(
    path: Path, files: Sequence[CorpusFile], reader_options: ReaderOptions
) -> CorpusBuilder:
    """Read the tables `files`, training tables first, into a new builder for the corpus at `path`.

    Raises:
        UserError: A table is malformed or misaligned, or its columns or styles are ambiguous even
            with `reader_options`.
    """
    notes: list[str] = []
    tables = [read_table(file.path, reader_options, notes) for file in files]
    columns = infer_columns(tables, reader_options)
    if not columns.rewrites:
        reader_options.reject_unused(
            ["parallel"], "the table has no rewrite column. Name one with --rewrite-columns"
        )
    load_report = _create_load_report(files, tables, columns)
    load_report.notes += notes
    splits_by_table = [
        _get_row_splits(file, table, columns) for file, table in zip(files, tables, strict=True)
    ]
    first_path = tables[0].path
    if columns.style:
        for file, table in zip(files, tables, strict=True):
            table.clear_error_values(columns.style)
            table.check_column(columns.style, file.name, load_report)
        styles_by_label = _map_table_labels(
            tables, splits_by_table, columns.style, reader_options, load_report
        )
        detected_styles = set(styles_by_label.values())
        if not reader_options.styles:
            warn_about_unlabeled_styles(detected_styles, load_report)
    else:
        detected_styles = {columns.source_style, *columns.rewrites.values()}
        styles_by_label = {style: style for style in detected_styles}
        if columns.alternative_source:
            load_report.notes.append(
                f"The column {columns.text} is the source because it comes first. To reverse the "
                f"direction, pass --source-column {shlex.quote(columns.alternative_source)}."
            )
    try:
        style_names = select_styles(detected_styles, reader_options, first_path)
    except UserError as error:  # the notes may explain why a style is absent
        raise UserError(" ".join([str(error), *load_report.notes])) from None
    builder = CorpusBuilder(path, style_names.values(), load_report)
    style_indices = {
        cell: builder.styles.index(style_names[style])
        for cell, style in styles_by_label.items()
        if style in style_names
    }
    for style, name in style_names.items():
        if name != style and not reader_options.styles:
            load_report.notes.append(
                f"The style '{style}' is called {name}, to be safe in file names."
            )
    if columns.style and columns.rewrites and len(builder.styles) > 2:
        raise UserError(
            f"{first_path}: with more than two styles, the target style of a rewrite column is "
            "ambiguous. Name two with --styles."
        )

    for row_index, label in enumerate(tables[0][columns.style] if columns.style else []):
        if label in style_indices and style_indices[label] not in builder.first_locations:
            builder.first_locations[style_indices[label]] = tables[0].describe_location(row_index)

    paired_rows: _RowsBySplit = {split: {} for split in builder.lines}
    for file, table, row_splits in zip(files, tables, splits_by_table, strict=True):
        rows = _iter_rows(
            file.name,
            table,
            row_splits,
            columns,
            style_indices,
            load_report,
            is_parallel=reader_options.parallel,
        )
        for split, row in rows:
            if not columns.rewrites:
                builder.lines[split][row.style].append(row.text)
            else:
                _merge_row(paired_rows[split], row)
    if direction := parse_direction(reader_options, builder.styles):
        _reorient_rows(paired_rows, direction)
    _add_paired_rows(builder, paired_rows)
    return builder


def _merge_row(rows: dict[tuple[int, str], ParallelRow], row: ParallelRow) -> None:
    """Add `row` to `rows`, or its new rewrites to the row that has the same source."""
    if (first_row := rows.setdefault(row[:2], row)) is not row:
        new_rewrites = tuple(pair for pair in row.rewrites if pair not in first_row.rewrites)
        rows[row[:2]] = first_row._replace(rewrites=first_row.rewrites + new_rewrites)


def _reorient_rows(paired_rows: _RowsBySplit, direction: tuple[int, int]) -> None:
    """If no row has the source style of `direction`, make the rewrites in that style sources."""
    source = direction[0]
    if any(style == source for rows in paired_rows.values() for style, _ in rows):
        return
    for split, rows in paired_rows.items():
        paired_rows[split] = {}
        for row in rows.values():
            other_texts = ((row.style, row.text), *(r for r in row.rewrites if r[0] != source))
            # Only the first: a second source would put the row's rewrites in two splits.
            if texts := [text for style, text in row.rewrites if style == source]:
                _merge_row(paired_rows[split], ParallelRow(source, texts[0], other_texts))


def _add_paired_rows(builder: CorpusBuilder, paired_rows: _RowsBySplit) -> None:
    """Add `paired_rows` to `builder`, except test rows that lack a rewrite in a target style."""
    builder.rows = list(paired_rows["train"].values())
    for row in paired_rows["dev"].values():
        builder.add_row("dev", row)
    targets = get_target_styles(paired_rows["test"].values())
    for row in paired_rows["test"].values():
        if row.targets == targets[row.style]:
            builder.add_row("test", row)
        else:
            location = builder.describe_location("test", row.style)
            builder.load_report.record_dropped(1, location, "with no rewrite")
            builder.held_out_lines.update(row.texts)


def _create_load_report(
    files: Sequence[CorpusFile], tables: Sequence[InputTable], columns: ColumnRoles
) -> LoadReport:
    layout = "with their styles" if columns.style else "beside their rewrites"
    load_report = LoadReport(layout=f"a table of sentences {layout}")
    for file, table in zip(files, tables, strict=True):
        if columns.text not in table:
            raise UserError(
                f"{table.path} has no column '{columns.text}', only "
                f"{format_names(table.column_names.values())}. Use the same column names in every "
                "table."
            )
        load_report.files[file.name] = (
            f"{file.split or 'table'}, {len(table):,} rows from {table.describe_cell(0)}"
        )
    roles = {columns.text: "text" if columns.style else "source", columns.style: "style"}
    roles |= {
        column_name: f"rewrites ({target_style or 'the other style'})"
        for column_name, target_style in columns.rewrites.items()
    }
    roles[columns.split] = "split"
    names_by_key = {
        key: column_name
        for table in reversed(tables)
        for key, column_name in table.column_names.items()
    }
    load_report.columns = {
        column_name: roles.get(column_name, "not read") for column_name in names_by_key.values()
    }
    return load_report


def _get_row_splits(file: CorpusFile, table: InputTable, columns: ColumnRoles) -> list[str]:
    """Return the split of each row: that of `file`, or else the value in its split column."""
    if file.split in ("dev", "test") or not columns.split:
        return [file.split or "train"] * len(table)
    split_by_cell = {
        cell: SPLIT_ALIASES.get(str(get_label_key(cell)) or "train")
        for cell in set(table[columns.split])
    }
    row_splits = []
    for row, cell in enumerate(table[columns.split]):
        if not (split := split_by_cell[cell]):
            raise UserError(
                f"{table.describe_location(row)}: '{cell}' in the column {columns.split} is not a "
                "split name. Expected train, dev or test."
            )
        row_splits.append(split)
    return row_splits


def _map_table_labels(
    tables: Sequence[InputTable],
    splits_by_table: Sequence[list[str]],
    column_name: str,
    reader_options: ReaderOptions,
    load_report: LoadReport,
) -> dict[str, str]:
    """Map each label that matches a training row's to its style: `1.0` to `1`, for example."""
    train_counts = Counter(
        cell
        for table, row_splits in zip(tables, splits_by_table, strict=True)
        for cell, split in zip(table[column_name], row_splits, strict=True)
        if cell and split == "train"
    )
    labels = {label for table in tables for label in set(table[column_name]) if label}
    return map_labels_to_styles(train_counts, labels, reader_options, load_report)


def _iter_rows(
    file_name: str,
    table: InputTable,
    row_splits: list[str],
    columns: ColumnRoles,
    style_indices: dict[str, int],
    load_report: LoadReport,
    *,
    is_parallel: bool,
) -> Iterator[tuple[str, ParallelRow]]:
    """Yield the split and the row for each row that has a sentence and a selected style.

    With `is_parallel`, the alignment of the rewrite columns is not checked.
    """
    labels = table[columns.style] if columns.style else [columns.source_style] * len(table)
    texts = table.pop_sentences(columns.text, file_name, load_report)
    rewrites = []
    for column_name, target in columns.rewrites.items():
        if not target or target in style_indices:
            lines = table.pop_sentences(column_name, file_name, load_report)
            rewrites.append((style_indices.get(target), lines))
            if not is_parallel and (mismatch := align(texts, lines).first_mismatch):
                raise UserError(
                    f"{table.describe_location(mismatch[0])}: the column {column_name} is "
                    "misaligned from here. This cell matches the source in "
                    f"{table.describe_cell(mismatch[1])}. Put each rewrite in the row of its "
                    "source or, if the columns are unpaired, save each as a file."
                )
    for row_index, (text, label, split) in enumerate(zip(texts, labels, row_splits, strict=True)):
        if not text or not label:
            reason = "with no style" if text else "with no sentence"
            load_report.record_dropped(1, file_name, reason)
        elif (style := style_indices.get(label)) is None:
            load_report.record_dropped(1, file_name, "of a style that is not trained on")
        else:
            row_rewrites = [
                (1 - style if target is None else target, lines[row_index])
                for target, lines in rewrites
                if lines[row_index]
            ]
            yield split, ParallelRow(style, text, tuple(row_rewrites))
