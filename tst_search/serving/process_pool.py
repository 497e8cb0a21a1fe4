"""Rewriting of large batches in forked processes. Small models gain little from Torch's threads."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from threading import Thread

import torch

from tst_search.device import count_usable_cores

RewriteFunction = Callable[[list[str]], list[str]]

_MIN_CHUNK_CHARACTERS = 8192
_rewrite: RewriteFunction  # set in each worker process


@contextmanager
def parallelize(rewrite: RewriteFunction) -> Iterator[RewriteFunction]:
    """Yield a function like `rewrite` that splits a large batch among worker processes.

    The workers are forked at the first large batch, and so share the model's memory.
    """
    # On other platforms, fork is unavailable or unsafe.
    worker_count = (
        min(torch.get_num_threads(), count_usable_cores()) if sys.platform == "linux" else 1
    )
    if worker_count == 1:
        yield rewrite
        return
    fork_context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(worker_count, fork_context, _initialize_worker, (rewrite,)) as pool:

        def rewrite_in_parallel(lines: list[str]) -> list[str]:
            chunk_count = min(
                worker_count, len(lines), sum(map(len, lines)) // _MIN_CHUNK_CHARACTERS
            )
            if chunk_count < 2:
                return rewrite(lines)
            rewrites = list(lines)
            for k, chunk in enumerate(
                pool.map(_rewrite_chunk, [lines[k::chunk_count] for k in range(chunk_count)])
            ):
                rewrites[k::chunk_count] = chunk
            return rewrites

        yield rewrite_in_parallel


def _initialize_worker(rewrite: RewriteFunction) -> None:
    global _rewrite
    _rewrite = rewrite
    torch.set_num_threads(1)
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # exit without a traceback
        signal.signal(signal_number, signal.SIG_DFL)
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent does: an orphaned worker would keep the output pipe open."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _rewrite_chunk(lines: list[str]) -> list[str]:
    return _rewrite(lines)
