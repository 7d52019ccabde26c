"""Making a function of a loop, writing calls out again, and dropping the symbols that nothing needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

from tilefuse_nb import limits
from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.symbol_table import inline_call
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import Symbol
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp, ReturnOp, symbols
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.memref import AllocaOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.tensor import ParallelInsertSliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.interfaces import Terminator
from tilefuse_nb.ir.nodes import Block, Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX, FunctionType
from tilefuse_nb.ir.verifier import types_of
from tilefuse_nb.passes.rewriter import Failure, Rewriter


def outline(rewriter: Rewriter, op: Op, name: str) -> tuple[FuncOp, CallOp]:
    """The function takes all that the op uses. As in MLIR, it also has the constant indices as constants."""
    caller = _check_outlining(rewriter, op, name)
    needed = set(op.needs())
    captured = list(
        dict.fromkeys(value for inner in op.walk_inside_out() for value in inner.operands if value in needed)
    )
    body = Block((value.type, value.name.replace("#", "_")) for value in captured)
    values = dict(zip(captured, body.arguments))
    for value in captured:
        if value.type == INDEX and (constant := value.made_by(ConstantOp)):
            values[value].name = f"{value.name}_unused".lstrip("0123456789")
            body.insert(constant.clone(values))
    body.insert(ReturnOp(yielded=body.insert(op.clone(values)).results))

    taken = symbols(caller.parent_op or caller)
    name = next(
        free for free in itertools.chain([name], (f"{name}_{n}" for n in itertools.count())) if free not in taken
    )
    type = FunctionType(tuple(types_of(captured)), tuple(types_of(op.results)))
    function = rewriter.insert(FuncOp(sym_name=name, function_type=type, regions=[body]), caller)
    call = rewriter.insert(CallOp(callee=Symbol(name), arguments=captured, result_types=type.results), op)
    rewriter.replace(op, call.results, rename=True)
    return function, call


def _check_outlining(rewriter: Rewriter, op: Op, name: str) -> FuncOp:
    """Returns the function that the op is in."""
    caller = op.enclosing(FuncOp)
    is_bound = any(isinstance(outer, LinalgOp | MaskOp | BarrierRegionOp) for outer in op.ancestors())
    shares_work = any(
        not (loop := region.enclosing(ForallOp)) or loop.encloses(op) for region in op.find(BarrierRegionOp)
    )
    if not caller or is_bound or shares_work or isinstance(op, Terminator | ParallelInsertSliceOp):
        raise Failure(f"{op} has no meaning away from the op around it", hint="Outline a loop, or a whole linalg op.")
    if not name:
        raise Failure("the function needs a name", hint='Give one, as in `{func_name = "kernel"}`.')
    for root in (root for result in op.results if result.type.is_memref for root in Aliases().roots(result)):
        if (alloca := root.made_by(AllocaOp)) and (alloca is op or op.encloses(alloca)):
            rewriter.refuse(f"{alloca} would end with the new function, which returns it", "Use memref.alloc.")
    return caller


def _named_in(op: Op, known: Mapping[str, Op]) -> Iterator[Op]:
    """The symbols that the op, or one within it, names in an attribute."""
    pending: list[object] = [value for inner in op.walk() for value in inner.attributes.values()]
    for value in pending:
        if isinstance(value, Symbol) and value.name in known:
            yield known[value.name]
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()


def _reached_from(ops: Iterable[Op], known: Mapping[str, Op]) -> set[Op]:
    found, pending = set[Op](), list(ops)
    for op in pending:
        new = set(_named_in(op, known)) - found
        found |= new
        pending += new
    return found


def remove_dead_symbols(rewriter: Rewriter, module: Op, keeps_declarations: bool = False) -> None:
    """A private function or global goes if no public one leads to it."""
    known = symbols(module)
    private = [op for op in known.values() if op.attributes.get("sym_visibility") == "private"]
    private = [op for op in private if op.regions or not keeps_declarations]
    live = _reached_from((op for op in module.body if op not in private), known)
    for op in private:
        if op not in live:
            op.erase()


def inline_calls(rewriter: Rewriter, module: Op) -> None:
    """Calls of a function that calls itself stay, and so do those marked `no_inline`."""
    known, size = symbols(module), sum(1 for _ in module.walk())
    limit = max(limits.UNROLLED_OPS, size)
    functions = [op for op in known.values() if isinstance(op, FuncOp) and op.regions]
    plain = {op for op in functions if "no_inline" not in op.attributes and op not in _reached_from([op], known)}
    calls = [call for function in functions for call in function.find(CallOp)]
    for call in calls:
        if (called := call.function(known)) in plain and "no_inline" not in call.attributes:
            copies = inline_call(call, called).values()
            calls += (copy for copy in copies if isinstance(copy, CallOp))
            if (size := size + len(copies) - 1) > limit:
                hint = "Mark some functions with `attributes {no_inline}`."
                raise Error(f"inlining would make more ops than the limit of {limits.UNROLLED_OPS:,}", hint=hint)
    remove_dead_symbols(rewriter, module, keeps_declarations=True)
