"""Charts of all trials: the best score against compute, and the trade-off between two metrics."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from textwrap import fill
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import Scores
from tst_search.reporting.charts.svg import GRAY, create_subplots, get_color, render_as_svg
from tst_search.reporting.formatting import format_label
from tst_search.results.pareto import compute_pareto_front
from tst_search.results.results import Results

ChartPoint = tuple[float, float]

_MAX_LABELED_TRIALS = 30
_AXIS_NAMES = {
    "sta": "style accuracy",
    "bleu_h4": "content preservation",
    "self_bleu": "content preservation",
}
_STATE_STYLES: dict[str, dict[str, Any]] = {
    "pruned": {"marker": "o", "color": "#aaaaaa", "mfc": "none"},
    "ineligible": {"marker": "x", "color": get_color(1)},
    "failed": {"marker": "+", "color": get_color(3)},
    "complete": {"marker": "o", "color": get_color(0), "mew": 0},
}
_WINNER_STYLE: dict[str, Any] = {
    "marker": "*",
    "ms": 15,
    "color": get_color(4),
    "mec": "black",
    "zorder": 5,
}


def get_tradeoff(results: Results) -> Objective:
    """Return the objectives of `results` if it has several, or else content and style accuracy."""
    if results.search_objective.has_several:
        return results.search_objective
    return Objective(objective=results.content_metric, others=(("sta", "maximise"),))


@render_as_svg
def plot_score_by_compute(results: Results) -> Figure | None:
    """Plot the objective against cumulative trial time. Return None if no trial is complete."""
    objective, key = results.search_objective, results.objective
    records = sorted(results.trials, key=lambda record: (record.elapsed, record.trial))
    cumulative_seconds = list(accumulate(record.result.seconds for record in records))
    scored = [
        (t, r) for t, r in zip(cumulative_seconds, records, strict=True) if r.state == "complete"
    ]
    if not (scored := [(t, r) for t, r in scored if key in r.metrics]):
        return None
    unit, unit_seconds = ("hours", 3600) if cumulative_seconds[-1] > 3 * 3600 else ("minutes", 60)
    points = [(t / unit_seconds, record.metrics[key]) for t, record in scored]
    running_best = [
        objective.to_signed_score(m)
        for m in accumulate((objective.to_signed_score(y) for _, y in points), max)
    ]
    figure, [ax] = create_subplots(1, 2.8)
    legend = {"complete trial": _plot_points(ax, points, len(points), **_STATE_STYLES["complete"])}
    times = [x for x, _ in points] + [cumulative_seconds[-1] / unit_seconds]
    [legend["best so far"]] = ax.step(
        times, [*running_best, running_best[-1]], where="post", color="black"
    )
    for point, (_, record) in zip(points, scored, strict=True):
        if record is results.best:
            [legend["winner"]] = ax.plot(*point, ls="", **_WINNER_STYLE)
    ax.set(xlabel=f"{unit} of compute, summed over trials", ylabel=key, xlim=(0, None))
    figure.legend(legend.values(), legend, loc="outside right upper")
    return figure


@render_as_svg
def plot_tradeoff(results: Results, systems: Mapping[str, Scores]) -> Figure | None:
    """Plot `results` and `systems` on the first two metrics of `get_tradeoff`; None if empty."""
    tradeoff, trial_count = get_tradeoff(results), len(results.trials)
    keys = tradeoff.objectives[:2]

    def get_point(metrics: Mapping[str, float]) -> ChartPoint:
        return metrics.get(keys[0], math.nan), metrics.get(keys[1], math.nan)

    points: dict[str, list[ChartPoint]] = {state: [] for state in _STATE_STYLES}
    for record in results.trials:
        epochs = record.result.epochs
        if metrics := record.metrics or (epochs[-1].metrics if epochs else None):
            points[record.state].append(get_point(metrics))
    if not any(points.values()):
        return None
    figure, [ax] = create_subplots(1, 4.6)
    legend = {
        state: _plot_points(ax, state_points, trial_count, **_STATE_STYLES[state])
        for state, state_points in points.items()
        if state_points
    }
    if front := compute_pareto_front(results.trials, tradeoff):
        xs, ys = zip(*(get_point(record.metrics) for record in front), strict=True)
        marker = "o-" if len(tradeoff.objectives) == 2 else "o"
        [legend["Pareto front"]] = ax.plot(xs, ys, marker, c="black", lw=1, ms=7, mfc="none")
    for record in results.pareto_front[:_MAX_LABELED_TRIALS]:
        ax.annotate(
            str(record.trial), get_point(record.metrics), (6, 6), textcoords="offset points"
        )
    if best := results.best:
        [legend["winner"]] = ax.plot(*get_point(best.metrics), ls="", **_WINNER_STYLE)
    for n, (name, scores) in enumerate(systems.items(), 1):
        point = get_point(scores.metrics())
        label = fill(format_label(f"{n}: {name}", is_eligible=scores.eligible), 36)
        [legend[label]] = ax.plot(*point, "D", color=get_color(2) if scores.eligible else GRAY)
        ax.annotate(str(n), point, (5, 3), textcoords="offset points")
    xlabel, ylabel = (f"{_AXIS_NAMES[key]} ({key})" if key in _AXIS_NAMES else key for key in keys)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    figure.set_figheight(max(figure.get_figheight(), 0.22 * len(legend)))
    figure.legend(legend.values(), legend, loc="outside right upper")
    return figure


def _plot_points(ax: Axes, points: Sequence[ChartPoint], total_count: int, **style: Any) -> Any:
    """Plot `points`, with smaller markers if the chart's `total_count` of points is large."""
    size, alpha = (5.5, 0.85) if total_count < 300 else (3.5, 0.5)
    return ax.plot(*zip(*points, strict=True), ls="", ms=size, alpha=alpha, **style)[0]
