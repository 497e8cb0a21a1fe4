"""An n-gram model by interpolated modified Kneser-Ney, as KenLM's `lmplz` estimates it.

The `kenlm` package can only query a model. The method is that of Chen and Goodman (1998).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tst_search.heartbeat import record_progress

_SPECIALS = ("<unk>", "<s>", "</s>")
_BOS = 1
_FALLBACK_DISCOUNTS = np.array(
    [0, 0.5, 1, 1.5]
)  # `lmplz --discount_fallback`, for small or regular text


@dataclass
class _Ngrams:
    """The distinct n-grams of one order."""

    prefix: NDArray[np.int64]  # the row of the (n - 1)-gram without the last word
    suffix: NDArray[np.int64]  # the row of the (n - 1)-gram without the first word
    last: NDArray[np.int64]
    count: NDArray[np.int64]


def build_arpa(sentences: Sequence[str], order: int) -> bytes:
    """Estimate a model of `order` from the words of `sentences`, and return it in ARPA format."""
    levels, words = _count_sentences(sentences, order)
    sizes = "".join(f"ngram {n}={len(ngrams.last)}\n" for n, ngrams in enumerate(levels, 1))
    parts, texts = [f"\\data\\\n{sizes}".encode()], [""]
    for n, (ngrams, probabilities, backoffs) in enumerate(_estimate_probabilities(levels), 1):
        pairs = zip(ngrams.prefix.tolist(), ngrams.last.tolist(), strict=True)
        texts = [f"{texts[prefix]} {words[last]}" for prefix, last in pairs]
        rows = zip(
            np.log10(probabilities).tolist(), texts, np.log10(backoffs).tolist(), strict=True
        )
        lines = (f"{p:.6f}\t{text[1:]}" + (f"\t{b:.6f}\n" if b else "\n") for p, text, b in rows)
        parts.append(f"\n\\{n}-grams:\n{''.join(lines)}".encode())
    return b"".join([*parts, b"\n\\end\\\n"])


def estimate_tables(sentences: Sequence[str], order: int) -> dict[str, np.ndarray]:
    """Return the same model as arrays: `words`, and three for each order N.

    `keys.N` is sorted, and holds `prefix row * word count + last word` for each n-gram.
    `log_probabilities.N` and `log_backoffs.N` hold natural logarithms, in the same order.
    """
    levels, words = _count_sentences(sentences, order)
    tables: dict[str, np.ndarray] = {"words": np.frombuffer(" ".join(words).encode(), np.uint8)}
    for n, (ngrams, probabilities, backoffs) in enumerate(_estimate_probabilities(levels), 1):
        tables[f"keys.{n}"] = ngrams.prefix * len(words) + ngrams.last
        tables[f"log_probabilities.{n}"] = np.log(probabilities).astype(np.float32)
        tables[f"log_backoffs.{n}"] = np.log(backoffs).astype(np.float32)
    return tables


def _count_sentences(sentences: Sequence[str], order: int) -> tuple[list[_Ngrams], list[str]]:
    """Return the n-grams of each order, and the words in the order of their ids."""
    ids = {word: i for i, word in enumerate(_SPECIALS)}
    tokens = np.fromiter(
        (ids.setdefault(w, len(ids)) for s in sentences for w in f"<s> {s} </s>".split()), np.int64
    )
    return _count_ngrams(tokens, len(ids), order), list(ids)


def _count_ngrams(tokens: NDArray[np.int64], vocabulary_size: int, order: int) -> list[_Ngrams]:
    """Count the n-grams of each order in `tokens`.

    Below the top order these are continuation counts, except for n-grams that start with <s>.
    """
    zeros = np.zeros(vocabulary_size, np.int64)
    levels = [_Ngrams(zeros, zeros, np.arange(vocabulary_size), zeros.copy())]
    starts_with_bos = np.zeros(
        vocabulary_size, bool
    )  # False for the unigram <s>, which has no count
    rows = tokens  # the row of the n-gram that ends at each token, or -1
    for n in range(2, order + 1):
        positions = 1 + np.flatnonzero((rows[:-1] >= 0) & (tokens[1:] != _BOS))
        keys, first_indices, inverse, counts = np.unique(
            rows[positions - 1] * vocabulary_size + tokens[positions],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        ngrams, lower_order = (
            _Ngrams(
                keys // vocabulary_size,
                rows[positions[first_indices]],
                keys % vocabulary_size,
                counts,
            ),
            levels[-1],
        )
        lower_order.count = np.where(
            starts_with_bos,
            lower_order.count,
            np.bincount(ngrams.suffix, minlength=len(starts_with_bos)),
        )
        starts_with_bos = tokens[positions[first_indices] - (n - 1)] == _BOS
        rows = np.full(len(tokens), -1)
        rows[positions] = inverse
        levels.append(ngrams)
        record_progress()
    return levels


def _estimate_probabilities(
    levels: list[_Ngrams],
) -> Iterator[tuple[_Ngrams, NDArray[np.float64], NDArray[np.float64]]]:
    """Yield each order's n-grams, probabilities and back-off weights."""
    probabilities = np.array([1 / (len(levels[0].last) - 1)])  # uniform, excluding <s>
    for n, ngrams in enumerate(levels):
        discounts = _compute_discounts(ngrams.count)[ngrams.count.clip(max=3)]
        totals = np.bincount(ngrams.prefix, ngrams.count, len(probabilities))
        discounted_mass = np.bincount(ngrams.prefix, discounts, len(probabilities))
        backoffs = np.where(totals > 0, discounted_mass / totals.clip(1), 1.0)
        record_progress()
        if n:
            yield levels[n - 1], probabilities, backoffs
        discounted = (ngrams.count - discounts) / totals[ngrams.prefix]
        probabilities = discounted + backoffs[ngrams.prefix] * probabilities[ngrams.suffix]
        if not n:
            probabilities[_BOS] = 1
    yield levels[-1], probabilities, np.ones_like(probabilities)


def _compute_discounts(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the discounts for counts of 0, 1, 2, and 3 or more."""
    count_of_counts, k = np.bincount(counts.clip(max=5), minlength=6), np.arange(1, 4)
    if not count_of_counts[k].all():
        return _FALLBACK_DISCOUNTS
    discounts = (
        k
        - (k + 1)
        * count_of_counts[1]
        / (count_of_counts[1] + 2 * count_of_counts[2])
        * count_of_counts[k + 1]
        / count_of_counts[k]
    )
    return np.append(0.0, discounts) if (discounts > 0).all() else _FALLBACK_DISCOUNTS
