"""Corpus-level metrics, their geometric means and their formatting."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

METRICS = (
    *("sta", "self_bleu", "bleu_h", "bleu_h4", "ppl"),
    *("g2", "g2_h4", "gm4", "gm4_h4", "length_ratio", "copy_rate"),
)
ENCODER_METRICS = ("meaning", "joint")  # these need `meaning_model`
# A trial computes these only if its objective or a constraint names them.
OPTIONAL_METRICS = ("chrf", "bleu_cased", *ENCODER_METRICS)


def compute_g2(sta: float, bleu: float) -> float:
    """Return the geometric mean of style accuracy `sta` and `bleu`."""
    return math.sqrt(sta * bleu)


def compute_gm4(sta: float, bleu: float, ppl: float) -> float:
    """Return the geometric mean of style accuracy `sta`, `bleu` and 1 / `ppl`."""
    return math.cbrt(sta * bleu / ppl)


def is_custom_metric(key: str) -> bool:
    """Return whether `key` names a custom metric, as `module:function`."""
    return ":" in key


def get_decimal_places(key: str) -> int:
    """Return the number of decimal digits with which the metric `key` is displayed."""
    is_small_scale = "gm4" in key or key in ("length_ratio", "meaning") or is_custom_metric(key)
    return 3 if is_small_scale else 0 if key == "ppl" else 1


def format_metric(key: str, value: float | None) -> str:
    """Format a `value` of the metric `key`, or return "-" for None."""
    return "-" if value is None else f"{value:.{get_decimal_places(key)}f}"


def format_interval(key: str, interval: tuple[float, float] | None) -> str:
    """Format an `interval` of the metric `key` as "low to high", or return "-" for None."""
    return " to ".join(format_metric(key, bound) for bound in interval) if interval else "-"


def format_delta(key: str, value: float) -> str:
    """Format a difference `value` in the metric `key`, with its sign."""
    return f"{value:+.{get_decimal_places(key)}f}"


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Corpus-level metrics. One that lacks its references or perplexity is None."""

    sta: float
    self_bleu: float
    bleu_h: float | None
    bleu_h4: float | None
    ppl: float | None
    length_ratio: float
    copy_rate: float
    reason: str | None  # why the outputs are not eligible
    signature: str
    own: dict[str, float] = field(default_factory=dict, hash=False)  # custom metrics, by name
    chrf: float | None = None
    bleu_cased: float | None = None
    meaning: float | None = None
    joint: float | None = None  # percent of outputs that are acceptable

    @property
    def eligible(self) -> bool:
        """Whether the outputs pass the eligibility rule."""
        return self.reason is None

    @property
    def g2(self) -> float:
        """The geometric mean of `sta` and `self_bleu`."""
        return compute_g2(self.sta, self.self_bleu)

    @property
    def g2_h4(self) -> float | None:
        """The geometric mean of `sta` and `bleu_h4`."""
        return None if self.bleu_h4 is None else compute_g2(self.sta, self.bleu_h4)

    @property
    def gm4(self) -> float | None:
        """The geometric mean of `sta`, `self_bleu` and 1 / `ppl`."""
        return None if self.ppl is None else compute_gm4(self.sta, self.self_bleu, self.ppl)

    @property
    def gm4_h4(self) -> float | None:
        """The geometric mean of `sta`, `bleu_h4` and 1 / `ppl`."""
        if self.ppl is None or self.bleu_h4 is None:
            return None
        return compute_gm4(self.sta, self.bleu_h4, self.ppl)

    def metrics(self) -> dict[str, float]:
        """Return the built-in and custom metrics that are defined, by key."""
        built_in = {key: value for key in METRICS if (value := getattr(self, key)) is not None}
        return built_in | self._get_optional_metrics() | self.own

    def _get_optional_metrics(self) -> dict[str, float]:
        return {key: value for key in OPTIONAL_METRICS if (value := getattr(self, key)) is not None}

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by their stored keys, without the derived metrics."""
        return {
            "sta": self.sta,
            "self_bleu": self.self_bleu,
            "bleu_h": self.bleu_h,
            "bleu_h4": self.bleu_h4,
            "ppl": self.ppl,
            "length_ratio": self.length_ratio,
            "copy_rate": self.copy_rate,
            "reason": self.reason,
            "signature": self.signature,
            "own": dict(self.own),
            **self._get_optional_metrics(),
        }

    def to_json(self) -> dict[str, object]:
        """Return the fields, derived metrics and custom metrics as one flat JSON object."""
        metrics = {key: getattr(self, key) for key in METRICS}
        stored = self.to_dict()
        return {**metrics, **stored.pop("own"), "eligible": self.eligible, **stored}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Parse the result of `to_json` or `to_dict`. Raise `KeyError` if a key is missing."""
        return cls(**cls._parse_fields(stored))

    @classmethod
    def _parse_fields(cls, stored: dict[str, Any]) -> dict[str, Any]:
        custom_metrics = {key: stored[key] for key in filter(is_custom_metric, stored)}
        return {
            "sta": stored["sta"],
            "self_bleu": stored["self_bleu"],
            "bleu_h": stored["bleu_h"],
            "bleu_h4": stored["bleu_h4"],
            "ppl": stored["ppl"],
            "length_ratio": stored["length_ratio"],
            "copy_rate": stored["copy_rate"],
            "reason": stored["reason"],
            "signature": stored["signature"],
            "own": stored.get("own", custom_metrics),
            **{key: stored.get(key) for key in OPTIONAL_METRICS},
        }


@dataclass(frozen=True, kw_only=True)
class ExtendedScores(Scores):
    """`Scores` with the auxiliary metrics.

    `meaning`, `joint` and `least_meaning` are None without an embedding model.
    """

    sta_second: float
    least_meaning: float | None  # the thresholds of `SentenceScores.list_failed_checks`
    most_ppl: float
    meaning_model: str
    joint_signature: str | None = None  # None if `joint` is undefined, or is that of release 0.4.0

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by their stored keys, without the derived metrics."""
        return super().to_dict() | {
            "sta_second": self.sta_second,
            "meaning": self.meaning,
            "joint": self.joint,
            "least_meaning": self.least_meaning,
            "most_ppl": self.most_ppl,
            "meaning_model": self.meaning_model,
            **({"joint_signature": self.joint_signature} if self.joint_signature else {}),
        }

    @classmethod
    def _parse_fields(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return super()._parse_fields(stored) | {
            "sta_second": stored["sta_second"],
            "meaning": stored["meaning"],
            "joint": stored["joint"],
            "least_meaning": stored["least_meaning"],
            "most_ppl": stored["most_ppl"],
            "meaning_model": stored["meaning_model"],
            "joint_signature": stored.get("joint_signature"),
        }
