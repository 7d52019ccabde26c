"""A kernel is the code of one thread. Here it gets back its loops over blocks and threads.

    %b = gpu.block_id x                  forall %b in 4 {block} {
    %t = gpu.thread_id x         ->        forall %t in 64 {thread} { work(%b, %t) }
    work(%b, %t)                         }

barriers.py then cuts the loop over threads wherever they wait for one another.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.desugaring.barriers import cut_at_barriers, is_over_threads, new_forall
from tilefuse_nb.desugaring.loops import folded
from tilefuse_nb.desugaring.warps import exchange_through_memory
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp
from tilefuse_nb.ir.dialects.gpu import KNOWN_SIZES, BarrierOp, LaunchOp, LaunchQuery, known_sizes, owner_of, space_of
from tilefuse_nb.ir.dialects.memref import AllocaOp, AllocLike, AllocOp, DeallocOp, GetGlobalOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.interfaces import ViewLike
from tilefuse_nb.ir.nodes import USER_OP, Op, OpFoldResult, Value

_LEVELS = ("block", "thread")


def applies_to(op: Op) -> bool:
    return isinstance(op, LaunchOp | LaunchQuery | BarrierOp) or (isinstance(op, AllocLike) and bool(_owning_loop(op)))


def rewrite(root: Op) -> None:
    called = {call.callee.name for call in root.find(CallOp)}
    for function in root.find(FuncOp):
        loose = [op for op in function.walk() if isinstance(op, LaunchQuery | BarrierOp) and not op.enclosing(LaunchOp)]
        if loose and function.sym_name in called:
            raise Error(
                f"cannot run {loose[0].name} in a function that is called", loose[0].location, "Inline the call."
            )
        _sink_allocations(function)
        for loop in [op for op in function.walk_inside_out() if isinstance(op, ForallOp) and is_over_threads(op)]:
            if loop.find(BarrierOp):
                cut_at_barriers(loop, is_whole_kernel=False)
        for launch in function.find(LaunchOp):
            _lower_launch(launch)
        if function.find(LaunchQuery):
            _lower_function(function)
        for barrier in function.find(BarrierOp):  # they now stand between loops, where all threads have finished
            barrier.erase()


def _lower_launch(launch: LaunchOp) -> None:
    for argument, size in zip(launch.body.arguments[6:], launch.sizes):
        argument.replace_with(size)
    sizes = list(map(folded, launch.sizes))
    _add_loops(launch, {"block": sizes[:3], "thread": sizes[3:]})
    for op in list(launch.body)[:-1]:
        launch.block.insert(op.detach(), launch)
    launch.erase()


def _lower_function(function: FuncOp) -> None:
    queries = function.find(LaunchQuery)
    if function.body.yielded:
        message = f"{function} uses {queries[0].name}, so it is a kernel, and cannot return a value"
        raise Error(message, queries[0].location, "Let it write to a memref argument.")
    _add_loops(function, {level: _sizes_of(function, level, queries) for level in _LEVELS})


def _sizes_of(function: FuncOp, level: str, queries: Sequence[LaunchQuery]) -> list[OpFoldResult]:
    """Without the attribute, an upper bound is taken for the size, and an axis that nothing asks about has size 1."""
    if known := known_sizes(function, level):
        return [*known]
    sizes: list[OpFoldResult] = []
    for axis in range(3):
        asking = [query for query in queries if (query.level, query.axis) == (level, axis)]
        bounds = [int(query.upper_bound.value) for query in asking if query.upper_bound]
        if asking and not bounds:
            hint = (
                f"Add `attributes {{{KNOWN_SIZES[level]} = array<i32: 4, 1, 1>}}` to it, with the sizes of its launch."
            )
            raise Error(f"{function} does not say how many {level}s run it", asking[0].location, hint)
        sizes.append(min(bounds, default=1))
    return sizes


def _add_loops(kernel: Op, sizes: dict[str, list[OpFoldResult]]) -> None:
    """An axis of size 1 needs no loop."""
    _allocate_shared_globals(kernel)
    _sink_allocations(kernel)
    mapped = next((op for op in kernel.find(ForallOp) if owner_of(op) == "block"), None)
    if mapped and sizes["block"] != [1, 1, 1]:
        message = f"cannot run a forall over blocks in {kernel}, which has several blocks already"
        raise Error(message, mapped.location, "Launch one block, or write the loop with gpu.block_id.")
    ops, inner, threads = list(kernel.body)[:-1], kernel.body, None
    zero = Builder(kernel).before(kernel.body.terminator).constant(0)
    ids = {(level, axis): zero for level in _LEVELS for axis in range(3)}
    given = dict(zip(ids, kernel.body.arguments if isinstance(kernel, LaunchOp) else ()))
    for level in _LEVELS:
        if axes := [axis for axis in (2, 1, 0) if sizes[level][axis] != 1]:
            names = [given[level, axis].name if given else f"{level}_id_{'xyz'[axis]}" for axis in axes]
            mapping = tuple(Opaque(f"#gpu.{level}<{'xyz'[axis]}>") for axis in axes)
            loop = inner.insert(new_forall(kernel, names, [sizes[level][axis] for axis in axes]), inner.terminator)
            loop.mapping, loop.attributes[USER_OP] = mapping, str(kernel)
            ids |= {(level, axis): variable for axis, variable in zip(axes, loop.induction_variables)}
            inner, threads = loop.body, loop if level == "thread" else None
    for key, argument in given.items():
        argument.replace_with(ids[key])
    for op in ops:
        inner.insert(op.detach(), inner.terminator)
    for query in kernel.find(LaunchQuery):
        builder, size = Builder(query), sizes[query.level][query.axis]
        answer = size if query.is_count else ids[query.level, query.axis]
        builder.replace_origin([builder.constant(answer) if isinstance(answer, int) else answer])
    if threads:
        exchange_through_memory(threads)
        cut_at_barriers(threads, is_whole_kernel=True)


# Who has a copy of a buffer


def _allocate_shared_globals(kernel: Op) -> None:
    """Each block has its own copy of a global in workgroup memory."""
    buffers: dict[str, Value] = {}
    for op in kernel.find(GetGlobalOp):
        if space_of(op.result) == "workgroup":
            if op.symbol.name not in buffers:
                alloc = kernel.body.insert(AllocOp(location=op.location), kernel.body.first)
                buffers[op.symbol.name] = alloc.add_result(op.result.type, op.result.name)
            Builder(op).replace_origin([buffers[op.symbol.name]])


def _views_and_uses(alloc: AllocLike) -> tuple[list[Op], list[Op]]:
    views, uses = list[Op]([alloc]), list[Op]()
    for view in views:
        for user in view.result.users:
            (views if isinstance(user, ViewLike) and user.viewed is view.result else uses).append(user)
    return views, uses


def _owning_loop(alloc: AllocLike) -> ForallOp | None:
    """Compilers hoist allocations out of mapped loops, though each block or thread still gets a copy of its own."""
    space = space_of(alloc.result)
    if space == "global" and not isinstance(alloc, AllocaOp):
        return None
    uses = [op for op in _views_and_uses(alloc)[1] if not isinstance(op, DeallocOp)]
    for loop in uses[0].ancestors() if uses else ():
        if isinstance(loop, ForallOp) and not loop.encloses(alloc) and all(map(loop.encloses, uses)):
            is_launch = owner_of(loop) == "block" and loop.parent is alloc.parent
            if is_launch or (space == "private" and is_over_threads(loop)):
                return loop
    return None


def _sink_allocations(scope: Op) -> None:
    for alloc in scope.find(AllocLike):
        if loop := _owning_loop(alloc):
            views, uses = _views_and_uses(alloc)
            first = loop.body.first
            for op in (op for op in views if not loop.encloses(op)):
                loop.body.insert(op.detach(), first)
            for dealloc in (op for op in uses if not loop.encloses(op)):
                dealloc.erase()
