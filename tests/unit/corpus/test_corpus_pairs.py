"""Raw text, training pairs, `--parallel` and `--direction`."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tst_search.corpus import describe_corpus, load_corpus
from tst_search.corpus.normalizer import normalize
from tst_search.corpus.raw_text import get_raw_text, normalize_retaining_raw
from tst_search.errors import UserError

ROWS = [(f"hey, item{i} isn't here", f"Sadly, Item{i} is absent.") for i in range(60)]
UNRELATED_ROWS = [(f"left{i} side", f"right{i} part") for i in range(60)]  # they share no word


def write_table(directory, rows):
    path = directory / "pairs.tsv"
    path.write_text("".join(f"{a}\t{b}\n" for a, b in [("informal", "formal"), *rows]))
    return path


def write_files(directory, rows, split="train"):
    for style, lines in zip("ab", zip(*rows, strict=True), strict=True):
        (directory / f"{split}.{style}").write_text("".join(f"{line}\n" for line in lines))
    return directory


def list_raw_pairs(corpus, source, target):
    key = corpus.styles.index(source), corpus.styles.index(target)
    return [(get_raw_text(a), get_raw_text(b)) for a, b in corpus.pairs[key]]


@given(st.text())
def test_a_sentence_equals_its_normalized_form_and_retains_its_raw_text(text):
    line = pickle.loads(pickle.dumps(normalize_retaining_raw(text)))
    assert line == normalize(text)
    assert get_raw_text(line) == " ".join(text.split())


def test_sentences_that_normalize_alike_keep_their_own_raw_text(tmp_path):
    rows = [(f"item{i} is here .", f"Item{i} is here.") for i in range(60)]
    corpus = load_corpus(write_table(tmp_path, rows))
    assert set(list_raw_pairs(corpus, "informal", "formal")) < set(rows)
    (direction,) = corpus.get_directions()
    for source, (reference,) in zip(direction.sentences, direction.references, strict=True):
        assert (get_raw_text(source), get_raw_text(reference)) in rows


def test_no_pair_has_a_held_out_sentence(tmp_path):
    shared_rewrite_rows = [(f"yo, item{i} ain't here", b) for i, (_, b) in enumerate(ROWS)]
    corpus = load_corpus(write_table(tmp_path, ROWS + shared_rewrite_rows))
    held_out_lines = corpus.get_scored_text().union(*corpus.dev)
    assert corpus.pair_count > 80
    assert held_out_lines.isdisjoint(line for pair in corpus.pairs[1, 0] for line in pair)


def test_the_summary_names_the_space_that_uses_pairs(tmp_path):
    summary = describe_corpus(write_table(tmp_path, ROWS))
    assert "51 training pairs. The space seq2seq-cpu" in str(summary)
    assert summary.to_json()["pairs"] == 51
    assert "pairs" not in str(describe_corpus("demo"))


def test_parallel_files_have_pairs_in_both_directions_also_beside_test_files(tmp_path):
    write_files(write_files(tmp_path, ROWS[:50]), ROWS[50:], "test")
    corpus = load_corpus(tmp_path)
    assert list_raw_pairs(corpus, "a", "b") == ROWS[:50]
    assert list_raw_pairs(corpus, "b", "a") == [(b, a) for a, b in ROWS[:50]]


def test_parallel_pairs_files_that_share_no_word_and_skips_rows_with_a_blank(tmp_path):
    write_files(tmp_path, [("", "orphan"), *UNRELATED_ROWS[:50]])
    write_files(tmp_path, UNRELATED_ROWS[50:], "test")
    assert not load_corpus(tmp_path).pairs
    corpus = load_corpus(tmp_path, parallel=True)
    assert list_raw_pairs(corpus, "a", "b") == UNRELATED_ROWS[:50]
    assert corpus.references[0, 1] == [(b,) for _, b in UNRELATED_ROWS[50:]]


def test_parallel_rejects_unequal_line_counts(tmp_path):
    (write_files(tmp_path, ROWS) / "train.a").write_text("a line\n" * 61)
    with pytest.raises(UserError, match=r"train\.a has 61 and train\.b has 60"):
        load_corpus(tmp_path, parallel=True)


def test_direction_restricts_scoring_and_pairs_but_keeps_the_splits(tmp_path):
    both = load_corpus(write_files(tmp_path, ROWS))
    one = load_corpus(tmp_path, transfer_direction="b:a")
    assert one.get_directions() == both.get_directions()[1:]
    assert one.pairs == {(1, 0): both.pairs[1, 0]}
    assert one.train_digest == both.train_digest and one.test_digest != both.test_digest


def test_direction_reverses_a_table(tmp_path):
    corpus = load_corpus(write_table(tmp_path, ROWS), transfer_direction="formal:informal")
    assert {(b, a) for a, b in list_raw_pairs(corpus, "formal", "informal")} < set(ROWS)
    (direction,) = corpus.get_directions()
    assert direction.suffix == "formal" and all(direction.references)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("negative", "expected SOURCE:TARGET"),
        ("negative:negative", "two different styles"),
        ("negative:positiv", "Did you mean 'positive'"),
    ],
)
def test_an_invalid_direction_is_rejected(text, message):
    with pytest.raises(UserError, match=message):
        load_corpus("demo", transfer_direction=text)
