"""Checkpoint addressing, shared prefixes, eviction and background writes."""

import errno
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save, save_file
from torch import nn

from tst_search.errors import StorageUnavailableError
from tst_search.fingerprints import fingerprint_package
from tst_search.modeling import pretrained
from tst_search.space import load_space
from tst_search.storage.backends import LocalStorage
from tst_search.training.checkpoint import CheckpointManager, CheckpointStore
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.state import ModelState
from tst_search.training.trial_runner import TrialRunner
from tst_search.training.work_locks import WorkLocks

BASE_SETTINGS = {"loss_order": "rec-bt-class", "period": 1, "epochs": 4, "steps_per_epoch": 2}


def start_trial(context, store, trial=0, seed=0, **values):
    runner = TrialRunner(Config.from_dict(BASE_SETTINGS | values), seed, context)
    checkpoints = CheckpointManager(store, WorkLocks(), runner, trial, branch_epochs=[1, 2])
    checkpoints.restore_latest()
    checkpoints.release()
    return runner, checkpoints


@pytest.fixture
def store(context, tmp_path):
    """A store with trial 0's third epoch, and its first two as shared prefixes."""
    store = CheckpointStore(LocalStorage(tmp_path))
    runner, checkpoints = start_trial(context, store)
    for _ in range(3):
        runner.train_epoch()
        checkpoints.save()
    return store


def test_prefix_is_shared_only_if_its_inputs_are_equal(
    context, store, small_corpus, tiny_language_model
):
    for change, epochs in [
        ({"trial": 0}, 3),
        ({"discriminator": "multiclass", "class_weight": 2, "patience": 1}, 2),
        ({"class_entry": 3}, 2),
        ({"bt_weight": 2}, 1),
        ({"loss_order": "rec-class-bt"}, 1),
        ({"loss_order": "bt-rec-class"}, 0),
        ({"rec_weight": 2}, 0),
        ({"epochs": 5}, 0),  # changes the learning rate's decay
        ({"seed": 1}, 0),
    ]:
        assert len(start_trial(context, store, **{"trial": 1} | change)[0].epochs) == epochs, change
    smaller_corpus = replace(small_corpus, train=[lines[1:] for lines in small_corpus.train])
    for corpus, threads in [(smaller_corpus, 1), (small_corpus, 2)]:
        other_context = TrainingContext(
            corpus, context._evaluator_config, replace(context.device_config, threads=threads)
        )
        assert not start_trial(other_context, store)[0].epochs


def test_a_trial_waits_for_a_prefix_that_another_is_training(context, tmp_path):
    runners = [TrialRunner(Config.from_dict(BASE_SETTINGS), 0, context) for _ in range(2)]
    store, work_locks = CheckpointStore(LocalStorage(tmp_path)), WorkLocks()
    first, second = (CheckpointManager(store, work_locks, runners[i], i, [1]) for i in (0, 1))
    assert first.restore_latest() and not second.restore_latest()
    runners[0].train_epoch()
    first.save()
    assert second.restore_latest() and [epoch.reused for epoch in runners[1].epochs] == [True]


class BlockingStorage(LocalStorage):
    """A checkpoint write waits until `is_unblocked` is set, and then raises `error` if any."""

    def __init__(self, directory, error=None):
        super().__init__(directory)
        self.is_unblocked, self.error = threading.Event(), error

    def write_copies(self, names, content):
        assert self.is_unblocked.wait(60)
        if self.error:
            raise self.error
        super().write_copies(names, content)


def create_background_trial(context, storage, work_locks, trial):
    runner = TrialRunner(Config.from_dict(BASE_SETTINGS), 0, context)
    return runner, CheckpointManager(
        CheckpointStore(storage), work_locks, runner, trial, [1, 2], write_in_background=True
    )


