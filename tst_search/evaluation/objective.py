"""The objective of a search: its metrics, their constraints and the validation split."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Literal, cast

from tst_search.corpus.corpus import Corpus, Split
from tst_search.errors import UserError, format_suggestion
from tst_search.evaluation.scores import METRICS, OPTIONAL_METRICS, is_custom_metric
from tst_search.imports import import_object

SelectOn = Literal["search", "dev"]
OptimizationDirection = Literal["maximise", "minimise"]

_REFERENCE_METRICS = ("bleu_h", "bleu_h4", "g2_h4", "gm4_h4", "chrf", "bleu_cased")
_PERPLEXITY_METRICS = ("ppl", "gm4", "gm4_h4")
_LOWER_IS_BETTER = ("ppl", "copy_rate")
_RELATIONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONSTRAINT = re.compile(r"([\w.:]+)\s*([<>]=?)\s*(-?\d+(?:\.\d+)?)")


def parse_metric_name(key: str, text: str) -> str:
    """Return the metric that `text` names, or raise a `UserError` that cites the space `key`."""
    if is_custom_metric(text):
        return text.strip()
    if "," in text:
        raise UserError(f"{key}: '{text}' is not one metric. Write a list as [{text}].")
    names = (*METRICS, *OPTIONAL_METRICS)
    if (name := text.strip().lower()) not in names:
        raise UserError(
            f"{key}: '{text}' is not a metric. {format_suggestion(name, names)} "
            "Name one of your own as module:function."
        )
    return name


@dataclass(frozen=True)
class Constraint:
    """A bound on a metric, such as `sta >= 90`."""

    metric: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Constraint:
        """Parse `text`, such as "sta >= 90". Raise `UserError` if it is malformed."""
        if not (match := _CONSTRAINT.fullmatch(text.strip())):
            raise UserError(
                f"constraints: expected a metric, one of {' '.join(_RELATIONS)} and a number, "
                f"as in 'sta >= 90', not '{text}'. Write several as [sta >= 90, ppl < 300]."
            )
        return cls(parse_metric_name("constraints", match[1]), match[2], float(match[3]))

    def __str__(self) -> str:
        return f"{self.metric} {self.relation} {self.bound:.12g}"

    def is_satisfied(self, metrics: Mapping[str, float]) -> bool:
        """Return whether the metric is defined in `metrics` and within the bound."""
        value = metrics.get(self.metric)
        return value is not None and bool(_RELATIONS[self.relation](value, self.bound))

    def compute_violation(self, metrics: Mapping[str, float]) -> float:
        """Return the relative distance of `metrics` from the bound, or 0 if it is satisfied."""
        if self.is_satisfied(metrics):
            return 0.0
        value = metrics.get(self.metric, 0.0)
        return abs(value - self.bound) / (max(abs(value), abs(self.bound)) or 1.0)


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The metric `objective`, optimized under `constraints` on the split `select_on`.

    `others` has any further objectives, each with its direction. The first objective then still
    ranks the leaderboard, and decides the verdict on sequencing.
    """

    objective: str
    direction: OptimizationDirection = "maximise"
    others: tuple[tuple[str, OptimizationDirection], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    select_on: SelectOn = "search"

    @classmethod
    def from_corpus(
        cls,
        corpus: Corpus,
        *,
        objectives: Sequence[str] = (),
        directions: Sequence[str] = (),
        constraints: tuple[Constraint, ...] = (),
        select_on: SelectOn = "search",
    ) -> Objective:
        """Create an objective, with defaults for `objectives` and `directions` that suit `corpus`.

        Raises:
            UserError: `corpus` lacks the references or dev set that the arguments require, or a
                custom metric is not an importable function.
        """
        if select_on == "dev" and not all(d.sentences for d in corpus.get_directions("dev")):
            raise UserError(
                "select_on: dev needs a dev file for each style that is rewritten. "
                "Add those, or have them made with --dev-size."
            )
        references = bool(corpus.references) and select_on == "search"
        objectives = objectives or ["gm4_h4" if references else "gm4"]
        for metric in (*objectives, *(constraint.metric for constraint in constraints)):
            if is_custom_metric(metric) and not callable(import_object("objective", metric)):
                raise UserError(f"objective: '{metric}' is not a function.")
            if metric in _REFERENCE_METRICS and not references:
                subject = "dev sentences have" if select_on == "dev" else "corpus has"
                raise UserError(f"{metric} needs references, and the {subject} none.")
        return cls.from_lists(objectives, directions, constraints, select_on)

    @classmethod
    def from_lists(
        cls,
        objectives: Sequence[str],
        directions: Sequence[str],
        constraints: tuple[Constraint, ...],
        select_on: SelectOn,
    ) -> Objective:
        """Create an objective. `directions` repeats to the length of `objectives`."""
        (objective, direction), *others = (
            (name, _resolve_direction(name, direction))
            for name, direction in zip(objectives, cycle(directions or ["auto"]), strict=False)
        )
        return cls(
            objective=objective,
            direction=direction,
            others=tuple(others),
            constraints=constraints,
            select_on=select_on,
        )

    def __str__(self) -> str:
        bounds = " with " + " and ".join(map(str, self.constraints)) if self.constraints else ""
        goals = " and ".join(f"{direction} {name}" for name, direction in self.directions.items())
        return f"{goals}{bounds} on the {self.select_on} split"

    @cached_property
    def directions(self) -> dict[str, OptimizationDirection]:
        """The direction of each objective, in order."""
        return dict([(self.objective, self.direction), *self.others])

    @cached_property
    def objectives(self) -> tuple[str, ...]:
        """The names of all the objectives."""
        return tuple(self.directions)

    @cached_property
    def signs(self) -> tuple[int, ...]:
        """For each objective, 1 if it is maximized and -1 if it is minimized."""
        return tuple(1 if d == "maximise" else -1 for d in self.directions.values())

    @property
    def has_several(self) -> bool:
        """Whether there is more than one objective."""
        return bool(self.others)

    @property
    def holdout_split(self) -> Split:
        """The test lines that model selection does not use."""
        return "all" if self.select_on == "dev" else "holdout"

    @property
    def custom_metrics(self) -> list[str]:
        """The sorted names of the custom metrics in the objective and constraints."""
        return sorted(
            set(filter(is_custom_metric, (*self.objectives, *(c.metric for c in self.constraints))))
        )

    @property
    def optional_metrics(self) -> list[str]:
        """The metrics in the objective and constraints that a trial computes only on request."""
        names = {*self.objectives, *(c.metric for c in self.constraints)}
        return [name for name in OPTIONAL_METRICS if name in names]

    @property
    def extra_metrics(self) -> list[str]:
        """The optional and custom metrics, which an `Evaluator` adds to the standard ones."""
        return [*self.optional_metrics, *self.custom_metrics]

    def get_epoch_metric(self, epoch_metric: str) -> str:
        """Return the metric that ranks a trial's epochs, given the `epoch_metric` setting."""
        omits_perplexity = epoch_metric == "g2" and self.objective in METRICS
        return self.objective.replace("gm4", "g2") if omits_perplexity else self.objective

    def needs_perplexity(self, metric: str) -> bool:
        """Return whether `metric`, another objective or a constraint needs a full evaluation."""
        metrics = (metric, *self.objectives[1:], *(c.metric for c in self.constraints))
        return any(m in _PERPLEXITY_METRICS or m not in METRICS for m in metrics)

    def to_signed_score(self, value: float) -> float:
        """Return the objective's `value`, negated if it is minimized, so that larger is better."""
        return value if self.direction == "maximise" else -value

    def to_signed_scores(self, metrics: Mapping[str, float]) -> tuple[float, ...]:
        """Return each objective in `metrics`, signed so that larger is better, or else -inf."""
        return tuple(
            sign * metrics[name] if name in metrics else -math.inf
            for name, sign in zip(self.objectives, self.signs, strict=True)
        )

    def compute_epoch_score(self, metrics: Mapping[str, float], metric: str) -> float:
        """Return the score that ranks a trial's epochs, given `metric` for the first objective.

        Several objectives are summed on an asinh scale. That ranks as their geometric mean does,
        and is also defined for values that are not positive.
        """
        first_score = self.to_signed_score(metrics[metric]) if metric in metrics else -math.inf
        if not self.others:
            return first_score
        return sum(map(math.asinh, (first_score, *self.to_signed_scores(metrics)[1:])))

    def has_reached(self, metrics: Mapping[str, float], targets: Sequence[float]) -> bool:
        """Return whether `metrics` are at least as good as `targets`, on every objective."""
        triples = zip(self.to_signed_scores(metrics), self.signs, targets, strict=True)
        return all(score >= sign * target for score, sign, target in triples)

    def find_violated_constraint(self, metrics: Mapping[str, float]) -> str | None:
        """Describe the first constraint that `metrics` violate, or return None."""
        for constraint in self.constraints:
            if not constraint.is_satisfied(metrics):
                value = metrics.get(constraint.metric)
                formatted_value = "undefined" if value is None else f"{value:.5g}"
                return (
                    f"{constraint.metric} is {formatted_value}, against the constraint {constraint}"
                )
        return None

    def to_dict(self) -> dict[str, object]:
        """Return the objective as the keys of a search space."""
        return {
            "objective": list(self.objectives) if self.others else self.objective,
            "direction": list(self.directions.values()) if self.others else self.direction,
            "constraints": [str(constraint) for constraint in self.constraints],
            "select_on": self.select_on,
        }


def _resolve_direction(metric: str, direction: str) -> OptimizationDirection:
    if direction != "auto":
        return cast(OptimizationDirection, direction)
    return "minimise" if metric in _LOWER_IS_BETTER else "maximise"
