"""A search through Ray Tune, with several trials on one GPU."""

from itertools import combinations

import pytest

import tst_search
from gpu_training import GPU_MARKS
from tst_search.corpus.normalizer import normalize

pytestmark = GPU_MARKS


def test_several_trials_share_one_gpu(
    make_settings, random_models, small_corpus, small_corpus_directory, tmp_path
):
    space = make_settings("style_transformer", width=64, epochs=4, steps_per_epoch=150, n_d=1)
    space |= {"learning_rate": 3e-3, "loss_order": ["rec-bt+class", "rec-class-bt"], "period": 1}
    space |= {"discriminator": ["none", "multiclass"], "max_words": 15}
    space |= {"language_model": random_models["gpt2"], "meaning_model": random_models["bert"]}
    space |= {"sampler": "grid", "pruner": "none", "seeds": 1, "baseline": "none"}
    results = tst_search.run(space, data=small_corpus_directory, out=tmp_path / "search")

    assert [record.result.error for record in results.trials] == [None] * 4
    assert all(record.result.hardware.startswith("cuda") for record in results.trials)
    spans = [(record.started, record.started + record.result.seconds) for record in results.trials]
    assert any(max(a[0], b[0]) < min(a[1], b[1]) for a, b in combinations(spans, 2))
    assert any(epoch.reused for record in results.trials for epoch in record.result.epochs)

    scored = (
        (tmp_path / "search" / "best" / f"test.{small_corpus.styles[0]}").read_text().splitlines()
    )
    for device in ("cuda", "cpu"):
        rewriter = tst_search.Rewriter(tmp_path / "search", device=device)
        rewrites = rewriter.transfer(small_corpus.test[0], to=small_corpus.styles[1])
        # Other batches, or another device, can flip a near tie between two words.
        assert sum(normalize(a) == b for a, b in zip(rewrites, scored, strict=True)) >= 36

    options = {
        "data": small_corpus_directory,
        "split": "holdout",
        "language_model": random_models["gpt2"],
    }
    scores = tst_search.score(tmp_path / "search" / "best" / "test", device="cuda", **options)
    assert scores.gm4_h4 == pytest.approx(results.holdout.gm4_h4)
