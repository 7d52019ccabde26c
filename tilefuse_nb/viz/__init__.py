"""Pictures and reports for notebooks. Nothing here loads matplotlib or anywidget until a picture is made."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.report import display_bundle

__all__ = ["display_bundle", "picture_bundle"]

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def picture_bundle(module: Op, interactive: bool = True) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """One output's data and metadata: the tiles as a widget, as a PNG and in words. A front end shows its best."""
    try:
        return _picture_bundle(module, interactive)
    except Exception as error:  # the cell's result is worth more than its picture
        return {"text/plain": f"No picture: drawing failed with {type(error).__name__}: {error}"}, {}


def _picture_bundle(module: Op, interactive: bool) -> tuple[dict[str, Any], Mapping[str, Any]]:
    from tilefuse_nb.viz.figure import page_width, png
    from tilefuse_nb.viz.summary import summary
    from tilefuse_nb.viz.tiles import TileView

    view = TileView(module)
    if not view.ops:
        return {"text/plain": "Nothing to draw: the program has no linalg op."}, {}
    scene = view.scene()
    data: dict[str, Any] = {"text/plain": summary(scene), "image/png": b64encode(png(scene)).decode()}
    if interactive:
        from tilefuse_nb.viz.widget import TileWidget

        data[WIDGET_VIEW] = {"version_major": 2, "version_minor": 1, "model_id": TileWidget(view, scene).model_id}
    return data, {"image/png": {"width": page_width(scene)}}
