"""Content-addressed checkpoints: each is named by a hash of all inputs that determine its state.

Resuming a trial and starting from another trial's prefix are therefore the same lookup.
"""

import json
import posixpath
import re
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from tst_search.fingerprints import fingerprint_package, fingerprint_reference
from tst_search.hashing import compute_hash
from tst_search.modeling import pretrained
from tst_search.storage.atomic_io import is_partial_name
from tst_search.storage.backends import FileInfo, Storage
from tst_search.training.losses import parse_extra_losses
from tst_search.training.state import Tensors
from tst_search.training.trial_runner import TrialRunner
from tst_search.training.work_locks import WorkLocks

CHECKPOINT_DIRECTORY = "checkpoints"
_SHARED_DIRECTORY = f"{CHECKPOINT_DIRECTORY}/shared"
_SUFFIX = ".safetensors"
# `shared`, a trial's number, or under `tunable` either form of Tune's trial id.
_DIRECTORY_NAME = re.compile(r"shared|\d+|[0-9a-f]{8}|[0-9a-f]{5}_\d{5,}")
_FILE_NAME = re.compile(r"[0-9a-f]{16}\.safetensors")


@dataclass(frozen=True)
class CheckpointStore:
    """A search's checkpoints: each unfinished trial's last epoch, and the shared prefixes."""

    storage: Storage
    max_bytes: float = float("inf")  # the size limit of the shared prefixes

    @property
    def is_empty(self) -> bool:
        """Whether the store has no checkpoint."""
        return not self.list_checkpoints(CHECKPOINT_DIRECTORY)

    def get_trial_directory(self, trial: int) -> str:
        """Return the storage name of the directory with the checkpoints of `trial`."""
        return f"{CHECKPOINT_DIRECTORY}/{trial}"

    def list_checkpoints(self, directory: str) -> dict[str, FileInfo]:
        """List the checkpoints under `directory` by their full names, without the user's files."""
        entries = {
            f"{directory}/{n}": file_info
            for n, file_info in self.storage.list_files(directory).items()
        }
        return {name: file_info for name, file_info in entries.items() if _is_checkpoint(name)}

    def delete_trial(self, trial: int) -> None:
        """Delete the checkpoints of `trial`, but no shared prefix."""
        self._delete_directory(self.get_trial_directory(trial))

    def retain_trials(self, trials: Collection[int]) -> None:
        """Delete all checkpoints but those of `trials`, prefixes too. No trial may be running."""
        child_names = {
            name.partition("/")[0]
            for name in self.storage.list_files(CHECKPOINT_DIRECTORY)
            if "/" in name
        }
        directories = {
            f"{CHECKPOINT_DIRECTORY}/{name}"
            for name in child_names
            if _DIRECTORY_NAME.fullmatch(name)
        }
        for directory in (directories | {_SHARED_DIRECTORY}) - set(
            map(self.get_trial_directory, trials)
        ):
            self._delete_directory(directory)
        self.storage.delete(CHECKPOINT_DIRECTORY)

    def trim(self) -> None:
        """Evict the least recently used prefixes until the rest fit in `max_bytes`."""
        prefixes = self.list_checkpoints(_SHARED_DIRECTORY)
        excess_bytes = sum(file_info.size for file_info in prefixes.values()) - self.max_bytes
        for name in sorted(prefixes, key=lambda name: prefixes[name].modified_ns):
            if excess_bytes > 0:
                self.storage.delete(name)
                excess_bytes -= prefixes[name].size

    def _delete_directory(self, directory: str) -> None:
        """Delete the checkpoints and interrupted writes in `directory`, and it too if empty."""
        for name in self.storage.list_files(directory):
            if _FILE_NAME.fullmatch(name) or is_partial_name(name):
                self.storage.delete(f"{directory}/{name}")
        self.storage.delete(directory)


def _is_checkpoint(name: str) -> bool:
    directory, file_name = posixpath.split(name.removeprefix(f"{CHECKPOINT_DIRECTORY}/"))
    return bool(_DIRECTORY_NAME.fullmatch(directory) and _FILE_NAME.fullmatch(file_name))


