import csv
import logging
import os
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_files import (
    format_delimited,
    get_contents,
    get_split_sizes,
    make_sentences,
    write_files,
)
from tst_search import UserError, load_corpus
from tst_search.corpus import describe_corpus, write_corpus
from tst_search.corpus.readers.alignment import align
from tst_search.corpus.readers.lines import MAX_FILE_BYTES

STYLES = ("formal", "informal")
TRAIN = {style: make_sentences(style, 100) for style in STYLES}
DEV = {style: make_sentences(style, 10, f"dev {style}") for style in STYLES}
TEST = {style: make_sentences(style, 30, f"test {style}") for style in STYLES}
# Keyed by source style.
REWRITES = {s: make_sentences(t, 30, f"test {s}") for s, t in (STYLES, STYLES[::-1])}
TRAIN_FILES = {f"train.{style}": TRAIN[style] for style in STYLES}
TEST_FILES = {f"test.{style}": TEST[style] for style in STYLES}


def get_references(style):
    return [(line,) for line in REWRITES[style]]


def join_with_tabs(*columns):
    return ["\t".join(row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize(
    ("split_pattern", "reference_pattern"),
    [
        ("{split}.{s}", "reference0.{s}"),
        ("{split}.{s}", "references/reference0.{s}"),
        ("sentiment.{split}.{s}", "reference.{s}"),
        ("{split}.{s}.txt", "reference0.{s}.txt"),
        ("{split}_{s}.txt", "ref_{s}.txt"),
        ("{s}.{split}", "{t}.ref0"),
        ("{s}-{split}.txt", "{s}-test-ref1.txt"),
        ("{split}/{s}", "test/{t}.ref0"),
        ("{s}/{split}.txt", "{s}/reference.txt"),
        ("{split}.{s}.nltktok", "test.{t}.ref.nltktok"),
    ],
)
@pytest.mark.parametrize("dev", ["dev", "valid", "tune"])
def test_every_layout_gives_the_same_corpus(split_pattern, reference_pattern, dev, tmp_path):
    files = {"README.md": "About.", "LICENSE": "Free.", "outputs/test.formal": "x", "a.zip": "x"}
    for source, target in (STYLES, STYLES[::-1]):
        for split, lines in (("train", TRAIN), (dev, DEV), ("test", TEST)):
            files[split_pattern.format(split=split, s=source)] = lines[source]
        files[reference_pattern.format(s=source, t=target)] = REWRITES[source]
    summary = describe_corpus(write_files(tmp_path, files))
    expected_references = {(0, 1): get_references("formal"), (1, 0): get_references("informal")}
    parts = ([*part.values()] for part in (TRAIN, DEV, TEST))
    assert get_contents(summary.corpus) == (STYLES, *parts, expected_references)
    assert {*summary.load_report.unread_files} == {
        "README.md",
        "LICENSE",
        "outputs/test.formal",
        "a.zip",
    }


@pytest.mark.parametrize("name", ["{}.txt", "{}", "train.{}", "reviews.{}", "{}.csv"])
def test_missing_splits_are_generated(name, tmp_path):
    files = {name.format(style): TRAIN[style] for style in STYLES}
    if name.endswith("csv"):
        files = {
            n: format_delimited([["id", "text"], *enumerate(lines)]) for n, lines in files.items()
        }
    summary = describe_corpus(write_files(tmp_path, files | {"README.txt": "About."}))
    corpus = summary.corpus
    assert (corpus.styles, get_split_sizes(corpus)) == (STYLES, [[85, 85], [5, 5], [10, 10]])
    assert sorted(corpus.train[0] + corpus.dev[0] + corpus.test[0]) == sorted(TRAIN["formal"])
    assert summary.to_json()["made"] == {"test": [*STYLES], "dev": [*STYLES]}
    assert (summary.to_json()["dropped"], corpus.references) == ([], {})


def test_generated_splits_depend_on_seed_and_not_on_line_order(tmp_path):
    original = write_files(tmp_path / "a", TRAIN_FILES)
    reordered = write_files(
        tmp_path / "b", {name: lines[::-1] for name, lines in TRAIN_FILES.items()}
    )
    assert (
        load_corpus(original).test
        == load_corpus(reordered).test
        != load_corpus(original, split_seed=1).test
    )


@pytest.mark.parametrize(
    ("counts", "dev", "test"),
    [
        ((1000, 1000), [50, 50], [100, 100]),
        ((12_000, 200), [500, 10], [500, 20]),
        ((2000, 2000, 2000), [100, 100, 100], [166, 166, 166]),
    ],
)
def test_generated_splits_scale_with_corpus_size(counts, dev, test, tmp_path):
    files = {f"{s}.txt": [f"line s{s}n{n}" for n in range(count)] for s, count in enumerate(counts)}
    assert get_split_sizes(load_corpus(write_files(tmp_path, files)))[1:] == [dev, test]


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 30)), min_size=2, max_size=3), st.integers(0, 9))
def test_generated_splits_are_disjoint_and_line_counts_add_up(
    tmp_path_factory, shared_line_ids, seed
):
    files = {
        f"s{s}.txt": [f"own s{s}n{n}" for n in range(6)] + [f"shared {n}" for n in numbers]
        for s, numbers in enumerate(shared_line_ids)
    }
    summary = describe_corpus(write_files(tmp_path_factory.mktemp("made"), files), split_seed=seed)
    corpus = summary.corpus
    held_out_lines = [line for lines in corpus.dev + corpus.test for line in lines]
    assert len(held_out_lines) == len(set(held_out_lines))
    assert corpus.remove_leaks() == corpus
    retained_count = sum(map(sum, get_split_sizes(corpus)))
    assert retained_count + summary.load_report.dropped_counts.total() == sum(
        map(len, files.values())
    )


