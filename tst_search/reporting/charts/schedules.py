"""Charts of loss schedules: Figure 2 of the loss-sequentiality paper, and learning curves."""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import fmean
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tst_search.console import format_count
from tst_search.reporting.charts.svg import GRAY, create_subplots, get_color, render_as_svg
from tst_search.reporting.tables import get_best_by_order
from tst_search.results.leaderboard import Interval
from tst_search.results.records import TrialRecord, get_loss_entries
from tst_search.results.results import Results
from tst_search.training.loss_schedule import TOGETHER

_MAX_ORDER_COUNT = 24  # in Figure 2
_MAX_CURVE_COUNT = 8
_MARKERS = "osD^vP<>"
_LABEL_BOX = {"color": "white", "pad": 0}

ScheduleKey = tuple[str, int | None, str]  # an order, a period and the classifiers


def get_best_by_schedule(results: Results) -> dict[ScheduleKey, tuple[bool, float]]:
    """Map each schedule in `results` to whether a trial completed, and to its best objective value.

    A pruned configuration counts only if no configuration of its schedule completed.
    """
    objective, pruned_by_key = results.search_objective, defaultdict(list)
    candidates = [
        (entry.trials[0], True, entry.mean)
        for entry in results.leaderboard.ranked
        if not entry.is_final
    ]
    for record in results.trials:
        if record.state == "pruned" and objective.objective in record.metrics:
            pruned_by_key[record.key].append(record)
    candidates += [
        (r[0], False, fmean(x.metrics[objective.objective] for x in r))
        for r in pruned_by_key.values()
    ]
    best: dict[ScheduleKey, tuple[bool, float]] = {}
    for record, is_complete, value in sorted(
        candidates, key=lambda f: (-f[1], -objective.to_signed_score(f[2]))
    ):
        config = record.config
        schedule = config["loss_order"], config.get("period"), config["classifiers"]
        best.setdefault(schedule, (is_complete, value))
    return best


@render_as_svg
def plot_loss_orders(results: Results) -> Figure | None:
    """Plot the objective by loss order, period and classifiers. Return None without scores."""
    if not (best := get_best_by_schedule(results)):
        return None
    orders = list(dict.fromkeys(order for order, _, _ in best))[:_MAX_ORDER_COUNT]
    periods = sorted({period for _, period, _ in best if period})
    classifiers = sorted({name for _, _, name in best}, key=lambda n: (n == "none", len(n), n))
    figure, axes = create_subplots(len(classifiers), 0.7 + 0.36 * len(orders))

    def get_marker_style(period: int | None, is_complete: bool = True) -> dict[str, Any]:
        i = periods.index(period) if period else None
        color, marker = ("black", "X") if i is None else (get_color(i), _MARKERS[i % len(_MARKERS)])
        return {
            "color": color,
            "marker": marker,
            "mfc": color if is_complete else "white",
            "ls": "",
        }

    for (order, period, name), (is_complete, value) in best.items():
        if order in orders:
            y_offset = 0.6 * ((periods.index(period) + 0.5) / len(periods) - 0.5) if period else 0
            ax = axes[classifiers.index(name)]
            ax.plot(value, orders.index(order) + y_offset, **get_marker_style(period, is_complete))
    legend: dict[str, Any] = {}
    for period in periods:
        legend[f"period: {format_count(period, 'epoch')}"] = Line2D(
            [], [], **get_marker_style(period)
        )
    if any(period is None for _, period, _ in best):
        legend["no period"] = Line2D([], [], **get_marker_style(None))
    if not all(is_complete for is_complete, _ in best.values()):
        legend["hollow: pruned"] = Line2D([], [], c=GRAY, marker="o", mfc="white", ls="")
    together_scores = [
        value
        for schedule, (is_complete, value) in best.items()
        if is_complete and schedule[0] == TOGETHER
    ]
    for ax, name in zip(axes, classifiers, strict=True):
        ax.set(title=f"classifiers: {name}", xlabel=results.objective)
        ax.set_yticks(range(len(orders)), orders)
        ax.set_ylim(len(orders) - 0.5, -0.5)
        ax.set_yticks([row + 0.5 for row in range(len(orders) - 1)], minor=True)
        ax.tick_params(axis="y", which="both", length=0)
        ax.grid(False, axis="y")
        ax.grid(True, axis="y", which="minor", color="#d8d8d8")
        if band := _compute_tie_band(results):
            legend["ties with the winner"] = ax.axvspan(*band, color="#e8f1f8", zorder=0)
        if together_scores:
            legend["best together"] = ax.axvline(
                together_scores[0], color=GRAY, ls="--", lw=1, zorder=1
            )
    figure.legend(
        legend.values(),
        legend,
        loc="outside upper center",
        ncols=min(len(legend), 4 if len(legend) > 6 else 6),
    )
    return figure


