"""Normalized sentences that retain their raw text, with its case and spacing."""

from tst_search.corpus.normalizer import normalize


class NormalizedText(str):
    """A normalized sentence. It compares and hashes as that string, whatever `raw` is.

    The raw text belongs to the occurrence: `i agree.` and its rewrite `I agree.` normalize alike.
    """

    __slots__ = ("raw",)
    raw: str


def normalize_retaining_raw(text: str) -> str:
    """Return `normalize(text)`, from which `get_raw_text` recovers `text` with single spaces."""
    normalized = normalize(text)
    if normalized == text or normalized == (raw := " ".join(text.split())):
        return normalized
    line = NormalizedText(normalized)
    line.raw = raw
    return line


def get_raw_text(line: str) -> str:
    """Return the text that `line` was normalized from, or `line` if it is a plain string."""
    return line.raw if isinstance(line, NormalizedText) else line
