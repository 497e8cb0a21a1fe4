"""The reader of reference files, whose lines are a rewrite or `source<TAB>rewrite`."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import groupby, permutations, zip_longest

from tst_search.corpus.normalizer import normalize
from tst_search.corpus.readers.alignment import align
from tst_search.corpus.readers.builder import CorpusBuilder, LoadReport
from tst_search.corpus.readers.column_names import (
    REWRITE_COLUMN_NAMES,
    SOURCE_COLUMN_NAMES,
    TEXT_COLUMN_NAMES,
    get_stem_key,
    normalize_column_name,
)
from tst_search.corpus.readers.delimited import read_rows
from tst_search.corpus.readers.file_names import TABLE_EXTENSIONS, CorpusFile, get_extension
from tst_search.corpus.readers.layout import is_named_after_source
from tst_search.corpus.readers.lines import find_output_indices, read_raw_sentences
from tst_search.corpus.readers.markup import (
    normalize_corpus_text,
    normalize_texts,
    record_markup,
)
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.corpus.readers.table import MAX_COLUMNS, read_table
from tst_search.errors import CsvQuotingError, UserError

Cells = tuple[str, ...]  # the cells of one line; empty for a blank line
ReferenceColumn = list[tuple[str, ...]]  # for each test sentence, its rewrites in one file


def read_references(
    builder: CorpusBuilder,
    files: Sequence[CorpusFile],
    style_indices: dict[str, int],
    reader_options: ReaderOptions,
) -> None:
    """Read the reference `files` with `reader_options`, and add them to `builder`.

    `style_indices` maps each style, as the file names spell it, to its index.

    Raises:
        UserError: A file's direction is ambiguous, its lines are not aligned with the test
            sentences, or a test sentence has no reference.
    """
    columns: dict[tuple[int, int], list[tuple[CorpusFile, ReferenceColumn]]] = defaultdict(list)
    for file in files:
        lines = _read_reference_file(file, builder, reader_options)
        if file.split == "dev":
            builder.held_out_lines.update(cell for cells in lines for cell in cells)
        if file.split in ("train", "dev"):
            builder.load_report.files[file.name] = (
                f"references of {file.split}, which are not scored"
            )
            continue
        roles = []
        named_styles = [style_indices[word] for word in file.words]
        lines_by_target = _group_by_target(file, lines, style_indices, builder.load_report)
        for target, target_lines in lines_by_target.items():
            source, target = _infer_direction(builder, file, target_lines, named_styles, target)
            column = _extract_references(builder, file, target_lines, source)
            columns[source, target].append((file, column))
            roles.append(f"{builder.styles[source]} to {builder.styles[target]}")
        builder.load_report.files[file.name] = f"references, {' and '.join(roles)}"
    for pair, file_columns in columns.items():
        rows = [sum(row, ()) for row in zip(*(column for _, column in file_columns), strict=True)]
        if () in rows:
            raise UserError(
                f"{file_columns[0][0].path}, line {rows.index(()) + 1}: blank in every reference "
                "file, so that test sentence has no reference."
            )
        builder.references[pair] = rows


def _read_reference_file(
    file: CorpusFile, builder: CorpusBuilder, reader_options: ReaderOptions
) -> list[Cells]:
    """Return the cells of each line: one, or at least two in a file that includes the sources."""
    if get_extension(file.path) in TABLE_EXTENSIONS - {"csv", "tsv", "tab"}:
        return _read_structured_file(file, builder.load_report, reader_options)
    normalize_cell = partial(normalize_corpus_text, reader_options=reader_options)
    test_sentences = {line for lines in builder.lines["test"] for line in lines}
    for separator in "\t,;":
        try:
            records = list(read_rows(file.path, reader_options, separator, quoted=True))
        except CsvQuotingError:
            records = list(read_rows(file.path, reader_options, separator, quoted=False))
        rows = {
            line_number: [*map(normalize_cell, row)] for line_number, row in records if len(row) > 1
        }
        if 2 * len(rows) <= len(records) or not any(row[0] and row[1] for row in rows.values()):
            continue
        # Sentences contain commas too, so a separator must divide a source from its rewrite.
        sources, rewrites = ([row[index] for row in rows.values()] for index in (0, 1))
        match_count = sum(source in test_sentences for source in sources)
        has_sources = get_extension(file.path) == "csv" or 2 * match_count > len(records)
        if separator == "\t" or (has_sources and align(sources, rewrites).is_parallel):
            lines: list[Cells] = [()] * records[-1][0]
            for line_number, row in records:
                lines[line_number - 1] = tuple(
                    rows.get(line_number) or (normalize_cell(row[0]), "")
                )
            header_names = SOURCE_COLUMN_NAMES.union(map(normalize, builder.styles))
            first_index = records[0][0] - 1
            if lines[first_index][0] in header_names:
                lines[first_index] = ()
            record_markup(("\t".join(row) for _, row in records), file.name, builder.load_report)
            return lines
    texts = read_raw_sentences(file.path, reader_options)
    normalize_texts(texts, file.name, reader_options, builder.load_report)
    return [(text,) if text else () for text in texts]


def _read_structured_file(
    file: CorpusFile, load_report: LoadReport, reader_options: ReaderOptions
) -> list[Cells]:
    """Return the rows of a JSON, Parquet or Excel file, with a source column first."""
    table = read_table(file.path, reader_options, load_report.notes)
    column_names = list(table.column_names.values())
    if rewrites := [
        column_name
        for column_name in column_names
        if get_stem_key(column_name) in REWRITE_COLUMN_NAMES
    ]:
        sources = [
            column_name
            for column_name in column_names
            if normalize_column_name(column_name) in SOURCE_COLUMN_NAMES | TEXT_COLUMN_NAMES
        ]
        column_names = sources[:1] + rewrites
    columns = [
        table.pop_sentences(column_name, file.name, load_report) for column_name in column_names
    ]
    return [row if any(row) else () for row in zip(*columns, strict=True)]


def _is_paired(lines: list[Cells]) -> bool:
    return any(len(cells) > 1 for cells in lines)


def _group_by_target(
    file: CorpusFile, lines: list[Cells], style_indices: dict[str, int], load_report: LoadReport
) -> dict[int | None, list[Cells]]:
    """Group `lines` by the target style in a third column, or all under None if it has none.

    Each group has every line, with those of other targets blank, to preserve line numbers.
    """
    labels = {"".join(cells[2:]) for cells in lines if cells}
    styles = {normalize(style): i for style, i in style_indices.items()}
    if labels and labels <= styles.keys():
        return {
            styles[label]: [cells[:2] if "".join(cells[2:]) == label else () for cells in lines]
            for label in sorted(labels)
        }
    if max(map(len, lines), default=0) > MAX_COLUMNS:
        raise UserError(
            f"{file.path} has over {MAX_COLUMNS:,} columns: expected source<TAB>rewrite."
        )
    columns = list(zip_longest(*lines, fillvalue=""))
    retained_indices = [0, 1]
    for index, column in enumerate(columns[2:], 2):
        if align(columns[0], column).agreement > 0.1:
            retained_indices.append(index)
        elif any(column):
            load_report.notes.append(
                f"{file.name}: column {index + 1} contains no rewrites, and is not read."
            )
    return {
        None: [
            tuple(cells[index] for index in retained_indices if index < len(cells))
            for cells in lines
        ]
    }


def _infer_direction(
    builder: CorpusBuilder,
    file: CorpusFile,
    lines: list[Cells],
    named_styles: list[int],
    target: int | None,
) -> tuple[int, int]:
    """Return the (source, target) styles of `file`, from its name and then from its `lines`."""
    styles = range(len(builder.styles))
    pairs = [pair for pair in permutations(styles, 2) if target in (None, pair[1])]
    if len(named_styles) > 1:
        pairs = [pair for pair in pairs if [*pair] == named_styles]
    elif named_styles and (is_named_after_source(file) or target is not None):
        pairs = [pair for pair in pairs if pair[0] == named_styles[0]]
    else:
        # The name may give the source or the target. The text decides, then the naming convention.
        names_target = not file.path.name.lower().startswith("ref")
        pairs = [pair for pair in pairs if {*named_styles} <= {*pair}]
        match_scores = {
            (s, t): (
                *_score_source_match(lines, builder.lines["test"][s]),
                (t in named_styles) == names_target,
            )
            for s, t in pairs
        }
        pairs = [pair for pair in pairs if match_scores[pair] == max(match_scores.values())]
    if len(pairs) != 1:
        name = "reference0.S" if len(styles) == 2 else "reference0.S.T"
        cause = (
            "names one style as both source and target"
            if not pairs
            else "matches several directions"
        )
        raise UserError(
            f"{file.path} {cause}. Rename it to {name}, where test.S has the sentences that it "
            "rewrites" + (" and T is their target style." if len(styles) > 2 else ".")
        )
    return pairs[0]


def _score_source_match(lines: list[Cells], test_sentences: list[str]) -> tuple[bool, bool]:
    """Return whether `lines` are parallel to `test_sentences`, and whether their counts match."""
    texts = [cells[0] if cells else "" for cells in lines]
    if len(texts) != len(test_sentences):
        texts = list(filter(None, texts))
    has_equal_count = len(texts) == len(test_sentences)
    return has_equal_count and align(test_sentences, texts).is_parallel, has_equal_count


def _extract_references(
    builder: CorpusBuilder, file: CorpusFile, lines: list[Cells], source: int
) -> ReferenceColumn:
    """Return the rewrites in `lines` of each test sentence of `source`, checking their order."""
    test_sentences, is_paired = builder.lines["test"][source], _is_paired(lines)
    if is_paired and sum(map(bool, lines)) != len(test_sentences):
        lines = _merge_repeated_sources(lines)
    if not test_sentences:
        if not is_paired:
            raise UserError(
                f"{builder.path / f'test.{builder.styles[source]}'} is missing: "
                f"expected the sentences that {file.name} rewrites."
            )
        test_sentences += [cells[0] for cells in lines if cells]
        builder.file_names["test", source] = file.name
    source_name = builder.describe_location("test", source)
    line_indices = find_output_indices(lines, len(test_sentences), file.path, source_name)
    rows = [lines[i] for i in line_indices]
    if is_paired:
        test_set = set(test_sentences)
        first_count, second_count = (
            sum(
                cells[index : index + 1] == (line,)
                for line, cells in zip(test_sentences, rows, strict=True)
            )
            for index in (0, 1)
        )
        if second_count > max(first_count, len(test_sentences) // 2):
            raise UserError(
                f"{file.path}: the second column has the sentences of {source_name}. Swap the "
                "columns: expected source<TAB>rewrite."
            )
        for index, (sentence, cells) in enumerate(zip(test_sentences, rows, strict=True)):
            if cells and not _is_same_sentence(cells[0], sentence, test_set):
                raise UserError(
                    f"{file.path}, line {line_indices[index] + 1}: the text before the tab is not "
                    f"sentence {index + 1} of {source_name} ('{sentence[:80]}'). Expected "
                    "source<TAB>rewrite for each test sentence, in the same order."
                )
    column = [tuple(filter(None, cells[1:] if is_paired else cells)) for cells in rows]
    if mismatch := align(test_sentences, [row[0] if row else "" for row in column]).first_mismatch:
        raise UserError(
            f"{file.path}, line {line_indices[mismatch[0]] + 1}: the references are misaligned "
            f"from here. This one matches sentence {mismatch[1] + 1} of {source_name}, not "
            f"sentence {mismatch[0] + 1}. Put them in the same order as the test sentences."
        )
    return column


def _merge_repeated_sources(lines: list[Cells]) -> list[Cells]:
    """Merge consecutive `lines` with one source, padding with blanks to preserve line numbers."""
    merged: list[Cells] = []
    for source, group in groupby(lines, key=lambda cells: cells[:1]):
        rows = list(group)
        merged += [source + tuple(cell for cells in rows for cell in cells[1:])]
        merged += [()] * (len(rows) - 1)
    return merged


def _is_same_sentence(source: str, sentence: str, test_sentences: set[str]) -> bool:
    """Return whether `source` is `sentence`, allowing small differences such as `_num_` for 42."""
    if source in test_sentences:
        return source == sentence
    source_words, sentence_words = set(source.split()), set(sentence.split())
    return 2 * len(source_words & sentence_words) >= len(source_words | sentence_words)
