"""Chooses how many trials share one local GPU, unless the space sets `gpus`."""

import math

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.space.distributions import Range
from tst_search.space.space import Space
from tst_search.training.gpu_memory import estimate_gpu_bytes

# Processes are time-sliced on a GPU. A few suffice to overlap scoring and checkpointing.
MAX_TRIALS_PER_GPU = 4
_TYPICAL_VOCABULARY_SIZE, _TYPICAL_MAX_LENGTH = 10_000, 32  # assumed without a corpus
_SIZE_KEYS = ("batch_size", "max_words", "n_d", "edit_words", "width", "layers")


def estimate_trial_gpu_bytes(space: Space, corpus: Corpus | None) -> int | None:
    """Estimate the GPU memory of the largest trial in `space`; None if a generator gives none."""
    vocabulary_size, max_length = _TYPICAL_VOCABULARY_SIZE, _TYPICAL_MAX_LENGTH
    if corpus:
        vocabulary_size = len(Vocabulary.from_corpus(corpus, min_count=2))
        max_length = max(line.count(" ") + 1 for lines in corpus.train for line in lines)
    largest_sizes = {
        key: dimension.high
        if isinstance(dimension, Range)
        else max(dimension.values, key=lambda value: value or math.inf)  # None is no limit
        for key, dimension in space.dimensions.items()
        if key.endswith(_SIZE_KEYS)
    }
    estimates = [
        estimate_gpu_bytes(
            space.build_config(space.get_settings(point) | free_sizes), vocabulary_size, max_length
        )
        for point, _ in space.categorical_combinations
        for free_sizes in [{key: size for key, size in largest_sizes.items() if key not in point}]
    ]
    return None if None in estimates else max(filter(None, estimates))


def choose_gpu_fraction(
    trial_bytes: int | None, gpu_bytes: list[int], max_concurrent_trials: float
) -> float:
    """Return the fraction of a GPU that each trial requests.

    Args:
        trial_bytes: A trial's estimated GPU memory, or None if it is unknown.
        gpu_bytes: The memory of each of the machine's GPUs.
        max_concurrent_trials: The most trials that could run at once with unlimited GPUs. Ray
            fills one GPU before it uses the next, so no more trials share one than need to.
    """
    fitting_count = min(gpu_bytes) // trial_bytes if trial_bytes else 1
    needed_count = math.ceil(max_concurrent_trials / len(gpu_bytes))
    trial_count = max(1, min(fitting_count, needed_count, MAX_TRIALS_PER_GPU))
    return math.floor(100 / trial_count) / 100
