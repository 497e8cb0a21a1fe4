"""The space keys that configure the search itself. None of them is searched."""

import re
import sys
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import UserError
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.model_selection import AUTO
from tst_search.evaluation.objective import (
    Constraint,
    Objective,
    OptimizationDirection,
    SelectOn,
    parse_metric_name,
)
from tst_search.evaluation.perplexity.causal_lm import GPT2
from tst_search.evaluation.scores import ENCODER_METRICS
from tst_search.modeling.settings import make_bounded_field
from tst_search.space.distributions import parse_value

_READER_FIELDS = {field_spec.name: field_spec for field_spec in fields(ReaderOptions)}
# The keys that take a value or a list, with an item for each objective.
_ITEM_TYPES = {
    "objective": str | None,
    "direction": Literal["auto", OptimizationDirection],
    "target": float | None,
}
_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s)?")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The budget, resources, evaluation and algorithms of a search. See docs/spaces.md.

    Build it with `from_values`, which checks the type, choices and bounds of each field.
    """

    data: str | None = None
    reader: ReaderOptions = field(default_factory=ReaderOptions)  # its fields are top-level keys
    without_pairs: str | None = None  # the space that replaces this one on a non-parallel corpus
    seed: int = make_bounded_field(0, minimum=0)
    trials: int | None = make_bounded_field(None, minimum=1)
    time: str | None = None
    trial_timeout: str | None = None
    node_timeout: str | None = "30m"
    cpus: int = make_bounded_field(1, minimum=1)
    gpus: float | None = make_bounded_field(None, minimum=0)
    memory_gb: float | None = make_bounded_field(None, exclusive_minimum=0)
    concurrent_trials: int | None = make_bounded_field(None, minimum=1)
    language_model: str = AUTO
    english_language_model: str = GPT2  # what `auto` selects for an English corpus
    meaning_model: str | None = AUTO
    judge: str = "cnn"
    checkpoint_gb: float = make_bounded_field(10.0, minimum=0)

    objective: tuple[str, ...] = ()
    direction: tuple[str, ...] = ()  # one for each objective, or one for all
    target: tuple[float, ...] = ()  # one for each objective
    constraints: tuple[str, ...] = ()
    select_on: SelectOn = "search"

    # From Python, either may also be an Optuna object.
    sampler: Literal["model", "grid", "random", "tpe", "gp", "qmc", "nsga2"] = "model"
    pruner: Literal["schedule", "median", "hyperband", "none"] = "schedule"
    seeds: int = make_bounded_field(3, minimum=1, maximum=100)
    leaders: int = make_bounded_field(2, minimum=1, maximum=100)
    baseline: Literal["together", "none"] = "together"
    final_trials: int = make_bounded_field(0, minimum=0)
    final_scale: int = make_bounded_field(4, minimum=2)

    def __post_init__(self) -> None:
        if self.gpus and self.gpus > 1:
            raise UserError(f"gpus: a trial trains on one GPU at most, not {self.gpus:g}.")
        self._check_objectives()
        for text in self.constraints:
            Constraint.parse(text)
        if self._encoder_metrics and not self.evaluator_config.meaning_model:
            raise UserError(
                f"{self._encoder_metrics[0]} needs a sentence encoder, but meaning_model is none."
            )
        EvaluatorConfig(judge=self.judge)  # validates the name
        for key in ("time", "trial_timeout", "node_timeout"):
            if _parse_duration(text := getattr(self, key)) == 0:
                raise UserError(
                    f"{key}: expected a duration such as 90s, 20m or 1h30m, not '{text}'."
                )

    def _check_objectives(self) -> None:
        names = [parse_metric_name("objective", name) for name in self.objective]
        if len(set(names)) < len(names):
            raise UserError(f"objective: [{', '.join(names)}] has a metric twice.")
        objective_count = len(names) or 1
        for key, allowed_counts in (("direction", (0, 1)), ("target", (0,))):
            if (count := len(getattr(self, key))) not in (*allowed_counts, objective_count):
                raise UserError(
                    f"{key}: expected one value for each objective, so {objective_count}, "
                    f"not {count}."
                )
        is_disabled = (
            self.pruner in ("schedule", "none") or type(self.pruner).__name__ == "NopPruner"
        )
        if objective_count > 1 and not is_disabled:
            raise UserError(
                "pruner: Optuna's pruners compare one objective, and this search has "
                f"{objective_count}. Remove the pruner."
            )

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Parse the option keys of a space's `values`; raise `UserError` for an invalid value."""
        parsed_values = {
            key: _parse_option(field_spec, values[key])
            for key, field_spec in OPTION_FIELDS.items()
            if key in values
        }
        reader_values = {key: parsed_values.pop(key) for key in _READER_FIELDS if key in values}
        return cls(reader=ReaderOptions(**reader_values), **parsed_values)

    def build_objective(self, corpus: Corpus) -> Objective:
        """Return the objective for `corpus`, which determines the default metric."""
        return Objective.from_corpus(
            corpus,
            objectives=[parse_metric_name("objective", name) for name in self.objective],
            directions=self.direction,
            constraints=tuple(map(Constraint.parse, self.constraints)),
            select_on=self.select_on,
        )

    @property
    def reader_keywords(self) -> dict[str, Any]:
        """The keyword arguments of `load_corpus` that differ from their defaults."""
        return {
            key: value
            for key, field_spec in _READER_FIELDS.items()
            if (value := getattr(self.reader, key)) != field_spec.default
        }

    @property
    def evaluator_config(self) -> EvaluatorConfig:
        """The models that score a trial's outputs."""
        meaning_model = self.meaning_model if self._encoder_metrics else None
        return EvaluatorConfig(self.language_model, self.judge, meaning_model=meaning_model)

    @property
    def _encoder_metrics(self) -> list[str]:
        names = [parse_metric_name("objective", name) for name in self.objective]
        names += [Constraint.parse(text).metric for text in self.constraints]
        return [name for name in names if name in ENCODER_METRICS]

    @property
    def time_limit_seconds(self) -> float | None:
        """`time` in seconds, or None without a time limit."""
        return _parse_duration(self.time)

    @property
    def trial_timeout_seconds(self) -> float | None:
        """`trial_timeout` in seconds, or None without a timeout."""
        return _parse_duration(self.trial_timeout)

    @property
    def node_timeout_seconds(self) -> float | None:
        """`node_timeout` in seconds, or None without a timeout."""
        return _parse_duration(self.node_timeout)


