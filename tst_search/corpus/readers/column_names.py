"""Conventional column names, and their normalization."""

import re

TEXT_COLUMN_NAMES = {
    "text",
    "txt",
    "sentence",
    "review",
    "content",
    "comment",
    "utterance",
    "tweet",
    "line",
}
TEXT_COLUMN_NAMES |= {"review_text", "review_body", "comment_text", "body", "message", "caption"}
STYLE_COLUMN_NAMES = {
    "style",
    "label",
    "labels",
    "class",
    "sentiment",
    "polarity",
    "formality",
    "politeness",
}
STYLE_COLUMN_NAMES |= {"label_text", "label_name", "style_name", "style_label", "tone"}
SOURCE_COLUMN_NAMES = {"source", "src", "input", "source_text", "input_text", "source_sentence"}
REWRITE_COLUMN_NAMES = {
    "rewrite",
    "reference",
    "ref",
    "target",
    "tgt",
    "trg",
    "output",
    "paraphrase",
}
REWRITE_COLUMN_NAMES |= {
    f"{name}{suffix}" for name in REWRITE_COLUMN_NAMES for suffix in ("s", "_text", "_sentence")
}
SPLIT_COLUMN_NAMES = {"split", "set", "subset", "partition", "fold"}
KNOWN_COLUMN_NAMES = (
    TEXT_COLUMN_NAMES
    | STYLE_COLUMN_NAMES
    | SOURCE_COLUMN_NAMES
    | REWRITE_COLUMN_NAMES
    | SPLIT_COLUMN_NAMES
)
# First words of column names such as `reframed_text`, which also name the rewrites' style.
_REWRITE_PREFIXES = {
    "rewritten",
    "reframed",
    "rephrased",
    "paraphrased",
    "simplified",
    "detoxified",
}
_REWRITE_PREFIXES |= {"neutralized", "neutralised", "corrected", "revised", "transferred"}

_NUMBER_SUFFIX = re.compile(
    r"(?:[\W_]+ref(?:erence)?s?)?(?:[\W_]*\d+|[\W_]+[a-e])?$", re.IGNORECASE
)


def normalize_column_name(column_name: str) -> str:
    """Return the comparison key of `column_name`: `review_text` for `Review Text`."""
    return re.sub(r"[\s_-]+", "_", column_name.strip().casefold())


def is_rewrite_column_name(column_name: str) -> bool:
    """Return whether `column_name` denotes rewrites, as `Simplified sentence` does."""
    first_word, _, rest = get_stem_key(column_name).partition("_")
    return first_word in _REWRITE_PREFIXES and (not rest or rest in TEXT_COLUMN_NAMES)


def get_column_stem(column_name: str) -> str:
    """Return `column_name` unnumbered: `neutral` for `neutral2`, `neutral_b` or `neutral.ref0`."""
    return _NUMBER_SUFFIX.sub("", column_name, count=1) or column_name


def get_stem_key(column_name: str) -> str:
    """Return the comparison key of the stem of `column_name`: `neutral` for `Neutral 2`."""
    return normalize_column_name(get_column_stem(column_name))
