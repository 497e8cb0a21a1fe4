"""Loss schedules, critics, gradient accumulation and early stopping."""

from dataclasses import replace
from itertools import permutations

import pytest
import torch
from torch.nn import functional as F

from tst_search.corpus.batching import BucketBatchLoader
from tst_search.corpus.sentences import Sentences
from tst_search.errors import DivergenceError
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.training import losses
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.critics import DISCRIMINATORS
from tst_search.training.trainer import Trainer
from tst_search.training.trial_runner import TrialRunner

ORDERS = ["-".join(order) for order in permutations(["rec", "bt", "class"])]
FAST_SETTINGS = {"period": 1, "epochs": 3, "steps_per_epoch": 2, "batch_size": 8}


def collect_gradients(context, **values):
    """Return the generator's gradient at each of six steps."""
    trainer = Trainer(Config.from_dict(FAST_SETTINGS | values), 0, context)
    result = []
    for _ in range(6):
        trainer.train(1)
        parameters = trainer.generator.parameters()
        result.append(torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]))
    return result


@pytest.mark.parametrize("order", [*ORDERS, "together"])
def test_loss_contributes_gradient_only_from_its_entry_step(order, context, monkeypatch):
    values = {"loss_order": order, "discriminator": "multiclass"}
    baseline = collect_gradients(context, **values)
    for name, loss in losses.LOSSES.items():
        with monkeypatch.context() as patch:
            patch.setitem(losses.LOSSES, name, lambda step, loss=loss: 0 * loss(step))
            zeroed = collect_gradients(context, **values)
        entry = 0 if order == "together" else 2 * order.split("-").index(name)
        is_equal = [torch.equal(a, b) for a, b in zip(baseline, zeroed, strict=True)]
        assert is_equal == [step < entry for step in range(6)], name


def test_losses_enter_one_period_apart_and_remain_active(context):
    values = {
        "loss_order": "bt-class-rec",
        "period": 2,
        "epochs": 6,
        "discriminator": "conditional",
    }
    trainer = Trainer(Config.from_dict(FAST_SETTINGS | values | {"n_f": 1}), 0, context)
    second_stage = {"bt", "class", "discriminator"}
    expected = [{"bt"}] * 2 + [second_stage] * 2 + [second_stage | {"rec"}] * 2
    assert [set(trainer.train(2)) for _ in range(6)] == expected


def test_critics_change_nothing_before_class_enters(context):
    first = collect_gradients(context, loss_order="rec-bt-class", classifiers="cnn")
    second = collect_gradients(context, loss_order="rec-bt-class", discriminator="conditional")
    assert [torch.equal(a, b) for a, b in zip(first, second, strict=True)] == [True] * 4 + [
        False
    ] * 2


def test_classifiers_stay_frozen_and_their_losses_add_up(context):
    def compute_first_loss(classifiers):
        config = Config.from_dict(
            FAST_SETTINGS | {"loss_order": "class", "classifiers": classifiers}
        )
        return Trainer(config, 0, context).train(1)["class"]

    cnn, bert = compute_first_loss("cnn"), compute_first_loss("bert")
    assert compute_first_loss("cnn+bert") == pytest.approx(cnn + bert, rel=1e-2)
    assert compute_first_loss("cnn") == cnn


@pytest.mark.parametrize("name", ["cnn", "bert"])
def test_classifiers_learn_the_styles(name, context, small_corpus):
    settings = Config.from_dict({}).trainer
    vocabulary, model = (
        context.get_dataset(settings).vocabulary,
        context.get_critic(name, settings).model,
    )
    for style, lines in enumerate(small_corpus.test):
        batch = Sentences.of(
            [vocabulary.encode(line) for line in lines], context.device_config.device
        )
        assert (model(batch).argmax(-1) == style).float().mean() > 0.75


@pytest.mark.parametrize("samples", ["both", "real", "generated"])
@pytest.mark.parametrize("name", DISCRIMINATORS)
def test_discriminators_use_the_labels_of_algorithm_1(name, samples, context):
    dataset = context.get_dataset(Config.from_dict({}).trainer)
    batches = BucketBatchLoader(dataset, batch_size=8, seed_key=(0,), device=torch.device("cpu"))
    batch, source_styles, target_styles = batches[0], batches[0].styles, batches[0].target_styles
    real, reconstruction, transfer = batch.sentences, batches[1].sentences, batches[2].sentences
    model = DISCRIMINATORS[name](dataset, 16, 1)
    excluded = {"both": None, "real": reconstruction, "generated": real}[samples]
    if name == "conditional":
        rows = [
            (real, source_styles, 1.0),
            (reconstruction, source_styles, 1.0),
            (real, target_styles, 0.0),
            (transfer, target_styles, 0.0),
        ]
        rows = [row for row in rows if row[0] is not excluded]
        expected = F.binary_cross_entropy_with_logits(
            torch.cat([model(x, styles) for x, styles, _ in rows]),
            torch.tensor([label for *_, label in rows]).repeat_interleave(8),
        )
    else:
        rows = [
            (real, 1 + source_styles),
            (reconstruction, 1 + source_styles),
            (transfer, 0 * source_styles),
        ]
        inputs, labels = zip(*(row for row in rows if row[0] is not excluded), strict=True)
        expected = F.nll_loss(torch.cat([model(x) for x in inputs]), torch.cat(labels))
    generated = [transfer] if samples == "real" else [transfer, reconstruction]
    assert model.compute_loss(batch, generated, samples).item() == pytest.approx(expected.item())


