"""Compressed files, Excel workbooks, JSON documents, Parquet and file names."""

import bz2
import gzip
import json
import lzma
import zipfile
from compression import zstd

import openpyxl
import pandas as pd
import pytest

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
from tst_search.corpus import describe_corpus

ROWS = make_labeled_rows()
TABLE = [["text", "style"], *ROWS]
OBJECTS = [{"text": text, "style": style} for text, style in ROWS]
SPLITS = {
    "train": ROWS,
    "dev": make_labeled_rows(4, topic="dev"),
    "test": make_labeled_rows(9, topic="test"),
}
STANDARD_FILES = {
    "train.formal": make_sentences("formal", 30),
    "train.informal": make_sentences("informal", 30),
    "test.formal": make_sentences("formal", 12, "test"),
    "reference0.formal": make_sentences("informal", 12, "test"),
}
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return get_contents(
        load_corpus(write_files(tmp_path_factory.mktemp("csv"), {"t.csv": format_delimited(TABLE)}))
    )


def write_compressed(path, suffix="gz"):
    compressed_path = path.with_name(f"{path.name}.{suffix}")
    compressed_path.write_bytes(COMPRESSORS[suffix](path.read_bytes()))
    path.unlink()
    return compressed_path


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def patch_first_sheet(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, edit(content) if name.endswith("sheet1.xml") else content)
    return path


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_tables_are_read(suffix, expected, tmp_path):
    files = {"t.csv": format_delimited(TABLE), "t.json": json.dumps(OBJECTS)}
    files["t.jsonl"] = list(map(json.dumps, OBJECTS))
    for name in files:
        path = write_compressed(write_files(tmp_path, files) / name, suffix)
        assert get_contents(load_corpus(path)) == expected


@pytest.mark.parametrize("names", [STANDARD_FILES, ["train.formal"], ["test.formal"]])
def test_any_file_of_a_directory_can_be_compressed(names, tmp_path):
    uncompressed = load_corpus(write_files(tmp_path, STANDARD_FILES))
    for name in names:
        write_compressed(tmp_path / name)
    assert load_corpus(tmp_path) == uncompressed


def test_redundant_archives_and_workbooks_are_skipped(expected, tmp_path):
    originals = dict.fromkeys(["t.csv.gz", "t.xlsx", "~$t.xlsx", "raw.jsonl.gz"], "x" * 10**5)
    summary = describe_corpus(
        write_files(tmp_path, {"t.csv": format_delimited(TABLE), **originals})
    )
    assert get_contents(summary.corpus) == expected
    assert "other training text: raw.jsonl.gz." in str(summary)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_corrupt_compressed_file_is_rejected(suffix, tmp_path):
    content = COMPRESSORS[suffix](format_delimited(TABLE).encode())
    for index, damaged in enumerate([content[:-30], b"text,style\n"]):
        (path := tmp_path / f"{index}.csv.{suffix}").write_bytes(damaged)
        with pytest.raises(UserError, match=f"is not a complete .{suffix} file"):
            load_corpus(path)


def test_decompression_bombs_are_rejected(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b\n" * 10**6) * 20)
    padded = save_workbook(tmp_path / "t.xlsx", data=TABLE)
    patch_first_sheet(padded, lambda xml: xml + b" " * 51_000_000)
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match="decompresses to over the limit of 50,000,000 bytes"):
            load_corpus(path)


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": TABLE},
        {"data": ROWS},
        {"data": [["Our corpus"], [], *([None, *row] for row in TABLE)]},
        {"data": [[text.replace(" , ", " ,_x000D_\n"), style] for text, style in TABLE]},
        {"about": [["Exported on Monday"]], "data": TABLE, "empty": []},
    ],
)
def test_workbooks_are_read(sheets, expected, tmp_path):
    assert get_contents(load_corpus(save_workbook(tmp_path / "t.xlsx", **sheets))) == expected
    assert get_contents(load_corpus(tmp_path)) == expected


