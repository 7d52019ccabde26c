"""The buffers in the Memory view: the ops from top to bottom, and beside them a bar for each buffer's lifetime."""

from __future__ import annotations

import math
import textwrap
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress

from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.analysis.loop_levels import by
from tilefuse_nb.analysis.registers import with_mask
from tilefuse_nb.costs.lifetimes import Copy, Life, Lifetimes, lifetimes_of
from tilefuse_nb.costs.traffic import bytes_of
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.dialects.func import FuncOp, ReturnOp
from tilefuse_nb.ir.dialects.scf import IfOp, InParallelOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.interfaces import LoopLike, ViewLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import window
from tilefuse_nb.viz.layout import CHARACTER, LINE, centred, legend
from tilefuse_nb.viz.listings import header
from tilefuse_nb.viz.scene import NOWHERE, Box, Label, Line, Mark, Rect, Scene, Spot
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.wording import ARROW, abridged, listed, shortened, size_in_bytes

_ROWS, _ROW, _TOP = 36, 19, 48
_TEXT, _BARS, _GAUGE = 300, 540, 100  # the widths of the three parts
_COLUMN, _NARROWEST, _APART = 108, 12, 6  # with more buffers than the last, temporaries take turns in a column
_LISTED = 12
_KINDS = {"heap": "allocated", "stack": "on the stack", "tensor": "of a tensor"}


def draw_buffers(scene: Scene, subject: Subject, function: FuncOp, chosen: Op | None) -> None:
    lifetimes = lifetimes_of(function)
    if not lifetimes.buffers:
        raise Error(f"@{function.sym_name} has no tensors and no memrefs")
    scene.title = (
        f"buffers of @{function.sym_name}" + ", as one_shot_bufferize would lay them out" * lifetimes.is_planned
    )
    chart = _Chart(scene, subject, function, lifetimes, chosen)
    chart.draw()
    chart.explain()


