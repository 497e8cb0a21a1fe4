"""Inference of the columns that hold a table's text, styles and rewrites."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from tst_search.corpus.normalizer import normalize
from tst_search.corpus.readers.alignment import align
from tst_search.corpus.readers.column_names import (
    REWRITE_COLUMN_NAMES,
    SOURCE_COLUMN_NAMES,
    SPLIT_COLUMN_NAMES,
    STYLE_COLUMN_NAMES,
    TEXT_COLUMN_NAMES,
    get_column_stem,
    get_stem_key,
    is_rewrite_column_name,
    normalize_column_name,
)
from tst_search.corpus.readers.file_names import (
    MAX_STYLES,
    SPLIT_ALIASES,
    format_names,
    get_natural_sort_key,
    parse_alias,
)
from tst_search.corpus.readers.options import ReaderOptions, format_flag
from tst_search.corpus.readers.table import InputTable
from tst_search.errors import UserError, format_suggestion

_SAMPLE_CELL_COUNT = 300  # cells used to profile a column
_MAX_LABEL_WORDS = 5  # maximum mean length of the values in an inferred style column
SPLIT_TABLES_ADVICE = (
    "If the columns hold the styles or the rewrites, set --data to one table, or put train, dev "
    "or test in the tables' file names."
)


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """Column names by role. The style of `text` is in the column `style`, or is `source_style`."""

    text: str
    style: str | None = None
    source_style: str = ""
    rewrites: dict[str, str]  # column -> target style; "" means the opposite of a binary label
    split: str | None
    alternative_source: str | None = None  # would be `text` if the columns were in another order


def infer_columns(tables: Sequence[InputTable], reader_options: ReaderOptions) -> ColumnRoles:
    """Infer the column roles of `tables` from `reader_options`, then column names, then cells.

    Raises:
        UserError: The roles are ambiguous, or an option names a missing or already used column.
    """
    profiler = _ColumnProfiler(tables)
    text_option = "source_column" if reader_options.source_column else "text_column"
    source_alias, text_column = profiler.find_option_column(reader_options, text_option)
    _, style_column = profiler.find_option_column(reader_options, "style_column")
    rewrite_aliases: dict[str, str | None] = {}
    for entry in reader_options.rewrite_columns:
        alias, columns = profiler.resolve_column(entry, "rewrite_columns")
        rewrite_aliases |= dict.fromkeys(columns, alias)
    explicit_columns = [name for name in (text_column, style_column, *rewrite_aliases) if name]
    if len(set(explicit_columns)) < len(explicit_columns):
        raise UserError(f"{profiler.path}: the column flags assign two roles to one column.")
    free_columns = [name for name in profiler.sentence_columns if name not in explicit_columns]
    if not (style_column or reader_options.source_column or rewrite_aliases):
        allow_guess = bool(text_column) or len(free_columns) == 1
        style_column = profiler.find_style_column(allow_guess=allow_guess, text_column=text_column)

    if style_column:
        text_column = text_column or profiler.select_text_column(free_columns)
        rewrite_columns = profiler.find_reference_columns(text_column, style_column, free_columns)
        # In `source, target, style`, the style may be that of either sentence.
        is_source = normalize_column_name(text_column) in SOURCE_COLUMN_NAMES
        if rewrite_columns and is_source and not explicit_columns:
            raise profiler.make_ambiguity_error()
        return ColumnRoles(
            text=text_column,
            style=style_column,
            rewrites=dict.fromkeys(rewrite_aliases or rewrite_columns, ""),
            split=profiler.split_column,
        )

    # Without a header, `2, title, review` is as likely as a sentence, its rewrite and a label.
    is_headerless = all(map(str.isdigit, profiler.column_names))
    is_ambiguous = is_headerless and not explicit_columns and profiler.categorical_columns
    if is_ambiguous or (reader_options.text_column and not rewrite_aliases):
        raise profiler.make_ambiguity_error()
    source_columns = [text_column] if text_column else profiler.find_source_columns(free_columns)
    rewrite_aliases = rewrite_aliases or dict.fromkeys(
        profiler.find_rewrite_columns(source_columns[0], free_columns)
    )
    return _make_paired_roles(source_columns, source_alias, rewrite_aliases, profiler.split_column)


def find_text_column(table: InputTable, reader_options: ReaderOptions, notes: list[str]) -> str:
    """Return the name of the sentence column of a `table` whose file name gives its style.

    A notice is appended to `notes` for each style column, since it is ignored.

    Raises:
        UserError: `reader_options.text_column` is missing from the table, or is unset and the
            table does not have exactly one candidate.
    """
    profiler = _ColumnProfiler([table])
    if len(profiler.column_names) == 1 and not reader_options.text_column:
        return profiler.column_names[0]
    for name in _filter_by_name(profiler.column_names, STYLE_COLUMN_NAMES):
        if name in profiler.categorical_columns:
            notes.append(
                f"{table.path.name}: the file name is the style, and the column {name} is not "
                f"read. {SPLIT_TABLES_ADVICE}"
            )
    if explicit_column := profiler.find_option_column(reader_options, "text_column")[1]:
        return explicit_column
    sentence_columns = profiler.sentence_columns
    candidates = _filter_by_name(sentence_columns, TEXT_COLUMN_NAMES) or sentence_columns
    if len(candidates) != 1:
        raise UserError(
            f"{table.path} is read as one style, named by the file. Set --text-column to one of "
            f"{format_names(profiler.column_names, 20)}. {SPLIT_TABLES_ADVICE}"
        )
    return candidates[0]


def _make_paired_roles(
    source_columns: list[str],
    source_alias: str | None,
    rewrite_aliases: dict[str, str | None],
    split_column: str | None,
) -> ColumnRoles:
    """Return the roles of a paired table whose source is the first of `source_columns`."""
    source_column = source_columns[0]
    styles = _infer_rewrite_styles(rewrite_aliases)
    style_keys = set(map(normalize_column_name, styles.values()))
    # If the source and a rewrite share a stem, their full column names are the style names.
    shares_stem = get_stem_key(source_column) in style_keys
    source_style = source_alias or (
        source_column if shares_stem else get_column_stem(source_column)
    )
    source_key = normalize_column_name(source_style)
    alternatives = [name for name in source_columns[1:] if name in rewrite_aliases]
    is_named_source = normalize_column_name(source_column) in SOURCE_COLUMN_NAMES
    return ColumnRoles(
        text=source_column,
        source_style=source_style,
        rewrites={
            name: name if normalize_column_name(style) == source_key else style
            for name, style in styles.items()
        },
        split=split_column,
        alternative_source=alternatives[0] if alternatives and not is_named_source else None,
    )


def _infer_rewrite_styles(aliases: dict[str, str | None]) -> dict[str, str]:
    """Map each rewrite column to its style: `neutral` for `neutral1`, `neutral2` and `ref1`."""
    styles = {name: alias or get_column_stem(name) for name, alias in aliases.items()}
    styles_by_key = {normalize_column_name(style): style for style in reversed(styles.values())}
    named_styles = [
        style
        for key, style in styles_by_key.items()
        if key not in REWRITE_COLUMN_NAMES and not key.isdigit()
    ]
    if len(named_styles) > 1:
        return {name: styles_by_key[normalize_column_name(style)] for name, style in styles.items()}
    return dict.fromkeys(styles, (named_styles or [*styles.values()])[0])


def _filter_by_name(columns: Iterable[str], keys: set[str]) -> list[str]:
    """Return the `columns` whose normalized names are in `keys`."""
    return [name for name in columns if normalize_column_name(name) in keys]


class _ColumnProfiler:
    """Statistics of the columns of a corpus's tables. The first table holds training rows."""

    def __init__(self, tables: Sequence[InputTable]) -> None:
        self._tables, self.path = tables, tables[0].path
        self._names_by_key: dict[str, str] = {}
        for table in tables:
            for key, name in table.column_names.items():
                self._names_by_key.setdefault(key, name)
        self.column_names = list(self._names_by_key.values())

    def find_option_column(
        self, reader_options: ReaderOptions, option_name: str
    ) -> tuple[str | None, str | None]:
        """Return the style alias and the column that `option_name` sets, each None if unset."""
        if not (entry := getattr(reader_options, option_name)):
            return None, None
        alias, columns = self.resolve_column(entry, option_name)
        return alias, columns[0]

    def resolve_column(self, entry: str, option_name: str) -> tuple[str | None, list[str]]:
        """Return the alias and the columns of an `[ALIAS=]COLUMN` entry: several for a JSON list.

        Raises:
            UserError: No column has that name or number. The message names `option_name`.
        """
        is_column_name = normalize_column_name(entry) in self._names_by_key
        alias, column = (None, entry) if is_column_name else parse_alias(entry)
        column_key = normalize_column_name(column)
        if column_name := self._names_by_key.get(column_key):
            return alias, [column_name]
        if nested_columns := [
            name for key, name in self._names_by_key.items() if key.startswith(f"{column_key}.")
        ]:
            return alias, nested_columns
        if column.isdecimal() and 0 < int(column) <= len(self.column_names):
            return alias, [self.column_names[int(column) - 1]]
        raise UserError(
            f"{format_flag(option_name)}: {self.path} has no column '{column}'. "
            + format_suggestion(column, self.column_names)
        )

    @cached_property
    def sentence_columns(self) -> list[str]:
        """The columns with varied cells of several words, or long runs of an unspaced script."""
        return [name for name in self.column_names if self._has_sentences(name)]

    @cached_property
    def categorical_columns(self) -> list[str]:
        """The other columns that have few enough distinct values to be styles."""
        max_count = min(MAX_STYLES, len(self._tables[0]) // 2)
        return [
            name
            for name in self.column_names
            if name not in self.sentence_columns and 1 < len(self._get_values(name)) <= max_count
        ]

    @cached_property
    def split_column(self) -> str | None:
        """The first column that is named like a split column and holds a split name."""
        for name in _filter_by_name(self.column_names, SPLIT_COLUMN_NAMES):
            if self._get_values(name) & SPLIT_ALIASES.keys():
                return name
        return None

    def find_style_column(self, *, allow_guess: bool, text_column: str | None) -> str | None:
        """Return the column with a conventional style name or, if `allow_guess`, with labels.

        Raises:
            UserError: Several candidates other than `text_column` partition the rows differently.
        """
        excluded = (*self.sentence_columns, self.split_column, text_column)
        columns = [name for name in self.column_names if name not in excluded]
        nonempty = list(filter(self._get_values, _filter_by_name(columns, STYLE_COLUMN_NAMES)))
        candidates = _filter_by_name(nonempty, {"style"}) or nonempty
        if allow_guess:
            candidates = candidates or list(filter(self._has_labels, columns))
        else:
            candidates = [name for name in candidates if len(self._get_values(name)) > 1]
        if not candidates:
            return None
        # Exports often have each label twice, as a number and as a word. The word is preferred.
        label_columns = [self._tables[0][name] for name in candidates]
        combination_count = len(set(zip(*label_columns, strict=True)))
        if any(len(set(labels)) != combination_count for labels in label_columns):
            raise UserError(
                f"{self.path}: the style may be in any of the columns {format_names(candidates)}. "
                "Name one with --style-column."
            )
        return max(
            candidates, key=lambda name: any(map(str.isalpha, "".join(self._get_values(name))))
        )

    def select_text_column(self, columns: list[str]) -> str:
        """Return the only one of `columns` that can be the text, or raise `UserError`."""
        columns = [
            name for name in columns if get_stem_key(name) not in REWRITE_COLUMN_NAMES
        ] or columns
        candidates = _filter_by_name(columns, TEXT_COLUMN_NAMES | SOURCE_COLUMN_NAMES) or columns
        if len(candidates) != 1:
            raise self.make_ambiguity_error()
        return candidates[0]

    def find_reference_columns(
        self, text_column: str, style_column: str, free_columns: list[str]
    ) -> list[str]:
        """Return the columns that are named as rewrites of `text_column` in a labeled table.

        There are none unless `style_column` has two values and `free_columns` includes one.
        """
        columns = self._filter_by_stem(REWRITE_COLUMN_NAMES, excluded_column=text_column)
        is_binary = len(self._get_values(style_column)) == 2
        return columns if is_binary and set(columns) & set(free_columns) else []

    def find_source_columns(self, columns: list[str]) -> list[str]:
        """Return the `columns` that are named as sources, then those not in a numbered series.

        Raises:
            UserError: There is no such column.
        """
        stems = list(map(get_stem_key, self.column_names))
        unique_stems = {stem for stem in stems if stems.count(stem) == 1} - REWRITE_COLUMN_NAMES
        candidates = _filter_by_name(columns, SOURCE_COLUMN_NAMES)
        candidates += [name for name in columns if get_stem_key(name) in unique_stems]
        if not candidates:
            raise self.make_ambiguity_error()
        return candidates

    def find_rewrite_columns(self, source_column: str, columns: list[str]) -> list[str]:
        """Return the `columns` that rewrite `source_column`, with the rest of their series.

        Raises:
            UserError: There is no such column.
        """
        stems = {
            get_stem_key(name)
            for name in columns
            if name != source_column and self._is_rewrite_of(source_column, name)
        }
        if not (candidates := self._filter_by_stem(stems, excluded_column=source_column)):
            raise self.make_ambiguity_error()
        return sorted(candidates, key=get_natural_sort_key)

    def make_ambiguity_error(self) -> UserError:
        """Return the error that asks for the column flags."""
        if len(self.column_names) == 1:
            return UserError(
                f"{self.path} has one column, and so no styles. Expected a table with a style "
                "column or a column of rewrites, or a directory with a file for each style."
            )
        display_names = [
            name if any(self._tables[0][name]) else f"{name} (empty)" for name in self.column_names
        ]
        return UserError(
            f"{self.path}: cannot infer the roles of the columns "
            f"{format_names(display_names, 20)}. Pass --text-column and --style-column or, for a "
            "paired table, --source-column and --rewrite-columns."
        )

    def _get_values(self, column_name: str) -> set[str]:
        """Return the distinct case-folded cells in the training table, which has every style."""
        return {value.casefold() for value in set(self._tables[0][column_name]) if value}

    def _filter_by_stem(self, stem_keys: set[str], *, excluded_column: str) -> list[str]:
        return [
            name
            for name in self.column_names
            if name != excluded_column and get_stem_key(name) in stem_keys
        ]

    def _has_sentences(self, column_name: str) -> bool:
        cells = [cell for table in self._tables for cell in table[column_name] if cell]
        sample = cells[:: len(cells) // _SAMPLE_CELL_COUNT + 1]
        word_count = sum(map(_count_words, sample))
        max_label_count = 1 if is_rewrite_column_name(column_name) else min(10, len(sample) // 2)
        min_mean_words = 1 if normalize_column_name(column_name) in TEXT_COLUMN_NAMES else 2.5
        return len(set(sample)) > max_label_count and word_count >= min_mean_words * len(sample)

    def _has_labels(self, column_name: str) -> bool:
        """Return whether the column is categorical, and its values are not repeated sentences."""
        if column_name not in self.categorical_columns:
            return False
        values = self._get_values(column_name)
        return sum(len(value.split()) for value in values) <= _MAX_LABEL_WORDS * len(values)

    def _is_rewrite_of(self, source_column: str, column_name: str) -> bool:
        """Return whether `column_name` holds rewrites of `source_column`, even misaligned ones."""
        if get_stem_key(column_name) in REWRITE_COLUMN_NAMES or is_rewrite_column_name(column_name):
            return True
        sources, rewrites = [], []
        for table in self._tables:
            pairs = filter(all, zip(table[source_column], table[column_name], strict=True))
            for source, rewrite in islice(pairs, _SAMPLE_CELL_COUNT):
                sources.append(normalize(source))
                rewrites.append(normalize(rewrite))
        alignment = align(sources, rewrites)
        return alignment.is_parallel or bool(alignment.first_mismatch)


def _count_words(cell: str) -> float:
    """Estimate the words in `cell`: 1 for a path or identifier, by length for scripts like Thai."""
    if cell.isascii() and " " not in cell:
        return 1
    word_count = sum(token[0].isalpha() for token in normalize(cell[:200]).split())
    return word_count if cell.isascii() else max(word_count, len(cell) / 6)
