"""The tags, parameters and metrics of the MLflow runs. Their keys are equal in every search."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tst_search.corpus.corpus import Corpus
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import ExtendedScores
from tst_search.results.records import ScheduledTrial, TrialRecord, get_loss_entries
from tst_search.results.results import Results, encode_trial_row
from tst_search.training.step_monitor import StepReport
from tst_search.training.trial_result import EpochResult, Sample

if TYPE_CHECKING:
    from mlflow.entities import Run

PARENT_TAG = "mlflow.parentRunId"
OPEN_STATES = ("running", "paused")  # the `state` tags of a trial that has no record
_RECORD_TAG = "record"
Table = list[dict[str, Any]]  # rows, by column name


class Metric(NamedTuple):
    """One point of the metric `key`."""

    key: str
    value: float
    step: int
    timestamp: float | None = None  # Unix time; None for the time at which it is logged


def get_shared_tags(header: dict[str, Any]) -> dict[str, Any]:
    """Return the tags of every run of the search that has `header`."""
    corpus = header.get("corpus", {})
    tags = {"search_id": header["id"], "space": header["name"], "signature": header["signature"]}
    return tags | {"corpus": corpus.get("name"), "corpus_digest": corpus.get("digest")}


def get_search_params(header: dict[str, Any]) -> dict[str, Any]:
    """Return the parent run's parameters from `header`, prefixed to differ from a trial's."""
    return {f"space/{key}": value for key, value in (header["goal"] | header["basis"]).items()}


def get_search_tags(results: Results) -> dict[str, Any]:
    """Return the parent run's tags for the winner of `results`; none without a winner."""
    best = results.best
    if best is None:
        return {}
    tags = {
        "best_trial": best.trial,
        "best_name": best.name,
        "best_order": best.config["loss_order"],
    }
    return tags | {"sequencing": results.leaderboard.verdict}


def get_search_metrics(results: Results) -> list[tuple[str, float, int]]:
    """Return the key, value and step of each metric of the winner and baselines of `results`."""
    holdout = results.holdout.metrics() if results.holdout else {}
    if isinstance(results.holdout, ExtendedScores):
        scores = results.holdout.to_json()
        auxiliary: dict[str, Any] = {key: scores[key] for key in ("sta_second", "meaning", "joint")}
        holdout |= {key: value for key, value in auxiliary.items() if value is not None}
    metrics_by_prefix = {"holdout": holdout}
    metrics_by_prefix[results.search_objective.select_on] = (
        results.best.metrics if results.best else {}
    )
    if baselines := results.baselines:
        metrics_by_prefix |= {
            f"baseline/{name}": s.metrics() for name, s in baselines.get_scores().items()
        }
        metrics_by_prefix["judge"] = {"accuracy": baselines.judge_accuracy}
    step = len(results.trials)
    return [
        (f"{prefix}/{key}", value, step)
        for prefix, metrics in metrics_by_prefix.items()
        for key, value in metrics.items()
    ]


def get_dataset(
    header: Mapping[str, Any], corpus: Corpus | None, source: object
) -> dict[str, str] | None:
    """Return the fields of MLflow's `Dataset`, or None if `header` is too old to name a corpus.

    `corpus` adds the sentence counts, and `source` the path or name from which it was loaded.
    """
    if "corpus" not in header:
        return None
    name = header["corpus"]["name"]
    dataset = {"name": name, "digest": header["corpus"]["digest"], "source_type": "local"}
    dataset["source"] = json.dumps({"uri": str(source or name)})
    if corpus:
        splits = {"train": corpus.train, "dev": corpus.dev, "test": corpus.test}
        counts = {
            split: dict(zip(corpus.styles, map(len, lines), strict=False))
            for split, lines in splits.items()
        }
        dataset["profile"] = json.dumps({"num_rows": sum(map(len, corpus.train))} | counts)
    return dataset


def get_trial_params(trial: ScheduledTrial) -> dict[str, Any]:
    """Return the parameters of `trial`. Schedule values are always numeric, for chart axes."""
    config = trial.config
    schedule = {
        f"{loss}_entry": epoch
        for epoch, losses in get_loss_entries(config).items()
        for loss in losses
    }
    return config | schedule | {"period": config["period"] or 0, "seed": trial.seed}


def get_trial_tags(trial: ScheduledTrial) -> dict[str, Any]:
    """Return the tags that the run of `trial` has from its start."""
    tags = {"trial": trial.trial, "role": trial.role, "origin": trial.origin}
    return tags | {"configuration": trial.key, "seed": trial.seed}


def get_record_tags(record: TrialRecord) -> dict[str, Any]:
    """Return the tags that a run gets from its trial's `record`."""
    result = record.result
    tags = {"state": record.state, "reason": record.reason, _RECORD_TAG: get_record_id(record)}
    tags |= {"hardware": result.hardware, "node": result.node}
    return tags | {f"version/{name}": version for name, version in result.versions.items()}


