"""What marks look like. All painters read these tables, so they cannot drift apart.

A colour is a hex code, or a name that the theme settles.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

THEMES = {
    "light": {"page": "#ffffff", "paper": "#f3f3f3", "frame": "#a3a3a3", "faint": "#5c5c5c", "ink": "#1c1c1c"},
    "dark": {"page": "#111111", "paper": "#222222", "frame": "#6b6b6b", "faint": "#b3b3b3", "ink": "#f2f2f2"},
}

# Paul Tol's "light" scheme, made for colour-blind readers and for black labels.
BLUE, ORANGE, YELLOW, MINT, CYAN = "#77aadd", "#ee8866", "#eedd88", "#44bb99", "#99ddff"
OWNERS = (BLUE, ORANGE, YELLOW, MINT, "#ffaabb", CYAN, "#bbcc33")
SHARED = "#c9c9c9"  # belongs to several owners
PADDING = "#ececec"
WRONG = "#e4501e"
FIRST_STEP, LAST_STEP = "#d5caf2", "#927dcb"  # steps darken as time passes
ONCE, TWICE, OFTEN = "#bcdcf2", "#fde08b", "#ee7f2d"
HALO = 2.4  # by how much wider than its outline
_DARK = "#1c1c1c"

STYLES: dict[str, dict[str, Any]] = {
    # Labels
    "title": {"size": 12, "fill": "ink", "bold": True},
    "text": {"size": 11, "fill": "ink"},
    "caption": {"size": 11, "fill": "faint"},
    "tick": {"size": 11, "fill": "faint"},
    "name": {"size": 11, "fill": "ink", "italic": True},
    "upright": {"size": 11, "fill": "ink", "italic": True, "upright": True},
    "label": {"size": 11, "fill": _DARK},
    "code": {"size": 11, "fill": "ink", "mono": True},
    "aside": {"size": 11, "fill": "faint", "mono": True},
    # Boxes
    "frame": {"fill": "paper", "stroke": "frame", "width": 1},
    "tile": {"stroke": "page", "width": 0.7},
    "overlap": {"stroke": "faint", "width": 0.7, "opacity": 0.7},
    "part": {"stroke": "faint", "width": 1.4, "opacity": 0.6},
    "flat": {},
    "bar": {"opacity": 0.5},
    "wash": {"opacity": 0.28},
    "sector": {"stroke": "frame", "width": 0.8, "opacity": 0.55},
    "chosen": {"stroke": "ink", "width": 1.6, "round": 5},
    "short": {"hatch": True},
    "empty": {"stroke": "frame", "width": 0.9, "dashed": True},
    "later": {"fill": "paper", "stroke": "frame", "width": 0.4},
    "around": {"stroke": "faint", "width": 0.5, "opacity": 0.4},
    "slice": {"stroke": "ink", "width": 1.5},
    "outside": {"fill": "page", "stroke": "frame", "width": 0.9, "dashed": True},
    "together": {"stroke": "ink", "width": 0.6},
    "selected": {"stroke": "ink", "width": 2, "halo": True},
    "made": {"stroke": "ink", "width": 1.4, "dashed": True, "halo": True},
    "lit": {"stroke": "ink", "width": 1.8, "halo": True},
    "guilty": {"stroke": WRONG, "width": 2.5, "halo": True},
    "lanes": {"opacity": 0.7},
    "off": {"stroke": "faint", "width": 0.9, "dashed": True, "opacity": 0.75},
    "padding": {"fill": PADDING, "stroke": "#808080", "width": 0.9, "dashed": True},
    "forcing": {"stroke": WRONG, "width": 2, "round": 6},
    "node": {"fill": "page", "stroke": "faint", "width": 1, "round": 5},
    "loop": {"stroke": "frame", "width": 1, "opacity": 0.16, "round": 7},
    "dot": {"stroke": "ink", "width": 1, "round": 5},
    "opens": {"fill": _DARK, "stroke": "#ffffff", "width": 0.8, "round": 2},
    # Lines
    "grid": {"stroke": "#808080", "width": 0.3},
    "rule": {"stroke": "frame", "width": 0.8},
    "edge": {"stroke": "faint", "width": 1.2},
    "order": {"stroke": _DARK, "width": 1},
    "jump": {"stroke": "#606060", "width": 0.45},
    "forced": {"stroke": WRONG, "width": 1.4, "dashed": True},
    "head": {"fill": "faint"},
    "roof": {"stroke": "ink", "width": 1.6},
}


def owner_colour(iterations: Sequence[int], first_variable: int = 0) -> str:
    """Neighbours in a grid never share one, even at their corners."""
    mixed = sum(weight * iteration for weight, iteration in zip((1, 3, 2, 5), reversed(iterations)))
    return OWNERS[(mixed + 3 * first_variable) % len(OWNERS)]


def blend(first: str, last: str, share: float) -> str:
    channels = zip(bytes.fromhex(first[1:]), bytes.fromhex(last[1:]))
    return "#" + bytes(round(low + (high - low) * share) for low, high in channels).hex()
