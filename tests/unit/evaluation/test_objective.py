"""Objectives, constraints and the split that selects."""

from dataclasses import replace

import pytest

import tst_search
from tst_search import Scores, UserError
from tst_search.corpus.corpus import MAX_DEV_SENTENCES
from tst_search.space import load_space


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "maximise gm4_h4 on the search split"),
        ({"objective": "PPL"}, "minimise ppl on the search split"),
        (
            {"objective": "self_bleu", "direction": "minimise"},
            "minimise self_bleu on the search split",
        ),
        ({"select_on": "dev"}, "maximise gm4 on the dev split"),
        ({"constraints": "STA>=90"}, "maximise gm4_h4 with sta >= 90 on the search split"),
        (
            {"constraints": ["sta > 9.5", "ppl <= 300"]},
            "maximise gm4_h4 with sta > 9.5 and ppl <= 300 on the search split",
        ),
    ],
)
def test_the_objective_is_parsed(values, expected, small_corpus):
    assert str(load_space(values).options.build_objective(small_corpus)) == expected


def test_an_objective_without_its_data_is_rejected(small_corpus):
    for values, corpus, cause in [
        ({"objective": "g2_h4"}, replace(small_corpus, references={}), "the corpus has none"),
        (
            {"constraints": "bleu_h4 > 50", "select_on": "dev"},
            small_corpus,
            "dev sentences have none",
        ),
        ({"select_on": "dev"}, replace(small_corpus, dev=[[], []]), "needs a dev file"),
    ]:
        with pytest.raises(UserError, match=cause):
            tst_search.plan(values, data=corpus)


def test_the_objective_selects_the_epoch_reproducibly(
    fast_settings, small_corpus_directory, tmp_path
):
    values = fast_settings | {
        "loss_order": "together",
        "epochs": 5,
        "patience": 5,
        "objective": "ppl",
    }
    values["decoding"] = "greedy"
    unconstrained = tst_search.train(
        values, data=small_corpus_directory, out=tmp_path / "unconstrained"
    )
    assert not unconstrained.trial_result.epochs[
        0
    ].transfers_style  # it only copies, so it is not kept
    curve = [epoch.metrics for epoch in unconstrained.trial_result.epochs if epoch.transfers_style]
    assert unconstrained.search.ppl == min(metrics["ppl"] for metrics in curve)

    relation = ">" if unconstrained.search.sta < max(metrics["sta"] for metrics in curve) else "<"
    values["constraints"] = f"sta {relation} {unconstrained.search.sta}"
    constrained = tst_search.train(
        values, data=small_corpus_directory, out=tmp_path / "constrained"
    )
    assert constrained.search.sta != unconstrained.search.sta and not constrained.trial_result.unmet
    retrained = tst_search.train(tmp_path / "constrained/best/config.yaml", out=tmp_path / "again")
    assert retrained.search == constrained.search

    values["constraints"] = "sta > 100"
    infeasible = tst_search.train(values, data=small_corpus_directory, out=tmp_path / "infeasible")
    assert "against the constraint sta > 100" in infeasible.trial_result.unmet


def test_selecting_on_dev_reads_no_test_line(
    fast_settings, small_corpus, tiny_language_model, tmp_path
):
    other = replace(small_corpus, test=[lines[:6] for lines in small_corpus.test], references={})
    first, second = (
        tst_search.train(fast_settings | {"select_on": "dev"}, data=corpus, out=tmp_path / str(i))
        for i, corpus in enumerate([small_corpus, other])
    )
    assert [e.metrics for e in first.trial_result.epochs] == [
        e.metrics for e in second.trial_result.epochs
    ]
    all_scores = tst_search.score(
        tmp_path / "0/best/test", data=small_corpus, language_model=tiny_language_model
    )
    assert Scores.from_json(first.holdout.to_json()) == all_scores and first.search.bleu_h4 is None


def test_a_large_dev_set_is_sampled_evenly(small_corpus):
    lines = [str(n) for n in range(4 * MAX_DEV_SENTENCES)]
    assert (
        replace(small_corpus, dev=[lines, lines]).get_directions("dev")[0].sentences == lines[::4]
    )
