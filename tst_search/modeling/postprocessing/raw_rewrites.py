"""The pipeline of a generator that reads and writes raw text, shared by scoring and `transfer`."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from tst_search.corpus.normalizer import normalize, tokenize
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.pipeline import RewriteBatches
from tst_search.modeling.postprocessing.protection import find_protected_spans


def rewrite_raw_texts(
    texts: Sequence[str], lexicon: Lexicon, rewrite_batches: RewriteBatches
) -> list[str]:
    """Return the rewrite of each of `texts`. One with no word of `lexicon` is copied."""
    indices = [i for i, text in enumerate(texts) if lexicon.has_known_word(normalize(text).split())]
    sources = [" ".join(texts[i].split()) for i in indices]
    (rewrites,) = rewrite_batches([sources])
    results = list(texts)
    for i, source, rewrite in zip(indices, sources, rewrites, strict=True):
        if rewrite != source and any(map(str.isalnum, rewrite)):
            results[i] = restore_protected_spans(source, " ".join(rewrite.split()), lexicon)
    return results


def restore_protected_spans(source: str, rewrite: str, lexicon: Lexicon) -> str:
    """Return `rewrite`, with each protected span of `source` that it lacks copied into it.

    The sentences are aligned by whitespace-separated chunks. A deleted chunk with such a span is
    inserted again, and a replacement of one is undone. The word after a number is not protected.
    """
    tokens = tokenize(source)
    missing_ranges = [
        (start, end)
        for span in find_protected_spans([t.text for t in tokens], lexicon, with_units=False)
        for start, end in [(tokens[span[0]].start, tokens[span[-1]].end)]
        if _count_span(rewrite, source[start:end]) < _count_span(source, source[start:end])
    ]
    if not missing_ranges:
        return rewrite
    source_chunks, rewrite_chunks = source.split(), rewrite.split()
    missing_indices = {
        index
        for start, end in missing_ranges
        for index in range(source.count(" ", 0, start), source.count(" ", 0, end) + 1)
    }
    source_keys, rewrite_keys = (
        [chunk.lower().rstrip(".,;:!?") or chunk for chunk in chunks]
        for chunks in (source_chunks, rewrite_chunks)
    )
    chunks: list[str] = []
    matcher = SequenceMatcher(a=source_keys, b=rewrite_keys, autojunk=False)
    for operation, start, stop, rewrite_start, rewrite_stop in matcher.get_opcodes():
        indices = [i for i in range(start, stop) if i in missing_indices]
        if not indices:
            chunks += rewrite_chunks[rewrite_start:rewrite_stop]
        elif operation == "equal":
            chunks += [
                source_chunks[i] if i in indices else rewrite_chunks[rewrite_start + i - start]
                for i in range(start, stop)
            ]
        elif operation == "delete":
            chunks += [source_chunks[i] for i in indices]
        else:
            chunks += source_chunks[start:stop]
    return " ".join(chunks)


def _count_span(text: str, span_text: str) -> int:
    """Count `span_text` in `text`, but not within a longer word or number.

    Its spaces are optional, so that a rewrite may turn `$ 5` into `$5`.
    """
    pattern = " ?".join(map(re.escape, span_text.split()))
    start = r"(?<![a-zA-Z\d])" if span_text[0].isalnum() else ""
    end = r"(?![a-zA-Z\d])" if span_text[-1].isalnum() else ""
    return len(re.findall(start + pattern + end, text))
