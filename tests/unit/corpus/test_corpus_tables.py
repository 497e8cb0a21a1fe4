import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
from tst_search.corpus import describe_corpus, write_corpus
from tst_search.corpus.normalizer import normalize
from tst_search.errors import format_suggestion

ROWS = make_labeled_rows()
TABLE = [["text", "style"], *ROWS]
CLEAN_CSV = format_delimited(TABLE)
PAIRS = make_pairs()


@pytest.fixture
def load(tmp_path):
    def load(text, name="corpus.csv", **options):
        return load_corpus(write_files(tmp_path, {name: text}) / name, **options)

    return load


def format_json_lines(table):
    return "".join(f"{json.dumps(dict(zip(table[0], row, strict=True)))}\n" for row in table[1:])


TABLE_VARIANTS = {
    "mark.csv": "\ufeff" + CLEAN_CSV,
    "crlf.csv": CLEAN_CSV.replace("\n", "\r\n"),
    "semicolons.csv": format_delimited(TABLE, ";"),
    "hint.csv": "sep=;\n" + format_delimited(TABLE, ";"),
    "tabs.txt": format_delimited(TABLE, "\t"),
    "case.CSV": format_delimited([[" TEXT", "Style "], *ROWS]),
    "blanks.csv": "\n" + CLEAN_CSV.replace("\n", "\n,\n\n"),
    "title.csv": "Our corpus\n\n" + CLEAN_CSV,
    "fenced.tsv": "```tsv\n" + format_delimited(TABLE, "\t") + "```\n",
    "fenced.csv": "```\n" + CLEAN_CSV + "```",
    "padded_title.csv": "Our corpus,\n" + CLEAN_CSV,
    "wide_title.csv": "Our corpus, second version\n" + CLEAN_CSV,
    "text_title.csv": "Text\n" + format_delimited(TABLE, ";"),
    "breaks.csv": CLEAN_CSV.replace(" , ", " ,\r\n"),
    "breaks.tsv": format_delimited([[text.replace(" , ", " ,\n"), s] for text, s in TABLE], "\t"),
    "unended.csv": CLEAN_CSV.rstrip(),
    "quoted.csv": format_delimited(TABLE, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "joined.csv": format_delimited([*TABLE[:50], TABLE[0], *TABLE[50:]]),
    "headless.tsv": format_delimited(ROWS, "\t"),
    "headless_label_first.csv": format_delimited([row[::-1] for row in ROWS]),
    "unknown_column_names.csv": format_delimited([["Satz", "Stil"], *ROWS]),
    "pandas.csv": format_delimited([["", *TABLE[0]], *([n, *row] for n, row in enumerate(ROWS))]),
    "label_case.csv": format_delimited([*TABLE[:-1], [ROWS[-1][0], " Informal"]]),
    "label_width.csv": format_delimited([*TABLE[:-1], [ROWS[-1][0], "\uff49nformal"]]),
    "lines.jsonl": format_json_lines(TABLE),
    "lines.json": "\ufeff"
    + format_json_lines([["Sentence", "Label"], *ROWS]).replace("\n", "\r\n\r\n"),
    "list.json": json.dumps([{"text": text, "style": style} for text, style in ROWS], indent=1),
    "both_labels.jsonl": format_json_lines(
        [["text", "label", "label_text"], *([t, int(s == "formal"), s] for t, s in ROWS)]
    ),
}


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variants_give_the_same_corpus(name, load):
    corpus = load(TABLE_VARIANTS[name], name)
    assert get_split_sizes(corpus) == [[51, 51], [3, 3], [6, 6]]
    assert get_contents(corpus) == get_contents(load(CLEAN_CSV))


@settings(max_examples=60)
@given(
    st.lists(st.text("ab ,;|\"'\né日", min_size=1).filter(str.strip), max_size=5),
    st.sampled_from(",;\t|"),
)
def test_any_text_round_trips_through_csv(tmp_path_factory, texts, separator):
    table = format_delimited([TABLE[0], *([text, "formal"] for text in texts), *ROWS], separator)
    corpus = load_corpus(write_files(tmp_path_factory.mktemp("table"), {"t.csv": table}))
    loaded_sentences = {*corpus.train[0], *corpus.dev[0], *corpus.test[0]}
    assert loaded_sentences == {*map(normalize, texts), *make_sentences("formal", 60)}


def test_unbalanced_quotes_in_tsv_do_not_merge_rows(load):
    rows = [['"it opens here', "formal"], *ROWS, ['and ends at 12"', "formal"]]
    corpus = load("".join(f"{text}\t{style}\n" for text, style in [TABLE[0], *rows]), "t.tsv")
    assert [sum(counts) for counts in zip(*get_split_sizes(corpus), strict=True)] == [62, 60]


def test_sharded_parquet_with_numeric_labels_and_unlabeled_test_is_read(tmp_path):
    from pyarrow import Table, parquet

    def write_parquet(name, rows):
        rows = [{"idx": n, "sentence": t, "label": label} for n, (t, label) in enumerate(rows)]
        parquet.write_table(Table.from_pylist(rows), tmp_path / "data" / f"{name}.parquet")

    def encode_labels(rows):
        return [(text, int(style == "formal")) for text, style in rows]

    (tmp_path / "data").mkdir()
    write_parquet("train-00000-of-00002", encode_labels(ROWS[:70]))
    write_parquet("train-00001-of-00002", encode_labels(ROWS[70:]))
    write_parquet("validation-00000-of-00001", encode_labels(make_labeled_rows(4, topic="dev")))
    write_parquet(
        "test-00000-of-00001", [(text, -1) for text, _ in make_labeled_rows(9, topic="test")]
    )
    summary = describe_corpus(tmp_path)
    assert (summary.corpus.styles, get_split_sizes(summary.corpus)) == (
        ("0", "1"),
        [[54, 54], [4, 4], [6, 6]],
    )
    assert "left out 18 lines of a style that is not trained on" in str(summary)
    named = load_corpus(tmp_path, styles=("informal=0", "formal=1"))
    assert (named.styles, named.train) == (("formal", "informal"), summary.corpus.train[::-1])


def test_splits_come_from_files_or_from_a_column(tmp_path, load):
    parts = {
        "train": ROWS,
        "dev": make_labeled_rows(4, topic="dev"),
        "test": make_labeled_rows(9, topic="test"),
    }
    files = {f"{split}.csv": format_delimited([TABLE[0], *rows]) for split, rows in parts.items()}
    corpus = load_corpus(write_files(tmp_path / "splits", files))
    assert get_split_sizes(corpus) == [[60, 60], [4, 4], [9, 9]]
    rows = [[*row, split] for split, rows in parts.items() for row in rows]
    assert get_contents(load(format_delimited([["txt", "style", "split"], *rows]))) == get_contents(
        corpus
    )


def test_rows_without_text_or_style_are_counted(tmp_path):
    table = format_delimited([*TABLE, ["", "formal"], ["some text", ""], ["more text", "NA"]])
    summary_json = describe_corpus(write_files(tmp_path, {"t.csv": table})).to_json()
    assert summary_json["styles"]["formal"] == {"train": 51, "dev": 3, "test": 6}
    assert [(d["lines"], d["why"]) for d in summary_json["dropped"]] == [
        (1, "with no sentence"),
        (2, "with no style"),
    ]


def test_chinese_and_thai_tables_are_read(load):
    rows = [
        [f"{start}{chr(0x4E00 + n)}{end}", style]
        for start, end, style in (("这家店的菜", "很好吃。", "正面"), ("อาหารไม่อร่อย", "เลย", "ลบ"))
        for n in range(20)
    ]
    corpus = load(format_delimited([["句子", "风格"], *rows]))
    assert (corpus.styles, get_split_sizes(corpus)) == (("ลบ", "正面"), [[17, 17], [1, 1], [2, 2]])
    assert corpus.train[1][0].startswith("这 家 店")


@settings(max_examples=40)
@given(
    st.sets(
        st.text("aA./\\~ é", min_size=1, max_size=3) | st.just("csv") | st.just("é" * 200),
        min_size=2,
        max_size=4,
    )
)
def test_any_style_names_are_safe_in_file_names(tmp_path_factory, names):
    names = {name.strip() for name in names if name.strip()} | {"train", "ref0"}
    rows = [
        [f"this is line {s} {n}", name] for s, name in enumerate(sorted(names)) for n in range(6)
    ]
    directory = write_files(
        tmp_path_factory.mktemp("names"), {"t.csv": format_delimited([TABLE[0], *rows])}
    )
    corpus = load_corpus(directory / "t.csv")
    distinct = {" ".join(name.lower().split()) for name in names}
    assert len({style.lower() for style in corpus.styles}) == len(distinct)
    assert get_contents(load_corpus(write_corpus(corpus, directory / "out"))) == get_contents(
        corpus
    )


def test_styles_differing_only_in_case_remain_distinct(load):
    rows = [[text, "A" if style == "formal" else "a"] for text, style in ROWS]
    assert load(format_delimited([TABLE[0], *rows])).styles == ("A", "a_2")


def test_pairs_are_split_by_row_and_scored_in_one_direction(load, tmp_path):
    rows = [[s, t, f"so {t}" if n % 2 else ""] for n, (s, t) in enumerate(PAIRS)]
    table = [["informal", "formal1", "formal2"], *rows]
    corpus = load(format_delimited(table))
    assert (corpus.styles, get_split_sizes(corpus)[2]) == (("formal", "informal"), [0, 6])
    rewrites = {source: tuple(filter(None, rest)) for source, *rest in rows}
    assert corpus.references == {(1, 0): [rewrites[line] for line in corpus.test[1]]}
    assert corpus.train[0] == [line for source in corpus.train[1] for line in rewrites[source]]
    assert get_contents(load_corpus(write_corpus(corpus, tmp_path / "out"))) == get_contents(corpus)

    long_table = [
        ["informal", "formal"],
        *([s, t] for s, targets in rewrites.items() for t in targets),
    ]
    flags = {"source_column": "informal=A", "rewrite_columns": ("formal=b", "formal=3")}
    for equivalent_corpus in (
        load(format_delimited(long_table)),
        load(format_delimited([row[::-1] for row in table])),
        load("".join("\t".join(row).rstrip() + "\n" for row in table), "ragged.tsv"),
        load(format_json_lines([long_table[0], *rewrites.items()]), "lists.jsonl"),
        load(format_delimited([["a", "b", "c"], *rows]), **flags),
    ):
        assert get_contents(equivalent_corpus) == get_contents(corpus)


@pytest.mark.parametrize("title", ["", "Our pairs\n", "Our pairs, v2\n", "Exported,2024-05-01\n"])
@pytest.mark.parametrize("index", [False, True])
def test_unknown_header_is_detected_below_a_title(title, index, load):
    rows = [["modern", "old"], ["yes indeed", "aye"], *PAIRS]
    text = format_delimited([[n or "", *row] if index else row for n, row in enumerate(rows)])
    corpus = load(title + text)
    assert (corpus.styles, sum(part[0] for part in get_split_sizes(corpus))) == (
        ("modern", "old"),
        61,
    )


def test_source_column_reverses_the_direction(load):
    corpus = load(format_delimited([["informal", "formal"], *PAIRS]), source_column="Formal")
    assert [*corpus.references] == [(0, 1)]


def test_rewrites_in_two_styles_give_two_directions(load):
    styles = ("informal", "formal", "poetic")
    corpus = load(format_delimited([styles, *make_pairs(styles=styles)]))
    assert [d.suffix for d in corpus.get_directions()] == ["informal.formal", "informal.poetic"]


def test_a_test_table_may_have_more_references_than_training(tmp_path):
    test = [[s, t, f"so {t}"] for s, t in make_pairs(8, "test")] + [["no one rewrote this", "", ""]]
    files = {
        "train.csv": format_delimited([["informal", "formal"], *PAIRS]),
        "test.csv": format_delimited([["informal", "formal.ref0", "formal.ref1"], *test]),
    }
    summary = describe_corpus(write_files(tmp_path, files))
    assert summary.corpus.references == {(1, 0): [tuple(row[1:]) for row in test[:-1]]}
    assert get_split_sizes(summary.corpus) == [[57, 57], [3, 3], [0, 8]]
    assert "left out 1 line with no rewrite" in str(summary)


def test_labeled_sentences_may_have_references(load):
    rows = [[*row, ""] for row in ROWS] + [[s, "informal", t] for s, t in make_pairs(5)]
    corpus = load(format_delimited([["text", "style", "reference"], *rows]))
    assert get_split_sizes(corpus) == [[57, 57], [3, 3], [0, 5]]
    assert sorted(corpus.references[1, 0]) == sorted((t,) for _, t in make_pairs(5))


TWO_TEXTS = format_delimited([["first", "second", "kind"], *([t, t[::-1], s] for t, s in ROWS)])
TWO_LABELS = format_delimited([["text", "x", "y"], *([*row, n % 3] for n, row in enumerate(ROWS))])
SHIFTED = [[s, PAIRS[min(n + (n >= 30), 59)][1]] for n, (s, _) in enumerate(PAIRS)]


def test_options_resolve_ambiguous_columns(load):
    clean = get_contents(load(CLEAN_CSV))
    assert get_contents(load(TWO_TEXTS, text_column="first")) == clean
    assert get_contents(load(TWO_LABELS, style_column="2")) == clean


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("t.csv", TWO_TEXTS, {}, "cannot infer the roles of the columns first, second, kind"),
        (
            "t.csv",
            format_delimited([[n % 2, *row] for n, row in enumerate(PAIRS)]),
            {},
            "columns 1, 2, 3",
        ),
        ("t.csv", TWO_LABELS, {}, "any of the columns x, y. Name one with --style-column"),
        ("t.csv", CLEAN_CSV, {"text_column": "txet"}, "no column 'txet'. Did you mean 'text'"),
        ("t.csv", CLEAN_CSV, {"text_column": "text", "style_column": "text"}, "two roles"),
        ("t.csv", CLEAN_CSV + "one, two,formal\n", {}, "line 122: 3 cells in a table of 2"),
        (
            "t.csv",
            CLEAN_CSV + '"open,formal\nmore,formal\n',
            {},
            "line 122: a cell has an unbalanced quote",
        ),
        (
            "t.csv",
            CLEAN_CSV + "a typo,fromal\n",
            {},
            "line 122: the style 'fromal' has too few.*--styles",
        ),
        ("t.csv", format_delimited(TABLE[:40]), {}, "only the style 'formal'"),
        ("t.csv", "text,style\n", {}, "has no rows"),
        ("t.csv", "", {}, "has no rows"),
        ("t.txt", "one line\nand another\nand a third\n", {}, "has one column"),
        (
            "t.csv",
            format_delimited([["a", "b"], *SHIFTED]),
            {},
            "line 32: the column b is misaligned",
        ),
        (
            "t.csv",
            format_delimited([TABLE[0], *([t, n] for n, (t, _) in enumerate(ROWS))]),
            {},
            "limit of 50",
        ),
        ("t.jsonl", '{"text": "a"}\n{"text": \n', {}, "line 2: not JSON"),
        ("t.jsonl", "[1, 2]\n", {}, "line 1: expected an object"),
        ("t.jsonl", '{"text": "\\ud83d"}\n', {}, "line 1: an unpaired surrogate"),
        ("t.json", json.dumps([{"text": "x" * 100_001}]), {}, "item 1: over the limit"),
        ("t.parquet", "text", {}, "not a valid Parquet file"),
        ("t.xlsx", "text", {}, "save it as CSV"),
        ("t.ods", "text", {}, "save it as CSV"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_table_raises_user_error(name, text, options, message, load):
    with pytest.raises(UserError, match=message):
        load(text, name, **options)


def test_paradetox_needs_no_flags(public_data, tmp_path):
    summary = describe_corpus(public_data / "paradetox")
    summary_json, corpus = json.loads(json.dumps(summary.to_json())), summary.corpus
    assert (corpus.styles, get_split_sizes(corpus)[2], summary_json["references"]) == (
        ("neutral", "toxic"),
        [0, 1000],
        3,
    )
    assert (corpus.train_digest, corpus.test_digest) == ("6eac3d290eb95019", "df4d3622e2bb159f")
    assert "toxic to neutral  1,000 sentences with 1 to 3 references" in str(summary)
    assert get_contents(load_corpus(write_corpus(corpus, tmp_path))) == get_contents(corpus)


def test_a_rewrite_that_is_too_long_reaches_no_split(tmp_path):
    rows = [[a, b + " and so on" * 90 if i % 2 else b] for i, (a, b) in enumerate(make_pairs(200))]
    corpus = load_corpus(
        write_files(tmp_path, {"t.csv": format_delimited([["informal", "formal"], *rows])})
    )
    lines = [line for split in (corpus.train, corpus.dev, corpus.test) for s in split for line in s]
    assert max(len(line.split()) for line in lines) < 250


def test_suggestion_is_case_insensitive():
    assert format_suggestion("formal", ["Formal", "Informal"]) == "Did you mean 'Formal'?"
