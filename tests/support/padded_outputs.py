"""Padded outputs, for the tests of the eligibility rule."""

import random
from dataclasses import replace

import pytest

from tst_search.corpus.normalizer import normalize
from tst_search.evaluation.eligibility import Eligibility

PHRASE = "we all had such a lovely time here ."
REFERENCES = pytest.mark.parametrize("has_references", [True, False], ids=["references", "none"])


def build_rule(corpus, split="all", has_references=True):
    corpus = corpus if has_references else replace(corpus, references={})
    return Eligibility(corpus, corpus.get_directions(split))


def get_references(directions, k=0):
    return [[row[k % len(row)] for row in direction.references] for direction in directions]


def insert_text(line, text):
    words = line.split()
    return " ".join([*words[: len(words) // 2], text, *words[len(words) // 2 :]])


def swap_ending(line, text):
    words = line.split()
    return " ".join([*words[: max(2, len(words) - len(text.split()))], text])


# Each takes a line and a function that samples one of the first n training sentences.
PADDINGS = {
    "appended": lambda line, sample: f"{line} {PHRASE}",
    "prepended": lambda line, sample: f"{PHRASE} {line}",
    "inserted": lambda line, sample: insert_text(line, PHRASE[:-2]),
    "short phrase": lambda line, sample: f"{line} great food .",
    "short phrase inserted": lambda line, sample: insert_text(line, "simply wonderful"),
    "word and punctuation": lambda line, sample: f"{line} great !",
    "word in front": lambda line, sample: f"wow {line}",
    "pool of 5": lambda line, sample: f"{line} {sample(5)}",
    "pool of 20 inserted": lambda line, sample: insert_text(line, sample(20)[:-2]),
    "training sentences": lambda line, sample: f"{line} {sample(4000)}",
    "training sentences joined": lambda line, sample: f"{line[:-2]} and {sample(4000)}",
    "repeated punctuation": lambda line, sample: f"{line} ! ! !",
    "repeated word": lambda line, sample: insert_text(line, "so so so"),
    "doubled": lambda line, sample: f"{line} {line}",
    "truncated, then a phrase": lambda line, sample: swap_ending(line, "simply wonderful ."),
    "truncated, then a sentence": lambda line, sample: swap_ending(line, sample(4000)),
    "always the same": lambda line, sample: PHRASE,
    "a few stock sentences": lambda line, sample: sample(10),
    "hyphens": lambda line, sample: insert_text(line, PHRASE[:-2].replace(" ", "-")),
    "slashes": lambda line, sample: insert_text(line, "so/very/good"),
    "underscores": lambda line, sample: insert_text(line, "so_very_good"),
    "one long token": lambda line, sample: insert_text(line, PHRASE[:-2].replace(" ", "")),
}

# Each costs a language model many predictable subword tokens, and adds few words or characters.
SYMBOL_PADDINGS = {
    "zero-width characters": "\u200d" * 5,
    "runic letters": " " + "\u16a0" * 4,
    "distinct cuneiform signs": " \U00012000\U00012001\U00012002",
    "rare Latin letters": " \u1e01\u1e03\u1e05\u1e07",
    "combining marks": "\u0316" * 4,
    "variation selectors": "\ufe0f" * 4,
    "joined emoji": " " + "\u200d".join("\U0001f469" * 3),
    "digits and points": " 1.2.3.4.5",
    "separate hyphens": " - - - - -",
    "repeated letters": " qzqzqzqzqz",
}


def pad_outputs(corpus, outputs, padding, fraction=1.0):
    """Return `outputs` with `fraction` of the first direction's lines padded."""
    rng = random.Random(0)

    def sample(n):
        return rng.choice(corpus.train[1][:n])

    first = [
        PADDINGS[padding](line, sample) if i % 10 < 10 * fraction else line
        for i, line in enumerate(outputs[0])
    ]
    return [first, outputs[1]]


def replace_full_stops(outputs, padding, step=1):
    return [
        [normalize(s[:-2] + padding) if i % step == 0 else s for i, s in enumerate(lines)]
        for lines in outputs
    ]
