"""An answer as the goals see it: the functions that were checked, and every script since the exercise's program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property

from tilefuse_nb.analysis.loop_levels import compute_ops
from tilefuse_nb.analysis.open_sizes import Wanted
from tilefuse_nb.analysis.symbol_table import choose_function, counterparts, entry_points, functions_of
from tilefuse_nb.api import Program, Step, prove
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.costs.account import Account
from tilefuse_nb.errors import Error
from tilefuse_nb.exploring import explore
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.script.programs import Script
from tilefuse_nb.viz.choice import CLOSED
from tilefuse_nb.viz.naming import ops_named
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.subject import Subject

_BUFFERIZE = "one_shot_bufferize layout{IdentityLayoutMap} %root {bufferize_function_boundaries = true}"


def scripts_since(start: Program, answer: Program) -> list[Program] | None:
    """What each script made on the way, or None if the answer comes from elsewhere."""
    # By text, because running a cell again makes a new program that is just the same.
    text, lineage = str(start), answer._lineage
    matches = [number for number, program in enumerate(lineage) if str(program) == text]
    own = len(start._lineage) - 1
    return lineage[(own if own in matches else matches[0]) + 1 :] if matches else None


class Answer:
    """A program that the checker has found to have the values of `task`."""

    def __init__(self, task: Program, program: Program, function: str | None, sizes: Wanted) -> None:
        self._task, self._function, self._sizes = task, function, sizes
        scripts = scripts_since(task, program)
        self.scripts = program._lineage[1:] if scripts is None else scripts
        self._checked = _without_additions(task._module, program)

    @cached_property
    def program(self) -> Program:
        """For a lecturer's own measure."""
        parts = {part.name: getattr(self._checked, part.name) for part in fields(Program)}
        parts["notes"] = tuple(note for script in self.scripts for note in script.notes) or self._checked.notes
        return _InOneScript(**parts, _real=self._checked, _scripts=self.scripts)

    @cached_property
    def proof(self) -> Verdict:
        return prove(self._task, self._checked)

    @cached_property
    def function(self) -> FuncOp:
        chosen, module = choose_function(self._task._module, self._function), self._checked._module
        return _counterparts(self._task._module, module).get(chosen) or choose_function(module, self._function)

    @cached_property
    def page(self) -> Page:
        return explore(self._checked, CLOSED, function=self.function.sym_name, sizes=self._sizes)._page

    @property
    def subject(self) -> Subject:
        assert self.page.subject
        return self.page.subject

    @cached_property
    def account(self) -> Account:
        return self.subject.account(self.subject.own(self.function))

    @cached_property
    def functions(self) -> list[FuncOp]:
        """The measured one, and those that it calls."""
        return _with_callees([self.subject.own(self.function)])

    @cached_property
    def bufferized(self) -> Answer:
        """What `one_shot_bufferize` makes of any tensors that are left."""
        return Answer(self._task, self._checked.transform(_BUFFERIZE), self._function, self._sizes)

    def ops(self, name: str | None) -> list[Op]:
        """With a name: each op that has it, and each part of one that had it in the task, however it was rewritten."""
        ops = [op for op in self.subject.ops if op.enclosing(FuncOp) in self.functions]
        if name is None:
            return ops
        places = set()
        with suppress(Error):
            places = {op.location for op in ops_named(Subject(self._task._module, {}, {}), name, None)} - {None}
        named = {op for op in ops if op.location in places}
        try:
            named.update(ops_named(self.subject, name, None))
        except Error:
            if not named:
                raise
        return [op for op in ops if op in named]

    def are_parts_of_one(self, op: Op, other: Op) -> bool:
        """Whether both come from the same op of the task. Ops that one step makes share a location too."""
        return op.location == other.location and any(op.location == own.location for own in self._ops_of_task)

    @cached_property
    def _ops_of_task(self) -> list[Op]:
        return compute_ops(self._task._module)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _InOneScript(Program):
    """A program whose steps are those of several scripts, so that a measure cannot miss the earlier ones."""

    _real: Program
    _scripts: Sequence[Program]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for script in self._scripts for step in script.steps)

    @property
    def _lineage(self) -> list[Program]:
        return self._real._lineage

    def _run(self, script: Script, force: bool, pause_after: int | None = None) -> Program:
        return self._real._run(script, force, pause_after)


def _counterparts(task: Op, answer: Op) -> dict[FuncOp, FuncOp]:
    seconds = counterparts(task, answer)
    return {function: seconds[name] for name, function in entry_points(task).items() if name in seconds}


def _with_callees(functions: Iterable[FuncOp]) -> list[FuncOp]:
    reached = list(functions)
    for function in reached:
        called = (op.function() for op in function.find(CallOp))
        reached += [new for new in dict.fromkeys(called) if new not in reached]
    return reached


def _without_additions(task: Op, answer: Program) -> Program:
    """The checker ignores a function that the answer adds, so no goal may take it for the answer."""
    known, checked = functions_of(task), list(_counterparts(task, answer._module).values())
    added = [op for name, op in functions_of(answer._module).items() if name not in known and op not in checked]
    if not added:
        return answer
    copies: dict[Op, Op] = {}
    module, reached = answer._module.clone({}, copies), _with_callees(checked)
    for function in added:
        if function not in reached:
            copies[function].detach()
        elif isinstance(copy := copies[function], FuncOp):
            copy.sym_visibility = "private"
    return Program(module)
