"""The mutable corpus that readers fill before splits are generated, and its load report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


@dataclass(kw_only=True)
class LoadReport:
    """A record of the files that were read, and of every inference made in reading them."""

    layout: str
    files: dict[str, str] = field(default_factory=dict)  # file name -> description
    unread_files: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # column name -> role
    generated_splits: dict[str, list[str]] = field(default_factory=dict)  # split -> styles
    dropped_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # (location, reason)
    notes: list[str] = field(default_factory=list)
    markup_counts: Counter[str] = field(default_factory=Counter)  # sentences, by file name
    markup_examples: list[str] = field(default_factory=list)

    def record_dropped(self, count: int, location: str, reason: str) -> None:
        """Record that `count` lines of `location` were dropped for `reason`."""
        if count:
            self.dropped_counts[location, reason] += count

    def get_notices(self, seed: int) -> Iterator[str]:
        """Yield the messages to log when the corpus is loaded. `seed` is the split seed."""
        for split, styles in self.generated_splits.items():
            yield f"Made a {split} split of {', '.join(styles)}, with --split-seed {seed}."
        for (location, reason), count in self.dropped_counts.items():
            yield f"{location}: left out {count:,} {'line' if count == 1 else 'lines'} {reason}."
        yield from self.notes


class ParallelRow(NamedTuple):
    """A sentence and its rewrites, which are assigned to a split together."""

    style: int
    text: str
    rewrites: tuple[tuple[int, str], ...]  # (target style, text) pairs

    @property
    def texts(self) -> list[str]:
        return [self.text, *(text for _, text in self.rewrites)]

    @property
    def targets(self) -> set[int]:
        return {style for style, _ in self.rewrites}


def get_target_styles(rows: Iterable[ParallelRow]) -> dict[int, set[int]]:
    """Map each source style of `rows` to the styles of its rewrites."""
    targets: dict[int, set[int]] = defaultdict(set)
    for row in rows:
        targets[row.style] |= row.targets
    return targets


class CorpusBuilder:
    """The normalized text of a corpus being read. `lines[split][style]` lists the sentences."""

    def __init__(self, path: Path, styles: Iterable[str], load_report: LoadReport) -> None:
        self.path, self.styles, self.load_report = path, tuple(dict.fromkeys(styles)), load_report
        self.lines: dict[str, list[list[str]]] = {
            split: [[] for _ in self.styles] for split in ("train", "dev", "test")
        }
        self.references: dict[tuple[int, int], list[tuple[str, ...]]] = {}
        self.pairs: dict[tuple[int, int], list[tuple[str, str]]] = {}
        self.rows: list[ParallelRow] = []  # training rows, from which missing splits are sampled
        self.is_bidirectional = False  # whether rewrites are also sources, as in parallel files
        self.held_out_lines: set[str] = set()  # in no split, but excluded from training
        self.has_fixed_splits = False  # if true, only the size options change dev and test
        self.file_names: dict[tuple[str, int], str] = {}  # by (split, style)
        self.first_locations: dict[int, str] = {}  # style -> its first location in a table

    def describe_location(self, split: str, style: int) -> str:
        """Return the file name of `split` of `style` for a message, or else `split (style)`."""
        return self.file_names.get((split, style), f"{split} ({self.styles[style]})")

    def add_row(self, split: str, row: ParallelRow) -> None:
        """Add `row` to `split`. Rewrites become references in test, and sentences elsewhere."""
        texts = [(row.style, row.text), *row.rewrites]
        if split == "train":
            self.add_pairs(row, is_bidirectional=self.is_bidirectional)
        if split != "test":
            for style, text in texts:
                self.lines[split][style].append(text)
            return
        for source, sentence in texts if self.is_bidirectional else texts[:1]:
            self.lines[split][source].append(sentence)
            for target in sorted({style for style, _ in texts} - {source}):
                rewrites = tuple(text for style, text in texts if style == target)
                self.references.setdefault((source, target), []).append(rewrites)

    def add_pairs(self, row: ParallelRow, *, is_bidirectional: bool) -> None:
        """Record the training pairs of `row`. If `is_bidirectional`, each rewrite is a source."""
        texts = [(row.style, row.text), *row.rewrites]
        for source, sentence in texts if is_bidirectional else texts[:1]:
            for target, rewrite in texts:
                if target != source:
                    self.pairs.setdefault((source, target), []).append((sentence, rewrite))

    def is_scored(self, style: int) -> bool:
        """Return whether `style` is the source of a scored direction."""
        return not self.references or any(source == style for source, _ in self.references)
