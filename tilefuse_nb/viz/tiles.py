"""The scene of one op's tiles: a panel for each level of tiling, then its operands and results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilefuse_nb.engine.placement import Access, assembled, compute_ops, loops_around
from tilefuse_nb.engine.trace import Trace, Traces
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dims_in
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.printer import Printer
from tilefuse_nb.viz.layout import CHARACTER, Canvas, Panel, Ruler, lengths
from tilefuse_nb.viz.levels import Sample, bands_of, by, sample_levels
from tilefuse_nb.viz.scene import Choice, Level, Operand, Rect, Scene, Slider, Tile, slice_text

LISTED_OPS = 200
LONGEST_NAME = 24
WIDE_TILE = 26  # pixels: enough for a label
# Paul Tol's "light" scheme, made for colour-blind readers and for black labels. Neighbours never share a colour.
OWNER_COLOURS = ("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33")
FIRST_STEP, LAST_STEP = np.array([0xCF, 0xC2, 0xF0]), np.array([0x8F, 0x7A, 0xC8])  # steps darken as time passes


class TileView:
    """Makes scenes of one program, for whichever op, iteration and sizes the user picks."""

    def __init__(self, module: Op) -> None:
        self.ops = compute_ops(module)
        printer = Printer(abbreviate=True)
        printer.op(module)
        self._printed = printer.names  # the printer renames values that clash, and the picture must agree with the IR
        self._several_functions = len({_function_of(op) for op in self.ops}) > 1

    def scene(
        self, op: int | None = None, selection: Sequence[int] = (), sizes: Mapping[str, int] | None = None
    ) -> Scene:
        if op is None:
            op = max(range(len(self.ops)), key=lambda number: _interest(self.ops[number]))
        first = max(0, min(op - LISTED_OPS // 2, len(self.ops) - LISTED_OPS))
        choices = [Choice(number=n, label=self._label(self.ops[n])) for n in range(len(self.ops))[first:][:LISTED_OPS]]
        scene = Scene(
            ops=choices, op=op, title=self._label(self.ops[op]), notes=[], sizes={}, selection=[], axes=[],
            levels=[], operands=[], texts=[], width=720, height=0,
        )  # fmt: skip
        try:
            _draw(scene, Traces(sizes or {})[self.ops[op]], selection, self._printed)
        except Error as error:
            scene["notes"].append(f"This op cannot be drawn: {error.message}.")
        return scene

    def _label(self, op: Op) -> str:
        function = _function_of(op)
        label = f"@{function}: " * self._several_functions + op.title
        if op.results:
            label += f" \N{RIGHTWARDS ARROW} {_shortened(self._printed[assembled(op.results[0])])}"
        levels = " / ".join(f"{band.noun}s" for band in bands_of(loops_around(op), self._printed))
        unused = not any(result.users for result in op.results)
        return label + (f", over {levels}" if levels else ", not tiled") + " (unused)" * unused


def _function_of(op: Op) -> str:
    return next((str(outer.attributes["sym_name"]) for outer in op.ancestors() if outer.name == "func.func"), "")


def _interest(op: Op) -> tuple[int, bool, int]:
    """The op to show first is the most deeply tiled, and then the one that does the real work."""
    is_heavy = any(word in op.name for word in ("mat", "conv", "contract", "mmt", "pool"))
    return len(loops_around(op)), is_heavy, len(op.operands)


def _shortened(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def _draw(scene: Scene, trace: Trace, selection: Sequence[int], printed: Mapping[Value, str]) -> None:
    bands = bands_of(trace.loops, printed)
    scene["sizes"], scene["axes"] = trace.sizes, list(trace.names)
    samples, scene["selection"] = sample_levels(trace, bands, selection)
    if not selection and samples and samples[-1].tiles.empty[samples[-1].selected]:
        samples, scene["selection"] = sample_levels(trace, bands, [0] * len(trace.ranges))
    if not samples:
        raise Error("its outermost loop has no iterations")
    canvas = Canvas()
    is_line = len(trace.axes) == 1  # then each level is a bar, and they stand one below the other
    longest = 124 if not trace.loops else 460 if is_line else {1: 260, 2: 210}.get(len(samples), 160)
    outer = [None, *samples[:-1]]
    panels = [_level_panel(trace, sample, around, longest) for sample, around in zip(samples, outer)]
    across = 1 if is_line else len(panels) if len(panels) <= 3 else -(-len(panels) // 2)
    frames = canvas.add(panels, [divmod(n, across) for n, _ in enumerate(panels)])
    scene["levels"] = [_level(*parts) for parts in zip(samples, panels, frames)]
    at = scene["selection"] + [0] * (len(trace.ranges) - len(scene["selection"]))
    scene["operands"] = _operands(canvas, trace, at, printed)
    scene["notes"] += _notes(trace, samples, scene["levels"])
    scene["texts"], scene["width"], scene["height"] = canvas.texts, math.ceil(canvas.width), math.ceil(canvas.height)


def _places(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's bounds on the axes shown, and a full tile's size. An empty tile stands where its turn would be."""
    boxes = sample.tiles.box
    full = np.diff(boxes).max(0).ravel()
    places = boxes[:, sample.axes].copy()
    for side, axis in enumerate(sample.axes):
        start, stop = places[:, side, 0], places[:, side, 1]
        missing = stop <= start
        if len(sample.movers[axis]) == 1:
            turn = sample.iterations[:, sample.movers[axis][0]]
            start[missing] = (start.min() + (turn - turn.min()) * max(full[axis], 1))[missing]
        stop[missing] = start[missing] + max(full[axis], 1)
    return places, full


