"""Labels, missing values and markup: the default reading, its notice, and the flag."""

import html
import logging
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from corpus_files import (
    format_delimited,
    get_contents,
    get_split_sizes,
    make_labeled_rows,
    make_pairs,
    make_sentences,
    write_files,
)
from tst_search import UserError, load_corpus
from tst_search.cli.main import app
from tst_search.corpus import describe_corpus
from tst_search.corpus.normalizer import normalize
from tst_search.corpus.readers.lines import read_rewrites
from tst_search.corpus.readers.markup import find_markup, strip_markup

ROWS = make_labeled_rows()


def save_table(directory, rows, header=("text", "style")):
    return write_files(directory, {"t.csv": format_delimited([header, *rows])}) / "t.csv"


def make_rows(*labels):
    return [[text, labels[n % len(labels)]] for n, (text, _) in enumerate(ROWS)]


def count_sentences(corpus):
    return dict(
        zip(corpus.styles, map(sum, zip(*get_split_sizes(corpus), strict=True)), strict=True)
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["+1", "+1", "1", "-1"], {"-1": 30, "1": 90}),
        (["+1", "-1"], {"+1": 60, "-1": 60}),
        (["1", "01", "1.0", "1.00E+00", "-1", "\u22121"], {"-1": 40, "1": 80}),
        (["calm", "calm", "Calm.", "angry"], {"angry": 30, "calm": 90}),
        (["0", "1", "None", "#DIV/0!"], {"0": 30, "1": 30}),
        (["None", "Toxic"], {"None": 60, "Toxic": 60}),
        (["none", "mild", "severe"], {"mild": 40, "none": 40, "severe": 40}),
    ],
)
def test_labels_become_styles(labels, expected, tmp_path):
    assert count_sentences(load_corpus(save_table(tmp_path, make_rows(*labels)))) == expected


@pytest.mark.parametrize(
    ("rows", "flag", "before", "after"),
    [
        (make_rows("EU", "NA", "UK"), "--literal-values NA", 80, 120),
        (make_rows("Mild", "None", "Severe"), "--literal-values None", 80, 120),
        (make_rows("-1", "0", "1"), "--styles 0,1", 120, 80),
        (make_rows("a", "b", "unlabeled"), "--styles a,b", 120, 80),
        ([*ROWS, [ROWS[0][0].upper(), "informal"]], "--label-conflicts drop", 121, 119),
        ([*ROWS, ["<br />", "formal"]], "--markup strip", 121, 120),
    ],
    ids=range(6),
)
def test_a_notice_names_the_flag_that_changes_it(rows, flag, before, after, tmp_path, caplog):
    path = save_table(tmp_path, rows)
    with caplog.at_level(logging.INFO, "tst_search"):
        assert sum(count_sentences(load_corpus(path)).values()) == before
    assert f"pass {flag}." in caplog.text
    assert f"pass {flag}." in CliRunner().invoke(app, ["data", str(path)]).stdout
    output = CliRunner().invoke(app, ["data", str(path), *shlex.split(flag)]).stdout
    assert f"pass {flag}" not in output
    name, value = flag.removeprefix("--").replace("-", "_", 1).split()
    assert sum(count_sentences(load_corpus(path, **{name: value})).values()) == after


def test_two_notations_of_one_number_are_not_two_styles(tmp_path):
    with pytest.raises(UserError, match="only the style '1'"):
        load_corpus(save_table(tmp_path, make_rows("+1", "1")))


def test_a_clean_corpus_has_no_notes(tmp_path):
    assert describe_corpus(save_table(tmp_path, ROWS)).load_report.notes == []


def test_a_style_that_is_read_as_missing_is_named_in_the_error(tmp_path):
    path = save_table(tmp_path, make_rows("EU", "NA"))
    with pytest.raises(UserError, match=r"only the style 'EU'.*--literal-values NA"):
        load_corpus(path)
    assert load_corpus(path, styles="EU,NA").styles == ("EU", "NA")


def test_a_direction_that_follows_the_column_order_is_noted(tmp_path):
    summary = describe_corpus(save_table(tmp_path, make_pairs(), ["informal", "formal"]))
    assert "pass --source-column formal." in str(summary)
    assert (
        describe_corpus(save_table(tmp_path, make_pairs(), ["source", "formal"])).load_report.notes
        == []
    )


def test_a_label_column_that_file_names_override_is_noted(tmp_path):
    files = {
        f"{n}.csv": format_delimited([["text", "label"], *make_labeled_rows(20, topic=n)])
        for n in "ab"
    }
    assert "the column label is not read" in str(describe_corpus(write_files(tmp_path, files)))


def test_unknown_option_value_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"--markup: 'strp' is unknown\. Did you mean 'strip'"):
        load_corpus(save_table(tmp_path, ROWS), markup="strp")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one<br /><BR>two", "one two"),
        ('<p>a <a href="x.html">li</a>nk</p>', "a link"),
        ("it&#39;s R&amp;D, &amp;lt;3", "it's R&D, <3"),
        ("didn &apos;t go so @-@ so", "didn't go so-so"),
        ("\x1b[32mgreen\x1b[0m\0", "green"),
        ("#NAME?", ""),
        ("a **very good** one", "a very good one"),
        (r"b'caf\xc3\xa9 time'", "café time"),
    ],
)
def test_markup_is_found_and_stripped(text, expected):
    assert find_markup(text)
    assert normalize(strip_markup(text)) == normalize(expected)


@pytest.mark.parametrize(
    "text", ["a <unk> b", "if a <b and c> d", "R&D; &notes;", "f**k this s**t", "b'day at Al's"]
)
def test_ordinary_text_is_not_markup(text):
    assert (find_markup(text), strip_markup(text)) == (None, text)


@given(st.text("ab <>'\"/;&#", max_size=30))
def test_escaped_text_is_restored(text):
    assert strip_markup(f"x{html.escape(text)}") == f"x{text}"


def test_markup_is_stripped_from_every_file_of_a_directory(tmp_path):
    test, rewrites = (make_sentences(style, 12, "test") for style in ("formal", "informal"))
    files = {f"train.{style}": make_sentences(style, 30) for style in ("formal", "informal")}
    files |= {"test.formal": test, "reference0.formal": rewrites}
    files["reference1.formal"] = list(map("\t".join, zip(test, rewrites, strict=True)))
    marked = {name: [f"<i>{line}</i>" for line in lines] for name, lines in files.items()}
    summary = describe_corpus(write_files(tmp_path / "marked", marked), markup="strip")
    assert get_contents(summary.corpus) == get_contents(
        load_corpus(write_files(tmp_path / "plain", files))
    )
    assert summary.load_report.markup_counts == {name: len(lines) for name, lines in files.items()}


def test_escapes_in_outputs_are_decoded_unless_the_corpus_has_them(tmp_path, caplog):
    lines = ["it &apos;s fish &amp; chips", "we didn &apos;t &#91;go&#93;"]
    path = write_files(tmp_path, {"out.0": ["```", *lines, "```"]}) / "out.0"
    with caplog.at_level(logging.INFO, "tst_search"):
        assert read_rewrites(path, 2, "test.0") == ["it 's fish & chips", "we did n't [ go ]"]
    assert "'&apos;'" in caplog.text
    escaped_corpus = list(map(normalize, lines))
    assert read_rewrites(path, 2, "test.0", escaped_corpus) == escaped_corpus
