"""Detection of a directory's corpus files from their names."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from tst_search.corpus.readers.compression import remove_compression_suffix
from tst_search.corpus.readers.file_names import (
    BINARY_EXTENSIONS,
    IGNORED_EXTENSIONS,
    KNOWN_EXTENSIONS,
    TABLE_EXTENSIONS,
    CorpusFile,
    format_names,
    get_extension,
    get_natural_sort_key,
    parse_alias,
    select_styles,
    separate_split_names,
)
from tst_search.corpus.readers.lines import check_readable
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import UserError

_EXPECTED_LAYOUT = (
    "expected a file for each of two or more styles, such as train.0 and train.1 or formal.txt "
    "and informal.txt, or a CSV, TSV, JSON, Parquet or Excel table"
)
_STANDARD_NAME = re.compile(r"(train|dev|test)\.([^./]+)", re.IGNORECASE)
_STANDARD_REFERENCE_NAME = re.compile(r"reference\d*\.([^/]+)", re.IGNORECASE)
_METADATA_FILE = re.compile(
    r"((.*\W)?read_?me(\W.*)?|licen[cs]e|copying|citation|changelog|makefile|requirements|notes?|vocab\w*"
    r"|metadata|dataset_(infos?|dict)|state|thumbs|desktop)(\.(txt|json|csv|rst|cff|db|ini))?",
    re.IGNORECASE,
)
_SHARD = re.compile(r"\d+-of-\d+.*|0\d{3,}|part-?\d+")


@dataclass(kw_only=True)
class Layout:
    """The files of a corpus: either `tables`, whose rows give their styles, or a file per style."""

    unread_files: list[str]
    notes: list[str] = field(default_factory=list)
    tables: list[CorpusFile] = field(default_factory=list)
    styles: dict[str, str] = field(default_factory=dict)  # spelling in file names -> name
    sentences: dict[tuple[str, str], CorpusFile] = field(default_factory=dict)  # by (split, style)
    references: list[CorpusFile] = field(default_factory=list)  # their `words` are only styles

    @property
    def is_standard(self) -> bool:
        """Whether the training and test sentences are in files named `train.S` and `test.S`."""
        files = [file for (split, _), file in self.sentences.items() if split != "dev"]
        return all(
            _match_standard_name(file) and get_extension(file.path) not in KNOWN_EXTENSIONS
            for file in files
        )


def is_named_after_source(file: CorpusFile) -> bool:
    """Return whether `file` is named `reference0.S`, where S is the source style.

    In a name such as `S.ref0`, S is often the target style.
    """
    return bool(_STANDARD_REFERENCE_NAME.fullmatch(remove_compression_suffix(file.path.name)))


def _match_standard_name(file: CorpusFile) -> re.Match[str] | None:
    return _STANDARD_NAME.fullmatch(file.uncompressed_name)


def find_layout(directory: Path, reader_options: ReaderOptions) -> Layout:
    """Assign the files of `directory` to styles and splits, for `reader_options.styles`.

    Raises:
        UserError: There is no training file, or the file names are ambiguous or inconsistent.
    """
    all_files = _list_files(directory)
    files = [
        file
        for file in all_files
        if get_extension(file.path) not in BINARY_EXTENSIONS | IGNORED_EXTENSIONS
        and not file.name.endswith("~")
        and not file.path.name.startswith("~$")  # Excel's lock file
        and not _METADATA_FILE.fullmatch(Path(file.uncompressed_name).name)
    ]
    layout = Layout(unread_files=[])
    files = _filter_redundant_files(files, layout.notes)
    if training_files := _find_standard_training_files(files, directory):
        files = [file for file in files if file not in training_files.values()]
    else:
        candidates = _find_training_files(files, all_files, directory)
        if not (training_files := _map_files_to_styles(candidates, reader_options)):
            layout.tables = _select_tables(candidates, files, directory)
    if training_files:
        layout.styles = select_styles(training_files, reader_options, directory)
        _assign_files(layout, training_files, files)
    used_files = [*layout.tables, *layout.sentences.values(), *layout.references]
    used_paths = {file.path for file in used_files}
    layout.unread_files = [file.name for file in all_files if file.path not in used_paths]
    return layout


def _list_files(directory: Path) -> list[CorpusFile]:
    """Return the files in `directory` and its immediate subdirectories, in natural order."""
    with check_readable(directory):
        entries = [path for path in directory.iterdir() if not path.name.startswith((".", "__"))]
    paths = [
        path for entry in entries for path in (entry.glob("[!.]*") if entry.is_dir() else [entry])
    ]
    files = [CorpusFile.from_path(path, directory) for path in paths if not path.is_dir()]
    if not any(file.split == "train" for file in files):
        replacements = separate_split_names(file.name for file in files)
        files = [CorpusFile.from_path(file.path, directory, replacements) for file in files]
    return sorted(files, key=lambda file: get_natural_sort_key(file.name))


def _filter_redundant_files(files: list[CorpusFile], notes: list[str]) -> list[CorpusFile]:
    """Return `files` without the compressed files and workbooks that others make redundant.

    These are often the originals that the corpus was extracted or exported from.
    """

    def get_stem(file: CorpusFile) -> str:
        name = file.uncompressed_name
        return name.rpartition(".")[0] if get_extension(file.path) in KNOWN_EXTENSIONS else name

    uncompressed_files = [
        file
        for file in files
        if file.name == file.uncompressed_name and get_extension(file.path) != "xlsx"
    ]
    stems = set(map(get_stem, uncompressed_files))
    compressed_files = [file for file in files if get_stem(file) not in stems]
    skipped_files = []
    for split in ("train", None):
        group = [
            file for file in uncompressed_files if file.split == split and not file.is_reference
        ]
        if len(group) > 1 or any(get_extension(file.path) in TABLE_EXTENSIONS for file in group):
            skipped_files += [
                file for file in compressed_files if file.split == split and not file.is_reference
            ]
    if skipped_files:
        notes.append(
            "Not read, since there is other training text: "
            f"{format_names(file.name for file in skipped_files)}. To read such a file too, "
            "decompress it or save it as CSV."
        )
    retained_files = {*uncompressed_files, *compressed_files}.difference(skipped_files)
    return [file for file in files if file in retained_files]


def _find_standard_training_files(
    files: list[CorpusFile], directory: Path
) -> dict[str, CorpusFile]:
    """Return the `train.S` files by style. If there are any, they alone determine the styles."""
    training_files: dict[str, CorpusFile] = {}
    held_out_styles = []
    for file in files:
        if (match := _match_standard_name(file)) and get_extension(
            file.path
        ) not in KNOWN_EXTENSIONS:
            if match[1].lower() == "train":
                _add_unique_file(training_files, match[2].lower(), replace(file, words=(match[2],)))
            elif not file.is_reference:
                held_out_styles.append(match[2])
    for style in held_out_styles:
        if training_files and style.lower() not in training_files:
            raise UserError(f"{directory / f'train.{style}'} is missing: every style needs one.")
    return {file.words[0]: file for file in training_files.values()}


def _find_training_files(
    files: list[CorpusFile], all_files: list[CorpusFile], directory: Path
) -> list[CorpusFile]:
    """Return the training `files`, or else those without a split: tables or text, not both."""
    files = [file for file in files if not file.is_reference]
    for split in ("train", None):
        candidates = [file for file in files if file.split == split]
        if split is None:
            candidates = [file for file in candidates if "/" not in file.name] or candidates
        if candidates:
            tables = [file for file in candidates if get_extension(file.path) in TABLE_EXTENSIONS]
            groups = tables, [file for file in candidates if file not in tables]
            return max(groups, key=lambda group: (sum(map(_get_file_size, group)), len(group)))
    listing = f" among {format_names(file.name for file in all_files)}" if all_files else ""
    has_binary_files = any(get_extension(file.path) in BINARY_EXTENSIONS for file in all_files)
    advice = " Unpack archives, and save spreadsheets as CSV or .xlsx." if has_binary_files else ""
    raise UserError(f"{directory} contains no training text{listing}: {_EXPECTED_LAYOUT}.{advice}")


def _get_file_size(file: CorpusFile) -> int:
    with check_readable(file.path):
        return file.path.stat().st_size


def _map_files_to_styles(
    files: list[CorpusFile], reader_options: ReaderOptions
) -> dict[str, CorpusFile]:
    """Key `files` by the one word in which their names differ. The result is empty for tables."""
    requested_styles = {parse_alias(entry)[1].lower() for entry in reader_options.styles}
    files = [file for file in files if requested_styles & _get_name_words(file)] or files
    if len(files) == 1 or all(any(map(_SHARD.fullmatch, file.words)) for file in files):
        return {}
    common_words = set.intersection(*map(_get_name_words, files))
    distinct_words = [
        [word for word in file.words if word.lower() not in common_words] for file in files
    ]
    if any(len(words) != 1 for words in distinct_words):
        raise UserError(
            f"The names of {format_names(file.name for file in files)} do not identify the styles: "
            "they must differ in one word. Set --data to one table, or a directory of one corpus."
        )
    files_by_style: dict[str, CorpusFile] = {}
    for (word,), file in zip(distinct_words, files, strict=True):
        _add_unique_file(files_by_style, word.lower(), file)
    return {word: file for (word,), file in zip(distinct_words, files, strict=True)}


def _select_tables(
    training_files: list[CorpusFile], files: list[CorpusFile], directory: Path
) -> list[CorpusFile]:
    """Return `training_files` with the dev and test tables, preferring those of the same format."""
    extension = get_extension(training_files[0].path)
    if extension not in TABLE_EXTENSIONS | {"txt"}:
        raise UserError(
            f"{directory} contains only {format_names(file.name for file in training_files)}: "
            f"{_EXPECTED_LAYOUT}."
        )
    held_out_files = [
        other_file
        for other_file in files
        if other_file.split in ("dev", "test")
        and get_extension(other_file.path) in TABLE_EXTENSIONS | {extension}
    ]
    return training_files + [
        file
        for file in held_out_files
        if get_extension(file.path) == extension
        or not any(
            other_file.split == file.split and get_extension(other_file.path) == extension
            for other_file in held_out_files
        )
    ]


def _assign_files(
    layout: Layout, training_files: dict[str, CorpusFile], files: list[CorpusFile]
) -> None:
    """Add the `files` whose names have a style, and only words of the training files' names."""
    styles = {style.lower(): style for style in training_files}
    training_words = set.union(*map(_get_name_words, training_files.values()))
    layout.sentences = {("train", style): training_files[style] for style in layout.styles}
    for file in files:
        name = file.uncompressed_name
        match = _STANDARD_NAME.fullmatch(name) or _STANDARD_REFERENCE_NAME.fullmatch(name)
        words = match.groups()[-1].split(".") if match else []
        # A standard name takes precedence, since a style may itself be called `train` or `ref0`.
        if match and all(word.lower() in styles for word in words):
            split = match[1].lower() if match.re is _STANDARD_NAME else None
            file = replace(file, split=split, is_reference=split is None, words=tuple(words))
        named_styles = [styles[word.lower()] for word in file.words if word.lower() in styles]
        if not _get_name_words(file) <= training_words:
            if file.is_reference and match:
                raise UserError(
                    f"{file.path} matches no test file: its name must end in a style, "
                    f"one of {format_names(training_files)}."
                )
        elif any(style not in layout.styles for style in named_styles):
            continue
        elif file.is_reference:
            layout.references.append(replace(file, words=tuple(dict.fromkeys(named_styles))))
        elif file.split in ("dev", "test") and len(set(named_styles)) == 1:
            _add_sentence_file(layout, (file.split, named_styles[0]), file)


def _add_sentence_file(layout: Layout, key: tuple[str, str], file: CorpusFile) -> None:
    """Add `file` under `key`, preferring `dev.0` to `valid.0`, and `test.0` to `old/test.0`."""
    if existing_file := layout.sentences.get(key):
        standard_files = list(filter(_match_standard_name, (existing_file, file)))
        if len(standard_files) != 1:
            raise _make_duplicate_error(existing_file, file)
        file = standard_files[0]
    layout.sentences[key] = file


def _add_unique_file(files: dict[str, CorpusFile], key: str, file: CorpusFile) -> None:
    if files.setdefault(key, file) is not file:
        raise _make_duplicate_error(files[key], file)


def _make_duplicate_error(first_file: CorpusFile, second_file: CorpusFile) -> UserError:
    is_same_name = first_file.name.lower() == second_file.name.lower()
    cause = "differ only in letter case" if is_same_name else "are the same split of the same style"
    return UserError(f"{first_file.path} and {second_file.path} {cause}: remove one.")


def _get_name_words(file: CorpusFile) -> set[str]:
    return {word.lower() for word in file.words}
