"""What a search shows as it runs: a bar, and in a notebook a plot of the best time so far."""

# IPython's display functions carry no types.
# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from tilefuse_nb.bars import is_in_a_notebook, progress_bar
from tilefuse_nb.errors import count
from tilefuse_nb.tuning.search import Search, Trial
from tilefuse_nb.viz import styles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BETWEEN_PLOTS = 2.0  # seconds
_HIGHEST = 2.0  # times the first candidate's time; a slower one is drawn at the top


class Progress:
    def __init__(self, search: Search, is_shown: bool) -> None:
        quiet: dict[str, Any] = {} if is_shown else {"disable": True}  # `False` would overrule TQDM_DISABLE
        words = "{bar} {n:.0f} of {total:.0f} s{postfix}"
        self._search, self._bar = search, progress_bar(total=search.deadline - search.start, bar_format=words, **quiet)
        self._plots, self._drawn_at = is_shown and is_in_a_notebook(), 0.0
        self._output: Any = None

    def update(self) -> None:
        search = self._search
        best = f", best {search.trials[-1].best * 1e3:.3g} ms" if search.trials else ""
        self._bar.set_postfix_str(f"{search.timed} timed{best}", refresh=False)
        self._bar.update(min(monotonic(), search.deadline) - search.start - self._bar.n)
        if monotonic() > self._drawn_at + _BETWEEN_PLOTS:
            self._draw()

    def close(self) -> None:
        self._bar.close()
        self._draw()

    def _draw(self) -> None:
        if not self._plots or not (trials := self._search.trials):
            return
        from IPython.display import display

        from tilefuse_nb.viz.figure import small_png

        data = {"image/png": small_png(search_chart(trials, self._search.timed)), "text/plain": _facts(trials)}
        if self._output:
            self._output.update(data, raw=True)
        else:
            self._output = display(data, raw=True, display_id=True)
        self._drawn_at = monotonic()


def _facts(trials: Sequence[Trial]) -> str:
    return f"The model's choice took {trials[0].best * 1e3:.3g} ms, and the best takes {trials[-1].best * 1e3:.3g} ms."


def search_chart(trials: Sequence[Trial], timed: int) -> Figure:
    from tilefuse_nb.viz.figure import Picture

    figure = Picture(figsize=(7.5, 2.8), layout="constrained", facecolor="white")
    axes, at = figure.subplots(), [trial.at for trial in trials]
    top = min(max(trial.seconds for trial in trials), _HIGHEST * trials[0].best) * 1e3
    for marker, label in (("o", "a candidate"), ("^", "a slower one")):
        if own := [trial for trial in trials if (trial.seconds * 1e3 > top) == (marker == "^")]:
            heights = [min(trial.seconds * 1e3, top) for trial in own]
            axes.plot([trial.at for trial in own], heights, marker, color=styles.SHARED, markersize=4, label=label)
    axes.step(at, [trial.best * 1e3 for trial in trials], where="post", color=styles.BLUE, label="the best so far")
    axes.set(xlabel="seconds of search", ylabel="one call, ms", xlim=(0, at[-1] * 1.03), ylim=(0, top * 1.08))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False, ncols=3, fontsize=9)
    axes.set_title(f"{count(timed, 'candidate')} timed. {_facts(trials)}", loc="left", size=10)
    return figure
