"""Resolution of a `--data` value to a corpus and its load report."""

import logging
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.datasets.download import PUBLIC_CORPORA, prepare_corpus_directory
from tst_search.corpus.readers.builder import LoadReport
from tst_search.corpus.readers.direction import select_directions
from tst_search.corpus.readers.directory import read_directory
from tst_search.corpus.readers.file_names import CorpusFile, format_names, get_extension
from tst_search.corpus.readers.layout import find_layout
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.corpus.readers.table_corpus import read_tables
from tst_search.corpus.splits import build_corpus
from tst_search.errors import UserError

CorpusSource = str | os.PathLike[str] | Corpus
DATA_CHOICES = "a directory, a table, demo, yelp, yelp-full, amazon or imdb"

log = logging.getLogger(__name__)


def load_corpus(data: CorpusSource, **options: Any) -> Corpus:
    """Load a corpus, and log its generated splits, dropped lines and notices.

    Text is normalized, missing dev and test splits are generated, and training sentences that occur
    in dev, test or the references are dropped. A column is identified by its name or its 1-based
    number. A list may also be a comma-separated string.

    Args:
        data: The path of a directory or a table, `"demo"`, a public corpus that is downloaded on
            first use (`"yelp"`, `"yelp-full"`, `"amazon"` or `"imdb"`), or a `Corpus`.
        **options: The reader options below, which match the command line's flags.

    Keyword Args:
        text_column: The sentence column of a labeled table.
        style_column: The label column of a labeled table.
        source_column: The source column of a paired table. `NAME=COLUMN` also names its style.
        rewrite_columns: The rewrite columns of a paired table, each `COLUMN` or `NAME=COLUMN`.
        styles: The only styles to read. `NAME=LABEL` renames a style, and merges equal names.
        encoding: The encoding of every file. The default is UTF-8.
        sheet: The sheet to read in every Excel workbook.
        literal_values: Cell values that are neither missing values nor variants of another label.
        markup: `"keep"` (the default), or `"strip"` to remove tags and decode escapes.
        label_conflicts: `"keep"` (the default), or `"drop"` to remove the training sentences that
            occur in several styles.
        parallel: Whether the files of the styles are rewrites of one another, line for line. By
            default, that is inferred from their shared words.
        transfer_direction: `SOURCE:TARGET`, the only direction to train and score: `--direction`.
        split_seed: The seed of the generated splits. The default is 0.
        test_size: The number of test sentences per style. It also samples a provided test split.
            The default, 0, derives it from the corpus size.
        dev_size: The number of sentences per style in a generated dev split, with the same default.

    Returns:
        The corpus. Its `train`, `dev` and `test` hold a list of sentences for each of its `styles`.

    Raises:
        UserError: `data` is missing, unreadable, malformed, ambiguous or over a size limit; it has
            fewer than two styles or too few sentences; an option is unknown, invalid or does not
            apply; or the download fails.
    """
    reader_options = ReaderOptions.from_keywords(options)
    corpus, load_report = read_corpus(data, reader_options)
    for notice in load_report.get_notices(reader_options.split_seed):
        log.info("%s", notice)
    return corpus


def locate_data(data: str | os.PathLike[str], directory: Path) -> str:
    """Return `data` if it names a built-in corpus, or else its absolute path from `directory`.

    A subdirectory takes precedence over the public corpus of the same name.
    """
    if data == "demo" or (data in PUBLIC_CORPORA and not (directory / data).is_dir()):
        return str(data)
    return str((directory / Path(data).expanduser()).resolve())


def read_corpus(data: CorpusSource, reader_options: ReaderOptions) -> tuple[Corpus, LoadReport]:
    """Return the corpus that `data` names, read with `reader_options`, and its load report.

    Raises:
        UserError: As `load_corpus` does.
    """
    if isinstance(data, Corpus) or data == "demo":
        from tst_search.corpus.datasets.demo import generate_demo_corpus

        file_options = [
            option.name
            for option in fields(reader_options)
            if option.name not in ("split_seed", "transfer_direction")
        ]
        reader_options.reject_unused(file_options, "the corpus is not read from files")
        if isinstance(data, Corpus):
            return select_directions(data, reader_options), LoadReport(layout="in memory")
        corpus = select_directions(generate_demo_corpus(), reader_options)
        return corpus, LoadReport(layout="generated from a small grammar")
    if data == "":
        raise UserError(f"--data is empty: expected {DATA_CHOICES}.")
    path = Path(data).expanduser()
    if (name := locate_data(data, Path.cwd())) in PUBLIC_CORPORA:
        reader_options.reject_unused(["encoding"], f"the {name} corpus is UTF-8")
        path = prepare_corpus_directory(name)
    if not os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises for some names)
        raise UserError(f"The corpus {path} does not exist: expected {DATA_CHOICES}.")
    if path.is_file():
        _check_sheet_option([path], reader_options)
        builder = read_tables(
            path, [replace(CorpusFile.from_path(path, path.parent), split=None)], reader_options
        )
    elif path.is_dir():
        layout = find_layout(path, reader_options)
        files = [*layout.tables, *layout.sentences.values(), *layout.references]
        _check_sheet_option([file.path for file in files], reader_options)
        if layout.tables:
            builder = read_tables(path, layout.tables, reader_options)
        else:
            builder = read_directory(path, layout, reader_options)
        builder.load_report.unread_files = layout.unread_files
        builder.load_report.notes += layout.notes
    else:
        raise UserError(f"The corpus {path} is a pipe or a device: save it as a file first.")
    _add_markup_notice(builder.load_report, reader_options)
    corpus = select_directions(build_corpus(builder, reader_options), reader_options)
    return corpus, builder.load_report


def _check_sheet_option(paths: list[Path], reader_options: ReaderOptions) -> None:
    if not any(get_extension(path) == "xlsx" for path in paths):
        reader_options.reject_unused(["sheet"], "the corpus has no .xlsx file")


def _add_markup_notice(load_report: LoadReport, reader_options: ReaderOptions) -> None:
    if not (count := load_report.markup_counts.total()):
        return
    examples = ", ".join(map(repr, load_report.markup_examples))
    effect = (
        "It was removed (--markup strip)."
        if reader_options.markup == "strip"
        else "It is read as text. To remove tags and decode escapes, pass --markup strip."
    )
    load_report.notes.append(
        f"{format_names(load_report.markup_counts)}: {count:,} "
        f"{'line has' if count == 1 else 'lines have'} markup, such as {examples}. {effect}"
    )
