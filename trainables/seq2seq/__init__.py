"""The `seq2seq` generator: any pretrained encoder-decoder, with its own tokenizer."""

from .model import Seq2Seq
from .pseudo_pairs import pseudo

__all__ = ["Seq2Seq", "pseudo"]
