"""What `explore` returns."""

from __future__ import annotations

from base64 import b64encode
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilefuse_nb.errors import Error
from tilefuse_nb.tab import IS_TAB
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.still import page_width
from tilefuse_nb.viz.styles import THEMES
from tilefuse_nb.viz.svg import svg_of
from tilefuse_nb.viz.web import FORMATS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
Bundle = tuple[dict[str, Any], dict[str, Any]]  # an output's data and metadata


class Explorer:
    """Six linked views of a schedule. As a cell's value it is live; its methods give the view that it opens on."""

    def __init__(self, page: Page) -> None:
        self._page = page

    @property
    def facts(self) -> dict[str, Any]:
        """The view's numbers. docs/pictures.md lists them. Empty if the view does not apply."""
        return self._page.scene.facts

    def __repr__(self) -> str:
        verdict = self._page.verdict
        is_news = verdict is not None and not self._page.view.is_listing  # which says it itself
        return str(self._page.scene) + (f"\n{verdict}" if is_news else "")

    def figure(self, theme: str = "light") -> Figure:
        """The view as a matplotlib figure, in the `light` or the `dark` theme."""
        from tilefuse_nb.viz.figure import figure_of

        return figure_of(self._page.scene, _known(theme))

    def save(self, path: str | PathLike[str], theme: str = "light") -> None:
        """Write the view as .svg, .png or .pdf, the Tiles scrubber as .gif, or the whole explorer as .html."""
        from tilefuse_nb.viz.saving import contents

        if (format := Path(path).suffix.lower().removeprefix(".")) not in FORMATS:
            raise Error(f"cannot save {path}", hint=f"End its name in .{', .'.join(FORMATS)}.")
        data = contents(self._page.history, self._page.choice, format, _known(theme))
        try:
            Path(path).expanduser().write_bytes(data)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None

    def _repr_mimebundle_(self, **options: object) -> Bundle:
        from tilefuse_nb.viz.widget import ExplorerWidget

        widget = ExplorerWidget(self._page, shows_verdict=True)
        data, metadata = bundle(self._page, "light", widget.model_id)
        return data | ({"text/plain": words} if (words := repr(self)) else {}), metadata | widget.output_metadata()


def _known(theme: str) -> str:
    if theme not in THEMES:
        raise Error(f"there is no theme {theme!r}", hint="Use `light` or `dark`.")
    return theme


def bundle(page: Page, theme: str, widget_id: str | None) -> Bundle:
    """One output as a widget, as a still and in words. A front end shows the best that it can."""
    scene, metadata = page.scene, {}
    data: dict[str, Any] = {"text/plain": str(scene)} if scene.title else {}
    if scene.marks and IS_TAB:  # where matplotlib would have to be fetched first
        data["image/svg+xml"] = svg_of(scene, theme)
    elif scene.marks:
        from tilefuse_nb.viz.figure import figure_of, small_png

        data["image/png"] = b64encode(small_png(figure_of(scene, theme))).decode()
        metadata["image/png"] = {"width": page_width(scene)}
    if widget_id:
        data = data or {"text/html": ""}  # or nbconvert warns that it has nothing to show
        data[WIDGET_VIEW] = {"version_major": 2, "version_minor": 1, "model_id": widget_id}
    return data, metadata
