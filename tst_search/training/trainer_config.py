"""The training settings that all generators share, and their canonical form."""

from dataclasses import dataclass, fields, make_dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Literal

from tst_search.device import Precision
from tst_search.errors import MissingCriticError, UserError, format_suggestion
from tst_search.modeling.settings import Settings, make_bounded_field
from tst_search.modeling.transformer import check_width
from tst_search.training.critics import CLASSIFIERS, DISCRIMINATORS
from tst_search.training.critics.discriminators import Samples
from tst_search.training.loss_schedule import TOGETHER, LossOrder
from tst_search.training.losses import LOSSES, SUPERVISED, parse_extra_losses

NONE = "none"


@dataclass(frozen=True, kw_only=True)
class TrainerConfig(Settings):
    """The trainer's keys of a search space. docs/spaces.md describes each one."""

    generator: str = "editor"
    loss_order: str = "rec-class-bt"
    period: int | None = make_bounded_field(1, minimum=1)
    rec_entry: int | None = make_bounded_field(None, minimum=0)
    bt_entry: int | None = make_bounded_field(None, minimum=0)
    class_entry: int | None = make_bounded_field(None, minimum=0)
    sup_entry: int | None = make_bounded_field(None, minimum=0)
    supervised: bool = False
    extra_losses: str = NONE
    classifiers: str = "cnn"
    discriminator: str = NONE

    epochs: int = make_bounded_field(8, minimum=1)
    steps_per_epoch: int = make_bounded_field(100, minimum=1)
    patience: int = make_bounded_field(3, minimum=1)
    epoch_metric: Literal["objective", "g2"] = "objective"
    batch_size: int = make_bounded_field(64, minimum=1, maximum=65_536)
    learning_rate: float = make_bounded_field(3e-3, exclusive_minimum=0)
    warmup_steps: int = make_bounded_field(40, minimum=0)
    decay: Literal["linear", "none"] = "linear"
    weight_decay: float = make_bounded_field(0.01, minimum=0)
    clip_norm: float = make_bounded_field(5.0, exclusive_minimum=0)
    min_count: int = make_bounded_field(3, minimum=1)
    max_words: int | None = make_bounded_field(None, minimum=1)
    train_sentences: int | None = make_bounded_field(None, minimum=1)
    train_pairs: int | None = make_bounded_field(None, minimum=1)
    precision: Precision = "auto"

    rec_weight: float = make_bounded_field(1.0, exclusive_minimum=0)
    bt_weight: float = make_bounded_field(0.3, exclusive_minimum=0)
    class_weight: float = make_bounded_field(0.3, exclusive_minimum=0)
    sup_weight: float = make_bounded_field(1.0, exclusive_minimum=0)
    class_on_reconstruction: bool = False
    bert_model: str = "google/bert_uncased_L-2_H-128_A-2"

    n_d: int = make_bounded_field(1, minimum=1)
    n_f: int = make_bounded_field(4, minimum=1)
    discriminator_samples: Samples = "both"
    discriminator_width: int = make_bounded_field(64, minimum=8, maximum=4096)
    discriminator_layers: int = make_bounded_field(1, minimum=1, maximum=48)
    discriminator_learning_rate: float = make_bounded_field(2e-3, exclusive_minimum=0)

    @property
    def loss_names(self) -> list[str]:
        """The losses that `loss_order` can name."""
        return [*LOSSES, SUPERVISED, *parse_extra_losses(self.extra_losses)]

    @property
    def references(self) -> list[str]:
        """The `module:name` of the custom generator and of each custom loss."""
        candidates = [self.generator, *parse_extra_losses(self.extra_losses).values()]
        return [reference for reference in candidates if ":" in reference]

    @cached_property
    def entry_epochs(self) -> dict[str, int]:
        """For each loss in use, the number of epochs before its entry."""
        names = self.loss_names
        if self.loss_order.strip().lower() == TOGETHER and not self.supervised:
            names.remove(SUPERVISED)
        order = LossOrder.parse(self.loss_order, names)
        entries = order.get_entries(self.period or 0)
        for name in entries:
            if (explicit_entry := getattr(self, f"{name}_entry")) is not None:
                entries[name] = explicit_entry
            elif self.period is None and name not in order.stages[0]:
                raise UserError(
                    f"period: loss_order '{self.loss_order}' needs one, of 1 or more epochs."
                )
        first_entry = min(entries.values())  # training starts at the first entry
        return {name: entry - first_entry for name, entry in entries.items()}

    @property
    def classifier_names(self) -> list[str]:
        """The names in `classifiers`, in canonical order. An unknown one raises `UserError`."""
        names = set("".join(self.classifiers.lower().split()).split("+"))
        if names == {NONE}:
            return []
        if unknown_names := names - CLASSIFIERS.keys():
            name = min(unknown_names)
            choices = [*CLASSIFIERS, "+".join(CLASSIFIERS), NONE]
            raise UserError(f"classifiers: '{name}' is unknown. {format_suggestion(name, choices)}")
        return [name for name in CLASSIFIERS if name in names]

    @property
    def entry_steps(self) -> dict[str, int]:
        """For each loss in use, the number of steps before its entry."""
        return {name: entry * self.steps_per_epoch for name, entry in self.entry_epochs.items()}

    @property
    def first_full_epoch(self) -> int:
        """The first epoch, counted from 1, that trains on every loss."""
        return max(self.entry_epochs.values()) + 1

    def should_stop(self, epoch_count: int, best_epoch: int | None) -> bool:
        """Return whether `epoch_count` reaches `epochs`, or `best_epoch` plus `patience`."""
        has_stalled = best_epoch is not None and epoch_count - best_epoch >= self.patience
        return has_stalled or epoch_count >= self.epochs

    def to_canonical(self) -> TrainerConfig:
        """Return the form that is equal for all settings that train the same model.

        Raises:
            UserError: A critic or loss is unknown, or a loss would enter after the last epoch.
        """
        if self.discriminator.lower() not in (choices := [*DISCRIMINATORS, NONE]):
            raise UserError(
                f"discriminator: '{self.discriminator.lower()}' is unknown. "
                + format_suggestion(self.discriminator, choices)
            )
        check_width("discriminator_width", self.discriminator_width)
        if self.first_full_epoch > self.epochs:
            last_loss = max(self.entry_epochs, key=self.entry_epochs.__getitem__)
            cause_key = (
                "period" if getattr(self, f"{last_loss}_entry") is None else f"{last_loss}_entry"
            )
            raise UserError(
                f"epochs: with {cause_key} {getattr(self, cause_key)}, the last loss of "
                f"'{self.loss_order}' enters in epoch {self.first_full_epoch}, but epochs is "
                f"{self.epochs}. Raise epochs, or lower {cause_key}."
            )
        return self.with_entries(self.entry_epochs)

    def with_entries(self, entries: dict[str, int]) -> TrainerConfig:
        """Return the canonical form with only the losses in `entries`, at those entry epochs.

        Raises:
            MissingCriticError: `entries` has `class`, but no critic is configured.
        """
        classifiers, discriminator = self.classifier_names, self.discriminator.lower()
        if "class" not in entries:
            classifiers, discriminator = [], NONE
        elif not classifiers and discriminator == NONE:
            raise MissingCriticError(
                "The class loss needs a critic, but classifiers and discriminator are both none."
            )
        extra_references = {
            name: reference
            for name, reference in parse_extra_losses(self.extra_losses).items()
            if name in entries
        }
        is_supervised = SUPERVISED in entries
        names = [*LOSSES, *[SUPERVISED] * is_supervised, *extra_references]
        # Entries that are evenly spaced are written as a period.
        gaps = {b - a for a, b in pairwise(sorted(set(entries.values())))}
        entry_fields: dict[str, Any] = {
            f"{name}_entry": entries.get(name) if len(gaps) > 1 else None
            for name in self.loss_names
        }
        return replace(
            self,
            loss_order=LossOrder.from_entries(entries, names).to_string(names),
            period=gaps.pop() if len(gaps) == 1 else None,
            supervised=is_supervised,
            extra_losses="+".join(extra_references.values()) or NONE,
            classifiers="+".join(classifiers) or NONE,
            discriminator=discriminator,
            **entry_fields,
        )

    def get_unused_keys(self) -> set[str]:
        """Return the keys that have no effect, given the losses and critics in use."""
        keys = [spec.name for spec in fields(self)]
        unused_keys = {key for key in keys if key.endswith("_entry") and getattr(self, key) is None}
        unused_keys |= {key for key in keys if key.endswith("_weight")}
        unused_keys -= {f"{loss}_weight" for loss in self.entry_epochs}
        if self.extra_losses == NONE:
            unused_keys.add("extra_losses")
        if SUPERVISED not in self.entry_epochs:
            unused_keys |= {"supervised", "train_pairs"}
        if "class" not in self.entry_epochs:
            unused_keys.add("class_on_reconstruction")
        if "bert" not in self.classifier_names:
            unused_keys.add("bert_model")
        if self.discriminator == NONE:
            unused_keys |= {
                "n_d",
                "n_f",
                *(key for key in keys if key.startswith("discriminator_")),
            }
        return unused_keys

    def list_pretrained_models(self) -> list[str]:
        """Return the names of the pretrained models that the critics load."""
        return [self.bert_model] if "bert" in self.classifier_names else []


@cache
def get_trainer_config_class(extra_losses: str) -> type[TrainerConfig]:
    """Return `TrainerConfig`, with a weight and an entry field for each of `extra_losses`."""
    extra_fields: list[tuple[str, Any, Any]] = []
    for name in parse_extra_losses(extra_losses):
        extra_fields.append((f"{name}_weight", float, make_bounded_field(1.0, exclusive_minimum=0)))
        extra_fields.append((f"{name}_entry", int | None, make_bounded_field(None, minimum=0)))
    if not extra_fields:
        return TrainerConfig
    return make_dataclass(
        "TrainerConfig", extra_fields, bases=(TrainerConfig,), frozen=True, kw_only=True
    )
