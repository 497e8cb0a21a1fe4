"""A system's output files: one rewrite for each test sentence."""

import os
from pathlib import Path

from tst_search.corpus.corpus import Corpus, Split, select_split
from tst_search.corpus.readers.lines import read_rewrites
from tst_search.errors import UserError

Prefix = str | os.PathLike[str]


def read_outputs(corpus: Corpus, prefix: Prefix, split: Split) -> list[list[str]]:
    """Read the file `prefix.SUFFIX` of each direction of `corpus`, and return its `split` lines.

    Raises:
        UserError: A file is missing, or its line count differs from the test file's.
    """
    outputs = []
    for direction in corpus.get_directions():
        path = Path(f"{os.fspath(prefix)}.{direction.suffix}").expanduser()
        source = f"test.{corpus.styles[direction.source]}"
        if not path.exists():
            raise UserError(
                f"{path} is missing: expected the transfer of {source} there. "
                "Name the files without their last part: out for out.0 and out.1."
            )
        lines = read_rewrites(path, len(direction.sentences), source, corpus.get_scored_text())
        outputs.append(select_split(lines, split))
    return outputs
