"""A style classifier on a pretrained encoder: logistic regression on its sentence embeddings."""

from collections.abc import Sequence
from functools import cached_property

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.corpus import Corpus, sample_evenly
from tst_search.device import DeviceConfig
from tst_search.evaluation.semantic_similarity import SemanticSimilarityScorer
from tst_search.hashing import compute_hash
from tst_search.storage.verified_cache import get_intact_file, is_safetensors

_VERSION = 1
_SAMPLE_SIZE = 2000  # training sentences, divided equally among the styles
_L2_PENALTY = 0.1  # on the summed loss
_SINGLE_THREAD = DeviceConfig(torch.device("cpu"), "fp32", threads=1)  # for determinism


class EmbeddingStyleClassifier:
    """Trained on first use, and cached by the digests of `encoder` and the training text."""

    def __init__(self, corpus: Corpus, encoder: SemanticSimilarityScorer) -> None:
        self._corpus, self._encoder = corpus, encoder

    def compute_logits(self, sentences: Sequence[str]) -> Tensor:
        """Return the (B, styles) logits of the normalized `sentences`."""
        return self._embed_with_bias(sentences) @ self._weights

    def _embed_with_bias(self, sentences: Sequence[str]) -> Tensor:
        return F.pad(self._encoder.embed_sentences(sentences), (0, 1), value=1.0)

    @cached_property
    def _weights(self) -> Tensor:
        key = compute_hash(_VERSION, self._encoder.digest, self._corpus.train_digest)
        path = get_intact_file(
            f"classifiers/probe-{key}.safetensors",
            lambda: save({"weights": self._train_weights()}),
            is_safetensors,
        )
        return load_file(path)["weights"]

    def _train_weights(self) -> Tensor:
        """Minimize the class-balanced loss, and return the (D + 1, styles) weights."""
        train = self._corpus.train
        samples = [sample_evenly(lines, _SAMPLE_SIZE // len(train)) for lines in train]
        inputs = self._embed_with_bias([line for lines in samples for line in lines])
        styles = torch.tensor([style for style, lines in enumerate(samples) for _ in lines])
        class_weights = len(styles) / len(train) / styles.bincount()
        weights = torch.zeros(inputs.shape[1], len(train), requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            loss = F.cross_entropy(inputs @ weights, styles, class_weights, reduction="sum")
            loss = loss + _L2_PENALTY * weights.square().sum()
            loss.backward()
            return loss

        with _SINGLE_THREAD.activate():
            optimizer.step(compute_loss)
        return weights.detach().contiguous()
