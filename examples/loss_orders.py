"""Search every loss order on a corpus, and print the results as a DataFrame.

python examples/loss_orders.py [CORPUS]
"""

import sys
from itertools import permutations

import tst_search

orders = ["-".join(order) for order in permutations(["rec", "bt", "class"])]
space = {
    "loss_order": [*orders, "together"],
    "decoding": "greedy",  # reranking would mask the effect of the loss order
    "epochs": 4,
    "learning_rate": 8e-3,
    "epoch_metric": "g2",
    "language_model": "distilbert/distilgpt2",
    "pruner": "none",
    "seeds": 1,  # with 3, the best configurations are rerun for confidence intervals
}
data = sys.argv[1] if len(sys.argv) > 1 else "demo"
results = tst_search.run(space, data=data, out="runs/loss-orders")

trials = results.to_dataframe().sort_values(results.objective, ascending=False)
print(trials[["loss_order", "state", "sta", "self_bleu", "ppl", results.objective]])
