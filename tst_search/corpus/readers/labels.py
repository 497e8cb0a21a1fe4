"""The mapping from the labels in a table's style column to styles."""

import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal

from tst_search.corpus.readers.builder import LoadReport
from tst_search.corpus.readers.file_names import format_names
from tst_search.corpus.readers.options import ReaderOptions

_NUMBER = re.compile(r"[+-]?\d{1,15}(\.\d{1,20})?(e[+-]?\d{1,2})?")
_UNLABELED_NAMES = {"unlabeled", "unlabelled", "unsup", "unknown", "unk", "undefined", "?", "-"}
_UNLABELED_NUMBERS = {"-1", "-9", "-99", "-100", "-999"}


def get_label_key(label: str) -> str | Decimal:
    """Return a key for `label`, equal for `Formal` and `formal.`, and for `1`, `+1` and `1.0`."""
    text = _clean_label(label).casefold().replace("\u2212", "-")
    text = text.removesuffix(".") if text[-2:-1].isalnum() else text
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def map_labels_to_styles(
    train_counts: Counter[str],
    labels: Iterable[str],
    reader_options: ReaderOptions,
    load_report: LoadReport,
) -> dict[str, str]:
    """Return the style of each of `labels` that matches a training label in `train_counts`.

    Labels with equal keys are merged, with a notice in `load_report`, unless they are in
    `reader_options.literal_values`.
    """

    def get_key(label: str) -> object:
        return (label,) if label in reader_options.literal_values else get_label_key(label)

    variants_by_key: dict[object, list[str]] = defaultdict(list)
    for label, _ in train_counts.most_common():
        variants_by_key[get_key(label)].append(_clean_label(label))
    if len(variants_by_key) < 2 and not any(isinstance(key, Decimal) for key in variants_by_key):
        # Only letter case distinguishes the styles.
        return {label: _clean_label(label) for label in train_counts}
    names = {
        key: min(variants, key=len) if isinstance(key, Decimal) else variants[0]
        for key, variants in variants_by_key.items()
    }
    styles = {label: name for label in sorted(labels) if (name := names.get(get_key(label)))}
    if merged_labels := [label for label, style in styles.items() if _clean_label(label) != style]:
        pairs = format_names(f"{label!r} as {styles[label]!r}" for label in merged_labels)
        load_report.notes.append(
            f"Labels that differ only in letter case or notation are one style: {pairs}. "
            f"To keep one separate, pass --literal-values {shlex.quote(merged_labels[0])}."
        )
    return styles


def warn_about_unlabeled_styles(styles: Collection[str], load_report: LoadReport) -> None:
    """Add a notice to `load_report` if one of three or more `styles` often marks unlabeled rows."""
    placeholder_labels = {style for style in styles if style.lower() in _UNLABELED_NAMES}
    if len(negatives := [style for style in styles if re.fullmatch(r"-\d+", style)]) == 1:
        placeholder_labels |= _UNLABELED_NUMBERS.intersection(negatives)
    if placeholder_labels and len(other_styles := sorted(set(styles) - placeholder_labels)) >= 2:
        load_report.notes.append(
            f"The label {format_names(map(repr, sorted(placeholder_labels)))} is read as a style, "
            "but often marks unlabeled rows. To leave them out, pass --styles "
            f"{shlex.quote(','.join(other_styles))}."
        )


def _clean_label(label: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", label).split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)