# The dataclass field of each space key that is an option.
OPTION_FIELDS = _READER_FIELDS | {
    field_spec.name: field_spec for field_spec in fields(Options) if field_spec.name != "reader"
}


def _parse_option(field_spec: Any, raw_value: Any) -> Any:
    key = field_spec.name
    if key in ("sampler", "pruner") and (optuna := sys.modules.get("optuna")):
        base_class = getattr(getattr(optuna, f"{key}s"), f"Base{key.title()}")
        if isinstance(raw_value, base_class):
            return raw_value
    if key not in _ITEM_TYPES:
        return parse_value(field_spec, raw_value)
    item_spec = copy(field_spec)
    item_spec.type = _ITEM_TYPES[key]
    items = raw_value if isinstance(raw_value, list | tuple) else [raw_value]
    if key == "direction":  # Optuna spells it `maximize`
        items = [re.sub("ize$", "ise", str(item).lower()) for item in items]
    return tuple(v for item in items if (v := parse_value(item_spec, item)) is not None)


def _parse_duration(text: str | None) -> float | None:
    """Convert `text`, such as `1h30m`, to seconds. Malformed text gives zero."""
    if text is None:
        return None
    match = _DURATION.fullmatch("".join(text.lower().split()))
    hours, minutes, seconds = map(float, match.groups("0")) if match else (0, 0, 0)
    return 3600 * hours + 60 * minutes + seconds
