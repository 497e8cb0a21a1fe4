"""The plain Tune script that a user would write: `OptunaSearch` and ASHA, at their defaults.

python -m benchmarks.stock_tune yelp-cpu --data DIRECTORY --time 6m [--set KEY=VALUE]...

It runs our trainable from cold caches, as `benchmarks/search.py` runs `tst-search run`.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.search import create_cold_cache
from tst_search import score, tunable
from tst_search.api.inputs import Inputs
from tst_search.space.distributions import Choices, Dimension
from tst_search.space.yaml_loader import parse_assignments


def to_tune_domain(dimension: Dimension) -> Any:
    if isinstance(dimension, Choices):
        return tune.choice(list(dimension.values))
    return (tune.loguniform if dimension.log else tune.uniform)(dimension.low, dimension.high)


def run_search(
    name: str, data: str, overrides: dict[str, Any], temp_directory: Path
) -> dict[str, Any]:
    start_time, space = time.monotonic(), Inputs.load(name, data, overrides).space
    with tunable(name, data=data, overrides=overrides, out=temp_directory) as trainable:
        result_grid = tune.Tuner(
            trainable,
            param_space={
                key: to_tune_domain(dimension)
                for key, dimension in space.searched_dimensions.items()
            },
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=OptunaSearch(seed=space.options.seed),
                scheduler=ASHAScheduler(),
                num_samples=-1,
                time_budget_s=(space.options.time_limit_seconds or 0)
                - (time.monotonic() - start_time),
            ),
            run_config=tune.RunConfig(
                storage_path=str(temp_directory / "tune"),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    # Only a trial that ran to its end, and is eligible, leaves a model.
    results = [m for i in range(len(result_grid)) if (m := result_grid[i].metrics) and "score" in m]
    finished_results = [r for r in results if (temp_directory / "models" / r["trial_id"]).exists()]
    best = max(finished_results, key=lambda result: result["score"])
    prefix = temp_directory / "models" / best["trial_id"] / "test"
    holdout = score(prefix, data=data, split="holdout", language_model=space.options.language_model)
    return {
        "holdout": holdout.to_json(),
        "seconds": round(time.monotonic() - start_time),
        "trials": len(results),
        "finished": len(finished_results),
        "best": space.get_config(
            {key: best["config"][key] for key in space.searched_dimensions}
        ).name,
        "search": best["score"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space")
    parser.add_argument("--data", required=True)
    parser.add_argument("--time", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--classifiers", type=Path, metavar="CACHE")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    overrides = parse_assignments(arguments.set) | {"time": arguments.time, "seed": arguments.seed}
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        create_cold_cache(arguments.classifiers) as cache,
    ):
        os.environ["TST_SEARCH_CACHE"] = cache
        print(
            json.dumps(
                run_search(arguments.space, arguments.data, overrides, Path(temp_directory)),
                indent=1,
            )
        )


if __name__ == "__main__":
    main()
