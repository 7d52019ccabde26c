"""A sweep's heat map and Pareto front. They never touch pyplot's state."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from tilefuse_nb.errors import count
from tilefuse_nb.sweeping.rows import COSTS, Row, badness, is_usable, point_of
from tilefuse_nb.viz.figure import Picture

_UNITS = {"seconds": "s", **{name: "B" for name in COSTS if name.endswith(("bytes_moved", "working_set"))}}
LABELLED_CELLS = 12  # along a side; more have no space for their numbers
LABELLED_POINTS = 10
TICKS = 20
WIDE = 8  # a ratio of values past which a scale is logarithmic
ACCENT = "#d55e00"


class Plot(Picture):
    """Its plain text says what it shows."""

    facts = ""

    def __repr__(self) -> str:
        return self.facts

    __str__ = __repr__


def heatmap(
    rows: Sequence[Row],
    best: Sequence[Row],
    remedy: str,
    gaps: str,
    column: str,
    x: str,
    y: str | None,
    others: Sequence[str],
) -> Plot:
    """If several rows are `best`, `remedy` says what would tell them apart. `gaps` says which points are missing."""
    across, down = _places(rows, x), _places(rows, y)
    cells: dict[tuple[int, int], Row] = {}
    for row in sorted(rows, key=lambda row: badness(row, column) if is_usable(row, column) else math.inf):
        cells.setdefault((down[_label(row, y)], across[_label(row, x)]), row)
    values = np.full((len(down), len(across)), math.nan)
    for place, row in cells.items():
        values[place] = row[column] if is_usable(row, column) else math.nan

    is_tie = len(best) > 1
    size = min(max(2.2 + 0.8 * len(across), 5.5), 11), min(1.4 + 0.5 * len(down), 7.5) + 0.6 * is_tie + 0.4 * bool(gaps)
    plot = Plot(figsize=size, layout="constrained", facecolor="white")
    axes, is_wide = plot.add_subplot(), _is_wide(values[~np.isnan(values)].tolist())
    colours = colormaps["viridis" if column == "intensity" else "viridis_r"].with_extremes(bad="white")
    image = axes.imshow(values, colours, LogNorm() if is_wide else Normalize(), aspect="auto", origin="lower")
    _format_axis(plot.colorbar(image).ax.yaxis, column, is_wide)
    for axis, name, places in ((axes.xaxis, x, across), (axes.yaxis, y, down)):
        step = math.ceil(len(places) / TICKS)
        axis.set_ticks(range(len(places))[::step], list(places)[::step], parse_math=False)
        axis.set_label_text(name or "")

    for (up, along), row in cells.items():
        corner, text, ink = (along - 0.5, up - 0.5), _amount(row.get(column, math.nan), column), "black"
        if not is_usable(row, column):
            axes.add_patch(Rectangle(corner, 1, 1, facecolor="#f3f3f3", edgecolor="#d0d0d0", hatch="//", linewidth=0))
            text = row["status"] if not is_usable(row) else "not timed" if column == "seconds" else "no figure"
        elif colours(image.norm(row[column]))[1] < 0.6:  # in viridis, little green means dark
            ink = "white"
        if is_usable(row, column) and row[column] == best[0][column]:
            line: dict[str, Any] = {"linewidth": 1.2, "linestyle": "--"} if is_tie or gaps else {"linewidth": 2.5}
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor=ACCENT, clip_on=False, zorder=3, **line))
        if max(values.shape) <= LABELLED_CELLS:
            axes.text(along, up, text, ha="center", va="center", size=8.5, color=ink)

    names = [name for name in (y, x) if name]
    title = column + (f", the best over {', '.join(others)}" if others else "")
    amount = _amount(best[0][column], column)
    outcome = f"Best{' so far' * bool(gaps)}: {amount} at {point_of(best[0], [*names, *others])}."
    if is_tie:
        outcome = f"{len(best):,} points tie at {amount}, so {column} cannot tell them apart. {remedy}"
    outcome = f"{outcome} {gaps}".strip()
    lines = textwrap.wrap(outcome.replace("`", ""), int(size[0] * 11))
    axes.set_title("\n".join([title, *lines]), size=10, loc="left", parse_math=False)
    plot.facts = f"Heat map of {title}, by {' and '.join(names)}. {outcome}"
    return plot


def pareto(rows: Sequence[Row], front: Sequence[Row], x: str, y: str, names: Sequence[str], gaps: str) -> Plot:
    plot = Plot(figsize=(7.5, 4.6), layout="constrained", facecolor="white")
    axes = plot.add_subplot(xlabel=x, ylabel=y)
    axes.scatter([row[x] for row in rows], [row[y] for row in rows], s=16, color="#a8a8a8", label="beaten")
    corners = [row[x] for row in front], [row[y] for row in front]
    axes.plot(*corners, "o-", drawstyle="steps-post", color=ACCENT, markersize=5, label="Pareto front")
    for axis, set_scale, column in ((axes.xaxis, axes.set_xscale, x), (axes.yaxis, axes.set_yscale, y)):
        is_wide = _is_wide([row[column] for row in rows])
        set_scale("log" if is_wide else "linear")
        _format_axis(axis, column, is_wide)
    axes.margins(0.22, 0.1)
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    axes.legend(fontsize=9)
    title = f"{len(front):,} of {count(len(rows), 'point')} on the front" + f" so far\n{gaps}" * bool(gaps)
    axes.set_title(title.replace("`", ""), size=10, loc="left")

    # Names go on the side of the front where no point can be, and one that would touch another is left out.
    side = 1 if x == "intensity" else -1
    place: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "bottom" if y == "intensity" else "top"}
    plot.draw_without_rendering()
    taken: list[Any] = []
    places = [list(tied) for _, tied in groupby(front, lambda row: (row[x], row[y]))]
    for row, *tied in places[:: math.ceil(len(places) / LABELLED_POINTS)]:
        text = f"{len(tied) + 1:,} points tie" if tied else point_of(row, names)
        offset = (4 * side, 3 if y == "intensity" else -3)
        label = axes.annotate(
            text, (row[x], row[y]), offset, textcoords="offset points", size=8, parse_math=False, **place
        )
        label.set_in_layout(False)
        if (extent := label.get_window_extent()).count_overlaps(taken):
            label.remove()
        else:
            taken.append(extent)

    lines = (f"  {point_of(row, names)}: {_amount(row[x], x)}, {_amount(row[y], y)}" for row in front)
    plot.facts = "\n".join([f"Pareto front of {x} and {y}: {len(front):,} of {count(len(rows), 'point')}", *lines])
    plot.facts += f"\n{gaps}" * bool(gaps)
    return plot


def _label(row: Row, name: str | None) -> str:
    return str(row.get(name, "")) if name else ""


def _places(rows: Sequence[Row], name: str | None) -> dict[str, int]:
    """Numbers go in order of size, and other values in the order of the grid."""
    if name and all(isinstance(row.get(name), int | float | np.number) for row in rows):
        rows = sorted(rows, key=lambda row: row[name])
    return {label: n for n, label in enumerate(dict.fromkeys(_label(row, name) for row in rows))}


def _amount(value: float, column: str) -> str:
    if column == "intensity" or math.isnan(value):
        return f"{value:.3g}"
    return str(EngFormatter(_UNITS.get(column, ""), usetex=False, useMathText=False)(float(f"{value:.3g}")))


def _is_wide(values: Sequence[float]) -> bool:
    return 0 < WIDE * min(values) < max(values)


def _format_axis(axis: Any, column: str, is_wide: bool) -> None:
    low, high = sorted(axis.get_view_interval())
    if is_wide and high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _amount(value, column)))
    axis.set_minor_formatter(NullFormatter())
