"""The models that score a corpus when none is named, and those that a stored search keeps."""

import logging
import shutil
import sys
from dataclasses import replace

import pytest
import yaml

from tst_search import Scores, plan, score, train
from tst_search.api.inputs import Inputs
from tst_search.corpus.normalizer import normalize
from tst_search.corpus.readers.lines import write_lines
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.language import is_english
from tst_search.evaluation.perplexity.causal_lm import GPT2
from tst_search.evaluation.score_cache import load_scored_systems
from tst_search.evaluation.semantic_similarity import MINILM, MULTILINGUAL_MINILM
from tst_search.evaluation.signature import format_signature, parse_signature
from tst_search.modeling import pretrained

ENGLISH = {
    "archaic": "Thou art a villain.|Wherefore dost thou weep?|He hath no wit.|Get thee hence.",
    "informal": "lol u gotta be kidding|omg so good|idk what happened there|nah that ain't it",
    "technical": "The valve opens at low pressure.|Remove both screws from the cover.|Press start.",
}
OTHER_LANGUAGES = {
    "German": "Was will er also in Berlin?|Die Suppe war so kalt.|Das Team von The Voice kam an.",
    "Spanish": "No me ha gustado la sopa.|He ido a comer allí.|El servicio fue muy lento.",
    "Dutch": "De soep was koud.|Het is over en we hadden honger.|Ik had thee of koffie besteld.",
    "French": "On a attendu une heure.|Le but est atteint.|La soupe n'était pas chaude.",
    "Danish": "Vi var glade for at komme.|Suppen var kold i dag.|Jeg vil have mere brød.",
    "Russian": "Суп был холодный.|Официант нагрубил.|Мы ждали целый час.",
    "Chinese": "汤是凉的。|服务员很热情。|我们等了一个小时。",
}


def split_sample(text):
    return [normalize(sentence) for sentence in text.split("|")]


@pytest.mark.parametrize("language", [*ENGLISH, *OTHER_LANGUAGES])
def test_english_is_detected(language, small_corpus):
    sentences = split_sample((ENGLISH | OTHER_LANGUAGES)[language])
    assert is_english(replace(small_corpus, train=[sentences, sentences])) == (language in ENGLISH)
    assert is_english(replace(small_corpus, train=[small_corpus.train[0], sentences])) == (
        language in ENGLISH
    )


@pytest.fixture(scope="module")
def cyrillic(small_corpus):
    table = {ord("a") + i: 0x430 + i for i in range(26)}
    train_lines, test_lines = (
        [[line.translate(table) for line in lines[:300]] for lines in split]
        for split in (small_corpus.train, small_corpus.test)
    )
    return replace(small_corpus, train=train_lines, dev=[[], []], test=test_lines, references={})


def test_plan_lists_the_models_for_the_corpus_language(small_corpus, cyrillic, caplog):
    assert plan({}).models == plan({}, data=small_corpus).models == [GPT2, MINILM]
    space = {"english_language_model": "distilbert/distilgpt2"}
    assert plan(space, data=small_corpus).models == ["distilbert/distilgpt2", MINILM]
    assert plan(space, data=cyrillic).models == [MULTILINGUAL_MINILM]
    assert "unreliable" not in caplog.text
    assert plan({"language_model": GPT2, "meaning_model": None}, data=cyrillic).models == [GPT2]
    assert f"{GPT2} is an English model" in caplog.text


def test_another_language_is_scored_without_the_kenlm_extra(
    cyrillic, fast_settings, tmp_path, monkeypatch, caplog
):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    caplog.set_level(logging.INFO, "tst_search")
    space = {key: value for key, value in fast_settings.items() if key != "language_model"}
    trained = train(space | {"loss_order": "together", "epochs": 1}, data=cyrillic, out=tmp_path)
    expected = Scores.from_json(trained.holdout.to_json())
    assert score(tmp_path / "best" / "test", data=cyrillic, split="holdout") == expected
    assert caplog.text.count("The corpus is not English. Using language_model: ngram") == 2
    config = yaml.safe_load((tmp_path / "best" / "config.yaml").read_text("utf-8"))
    assert config["language_model"] == "ngram"

    scorer = EvaluatorConfig().make_perplexity_scorer(cyrillic, DeviceConfig.detect())
    reversed_lines = [" ".join(line.split()[::-1]) for line in cyrillic.test[0]]
    assert scorer.compute_perplexity(reversed_lines) > 10 * scorer.compute_perplexity(
        cyrillic.test[0]
    )


def test_a_stored_search_keeps_its_initial_models(cyrillic):
    def resolve_models(corpus_digest=cyrillic.train_digest, **header):
        header |= {"signature": "rule:1", "corpus": {"digest": corpus_digest}}
        options = Inputs.load({}, cyrillic, None).resolve_models(cyrillic, header).space.options
        return {"language_model": options.language_model, "meaning_model": options.meaning_model}

    assert resolve_models() == {"language_model": GPT2, "meaning_model": MINILM}
    selected = {"language_model": "ngram", "meaning_model": "owner/earlier-default"}
    assert resolve_models(selected_models=selected) == selected
    assert resolve_models("another corpus")["language_model"] == "ngram"


def test_a_stored_search_keeps_its_rule_and_path_based_signature(
    small_corpus, tiny_language_model, tmp_path
):
    def create_evaluator(model, stored_signature):
        inputs = Inputs.load({"language_model": model}, small_corpus, None)
        inputs = inputs.resolve_models(
            small_corpus, stored_signature and {"signature": stored_signature}
        )
        return Evaluator(small_corpus, inputs.evaluator_config, DeviceConfig.detect())

    copy = str(shutil.copytree(tiny_language_model, tmp_path / "copy"))
    current = create_evaluator(tiny_language_model, None).signature
    assert create_evaluator(copy, current).signature == current
    legacy_parts = {"lm": pretrained.compute_legacy_digest(tiny_language_model)[:8], "rule": 1}
    legacy = format_signature(parse_signature(current) | legacy_parts)
    evaluator = create_evaluator(tiny_language_model, legacy)
    assert evaluator.signature == legacy
    assert create_evaluator(copy, legacy).signature != legacy

    padded = [
        [row[0] + "\u200d" * 4 for row in d.references] for d in small_corpus.get_directions()
    ]
    for style, lines in zip(small_corpus.styles, padded, strict=True):
        write_lines(tmp_path / f"padded.{style}", lines)
    scores = score(tmp_path / "padded", data=small_corpus, language_model=tiny_language_model)
    assert scores.signature == current and "symbols" in scores.reason
    # Each report shows the system as judged by the rule of its own search.
    stored_scores = evaluator.score(padded, "all")
    assert stored_scores.eligible and load_scored_systems(legacy, "all")["padded"] == stored_scores
    assert load_scored_systems(current, "all")["padded"] == replace(
        scores, chrf=None, bleu_cased=None
    )
