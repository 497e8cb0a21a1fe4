"""A configuration: the trainer's settings and the generator's, as one set of flat keys."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, get_type_hints

from tst_search.corpus.corpus import Corpus
from tst_search.errors import UserError, format_suggestion
from tst_search.hashing import compute_hash
from tst_search.modeling.generator import get_generator_class
from tst_search.modeling.settings import Settings
from tst_search.training.trainer_config import NONE, TrainerConfig, get_trainer_config_class


@dataclass(frozen=True)
class Config:
    """All that determines a model, apart from the data, the seed and the device."""

    trainer: TrainerConfig
    model: Settings

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Config:
        """Build the canonical configuration from the flat keys and values `values`.

        Raises:
            UserError: A key is neither the trainer's nor the generator's, or a value is invalid.
        """
        generator = values.get("generator", TrainerConfig.generator)
        extra_losses = values.get("extra_losses", NONE)
        valid_keys = get_setting_fields(generator, extra_losses)
        trainer_config_class = get_trainer_config_class(extra_losses)
        if unknown_keys := values.keys() - valid_keys.keys():
            key = min(unknown_keys)
            raise UserError(f"'{key}' is not a setting. {format_suggestion(key, valid_keys)}")
        trainer_values = {
            key: values[key] for key in values.keys() & trainer_config_class.__dataclass_fields__
        }
        generator_values = {key: values[key] for key in values.keys() - trainer_values.keys()}
        generator_class = get_generator_class(generator)
        trainer_config = trainer_config_class(
            **{**generator_class.loop_defaults, **trainer_values}
        ).to_canonical()
        return cls(trainer_config, generator_class.settings_class(**generator_values))

    def to_dict(self) -> dict[str, Any]:
        """Return the active settings, as `from_dict` accepts them and a trial records them."""
        return self.trainer.get_active_values() | self.model.get_active_values()

    @cached_property
    def key(self) -> str:
        """A hash that is equal for two configurations that train the same model."""
        return compute_hash(self.to_dict())

    def get_prefix_settings(self, epoch_count: int) -> dict[str, Any]:
        """Return the settings that affect the first `epoch_count` epochs.

        Trials with equal results can share the checkpoint of those epochs.
        """
        trainer_config, ignored_keys = self.trainer, self.model.rewriting_only()
        if epoch_count < trainer_config.first_full_epoch:
            trainer_config = trainer_config.with_entries(
                {
                    name: entry_epoch
                    for name, entry_epoch in trainer_config.entry_epochs.items()
                    if entry_epoch < epoch_count
                }
            )
            # No epoch can be the best yet, and `epochs` affects only the learning rate's decay.
            ignored_keys = {*ignored_keys, "patience", "epoch_metric"}
            if trainer_config.decay == NONE:
                ignored_keys.add("epochs")
        values = Config(trainer_config, self.model).to_dict()
        return {key: value for key, value in values.items() if key not in ignored_keys}

    def get_corpus_digests(self, corpus: Corpus) -> dict[str, str]:
        """Return hashes of what this configuration reads of `corpus`, beyond its `train_digest`."""
        digests = {}
        if corpus.direction:
            digests["transfer direction"] = compute_hash(corpus.direction)
        if self.trainer.supervised:
            digests["set of training pairs"] = corpus.pairs_digest
        if get_generator_class(self.trainer.generator).has_tokenizer:
            digests["raw text"] = corpus.raw_digest
        return digests

    @property
    def name(self) -> str:
        """The main searched dimensions, as in `rec-bt-class p3 cnn+bert`."""
        trainer_config = self.trainer
        period = f"p{trainer_config.period}" if trainer_config.period else NONE
        if trainer_config.first_full_epoch > 1 and not trainer_config.period:
            period = "e" + ",".join(map(str, sorted(set(trainer_config.entry_epochs.values()))))
        parts = [
            trainer_config.loss_order,
            period,
            trainer_config.classifiers,
            trainer_config.discriminator,
        ]
        if trainer_config.generator != TrainerConfig.generator:
            parts.insert(0, trainer_config.generator.rpartition(":")[2])
        if trainer_config.discriminator != NONE and trainer_config.discriminator_samples != "both":
            parts.append(f"{trainer_config.discriminator_samples}-only")
        return " ".join(part for part in parts if part != NONE)

    @property
    def pretrained_models(self) -> list[str]:
        """The names of the pretrained models that the generator and the critics load."""
        return self.model.list_pretrained_models() + self.trainer.list_pretrained_models()


def get_setting_fields(generator: str, extra_losses: str = NONE) -> dict[str, Any]:
    """Return the dataclass field of each key of a configuration with these two settings.

    Raises:
        UserError: `generator` or `extra_losses` cannot be imported, or they define the same key.
    """
    settings_class = get_generator_class(
        generator
    ).settings_class  # a notebook may have redefined it
    classes: list[Any] = [get_trainer_config_class(extra_losses), settings_class]
    return _collect_fields(generator, *classes)


@cache
def _collect_fields(generator: str, *classes: Any) -> dict[str, Any]:
    fields_by_name = {}
    for settings_class in classes:
        types = get_type_hints(settings_class)  # resolves string annotations
        for spec in fields(settings_class):
            if spec.name in fields_by_name and spec.name not in TrainerConfig.__dataclass_fields__:
                raise UserError(
                    f"extra_losses: {spec.name} is a key of generator '{generator}' already. "
                    "Rename that function."
                )
            fields_by_name[spec.name] = copy(spec)
            fields_by_name[spec.name].type = types[spec.name]
    return fields_by_name
