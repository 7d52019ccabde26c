"""The browser's half of the explorer, and what it must know of the Python half."""

from __future__ import annotations

import json
import re
from importlib.resources import files

from tilefuse_nb.viz.choice import VIEWS
from tilefuse_nb.viz.styles import STYLES, THEMES
from tilefuse_nb.viz.wording import MARKS, TOKENS

_MODULES = ("dom.js", "scene.js", "panes.js", "controls.js", "explorer.js")  # each imports only those before it

FORMATS = ("svg", "png", "pdf", "gif", "html")
LOOKS = {
    "views": VIEWS,
    "formats": FORMATS,
    "styles": STYLES,
    "colours": list(THEMES["light"]),
    "marks": MARKS,
    "tokens": TOKENS.pattern.replace("?P<", "?<"),
}


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def script(entry: str) -> str:
    """One module, as anywidget and a lone HTML file need. `entry` is live.js or saved.js."""
    return "".join(re.sub(r"(?m)^import .*\n", "", _read(name)) for name in (*_MODULES, entry))


def stylesheet() -> str:
    return _read("explorer.css")


def to_json(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False, default=int)  # `int` is for NumPy's integers
