"""The tables of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean

from tst_search.evaluation.objective import Objective
from tst_search.evaluation.score_cache import load_scored_systems
from tst_search.evaluation.scores import (
    METRICS,
    Scores,
    format_interval,
    format_metric,
    is_custom_metric,
)
from tst_search.reporting.formatting import (
    CUSTOM_METRIC_DESCRIPTION,
    METRIC_DESCRIPTIONS,
    format_label,
    format_setting,
)
from tst_search.reporting.importance import find_varied_keys
from tst_search.reporting.report_data import ReportData
from tst_search.reporting.table_export import ReportTable, Value
from tst_search.results.conclusions import describe_model
from tst_search.results.leaderboard import LeaderboardEntry
from tst_search.results.records import TrialRecord
from tst_search.results.results import Results

_PAPER_METRICS = ("bleu_h", "bleu_h4", "sta", "self_bleu", "ppl", "g2", "g2_h4", "gm4", "gm4_h4")
_KEYS_IN_TRIAL_NAME = ("loss_order", "period", "classifiers", "discriminator")
_MAX_LEADERBOARD_ROWS = 10

ScoreRow = tuple[list[Value], Mapping[str, float], bool]  # labels, metrics, whether it is ranked


def get_best_by_order(results: Results) -> list[LeaderboardEntry]:
    """Return the best leaderboard entry of each loss order in `results`, best first."""
    best: dict[str, LeaderboardEntry] = {}
    for entry in results.leaderboard.ranked:
        best.setdefault(entry.trials[0].config["loss_order"], entry)
    return list(best.values())


def build_paper_table(results: Results, systems: Mapping[str, Scores]) -> ReportTable:
    """Build Table 1 of the loss-sequentiality paper: each order's best entry, and `systems`."""
    rows: list[ScoreRow] = [
        (_get_labels(entry), _compute_mean_metrics(entry), True)
        for entry in get_best_by_order(results)
    ]
    rows += [_build_system_row(name, scores, None, None) for name, scores in systems.items()]
    return _build_scores_table(["model", "trial", "seeds"], rows, results.search_objective)


def build_holdout_table(report_data: ReportData) -> ReportTable | None:
    """Tabulate the holdout scores of the winner, the baselines and the scored systems.

    Returns:
        The table, or None if `report_data` has nothing to compare.
    """
    holdout, baselines = report_data.holdout, report_data.baselines
    systems = load_scored_systems(report_data.signature, report_data.split)
    if not (baselines or (holdout and systems)):
        return None
    rows = [_build_system_row(f"{report_data.label} (winner)", holdout)] if holdout else []
    for name, scores in baselines.get_scores().items() if baselines else ():
        rows.append(([f"{name} (baseline)"], scores.metrics(), False))
    rows += [_build_system_row(name, scores) for name, scores in systems.items()]
    return _build_scores_table(["model"], rows, report_data.objective)


def build_winner_table(report_data: ReportData, keys: Sequence[str]) -> ReportTable:
    """Tabulate the holdout value and interval of each of `keys` that `report_data` has."""
    assert report_data.holdout
    values = asdict(report_data.holdout) | report_data.holdout.metrics()
    rows = [
        [
            key,
            format_metric(key, values[key]),
            format_interval(key, report_data.compute_interval(key)),
            METRIC_DESCRIPTIONS.get(key, CUSTOM_METRIC_DESCRIPTION),
        ]
        for key in dict.fromkeys(keys)
        if values.get(key) is not None
    ]
    return ReportTable(["metric", "holdout", "95% interval", "description"], rows)


def build_leaderboard_table(results: Results) -> ReportTable:
    """Tabulate the best configurations of `results`, with their intervals and varied settings."""
    leaderboard, key, winner = results.leaderboard, results.objective, results.winner
    setting_keys = [
        name for name in find_varied_keys(results.trials) if name not in _KEYS_IN_TRIAL_NAME
    ]
    rows: list[list[Value]] = []
    for entry in leaderboard.ranked[:_MAX_LEADERBOARD_ROWS]:
        is_tie = leaderboard.compare(winner, entry).is_tie if winner else None
        config = entry.trials[0].config
        verdict = "winner" if entry is winner else {True: "tie", False: "no tie", None: "-"}[is_tie]
        settings = [
            format_setting(config[name]) if name in config else "-" for name in setting_keys
        ]
        interval = format_interval(key, leaderboard.compute_interval(entry))
        rerun_mean = format_metric(key, leaderboard.compute_rerun_mean(entry))
        rows.append([*_get_labels(entry), entry.mean, rerun_mean, interval, verdict, *settings])
    header = ["configuration", "trial", "seeds", key, "rerun mean", "95% interval"]
    return ReportTable([*header, "against the winner", *setting_keys], rows)


