"""The JSON Lines file of `score --per-sentence`: one object for each rewrite."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tst_search.corpus.corpus import Corpus, Split, select_split
from tst_search.errors import UserError
from tst_search.evaluation.sentence_scores import SentenceScores
from tst_search.storage.atomic_io import write_atomically

Row = dict[str, Any]


def check_path(path: Path) -> None:
    """Raise `UserError` unless `path` names a regular file in a directory that exists."""
    if path.exists() and not path.is_file():
        raise UserError(f"--per-sentence: {path} is not a regular file. Name a file to write.")
    if not path.parent.is_dir():
        raise UserError(f"--per-sentence: the directory {path.parent} does not exist.")


def iterate_rows(
    system: str, corpus: Corpus, split: Split, rewrites: Sequence[SentenceScores]
) -> Iterator[Row]:
    """Yield the object of each of `rewrites`, which are the outputs of `system` on `split`."""
    positions = [
        (corpus.styles[direction.source], index)
        for direction in corpus.get_directions()
        for index in select_split(range(len(direction.sentences)), split)
    ]
    for (style, index), rewrite in zip(positions, rewrites, strict=True):
        yield {
            "system": system,
            "style": style,
            "line": index,
            "target": rewrite.style,
            "source": rewrite.source,
            "rewrite": rewrite.text,
            "styled": rewrite.styled,
            "styled_second": rewrite.styled_second,
            "ppl": rewrite.ppl if math.isfinite(rewrite.ppl) else None,
            **rewrite.measures,
            "acceptable": rewrite.acceptable,
        }


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    """Replace the file at `path` with `rows`. Raise `UserError` if that fails."""
    try:
        write_atomically(path, "".join(f"{json.dumps(row)}\n" for row in rows).encode())
    except OSError as error:
        raise UserError(f"--per-sentence: cannot write {path}: {error.strerror}.") from None
