"""The options that override what is inferred from a corpus's files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from tst_search.errors import UserError, format_suggestion


def format_flag(option_name: str) -> str:
    """Return the command-line flag of `option_name`: `--test-size` for `test_size`."""
    if option_name == "transfer_direction":  # a space's key `direction` is the objective's
        return "--direction"
    return f"--{option_name.replace('_', '-')}"


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """Options for reading a corpus. `load_corpus` documents each one.

    The field names are also keys of a search space, and command-line flags. An invalid value raises
    `UserError`.
    """

    text_column: str | None = None
    style_column: str | None = None
    source_column: str | None = None
    rewrite_columns: tuple[str, ...] = ()
    styles: tuple[str, ...] = ()  # empty selects all styles
    encoding: str | None = None  # applies to every file; None is UTF-8
    sheet: str | None = None  # of an Excel workbook
    literal_values: tuple[str, ...] = ()  # cells that are neither missing values nor merged labels
    markup: Literal["keep", "strip"] = "keep"
    label_conflicts: Literal["keep", "drop"] = "keep"  # training sentences in several styles
    parallel: bool = False  # whether the files of the styles are line-aligned rewrites
    transfer_direction: str | None = None  # `SOURCE:TARGET`
    split_seed: int = 0
    test_size: int = 0  # sentences per style; 0 derives it from the corpus size
    dev_size: int = 0

    def __post_init__(self) -> None:
        for option in fields(self):
            value = _coerce_option(option.name, getattr(self, option.name), option.default)
            if isinstance(option.default, str) and value not in (choices := get_args(option.type)):
                advice = format_suggestion(value, choices)
                raise UserError(f"{format_flag(option.name)}: '{value}' is unknown. {advice}")
            object.__setattr__(self, option.name, value)
        if self.test_size == 1:
            raise UserError("--test-size: the search and holdout splits need a sentence each.")
        if self.text_column and self.source_column:
            raise UserError(
                "--text-column and --source-column both select the sentence column: pass only one."
            )
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError, ValueError:
            raise UserError(
                f"--encoding: '{self.encoding}' is not a text encoding, such as cp1252 or gbk."
            ) from None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> ReaderOptions:
        """Return the options that `keywords` sets; raise `UserError` for an unknown key."""
        names = [option.name for option in fields(cls)]
        for key in keywords:
            if key not in names:
                raise UserError(f"A corpus has no setting '{key}'. {format_suggestion(key, names)}")
        return cls(**keywords)

    def reject_unused(self, names: Collection[str], reason: str) -> None:
        """Raise `UserError` with `reason` if an option in `names` differs from its default."""
        for name in names:
            if getattr(self, name) != getattr(ReaderOptions, name):
                raise UserError(f"{format_flag(name)} does not apply: {reason}.")


COLUMN_FIELDS = ("text_column", "style_column", "source_column", "rewrite_columns")


def _coerce_option(name: str, value: object, default: object) -> object:
    """Convert `value` to the type of `default`. A tuple may be a comma-separated string."""
    if value is None:
        return default
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise UserError(f"{format_flag(name)}: expected true or false, not {value!r}.")
        return value
    if isinstance(default, int):
        if type(value) is not int or value < 0:
            raise UserError(f"{format_flag(name)}: expected a non-negative integer, not {value!r}.")
        return value
    if isinstance(default, tuple):
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(text for item in items if (text := str(item).strip()))
    if not isinstance(value, str | int):
        raise UserError(f"{format_flag(name)}: expected a name, not {value!r}.")
    return str(value).strip() or None
