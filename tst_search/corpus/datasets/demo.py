"""A small synthetic corpus of reviews, sampled from a grammar, to try a search without data."""

import random
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice, product
from typing import NamedTuple

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.datasets.demo_grammar import FRAMES, NEUTRAL, OPINIONS, TOPICS, Opinion

STYLES = ("negative", "positive")
TRAIN_SIZE, DEV_SIZE, TEST_SIZE = 4000, 200, 100  # sentences in each style
REFERENCE_COUNT = 4
SENTENCE_LENGTHS = range(5, 16)

# The first letter suffices: the grammar has no word like "hour" or "useful" after an article.
_A_BEFORE_VOWEL = re.compile(r"\ba (?=[aeiou])")


class _SentenceTemplate(NamedTuple):
    """A sentence with a placeholder for each style-dependent phrase."""

    format_string: str  # with `{}` in place of each opinion
    opinions: list[Opinion]
    pairs: list[tuple[str, ...]]  # the (negative, positive) pair drawn from each opinion

    def fill(self, phrases: Sequence[str]) -> str:
        """Return the sentence with `phrases` in its placeholders, and its articles corrected."""
        return _A_BEFORE_VOWEL.sub("an ", self.format_string.format(*phrases))

    def generate_references(self, style: int) -> tuple[str, ...]:
        """Return rewrites in `style`: the direct antonyms first, then frequent synonyms."""
        choices = [
            enumerate(dict.fromkeys(pair[style] for pair in (sampled_pair, *opinion)))
            for sampled_pair, opinion in zip(self.pairs, self.opinions, strict=True)
        ]
        ranked = sorted(product(*choices), key=lambda row: sum(rank for rank, _ in row))
        return tuple(self.fill([phrase for _, phrase in row]) for row in ranked[:REFERENCE_COUNT])


def generate_demo_corpus() -> Corpus:
    """Return the same negative and positive reviews on every call, with disjoint splits."""
    rng = random.Random(0)
    seen_sentences: set[str] = set()

    def sample_sentences(style: int, count: int) -> dict[str, _SentenceTemplate]:
        return dict(islice(_iter_new_sentences(rng, style, seen_sentences), count))

    test = [sample_sentences(style, TEST_SIZE) for style in (0, 1)]
    references = {
        (source, target): [
            template.generate_references(target) for template in test[source].values()
        ]
        for source, target in ((0, 1), (1, 0))
    }
    seen_sentences.update(line for rows in references.values() for row in rows for line in row)
    return Corpus(
        name="demo (synthetic)",
        styles=STYLES,
        test=[list(templates) for templates in test],
        references=references,
        dev=[list(sample_sentences(style, DEV_SIZE)) for style in (0, 1)],
        train=[list(sample_sentences(style, TRAIN_SIZE)) for style in (0, 1)],
    )


def _iter_new_sentences(
    rng: random.Random, style: int, seen_sentences: set[str]
) -> Iterator[tuple[str, _SentenceTemplate]]:
    """Yield endless sentences in `style` that are not in `seen_sentences`, and add them to it."""
    while True:
        template = _sample_template(rng)
        sentence = template.fill([pair[style] for pair in template.pairs])
        if sentence not in seen_sentences and sentence.count(" ") + 1 in SENTENCE_LENGTHS:
            seen_sentences.add(sentence)
            yield sentence, template


def _sample_template(rng: random.Random) -> _SentenceTemplate:
    """Sample a template independently of the style, so that neutral words do not predict it."""
    topic = _sample_zipf(rng, TOPICS)
    neutral_slots = {
        **NEUTRAL,
        "thing": topic.things,
        "did": topic.actions,
        "place": topic.locations,
    }
    aspects = list(topic.aspects)
    words: list[str] = []
    opinions: list[Opinion] = []
    frame = _sample_zipf(rng, FRAMES)
    # Nouns are sampled first, since the article and the adjective before a noun depend on it.
    subjects = []
    for _ in range(frame.count("{noun")):
        aspect = _sample_zipf(rng, aspects)
        aspects.remove(aspect)
        subjects.append((aspect, _sample_zipf(rng, aspect.nouns)))

    for token in frame.split():
        slot = token.strip("{2}")
        if slot == token:
            words.append(token)
        elif slot in neutral_slots:
            words.append(_sample_zipf(rng, neutral_slots[slot]))
        elif slot in OPINIONS:
            words.append("{}")
            opinions.append(OPINIONS[slot])
        else:
            aspect, noun = subjects[1 if "2" in token else 0]
            if slot in ("noun", "was", "a"):
                copula, article = ("were", "") if noun.endswith("s") else ("was", "a")
                words.append({"noun": noun, "was": copula, "a": article}[slot])
            else:
                words.append("{}")
                positive_adjective = aspect.adjectives[0][1]
                predicates = (*aspect.adjectives, (f"not {positive_adjective}", positive_adjective))
                opinions.append(
                    {"adj": aspect.adjectives, "pred": predicates, "verb": aspect.verbs}[slot]
                )
    pairs = [_sample_zipf(rng, opinion) for opinion in opinions]
    return _SentenceTemplate(" ".join(filter(None, words)), opinions, pairs)


def _sample_zipf[T](rng: random.Random, entries: Sequence[T]) -> T:
    """Sample one of `entries`, with Zipf weights that favor the earlier ones."""
    # Only `random()` is guaranteed to give the same sequence in every Python version.
    cumulative_weights = _get_cumulative_zipf_weights(len(entries))
    return entries[bisect(cumulative_weights, rng.random() * cumulative_weights[-1])]


@cache
def _get_cumulative_zipf_weights(count: int) -> list[float]:
    return list(accumulate(1 / (rank + 2) for rank in range(count)))
