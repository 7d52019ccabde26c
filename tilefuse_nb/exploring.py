"""`cost` and `explore`: a schedule in figures and in pictures. This is where the pictures get their steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import TYPE_CHECKING

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.analysis.open_sizes import Wanted, by_name, settle
from tilefuse_nb.analysis.symbol_table import choose_function, functions_of
from tilefuse_nb.api import Program, Rewrite, Step, check
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.costs.account import Cost, account_of
from tilefuse_nb.desugaring import LOOP_STAGES, desugared
from tilefuse_nb.errors import Error, Location, count, did_you_mean, stops_in_one_line
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.lineage import Check, Lineage, input_of
from tilefuse_nb.logs import Log, LogStep
from tilefuse_nb.viz.choice import BUFFERS, Choice
from tilefuse_nb.viz.history import History, Stage
from tilefuse_nb.viz.subject import Subject

if TYPE_CHECKING:
    from tilefuse_nb.backends.cuda.accesses import WarpAccess
    from tilefuse_nb.viz.explorer import Explorer
    from tilefuse_nb.viz.pages import Page

_QUICK_ELEMENTS = 2**20  # in one tensor


@stops_in_one_line
def cost(program: Program, *, function: str | None = None, sizes: Wanted = None) -> Cost:
    """Count a schedule's arithmetic, recomputation, bytes moved, working set and idle threads. Nothing runs.

    `sizes` is one number for every `?`, or shapes and numbers by argument, as in `{"%a": (128, 64), "%n": 5}`.
    """
    chosen = choose_function(desugared(_expect_program(program, "cost")._module, stages=LOOP_STAGES), function)
    return account_of(chosen, by_name([chosen], sizes)).cost


@stops_in_one_line
def explore(
    program: Program | Log,
    view: str = "tiles",
    *,
    op: str | None = None,
    step: int | None = None,
    at: Sequence[int] | None = None,
    tensor: str | None = None,
    sizes: Wanted = None,
    function: str | None = None,
    against: Program | None = None,
    beside: Program | None = None,
    roofline: tuple[float, float] | None = None,
) -> Explorer:
    """Six linked views of a schedule or a pass log: steps, tiles, fusion, threads, memory and cost.

    `view="buffers"` opens the memory view on each buffer's lifetime.

    The arguments say where it opens: `op` by its name or its result's, `step` as an index into `program.steps`,
    `at` as iteration numbers from the outermost loop in, and `tensor` for the threads and memory views.
    `against` checks the program, and opens on a counterexample. `beside` is another schedule for the cost view,
    and `roofline` a machine's operations and bytes per second.
    """
    from tilefuse_nb.viz.explorer import Explorer

    if isinstance(program, Log):
        wanted = None if step is None else program.steps[_step_number(step, program.steps)]
        stages, opens_at = log_stages(program, wanted)
    else:
        lineage, compare = Lineage(_expect_program(program, "explore")), partial(check, function=function)
        verdict = None if against is None else lineage.judged(compare, _expect_program(against, "against"))
        stages, opens_at = script_stages(lineage, verdict, compare, against), -1
        if step is not None:
            opens_at = len(stages) - len(program.steps) + _step_number(step, program.steps)
    other = None if beside is None else _stage_of("the other schedule", _expect_program(beside, "beside"))
    choice = Choice(view, None if step is None else opens_at, at=_iterations(at), roofline=_in_giga(roofline))
    return Explorer(
        opening(stages, choice, op=op, tensor=tensor, sizes=sizes, function=function, baseline=other, opens_at=opens_at)
    )


def opening(
    stages: Sequence[Stage],
    choice: Choice,
    *,
    op: str | None = None,
    tensor: str | None = None,
    sizes: Wanted = None,
    function: str | None = None,
    baseline: Stage | None = None,
    opens_at: int = -1,
) -> Page:
    from tilefuse_nb.viz.naming import op_named, tensor_named
    from tilefuse_nb.viz.pages import TABS, Page
    from tilefuse_nb.viz.views import VIEWS

    if choice.view == BUFFERS:
        choice = choice._replace(view="memory", shows_buffers=True)
    if choice.view not in list(TABS):
        hint = did_you_mean(str(choice.view), VIEWS) or f"The views are {', '.join(VIEWS)}."
        raise Error(f"there is no view {choice.view!r}", hint=hint)
    chosen, functions = None, []
    if function is not None:
        functions = [chosen := choose_function(stages[opens_at].module(), function)]
    elif sizes is not None:
        functions = list(functions_of(stages[opens_at].module()).values())
    history = History(stages, _accesses, by_name(functions, sizes), opens_at, baseline)
    if op is not None or chosen:
        choice = choice._replace(op=op_named(Page(history, choice), op, chosen))
    if tensor is not None:
        choice = choice._replace(tensor=tensor_named(Page(history, choice), tensor))
    return Page(history, choice)


def script_stages(
    lineage: Lineage, verdict: Verdict | None, compare: Check | None, against: Program | None = None
) -> list[Stage]:
    """The original, then every line of every script since. `compare` checks a line when the user looks at it."""

    def stage(step: Step | Rewrite, earlier: Stage) -> Stage:
        def judged(compare: Check) -> Verdict:
            return lineage.judged_so_far(partial(check_if_quick, compare), step.program, against)

        return Stage(step.text, lambda: step.program._module, compare and partial(judged, compare), earlier=earlier)

    stages = [_stage_of("the original program", lineage.programs[0])]
    held: dict[str, list[Location | None]] = {}  # by handle
    blamed = (input_of(verdict.step), verdict.step._number) if verdict is not None and verdict.step else None
    for before, after in pairwise(lineage.programs):
        for step, effects in zip(after.steps, after._effects):
            line, rewrites = stage(step, stages[-1]), list[Stage]()
            line.line = step.line if after is lineage.program else None
            line.handles, line.consumed = step.handles, step.consumed
            # A loop belongs to the line that made it.
            own = [op.location for op in effects.ops if not isinstance(op, LoopLike)]
            line.touched = {step._location, *own, *(place for name in step.consumed for place in held.get(name, ()))}
            held |= dict.fromkeys(step.handles, own)
            line.remark = "breaks it" * (blamed == (before, step._number))
            for rewrite in step.rewrites:
                rewrites.append(stage(rewrite, (rewrites or stages)[-1]))
            line.rewrites = rewrites
            stages.append(line)
    stages[-1].verdict = verdict
    return stages


def _stage_of(text: str, program: Program) -> Stage:
    return Stage(text, lambda: program._module)


def is_slow_to_check(program: Program) -> bool:
    values = (value for op in program._module.walk() for value in op.operands if value.type.is_ranked)
    return any(math.prod(size or 1 for size in value.type.shape) > _QUICK_ELEMENTS for value in values)


def check_if_quick(compare: Check, before: Program, after: Program) -> Verdict:
    """For a check that a click starts, which must not hold up the next click."""
    if not is_slow_to_check(before):
        return compare(before, after)
    if (verdict := compare(before, after, backend="numpy", work=1)).status != "cannot tell":  # a proof needs no work
        return verdict
    remedy = "A `%%transform` cell checks the result of its own run, and `tfn.check` any program."
    headline = "Not checked: there is no proof, and the tensors are too large to run at a click."
    return Verdict("cannot tell", headline, (), (remedy,))


def log_stages(log: Log, wanted: LogStep | None = None, is_checked: bool = True) -> tuple[list[Stage], int]:
    """The dumps that changed something, and which to open on: the one wanted, the culprit, or the last readable."""
    culprit, stages = log.culprit if is_checked else None, dict[LogStep, Stage]()
    is_reached, latest = is_checked, dict[str, Stage]()
    for step in log.steps:
        if step.changed or step is wanted:
            stage = Stage(f"{step.text} @{step.function}", partial(_dump, step), line=step.line)
            stage.earlier, stage.remark = latest.get(step.function), "breaks it" * (step is culprit)
            stage.check = partial(getattr, step, "verdict") if is_checked else None
            stage.verdict = step.verdict if is_reached else None
            stages[step] = latest[step.function] = stage
            is_reached &= step is not culprit
    steps = list(stages)
    chosen = wanted or culprit or next((step for step in reversed(steps) if step.program), steps[-1])
    return list(stages.values()), steps.index(chosen)


def _dump(step: LogStep) -> Op:
    if not step.program:
        raise Error(f"this dump cannot be read: {step.error.message if step.error else ''}")
    return step.program._module


def _accesses(subject: Subject, function: FuncOp) -> Sequence[WarpAccess]:
    from tilefuse_nb.backends.cuda.accesses import accesses

    every, given = settle(function, subject.sizes)[1], dict[int, int | tuple[int, ...]]()
    for position, argument in enumerate(function.body.arguments):
        if argument.type.is_shaped:
            shape = enumerate(argument.type.shape)
            given[position] = tuple(every[str(Size(argument, axis))] if size is None else size for axis, size in shape)
        elif str(argument) in every:
            given[position] = every[str(argument)]
    return accesses(subject.module, function.sym_name, given)


def _expect_program(program: object, caller: str) -> Program:
    if not isinstance(program, Program):
        raise Error(f"{caller} takes a program, not a {type(program).__name__}", hint="Make one with `parse(text)`.")
    return program


def _step_number(step: object, steps: Sequence[object]) -> int:
    if not isinstance(step, Integral) or not -len(steps) <= int(step) < len(steps):
        hint = f"`step` is an index into `.steps`, which has {count(len(steps), 'step')}."
        raise Error(f"there is no step {step!r}", hint=hint)
    return int(step) % len(steps)


def _iterations(at: Sequence[int] | None) -> list[int] | None:
    if at is not None and not (isinstance(at, Sequence) and all(isinstance(number, Integral) for number in at)):
        raise Error(f"`at` takes a list of iteration numbers, such as [1, 2], not {at!r:.40}")
    return None if at is None else [int(number) for number in at]


def _in_giga(roofline: Sequence[float] | None) -> list[float] | None:
    if roofline is None:
        return None
    is_pair = isinstance(roofline, Sequence) and len(roofline) == 2
    if not (is_pair and all(isinstance(rate, Real) and 0 < float(rate) < math.inf for rate in roofline)):
        raise Error(f"`roofline` takes operations and bytes per second, such as (10e12, 500e9), not {roofline!r:.40}")
    return [float(rate) / 1e9 for rate in roofline]
