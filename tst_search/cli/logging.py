"""Logging to standard error for the command line."""

import io
import logging
import signal
import sys
import traceback
from types import TracebackType
from typing import Any

from tst_search.console import replace_control_characters


def print_error(message: str) -> None:
    """Print `message` on standard error, without control characters."""
    print(replace_control_characters(message), file=sys.stderr)


def print_traceback(
    error_type: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    """Print an uncaught `error` without control characters. Install it as `sys.excepthook`."""
    print_error("".join(traceback.format_exception(error_type, error, frames)).rstrip())


class MessageHandler(logging.Handler):
    """A handler that looks up `sys.stderr` for each record, since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the message of `record`."""
        print_error(record.getMessage())


class _BrokenPipeTolerantFile(io.FileIO):
    """A file that discards what it cannot write."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError:  # the terminal or the pipe is closed
            return len(content)


def ignore_closed_stderr(*, ignore_sighup: bool) -> None:
    """Make writes to a closed standard error succeed, so that they cannot end a search.

    Args:
        ignore_sighup: Whether to ignore SIGHUP too, which a closed SSH session sends.
    """
    if ignore_sighup:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if (original_stderr := sys.__stderr__) and sys.stderr is original_stderr:
        stream = io.BufferedWriter(
            _BrokenPipeTolerantFile(original_stderr.fileno(), "w", closefd=False)
        )
        sys.stderr = io.TextIOWrapper(
            stream, original_stderr.encoding, "backslashreplace", line_buffering=True
        )
