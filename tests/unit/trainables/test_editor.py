import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from tst_search.trainables.editor.ngram_lm import ORDER, NgramLanguageModel
from tst_search.trainables.editor.slots import align, compact_slots, to_slots

import tst_search
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import BOS, EOS, PAD
from tst_search.modeling.generator import rewrite_split
from tst_search.modeling.serialization import read_model
from tst_search.training.config import Config
from tst_search.training.trainer import Trainer, build_generator

CPU = torch.device("cpu")
TOKEN_IDS = st.lists(st.integers(4, 8), min_size=1, max_size=7)


@given(st.lists(st.tuples(TOKEN_IDS, TOKEN_IDS), min_size=1, max_size=4))
def test_alignment_yields_the_target_truncated_to_the_slot_count(pairs):
    sources, targets = zip(*pairs, strict=True)
    ids, _ = compact_slots(align(Sentences.of(sources, CPU), Sentences.of(targets, CPU)))
    for row, source, target in zip(ids.tolist(), sources, targets, strict=True):
        assert [i for i in row if i != PAD] == target[: 2 * len(source) + 1]


@given(TOKEN_IDS, st.data())
def test_one_edit_changes_one_slot(source, data):
    source_slots, _ = to_slots(Sentences.of([source], CPU))
    edited = source_slots.clone()
    slot = data.draw(st.integers(0, source_slots.shape[1] - 1))
    edited[0, slot] = data.draw(st.sampled_from([9, PAD] if slot % 2 else [9]))
    target_slots = align(Sentences.of([source], CPU), Sentences(compact_slots(edited)[0]))
    assert (target_slots != source_slots).sum() == 1


def test_ngram_model_matches_a_reference_kneser_ney(context, small_corpus):
    dataset = context.get_dataset(Config.from_dict({}).trainer)
    encode, vocabulary_size = dataset.vocabulary.encode, len(dataset.vocabulary)
    raw_counts, left_contexts = Counter(), {}
    for style, lines in enumerate(small_corpus.train):
        for line_index, line in enumerate(lines):
            ids = [BOS, *encode(line), EOS]
            for n in range(1, ORDER + 1):
                for i in range(n == 1, len(ids) - n + 1):
                    ngram = tuple(ids[i : i + n])
                    raw_counts[ngram] += 1
                    if style == 1:
                        uses_raw_count = n == ORDER or i == 0
                        left_contexts.setdefault(ngram, set()).add(
                            (line_index, i) if uses_raw_count else ids[i - 1]
                        )
    totals, masses = Counter(), {}
    for ngram, contexts in left_contexts.items():
        totals[ngram[:-1]] += len(contexts)
        if len(ngram) <= 2 or raw_counts[ngram] > 1:
            masses.setdefault(ngram[:-1], {})[ngram[-1]] = len(contexts) - 0.8

    def compute_probability(prefix, word):
        lower_order = compute_probability(prefix[1:], word) if prefix else 1 / vocabulary_size
        mass, total = masses.get(prefix, {}), totals[prefix] or 1
        return mass.get(word, 0) / total + (1 - sum(mass.values()) / total) * lower_order

    model = NgramLanguageModel(vocabulary_size)
    model.fit(dataset)
    lines = small_corpus.test[0][:5] + small_corpus.test[1][:5]
    log_probs = model(Sentences.of([encode(line) for line in lines], CPU).ids, 1)
    for line, value in zip(lines, log_probs.tolist(), strict=True):
        ids = (BOS, *encode(line), EOS)
        terms = [
            compute_probability(ids[max(0, i - ORDER + 1) : i], ids[i]) for i in range(1, len(ids))
        ]
        assert value == pytest.approx(sum(map(math.log, terms)), rel=1e-4)


@pytest.fixture(scope="module")
def trained_parameters(context):
    """Train once for all decodings, whose keys do not affect training."""
    values = {"loss_order": "rec-class", "epochs": 2, "steps_per_epoch": 120, "batch_size": 32}
    values |= {"learning_rate": 8e-3, "insert_rate": 0.2}
    values |= {"drop_weight": 1.0}  # dropped markers are the training signal for insertion
    trainer = Trainer(Config.from_dict(values), 0, context)
    trainer.train(240)
    return dict(trainer.generator.named_parameters())


@pytest.fixture(scope="module", params=["reranked", "greedy", "rescored", "polished"])
def editor(request, trained_parameters, context, tiny_llama):
    values = {"decoding": request.param, "fluency_steps": 60, "polish_model": tiny_llama}
    values |= {"polish_weight": 0.3, "polish_candidates": 2}
    model = build_generator(Config.from_dict(values), 0, context).eval().requires_grad_(False)
    for name, parameter in trained_parameters.items():
        model.get_parameter(name).copy_(parameter.detach())
    return model


def test_editor_transfers_style_and_preserves_content(editor, context, small_corpus):
    outputs = rewrite_split(editor, small_corpus, "search", context.device_config)
    scores = context.evaluator.score(outputs, "search")
    assert scores.eligible and scores.sta >= 80 and scores.self_bleu > 45


def test_editor_inserts_replaces_and_deletes(editor, small_corpus):
    length_changes = set()
    for style in (0, 1):
        sources = small_corpus.train[style][:200]
        for source, rewrite in zip(sources, editor.rewrite(sources, 1 - style), strict=True):
            if rewrite != source:
                length_changes.add(max(-1, min(1, len(rewrite.split()) - len(source.split()))))
    assert length_changes == {-1, 0, 1}


def test_unknown_words_and_empty_lines_are_preserved(editor):
    rewrites = editor.rewrite(["my friend zyzzyva said the food was terrible .", ""], 1)
    assert "zyzzyva" in rewrites[0] and "<" not in rewrites[0] and rewrites[1] == ""


def test_long_line_is_not_truncated(editor):
    line = " ".join(["the food was terrible ."] * 60)
    assert len(editor.rewrite([line], 1)[0].split()) > 0.75 * len(line.split())


def test_the_rescorer_is_trained_once_stays_frozen_and_is_stored(
    fast_settings, small_corpus, empty_cache, tmp_path
):
    space = fast_settings | {"decoding": "rescored", "fluency_steps": 20}
    tst_search.train(space, data=small_corpus, out=tmp_path)
    [lstm_path] = empty_cache.glob("classifiers/lstm-*.safetensors")
    model, sources = read_model(tmp_path / "best"), small_corpus.test[0]
    weights = model.rescorer.fluency.state_dict()
    assert all(torch.equal(value, weights[name]) for name, value in load_file(lstm_path).items())
    stored_rewrites = (tmp_path / "best/test.negative").read_text().splitlines()
    assert [model.rewrite([source], 1)[0] for source in sources] == stored_rewrites
    assert read_model(tmp_path / "best", rerank=False).rewrite(sources, 1) != stored_rewrites
