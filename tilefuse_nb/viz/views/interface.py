"""What a view says of itself, and what it is given to draw."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.choice import Choice, within
from tilefuse_nb.viz.history import History
from tilefuse_nb.viz.listings import Row, ir_rows, nest_rows, script_rows
from tilefuse_nb.viz.scene import Scene
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.faults import Fault, sizes_of


def _operand_names(state: ViewState) -> dict[int, list[str]]:
    subject, op, _ = state.target()
    return {n: [subject.access_name(op, access)] for n, access in enumerate(subject.trace(op).accesses)}


class View(NamedTuple):
    draw: Callable[[Scene, ViewState], None]  # raises `Error` if the view does not apply
    settings: tuple[str, ...] = ("op",)  # the fields of a `Choice` that it reads, but for the step and the iteration
    is_of_op: bool = True  # and not of a whole function or program
    is_listing: bool = False  # it is the panes themselves, with the step's verdict
    is_of_block: bool = False  # its facts are those of the block at `Choice.at`
    opening_op: Callable[[Subject, Op], Op] = lambda subject, op: op  # given the one that other views open on
    tensor_names: Callable[[ViewState], Mapping[int, Sequence[str]]] = _operand_names  # by `Choice.tensor`
    # Its facts about one warp's load or store: in which memory, and how they follow from the addresses and the width.
    warp_facts: Mapping[str, tuple[str, Callable[[Sequence[int | None], int], int]]] = {}


class ViewState:
    """A choice, with all that it leaves open settled."""

    def __init__(self, history: History, choice: Choice, view: View) -> None:
        self.history, self.choice, self.view = history, choice, view
        self.step = within(choice.step, len(history.stages), history.opens_at)
        rewrites = history.stages[self.step].rewrites
        self.rewrite = within(choice.rewrite, len(rewrites)) if rewrites and choice.rewrite is not None else None
        self.stage = history.stages[self.step] if self.rewrite is None else rewrites[self.rewrite]
        self.verdict = self.stage.checked() if view.is_listing else self.stage.verdict
        self._finding = next(iter(self.verdict.findings), None) if self.verdict is not None else None
        self.subject, self.unreadable = None, None
        try:
            failing = sizes_of(self.stage.module(), self._finding) if self._finding else {}
            self.sizes = {**history.sizes, **failing, **(choice.sizes or {})}
            self.subject = history.subject(self.stage, self.sizes)
        except Error as error:
            self.unreadable = error

    @cached_property
    def fault(self) -> Fault | None:
        """The counterexample holds only at the sizes where it was found."""
        is_drawn = self.subject and self.subject.ops and not self.choice.sizes
        return Fault(self.subject, self._finding) if self.subject and self._finding and is_drawn else None

    @cached_property
    def op(self) -> Op | None:
        subject, choice = self.subject, self.choice
        if not subject or not subject.ops:
            return None
        if choice.op is not None:
            return subject.ops[within(choice.op, len(subject.ops))]
        op = self.fault.op if self.fault else subject.most_telling(() if choice.step is None else self.stage.touched)
        return self.view.opening_op(subject, op)

    def target(self) -> tuple[Subject, Op, FuncOp]:
        """For a view that needs an op."""
        if not self.subject or not self.op or not (function := self.op.enclosing(FuncOp)):
            raise self.unreadable or Error("the program has no linalg op, and no load or store")
        return self.subject, self.op, function

    @cached_property
    def script(self) -> list[Row]:
        stages = self.history.stages
        return script_rows(stages, self.step, self.rewrite, self.subject, self.view.is_listing) if stages[1:] else []

    @cached_property
    def nest(self) -> list[Row]:
        return nest_rows(self.subject, None if self.view.is_listing else self.op) if self.subject else []

    @cached_property
    def ir(self) -> list[Row]:
        is_wanted = self.view.is_listing and bool(self.script or not self.nest)
        if not self.subject or not (is_wanted if self.choice.shows_ir is None else self.choice.shows_ir):
            return []
        earlier = None
        if self.stage.earlier and self.view.is_listing:
            with suppress(Error):
                earlier = self.history.subject(self.stage.earlier, self.sizes)
        return ir_rows(self.subject, earlier)
