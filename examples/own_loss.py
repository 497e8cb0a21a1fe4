"""Search the weight of a custom loss, and its position in the loss order.

python examples/own_loss.py [CORPUS]
"""

import sys

import tst_search


def compute_mean_embedding(sentences, embeddings):
    """Return the (B, D) mean of the `embeddings` of each sentence's tokens."""
    mask = sentences.mask[..., None]
    return (sentences.embed(embeddings) * mask).sum(1) / mask.sum(1).clamp_min(1)


def anchor(step):
    """Return the squared distance between the mean embeddings of the source and its transfer."""
    embeddings = step.generator.words.detach()
    source = compute_mean_embedding(step.batch.sentences, embeddings)
    transfer = compute_mean_embedding(step.transfer, embeddings)
    return (source - transfer).square().sum(-1).mean()


space = {
    "extra_losses": "__main__:anchor",
    "loss_order": ["rec-class-anchor-bt", "rec-anchor-class-bt", "together"],
    "anchor_weight": {"low": 0.1, "high": 10, "log": True},
    "epochs": 4,
    "learning_rate": 8e-3,
    "language_model": "distilbert/distilgpt2",
}
data = sys.argv[1] if len(sys.argv) > 1 else "demo"
results = tst_search.run(space, data=data, out="runs/own-loss", trials=3)
print(results.to_dataframe()[["loss_order", "anchor_weight", results.objective]])
