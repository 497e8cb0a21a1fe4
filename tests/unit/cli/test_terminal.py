"""The terminal output, and its agreement with the report."""

import logging
import unicodedata
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import tst_search
from reports import STA_OBJECTIVE, ReportPage, replace_result, simulate_records, write_search
from tst_search.cli import output
from tst_search.cli.logging import MessageHandler, print_traceback
from tst_search.cli.main import app
from tst_search.console import replace_control_characters
from tst_search.evaluation.baselines import compute_baselines
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import format_interval
from tst_search.results.conclusions import describe_sequencing
from tst_search.results.holdout_predictions import read_holdout_predictions
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.backends import open_storage
from tst_search.tracking import schema
from tst_search.training.trial_result import Sample

CONTROL_TEXT = "a\x1b[2Jb\x9bc\rd"
PRINTED_TEXT = "a\ufffd[2Jb\ufffdc\ufffdd"


@pytest.fixture(scope="module")
def records():
    return simulate_records()


@pytest.fixture(scope="module")
def truncated_search(records, context, small_corpus, tmp_path_factory):
    """A search whose winner keeps the first two words of each source."""
    directions = small_corpus.get_directions("holdout")
    outputs = [[" ".join(line.split()[:2]) for line in d.sentences] for d in directions]
    path = tmp_path_factory.mktemp("search")
    return write_search(
        path, records, evaluator=context.evaluator, outputs=outputs, meaning_model=None
    )


def read_results(path):
    predictions = read_holdout_predictions(open_storage(path))
    return replace(
        RunDirectory(path).read(), holdout=predictions.scores, baselines=predictions.baselines
    )


def test_terminal_and_report_state_the_same_conclusions(truncated_search, capsys):
    results, page = read_results(truncated_search), ReportPage.from_runs(truncated_search)
    output.print_results(results)
    printed = capsys.readouterr().out
    deficit = "The winner is below the copy baseline on BLEU against the references."
    for expected in (deficit, str(describe_sequencing(results))):
        assert expected in printed and expected in page.summary
    rerun_mean = f"{results.leaderboard.compute_rerun_mean(results.winner):.1f}"
    interval = format_interval("sta", results.leaderboard.compute_interval(results.winner))
    assert f"{rerun_mean} {interval}" in " ".join(printed.split())
    assert page.find_texts("//section[@id='f1-leaderboard']//tbody/tr[1]/td")[4:6] == [
        rerun_mean,
        interval,
    ]
    accuracy = f"own sentences is {results.baselines.judge_accuracy:.1f}%"
    assert accuracy in printed and accuracy in page.get_section_text("baselines")
    rows = {row["model"]: row for row in page.read_csv_rows("holdout.csv")}
    for name, scores in results.baselines.get_scores().items():
        assert float(rows[f"{name} (baseline)"]["bleu_h4"]) == scores.bleu_h4
        line = next(line for line in printed.splitlines() if line.startswith(f"{name} (holdout)"))
        assert f"{scores.bleu_h4:.1f}" in line.split()
    assert not page.warnings  # `meaning_model: none` is no failure to load a model

    output.print_results(replace(results, holdout=results.baselines.copy))
    assert "below the copy" not in capsys.readouterr().out


def test_search_without_winner_prints_reasons_and_baselines(records, context, tmp_path, capsys):
    failed = [replace_result(record, scores=None, error=CONTROL_TEXT) for record in records[:2]]
    search = RunDirectory(write_search(tmp_path, failed))
    results = replace(search.read(), baselines=compute_baselines(context.evaluator, STA_OBJECTIVE))
    search.publish(results)
    output.print_results(results)
    printed = capsys.readouterr().out
    assert "There is no winner" in printed and f"2 trials: {PRINTED_TEXT}" in printed
    assert "copy (holdout)" in printed and "copy (baseline)" in ReportPage.from_runs(
        tmp_path
    ).get_section_text("baselines")
    assert "baseline/copy/sta" in {key for key, _, _ in schema.get_search_metrics(results)}


def test_custom_objective_is_in_the_tables(records, tmp_path):
    name = "my_metrics:cost"
    measured = [
        replace_result(r, scores=replace(r.result.scores, own={name: 100 - r.result.scores.sta}))
        for r in records
        if r.result.scores
    ]
    objective = Objective(objective=name, direction="minimise")
    page = ReportPage.from_runs(write_search(tmp_path, measured, objective=objective))
    for table in ("table-1.csv", "trials.csv"):
        row = page.read_csv_rows(table)[0]
        assert float(row[name]) == pytest.approx(100 - float(row["sta"]))
    assert page.root.xpath("//section[@id='f1-orders']//tbody/tr[1]/td[last()]/b")


def test_dev_split_is_labeled_dev(fast_settings, small_corpus, truncated_search, tmp_path, capsys):
    values = fast_settings | {"select_on": "dev", "loss_order": "together", "epochs": 1}
    output.print_train_result(tst_search.train(values, data=small_corpus, out=tmp_path))
    labels = {line.partition(" ")[0] for line in capsys.readouterr().out.splitlines()}
    assert {"dev", "holdout", "copy", "reference"} <= labels and "search" not in labels

    results = replace(
        read_results(truncated_search), search_objective=replace(STA_OBJECTIVE, select_on="dev")
    )
    prefixes = {key.partition("/")[0] for key, _, _ in schema.get_search_metrics(results)}
    assert prefixes == {"dev", "holdout", "baseline", "judge"}


def test_counts_of_one_are_singular(truncated_search, capsys):
    results = read_results(truncated_search)
    output.print_results(replace(results, trials=[results.best], unfinished_count=1))
    printed = capsys.readouterr().out
    assert "1 trial: 1 complete" in printed and "1 unfinished trial." in printed
    arguments = ["plan", "demo", "--set", "trials=1", "--set", "cpus=2", "--set", "gpus=1"]
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "Budget: 1 trial\n" in printed and "2 CPUs" in printed and "1 GPU\n" in printed


@given(st.text(st.characters(max_codepoint=0x2FF)))
def test_only_control_characters_are_replaced(text):
    expected = [
        "\ufffd" if unicodedata.category(c) == "Cc" and c not in "\t\n" else c for c in text
    ]
    assert replace_control_characters(text) == "".join(expected)


def test_results_logs_and_tracebacks_print_no_control_character(truncated_search, capsys):
    results = read_results(truncated_search)
    samples = [Sample(style=CONTROL_TEXT, source=CONTROL_TEXT, rewrite=CONTROL_TEXT)]
    trials = [
        replace(replace_result(r, samples=samples), name=CONTROL_TEXT) for r in results.trials
    ]
    directions = [{"source": CONTROL_TEXT, "target": CONTROL_TEXT, "sta": 1.0}] * 3
    output.print_results(
        replace(
            results, trials=trials, output_directory=CONTROL_TEXT, holdout_by_direction=directions
        )
    )
    output.print_scores([(CONTROL_TEXT, results.holdout)])
    MessageHandler().emit(logging.makeLogRecord({"msg": CONTROL_TEXT}))
    print_traceback(ValueError, ValueError(CONTROL_TEXT), None)
    printed, errors = capsys.readouterr()
    assert f"-> [{PRINTED_TEXT}] {PRINTED_TEXT}" in printed
    assert errors == f"{PRINTED_TEXT}\nValueError: {PRINTED_TEXT}\n"
    assert not {"\x1b", "\x9b", "\r"} & set(printed)
