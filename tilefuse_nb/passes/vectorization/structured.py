"""Vectorizing a structured op: read each operand as a vector with a lane for each iteration, run the body, write.

c[m, n] += a[m, k] * b[k, n]   ->   a, b = read as m x n x k;  c = read as m x n;  write multi_reduction(a * b, c)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.bounds import static_bound
from tilefuse_nb.analysis.buffers.dependences import may_alias, same_elements
from tilefuse_nb.analysis.indices import size_of
from tilefuse_nb.analysis.reductions import Reduction, reduction_into
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.dialects.linalg import NamedOp
from tilefuse_nb.ir.dialects.scalar import AddOp, ConversionOp, MulOp
from tilefuse_nb.ir.dialects.vector import COMBINING_KINDS, MultiReductionOp, combining_kind
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp, Structure
from tilefuse_nb.ir.types import Shape
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.vectorization.bodies import VectorBody, expect_vectorizable
from tilefuse_nb.passes.vectorization.builder import Place, VectorBuilder
from tilefuse_nb.passes.vectorization.contractions import Operand, contract
from tilefuse_nb.passes.vectorization.vector_sizes import Lanes, Options, choose_lanes


def vectorize_structured(rewriter: Rewriter, op: LinalgOp, options: Options) -> list[Value]:
    structure = op.structure
    expect_vectorizable(op, structure.body, options)
    _expect_plain_subscripts(op, structure)
    reductions = _reductions(op, structure)
    lanes = choose_lanes(rewriter, op, *loop_sizes(rewriter, op), options)
    refuse_overlap(rewriter, op)

    builder, outputs = VectorBuilder(rewriter, op, masks_by_region=True), len(op.outs)
    as_contraction = (
        options.named_contraction and isinstance(op, NamedOp) and is_sum_of_products(structure, lanes.loops)
    )
    # An output has no lanes along the loops that reduce into it. An input is broadcast along those that it ignores.
    loops = [dims_in(*map.results) if as_contraction else lanes.loops for map in structure.maps[:-outputs]]
    loops += [sorted(dims_in(*map.results)) for map in structure.output_maps]
    arguments = {
        argument: _read(builder, lanes, operand, map, along)
        for argument, operand, map, along in zip(structure.body.arguments, op.operands, structure.maps, loops)
        if argument.users
    }
    if as_contraction:
        operands = [Operand(arguments[argument], along) for argument, along in zip(structure.body.arguments, loops)]
        results = [sum_of_products(builder, structure, operands, lanes.mask(builder))]
    else:
        results = _run_body(VectorBody(builder, lanes, arguments), structure, reductions)
    writes = [
        builder.write(builder.broadcast(result, lanes.shape_along(along)), _place(builder, lanes, out, map, along))
        for result, out, map, along in zip(results, op.outs, structure.output_maps, loops[-outputs:])
    ]
    return [result for write in writes for result in write.results]


def _run_body(body: VectorBody, structure: Structure, reductions: Mapping[Op, int]) -> list[Value]:
    for inner in list(structure.body)[:-1]:
        if inner in reductions:
            body.values[inner.result] = _reduce(body, structure, reductions[inner])
        else:
            body.add(inner)
    return list(map(body.get, structure.body.yielded))


def _reduce(body: VectorBody, structure: Structure, output: int) -> Value:
    reduction, kept = reduction_into(structure, output), dims_in(*structure.output_maps[output].results)
    assert reduction
    start = body.get(structure.accumulators[output])
    reduce = MultiReductionOp(
        source=body.vector(reduction.term),
        acc=start,
        reduction_dims=IntArray(loop for loop in body.lanes.loops if loop not in kept),
    )
    reduce.attributes["kind"] = combining_kind(_kind_of(reduction))
    return body.builder.make(reduce, start.type, "reduced", body.lanes.mask(body.builder))


def _kind_of(reduction: Reduction) -> str:
    name = reduction.combiner.name.partition(".")[2]
    return next(kind for kind, names in COMBINING_KINDS.items() if name in names)


def _place(builder: VectorBuilder, lanes: Lanes, operand: Value, map: AffineMap, loops: Sequence[int]) -> Place:
    axes = [map.positions.index(loop) if loop in map.positions else ~loop for loop in loops]
    return builder.start_of(operand, axes, lanes.mask(builder, dims_in(*map.results)))


def _read(builder: VectorBuilder, lanes: Lanes, operand: Value, map: AffineMap, loops: Sequence[int]) -> Value:
    """An operand that is the same in every iteration gives a scalar."""
    if not operand.type.is_shaped:
        return operand
    if not dims_in(*map.results):
        return builder.extract(builder.read(builder.start_of(operand, []), []), [])
    return builder.read(_place(builder, lanes, operand, map, loops), lanes.shape_along(loops))


def is_sum_of_products(structure: Structure, loops: Sequence[int]) -> bool:
    """Whether a vector.contract over these loops can do what the body does."""
    reduction = reduction_into(structure, 0) if len(structure.maps) == 3 else None
    if not reduction or not isinstance(reduction.combiner, AddOp) or not reduction.term.made_by(MulOp):
        return False
    lhs, rhs, out = ({*dims_in(*map.results)} & {*loops} for map in structure.maps)
    return bool(lhs - out) and lhs - out == rhs - out and out <= lhs | rhs


def sum_of_products(
    builder: VectorBuilder, structure: Structure, operands: Sequence[Operand], mask: Value | None = None
) -> Value:
    """For a named op. Its conversions stay ops of their own, since vector.contract knows only signed ones."""
    lhs, rhs = (
        operand._replace(value=builder.like(cast, [operand.value]).result)
        if isinstance(cast := next(iter(argument.users)), ConversionOp)
        else operand
        for argument, operand in zip(structure.body.arguments, operands[:2])
    )
    return contract(builder, lhs, rhs, operands[2], mask)


# What must hold first


def _expect_plain_subscripts(op: LinalgOp, structure: Structure) -> None:
    for map, operand in zip(structure.maps, op.operands):
        moving = map.with_results(result for result in map.results if result != 0)
        if not moving.is_projected_permutation or len(map.results) > map.dims:
            raise Failure(
                f"{op} indexes {operand} with [{', '.join(map.spell(result) for result in map.results)}], "
                "and a vector can only run along whole loops, each once",
                hint="Tile the other loops of such a subscript by 1, and drop them with `fold_unit_extent_dims`.",
            )


def _reductions(op: LinalgOp, structure: Structure) -> dict[Op, int]:
    """Each op of the body that combines iterations, with the number of its output."""
    found: dict[Op, int] = {}
    for output, map in enumerate(structure.output_maps):
        if map.is_permutation:
            continue
        reduction = reduction_into(structure, output)
        if not reduction or "reduction" not in structure.iterators:
            raise Failure(
                f"several iterations of {op} may update one element of {op.outs[output]}, and not as a plain reduction",
                hint="That is `out = f(out, term)` along a `reduction` loop, with one add, mul, min, max or bit op.",
            )
        found[reduction.combiner] = output
    return found


def loop_sizes(rewriter: Rewriter, op: LinalgOp) -> tuple[Shape, list[Index]]:
    """As the first operand along each loop has it in its type; and by the operand whose size has the best bound."""
    maps = op.structure.maps
    dimensions = [
        [(operand, map.positions.index(loop)) for map, operand in zip(maps, op.operands) if loop in map.positions]
        for loop in range(maps[0].dims)
    ]
    sizes = [[size_of(operand, axis, rewriter.known) for operand, axis in equal] for equal in dimensions]
    static = tuple(operand.type.shape[axis] for (operand, axis), *_ in dimensions)
    return static, [min(dict.fromkeys(equal), key=_looseness) for equal in sizes]


def _looseness(size: Index) -> int:
    return 0 if isinstance(size, int) else 1 if static_bound(size) is not None else 2


def refuse_overlap(rewriter: Rewriter, op: LinalgOp) -> None:
    """Vectors are all read before any is written, so no iteration would see what an earlier one stored."""
    accesses = list(zip(op.operands, op.structure.maps, op.structure.body.arguments))
    for out, written, own in accesses[len(op.ins) :] if op.is_on_buffers else ():
        for operand, map, argument in accesses:
            if argument is own or not operand.type.is_memref or not (argument.users or operand in op.outs):
                continue
            is_in_place = map == written and map.is_permutation and same_elements(operand, out)
            if not is_in_place and may_alias(operand, out):
                rewriter.refuse(
                    f"{op} writes {out} while it uses {operand}, which may be the same memory, and on vectors no "
                    "iteration sees what an earlier one wrote",
                    "Write to a buffer of its own.",
                )
