"""Behavior of the `bert` and `style_transformer` generators beyond the generator contract."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from tst_search.trainables import autoregressive

from small_models import make_small_config
from tst_search import UserError
from tst_search.corpus.batching import Batch
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import BOS, EOS, PAD
from tst_search.modeling import pretrained
from tst_search.modeling.serialization import read_model
from tst_search.training.model_export import write_model
from tst_search.training.trainer import Trainer, build_generator
from tst_search.training.trial_runner import TrialRunner

for_both_generators = pytest.mark.parametrize("generator", ["bert", "style_transformer"])
ROWS = [[5, 9, 7, 4, 12, 30], [8, 4], [11, 6, 1, 5]]


def build_model(generator, context, **values):
    return build_generator(make_small_config(generator, **values), 0, context).cpu().eval()


def compute_gradients(model, result):
    torch.manual_seed(1)
    model.zero_grad()
    (result * torch.randn(result.shape)).sum().backward()
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


@for_both_generators
def test_cached_decoding_gives_the_logits_and_gradients_of_uncached(generator, context):
    model = build_model(generator, context, relaxation="soft")
    source, styles = Sentences.of(ROWS, "cpu"), torch.tensor([0, 1, 1])
    cached = model.generate(source, styles).probabilities

    # Each step encodes the source and reads the whole prefix again, without deferred gradients.
    inputs, logits = model.words[BOS].expand(3, 1, -1), []
    for _ in range(cached.shape[1]):
        logits.append(model.encode_source(source, [styles])(inputs)[:, -1:])
        inputs = torch.cat([inputs, logits[-1].softmax(-1) @ model.words], 1)
    uncached = torch.cat(logits, 1).softmax(-1)

    assert cached.shape[1] > 1
    torch.testing.assert_close(cached[..., 3:].log(), uncached[..., 3:].log(), atol=2e-4, rtol=0)
    actual, expected = compute_gradients(model, cached), compute_gradients(model, uncached)
    assert actual.keys() == expected.keys() == dict(model.named_parameters()).keys()
    scale = max(float(g.abs().max()) for g in expected.values())
    torch.testing.assert_close(actual, expected, atol=1e-4 * scale, rtol=1e-3)


@for_both_generators
def test_outputs_are_independent_of_padding_and_batching(generator, context):
    model = build_model(generator, context, relaxation="soft")
    batch, styles = Sentences.of(ROWS, "cpu"), torch.tensor([0, 1, 1])
    batch_output, other_output = model.generate_each(batch, [styles, 1 - styles])
    assert not torch.equal(batch_output.probabilities, other_output.probabilities)
    for i, row in enumerate(ROWS):
        single, style = Sentences.of([row], "cpu"), styles[i : i + 1]
        single_output = model.generate(single, style)
        assert (
            batch_output.ids[i][batch_output.mask[i]].tolist()
            == single_output.ids[single_output.mask].tolist()
        )
        assert single_output.mask.sum() <= len(row) + model.settings.extra_words
        torch.testing.assert_close(
            model.nll(batch, styles, batch)[i],
            model.nll(single, style, single)[0],
            rtol=1e-4,
            atol=0,
        )


@pytest.fixture(scope="module")
def dropout_model(context):
    return build_model("style_transformer", context, word_dropout=0.5)


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(4, 50), min_size=1, max_size=12), min_size=1, max_size=4))
def test_word_dropout_preserves_order_and_leaves_no_gaps(dropout_model, rows):
    torch.manual_seed(0)
    noisy = dropout_model.corrupt(Batch(Sentences.of(rows, "cpu"), None, None))
    for row, result in zip(rows, noisy.ids.tolist(), strict=True):
        retained, remaining = [i for i in result if i != PAD], iter(row)
        assert result[: len(retained)] == retained and all(i in remaining for i in retained)


def test_word_dropout_matches_its_rate(dropout_model):
    torch.manual_seed(0)
    noisy = dropout_model.corrupt(Batch(Sentences.of([[5] * 20] * 100, "cpu"), None, None))
    assert noisy.mask.float().mean() == pytest.approx(0.5, abs=0.05)


def test_relaxations_follow_the_softmax_distribution():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.6, 0.3, 0.1])
    logits = probabilities.log().expand(4000, 3).requires_grad_()
    sharpened = F.normalize(probabilities**2, p=1, dim=0)
    torch.testing.assert_close(autoregressive.sample_relaxed(logits, "soft", 0.5)[0], sharpened)
    gumbel, sampled = (
        autoregressive.sample_relaxed(logits, relaxation, 1.0)
        for relaxation in ("gumbel", "sampled")
    )
    assert set(sampled.flatten().tolist()) == {0, 1} and sampled.requires_grad
    for samples in (gumbel, sampled):
        frequencies = samples.argmax(-1).bincount() / 4000
        torch.testing.assert_close(frequencies, probabilities, atol=0.03, rtol=0)


def test_the_temperature_follows_its_schedule(context, monkeypatch):
    values = {"temperature": 2.0, "final_temperature": 1.0, "temperature_steps": 2}
    trainer = Trainer(make_small_config("style_transformer", loss_order="bt", **values), 0, context)
    temperatures, sample_relaxed = [], autoregressive.sample_relaxed

    def record_temperature(logits, relaxation, temperature):
        temperatures.append(float(temperature))
        return sample_relaxed(logits, relaxation, temperature)

    monkeypatch.setattr(autoregressive, "sample_relaxed", record_temperature)
    for expected in (2.0, 1.5, 1.0, 1.0):
        temperatures.clear()
        trainer.train(1)
        assert set(temperatures) == {expected}


def test_long_lines_and_unknown_words_are_preserved(context, monkeypatch):
    model = build_model("style_transformer", context)

    def make_copying_decoder(source, styles):
        """Return a decoder that copies `source`."""
        steps = iter(F.pad(source.ids, (0, 1), value=EOS).T)
        return lambda _: F.one_hot(next(steps), len(model.vocabulary)).float()[:, None]

    monkeypatch.setattr(model, "encode_source", make_copying_decoder)
    lines = ["the zebu was xyzzy .", "", " ".join(f"the w{i}" for i in range(400))]
    assert model.rewrite(lines, 1) == lines


def test_bert_starts_from_the_pretrained_weights(context):
    model = build_model("bert", context)
    name = model.settings.pretrained
    original, tokenizer = pretrained.load("AutoModel", name), pretrained.load("AutoTokenizer", name)
    sentence = " ".join(model.vocabulary.words[4:9])  # common words, of one subword each
    words = model.words[[BOS, *model.vocabulary.encode(sentence), EOS]][None]
    torch.testing.assert_close(
        model.encoder(inputs_embeds=words).last_hidden_state,
        original(**tokenizer(sentence, return_tensors="pt")).last_hidden_state,
    )
    actual, expected = (
        m.encoder.layer[1].output.dense.weight for m in (model.decoder.bert, original)
    )
    assert torch.equal(actual, expected)


def test_stored_bert_loads_without_the_pretrained_model(context, tmp_path, monkeypatch):
    runner = TrialRunner(make_small_config("bert"), 0, context)
    runner.train_epoch()
    write_model(tmp_path / "best", runner, metadata={}, trial=None)
    monkeypatch.delattr(pretrained, "locate")
    lines = context.corpus.test[0][:4]
    assert read_model(tmp_path / "best").rewrite(lines, 1) == runner.generator.rewrite(lines, 1)


def test_non_bert_model_is_rejected(context):
    with pytest.raises(UserError, match="distilgpt2' is not a BERT"):
        build_model("bert", context, pretrained="distilbert/distilgpt2")
