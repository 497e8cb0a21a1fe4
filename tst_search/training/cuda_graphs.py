"""Capture of a whole training step as one CUDA graph, and its replay."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

# Calls its argument each time that it starts a random stream. Returns the step's loss values.
CapturableStep = Callable[[Callable[[], None]], Tensor]
# Replays a step, given the seed of each of its random streams in the order of their starts.
Replay = Callable[[Sequence[int]], Tensor]


class GraphBackend(Protocol):
    """Records a step's operations once, and repeats them without running the step's Python code."""

    def run_eagerly(self, function: Callable[[], Tensor]) -> Tensor:
        """Call `function` in the way that warms up a later capture."""

    def capture(self, step: CapturableStep, stream_count: int) -> Replay:
        """Record `step`, which starts `stream_count` random streams, without executing it."""


class CudaGraphBackend:
    """All graphs of one backend share a memory pool, so each replay's result is copied out."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = _get_capture_stream(torch.cuda.current_device())

    def run_eagerly(self, function: Callable[[], Tensor]) -> Tensor:
        """Call `function` on the capture stream, and return its result."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return function()
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def capture(self, step: CapturableStep, stream_count: int) -> Replay:
        """Capture `step`, which starts `stream_count` random streams, and return its replay."""
        # Seeding is not allowed during capture, so each random stream has its own generator state.
        default_generator = torch.cuda.default_generators[torch.cuda.current_device()]
        original_state = default_generator.graphsafe_get_state()
        initial_state = default_generator.clone_state()
        stream_states = [default_generator.clone_state() for _ in range(stream_count)]
        remaining_states = iter(stream_states)

        def start_stream() -> None:
            default_generator.graphsafe_set_state(next(remaining_states))

        graph = torch.cuda.CUDAGraph(num_rng_states=1 + stream_count)
        # A failed capture can leave the states that it used invalid, so `original_state` stays out.
        default_generator.graphsafe_set_state(initial_state)
        try:
            with (
                _suspend_garbage_collection(),
                torch.cuda.stream(self._stream),  # restores the stream if the capture cannot start
                torch.cuda.graph(graph, self._pool, self._stream, "thread_local"),
                _forbid_synchronization(),
            ):
                output = step(start_stream)
        finally:
            default_generator.graphsafe_set_state(original_state)

        def replay(seeds: Sequence[int]) -> Tensor:
            for state, seed in zip(stream_states, seeds, strict=True):
                state.manual_seed(seed)
            graph.replay()
            return output.clone()

        return replay


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return the process's one capture stream: cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device_index)


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Defer finalizers: that of an earlier graph synchronizes, which invalidates a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make a host read raise in Python. If it reached CUDA, it would invalidate the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