def _level_panel(trace: Trace, sample: Sample, outer: Sample | None, longest: int) -> Panel:
    band, (places, full) = sample.band, _places(sample)
    frames, spans = [], []  # a span includes the empty tiles past the frame's end
    for side, axis in enumerate(sample.axes):
        (start, stop), low, high = sample.parent[axis].tolist(), int(places[:, side].min()), int(places[:, side].max())
        if set(sample.movers[axis]) & set(sample.partly_shown):
            start, stop = low, stop if low < stop < high else high
        frames.append((start := min(start, low), stop := max(stop, start + 1)))
        spans.append(max(high, stop) - start)
    rulers, overhangs = [], [0.0, 0.0]
    for side, length in enumerate(lengths(spans, longest, max(spans, default=1))):
        length = max(length, min(longest, len(set(places[:, side, 0])) * WIDE_TILE))
        start, stop = frames[side]
        rulers.append(Ruler(trace.names[sample.axes[side]], start, stop, length * (stop - start) / spans[side]))
        overhangs.append(length - rulers[-1].length)
    rows, columns = [None, None, *rulers][-2:]
    size = by(full.tolist()) or "one element"
    space = f"iteration space {by(trace.names)}" if 0 < len(trace.names) <= 3 else "iteration space"
    # Nothing that sets the panel's width may change with the selection, or panels would move under the pointer.
    return Panel(
        title=band.counted(sample.trips) if band.names else "not tiled",
        caption=f"in the marked {outer.band.noun}" if outer else space,
        rows=rows,
        columns=columns,
        footer=f"each {size}" if band.names else size,
        overhang=(overhangs[-1], overhangs[-2]),
        least_width=longest,
    )


def _level(sample: Sample, panel: Panel, frame: Rect) -> Level:
    places, full = _places(sample)
    rects = np.tile(np.array(frame, float), (len(places), 1))
    for direction, ruler in enumerate((panel.columns, panel.rows)):
        if ruler:
            pixels = (places[:, -1 - direction] - ruler.start) * ruler.length / (ruler.stop - ruler.start)
            rects[:, direction] += pixels[:, 0]
            rects[:, direction + 2] = pixels[:, 1] - pixels[:, 0]
    band, first = sample.band, sample.first_variable
    return Level(
        title=panel.title,
        caption=panel.footer,
        frame=frame,
        tiles=_tiles(sample, rects.round(1).tolist(), full),
        selected=sample.selected,
        first_variable=first,
        sliders=[
            Slider(variable=first + n, name=f"{band.noun} {band.names[n]}", trips=sample.trips[n])
            for n in sample.partly_shown
        ],
    )


def _tiles(sample: Sample, rects: list[Rect], full: np.ndarray) -> list[Tile]:
    short = np.diff(sample.tiles.box)[..., 0] < full
    band, boxes = sample.band, sample.tiles.box.tolist()
    slices, values = [part.tolist() for part in sample.tiles.slices], [part.tolist() for part in sample.tiles.values]
    lefts, tops = (
        {place: rank for rank, place in enumerate(sorted({rect[side] for rect in rects}))} for side in (0, 1)
    )
    tiles = []
    for n, (iterations, rect) in enumerate(zip(sample.iterations.tolist(), rects)):
        ids = [part[n] for part in values]
        if band.is_parallel:
            colour = OWNER_COLOURS[
                (3 * tops[rect[1]] + lefts[rect[0]] + 3 * sample.first_variable) % len(OWNER_COLOURS)
            ]
        else:
            shade = FIRST_STEP + (LAST_STEP - FIRST_STEP) * n // max(len(rects) - 1, 1)
            colour = "#" + bytes(shade.tolist()).hex()
        tiles.append(
            Tile(
                iterations=iterations,
                owner=band.owner(iterations, ids),
                label=",".join(map(str, iterations if band.is_mapped else ids)),
                colour=colour,
                kind="empty" if sample.tiles.empty[n] else "short" if short[n].any() else "full",
                rect=rect,
                box=boxes[n],
                slices=[part[n] for part in slices],
            )
        )

    def fits(tile: Tile) -> bool:
        return len(tile["label"]) * CHARACTER + 2 <= tile["rect"][2] and tile["rect"][3] >= 13

    labelled = all(fits(tile) for tile in tiles if tile["kind"] == "full")
    for tile in tiles:
        tile["label"] *= labelled and fits(tile)
    return tiles


