"""The default style classifier for `sta`: a TextCNN that training and decoding never use."""

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import nn

from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.corpus import MAX_DEV_SENTENCES, Corpus
from tst_search.corpus.sentences import Sentences, group_by_length
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.device import DeviceConfig
from tst_search.hashing import compute_hash
from tst_search.modeling.auxiliary_training import AuxiliaryTrainingConfig, load_or_train_model
from tst_search.modeling.text_cnn import TextCNN

_KERNEL_SIZES = (3, 4, 5)
TRAINING_CONFIG = AuxiliaryTrainingConfig(
    name="judge", architecture=_KERNEL_SIZES, learning_rate=2e-3, max_steps=4000
)


class CnnStyleClassifier:
    """Trained on first use, and cached by `digest`."""

    def __init__(self, corpus: Corpus, device_config: DeviceConfig) -> None:
        """Use only the thread count of `device_config`, so that `digest` determines the weights.

        Training on a GPU or in bf16 would give other weights, so it runs on the CPU in fp32.
        """
        self._corpus = corpus
        self._device_config = DeviceConfig.detect(
            gpu=False, precision="fp32", threads=device_config.threads
        )
        self.digest = compute_hash(TRAINING_CONFIG.to_dict(), corpus.train_digest)

    @cached_property
    def _loaded(self) -> tuple[TokenizedDataset, nn.Module]:
        dataset = TokenizedDataset(self._corpus, Vocabulary.from_corpus(self._corpus, min_count=2))
        counts = len(dataset.vocabulary), dataset.style_count
        build_model = partial(TextCNN, *counts, _KERNEL_SIZES)
        return dataset, load_or_train_model(
            build_model, TRAINING_CONFIG, dataset, self._device_config, precision="fp32"
        )

    def get_validation_lines(self) -> list[list[str]]:
        """Return, for each style, training sentences that this classifier did not train on."""
        dataset, _ = self._loaded
        excluded_rows = TRAINING_CONFIG.create_batch_loader(
            dataset, self._device_config.device
        ).excluded_rows
        return [dataset.get_lines(rows[:MAX_DEV_SENTENCES]) for rows in excluded_rows]

    def predict_styles(self, sentences: Sequence[str]) -> list[int | None]:
        """Return the style index of each of the normalized `sentences`, or None if it is empty."""
        dataset, model = self._loaded
        rows = [dataset.vocabulary.encode(sentence) for sentence in sentences]
        predictions: dict[int, int] = {}
        with self._device_config.activate(), torch.inference_mode():
            for group in group_by_length(rows, max_tokens=4096):
                batch = Sentences.of([rows[i] for i in group], self._device_config.device)
                predictions.update(zip(group, model(batch).argmax(-1).tolist(), strict=True))
        return [predictions[i] if row else None for i, row in enumerate(rows)]
