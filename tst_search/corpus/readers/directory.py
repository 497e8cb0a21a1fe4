"""The reader of a directory with one file per style and split."""

from itertools import compress
from pathlib import Path

from tst_search.corpus.corpus import get_direction_suffix
from tst_search.corpus.readers.alignment import are_parallel
from tst_search.corpus.readers.builder import CorpusBuilder, LoadReport, ParallelRow
from tst_search.corpus.readers.columns import SPLIT_TABLES_ADVICE, find_text_column
from tst_search.corpus.readers.file_names import TABLE_EXTENSIONS, CorpusFile, get_extension
from tst_search.corpus.readers.layout import Layout
from tst_search.corpus.readers.lines import read_raw_sentences
from tst_search.corpus.readers.markup import normalize_texts
from tst_search.corpus.readers.options import COLUMN_FIELDS, ReaderOptions
from tst_search.corpus.readers.references import read_references
from tst_search.corpus.readers.table import read_table
from tst_search.errors import UserError


def read_directory(directory: Path, layout: Layout, reader_options: ReaderOptions) -> CorpusBuilder:
    """Read the files of `layout` in `directory` with `reader_options`, into a new builder.

    Raises:
        UserError: A file is empty or malformed, or a column option does not apply.
    """
    has_tables = any(
        get_extension(file.path) in TABLE_EXTENSIONS for file in layout.sentences.values()
    )
    advice = f". {SPLIT_TABLES_ADVICE.removesuffix('.')}" if has_tables else ""
    unused_fields = [name for name in COLUMN_FIELDS if not (has_tables and name == "text_column")]
    reader_options.reject_unused(unused_fields, f"{directory} has a file for each style{advice}")
    builder = CorpusBuilder(
        directory, layout.styles.values(), LoadReport(layout="a file for each style")
    )
    style_indices = {style: builder.styles.index(name) for style, name in layout.styles.items()}

    def read_split(split: str) -> list[list[str]]:
        columns = builder.lines[split]
        for style, index in style_indices.items():
            if file := layout.sentences.get((split, style)):
                columns[index] += _read_sentences(file, reader_options, builder.load_report)
                builder.file_names[split, index] = file.name
                builder.load_report.files[file.name] = f"{split}, {builder.styles[index]}"
        has_references = split == "test" and all(columns) and not layout.references
        if reader_options.parallel and (split == "train" or has_references):
            _drop_incomplete_rows(builder, split)
        for lines in columns:
            lines[:] = filter(None, lines)
        return columns

    # Read the small files first, so that their errors are reported immediately.
    test = read_split("test")
    read_references(builder, layout.references, style_indices, reader_options)
    read_split("dev")
    train = read_split("train")

    has_test_lines = [bool(lines) for index, lines in enumerate(test) if builder.is_scored(index)]
    builder.has_fixed_splits = layout.is_standard and all(has_test_lines)
    if (
        not builder.references
        and all(has_test_lines)
        and (rows := _find_parallel_rows(test, reader_options))
    ):
        _use_parallel_test_files(builder, rows, reader_options)
    if not (rows := _find_parallel_rows(train, reader_options)):
        return builder
    if any(test):
        for row in rows:
            builder.add_pairs(row, is_bidirectional=True)
    else:
        builder.load_report.layout = "parallel files, each line a rewrite of the others"
        builder.rows, builder.is_bidirectional, builder.lines["train"] = (
            rows,
            True,
            [[] for _ in train],
        )
    return builder


def _read_sentences(
    file: CorpusFile, reader_options: ReaderOptions, load_report: LoadReport
) -> list[str]:
    if get_extension(file.path) in TABLE_EXTENSIONS:
        table = read_table(file.path, reader_options, load_report.notes)
        column = find_text_column(table, reader_options, load_report.notes)
        load_report.columns[column] = "text"
        lines = table.pop_sentences(column, file.name, load_report)
    else:
        lines = read_raw_sentences(file.path, reader_options)
        normalize_texts(lines, file.name, reader_options, load_report)
    if not any(lines):
        raise UserError(f"{file.path} is empty: expected one sentence on each line.")
    return lines


def _drop_incomplete_rows(builder: CorpusBuilder, split: str) -> None:
    """Remove from the line-aligned files of `split` each line that is blank in any of them.

    Raises:
        UserError: The files have different line counts, apart from trailing blank lines.
    """
    columns = builder.lines[split]
    names = [builder.describe_location(split, style) for style in range(len(columns))]
    if len({len(lines) for lines in columns}) > 1:
        for lines in columns:
            while lines and not lines[-1]:
                lines.pop()
    if len({len(lines) for lines in columns}) > 1:
        counts = [f"{name} has {len(lines):,}" for name, lines in zip(names, columns, strict=True)]
        raise UserError(f"--parallel: expected equal line counts, but {' and '.join(counts)}.")
    is_complete = [all(row) for row in zip(*columns, strict=True)]
    for name, lines in zip(names, columns, strict=True):
        if split != "train":
            builder.held_out_lines.update(lines)
        dropped_count = sum(map(bool, lines)) - sum(is_complete)
        builder.load_report.record_dropped(dropped_count, name, "blank in a parallel file")
        lines[:] = compress(lines, is_complete)


def _find_parallel_rows(
    sentences: list[list[str]], reader_options: ReaderOptions
) -> list[ParallelRow]:
    """Return the styles' `sentences` as rows if they are parallel, or else an empty list."""
    if not (reader_options.parallel or are_parallel(sentences)):
        return []
    return [
        ParallelRow(0, first, tuple(enumerate(others, 1)))
        for first, *others in zip(*sentences, strict=True)
    ]


def _use_parallel_test_files(
    builder: CorpusBuilder, rows: list[ParallelRow], reader_options: ReaderOptions
) -> None:
    """Use the parallel test `rows` as references. With fixed splits, that needs `--parallel`."""
    file_names = [builder.describe_location("test", i) for i in range(len(builder.styles))]
    notice = f"{' and '.join(file_names)} are rewrites of one another, line for line"
    if builder.has_fixed_splits and not reader_options.parallel:
        reference_name = f"reference.{get_direction_suffix(builder.styles, 0, 1)}"
        builder.load_report.notes.append(
            f"{notice}. To score against {file_names[1]}, copy it to {reference_name}, or pass "
            "--parallel."
        )
        return
    builder.load_report.notes.append(f"{notice}, and so serve as references.")
    builder.is_bidirectional, builder.lines["test"] = True, [[] for _ in file_names]
    for row in rows:
        builder.add_row("test", row)
