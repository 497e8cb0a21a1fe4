"""The value and the limit of each eligibility check, in percent, as a Markdown table.

python -m benchmarks.eligibility PREFIX... --data DIRECTORY [--split SPLIT] [--language-model NAME]

A surface check's cell is that of the direction that is closest to its limit.
"""

import argparse
import time
from pathlib import Path

from tst_search.corpus import load_corpus
from tst_search.corpus.corpus import SPLITS
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.eligibility import Eligibility
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.output_files import read_outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", choices=list(SPLITS), default="holdout")
    parser.add_argument("--language-model", default="auto")
    arguments = parser.parse_args()
    corpus = load_corpus(arguments.data)
    device_config = DeviceConfig.detect(threads=count_usable_cores())
    evaluator = Evaluator(corpus, EvaluatorConfig(arguments.language_model), device_config)
    rule = Eligibility(corpus, corpus.get_directions(arguments.split))
    surface_checks = rule.surface_checks
    for index, prefix in enumerate(arguments.prefixes):
        outputs = read_outputs(corpus, prefix, arguments.split)
        start_time = time.process_time()
        by_direction = [[*surface_checks.measure_direction(*pair)] for pair in enumerate(outputs)]
        seconds = time.process_time() - start_time
        measurements = [
            max(column, key=lambda m: m.value / m.limit)
            for column in zip(*by_direction, strict=True)
        ]
        measurements.extend(
            rule.padding_gain_test.measure_outputs(outputs, evaluator.scoring_models)
        )
        if index == 0:
            header = ["system", *(m.name for m in measurements), "eligible", "surface CPU seconds"]
            print(f"| {' | '.join(header)} |\n" + "| --- " * len(header) + "|")
        cells = [f"{100 * m.value:.1f} / {100 * m.limit:.1f}" for m in measurements]
        is_eligible = not any(m.describe_failure() for m in measurements)
        row = [Path(prefix).name, *cells, str(is_eligible), f"{seconds:.2f}"]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
