"""Systems' outputs on the holdout split, with 95% intervals over sentences, as a Markdown table.

python -m benchmarks.published PREFIX... --data DIRECTORY

A search's winner has the prefix DIR/best/test. The last column pairs each system with the first.
"""

import argparse

from tst_search.corpus import load_corpus
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.evaluation.auxiliary_metrics import AuxiliaryEvaluator
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.output_files import read_outputs
from tst_search.evaluation.scores import format_delta, format_interval, format_metric
from tst_search.evaluation.semantic_similarity import MINILM
from tst_search.reporting.bootstrap import BootstrapDistribution

KEYS = ("gm4_h4", "sta", "bleu_h4", "ppl", "sta_second", "meaning", "joint")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="+")
    parser.add_argument("--data", required=True)
    arguments = parser.parse_args()
    corpus = load_corpus(arguments.data)
    device_config = DeviceConfig.detect(threads=count_usable_cores())
    evaluator = Evaluator(corpus, EvaluatorConfig(), device_config)
    auxiliary_evaluator = AuxiliaryEvaluator(
        evaluator, MINILM, evaluator.make_acceptability_scorer(MINILM)
    )
    header = ["system", *KEYS, "eligible", f"{KEYS[0]} minus the first's"]
    print(f"| {' | '.join(header)} |\n" + "| --- " * len(header) + "|")
    first = None
    for prefix in arguments.prefixes:
        outputs = read_outputs(corpus, prefix, "holdout")
        rewrites = auxiliary_evaluator.score_sentences(outputs, "holdout")
        scores = auxiliary_evaluator.extend_scores(evaluator.score(outputs, "holdout"), rewrites)
        distribution = BootstrapDistribution(rewrites, scores)
        first = first or distribution
        cells = [
            f"{format_metric(key, distribution.observed[key])} "
            f"({format_interval(key, distribution.compute_interval(key))})"
            for key in KEYS
        ]
        difference = distribution.compute_difference(first, KEYS[0])
        assert difference, "the corpus needs references"
        interval = format_interval(KEYS[0], difference.interval)
        paired = f"{format_delta(KEYS[0], difference.value)} ({interval})"
        print(f"| {' | '.join([prefix, *cells, str(scores.eligible), paired])} |", flush=True)


if __name__ == "__main__":
    main()
