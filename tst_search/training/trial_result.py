"""The results of an epoch and of a trial, and their stored JSON form.

Checkpoints and trial records hold the literal keys of `to_json`, whatever the fields are named.
`from_json` requires the keys that every record of format 2 has, and gives a default to each key
added since. `results.migrations` first upgrades a record of format 1.
"""

from dataclasses import dataclass, field
from typing import Any, Self

from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import OPTIONAL_METRICS, Scores
from tst_search.storage.json_fields import get_field


@dataclass(frozen=True, kw_only=True)
class EpochResult:
    """The mean losses, validation metrics and durations of one epoch."""

    number: int  # 1-based
    steps: int  # optimizer steps since the start of training
    losses: dict[str, float]
    metrics: dict[str, float]
    eligible: bool = True
    transfers_style: bool = True  # its `sta` is above that of the unchanged sources
    training_seconds: float
    scoring_seconds: float = 0.0
    cpu_seconds: float = 0.0  # process time of training and scoring
    reused: bool = False  # loaded from a checkpoint, with its original wall-clock durations

    @property
    def seconds(self) -> float:
        """The wall-clock time of training and scoring."""
        return self.training_seconds + self.scoring_seconds

    def get_sort_key(self, objective: Objective, metric: str) -> tuple[bool, bool, bool, float]:
        """Return a sort key, larger is better: eligibility under `objective`, then `metric`."""
        return (
            self.eligible,
            not objective.find_violated_constraint(self.metrics),
            self.transfers_style,
            objective.compute_epoch_score(self.metrics, metric),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "number": self.number,
            "steps": self.steps,
            "losses": self.losses,
            "metrics": self.metrics,
            "eligible": self.eligible,
            "transfers_style": self.transfers_style,
            "training_seconds": self.training_seconds,
            "scoring_seconds": self.scoring_seconds,
            "cpu_seconds": self.cpu_seconds,
            "reused": self.reused,
        }

    @classmethod
    def from_json(cls, stored: object) -> Self:
        """Parse `stored`. Raise `ValueError` for a missing required key or a mistyped value."""
        return cls(
            number=get_field(stored, "number", int),
            steps=get_field(stored, "steps", int),
            losses=get_field(stored, "losses", dict[str, float]),
            metrics=get_field(stored, "metrics", dict[str, float]),
            eligible=get_field(stored, "eligible", bool),
            transfers_style=get_field(stored, "transfers_style", bool, True),
            training_seconds=get_field(stored, "training_seconds", float),
            scoring_seconds=get_field(stored, "scoring_seconds", float),
            cpu_seconds=get_field(stored, "cpu_seconds", float),
            reused=get_field(stored, "reused", bool),
        )


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A source sentence and its rewrite."""

    style: str  # the target style
    source: str
    rewrite: str

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"style": self.style, "source": self.source, "rewrite": self.rewrite}

    @classmethod
    def from_json(cls, stored: object) -> Self:
        """Parse `stored`. Raise `ValueError` for a missing key or a mistyped value."""
        return cls(
            style=get_field(stored, "style", str),
            source=get_field(stored, "source", str),
            rewrite=get_field(stored, "rewrite", str),
        )


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """A trial's result. `scores` is None if it failed, was pruned, or ended before every loss."""

    epochs: list[EpochResult] = field(default_factory=list)
    best_epoch: int | None = None
    scores: Scores | None = None  # of the best epoch, on the selection split
    unmet: str | None = None  # a violated constraint, or that the unchanged sources score higher
    # The leave-one-group-out values of the objective. Empty if they were not computed.
    jackknife: list[float] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    out_of_time: bool = False
    pruned: str | None = None  # the pruner's reason
    error: str | None = None
    traceback: str | None = None
    hardware: str | None = None
    node: str | None = None  # the address of the node that ran the last attempt
    versions: dict[str, str] = field(default_factory=dict)  # by library name
    seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        """Return the stored form: the `outcome` of a trial record."""
        return {
            "epochs": [epoch.to_json() for epoch in self.epochs],
            "best_epoch": self.best_epoch,
            "scores": None if self.scores is None else self.scores.to_dict(),
            "unmet": self.unmet,
            "jackknife": self.jackknife,
            "samples": [sample.to_json() for sample in self.samples],
            "out_of_time": self.out_of_time,
            "pruned": self.pruned,
            "error": self.error,
            "traceback": self.traceback,
            "hardware": self.hardware,
            "node": self.node,
            "versions": self.versions,
            "seconds": self.seconds,
        }

    @classmethod
    def from_json(cls, stored: object) -> Self:
        """Parse `stored`. Raise `ValueError` for a missing required key or a mistyped value."""
        scores = get_field(stored, "scores", dict | None)
        return cls(
            epochs=[EpochResult.from_json(epoch) for epoch in get_field(stored, "epochs", list)],
            best_epoch=get_field(stored, "best_epoch", int | None),
            scores=None if scores is None else _decode_scores(scores),
            unmet=get_field(stored, "unmet", str | None),
            jackknife=get_field(stored, "jackknife", list[float], []),
            samples=[Sample.from_json(sample) for sample in get_field(stored, "samples", list)],
            out_of_time=get_field(stored, "out_of_time", bool),
            pruned=get_field(stored, "pruned", str | None),
            error=get_field(stored, "error", str | None),
            traceback=get_field(stored, "traceback", str | None),
            hardware=get_field(stored, "hardware", str | None),
            node=get_field(stored, "node", str | None, None),
            versions=get_field(stored, "versions", dict[str, str], {}),
            seconds=get_field(stored, "seconds", float),
        )


def _decode_scores(stored: object) -> Scores:
    return Scores(
        sta=get_field(stored, "sta", float),
        self_bleu=get_field(stored, "self_bleu", float),
        bleu_h=get_field(stored, "bleu_h", float | None),
        bleu_h4=get_field(stored, "bleu_h4", float | None),
        ppl=get_field(stored, "ppl", float | None),
        length_ratio=get_field(stored, "length_ratio", float),
        copy_rate=get_field(stored, "copy_rate", float),
        reason=get_field(stored, "reason", str | None),
        signature=get_field(stored, "signature", str),
        own=get_field(stored, "own", dict[str, float], {}),
        **{key: get_field(stored, key, float | None, None) for key in OPTIONAL_METRICS},
    )
