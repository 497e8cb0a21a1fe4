"""Auxiliary models, trained once per corpus and cached: style classifiers, critics, the LSTM."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import Batch, BucketBatchLoader, TokenizedDataset
from tst_search.device import DeviceConfig, Precision
from tst_search.hashing import compute_hash
from tst_search.storage.backends import Storage
from tst_search.storage.verified_cache import get_intact_file, is_safetensors, log_rebuild

AuxiliaryLoss = Callable[[Any, Batch], Tensor]  # (model, batch) -> scalar loss
# A context variable and not an argument: the public `Generator.prepare(text)` has no parameter for
# the store, and the evaluator and the critics load their models lazily, far below the callers that
# know the run directory.
_MODEL_STORE: ContextVar[Storage | None] = ContextVar("model_store", default=None)


@dataclass(frozen=True, kw_only=True)
class AuxiliaryTrainingConfig:
    """The hyperparameters that, with the dataset, determine the weights. `name` is the seed."""

    name: str
    architecture: object
    learning_rate: float
    max_steps: int
    min_steps: int = 200
    max_epochs: int = 2
    batch_size: int = 128
    data_fraction: float = 0.8  # of the dataset: each model trains on its own random sample
    version: int = 1

    def to_dict(self) -> dict[str, object]:
        """Return the values under fixed keys, which stored file names and signatures hash."""
        return {
            "name": self.name,
            "architecture": self.architecture,
            "learning_rate": self.learning_rate,
            "max_steps": self.max_steps,
            "min_steps": self.min_steps,
            "passes": self.max_epochs,
            "batch_size": self.batch_size,
            "share": self.data_fraction,
            "version": self.version,
        }

    def create_batch_loader(
        self, dataset: TokenizedDataset, device: torch.device
    ) -> BucketBatchLoader:
        """Return the loader of this model's sample of `dataset`, with batches on `device`."""
        stream = (self.name,)
        return BucketBatchLoader(
            dataset,
            batch_size=self.batch_size,
            seed_key=stream,
            device=device,
            fraction=self.data_fraction,
        )


@contextmanager
def use_model_store(storage: Storage) -> Iterator[None]:
    """Store auxiliary models in `storage` as well as in the cache, within the `with` block.

    `storage` is a search's run directory, so all nodes and resumed runs load the same weights.
    """
    token = _MODEL_STORE.set(storage)
    try:
        yield
    finally:
        _MODEL_STORE.reset(token)


def load_or_train_weights(
    name: str,
    train: Callable[[], bytes],
    cache_name: str | None = None,
    is_intact: Callable[[bytes], bool] = is_safetensors,
) -> bytes:
    """Return serialized weights from the model store, from the cache, or from `train`.

    Args:
        name: The file name in the model store.
        train: Trains the model and returns its serialized weights.
        cache_name: The file name in the cache. Defaults to `name`.
        is_intact: Validates a stored copy. One that fails is replaced.
    """
    storage, stored_path = _MODEL_STORE.get(), f"classifiers/{name}"
    if storage and storage.exists(stored_path):
        if is_intact(weights := storage.read(stored_path)):
            return weights
        log_rebuild(storage.format_path(stored_path))
    weights = get_intact_file(f"classifiers/{cache_name or name}", train, is_intact).read_bytes()
    if storage:
        storage.write(stored_path, weights)
    return weights


def _compute_classification_loss(model: nn.Module, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.sentences), batch.styles)


def load_or_train_model(
    build_model: Callable[[], nn.Module],
    config: AuxiliaryTrainingConfig,
    dataset: TokenizedDataset,
    device_config: DeviceConfig,
    loss: AuxiliaryLoss = _compute_classification_loss,
    precision: Precision = "auto",
) -> nn.Module:
    """Return a frozen model of `dataset`, and train it first unless its weights are stored.

    Args:
        build_model: Returns the untrained model.
        config: The training hyperparameters.
        dataset: The training set.
        device_config: Selects the device. Its thread count and precision are ignored.
        loss: The training loss. Defaults to the cross-entropy of the style labels.
        precision: The training precision.
    """
    # Independent of the trial's threads and precision, so that any trial can fill the cache.
    is_cuda = device_config.device.type == "cuda"
    device_config = replace(DeviceConfig.detect(gpu=is_cuda, precision=precision), threads=1)
    cache_key = compute_hash(config.to_dict(), dataset.digest, str(device_config))
    with device_config.activate():
        device_config.seed(config.name)
        model = build_model().to(device_config.device)
        weights = load_or_train_weights(
            f"{config.name}-{compute_hash(config.to_dict(), dataset.digest)}.safetensors",
            lambda: save(_train_model(model, config, dataset, device_config, loss)),
            cache_name=f"{config.name}-{cache_key}.safetensors",
        )
    model.load_state_dict(load(weights))
    return model.eval().requires_grad_(False)


def _train_model(
    model: nn.Module,
    config: AuxiliaryTrainingConfig,
    dataset: TokenizedDataset,
    device_config: DeviceConfig,
    loss: AuxiliaryLoss,
) -> dict[str, Tensor]:
    batches = config.create_batch_loader(dataset, device_config.device)
    epoch_steps = config.max_epochs * batches.batches_per_pass
    total_steps = min(config.max_steps, max(config.min_steps, epoch_steps))
    optimizer = torch.optim.AdamW(model.train().parameters(), fused=True)
    for step in range(total_steps):
        multiplier = get_lr_multiplier(step, total_steps)
        optimizer.param_groups[0]["lr"] = config.learning_rate * multiplier
        with device_config.autocast():
            loss_value = loss(model, batches[step])
        optimizer.zero_grad()
        loss_value.backward()
        optimizer.step()
    return model.state_dict()


def get_lr_multiplier(step: int, total_steps: int | None, warmup_steps: int = 40) -> float:
    """Return the learning rate multiplier at `step`.

    It is a linear warmup over `warmup_steps`, times a linear decay to zero at `total_steps`.
    With `total_steps=None` there is no decay.
    """
    decay = 1 - step / total_steps if total_steps else 1
    return min(1.0, (step + 1) / max(1, warmup_steps)) * decay
