"""Train every configuration of a space to the end on two seeds, and record each epoch.

python -m benchmarks.record benchmarks/grids/yelp-editor.yaml --data DIRECTORY

The rows go to a CSV file beside the space, and the same command resumes after a stop. Costs are
the process's CPU seconds, so they do not count time spent waiting for a core.
"""

import argparse
import csv
import multiprocessing
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

from tst_search.corpus import load_corpus
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.modeling.generator import rewrite_split
from tst_search.space import load_space
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.trainer import Trainer

SEEDS = (0, 1)
METRICS = ("sta", "self_bleu", "bleu_h4", "ppl")
COLUMNS = ("name", "seed", "epoch", "training", "scoring", *METRICS, "eligible")


@cache
def get_context(space_path: Path, data: str) -> TrainingContext:
    """Return this process's training context, with its evaluator warmed up."""
    evaluator_config = load_space(space_path).options.evaluator_config
    context = TrainingContext(load_corpus(data), evaluator_config, DeviceConfig.detect(gpu=False))
    context.evaluator.score(
        [d.sentences for d in context.corpus.get_directions("search")], "search"
    )
    return context


def record_curve(
    space_path: Path, data: str, task: tuple[dict[str, Any], int]
) -> list[list[object]]:
    """Train the (settings, seed) in `task`, and return one CSV row for each epoch."""
    config, seed, context = Config.from_dict(task[0]), task[1], get_context(space_path, data)
    trainer = Trainer(config, seed, context)
    rows: list[list[object]] = []
    for epoch in range(1, config.trainer.epochs + 1):
        start_time = time.process_time()
        trainer.train(config.trainer.steps_per_epoch)
        training_end_time = time.process_time()
        outputs = rewrite_split(trainer.generator, context.corpus, "search", context.device_config)
        scores = context.evaluator.score(outputs, "search")
        values = [training_end_time - start_time, time.process_time() - training_end_time]
        values += [scores.metrics().get(key, 0.0) for key in METRICS]
        rounded = [f"{value:.5g}" for value in values]
        rows.append([config.name, seed, epoch, *rounded, int(scores.eligible)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path)
    parser.add_argument("--data", default="demo")
    parser.add_argument("--processes", type=int, default=count_usable_cores())
    arguments = parser.parse_args()
    space, path = load_space(arguments.space), arguments.space.with_suffix(".csv")
    configs = [space.get_config(point) for point in space.iter_points()]
    with path.open("a+", newline="") as file:
        file.seek(0)
        recorded_keys = {(row["name"], int(row["seed"])) for row in csv.DictReader(file)}
        writer = csv.writer(file, lineterminator="\n")
        if not path.stat().st_size:
            writer.writerow(COLUMNS)
        tasks = [
            (c.to_dict(), seed)
            for seed in SEEDS
            for c in configs
            if (c.name, seed) not in recorded_keys
        ]
        with multiprocessing.get_context("spawn").Pool(arguments.processes) as pool:
            for rows in pool.imap(partial(record_curve, arguments.space, arguments.data), tasks):
                writer.writerows(rows)
                file.flush()


if __name__ == "__main__":
    main()
