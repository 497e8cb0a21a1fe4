"""The option `--direction SOURCE:TARGET`."""

from collections.abc import Sequence
from dataclasses import replace

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import UserError, format_suggestion


def parse_direction(reader_options: ReaderOptions, styles: Sequence[str]) -> tuple[int, int] | None:
    """Return the indices in `styles` of the direction in `reader_options`, or None without one.

    Raises:
        UserError: The option does not name two different styles.
    """
    if not (text := reader_options.transfer_direction):
        return None
    names = [name.strip() for name in text.split(":")]
    if len(names) != 2 or names[0] == names[1]:
        raise UserError(
            "--direction: expected SOURCE:TARGET with two different styles, such as "
            f"{':'.join(styles[:2])}, not '{text}'."
        )
    for name in names:
        if name not in styles:
            raise UserError(
                f"--direction: '{name}' is not a style. {format_suggestion(name, styles)}"
            )
    return styles.index(names[0]), styles.index(names[1])


def select_directions(corpus: Corpus, reader_options: ReaderOptions) -> Corpus:
    """Apply the direction in `reader_options` to `corpus`, and drop the unscored pairs.

    Raises:
        UserError: The option is invalid, or its source style has fewer than two test sentences.
    """
    if direction := parse_direction(reader_options, corpus.styles):
        if len(corpus.test[direction[0]]) < 2:
            raise UserError(
                f"--direction: the style '{corpus.styles[direction[0]]}' has fewer than two test "
                "sentences, so it cannot be the source."
            )
        references = {key: rows for key, rows in corpus.references.items() if key == direction}
        corpus = replace(corpus, direction=direction, references=references)
    scored_keys = {(d.source, d.target) for d in corpus.get_directions()}
    if corpus.pairs.keys() <= scored_keys:
        return corpus
    return replace(corpus, pairs={k: rows for k, rows in corpus.pairs.items() if k in scored_keys})
