"""Rendering of the templates. All text but the charts is escaped, and the page has no script."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tst_search.console import format_count
from tst_search.evaluation.score_cache import load_scored_systems
from tst_search.evaluation.scores import format_metric
from tst_search.reporting import tables
from tst_search.reporting.bootstrap import RESAMPLE_COUNT
from tst_search.reporting.charts import schedules, trials
from tst_search.reporting.comparison import compare_runs
from tst_search.reporting.examples import select_examples
from tst_search.reporting.formatting import format_list
from tst_search.reporting.importance import MIN_CONFIGURATION_COUNT, compute_effects
from tst_search.reporting.report_data import ReportData
from tst_search.reporting.summary import build_summary
from tst_search.results.conclusions import RERUN_MEAN_NOTE, describe_baselines
from tst_search.results.pareto import compute_pareto_front
from tst_search.results.records import TrialRecord
from tst_search.results.results import Results

_HOLDOUT_METRICS = ("sta", "self_bleu", "bleu_h4", "ppl")
_AUXILIARY_METRICS = ("meaning", "sta_second", "copy_rate", "joint")


def render_page(runs: Sequence[ReportData]) -> str:
    """Return the HTML report of `runs`. It starts with a comparison if there are several."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda text: b64encode(text.encode(errors="replace")).decode()
    environment.globals |= {
        "format_metric": format_metric,
        "format_count": format_count,
        "format_list": format_list,
    }
    return environment.get_template("page.html").render(
        runs=[_build_run_section(report_data) for report_data in runs],
        groups=compare_runs(runs) if len(runs) > 1 else None,
        resample_count=RESAMPLE_COUNT,
        min_configuration_count=MIN_CONFIGURATION_COUNT,
        rerun_mean_note=RERUN_MEAN_NOTE,
    )


def _build_run_section(report_data: ReportData) -> dict[str, Any]:
    """Return the variable `run` of the template `run.html`."""
    keys = [
        report_data.objective.objective,
        *_HOLDOUT_METRICS,
        *(report_data.holdout.own if report_data.holdout else ()),
    ]
    return {
        "report_data": report_data,
        "summary": build_summary(report_data),
        "winner_table": report_data.holdout and tables.build_winner_table(report_data, keys),
        "auxiliary_table": report_data.predictions
        and tables.build_winner_table(report_data, _AUXILIARY_METRICS),
        "holdout_table": tables.build_holdout_table(report_data),
        "baseline_note": report_data.baselines and describe_baselines(report_data.baselines),
        "examples": select_examples(report_data),
        "search": report_data.results
        and report_data.results.trials
        and _build_search_section(report_data.results),
    }


def _build_search_section(results: Results) -> dict[str, Any]:
    """Return the variable `search` of the template `search.html`."""
    systems = load_scored_systems(results.signature, results.search_objective.select_on)
    records_by_state: dict[str, list[TrialRecord]] = defaultdict(list)
    for record in results.trials:
        records_by_state[record.state].append(record)
    states = [
        state
        for state in ("complete", "pruned", "ineligible", "failed")
        if state in records_by_state
    ]
    pareto_trials = compute_pareto_front(results.trials, trials.get_tradeoff(results))
    return {
        "pareto_table": pareto_trials and tables.build_state_table(results, pareto_trials),
        "front_table": results.pareto and tables.build_front_table(results),
        "systems": systems,
        "leaderboard": tables.build_leaderboard_table(results),
        "loss_order_chart": schedules.plot_loss_orders(results),
        "paper_table": tables.build_paper_table(results, systems),
        "learning_curves": schedules.plot_learning_curves(results),
        "objective_curves": schedules.plot_objective_curves(results),
        "effects": compute_effects(results),
        "compute_chart": trials.plot_score_by_compute(results),
        "tradeoff_chart": trials.plot_tradeoff(results, systems),
        "state_tables": {
            state: tables.build_state_table(results, records_by_state[state]) for state in states
        },
        "trials_table": tables.build_trials_table(results),
    }