class CheckpointManager:
    """Saves and restores one trial's checkpoints.

    With `write_in_background`, use it as a context manager: the exit waits for the last write.

    Args:
        store: The search's checkpoints.
        work_locks: The locks by which only one trial at a time trains a shared prefix.
        runner: The trial's training state.
        trial: The trial's number.
        branch_epochs: The epochs after which other trials can branch from this one.
        write_in_background: Whether `save` only copies the state to the host, and leaves
            serialization and writing to a thread, so that a GPU can start the next epoch.
    """

    def __init__(
        self,
        store: CheckpointStore,
        work_locks: WorkLocks,
        runner: TrialRunner,
        trial: int,
        branch_epochs: Collection[int],
        *,
        write_in_background: bool = False,
    ) -> None:
        self._store, self._storage, self._work_locks = store, store.storage, work_locks
        self._runner, self._trial, self._branch_epochs = runner, trial, branch_epochs
        self._trial_directory = store.get_trial_directory(trial)
        self._lock_name: str | None = None  # of the prefix that this trial is training
        self._is_first_restore = True
        self._writer = ThreadPoolExecutor(1, "checkpoint") if write_in_background else None
        self._pending_write: Future[None] | None = None

        context, trainer_config = runner.context, runner.config.trainer
        references = [*context.objective.custom_metrics]
        if ":" in trainer_config.generator:
            references.insert(0, trainer_config.generator)
        self._fingerprint = compute_hash(
            context.corpus.train_digest,
            context.corpus.pairs_digest,
            runner.generator.reads_raw_text and context.corpus.raw_digest,
            context.evaluator.signature,
            context.objective.to_dict(),
            runner.seed,
            str(runner.trainer.device_config),
            torch.__version__,
            version("transformers"),
            fingerprint_package(),
            [*map(fingerprint_reference, references)],
        )
        self._loss_fingerprints = {
            name: fingerprint_reference(reference)
            for name, reference in parse_extra_losses(trainer_config.extra_losses).items()
        }
        self._weights_digests = {
            name: pretrained.compute_weights_digest(name)
            for name in runner.config.pretrained_models
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Wait for the pending write, and raise its error unless another one is propagating."""
        if self._writer:
            self._writer.shutdown()
        if error_type is None:
            self._wait_for_write()

    def restore_latest(self) -> bool:
        """Load the latest usable checkpoint, and lock the next shared prefix. Call it each epoch.

        Returns:
            False if another trial is training that prefix: call it again later. No write is
            pending then, so the trial can end while it waits.
        """
        runner = self._runner
        if self._is_first_restore:
            self._is_first_restore = False
            for name in self._find_checkpoints(range(1, runner.config.trainer.epochs + 1)):
                if self._load(name):
                    break
        while not (self._lock_name or runner.is_done):
            later_epochs = [epoch for epoch in self._branch_epochs if epoch > len(runner.epochs)]
            if not later_epochs:
                break
            lock_name = self._get_file_name(min(later_epochs))
            if not self._work_locks.acquire(lock_name, self._trial):
                self._wait_for_write()
                return False
            self._lock_name = lock_name
            if names := self._find_checkpoints(later_epochs):
                self.release()
                self._load(names[0])
        return True

    def save(self) -> None:
        """Save the state after an epoch. A finished training is saved only if it `uses_drafts`.

        Raises:
            OSError: This write, or the previous background write, failed on a local disk.
            StorageUnavailableError: It failed on an object store or on the driver's node.
        """
        self._wait_for_write()
        runner = self._runner
        if runner.is_done and not runner.uses_drafts:
            return
        # After early stopping, the state is also that of the configuration's last epoch.
        epoch_count = runner.config.trainer.epochs if runner.is_done else len(runner.epochs)
        state, history = runner.get_state()
        is_async = self._writer is not None  # the next epoch then overwrites the live tensors
        tensors = {key: value.to("cpu", copy=is_async) for key, value in state.items()}
        history_bytes = bytearray(json.dumps(history).encode())
        tensors["history"] = torch.frombuffer(history_bytes, dtype=torch.uint8)

        is_shared, lock_name = epoch_count in self._branch_epochs, None
        if is_shared:
            lock_name, self._lock_name = self._lock_name, None
        arguments = self._get_file_name(epoch_count), tensors, is_shared, lock_name
        if self._writer:
            self._pending_write = self._writer.submit(self._write, *arguments)
        else:
            self._write(*arguments)

    def release(self) -> None:
        """Release the lock on the prefix that this trial is training, if it has one."""
        if self._lock_name:
            self._work_locks.release_lock(self._lock_name, self._trial)
            self._lock_name = None

    def _write(
        self, file_name: str, tensors: Tensors, is_shared: bool, lock_name: str | None
    ) -> None:
        """Write a checkpoint, release `lock_name`, and delete the checkpoints that it replaces."""
        names = [f"{self._trial_directory}/{file_name}"]
        if is_shared:
            names.append(f"{_SHARED_DIRECTORY}/{file_name}")
        try:
            content = save({key: value.contiguous() for key, value in tensors.items()})
            self._storage.write_copies(names, content)
        finally:
            if lock_name:
                self._work_locks.release_lock(lock_name, self._trial)
        for stale_name in self._store.list_checkpoints(self._trial_directory).keys() - {*names}:
            self._storage.delete(stale_name)
        if is_shared:
            self._store.trim()

    def _wait_for_write(self) -> None:
        pending_write, self._pending_write = self._pending_write, None
        if pending_write:
            pending_write.result()

    def _get_file_name(self, epoch_count: int) -> str:
        config = self._runner.config
        code_fingerprints = {
            name: fingerprint
            for name, fingerprint in self._loss_fingerprints.items()
            if config.trainer.entry_epochs.get(name, epoch_count) < epoch_count
        }
        prefix = config.get_prefix_settings(epoch_count)
        # A pretrained model that only a later epoch's settings name has no effect on this state.
        unused_values = {*map(str, config.to_dict().values())} - {*map(str, prefix.values())}
        digests = {
            name: digest
            for name, digest in self._weights_digests.items()
            if name not in unused_values
        }
        hash_inputs = self._fingerprint, code_fingerprints, digests, prefix, epoch_count
        return compute_hash(*hash_inputs) + _SUFFIX

    def _find_checkpoints(self, epoch_counts: Collection[int]) -> list[str]:
        """List the files with this trial's state after any of `epoch_counts`, latest first."""
        listings = {
            directory: self._storage.list_files(directory)
            for directory in (self._trial_directory, _SHARED_DIRECTORY)
        }
        if not any(listings.values()):
            return []
        return [
            f"{directory}/{file_name}"
            for file_name in map(self._get_file_name, sorted(epoch_counts, reverse=True))
            for directory, listing in listings.items()
            if file_name in listing
        ]

    def _load(self, name: str) -> bool:
        try:
            self._storage.touch(name)
            tensors = load(self._storage.read(name))
        except FileNotFoundError, SafetensorError:  # its epochs are trained again
            self._storage.delete(name)
            return False
        self._runner.load_state(tensors, json.loads(tensors["history"].numpy().tobytes()))
        return True
