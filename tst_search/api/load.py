"""`load_results`: the results of a stored search, without running it."""

import os
from dataclasses import replace
from functools import partial

from tst_search.errors import UserError
from tst_search.results.results import Results
from tst_search.results.run_directory import RunDirectory
from tst_search.search.study_database import load_study


def load_results(out: str | os.PathLike[str]) -> Results:
    """Read the search in `out`, which may still be running.

    Args:
        out: The output directory of `run`, as a path or URI.

    Raises:
        UserError: If `out` holds no search, or a damaged one.
    """
    run_directory = RunDirectory(out)
    if not run_directory.has_search:
        raise UserError(f"{run_directory.user_path} holds no search: expected the out of `run`.")
    return attach_study(run_directory.read(), run_directory)


def attach_study(results: Results, run_directory: RunDirectory) -> Results:
    """Return `results` with a `study` that opens the optuna.db of `run_directory`."""
    is_local = isinstance(run_directory.user_path, os.PathLike)
    location = run_directory.local_path if is_local else run_directory.user_path
    return replace(results, load_study=partial(load_study, location))