def test_standard_layout_is_resplit_only_by_size_options(tmp_path):
    directory = write_files(tmp_path, TRAIN_FILES | TEST_FILES)
    assert get_split_sizes(load_corpus(directory)) == [[100, 100], [0, 0], [30, 30]]
    assert get_split_sizes(load_corpus(directory, dev_size=7, test_size=12)) == [
        [93, 93],
        [7, 7],
        [12, 12],
    ]


def test_large_test_split_is_sampled_except_in_standard_layout(tmp_path):
    large_split = [f"line {n}" for n in range(5001)]
    files = (
        TRAIN_FILES
        | TEST_FILES
        | {"test.formal": large_split, "train.formal": TRAIN["formal"] + large_split[:50]}
    )
    standard_summary = describe_corpus(write_files(tmp_path / "a", files))
    assert len(standard_summary.corpus.test[0]) == 5001
    assert "--test-size 500 takes a sample" in str(standard_summary)
    sampled_summary = describe_corpus(
        write_files(tmp_path / "b", {f"{n}.txt": lines for n, lines in files.items()})
    )
    assert len(sampled_summary.corpus.test[0]) == 500
    assert "left out 4,501 lines beyond a sample" in str(sampled_summary)
    assert not set(large_split) & set(
        sampled_summary.corpus.train[0] + sampled_summary.corpus.dev[0]
    )


def test_dropped_lines_are_counted_and_logged(tmp_path, caplog):
    extra_lines = [TEST["informal"][0].upper(), REWRITES["informal"][1], "word " * 251]
    files = {
        "train.formal": TRAIN["formal"] + extra_lines,
        "reference.informal": REWRITES["informal"],
    }
    with caplog.at_level(logging.INFO):
        assert (
            load_corpus(write_files(tmp_path, TRAIN_FILES | TEST_FILES | files)).train[0]
            == TRAIN["formal"]
        )
    assert caplog.messages == [
        "train.formal: left out 1 line of over 250 tokens.",
        "train.formal: left out 2 lines also found in dev, test or references.",
    ]


def test_parallel_files_are_split_by_line_and_give_references(tmp_path):
    files = {f"{style}.txt": make_sentences(style, 100, "same") for style in STYLES}
    corpus = load_corpus(write_files(tmp_path, files))
    assert get_split_sizes(corpus) == [[85, 85], [5, 5], [10, 10]]
    assert corpus.references[0, 1] == [(s.replace("indeed", "lol"),) for s in corpus.test[0]]
    assert corpus.references[1, 0] == [(line,) for line in corpus.test[0]]


def test_parallel_test_files_are_references_except_in_standard_layout(tmp_path):
    files = TRAIN_FILES | {"test.formal": TEST["formal"], "test.informal": REWRITES["formal"]}
    standard_summary = describe_corpus(write_files(tmp_path / "a", files))
    assert not standard_summary.corpus.references
    assert "copy it to reference.formal" in str(standard_summary)
    corpus = load_corpus(
        write_files(tmp_path / "b", {f"{n}.tok": lines for n, lines in files.items()})
    )
    assert corpus.references[0, 1] == get_references("formal")


