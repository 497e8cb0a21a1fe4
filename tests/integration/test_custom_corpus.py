"""Searches on user files: reader flags, corpus-dependent defaults and the classifier check."""

import csv
import json
import random
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import tst_search
from tst_search import UserError
from tst_search.cli.main import app
from tst_search.space import load_space
from tst_search.training.corpus_defaults import get_corpus_defaults

MARKERS = {
    "warm": ["lovely", "kind", "sweet", "dear"],
    "cold": ["awful", "rude", "grim", "nasty"],
    "plain": ["usual", "average", "normal", "typical"],
}


def write_table(path, styles, shuffled=False):
    """Write a CSV whose first column is noise, so that flags must identify the others."""
    rng, nouns = random.Random(0), [f"thing{i}" for i in range(60)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["a", "b", "c"])
        for style in styles * 500:
            marker = rng.choice(MARKERS[rng.choice(styles) if shuffled else style])
            text = "The {} near my {} was a {} {}.".format(
                *rng.sample(nouns, 2), marker, rng.choice(nouns)
            )
            writer.writerow([" ".join(rng.sample(nouns, 6)), text, style])
    return path


@pytest.mark.usefixtures("shared_ray")
def test_a_three_style_table_is_searched_and_scored_by_direction(fast_settings, tmp_path):
    path = write_table(tmp_path / "tones.csv", [*MARKERS])
    flags = ["--text-column", "b", "--style-column", "c", "--test-size", "20"]
    output = CliRunner().invoke(app, ["data", str(path), "--json", *flags])
    assert json.loads(output.stdout)["styles"].keys() == MARKERS.keys()

    overrides = {"text_column": "b", "style_column": "c", "test_size": 20}
    overrides |= {key: fast_settings[key] for key in ("language_model", "meaning_model")}
    results = tst_search.run(
        "default", data=path, out=tmp_path / "out", trials=1, overrides=overrides
    )
    assert results.objective == "gm4" and results.best.config["steps_per_epoch"] == 20
    by_direction = results.to_json()["best"]["holdout_by_direction"]
    assert {(d["source"], d["target"]) for d in by_direction} == {
        (s, t) for s in MARKERS for t in MARKERS if s != t
    }
    assert min(d["sta"] for d in by_direction) >= 80
    retrained = tst_search.train(tmp_path / "out/best/config.yaml", out=tmp_path / "again")
    assert retrained.holdout == results.holdout


@pytest.mark.parametrize("command", [tst_search.train, tst_search.run])
@pytest.mark.usefixtures("shared_ray")
def test_chance_level_style_classifier_stops_the_run(command, fast_settings, tmp_path):
    path = write_table(tmp_path / "noise.csv", ["warm", "cold"], shuffled=True)
    space = fast_settings | {"text_column": "b", "style_column": "c"}
    with pytest.raises(UserError, match=r"^The judge cannot tell .* right on [45]\d%"):
        command(space, data=path, out=tmp_path / "out")
    assert not [*tmp_path.glob("out/trials/*")]


@pytest.mark.parametrize(
    ("sentences", "steps", "min_count"), [(2_000, 20, 2), (167_000, 100, 3), (2_000_000, 350, 3)]
)
def test_defaults_scale_with_corpus_size_unless_overridden(
    small_corpus, sentences, steps, min_count
):
    defaults = get_corpus_defaults(replace(small_corpus, train=[["a"] * (sentences // 2)] * 2))

    def get_trainer_config(**values):
        return load_space(values).apply_corpus_defaults(defaults).get_config({}).trainer

    assert (get_trainer_config().steps_per_epoch, get_trainer_config().min_count) == (
        steps,
        min_count,
    )
    assert get_trainer_config(steps_per_epoch=7).steps_per_epoch == 7
    paper_config = load_space({"generator": "style_transformer"}).get_config({}).trainer
    assert (
        get_trainer_config(generator="style_transformer").steps_per_epoch
        == paper_config.steps_per_epoch
    )


def test_large_corpus_requests_more_memory(small_corpus):
    large = replace(small_corpus, train=[["a b c d e f g h i j"] * 1_000_000] * 2)
    assert tst_search.plan("default", data=small_corpus).memory_gb == 1.6
    assert tst_search.plan("default", data=large).memory_gb == pytest.approx(4.3)
    assert tst_search.plan("default", data=large, overrides={"memory_gb": 2}).memory_gb == 2