def get_record_id(record: TrialRecord) -> str:
    """Return a value that distinguishes `record` from that of the same trial, retrained."""
    return str(to_milliseconds(record.started))


def find_record_id(run: Run) -> str | None:
    """Return the ID of the record that the child `run` shows, or None if it shows none yet."""
    tags = run.data.tags
    if tags.get("state") in OPEN_STATES:
        return None
    # Up to 0.4.0, a run had no such tag, and always had its record's start time.
    return str(tags.get(_RECORD_TAG, run.info.start_time))


def get_end_time(record: TrialRecord) -> float:
    """Return the Unix time at which the trial of `record` ended, not counting its waits."""
    return record.started + record.result.seconds


def to_milliseconds(seconds: float) -> int:
    """Convert a time in `seconds` to MLflow's unit."""
    return int(1000 * seconds)


def get_trial_metrics(record: TrialRecord) -> list[Metric]:
    """Return the best epoch's metrics of `record`, and its cost.

    MLflow's tables show a curve's last point, so the best epoch's metrics have separate keys. An
    ineligible trial's have the prefix `ineligible/`, so that sorting never ranks it first.
    """
    row, step, ended = encode_trial_row(record), record.result.best_epoch or 0, get_end_time(record)
    prefix = "" if record.state != "ineligible" else "ineligible/"
    metrics = [Metric(prefix + key, value, step, ended) for key, value in record.metrics.items()]
    cost_keys = "seconds", "epochs_trained", "epochs_reused"
    return metrics + [Metric(key, row[key], 0, ended) for key in cost_keys]


def get_curves(
    trial: ScheduledTrial, epochs: Sequence[EpochResult], reports: Sequence[StepReport]
) -> list[Metric]:
    """Return the curves of `trial`, from its `epochs` and its step `reports`.

    `loss/` and `epoch/` are by epoch. `train/`, `entry/` and `system/` are by optimizer step.
    Timestamps depend only on the arguments, since MLflow drops a point that it receives twice
    only if they are equal too.
    """
    metrics: list[Metric] = []
    timestamp, step_times = trial.started, {}
    for epoch in epochs:
        timestamp += 0.0 if epoch.reused else epoch.seconds
        step_times[epoch.steps] = timestamp
        values = _add_prefix("loss/", epoch.losses) | _add_prefix("epoch/", epoch.metrics)
        metrics += [Metric(key, value, epoch.number, timestamp) for key, value in values.items()]
    for report in reports:
        sentence_count = report.step_count * trial.config["batch_size"]
        values = _add_prefix("train/loss_", report.losses) | {
            "train/learning_rate": report.learning_rate,
            "train/gradient_norm": report.gradient_norm,
            "train/sentences_per_second": sentence_count / report.seconds,
        }
        values |= _add_prefix("system/", report.resource_usage)
        metrics += [
            Metric(key, value, report.step, report.timestamp) for key, value in values.items()
        ]
    last_step = max([0, *step_times, *(report.step for report in reports)])
    return metrics + _get_entry_marks(trial, step_times, last_step)


def _get_entry_marks(
    trial: ScheduledTrial, step_times: Mapping[int, float], last_step: int
) -> list[Metric]:
    """Return for each loss a curve up to `last_step` that rises from 0 to 1 at its entry.

    `step_times` has the Unix time of each epoch's last step.
    """
    marks = []
    for entry_epoch, losses in get_loss_entries(trial.config).items():
        entry_step, timestamp = entry_epoch * trial.config["steps_per_epoch"], trial.started
        for step in sorted({1, max(1, entry_step), entry_step + 1, *step_times}):
            timestamp = step_times.get(step, timestamp)
            if step <= last_step:
                value = float(step > entry_step)
                marks += [Metric(f"entry/{loss}", value, step, timestamp) for loss in losses]
    return marks


def _add_prefix(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    return {prefix + key: value for key, value in values.items()}


def format_samples(samples: Sequence[Sample]) -> str:
    """Return `samples` as plain text."""
    return "\n".join(f"{s.source}\n  -> [{s.style}] {s.rewrite}\n" for s in samples)


def get_sample_table(samples: Sequence[Sample]) -> Table:
    """Return a row for each of `samples`. MLflow groups by column one and compares column two."""
    return [{"source": s.source, "rewrite": s.rewrite, "target_style": s.style} for s in samples]


def get_pareto_table(front: Sequence[TrialRecord], objective: Objective) -> Table:
    """Return a row for each trial of `front`, with its values of `objective`."""
    return [
        {"trial": record.trial, "name": record.name}
        | {metric: record.metrics.get(metric) for metric in objective.objectives}
        for record in front
    ]
