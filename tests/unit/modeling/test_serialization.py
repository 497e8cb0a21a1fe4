"""The split of a stored configuration between the trainer and the generator."""

from dataclasses import fields

from tst_search.modeling.serialization import TRAINER_KEYS
from tst_search.training.trainer_config import TrainerConfig


def test_trainer_keys_are_the_fields_of_trainer_config():
    assert {field.name for field in fields(TrainerConfig)} == TRAINER_KEYS
