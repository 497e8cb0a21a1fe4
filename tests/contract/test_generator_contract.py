"""The contract that every generator in `GENERATORS` meets, with every critic."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from small_models import CRITICS, GENERATORS, flatten_weights, make_small_config
from tiny_seq2seq import get_tiny_seq2seq
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.output_files import read_outputs
from tst_search.modeling import pretrained
from tst_search.modeling.generator import rewrite_split
from tst_search.modeling.serialization import read_model
from tst_search.storage.backends import LocalStorage
from tst_search.training.checkpoint import CheckpointManager, CheckpointStore
from tst_search.training.context import TrainingContext
from tst_search.training.critics import DISCRIMINATORS
from tst_search.training.model_export import write_model
from tst_search.training.trainer import Trainer
from tst_search.training.trial_runner import TrialRunner
from tst_search.training.work_locks import WorkLocks

pytestmark = pytest.mark.parametrize("generator", GENERATORS)


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    """A BERT with random weights, which trains faster than the smallest pretrained one."""
    from transformers import BertConfig, BertForMaskedLM

    directory = tmp_path_factory.mktemp("tiny_bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.2}
    bert_config = BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    BertForMaskedLM(bert_config).save_pretrained(directory)
    tokenizer = pretrained.load("AutoTokenizer", "google/bert_uncased_L-2_H-128_A-2")
    tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.fixture
def make_config(generator, tiny_bert):
    overrides = {"pretrained": tiny_bert} if generator == "bert" else {}
    if generator == "seq2seq":
        overrides = {"pretrained": get_tiny_seq2seq(max_length=10)}
    return partial(make_small_config, generator, bert_model=tiny_bert, **overrides)


@pytest.fixture(scope="module")
def three_style_context(context, small_corpus, tiny_language_model):
    def convert_to_questions(lines):
        return [f"is it so that {line[:-2]} ?" for line in lines]

    corpus = replace(
        small_corpus,
        styles=(*small_corpus.styles, "question"),
        train=[
            *small_corpus.train,
            convert_to_questions(small_corpus.train[0][:200] + small_corpus.train[1][:200]),
        ],
        dev=[[], [], []],
        test=[
            small_corpus.test[0][:6],
            small_corpus.test[1][:6],
            convert_to_questions(small_corpus.test[0][6:12]),
        ],
        references={},
    )
    return TrainingContext(corpus, EvaluatorConfig(tiny_language_model), context.device_config)


def flatten_rnn_parameters(model):
    """Make each RNN's parameters views of one buffer, as cuDNN does."""
    for module in model.modules():
        if isinstance(module, torch.nn.RNNBase):
            parameters = [*module.parameters()]
            buffer = torch.nn.utils.parameters_to_vector(parameters)
            torch.nn.utils.vector_to_parameters(buffer, parameters)


@pytest.mark.parametrize("critic", CRITICS, ids=lambda c: [*c.values()][-1])
def test_each_critic_alone_updates_the_generator(make_config, critic, context):
    trainer = Trainer(make_config(loss_order="class", weight_decay=0, **critic), 0, context)
    initial_weights = flatten_weights(trainer)
    assert trainer.train(2)["class"] > 0
    assert not torch.equal(initial_weights, flatten_weights(trainer))


@pytest.mark.parametrize("loss", ["rec", "bt", "class"])
def test_each_loss_decreases(make_config, loss, context):
    settings = make_config(loss_order=loss, decay="none", learning_rate=3e-3)
    trainer = Trainer(settings, 0, context)
    first, _, last = (trainer.train(15)[loss] for _ in range(3))
    assert last < first


def test_sup_decreases_on_the_corpus_pairs(make_config, context, small_corpus):
    sources = small_corpus.train[0][:32]
    pairs = {(0, 1): [(line, f"{line.partition(' ')[2]} !") for line in sources]}
    paired_context = TrainingContext(
        replace(small_corpus, pairs=pairs), EvaluatorConfig(), context.device_config
    )
    config = make_config(loss_order="sup", decay="none", learning_rate=3e-3)
    trainer = Trainer(config, 0, paired_context)
    first, last = (trainer.train(6)["sup"] for _ in range(2))
    assert last < first


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_seed_determines_weights_and_scores(make_config, precision, context):
    settings = make_config(discriminator="conditional", precision=precision)
    results = []
    for seed in (0, 0, 1):
        torch.rand(3)  # the caller's RNG state must not matter
        runner = TrialRunner(settings, seed, context)
        runner.train_epoch()
        results.append((flatten_weights(runner.trainer), runner.finish().scores))
    assert torch.equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]
    assert not torch.equal(results[0][0], results[2][0])


def test_resumed_and_shared_training_equal_uninterrupted_training(make_config, context, tmp_path):
    def train(settings, trial, epochs):
        runner = TrialRunner(settings, 0, context)
        checkpoints = CheckpointManager(
            CheckpointStore(LocalStorage(tmp_path)), WorkLocks(), runner, trial, branch_epochs=[1]
        )
        checkpoints.restore_latest()
        restored_count = len(runner.epochs)
        while len(runner.epochs) < epochs:
            runner.train_epoch()
            checkpoints.save()
        return runner, restored_count

    # With n_f=3, no epoch boundary coincides with a discriminator round.
    values = {"loss_order": "rec-class-bt", "epochs": 5, "n_f": 3}
    settings = make_config(discriminator="multiclass", **values)
    uninterrupted = TrialRunner(settings, 0, context)
    while not uninterrupted.is_done:
        uninterrupted.train_epoch()

    train(make_config(**values | {"loss_order": "rec-bt-class"}, bt_weight=2), 7, 2)
    for epochs in range(2, 6):
        runner, restored_count = train(settings, 8, epochs)
        assert restored_count == epochs - 1
    assert torch.equal(flatten_weights(runner.trainer), flatten_weights(uninterrupted.trainer))
    results = [runner.finish(), uninterrupted.finish()]
    assert torch.equal(flatten_weights(runner.trainer), flatten_weights(uninterrupted.trainer))
    actual, expected = ([(e.losses, e.metrics) for e in o.epochs] + [o.scores] for o in results)
    assert actual == expected


def test_saved_model_reproduces_its_rewrites(make_config, context, small_corpus, tmp_path):
    runner = TrialRunner(make_config(), 0, context)
    while not runner.is_done:
        runner.train_epoch()
    result = runner.finish()
    flatten_rnn_parameters(runner.generator)
    write_model(tmp_path / "best", runner, metadata={}, trial=None)
    loaded = read_model(tmp_path / "best").to(context.device_config.device)
    for split in ("search", "holdout"):
        stored_rewrites = read_outputs(small_corpus, tmp_path / "best" / "test", split)
        assert rewrite_split(loaded, small_corpus, split, context.device_config) == stored_rewrites
    stored_rewrites = read_outputs(small_corpus, tmp_path / "best" / "test", "search")
    assert context.evaluator.score(stored_rewrites, "search") == result.scores


@pytest.mark.parametrize("discriminator", DISCRIMINATORS)
def test_trial_runs_on_three_styles(make_config, discriminator, three_style_context):
    runner = TrialRunner(make_config(discriminator=discriminator), 0, three_style_context)
    assert set(runner.train_epoch().losses) == {"rec", "bt", "class", "discriminator"}
    result = runner.finish()
    assert {sample.style for sample in result.samples} == set(three_style_context.corpus.styles)
    assert len(result.samples) == 6 * 3  # directions x search lines
    assert three_style_context.objective.objective == "gm4" and result.scores.bleu_h4 is None
