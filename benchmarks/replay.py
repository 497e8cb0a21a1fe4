"""Replay a recorded grid through our sampler and pruner, and through stock ones.

python -m benchmarks.replay benchmarks/grids/yelp-editor.yaml [--objective gm4_h4] [--seeds 100]

A search uses one training seed, and the configuration that it selects is evaluated on the other.
docs/benchmarks.md has the method.
"""

import argparse
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna

from benchmarks.recorded import RecordedGrid
from tst_search.hashing import compute_hash
from tst_search.results.leaderboard import Leaderboard
from tst_search.search.controller import SearchController
from tst_search.space import load_space
from tst_search.space.space import Space

# After each trial: the seconds spent so far, and the configuration that the search would select.
Trace = Iterator[tuple[float, str | None]]
Method = Callable[[RecordedGrid, Space, int], Trace]
BUDGETS = (0.05, 0.1, 0.2)


def run_tst_search(grid: RecordedGrid, space: Space, training_seed: int) -> Trace:
    """Run this package's sampler and pruner. Epochs from a shared checkpoint cost nothing."""
    cost_seconds, cached_prefixes = 0.0, set[str]()
    controller = SearchController(
        space, grid.objective, concurrency=1, get_elapsed=lambda: cost_seconds
    )
    while trial := controller.schedule_trial():
        config, result = grid.configs[trial.name], grid.results[trial.name, training_seed]
        prefixes = {
            epoch: compute_hash(config.get_prefix_settings(epoch), epoch)
            for epoch in space.get_branch_epochs(config)
        }
        reused_count = max(
            (epoch for epoch, key in prefixes.items() if key in cached_prefixes), default=0
        )
        cached_prefixes.update(prefixes.values())
        for epoch_count in range(1, len(result.epochs)):
            if pruned_result := controller.study.check_pruning(trial, result.epochs[:epoch_count]):
                result = pruned_result
                break
        seconds = sum(epoch.seconds for epoch in result.epochs[reused_count:])
        cost_seconds += seconds
        controller.end_trial(trial.trial, replace(result, seconds=seconds))
        ranked = Leaderboard(controller.records, grid.objective).ranked
        yield cost_seconds, ranked[0].name if ranked else None


def run_random_search(grid: RecordedGrid, space: Space, training_seed: int) -> Trace:
    """Sample without replacement, which favors random search."""
    cost_seconds, tried_names = 0.0, []
    for name in random.Random(space.options.seed).sample(list(grid.configs), len(grid.configs)):
        cost_seconds += grid.results[name, training_seed].seconds
        tried_names.append(name)
        yield cost_seconds, max(tried_names, key=lambda name: grid.get_score(name, training_seed))


def run_tpe(
    grid: RecordedGrid, space: Space, training_seed: int, grace_period: int | None = None
) -> Trace:
    """Run Ray's `OptunaSearch` at its defaults, with `ASHAScheduler` if there is a `grace_period`.

    An ineligible epoch reports a score of zero. The selected configuration has the best epoch with
    all its losses, in any trial, whether or not that trial was stopped.
    """
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    choices = {key: tune.choice(list(d.values)) for key, d in space.searched_dimensions.items()}
    searcher = OptunaSearch(seed=space.options.seed)
    searcher.set_search_properties("score", "max", choices)
    epochs = space.get_config({}).trainer.epochs
    asha = grace_period and ASHAScheduler(
        "epoch", "score", "max", max_t=epochs, grace_period=grace_period
    )
    cost_seconds, best_score, selected_name = 0.0, 0.0, None
    for trial_id in range(100_000):
        trial: Any = SimpleNamespace(trial_id=str(trial_id))
        config = space.get_config(searcher.suggest(trial.trial_id) or {})
        if asha:
            asha.on_trial_add(None, trial)  # type: ignore[arg-type]
        trial_best_score = 0.0
        for epoch in grid.curves[config.name, training_seed]:
            cost_seconds += epoch.seconds
            score = epoch.metrics.get(grid.objective.objective, 0.0) * epoch.eligible
            if epoch.number >= config.trainer.first_full_epoch:
                score = trial_best_score = max(trial_best_score, score)
            result = {"epoch": epoch.number, "score": score}
            if asha and asha.on_trial_result(None, trial, result) == asha.STOP:  # type: ignore[arg-type]
                break
        searcher.on_trial_complete(trial.trial_id, result)
        if trial_best_score > best_score:
            best_score, selected_name = trial_best_score, config.name
        yield cost_seconds, selected_name


