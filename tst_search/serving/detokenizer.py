"""Detokenization of a normalized rewrite, with the case and spacing of its source."""

from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.word_alignment import AlignedWord
from tst_search.serving.casing import restore_case
from tst_search.serving.sentence_splitter import Sentence
from tst_search.serving.spacing import join_words


def detokenize(sentence: Sentence, words: list[AlignedWord] | None, lexicon: Lexicon) -> str:
    """Return the text that replaces `sentence.text`, and normalizes to `words`.

    Args:
        sentence: The source sentence.
        words: Its aligned rewrite, or None if it is unchanged.
        lexicon: The model's lexicon.
    """
    if words is None:
        return sentence.text
    if sentence.punctuation_style == "normalized":
        return " ".join(word.text for word in words)
    return join_words(words, restore_case(words, sentence, lexicon), sentence)
