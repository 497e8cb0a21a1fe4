"""Run the trainable in a custom `tune.Tuner`, with an Optuna searcher and an ASHA scheduler.

python examples/own_tuner.py [CORPUS]
"""

import sys
from pathlib import Path

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

import tst_search

base_space = {"epochs": 4, "language_model": "distilbert/distilgpt2"}
data = sys.argv[1] if len(sys.argv) > 1 else "demo"
output_directory = Path("runs/own-tuner").absolute()

with tst_search.tunable(base_space, data=data, out=output_directory) as trainable:
    result_grid = tune.Tuner(
        trainable,
        param_space={
            "loss_order": tune.choice(["rec-class-bt", "rec-bt-class", "together"]),
            "learning_rate": tune.loguniform(4e-3, 2e-2),
        },
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            search_alg=OptunaSearch(seed=0),
            scheduler=ASHAScheduler(grace_period=3),  # `score` is zero until every loss is active
            num_samples=3,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(output_directory / "tune"), verbose=0),
    ).fit()

if result_grid.errors:  # Tune continues after a trial fails
    raise result_grid.errors[0]
best_result = result_grid.get_best_result()
print(best_result.config, "scores", best_result.metrics["score"])
print("Its model is in", output_directory / "models" / best_result.metrics["trial_id"])