class _Chart:
    def __init__(self, scene: Scene, subject: Subject, function: FuncOp, lives: Lifetimes, chosen: Op | None) -> None:
        self.scene, self.subject, self.function, self.lives = scene, subject, function, lives
        self._order = {op: number for number, op in enumerate(function.walk())}
        self.sizes = {life.root: self._bytes(life.root) for life in lives.buffers}
        self.spans = {life.root: (self._order[life.first], self._end(life.last)) for life in lives.buffers}
        self.every = every = self._ops()
        focus = self._order[lives.copies[0].op if lives.copies else chosen or function]
        self.part = window(len(every), bisect_left([self._order[op] for op in every], focus), _ROWS, _ROWS // 4)
        self.rows = every[self.part.start : self.part.stop]
        self._numbers = [self._order[op] for op in self.rows]
        self.columns = self._columns()
        self.width = min(_COLUMN, _BARS // (max(self.columns.values(), default=0) + 1))
        self.right = _TEXT + self.width * (max(self.columns.values(), default=0) + 1)

    # What is where

    def _end(self, op: Op) -> int:
        return max(map(self._order.__getitem__, op.walk()))

    def _bytes(self, root: Value) -> int | None:
        """The most that it ever takes, if that is known."""
        sizes = shape_of(root)
        inside = (op for op in self.subject.ops if op.ancestor_in(root.block))
        with suppress(Error):
            if not all(isinstance(size, int) for size in sizes) and (op := next(inside, None)):
                sizes = [int(self.subject.counts(op).values(size).max()) for size in sizes]
        known = [size for size in sizes if isinstance(size, int)]
        is_known = root.type.is_ranked and len(known) == len(sizes)
        return math.prod(known) * bytes_of(root.type.element) if is_known else None

    def _ops(self) -> list[Op]:
        """Those that use a buffer, and the loops around them. A long function does without its views."""
        copying = {with_mask(op) for copy in self.lives.copies for op in (copy.op, copy.reader) if op}
        ops = [op for op, uses in self.lives.uses.items() if uses or op in copying]
        if len(ops) > _ROWS:
            ops = [op for op in ops if op in copying or not isinstance(op, ViewLike)]
        shown = {self.function, *ops, *(outer for op in ops for outer in op.ancestors())}
        return [op for op in self._order if op in shown and not isinstance(op, InParallelOp)]

    def _held_until(self, life: Life) -> int:
        """A tensor's buffer may be freed after its last use. A memref is held until an op frees it."""
        if life.is_allocated and self.lives.is_planned:
            return self.spans[life.root][1]
        end = life.freed or (life.root.block.terminator if life.is_allocated else self.function)
        return max(self._end(end), self.spans[life.root][1])

    def _columns(self) -> dict[Value, int]:
        columns, free_from = dict[Value, int](), list[int]()
        for life in self.lives.buffers:
            start, end = self.spans[life.root][0], self._held_until(life)
            if start <= self._numbers[-1] and self._numbers[0] <= end:
                free = (n for n, at in enumerate(free_from) if at <= start and len(self.lives.buffers) > _APART)
                if (column := next(free, len(free_from))) < _BARS // _NARROWEST:
                    columns[life.root], free_from[column : column + 1] = column, [end + 1]
        return columns

    def _cell(self, root: Value, start: int, end: int | None = None) -> Rect:
        """In a buffer's column, beside the ops from one number to another."""
        first, stop = bisect_left(self._numbers, start), bisect_right(self._numbers, start if end is None else end)
        x, margin = _TEXT + self.columns[root] * self.width, min(5, self.width // 8)
        return x + margin, _TOP + first * _ROW + 1, self.width - 2 * margin, max((stop - first) * _ROW - 2, 0)

    def _centre(self, root: Value, op: Op) -> tuple[float, float] | None:
        if root not in self.columns or with_mask(op) not in self.rows:
            return None
        x, y, width, height = self._cell(root, self._order[with_mask(op)])
        return x + width / 2, y + height / 2

    def _in_use(self, op: Op) -> int:
        at, allocated = self._order[op], (life.root for life in self.lives.buffers if life.is_allocated)
        return sum(self.sizes[root] or 0 for root in allocated if self.spans[root][0] <= at <= self.spans[root][1])

    # Words

    def _name(self, value: Value) -> str:
        return abridged(self.subject.full_name(value), 30)

    def _op_text(self, op: Op) -> str:
        if isinstance(op, FuncOp | LoopLike | IfOp):
            return f"@{op.sym_name}" if isinstance(op, FuncOp) else header(self.subject, op)
        title = ((op.masked if isinstance(op, MaskOp) else None) or op).title
        return f"{title} {ARROW} {self._name(op.results[0])}" if op.results else title

    def _size_text(self, root: Value) -> str:
        return "? B" if (size := self.sizes[root]) is None else size_in_bytes(size)

    def _is_leaked(self, life: Life) -> bool:
        is_returned = any(isinstance(user, ReturnOp) for value in life.members for user in value.users)
        return life.kind == "heap" and not (self.lives.is_planned or life.freed or is_returned)

    def _buffer_text(self, life: Life) -> str:
        root, others = life.root, [self._name(value) for value in life.members if value is not life.root]
        shape = by("?" if size is None else size for size in root.type.shape)
        parts = [f"{shape} {root.type.element}".strip(), self._size_text(root), _KINDS.get(life.kind, life.kind)]
        parts += [f"last used by {self._op_text(life.last)}"] * life.is_allocated
        parts += ["then freed"] if life.freed else ["never freed"] * self._is_leaked(life)
        return f"{self._name(root)}: {', '.join(parts)}" + f"; shared by {listed(others)}" * bool(others)

    def _copy_text(self, copy: Copy) -> str:
        copied, target = self._name(copy.copied), self._name(copy.target)
        return f"{copy.op.title} copies {copied} into {target}" + f": {copy.why}" * bool(copy.why)

    # Marks

    def draw(self) -> None:
        scene, bottom = self.scene, _TOP + len(self.rows) * _ROW
        lives = [life for life in self.lives.buffers if life.root in self.columns]
        part = f" {self.part.start + 1} to {self.part.stop} of {len(self.every)}" * (len(self.every) > _ROWS)
        scene.marks += [
            Label("title", (4, _TOP - 7), f"ops{part}"),
            Label("title", (self.right + 10, _TOP - 7), "in use"),
        ]
        for row, _ in enumerate(self.rows):
            scene.marks.append(Line("grid", [(4, _TOP + row * _ROW), (self.right + _GAUGE, _TOP + row * _ROW)]))
        scene.add_zone("buffers", [self._draw_bar(life) for life in lives])
        peak = max(map(self._in_use, self.rows))
        scene.add_zone("ops", [self._draw_row(row, op, peak) for row, op in enumerate(self.rows)])
        spots, y = [], bottom + 6
        for number, copy in enumerate(self.lives.copies[:_LISTED], 1):
            lines = textwrap.wrap(f"{number}. {self._copy_text(copy)}", int((self.right + _GAUGE) / CHARACTER * 1.1))
            scene.marks += [Label("text", (4, y + 12 + n * LINE), line) for n, line in enumerate(lines)]
            rect, lit = (4, y, self.right + _GAUGE - 4, len(lines) * LINE + 1), self._draw_copy(number, copy)
            spots.append(Spot(rect, self._copy_text(copy), lit, links=[self.subject.link(copy.op)]))
            y += len(lines) * LINE + 2
        scene.add_zone("copies", spots)
        scene.add_group((0, 0, self.right + _GAUGE + 6, y + 4))
        used = {mark.style for mark in scene.marks}
        entries = [("wash", styles.BLUE, "given"), *[("wash", styles.MINT, "allocated")] * bool(peak)]
        entries += [("tile", styles.BLUE, "written"), ("dot", "page", "read")] + [("empty", "", "held, not needed")] * (
            "empty" in used
        )
        entries += [("dot", styles.TWICE, "a copy")] * bool(self.lives.copies)
        legend(scene, entries + [("forcing", "", "the read that forces it")] * ("forcing" in used), 4)

    def _fitted(self, text: str) -> str:
        return abridged(text, int((self.width - 13) / CHARACTER)) if self.width >= 48 else ""

    def _draw_bar(self, life: Life) -> Spot:
        root, marks = life.root, self.scene.marks
        (start, end), until = self.spans[root], self._held_until(life)
        whole = self._cell(root, start, until)
        marks += [Box("empty", whole)] * (life.is_allocated and self._cell(root, start, end) != whole)
        marks.append(Box("wash", self._cell(root, start, end) if life.is_allocated else whole, _colour(life)))
        if list(self.columns.values()).count(self.columns[root]) == 1:
            texts = self._name(root), self._size_text(root), _KINDS.get(life.kind, life.kind)
            for n, text in enumerate(filter(None, map(self._fitted, texts))):
                marks.append(Label("caption" if n else "text", (whole[0] + whole[2] / 2, 13 + n * 14), text, "middle"))
        links = [self.subject.link(life.first)] * (life.first is not self.function)
        return Spot(whole, self._buffer_text(life) + f". It is new because {life.why}." * bool(life.why), links=links)

    def _draw_row(self, row: int, op: Op, peak: int) -> Spot:
        marks, top = self.scene.marks, _TOP + row * _ROW
        depth = min(sum(outer in self.every for outer in op.ancestors()), 8)
        text = shortened(self._op_text(op), int((_TEXT - 8 - 9 * depth) / CHARACTER))
        marks.append(Label("aside" if isinstance(op, ViewLike) else "code", (4 + 9 * depth, top + 13), text))
        uses, says = self.lives.uses.get(op, {}), []
        for life in (life for life in self.lives.buffers if life.root in uses and life.root in self.columns):
            use, rect = uses[life.root], self._cell(life.root, self._order[op])
            names = [self._name(result) for result in op.results if result in life.members]
            if use == "reads":
                marks.append(Box("dot", (rect[0] + rect[2] / 2 - 5, top + 4.5, 10, 10), "page"))
            else:
                marks += [Box("tile", rect, _colour(life))] * (use == "writes")
                if label := self._fitted(names[0] if names else "freed" * (use == "frees")):
                    marks += centred(label, rect, "label" if use == "writes" else "tick")
            says.append(f"{use} {'a part of ' * isinstance(op, ViewLike)}{self._name(life.root)}")
        if held := self._in_use(op):
            marks.append(Box("bar", (self.right + 8, top + 3, (_GAUGE - 8) * held / peak, _ROW - 6), styles.MINT))
            if not row or held != self._in_use(self.rows[row - 1]):
                marks.append(Label("text", (self.right + 12, top + 13), size_in_bytes(held)))
        links = [
            self.subject.link(each)
            for each in (op, *(op.body if isinstance(op, MaskOp) else ()))
            if each in self.subject
        ]
        return Spot((2, top, _TEXT - 4, _ROW), " ".join([self._op_text(op), ", ".join(says)]), links=links)

    def _draw_copy(self, number: int, copy: Copy) -> Sequence[Mark]:
        """An arrow from buffer to buffer, and a line down the first to its later read. Returns what outlines them."""
        start, end = self._centre(copy.source, copy.op), self._centre(copy.target, copy.op)
        if not start or not end:
            return []
        (x, y), side, marks = start, 1 if end[0] > start[0] else -1, self.scene.marks
        tip = end[0] - side * (self.width / 2 - min(5, self.width // 8))
        if copy.source is not copy.target:
            marks.append(Line("edge", [start, (tip - side * 4, y)]))
            marks.append(Line("head", [(tip - side * 7, y - 4), (tip - side * 7, y + 4), (tip, y)]))
        if copy.reader and (read := self._centre(copy.source, copy.reader)):
            marks += [Line("forced", [start, read]), Box("forcing", (x - 8, read[1] - 8, 16, 16))]
        badge = (x - 7, y - 7, 14, 14) if number < 10 else (x - 9, y - 7, 18, 14)
        marks += [Box("dot", badge, styles.TWICE), *centred(str(number), badge)]
        return [Box("lit", (2, y - _ROW / 2, self.right - 2, _ROW))]

    def explain(self) -> None:
        scene, (is_planned, buffers, copies, _), name = self.scene, self.lives, self.subject.full_name
        allocated, peak = [life for life in buffers if life.is_allocated], max(map(self._in_use, self.every))
        copied = f"{len(copies):,} {'copy' if len(copies) == 1 else 'copies'}"
        held = f", which need at most {peak:,} bytes at once" * bool(allocated)
        scene.rest = Spot(
            NOWHERE, f"{count(len(buffers), 'buffer')}, {len(allocated):,} of them allocated{held}; {copied}"
        )
        scene.words += [
            scene.rest.says,
            *map(self._buffer_text, buffers[:_LISTED]),
            *map(self._copy_text, copies[:_LISTED]),
        ]
        scene.facts["buffers"] = {name(life.root): [*map(name, life.members)] for life in buffers}
        scene.facts |= {"allocations": len(allocated), "copies": len(copies), "peak": peak}
        if is_planned:
            scene.notes.append("Arguments may be overwritten, as with `bufferize_function_boundaries`.")
        if any(map(self._is_leaked, buffers)):
            scene.notes.append("Some buffers are never freed. The `buffer-deallocation-pipeline` pass frees them.")
        if any(self.sizes[life.root] is None for life in allocated):
            scene.notes.append("A buffer whose size is not known counts as 0 bytes.")
        scene.notes += [f"The first {_LISTED} buffers and copies are listed."] * (
            max(len(buffers), len(copies)) > _LISTED
        )
        scene.hint = "Point at a buffer to see what shares it, or at an op to see what it touches."


def _colour(life: Life) -> str:
    return styles.MINT if life.is_allocated else styles.BLUE
