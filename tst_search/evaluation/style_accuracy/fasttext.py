"""The Style Transformer paper's style classifier: fastText."""

import random
import struct
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tst_search.corpus.corpus import MAX_DEV_SENTENCES, Corpus
from tst_search.corpus.readers.lines import write_lines
from tst_search.hashing import compute_hash
from tst_search.imports import import_extra
from tst_search.modeling.auxiliary_training import load_or_train_weights

_LABEL = "STYLE:"  # normalized text is lowercase, so no word is parsed as a label
# One thread, for determinism.
_HYPERPARAMETERS = {
    "wordNgrams": 2,
    "dim": 10,
    "bucket": 500_000,
    "thread": 1,
    "seed": 0,
    "verbose": 0,
}
_MIN_UPDATES = 200_000  # a small corpus needs more than fastText's default of five epochs


class FastTextStyleClassifier:
    """Trained on first use, and cached by `digest`. Requires the `kenlm` extra."""

    def __init__(self, corpus: Corpus) -> None:
        self._fasttext = import_extra("fasttext")
        self._corpus = corpus
        self.digest = compute_hash("fasttext", _HYPERPARAMETERS, _MIN_UPDATES, corpus.train_digest)

    def predict_styles(self, sentences: Sequence[str]) -> list[int | None]:
        """Return the style index of each of the normalized `sentences`, or None if it is empty."""
        labels, _ = self._model.predict(list(sentences))
        return [
            int(top_labels[0].removeprefix(_LABEL)) if sentence else None
            for sentence, top_labels in zip(sentences, labels, strict=True)
        ]

    def get_validation_lines(self) -> list[list[str]]:
        """Return dev sentences for each style, since fastText uses the whole training set."""
        _ = self._model
        return [lines[:MAX_DEV_SENTENCES] for lines in self._corpus.dev]

    @cached_property
    def _model(self) -> Any:
        with tempfile.NamedTemporaryFile() as file:
            name = f"fasttext-{self.digest}.bin"
            file.write(load_or_train_weights(name, self._train, is_intact=self._is_intact))
            file.flush()
            return self._fasttext.load_model(file.name)

    def _is_intact(self, content: bytes) -> bool:
        """Check for the float32 output matrix that ends the file, as fastText's loader does not."""
        row_count, column_count = len(self._corpus.train), _HYPERPARAMETERS["dim"]
        shape = struct.pack("=qq", row_count, column_count)
        return content[: -4 * row_count * column_count].endswith(shape)

    def _train(self) -> bytes:
        lines = [f"{_LABEL}{i} {s}" for i, rows in enumerate(self._corpus.train) for s in rows]
        random.Random(0).shuffle(lines)
        epochs = max(5, _MIN_UPDATES // len(lines))
        with tempfile.TemporaryDirectory() as temp_directory:
            text_path, model_path = (
                Path(temp_directory, "train.txt"),
                Path(temp_directory, "model.bin"),
            )
            write_lines(text_path, lines)
            model = self._fasttext.train_supervised(
                str(text_path), label=_LABEL, epoch=epochs, **_HYPERPARAMETERS
            )
            model.save_model(str(model_path))
            return model_path.read_bytes()
