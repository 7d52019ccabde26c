"""The pictures that an HTML file holds. web/saved.js finds them again, and offers no click that it cannot answer.

A nest has too many to hold them all, so they are gathered by following clicks, the likeliest first.
"""

from __future__ import annotations

import gzip
import heapq
import itertools
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from tilefuse_nb.viz import web
from tilefuse_nb.viz.choice import NEW_STEP, NEW_VIEW, Choice
from tilefuse_nb.viz.history import History
from tilefuse_nb.viz.pages import TABS, Page
from tilefuse_nb.viz.scene import VALUE, Control, Patch, Position
from tilefuse_nb.viz.views import VIEWS

FRAMES = 64  # of a slider; a longer one is held at even intervals
# For the nest that the file opens on, and for other ops, steps and axes. A budget is in characters of JSON,
# which compress to a tenth. A picture is charged for the time that it takes, too.
_BUDGET, _CHARGE = {True: 42_000_000, False: 20_000_000}, 70_000
_CHECKED_STEPS = 75
_OF_THE_NEST = {"at", "zoom", "time", "tensor", "warp", "shows_buffers", "view"}


class _Picture(NamedTuple):
    at: Sequence[int] | None  # as it was asked for
    positions: Sequence[Position]
    packed: int

    def shows(self, choice: Choice, is_near_enough: bool) -> bool:
        """With `is_near_enough`, a zoomed panel need only have the tile in it."""
        if choice.at is None and self.positions:
            return self.at is None and not any(position.zoom for position in self.positions)
        at, zooms = dict(enumerate(choice.at or ())), dict(enumerate(choice.zoom or ()))
        for depth, position in enumerate(self.positions):
            spans = position.shown if is_near_enough and position.zoom else position.at
            is_inside = all(low <= at.get(n, 0) <= high for n, (low, high) in enumerate(spans, position.first))
            if position.zoom != zooms.get(depth, 0) or not (is_inside or position.is_timed):
                return False
        return True


class _Clicks(NamedTuple):
    """One panel's or one control's."""

    rarity: float  # of the first; each that needs a picture makes the next rarer
    patches: Sequence[Patch]
    haste: float = 1  # how much sooner they are followed from a view's first picture
    is_near_enough: bool = False


class _Waiting(NamedTuple):
    turn: float
    order: int
    taken: int
    clicks: _Clicks
    choices: Iterator[Choice]  # that are left


