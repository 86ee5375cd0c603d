"""The report's pictures, as SVG in data URLs: inside an image, nothing can run."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from streamfit.drift.trends import Trend
from streamfit_adapters.report.marks import FAINT, INK, colour, literal

_LINES = 4
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "streamfit",  # so that the same state gives the same page
    "text.usetex": False,
    "font.size": 8.5,
    "axes.edgecolor": FAINT,
    "grid.color": "#edf0f3",
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": "#556070",
    "ytick.labelcolor": "#556070",
    "axes.labelcolor": "#556070",
    "text.color": INK,
}


def picture(draw: Callable[[Axes], Any], wide: bool = False) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure((7.6 if wide else 3.8, 2.1), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def draw_trends(ax: Axes, trends: Sequence[Trend], timed: bool) -> None:
    """The largest entries of one parameter, period by period. An open period's point is hollow."""
    largest = sorted(trends, key=lambda trend: -np.nansum(np.abs(trend.values)))[:_LINES]
    lines = []
    for i, trend in enumerate(sorted(largest, key=lambda trend: trend.path)):
        x: Any = (trend.ends * 1e3).astype("datetime64[ms]") if timed else trend.ends
        ax.fill_between(x, trend.low, trend.high, color=colour(i), alpha=0.15, linewidth=0)
        lines += ax.plot(x, trend.values, ".-", color=colour(i), linewidth=1.2, markersize=3)
        hollow = x[~trend.closed], trend.values[~trend.closed]
        ax.plot(*hollow, "o", color=colour(i), markerfacecolor="white", markersize=4)
    # One period's band may be vast, and must not flatten the rest.
    with warnings.catch_warnings(action="ignore"):  # about lines with no band
        low = np.nanmin([[np.nanmin(t.values), np.nanquantile(t.low, 0.2)] for t in largest])
        high = np.nanmax([[np.nanmax(t.values), np.nanquantile(t.high, 0.8)] for t in largest])
    if 0 < (pad := (high - low) / 8) < np.inf:
        ax.set_ylim(low - pad, high + pad)
    if timed:
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        ax.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter())
        ax.set_xlabel("records")
    ax.set_ylabel(literal(trends[0].name))
    ax.grid(axis="y")
    ax.spines[["top", "right"]].set_visible(False)
    if steps := sorted(trend.path[1:] for trend in largest if trend.path[1:]):
        names = [literal(" → ".join(step), 22) for step in steps]
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderpad": 0}
        columns = 2 if sum(map(len, names)) > 32 else _LINES
        ax.legend(lines, names, ncols=columns, frameon=False, fontsize="small", **place)
