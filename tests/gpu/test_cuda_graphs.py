"""Training steps captured as CUDA graphs."""

import numpy as np
import pytest
import torch

from gpu_training import CRITICS, GPU_MARKS, flatten_weights
from tst_search.training.config import Config
from tst_search.training.trainer import Trainer

pytestmark = GPU_MARKS


def train_both_ways(settings, context, monkeypatch, step_count):
    """Train with graphs and eagerly, assert equal results, and return the first's executor."""
    trainers, losses = [], []
    for graphs in ("1", "0"):
        monkeypatch.setenv("TST_SEARCH_CUDA_GRAPHS", graphs)
        trainers.append(Trainer(Config.from_dict(settings), 0, context))
        losses.append(trainers[-1].train(step_count))
    assert losses[0] == losses[1]
    assert torch.equal(*(flatten_weights(trainer.generator) for trainer in trainers))
    return trainers[0].executor


@pytest.mark.parametrize("generator", ["bert", "style_transformer"])
@pytest.mark.parametrize("critic", CRITICS[2:], ids=lambda critic: [*critic.values()][-1])
def test_graphs_give_the_eager_weights(generator, critic, make_settings, gpu_context, monkeypatch):
    settings = make_settings(generator, loss_order="rec-bt+class", epochs=3, steps_per_epoch=12)
    settings |= {"relaxation": "gumbel", "word_dropout": 0.1, "decay": "linear", "max_words": 10}
    settings |= {"final_temperature": 0.5, "temperature_steps": 30, "n_f": 2, **critic}
    executor = train_both_ways(settings, gpu_context, monkeypatch, 36)
    assert executor.fallback_reason is None
    assert executor.replay_count >= 12


def read_on_host(step):
    loss = step.generator.words.square().mean()
    return loss * float(step.batch.styles.sum())


def draw_in_numpy(step):
    return step.generator.words.square().mean() * np.random.default_rng().uniform(0.5, 1)


read_on_host.capturable = draw_in_numpy.capturable = True


def test_a_failed_capture_falls_back_to_eager_steps(make_settings, gpu_context, monkeypatch):
    settings = make_settings("style_transformer", extra_losses="test_cuda_graphs:read_on_host")
    executor = train_both_ways(settings, gpu_context, monkeypatch, 6)
    assert executor.fallback_reason.startswith("capture failed")


def test_a_frozen_host_value_falls_back_to_eager_steps(make_settings, gpu_context):
    settings = make_settings("style_transformer", extra_losses="test_cuda_graphs:draw_in_numpy")
    trainer = Trainer(Config.from_dict(settings | {"max_words": 10, "epochs": 4}), 0, gpu_context)
    trainer.train(12)
    assert "differed" in trainer.description
    assert trainer.executor.replay_count == 0
