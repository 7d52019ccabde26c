"""A picture as plain data, which the browser, matplotlib and svg.py all paint. web/scene.js repeats these types.

Places are in pixels from the top left corner. styles.py says what each style looks like.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

_Item = TypeVar("_Item")
Rect = tuple[float, float, float, float]  # x, y, width, height
Patch = Mapping[str, Any]  # fields of a `Choice` to change; None puts one back to its default
NOWHERE: Rect = (0, 0, 0, 0)
VALUE = "$"  # in a control's patch, stands for the number that the user sets


class Box(NamedTuple):
    style: str
    rect: Rect
    fill: str = ""  # in place of the style's


class Label(NamedTuple):
    style: str
    at: tuple[float, float]  # on the baseline
    text: str
    anchor: Literal["start", "middle", "end"] = "start"


class Line(NamedTuple):
    style: str
    points: Sequence[tuple[float, float]]


Mark = Box | Label | Line


class Spot(NamedTuple):
    """Something to point at. It carries all that pointing shows, so the browser need not ask."""

    rect: Rect
    says: str
    marks: Sequence[Mark] = ()
    lit: Sequence[int] = ()  # other spots to outline, by number
    links: Sequence[str] = ()  # script lines, IR lines and spots that share a link light up together
    pick: Patch | None = None  # what a click asks for


class Zone(NamedTuple):
    """Spots that the arrow keys move among."""

    label: str
    first: int
    stop: int
    start: int  # where the keyboard begins


class Group(NamedTuple):
    """Parts that a narrow page keeps together if it can. A mark moves with the part that it lies in."""

    parts: Sequence[Rect]
    is_row: bool = False  # nothing stands beside it


class Position(NamedTuple):
    """Where a picture is in one level of the nest. A saved file finds its pictures by this."""

    first: int  # the level's first induction variable
    zoom: int
    at: Sequence[Sequence[int]]  # for each variable, the least and the greatest iteration that this is the picture of
    shown: Sequence[Sequence[int]]  # and those that are in its panel
    is_timed: bool  # the scrubber has set it, whatever was picked


class Marker(NamedTuple):
    """Picking one of a zone's spots would change no more than this, so a saved file needs no picture for each."""

    zone: int
    mark: int  # the outline, which moves to the spot
    times: Sequence[int] = ()  # for each spot, from the first one's; none if they run at once


class Control(NamedTuple):
    kind: Literal["menu", "slider", "player", "number", "whole number", "button"]
    label: str
    value: float = 0  # for a menu, which option
    most: int = 0
    patch: Patch | None = None
    options: Sequence[tuple[str, Patch]] = ()


@dataclass
class Scene:
    title: str
    marks: list[Mark] = field(default_factory=list)
    spots: list[Spot] = field(default_factory=list)
    zones: list[Zone] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    rest: Spot = Spot(NOWHERE, "")  # noqa: RUF009  (shown while nothing is pointed at)
    controls: list[Control] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # in a scene with no marks, they say why
    hint: str = ""  # for those who can point
    words: list[str] = field(default_factory=list)  # what it shows, for terminals, screen readers and nbval
    facts: dict[str, Any] = field(default_factory=dict)
    positions: list[Position] = field(default_factory=list)
    marker: Marker | None = None
    width: float = 0
    height: float = 0

    def add_zone(self, label: str, spots: Iterable[Spot], start: int = 0) -> None:
        first = len(self.spots)
        self.spots += spots
        if len(self.spots) > first:
            self.zones.append(Zone(label, first, len(self.spots), first + start))

    def add_group(self, *parts: Rect, is_row: bool = False) -> None:
        self.groups.append(Group([(round(x), round(y), round(w), round(h)) for x, y, w, h in parts], is_row))
        for x, y, width, height in parts:
            self.reach(x + width, y + height)

    def reach(self, x: float, y: float) -> None:
        self.width, self.height = max(self.width, x), max(self.height, y)

    def __str__(self) -> str:
        return "\n".join([self.title, *(f"  {line}" for line in (*self.words, *self.notes))])


def menu(label: str, options: Sequence[tuple[str, Patch]], chosen: int) -> Control:
    return Control("menu", label, chosen, options=options)


def replaced(items: Sequence[_Item], place: int, *new: _Item) -> list[_Item]:
    return [*items[:place], *new, *items[place + len(new) :]]
