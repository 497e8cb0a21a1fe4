"""Perplexity under a pretrained language model, cached by sentence."""

import json
import math
import sqlite3
from collections.abc import Sequence
from contextlib import closing

from tst_search.device import DeviceConfig
from tst_search.modeling import pretrained
from tst_search.modeling.causal_lm import LanguageModel, SentenceNll
from tst_search.storage.atomic_io import make_directory
from tst_search.storage.cache import get_cache_directory
from tst_search.storage.verified_cache import log_rebuild

GPT2 = "openai-community/gpt2"


class CachedPerplexityScorer(LanguageModel):
    """A `LanguageModel` with a SQLite cache for each model, device type and precision."""

    def __init__(self, name: str, device_config: DeviceConfig) -> None:
        super().__init__(name, device_config)
        self.digest = pretrained.compute_weights_digest(name)
        file_name = f"{self.digest}-{device_config.device.type}-{device_config.precision}.sqlite"
        self._cache_path = make_directory(get_cache_directory() / "fluency") / file_name

    def compute_perplexity(self, sentences: Sequence[str]) -> float:
        """Return the perplexity over all subword tokens of `sentences`, or infinity if none."""
        sentence_nlls = self.compute_sentence_nll(sentences)
        token_count = sum(count for _, count in sentence_nlls)
        return (
            math.exp(sum(nll for nll, _ in sentence_nlls) / token_count)
            if token_count
            else math.inf
        )

    def compute_sentence_nll(self, sentences: Sequence[str]) -> list[SentenceNll]:
        """Return the NLL and token count of each of `sentences`. A corrupt cache is rebuilt."""
        try:
            return self._get_cached_nll(sentences)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                raise
        log_rebuild(self._cache_path)
        self._cache_path.unlink(missing_ok=True)
        return self._get_cached_nll(sentences)

    def _get_cached_nll(self, sentences: Sequence[str]) -> list[SentenceNll]:
        with closing(sqlite3.connect(self._cache_path, timeout=600)) as connection:
            connection.execute(
                "CREATE TABLE IF NOT EXISTS scores"
                " (sentence TEXT PRIMARY KEY, nll REAL, pieces INTEGER) WITHOUT ROWID"
            )
            rows = connection.execute(
                "SELECT * FROM scores WHERE sentence IN (SELECT value FROM json_each(?))",
                [json.dumps(list(sentences))],
            )
            nll_by_sentence = {sentence: (nll, token_count) for sentence, nll, token_count in rows}
            if uncached := sorted(set(sentences) - nll_by_sentence.keys()):
                nll_by_sentence.update(
                    zip(uncached, super().compute_sentence_nll(uncached), strict=True)
                )
                with connection:
                    connection.executemany(
                        "INSERT OR IGNORE INTO scores VALUES (?, ?, ?)",
                        [(sentence, *nll_by_sentence[sentence]) for sentence in uncached],
                    )
        return [nll_by_sentence[sentence] for sentence in sentences]
