"""The in-memory corpus. All its text is normalized: tokens joined by single spaces.

`get_raw_text` returns any of its sentences as the corpus's files spell it.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tst_search.corpus.raw_text import get_raw_text
from tst_search.errors import UserError, format_suggestion
from tst_search.hashing import compute_hash

Split = Literal["all", "search", "holdout", "dev"]
# Lines 1, 3, 5, ... are for model selection. Lines 2, 4, 6, ... score only the selected model.
SPLITS: dict[Split, slice] = {
    "all": slice(None),
    "search": slice(0, None, 2),
    "holdout": slice(1, None, 2),
}
MAX_DEV_SENTENCES = 500  # maximum per style, since the dev split is scored after every epoch

# (source style, target style) -> the rewrites of each test sentence
References = Mapping[tuple[int, int], list[tuple[str, ...]]]
# (source style, target style) -> training sentences, each with one of its rewrites
Pairs = Mapping[tuple[int, int], list[tuple[str, str]]]


def select_split[T](lines: Sequence[T], split: Split) -> list[T]:
    """Return the `lines` of a test file that belong to `split`; raise `UserError` if unknown."""
    if split not in SPLITS:
        raise UserError(f"There is no split '{split}'. {format_suggestion(split, SPLITS)}")
    return list(lines[SPLITS[split]])


def sample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced `items`, in order."""
    size = min(max_count, len(items))
    return [items[i * len(items) // size] for i in range(size)]


def get_direction_suffix(styles: Sequence[str], source: int, target: int) -> str:
    """Return the file suffix from `source` to `target`: `S` for two `styles`, else `S.T`."""
    return styles[source] if len(styles) == 2 else f"{styles[source]}.{styles[target]}"


def get_held_out_lines(splits: Iterable[list[str]], references: References) -> set[str]:
    """Return every sentence of `splits` and of `references`."""
    held_out_lines = {line for lines in splits for line in lines}
    return held_out_lines.union(
        line for rows in references.values() for row in rows for line in row
    )


@dataclass(frozen=True, kw_only=True)
class TransferDirection:
    """The test or dev sentences of one style, to be rewritten in another."""

    source: int
    target: int
    suffix: str
    sentences: list[str]
    references: list[tuple[str, ...]]  # for each sentence, its rewrites; () without references


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """Sentences in two styles or more. `train`, `dev` and `test` are indexed by style.

    A style that is the source of no direction may have no test sentences. Both sentences of each
    of `pairs` are also in `train`.
    """

    name: str
    styles: tuple[str, ...]
    train: list[list[str]]
    dev: list[list[str]]
    test: list[list[str]]
    references: References = field(default_factory=dict)
    pairs: Pairs = field(default_factory=dict)
    direction: tuple[int, int] | None = None  # the only (source, target) to train and score

    @property
    def pair_count(self) -> int:
        """The number of training pairs, over all directions."""
        return sum(map(len, self.pairs.values()))

    def get_directions(self, split: Split = "all") -> list[TransferDirection]:
        """Return the scored directions, with their sentences in `split`.

        These are `direction` if it is set, else the directions that have references, or all
        directions if none has any.
        """
        indices = range(len(self.styles))
        pairs = sorted(self.references) or [
            (source, target) for source in indices for target in indices if source != target
        ]
        directions = []
        for source, target in [self.direction] if self.direction else pairs:
            if split == "dev":
                lines, references = sample_evenly(self.dev[source], MAX_DEV_SENTENCES), []
            else:
                lines = select_split(self.test[source], split)
                references = select_split(self.references.get((source, target), []), split)
            directions.append(
                TransferDirection(
                    source=source,
                    target=target,
                    suffix=get_direction_suffix(self.styles, source, target),
                    sentences=lines,
                    references=references or [()] * len(lines),
                )
            )
        return directions

    def get_scored_text(self) -> set[str]:
        """Return the test sentences and their references."""
        return get_held_out_lines(self.test, self.references)

    def remove_leaks(self, extra_lines: Iterable[str] = ()) -> Corpus:
        """Return a copy without the training lines in dev, test, references or `extra_lines`."""
        held_out_lines = get_held_out_lines(self.dev + self.test, self.references).union(
            extra_lines
        )
        return self._replace_train(
            [[line for line in lines if line not in held_out_lines] for lines in self.train]
        )

    def _replace_train(self, train: list[list[str]]) -> Corpus:
        """Return a copy with `train`, and with only the pairs whose sentences are both in it."""
        retained_lines = [set(lines) for lines in train] if self.pairs else []
        pairs = {
            (source, target): [
                pair
                for pair in rows
                if pair[0] in retained_lines[source] and pair[1] in retained_lines[target]
            ]
            for (source, target), rows in self.pairs.items()
        }
        return replace(self, train=train, pairs={key: rows for key, rows in pairs.items() if rows})

    def sample(self, *, max_words: int | None, size: int | None) -> Corpus:
        """Return a copy with a subset of the training set, which is the same for every seed.

        Args:
            max_words: The maximum token count of a sentence, or None for no limit.
            size: The maximum sentence count, divided equally among the styles, or None for no
                limit.

        Raises:
            UserError: `max_words` excludes every sentence of a style.
        """
        train = []
        for style, lines in zip(self.styles, self.train, strict=True):
            if max_words and not (lines := [line for line in lines if line.count(" ") < max_words]):
                raise UserError(
                    f"max_words: every training sentence of style '{style}' has over {max_words} "
                    "tokens."
                )
            sample_size = max(1, size // len(self.styles)) if size else len(lines)
            train.append(
                random.Random(0).sample(lines, sample_size) if sample_size < len(lines) else lines
            )
        return self._replace_train(train)

    @cached_property
    def train_digest(self) -> str:
        """The hash of the style names and the training set."""
        return compute_hash(self.styles, self.train)

    @cached_property
    def test_digest(self) -> str:
        """The hash of the test set, its references, and `direction` if it is set."""
        return compute_hash(self.test, sorted(self.references.items()), *(self.direction or ()))

    @cached_property
    def pairs_digest(self) -> str:
        """The hash of the training pairs."""
        return compute_hash(sorted(self.pairs.items()))

    @cached_property
    def raw_digest(self) -> str:
        """The hash of the raw text of the train, dev and test sets."""
        return compute_hash(
            [[*map(get_raw_text, lines)] for lines in (*self.train, *self.dev, *self.test)]
        )