def _operands(canvas: Canvas, trace: Trace, at: Sequence[int], printed: Mapping[Value, str]) -> list[Operand]:
    if not trace.accesses:
        return []
    shapes = [[trace.value(axis.extent, at) for axis in access.axes] for access in trace.accesses]
    shown = [_dimensions_to_show(trace, access, shape) for access, shape in zip(trace.accesses, shapes)]
    largest = max((shape[axis] for shape, axes in zip(shapes, shown) for axis in axes), default=1)
    loops: dict[index.Atom, str] = {Dim(position): name for position, name in enumerate(trace.names)}
    operands, panels = [], []
    for access, shape, axes in zip(trace.accesses, shapes, shown):
        names = [index.spell(access.subscripts[a], loops.__getitem__) if a in access.subscripts else "" for a in axes]
        pixels = lengths([shape[axis] for axis in axes], 124, largest)
        rulers = [
            Ruler(name.replace(" ", ""), 0, shape[axis], length) for name, axis, length in zip(names, axes, pixels)
        ]
        rows, columns = [None, None, *axes][-2:]
        operand = Operand(
            name=_shortened(printed[access.tensor]),
            role=access.role,
            frame=[],
            shape=shape,
            strides=[trace.value(axis.stride, at) for axis in access.axes],
            rows=rows,
            columns=columns,
        )
        widest = len(slice_text(operand, [[size, size] for size in shape]))
        caption = f"{by(shape)} {access.tensor.type.element}".strip()
        row_ruler, column_ruler = [None, None, *rulers][-2:]
        panels.append(
            Panel(
                f"{operand['role']} {operand['name']}",
                caption,
                row_ruler,
                column_ruler,
                least_width=widest * CHARACTER,
            )
        )
        operands.append(operand)
    across = 2 if trace.loops and len(panels) <= 4 else 4
    cells = _product_layout(trace.accesses, shown) or [divmod(n, across) for n, _ in enumerate(panels)]
    for operand, frame in zip(operands, canvas.add(panels, cells)):
        operand["frame"] = frame
    return operands


def _dimensions_to_show(trace: Trace, access: Access, shape: Sequence[int]) -> list[int]:
    variables = {range.variable for range in trace.ranges}

    def interest(axis: int) -> tuple[int, ...]:
        moves = bool(variables & set(trace.inputs_of(access.axes[axis].offset)))
        return shape[axis] > 1, moves, shape[axis], -axis

    return sorted(sorted(range(len(shape)), key=interest)[-2:])


def _product_layout(accesses: Sequence[Access], shown: Sequence[Sequence[int]]) -> list[tuple[int, int]] | None:
    """A left of C and B above it, if the op is a matrix product: C's rows are A's, and its columns are B's."""
    loops = [[dims_in(access.subscripts.get(axis, 0)) for axis in axes] for access, axes in zip(accesses, shown)]
    match loops:
        case [[m, k], [same_k, n], result] if k == same_k and result == [m, n]:
            return [(1, 0), (0, 1), (1, 1)]
    return None


def _notes(trace: Trace, samples: Sequence[Sample], levels: Sequence[Level]) -> list[str]:
    notes = []
    if trace.sizes:
        notes.append("Drawn with " + ", ".join(f"{name} = {value}" for name, value in trace.sizes.items()) + ".")
    kinds = {tile["kind"] for level in levels for tile in level["tiles"]}
    legend = {"short": "Hatched tiles are short.", "empty": "Dashed tiles are empty."}
    notes += [sentence for kind, sentence in legend.items() if kind in kinds]
    moving = trace.inputs_of(*(part for access in trace.accesses for axis in access.axes for part in axis[:2]))
    for sample in samples:
        volumes = np.diff(sample.tiles.box).prod((-1, -2), dtype=float)
        if volumes.sum() > np.diff(sample.parent).prod(dtype=float) * 1.000001:
            notes.append(f"The boxes of the {sample.band.noun}s overlap.")
        if any(set(sample.partly_shown) & set(movers) for movers in sample.movers):
            notes.append(f"Showing {len(sample.iterations):,} of {math.prod(sample.trips):,} {sample.band.noun}s.")
        for n in sample.partly_shown:
            if trace.ranges[sample.first_variable + n].variable not in moving:
                notes.append(f"The slices are the same for every {sample.band.noun} {sample.band.names[n]}.")
    if trace.guarded_by_data:
        notes.append("The op stands in an scf.if that depends on data; it is drawn as if it always ran.")
    return notes
