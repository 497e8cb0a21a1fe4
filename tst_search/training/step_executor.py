"""Runs training steps eagerly, or replays graphs that are verified to give the same bits."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import shorten

import torch
from torch import Tensor

from tst_search.corpus.batching import Batch
from tst_search.device import DeviceConfig, derive_seed
from tst_search.training.cuda_graphs import GraphBackend, Replay
from tst_search.training.state import StateSnapshot

log = logging.getLogger(__name__)

# Starts the random stream that its arguments name, within the step.
StartStream = Callable[..., None]


@dataclass(frozen=True, kw_only=True)
class TrainingStep:
    """One or more optimizer updates, as a function of their batches and random streams."""

    function: Callable[[Sequence[Batch], StartStream], Tensor]  # returns the loss values
    key: Hashable  # equal for steps that perform the same operations on equal shapes
    stream_prefix: tuple[object, ...]  # names the step, in the name of each random stream
    take_snapshot: Callable[[], StateSnapshot]  # of all that `function` changes
    capturable: bool


@dataclass
class _Graph:
    replay: Replay
    static_batches: list[Batch]
    streams: list[tuple[object, ...]]  # the arguments of each `StartStream` call
    is_verified: bool = False


class StepExecutor:
    """Keeps one graph for each step key and batch shape.

    The first such step runs eagerly, which is the warm-up, and is then captured. The second runs
    both ways from one state, with another batch, seed and learning rate than at capture. Later
    ones are replayed. Since a replay equals the eager step, graphs never change a result.
    """

    def __init__(self, device_config: DeviceConfig, backend: GraphBackend | None) -> None:
        self._device_config, self._backend = device_config, backend
        self._graphs: dict[Hashable, _Graph] = {}
        self.replay_count = 0
        self.fallback_reason: str | None = None

    @property
    def has_graphs(self) -> bool:
        """Whether any captured graph holds GPU memory."""
        return bool(self._graphs)

    def run(self, step: TrainingStep, batches: Sequence[Batch]) -> Tensor:
        """Take `step` on `batches`, and return its loss values."""
        if self._backend is None or not step.capturable:
            return self._run_eagerly(step, batches, [])
        key = step.key, *(batch.sentences.ids.shape for batch in batches)
        if (graph := self._graphs.get(key)) is None:
            streams: list[tuple[object, ...]] = []
            losses = self._run_eagerly(step, batches, streams)
            try:
                self._graphs[key] = _capture(self._backend, step, batches, streams)
            except Exception as error:  # the step is done, and any error only rules out the graph
                self.disable_graphs(f"capture failed ({type(error).__name__}: {error})")
            return losses
        if not graph.is_verified:
            return self._verify(graph, step, batches)
        self.replay_count += 1
        return _replay(graph, step, batches)

    def disable_graphs(self, reason: str) -> None:
        """Release the graphs, and run all later steps eagerly because of `reason`."""
        self._graphs.clear()
        self._backend, self.fallback_reason = None, shorten(reason, 200)
        log.warning("Training continues without CUDA graphs: %s.", self.fallback_reason)

    def _run_eagerly(
        self, step: TrainingStep, batches: Sequence[Batch], streams: list[tuple[object, ...]]
    ) -> Tensor:
        """Append the arguments of each stream that the step starts to `streams`."""

        def start_stream(*stream: object) -> None:
            streams.append(stream)
            self._device_config.seed(*step.stream_prefix, *stream)

        # Each batch is one update, and a retry after running out of memory repeats them all.
        snapshot = step.take_snapshot() if len(batches) > 1 else None
        function = partial(step.function, batches, start_stream)
        try:
            return self._backend.run_eagerly(function) if self._backend else function()
        except torch.OutOfMemoryError:
            if snapshot:
                snapshot.swap()
            raise

    def _verify(self, graph: _Graph, step: TrainingStep, batches: Sequence[Batch]) -> Tensor:
        """Compare a replay with the eager step, and keep the eager result."""
        snapshot = step.take_snapshot()
        replayed_losses = _replay(graph, step, batches)
        snapshot.swap()
        losses = self._run_eagerly(step, batches, [])
        graph.is_verified = torch.equal(losses, replayed_losses) and snapshot.is_current()
        if not graph.is_verified and losses.isfinite().all():
            self.disable_graphs("a replayed step differed from the same step run eagerly")
        return losses


def _capture(
    backend: GraphBackend,
    step: TrainingStep,
    batches: Sequence[Batch],
    streams: list[tuple[object, ...]],
) -> _Graph:
    static_batches = [batch.map(Tensor.clone) for batch in batches]
    replay = backend.capture(
        lambda start_stream: step.function(static_batches, lambda *_: start_stream()), len(streams)
    )
    return _Graph(replay, static_batches, streams)


def _replay(graph: _Graph, step: TrainingStep, batches: Sequence[Batch]) -> Tensor:
    for static_batch, batch in zip(graph.static_batches, batches, strict=True):
        for target, source in zip(static_batch.tensors, batch.tensors, strict=True):
            target.copy_(source)
    return graph.replay([derive_seed(*step.stream_prefix, *stream) for stream in graph.streams])
