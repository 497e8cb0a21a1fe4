"""Self-contained HTML reports of searches and training runs."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from tst_search.errors import UserError
from tst_search.reporting.page import render_page
from tst_search.reporting.report_data import Location, read_report_data
from tst_search.storage.backends import Storage, open_storage

REPORT_FILE_NAME = "report.html"
_TITLE_SUFFIX = b": tst-search report</title>"


def report(*run_directories: Location, out: Location | None = None) -> Path | str:
    """Write an HTML report of one run, or a comparison of several followed by each one's report.

    The page runs no script and loads no external resource. A search may still be running.

    Args:
        *run_directories: The output directories of `run` or `train`, as paths or URIs.
        out: The path or URI of the page. Default: `report.html` in the first directory.

    Returns:
        The location of the page: a `Path` for a local file, or a string for a URI.

    Raises:
        UserError: If no directory is given, or one contains no run; if the page cannot be written;
            if `out` is a directory or an existing file without an HTML extension; or if `out` is
            None and another program wrote the existing `report.html`.
    """
    if not run_directories:
        raise UserError("report needs a directory: expected the --out of run or train.")
    if out is None:
        storage, file_name = open_storage(run_directories[0]), REPORT_FILE_NAME
        _check_overwrite(storage)
    else:
        storage, file_name = _resolve_output(os.fspath(out))
    page = render_page(read_report_data(run_directories))
    display_path = storage.format_path(file_name)
    try:
        storage.write(file_name, page.encode(errors="replace"))
    except OSError as error:
        raise UserError(
            f"Cannot write {display_path}: {error.strerror}. Choose another --out."
        ) from None
    return display_path if "://" in display_path else Path(display_path)


def _check_overwrite(storage: Storage) -> None:
    """Raise `UserError` if `storage` has a nonempty `report.html` from another program."""
    content = storage.read(REPORT_FILE_NAME) if storage.exists(REPORT_FILE_NAME) else None
    if content and _TITLE_SUFFIX not in content:
        raise UserError(
            f"{storage.format_path(REPORT_FILE_NAME)} was not written by tst-search: "
            "move it, or pass another file as --out."
        )


def _resolve_output(out: str) -> tuple[Storage, str]:
    """Return the storage of the parent directory of `out`, and its file name."""
    if "://" in out:
        parts = urlsplit(out, allow_fragments=False)
        directory, _, file_name = parts.path.rpartition("/")
        storage = open_storage(parts._replace(path=directory).geturl())
    else:
        storage, file_name = open_storage(Path(out).parent), Path(out).name
    if not file_name or (
        storage.exists(file_name) and not file_name.lower().endswith((".html", ".htm"))
    ):
        raise UserError(
            f"{out} is a directory or a non-HTML file: "
            f"pass a file name such as {REPORT_FILE_NAME} as --out."
        )
    return storage, file_name
