"""SIGTERM, with which Slurm and Kubernetes stop a job, as an equivalent of Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM in the block, unless the program has its own handler."""
    previous_handler = signal.getsignal(signal.SIGTERM)
    is_ray_handler = getattr(previous_handler, "__module__", "").startswith(
        "ray."
    )  # left by `ray.init`
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_main_thread and (previous_handler is signal.SIG_DFL or is_ray_handler)):
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def interrupt_main_thread() -> None:
    """Raise `KeyboardInterrupt` in the main thread, if a signal's handler there does that."""
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        if signal.getsignal(signal_number) is signal.default_int_handler:
            signal.pthread_kill(threading.main_thread().ident or 0, signal_number)
            return