def test_a_wrong_dimension_loses_no_row_of_a_sheet(expected, tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", data=TABLE)
    patch_first_sheet(path, lambda xml: xml.replace(b"<sheetV", b'<dimension ref="A1"/><sheetV', 1))
    assert get_contents(load_corpus(path)) == expected


def test_one_of_several_sheets_is_selected_by_flag(expected, tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", old=TABLE[:50], new=TABLE)
    with pytest.raises(UserError, match=r"sheets old, new\. Name one with --sheet"):
        load_corpus(path)
    with pytest.raises(UserError, match=r"no sheet 'neww'\. Did you mean 'new'"):
        load_corpus(path, sheet="neww")
    assert get_contents(load_corpus(path, sheet="New")) == expected


def test_sheets_and_json_keys_can_name_the_splits(tmp_path):
    save_workbook(tmp_path / "t.xlsx", **{k: [TABLE[0], *rows] for k, rows in SPLITS.items()})
    document = {k: [{"text": t, "style": s} for t, s in rows] for k, rows in SPLITS.items()}
    for path in write_files(tmp_path, {"t.json": json.dumps(document)}).iterdir():
        assert get_split_sizes(load_corpus(path)) == [[60, 60], [4, 4], [9, 9]]


def test_corrupt_workbook_is_rejected(tmp_path):
    path = patch_first_sheet(save_workbook(tmp_path / "t.xlsx", data=TABLE), lambda xml: xml[:-99])
    with pytest.raises(UserError, match=r"t\.xlsx is not a valid \.xlsx workbook"):
        load_corpus(path)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
@pytest.mark.parametrize("prefix", ["", "row "])
def test_the_json_of_pandas_is_read(orient, prefix, expected, tmp_path):
    frame = pd.DataFrame(OBJECTS, index=[f"{prefix}{n}" for n in range(len(ROWS))])
    assert (
        get_contents(load_corpus(write_files(tmp_path, {"t.json": frame.to_json(orient=orient)})))
        == expected
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", json.dumps({"version": 2, "data": OBJECTS}, indent=1)),
        ("t.json", json.dumps({"result": {"count": 120, "items": OBJECTS}})),
        ("t.json", json.dumps(pd.DataFrame(OBJECTS).to_dict("list"))),
        ("t.json", f"```json\n{json.dumps(OBJECTS, indent=1)}\n```\n"),
        ("t.jsonl", ["```jsonl", *map(json.dumps, OBJECTS), "```"]),
        ("t.jsonl", json.dumps(OBJECTS, indent=1)),
    ],
    ids=range(6),
)
def test_json_documents_are_read(name, text, expected, tmp_path):
    assert get_contents(load_corpus(write_files(tmp_path, {name: text}))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"a": OBJECTS, "b": OBJECTS}), "lists of objects, under the keys a, b"),
        (json.dumps({"a": ["x"], "b": ["y", "z"]}), r"a \(1\), b \(2\) differ in length"),
        (f"{json.dumps(OBJECTS)}\n{json.dumps(OBJECTS)}", r"line 2: not JSON \(Extra data"),
    ],
    ids=range(3),
)
def test_non_tabular_json_is_rejected(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_corpus(write_files(tmp_path, {"t.json": text}))


def test_binary_parquet_columns_are_decoded(expected, tmp_path):
    rows = [{"text": t.encode(), "style": s.encode(), "image": b"\x89PNG"} for t, s in ROWS]
    pd.DataFrame(rows).to_parquet(path := tmp_path / "t.parquet")
    assert get_contents(load_corpus(path)) == expected
    pd.DataFrame([*rows, rows[0] | {"text": "un café".encode("cp1252")}]).to_parquet(path)
    with pytest.raises(UserError, match="row 121: the binary column text is not UTF-8"):
        load_corpus(path)
    corpus = load_corpus(path, encoding="cp1252")
    assert "un café" in corpus.train[0] + corpus.dev[0] + corpus.test[0]


@pytest.mark.parametrize("pattern", ["all{}.csv", "{}set.csv", "My{}Data.csv"])
def test_split_names_are_found_inside_file_names(pattern, tmp_path):
    counts = {"train": 40, "val": 8, "test": 10}
    files = {
        pattern.format(split): format_delimited([["informal", "formal"], *make_pairs(count, split)])
        for split, count in counts.items()
    }
    corpus = load_corpus(write_files(tmp_path, files))
    assert (corpus.styles, get_split_sizes(corpus)) == (
        ("formal", "informal"),
        [[40, 40], [8, 8], [0, 10]],
    )


def test_a_style_name_may_contain_a_split_name(tmp_path):
    files = {
        "restrained.txt": make_sentences("formal", 30),
        "protest.txt": make_sentences("informal", 30),
    }
    assert load_corpus(write_files(tmp_path, files)).styles == ("protest", "restrained")


def test_repeated_rewrites_are_never_styles(tmp_path):
    rows = [[text, f"this is the usual reply number {n % 4}"] for n, (text, _) in enumerate(ROWS)]
    write_files(tmp_path, {"t.csv": format_delimited([["original_text", "reframed_text"], *rows])})
    assert load_corpus(tmp_path, test_size=2).styles == ("original_text", "reframed_text")
    with pytest.raises(UserError, match="cannot infer the roles of the columns"):
        load_corpus(
            write_files(tmp_path, {"t.csv": format_delimited([["first", "second"], *rows])})
        )


def test_per_style_tables_give_consistent_error_advice(tmp_path):
    write_files(
        tmp_path, {f"{n}.csv": format_delimited([["old", "new"], *make_pairs(20, n)]) for n in "ab"}
    )
    for flags in ({}, {"source_column": "old"}):
        with pytest.raises(UserError, match="put train, dev or test in the tables' file names"):
            load_corpus(tmp_path, **flags)


@pytest.mark.parametrize("separator", ",;")
def test_punctuation_does_not_split_a_single_column(separator, tmp_path):
    lines = [f"line {n}{separator} and the rest of it" if n % 3 else f"line {n}" for n in range(30)]
    files = {"a.csv": ["text", *lines], "b.csv": ["text", *make_sentences("formal", 30)]}
    text_files = {name.replace("csv", "txt"): rows[1:] for name, rows in files.items()}
    expected_corpus = load_corpus(write_files(tmp_path / "txt", text_files))
    assert get_contents(load_corpus(write_files(tmp_path / "csv", files))) == get_contents(
        expected_corpus
    )


@pytest.mark.parametrize("suffix", ["jsonl", "xlsx"])
def test_references_can_be_a_structured_table(suffix, tmp_path):
    expected_corpus = load_corpus(write_files(tmp_path, STANDARD_FILES))
    (tmp_path / "reference0.formal").unlink()
    columns = {
        "target": STANDARD_FILES["reference0.formal"],
        "source": STANDARD_FILES["test.formal"],
    }
    frame, path = pd.DataFrame({"id": range(12), **columns}), tmp_path / f"ref0.formal.{suffix}"
    if suffix == "xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    assert load_corpus(tmp_path) == expected_corpus


def test_swapped_reference_columns_are_rejected(tmp_path):
    rows = zip(STANDARD_FILES["reference0.formal"], STANDARD_FILES["test.formal"], strict=True)
    with pytest.raises(UserError, match=r"second column has the sentences of test\.formal"):
        load_corpus(
            write_files(
                tmp_path, STANDARD_FILES | {"reference0.formal": format_delimited(rows, "\t")}
            )
        )


@pytest.mark.parametrize("name", STANDARD_FILES)
def test_a_markdown_fence_or_csv_quoting_is_not_text(name, tmp_path):
    lines = ['a "quoted" word', *STANDARD_FILES[name][1:]]
    expected_corpus = load_corpus(write_files(tmp_path, STANDARD_FILES | {name: lines}))
    for text in (["```text", *lines, "```", ""], format_delimited([line] for line in lines)):
        assert load_corpus(write_files(tmp_path, {name: text})) == expected_corpus


def test_quoted_speech_keeps_its_quotes(tmp_path):
    lines = ['"Well, yes."', '"No."', '"So, why?"', '"Ah, well."', "He left."]
    corpus = load_corpus(write_files(tmp_path, STANDARD_FILES | {"train.formal": lines}))
    assert corpus.train[0][1] == "`` no . ''"
