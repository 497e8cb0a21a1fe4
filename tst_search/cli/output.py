"""Terminal output of the commands. User-provided text is never interpreted as markup."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tst_search.console import format_count, replace_control_characters
from tst_search.evaluation.scores import (
    OPTIONAL_METRICS,
    ExtendedScores,
    Scores,
    format_interval,
    format_metric,
    is_custom_metric,
)
from tst_search.results import conclusions
from tst_search.storage.backends import open_storage

if TYPE_CHECKING:
    from tst_search.api.plan import Plan
    from tst_search.api.train import TrainResult
    from tst_search.evaluation.baselines import Baselines
    from tst_search.results.leaderboard import LeaderboardEntry
    from tst_search.results.results import Results
    from tst_search.training.trial_result import Sample

_MAX_LEADERBOARD_ROWS = 10
_SAMPLE_COUNT = 6
_METRIC_COLUMNS = ("sta", "self_bleu", "bleu_h", "bleu_h4", "ppl", "g2_h4", "gm4", "gm4_h4")
_AUXILIARY_METRICS = ("sta_second", "meaning", "joint")


def print_results(results: Results) -> None:
    """Print the leaderboard of `results`, the winner's scores and rewrites, and next commands."""
    state_counts = Counter(record.state for record in results.trials)
    counts = ", ".join(f"{count} {state}" for state, count in state_counts.items())
    _print_line(f"\n{format_count(len(results.trials), 'trial')}: {counts or 'none has ended'}")
    if results.unfinished_count:
        _print_line(
            f"The budget ran out with "
            f"{format_count(results.unfinished_count, 'unfinished trial')}. "
            "Run again with a larger budget to resume."
        )
    best, winner = results.best, results.winner
    if not (best and winner and best.result.scores and results.holdout):
        _print_line("\n".join(conclusions.describe_missing_winner(results)))
        if results.baselines:
            _print_line()
            _print_with_baselines([], results.baselines)
        return
    _print_leaderboard(results, winner)
    if results.pareto:
        _print_front(results)
    _print_line(f"\nWinner: trial {best.trial}, {best.name}, seed {best.seed}")
    rows = [(results.search_objective.select_on, best.result.scores), ("holdout", results.holdout)]
    _print_with_baselines(rows, results.baselines)
    if len(results.holdout_by_direction) > 2:
        _print_direction_scores(results.holdout_by_direction)
    _print_samples(best.result.samples)
    _print_next_commands(
        results.output_directory,
        best.config,
        is_search=True,
        seed=1 + max(record.seed for record in winner.trials),
    )


def _print_front(results: Results) -> None:
    objectives = results.search_objective.objectives
    rows = [
        [str(record.trial), record.name, str(record.seed)]
        + [format_metric(key, record.metrics.get(key)) for key in objectives]
        + [conclusions.describe_model(results, record)]
        for record in results.pareto_front
    ]
    _print_line(f"\n{conclusions.describe_front(results)}")
    _print_table(("trial", "configuration", "seed", *objectives, "model"), rows, label_column=1)
    _print_line("transfer --trial N uses any of these models.")


def _print_direction_scores(directions: Sequence[Mapping[str, Any]]) -> None:
    keys = _select_metric_keys(directions)
    rows = [
        [f"{direction['source']} to {direction['target']}"]
        + [format_metric(key, direction.get(key)) for key in keys]
        for direction in directions
    ]
    _print_line()
    _print_table(("holdout", *keys), rows, label_column=0)


def _print_leaderboard(results: Results, winner: LeaderboardEntry) -> None:
    leaderboard, objective = results.leaderboard, results.objective
    metric_keys = [key for key in ("sta", results.content_metric, "ppl") if key != objective]
    metric_keys.append(objective)
    entries = leaderboard.ranked[:_MAX_LEADERBOARD_ROWS]

    def format_row(entry: LeaderboardEntry) -> list[str]:
        seed_count = str(len(entry.trials))
        if entry.failed_seed_count:
            seed_count += f" of {len(entry.trials) + entry.failed_seed_count}"
        means = [
            format_metric(key, fmean(record.metrics.get(key, 0.0) for record in entry.trials))
            for key in metric_keys
        ]
        rerun_mean = format_metric(objective, leaderboard.compute_rerun_mean(entry))
        interval = format_interval(objective, leaderboard.compute_interval(entry))
        return [str(entry.trials[0].trial), entry.name, seed_count, *means, rerun_mean, interval]

    _print_line(
        f"\nLeaderboard: means over seeds, on the {results.search_objective.select_on} split"
    )
    header = ("trial", "configuration", "seeds", *metric_keys, "rerun mean", "95% interval")
    _print_table(header, [format_row(entry) for entry in entries], label_column=1)
    if any(leaderboard.compute_rerun_mean(entry) is not None for entry in entries):
        _print_line(conclusions.RERUN_MEAN_NOTE)
    tied_trials = [
        f"trial {entry.trials[0].trial}"
        for entry in entries
        if entry is not winner and leaderboard.compare(winner, entry).is_tie
    ]
    if leaderboard.compute_interval(winner) is None:
        _print_line(conclusions.SINGLE_SEED_NOTE)
    elif tied_trials:
        _print_line(f"Statistically tied with the winner: {', '.join(tied_trials)}.")
    elif len(entries) > 1:
        _print_line("No other listed configuration ties with the winner.")
    _print_line(conclusions.describe_sequencing(results))


