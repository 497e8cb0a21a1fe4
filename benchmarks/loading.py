"""Measure the time and peak memory of loading synthetic corpora of increasing size.

python -m benchmarks.loading [--sentences 170000 1700000] [--layouts folder labelled pairs]
"""

import argparse
import csv
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tst_search.corpus import load_corpus
from tst_search.corpus.readers.lines import write_lines

LAYOUTS = ("folder", "labelled", "pairs")
_VOCABULARY_SIZE, _SENTENCE_LENGTH = (
    30_000,
    9,
)  # Zipf-distributed, in sentences about as long as Yelp's


def write_synthetic_corpus(layout: str, sentence_count: int, directory: Path) -> None:
    """Write `sentence_count` sentences in two styles to `directory` in `layout`, without splits."""
    import numpy as np

    words = np.array([f"w{n}" for n in range(_VOCABULARY_SIZE)], dtype=object)
    weights = 1 / np.arange(1, _VOCABULARY_SIZE + 1)
    sampled_words = np.random.default_rng(0).choice(
        words, (sentence_count, _SENTENCE_LENGTH), p=weights / weights.sum()
    )
    lines = [f"{' '.join(row)}." for row in sampled_words.tolist()]
    styles = {"formal": lines[::2], "informal": lines[1::2]}
    if layout == "folder":
        for style, style_lines in styles.items():
            write_lines(directory / f"{style}.txt", style_lines)
    elif layout == "labelled":
        with (directory / "corpus.csv").open("w", newline="") as file:
            rows = ((line, style) for style, style_lines in styles.items() for line in style_lines)
            csv.writer(file).writerows([("text", "style"), *rows])
    else:
        pairs = ({"informal": line, "formal": f"Indeed, {line}"} for line in lines[::2])
        write_lines(directory / "corpus.jsonl", map(json.dumps, pairs))


def measure_loading(directory: Path) -> tuple[float, float]:
    """Load `directory`, and return the seconds taken and the growth of peak memory in MB."""
    initial_peak, start_time = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        time.perf_counter(),
    )
    load_corpus(directory)
    seconds = time.perf_counter() - start_time
    peak_growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak
    return seconds, peak_growth * (1 if sys.platform == "darwin" else 1024) / 1e6


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)` from a new process, which resets peak memory and caches."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, nargs="+", default=[170_000, 1_700_000])
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    arguments = parser.parse_args()
    print("| layout | sentences | files, MB | seconds | memory, MB |\n" + "| --- " * 5 + "|")
    for layout in arguments.layouts:
        for sentence_count in arguments.sentences:
            with tempfile.TemporaryDirectory() as temp_directory:
                run_in_subprocess(
                    write_synthetic_corpus,
                    layout,
                    sentence_count,
                    directory := Path(temp_directory),
                )
                size_mb = sum(path.stat().st_size for path in directory.iterdir()) / 1e6
                seconds, memory_mb = run_in_subprocess(measure_loading, directory)
            print(
                f"| {layout} | {sentence_count:,} | {size_mb:.0f} | {seconds:.1f} | "
                f"{memory_mb:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
