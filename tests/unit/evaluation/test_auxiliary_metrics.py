import json
import math
import random
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tst_search import Scores, UserError, plan, score
from tst_search.corpus.readers.lines import write_lines
from tst_search.evaluation.acceptability import REGRESSION
from tst_search.evaluation.auxiliary_metrics import AuxiliaryEvaluator
from tst_search.evaluation.baselines import compute_baselines
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.jackknife import compute_jackknife
from tst_search.evaluation.objective import Constraint, Objective
from tst_search.evaluation.score_cache import load_scored_systems
from tst_search.evaluation.semantic_similarity import MINILM, SemanticSimilarityScorer
from tst_search.evaluation.style_accuracy.char_ngram import CharNgramStyleClassifier
from tst_search.modeling import pretrained
from tst_search.results.holdout_predictions import (
    FILE_NAME,
    read_holdout_predictions,
    save_holdout_predictions,
)
from tst_search.storage.backends import open_storage

LANGUAGE_MODEL = "distilbert/distilgpt2"
OBJECTIVE = Objective(objective="gm4_h4")


@pytest.fixture(scope="module")
def meaning(context):
    return SemanticSimilarityScorer(MINILM, context.device_config)


@pytest.fixture(scope="module")
def scorer(context, small_corpus):
    return create_evaluator(small_corpus, context).make_acceptability_scorer(MINILM)


def create_evaluator(corpus, context, extra_metrics=()):
    config = EvaluatorConfig(LANGUAGE_MODEL, meaning_model=MINILM if extra_metrics else None)
    return Evaluator(corpus, config, context.device_config, extra_metrics)


def get_first_references(corpus, split):
    return [[row[0] for row in d.references] for d in corpus.get_directions(split)]


def compute_extended_scores(evaluator, scorer, outputs):
    auxiliary_evaluator = AuxiliaryEvaluator(evaluator, MINILM, scorer)
    scores = evaluator.score(outputs, "holdout")
    return auxiliary_evaluator.extend_scores(
        scores, auxiliary_evaluator.score_sentences(outputs, "holdout")
    )


def test_meaning_is_the_cosine_of_mean_embeddings(meaning):
    pair = ["the soup was cold .", "our soup arrived lukewarm , sadly"]
    batch = pretrained.load("AutoTokenizer", MINILM)(pair, padding=True, return_tensors="pt")
    states = pretrained.load("AutoModel", MINILM)(**batch).last_hidden_state
    sums = (states * batch["attention_mask"][..., None]).sum(1)
    expected = torch.cosine_similarity(*sums, dim=0).item()
    rewrites = [pair[1], pair[0], "", "parking " * 600]
    near, same, blank, far = meaning.compute_similarities([pair[0]] * 4, rewrites)
    assert (near, same, blank) == pytest.approx((expected, 1, 0), abs=1e-4) and far < 0.3 < near


def test_copies_fail_on_style_and_unrelated_outputs_fail_on_similarity(
    context, small_corpus, scorer
):
    directions, evaluator = small_corpus.get_directions("holdout"), context.evaluator
    reference_scores = compute_extended_scores(
        evaluator, scorer, get_first_references(small_corpus, "holdout")
    )
    copies = compute_extended_scores(evaluator, scorer, [d.sentences for d in directions])
    others = [small_corpus.train[d.target][: len(d.sentences)] for d in directions]
    unrelated = compute_extended_scores(evaluator, scorer, others)
    assert reference_scores.joint > 60 and reference_scores.sta_second > 85
    assert copies.meaning == pytest.approx(1) and copies.sta_second < 15 and copies.joint == 0
    assert unrelated.sta_second > 85 and unrelated.meaning < 0.4 and unrelated.joint < 15


def test_thresholds_pass_90_percent_of_references_and_ignore_the_holdout(
    context, small_corpus, scorer, tiny_language_model
):
    auxiliary_evaluator = AuxiliaryEvaluator(context.evaluator, MINILM, scorer)
    rotated_references = [
        [row[i % len(row)] for i, row in enumerate(d.references)]
        for d in small_corpus.get_directions("search")
    ]
    limits = auxiliary_evaluator.min_similarity, auxiliary_evaluator.max_perplexity
    failed_checks = [
        f
        for rewrite in auxiliary_evaluator.score_sentences(rotated_references, "search")
        for f in replace(rewrite, acceptable=None).list_failed_checks(*limits)
    ]
    assert failed_checks.count("meaning") == failed_checks.count("fluency") == 4  # of 40

    corrupted_references = {
        pair: [("zzz",) if i % 2 else row for i, row in enumerate(rows)]
        for pair, rows in small_corpus.references.items()
    }
    evaluator = Evaluator(
        replace(small_corpus, references=corrupted_references),
        EvaluatorConfig(tiny_language_model),
        context.device_config,
    )
    other_evaluator = AuxiliaryEvaluator(evaluator, MINILM, scorer)
    assert (other_evaluator.min_similarity, other_evaluator.max_perplexity) == limits


