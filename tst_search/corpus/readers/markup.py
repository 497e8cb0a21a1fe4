"""Markup and escape sequences in sentences: HTML, Markdown, Moses, ANSI and bytes literals."""

import ast
import html
import re
from collections.abc import Iterable
from html.entities import html5

from tst_search.corpus.raw_text import normalize_retaining_raw
from tst_search.corpus.readers.builder import LoadReport
from tst_search.corpus.readers.options import ReaderOptions

# Spreadsheet error values, which replace text that was parsed as a formula.
ERROR_VALUES = {"#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"}
_INLINE_TAGS = "a|b|i|u|em|strong|span|font|code|sub|sup|mark|small"
_BLOCK_TAGS = "br|p|div|hr|h[1-6]|ul|ol|li|blockquote|pre|img|table|tr|td|th"
_TAG_END = r"(?:\s+[\w:-]+=[^<>]{0,2000})?\s*/?>"
_MARKUP = re.compile(
    rf"""
      (?P<entity> &(?:amp;)*(?P<name>\#\d{{1,7}}|\#[xX][\da-fA-F]{{1,6}}|[a-zA-Z]\w{{1,31}}); )
    | (?P<hyphen> [ ]@-@[ ] )
    | (?P<control> \x1b\[[\d;]{{0,32}}[mK] | \x00 )
    | (?P<inline> </?(?i:{_INLINE_TAGS}){_TAG_END} )
    | (?P<block> </?(?i:{_BLOCK_TAGS}){_TAG_END} )
    | (?<![\w*]) \*\* (?P<bold> [^\s*][^*]{{0,2000}} ) (?<=\S) \*\* (?![\w*])
    """,
    re.VERBOSE,
)
_ESCAPE_GROUPS = {"entity", "hyphen", "control"}  # encodings of text, unlike tags
_MARKUP_CHARACTER = re.compile(r"[&@<*\x1b\x00]")  # a fast filter for `_MARKUP`
_BYTES_LITERAL = re.compile(r"""b(['"])(?:(?!\1)[ -\[\]-~]|\\(?:[\\'"nrt]|x[\da-f]{2}))*+\1""")
_MOSES_NEGATION = re.compile(r"(?<=n) (?=&apos;t\b)", re.IGNORECASE)  # `didn &apos;t`


def find_markup(text: str) -> str | None:
    """Return the first markup in `text`, or None."""
    if text in ERROR_VALUES:
        return text
    if text.startswith(("b'", 'b"')) and _BYTES_LITERAL.fullmatch(text.strip()):
        return f"{text[:2]}...{text[1]}"
    if _MARKUP_CHARACTER.search(text):
        return next((m[0] for m in _MARKUP.finditer(text) if _replace_markup(m) != m[0]), None)
    return None


def strip_markup(text: str) -> str:
    """Return `text` with its tags removed and its escape sequences decoded."""
    if text in ERROR_VALUES:
        return ""
    if _BYTES_LITERAL.fullmatch(text.strip()):
        text = ast.literal_eval(text.strip()).decode(errors="replace")
    return _MARKUP.sub(_replace_markup, _MOSES_NEGATION.sub("", text))


def decode_escapes(lines: Iterable[str], corpus_text: Iterable[str]) -> tuple[list[str], list[str]]:
    """Decode the escape sequences of `lines`, and return the lines and the decoded sequences.

    A sequence that also occurs in the normalized `corpus_text` stays, so that both still match.
    """
    unspaced_text = "\n".join(corpus_text).replace(" ", "")
    replacements: dict[str, str] = {}

    def replace_escape(match: re.Match[str]) -> str:
        if match.lastgroup not in _ESCAPE_GROUPS:
            return match[0]
        if match[0] not in replacements:
            is_in_corpus = match[0].strip().lower() in unspaced_text
            replacements[match[0]] = match[0] if is_in_corpus else _replace_markup(match)
        return replacements[match[0]]

    if "&apos;" not in unspaced_text:
        lines = (_MOSES_NEGATION.sub("", line) for line in lines)
    decoded_lines = [_MARKUP.sub(replace_escape, line) for line in lines]
    return decoded_lines, [escape for escape, text in replacements.items() if text != escape]


def record_markup(texts: Iterable[str], file_name: str, load_report: LoadReport) -> None:
    """Count the `texts` that have markup in `load_report`, under `file_name`."""
    for markup in filter(None, map(find_markup, texts)):
        load_report.markup_counts[file_name] += 1
        if len(load_report.markup_examples) < 3 and markup[:40] not in load_report.markup_examples:
            load_report.markup_examples.append(markup[:40])


def normalize_corpus_text(text: str, reader_options: ReaderOptions) -> str:
    """Return `text` normalized, and without markup if `reader_options.markup` is `strip`."""
    return normalize_retaining_raw(strip_markup(text) if reader_options.markup == "strip" else text)


def normalize_texts(
    texts: list[str], file_name: str, reader_options: ReaderOptions, load_report: LoadReport
) -> list[str]:
    """Normalize `texts` in place, to avoid a second copy, and return the list.

    Their markup is counted in `load_report` under `file_name`, and handled by `reader_options`.
    """
    record_markup(texts, file_name, load_report)
    for index, text in enumerate(texts):
        texts[index] = normalize_corpus_text(text, reader_options)
    return texts


def _replace_markup(match: re.Match[str]) -> str:
    match match.lastgroup:
        case "entity":
            # `html.unescape` alone would also decode the `&not` of `&notes;`.
            name = match["name"]
            return html.unescape(f"&{name};") if name[0] == "#" or f"{name};" in html5 else match[0]
        case "bold":
            return strip_markup(match["bold"])
        case "hyphen":
            return "-"
        case "block":
            return " "
    return ""
