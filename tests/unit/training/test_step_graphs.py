"""The CUDA graph path on a CPU: a step's operator calls are traced once, and then replayed.

Like a CUDA graph, a trace holds every Python value constant and cannot read a tensor on the host.
"""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.operator_calls import emulate_cuda_branches
from small_models import flatten_weights, make_small_config
from tst_search.corpus.batching import get_bucket_length
from tst_search.training.critics import DISCRIMINATORS
from tst_search.training.state import StateSnapshot
from tst_search.training.trainer import Trainer

_step_counter = [0]


class OperatorTrace(TorchDispatchMode):
    """Records each ATen call with its arguments and results. `None` marks a stream's start."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}:
            is_index = function is torch.ops.aten.index.Tensor
            if not is_index or any(i is not None and i.dtype == torch.bool for i in args[1]):
                raise RuntimeError(f"{function} would make the host wait for the GPU")
        if function is torch.ops.aten.lift_fresh.default and args[0].numel():
            raise RuntimeError("a tensor made from Python data would be copied from the host")
        results = function(*args, **(kwargs or {}))
        self.calls.append((function, args, kwargs or {}, results))
        return results

    def replay(self, output, seeds):
        """Repeat the calls, and return the new value of the recorded tensor `output`."""
        new_values, seeds = {}, iter(seeds)

        def substitute(value):
            if isinstance(value, list | tuple):
                return [substitute(item) for item in value]
            return new_values.get(id(value), value)

        for call in self.calls:
            if call is None:
                torch.manual_seed(next(seeds))
                continue
            function, args, kwargs, old = call
            with torch.no_grad():
                new = function(*substitute(args), **{k: substitute(v) for k, v in kwargs.items()})
            pairs = zip(old, new, strict=True) if isinstance(old, list | tuple) else [(old, new)]
            new_values.update((id(a), b) for a, b in pairs if isinstance(a, torch.Tensor))
        assert next(seeds, None) is None
        return substitute(output)


class TraceBackend:
    """A `GraphBackend`. Tracing executes the step, so the trainer's state is restored after it."""

    trainer = None

    def run_eagerly(self, function):
        return function()

    def capture(self, step, stream_count):
        trainer = self.trainer
        snapshots = [StateSnapshot(trainer.generator, trainer._optimizer)]
        if trainer.discriminator:
            snapshots.append(StateSnapshot(trainer.discriminator, trainer._discriminator_optimizer))
        try:
            with OperatorTrace() as trace:
                output = step(lambda: trace.calls.append(None))
        finally:
            for snapshot in snapshots:
                snapshot.swap()
        return partial(trace.replay, output)


@pytest.fixture
def train(context, monkeypatch):
    """A function that trains on the CUDA branches, with traces or eagerly."""

    def train_steps(settings, step_count, *, traced):
        monkeypatch.setenv("TST_SEARCH_CUDA_GRAPHS", str(int(traced)))
        monkeypatch.setattr("tst_search.training.trainer.CudaGraphBackend", TraceBackend)
        with emulate_cuda_branches():
            TraceBackend.trainer = trainer = Trainer(settings, 0, context)
            return trainer, trainer.train(step_count)

    return train_steps


def make_config(generator, **overrides):
    """Every batch has one length bucket, so that there are few steps to trace."""
    values = {"max_words": 6, "batch_size": 32, "extra_words": 0, "epochs": 3, "precision": "fp32"}
    values |= {"layers": 1} if generator == "style_transformer" else {}
    return make_small_config(generator, **values | overrides)


