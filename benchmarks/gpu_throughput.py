"""Measure Style Transformer trials an hour on a GPU: one eager trial at a time, and the default.

python -m benchmarks.gpu_throughput --data DIRECTORY [--trials 4] [--steps 150]

Each trial has the paper's size and its own learning rate, so no two share a prefix. It downloads
nothing. A first, untimed search trains the judge and builds the n-gram model.
"""

import argparse
import json
import os
import tempfile
import time
from typing import Any
from unittest.mock import patch

import torch

import tst_search


def time_search(data: str, trial_count: int, step_count: int, **overrides: Any) -> float:
    """Return the seconds of a search whose trials train two epochs of `step_count` steps."""
    overrides |= {"loss_order": "together", "discriminator": "multiclass", "sampler": "grid"}
    overrides |= {"learning_rate": [1e-4 * (1 + index / 10) for index in range(trial_count)]}
    overrides |= {"epochs": 2, "steps_per_epoch": step_count}
    overrides |= {"language_model": "ngram", "meaning_model": None}
    with tempfile.TemporaryDirectory() as output_directory:
        started = time.perf_counter()
        results = tst_search.run(
            "style-transformer", data=data, out=output_directory, overrides=overrides
        )
        seconds = time.perf_counter() - started
    if errors := [record.reason for record in results.trials if record.state == "failed"]:
        raise RuntimeError(f"Trials failed: {errors}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--steps", type=int, default=150, help="in each of two epochs")
    arguments = parser.parse_args()
    search = arguments.data, arguments.trials, arguments.steps
    time_search(arguments.data, 1, 1)
    seconds = {"default": time_search(*search)}
    with patch.dict(os.environ, TST_SEARCH_CUDA_GRAPHS="0"):
        seconds["one eager trial at a time"] = time_search(*search, gpus=1)
    rates = {name: round(3600 * arguments.trials / value, 1) for name, value in seconds.items()}
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "trials_per_hour": rates}))


if __name__ == "__main__":
    main()
