"""Parsing of corpus file names, and selection of style names that are safe in file names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tst_search.corpus.readers.compression import remove_compression_suffix
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.errors import UserError, format_suggestion

MAX_STYLES = 50
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation", "tune", "eval"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
TABLE_EXTENSIONS = {"csv", "tsv", "tab", "jsonl", "ndjson", "json", "parquet", "xlsx"}
BINARY_EXTENSIONS = {"gz", "bz2", "xz", "zst", "zip", "tar", "tgz", "xls", "ods", "arrow", "pkl"}
IGNORED_EXTENSIONS = {
    "bak",
    "swp",
    "tmp",
    "log",
    "md",
    "pdf",
    "html",
    "py",
    "ipynb",
    "sh",
    "yaml",
    "yml",
    "pt",
}
KNOWN_EXTENSIONS = TABLE_EXTENSIONS | BINARY_EXTENSIONS | IGNORED_EXTENSIONS | {"txt"}

_REFERENCE = r"ref(?:erence)?s?[_-]?\d*"
_ROLE = re.compile(rf"(?<![^_ -])({'|'.join(SPLIT_ALIASES)}|{_REFERENCE})(?![^_ -])", re.IGNORECASE)
_EMBEDDED_SPLIT = re.compile(
    f"(?=({'|'.join(sorted(SPLIT_ALIASES, key=len, reverse=True))}))", re.IGNORECASE
)
_UNSAFE_CHARACTER = re.compile(r"""[\x00-\x1f\x7f./\\:*?"<>|~]""")
_MAX_STYLE_NAME_BYTES = 80  # `reference0.S.T` must fit in a file name


@dataclass(frozen=True)
class CorpusFile:
    """A parsed name: `test/formal.ref0.txt` is a reference of `test`, with the word `formal`."""

    path: Path
    name: str  # relative to the corpus directory
    split: str | None
    is_reference: bool
    words: tuple[str, ...]

    @classmethod
    def from_path(
        cls, path: Path, directory: Path, replacements: Mapping[str, str] | None = None
    ) -> CorpusFile:
        """Parse the name of `path`, relative to `directory`.

        `replacements` substitutes parts of the name first, as `whole_train` for `wholetrain`.
        """
        name = path.relative_to(directory).as_posix()
        parts = [(replacements or {}).get(part, part) for part in _split_path(name)]
        if get_extension(path) in KNOWN_EXTENSIONS:
            parts.pop()
        segment_lists = [_ROLE.split(part) for part in parts]
        roles = [role.lower() for segments in segment_lists for role in segments[1::2]]
        words = [word.strip("_- ") for segments in segment_lists for word in segments[::2]]
        split = next((SPLIT_ALIASES[role] for role in roles if role in SPLIT_ALIASES), None)
        is_reference = any(role not in SPLIT_ALIASES for role in roles)
        return cls(path, name, split, is_reference, tuple(filter(None, words)))

    @property
    def uncompressed_name(self) -> str:
        return remove_compression_suffix(self.name)


def separate_split_names(names: Iterable[str]) -> dict[str, str]:
    """Map `wholetrain` to `whole_train_` if another of `names` differs from it only in the split.

    The second name prevents false matches: alone, `constraints` and `latest` name no split.
    """
    groups: dict[tuple[str, str], list[tuple[str, str, str]]] = defaultdict(list)
    for part in {part for name in names for part in _split_path(name)}:
        for match in _EMBEDDED_SPLIT.finditer(part):
            prefix, suffix = part[: match.start(1)], part[match.end(1) :]
            entry = SPLIT_ALIASES.get(match[1].lower(), ""), part, f"{prefix}_{match[1]}_{suffix}"
            groups[prefix.lower(), suffix.lower()].append(entry)
    return {
        part: separated_part
        for group in groups.values()
        if {split for split, _, _ in group} > {"train"}
        for _, part, separated_part in group
        if not _ROLE.search(part)
    }


def _split_path(name: str) -> list[str]:
    return re.split(r"[./]", remove_compression_suffix(name))


def get_extension(path: Path) -> str:
    """Return the format extension of `path`: `csv` for `reviews.CSV` and for `reviews.csv.gz`."""
    return Path(remove_compression_suffix(path.name)).suffix[1:].lower()


def get_natural_sort_key(name: str) -> str:
    """Return a case-insensitive key for `name` that sorts `ref2` before `ref10`."""
    return re.sub(r"\d+", lambda match: match[0].zfill(9), name.lower())


def parse_alias(entry: str) -> tuple[str | None, str]:
    """Parse `entry` as `[ALIAS=]VALUE`, and return the alias, or None, and the value."""
    alias, equals, value = entry.partition("=")
    return (alias.strip(), value.strip()) if equals and alias.strip() else (None, entry)


def select_styles(
    detected_styles: Collection[str], reader_options: ReaderOptions, path: Path
) -> dict[str, str]:
    """Map the `detected_styles` that `reader_options.styles` selects to names, in name order.

    Raises:
        UserError: `path` lacks a requested style, or gives under two or over `MAX_STYLES`.
    """
    selected_styles = {} if reader_options.styles else {style: style for style in detected_styles}
    styles_by_spelling = {style.lower(): style for style in detected_styles} | {
        style: style for style in detected_styles
    }
    for entry in reader_options.styles:
        alias, value = (None, entry) if entry in styles_by_spelling else parse_alias(entry)
        if not (style := styles_by_spelling.get(value, styles_by_spelling.get(value.lower()))):
            advice = format_suggestion(value, sorted(detected_styles)[:MAX_STYLES])
            raise UserError(f"--styles: {path} has no style '{value}'. {advice}")
        selected_styles[style] = alias or style
    if len(names := set(selected_styles.values())) < 2:
        description = f"only the style '{min(names)}'" if names else "no style"
        raise UserError(f"{path} gives {description}: expected two or more.")
    if len(selected_styles) > MAX_STYLES:
        raise UserError(
            f"{path} has {len(selected_styles):,} styles "
            f"({format_names(sorted(selected_styles))}), over the limit of {MAX_STYLES}. Name "
            "those to read with --styles."
        )
    safe_names = _sanitize_style_names(names)
    return {
        style: safe_names[alias]
        for style, alias in sorted(
            selected_styles.items(), key=lambda item: safe_names[item[1]].lower()
        )
    }


def _sanitize_style_names(names: Iterable[str]) -> dict[str, str]:
    """Map `names` to valid file suffixes that are distinct on a case-insensitive file system."""
    safe_names: dict[str, str] = {}
    used_keys = set(KNOWN_EXTENSIONS)
    for name in sorted(names, key=lambda name: (bool(_UNSAFE_CHARACTER.search(name)), name)):
        truncated_bytes = _UNSAFE_CHARACTER.sub("_", name).encode(errors="replace")[
            :_MAX_STYLE_NAME_BYTES
        ]
        candidate = stem = truncated_bytes.decode(errors="ignore").strip()
        suffix_number = 1
        while (key := unicodedata.normalize("NFC", candidate.casefold())) in used_keys:
            suffix_number += 1
            candidate = f"{stem}_{suffix_number}"
        used_keys.add(key)
        safe_names[name] = candidate
    return safe_names


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """Join up to `max_count` `names` for a message, truncating long ones and counting the rest."""
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return (
        ", ".join(name if len(name) < 60 else f"{name[:57]}..." for name in names[:max_count])
        + suffix
    )
