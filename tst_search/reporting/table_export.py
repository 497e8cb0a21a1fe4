"""A table with CSV and LaTeX export. Both escape text, so that it cannot run as code."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tst_search.evaluation.scores import format_metric

Value = str | int | float | None

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # `\\` would parse these
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Cell(NamedTuple):
    """A formatted value, and its rank in its column."""

    text: str
    rank: int | None  # 0 for its column's best, and 1 for the second best


@dataclass(frozen=True)
class ReportTable:
    """A table whose floats are formatted as the metric that their column's header names.

    The two best values are marked in each column of `higher_is_better`, ignoring `unranked_rows`.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Value]]
    higher_is_better: dict[str, bool] = field(default_factory=dict)  # by column name
    unranked_rows: frozenset[int] = frozenset()

    @cached_property
    def is_numeric(self) -> list[bool]:
        """For each column, whether it contains a number."""
        columns = range(len(self.header))
        return [
            any(isinstance(row[column_index], int | float) for row in self.rows)
            for column_index in columns
        ]

    @cached_property
    def cells(self) -> list[list[Cell]]:
        """The formatted cells, row by row."""
        return [
            list(row) for row in zip(*map(self._build_column, range(len(self.header))), strict=True)
        ]

    def _build_column(self, column_index: int) -> list[Cell]:
        key, values = self.header[column_index], [row[column_index] for row in self.rows]
        texts = [str(v) if isinstance(v, str | int) else format_metric(key, v) for v in values]
        ranked_values = {
            row_index: float(texts[row_index])  # rounded, so that equal texts have equal ranks
            for row_index, value in enumerate(values)
            if key in self.higher_is_better
            and value is not None
            and row_index not in self.unranked_rows
        }
        top_values = sorted(
            set(ranked_values.values()), reverse=self.higher_is_better.get(key, True)
        )[:2]
        ranks = {
            value: rank for rank, value in enumerate(top_values) if len(ranked_values) > rank + 1
        }
        return [
            Cell(text, ranks.get(ranked_values[row_index]) if row_index in ranked_values else None)
            for row_index, text in enumerate(texts)
        ]

    def to_csv(self) -> str:
        """Return the table as CSV, with numbers at full precision."""
        buffer = io.StringIO()
        csv.writer(buffer).writerows(
            [*map(_escape_formula, row)] for row in (self.header, *self.rows)
        )
        return buffer.getvalue()

    def to_latex(self) -> str:
        """Return the table as a LaTeX `tabular` that needs no package."""

        def format_row(cells: Sequence[Cell]) -> str:
            rank_formats = {0: r"\textbf{%s}", 1: r"\underline{%s}", None: "%s"}
            texts = (
                rank_formats[rank] % " ".join(text.split()).translate(_LATEX_ESCAPES)
                for text, rank in cells
            )
            return " & ".join(texts) + r" \\"

        columns = "".join("r" if numeric else "l" for numeric in self.is_numeric)
        header_row = format_row([Cell(title, None) for title in self.header])
        body = [r"\hline", header_row, r"\hline", *map(format_row, self.cells), r"\hline"]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])


def _escape_formula(value: Value) -> Value:
    """Prefix `value` with a quote if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
