"""Compare `score` with an independent implementation on published Yelp outputs.

python benchmarks/agreement.py DATA

DATA holds yelp/, yelp-systems/, yelp-padded/ and that implementation's yelp-scores.tsv.
"""

import csv
import sys
from pathlib import Path

from tst_search.corpus import load_corpus
from tst_search.corpus.corpus import Split
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.output_files import read_outputs

ABSOLUTE = ("sta", "self_bleu", "bleu_h", "bleu_h4")


def main(data: Path) -> None:
    corpus = load_corpus(data / "yelp")
    evaluator = Evaluator(
        corpus, EvaluatorConfig(), DeviceConfig.detect(threads=count_usable_cores())
    )
    prefixes = {path.stem: path.with_suffix("") for path in data.glob("yelp-*/*.0")}
    prefixes["copy"] = data / "yelp" / "test"
    print("system", "split", *ABSOLUTE, "ppl", "gm4_h4", "eligible", sep="\t")
    with (data / "yelp-scores.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            split: Split = "holdout" if row["split"] == "holdout" else "all"
            outputs = read_outputs(corpus, prefixes[row["system"]], split)
            scores = evaluator.score(outputs, split)
            metrics = scores.metrics()
            cells = [
                f"{metrics[key]:.1f} ({metrics[key] - float(row[key]):+.2f})" for key in ABSOLUTE
            ]
            cells.append(f"{metrics['ppl']:.0f} ({metrics['ppl'] / float(row['ppl']) - 1:+.1%})")
            print(
                row["system"], split, *cells, f"{metrics['gm4_h4']:.3f}", scores.eligible, sep="\t"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
