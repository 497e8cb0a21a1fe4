"""The verdict on sequencing, the pairs that it rests on, and the winner's interval."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.calibration import CASES, measure_rates
from simulation import OBJECTIVE, ORDERS, make_scores, simulate_search
from tst_search.evaluation.objective import Objective
from tst_search.results.leaderboard import Leaderboard
from tst_search.results.records import TrialRecord
from tst_search.space import load_space
from tst_search.training.trial_result import TrialResult

SEQUENCE = "rec-bt-class"
SPACE = {"loss_order": ORDERS, "learning_rate": {"low": 0.1, "high": 1}, "epochs": 3}


def build_records(*rows):
    """Build a trial from each (loss_order, learning_rate, seed, score[, jackknife])."""
    space = load_space(SPACE)
    records = []
    for trial_id, (order, learning_rate, seed, score, *jackknife) in enumerate(rows):
        config = space.get_config({"loss_order": order, "learning_rate": learning_rate})
        result = TrialResult(scores=make_scores(score), jackknife=jackknife[0] if jackknife else [])
        records.append(
            TrialRecord(
                trial=trial_id,
                name=config.name,
                role="rerun" if seed else "search",
                seed=seed,
                config=config.to_dict(),
                point={},
                started=0.0,
                result=result,
                elapsed=0.0,
            )
        )
    return records


def build_pair_rows(learning_rate, score_pairs, first_seed=1):
    return [
        (order, learning_rate, seed, score)
        for seed, score_pair in enumerate(score_pairs, first_seed)
        for order, score in zip((SEQUENCE, "together"), score_pair, strict=True)
    ]


def compare_records(records, objective=OBJECTIVE):
    return Leaderboard(records, objective).sequencing


def sample_score(trial):
    return random.Random(f"{trial.key} {trial.seed}").gauss(50, 1)


def assert_pairs_are_matched(records):
    trials = {record.trial: record for record in records}
    result = compare_records(records).to_json()
    assert result["verdict"] != "unknown" and len(result["pairs"]) >= 2
    for sequence, together in ([trials[trial_id] for trial_id in pair] for pair in result["pairs"]):
        assert sequence.config["loss_order"] != "together"
        assert together.config == sequence.config | {"loss_order": "together", "period": None}
        assert sequence.seed == together.seed != trials[0].seed
    return result


def test_configurations_that_differ_in_another_setting_give_no_verdict():
    rows = [(SEQUENCE, 0.1, seed, 40 + 0.1 * seed) for seed in range(3)]
    rows += [("together", 0.2, seed, 60 + 0.1 * seed) for seed in range(3)]
    result = compare_records(build_records(*rows)).to_json()
    assert (result["verdict"], result["pairs"], result["difference"]) == ("unknown", [], None)


@pytest.mark.parametrize("selection_score", [51, 99])
def test_the_interval_is_a_paired_t_interval_without_the_selection_seed(selection_score):
    score_pairs = [(55, 50), (58, 52), (53, 49)]
    records = build_records(*build_pair_rows(0.1, [(selection_score, 50), *score_pairs], 0))
    comparison = compare_records(records)
    expected = stats.ttest_rel(*zip(*score_pairs, strict=True)).confidence_interval()
    assert comparison.interval == pytest.approx(tuple(expected))
    assert comparison.to_json()["pairs"] == [[2, 3], [4, 5], [6, 7]]
    assert comparison.verdict == "helped" and "over seeds only" in comparison.describe()[1]
    assert (
        compare_records(records, Objective(objective="sta", direction="minimise")).verdict == "hurt"
    )


def test_one_pair_gives_a_difference_and_no_verdict():
    result = compare_records(build_records(*build_pair_rows(0.1, [(60, 50)], 0))).to_json()
    assert (result["verdict"], result["difference"], result["interval"]) == ("unknown", 10, None)
    assert (result["sequence"], result["together"], result["pairs"]) == (0, 1, [])


def test_best_settings_of_each_schedule_have_equal_weight():
    rows = [(SEQUENCE, 0.1, 0, 60), ("together", 0.2, 0, 60)]
    rows += build_pair_rows(0.1, [(60, 50), (60.1, 50)])
    assert compare_records(build_records(*rows)).verdict == "unknown"
    comparison = compare_records(build_records(*rows, *build_pair_rows(0.2, [(50, 60.05)], 3)))
    assert (comparison.verdict, comparison.difference) == ("tie", pytest.approx(0))


def test_interval_includes_sentence_noise_when_seeds_agree():
    def compare_with_jackknife(sequence_offsets, together_offsets):
        rows = [(SEQUENCE, 0.1, 0, 51)]
        for seed in (1, 2):
            rows.append((SEQUENCE, 0.1, seed, 50.1, [50.1 + x for x in sequence_offsets]))
            rows.append(("together", 0.1, seed, 50, [50 + x for x in together_offsets]))
        return compare_records(build_records(*rows))

    offsets = [0.1, -0.1] * 5
    noisy = compare_with_jackknife(offsets, [0] * 10)
    margin = stats.t.ppf(0.975, 9) * 0.3
    assert noisy.verdict == "tie" and noisy.interval == pytest.approx((0.1 - margin, 0.1 + margin))
    assert "over seeds and sentences" in noisy.describe()[1]
    # Noise that both models share cancels.
    assert compare_with_jackknife(offsets, offsets).verdict == "helped"
    stored = compare_with_jackknife([], [])
    assert stored.verdict == "unknown" and "no record of the test sentences" in stored.reason


def test_timed_out_trial_is_excluded_from_pairs():
    *records, last = build_records(*build_pair_rows(0.1, [(55, 50)] * 4, 0))
    records.append(replace(last, result=replace(last.result, out_of_time=True)))
    assert compare_records(records).to_json()["pairs"] == [[2, 3], [4, 5]]


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 8), st.integers(12, 26), st.integers(2, 3))
def test_scheduler_pairs_both_leaders_in_any_completion_order(seed, slots, trials, seeds):
    options = {"sampler": "random", "seed": seed, "trials": trials, "seeds": seeds}
    records = simulate_search(
        SPACE | options,
        concurrency=slots,
        get_score=sample_score,
        get_time_scale=lambda trial: random.Random(f"{seed} {trial.trial}").uniform(1, 4),
    ).records
    result = assert_pairs_are_matched(records)
    assert len(records) == trials and len(result["pairs"]) >= 3
    searched = [r for r in records if r.role == "search" and r.state == "complete"]
    best_rates = {
        record.config["loss_order"] == "together": record.config["learning_rate"]
        for record in sorted(searched, key=sample_score)
    }
    paired_rates = {
        pair.sequence.config["learning_rate"] for pair in compare_records(records).pairs
    }
    assert paired_rates == set(best_rates.values())


@pytest.mark.parametrize(
    ("space", "overrides"),
    [
        ("demo", {}),
        ("demo", {"trials": 60, "time": "1h"}),
        ("yelp-cpu", {}),
        ("yelp-cpu", {"time": "5m"}),
        ("yelp-best", {}),
        ({"loss_order": ORDERS, "epochs": 3}, {"trials": 12}),
    ],
)
def test_bundled_and_finite_spaces_get_a_verdict(space, overrides):
    assert_pairs_are_matched(simulate_search(space, overrides, get_score=sample_score).records)


def test_an_order_that_omits_a_loss_is_not_compared_with_together():
    records = simulate_search(
        {"loss_order": ["rec-bt", "together"]}, get_score=sample_score
    ).records
    assert compare_records(records).verdict == "unknown"


@pytest.mark.parametrize(("bad_seeds", "pair_count"), [({1}, 4), (range(100), 0)])
def test_an_ineligible_pair_is_replaced_unless_most_are(bad_seeds, pair_count):
    def get_reason(trial):
        is_bad = trial.config["loss_order"] == "together" and trial.seed in bad_seeds
        return "padded" if is_bad else None

    space = {"loss_order": SEQUENCE, "epochs": 3, "trials": 30}
    records = simulate_search(
        space, concurrency=1, get_score=sample_score, get_reason=get_reason
    ).records
    comparison = compare_records(records)
    assert len(comparison.pairs) == pair_count and len(records) <= 11
    assert "failed or ineligible" in comparison.describe()[1]


def test_leader_interval_excludes_the_selection_seed():
    values = [50, 51, 53]
    leaderboard = Leaderboard(
        build_records(*[(SEQUENCE, 0.1, seed, v) for seed, v in enumerate([90, *values])]),
        OBJECTIVE,
    )
    [leader] = leaderboard.ranked
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert leaderboard.compute_interval(leader) == pytest.approx(tuple(expected), abs=0.05)
    assert leaderboard.compute_rerun_mean(leader) == pytest.approx(154 / 3)


def test_error_rates_and_coverage_on_simulated_searches():
    """The bounds are three binomial standard errors wide. benchmarks/calibration.py runs more."""
    rates = measure_rates(CASES["no-order-effect"], trial_count=12, search_count=100)
    assert rates["unknown"] == 0 and rates["helped"] + rates["hurt"] <= 0.11
    assert rates["covered"] >= 0.89
    rates = measure_rates(CASES["order-effect"], trial_count=24, search_count=20)
    assert rates["helped"] >= 0.4 and rates["hurt"] == 0