@pytest.mark.parametrize("third", [[], [["formal"] * 30], [["1"] * 30]])
@pytest.mark.parametrize("tests", [{}, {"test.informal": TEST["informal"]}])
@pytest.mark.parametrize("header", [[], ["Source\tRewrite"]])
def test_source_rewrite_pairs_define_one_direction(third, tests, header, tmp_path):
    lines = header + join_with_tabs(TEST["informal"], REWRITES["informal"], *third)
    corpus = load_corpus(write_files(tmp_path, TRAIN_FILES | tests | {"reference.informal": lines}))
    assert corpus.test == [[], TEST["informal"]]
    assert corpus.references == {(1, 0): get_references("informal")}
    assert [direction.suffix for direction in corpus.get_directions()] == ["informal"]


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_references_are_read_from_spreadsheet_exports(separator, quoting, tmp_path):
    rows = zip(TEST["formal"], REWRITES["formal"], (f"note {n}" for n in range(30)), strict=True)
    text = format_delimited([["formal", "informal", "notes"], *rows], separator, quoting=quoting)
    summary = describe_corpus(
        write_files(tmp_path, TRAIN_FILES | TEST_FILES | {"reference.formal": text})
    )
    assert summary.corpus.references == {(0, 1): get_references("formal")}
    assert "column 3 contains no rewrites" in str(summary)


@pytest.mark.parametrize("end", [" , please", "\t"])
def test_a_reference_that_only_extends_its_source_is_not_split(end, tmp_path):
    lines = [line.replace(" ,", "") for line in TEST["formal"]]
    files = {"test.formal": lines, "reference.formal": [line + end for line in lines]}
    corpus = load_corpus(write_files(tmp_path, TRAIN_FILES | files))
    assert corpus.references == {(0, 1): [((line + end).strip(),) for line in lines]}


def test_references_may_vary_in_number(tmp_path):
    test, first = TEST["formal"], REWRITES["formal"]
    second = [f"so {line}" if n % 3 == 0 else "" for n, line in enumerate(first)]
    rows = [tuple(filter(None, row)) for row in zip(first, second, strict=True)]
    repeated = [
        f"{line}\t{rewrite}" for line, row in zip(test, rows, strict=True) for rewrite in row
    ]
    for n, files in enumerate(
        [
            {"reference2.formal": first, "reference10.formal": second},
            {"reference.formal": join_with_tabs(test, first, second)},
            {"reference.formal": repeated},
            {"reference0.formal": first, "reference1.formal": join_with_tabs(test, second)},
        ]
    ):
        corpus = load_corpus(write_files(tmp_path / str(n), TRAIN_FILES | TEST_FILES | files))
        assert corpus.references == {(0, 1): rows}


def test_three_styles_name_the_target_in_the_file_name_or_a_third_column(tmp_path):
    poetic = make_sentences("poetic", 30, "test formal")
    files = TRAIN_FILES | TEST_FILES | {"train.poetic": make_sentences("poetic", 50)}
    files_by_name = {
        "reference0.formal.informal": REWRITES["formal"],
        "reference0.formal.poetic": poetic,
    }
    targets = ["informal"] * 30 + ["poetic"] * 30
    files_by_column = {
        "reference.formal": join_with_tabs(TEST["formal"] * 2, REWRITES["formal"] + poetic, targets)
    }
    corpus = load_corpus(write_files(tmp_path / "a", files | files_by_name))
    assert [d.suffix for d in corpus.get_directions()] == ["formal.informal", "formal.poetic"]
    assert get_contents(
        load_corpus(write_files(tmp_path / "b", files | files_by_column))
    ) == get_contents(corpus)
    assert get_contents(load_corpus(write_corpus(corpus, tmp_path / "c"))) == get_contents(corpus)
    two_style_corpus = load_corpus(tmp_path / "a", styles=("Formal", "verse=poetic"))
    assert (two_style_corpus.styles, [*two_style_corpus.references]) == (
        ("formal", "verse"),
        [(0, 1)],
    )
    with pytest.raises(UserError, match=r"Rename it to reference0\.S\.T"):
        load_corpus(write_files(tmp_path / "d", files | {"reference0.formal": poetic}))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (REWRITES["formal"][:12] + REWRITES["formal"][13:] + ["x"], "line 13: .* sentence 14 of"),
        (["rewrite", *REWRITES["formal"][:-1]], "line 2: .* misaligned"),
        (sorted(REWRITES["formal"]), "misaligned"),
        (
            join_with_tabs(TEST["formal"], REWRITES["formal"])[::-1],
            "line 1: the text before the tab",
        ),
        (join_with_tabs(TEST["formal"], REWRITES["formal"])[1:], "has 29 lines"),
        (
            join_with_tabs(TEST["formal"], REWRITES["formal"], ["formal"] * 30),
            "both source and target",
        ),
    ],
)
def test_misaligned_references_are_rejected(lines, message, tmp_path):
    with pytest.raises(UserError, match=rf"reference\.formal.*{message}"):
        load_corpus(write_files(tmp_path, TRAIN_FILES | TEST_FILES | {"reference.formal": lines}))


