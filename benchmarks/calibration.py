"""Measure the verdict's error rates and the winner's interval coverage on simulated searches.

python -m benchmarks.calibration [--searches 500] [--trials 12 24 60] [--cases NAME ...]
    [--first-seed 0]

Each search runs through the real controller, sampler and pruner, two trials at a time. Only the
scores are simulated. docs/searching.md describes them, and docs/benchmarks.md has the results.
"""

import argparse
import math
import random
from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tst_search.evaluation.jackknife import GROUP_COUNT
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import Scores
from tst_search.results.leaderboard import Leaderboard
from tst_search.results.pairing import is_together
from tst_search.results.records import ScheduledTrial, TrialRecord, get_loss_entries
from tst_search.search.config_encoder import Array
from tst_search.search.controller import SearchController
from tst_search.space.declarative_space import DeclarativeSpace
from tst_search.space.space import Point, Space
from tst_search.training.config import Config
from tst_search.training.trial_result import EpochResult, TrialResult

OBJECTIVE = Objective(objective="sta")
_ORDERS = ["rec-class-bt", "rec-bt-class", "bt-rec-class", "bt-class-rec", "class-rec-bt"]
SPACE: dict[str, Any] = {
    "loss_order": [*_ORDERS, "class-bt-rec", "together"],
    # 20 values from 1e-4 to 1e-2. The sampler takes ten times as long on a range.
    "learning_rate": np.roll(np.logspace(-4, -2, 20), 10).tolist(),
    "epochs": 5,
}
_CONCURRENCY = 2
_OTHER_METRICS: dict[str, Any] = dict.fromkeys(
    ["self_bleu", "bleu_h", "bleu_h4", "ppl", "length_ratio", "copy_rate"], 1.0
)


@dataclass(frozen=True, kw_only=True)
class Case:
    """The true effects, in units of the standard deviation between training seeds."""

    order_effect: float = 0.0  # of any sequence over `together`
    learning_rate_effect: float = 10.0  # the loss at a factor of 10 from the optimum
    sentence_deviation: float = 0.5  # of a configuration's score, shared by all its seeds


CASES = {
    "no-order-effect": Case(),
    "order-effect": Case(order_effect=3.0),
    "no-effects": Case(learning_rate_effect=0.0),
}


class CachedSpace(DeclarativeSpace):
    """SPACE with a seed and a trial limit. Building configurations is most of a search's cost."""

    _configs: ClassVar[dict[frozenset[tuple[str, Any]], Config]] = {}

    def __init__(self, seed: int, trial_count: int) -> None:
        super().__init__("calibration", SPACE | {"seed": seed, "trials": trial_count})

    def get_config(self, point: Point) -> Config:
        if (key := frozenset(point.items())) not in self._configs:
            self._configs[key] = super().get_config(point)
        return self._configs[key]


class ScoreModel:
    """The simulated scores of one search."""

    def __init__(self, case: Case, search_seed: int) -> None:
        self._case, self._search_seed = case, search_seed
        self._optimum = random.Random(search_seed).uniform(-3.5, -2.5)  # log10 learning rate

    def compute_group_means(self, trial: ScheduledTrial) -> Array:
        """Return each sentence group's expected score over training seeds."""
        case, config = self._case, trial.config
        mean = 50 + case.order_effect * (not is_together(config))
        mean -= (
            case.learning_rate_effect * (math.log10(config["learning_rate"]) - self._optimum) ** 2
        )
        rng = random.Random(f"{self._search_seed} {trial.key}")
        deviation = case.sentence_deviation * math.sqrt(GROUP_COUNT)
        return np.array([rng.gauss(mean, deviation) for _ in range(GROUP_COUNT)])

    def simulate_result(self, trial: ScheduledTrial) -> TrialResult:
        """Return a whole training, whose score rises once the last loss has entered."""
        seed_noise = random.Random(f"{self._search_seed} {trial.key} {trial.seed}").gauss()
        groups = self.compute_group_means(trial) + seed_noise
        score, epoch_count = float(groups.mean()), trial.config["epochs"]
        last_entry = max(get_loss_entries(trial.config))
        progress = [1 - 0.1 ** max(0, n - last_entry) for n in range(1, epoch_count + 1)]
        epochs = [
            EpochResult(
                number=epoch,
                steps=0,
                losses={},
                metrics={"sta": score * fraction / progress[-1]},
                training_seconds=1.0,
            )
            for epoch, fraction in enumerate(progress, 1)
        ]
        return TrialResult(
            epochs=epochs,
            best_epoch=epoch_count,
            scores=Scores(sta=score, reason=None, signature="", **_OTHER_METRICS),
            jackknife=((groups.sum() - groups) / (GROUP_COUNT - 1)).tolist(),
            seconds=float(epoch_count),
        )


def simulate_search(model: ScoreModel, space: Space) -> list[TrialRecord]:
    """Run `space` with `model`'s scores. The running trials' epochs are interleaved."""
    controller = SearchController(
        space, OBJECTIVE, concurrency=_CONCURRENCY, get_elapsed=lambda: 0.0
    )
    queue: list[tuple[int, int, TrialResult]] = []  # each trial's ID, next epoch and result
    while True:
        while trial := controller.schedule_trial():
            queue.append((trial.trial, 1, model.simulate_result(trial)))
        if not queue:
            return controller.records
        trial_id, epoch, result = queue.pop(0)
        if epoch == len(result.epochs):
            controller.end_trial(trial_id, result)
        elif pruned_result := controller.study.check_pruning(
            controller.running[trial_id].scheduled, result.epochs[:epoch]
        ):
            controller.end_trial(trial_id, pruned_result)
        else:
            queue.append((trial_id, epoch + 1, result))


def measure_rates(
    case: Case, trial_count: int, search_count: int, first_seed: int = 0
) -> dict[str, float]:
    """Return the fraction of searches with each verdict, and with a winner's interval `covered`.

    The searches have `trial_count` trials each, and are seeded by their indices from `first_seed`.
    """
    counts = Counter(dict.fromkeys(["helped", "hurt", "tie", "unknown", "covered"], 0))
    for index in range(first_seed, first_seed + search_count):
        seed = 1000 * index + trial_count
        model = ScoreModel(case, seed)
        leaderboard = Leaderboard(simulate_search(model, CachedSpace(seed, trial_count)), OBJECTIVE)
        winner = leaderboard.ranked[0]
        true_mean = model.compute_group_means(winner.trials[0]).mean()
        interval = leaderboard.compute_interval(winner)
        counts[leaderboard.verdict] += 1
        counts["covered"] += bool(interval and interval[0] <= true_mean <= interval[1])
    return {key: count / search_count for key, count in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=500)
    parser.add_argument("--trials", type=int, nargs="+", default=[12, 24, 60])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--first-seed", type=int, default=0, help="the index of the first search, which seeds it"
    )
    arguments = parser.parse_args()
    for name in arguments.cases:
        for trial_count in arguments.trials:
            rates = measure_rates(
                CASES[name], trial_count, arguments.searches, arguments.first_seed
            )
            cells = [f"{key} {rate:.1%}" for key, rate in rates.items()]
            print(name, f"{trial_count} trials", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
