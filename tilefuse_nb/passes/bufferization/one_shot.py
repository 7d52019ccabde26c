"""One-Shot Bufferize: plan where every tensor lives, then turn each op on tensors into one on memrefs.

%f = fill outs(%empty)                     %buffer = alloc
%a = matmul outs(%f)            ->         fill outs(%buffer)
%b = matmul outs(%f)                       %a_buffer = alloc; copy %buffer to %a_buffer      // %b reads %f later
                                           matmul outs(%a_buffer)
                                           matmul outs(%buffer)

analysis/buffers/ makes the plan. Here are the functions' boundaries; conversion.py has the ops.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

from tilefuse_nb.analysis.buffers.plan import BufferPlan, Cause, Options, placed
from tilefuse_nb.analysis.buffers.reuse import Plans
from tilefuse_nb.analysis.buffers.sharing import WRITABLE, plan_buffers, stays_on_tensors
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.memref import MemRefCastOp, memref_of
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.interfaces import destination_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import FunctionType, Type
from tilefuse_nb.passes.bufferization import memrefs
from tilefuse_nb.passes.bufferization.control_flow import FunctionConverter
from tilefuse_nb.passes.rewriter import Failure, Rewriter


class Layout(enum.Enum):
    """Of the memrefs in a function's type, by MLIR's names and numbers."""

    InferLayoutMap = 0  # any for arguments, and for results the one that they have
    IdentityLayoutMap = 1
    FullyDynamicLayoutMap = 2


def plan_functions(
    rewriter: Rewriter, scope: Op, options: Options, allow_unknown_ops: bool
) -> dict[FuncOp, BufferPlan]:
    """Each function comes after those that it calls."""
    if not isinstance(scope, ModuleOp if options.bufferize_function_boundaries else (ModuleOp, FuncOp)):
        if isinstance(scope, FuncOp):
            raise Failure(f"changing the type of {scope} changes its callers too", hint="Give this step %root.")
        raise Failure(f"{scope} is not a function or a module", hint="Give this step %root.")
    for op in scope.walk():
        _expect_bufferizable(op, options, allow_unknown_ops)
    plans: dict[FuncOp, BufferPlan] = {}
    for function in _callees_first(scope.find(FuncOp)):
        plan = plan_buffers(function, options._replace(check_parallel_regions=True), plans)
        shared = (reason for reason in plan.reasons.values() if reason.cause is Cause.SHARED_BY_THREADS)
        if not options.check_parallel_regions and (first := next(shared, None)):
            is_kept = rewriter.avoids(first.why, f"{first.op} still gets a buffer of its own")
            plan = plan if is_kept else plan_buffers(function, options, plans)
        plans[function] = plan
    return plans


def _expect_bufferizable(op: Op, options: Options, allow_unknown_ops: bool) -> None:
    arguments = [argument for region in op.regions for argument in region.arguments]
    for value in (value for value in op.results + arguments if not value.type.is_ranked):
        raise Failure(f"{value} has no rank, and a memref needs one", op.location, "Give it a type with a rank.")
    if stays_on_tensors(op, options) and not allow_unknown_ops and not isinstance(op, CallOp):
        first = "Use `lower_pack` and `lower_unpack` first. " * isinstance(op, RelayoutOp)
        hint = f"{first}With `allow_unknown_ops = true` it stays on tensors."
        raise Failure(f"{placed(op)} has no form on memrefs", hint=hint)


def _callees_first(functions: Sequence[FuncOp]) -> Iterator[FuncOp]:
    waiting = {function for function in functions if function.regions}

    def visit(function: FuncOp) -> Iterator[FuncOp]:
        if function in waiting:
            waiting.remove(function)
            for call in function.find(CallOp):
                yield from visit(call.function())
            yield function

    return (each for function in functions for each in visit(function))


def bufferize(
    rewriter: Rewriter, scope: Op, plans: Plans, options: Options, layout: Layout, copy: memrefs.CopyKind
) -> None:
    for function in scope.find(FuncOp) if options.bufferize_function_boundaries else ():
        _take_memrefs(function, layout)
    called: set[FuncOp] = set()  # their types are settled
    for function, plan in plans.items():
        called.update(call.function() for call in function.find(CallOp))
        converter = FunctionConverter(rewriter, plan, options, copy)
        converter.function(function)
        if layout is Layout.InferLayoutMap and options.bufferize_function_boundaries and function not in called:
            _infer_results(function, converter.returned)
        converter.finish(function)


def _take_memrefs(function: FuncOp, layout: Layout) -> None:
    def converted(type: Type) -> Type:
        make = memrefs.dense if layout is Layout.IdentityLayoutMap else memrefs.any_layout
        return make(type) if type.is_tensor else type

    old = function.function_type
    function.function_type = FunctionType(tuple(map(converted, old.inputs)), tuple(map(converted, old.results)))
    kept = tuple({name: value for name, value in each.items() if name != WRITABLE} for each in function.arg_attrs or ())
    function.arg_attrs = kept if any(kept) else None


def _infer_results(function: FuncOp, tensors: Sequence[int]) -> None:
    results, end = list(function.function_type.results), function.body.terminator
    values = end.operands
    for number in tensors:
        while (cast := values[number].made_by(MemRefCastOp)) and memref_of(cast.source).shape == cast.result.type.shape:
            values[number] = cast.source
        results[number] = values[number].type
    end.set("yielded", values)
    function.function_type = FunctionType(function.function_type.inputs, tuple(results))


def annotate(scope: Op, plan: BufferPlan) -> None:
    """MLIR's `test_analysis_only`: say of each operand whether it is used in place, and change nothing else."""
    apart = {(reason.op, reason.tensor) for reason in plan.reasons.values()}

    def verdict(op: Op, operand: Value, is_destination: bool) -> str:
        return "none" if not operand.type.is_tensor else str(not (is_destination and (op, operand) in apart)).lower()

    for op in scope.walk():
        operands, dests = op.operands, [destination_of(result) for result in op.results]
        if any(operand.type.is_tensor for operand in operands):
            last = {operand: position for position, operand in enumerate(operands)}
            marks = (verdict(op, each, each not in dests or last[each] == n) for n, each in enumerate(operands))
            op.attributes["__inplace_operands_attr__"] = tuple(marks)
