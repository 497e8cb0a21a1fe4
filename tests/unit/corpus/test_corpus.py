import shutil
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tst_search import UserError, load_corpus
from tst_search.corpus.batching import BucketBatchLoader, TokenizedDataset
from tst_search.corpus.corpus import select_split
from tst_search.corpus.normalizer import normalize, tokenize
from tst_search.corpus.vocabulary import Vocabulary

TEXT = st.text("abnstT'\u2019.,!-&/\"(`1 \té日😀", max_size=30)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Didn't work!", "did n't work !"),
        ("It\u2019s so-so... I can't stay.", "it 's so-so ... i ca n't stay ."),
        ('My "hot" sub (at 6:30) was $4.50', "my `` hot '' sub ( at 6:30 ) was $ 4.50"),
        ("pre- and post-war -- w/ _num_ cats", "pre- and post-war -- w/ _num_ cats"),
    ],
)
def test_normalize_is_correct_and_idempotent(line, expected):
    assert normalize(line) == normalize(expected) == expected


@given(TEXT)
def test_tokens_cover_the_line_in_order(line):
    tokens = tokenize(line)
    assert "".join(line[t.start : t.end] for t in tokens) == "".join(line.split())
    assert " ".join(t.text for t in tokens) == normalize(line)


@given(st.lists(st.integers()))
def test_search_and_holdout_splits_are_odd_and_even_lines(lines):
    assert (select_split(lines, "search"), select_split(lines, "holdout")) == (
        lines[::2],
        lines[1::2],
    )


@pytest.fixture
def directory(small_corpus_directory, tmp_path):
    return shutil.copytree(small_corpus_directory, tmp_path / "corpus")


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        lambda text: text.upper().replace(" .", ".").replace(" ,", ","),
    ],
)
def test_line_endings_bom_and_casing_do_not_change_the_corpus(transform, directory, small_corpus):
    for path in directory.iterdir():
        path.write_bytes(transform(path.read_text()).encode())
    assert replace(load_corpus(directory), name=small_corpus.name) == small_corpus


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.negative", None, "train.negative is missing"),
        ("test.positive", None, "test.positive is missing"),
        ("train.positive", b" \n\n", "train.positive is empty"),
        ("reference2.negative", b"one\ntwo\n", "reference2.negative has 2 lines.* has 40"),
        ("dev.negative", b"fine\ncaf\xe9\n", "dev.negative, line 2: not UTF-8"),
        ("train.negative", b"x" * 100_001, "line 1: over the limit of 100,000 characters"),
        ("train.negative", b"x " * 300, "over 250 tokens"),
        ("train.negative", "text".encode("utf-16"), "line 1: not UTF-8.*--encoding utf-16"),
        ("reference0.neutral", b"text", "reference0.neutral matches no test file"),
        ("TRAIN.Negative", b"text", "differ only in letter case"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_file_error_names_the_file(name, content, message, directory):
    (directory / name).unlink(missing_ok=True)
    if content is not None:
        (directory / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_corpus(directory)


def test_test_sentences_and_references_are_excluded_from_training(directory, small_corpus):
    with (directory / "train.positive").open("a") as file:
        print(
            small_corpus.test[1][0].upper(),
            small_corpus.references[0, 1][3][2],
            sep="\n",
            file=file,
        )
    assert load_corpus(directory).train == small_corpus.train


def test_batches_are_style_balanced_and_deterministic(small_corpus):
    corpus = replace(small_corpus, train=[small_corpus.train[0][:100], small_corpus.train[1][:400]])
    dataset = TokenizedDataset(corpus, Vocabulary.from_corpus(corpus, min_count=1))
    loader, second_loader = (
        BucketBatchLoader(dataset, batch_size=20, seed_key=(1,), device=torch.device("cpu"))
        for _ in "ab"
    )
    batches = [loader[i] for i in range(loader.batches_per_pass)]
    assert torch.cat([batch.styles for batch in batches]).bincount().tolist() == [400, 400]
    assert all((batch.styles != batch.target_styles).all() for batch in batches)
    assert torch.equal(second_loader[17].sentences.ids, batches[17].sentences.ids)
