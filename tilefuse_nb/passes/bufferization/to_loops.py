"""A linalg op on memrefs as the loops that define it: load an element of each operand, run the body, and store."""

from __future__ import annotations

from tilefuse_nb.analysis.indices import domain_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.dialects.memref import LoadOp, StoreOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.generics import expect_structured
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling.nests import open_for


def expect_on_buffers(op: Op) -> LinalgOp:
    if not (op := expect_structured(op)).is_on_buffers:
        raise Failure(
            f"{op} works on tensors, and loops need memory to store to", hint="Use `one_shot_bufferize` first."
        )
    return op


def convert_to_loops(rewriter: Rewriter, op: LinalgOp) -> list[ForOp]:
    structure = op.structure
    rewriter.before(op)
    loops = [
        open_for(rewriter, name, size, 1) for name, size in zip(structure.loop_names, domain_of(op, rewriter.known))
    ]
    point = [index.variable(loop.variable) for loop in loops]

    def subscripts(position: int) -> list[Value]:
        return [rewriter.value(each, "at") for each in structure.maps[position](point)]

    values: dict[Value, Value] = {}
    for position, (operand, element) in enumerate(zip(op.operands, structure.body.arguments)):
        if not operand.type.is_memref:
            values[element] = operand
        elif element.users:
            load = LoadOp(memref=operand, indices=subscripts(position))
            values[element] = rewriter.make(load, element.type, f"{stem(operand)}_element")
    for inner in list(structure.body)[:-1]:
        if isinstance(inner, IndexOp):
            values[inner.result] = loops[inner.dim].variable
        else:
            rewriter.clone(inner, values=values)
    for position, (output, value) in enumerate(zip(op.outs, structure.body.yielded), len(op.ins)):
        rewriter.insert(StoreOp(value=values.get(value, value), memref=output, indices=subscripts(position)))
    rewriter.erase(op)
    return loops


def convert_all_to_loops(rewriter: Rewriter, scope: Op) -> None:
    for op in list(scope.walk_inside_out()):
        if isinstance(op, LinalgOp) and op.is_on_buffers:
            convert_to_loops(rewriter, op)
