"""How the scheduler divides the budget between new configurations and follow-up trials."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulation import OBJECTIVE, ONE_SEED, ORDERS, PAPER_SPACE, simulate_search
from tst_search.results.leaderboard import Leaderboard

FINALS = {"final_trials": 2, **ONE_SEED}


def sample_noise(trial):
    return random.Random(f"{trial.key} {trial.seed}").gauss(0, 1)


def sample_noisy_score(trial):
    return 50 + sample_noise(trial)


@settings(max_examples=25)
@given(
    st.sampled_from(["model", "grid", "random"]),
    st.integers(0, 1000),
    st.integers(1, 5),
    st.integers(1, 25),
    st.integers(1, 4),
)
def test_no_trial_repeats_and_a_larger_budget_extends_the_search(
    sampler, seed, concurrency, trials, seeds
):
    space = {
        "loss_order": ["together", "rec-class-bt", "rec-bt"],
        "period": {"low": 1, "high": 2},
        "classifiers": ["none", "cnn"],
        "discriminator": ["none", "conditional"],
        "sampler": sampler,
        "seed": seed,
        "seeds": seeds,
    }
    first = simulate_search(
        space, {"trials": trials}, concurrency=concurrency, get_score=sample_noisy_score
    )
    assert min(trials, 11) <= len(first.records) <= trials
    resumed = simulate_search(
        space,
        {"trials": trials},
        concurrency=concurrency,
        get_score=sample_noisy_score,
        resume_from=first,
    )
    assert resumed.records == first.records
    extended = simulate_search(
        space,
        {"trials": 100},
        concurrency=concurrency,
        get_score=sample_noisy_score,
        resume_from=first,
    ).records
    assert extended[: len(first.records)] == first.records
    assert (
        len({(r.key, r.seed) for r in extended})
        == len({r.trial for r in extended})
        == len(extended)
    )
    assert len({record.key for record in extended}) == 3 + 6 + 2


@pytest.mark.parametrize("concurrency", [1, 2, 7])
def test_leaders_and_baseline_are_rerun_within_the_budget(concurrency):
    def get_score(trial):
        return sample_noisy_score(trial) + 10 * (trial.config["loss_order"] != "together")

    records = simulate_search(
        PAPER_SPACE | {"loss_order": ORDERS[:-1], "trials": 21},
        concurrency=concurrency,
        get_score=get_score,
    ).records
    leaderboard = Leaderboard(records, OBJECTIVE)
    assert len(records) == 21 and Counter(r.role for r in records)["search"] == 11
    assert {r.seed for r in leaderboard.ranked[0].trials} >= {0, 1}
    assert leaderboard.verdict == "helped" and len(leaderboard.sequencing.pairs) == 4


def test_three_trials_include_the_together_baseline():
    records = simulate_search(
        PAPER_SPACE | {"loss_order": ORDERS[:-1], "trials": 3}, get_score=sample_noisy_score
    ).records
    [baseline] = [record for record in records if record.role == "baseline"]
    leader = next(record for record in records if record.trial == baseline.origin)
    assert baseline.config == leader.config | {"loss_order": "together", "period": None}


def test_outlier_on_the_selection_seed_does_not_win():
    def get_score(trial):
        if trial.config["loss_order"] == "rec-bt-class":
            return 70 if trial.seed == 0 else 50
        return 60

    controller = simulate_search(
        {"loss_order": ["rec-bt-class", "rec-class-bt"], "pruner": "none"}, get_score=get_score
    )
    assert [(s.name, s.mean) for s in Leaderboard(controller.records, OBJECTIVE).ranked] == [
        ("together cnn", 60),
        ("rec-class-bt p1 cnn", 60),
        ("rec-bt-class p1 cnn", (70 + 4 * 50) / 5),
    ]


@pytest.mark.parametrize(("score", "is_winner"), [(52.5, False), (60, True)])
def test_single_seed_outranks_a_mean_only_beyond_the_tie_margin(score, is_winner):
    space = {"learning_rate": {"low": 0.1, "high": 1}, "pruner": "none", "leaders": 1}
    first = simulate_search(
        space, {"trials": 16}, concurrency=1, get_score=lambda trial: 50 + trial.seed % 3
    )
    extended = simulate_search(
        space, {"trials": 17}, concurrency=1, get_score=lambda trial: score, resume_from=first
    )
    assert (
        Leaderboard(extended.records, OBJECTIVE).ranked[0].trials == extended.records[-1:]
    ) == is_winner


def test_leader_that_is_ineligible_on_most_seeds_does_not_win():
    def get_reason(trial):
        return "padded" if trial.seed and trial.config["loss_order"] != "together" else None

    def get_score(trial):
        return 50 if trial.config["loss_order"] == "together" else 70

    controller = simulate_search(
        {"loss_order": "rec-bt-class"}, get_score=get_score, get_reason=get_reason
    )
    assert Leaderboard(controller.records, OBJECTIVE).ranked[0].name == "together cnn"


@pytest.mark.parametrize("concurrency", [1, 2, 7])
def test_final_trials_retrain_the_leaders_for_longer(concurrency):
    overrides = FINALS | {"trials": 12, "pruner": "none"}
    records = simulate_search(
        "yelp-cpu", overrides, concurrency=concurrency, get_score=sample_noisy_score
    ).records
    sampled_records = sorted(
        (r for r in records if r.origin is None), key=lambda r: -r.metrics["sta"]
    )
    finals = [r for r in records if r.role == "final"]
    assert (len(sampled_records), len(finals)) == (10, 2)
    assert (
        sampled_records[0].trial
        in {r.origin for r in finals}
        <= {r.trial for r in sampled_records[:3]}
    )
    assert {r.config["steps_per_epoch"] for r in finals} == {
        4 * sampled_records[0].config["steps_per_epoch"]
    }


@pytest.mark.parametrize("seconds", [300, 600, 1500])
@pytest.mark.parametrize(("options", "role"), [({}, "rerun"), (FINALS, "final")])
def test_search_uses_most_of_its_time_limit_and_does_not_exceed_it(seconds, options, role):
    records = simulate_search(
        "yelp-cpu", options | {"time": f"{seconds}s"}, get_score=sample_noisy_score
    ).records
    assert 0.75 * seconds < records[-1].elapsed <= seconds
    assert role in {record.role for record in records}


def test_trial_paused_by_the_time_limit_resumes_under_a_larger_one():
    first = simulate_search(PAPER_SPACE, {"time": "15s"}, concurrency=1)
    assert not first.records and [trial.trial for trial in first.paused] == [0]
    extended = simulate_search(PAPER_SPACE, {"time": "300s"}, concurrency=1, resume_from=first)
    assert (extended.records[0].key, extended.records[0].state) == (first.paused[0].key, "complete")
    assert (
        simulate_search(PAPER_SPACE, {"time": "300s"}, concurrency=1, resume_from=extended).records
        == extended.records
    )