def test_microbatches_after_out_of_memory_give_the_same_gradient(context):
    values = FAST_SETTINGS | {
        "generator": "toy_generators:OutOfMemoryGenerator",
        "width": 16,
        "word_dropout": 0,
    }
    values |= {"loss_order": "together", "discriminator": "multiclass", "precision": "fp32"}
    values |= {"batch_size": 11, "n_d": 1, "discriminator_width": 16}
    unsplit, accumulated, infeasible = (
        Trainer(Config.from_dict(values | {"room": limit}), 0, context) for limit in (11, 3, 0)
    )
    assert accumulated.train(1) == pytest.approx(unsplit.train(1), rel=1e-4)
    assert (unsplit.microbatch_count, accumulated.microbatch_count) == (1, 4)
    for a, b in zip(
        unsplit.generator.parameters(), accumulated.generator.parameters(), strict=True
    ):
        torch.testing.assert_close(a.grad, b.grad, atol=1e-5, rtol=1e-3)
    with pytest.raises(torch.OutOfMemoryError):
        infeasible.train(1)


def test_the_generator_trains_on_a_balanced_sample_of_short_sentences(context):
    settings = Config.from_dict({"max_words": 8, "train_sentences": 300}).trainer
    sample = context.get_training_subset(settings)
    assert sample.lengths.max() == 8 < context.get_dataset(settings).lengths.max()
    assert [(sample.styles == style).sum() for style in (0, 1)] == [150, 150]


def test_early_stopping_waits_for_every_loss_and_keeps_the_best_epoch(context, monkeypatch):
    accuracies = iter([99, 99, 99, 99, 50, 70, 60, 65, 99])
    score = context.evaluator.score
    values = {"period": 2, "epochs": 12, "patience": 2, "epoch_metric": "g2"}
    runner = TrialRunner(Config.from_dict(FAST_SETTINGS | values), 0, context)
    assert runner._source_metrics["sta"] < 50  # cached now, so that it consumes no accuracy
    embeddings_by_epoch = []
    with monkeypatch.context() as patch:
        patch.setattr(
            context.evaluator,
            "score",
            lambda *a, **k: replace(score(*a, **k), sta=next(accuracies), bleu_h4=50, reason=None),
        )
        while not runner.is_done:
            runner.train_epoch()
            embeddings_by_epoch.append(runner.generator.words.detach().clone())
    result = runner.finish()
    assert (len(result.epochs), result.best_epoch, result.out_of_time) == (8, 6, False)
    assert torch.equal(runner.generator.words, embeddings_by_epoch[5])


def test_trial_stopped_before_the_last_entry_has_no_scores(context):
    runner = TrialRunner(Config.from_dict(FAST_SETTINGS), 0, context)
    runner.train_epoch()
    result = runner.finish()
    assert result.scores is None and result.out_of_time


def test_divergence_is_an_error(context):
    values = {"generator": "toy_generators:Faulty", "fault": "nan"}
    with pytest.raises(DivergenceError, match="'rec' is not finite"):
        Trainer(Config.from_dict(FAST_SETTINGS | values), 0, context).train(1)


def test_holdout_split_does_not_affect_training(context, small_corpus, tiny_language_model):
    def replace_holdout_rows(rows):
        return [row if i % 2 == 0 else rows[1] for i, row in enumerate(rows)]

    modified_corpus = replace(
        small_corpus,
        test=[replace_holdout_rows(lines) for lines in small_corpus.test],
        references={
            pair: replace_holdout_rows(rows) for pair, rows in small_corpus.references.items()
        },
    )
    curves = []
    for trial_context in (
        context,
        TrainingContext(
            modified_corpus, EvaluatorConfig(tiny_language_model), context.device_config
        ),
    ):
        runner = TrialRunner(Config.from_dict(FAST_SETTINGS), 0, trial_context)
        curves.append([runner.train_epoch().metrics for _ in range(3)])
    assert curves[0] == curves[1]


def test_custom_loss_contributes_gradient_from_its_entry_step(context):
    values = {"extra_losses": "toy_generators:brevity", "loss_order": "rec+bt+class-brevity"}
    baseline, with_custom_loss = (
        collect_gradients(context, loss_order="together"),
        collect_gradients(context, **values),
    )
    assert [torch.equal(a, b) for a, b in zip(baseline, with_custom_loss, strict=True)] == [
        True
    ] * 2 + [False] * 4
