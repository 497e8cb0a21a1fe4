"""Perplexity under a KenLM model: a 5-gram model of the training text, or a model file."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from textwrap import shorten
from typing import Any

from tst_search.corpus.corpus import Corpus
from tst_search.errors import UserError
from tst_search.evaluation.perplexity import kneser_ney
from tst_search.hashing import compute_hash
from tst_search.imports import import_extra
from tst_search.storage.verified_cache import get_intact_file

KENLM = "kenlm"
ORDER = 5


def compute_corpus_model_digest(corpus: Corpus) -> str:
    """Identify the n-gram model that is estimated from the training text of `corpus`."""
    return compute_hash(KENLM, ORDER, corpus.train_digest)


class KenLMPerplexityScorer:
    """`name` is `kenlm` or the path of a model. An unreadable model raises `UserError`."""

    def __init__(self, name: str, corpus: Corpus) -> None:
        self._kenlm, self._corpus = import_extra("kenlm"), corpus
        self._model_path = None if name.lower() == KENLM else Path(name).expanduser()
        if self._model_path is None:
            self.digest = compute_corpus_model_digest(corpus)
            return
        try:
            with self._model_path.open("rb") as file:
                self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise UserError(f"language_model: cannot read {name}: {error.strerror}.") from None
        _ = self._model  # reject an invalid model file before any training

    def compute_perplexity(self, sentences: Sequence[str]) -> float:
        """Return the perplexity over words and `</s>` tokens, or infinity without any words."""
        if not any(sentences):
            return math.inf
        token_count = sum(len(sentence.split()) + 1 for sentence in sentences)
        return float(10 ** (-sum(map(self._model.score, sentences)) / token_count))

    @cached_property
    def _model(self) -> Any:
        path = self._model_path or get_intact_file(
            f"fluency/{self.digest}.arpa",
            lambda: kneser_ney.build_arpa(list(chain.from_iterable(self._corpus.train)), ORDER),
            lambda content: content.endswith(b"\\end\\\n"),
        )
        config = self._kenlm.Config()
        config.show_progress, config.arpa_complain = False, self._kenlm.ARPALoadComplain.NONE
        try:
            return self._kenlm.Model(str(path), config)
        except (OSError, UnicodeDecodeError) as error:
            # KenLM's message starts with its own source file, and may quote a whole input line.
            cause = shorten(str(error.__cause__ or error).rpartition(" threw ")[2], 300)
            raise UserError(
                f"language_model: KenLM cannot read {path} as an ARPA or binary model: {cause} "
                "If the file is truncated, copy or build it again."
            ) from None
