"""The auxiliary style classifier: logistic regression on hashed character n-grams.

It shares no vocabulary, architecture or weights with the judge, the critics or any reranker.
"""

import random
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.corpus import Corpus
from tst_search.device import DeviceConfig
from tst_search.hashing import compute_hash
from tst_search.storage.verified_cache import get_intact_file, is_safetensors

_VERSION = 1
_MIN_ORDER, _MAX_ORDER = 3, 8  # bytes in an n-gram, which may span words
_BUCKET_COUNT = 262_139  # a prime
_BATCH_SIZE, _EPOCHS, _MIN_STEPS, _MAX_STEPS = 256, 3, 30, 400
_SINGLE_THREAD = DeviceConfig(torch.device("cpu"), "fp32", threads=1)  # for determinism


class CharNgramStyleClassifier:
    """Trained on first use, and cached by the digest of the training text."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus

    def predict_styles(self, sentences: Sequence[str]) -> list[int | None]:
        """Return the style index of each of the normalized `sentences`, or None if it is empty."""
        predictions = self.compute_logits(sentences).argmax(-1).tolist()
        return [style if line else None for style, line in zip(predictions, sentences, strict=True)]

    def compute_logits(self, sentences: Sequence[str]) -> Tensor:
        """Return the (B, styles) logits of the normalized `sentences`."""
        return _compute_logits(self._weights, sentences)

    @cached_property
    def _weights(self) -> Tensor:
        name = f"classifiers/second-{compute_hash(_VERSION, self._corpus.train_digest)}.safetensors"
        path = get_intact_file(
            name, lambda: save({"weights": self._train_weights()}), is_safetensors
        )
        return load_file(path)["weights"]

    def _train_weights(self) -> Tensor:
        """Train on class-balanced batches, and return the (buckets, styles) weights."""
        train, rng = self._corpus.train, random.Random("second judge")
        styles = torch.arange(_BATCH_SIZE) % len(train)
        weights = torch.zeros(_BUCKET_COUNT, len(train), requires_grad=True)
        optimizer = torch.optim.Adagrad([weights], lr=1, initial_accumulator_value=1e-8, eps=0)
        step_count = _EPOCHS * sum(map(len, train)) // _BATCH_SIZE
        with _SINGLE_THREAD.activate(), torch.enable_grad():
            for _ in range(min(_MAX_STEPS, max(_MIN_STEPS, step_count))):
                lines = [rng.choice(train[style]) for style in styles.tolist()]
                optimizer.zero_grad()
                F.cross_entropy(_compute_logits(weights, lines), styles).backward()
                optimizer.step()
        return weights.detach()


def _compute_logits(weights: Tensor, sentences: Sequence[str]) -> Tensor:
    """Map (buckets, styles) `weights` to (B, styles) logits, without padding `sentences`."""
    encoded = [f" {sentence} ".encode() for sentence in sentences]
    byte_counts = [len(text) for text in encoded]
    codes = np.frombuffer(b"".join(encoded), np.uint8).astype(np.int64)
    sentence_ids = np.repeat(np.arange(len(byte_counts)), byte_counts)
    hashes, buckets, rows = codes, [], []
    for n in range(2, _MAX_ORDER + 1):
        hashes = (hashes[:-1] * 65_599 + codes[n - 1 :]) % _BUCKET_COUNT
        if n >= _MIN_ORDER:
            is_in_sentence = sentence_ids[: len(hashes)] == sentence_ids[n - 1 :]
            buckets.append(hashes[is_in_sentence])
            rows.append(sentence_ids[n - 1 :][is_in_sentence])
    ngram_weights = weights.index_select(0, torch.from_numpy(np.concatenate(buckets)))
    sums = weights.new_zeros(len(byte_counts), weights.shape[1])
    sums = sums.index_add(0, torch.from_numpy(np.concatenate(rows)), ngram_weights)
    return sums / torch.tensor(byte_counts).mul(_MAX_ORDER - _MIN_ORDER + 1).sqrt()[:, None]