def test_char_ngram_predictions_do_not_depend_on_the_batch(small_corpus):
    judge = CharNgramStyleClassifier(small_corpus)

    @settings(max_examples=30)
    @given(
        st.lists(
            st.text(max_size=12) | st.sampled_from(small_corpus.test[0]), min_size=1, max_size=5
        )
    )
    def check(lines):
        predictions = judge.predict_styles(lines)
        assert predictions == [judge.predict_styles([line])[0] for line in lines]
        assert [prediction is None for prediction in predictions] == [not line for line in lines]

    check()


def test_kenlm_sentence_nll_matches_corpus_perplexity(small_corpus, context):
    pytest.importorskip("kenlm")
    evaluator = Evaluator(small_corpus, EvaluatorConfig("kenlm"), context.device_config)
    lines = [*small_corpus.test[0][:5], "", "zzz"]
    nll, tokens = map(sum, zip(*evaluator.compute_sentence_nll(lines), strict=True))
    assert math.exp(nll / tokens) == pytest.approx(
        evaluator.perplexity_scorer.compute_perplexity(lines)
    )


def test_predictions_are_saved_without_the_embedding_model_and_completed_later(
    context, small_corpus, tmp_path, caplog
):
    storage, evaluator, outputs = (
        open_storage(tmp_path),
        context.evaluator,
        get_first_references(small_corpus, "holdout"),
    )
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    (model / "model.safetensors").write_text("truncated")

    def save_predictions(trial=3):
        return save_holdout_predictions(
            storage, evaluator, OBJECTIVE, outputs, trial=trial, meaning_model=str(model)
        )

    partial = save_predictions()
    assert (partial.meaning, partial.joint) == (None, None) and partial.sta_second > 85
    assert "Meaning kept is not measured" in caplog.text
    assert evaluator.score(outputs, "holdout").metrics().items() < partial.metrics().items()

    model.rename(tmp_path / "broken")
    model.symlink_to(pretrained.locate(MINILM))
    complete = save_predictions()
    assert complete.meaning > 0.5 and read_holdout_predictions(storage).scores == complete
    verdicts = [rewrite.acceptable for rewrite in read_holdout_predictions(storage).rewrites]
    assert complete.joint == pytest.approx(100 * sum(verdicts) / len(verdicts))
    modification_time = (tmp_path / FILE_NAME).stat().st_mtime_ns
    assert (
        save_predictions() == complete
        and (tmp_path / FILE_NAME).stat().st_mtime_ns == modification_time
    )
    save_predictions(trial=4)
    assert read_holdout_predictions(storage).trial == 4


def write_system(prefix, outputs):
    prefix.parent.mkdir(exist_ok=True)
    for style, lines in zip(("negative", "positive"), outputs, strict=True):
        write_lines(prefix.with_suffix(f".{style}"), lines)
    return prefix


def test_second_opinion_adds_the_auxiliary_metrics(small_corpus, tiny_language_model, tmp_path):
    prefix = write_system(tmp_path / "out", get_first_references(small_corpus, "all"))
    options = {"data": small_corpus, "language_model": tiny_language_model, "split": "holdout"}
    plain, full = (score(prefix, **options, second_opinion=on).to_json() for on in (False, True))
    assert "meaning" not in plain and plain.items() < json.loads(json.dumps(full)).items()
    assert 0.5 < full["meaning"] < 1 and full["joint_signature"].startswith("version:2|")
    with pytest.raises(UserError, match="has no config"):
        score(prefix, data=small_corpus, second_opinion=True, meaning_model=tmp_path)


def test_scored_systems_are_cached_by_signature_and_split(
    small_corpus, tiny_language_model, tmp_path
):
    corpus = replace(small_corpus, references={}, test=[lines[:12] for lines in small_corpus.test])

    def score_system(name, outputs, split="all"):
        prefix = write_system(tmp_path / name, outputs)
        return score(prefix, data=corpus, language_model=tiny_language_model, split=split)

    signature = score_system("a/out", corpus.test).signature
    search_scores = score_system("b/out", corpus.test[::-1], "search")
    score_system("b/out", corpus.test[::-1], "holdout")
    score_system("b/mine", corpus.test, "holdout")
    assert list(load_scored_systems(signature, "holdout")) == ["a/out", "b/out", "mine"]
    assert load_scored_systems(signature, "search")["b/out"] == search_scores
    assert load_scored_systems("another", "search") == {}

    score_system("b/out", corpus.test, "holdout")  # new outputs, which invalidate its cached scores
    assert list(load_scored_systems(signature, "search")) == ["out"]


