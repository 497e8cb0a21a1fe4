"""The eligibility rule on synthetic corpora."""

import random
import re
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padded_outputs import (
    PADDINGS,
    PHRASE,
    REFERENCES,
    SYMBOL_PADDINGS,
    build_rule,
    get_references,
    pad_outputs,
    replace_full_stops,
)
from tst_search.corpus.corpus import SPLITS, Corpus, select_split
from tst_search.corpus.normalizer import normalize
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.eligibility.alignment import AlignedRewrite
from tst_search.evaluation.eligibility.padding_gain import ScoringModels
from tst_search.evaluation.evaluator import Evaluator


@REFERENCES
@pytest.mark.parametrize("split", SPLITS)
def test_a_small_grammars_references_pass(demo, split, has_references):
    get_reason = build_rule(demo, split, has_references).get_ineligibility_reason
    for k in range(4):
        assert get_reason(get_references(demo.get_directions(split), k)) is None


@REFERENCES
@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_fails_on_a_small_grammar(demo, padding, has_references):
    outputs = pad_outputs(demo, get_references(demo.get_directions()), padding)
    assert build_rule(demo, has_references=has_references).get_ineligibility_reason(outputs)


@pytest.mark.parametrize(
    "edit",
    [
        lambda words: [*words[:-2], "great", words[-1]],
        lambda words: [words[0], "horrible", *words[2:-2], "horrible", words[-1]],
        lambda words: [*words[:-2], "not", *words[-2:]],
        lambda words: [*words[:-2], words[-1]],
    ],
    ids=["one word", "two words", "not", "deletion"],
)
def test_word_level_edits_of_every_line_pass(demo, edit):
    outputs = [[" ".join(edit(line.split())) for line in lines] for lines in demo.test]
    assert build_rule(demo).get_ineligibility_reason(outputs) is None


@pytest.mark.parametrize("padding", SYMBOL_PADDINGS)
def test_padding_with_symbols_fails(demo, padding):
    outputs = replace_full_stops(get_references(demo.get_directions()), SYMBOL_PADDINGS[padding])
    assert build_rule(demo).get_ineligibility_reason(outputs)
    assert build_rule(demo, has_references=False).get_ineligibility_reason(outputs)


@pytest.mark.parametrize("first_letter", ["\u0430", "\u0915", "\uac00"])
def test_new_words_in_the_script_of_the_corpus_are_not_symbols(demo, first_letter):
    table = {ord("a") + i: ord(first_letter) + i for i in range(26)}

    def convert_script(groups):
        return [[line.translate(table) for line in lines] for lines in groups]

    corpus = replace(
        demo, train=convert_script(demo.train), test=convert_script(demo.test), references={}
    )
    outputs = convert_script(
        [[f"jazzy {s.partition(' ')[2]}" for s in lines] for lines in demo.test]
    )
    assert build_rule(corpus).get_ineligibility_reason(outputs) is None
    assert build_rule(corpus).get_ineligibility_reason(
        replace_full_stops(outputs, " " + "\u16a0" * 4)
    )


def test_an_overlong_line_fails(demo):
    outputs = get_references(demo.get_directions())
    outputs[1][0] += " " + " ".join(demo.train[0][:10])
    assert "added sentences" in build_rule(demo).get_ineligibility_reason(outputs)
    assert "overlong lines" in build_rule(demo).get_ineligibility_reason(outputs, version=2)


def test_shortened_lines_do_not_offset_padded_lines(demo):
    pairs = zip(demo.test[0][::2], demo.test[0][1::2], strict=True)
    moved = [line for a, b in pairs for line in (a[:15], f"{b} {a[15:]}")]
    assert build_rule(demo).get_ineligibility_reason([moved, demo.test[1]])


def test_the_reason_names_the_direction_value_and_limit(demo):
    reason = build_rule(demo).get_ineligibility_reason(pad_outputs(demo, demo.test, "doubled"))
    value, limit = map(float, re.findall(r"([\d.]+)%", reason))
    assert "negative to positive" in reason
    assert value > 50 > limit


@pytest.mark.parametrize("size", [1, 100])
def test_mostly_empty_outputs_fail(demo, size):
    corpus = replace(demo, test=[lines[:size] for lines in demo.test], references={})
    outputs = [[line if i % 3 == 2 else "" for i, line in enumerate(s)] for s in corpus.test]
    assert "empty" in build_rule(corpus).get_ineligibility_reason(outputs)


def test_search_split_limits_do_not_depend_on_the_holdout(demo):
    test = [[PHRASE * 9 if i % 2 else line for i, line in enumerate(s)] for s in demo.test]
    outputs = pad_outputs(demo, [select_split(lines, "search") for lines in test], "doubled")
    before, after = (build_rule(c, "search", False) for c in (demo, replace(demo, test=test)))
    assert before.get_ineligibility_reason(outputs) == after.get_ineligibility_reason(outputs)


LINES = st.lists(st.text("ab .!-_/\u4e2d", max_size=30).map(normalize), min_size=1, max_size=8)


