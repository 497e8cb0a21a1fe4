"""Time a `tst-search run` from cold caches, and measure the memory of all its processes.

python benchmarks/search.py yelp-cpu --data DIRECTORY --out runs/yelp

`overhead` is the fraction of CPU time spent on neither the trials' epochs nor the winner's
holdout: `busy` counts only what the search's processes used, and `with_idle` the whole wall clock.
`--classifiers` names the cache of an earlier search, so that training the style classifier and the
frozen critics is not measured.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from joblib import cpu_count

DIMENSIONS = ("loss_order", "period", "classifiers", "discriminator")


def sample_processes(root: psutil.Process, cpu_seconds: dict[int, float]) -> int:
    """Update `cpu_seconds` for the process tree of `root`, and return its total RSS in bytes."""
    total_bytes = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error), process.oneshot():
                total_bytes += process.memory_info().rss
                cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
    return total_bytes


@contextmanager
def create_cold_cache(classifiers: Path | None) -> Iterator[str]:
    """Yield an empty cache directory, with only the trained classifiers of cache `classifiers`."""
    with tempfile.TemporaryDirectory() as cache:
        if classifiers:
            shutil.copytree(classifiers / "classifiers", Path(cache, "classifiers"))
        yield cache


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--classifiers", type=Path, metavar="CACHE")
    known_arguments, arguments = parser.parse_known_args()
    if known_arguments.out.exists():
        parser.error(
            f"{known_arguments.out} exists, and a search that resumes would skip its ended trials"
        )

    command = [
        sys.executable,
        "-m",
        "tst_search",
        "run",
        *arguments,
        "--out",
        str(known_arguments.out),
    ]
    with create_cold_cache(known_arguments.classifiers) as cache:
        start_time, peak_bytes, cpu_seconds_by_pid, driver_cpu_seconds = (
            time.monotonic(),
            0,
            dict[int, float](),
            {},
        )
        process = psutil.Popen(command, env=os.environ | {"TST_SEARCH_CACHE": cache})
        while process.poll() is None:
            peak_bytes = max(peak_bytes, sample_processes(process, cpu_seconds_by_pid))
            driver_cpu_seconds[time.time()] = cpu_seconds_by_pid.get(process.pid, 0.0)
            time.sleep(0.5)
        seconds = time.monotonic() - start_time
    if process.returncode:
        sys.exit(process.returncode)

    results = json.loads((known_arguments.out / "results.json").read_text())
    trials = results["trials"]
    records = [json.loads(path.read_text()) for path in known_arguments.out.glob("trials/*.json")]
    epochs = [e for record in records for e in record["outcome"]["epochs"]]
    useful_seconds = sum(epoch["cpu_seconds"] for epoch in epochs)
    # The holdout is scored after the last trial's record, and before evidence.json.
    holdout_start_time = max(
        path.stat().st_mtime for path in known_arguments.out.glob("trials/*.json")
    )
    holdout_end_time = (known_arguments.out / "evidence.json").stat().st_mtime
    holdout = [
        cpu
        for timestamp, cpu in driver_cpu_seconds.items()
        if holdout_start_time <= timestamp <= holdout_end_time
    ] or [0.0]
    useful_seconds += holdout[-1] - holdout[0]
    measurements = {
        "seconds": round(seconds),
        "peak_gb": round(peak_bytes / 1e9, 2),
        "overhead": {
            "busy": round(1 - useful_seconds / sum(cpu_seconds_by_pid.values()), 3),
            "with_idle": round(1 - useful_seconds / seconds / cpu_count(), 3),
        },
        "cpu_seconds": {
            "useful": round(useful_seconds),
            "by_process": sorted(map(round, cpu_seconds_by_pid.values())),
        },
        "hardware": trials[0]["hardware"],
        "trials": Counter(trial["state"] for trial in trials),
        "values_tried": {
            key: len({t["config"][key] for t in trials} - {None}) for key in DIMENSIONS
        },
        "epochs": {key: sum(t[f"epochs_{key}"] for t in trials) for key in ("trained", "reused")},
        "sequencing": results["sequencing"],
        "holdout": results["best"]["holdout"],
    }
    print(json.dumps(measurements, indent=1))


if __name__ == "__main__":
    main()
