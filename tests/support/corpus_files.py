"""Generators of small corpora, and helpers that write and compare them."""

import csv
import io
import random

WORDS = [a + b + c for a in "bdgklmprst" for b in "aeiou" for c in ("bel", "dor", "kin", "mot")]
STYLE_MARKERS = {"formal": "indeed", "informal": "lol", "poetic": "alas"}


def make_sentences(style, count, topic=None):
    """Return `count` sentences in `style`. Those with equal `topic` are parallel across styles."""
    rng = random.Random(topic or style)
    return [
        f"the {' '.join(rng.sample(WORDS, 5))} , {STYLE_MARKERS[style]} ." for _ in range(count)
    ]


def make_labeled_rows(count=60, styles=("formal", "informal"), topic=""):
    return [
        [line, style] for style in styles for line in make_sentences(style, count, style + topic)
    ]


def make_pairs(count=60, topic="pairs", styles=("informal", "formal")):
    return [
        list(row) for row in zip(*(make_sentences(s, count, topic) for s in styles), strict=True)
    ]


def format_delimited(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def write_files(directory, files):
    """Write `files`, a mapping from name to text or lines, and return `directory`."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else "".join(f"{line}\n" for line in content)
        (directory / name).write_bytes(text.encode())
    return directory


def get_contents(corpus):
    return corpus.styles, corpus.train, corpus.dev, corpus.test, corpus.references


def get_split_sizes(corpus):
    return [[len(lines) for lines in part] for part in (corpus.train, corpus.dev, corpus.test)]
