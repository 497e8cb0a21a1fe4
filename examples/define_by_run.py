"""Search loss orders with Optuna's TPESampler and HyperbandPruner, and plot the study.

python examples/define_by_run.py [CORPUS]
"""

import sys

import optuna

import tst_search


def suggest_settings(trial):
    """Choose the losses one at a time, and a discriminator with its own learning rate."""
    losses = ["rec", "bt", "class"]
    first = trial.suggest_categorical("first_loss", losses)
    others = [loss for loss in losses if loss != first]
    if trial.suggest_categorical("swap_others", [False, True]):
        others.reverse()
    settings = {
        "loss_order": "-".join([first, *others]),
        "learning_rate": trial.suggest_float("learning_rate", 4e-3, 1.6e-2, log=True),
        "discriminator": trial.suggest_categorical("discriminator", ["none", "multiclass"]),
    }
    if settings["discriminator"] != "none":
        rate = trial.suggest_float("discriminator_rate", 5e-4, 5e-3, log=True)
        settings["discriminator_learning_rate"] = rate
    return settings


short_training = {"epochs": 5, "steps_per_epoch": 15, "warmup_steps": 10, "decoding": "greedy"}
results = tst_search.run(
    suggest_settings,
    data=sys.argv[1] if len(sys.argv) > 1 else "demo",
    out="runs/define-by-run",
    trials=7,
    sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=4),
    pruner=optuna.pruners.HyperbandPruner(max_resource=3),  # epochs with all three losses
    overrides=short_training | {"language_model": "ngram", "meaning_model": None, "seeds": 1},
)

study = results.study
print(study.trials_dataframe(attrs=("number", "state", "value", "params")).to_string(index=False))
for plot in (
    optuna.visualization.plot_optimization_history,
    optuna.visualization.plot_intermediate_values,
    optuna.visualization.plot_slice,
):
    path = results.output_directory / f"{plot.__name__}.html"
    plot(study).write_html(path)
    print(path)