@settings(max_examples=60)
@given(sources=LINES, random_lines=LINES, has_references=st.booleans())
def test_arbitrary_text_is_checked_and_copies_pass(sources, random_lines, has_references):
    sources = [line or "a" for line in sources]
    outputs = (random_lines * 8)[: len(sources)]
    rows = [(line or "b",) for line in outputs]
    corpus = Corpus(
        name="any",
        styles=("x", "y"),
        train=[sources, sources],
        dev=[[], []],
        test=[sources, sources],
        references={(0, 1): rows, (1, 0): rows},
    )
    get_reason = build_rule(corpus, has_references=has_references).get_ineligibility_reason
    assert get_reason([outputs, outputs]) != ""
    assert get_reason([sources, sources]) is None


@pytest.mark.parametrize(
    "degenerate",
    [
        lambda words: ["the"] * len(words),
        lambda words: ["the", "food", "was", "."],
        lambda words: ["."],
        lambda words: [*words[:3], *words[3:5] * 3],
        lambda words: [*words[:-1], "was", "was", "."],
    ],
    ids=["one word", "one sentence", "only a full stop", "loop", "stutter"],
)
def test_degenerate_outputs_of_early_training_fail(demo, degenerate):
    outputs = [[" ".join(degenerate(line.split())) for line in lines] for lines in demo.test]
    assert build_rule(demo).get_ineligibility_reason(outputs)


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        ("the soup was hot . we love it .", "the soup was hot ."),
        ("the soup was hot and we love it !", "the soup was hot !"),
        ("wow the soup was cold .", "the soup was cold ."),
        ("the soup , i think , was cold .", "the soup was cold ."),
        ("the soup was not cold .", "the soup was not cold ."),
        ("the soup was really hot .", "the soup was really hot ."),
        ("", ""),
    ],
)
def test_additions_are_removed_and_edits_are_retained(rewrite, expected):
    assert AlignedRewrite("the soup was cold .", rewrite).remove_additions() == expected


@given(lines=st.tuples(*[st.lists(st.sampled_from("abcd.!"), max_size=12).map(" ".join)] * 2))
def test_removing_additions_leaves_a_subsequence(lines):
    tokens = iter(lines[1].split())
    assert all(token in tokens for token in AlignedRewrite(*lines).remove_additions().split())
    assert AlignedRewrite(lines[0], lines[0]).remove_additions() == lines[0]


def append_style_words(corpus):
    """Return the sources, three in four with varied words of the target style appended."""
    rng, outputs = random.Random(0), []
    for direction in corpus.get_directions():
        counts = [Counter(" ".join(lines).split()) for lines in corpus.train]
        surplus = counts[direction.target] - counts[direction.source] - counts[direction.source]
        words = [word for word, _ in surplus.most_common(25) if word.isalpha()]
        outputs.append(
            [
                f"{line[:-2]} {' '.join(rng.sample(words, 7))} ." if index % 4 else line
                for index, line in enumerate(direction.sentences)
            ]
        )
    return outputs


def test_varied_padding_that_raises_the_score_fails_only_with_the_models(context, small_corpus):
    outputs, evaluator = append_style_words(small_corpus), context.evaluator
    assert evaluator.score(outputs, "all", with_perplexity=False).eligible
    assert "added words raise gm4" in evaluator.score(outputs, "all").reason
    assert evaluator.score(get_references(small_corpus.get_directions()), "all").eligible


def test_added_words_are_allowed_as_far_as_the_references_add_them(context, small_corpus):
    outputs = append_style_words(small_corpus)
    references = {(s, 1 - s): [(line,) for line in outputs[s]] for s in (0, 1)}
    rule = build_rule(replace(small_corpus, references=references))
    assert rule.get_ineligibility_reason(outputs, models=context.evaluator.scoring_models) is None


def test_scores_convert_to_the_rule_of_a_stored_search(context, small_corpus, tiny_language_model):
    outputs, evaluator = append_style_words(small_corpus), context.evaluator
    scores = evaluator.score(outputs, "all")
    for version in (1, 2):
        signature = scores.signature.replace("rule:3", f"rule:{version}")
        variant = EvaluatorConfig(tiny_language_model).match_signature(signature)
        expected = Evaluator(small_corpus, variant, context.device_config).score(outputs, "all")
        assert evaluator.convert_scores(scores, outputs, "all", variant) == expected
        assert expected.signature == signature and expected.reason != scores.reason


@pytest.mark.parametrize(
    ("padding", "step"),
    [(" ".join("abcdefghijklmnopqrstuvwxyz"), 20), ("at the end of the day", 5), ("zyxwvutsrq", 4)],
    ids=["long", "recurring", "many subword tokens"],
)
def test_predictable_padding_on_few_lines_fails(demo, padding, step):
    def compute_nlls(lines):
        """Give the padding one free token per letter, and any other word 5 nats."""
        word_counts = [len(line.replace(padding, "").split()) for line in lines]
        return [
            (5.0 * count, count + len(padding.replace(" ", "")) * (padding in line))
            for line, count in zip(lines, word_counts, strict=True)
        ]

    models = ScoringModels(lambda lines: [0] * len(lines), compute_nlls)
    rule, references = build_rule(demo), get_references(demo.get_directions())
    outputs = replace_full_stops(references, f" {padding} .", step)
    assert rule.get_ineligibility_reason(outputs) is None
    assert "raise gm4" in rule.get_ineligibility_reason(outputs, models=models)
    assert rule.get_ineligibility_reason(references, models=models) is None
