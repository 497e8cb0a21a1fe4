"""Use a custom metric as the objective of a search.

python examples/own_metric.py [CORPUS]
"""

import sys

import tst_search


def compute_penalized_accuracy(outputs):
    """Return style accuracy minus 5 times the mean number of new words per sentence."""
    pairs = zip(outputs.sources, outputs.rewrites, strict=True)
    new_word_count = sum(
        len(set(rewrite.split()) - set(source.split())) for source, rewrite in pairs
    )
    return outputs.scores.sta - 5 * new_word_count / len(outputs.sources)


space = {
    "objective": "__main__:compute_penalized_accuracy",
    "edit_cost": {"low": 1, "high": 8},
    "epochs": 3,
    "learning_rate": 8e-3,
    "language_model": "distilbert/distilgpt2",
}
data = sys.argv[1] if len(sys.argv) > 1 else "demo"
results = tst_search.run(space, data=data, out="runs/own-metric", trials=2)
print(results.to_dataframe()[["edit_cost", "sta", results.objective]])
print("On the holdout split:", results.holdout.metrics()[results.objective])