@pytest.mark.parametrize("discriminator", DISCRIMINATORS)
@pytest.mark.parametrize("generator", ["bert", "style_transformer"])
def test_a_replayed_trace_gives_the_eager_weights_across_an_entry(generator, discriminator, train):
    critics = {"classifiers": "cnn+bert", "discriminator": discriminator}
    values = {"loss_order": "rec-bt+class", "steps_per_epoch": 4, "n_d": 2, "n_f": 1}
    values |= {"decay": "linear", "final_temperature": 0.5, "temperature_steps": 12}
    settings = make_config(generator, relaxation="gumbel", word_dropout=0.2, **values | critics)
    (traced, traced_losses), (eager, eager_losses) = (
        train(settings, 8, traced=traced) for traced in (True, False)
    )
    assert traced.executor.fallback_reason is None
    assert traced.executor.replay_count >= 6 and eager.executor.replay_count == 0
    assert traced_losses == eager_losses
    assert torch.equal(flatten_weights(traced), flatten_weights(eager))
    assert traced.description.endswith(", CUDA graphs")


def read_on_host(step):
    return step.generator.words.square().mean() * float(step.batch.styles.sum())


def count_in_python(step):
    _step_counter[0] += 1
    return step.generator.words.square().mean() * _step_counter[0]


def penalize_embeddings(step):
    return step.generator.words.square().mean()


read_on_host.capturable = count_in_python.capturable = True


@pytest.mark.parametrize(
    ("loss", "reason"), [("read_on_host", "capture failed"), ("count_in_python", "differed")]
)
def test_a_loss_that_cannot_be_replayed_falls_back_and_reports_the_reason(
    loss, reason, train, caplog
):
    settings = make_config("style_transformer", extra_losses=f"{__name__}:{loss}", loss_order=loss)
    trainer, _ = train(settings, 4, traced=True)
    assert trainer.executor.replay_count == 0
    assert reason in trainer.description and reason in caplog.text


def test_a_custom_loss_or_generator_is_captured_only_if_it_opts_in(train):
    values = {"extra_losses": f"{__name__}:penalize_embeddings", "steps_per_epoch": 4}
    settings = make_config("style_transformer", loss_order="rec-penalize_embeddings", **values)
    replay_counts = [train(settings, n, traced=True)[0].executor.replay_count for n in (4, 8)]
    assert replay_counts[0] == replay_counts[1] > 0
    subclass = make_config(
        "toy_generators:OutOfMemoryGenerator", loss_order="rec", room=99, width=16, layers=1
    )
    assert train(subclass, 4, traced=True)[0].executor.replay_count == 0


@pytest.mark.parametrize("discriminator", DISCRIMINATORS)
@pytest.mark.parametrize("generator", ["bert", "style_transformer"])
def test_the_cuda_branches_compute_the_cpu_losses(generator, discriminator, train, context):
    values = {"discriminator": discriminator, "n_d": 3, "relaxation": "soft", "word_dropout": 0}
    values |= {"max_words": 9, "batch_size": 8} | ({"dropout": 0} if generator == "bert" else {})
    settings = make_config(generator, **values)
    _, losses = train(settings, 2, traced=False)
    assert losses == pytest.approx(Trainer(settings, 0, context).train(2), rel=1e-4)


def test_running_out_of_memory_within_a_round_repeats_no_update(train, monkeypatch):
    values = {"discriminator": "multiclass", "n_d": 3, "word_dropout": 0}
    settings = make_config("style_transformer", **values)
    _, expected_losses = train(settings, 1, traced=False)
    loss, call_indices = DISCRIMINATORS["multiclass"].compute_loss, iter(range(99))

    def fail_at_third_call(*arguments):
        if next(call_indices) == 2:
            raise torch.OutOfMemoryError
        return loss(*arguments)

    monkeypatch.setattr(DISCRIMINATORS["multiclass"], "compute_loss", fail_at_third_call)
    trainer, losses = train(settings, 1, traced=False)
    assert trainer.microbatch_count == 2
    assert losses == pytest.approx(expected_losses, rel=1e-4)


@given(st.integers(1, 250))
def test_a_length_bucket_adds_little_padding(length):
    bucket_length = get_bucket_length(length)
    assert length <= bucket_length <= max(length + 1, 1.25 * length)
    assert get_bucket_length(bucket_length) == bucket_length
