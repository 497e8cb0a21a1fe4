import pytest
import sacrebleu

from tst_search import score
from tst_search.corpus.raw_text import normalize_retaining_raw
from tst_search.evaluation.detokenization import detokenize
from tst_search.evaluation.reference_metrics import compute_cased_bleu, compute_chrf

REFERENCE = "I did not like the Thai food, sadly."


def test_only_cased_bleu_depends_on_case():
    references = [(normalize_retaining_raw(REFERENCE),)]
    exact, lowercase = ([normalize_retaining_raw(s)] for s in (REFERENCE, REFERENCE.lower()))
    assert compute_chrf(exact, references) == compute_chrf(lowercase, references) == 100
    assert compute_cased_bleu(exact, references) == 100
    expected = sacrebleu.corpus_bleu([REFERENCE.lower()], [[REFERENCE]]).score
    assert compute_cased_bleu(lowercase, references) == pytest.approx(expected) and expected < 60


def test_lines_may_have_different_numbers_of_references():
    lines, references = ["a cat sat", "dogs", "x"], [("a cat sits", "the cat sat"), ("dog",), ()]
    expected = sacrebleu.corpus_chrf(lines[:2], [["a cat sits", "dog"], ["the cat sat", "dog"]])
    assert compute_chrf(lines, references) == pytest.approx(expected.score)
    assert compute_chrf(["x"], [()]) is compute_cased_bleu(["x"], [()]) is None


def test_score_reads_the_case_of_the_output_files(small_corpus, tiny_language_model, tmp_path):
    for style, direction in zip(small_corpus.styles, small_corpus.get_directions(), strict=True):
        text = "".join(f"{row[0].upper()}\n" for row in direction.references)
        (tmp_path / f"out.{style}").write_text(text)
    scores = score(tmp_path / "out", data=small_corpus, language_model=tiny_language_model)
    assert scores.chrf == 100 and scores.bleu_cased < 5


def test_detokenize_restores_spacing_and_capitals():
    line = "well , i did n't pay $ 5 ( or `` more '' ) !"
    assert detokenize(line) == 'Well, I didn\'t pay $5 (or "more")!'
