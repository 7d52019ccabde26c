"""A picture as plain data, which the widget and matplotlib both paint. widget.js repeats these types.

Places are in pixels from the top left corner. Bounds are half-open, in elements.
"""

from __future__ import annotations

from typing import Literal, TypedDict

Rect = list[float]  # x, y, width, height
Bounds = list[list[int]]  # a start and a stop for each dimension

SMALLEST_MARK = 4  # pixels: a thread's slice of a large tensor must still show


class Text(TypedDict):
    text: str
    x: float
    y: float  # of the baseline
    anchor: Literal["start", "middle", "end"]
    style: Literal["title", "caption", "tick", "name", "upright name"]


class Tile(TypedDict):
    iterations: list[int]  # of its level's induction variables, counted from 0
    owner: str
    label: str  # empty where it would not fit
    colour: str
    kind: Literal["full", "short", "empty"]
    rect: Rect
    box: Bounds  # in the op's iteration space
    slices: list[Bounds]  # for each operand


class Slider(TypedDict):
    """An induction variable whose iterations do not all fit in the picture."""

    variable: int  # its place in `Scene.selection`
    name: str
    trips: int


class Level(TypedDict):
    """One level of tiling, inside the selected tile of the level before."""

    title: str
    caption: str
    frame: Rect
    tiles: list[Tile]
    selected: int
    first_variable: int
    sliders: list[Slider]


class Operand(TypedDict):
    name: str
    role: str
    frame: Rect
    shape: list[int]
    strides: list[int]
    rows: int | None  # the dimensions that the frame shows
    columns: int | None


class Choice(TypedDict):
    number: int
    label: str


class Scene(TypedDict):
    ops: list[Choice]
    op: int
    title: str
    notes: list[str]  # with no levels, they say why
    sizes: dict[str, int]  # what the program leaves open, and the values drawn
    selection: list[int]  # an iteration number for each induction variable
    axes: list[str]
    levels: list[Level]
    operands: list[Operand]
    texts: list[Text]
    width: int
    height: int


def slice_rect(operand: Operand, bounds: Bounds) -> Rect:
    def along(axis: int | None, start: float, length: float) -> tuple[float, float]:
        if axis is None:
            return start, length
        scale = length / max(operand["shape"][axis], 1)
        low, high = (min(max(bound * scale, 0), length) for bound in bounds[axis])
        size = max(high - low, SMALLEST_MARK)
        return start + min(low, length - size), size

    x, y, width, height = operand["frame"]
    (x, width), (y, height) = along(operand["columns"], x, width), along(operand["rows"], y, height)
    return [x, y, width, height]


def slice_text(operand: Operand, bounds: Bounds) -> str:
    steps = ("" if stride == 1 else f":{stride}" for stride in operand["strides"])
    return "[" + ", ".join(f"{start}:{stop}{step}" for (start, stop), step in zip(bounds, steps)) + "]"


def selected_tiles(scene: Scene) -> list[Tile]:
    return [level["tiles"][level["selected"]] for level in scene["levels"]]


def readout(scene: Scene) -> tuple[str, str]:
    """Who owns the innermost selected tile, and what it computes."""
    tiles = selected_tiles(scene)
    ranges = ", ".join(f"{name} {start}:{stop}" for name, (start, stop) in zip(scene["axes"], tiles[-1]["box"]))
    work = "has nothing to do" if tiles[-1]["kind"] == "empty" else f"computes {ranges or 'one element'}"
    return " / ".join(tile["owner"] for tile in tiles), work
