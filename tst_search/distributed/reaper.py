"""A helper process that kills the orphans of a private Ray instance when the driver exits.

After `kill -9`, the raylet's two agents would try for a minute to report that it has died.
"""

import select
import signal
import sys
from contextlib import suppress

import psutil

_MAX_POLLS, _POLL_SECONDS = 100, 0.2  # the agents start with the raylet


def main() -> None:
    """Record the raylet's children, and kill them when standard input closes.

    The first argument is the driver's PID. Standard input is a pipe from the driver.
    """
    for signal_number in (
        signal.SIGINT,
        signal.SIGTERM,
    ):  # either may go to the whole process group
        signal.signal(signal_number, signal.SIG_IGN)
    raylet_children: set[psutil.Process] = set()
    for _ in range(_MAX_POLLS):
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
        with suppress(psutil.Error):
            for child in psutil.Process(int(sys.argv[1])).children():
                raylet_children.update(child.children() if child.name() == "raylet" else ())
    sys.stdin.read()
    for process in raylet_children:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    main()
