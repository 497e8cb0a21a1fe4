"""Word embeddings initialized from a pretrained BERT's subword embeddings."""

from itertools import accumulate, chain

import torch
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.vocabulary import SPECIAL_TOKENS, Vocabulary
from tst_search.errors import UserError
from tst_search.modeling import pretrained


class WordPieces:
    """The subword ids of each word of `vocabulary`, under the tokenizer of the model `name`.

    BOS maps to [CLS] and EOS to [SEP].

    Raises:
        UserError: If the tokenizer lacks one of BERT's special tokens.
    """

    def __init__(self, vocabulary: Vocabulary, name: str) -> None:
        tokenizer = pretrained.load("AutoTokenizer", name)
        special_ids = [
            getattr(tokenizer, f"{role}_token_id") for role in ("pad", "unk", "cls", "sep")
        ]
        if None in special_ids:
            raise UserError(f"The model '{name}' has no [CLS] token, so it is not like BERT.")
        encoded_words = tokenizer(
            vocabulary.words[len(SPECIAL_TOKENS) :] or [""], add_special_tokens=False
        )
        subword_ids = ([[i] for i in special_ids] + encoded_words["input_ids"])[: len(vocabulary)]
        self._pieces = torch.tensor([*chain(*subword_ids)])
        self._starts = torch.tensor([0, *accumulate(map(len, subword_ids))][:-1])

    def compute_mean_embeddings(self, table: Tensor) -> Tensor:
        """Return the (V, D) mean of each word's rows in the (subwords, D) embedding `table`."""
        return F.embedding_bag(self._pieces, table.detach(), self._starts)
