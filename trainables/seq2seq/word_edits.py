"""Applies the editor's word-level edits to raw text."""

import sys

from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.pipeline import postprocess_rewrite
from tst_search.serving.detokenizer import detokenize
from tst_search.serving.sentence_splitter import split_sentences


def apply_word_edits(text: str, rewrite: str, lexicon: Lexicon) -> str:
    """Return the normalized `rewrite` of the single-spaced `text`, with its case and spacing."""
    (sentence,) = split_sentences(text, lexicon, sys.maxsize)
    return detokenize(sentence, postprocess_rewrite(sentence.words, rewrite, lexicon), lexicon)
