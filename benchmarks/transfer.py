"""Measure the `transfer` command: latency to the first line, throughput, and memory.

python -m benchmarks.transfer DIR --data D [--lines 1000000] [--no-rerank]

The input is the first style's training sentences, with natural case and punctuation. Each pass over
them has new numbers and random names, so that no cache can bypass the model.
"""

import argparse
import json
import os
import random
import re
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import psutil

from tst_search.corpus import load_corpus


def generate_raw_lines(sentences: list[str]) -> Iterator[str]:
    """Yield `sentences` endlessly, detokenized, with random numbers and names."""
    rng = random.Random(0)
    for sentence in cycle(sentences):
        line = re.sub(r" (?=n't|'[a-z]|[.,!?;:)%])|(?<=[($]) ", "", sentence)
        line = re.sub(r"\bi\b", "I", line).replace("_num_", str(rng.randrange(1000)))
        if rng.random() < 0.2:
            name = "".join(rng.choices(string.ascii_lowercase, k=7)).title()
            line = f"{name} says {line}"
        yield f"{line[0].upper()}{line[1:]}\n"


def measure_command(command: list[str], line_count: int) -> dict[str, object]:
    """Run `command`, which must print `line_count` lines, and return its measurements."""
    start_time = time.perf_counter()
    samples: list[tuple[float, int]] = []  # (time, line count) after each read
    memory: dict[str, int] = {}
    fractions, output_count = [0.1, 0.5, 0.9], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        while block := os.read(child.stdout.fileno(), 1 << 20):
            output_count += block.count(b"\n")
            samples.append((time.perf_counter(), output_count))
            if fractions and fractions[0] * line_count <= output_count < line_count:
                memory[f"{fractions.pop(0):.0%}"] = measure_memory_mb(psutil.Process(child.pid))
    if child.returncode or output_count != line_count:
        sys.exit(
            f"transfer wrote {output_count:,} of {line_count:,} lines; status {child.returncode}."
        )
    (first, first_count), (last, _) = samples[0], samples[-1]
    return {
        "first_line_seconds": round(first - start_time, 2),
        "lines_a_second": round((line_count - first_count) / (last - first)),
        "megabytes_at": memory,
    }


def measure_memory_mb(process: psutil.Process) -> int:
    """Return the proportional set size of `process` and its workers, in MB."""
    return round(sum(p.memory_full_info().pss for p in [process, *process.children()]) / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--data", required=True)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--no-rerank", action="store_true")
    arguments = parser.parse_args()
    corpus = load_corpus(arguments.data)
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "input.txt")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(islice(generate_raw_lines(corpus.train[0]), arguments.lines))
        command = [sys.executable, "-m", "tst_search", "transfer", arguments.directory, str(path)]
        command += ["--to", corpus.styles[1], "--no-rerank" if arguments.no_rerank else "--rerank"]
        print(json.dumps(measure_command(command, arguments.lines)))


if __name__ == "__main__":
    main()