def replay_search(grid: RecordedGrid, method: Method, seed: int) -> list[float]:
    """Return the cost to match the grid's best configuration, then the regret at each of BUDGETS.

    The cost is a fraction of the whole grid's. A match has a regret within the seeds' spread.
    """
    training_seed, rng = seed % 2, random.Random(seed)
    # Shuffled, since our search begins with the first value of each list.
    shuffled_choices = {
        k: rng.sample(d.values, len(d.values)) for k, d in grid.space.searched_dimensions.items()
    }
    # The second training seed is held out, so no leader is rerun on it.
    space = load_space(grid.path, shuffled_choices | {"seed": seed, "seeds": 1, "baseline": "none"})
    grid_seconds, target_value = (
        grid.compute_total_seconds(training_seed),
        grid.get_score(grid.get_best_name(training_seed), 1 - training_seed),
    )
    matching_cost, regrets = math.inf, dict.fromkeys(BUDGETS, target_value)
    for cost_seconds, selected_name in method(grid, space, training_seed):
        if cost_seconds > grid_seconds * (1 + 1e-9):
            break
        regret = target_value - (
            grid.get_score(selected_name, 1 - training_seed) if selected_name else 0.0
        )
        matching_cost = (
            min(matching_cost, cost_seconds / grid_seconds)
            if regret <= grid.seed_spread
            else math.inf
        )
        regrets |= {budget: regret for budget in BUDGETS if cost_seconds <= budget * grid_seconds}
    return [matching_cost, *regrets.values()]


def print_row(grid: RecordedGrid, name: str, method: Method, seed_count: int) -> None:
    """Print the results of `method` over `seed_count` searches, as the table row `name`."""
    matching_costs, *regrets = np.array(
        [replay_search(grid, method, seed) for seed in range(seed_count)]
    ).T
    quartiles = np.quantile(matching_costs, [0.5, 0.25, 0.75], method="inverted_cdf")
    cost = "{} ({} to {})".format(*(f"{q:.1%}" if q < math.inf else "never" for q in quartiles))
    match_rates = [f"{np.mean(column <= grid.seed_spread):.0%}" for column in regrets]
    means = [f"{column.mean():.3f}" for column in regrets]
    print(name, cost, *match_rates, *means, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grid", type=Path)
    parser.add_argument("--objective", default="gm4_h4")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--graces", type=int, nargs="*", default=[1, 2, 3, 4, 6, 8, 12])
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    grid = RecordedGrid(arguments.grid, arguments.objective)
    for seed in (0, 1):
        name = grid.get_best_name(seed)
        scores = f"{grid.get_score(name, seed):.3f}"
        scores += f", and {grid.get_score(name, 1 - seed):.3f} on the other"
        print(
            f"Seed {seed}: the grid costs {grid.compute_total_seconds(seed):.0f} s, "
            f"and picks {name}: {scores}"
        )
    print(f"Spread between seeds: {grid.seed_spread:.3f}")
    match_rates = [f"matching at {budget:.0%}" for budget in BUDGETS]
    means = [f"mean shortfall at {budget:.0%}" for budget in BUDGETS]
    print("method", "cost to match: median (quartiles)", *match_rates, *means, sep=" | ")
    methods: dict[str, Method] = {
        "ours": run_tst_search,
        "random": run_random_search,
        "TPE": run_tpe,
    }
    methods |= {f"TPE, ASHA, grace {g}": partial(run_tpe, grace_period=g) for g in arguments.graces}
    for name, method in methods.items():
        print_row(grid, name, method, arguments.seeds)


if __name__ == "__main__":
    main()
