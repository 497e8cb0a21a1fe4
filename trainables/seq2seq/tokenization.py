"""Text to subword ids and back, with the pretrained model's tokenizer."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from tst_search.errors import UserError
from tst_search.heartbeat import record_progress

_LINES_PER_CALL = 10_000


class SubwordTokenizer:
    """Wraps the Hugging Face `tokenizer`. Every encoded row ends with `end_id`.

    Raises:
        UserError: `tokenizer` has no end-of-sentence token.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        end_ids = [i for i in (tokenizer.eos_token_id, tokenizer.sep_token_id) if i is not None]
        if not end_ids:
            raise UserError("pretrained: the model's tokenizer has no end-of-sentence token.")
        self.end_id: int = end_ids[0]
        self.pad_id: int = tokenizer.pad_token_id or 0
        self._unknown_id: int | None = tokenizer.unk_token_id
        self.special_ids = frozenset(tokenizer.all_special_ids) - {self._unknown_id}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each of `texts`, with the tokenizer's own leading special tokens."""
        rows: list[list[int]] = []
        for chunk in batched(texts, _LINES_PER_CALL, strict=False):
            rows += self.tokenizer([*chunk], return_attention_mask=False, verbose=False)[
                "input_ids"
            ]
            record_progress()
        return [self._terminate_row(row) for row in rows]

    def decode(self, ids: Sequence[int], source: str) -> str:
        """Return the text of `ids`. An unknown token becomes the next unknown text of `source`."""
        ids = [i for i in ids if i not in self.special_ids]
        text: str = self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        if self._unknown_id in ids:
            unknown_texts = iter(self._find_unknown_texts(source))
            first_part, *parts = text.split(self.tokenizer.unk_token)
            text = first_part + "".join(next(unknown_texts, "") + part for part in parts)
        return " ".join(text.split())

    def _terminate_row(self, row: list[int]) -> list[int]:
        """Replace the trailing special tokens of `row`, such as mBART's language, by `end_id`."""
        while row and row[-1] in self.special_ids:
            row.pop()
        # A literal `</s>` in the text would end the sentence early.
        return [*(i for i in row if i != self.end_id), self.end_id]

    def _find_unknown_texts(self, source: str) -> list[str]:
        if not self.tokenizer.is_fast:  # only that implementation has offsets
            return []
        encoding = self.tokenizer(source, return_offsets_mapping=True, verbose=False)
        pairs = zip(encoding["input_ids"], encoding["offset_mapping"], strict=True)
        return [source[start:end].strip() for i, (start, end) in pairs if i == self._unknown_id]
