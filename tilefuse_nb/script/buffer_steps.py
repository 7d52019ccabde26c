"""Steps from tensors to buffers, and steps on buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from tilefuse_nb.analysis.buffers.plan import Options
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp, MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.memref import AllocaOp, AllocLike, AllocOp, MemRefCopyOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp
from tilefuse_nb.ir.dialects.transform import TargetOp
from tilefuse_nb.ir.dialects.transform import buffer_ops as ops
from tilefuse_nb.ir.dialects.transform.loop_ops import ApplyRegisteredPassOp
from tilefuse_nb.passes.bufferization import allocations, lifetimes, memrefs, one_shot, promotion, to_loops
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.script.interpreter import Line, Payloads, transform

T = TypeVar("T")
_COPIES: dict[str, memrefs.CopyKind] = {MemRefCopyOp.name: MemRefCopyOp, CopyOp.name: CopyOp}
_ALLOCS: dict[str, type[AllocLike]] = {AllocOp.name: AllocOp, AllocaOp.name: AllocaOp}
_SWITCHES = (*Options._fields, "allow_unknown_ops", "test_analysis_only", "dump_alias_sets", "print_conflicts")
_PASS_LAYOUTS = {"infer-layout-map": 0, "identity-layout-map": 1, "fully-dynamic-layout-map": 2}


def _chosen(option: str, given: str, choices: Mapping[str, T]) -> T:
    if given not in choices:
        raise Error(f"`{given}` cannot be the {option}", hint=f"It is one of: {', '.join(choices)}.")
    return choices[given]


@transform(ops.OneShotBufferizeOp)
def one_shot_bufferize(op: ops.OneShotBufferizeOp, line: Line) -> Payloads:
    """Turns tensors into memrefs, in place wherever no later read forbids it. A note gives the reason for each copy.

    With `bufferize_function_boundaries` the arguments become memrefs too, and may be overwritten. `test_analysis_only`
    gives the notes and leaves the tensors. It also takes `allow_return_allocs_from_loops`, `allow_unknown_ops`,
    `memcpy_op` and `dump_alias_sets`.

        one_shot_bufferize layout{IdentityLayoutMap} %root {bufferize_function_boundaries = true}

        f = fill(empty); a = matmul(f); b = matmul(f)      ->      fill(x); copy x to y; matmul(y); matmul(x)
    """
    switches = {name for name in _SWITCHES if getattr(op, name)}
    return _bufferize(op, line, switches, one_shot.Layout(op.layout), _chosen("memcpy_op", op.memcpy_op, _COPIES))


def one_shot_pass(op: ApplyRegisteredPassOp, line: Line) -> Payloads:
    """Its options are the step's, with dashes."""
    given = {"check-parallel-regions": True, **op.option_values}
    layout = _chosen("layout", str(given.pop("function-boundary-type-conversion", "infer-layout-map")), _PASS_LAYOUTS)
    known = {name.replace("_", "-"): name for name in _SWITCHES}
    for name in (name for name in given if name not in known):
        line.note("warning", f"the option `{name}` of `{op.pass_name}` is ignored", did_you_mean(name, known))
    switches = {switch for name, switch in known.items() if given.get(name, False) not in (False, "false", "0")}
    return _bufferize(op, line, switches, one_shot.Layout(layout), MemRefCopyOp)


def _bufferize(
    op: TargetOp, line: Line, switches: set[str], layout: one_shot.Layout, copy: memrefs.CopyKind
) -> Payloads:
    options, scopes = Options(*(name in switches for name in Options._fields)), line.ops(op.target)
    for scope in (scope for scope in scopes if any(other.encloses(scope) for other in scopes)):
        raise Failure(f"{op.target} holds {scope}, and also the module around it", hint="Give only the module.")
    plans = [
        one_shot.plan_functions(line.rewriter, scope, options, "allow_unknown_ops" in switches) for scope in scopes
    ]
    for function, plan in (item for each in plans for item in each.items()):
        for reason in plan.copies:
            line.note("note", str(reason), reason.remedy)
        for buffer in plan.buffers if "dump_alias_sets" in switches else ():
            line.note("note", f"in {function}, one buffer holds {', '.join(map(str, buffer.tensors))}")
        if "test_analysis_only" in switches:
            one_shot.annotate(function, plan)
    for scope, each in zip(scopes, plans) if "test_analysis_only" not in switches else ():
        one_shot.bufferize(line.rewriter, scope, each, options, layout, copy)
    return [scopes]


@transform(ops.BufferizeToAllocationOp)
def bufferize_to_allocation(op: ops.BufferizeToAllocationOp, line: Line) -> Payloads:
    """Puts the result of one op in a new buffer. Returns the buffer, as a value, and the new ops.

    It takes `memory_space`, `alloc_op`, `memcpy_op`, `emit_dealloc` and `bufferize_destination_only`.

        %buffer, %new = bufferize_to_allocation %pad {memory_space = 3}

        pad x      ->      alloc; fill; materialize x in a subview; to_tensor
    """
    copy = _chosen("memcpy_op", op.memcpy_op, {MaterializeInDestinationOp.name: MaterializeInDestinationOp, **_COPIES})
    kind = _chosen("alloc_op", op.alloc_op, _ALLOCS)
    how = allocations.Allocation(memrefs.space_of(op.memory_space), kind, copy, op.emit_dealloc)
    targets, only = line.ops(op.target), op.bufferize_destination_only
    for target in targets:
        allocations.expect_allocatable(target, only)
    functions = dict.fromkeys(target.enclosing(FuncOp) or target for target in targets)
    old = {each for function in functions for each in function.walk()}.difference([] if only else targets)
    buffers = [allocations.bufferize_to_allocation(line.rewriter, target, how, only) for target in targets]
    line.rewriter.sweep_unused()
    return [buffers, [each for function in functions for each in function.walk() if each not in old]]


