"""The Cost view: each step's figures, the roofline, and the bytes at each loop level."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tilefuse_nb.costs.account import Cost
from tilefuse_nb.errors import Error
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import NEW_STEP, window, within
from tilefuse_nb.viz.history import Stage
from tilefuse_nb.viz.layout import LINE
from tilefuse_nb.viz.scene import NOWHERE, VALUE, Box, Control, Label, Line, Patch, Rect, Scene, Spot, menu
from tilefuse_nb.viz.views.interface import View, ViewState
from tilefuse_nb.viz.views.roofline import MARGIN, Roofline
from tilefuse_nb.viz.wording import amount, shortened, size_in_bytes

EXAMPLE_MACHINE = (10_000, 500)
_ROW, _NAME, _CELL = 20, 236, 90
_LEVELS = _STEPS = 24
_OPS = 1000  # in all the steps of one table


class Row(NamedTuple):
    """One schedule."""

    name: str
    cost: Cost
    links: Sequence[str]
    level_links: Sequence[Sequence[str]]
    pick: Patch | None


class _Column(NamedTuple):
    field: str
    title: str
    unit: str
    spell: Callable[[Any], str]


_BYTES = [
    _Column("bytes_moved", "moved", "bytes", size_in_bytes),
    _Column("working_set", "working set", "bytes", size_in_bytes),
]
_OF_STEPS = [
    _Column("arithmetic", "arithmetic", "operations", amount),
    _Column("recomputation", "recomputed", "operations", amount),
    *_BYTES,
    _Column("intensity", "intensity", "ops per byte", amount),
    _Column("idle_threads", "idle", "threads", amount),
]
_OF_LEVELS = [_Column("iterations", "iterations", "in all", amount), *_BYTES]


def draw(scene: Scene, state: ViewState) -> None:
    (subject, _, function), stages, baseline = state.target(), state.history.stages, state.history.baseline
    scene.title = f"cost of @{function.sym_name}"
    beside = None if state.choice.beside is None else within(state.choice.beside, len(stages))
    near = window(len(stages), state.step, max(2, min(_STEPS, _OPS // len(subject.ops))))
    rows: dict[int | None, Row] = {}
    for number in sorted({*near, state.step if beside is None else beside}):
        if number == state.step:
            rows[number] = _row(state, state.stage, number)
            continue
        with suppress(Error):  # a step that cannot be counted has no row
            made, last = _row(state, stages[number], number), next(reversed(rows.values()), None)
            if number == beside or not last or made.cost != last.cost:
                rows[number] = made
    options = [(baseline.brief if baseline else "nothing", {"beside": None})]
    place = list(rows).index(beside) + 1 if beside in rows else 0
    choices = menu("beside", [*options, *((row.name, {"beside": number}) for number, row in rows.items())], place)
    if baseline:
        rows[None] = _row(state, baseline, None)
    scene.controls += [choices] * (len(rows) > 1)
    other = None if beside == state.step else rows.get(beside)
    _draw_rows(scene, list(rows.values()), rows[state.step], other, state.choice.roofline or EXAMPLE_MACHINE)


VIEW = View(draw, settings=("op", "beside"), is_of_op=False)


def _row(state: ViewState, stage: Stage, number: int | None) -> Row:
    """The baseline has no number, and its only function may have any name."""
    (subject, _, function), own = state.target(), state.history.subject(stage, state.sizes)
    namesakes = [other for other in own.functions if other.sym_name == function.sym_name]
    if not (functions := namesakes or own.functions * (number is None and len(own.functions) == 1)):
        raise Error(f"the other program has no function @{function.sym_name}")
    account = own.account(functions[0])
    loops = {id(level): [own.link(op)] * (own is subject) for op, level in account.levels.items() if op in own}
    pick = None if number is None else {**NEW_STEP, "step": number}
    links = [loops.get(id(level), []) for level in account.cost.levels]
    return Row(stage.brief, account.cost, [f"step{number}"], links, pick)


def _draw_rows(scene: Scene, rows: Sequence[Row], chosen: Row, beside: Row | None, machine: Sequence[float]) -> None:
    colours = [styles.BLUE if row is chosen else styles.ORANGE if row is beside else styles.SHARED for row in rows]
    first = len(scene.spots)
    rects = _table(scene, (4, 0), "step", _OF_STEPS, [(row.name, row.cost) for row in rows], colours)
    spots = [
        Spot(rect, _sentence(row), lit=[first + len(rows) + n], links=row.links, pick=row.pick)
        for n, (row, rect) in enumerate(zip(rows, rects))
    ]
    scene.add_zone("steps", spots, rows.index(chosen))
    scene.marks += [Box("chosen", rect) for row, rect in zip(rows, rects) if row is chosen]
    top, right = scene.height + 8, scene.width
    _roofline(scene, right + MARGIN, rows, colours, machine, first)

    compared = [(chosen, styles.BLUE), *([(beside, styles.ORANGE)] if beside else [])]
    top = max(top, scene.height) if beside else top
    levels = [level for row, _ in compared for level in row.cost.levels]
    for place, (row, colour) in enumerate(compared):
        shown = row.cost.levels[:_LEVELS]
        entries = [("\N{EN SPACE}\N{EN SPACE}" * level.depth + level.name, level) for level in shown]
        title = f"loop levels of {shortened(row.name, 18)}" if beside else "each loop level alone"
        corner = 4 + place * (_NAME + 3 * _CELL + 30), top
        rects = _table(scene, corner, title, _OF_LEVELS, entries, [colour] * len(shown), levels)
        spots = []
        for level, rect, links in zip(shown, rects, row.level_links):
            says = f"{level.name}: {level.bytes_moved:,} bytes moved in all, and {level.working_set:,} held by one"
            spots.append(Spot(rect, says, links=links))
        scene.add_zone(title, spots)
        if len(row.cost.levels) > _LEVELS:
            scene.notes.append(f"The first {_LEVELS} of {len(row.cost.levels):,} levels are shown.")
    scene.groups.append(scene.groups.pop(1))  # where the roofline must wrap, it follows the tables
    scene.rest = Spot(NOWHERE, _sentence(chosen))
    scene.words += [_sentence(row._replace(name=shortened(row.name, 36))) for row in rows]
    scene.words += [f"  {line}" for line in chosen.cost._level_lines()[: _LEVELS + 1]]
    scene.notes += chosen.cost.notes[:4]
    scene.facts |= dataclasses.asdict(chosen.cost)
    scene.hint = "Click a step to see its loop levels."


def _sentence(row: Row) -> str:
    cost = row.cost
    return (
        f"{row.name}: {cost.arithmetic:,} operations ({cost.recomputation:,} recomputed), "
        f"{cost.bytes_moved:,} bytes moved, working set {cost.working_set:,}"
    ) + f", {cost.idle_threads:,} of {cost.threads:,} threads idle" * (cost.threads > 1)


def _table(
    scene: Scene,
    corner: tuple[float, float],
    title: str,
    columns: Sequence[_Column],
    entries: Sequence[tuple[str, object]],
    colours: Sequence[str],
    scale: Sequence[object] = (),
) -> list[Rect]:
    """Each figure stands on a bar, whose length is its share of the column's largest. Returns the rows."""
    (x, y), width = corner, _NAME + len(columns) * _CELL
    names = [textwrap.wrap(name, 34, max_lines=4, placeholder="…") for name, _ in entries]
    heights = [_ROW + LINE * max(len(lines) - 1, 0) for lines in names]
    tops = [y + 34 + sum(heights[:n]) for n, _ in enumerate(entries)]
    scene.marks += [Label("title", (x, y + 13), title), Line("rule", [(x, y + 32), (x + width, y + 32)])]
    for top, lines in zip(tops, names):
        scene.marks += [Label("text", (x + 4 + 9 * bool(n), top + 14 + n * LINE), line) for n, line in enumerate(lines)]
    for place, column in enumerate(columns):
        right = x + _NAME + (place + 1) * _CELL - 4
        scene.marks += [
            Label("title", (right, y + 13), column.title, "end"),
            Label("tick", (right, y + 26), column.unit, "end"),
        ]
        largest = max((getattr(item, column.field) for item in scale or [item for _, item in entries]), default=0)
        for top, (_, item), colour in zip(tops, entries, colours):
            value = getattr(item, column.field)
            length = round((_CELL - 10) * value / largest, 1) if largest else 0
            scene.marks.append(Box("bar", (right + 2 - length, top + 3, length, _ROW - 6), colour))
            scene.marks.append(Label("text", (right, top + 14), column.spell(value), "end"))
    scene.add_group((x - 4, y, width + 8, 44 + sum(heights)))
    return [(x, top, width, height) for top, height in zip(tops, heights)]


def _roofline(
    scene: Scene, x: float, rows: Sequence[Row], colours: Sequence[str], machine: Sequence[float], first_row: int
) -> None:
    plot = Roofline(x, machine, [row.cost.intensity for row in rows])
    plot.draw(scene)
    dots = [plot.dot(row.cost.intensity) for row in rows]
    in_front = sorted(zip(dots, colours), key=lambda dot: dot[1] != styles.SHARED)
    scene.marks += [Box("dot", rect, colour) for rect, colour in in_front]
    spots = []
    for number, (row, rect) in enumerate(zip(rows, dots)):
        intensity = row.cost.intensity
        says = f"{row.name}: {intensity:.3g} operations per byte, so {plot.limit(intensity)}"
        spots.append(Spot(rect, says, lit=[first_row + number], links=row.links, pick=row.pick))
    scene.add_zone("roofline", spots)
    scene.controls.append(Control("number", "peak Gop/s", machine[0], patch={"roofline": [VALUE, machine[1]]}))
    scene.controls.append(Control("number", "memory GB/s", machine[1], patch={"roofline": [machine[0], VALUE]}))
