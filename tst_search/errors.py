"""The package's exception classes, and suggestions for their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(ValueError):
    """Invalid input. The command line prints the message and exits with status 2."""


def format_suggestion(value: object, choices: Iterable[str]) -> str:
    """Return a sentence with the closest of `choices` to `value`, or all if none is close."""
    choices = sorted(choices)
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(str(value).lower(), choices_by_lowercase, n=1):
        return f"Did you mean '{choices_by_lowercase[matches[0]]}'?"
    return f"Choose from: {', '.join(choices)}."


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Put `location` before the message of any `UserError` that the block raises."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{location}: {error}") from None


class DamagedFileError(UserError):
    """A stored file cannot be parsed."""


class StorageUnavailableError(UserError):
    """The storage rejected a request or did not respond. This is not a failure of the trial."""


class StorageOutageError(StorageUnavailableError):
    """An object store is unreachable or reports a server error. A later request may succeed."""


class DivergenceError(ArithmeticError):
    """A loss or a parameter is NaN or infinite."""


class MissingCriticError(UserError):
    """The `class` loss has no critic. A search space skips such a configuration."""


class DirectoryLockedError(UserError):
    """Another process holds the lock on the output directory at `location`."""

    def __init__(self, location: str) -> None:
        super().__init__(f"{location} is in use by another tst-search process.")


class CsvQuotingError(UserError):
    """A file violates the quoting rules of CSV."""


class WorkerSetupError(UserError):
    """A worker cannot run any trial of the search."""