@given(st.integers(0, 20), st.integers(1, 9))
def test_align_reports_first_shifted_line(start, offset):
    lines = REWRITES["formal"]
    shifted = lines[:start] + lines[start + offset :] + lines[start : start + offset]
    assert align(TEST["formal"], shifted).first_mismatch == (start, start + offset)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, {}, "contains no training text"),
        ({"corpus.zip": "x"}, {}, "Unpack archives"),
        ({"train.formal": TRAIN["formal"]}, {}, "only the style 'formal'"),
        (
            TRAIN_FILES | {"train.poetic": ["one", "two"]},
            {},
            "'poetic' has too few unique sentences",
        ),
        (TRAIN_FILES, {"test_size": 100}, "Lower --test-size"),
        (TRAIN_FILES, {"styles": ("formal", "informl")}, "Did you mean 'informal'"),
        (TRAIN_FILES, {"text_column": "text"}, "--text-column does not apply"),
        (TRAIN_FILES, {"encoding": "hex"}, "not a text encoding"),
        (TRAIN_FILES, {"split_seed": "one"}, "--split-seed: expected a non-negative integer"),
        (TRAIN_FILES, {"encodng": "gbk"}, "Did you mean 'encoding'"),
        ({f"{c}.train.{s}": "x" for c in "ab" for s in "01"}, {}, "do not identify the styles"),
    ],
)
def test_invalid_directory_raises_user_error(files, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_corpus(write_files(tmp_path, files), **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "gbk"])
def test_another_encoding_is_never_guessed(encoding, tmp_path):
    files = {name: [*lines * 9, "un café"] for name, lines in TRAIN_FILES.items()}
    clean = load_corpus(write_files(tmp_path, files))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_text("utf-8").encode(encoding))
    line = 1 if encoding == "utf-16" else 901
    with pytest.raises(UserError, match=rf"train\.formal, line {line}: not UTF-8.*--encoding"):
        load_corpus(tmp_path)
    assert load_corpus(tmp_path, encoding=encoding) == clean


def test_oversized_file_is_rejected_before_reading(tmp_path):
    os.truncate(write_files(tmp_path, TRAIN_FILES) / "train.formal", MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="2,000,000,001 bytes, over the limit"):
        load_corpus(tmp_path)


def test_write_corpus_never_overwrites_different_files(tmp_path):
    corpus = load_corpus(write_files(tmp_path / "in", TRAIN_FILES))
    out = write_corpus(corpus, write_corpus(corpus, tmp_path / "out"))
    with pytest.raises(UserError, match=r"already contains train\.formal"):
        write_corpus(corpus, tmp_path / "in")
    assert get_contents(load_corpus(out)) == get_contents(corpus)


def test_public_corpora_have_expected_digests_and_sizes(public_data, yelp):
    assert (yelp.train_digest, yelp.test_digest) == ("27896373cd06d07c", "68000fe9a7b65dbf")
    captions = describe_corpus(public_data / "captions")
    assert get_split_sizes(captions.corpus)[1:] == [[500, 500], [300, 300]]
    assert captions.corpus.references[0, 1][2] == (
        "two boys play skillfully in a little league game .",
    )
    assert captions.to_json()["references"] == 1


@pytest.mark.parametrize("shuffle", [False, True])
def test_reordered_references_with_low_overlap_are_rejected(shuffle, public_data, tmp_path):
    directory = shutil.copytree(
        public_data / "captions", tmp_path / "c", copy_function=shutil.copyfile
    )
    directory.chmod(0o755)
    lines = [line.split("\t")[1] for line in (directory / "reference.0").read_text().splitlines()]
    lines = random.Random(0).sample(lines, 300) if shuffle else lines[1:] + lines[:1]
    with pytest.raises(UserError, match="misaligned"):
        load_corpus(write_files(directory, {"reference.0": lines}))
