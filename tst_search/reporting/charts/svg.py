"""Rendering of Matplotlib figures as SVG, with no GUI backend and no change to global settings."""

import io
import math
import warnings
from collections.abc import Callable
from functools import wraps

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The colorblind-safe palette of Okabe and Ito.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
GRAY = "#777777"
WIDTH = 10.0  # inches

_MATPLOTLIB_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "tst-search",
    "text.parse_math": False,  # user-provided names may contain `$`
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def render_as_svg[**P](plot: Callable[P, Figure | None]) -> Callable[P, Markup | None]:
    """Wrap `plot` so that it returns its figure as an `<svg>` element, with its text escaped."""

    @wraps(plot)
    def render(*args: P.args, **kwargs: P.kwargs) -> Markup | None:
        with style.context(["default", _MATPLOTLIB_STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            if (figure := plot(*args, **kwargs)) is None:
                return None
            buffer = io.StringIO()
            empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(buffer, format="svg", metadata=empty_metadata)
        text = buffer.getvalue()
        return Markup(text[text.index("<svg") :])

    return render


def create_subplots(count: int, row_height: float) -> tuple[Figure, list[Axes]]:
    """Return a figure and `count` shared axes, in rows of up to four and `row_height` inches."""
    column_count = min(count, 4)
    row_count = math.ceil(count / column_count)
    figure = Figure(figsize=(WIDTH, row_count * row_height + 0.4))
    axes = list(
        figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).flat
    )
    for ax in axes:
        ax.tick_params(labelbottom=True)
    for ax in axes[count:]:
        ax.remove()
    return figure, axes[:count]


def get_color(index: int) -> str:
    """Return the palette's color at `index`, cyclically."""
    return COLORS[index % len(COLORS)]
