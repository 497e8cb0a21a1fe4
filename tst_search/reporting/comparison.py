"""Comparison of several runs. Only runs with the same signature and split are ranked together."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from tst_search.corpus.corpus import Split
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import format_delta, format_interval
from tst_search.reporting.formatting import format_label
from tst_search.reporting.report_data import ReportData
from tst_search.reporting.table_export import ReportTable, Value
from tst_search.results.conclusions import SummaryItem

_SECONDARY_METRICS = ("sta", "self_bleu", "bleu_h4", "ppl", "sta_second", "copy_rate")


@dataclass(frozen=True)
class ComparisonGroup:
    """The ranking and the pairwise tests of runs that share a signature and a holdout split."""

    signature: str
    split: Split
    summary: SummaryItem
    ranking: ReportTable
    paired_tests: ReportTable


def compare_runs(runs: Sequence[ReportData]) -> list[ComparisonGroup]:
    """Group the `runs` that have a holdout score by signature and split, and rank each group."""
    runs_by_evaluation = defaultdict(list)
    for report_data in runs:
        if report_data.holdout:
            runs_by_evaluation[report_data.signature, report_data.split].append(report_data)
    return [_build_group(group) for group in runs_by_evaluation.values()]


def _build_group(runs: list[ReportData]) -> ComparisonGroup:
    """Rank `runs` by the objective of the first, with the ineligible ones last."""
    first = runs[0]
    objective, key = first.objective, first.objective.objective

    def get_sort_key(report_data: ReportData) -> tuple[bool, float]:
        assert report_data.holdout
        value = report_data.holdout.metrics().get(key)
        return (
            report_data.holdout.eligible,
            -math.inf if value is None else objective.to_signed_score(value),
        )

    runs = sorted(runs, key=get_sort_key, reverse=True)
    holdout_scores = [run.holdout.to_json() for run in runs if run.holdout]
    # Semantic similarity is comparable only under one encoder, which the signature omits.
    encoders = {scores["meaning_model"] for scores in holdout_scores if "meaning_model" in scores}
    similarity_keys = ["meaning"] if len(encoders) == 1 else []
    if similarity_keys and len({scores.get("joint_signature") for scores in holdout_scores}) == 1:
        similarity_keys.append("joint")
    keys = [
        name
        for name in (*_SECONDARY_METRICS, *similarity_keys)
        if name != key and any(scores.get(name) is not None for scores in holdout_scores)
    ]
    rows: list[list[Any]] = [
        [
            format_label(run.label, is_eligible=bool(scores["eligible"])),
            _get_winner_name(run),
            scores.get(key),
            format_interval(key, run.compute_interval(key)),
            *map(scores.get, keys),
        ]
        for run, scores in zip(runs, holdout_scores, strict=True)
    ]
    test_rows = [_run_paired_test(a, b, objective) for a, b in combinations(runs, 2)]
    return ComparisonGroup(
        first.signature,
        first.split,
        _summarize_group(first, test_rows, key),
        ReportTable(["folder", "winner", key, "95% interval", *keys], rows),
        ReportTable(
            ["first", "second", f"difference in {key}", "95% interval", "p", "verdict"], test_rows
        ),
    )


def _get_winner_name(report_data: ReportData) -> str:
    assert report_data.config
    best = report_data.results and report_data.results.best
    return best.name if best else report_data.config["loss_order"]


def _run_paired_test(a: ReportData, b: ReportData, objective: Objective) -> list[Value]:
    """Return the table row of the paired bootstrap test of `a` against `b`."""
    key = objective.objective
    difference = a.bootstrap and b.bootstrap and a.bootstrap.compute_difference(b.bootstrap, key)
    if not difference:
        return [a.label, b.label, None, None, None, f"{a.label} and {b.label} cannot be tested"]
    better, worse = (a, b) if objective.to_signed_score(difference.value) > 0 else (b, a)
    verdict = (
        f"{a.label} and {b.label} tie"
        if difference.is_tie
        else f"{better.label} beats {worse.label}"
    )
    p_value = "< 0.001" if difference.p_value < 0.001 else f"{difference.p_value:.3f}"
    return [
        a.label,
        b.label,
        format_delta(key, difference.value),
        format_interval(key, difference.interval),
        p_value,
        verdict,
    ]


def _summarize_group(first: ReportData, test_rows: list[list[Value]], key: str) -> SummaryItem:
    """Summarize the test of the two best runs, which is the first of `test_rows`."""
    if not test_rows:
        return SummaryItem(
            f"{first.label} has no comparable run.",
            "No other run has the same signature and holdout split.",
        )
    _, _, difference, interval, p_value, verdict = test_rows[0]
    if difference is None:
        return SummaryItem(
            f"{verdict}.",
            "A paired test needs a built-in metric, and evidence.json in both directories.",
        )
    return SummaryItem(
        f"{verdict} on the holdout.",
        f"The difference in {key} is {difference} (95% interval {interval}; p: {p_value}).",
    )
