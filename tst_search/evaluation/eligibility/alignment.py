"""Token alignment of a rewrite with its source, which locates the text that the rewrite added."""

from collections.abc import Collection
from difflib import SequenceMatcher
from functools import cached_property

_MIN_SURPLUS_RATIO = 2  # added tokens for each source token that a span replaces


class AlignedRewrite:
    """A normalized `rewrite` of `source`. `tokens` omits its final punctuation mark."""

    def __init__(self, source: str, rewrite: str) -> None:
        self.source, self.text = source, rewrite
        self._source_tokens, _ = _split_final_punctuation(source)
        self.tokens, self._final_punctuation = _split_final_punctuation(rewrite)
        self.new_tokens = set(rewrite.split()).difference(source.split())

    @cached_property
    def additions(self) -> list[range]:
        """The spans of `tokens` that stand for nothing in the source.

        Where n source tokens became n + k with k >= 2n, the addition is the last k, or the first k
        at the start of the line. One token inside the line, such as `not`, is an edit and not an
        addition. A rewrite that did not grow has no additions.
        """
        if len(self.tokens) <= len(self._source_tokens):
            return []
        matcher = SequenceMatcher(None, self._source_tokens, self.tokens, autojunk=False)
        spans = []
        for _, source_start, source_stop, start, stop in matcher.get_opcodes():
            replaced_count = source_stop - source_start
            surplus = stop - start - replaced_count
            is_interior = start > 0 and stop < len(self.tokens)
            if surplus >= max(2 if is_interior else 1, _MIN_SURPLUS_RATIO * replaced_count):
                is_prefix = start == 0 and stop < len(self.tokens)
                spans.append(range(surplus) if is_prefix else range(stop - surplus, stop))
        return spans

    def remove_additions(self, filler_tokens: Collection[str] = ()) -> str:
        """Return the rewrite without its `additions`, and without new tokens in `filler_tokens`."""
        added_indices = {index for span in self.additions for index in span}
        return " ".join(
            token
            for index, token in enumerate([*self.tokens, *self._final_punctuation])
            if index not in added_indices
            and not (token in filler_tokens and token in self.new_tokens)
        )


def _split_final_punctuation(line: str) -> tuple[list[str], list[str]]:
    """Split the tokens of `line` before the last one, if that has no letter or digit."""
    tokens = line.split()
    if tokens and not any(map(str.isalnum, tokens[-1])):
        return tokens[:-1], tokens[-1:]
    return tokens, []
