"""Detection of misaligned rewrites, by the IDF-weighted word overlap with their sources."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, log, sqrt

# A long file is sampled: windows of consecutive lines are compared with a subset of the sources.
_WINDOW_COUNT, _WINDOW_SIZE, _MAX_INDEXED_SOURCES = 20, 100, 20_000
_MAX_POSTINGS = 100  # candidate sources per line: those that share its rarest words
_MIN_REWRITE_SIMILARITY = 0.35  # minimum cosine between a source and a plausible rewrite
_MISMATCH_RUN_LENGTH = 8  # mismatches without a match between them that indicate misalignment


@dataclass(frozen=True)
class Alignment:
    """How well a list of rewrites matches a list of sources, line by line."""

    # The fraction of lines that match their source, minus the fraction that match the next source.
    agreement: float
    # (line index, index of its nearest source) at the start of the first run of mismatches.
    first_mismatch: tuple[int, int] | None

    @property
    def is_parallel(self) -> bool:
        """Whether each line plausibly rewrites the source at the same index."""
        return self.agreement >= 0.25 and not self.first_mismatch


def align(sources: Sequence[str], rewrites: Sequence[str]) -> Alignment:
    """Compare `rewrites` with `sources`, both normalized and of equal length, skipping blanks."""
    count = len(sources)
    indices = [i for i in _sample_indices(count) if sources[i] and rewrites[i]]
    neighbor_indices = {(i + step) % count for i in indices for step in (-1, 0, 1)}
    index = _InvertedIndex(
        {
            i: sources[i]
            for i in neighbor_indices.union(range(0, count, count // _MAX_INDEXED_SOURCES + 1))
        }
    )
    net_match_count, first_mismatch = 0, None
    mismatch_run: list[tuple[int, int]] = []
    for i in indices:
        words = set(rewrites[i].split())
        similarity, next_similarity = index.compute_similarities(words, [i, (i + 1) % count])
        best_similarity, best_index = max((similarity, i), *index.find_nearest(words), (0.0, i))
        net_match_count += (similarity > 0.8 * best_similarity) - (
            next_similarity > 0.8 * best_similarity
        )
        if similarity > 0.8 * best_similarity:
            mismatch_run = []
        elif best_similarity >= _MIN_REWRITE_SIMILARITY and similarity < best_similarity / 2:
            mismatch_run.append((i, best_index))
            if not first_mismatch and len(mismatch_run) >= min(
                _MISMATCH_RUN_LENGTH, max(3, len(indices) // 2)
            ):
                first_mismatch = mismatch_run[0]
    return Alignment(net_match_count / max(1, len(indices)), first_mismatch)


def are_parallel(columns: Sequence[Sequence[str]]) -> bool:
    """Return whether `columns` are line-aligned paraphrases, and not copies, of one another."""
    first, *others = columns
    return all(
        len(lines) == len(first) >= _MISMATCH_RUN_LENGTH
        and 2 * sum(map(str.__eq__, first, lines, strict=False)) < len(first)
        and (alignment := align(first, lines)).is_parallel
        and alignment.agreement >= 2.5 / sqrt(len(first))  # a few lines may agree by chance
        for lines in others
    )


def _sample_indices(count: int) -> Sequence[int]:
    if count <= _WINDOW_COUNT * _WINDOW_SIZE:
        return range(count)
    starts = [(count - _WINDOW_SIZE) * n // (_WINDOW_COUNT - 1) for n in range(_WINDOW_COUNT)]
    return [i for start in starts for i in range(start, start + _WINDOW_SIZE)]


class _InvertedIndex:
    """An index of sources as sets of words, weighted by inverse document frequency."""

    def __init__(self, sources: dict[int, str]) -> None:
        self._words = {i: set(sources[i].split()) for i in sorted(sources)}
        self._postings: dict[str, list[int]] = defaultdict(list)
        for i, words in self._words.items():
            for word in words:
                self._postings[word].append(i)
        document_count = len(sources) + 1
        self._weights = {
            word: log(document_count / len(postings)) for word, postings in self._postings.items()
        }

    def compute_similarities(self, words: set[str], source_indices: list[int]) -> list[float]:
        """Return the cosine of `words` with each of `source_indices`, ignoring unindexed words."""
        query_weight = self._sum_weights(words)
        return [
            shared_weight / sqrt(query_weight * self._sum_weights(self._words[i]))
            if (shared_weight := self._sum_weights(words & self._words[i]))
            else 0.0
            for i in source_indices
        ]

    def find_nearest(self, words: set[str]) -> list[tuple[float, int]]:
        """Return the (cosine, index) of up to three sources that share the rarest `words`."""
        votes: Counter[int] = Counter()
        budget = _MAX_POSTINGS
        for word in sorted(
            words & self._weights.keys(), key=lambda word: (-self._weights[word], word)
        ):
            votes.update(postings := self._postings[word][:budget])
            if not (budget := budget - len(postings)):
                break
        source_indices = [i for i, _ in votes.most_common(3)]
        return list(
            zip(self.compute_similarities(words, source_indices), source_indices, strict=True)
        )

    def _sum_weights(self, words: set[str]) -> float:
        return fsum([self._weights.get(word, 0.0) for word in words])
