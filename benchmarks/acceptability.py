"""Fit `acceptable` to people's ratings, and measure its agreement with them and its cost.

python -m benchmarks.acceptability DATA                       # fit and cross-validate
python -m benchmarks.acceptability CORPUS --outputs PREFIX    # against the first reference

DATA holds yelp/, and Li et al. 2018's ratings of the search split as yelp-ratings.tsv.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import spearmanr

from tst_search.corpus import load_corpus
from tst_search.corpus.normalizer import normalize
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.evaluation.acceptability import Regression, is_candidate
from tst_search.evaluation.acceptability_features import Features
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.output_files import read_outputs
from tst_search.evaluation.semantic_similarity import MINILM

Mask = NDArray[np.bool_]

FOLD_COUNT, REPEAT_COUNT = 5, 20
FLUENCY_FEATURES = ("nll_change", "relative_nll")


class Ratings:
    """The rated rewrites in `directory`. A success has all three ratings at 4 or 5."""

    def __init__(self, directory: Path) -> None:
        with (directory / "yelp-ratings.tsv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        self.sources = [normalize(row["source"]) for row in rows]
        self.rewrites = [normalize(row["rewrite"]) for row in rows]
        self.targets = [1 - int(row["style"]) for row in rows]
        self.systems = np.array([row["system"] for row in rows])
        self.successes = np.array(
            [min(int(r[k]) for k in ("grammaticality", "sentiment", "topic")) >= 4 for r in rows]
        )

    def compute_rates(self, verdicts: Mask) -> dict[str, float]:
        """Return the fraction of each system's rewrites that `verdicts` accept."""
        return {name: verdicts[self.systems == name].mean() for name in sorted(set(self.systems))}

    def compute_kappa(self, verdicts: Mask) -> float:
        """Return Cohen's kappa between `verdicts` and the raters."""
        p, q = verdicts.mean(), self.successes.mean()
        chance = p * q + (1 - p) * (1 - q)
        return float(((verdicts == self.successes).mean() - chance) / (1 - chance))

    def compute_spearman(self, verdicts: Mask) -> float:
        """Return the rank correlation of the systems' rates under `verdicts` and the raters."""
        rates = [[*self.compute_rates(v).values()] for v in (verdicts, self.successes)]
        return float(spearmanr(*rates).statistic)


def fit_regression(
    features: list[Features], names: list[str], successes: Mask, candidates: Mask
) -> Regression:
    """Fit on the `candidates`. The threshold accepts as many rewrites as the raters did."""
    inputs = np.array([[row[name] for name in names] for row in features])[candidates]
    means, scales, labels = inputs.mean(0), inputs.std(0), successes[candidates]
    design = np.column_stack([(inputs - means) / scales, np.ones(len(inputs))])

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = design @ weights
        loss = (np.logaddexp(0, logits) - labels * logits).sum() + weights @ weights / 2
        return loss, design.T @ (expit(logits) - labels) + weights

    solution = minimize(compute_loss, np.zeros(design.shape[1]), jac=True).x
    weights = solution[:-1] / scales
    return Regression(
        weights={name: round(float(w), 3) for name, w in zip(names, weights, strict=True)},
        intercept=round(float(solution[-1] - weights @ means), 3),
        threshold=round(float(np.sort(expit(design @ solution))[-successes.sum()]), 3),
    )


def cross_validate(
    ratings: Ratings, features: list[Features], names: list[str], candidates: Mask, seed: int
) -> Mask:
    """Return each rewrite's verdict under a regression that saw no rewrite of its source."""
    _, source_indices = np.unique(ratings.sources, return_inverse=True)
    permutation = np.random.default_rng(seed).permutation(source_indices.max() + 1)
    folds, verdicts = permutation[source_indices] % FOLD_COUNT, np.zeros(len(features), bool)
    for fold in range(FOLD_COUNT):
        train = np.flatnonzero(folds != fold)
        model = fit_regression(
            [features[i] for i in train], names, ratings.successes[train], candidates[train]
        )
        for i in np.flatnonzero((folds == fold) & candidates):
            verdicts[i] = model.compute_probability(features[i]) >= model.threshold
    return verdicts


def create_evaluator(data: Path) -> Evaluator:
    device_config = DeviceConfig.detect(threads=count_usable_cores())
    return Evaluator(load_corpus(data), EvaluatorConfig(), device_config)


def print_agreement(directory: Path) -> None:
    ratings = Ratings(directory)
    scorer = create_evaluator(directory / "yelp").make_acceptability_scorer(MINILM)
    shipped = scorer.score_rewrites(ratings.sources, ratings.rewrites, ratings.targets)
    features = [verdict.features for verdict in shipped]
    candidates = np.array(
        [*map(is_candidate, ratings.sources, ratings.rewrites, features, strict=True)]
    )
    shipped_kappa = ratings.compute_kappa(np.array([verdict.acceptable for verdict in shipped]))
    print(f"The shipped regression, on its training set: kappa {shipped_kappa:.3f}")
    for names in ([*features[0]], [name for name in features[0] if name not in FLUENCY_FEATURES]):
        print(f"\n{fit_regression(features, names, ratings.successes, candidates)}")
        runs = [
            cross_validate(ratings, features, names, candidates, s) for s in range(REPEAT_COUNT)
        ]
        statistics: dict[str, list[float]] = {
            "kappa": [*map(ratings.compute_kappa, runs)],
            "Spearman": [*map(ratings.compute_spearman, runs)],
            "precision": [ratings.successes[verdicts].mean() for verdicts in runs],
        }
        for label, values in statistics.items():
            print(f"{label} {np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")
        for system, rate in ratings.compute_rates(ratings.successes).items():
            joint = np.mean([ratings.compute_rates(verdicts)[system] for verdicts in runs])
            print(f"{system}: raters {rate:.1%}, joint {joint:.1%}")


def print_pass_rates(data: Path, prefix: str) -> None:
    """Compare the outputs at `prefix` with the first reference, on the holdout split."""
    evaluator = create_evaluator(data)
    directions = evaluator.corpus.get_directions("holdout")
    sources = [line for d in directions for line in d.sentences]
    targets = [d.target for d in directions for _ in d.sentences]
    systems = {
        prefix: [line for d in read_outputs(evaluator.corpus, prefix, "holdout") for line in d],
        "reference": [row[0] for d in directions for row in d.references],
    }
    for name, rewrites in systems.items():
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        scorer = evaluator.make_acceptability_scorer(MINILM)
        joint = np.mean([v.acceptable for v in scorer.score_rewrites(sources, rewrites, targets)])
        seconds, cpu_seconds = time.monotonic() - start_time, time.process_time() - start_cpu_time
        print(f"{name}: joint {joint:.1%}, in {seconds:.0f} s ({cpu_seconds:.0f} s of CPU time)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--outputs", metavar="PREFIX")
    arguments = parser.parse_args()
    if arguments.outputs:
        print_pass_rates(arguments.data, arguments.outputs)
    else:
        print_agreement(arguments.data)


if __name__ == "__main__":
    main()
