"""A cache of the results of `score`, keyed by signature, from which reports list systems."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tst_search.corpus.corpus import Split
from tst_search.errors import UserError
from tst_search.evaluation.scores import Scores
from tst_search.hashing import compute_hash
from tst_search.storage.atomic_io import make_directory, read_versioned_json, write_json
from tst_search.storage.cache import get_cache_directory

FORMAT = 1


@dataclass(frozen=True)
class ScoredSystem:
    """The cached scores of the output files at `prefix`, by split."""

    prefix: Path
    outputs: str  # the digest of the output lines
    scores: dict[Split, Scores]


def save_scores(prefix: Path, outputs: str, scores: Mapping[Split, Scores]) -> None:
    """Cache the `scores` of the files at `prefix`, whose content has the digest `outputs`.

    Cached scores on other splits are retained unless the digest has changed.
    """
    prefix = prefix.expanduser().parent.resolve() / prefix.name
    directory = make_directory(_get_directory(next(iter(scores.values())).signature))
    path = directory / f"{prefix.name[:40]}-{compute_hash(str(prefix))}.json"
    previous = _read_system(path)
    scores_by_split = {
        **(previous.scores if previous and previous.outputs == outputs else {}),
        **scores,
    }
    stored = {"prefix": str(prefix), "outputs": outputs}
    write_json(
        path,
        {
            "format": FORMAT,
            **stored,
            "scores": {s: scores_by_split[s].to_dict() for s in scores_by_split},
        },
    )


def load_scored_systems(signature: str, split: Split) -> dict[str, Scores]:
    """Return the cached scores with `signature` on `split`, by system name.

    A name is the shortest unique suffix of the system's path prefix.
    """
    systems = [
        s
        for s in map(_read_system, _get_directory(signature).glob("*.json"))
        if s and split in s.scores
    ]
    suffix_counts = Counter(system.prefix.parts[-n:] for system in systems for n in (1, 2, 3))
    scores_by_name = {}
    for system in systems:
        parts = system.prefix.parts
        unique_suffixes = (parts[-n:] for n in (1, 2, 3) if suffix_counts[parts[-n:]] == 1)
        suffix = next((suffix for suffix in unique_suffixes if suffix != ("test",)), parts)
        scores_by_name[Path(*suffix).as_posix()] = system.scores[split]
    return dict(sorted(scores_by_name.items()))


def _get_directory(signature: str) -> Path:
    return get_cache_directory() / "systems" / compute_hash(signature)


def _read_system(path: Path) -> ScoredSystem | None:
    """Read the entry at `path`, or return None if it is missing or damaged."""
    with suppress(UserError, KeyError, TypeError, AttributeError):
        stored = read_versioned_json(path, FORMAT)
        scores = {split: Scores.from_json(fields) for split, fields in stored["scores"].items()}
        return ScoredSystem(Path(stored["prefix"]), stored["outputs"], scores)
    return None
