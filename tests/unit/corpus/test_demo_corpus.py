"""The synthetic demo corpus."""

import re
from collections import Counter

from tst_search.corpus.datasets.demo import generate_demo_corpus
from tst_search.corpus.datasets.demo_grammar import NEUTRAL, TOPICS
from tst_search.corpus.normalizer import normalize


def list_sentences(corpus):
    return [line for lines in corpus.train + corpus.dev + corpus.test for line in lines]


def list_references(corpus):
    return [line for rows in corpus.references.values() for row in rows for line in row]


def count_words(lines):
    return Counter(word for line in lines for word in line.split())


def test_names_and_sizes(demo):
    assert (demo.name, demo.styles) == ("demo (synthetic)", ("negative", "positive"))
    sizes = [[len(lines) for lines in part] for part in (demo.train, demo.dev, demo.test)]
    assert sizes == [[4000, 4000], [200, 200], [100, 100]]
    assert 300 <= len(count_words(list_sentences(demo))) <= 420


def test_no_sentence_repeats_or_leaks(demo):
    lines = list_sentences(demo)
    assert len(set(lines)) == len(lines)
    assert demo.remove_leaks() == demo


def test_text_is_normalized_short_and_has_correct_articles(demo):
    for line in list_sentences(demo) + list_references(demo):
        assert normalize(line) == line
        assert 5 <= len(line.split()) <= 15, line
        assert not re.search(r"\ba [aeiou]|\ban [^aeiou]|[{}]", line), line


def test_four_references_differ_from_each_other_and_from_their_source(demo):
    directions = demo.get_directions()
    assert [(d.source, d.target) for d in directions] == [(0, 1), (1, 0)]
    for direction in directions:
        for source, row in zip(direction.sentences, direction.references, strict=True):
            assert len(row) == len(set(row) - {source}) == 4, source


def test_references_keep_the_content(demo):
    content = NEUTRAL["who"] + NEUTRAL["when"]
    for topic in TOPICS:
        content += topic.things + topic.locations
        content += [noun for aspect in topic.aspects for noun in aspect.nouns]
    pattern = re.compile(rf"\b(?:{'|'.join(content)})\b")
    for direction in demo.get_directions():
        for source, row in zip(direction.sentences, direction.references, strict=True):
            content_words = pattern.findall(source)
            assert content_words and all(pattern.findall(line) == content_words for line in row), (
                source
            )


def test_unigram_classifier_predicts_style_of_tests_and_references(demo):
    negative, positive = map(count_words, demo.train)

    def predict_style(line):
        odds = 1.0
        for word in line.split():
            odds *= (positive[word] + 1) / (negative[word] + 1)
        return int(odds > 1)

    for direction in demo.get_directions():
        rewrites = [line for row in direction.references for line in row]
        for lines, expected in (
            (direction.sentences, direction.source),
            (rewrites, direction.target),
        ):
            assert sum(predict_style(line) == expected for line in lines) > 0.9 * len(lines)


def test_neutral_words_are_about_as_common_in_both_styles(demo):
    negative, positive = map(count_words, demo.train)
    for word in ("hotel", "phone", "wife", "yesterday", "station", "overall", "!"):
        assert 0.75 < negative[word] / positive[word] < 1.33, word


def test_generation_is_deterministic(demo):
    assert generate_demo_corpus() == demo
    assert (demo.train_digest, demo.test_digest) == ("442fbd23b9e7e4dc", "dafaea0d833fcae8")