def test_background_write_overlaps_training_and_holds_the_lock(context, tmp_path, monkeypatch):
    storage, work_locks = BlockingStorage(tmp_path), WorkLocks()
    # Serialization is blocked too, so that it runs after the next epoch has changed the weights.
    monkeypatch.setattr(
        "tst_search.training.checkpoint.save",
        lambda tensors: storage.is_unblocked.wait(60) and save(tensors),
    )
    (writer, writer_checkpoints), (reader, reader_checkpoints) = (
        create_background_trial(context, storage, work_locks, trial) for trial in (0, 1)
    )
    with writer_checkpoints:
        assert writer_checkpoints.restore_latest()
        writer.train_epoch()
        expected = {key: value.clone() for key, value in writer.trainer.get_state().items()}
        writer_checkpoints.save()
        assert writer_checkpoints.restore_latest()  # locks the second prefix too
        writer.train_epoch()
        assert not reader_checkpoints.restore_latest() and not reader.epochs
        storage.is_unblocked.set()
    assert not reader_checkpoints.restore_latest()  # loads the first, and waits for the second
    torch.testing.assert_close(reader.trainer.get_state(), expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space left on device"), StorageUnavailableError("timeout")]
)
@pytest.mark.parametrize("raised_by", ["save", "exit"])
def test_background_write_error_is_raised_by_the_next_call(raised_by, error, context, tmp_path):
    storage = BlockingStorage(tmp_path, error)
    runner, checkpoints = create_background_trial(context, storage, WorkLocks(), 0)
    runner.train_epoch()
    checkpoints.save()
    storage.is_unblocked.set()
    if raised_by == "save":
        with checkpoints, pytest.raises(type(error)):
            checkpoints.save()
    else:
        with pytest.raises(type(error)), checkpoints:
            pass


@pytest.mark.parametrize("error", [None, StorageUnavailableError("timeout")])
def test_stopped_trial_waits_for_its_write_and_ignores_its_error(error, context, tmp_path):
    storage = BlockingStorage(tmp_path, error)
    runner, checkpoints = create_background_trial(context, storage, WorkLocks(), 0)
    runner.train_epoch()
    with suppress(GeneratorExit), checkpoints:
        checkpoints.save()
        threading.Timer(0.1, storage.is_unblocked.set).start()
        raise GeneratorExit
    assert CheckpointStore(storage).is_empty == (error is not None)


def test_damaged_checkpoint_is_skipped(context, store):
    [path] = (store.storage.path / store.get_trial_directory(0)).iterdir()
    path.write_bytes(path.read_bytes()[:5000])
    assert len(start_trial(context, store)[0].epochs) == 2


def test_max_bytes_counts_only_prefixes_and_evicts_the_least_recently_used(context, store):
    def get_sizes(directory):
        return [entry.size for entry in store.list_checkpoints(directory).values()]

    prefix_sizes = get_sizes("checkpoints/shared")
    for trial in (5, 6, 7):  # with trial 0, four are unfinished
        store.storage.write(
            f"{store.get_trial_directory(trial)}/{'0' * 16}.safetensors", bytes(max(prefix_sizes))
        )
    replace(store, max_bytes=sum(prefix_sizes)).trim()
    assert get_sizes("checkpoints/shared") == prefix_sizes

    start_trial(context, store, trial=1, loss_order="rec-class-bt")  # which uses the older prefix
    replace(store, max_bytes=sum(prefix_sizes) - 1).trim()
    assert len(get_sizes("checkpoints/shared")) == 1
    assert len(start_trial(context, store, trial=1)[0].epochs) == 1
    replace(store, max_bytes=0).trim()
    assert not get_sizes("checkpoints/shared") and len(get_sizes("checkpoints")) == 4


def test_a_checkpoint_that_is_also_a_prefix_is_stored_once(context, tmp_path):
    runner, checkpoints = start_trial(context, CheckpointStore(LocalStorage(tmp_path)))
    runner.train_epoch()
    checkpoints.save()
    trial_path, shared_path = tmp_path.rglob("*.safetensors")
    assert trial_path.samefile(shared_path)


