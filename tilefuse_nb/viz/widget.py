"""The widget's Python half. Pointing is handled in the browser; only a new choice comes back for a new scene."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from tilefuse_nb.viz.scene import Scene
from tilefuse_nb.viz.tiles import TileView


class TileWidget(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("widget.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("widget.css").read_text(encoding="utf-8")
    scene = traitlets.Dict().tag(sync=True)

    def __init__(self, view: TileView, scene: Scene) -> None:
        super().__init__(scene={**scene, "asked": 0})
        self._tile_view = view
        self.on_msg(self._choose)

    def _choose(self, _widget: object, choice: dict[str, Any], _buffers: object) -> None:
        try:
            changes = dict(self._tile_view.scene(choice["op"], choice["selection"], choice["sizes"]))
        except Exception as error:  # an exception here would only reach the log, and leave the picture stale
            changes = {"notes": [f"Drawing failed with {type(error).__name__}: {error}"]}
        self.scene = {**self.scene, **changes, "asked": choice["asked"]}
