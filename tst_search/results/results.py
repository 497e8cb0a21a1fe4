"""The results of a search, and their form in results.json."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tst_search.evaluation.baselines import Baselines
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import Scores
from tst_search.results.leaderboard import Leaderboard, LeaderboardEntry
from tst_search.results.pareto import compute_pareto_front
from tst_search.results.records import TrialRecord

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT = 1
_MAX_LEADER_COUNT = 10  # in results.json
_NO_BASELINES = {"baselines": None, "judge_accuracy": None}


@dataclass(frozen=True, kw_only=True, repr=False)
class Results:
    """A search's trials, its winner, and the uncertainty of their ranking."""

    output_directory: Path | str  # the output directory; a str if it is a URI
    search_objective: Objective
    signature: str
    trials: list[TrialRecord]
    model_trial_ids: Collection[int]  # the IDs of the trials that have a stored model
    unfinished_count: int = 0  # the number of paused trials, which resume with a larger budget
    holdout: Scores | None = None  # the winner's, once the search has ended
    holdout_by_direction: list[dict[str, Any]] = field(default_factory=list)
    baselines: Baselines | None = None  # on the holdout split, once the search has ended
    load_study: Callable[[], Any] | None = None  # the API sets it: this package imports no Optuna

    @property
    def objective(self) -> str:
        """The name of the metric that ranks the trials: the first objective, of several."""
        return self.search_objective.objective

    @property
    def study(self) -> Any:
        """The `optuna.Study` in optuna.db, which is first updated from the trial records."""
        assert self.load_study, "these results are not from `run` or `load_results`"
        return self.load_study()

    @cached_property
    def pareto_front(self) -> list[TrialRecord]:
        """The trials on the Pareto front, best on the first objective first; none with only one."""
        objective = self.search_objective
        return compute_pareto_front(self.trials, objective) if objective.has_several else []

    @property
    def pareto(self) -> list[int]:
        """The IDs of the trials in `pareto_front`."""
        return [record.trial for record in self.pareto_front]

    @property
    def content_metric(self) -> str:
        """The BLEU metric to show with `sta`: `bleu_h4` if references exist, else `self_bleu`."""
        epochs = (epoch for record in self.trials for epoch in record.result.epochs[:1])
        return "bleu_h4" if any("bleu_h4" in epoch.metrics for epoch in epochs) else "self_bleu"

    @property
    def has_scored_trial(self) -> bool:
        """Whether any epoch was scored, which implies that the style classifier is trained."""
        return any(record.result.epochs for record in self.trials)

    @cached_property
    def leaderboard(self) -> Leaderboard:
        """The configurations, ranked over their seeds."""
        return Leaderboard(self.trials, self.search_objective)

    @property
    def leaders(self) -> list[TrialRecord]:
        """The best trial of each eligible configuration, in leaderboard order."""
        return [entry.trials[0] for entry in self.leaderboard.ranked]

    @cached_property
    def winner(self) -> LeaderboardEntry | None:
        """The highest-ranked configuration with a stored model, on the front if there is one."""
        ranked, candidate_ids = self.leaderboard.ranked, self._candidate_ids
        return next((e for e in ranked if any(r.trial in candidate_ids for r in e.trials)), None)

    @cached_property
    def _candidate_ids(self) -> Collection[int]:
        return set(self.pareto).intersection(self.model_trial_ids) or self.model_trial_ids

    @property
    def best(self) -> TrialRecord | None:
        """The winner's trial whose model is `best/`, or None if no trial is eligible."""
        trials = self.winner.trials if self.winner else []
        return next((r for r in trials if r.trial in self._candidate_ids), None)

    def __repr__(self) -> str:
        best = self.best and f"trial {self.best.trial}, {self.best.name}"
        return f"<Results in {self.output_directory}: {len(self.trials)} trials, best: {best}>"

    def to_json(self) -> dict[str, Any]:
        """Return the content of results.json."""
        return self.summarize() | {"trials": [encode_trial_row(record) for record in self.trials]}

    def to_dataframe(self) -> DataFrame:
        """Return one row per trial, indexed by trial ID, with a column per setting and metric."""
        from pandas import DataFrame

        rows = [encode_trial_row(record) for record in self.trials]
        flat_rows = [row.pop("config") | row.pop("metrics") | row for row in rows]
        return DataFrame(flat_rows, index=[record.trial for record in self.trials])

    def summarize(self) -> dict[str, Any]:
        """Return the content of results.json without `trials`."""
        best, leaderboard = self.best, self.leaderboard
        return {
            "format": FORMAT,
            **self.search_objective.to_dict(),
            "signature": self.signature,
            "best": best
            and {
                "trial": best.trial,
                "config": best.config,
                "search": best.result.scores and best.result.scores.to_json(),
                "holdout": self.holdout and self.holdout.to_json(),
                "holdout_by_direction": self.holdout_by_direction,
            },
            **(self.baselines.to_json() if self.baselines else _NO_BASELINES),
            "leaders": [
                self._encode_leader(entry) for entry in leaderboard.ranked[:_MAX_LEADER_COUNT]
            ],
            "sequencing": leaderboard.sequencing.to_json(),
            **({"pareto": self.pareto} if self.search_objective.has_several else {}),
        }

    def _encode_leader(self, entry: LeaderboardEntry) -> dict[str, Any]:
        interval, winner = self.leaderboard.compute_interval(entry), self.winner
        return {
            "name": entry.name,
            "trials": [record.trial for record in entry.trials],
            "mean": entry.mean,
            "rerun_mean": self.leaderboard.compute_rerun_mean(entry),
            "interval": interval and list(interval),
            "ties_with_best": winner and self.leaderboard.compare(winner, entry).is_tie,
        }


def encode_trial_row(record: TrialRecord) -> dict[str, Any]:
    """Return the item of `trials` in results.json that summarizes `record`."""
    result = record.result
    reused_count = sum(epoch.reused for epoch in result.epochs)
    return {
        "trial": record.trial,
        "name": record.name,
        "state": record.state,
        "reason": record.reason,
        "role": record.role,
        "seed": record.seed,
        "config": record.config,
        "origin": record.origin,
        "metrics": record.metrics | ({"eligible": result.scores.eligible} if result.scores else {}),
        "best_epoch": result.best_epoch,
        "epochs_trained": len(result.epochs) - reused_count,
        "epochs_reused": reused_count,
        "seconds": round(result.seconds, 2),
        "hardware": result.hardware,
        "node": result.node,
    }