def test_the_package_fingerprint_covers_the_generators_the_trainer_and_the_critics(monkeypatch):
    read_bytes, original = Path.read_bytes, fingerprint_package()
    for name in ("autoregressive.py", "transformer.py", "trainer.py", "cnn.py", "batching.py"):
        monkeypatch.setattr(
            Path,
            "read_bytes",
            lambda path, name=name: read_bytes(path) + b"x" * (path.name == name),
        )
        assert fingerprint_package.__wrapped__() != original, name


def test_no_checkpoint_is_reused_after_the_package_changes(context, store, monkeypatch):
    monkeypatch.setattr("tst_search.training.checkpoint.fingerprint_package", lambda: "edited")
    assert not start_trial(context, store)[0].epochs


def test_editing_the_helper_of_a_loss_invalidates_the_epochs_from_its_entry(
    context, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "decay_helper.py").write_text("FACTOR = 0.1\n")
    (tmp_path / "decay_loss.py").write_text(
        "from decay_helper import FACTOR\n"
        "def shrink(step):\n    return FACTOR * step.generator.words.square().mean()\n"
    )
    values = {"extra_losses": "decay_loss:shrink", "loss_order": "rec-shrink-bt-class"}
    store = CheckpointStore(LocalStorage(tmp_path))
    runner, checkpoints = start_trial(context, store, **values)
    for _ in range(2):
        runner.train_epoch()
        checkpoints.save()
    assert len(start_trial(context, store, **values)[0].epochs) == 2
    (tmp_path / "decay_helper.py").write_text("FACTOR = 0.2\n")
    assert len(start_trial(context, store, **values)[0].epochs) == 1


def test_no_checkpoint_is_reused_after_the_pretrained_weights_change(context, tmp_path):
    model_directory = tmp_path / "bert"
    shutil.copytree(pretrained.locate("google/bert_uncased_L-2_H-128_A-2"), model_directory)
    values = {"generator": "bert", "pretrained": str(model_directory), "batch_size": 4}
    store = CheckpointStore(LocalStorage(tmp_path))
    runner, checkpoints = start_trial(context, store, **values)
    runner.train_epoch()
    checkpoints.save()
    assert len(start_trial(context, store, **values)[0].epochs) == 1
    weights = load_file(model_directory / "model.safetensors")
    save_file({name: 0.5 * w for name, w in weights.items()}, tmp_path / "scaled", {"format": "pt"})
    (tmp_path / "scaled").replace(model_directory / "model.safetensors")
    assert not start_trial(context, store, **values)[0].epochs


def test_buffers_are_stored_only_once_training_changes_them():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    model.register_buffer("table", torch.ones(9))
    weights = ModelState(model)
    first = {name: value.clone() for name, value in weights.get_changed_tensors().items()}
    model(torch.randn(4, 2))
    assert {"1.running_mean", "table"} & weights.get_changed_tensors().keys() == {"1.running_mean"}
    weights.load(first)
    assert not model[1].running_mean.any()


def test_branch_epochs_are_those_where_schedules_diverge():
    space = load_space("loss-sequentiality")
    assert space.get_branch_epochs(space.get_config({"period": 3})) == [1, 3, 6]
    assert space.get_branch_epochs(space.get_config({"loss_order": "together"})) == []
    space = load_space({"loss_order": "rec-bt-class", "bt_weight": {"low": 0.1, "high": 1}})
    assert space.get_branch_epochs(space.get_config({})) == [1]


ENTRIES = st.fixed_dictionaries({f"{n}_entry": st.integers(0, 4) for n in ("rec", "bt", "class")})


@given(ENTRIES, ENTRIES, st.integers(1, 5))
def test_prefix_settings_are_equal_iff_the_entries_are_equal(first, second, epochs):
    configs = [Config.from_dict(entries) for entries in (first, second)]
    a, b = ({n: e for n, e in c.trainer.entry_epochs.items() if e < epochs} for c in configs)
    assert (configs[0].get_prefix_settings(epochs) == configs[1].get_prefix_settings(epochs)) == (
        a == b
    )
