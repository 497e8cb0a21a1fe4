"""Reads and writes results.json, which is derived from the trial records."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from tst_search.evaluation.baselines import Baselines
from tst_search.evaluation.scores import ExtendedScores, Scores
from tst_search.results.migrations import add_role
from tst_search.results.results import Results, encode_trial_row
from tst_search.storage.json_fields import get_field

_ROW_KEYS = {
    "trial": int,
    "name": str,
    "state": str,
    "seed": int,
    "config": dict,
    "origin": int | None,
}


@dataclass(frozen=True, kw_only=True)
class PublishedResults:
    """The parts of results.json that are read back. The defaults stand for a missing file."""

    trial_rows: list[dict[str, Any]] = field(default_factory=list)
    best_trial: int | None = None
    holdout: Scores | None = None
    holdout_by_direction: list[dict[str, Any]] = field(default_factory=list)
    baselines: Baselines | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Parse `stored`. Raise `KeyError` or `ValueError` for a missing or mistyped key."""
        rows = get_field(stored, "trials", list[dict[str, Any]])
        for row in rows:
            for key, expected_type in _ROW_KEYS.items():
                get_field(row, key, expected_type)
        best = get_field(stored, "best", dict | None)
        holdout = best and get_field(best, "holdout", dict | None)
        # Release 0.1.0 and early 0.2.0 stored no auxiliary metrics.
        scores_class = ExtendedScores if holdout and "joint" in holdout else Scores
        return cls(
            trial_rows=[add_role(row) for row in rows],
            best_trial=get_field(best, "trial", int) if best else None,
            holdout=scores_class.from_json(holdout) if holdout else None,
            holdout_by_direction=get_field(
                best or {}, "holdout_by_direction", list[dict[str, Any]], []
            ),
            baselines=Baselines.from_json(stored),
        )


class ResultsEncoder:
    """Encodes one search's results.json with one line per trial.

    The file is rewritten after every trial, so each trial's line is encoded once and cached.
    """

    def __init__(self) -> None:
        self._lines_by_trial: dict[int, str] = {}

    def encode(self, results: Results) -> bytes:
        """Return the content of results.json for `results`."""
        lines = self._lines_by_trial
        for record in results.trials:
            if record.trial not in lines:
                lines[record.trial] = json.dumps(encode_trial_row(record), ensure_ascii=False)
        rows = ",".join(f"\n  {lines[record.trial]}" for record in results.trials)
        summary = json.dumps(results.summarize(), indent=1, ensure_ascii=False).removesuffix("\n}")
        return f'{summary},\n "trials": [{rows}\n ]\n}}\n'.encode()
