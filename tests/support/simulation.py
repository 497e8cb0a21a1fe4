"""Searches on real Optuna, with simulated learning curves and a simulated clock."""

from dataclasses import replace

from tst_search import Scores
from tst_search.evaluation.objective import Objective
from tst_search.search.controller import SearchController
from tst_search.search.trial_protocol import EpochsCompleted
from tst_search.space import load_space
from tst_search.training.config import Config
from tst_search.training.trial_result import EpochResult, TrialResult

ORDERS = ["rec-bt-class", "rec-class-bt", "bt-rec-class", "bt-class-rec", "class-rec-bt"]
ORDERS += ["class-bt-rec", "together"]
PAPER_SPACE = {
    "loss_order": ORDERS,
    "period": [1, 3, 5],
    "classifiers": ["cnn", "bert", "cnn+bert"],
}
PAPER_SPACE |= {"epochs": 20, "patience": 20}
OBJECTIVE = Objective(objective="sta")
ONE_SEED = {"seeds": 1, "baseline": "none"}


def make_scores(sta, reason=None):
    other_metrics = dict.fromkeys(["self_bleu", "bleu_h", "bleu_h4", "ppl", "length_ratio"], 1.0)
    return Scores(sta=sta, copy_rate=0, reason=reason, signature="", **other_metrics)


def simulate_curve(trial, value, reason, time_scale=1.0):
    """Return epochs that score zero until every loss has entered, and then rise to `get_score`.

    A training step takes 0.1 s times `time_scale`.
    """
    trainer_config = Config.from_dict(trial.config).trainer
    epochs = []
    for epoch in range(1, trainer_config.epochs + 1):
        full_epoch_count = max(0, epoch - trainer_config.first_full_epoch + 1)
        sta = (
            value
            * (1 - 0.5**full_epoch_count)
            / (1 - 0.5 ** (trainer_config.epochs - trainer_config.first_full_epoch + 1))
        )
        epochs.append(
            EpochResult(
                number=epoch,
                steps=0,
                losses={},
                metrics=make_scores(sta).metrics(),
                eligible=not reason,
                training_seconds=0.1 * time_scale * trainer_config.steps_per_epoch,
                scoring_seconds=0.4,
            )
        )
    return epochs


def simulate_search(
    values,
    overrides=None,
    *,
    concurrency=2,
    resume_from=None,
    objective=OBJECTIVE,
    get_score=lambda t: 50.0,
    get_reason=lambda t: None,
    get_time_scale=lambda t: 1.0,
    get_bleu=lambda t: 1.0,
    callbacks=(),
):
    """Run a search of the space `values` to its end, and return its controller.

    `resume_from` is the controller of the search to resume. `get_score`, `get_reason` and
    `get_time_scale` map a trial to its final score, its reason for ineligibility and a multiplier
    of its training time. `get_bleu` gives its `bleu_h4`.
    """
    now = resume_from.budget.seconds_spent if resume_from else 0.0
    controller = SearchController(
        load_space(values, overrides),
        objective,
        resume_from.records if resume_from else (),
        resume_from.paused if resume_from else (),
        concurrency=concurrency,
        get_elapsed=lambda: now,
        callbacks=callbacks,
    )
    curves, epoch_end_times = {}, {}  # by trial ID
    controller.__enter__()
    while True:
        while trial := controller.schedule_trial():
            curves[trial.trial] = simulate_curve(
                trial, get_score(trial), get_reason(trial), get_time_scale(trial)
            )
            epoch_end_times[trial.trial] = now + curves[trial.trial][0].seconds
        if not epoch_end_times:
            controller.__exit__(None)
            return controller
        trial_id = min(epoch_end_times, key=epoch_end_times.get)
        now, trial = epoch_end_times.pop(trial_id), controller.running[trial_id]
        epochs = curves[trial_id][: len(trial.epochs) + 1]
        is_last_epoch, epoch_seconds = len(epochs) == len(curves[trial_id]), epochs[0].seconds
        event = EpochsCompleted(epochs=epochs[-1:], hardware="", seconds=0.0)
        if is_last_epoch or controller.budget.training_seconds_left < epoch_seconds:
            sta = epochs[-1].metrics["sta"]
            scores = make_scores(sta, get_reason(trial.scheduled))
            result = TrialResult(
                epochs=epochs,
                scores=replace(scores, bleu_h4=get_bleu(trial.scheduled)) if sta else None,
                unmet=objective.find_violated_constraint(epochs[-1].metrics),
                out_of_time=not is_last_epoch,
                seconds=epoch_seconds * len(epochs),
            )
            controller.end_trial(trial_id, result)
        elif controller.handle_event(trial_id, event):
            controller.end_trial(trial_id, trial.result)
        else:
            epoch_end_times[trial_id] = now + epoch_seconds
