"""A search over the editor's decoding keys."""

import sqlite3
from contextlib import closing

import pytest

import tst_search
from small_models import make_polished_settings
from tst_search.modeling import pretrained
from tst_search.results.run_directory import RunDirectory
from tst_search.training.config import Config
from tst_search.training.trial_runner import TrialRunner


@pytest.mark.usefixtures("shared_ray")
def test_a_search_of_decoding_keys_trains_once(
    tiny_llama, fast_settings, small_corpus, context, cache, tmp_path
):
    space = fast_settings | make_polished_settings(tiny_llama)
    space |= {"novelty_cost": [0.8, 3.0], "seeds": 1, "constraints": ["sta >= 0"]}
    space |= {"steps_per_epoch": 30, "learning_rate": 8e-3}
    results = tst_search.run(space, data=small_corpus, out=tmp_path, progress=False)
    records = RunDirectory(tmp_path).read_records()
    assert sorted(sum(not e.reused for e in r.result.epochs) for r in records) == [0, 3]
    assert records[0].metrics["self_bleu"] < records[1].metrics["self_bleu"]

    [reusing_record] = [record for record in records if record.result.epochs[0].reused]
    runner = TrialRunner(Config.from_dict(reusing_record.config), reusing_record.seed, context)
    while not runner.is_done:
        runner.train_epoch()
    expected, actual = runner.finish(), reusing_record.result
    assert actual.scores == expected.scores
    assert [e.metrics for e in actual.epochs] == [e.metrics for e in expected.epochs]

    file_modes = {path.stat().st_mode for path in (tmp_path / "best").glob("model.*")}
    assert len(file_modes) == 1
    assert results.holdout and not (tmp_path / "best/postponed.json").exists()
    model = tst_search.Rewriter(tmp_path)._generator
    stored_rewrites = (tmp_path / "best/test.negative").read_text().splitlines()
    assert model.rewrite(small_corpus.test[0], 1) == stored_rewrites

    tst_search.transfer(tmp_path, "Quokka's food was terrible.", to="positive")
    [database] = cache.glob(f"fluency/{pretrained.compute_weights_digest(tiny_llama)}-*.sqlite")
    with closing(sqlite3.connect(database)) as connection:
        cached = [sentence for (sentence,) in connection.execute("SELECT sentence FROM scores")]
    assert stored_rewrites[0] in cached and "quokka" not in " ".join(cached)
