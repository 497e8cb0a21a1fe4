"""The models in a run directory: the winner's, and those of the trials that can still win."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from tst_search.errors import DamagedFileError, UserError
from tst_search.modeling.model_files import (
    DESCRIPTION_FILE,
    FORMAT,
    WEIGHTS_FILE,
    delete_model,
    has_complete_weights,
    list_model_files,
    move_model,
)
from tst_search.storage.backends import Storage

BEST_DIRECTORY = "best"
MODELS_DIRECTORY = "models"  # has one subdirectory per trial ID


class ModelStore:
    """Moves a model by copying and then deleting, so one complete copy survives a crash."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        # The style names, which identify the test.S files if model.json is unreadable.
        self.styles: Sequence[str] = ()

    @cached_property
    def best_trial(self) -> int | None:
        """The ID of the trial whose model is in `best/`, if any."""
        return self._read_metadata(BEST_DIRECTORY).get("trial")

    def list_trials(self) -> set[int]:
        """Return the IDs of the trials that have a model in `best/` or `models/`."""
        trial_ids = {
            trial
            for trial, name in self._list_stored_files()
            if name == DESCRIPTION_FILE and self._is_trial_directory(trial)
        }
        return trial_ids if self.best_trial is None else trial_ids | {self.best_trial}

    def set_best(self, trial: int) -> None:
        """Move any model of `trial` in `models/` to `best/`, and the previous best to `models/`."""
        storage, source = self._storage, f"{MODELS_DIRECTORY}/{trial}"
        if not (storage.exists(f"{source}/{DESCRIPTION_FILE}") and self._is_trial_directory(trial)):
            return
        if self.best_trial not in (None, trial) and not storage.exists(
            f"{MODELS_DIRECTORY}/{self.best_trial}/{DESCRIPTION_FILE}"
        ):
            move_model(
                storage,
                BEST_DIRECTORY,
                f"{MODELS_DIRECTORY}/{self.best_trial}",
                self._get_styles(BEST_DIRECTORY),
            )
        move_model(storage, source, BEST_DIRECTORY, self._get_styles(source))
        self.best_trial = trial

    def delete_models(self, trials: Collection[int]) -> None:
        """Delete the models of `trials` from `models/`."""
        for trial in {trial for trial, _ in self._list_stored_files()} & set(trials):
            if self._is_trial_directory(trial):
                directory = f"{MODELS_DIRECTORY}/{trial}"
                delete_model(self._storage, directory, self._get_styles(directory))

    def get_size(self, trial: int) -> int:
        """Return the bytes in the directory of the model of `trial`."""
        files = self._storage.list_files(self._find_model_directory(trial))
        return sum(file_info.size for file_info in files.values())

    def check_unused(self, trial: int) -> None:
        """Raise `UserError` if the model of the new `trial` would replace a user's file."""
        directory = f"{MODELS_DIRECTORY}/{trial}"
        names = list_model_files(self._storage, directory, self.styles)
        if names and self._read_metadata(directory).get("trial") != trial:
            path = self._storage.format_path(f"{directory}/{names[0]}")
            raise UserError(
                f"{path} is not from this search, and trial {trial} would replace it. "
                "Move it, and the same command resumes."
            )

    def find_damaged_file(self, trial: int) -> str | None:
        """Return the name of a damaged or missing file of the model of `trial`, if there is one."""
        directory = self._find_model_directory(trial)
        if self._read_metadata(directory).get("trial") != trial:
            return f"{directory}/{DESCRIPTION_FILE}"
        return (
            None
            if has_complete_weights(self._storage, directory)
            else f"{directory}/{WEIGHTS_FILE}"
        )

    def _is_trial_directory(self, trial: int) -> bool:
        """Return False if `models/TRIAL` holds another trial's model, which a user put there."""
        return bool(self._read_metadata(f"{MODELS_DIRECTORY}/{trial}").get("trial", trial) == trial)

    def _find_model_directory(self, trial: int) -> str:
        return (
            f"{MODELS_DIRECTORY}/{trial}"
            if (trial, DESCRIPTION_FILE) in self._list_stored_files()
            else BEST_DIRECTORY
        )

    def _list_stored_files(self) -> list[tuple[int, str]]:
        """Return the trial ID and the relative name of each file under `models/`."""
        parts = [name.partition("/") for name in self._storage.list_files(MODELS_DIRECTORY)]
        return [(int(prefix), name) for prefix, _, name in parts if prefix.isdecimal()]

    def _read_metadata(self, directory: str) -> dict[str, Any]:
        """Return the model.json in `directory`, or an empty dict if it is missing or damaged."""
        if self._storage.exists(name := f"{directory}/{DESCRIPTION_FILE}"):
            with suppress(DamagedFileError):
                return self._storage.read_json(name, FORMAT)
        return {}

    def _get_styles(self, directory: str) -> Sequence[str]:
        return self.styles or self._read_metadata(directory).get("styles", ())
