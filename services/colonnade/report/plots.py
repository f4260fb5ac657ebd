"""What the tasks' plots are drawn with. Each is an SVG image in a data URL."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colonnade.report.text import printable
from colonnade.report.wording import figure
from colonnade.v1.jobs_pb2 import CountTable

P = ParamSpec("P")

MAX_CELLS_A_SIDE = 40  # Of a heat map. The page's tables hold the rest.
MAX_WRITTEN_COLUMNS = 14  # Past this, a heat map's cells are too narrow for numbers.
_MAX_LETTERS = 36
BLUE, _ORANGE, GREY = "#2f6690", "#d9822b", "#59636e"
_STYLE = {
    "axes.edgecolor": "#c5ccd3",
    "axes.labelcolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser draws the text, so names in any script show.
    "svg.hashsalt": "colonnade",
    "text.parse_math": False,  # A $ in a name is a dollar.
    "text.usetex": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
}


def image(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def as_url(*args: P.args, **settings: P.kwargs) -> str:
        svg = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            draw(*args, **settings).savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return as_url


@image
def counts(table: CountTable, down: str, across: str) -> Figure:
    width = len(table.columns)
    values = np.array(table.counts, float).reshape(len(table.rows), width)
    shares = values / np.maximum(values.sum(1, keepdims=True), 1)
    canvas, axes = new_canvas(4.6, max(2.7, 0.9 + 0.22 * len(values)))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.4, edgecolor="white", linewidth=1)
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    rotation = 90 if width * max(map(len, table.columns)) > 48 else 0
    axes.set_xticks(np.arange(width) + 0.5, map(_short, table.columns), rotation=rotation)
    axes.set_yticks(np.arange(len(table.rows)) + 0.5, map(_short, table.rows))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if width <= MAX_WRITTEN_COLUMNS:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if shares[row, column] > 0.8 else "#1f2328"
            axes.text(column + 0.5, row + 0.5, figure(value), ha="center", va="center", c=colour)
    axes.set(ylabel=_short(down), xlabel=across)
    return canvas


def new_canvas(width: float, height: float) -> tuple[Figure, Axes]:
    canvas = Figure(figsize=(width, height))
    return canvas, canvas.add_subplot()


def by_whole_number(across: str, up: str) -> tuple[Figure, Axes]:
    canvas, axes = new_canvas(4.6, 2.7)
    axes.set(xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return canvas, axes


def lines(axes: Axes, series: dict[str, dict[int, float]], chosen: int) -> None:
    for (name, points), colour in zip(series.items(), (BLUE, _ORANGE), strict=True):
        if points:
            axes.plot(list(points), list(points.values()), "o-", color=colour, ms=4, label=name)
    axes.axvline(chosen, color=GREY, linestyle=":", linewidth=1, label="chosen")
    axes.legend()


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _MAX_LETTERS else name[: _MAX_LETTERS - 1] + "…"
