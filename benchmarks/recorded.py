"""A recorded grid, as `benchmarks.record` writes it."""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import median

from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import Scores
from tst_search.space import load_space
from tst_search.training.config import Config
from tst_search.training.trial_result import EpochResult, TrialResult

YELP = Path(__file__).parent / "grids" / "yelp-editor.yaml"


class RecordedGrid:
    """The learning curves of the space at `path`, by configuration name and training seed."""

    def __init__(self, path: Path, objective: str) -> None:
        self.path, self.objective = path, Objective(objective=objective)
        self.space = space = load_space(path)
        self.configs = {c.name: c for c in map(space.get_config, space.iter_points())}
        self.curves: dict[tuple[str, int], list[EpochResult]] = defaultdict(list)
        self._scores: dict[tuple[str, int, int], Scores] = {}
        with path.with_suffix(".csv").open() as file:
            for row in csv.DictReader(file):
                name, seed, epoch = row["name"], int(row["seed"]), int(row["epoch"])
                scores = self._scores[name, seed, epoch] = Scores(
                    sta=float(row["sta"]),
                    self_bleu=float(row["self_bleu"]),
                    bleu_h=None,
                    bleu_h4=float(row["bleu_h4"]),
                    ppl=float(row["ppl"]) or None,
                    length_ratio=1.0,
                    copy_rate=0.0,
                    reason=None if row["eligible"] == "1" else "ineligible",
                    signature="",
                )
                self.curves[name, seed].append(
                    EpochResult(
                        number=epoch,
                        steps=0,
                        losses={},
                        metrics=scores.metrics(),
                        eligible=scores.eligible,
                        training_seconds=float(row["training"]),
                        scoring_seconds=float(row["scoring"]),
                    )
                )
        self.results = {
            key: self._build_result(self.configs[key[0]], key[1]) for key in self.curves
        }

    def get_score(self, name: str, seed: int) -> float:
        """Return the best objective of `name` on `seed`, or zero if it is ineligible."""
        scores = self.results[name, seed].scores
        return (
            scores.metrics().get(self.objective.objective, 0.0)
            if scores and scores.eligible
            else 0.0
        )

    def compute_total_seconds(self, seed: int) -> float:
        """Return the seconds to train every configuration on `seed`, with no pruning or sharing."""
        return sum(self.results[name, seed].seconds for name in self.configs)

    def get_best_name(self, seed: int) -> str:
        """Return the name of the best configuration on `seed`."""
        return max(self.configs, key=lambda name: self.get_score(name, seed))

    @property
    def seed_spread(self) -> float:
        """The median gap between a configuration's two seeds, where both are eligible."""
        pairs = [(self.get_score(name, 0), self.get_score(name, 1)) for name in self.configs]
        return median(abs(a - b) for a, b in pairs if a and b)

    def _build_result(self, config: Config, seed: int) -> TrialResult:
        epochs = self.curves[config.name, seed]
        full_epochs = epochs[config.trainer.first_full_epoch - 1 :]
        best_epoch = max(
            full_epochs,
            key=lambda epoch: epoch.get_sort_key(self.objective, self.objective.objective),
        )
        return TrialResult(
            epochs=epochs,
            best_epoch=best_epoch.number,
            scores=self._scores[config.name, seed, best_epoch.number],
            seconds=sum(epoch.seconds for epoch in epochs),
        )
