"""The bar chart of timed schedules."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.figure import Figure

from tilefuse_nb.viz import styles
from tilefuse_nb.viz.figure import Picture
from tilefuse_nb.viz.wording import shortened

Row = tuple[str, float, float, float, float, float]  # a name, the median, least and most seconds, GFLOP/s and GB/s


def speed_chart(rows: Sequence[Row], caption: str) -> Figure:
    """The last row is the peer."""
    names, seconds, fastest, slowest, gflops, gbps = zip(*rows)
    figure = Picture(figsize=(9, 1.35 + 0.36 * len(rows)), layout="constrained", facecolor="white")
    panels = [("useful arithmetic, GFLOP/s", gflops)] * any(gflops) + [("arguments and results, GB/s", gbps)]
    colours = [styles.BLUE] * (len(rows) - 1) + [styles.SHARED]
    for axes, (label, rates) in zip(figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels):
        lows, highs = (
            [rate * median / end for rate, median, end in zip(rates, seconds, ends)] for ends in (slowest, fastest)
        )
        spread = [[abs(end - rate) for rate, end in zip(rates, ends)] for ends in (lows, highs)]
        axes.barh(
            range(len(rows)), rates, 0.66, color=colours, xerr=spread, error_kw={"linewidth": 0.9, "capsize": 2.5}
        )
        for place, (rate, high) in enumerate(zip(rates, highs)):
            axes.annotate(_rounded(rate), (high, place), (5, 0), textcoords="offset points", va="center", size=9)
        axes.set(xlabel=label, xlim=(0, 1.16 * max(highs) or 1), ylim=(len(rows) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    labels = [f"{shortened(name, 32)}, {_rounded(median * 1e3)} ms" for name, median in zip(names, seconds)]
    figure.axes[0].set_yticks(range(len(rows)), labels, parse_math=False)
    figure.suptitle(f"{caption}\nBars are medians; lines span all calls.", x=0.01, ha="left", size=10)
    return figure


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
