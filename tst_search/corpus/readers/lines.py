"""Reading and writing of text files with one sentence per line."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tst_search.corpus.normalizer import normalize
from tst_search.corpus.raw_text import normalize_retaining_raw
from tst_search.corpus.readers.compression import MAX_FILE_BYTES, open_file
from tst_search.corpus.readers.markup import decode_escapes
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import UserError
from tst_search.storage.atomic_io import write_atomically

MAX_LINE_CHARACTERS = 100_000
MARKDOWN_FENCE = re.compile(r"```+ ?\w*")  # a line that opens or closes a Markdown code block
_CSV_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')

log = logging.getLogger(__name__)


@contextmanager
def check_readable(path: Path) -> Iterator[None]:
    """Raise `UserError` if `path` is over `MAX_FILE_BYTES`, or the block raises `OSError`."""
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise UserError(
                f"{path} has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Use a subset: a "
                "few million sentences are sufficient."
            )
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None


def read_text(path: Path, reader_options: ReaderOptions | None = None) -> str:
    """Return the text of `path`, decoded with `reader_options.encoding` or else as UTF-8.

    Raises:
        UserError: The file is unreadable, too large, or not in that encoding.
    """
    with check_readable(path), open_file(path, _get_encoding(reader_options)) as file:
        try:
            return file.read().removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            decoded_prefix = error.object[: error.start].decode(
                _get_encoding(reader_options), "replace"
            )
            line_number = (
                decoded_prefix.count("\n")
                + decoded_prefix.count("\r")
                - decoded_prefix.count("\r\n")
                + 1
            )
            raise _make_decoding_error(path, line_number, reader_options) from None
        except UnicodeError:  # UTF-16 without its byte-order mark
            raise _make_decoding_error(path, 1, reader_options) from None


def iter_raw_lines(path: Path, reader_options: ReaderOptions | None = None) -> Iterator[str]:
    """Yield the lines of `path` with their endings, decoded as by `read_text`.

    Raises:
        UserError: The file is unreadable, or a line is undecodable, too long, or contains a NUL.
    """
    with check_readable(path), open_file(path, _get_encoding(reader_options)) as file:
        try:
            lines = iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), "")
            for line_number, line in enumerate(lines, 1):
                if "\0" in line:
                    raise _make_decoding_error(
                        path, line_number, reader_options, " (it has a NUL, as UTF-16 has)"
                    )
                if len(line) > MAX_LINE_CHARACTERS and line[-1] != "\n":
                    raise make_line_length_error(f"{path}, line {line_number}")
                yield line.removeprefix("\ufeff") if line_number == 1 else line
        except UnicodeError:
            read_text(path, reader_options)  # raises an error with the line number
            raise


def make_line_length_error(location: str) -> UserError:
    """Return the error for a line or cell at `location` that is over `MAX_LINE_CHARACTERS`."""
    return UserError(
        f"{location}: over the limit of {MAX_LINE_CHARACTERS:,} characters. "
        "Put one sentence on each line."
    )


def _get_encoding(reader_options: ReaderOptions | None) -> str:
    return (reader_options and reader_options.encoding) or "UTF-8"


def _make_decoding_error(
    path: Path, line_number: int, reader_options: ReaderOptions | None, detail: str = ""
) -> UserError:
    advice = "Convert the file to UTF-8"
    if reader_options and reader_options.encoding:
        advice = "Check --encoding, which is for every file, or convert them all to UTF-8"
    elif reader_options:
        advice += (
            " or, if all the corpus's files share its encoding, pass --encoding NAME. For example, "
            "Excel's Unicode Text needs --encoding utf-16"
        )
    return UserError(
        f"{path}, line {line_number}: not {_get_encoding(reader_options)} text{detail}. {advice}."
    )


def read_raw_sentences(path: Path, reader_options: ReaderOptions | None = None) -> list[str]:
    """Return the stripped lines of `path`, blank ones too, without a Markdown fence or CSV quotes.

    It decodes with `reader_options` and raises `UserError` as `iter_raw_lines` does.
    """
    lines = [line.strip() for line in iter_raw_lines(path, reader_options)]
    outer_lines = (next(filter(None, order), "") for order in (lines, reversed(lines)))
    if any(map(MARKDOWN_FENCE.fullmatch, outer_lines)):
        lines = [line for line in lines if not MARKDOWN_FENCE.fullmatch(line)]
    if _has_csv_quoting(lines):
        return [line[1:-1].replace('""', '"') if '"' in line else line for line in lines]
    return lines


def _has_csv_quoting(lines: list[str]) -> bool:
    """Return whether `lines` are quoted as one CSV column, and not merely as direct speech."""
    quoted_lines = [line for line in lines if '"' in line]
    if not quoted_lines or not all(map(_CSV_QUOTED_CELL.fullmatch, quoted_lines)):
        return False
    if any('""' in line[1:-1] for line in quoted_lines):
        return True
    is_quoted_for_commas = all(("," in line) == ('"' in line) for line in lines if line != '""')
    return is_quoted_for_commas and 3 <= len(quoted_lines) < sum(map(bool, lines))


def read_lines(path: Path, reader_options: ReaderOptions | None = None) -> list[str]:
    """Return the lines of `read_raw_sentences(path, reader_options)`, normalized."""
    return [normalize(line) for line in read_raw_sentences(path, reader_options)]


def read_rewrites(
    path: Path, count: int, source_name: str, corpus_text: Iterable[str] = ()
) -> list[str]:
    """Return the normalized lines of `path`, one for each sentence of a test file.

    Args:
        path: A file of system outputs.
        count: The number of test sentences.
        source_name: The name of the test file, for error messages.
        corpus_text: The test sentences and references. Escapes such as `&apos;` are decoded unless
            they occur here.

    Raises:
        UserError: The file is unreadable, or does not have `count` lines.
    """
    lines, escapes = decode_escapes(read_raw_sentences(path), corpus_text)
    if escapes:
        log.info("%s: decoded escapes such as %s.", path, ", ".join(map(repr, escapes[:3])))
    lines = [normalize_retaining_raw(line) for line in lines]
    return [lines[i] for i in find_output_indices(lines, count, path, source_name)]


def find_output_indices(
    lines: Sequence[Sized], count: int, path: Path, source_name: str
) -> list[int]:
    """Return the indices of the `lines` that correspond to the `count` sentences of `source_name`.

    Blank lines are skipped if there are `count` other lines, and are missing rewrites otherwise.

    Raises:
        UserError: The line count of `path` matches neither way.
    """
    nonblank_indices = [i for i, line in enumerate(lines) if len(line)]
    if len(nonblank_indices) == count:
        return nonblank_indices
    if len(lines) == count:
        return list(range(count))
    raise UserError(
        f"{path} has {len(nonblank_indices):,} lines of text, but {source_name} has {count:,}: "
        "expected one line for each test sentence, in the same order."
    )


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` to `path` atomically, as UTF-8."""
    write_atomically(path, encode_lines(lines))


def encode_lines(lines: Iterable[str]) -> bytes:
    """Return `lines` as UTF-8, each followed by a newline."""
    return "".join(f"{line}\n" for line in lines).encode()
