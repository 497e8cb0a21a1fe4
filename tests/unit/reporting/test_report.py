"""The content of the report page, for simulated and stored runs."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tst_search
from reports import (
    STA_OBJECTIVE,
    ReportPage,
    replace_result,
    simulate_records,
    write_search,
)
from tst_search import UserError
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.objective import Objective
from tst_search.reporting import report
from tst_search.results.holdout_predictions import save_holdout_predictions
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.backends import open_storage

STORED_SEARCH = Path(__file__).parents[2] / "fixtures" / "format-1"


@pytest.fixture(scope="module")
def records():
    return simulate_records()


@pytest.fixture(scope="module")
def outputs(small_corpus):
    """The first references, except for one rewrite with the wrong style and content."""
    lines = [[row[0] for row in d.references] for d in small_corpus.get_directions("holdout")]
    lines[0][5] = "awful , rude and dirty parking"
    return lines


@pytest.fixture(scope="module")
def finished_search(records, context, outputs, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "finished"
    return write_search(path, records, evaluator=context.evaluator, outputs=outputs)


@pytest.fixture(scope="module")
def page(finished_search):
    return ReportPage.from_runs(finished_search)


def write_training_run(path, evaluator, outputs, objective=STA_OBJECTIVE):
    """Write the output directory of `train`, with `outputs` as the holdout rewrites."""
    content = json.loads((STORED_SEARCH / "best" / "model.json").read_text()) | {"trial": None}
    open_storage(path).write("best/model.json", json.dumps(content).encode())
    save_holdout_predictions(open_storage(path), evaluator, objective, outputs, trial=None)
    return path


def test_summary_states_winner_score_and_ties(page, context, outputs):
    assert page.summary.startswith("The best schedule is “rec-bt-class p1 cnn”.")
    assert "back-translation after 1 epoch and style classification after 2 epochs" in page.summary
    pattern = r"scores (\S+) sta on the holdout \(95% interval (\S+) to (\S+)\)"
    value, low, high = map(float, re.search(pattern, page.summary).groups())
    assert low < value == round(context.evaluator.score(outputs, "holdout").sta, 1) <= high
    ties = re.search(r"3 other configurations tie with it\.(.*?)Sequencing beat", page.summary)[1]
    assert "bt-rec-class p1 cnn" in ties and "p3" not in ties
    assert not page.warnings


def test_paper_figure_and_table_list_each_loss_order(page):
    labels = page.find_texts("//section[@id='f1-orders']//text")
    assert {"classifiers: cnn", "classifiers: bert", "period: 3 epochs", "together"} <= {*labels}
    rows = page.read_csv_rows("table-1.csv")
    assert [(row["model"], round(float(row["sta"]))) for row in rows if row["trial"]][:3] == [
        ("rec-bt-class p1 cnn", 90),
        ("bt-rec-class p1 cnn", 90),
        ("together cnn", 70),
    ]
    assert re.search(
        r"\nrec-bt-class p1 cnn & \d+ & 5 & .*90\.0", page.read_download("table-1.tex")
    )
    assert {"rec", "bt", "class", "all"} <= {*page.find_texts("//section[@id='f1-curves']//text")}


def test_most_important_setting_is_listed_first(page):
    rows = page.find_texts("//section[@id='f1-settings']//tbody/tr")
    assert rows[0].startswith("loss_order") and "yes" in rows[0]
    assert next(row for row in rows if row.startswith("classifiers")).count(" no (p ") == 1


def test_worst_rewrite_is_shown_with_its_references(page, small_corpus):
    worst = page.find_texts("//h3[.='Worst rewrites']/following-sibling::div[1]//tbody/tr")[0]
    assert "parking" in worst and "style, meaning" in worst
    assert all(line in worst for line in small_corpus.get_directions("holdout")[0].references[5])
    assert any("parking" in words for words in page.find_texts("//ins"))


def test_running_search_shows_each_trial_reason(records, tmp_path):
    padded = replace(records[1].result.scores, reason="padded with $x^$")
    changed = [
        replace_result(records[0], scores=None, epochs=[], error="ValueError: no"),
        replace_result(records[1], scores=padded),
        replace_result(records[2], scores=None, pruned="far behind"),
    ]
    page = ReportPage.from_runs(write_search(tmp_path, changed + records[3:5]))
    assert "so far" in page.summary and "no holdout score yet" in page.summary
    assert "Ties are unknown" in page.summary and "search ends" in page.warnings
    rows = [(row["state"], row["reason"]) for row in page.read_csv_rows("trials.csv")[:3]]
    assert [state for state, _ in rows] == ["failed", "ineligible", "pruned"]
    assert all(reason and reason in page.get_section_text("trials") for _, reason in rows)


def test_search_without_winner_lists_reasons(records, tmp_path):
    assert "No trial has ended" in ReportPage.from_runs(write_search(tmp_path / "new", [])).summary
    failed = [replace_result(r, scores=None, epochs=[], error="out of memory") for r in records[:7]]
    page = ReportPage.from_runs(write_search(tmp_path / "failed", failed))
    assert "no winner" in page.summary and "7 trials: out of memory" in page.summary


def test_minimized_objective_selects_lowest_score(tmp_path):
    objective = Objective(objective="sta", direction="minimise")
    page = ReportPage.from_runs(
        write_search(tmp_path, simulate_records({"pruner": "none"}, objective), objective=objective)
    )
    assert "is “class-rec-bt p3 bert”." in page.summary and "lower is better" in page.summary
    assert "Sequencing beat" in page.summary
    assert page.find_texts("//section[@id='f1-settings']//tbody/tr[1]/td[4]") == ["class-rec-bt"]


def test_format_1_search_needs_no_custom_generator(tmp_path):
    run_directory = shutil.copytree(STORED_SEARCH, tmp_path / "old")
    for path in (run_directory / "trials").iterdir():
        path.write_text(path.read_text().replace('"editor"', '"absent:Model"'))
    holdout = json.loads((run_directory / "results.json").read_text())["best"]["holdout"]["gm4_h4"]
    page = ReportPage.from_runs(run_directory)
    assert f"It scores {holdout:.3f} gm4_h4 on the holdout." in page.summary
    assert "no evidence.json. Run the same command" in page.warnings
    assert "the resort we tried yesterday" in page.get_section_text("rewrites")


@pytest.mark.parametrize(
    ("change", "warning"),
    [({"trial": 99}, "an earlier winner"), ({"rewrites": 1}, "damaged"), ({"format": 9}, "newer")],
)
def test_stale_or_invalid_predictions_are_ignored(change, warning, finished_search, tmp_path):
    run_directory = shutil.copytree(finished_search, tmp_path / "copy")
    best = RunDirectory(run_directory).read().best.trial
    for path in (run_directory / "trials").iterdir():
        if int(path.stem) != best:
            path.unlink()
    content = json.loads((run_directory / "evidence.json").read_text())
    (run_directory / "evidence.json").write_text(json.dumps(content | change))
    page = ReportPage.from_runs(run_directory)
    assert warning in page.warnings and "no holdout score" in page.summary


def test_runs_are_ranked_only_within_a_signature(
    context, small_corpus, tiny_language_model, outputs, tmp_path
):
    evaluator = context.evaluator
    other = Evaluator(
        replace(small_corpus, references={}),
        EvaluatorConfig(tiny_language_model),
        context.device_config,
    )
    half = [outputs[0], small_corpus.get_directions("holdout")[1].sentences]
    page = ReportPage.from_runs(
        write_training_run(tmp_path / "half", evaluator, half),
        write_training_run(tmp_path / "no_references", other, outputs),
        write_training_run(tmp_path / "whole", evaluator, outputs),
        write_training_run(tmp_path / "duplicate", evaluator, outputs),
        write_search(tmp_path / "new", []),
    )
    assert [row["folder"] for row in page.read_csv_rows("comparison.csv")] == [
        "whole",
        "duplicate",
        "half",
    ]
    verdicts = page.find_texts("//h3[.='Paired bootstrap test']/following-sibling::div//td[last()]")
    assert verdicts == ["whole and duplicate tie", "whole beats half", "duplicate beats half"]
    assert "no_references has no comparable run" in page.summary
    assert (
        "differ in their evaluation signatures" in page.warnings
        and "new is omitted" in page.warnings
    )


def test_output_path_is_validated_and_user_files_are_preserved(tmp_path):
    run_directory = write_search(tmp_path / "run", [])
    assert tst_search.report(run_directory) == run_directory / "report.html"
    assert (
        report(str(run_directory), out=tmp_path / "new" / "a.html").read_text().count("<html") == 1
    )
    header = (run_directory / "search.json").read_bytes()
    for out in (
        run_directory,
        run_directory / "search.json",
        run_directory / "search.json" / "a.html",
    ):
        with pytest.raises(UserError, match="--out"):
            report(run_directory, out=out)
    assert (run_directory / "search.json").read_bytes() == header
    assert report(run_directory) == run_directory / "report.html"  # it replaces its own page
    (run_directory / "report.html").write_text("<p>mine</p>")
    with pytest.raises(UserError, match="was not written by tst-search"):
        report(run_directory)
    assert (run_directory / "report.html").read_text() == "<p>mine</p>"
    (run_directory / "report.html").unlink()
    with pytest.raises(UserError, match="typo contains no search"):
        report(run_directory, tmp_path / "typo")
    with pytest.raises(UserError, match="needs a directory"):
        report()
