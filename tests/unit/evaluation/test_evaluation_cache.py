"""The evaluator's cached and stored files: on other hardware, and when they are truncated."""

import os
from dataclasses import replace

import pytest
import torch

from tst_search.device import DeviceConfig
from tst_search.evaluation.perplexity.causal_lm import CachedPerplexityScorer
from tst_search.evaluation.perplexity.kenlm import KenLMPerplexityScorer
from tst_search.evaluation.perplexity.ngram import NgramPerplexityScorer
from tst_search.evaluation.style_accuracy import cnn
from tst_search.evaluation.style_accuracy.char_ngram import CharNgramStyleClassifier
from tst_search.evaluation.style_accuracy.fasttext import FastTextStyleClassifier
from tst_search.modeling.auxiliary_training import use_model_store
from tst_search.storage.backends import LocalStorage

SCORER_FACTORIES = {
    "judge": lambda corpus, lm: (
        cnn.CnnStyleClassifier(corpus, DeviceConfig.detect()).predict_styles
    ),
    "second judge": lambda corpus, lm: CharNgramStyleClassifier(corpus).predict_styles,
    "fasttext": lambda corpus, lm: FastTextStyleClassifier(corpus).predict_styles,
    "kenlm": lambda corpus, lm: KenLMPerplexityScorer("kenlm", corpus).compute_perplexity,
    "ngram": lambda corpus, lm: NgramPerplexityScorer(corpus).compute_perplexity,
    "perplexity cache": lambda corpus, lm: (
        CachedPerplexityScorer(lm, DeviceConfig.detect()).compute_perplexity
    ),
}


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    monkeypatch.setattr(cnn, "TRAINING_CONFIG", replace(cnn.TRAINING_CONFIG, max_steps=5))


@pytest.mark.parametrize("name", SCORER_FACTORIES)
def test_truncated_files_are_rebuilt(
    name, small_corpus, tiny_language_model, tmp_path, monkeypatch, caplog
):
    if name in ("fasttext", "kenlm"):
        pytest.importorskip(name, reason="the kenlm extra is not installed")
    monkeypatch.setenv("TST_SEARCH_CACHE", str(tmp_path / "cache"))

    def measure():
        with use_model_store(LocalStorage(tmp_path / "search")):
            return SCORER_FACTORIES[name](small_corpus, tiny_language_model)(small_corpus.test[0])

    expected = measure()
    sizes = {path: path.stat().st_size for path in tmp_path.glob("*/*/*") if path.suffix != ".lock"}
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    assert measure() == expected
    assert "is damaged, so it is being rebuilt" in caplog.text
    assert {path: path.stat().st_size for path in sizes} == sizes


def test_the_judge_has_equal_weights_with_and_without_bf16(small_corpus, tmp_path, monkeypatch):
    weights = set()
    for precision in ("fp32", "bf16"):
        capabilities = {"avx512_bf16": precision == "bf16"}
        monkeypatch.setattr(torch.cpu, "get_capabilities", capabilities.copy)
        monkeypatch.setenv("TST_SEARCH_CACHE", str(tmp_path / precision))
        device_config = DeviceConfig.detect(gpu=False)
        assert device_config.precision == precision
        cnn.CnnStyleClassifier(small_corpus, device_config).predict_styles(["a"])
        [path] = (tmp_path / precision).glob("classifiers/*.safetensors")
        weights.add(path.read_bytes())
    assert len(weights) == 1
