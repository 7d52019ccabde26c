"""The three panes of text: the script, the loop nest and the IR. Their lines carry links, as spots do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Range, ranges_of
from tilefuse_nb.analysis.loop_levels import by, is_compute_op, loops_around
from tilefuse_nb.analysis.operand_boxes import outputs_of
from tilefuse_nb.analysis.registers import Store, is_on_registers
from tilefuse_nb.costs.account import Account
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.scf import IfOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.choice import NEW_OP, NEW_STEP, window
from tilefuse_nb.viz.history import Stage
from tilefuse_nb.viz.scene import Patch
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.wording import DOT, MARKS, listed, shortened, size_in_bytes

# What one page holds. A pane with more shows the part around the selection.
_SHOWN_ROWS, _SHOWN_LINES, _LONGEST_LINE = 200, 600, 400
_COSTED_OPS = 40  # in a function whose loops get their bytes written beside them
_CONTEXT = 5


class Row(NamedTuple):
    text: str
    kind: str = ""  # chosen, later, detail, added or removed
    gutter: str = ""
    aside: str = ""
    links: Sequence[str] = ()
    pick: Patch | None = None


def _more(number: int, noun: str) -> list[Row]:
    return [Row(f"… {count(number, f'more {noun}')}", "detail")] * (number > 0)


def _window(rows: list[Row], focus: int, most: int, before: int) -> list[Row]:
    first = window(len(rows), focus, most, before).start
    shown = [row._replace(text=shortened(row.text, _LONGEST_LINE)) for row in rows[first : first + most]]
    return [*_more(first, "line"), *shown, *_more(len(rows) - first - most, "line")]


# The script


def script_rows(
    stages: Sequence[Stage], step: int, rewrite: int | None, subject: Subject | None, opened: bool
) -> list[Row]:
    """With `opened`, the chosen step lists its handles and its single rewrites."""
    links: dict[object, list[str]] = {}
    for op in subject.module.walk() if subject else ():
        if subject and op.location and (isinstance(op, LoopLike) or is_compute_op(op)):
            links.setdefault(op.location, []).append(subject.link(op))
    rows, focus = [], step
    for number, stage in enumerate(stages):
        kind = "chosen" if number == step and rewrite is None else "later" * (number > step)
        touched = [link for location in stage.touched for link in links.get(location, ())][:50] * (number <= step)
        aside = f"{stage.remark} {MARKS[stage.verdict.status] if stage.verdict is not None else ''}".strip()
        pick = {**NEW_STEP, "step": number}
        rows.append(Row(stage.short, kind, str(stage.line or ""), aside, [f"step{number}", *touched], pick))
        if number == step and (opened or rewrite is not None):
            rows += [Row(text, "detail", links=touched) for text in _effects(stage)]
            focus = step if rewrite is None else len(rows) + rewrite
            rows += [
                Row(f"  {n + 1}. {one.text}", "chosen" * (n == rewrite), pick={**pick, "rewrite": n})
                for n, one in enumerate(stage.rewrites)
            ]
    return _window(rows, focus, _SHOWN_ROWS, _SHOWN_ROWS // 2)


def _effects(stage: Stage) -> Iterator[str]:
    for name, held in stage.handles.items():
        yield f"  {name} holds {listed(held, 4) or 'nothing'}"
    if stage.consumed:
        yield f"  consumes {listed(stage.consumed)}"


# The loop nest


def nest_rows(subject: Subject, chosen: Op | None) -> list[Row]:
    shown = window(len(subject.ops), subject.ops.index(chosen) if chosen else 0, _SHOWN_ROWS)
    rows, numbers = _more(shown.start, "op"), {subject.ops[number]: number for number in shown}
    for function in subject.functions:
        ops = [op for op in function.walk() if op in numbers]
        account, opened, indent = None, list[LoopLike | IfOp](), len(subject.functions) > 1
        if len(subject.ops) <= _COSTED_OPS:
            with suppress(Error):
                account = subject.account(function)
        rows += [Row(f"@{function.sym_name}:", links=[subject.link(function)])] * (indent and bool(ops))
        for op in ops:
            around = [outer for outer in op.ancestors() if isinstance(outer, LoopLike | IfOp)][::-1]
            for depth, outer in enumerate(around):
                if opened[depth : depth + 1] != [outer]:
                    text = "  " * (indent + depth) + header(subject, outer)
                    rows.append(Row(text, aside=_bytes(account, outer), links=[subject.link(outer)]))
            opened = around
            text = "  " * (indent + len(around)) + shortened(subject.notation(op), _LONGEST_LINE)
            aside, pick = _bytes(account, op) or _tile(subject, op), {**NEW_OP, "op": numbers[op]}
            rows.append(Row(text, "chosen" * (op is chosen), "", aside, subject.links(op), pick))
    return rows + _more(len(subject.ops) - shown.stop, "op")


def header(subject: Subject, op: LoopLike | IfOp) -> str:
    def spelled(expression: Index) -> str:
        return shortened(index.spell(expression, str), 40)

    def extent(loop: Range) -> str:
        return f"{spelled(loop.lower)}:{spelled(loop.upper)}" + f":{spelled(loop.step)}" * (loop.step != 1)

    if isinstance(op, IfOp):
        return f"if {subject.name(op.condition)} / else"
    ranges, owner = ranges_of(op), owner_of(op)
    variables = ", ".join(subject.name(loop.variable) for loop in ranges)
    if owner and all(loop.lower == 0 and loop.step == 1 for loop in ranges):
        return f"forall {variables} in {by(spelled(loop.upper) for loop in ranges)} {owner}s"
    return f"{op.title.partition('.')[2]} {variables} in {', '.join(map(extent, ranges))}"


def _bytes(account: Account | None, op: Op) -> str:
    level = account.levels.get(op) if account else None
    return f"moves {size_in_bytes(level.bytes_moved)} {DOT} holds {size_in_bytes(level.working_set)}" if level else ""


def _tile(subject: Subject, op: Op) -> str:
    if is_on_registers(op):
        return by((op.value if isinstance(op, Store) else op.results[0]).type.shape)
    shape = outputs_of(op)[0].type.shape
    if None in shape and loops_around(op):
        with suppress(Error):
            trace = subject.trace(op)
            result = next(access for access in trace.accesses if access.role != "reads")
            sizes = (result.axes[axis].size for axis in result.subscripts)
            return f"first tile {by(trace.value(size, [0] * len(trace.ranges)) for size in sizes)}"
    return "tile " * bool(shape and loops_around(op)) + by("?" if size is None else size for size in shape)


# The IR


def ir_rows(subject: Subject, earlier: Subject | None) -> list[Row]:
    """With what changed since the earlier program marked."""
    rows = [Row(text, "", str(number), links=_links(subject, op)) for number, (text, op) in enumerate(subject.lines, 1)]
    if earlier:
        rows = _with_changes(rows, [text for text, _ in earlier.lines])
    focus = next((number for number, row in enumerate(rows) if row.kind), 0)
    return _window(rows, focus, _SHOWN_LINES, _CONTEXT)


def _links(subject: Subject, op: Op) -> list[str]:
    """A line of an op's body belongs to the op, and so does a slice that it reads or that takes its result."""
    op = (op.masked if isinstance(op, MaskOp) else None) or op
    whole = next((outer for outer in op.ancestors() if is_compute_op(outer)), op)
    if isinstance(whole, LoopLike) or is_compute_op(whole):
        return subject.links(whole)
    if not isinstance(op, SliceOp):
        return []
    near = [*(user for result in op.results for user in result.users), op.operands[0].op]
    return [link for other in near if other and is_compute_op(other) for link in subject.links(other)]


def _with_changes(rows: list[Row], earlier: Sequence[str]) -> list[Row]:
    old, new = [text.strip() for text in earlier], [row.text.strip() for row in rows]
    marked = []
    for change, old_start, old_stop, start, stop in SequenceMatcher(None, old, new).get_opcodes():
        if change == "equal":
            marked += rows[start:stop]
        else:
            marked += [Row(text, "removed", "\N{MINUS SIGN}") for text in earlier[old_start:old_stop]]
            marked += [row._replace(kind="added", gutter=f"{row.gutter} +") for row in rows[start:stop]]
    return marked
