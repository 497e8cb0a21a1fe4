"""Finds a stored model in the output directory of `run` or `train`."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from tst_search.errors import UserError
from tst_search.modeling.model_files import DESCRIPTION_FILE, FORMAT
from tst_search.storage.backends import Storage, open_storage


def open_model_directory(
    location: str | os.PathLike[str], trial: int | None = None
) -> AbstractContextManager[Path]:
    """Return a context manager for the local path of the model of `trial`, or else the winner."""
    storage = open_storage(location)
    if trial is not None:
        return storage.download_directory(_find_trial_directory(storage, trial))
    if storage.exists(f"best/{DESCRIPTION_FILE}"):
        return storage.download_directory("best")
    if storage.exists(DESCRIPTION_FILE):
        return storage.download_directory("")
    if storage.exists("search.json"):
        raise UserError(
            f"The search in {storage.format_path()} has no winner yet. "
            "Wait for an eligible trial, or run it again with a larger budget."
        )
    problem = "contains no model" if storage.exists("") else "does not exist"
    raise UserError(f"{storage.format_path()} {problem}: expected the --out of `run` or `train`.")


def _find_trial_directory(storage: Storage, trial: int) -> str:
    if not storage.exists("search.json"):
        raise UserError(
            f"{storage.format_path()} holds no search: a trial needs the --out of `run`."
        )
    paths = [name.partition("/") for name in storage.list_files("models")]
    directories = {
        int(prefix): f"models/{prefix}"
        for prefix, _, name in paths
        if prefix.isdecimal() and name == DESCRIPTION_FILE
    }
    if storage.exists(name := f"best/{DESCRIPTION_FILE}"):
        directories[storage.read_json(name, FORMAT).get("trial", -1)] = "best"
    if trial not in directories:
        stored_trials = ", ".join(str(n) for n in sorted(directories) if n >= 0) or "none"
        raise UserError(
            f"{storage.format_path()} has no model of trial {trial}. The trials with a model are: "
            f"{stored_trials}. A search keeps its leaders' models, or with several objectives "
            "those on the Pareto front, up to checkpoint_gb."
        )
    return directories[trial]
