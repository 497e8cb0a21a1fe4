"""Time the report of a large search. Nothing is trained: the learning curves are recorded.

python -m benchmarks.report [--trials 2000] [--out DIR]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.recorded import RecordedGrid
from tst_search import load_corpus
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.results.holdout_predictions import save_holdout_predictions
from tst_search.results.records import ScheduledTrial
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.atomic_io import encode_json
from tst_search.storage.backends import open_storage


def write_simulated_search(path: Path, trial_count: int) -> None:
    """Write `trial_count` trials to `path`: recorded curves with random settings, a third pruned.

    The demo corpus's references serve as the winner's rewrites.
    """
    grid = RecordedGrid(Path(__file__).parent / "grids" / "yelp-editor.yaml", "gm4_h4")
    corpus, device_config = load_corpus("demo"), DeviceConfig.detect(threads=count_usable_cores())
    evaluator = Evaluator(corpus, EvaluatorConfig("distilbert/distilgpt2"), device_config)
    run_directory, storage, rng = RunDirectory(path), open_storage(path), random.Random(0)
    with run_directory.lock():
        run_directory.open(
            name="report", objective=grid.objective, signature=evaluator.signature, basis={}
        )
        for trial_id in range(trial_count):
            name = rng.choice(list(grid.configs))
            sampled = {key: rng.uniform(0.1, 1) for key in ("bt_weight", "class_weight")}
            config, result = (
                grid.configs[name].to_dict() | sampled,
                grid.results[name, trial_id % 2],
            )
            if trial_id % 3 == 2:
                pruned_fields = {"epochs": result.epochs[:13], "best_epoch": 13, "scores": None}
                result = replace(result, pruned="behind the best trial", **pruned_fields)  # type: ignore[arg-type]
            trial = ScheduledTrial(
                trial=trial_id, name=name, seed=0, config=config, point={}, started=0
            )
            run_directory.add_record(trial.to_record(result, elapsed=trial_id))
    best = run_directory.read().leaders[0].trial
    storage.write("best/model.json", encode_json({"format": 1, "trial": best}))
    outputs = [[row[0] for row in d.references] for d in corpus.get_directions("holdout")]
    save_holdout_predictions(storage, evaluator, grid.objective, outputs, trial=best)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--out", type=Path, help="The output directory. Default: a temporary one.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        path = arguments.out or Path(temp_directory)
        if not RunDirectory(path).has_search:
            write_simulated_search(path, arguments.trials)
        start_time = time.perf_counter()
        call = "import sys; from tst_search import report; report(sys.argv[1])"
        subprocess.run([sys.executable, "-c", call, path], check=True)
        seconds, size = time.perf_counter() - start_time, (path / "report.html").stat().st_size
        count = len(RunDirectory(path).read().trials)
    print(f"{count:,} trials: {seconds:.1f} s in a new process, for a page of {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