@transform(ops.EliminateEmptyTensorsOp, ops.EliminateEmptyInputsOp)
def eliminate_empty_tensors(op: TargetOp, line: Line) -> Payloads:
    """Computes a tensor where it will be inserted, and not in an empty one, which saves a buffer and a copy.

    `structured.eliminate_empty_tensors` computes the input of an elementwise generic in the output that it overwrites.

        eliminate_empty_tensors %root

        insert fill(empty) into t[4:8]      ->      insert fill(t[4:8]) into t[4:8]
    """
    for scope in line.ops(op.target):
        if isinstance(op, ops.EliminateEmptyTensorsOp):
            allocations.eliminate_empty_tensors(line.rewriter, scope)
        else:
            allocations.reuse_outputs_for_empty_inputs(line.rewriter, scope)
    return []


@transform(ops.EmptyTensorToAllocTensorOp)
def empty_tensor_to_alloc_tensor(op: ops.EmptyTensorToAllocTensorOp, line: Line) -> Payloads:
    """Makes an empty tensor one that is sure to get a buffer of its own.

    %allocated = empty_tensor_to_alloc_tensor %empty

    tensor.empty      ->      bufferization.alloc_tensor
    """
    for target in (target for target in line.ops(op.target) if not isinstance(target, EmptyOp)):
        raise Failure(f"{target} is not a {EmptyOp.name}")
    return [[target.become(AllocTensorOp) for target in line.ops(op.target)]]


@transform(ops.PromoteOp)
def promote(op: ops.PromoteOp, line: Line) -> Payloads:
    """Copies the subviews that a tile works on to small buffers, and its outputs back.

    With `use_full_tiles_by_default` the op runs on whole buffers, padded with zeros, where that keeps its result. It
    also takes `use_full_tile_buffers`, `use_original_subview_size`, `use_alloca`, `alignment`, `memory_space` and
    `mapping`.

        %promoted = promote %tile {operands_to_promote = [0, 1]}

        matmul(a[tile], b[tile])      ->      copy a[tile] to x; copy b[tile] to y; matmul(x, y)
    """
    memories = {f"#gpu.memory_space<{name}>": name for name in ("workgroup", "private")}
    gpu_memory = _chosen("mapping", ", ".join(map(str, op.mapping)), memories) if op.mapping else ""
    plans = []
    for target in line.ops(op.target):
        every, given = range(len(target.operands)), [False] * 2 if gpu_memory else op.use_full_tile_buffers
        full = [n for n in every if (given[n] if n < len(given) else op.use_full_tiles_by_default)]
        sizes, space = op.use_original_subview_size, memrefs.space_of(op.memory_space)
        how = promotion.Promotion(
            op.operands_to_promote or every, full, sizes, op.use_alloca, space, gpu_memory, op.alignment
        )
        plans.append((target, how, promotion.plan_promotion(line.rewriter, target, how)))
    for plan in plans:
        promotion.promote(line.rewriter, *plan)
    return [line.ops(op.target)]


@transform(ops.ConvertToLoopsOp)
def convert_to_loops(op: ops.ConvertToLoopsOp, line: Line) -> Payloads:
    """Writes a linalg op on memrefs out as loops of loads and stores. Returns the loops.

    %loops = convert_to_loops %matmul

    matmul      ->      for m { for n { for k { load; load; load; mulf; addf; store } } }
    """
    targets = [to_loops.expect_on_buffers(target) for target in line.ops(op.target)]
    return [[loop for target in targets for loop in to_loops.convert_to_loops(line.rewriter, target)]]


@transform(ops.BufferLoopHoistingOp)
def buffer_loop_hoisting(op: ops.BufferLoopHoistingOp, line: Line) -> Payloads:
    """Moves allocations out of sequential loops, so that all iterations use one buffer.

    buffer_loop_hoisting %root

    for { alloc; use }      ->      alloc; for { use }
    """
    for scope in line.ops(op.target):
        lifetimes.hoist_buffers(scope)
    return []


@transform(ops.EraseDeadAllocAndStoresOp)
def erase_dead_alloc_and_stores(op: ops.EraseDeadAllocAndStoresOp, line: Line) -> Payloads:
    """Hands a stored vector straight to the reads of it, and drops the stores and buffers that nothing reads.

    erase_dead_alloc_and_stores %root

    m = alloc; write v to m; use(read m)      ->      use(v)
    """
    for scope in line.ops(op.target):
        lifetimes.erase_dead_alloc_and_stores(line.rewriter, scope)
    return []
