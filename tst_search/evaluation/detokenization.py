"""Normalized text with ordinary spacing and capitals, as pretrained models saw it in training."""

import re

_ATTACHED_TO_PREVIOUS = re.compile(r" (?=(?:n't|'(?:s|m|d|re|ve|ll))\b|[.,!?;:%)]|'')")
_ATTACHED_TO_NEXT = re.compile(r"([($]|``) ")


def detokenize(line: str) -> str:
    """Return the normalized `line` as prose: `I didn't go.` for `i did n't go .`."""
    line = _ATTACHED_TO_NEXT.sub(r"\1", _ATTACHED_TO_PREVIOUS.sub("", line))
    line = re.sub(r"\bi\b", "I", re.sub(r"``|''", '"', line))
    return line[:1].upper() + line[1:]
