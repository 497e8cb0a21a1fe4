"""The `rescored` and `polished` decodings, and distillation."""

import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tst_search.trainables.editor.lstm_lm import StyleLSTM
from tst_search.trainables.editor.rescoring import count_missing_keys, hash_ngrams

from small_models import make_polished_settings
from tst_search.corpus.batching import Batch
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import NUMBER_TOKEN
from tst_search.errors import UserError
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.modeling.causal_lm import LanguageModel
from tst_search.space import load_space
from tst_search.storage.backends import LocalStorage
from tst_search.training.checkpoint import CheckpointManager, CheckpointStore
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.trainer import Trainer
from tst_search.training.trial_runner import TrialRunner
from tst_search.training.work_locks import WorkLocks

CPU = torch.device("cpu")
TOKEN_IDS = st.lists(st.integers(4, 7), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def polished_settings(tiny_llama):
    return make_polished_settings(tiny_llama)


@given(st.lists(st.tuples(TOKEN_IDS, TOKEN_IDS), min_size=1, max_size=3), st.integers(1, 4))
def test_novel_ngram_count_matches_a_reference_implementation(pairs, n):
    def list_ngrams(row):
        return [tuple(row[i : i + n]) for i in range(len(row) - n + 1)]

    keys = [hash_ngrams(Sentences.of(side, CPU).ids, n) for side in zip(*pairs, strict=True)]
    expected = [
        sum(ngram not in list_ngrams(old) for ngram in list_ngrams(new)) for new, old in pairs
    ]
    assert count_missing_keys(*keys).tolist() == expected


@pytest.mark.parametrize(("vocabulary_size", "tolerance"), [(50, 1e-5), (9000, 0.02)])
def test_sampled_softmax_estimates_the_full_softmax(vocabulary_size, tolerance):
    torch.manual_seed(0)
    model, styles = StyleLSTM(vocabulary_size, 2), torch.ones(16, dtype=torch.int64)
    model.bias.data.normal_()
    # They share prefixes, and end at different positions.
    lines = [[4 + i % 2, *torch.randint(4, vocabulary_size, (i % 5,)).tolist()] for i in range(16)]
    sentences = Sentences.of(lines, CPU)
    estimates = [
        model.compute_sampled_nll(Batch(sentences, styles, styles)).item() for _ in range(20)
    ]
    expected = model(sentences, 1).sum().item() / sum(len(line) + 1 for line in lines)
    assert sum(estimates) / 20 == pytest.approx(expected, abs=tolerance)


def test_polish_weight_lowers_the_pretrained_model_nll(context, polished_settings, small_corpus):
    model, totals = LanguageModel(polished_settings["polish_model"], context.device_config), []
    for weight in (0, 5):
        values = polished_settings | {"polish_weight": weight, "piece_bonus": 0, "fluency_steps": 0}
        editor = Trainer(Config.from_dict(values), 0, context).generator.requires_grad_(False)
        results = model.compute_sentence_nll(editor.rewrite(small_corpus.test[0], 1))
        totals.append(sum(nll for nll, _ in results))
    assert totals[1] < totals[0]


@pytest.mark.parametrize("decoding", ["greedy", "reranked"])
def test_number_token_is_never_generated(decoding, context, small_corpus, tiny_language_model):
    train = [small_corpus.train[0], [f"{line} {NUMBER_TOKEN}" for line in small_corpus.train[1]]]
    corpus = replace(small_corpus, train=train)
    number_context = TrainingContext(
        corpus, EvaluatorConfig(tiny_language_model), context.device_config
    )
    trainer = Trainer(Config.from_dict({"decoding": decoding}), 0, number_context)
    editor = trainer.generator.requires_grad_(False)
    editor.gate.bias.fill_(3)
    editor.writer.bias[editor.vocabulary.words.index(NUMBER_TOKEN)] = 50
    rewrites = editor.rewrite(small_corpus.test[0], 1)
    assert rewrites != small_corpus.test[0] and NUMBER_TOKEN not in " ".join(rewrites)


def test_early_stopped_training_is_fully_reused(context, polished_settings, tmp_path):
    values = polished_settings | {"epochs": 9, "patience": 1, "learning_rate": 1e-9}
    store, work_locks = CheckpointStore(LocalStorage(tmp_path)), WorkLocks()
    runners = [
        TrialRunner(Config.from_dict(values | {"word_bonus": bonus}), 0, context)
        for bonus in (1, 9)
    ]
    first, second = (CheckpointManager(store, work_locks, runners[i], i, [9]) for i in (0, 1))
    assert first.restore_latest() and not second.restore_latest()
    while not runners[0].is_done:
        runners[0].train_epoch()
        first.save()
    assert second.restore_latest() and runners[1].is_done
    assert [epoch.reused for epoch in runners[1].epochs] == [True, True]


def test_perplexity_model_is_rejected_as_polish_model(polished_settings, tiny_llama):
    for name in ("gpt2", "openai-community/gpt2-large", "distilbert/DistilGPT2"):
        with pytest.raises(UserError, match="stay out of decoding"):
            load_space(polished_settings | {"polish_model": name, "language_model": "kenlm"})
    with pytest.raises(UserError, match=re.escape("cannot also train or decode")):
        load_space(polished_settings | {"language_model": f"{tiny_llama}/."})


def test_each_decoding_has_its_own_defaults_and_keys():
    def get_values(decoding, **overrides):
        return Config.from_dict({"decoding": decoding} | overrides).to_dict()

    rescored, polished = get_values("rescored"), get_values("polished")
    assert (rescored["critic_weight"], polished["critic_weight"]) == (4, 28)
    assert "phrase_cost" not in polished and "polish_model" not in rescored
    assert Config.from_dict(polished).to_dict() == polished
    assert get_values("polished", critic_weight=0)["critic_weight"] == 0


def test_non_causal_polish_model_is_rejected_before_training(polished_settings, context):
    values = polished_settings | {"polish_model": Config.from_dict({}).trainer.bert_model}
    with pytest.raises(UserError, match="not a causal language model"):
        Trainer(Config.from_dict(values), 0, context)


def test_relative_polish_model_becomes_absolute(polished_settings, tiny_llama, monkeypatch):
    monkeypatch.chdir(tiny_llama)
    values = Config.from_dict(polished_settings | {"polish_model": "."}).to_dict()
    assert values["polish_model"] == tiny_llama
    assert load_space(polished_settings).memory_gb == 3


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_distillation_moves_greedy_decoding_towards_beam_search(precision, context, small_corpus):
    values = {"extra_losses": "tst_search.trainables.editor:distil", "loss_order": "distil"}
    values |= {"batch_size": 8, "warmup_steps": 1, "learning_rate": 1e-2, "precision": precision}
    trainer = Trainer(Config.from_dict(values), 0, context)

    editor, output_dtypes = trainer.generator, set()

    def count_agreements():
        with torch.no_grad():
            greedy, reranked = (
                editor.draft(small_corpus.test[0], 1),
                editor.rewrite(small_corpus.test[0], 1),
            )
        return sum(a == b for a, b in zip(greedy, reranked, strict=True))

    initial_count = count_agreements()
    with editor.writer.register_forward_hook(lambda *call: output_dtypes.add(call[-1].dtype)):
        trainer.train(60)
    assert output_dtypes == {torch.bfloat16 if precision == "bf16" else torch.float32}
    assert editor.writer.weight.grad.any()
    assert count_agreements() > initial_count + 5
