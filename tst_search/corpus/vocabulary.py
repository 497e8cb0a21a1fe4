"""The mapping between words and token ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from tst_search.corpus.corpus import Corpus
from tst_search.hashing import compute_hash

PAD, UNK, BOS, EOS = range(4)
SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")
NUMBER_TOKEN = "_num_"  # the placeholder for numbers in preprocessed corpora such as Yelp
_MAX_WORD_COUNT = 50_000


class Vocabulary:
    """The special tokens, followed by the words in order of descending frequency."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._ids = {word: i for i, word in enumerate(self.words)}

    @classmethod
    def from_corpus(cls, corpus: Corpus, *, min_count: int) -> Vocabulary:
        """Build the vocabulary of the words with `min_count` occurrences in `corpus.train`.

        Only the `_MAX_WORD_COUNT` most frequent words are included.
        """
        counts = Counter(word for lines in corpus.train for line in lines for word in line.split())
        frequent_words = [
            word
            for word, count in counts.most_common(_MAX_WORD_COUNT)
            if count >= min_count and word not in SPECIAL_TOKENS
        ]
        return cls([*SPECIAL_TOKENS, *frequent_words])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, sentence: str) -> list[int]:
        """Return the ids of the normalized `sentence`, with UNK for out-of-vocabulary words."""
        return [self._ids.get(word, UNK) for word in sentence.split()]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of `ids`, without PAD, BOS and EOS."""
        return " ".join(self.words[i] for i in ids if i not in (PAD, BOS, EOS))

    @cached_property
    def digest(self) -> str:
        return compute_hash(self.words)
