"""Training, checkpoints and stored models on CUDA."""

import pytest
import torch

from gpu_training import CRITICS, GPU_MARKS, flatten_weights
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.output_files import read_outputs
from tst_search.modeling.generator import BUNDLED_GENERATORS, rewrite_split
from tst_search.modeling.serialization import read_model
from tst_search.storage.backends import LocalStorage
from tst_search.training.checkpoint import CheckpointManager, CheckpointStore
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.model_export import write_model
from tst_search.training.trainer import Trainer
from tst_search.training.trial_runner import TrialRunner
from tst_search.training.work_locks import WorkLocks

pytestmark = GPU_MARKS

each_generator = pytest.mark.parametrize(
    "generator", [*BUNDLED_GENERATORS, "toy_generators:TinyAutoregressive"]
)


def train_to_end(settings, context):
    runner = TrialRunner(Config.from_dict(settings), 0, context)
    while not runner.is_done:
        runner.train_epoch()
    return runner


@each_generator
@pytest.mark.parametrize("critic", CRITICS, ids=lambda critic: [*critic.values()][-1])
def test_each_critic_updates_each_generator(generator, critic, make_settings, gpu_context):
    settings = make_settings(generator, loss_order="class", weight_decay=0, **critic)
    trainer = Trainer(Config.from_dict(settings), 0, gpu_context)
    initial_weights = flatten_weights(trainer.generator)
    assert trainer.train(3)["class"] > 0
    assert trainer.generator.device.type == "cuda"
    assert not torch.equal(initial_weights, flatten_weights(trainer.generator))


@each_generator
def test_reconstruction_loss_decreases(generator, make_settings, gpu_context):
    settings = make_settings(generator, loss_order="rec", decay="none", learning_rate=3e-3)
    trainer = Trainer(Config.from_dict(settings), 0, gpu_context)
    first, _, last = (trainer.train(15)["rec"] for _ in range(3))
    assert last < first


@each_generator
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resuming_is_exact(generator, precision, make_settings, gpu_context, tmp_path):
    # With n_f 3, no epoch ends together with a round of the discriminator's steps.
    settings = make_settings(generator, loss_order="rec-class-bt", epochs=4, n_f=3)
    settings |= {"discriminator": "multiclass", "precision": precision, "patience": 4}
    uninterrupted = train_to_end(settings, gpu_context)
    store = CheckpointStore(LocalStorage(tmp_path))
    for epoch_count in range(4):
        resumed = TrialRunner(Config.from_dict(settings), 0, gpu_context)
        with CheckpointManager(
            store, WorkLocks(), resumed, 0, branch_epochs=[1], write_in_background=True
        ) as checkpoints:
            checkpoints.restore_latest()
            assert len(resumed.epochs) == epoch_count
            resumed.train_epoch()
            checkpoints.save()
    assert torch.equal(flatten_weights(resumed.generator), flatten_weights(uninterrupted.generator))
    assert [e.losses for e in resumed.epochs] == [e.losses for e in uninterrupted.epochs]
    assert resumed.finish().scores == uninterrupted.finish().scores


@pytest.mark.parametrize(
    ("generator", "overrides"),
    [("bert", {}), ("style_transformer", {}), ("toy_generators:TinyAutoregressive", {})]
    + [("editor", {"decoding": name}) for name in ("greedy", "reranked", "rescored", "polished")]
    + [("editor", {"extra_losses": "tst_search.trainables.editor:distil"})],
    ids=str,
)
@pytest.mark.parametrize("training_device", ["cuda", "cpu"])
def test_a_stored_model_opens_on_either_device(
    generator, overrides, training_device, make_settings, gpu_context, random_models, tmp_path
):
    corpus = gpu_context.corpus
    cpu_context = TrainingContext(
        corpus, EvaluatorConfig(random_models["gpt2"]), DeviceConfig.detect(gpu=False)
    )
    contexts = {"cuda": gpu_context, "cpu": cpu_context}
    settings = make_settings(generator, epochs=1, **overrides)
    if overrides.get("decoding") in ("rescored", "polished"):
        settings |= {"fluency_steps": 20}
    if overrides.get("decoding") == "polished":
        settings |= {"polish_model": random_models["llama"], "polish_candidates": 4}
    runner = train_to_end(settings, contexts[training_device])
    runner.finish()
    write_model(tmp_path / "best", runner, metadata={}, trial=None)
    expected = read_outputs(corpus, tmp_path / "best" / "test", "holdout")
    for device, context in contexts.items():
        model = read_model(tmp_path / "best").to(device)
        assert torch.equal(flatten_weights(model), flatten_weights(runner.generator))
        outputs = rewrite_split(model, corpus, "holdout", context.device_config)
        pairs = [*zip(sum(outputs, []), sum(expected, []), strict=True)]  # noqa: RUF017
        # Another device rounds differently, which can flip a near tie between two words.
        minimum = 1.0 if device == training_device else 0.9
        assert sum(a == b for a, b in pairs) >= minimum * len(pairs)


def test_a_step_that_exceeds_gpu_memory_is_split_into_microbatches(make_settings, gpu_context):
    settings = make_settings("style_transformer", width=256, batch_size=2048, word_dropout=0)
    config = Config.from_dict(settings | {"precision": "fp32"})
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.memory_reserved()
    expected = Trainer(config, 0, gpu_context).train(1)
    step_bytes = torch.cuda.max_memory_allocated() - baseline_bytes
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((baseline_bytes + step_bytes / 2) / total_bytes)
    try:
        limited = Trainer(config, 0, gpu_context)
        assert limited.train(1) == pytest.approx(expected, rel=1e-3)
        assert limited.microbatch_count > 1
        assert limited.train(3).keys() == expected.keys()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_scores_on_the_gpu_match_the_cpu(gpu_context, random_models):
    corpus = gpu_context.corpus
    cpu_context = TrainingContext(
        corpus, EvaluatorConfig(random_models["gpt2"]), DeviceConfig.detect(gpu=False)
    )
    outputs = [[row[0] for row in d.references] for d in corpus.get_directions("search")]
    on_gpu, on_cpu = (c.evaluator.score(outputs, "search") for c in (gpu_context, cpu_context))
    assert on_gpu.ppl == pytest.approx(on_cpu.ppl, rel=0.01)
    assert on_gpu.sta == pytest.approx(on_cpu.sta, abs=5)
    assert on_gpu.sta > 75
