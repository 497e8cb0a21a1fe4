"""`transfer` gives the rewrites that were scored, for every generator and decoding."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from small_models import GENERATORS, make_small_config
from tst_search import Rewriter
from tst_search.corpus.normalizer import normalize
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.modeling.generator import rewrite_split
from tst_search.modeling.serialization import read_model
from tst_search.training.context import TrainingContext
from tst_search.training.model_export import write_model
from tst_search.training.trial_runner import TrialRunner

DECODINGS = ["greedy", "reranked", "rescored", "polished"]
MODELS = [*DECODINGS, *(name for name in GENERATORS if name != "editor")]
SENTENCES = ["The food was terrible.", "the soup was terrible .", "The waiter WASN'T friendly!"]
PROTECTED = [
    "$45",
    "45 minutes",
    "ORD-7731",
    "/srv/terrible/menu.pdf",
    "https://a.org/x?terrible=1",
]
PROTECTED += [r"D:\terrible\terrible.xlsx", "Спасибо", "😡"]
FRAGMENTS = [*SENTENCES, *PROTECTED, "terrible", "and", '"bad"', "(rude)", ",", "...", "Zoë"]
TEST_LINES = [f"{SENTENCES[i % 3]} Terrible {text} was bad" for i, text in enumerate(PROTECTED)]
TEST_LINES += [
    " ".join(SENTENCES[:2]),
    " ".join(SENTENCES * 3),
]  # the last is longer than every training line


@pytest.fixture(scope="module")
def raw_lines(small_corpus):
    pairs = zip(small_corpus.test[0][:8], small_corpus.test[0][8:], strict=False)
    return TEST_LINES + [f"{a.capitalize()} {b.capitalize()}".replace(" .", ".") for a, b in pairs]


@pytest.fixture(scope="module")
def context(small_corpus, raw_lines, tiny_language_model):
    """Two sentences in each line, and `_num_` in the vocabulary."""
    train = [
        [f"{a} {b}" for a, b in zip(lines[:300], lines[300:], strict=False)]
        + ["we waited _num_ minutes and paid $ _num_ ."] * 5
        for lines in small_corpus.train
    ]
    test = [[normalize(line) for line in raw_lines], small_corpus.test[1][:4]]
    corpus = replace(small_corpus, train=train, test=test, references={})
    return TrainingContext(
        corpus, EvaluatorConfig(tiny_language_model), DeviceConfig.detect(gpu=False)
    )


@pytest.fixture(scope="module", params=MODELS)
def model(request, context, tiny_llama, tmp_path_factory):
    generator, values = request.param, {"learning_rate": 4e-3}
    if request.param in DECODINGS:
        generator, values = (
            "editor",
            {"decoding": request.param, "width": 16, "learning_rate": 2e-2},
        )
        values |= {"swap_rate": 1, "stray_rate": 0.3, "edit_cost": 0}
        values |= {"fluency_steps": 2, "polish_model": tiny_llama, "polish_candidates": 2}
    runner = TrialRunner(
        make_small_config(generator, loss_order="rec", decay="none", **values), 0, context
    )
    runner.trainer.train(30 if generator == "editor" else 12)
    if request.param == "greedy":  # after so few steps, no gate would open
        runner.generator.gate.bias.data += 3
    runner.train_epoch()
    runner.finish()
    directory = tmp_path_factory.mktemp("model")
    write_model(directory, runner, metadata={}, trial=None)
    return directory, runner.generator, Rewriter(directory, trust_code=True)


def test_raw_test_lines_get_the_stored_rewrites(model, raw_lines):
    directory, _, rewriter = model
    scored = (directory / "test.negative").read_text().splitlines()
    rewrites = list(rewriter.transfer(raw_lines, to="positive"))
    assert [normalize(line) for line in rewrites] == scored
    assert rewrites != raw_lines
    for text, rewrite in zip(PROTECTED, rewrites, strict=False):
        assert text in rewrite


@settings(max_examples=4)
@given(
    st.lists(
        st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=3).map(" ".join),
        min_size=4,
        max_size=8,
    )
)
def test_any_line_alone_normalizes_to_its_scored_rewrite_in_a_batch(model, context, lines):
    _, generator, rewriter = model
    corpus = replace(context.corpus, test=[[normalize(line) for line in lines], []])
    scored, _ = rewrite_split(generator, corpus, "all", context.device_config)
    assert [normalize(rewriter.transfer(line, to="positive")) for line in lines] == scored


def test_a_line_with_no_known_word_is_copied(model):
    lines = ["Спасибо, всё хорошо.", "ありがとう", "ORD-7731", "12\t2031-05-06", "!!!"]
    assert list(model[2].transfer(lines, to="positive")) == lines


@pytest.mark.parametrize("model", DECODINGS, indirect=True)
def test_the_editor_spends_no_edit_on_a_protected_span(model):
    rewrite = read_model(model[0]).rewrite(["terrible . pdf was terrible for _num_ bad days"], 1)[0]
    assert "terrible . pdf" in rewrite and "_num_ bad" in rewrite


@pytest.mark.parametrize("model", ["greedy"], indirect=True)
def test_a_model_stored_without_max_line_tokens_gives_its_stored_rewrites(
    model, raw_lines, tmp_path
):
    directory = shutil.copytree(model[0], tmp_path / "best")
    description = json.loads((directory / "model.json").read_text())
    del description["max_line_tokens"]
    (directory / "model.json").write_text(json.dumps(description))
    rewrites = Rewriter(directory).transfer(raw_lines, to="positive")
    assert [*map(normalize, rewrites)] == (directory / "test.negative").read_text().splitlines()
