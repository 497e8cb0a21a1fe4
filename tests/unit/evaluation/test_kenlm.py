"""The Style Transformer paper's evaluation."""

import gzip
import math
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tst_search import Scores, UserError, plan, score, train
from tst_search.evaluation.perplexity import kneser_ney
from tst_search.evaluation.perplexity.kenlm import KenLMPerplexityScorer
from tst_search.evaluation.perplexity.ngram import NgramPerplexityScorer
from tst_search.evaluation.style_accuracy.fasttext import FastTextStyleClassifier

kenlm = pytest.importorskip("kenlm", reason="the kenlm extra is not installed")

ARPA = (
    "\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n"
    "-3\t<unk>\t0\n0\t<s>\t0\n-1\t</s>\t0\n-2\tgood\t0\n\n\\2-grams:\n-0.5\t<s> good\n\n\\end\\\n"
)


def build_model(sentences, order, directory):
    (directory / "lm.arpa").write_bytes(kneser_ney.build_arpa(sentences, order))
    return kenlm.Model(str(directory / "lm.arpa"))


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "c", "é", "<unk>"]), min_size=1, max_size=7),
        min_size=1,
        max_size=40,
    ),
    st.integers(2, 5),
)
def test_conditional_probabilities_sum_to_one(tmp_path_factory, rows, order):
    model = build_model([" ".join(row) for row in rows], order, tmp_path_factory.mktemp("lm"))
    words = {word for row in rows for word in row} | {"<unk>", "</s>"}
    for history in ([], rows[0][:1], rows[0], rows[-1][::-1], ["unseen"]):
        prefix = " ".join(history)
        prefix_score = model.score(prefix, eos=False)
        probabilities = [
            10 ** (model.score(f"{prefix} {w}", eos=False) - prefix_score) for w in words
        ]
        assert sum(probabilities) == pytest.approx(1, abs=1e-4)


SENTENCES = st.lists(st.sampled_from(["a", "b", "c", "é", "<unk>"]), max_size=8).map(" ".join)


@settings(max_examples=30)
@given(st.lists(SENTENCES.filter(bool), min_size=1, max_size=20), st.lists(SENTENCES, max_size=4))
def test_ngram_gives_the_perplexity_of_kenlm(small_corpus, training_sentences, sentences):
    corpus = replace(small_corpus, train=[training_sentences, training_sentences[:1]])
    actual, expected = NgramPerplexityScorer(corpus), KenLMPerplexityScorer("kenlm", corpus)
    assert actual.digest == expected.digest
    for lines in (sentences, [*sentences, "a unseen b", *training_sentences]):
        assert actual.compute_perplexity(lines) == pytest.approx(
            expected.compute_perplexity(lines), rel=1e-5
        )


@pytest.mark.parametrize("name", ["own.arpa", "own.arpa.gz", "own"])
def test_a_model_file_is_loaded(name, small_corpus, tmp_path):
    is_compressed = name.endswith("gz")
    (tmp_path / name).write_bytes(gzip.compress(ARPA.encode()) if is_compressed else ARPA.encode())
    scorer = KenLMPerplexityScorer(str(tmp_path / name), small_corpus)
    assert scorer.compute_perplexity(["good", "bad good"]) == pytest.approx(10 ** (7.5 / 5))
    assert scorer.compute_perplexity([""]) == math.inf


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read"), (b"", "KenLM cannot read"), (b"\xff\x00 x", "KenLM cannot read")],
)
def test_an_invalid_model_file_is_named_in_the_error(
    content, message, small_corpus_directory, tmp_path
):
    if content is not None:
        (tmp_path / "lm.arpa").write_bytes(content)
    with pytest.raises(UserError, match=rf"{message} .*lm\.arpa"):
        score(
            small_corpus_directory / "test",
            data=small_corpus_directory,
            language_model=tmp_path / "lm.arpa",
        )


def test_a_missing_extra_is_named_in_the_error(small_corpus_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    with pytest.raises(UserError, match=r"\.\[kenlm\]"):
        score(small_corpus_directory / "test", data=small_corpus_directory, language_model="kenlm")


def test_fasttext_classifies_styles_and_reads_label_prefixes_as_text(small_corpus):
    labeled = replace(
        small_corpus, train=[[f"__label__x {s}" for s in rows] for rows in small_corpus.train]
    )
    judge = FastTextStyleClassifier(labeled)
    for style, lines in enumerate(small_corpus.test):
        assert judge.predict_styles(lines).count(style) > 0.85 * len(lines)
    assert judge.predict_styles([""]) == [None] and judge.predict_styles([]) == []
    assert judge._train() == judge._train()


def test_train_uses_the_configured_classifier_and_language_model(
    small_corpus_directory, fast_settings, tmp_path
):
    overrides = {"language_model": "kenlm", "judge": "fasttext"}
    assert plan(fast_settings | overrides).models == []
    trained = train(fast_settings | overrides, data=small_corpus_directory, out=tmp_path)
    scores = score(
        tmp_path / "best" / "test", data=small_corpus_directory, split="holdout", **overrides
    )
    assert scores == Scores.from_json(trained.holdout.to_json())
    default_scores = score(
        small_corpus_directory / "test",
        data=small_corpus_directory,
        language_model=fast_settings["language_model"],
    )
    parts, default_parts = scores.signature.split("|"), default_scores.signature.split("|")
    assert [a == b for a, b in zip(parts, default_parts, strict=True)] == [
        False,
        False,
        True,
        True,
        True,
    ]