def build_front_table(results: Results) -> ReportTable:
    """Tabulate the Pareto front of `results`, with each trial's varied settings."""
    objectives = results.search_objective.objectives
    setting_keys = [k for k in find_varied_keys(results.trials) if k not in _KEYS_IN_TRIAL_NAME]
    rows: list[list[Value]] = [
        [record.trial, record.name, record.seed, *map(record.metrics.get, objectives)]
        + [describe_model(results, record)]
        + [format_setting(record.config[k]) if k in record.config else "-" for k in setting_keys]
        for record in results.pareto_front
    ]
    return ReportTable(
        ["trial", "configuration", "seed", *objectives, "model", *setting_keys], rows
    )


def build_state_table(results: Results, records: Sequence[TrialRecord]) -> ReportTable:
    """Tabulate `records`, which share a state. Complete ones are sorted best first."""
    is_complete = records[0].state == "complete"
    if is_complete:
        records = sorted(records, key=results.leaderboard.get_signed_score, reverse=True)
    keys = dict.fromkeys(["sta", results.content_metric, *results.search_objective.objectives])
    rows: list[list[Value]] = [
        [
            record.trial,
            record.name,
            record.role,
            record.seed,
            len(record.result.epochs),
            *map(record.metrics.get, keys),
        ]
        + [record.reason or ""]
        for record in records
    ]
    last_column = "note" if is_complete else "reason"
    return ReportTable(
        ["trial", "configuration", "role", "seed", "epochs", *keys, last_column], rows
    )


def build_trials_table(results: Results) -> ReportTable:
    """Tabulate every trial of `results` with its metrics and varied settings, for CSV export."""
    setting_keys = find_varied_keys(results.trials)
    record_fields = ("trial", "name", "state", "reason", "role", "seed")
    keys = [*METRICS, *results.search_objective.extra_metrics]
    rows = [
        [*(getattr(record, key) for key in record_fields), record.result.seconds]
        + [*map(record.metrics.get, keys), *map(record.config.get, setting_keys)]
        for record in results.trials
    ]
    return ReportTable([*record_fields, "seconds", *keys, *setting_keys], rows)


def _get_labels(entry: LeaderboardEntry) -> list[Value]:
    name = f"{entry.name} (trained longer)" if entry.is_final else entry.name
    return [name, entry.trials[0].trial, len(entry.trials)]


def _compute_mean_metrics(entry: LeaderboardEntry) -> dict[str, float]:
    trials = entry.trials
    shared_keys = [
        key for key in trials[0].metrics if all(key in record.metrics for record in trials)
    ]
    return {key: fmean(record.metrics[key] for record in trials) for key in shared_keys}


def _build_system_row(name: str, scores: Scores, *empty_cells: Value) -> ScoreRow:
    label = format_label(name, is_eligible=scores.eligible)
    return [label, *empty_cells], scores.metrics(), scores.eligible


def _build_scores_table(
    labels: list[str], rows: list[ScoreRow], objective: Objective
) -> ReportTable:
    measured_keys = {key for _, metrics, _ in rows for key in metrics}
    candidate_keys = dict.fromkeys(
        [*_PAPER_METRICS, objective.objective, *sorted(filter(is_custom_metric, measured_keys))]
    )
    keys = [key for key in candidate_keys if key in measured_keys]
    higher_is_better = {key: key != "ppl" for key in _PAPER_METRICS}
    higher_is_better[objective.objective] = objective.direction == "maximise"
    return ReportTable(
        [*labels, *keys],
        [[*names, *map(metrics.get, keys)] for names, metrics, _ in rows],
        higher_is_better=higher_is_better,
        unranked_rows=frozenset(n for n, (_, _, eligible) in enumerate(rows) if not eligible),
    )