def print_train_result(train_result: TrainResult) -> None:
    """Print the scores and sample rewrites of `train_result`, and the next commands."""
    trial_result = train_result.trial_result
    _print_line(f"\nBest epoch: {trial_result.best_epoch} of {len(trial_result.epochs)}")
    rows = [(train_result.select_on, train_result.search), ("holdout", train_result.holdout)]
    _print_with_baselines(rows, train_result.baselines, subject="model")
    if trial_result.unmet:
        _print_line(f"This model violates a constraint: {trial_result.unmet}")
    _print_samples(trial_result.samples)
    _print_next_commands(
        train_result.output_directory,
        train_result.config,
        is_search=False,
        seed=train_result.seed + 1,
    )


def _print_with_baselines(
    rows: Sequence[tuple[str, Scores]], baselines: Baselines | None, subject: str = "winner"
) -> None:
    """Print a model's `rows`, if any, above the baselines of its holdout row."""
    if baselines is None:
        print_scores(rows)
        return
    print_scores(
        rows, [(f"{name} (holdout)", scores) for name, scores in baselines.get_scores().items()]
    )
    _print_line(conclusions.describe_baselines(baselines))
    holdout = dict(rows).get("holdout")
    if holdout and (deficit := conclusions.describe_copy_deficit(subject, holdout, baselines)):
        _print_line(deficit)


def print_scores(
    rows: Sequence[tuple[str, Scores]], baseline_rows: Sequence[tuple[str, Scores]] = ()
) -> None:
    """Print a table of named scores. Eligibility does not apply to `baseline_rows`."""
    all_rows = [*rows, *baseline_rows]
    keys = _select_metric_keys([scores.metrics() for _, scores in all_rows])
    _print_table(
        ("", *keys, "length", "copy", "eligible"),
        [
            [name, *(format_metric(key, scores.metrics().get(key)) for key in keys)]
            + [f"{scores.length_ratio:.2f}", f"{scores.copy_rate:.1f}"]
            + ["-" if index >= len(rows) else "yes" if scores.eligible else "no"]
            for index, (name, scores) in enumerate(all_rows)
        ],
        label_column=0,
    )
    for name, scores in rows:
        if scores.reason:
            _print_line(f"{name} is not eligible: {scores.reason}")
        if isinstance(scores, ExtendedScores):
            auxiliary_metrics = [
                f"{key} {format_metric(key, getattr(scores, key))}" for key in _AUXILIARY_METRICS
            ]
            _print_line(f"Auxiliary metrics of {name}: {', '.join(auxiliary_metrics)}")
    _print_line(f"signature: {all_rows[0][1].signature}")


def print_plan(plan: Plan) -> None:
    """Print the search dimensions, budget and resource requirements of `plan`."""
    ranges = f", with continuous {' and '.join(plan.ranges)}" if plan.ranges else ""
    _print_line(f"{format_count(plan.configurations, 'configuration')}{ranges}")
    for key, values in plan.searched.items():
        if isinstance(values, dict):
            scale = " (log)" if values["log"] else ""
            _print_line(f"  {key}: {values['low']} to {values['high']}{scale}")
        elif isinstance(values, list):
            _print_line(f"  {key}: {', '.join(map(str, values))}")
    trial_limit = format_count(plan.trials, "trial") if plan.trials else None
    limits = [limit for limit in (trial_limit, plan.time) if limit]
    _print_line(f"Budget: {' or '.join(limits) or 'none set'}")
    cpus = format_count(plan.cpus, "CPU")
    if plan.gpus is None:
        gpus = "a GPU if one is available"
    else:
        gpus = "1 GPU" if plan.gpus == 1 else f"{plan.gpus:g} GPUs"
    _print_line(f"Resources per trial: {cpus}, {plan.memory_gb:g} GB of memory and {gpus}")
    if plan.gpu_memory_gb and plan.gpus != 0:
        _print_line(f"Estimated GPU memory per trial: {plan.gpu_memory_gb:g} GB")
    _print_line(f"Pretrained models: {', '.join(plan.models)}")
    if plan.objective:
        _print_line(f"Objective: {plan.objective}")


def _select_metric_keys(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = {key for row in rows for key in row}
    # In a search's table, the first row has only the optional metrics that the objective names.
    columns = (*_METRIC_COLUMNS, *(key for key in OPTIONAL_METRICS if key in rows[0]))
    return [key for key in columns if key in keys] + sorted(filter(is_custom_metric, keys))


def _print_samples(samples: Sequence[Sample]) -> None:
    from tst_search.corpus.corpus import sample_evenly  # lazy, so that --help starts quickly

    _print_line("\nSample rewrites")
    for sample in sample_evenly(samples, _SAMPLE_COUNT):
        _print_line(f"  {sample.source}\n    -> [{sample.style}] {sample.rewrite}")


def _print_next_commands(
    output_directory: Path | str, config: Mapping[str, Any], *, is_search: bool, seed: int
) -> None:
    def quote_path(*parts: str) -> str:
        return shlex.quote(open_storage(output_directory).format_path("/".join(parts)))

    _print_line(f"\nThe model and its test set rewrites are in {quote_path('best')}. Next:")
    _print_line(f"  tst-search report {quote_path()}")
    trust_flag = " --trust-code" if ":" in config["generator"] else ""
    _print_line(f"  tst-search transfer {quote_path()} --to STYLE FILE{trust_flag}")
    if is_search:
        _print_line(f"  tst-search ui {quote_path()}")
    if isinstance(output_directory, Path):
        config_path, seed_directory = quote_path("best", "config.yaml"), quote_path(f"seed-{seed}")
        _print_line(f"  tst-search train {config_path} --seed {seed} --out {seed_directory}")


def _print_line(text: object = "") -> None:
    print(replace_control_characters(str(text)))


def _print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], *, label_column: int
) -> None:
    """Print `rows` without truncation. All columns but `label_column` are right-aligned."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for i, title in enumerate(header):
        table.add_column(
            replace_control_characters(title), justify="left" if i == label_column else "right"
        )
    for row in rows:
        table.add_row(*map(replace_control_characters, row))
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
