"""Models that the release stored give the same rewrites, and its hashes keep their values."""

import pytest

import tst_search
from release_fixtures import CORPUS, assert_exact_rewrites, copy_fixture, read_json
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.space import load_space
from tst_search.training.config import Config

EDITORS = [f"editor-{decoding}" for decoding in ("greedy", "reranked", "rescored", "polished")]
MODELS = [*EDITORS, "bert", "style_transformer"]
BUNDLED_SPACES = read_json("bundled-spaces.json")


@pytest.mark.parametrize("name", MODELS)
def test_stored_model_gives_exact_rewrites(name, tmp_path):
    model_directory = copy_fixture(f"models/{name}", tmp_path / "best")
    expected = read_json(f"models/{name}.json")
    assert_exact_rewrites(model_directory, expected["rewrites"])
    if "greedy_rewrites" in expected:
        assert_exact_rewrites(model_directory, expected["greedy_rewrites"], rerank=False)


@pytest.mark.parametrize("name", MODELS)
def test_stored_model_keeps_its_configuration_hash(name, tmp_path):
    stored_config = read_json(f"models/{name}/model.json")["config"]
    assert Config.from_dict(stored_config).key == read_json(f"models/{name}.json")["config_key"]
    # config.yaml is the space with which `train` repeats the model.
    model_directory = copy_fixture(f"models/{name}", tmp_path / "best")
    config = load_space(model_directory / "config.yaml").get_config({})
    assert config.to_dict() == read_json(model_directory / "model.json")["config"]


@pytest.mark.parametrize("name", BUNDLED_SPACES)
def test_bundled_space_default_keeps_its_configuration_hash(name):
    expected = BUNDLED_SPACES[name]
    assert Config.from_dict(expected["config"]).key == expected["config_key"]
    config = load_space(name).get_config({})
    assert config.to_dict() == expected["config"]
    assert config.key == expected["config_key"]


@pytest.mark.parametrize("judge", ["cnn", "fasttext"])
def test_evaluator_keeps_its_signature_and_scores(judge):
    pytest.importorskip("kenlm")
    pytest.importorskip("fasttext")
    expected = read_json("scores.json")[judge]
    scores = tst_search.score(
        CORPUS / "reference0", data=CORPUS, language_model="kenlm", judge=judge
    ).to_json()
    # A new evaluation applies the current eligibility rule, and a stored search keeps its own.
    assert scores["signature"] == expected["signature"].replace("rule:1", "rule:3")
    evaluator_config = EvaluatorConfig("kenlm", judge).match_signature(expected["signature"])
    evaluator = Evaluator(
        tst_search.load_corpus(CORPUS), evaluator_config, DeviceConfig.detect(gpu=False)
    )
    assert evaluator.signature == expected["signature"]
    assert scores.keys() >= expected.keys() and scores["eligible"]
    # `sta` is left out: the judge is trained here, and its weights depend on the CPU.
    for key in ("self_bleu", "bleu_h", "bleu_h4", "ppl", "length_ratio", "copy_rate"):
        assert scores[key] == pytest.approx(expected[key], rel=1e-5)
