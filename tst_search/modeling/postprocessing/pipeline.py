"""The pipeline from normalized sentences to final rewrites, shared by scoring and `transfer`."""

from collections.abc import Callable, Iterable, Sequence

from tst_search.corpus.normalizer import normalize
from tst_search.corpus.sentences import group_by_length
from tst_search.errors import UserError
from tst_search.modeling.postprocessing.contractions import (
    NEGATION_CLITIC,
    is_word,
    repair_contractions,
)
from tst_search.modeling.postprocessing.lexicon import PLACEHOLDERS, Lexicon
from tst_search.modeling.postprocessing.word_alignment import AlignedWord, align_words

# Batches of normalized sentences -> a generator's rewrites of each batch.
RewriteBatches = Callable[[list[list[str]]], Iterable[list[str]]]

_TOKENS_PER_BATCH = 4096


def rewrite_sentences(
    sentences: Sequence[list[str]],
    lexicon: Lexicon,
    rewrite_batches: RewriteBatches,
    *,
    by_length: bool = True,
) -> list[list[AlignedWord] | None]:
    """Return the words of each tokenized sentence's rewrite, or None where it is unchanged.

    A sentence with no known word is not given to the generator. With `by_length`, each batch has
    sentences of one length, so that a generator's padding cannot make a rewrite depend on its
    batch. Otherwise there is one batch.

    Raises:
        UserError: If `rewrite_batches` returns the wrong number of rewrites for a batch.
    """
    indices = [i for i, tokens in enumerate(sentences) if lexicon.has_known_word(tokens)]
    groups = [indices]
    if by_length:
        rows = [sentences[i] for i in indices]
        groups = [
            [indices[k] for k in group]
            for group in group_by_length(rows, max_tokens=_TOKENS_PER_BATCH)
        ]
    batches = [[" ".join(lexicon.mask_numbers(sentences[i])) for i in group] for group in groups]
    results: list[list[AlignedWord] | None] = [None] * len(sentences)
    for group, batch, rewrites in zip(groups, batches, rewrite_batches(batches), strict=True):
        if len(rewrites) != len(batch):
            raise UserError(
                f"The generator's rewrite gave {len(rewrites)} rewrites of {len(batch)} "
                "sentences: it must give one for each."
            )
        for i, source, rewrite in zip(group, batch, rewrites, strict=True):
            if rewrite != source:
                results[i] = postprocess_rewrite(sentences[i], rewrite, lexicon)
    return results


def rewrite_normalized(
    sentences: Sequence[str],
    lexicon: Lexicon,
    rewrite_batches: RewriteBatches,
    *,
    by_length: bool = True,
) -> list[str]:
    """Apply `rewrite_sentences` to normalized strings, and return normalized strings."""
    rewrites = rewrite_sentences(
        [s.split() for s in sentences], lexicon, rewrite_batches, by_length=by_length
    )
    return [
        sentence if words is None else " ".join(word.text for word in words)
        for sentence, words in zip(sentences, rewrites, strict=True)
    ]


def postprocess_rewrite(
    tokens: list[str], rewrite: str, lexicon: Lexicon
) -> list[AlignedWord] | None:
    """Return the final words of a generator's `rewrite` of `tokens`, or None to keep the source."""
    rewrite_tokens = rewrite.split()
    if not lexicon.words.issuperset(rewrite_tokens):  # a custom generator may write raw text
        verbatim = PLACEHOLDERS.union(tokens)
        rewrite_tokens = " ".join(
            t if t in verbatim else normalize(t) for t in rewrite_tokens
        ).split()
    if not any(is_word(token) and token not in PLACEHOLDERS for token in rewrite_tokens):
        return None
    words = align_words(tokens, rewrite_tokens, lexicon)
    if NEGATION_CLITIC in lexicon.words:  # in other languages, `wo` and `ai` are whole words
        repair_contractions(words, tokens)
    return None if [word.text for word in words] == tokens else words
