"""The limits of the eligibility checks, which follow a task's references or training text."""

from collections import Counter
from math import sqrt
from statistics import fmean

from tst_search.corpus.corpus import Corpus, TransferDirection, sample_evenly

MAX_EMPTY_FRACTION = 0.2
MAX_REFERENCE_COUNT = 3  # per source
_LENGTH_SAMPLE_SIZE = 2000  # sentences
_MIN_LENGTHENING_RATIO = 1.15


def compute_limit(reference_rate: float, floor: float, line_count: int) -> float:
    """Return a check's limit, with a standard error and two lines added for sampling noise."""
    base_rate = max(floor, 1.5 * reference_rate)
    return base_rate + sqrt(base_rate / line_count) + 2 / line_count


def select_references(direction: TransferDirection, target_sentences: list[str]) -> list[list[str]]:
    """Return sets of references, or else of `target_sentences` matched by length rank."""
    rows, count = direction.references, len(direction.sentences)
    if all(rows):
        columns = min(MAX_REFERENCE_COUNT, max(map(len, rows)))
        return [[row[k % len(row)] for row in rows] for k in range(columns)]
    size = MAX_REFERENCE_COUNT * count
    sample = sorted(
        (target_sentences[i * len(target_sentences) // size] for i in range(size)), key=len
    )
    by_length = sorted(range(count), key=lambda i: len(direction.sentences[i]))
    ranks = sorted(range(count), key=by_length.__getitem__)
    return [
        [sample[MAX_REFERENCE_COUNT * rank + k] for rank in ranks]
        for k in range(MAX_REFERENCE_COUNT)
    ]


def find_terminators(train: list[list[str]]) -> set[str]:
    """Return the punctuation tokens that end at least 1% of the sentences in `train`."""
    sentences = [sentence for lines in train for sentence in lines[:: len(lines) // 1000 + 1]]
    ends = Counter(sentence.rpartition(" ")[2] for sentence in sentences)
    return {end for end, n in ends.items() if not end.isalnum() and 100 * n >= len(sentences)}


def has_longer_target(corpus: Corpus, direction: TransferDirection) -> bool:
    """Return whether the target style's training sentences are much longer than the sources."""
    target_length, source_length = (
        fmean(len(line.split()) for line in sample_evenly(lines, _LENGTH_SAMPLE_SIZE))
        for lines in (corpus.train[direction.target], direction.sentences)
    )
    return target_length > _MIN_LENGTHENING_RATIO * source_length
