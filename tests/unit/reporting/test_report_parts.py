"""The report's statistics, diffs and table export."""

import csv
import io
import random
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reports import simulate_records, write_search
from tst_search.evaluation.objective import Objective
from tst_search.reporting.bootstrap import BootstrapDistribution
from tst_search.reporting.charts.schedules import get_best_by_schedule
from tst_search.reporting.examples import mark_changes
from tst_search.reporting.importance import compute_effects
from tst_search.reporting.table_export import ReportTable
from tst_search.results.holdout_predictions import (
    read_holdout_predictions,
    save_holdout_predictions,
)
from tst_search.results.records import get_loss_entries
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.backends import open_storage
from tst_search.training.config import Config

sentences = st.lists(st.sampled_from("abcd"), max_size=8).map(" ".join)
texts = st.text("=+-@ \t\r\n\"',a\\{}&%$#_^~<[*", max_size=8)


@pytest.fixture(scope="module")
def predictions(context, small_corpus, tmp_path_factory):
    """Holdout predictions that mix references, copies, fragments and blank lines."""
    rng, storage = random.Random(0), open_storage(tmp_path_factory.mktemp("predictions"))
    outputs = [
        [
            rng.choice([row[0], row[-1], source, row[0][:9], ""])
            for source, row in zip(d.sentences, d.references, strict=True)
        ]
        for d in small_corpus.get_directions("all")
    ]
    objective = Objective(objective="gm4", select_on="dev")
    save_holdout_predictions(storage, context.evaluator, objective, outputs, trial=0)
    return read_holdout_predictions(storage)


def test_bootstrap_reproduces_every_score(predictions):
    scores, distribution = (
        predictions.scores,
        BootstrapDistribution(predictions.rewrites, predictions.scores),
    )
    auxiliary_metrics = {key: getattr(scores, key) for key in ("meaning", "sta_second", "joint")}
    expected = scores.metrics() | auxiliary_metrics
    del expected["chrf"], expected["bleu_cased"]  # they have no sentence-level statistics
    assert distribution.observed == pytest.approx(expected)
    for key, value in distribution.observed.items():
        low, high = distribution.compute_interval(key)
        assert low < value < high
    fraction = scores.sta / 100
    low, high = distribution.compute_interval("sta")
    assert (high - low) / 2 == pytest.approx(
        196 * (fraction * (1 - fraction) / 80) ** 0.5, rel=0.12
    )


def test_paired_test_detects_difference_within_both_intervals(predictions):
    flipped_indices = [i for i, rewrite in enumerate(predictions.rewrites) if rewrite.styled][:6]
    rewrites = [
        replace(r, styled=False) if i in flipped_indices else r
        for i, r in enumerate(predictions.rewrites)
    ]
    better, worse = (
        BootstrapDistribution(lines, predictions.scores)
        for lines in (predictions.rewrites, rewrites)
    )
    difference = better.compute_difference(worse, "sta")
    assert worse.observed["sta"] > better.compute_interval("sta")[0]
    assert (
        difference.value == pytest.approx(7.5)
        and not difference.is_tie
        and difference.p_value < 0.01
    )
    same = better.compute_difference(worse, "bleu_h4")
    assert same.is_tie and same.p_value == 1


def test_blank_outputs_have_no_perplexity_interval(predictions):
    blank = next(rewrite for rewrite in predictions.rewrites if not rewrite.text)
    distribution = BootstrapDistribution([blank] * 2, predictions.scores)
    assert distribution.compute_interval("gm4") is None and distribution.compute_interval(
        "sta"
    ) == (0, 0)


def test_continuous_setting_is_binned_and_each_schedule_has_its_best_score(tmp_path):
    overrides = {"class_weight": {"low": 0.1, "high": 0.9}, "sampler": "random", "pruner": "none"}
    records = simulate_records(
        overrides | {"seeds": 1}, get_score=lambda t: 100 * t.config["class_weight"]
    )
    results = RunDirectory(write_search(tmp_path, records)).read()
    first, *others = compute_effects(results)
    assert (
        first.key == "class_weight"
        and first.variance_fraction > 0.8 > 0.4 > others[0].variance_fraction
    )
    assert float(first.worst_level.split()[-1]) < float(first.best_level.split()[0])
    for schedule, (_, value) in get_best_by_schedule(results).items():
        schedule_scores = [
            record.metrics["sta"]
            for record in records
            if tuple(map(record.config.get, ("loss_order", "period", "classifiers"))) == schedule
        ]
        assert value == max(schedule_scores)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 4), min_size=3, max_size=3).filter(lambda e: len(set(e)) > 1))
def test_plotted_loss_entries_match_the_trainer(epochs):
    config = Config.from_dict(
        dict(zip(["rec_entry", "bt_entry", "class_entry"], epochs, strict=True))
    )
    entries = {
        loss: entry
        for entry, losses in get_loss_entries(config.to_dict()).items()
        for loss in losses
    }
    assert entries == config.trainer.entry_epochs


@given(sentences, sentences)
def test_diff_preserves_words_and_marks_only_changes(source, rewrite):
    old, new = mark_changes(source, rewrite)
    assert [" ".join(words for words, _ in runs) for runs in (old, new)] == [source, rewrite]
    assert [w for w, changed in old if not changed] == [w for w, changed in new if not changed]
    assert any(changed for _, changed in old + new) == (source != rewrite)


@given(texts)
def test_text_is_escaped_in_csv_and_latex(text):
    table = ReportTable(["name", "sta"], [[text, -1.5]])
    [_, [cell, value]] = csv.reader(io.StringIO(table.to_csv(), newline=""))
    assert cell in (text, f"'{text}") and value == "-1.5"
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    row = table.to_latex().splitlines()[4].removesuffix(r" & -1.5 \\")
    assert not re.search(r"[\\{}&%$#_^~<[*]", re.sub(r"\\text\w+\{}|\\[{}&%$#_]|\{[\[*]}", "", row))


def test_ineligible_row_is_never_marked_best():
    rows = [[99.0, 10.0], [90.0, 300.0], [80.0, 200.0], [70.0, None]]
    table = ReportTable(["sta", "ppl"], rows, {"sta": True, "ppl": False}, frozenset([0]))
    ranks = [[cell.rank for cell in row] for row in table.cells]
    assert ranks == [[None, None], [0, None], [1, 0], [None, None]]
