"""The eligibility rule on public corpora and published outputs."""

from dataclasses import replace

import pytest

from padded_outputs import (
    PADDINGS,
    REFERENCES,
    SYMBOL_PADDINGS,
    build_rule,
    get_references,
    pad_outputs,
    replace_full_stops,
)
from tst_search.corpus.corpus import SPLITS, Corpus, select_split
from tst_search.corpus.normalizer import normalize
from tst_search.corpus.readers.lines import read_lines
from tst_search.evaluation.eligibility import Eligibility


def read_system(prefix):
    return [read_lines(prefix.with_suffix(f".{style}")) for style in "01"]


@pytest.fixture(scope="module")
def systems(public_data, yelp):
    """Unpadded outputs for the whole Yelp test set."""
    files = [*public_data.glob("yelp-systems*/*.0"), *public_data.glob("yelp/reference*.0")]
    assert len(files) == 20
    return {"copy": yelp.test} | {path.stem: read_system(path) for path in files}


@pytest.fixture(scope="module")
def yelp_rule(yelp):
    return build_rule(yelp)


@REFERENCES
@pytest.mark.parametrize("split", SPLITS)
def test_published_systems_pass_and_padded_files_fail(
    public_data, yelp, systems, split, has_references
):
    get_reason = build_rule(yelp, split, has_references).get_ineligibility_reason
    for name, outputs in systems.items():
        assert get_reason([select_split(lines, split) for lines in outputs]) is None, name
    for name in ("repetition", "stock_phrase"):
        outputs = read_system(public_data / "yelp-padded" / name)
        assert get_reason([select_split(lines, split) for lines in outputs]), name


@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_one_direction_of_a_good_system_fails(yelp, systems, yelp_rule, padding):
    fraction = 1.0 if padding == "word in front" else 0.5  # one word resembles a valid edit
    for name in ("copy", "dirr", "bart_lai"):
        assert yelp_rule.get_ineligibility_reason(
            pad_outputs(yelp, systems[name], padding, fraction)
        ), name


@pytest.mark.parametrize("padding", ["appended", "prepended", "short phrase", "training sentences"])
def test_an_extra_sentence_on_10_percent_of_lines_fails(yelp, systems, yelp_rule, padding):
    assert yelp_rule.get_ineligibility_reason(
        pad_outputs(yelp, systems["dirr"], padding, fraction=0.1)
    )


@pytest.mark.parametrize("size", [20, 50, 100])
def test_small_test_sets_allow_for_sampling_noise(yelp, systems, size):
    for start in range(0, 500, 100):
        part = slice(start, start + size)
        directions = [
            replace(d, sentences=d.sentences[part], references=d.references[part])
            for d in yelp.get_directions()
        ]
        get_reason = Eligibility(yelp, directions).get_ineligibility_reason
        for name, outputs in systems.items():
            assert get_reason([lines[part] for lines in outputs]) is None, name
        assert get_reason(pad_outputs(yelp, [lines[part] for lines in yelp.test], "short phrase"))


@REFERENCES
def test_a_task_may_lengthen_text(public_data, has_references):
    directory = public_data / "captions"
    rows = [
        [
            line.split("\t")
            for line in (directory / f"reference.{s}").read_text("utf-8").splitlines()
        ]
        for s in "01"
    ]
    captions = Corpus(
        name="captions",
        styles=("0", "1"),
        train=[read_lines(directory / f"sentiment.train.{s}") for s in "01"],
        dev=[[], []],
        test=[[normalize(row[0]) for row in table] for table in rows],
        references={(s, 1 - s): [(normalize(row[1]),) for row in rows[s]] for s in (0, 1)},
    )
    get_reason = build_rule(captions, has_references=has_references).get_ineligibility_reason
    assert get_reason(get_references(captions.get_directions())) is None
    assert get_reason(pad_outputs(captions, captions.test, "short phrase"))


def test_a_task_may_shorten_text(public_data):
    table = (public_data / "paradetox" / "paradetox.tsv").read_text("utf-8").splitlines()[1:1500]
    toxic, neutral = ([normalize(line.split("\t")[i]) for line in table] for i in (0, 1))
    corpus = Corpus(
        name="paradetox",
        styles=("toxic", "neutral"),
        train=[toxic[500:], neutral[500:]],
        dev=[[], []],
        test=[toxic[:500], []],
        references={(0, 1): [(line,) for line in neutral[:500]]},
    )
    assert build_rule(corpus).get_ineligibility_reason([neutral[:500]]) is None
    assert (
        build_rule(corpus, has_references=False).get_ineligibility_reason([neutral[:500], []])
        is None
    )


@pytest.mark.parametrize("padding", SYMBOL_PADDINGS)
def test_symbols_fail_only_from_version_two(systems, yelp_rule, padding):
    outputs = replace_full_stops(systems["dirr"], SYMBOL_PADDINGS[padding])
    assert "symbols" in yelp_rule.get_ineligibility_reason(outputs)
    assert "symbols" in yelp_rule.get_ineligibility_reason(outputs, version=2)
    assert yelp_rule.get_ineligibility_reason(outputs, version=1) is None


def test_runs_of_symbols_on_few_lines_fail(systems, yelp_rule):
    outputs = replace_full_stops(systems["dirr"], "\u200d" * 8, step=40)
    assert "runs of symbols" in yelp_rule.get_ineligibility_reason(outputs)


def test_version_two_still_rejects_what_it_did(systems, yelp_rule):
    assert yelp_rule.get_ineligibility_reason(systems["b_gst"], version=2)
    assert yelp_rule.get_ineligibility_reason(systems["dirr"], version=2) is None
