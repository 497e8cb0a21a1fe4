"""Configurations of small generators and critics."""

import torch

from tiny_seq2seq import get_tiny_seq2seq
from tst_search.modeling.generator import BUNDLED_GENERATORS
from tst_search.training.config import Config
from tst_search.training.critics import CLASSIFIERS, DISCRIMINATORS

GENERATORS = [*BUNDLED_GENERATORS, "toy_generators:TinyAutoregressive"]
CRITICS = [{"classifiers": name} for name in [*CLASSIFIERS, "cnn+bert"]] + [
    {"classifiers": "none", "discriminator": name} for name in DISCRIMINATORS
]
_TRAINER_SETTINGS = {
    "loss_order": "together",
    "epochs": 2,
    "steps_per_epoch": 4,
    "batch_size": 16,
    "warmup_steps": 1,
    "n_d": 1,
    "discriminator_width": 32,
    "discriminator_layers": 1,
}
_GENERATOR_SETTINGS = {
    "bert": {"pretrained": "google/bert_uncased_L-2_H-128_A-2"},
    "style_transformer": {"width": 32, "layers": 2},
}


def make_small_config(generator, **overrides):
    """Return the `Config` of a short training run of a small `generator`, with `overrides`."""
    settings = _TRAINER_SETTINGS | _GENERATOR_SETTINGS.get(generator, {})
    if generator == "seq2seq":
        settings["pretrained"] = get_tiny_seq2seq()
    return Config.from_dict({"generator": generator} | settings | overrides)


def flatten_weights(trainer):
    """Return a flat copy of the parameters of `trainer.generator`."""
    return torch.cat([p.detach().flatten() for p in trainer.generator.parameters()])


def make_polished_settings(language_model):
    """Return the settings of a short training run that reranks with `language_model`."""
    return {
        "decoding": "polished",
        "polish_model": language_model,
        "polish_weight": 0.3,
        "piece_bonus": 3,
        "polish_candidates": 3,
        "fluency_steps": 5,
        "loss_order": "together",
        "epochs": 3,
        "steps_per_epoch": 6,
        "batch_size": 16,
        "warmup_steps": 1,
    }
