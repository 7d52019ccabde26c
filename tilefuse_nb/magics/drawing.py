"""A cell's explorer, as an output that can be drawn again."""

# IPython's display functions carry no types.
# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from IPython.display import DisplayHandle

from tilefuse_nb.viz.explorer import bundle
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.widget import ExplorerWidget, failure


class Drawing:
    def __init__(self, shell: Any, theme: str, wrap: Callable[[ExplorerWidget], Any] | None = None) -> None:
        """`wrap` makes a larger widget around the explorer."""
        self._is_live, self._theme, self._wrap = hasattr(shell, "kernel"), theme, wrap
        self._explorer: ExplorerWidget | None = None
        self._widget_id: str | None = None
        self._output = DisplayHandle()
        self._words: str | None = None  # of the output, once there is one

    def draw(self, page: Page) -> None:
        """A later page takes the place of the earlier one."""
        try:
            self._open(page)
            if self._words == str(page.scene):
                return
            data, metadata = bundle(page, self._theme, self._widget_id)
            metadata |= self._explorer.output_metadata() if self._explorer else {}
        except Exception as error:  # the cell's result is worth more than its picture
            data, metadata = {"text/plain": f"No picture: {failure(error)}"}, {}
        if data:
            show = self._output.display if self._words is None else self._output.update
            show(data, metadata=metadata, raw=True)
            self._words = data.get("text/plain", "")

    def _open(self, page: Page) -> None:
        if self._explorer:
            self._explorer.show_page(page)
        elif self._is_live:
            self._explorer = ExplorerWidget(page, shows_verdict=False)
            self._widget_id = (self._wrap(self._explorer) if self._wrap else self._explorer).model_id