def moments(last: int) -> list[int]:
    frames = min(last + 1, FRAMES)
    return [frame * last // (frames - 1) for frame in range(frames)] if last else []


def _patched(choice: Choice, patch: Patch) -> Choice:
    return choice._replace(**patch)


def _set_to(control: Control, value: int) -> Patch:
    return dict(json.loads(json.dumps(control.patch).replace(json.dumps(VALUE), str(value))))


def _spread(items: Sequence[Any]) -> list[Any]:
    """Both ends first and then coarse to fine, in case the budget runs out."""
    order = sorted(range(len(items)), key=lambda n: (0 < n < len(items) - 1, f"{n:020b}"[::-1]))
    return [items[n] for n in order]


def _clicks(page: Page, rarity: float) -> Iterator[_Clicks]:
    """`rarity` is the page's own. A click that can do with another tile's picture is wanted less on a rare page."""
    scene, aside = page.scene, 2 * rarity**2
    yield _Clicks(aside, [{**NEW_VIEW, "view": view} for view in VIEWS])
    yield _Clicks(rarity, [row.pick for row in page.nest if row.pick])
    yield _Clicks(rarity, [row.pick for row in reversed(page.script) if row.pick])
    for number, zone in enumerate(scene.zones):
        picks = _spread([spot.pick for spot in scene.spots[zone.first : zone.stop] if spot.pick])
        if any(pick.get("zoom") for pick in picks):
            yield _Clicks(2 * rarity, picks, haste=10, is_near_enough=True)
            yield _Clicks(100 * rarity, picks)
        elif not (scene.marker and scene.marker.zone == number and page.choice.time is None):
            yield _Clicks(2 * rarity, picks, haste=6)
    for control in scene.controls:
        values = [_set_to(control, value) for value in _spread(moments(control.most))]
        if control.kind == "slider":
            yield _Clicks(2 * rarity, values, haste=3)
        elif control.kind == "player" and page.choice.time is None:
            yield _Clicks(aside, values, haste=1.5)
        elif control.kind == "button" and control.patch:
            yield _Clicks(4 * aside, [control.patch])
        elif control.kind == "menu":
            yield _Clicks(aside, [patch for _, patch in control.options])


class Archive:
    def __init__(self, history: History, opening: Choice) -> None:
        self._history, self._opening = history, opening
        self._packed: dict[str, int] = {}
        self._sidebars: dict[str, dict[str, Any]] = {}  # the panes, for each view of each op of each program
        self._aliases: dict[str, str] = {}  # from a sidebar's name with its defaults left open
        self._pictures: dict[str, list[_Picture]] = defaultdict(list)
        self._queues: dict[bool, list[_Waiting]] = {True: [], False: []}  # by whether they stay in that nest
        self._spent, self._order = {True: 0, False: 0}, itertools.count()

        plain = Choice(step=opening.step, sizes=opening.sizes, roofline=opening.roofline)
        steps = range(len(history.stages))[-_CHECKED_STEPS:]
        for step in steps:  # first, since their verdicts show in every picture
            history.stages[step].checked()
        for start in (opening, *(each._replace(view=view) for each in (opening, plain) for view in VIEWS)):
            if not self._holds(start := start if start.view == opening.view else _patched(start, NEW_VIEW)):
                self._add(start, 1 if start is opening else 2, is_home=True)
        for step, view in itertools.product(steps, web.LISTINGS):
            if not self._holds(start := _patched(plain, {**NEW_STEP, "view": view, "step": step})):
                self._add(start, 3, is_home=False)
        for is_home, queue in self._queues.items():
            while queue and self._spent[is_home] < _BUDGET[is_home]:
                self._follow(is_home)

    def data(self) -> dict[str, Any]:
        """web/saved.js repeats the type."""
        return {
            "looks": web.LOOKS,
            "settings": {name: view.settings for name, view in TABS.items()},
            "opening": self._opening._asdict(),
            "sidebars": self._sidebars,
            "aliases": self._aliases,
            "pictures": self._pictures,
            "packed": [b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode() for text in self._packed],
        }

    def _follow(self, is_home: bool) -> None:
        turn, order, taken, clicks, choices = heapq.heappop(queue := self._queues[is_home])
        if choice := next((each for each in choices if not self._holds(each, clicks.is_near_enough)), None):
            self._add(choice, max(clicks.rarity * (taken + 2) / 2, 3), is_home)
            heapq.heappush(queue, _Waiting(turn * (taken + 3) / (taken + 2), order, taken + 1, clicks, choices))

    def _sidebar(self, choice: Choice) -> str:
        has_op = "op" in TABS[choice.view].settings
        alias = web.to_json([*choice[:3], choice.op if has_op else None])
        if alias not in self._aliases:
            page = Page(self._history, choice)
            op = page.subject.ops.index(page.op) if page.subject and page.op and has_op else None
            self._aliases[alias] = web.to_json([choice.view, page.step, page.rewrite, op])
        return self._aliases[alias]

    def _key(self, choice: Choice) -> str:
        settings = [getattr(choice, name) for name in TABS[choice.view].settings if name != "op"]
        return self._sidebar(choice) + web.to_json(settings)

    def _holds(self, choice: Choice, is_near_enough: bool = False) -> bool:
        return any(picture.shows(choice, is_near_enough) for picture in self._pictures.get(self._key(choice), ()))

    def _pack(self, data: object, is_home: bool) -> int:
        text = web.to_json(data)
        self._spent[is_home] += len(text) * (text not in self._packed)
        return self._packed.setdefault(text, len(self._packed))

    def _add(self, choice: Choice, rarity: float, is_home: bool) -> None:
        page = Page(self._history, choice)
        data, scene = page.data(), page.scene
        if (name := self._sidebar(choice)) not in self._sidebars:
            self._add_sidebar(name, page, data, is_home)
        controls = [
            control._replace(options=[(str(value), {}) for value in moments(control.most)])
            if control.kind in ("slider", "player")
            else control
            for control in data["scene"]["controls"]
            if not control.kind.endswith("number")  # no file holds every size
        ]
        packed = self._pack([{**data["scene"], "controls": controls}, scene.marker], is_home)
        self._pictures[self._key(choice)].append(_Picture(choice.at, scene.positions, packed))
        self._spent[is_home] += _CHARGE
        for clicks in _clicks(page, rarity):
            turn = clicks.rarity / clicks.haste ** max(3 - rarity, 0)  # the opening's rarity is 1, another view's 2
            waiting = _Waiting(turn, next(self._order), 0, clicks, map(partial(_patched, choice), clicks.patches))
            heapq.heappush(self._queues[is_home and _stays_in_the_nest(clicks.patches)], waiting)

    def _add_sidebar(self, name: str, page: Page, data: dict[str, Any], is_home: bool) -> None:
        choice, panes = page.choice, data["panes"]
        listing = Page(self._history, choice._replace(shows_ir=True)).ir
        self._sidebars[name] = {
            "verdict": data["verdict"],
            "panes": [self._pack(rows, is_home) for rows in (panes["script"], panes["nest"], listing)],
            "showsIr": bool(Page(self._history, choice._replace(shows_ir=None)).ir),
        }
        for step, op in itertools.product((page.step, None), (json.loads(name)[-1], None)):
            if step is not None or page.step == self._history.opens_at:
                self._sidebar(choice._replace(step=step, op=op))


def _stays_in_the_nest(patches: Iterable[Patch]) -> bool:
    return all(name in _OF_THE_NEST or value is None for patch in patches for name, value in patch.items())
