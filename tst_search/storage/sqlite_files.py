"""SQLite files that are derived from a search's records: their URIs, integrity and backups."""

import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from urllib.parse import quote


def format_sqlite_uri(path: Path) -> str:
    """Return the SQLAlchemy URI of the database at `path`."""
    return f"sqlite:///{quote(str(path))}"


def is_corrupt(path: Path) -> bool:
    """Return whether `path` fails SQLite's integrity check. Other SQLite errors propagate."""
    try:
        with closing(sqlite3.connect(path)) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return True
        raise


def find_backup_path(path: Path) -> Path:
    """Return the first of `PATH.1.bak`, `PATH.2.bak`, ... that does not exist."""
    candidates = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())