@render_as_svg
def plot_learning_curves(results: Results) -> Figure | None:
    """Plot style and content by epoch for each loss order. Return None if no epoch has ended."""
    if not (records := _select_curve_trials(results)):
        return None
    figure, axes = create_subplots(len(records), 2.7)
    content = results.content_metric
    keys = ["sta", content, "g2_h4" if content == "bleu_h4" else "g2"]
    legend: dict[str, Any] = {}
    for ax, record in zip(axes, records, strict=True):
        epochs = record.result.epochs
        for i, key in enumerate(keys):
            values = [epoch.metrics.get(key, math.nan) for epoch in epochs]
            [legend[key]] = ax.plot([e.number for e in epochs], values, ".-", color=get_color(i))
        for stage, (entry, losses) in enumerate(get_loss_entries(record.config).items()):
            if entry < len(epochs):
                legend["loss entry"] = ax.axvline(entry, color=GRAY, ls=":", lw=1)
                label = "all" if record.config["loss_order"] == TOGETHER else "+".join(losses)
                height = 127 - 11 * (stage % 3)  # staggered, so that labels do not overlap
                ax.annotate(
                    label, (entry, height), (2, 0), textcoords="offset points", bbox=_LABEL_BOX
                )
        if best_epoch := record.result.best_epoch:
            legend["best epoch"] = ax.axvspan(
                best_epoch - 0.2, best_epoch + 0.2, color="#f3e3a8", zorder=0
            )
        state = "" if record.state == "complete" else f", {record.state}"
        ax.set(
            title=f"{fill(record.name, 32)}\ntrial {record.trial}{state}", xlabel="epochs trained"
        )
        ax.set(ylim=(-3, 138), yticks=range(0, 101, 25))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=5)
    return figure


@render_as_svg
def plot_objective_curves(results: Results) -> Figure | None:
    """Plot the objective by epoch for each loss order. Return None if no curve has two points."""
    key = results.objective
    figure, [ax] = create_subplots(1, 2.8)
    legend = {}
    for i, record in enumerate(_select_curve_trials(results)):
        points = [(e.number, e.metrics[key]) for e in record.result.epochs if key in e.metrics]
        if points:
            name = f"{record.name} (trial {record.trial})"
            [legend[name]] = ax.plot(*zip(*points, strict=True), "o-", c=get_color(i), ms=4)
    ax.set(xlabel="epochs trained", ylabel=key)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(legend.values(), legend, loc="outside right upper")
    # With `epoch_metric: g2`, the objective is measured in one epoch at most.
    return figure if any(np.size(line.get_xdata()) > 1 for line in legend.values()) else None


def _compute_tie_band(results: Results) -> Interval | None:
    """Return the range in which a single seed's score ties with the winner's mean."""
    if not (winner := results.winner):
        return None
    one_seed = replace(winner, values=[winner.mean])
    interval = results.leaderboard.compare(winner, one_seed).interval
    return interval and (winner.mean + interval[0], winner.mean + interval[1])


def _select_curve_trials(results: Results) -> list[TrialRecord]:
    """Return each loss order's best trial, or its longest if none completed."""
    records_by_order = {
        entry.trials[0].config["loss_order"]: entry.trials[0]
        for entry in get_best_by_order(results)
    }
    for record in sorted(results.trials, key=lambda record: -len(record.result.epochs)):
        records_by_order.setdefault(record.config["loss_order"], record)
    return [record for record in records_by_order.values() if record.result.epochs][
        :_MAX_CURVE_COUNT
    ]
