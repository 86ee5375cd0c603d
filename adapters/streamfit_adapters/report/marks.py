"""The few kinds of chart from which every drawing is made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Ellipse

from streamfit.arrays import Floats
from streamfit.text import printable

INK, FAINT = "#1f2937", "#d5dae1"
COLOURS = ["#2563eb", "#ea580c", "#0d9488", "#9333ea", "#ca8a04", "#db2777", "#4d7c0f", "#64748b"]
SHADES = LinearSegmentedColormap.from_list("shades", ["#ffffff", COLOURS[0]])
_SIGNED = LinearSegmentedColormap.from_list("signed", [COLOURS[1], "#ffffff", COLOURS[0]])
MOST_ROWS = 12
_MOST_NUMBERED = 8  # rows or columns of a heat map whose cells show their values


def literal(text: Any, most: int = 24) -> str:
    """A user's text as a label. Matplotlib would take what is between dollar signs for TeX."""
    shown = printable(str(text))
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def note(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, ha="center", va="center", color=COLOURS[-1], transform=ax.transAxes)
    ax.set_axis_off()


def curve(ax: Axes, x: Floats, y: Floats, shade: str, whole_numbers: bool = False) -> None:
    step = "mid" if whole_numbers else None
    ax.plot(x, y, color=shade, linewidth=1.4, drawstyle="steps-mid" if step else "default")
    ax.fill_between(x, y, color=shade, alpha=0.15, linewidth=0, step=step)  # type: ignore[arg-type]
    ax.set_ylabel("chance" if whole_numbers else "density")
    ax.margins(x=0)


def ellipse(ax: Axes, mean: Floats, cov: Floats, shade: str) -> None:
    """One and two standard deviations of a Gaussian, in its first two fields."""
    if not np.isfinite(cov[:2, :2]).all():
        return
    variances, axes = np.linalg.eigh(cov[:2, :2])
    (width, height), angle = 2 * np.sqrt(variances.clip(0)), np.degrees(np.arctan2(*axes[::-1, 0]))
    for size in (1, 2):
        style: dict[str, Any] = {"facecolor": (shade, 0.15), "edgecolor": shade, "angle": angle}
        ax.add_patch(Ellipse((mean[0], mean[1]), size * width, size * height, **style))
    ax.plot(mean[0], mean[1], "+", color=shade)


def bars(ax: Axes, values: Mapping[str, float], intervals: Mapping[str, Any], unit: str) -> None:
    """A row for each of the first entries, with its interval if it has one."""
    names = list(values)[:MOST_ROWS]
    ax.barh(range(len(names)), [values[name] for name in names], 0.6, color=(COLOURS[0], 0.35))
    for row, name in enumerate(names):
        if intervals.get(name) is not None:
            ax.plot(intervals[name], [row, row], "|-", color=INK, linewidth=1, markersize=4)
    ax.set_yticks(range(len(names)), [literal(name, 30) for name in names])
    ax.set_ylim(max(len(names), 3) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    more = f" ({len(names)} of {len(values):,} rows)" if len(values) > len(names) else ""
    ax.set_xlabel(unit + more)


def heat_map(
    ax: Axes, cells: Any, rows: Sequence[Any], columns: Sequence[Any], signed: bool = False
) -> None:
    """The top left corner of a table of chances, or of correlations if it is `signed`."""
    shown = np.array(cells, float)[:MOST_ROWS, :MOST_ROWS]
    shades = _SIGNED if signed else SHADES
    ax.pcolormesh(shown, cmap=shades, vmin=-signed, vmax=1, edgecolors="white", linewidth=1)
    height, width = shown.shape
    across = [literal(name, 12) for name in columns[:width]]
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if sum(map(len, across)) > 28 else {}
    ax.set_xticks(np.arange(width) + 0.5, across, **slant)
    ax.set_yticks(np.arange(height) + 0.5, [literal(name, 14) for name in rows[:height]])
    ax.set_ylim(height, 0)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (i, j), value in np.ndenumerate(shown) if max(height, width) <= _MOST_NUMBERED else ():
        text, ink = "–" if np.isnan(value) else f"{value:.2f}", "white" if value > 0.65 else INK  # noqa: RUF001
        ax.text(j + 0.5, i + 0.5, text, ha="center", va="center", color=ink, fontsize="small")
    if (height, width) != (len(rows), len(columns)):
        ax.set_title(f"{height} of {len(rows):,} rows", fontsize="small", loc="right")
