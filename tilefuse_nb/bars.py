"""Progress bars that leave nothing behind, in a terminal or a notebook."""

# IPython's display functions carry no types.
# mypy: allow-untyped-calls

from __future__ import annotations

import sys
from html import escape
from typing import Any

from tqdm import tqdm

_STYLE = "font: 13px var(--jp-ui-font-family, sans-serif); font-variant-numeric: tabular-nums"


def is_in_a_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def progress_bar(**options: Any) -> tqdm[Any]:
    """`options` are tqdm's."""
    return _OutputBar(options) if is_in_a_notebook() else tqdm(leave=False, **options)


class _OutputBar(tqdm):  # type: ignore[type-arg]
    """An output that is emptied at the end. tqdm's own is a widget, which a saved notebook shows as an error."""

    monitor_interval = 0  # no thread of tqdm's own, which a browser tab cannot start

    def __init__(self, options: dict[str, Any]) -> None:
        self._output: Any = None
        if options.get("disable", False) is None:  # that asks for a terminal
            del options["disable"]
        super().__init__(gui=True, miniters=1, **options)  # with more, a bar that slows down would stall
        self.refresh()

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        own = self.format_dict["bar_format"]  # which tqdm ignores where it has no columns
        words = self.format_meter(
            **{**self.format_dict, **({"bar_format": own.replace("{bar}", "")} if own else {"ncols": 0})}
        )
        bar = f'<progress value="{self.n}" max="{self.total or 1}"></progress>'
        data = {"text/plain": words, "text/html": f'<div style="{_STYLE}">{bar} {escape(words)}</div>'}
        if self._output:
            self._output.update(data, raw=True)
        else:
            self._output = display(data, raw=True, display_id=True)

    def close(self) -> None:
        from IPython.display import publish_display_data

        super().close()
        output, self._output = self._output, None
        if output:
            publish_display_data({}, transient={"display_id": output.display_id}, update=True)
