"""Time each command on a corpus, from the command line and from Python.

python -m benchmarks.commands --data DIRECTORY_OR_TABLE

A first `train` fills a new cache. A command's time includes starting Python. A call's time excludes
that and the imports. Each interface has its own copy of the cache, and its own output directories.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import tst_search
from tst_search.corpus.readers.lines import write_lines

_LINE_COUNT = 10_000  # for `transfer`
_PROGRAM = [sys.executable, "-m", "tst_search"]


def measure_seconds(action: Callable[[], object]) -> float:
    """Call `action`, and return its wall-clock time."""
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def run_command(*arguments: object) -> None:
    """Run `tst-search` with `arguments`. Raise `CalledProcessError` if it fails."""
    subprocess.run([*_PROGRAM, *map(str, arguments)], check=True, capture_output=True)


def wait_until_ui_listens(run_directory: Path) -> None:
    """Start `ui` for `run_directory`, and terminate it when it accepts a connection."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    devnull = subprocess.DEVNULL
    arguments = [*_PROGRAM, "ui", str(run_directory), "--port", str(port)]
    environment = os.environ | {"BROWSER": "true"}  # a program that opens nothing
    with subprocess.Popen(arguments, stdout=devnull, stderr=devnull, env=environment) as server:
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return server.terminate()
            time.sleep(0.1)
    raise RuntimeError("ui ended without listening")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as temp_directory:
        cli, api, text = (
            Path(temp_directory, "cli"),
            Path(temp_directory, "api"),
            Path(temp_directory, "lines.txt"),
        )
        os.environ["TST_SEARCH_CACHE"] = str(cli / "cache")
        first_seconds = measure_seconds(
            partial(run_command, "train", "default", "--data", data, "--out", cli / "0")
        )
        print("| command | command line | Python |\n| --- | --- | --- |")
        print(f"| first `train` | {first_seconds:.1f} | |")
        shutil.copytree(cli, api)
        corpus = tst_search.load_corpus(data)
        write_lines(text, lines := [*islice(cycle(corpus.train[0]), _LINE_COUNT)])
        for public_name in tst_search.__all__:
            getattr(tst_search, public_name)
        data_arguments, style = ("--data", data), corpus.styles[1]
        pairs: dict[str, tuple[tuple[object, ...], Callable[[], object]]] = {
            "data": ((data,), lambda: tst_search.describe_corpus(data)),
            "plan": (("default", *data_arguments), lambda: tst_search.plan("default", data=data)),
            "train": (
                ("default", *data_arguments, "--seed", 1, "--out", cli / "1"),
                lambda: tst_search.train("default", data=data, seed=1, out=api / "1"),
            ),
            "run": (
                ("default", *data_arguments, "--trials", 2, "--out", cli / "run"),
                lambda: tst_search.run("default", data=data, trials=2, out=api / "run"),
            ),
            "score": (
                (cli / "0/best/test", *data_arguments),
                lambda: tst_search.score(api / "0/best/test", data=data),
            ),
            "transfer": (
                (cli / "0", "--to", style, text),
                lambda: list(tst_search.transfer(api / "0", lines, to=style)),
            ),
            "report": ((cli / "run",), lambda: tst_search.report(api / "run")),
        }
        for command, (arguments, call) in pairs.items():
            os.environ["TST_SEARCH_CACHE"] = str(cli / "cache")
            cli_seconds = measure_seconds(partial(run_command, command, *arguments))
            os.environ["TST_SEARCH_CACHE"] = str(api / "cache")
            print(f"| `{command}` | {cli_seconds:.1f} | {measure_seconds(call):.1f} |", flush=True)
        print(f"| `ui` | {measure_seconds(partial(wait_until_ui_listens, cli / 'run')):.1f} | |")


if __name__ == "__main__":
    main()
