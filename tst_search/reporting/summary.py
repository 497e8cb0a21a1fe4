"""The summary at the top of a report: the winner, its score, its ties, and the sequencing test."""

from tst_search.console import format_count
from tst_search.evaluation.scores import format_interval, format_metric
from tst_search.reporting.formatting import (
    CUSTOM_METRIC_DESCRIPTION,
    METRIC_DESCRIPTIONS,
    describe_schedule,
    format_list,
)
from tst_search.reporting.report_data import ReportData
from tst_search.results.conclusions import (
    SINGLE_SEED_NOTE,
    SummaryItem,
    describe_copy_deficit,
    describe_front,
    describe_missing_winner,
    describe_sequencing,
)
from tst_search.results.leaderboard import LeaderboardEntry
from tst_search.results.results import Results

_MAX_NAMED_TIES = 3


def build_summary(report_data: ReportData) -> list[SummaryItem]:
    """Return the summary items of `report_data`, in display order."""
    results, config = report_data.results, report_data.config
    if results is None:
        assert config
        model_summary = SummaryItem(
            f"One model was trained, on “{config['loss_order']}”.", describe_schedule(config)
        )
        return [model_summary, _describe_score(report_data), *_compare_with_copy(report_data)]
    if not (results.best and results.winner):
        return [describe_missing_winner(results)]
    qualifier = "" if report_data.holdout else " so far"
    best = SummaryItem(
        f"The best schedule{qualifier} is “{results.winner.name}”.",
        f"{describe_schedule(results.best.config)} The model is from trial {results.best.trial}.",
    )
    scores = [_describe_score(report_data), *_compare_with_copy(report_data)]
    front = [describe_front(results)] if results.pareto else []
    return [
        *front,
        best,
        *scores,
        _describe_ties(results, results.winner),
        describe_sequencing(results),
    ]


def _compare_with_copy(report_data: ReportData) -> list[SummaryItem]:
    holdout, baselines = report_data.holdout, report_data.baselines
    subject = "winner" if report_data.results else "model"
    deficit = describe_copy_deficit(subject, holdout, baselines) if holdout and baselines else None
    return [deficit] if deficit else []


def _describe_score(report_data: ReportData) -> SummaryItem:
    key, holdout = report_data.objective.objective, report_data.holdout
    better = "higher" if report_data.objective.direction == "maximise" else "lower"
    description = METRIC_DESCRIPTIONS.get(key, CUSTOM_METRIC_DESCRIPTION).partition(";")[0]
    detail = f"{key} is {description}; {better} is better."
    if holdout is None:
        best = report_data.results and report_data.results.best
        assert best
        return SummaryItem(
            "It has no holdout score yet: the search is running, or was interrupted.",
            f"Its {key} on the {report_data.objective.select_on} split is "
            f"{format_metric(key, best.metrics.get(key))}, which selection biases in its favor. "
            f"{detail}",
        )
    headline = f"It scores {format_metric(key, holdout.metrics().get(key))} {key} on the holdout"
    if report_data.predictions:
        if interval := report_data.compute_interval(key):
            headline += f" (95% interval {format_interval(key, interval)})"
        sentences = format_count(len(report_data.predictions.rewrites), "test sentence")
        detail += f" The holdout is {sentences} that model selection did not use."
    if holdout.reason:
        detail += f" On the holdout its outputs are not eligible: {holdout.reason}."
    return SummaryItem(f"{headline}.", detail)


def _describe_ties(results: Results, winner: LeaderboardEntry) -> SummaryItem:
    leaderboard = results.leaderboard
    other_entries = [entry for entry in leaderboard.ranked if entry is not winner]
    if not other_entries:
        return SummaryItem("No other configuration is eligible.", "There are no ties.")
    if leaderboard.compute_interval(winner) is None:
        return SummaryItem("Ties are unknown.", SINGLE_SEED_NOTE)
    tied_entries = [entry for entry in other_entries if leaderboard.compare(winner, entry).is_tie]
    if not tied_entries:
        return SummaryItem(
            "No other configuration ties with it.", "Every difference exceeds the seed noise."
        )
    names = [
        f"“{entry.name}” (trial {entry.trials[0].trial})"
        for entry in tied_entries[:_MAX_NAMED_TIES]
    ]
    if len(tied_entries) > _MAX_NAMED_TIES:
        names.append(f"{len(tied_entries) - _MAX_NAMED_TIES:,} more")
    verb = "ties" if len(tied_entries) == 1 else "tie"
    return SummaryItem(
        f"{format_count(len(tied_entries), 'other configuration')} {verb} with it.",
        f"The difference from {format_list(names)} is within the seed noise.",
    )