def test_broken_rewrites_are_not_acceptable(scorer, small_corpus):
    direction = small_corpus.get_directions("holdout")[0]
    references, rng = [row[0] for row in direction.references], random.Random(0)

    def compute_pass_rate(rewrites):
        targets = [direction.target] * len(rewrites)
        verdicts = scorer.score_rewrites(direction.sentences, rewrites, targets)
        return sum(verdict.acceptable for verdict in verdicts) / len(verdicts)

    shuffled = [" ".join(rng.sample(words, len(words))) for words in map(str.split, references)]
    assert compute_pass_rate(references) > 0.7
    assert compute_pass_rate(shuffled) <= 0.2
    assert compute_pass_rate([f"{line[:-2]} !" for line in direction.sentences]) <= 0.2
    assert compute_pass_rate([""] * len(references)) == 0


def test_a_verdict_does_not_depend_on_the_other_rewrites(scorer, small_corpus):
    sources, rewrites = small_corpus.test[0][:3], [*small_corpus.test[1][:2], "\u4e2d \u200d"]
    together = scorer.score_rewrites(sources, rewrites, [1, 1, 0])
    [alone] = scorer.score_rewrites(sources[2:], rewrites[2:], [0])
    assert alone.features == pytest.approx(together[2].features, abs=1e-4)


def test_joint_never_uses_an_ngram_model_of_the_training_text(small_corpus):
    table = {ord("a") + i: 0x430 + i for i in range(26)}
    cyrillic = replace(
        small_corpus, train=[[s.translate(table) for s in lines] for lines in small_corpus.train]
    )
    assert EvaluatorConfig("ngram").get_fluency_model(small_corpus) == "openai-community/gpt2"
    assert EvaluatorConfig("ngram").get_fluency_model(cyrillic) is None
    assert EvaluatorConfig(LANGUAGE_MODEL).get_fluency_model(cyrillic) == LANGUAGE_MODEL


def test_plan_names_the_models_of_joint():
    def list_models(**settings):
        return plan({"language_model": "ngram", "decoding": "greedy"} | settings).models

    assert list_models() == [MINILM, "openai-community/gpt2"]
    assert list_models(meaning_model=None) == []
    assert list_models(language_model=LANGUAGE_MODEL) == [LANGUAGE_MODEL, MINILM]
    with pytest.raises(UserError, match="joint needs a sentence encoder"):
        list_models(meaning_model=None, constraints=["joint >= 50"])


def test_per_sentence_file_has_the_verdicts_whose_mean_is_joint(small_corpus, tmp_path):
    outputs = get_first_references(small_corpus, "all")
    outputs[1][1] = ""
    prefix, path = write_system(tmp_path / "out", outputs), tmp_path / "rows.jsonl"
    options = {"data": small_corpus, "language_model": LANGUAGE_MODEL, "split": "holdout"}
    scores = score(prefix, **options, per_sentence=path)
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(row["style"], row["line"]) for row in rows] == [
        (style, index) for style in small_corpus.styles for index in range(1, 40, 2)
    ]
    assert [row["source"] for row in rows[:20]] == small_corpus.test[0][1::2]
    assert scores.joint == pytest.approx(100 * sum(row["acceptable"] for row in rows) / 40)
    assert rows[0].keys() > {*REGRESSION.weights, "system", "acceptability"}
    assert (rows[20]["ppl"], rows[20]["acceptable"]) == (None, False)
    with pytest.raises(UserError, match="does not exist"):
        score(prefix, **options, per_sentence=tmp_path / "missing" / "rows.jsonl")


def test_an_objective_of_joint_has_the_value_of_the_second_opinion(context, small_corpus, scorer):
    objective = Objective(objective="joint", constraints=(Constraint.parse("meaning >= 0.5"),))
    evaluator = create_evaluator(small_corpus, context, objective.extra_metrics)
    outputs = get_first_references(small_corpus, "holdout")
    scores = evaluator.score(outputs, "holdout")
    expected = compute_extended_scores(context.evaluator, scorer, outputs)
    assert (scores.joint, scores.meaning) == pytest.approx((expected.joint, expected.meaning))
    assert Scores.from_json(scores.to_json()) == scores and "|joint:" in scores.signature
    jackknife = compute_jackknife(evaluator, outputs, "holdout", scores, "joint")
    assert sum(jackknife) / len(jackknife) == pytest.approx(scores.joint)
    assert compute_baselines(evaluator, objective).copy.joint == 0
