"""The `transfer` command: it streams the lines of a file or standard input to standard output."""

import os
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import cast

from tst_search.errors import UserError
from tst_search.serving.process_pool import parallelize
from tst_search.serving.rewriter import MAX_BATCH_CHARACTERS, Location, Rewriter

MAX_LINE_BYTES = 5_000_000


def transfer_file(
    model_directory: Location,
    file: str | None = None,
    *,
    to: str,
    trial: int | None = None,
    rerank: bool = True,
    trust_code: bool = False,
    device: str = "auto",
    escape_line: Callable[[str], str] = str,
) -> None:
    """Print the rewrite of each line of `file` as soon as the line is available.

    `model_directory`, `trial`, `rerank`, `trust_code` and `device` are passed to `Rewriter`.

    Args:
        file: The input file. None or `-` selects standard input.
        to: The name of the target style.
        escape_line: Applied to each rewritten line, without its line ending.

    Raises:
        UserError: If the model, the input or the output is unusable. For a line that is not UTF-8
            or exceeds `MAX_LINE_BYTES`, the preceding lines are printed first.
    """
    path = None if file in (None, "-") else Path(str(file))
    with _open_input(path) as source:
        rewriter = Rewriter(
            model_directory, trial=trial, rerank=rerank, trust_code=trust_code, device=device
        )
        rewrite_lines = partial(rewriter.rewrite, style=rewriter.get_style_index(to))
        # A forked process cannot use its parent's CUDA context.
        is_on_cpu = rewriter.device.type == "cpu"
        with parallelize(rewrite_lines) if is_on_cpu else nullcontext(rewrite_lines) as rewrite:
            for lines in _iter_available_lines(source, str(path or "standard input")):
                # A carriage return ends a line too, as it does in a corpus.
                parts = [line.split("\r") for line in lines]
                rewrites = map(escape_line, rewrite([*chain.from_iterable(parts)]))
                if not _write_lines(
                    ["\r".join(islice(rewrites, len(line_parts))) for line_parts in parts]
                ):
                    return


def _open_input(path: Path | None) -> AbstractContextManager[BufferedReader]:
    if path is None:
        return nullcontext(cast(BufferedReader, sys.stdin.buffer))
    try:
        return path.open("rb")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def _iter_available_lines(source: BufferedReader, name: str) -> Iterator[list[str]]:
    """Yield the complete lines that `source` has available, without blocking for more."""
    line_number = 0
    for block in _iter_line_blocks(source):
        lines = []
        for raw_line in block:
            line_number += 1
            try:
                lines.append(
                    _decode_line(raw_line.removeprefix(BOM_UTF8) if line_number == 1 else raw_line)
                )
            except UserError as error:
                yield lines
                raise UserError(f"{name}, line {line_number:,}: {error}") from None
        yield lines


def _iter_line_blocks(source: BufferedReader) -> Iterator[list[bytes]]:
    """Yield the lines of each read. Reads start small, so that a slow model responds early."""
    read_size, partial_line = 256, b""
    while len(partial_line) <= MAX_LINE_BYTES and (block := source.read1(read_size)):
        *lines, partial_line = (partial_line + block).split(b"\n")
        read_size = min(2 * read_size, MAX_BATCH_CHARACTERS)
        yield lines
    if partial_line:
        yield [partial_line]


def _decode_line(raw_line: bytes) -> str:
    if len(raw_line) > MAX_LINE_BYTES:
        raise UserError(f"over the limit of {MAX_LINE_BYTES:,} bytes. Break it into shorter lines.")
    if b"\0" in raw_line:
        raise UserError("not UTF-8 text (it has a NUL byte, as UTF-16 has). Save it as UTF-8.")
    try:
        return raw_line.decode()
    except UnicodeDecodeError:
        raise UserError("not UTF-8 text. Save it as UTF-8.") from None


def _write_lines(lines: list[str]) -> bool:
    """Write `lines` to standard output. Return False if the pipe is closed."""
    try:
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python would flush again on exit, and print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise UserError(f"Cannot write the output: {error.strerror}.") from None
    return True
