"""The browser's half of the explorer, and what it must know of the Python half."""

from __future__ import annotations

import json
import re
from importlib.resources import files

from tilefuse_nb.viz.choice import NEW_VIEW
from tilefuse_nb.viz.styles import STYLES, THEMES
from tilefuse_nb.viz.views import VIEWS
from tilefuse_nb.viz.wording import MARKS, TOKENS

# Each imports only those before it.
_MODULES = ("dom.js", "flow.js", "scene.js", "panes.js", "controls.js", "explorer.js")

FORMATS = ("svg", "png", "pdf", "gif", "html")
LISTINGS = [name for name, view in VIEWS.items() if view.is_listing]
LOOKS = {
    "views": list(VIEWS),
    "listings": LISTINGS,
    "newView": NEW_VIEW,
    "formats": FORMATS,
    "styles": STYLES,
    "colours": list(THEMES["light"]),
    "marks": MARKS,
    "tokens": TOKENS.pattern.replace("?P<", "?<"),
}


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def script(*own: str) -> str:
    """One module, as anywidget and a lone HTML file need: the explorer, and then what feeds it."""
    return "".join(re.sub(r"(?m)^import .*\n", "", _read(name)) for name in (*_MODULES, *own))


def stylesheet() -> str:
    return _read("explorer.css")


def to_json(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False, default=int)  # `int` is for NumPy's integers
