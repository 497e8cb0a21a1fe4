"""The Pareto front, and the models that a search keeps for it."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from reports import ReportPage
from simulation import make_scores
from tst_search.evaluation.objective import Objective
from tst_search.results.pareto import compute_pareto_front
from tst_search.results.records import TrialRecord
from tst_search.results.run_directory import RunDirectory
from tst_search.search.controller import SearchController
from tst_search.search.storage_callback import StorageCallback
from tst_search.space import load_space
from tst_search.storage.atomic_io import encode_json
from tst_search.training.trial_result import EpochResult, TrialResult

OBJECTIVE = Objective(objective="sta", others=(("ppl", "minimise"),))
CONFIG = load_space({}).get_config({}).to_dict()


def make_record(trial_id, sta, ppl, reason=None):
    result = TrialResult(scores=replace(make_scores(sta, reason), ppl=ppl))
    config = CONFIG | {"batch_size": 1 + trial_id}
    fields = {"name": "", "seed": 0, "config": config, "point": {}, "started": 0.0, "elapsed": 0.0}
    return TrialRecord(trial=trial_id, result=result, **fields)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5), st.sampled_from([None, "padded"]))))
def test_the_front_is_the_eligible_trials_that_none_dominates(rows):
    records = [make_record(trial_id, *row) for trial_id, row in enumerate(rows)]
    points = {trial_id: row[:2] for trial_id, row in enumerate(rows) if row[2] is None}
    expected = [
        trial_id
        for trial_id, (sta, ppl) in points.items()
        if not any(s >= sta and p <= ppl and (s, p) != (sta, ppl) for s, p in points.values())
    ]
    front = [record.trial for record in compute_pareto_front(records, OBJECTIVE)]
    assert front == sorted(expected, key=lambda trial_id: -points[trial_id][0])


def test_the_best_epoch_balances_the_objectives():
    def get_sort_key(sta, ppl):
        fields = {"number": 1, "steps": 1, "losses": {}, "training_seconds": 0.0}
        return EpochResult(metrics={"sta": sta, "ppl": ppl}, **fields).get_sort_key(
            OBJECTIVE, "sta"
        )

    assert get_sort_key(90, 200) > get_sort_key(95, 400) > get_sort_key(20, 150)


def test_the_disk_cap_keeps_the_extremes_and_the_middle_of_the_front(tmp_path):
    run_directory = RunDirectory(tmp_path)
    run_directory.open(name="space", objective=OBJECTIVE, signature="", basis={})
    records = [make_record(i, sta, 2 * sta) for i, sta in enumerate([50, 52, 70, 88, 90])]
    records.append(make_record(5, 89, 500))
    for record in records:
        run_directory.add_record(record)
        description = encode_json({"format": 1, "trial": record.trial, "text": "x" * 1000})
        run_directory.storage.write(f"models/{record.trial}/model.json", description)
    options = {
        "concurrency": 1,
        "get_elapsed": float,
        "callbacks": [StorageCallback(run_directory)],
    }
    with SearchController(
        load_space({"checkpoint_gb": 3.5e-6, "period": [1, 2]}), OBJECTIVE, records, **options
    ) as search:
        assert set(RunDirectory(tmp_path).read().model_trial_ids) == {0, 1, 2, 3, 4}
        search.end_trial(search.schedule_trial().trial, TrialResult(error="diverged"))
    results = RunDirectory(tmp_path).read()
    assert results.to_json()["pareto"] == [4, 3, 2, 1, 0]
    assert (results.best.trial, set(results.model_trial_ids)) == (4, {0, 2, 4})
    rows = ReportPage.from_runs(tmp_path).read_csv_rows("pareto.csv")
    assert [row["model"] for row in rows[:3]] == ["best/", "over checkpoint_gb", "models/2/"]
