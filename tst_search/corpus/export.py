"""Export of a corpus in the standard directory layout."""

import os
from itertools import zip_longest
from pathlib import Path

from tst_search.corpus.corpus import Corpus, get_direction_suffix
from tst_search.corpus.readers.lines import encode_lines
from tst_search.errors import UserError
from tst_search.storage.atomic_io import make_directory, write_atomically


def write_corpus(corpus: Corpus, out: str | os.PathLike[str]) -> Path:
    """Write `corpus` as normalized `train.S`, `dev.S`, `test.S` and `referenceN.S` files.

    Returns:
        The directory `out`, which is created if necessary.

    Raises:
        UserError: `out` is not writable, or contains a file that differs from the corpus's.
    """
    contents = {
        f"{split}.{style}": encode_lines(lines)
        for split, lines_by_style in (
            ("test", corpus.test),
            ("dev", corpus.dev),
            ("train", corpus.train),
        )
        for style, lines in zip(corpus.styles, lines_by_style, strict=True)
        if lines
    }
    for (source, target), rows in corpus.references.items():
        suffix = get_direction_suffix(corpus.styles, source, target)
        for index, column in enumerate(zip_longest(*rows, fillvalue="")):
            contents[f"reference{index}.{suffix}"] = encode_lines(column)
    directory = make_directory(Path(out).expanduser())
    try:
        for path in sorted(directory.glob("[!.]*")):
            if path.name not in contents or path.read_bytes() != contents[path.name]:
                raise UserError(
                    f"{directory} already contains {path.name}, which differs from this corpus: "
                    "set --out to a new or empty directory."
                )
        for name, content in contents.items():
            write_atomically(directory / name, content)
    except OSError as error:
        raise UserError(f"Cannot write to {directory}: {error.strerror}.") from None
    return directory
