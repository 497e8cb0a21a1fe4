"""Sentence scoring on prefix trees, which need no padding and compute a shared prefix once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tst_search.heartbeat import record_progress

_VOCABULARY_CHUNK_SIZE = 1024  # a chunk's logits stay in the CPU cache

# A tree's (N,) node tokens and (N, N) boolean attention mask -> (N, D) hidden states.
TreeEncoder = Callable[[Tensor, Tensor], Tensor]


@dataclass
class _PrefixTree:
    nodes: dict[tuple[int, int], int] = field(default_factory=dict)  # (parent, token) -> index
    paths: dict[int, list[int]] = field(default_factory=dict)  # row -> its input nodes

    def build_attention_mask(self) -> Tensor:
        """Return the (N, N) mask in which each node attends to itself and its ancestors."""
        mask = torch.eye(len(self.nodes), dtype=torch.bool)
        for (parent, _), node in self.nodes.items():
            if parent >= 0:
                mask[node] |= mask[parent]
        return mask


def compute_tree_nll(
    rows: Sequence[list[int]], encode_tree: TreeEncoder, output_embeddings: Tensor, max_nodes: int
) -> list[float]:
    """Return each row's negative log-likelihood, summed over all tokens after the first.

    Args:
        rows: Lists of token ids.
        encode_tree: Runs the language model on one tree.
        output_embeddings: The (V, D) output layer.
        max_nodes: The node limit of a tree. A longer row gets a tree to itself.
    """
    totals = [0.0] * len(rows)
    for tree in _build_trees(rows, max_nodes):
        tokens = torch.tensor([token for _, token in tree.nodes])
        hidden_states = encode_tree(tokens, tree.build_attention_mask())
        chunk_normalizers = [
            (hidden_states @ chunk.T).logsumexp(-1)
            for chunk in output_embeddings.split(_VOCABULARY_CHUNK_SIZE)
        ]
        log_normalizers = torch.stack(chunk_normalizers).logsumexp(0)
        for i, path in tree.paths.items():
            logits = (hidden_states[path] * output_embeddings[rows[i][1:]]).sum(-1)
            totals[i] = (log_normalizers[path] - logits).sum().item()
        record_progress()
    return totals


def _build_trees(rows: Sequence[list[int]], max_nodes: int) -> Iterator[_PrefixTree]:
    tree = _PrefixTree()
    for i in sorted(range(len(rows)), key=rows.__getitem__):
        if tree.nodes and len(tree.nodes) + len(rows[i]) > max_nodes:
            yield tree
            tree = _PrefixTree()
        node, path = -1, tree.paths.setdefault(i, [])
        for token in rows[i][:-1]:
            node = tree.nodes.setdefault((node, token), len(tree.nodes))
            path.append(node)
    if tree.nodes:
        yield tree
