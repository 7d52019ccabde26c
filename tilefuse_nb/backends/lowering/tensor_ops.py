"""Lowering the ops that make, move and compute tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilefuse_nb.analysis.bounds import Counter, Variable, at_most, simplify
from tilefuse_nb.analysis.reads import is_read
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.builder import LOOP_NAMES, Builder, Rules, cannot_compile, may_be_huge, zero
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Body,
    Buffer,
    Compute,
    Float,
    If,
    Loop,
    Parallel,
    accesses_in,
    find,
    value_of,
    written_in,
)
from tilefuse_nb.desugaring.vector_builder import is_on_vectors
from tilefuse_nb.interpreter.data import dtype_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, is_linear, subscript_range
from tilefuse_nb.ir.dialects import shaped, tensor
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp, MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import IndexOp, SoftmaxOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp
from tilefuse_nb.ir.dialects.scalar import AddFOp, DivFOp, ExpOp, MaximumFOp, ScalarOp, SubFOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import InferShape, is_pure
from tilefuse_nb.ir.nodes import Block, Op
from tilefuse_nb.ir.structured import LinalgOp

RULES = Rules()
OUTSIDE = "reaches outside its {}"
_OUTSIDE = OUTSIDE.format("tensor")


def fitted(builder: Builder, op: Op, sizes: Sequence[Index]) -> list[Index]:
    """The sizes of the op's result, as numbers wherever its type has them."""
    dtype_of(op.result.type)
    shape = [size if static is None else static for size, static in zip(sizes, op.result.type.shape)]
    builder.require_equal(op, sizes, shape)
    builder.require(op, "has a negative size", *shape)
    return shape


def result_shape(builder: Builder, op: InferShape) -> list[Index]:
    return fitted(builder, op, op.result_shape(builder))


def within(indices: Sequence[Index], sizes: Sequence[Index]) -> list[Index]:
    return [slack for at, size in zip(indices, sizes) for slack in (at, size - 1 - at)]


# Views


def slice_of(builder: Builder, op: shaped.SliceOp, whole: View) -> View:
    offsets, sizes, strides = map(builder.indices, (op.offsets, op.sizes, op.strides))
    builder.require(op, "has a negative size", *sizes)
    slacks: list[Index] = []
    for first, size, stride, extent in zip(offsets, sizes, strides, whole.sizes):
        last = first + (size - 1) * stride
        if may_be_huge(first, size, stride):  # `last` might wrap round, and land inside
            is_still, is_short = index.minimum(stride, -stride), index.minimum(extent - stride, extent + stride)
            slacks += [extent - first, index.maximum(extent - size, is_still), index.maximum(1 - size, is_short)]
        slacks += [first, extent - 1 - last] if at_most(0, stride) else within([first, last], [extent] * 2)
    builder.require(op, OUTSIDE.format(op.container), *slacks, unless_empty=sizes)
    return whole.sliced(offsets, sizes, strides, op.kept_dimensions)


@RULES.add(tensor.ExtractSliceOp)
def _extract_slice(builder: Builder, op: tensor.ExtractSliceOp) -> list[View]:
    view = slice_of(builder, op, builder.views[op.source])
    if builder.loads_vector(op):
        builder.copy(op, view, view := builder.allocate(op, op.result, view.sizes))
    return [view]


@RULES.add(tensor.CastOp)
def _cast(builder: Builder, op: tensor.CastOp) -> list[View]:
    return [builder.views[op.source]._replace(sizes=result_shape(builder, op))]


@RULES.add(tensor.CollapseShapeOp)
def _collapse(builder: Builder, op: tensor.CollapseShapeOp) -> list[View]:
    return [builder.views[op.source].collapsed(op.reassociation)]


@RULES.add(tensor.ExpandShapeOp)
def _expand(builder: Builder, op: tensor.ExpandShapeOp) -> list[View]:
    return [_expanded(builder, op, builder.views[op.source], op.reassociation, result_shape(builder, op))]


@RULES.add(tensor.ReshapeOp)
def _reshape(builder: Builder, op: tensor.ReshapeOp) -> list[View]:
    source, axes = builder.views[op.source], range(op.result.type.rank)
    sizes = [builder.load(op, builder.views[op.shape], [axis], op.shape.type.element, "size") for axis in axes]
    return [_expanded(builder, op, source.flattened(), [axes], fitted(builder, op, sizes))]


def _expanded(builder: Builder, op: Op, source: View, groups: Sequence[Sequence[int]], sizes: list[Index]) -> View:
    builder.require_groups(op, source.sizes, groups, sizes)
    return source.expanded(groups, sizes)


@RULES.add(shaped.DimLike)
def _dim(builder: Builder, op: shaped.DimLike) -> list[Index]:
    sizes, axis = builder.views[op.source].sizes, builder.index(op.index)
    builder.require(op, "asks for a dimension that its tensor lacks", axis, len(sizes) - 1 - axis)
    is_asked = (index.maximum(0, index.minimum(1 + axis - n, 1 - axis + n)) for n, _ in enumerate(sizes))
    return [sum(size * one_or_zero for size, one_or_zero in zip(sizes, is_asked))]


@RULES.add(shaped.RankLike)
def _rank(builder: Builder, op: shaped.RankLike) -> list[Index]:
    return [op.source.type.rank]


# Moving elements


@RULES.add(tensor.EmptyLike)
def _empty(builder: Builder, op: tensor.EmptyLike) -> list[View]:
    """An empty tensor gets no memory. Each op that writes to it does."""
    if not (isinstance(op, AllocTensorOp) and op.copy):
        return [View.dense(None, result_shape(builder, op))]
    copy = builder.allocate(op, op.result, op.result_shape(builder))
    builder.copy(op, builder.views[op.copy], copy)
    return [copy]


@RULES.add(tensor.InsertSliceOp)
@RULES.add(MaterializeInDestinationOp)
def _insert_slice(builder: Builder, op: tensor.InsertSliceOp | MaterializeInDestinationOp) -> list[View]:
    result = builder.destination(op) if op.results else builder.views[op.dest]
    target = slice_of(builder, op, result) if isinstance(op, shaped.SliceOp) else result
    if not (is_on_vectors(op) and op.results) or is_read(op.result):
        builder.copy_all(op, [(op.source, target)])
    return [result]


@RULES.add(tensor.ExtractOp)
def _extract(builder: Builder, op: tensor.ExtractOp) -> list[Index]:
    source, at = builder.views[op.source], builder.indices(op.indices)
    builder.require(op, _OUTSIDE, *within(at, source.sizes))
    return [builder.load(op, source, at, op.result.type, op.result.name)]


@RULES.add(tensor.InsertOp)
def _insert(builder: Builder, op: tensor.InsertOp) -> list[View]:
    result, at = builder.destination(op), builder.indices(op.indices)
    builder.require(op, _OUTSIDE, *within(at, result.sizes))
    with builder.each(op, []):
        builder.store(op, result, at, builder.index(op.value))
    return [result]


@RULES.add(tensor.ConcatOp)
def _concat(builder: Builder, op: tensor.ConcatOp) -> list[View]:
    sizes, rank = op.result_shape(builder), op.result.type.rank
    result, offsets = builder.allocate(op, op.result, fitted(builder, op, sizes)), list[Index]([0] * rank)
    for part in op.inputs:
        sizes[op.dim] = builder.size(part, op.dim)
        builder.copy_all(op, [(part, result.sliced(offsets, sizes, [1] * rank, range(rank)))])
        offsets[op.dim] += sizes[op.dim]
    return [result]


@RULES.add(tensor.FromElementsOp)
def _from_elements(builder: Builder, op: tensor.FromElementsOp) -> list[View]:
    result = builder.allocate(op, op.result, fitted(builder, op, builder.shape(op.result)))
    with builder.each(op, []):
        for position, element in enumerate(builder.indices(op.elements)):
            builder.store(op, result.flattened(), [position], element)
    return [result]


@RULES.add(tensor.GenerateOp)
@RULES.add(tensor.SplatOp)
def _generate(builder: Builder, op: tensor.GenerateOp | tensor.SplatOp) -> list[View]:
    result = builder.allocate(op, op.result, result_shape(builder, op))
    with builder.each(op, result.sizes) as at:
        element = builder.index(op.value) if isinstance(op, tensor.SplatOp) else builder.element(op.body, at)[0]
        builder.store(op, result, at, element)
    return [result]


def _copy_or_pad(
    builder: Builder, op: tensor.PadOp | PackOp, result: View, at: list[Index], source_at: list[Index]
) -> None:
    source = builder.views[op.source]
    slacks = [slack for slack in within(source_at, source.sizes) if not at_most(0, slack)]
    branch = If(simplify(index.minimum(*slacks)) if slacks else 0, [])
    with builder.inside(branch.body):
        builder.store(op, result, at, builder.load(op, source, source_at, op.result.type.element, "element"))
    if slacks:
        with builder.inside(branch.otherwise):
            if isinstance(op, PackOp):
                padding = builder.index(op.padding_value) if op.padding_value else zero(op.result.type.element)
            else:
                (padding,) = builder.element(op.body, at)
            builder.store(op, result, at, padding)
    builder.body += [branch] if slacks else branch.body


@RULES.add(tensor.PadOp)
def _pad(builder: Builder, op: tensor.PadOp) -> list[View]:
    lows, highs = builder.indices(op.low), builder.indices(op.high)
    builder.require(op, "has a negative padding", *lows, *highs)
    builder.require_no_overflow(op, "pads by more than any memory holds", *lows, *highs)
    result = builder.allocate(op, op.result, fitted(builder, op, [*map(simplify, op.result_shape(builder))]))
    if is_on_vectors(op) and not any(argument.users for argument in op.body.arguments):  # with no branch for each lane
        with builder.each(op, result.sizes) as at:
            builder.store(op, result, at, builder.element(op.body, at)[0])
        source, rank = builder.views[op.source], len(lows)
        builder.copy(op, source, result.sliced(lows, source.sizes, [1] * rank, range(rank)))
        return [result]
    with builder.each(op, result.sizes) as at:
        _copy_or_pad(builder, op, result, at, [position - low for position, low in zip(at, lows)])
    return [result]


@RULES.add(RelayoutOp)
def _packing(builder: Builder, op: RelayoutOp) -> list[View]:
    layout, result = op.layout, builder.destination(op)
    plain, packed = builder.views[layout.plain].sizes, builder.views[layout.packed].sizes
    rank, tiles = len(plain), dict(zip(layout.tiles, packed[len(plain) :]))
    builder.require_equal(op, packed[rank:], builder.indices(op.inner_tiles))
    builder.require(op, "has an inner tile that is not positive", *(tile - 1 for tile in tiles.values()))
    for axis, (outer, size) in enumerate(zip(layout.to_plain_order(packed), plain)):
        if axis in tiles and op.may_be_ragged:
            builder.require(op, "has too few tiles for its plain tensor", outer * tiles[axis] - size)
            builder.require(op, "has a tile that lies past its plain tensor", size - (outer - 1) * tiles[axis] - 1)
        else:
            builder.require_equal(op, [outer * tiles.get(axis, 1)], [size])
    with builder.each(op, result.sizes) as at:
        if isinstance(op, PackOp):
            inner = dict(zip(tiles, at[rank:]))
            starts = [n * tiles.get(axis, 1) for axis, n in enumerate(layout.to_plain_order(at))]
            _copy_or_pad(builder, op, result, at, [start + inner.get(axis, 0) for axis, start in enumerate(starts)])
        else:
            outers = layout.to_packed_order([index.floordiv(n, tiles.get(axis, 1)) for axis, n in enumerate(at)])
            source_at = outers + [index.mod(at[axis], tile) for axis, tile in tiles.items()]
            element = builder.load(op, builder.views[op.source], source_at, op.result.type.element, "element")
            builder.store(op, result, at, element)
    return [result]


# Computing


@RULES.add(LinalgOp)
def _structured(builder: Builder, op: LinalgOp) -> list[View]:
    structure, results = op.structure, [builder.destination(op, number) for number in range(len(op.outs))]
    operands = [*(builder.value(value) for value in op.ins), *results]
    tensors = [(view, map) for view, map in zip(operands, structure.maps) if isinstance(view, View)]
    domain = op.loop_sizes(builder)
    pairs = [(size, domain[n]) for view, map in tensors for n, size in zip(map.positions, view.sizes) if n is not None]
    builder.require_equal(op, [size for size, _ in pairs], [extent for _, extent in pairs])
    counters = [Counter(name, upper=size) for name, size in zip(structure.loop_names, domain)]
    point = [value_of(counter) for counter in counters]

    free = [loop for loop in structure.maps[-1].positions if loop is not None]  # in the order of the result
    free = [loop for loop in free if all(_indexes_alone(loop, map) for map in structure.output_maps)]
    others = [counter for loop, counter in enumerate(counters) if loop not in free and counter.upper != 1]
    loops = Parallel([counters[loop] for loop in free if counters[loop].upper != 1], [], op, others)
    for view, map in tensors:
        _check_subscripts(builder, op, view, map, counters, loops.body)
    builder.body.append(loops)
    with builder.inside(loops.body):
        elements = [
            builder.load(op, operand, map(point), argument.type, _element_name(argument.name, value.name))
            if isinstance(operand, View) and argument.users
            else zero(argument.type)
            if isinstance(operand, View)
            else operand
            for operand, map, argument, value in zip(operands, structure.maps, structure.body.arguments, op.operands)
        ]
        builder.loop_indices.append(point)
        for result, map, element in zip(results, structure.output_maps, builder.element(structure.body, elements)):
            builder.store(op, result, map(point), element)
        builder.loop_indices.pop()
    if not is_pure(op) and _may_depend(loops.body, [result.buffer for result in results]):
        loops.keep_in_order()
    return results


def _may_depend(body: Body, outputs: Sequence[Buffer | None]) -> bool:
    """Whether one iteration may write what another touches. Then MLIR's own order of loops decides."""
    own = [temporary.buffer for temporary in find(body, Allocate)]
    for buffer in written_in(body).difference(own):
        addresses = {access.address for access, _ in accesses_in(body) if access.buffer is buffer}
        if buffer not in outputs or buffer.may_repeat or len(addresses) > 1:
            return True
    return False


def _element_name(argument: str, operand: str) -> str:
    return argument if argument and argument != "in" else f"{operand.partition('_tile')[0]}_element"


def _indexes_alone(loop: int, map: AffineMap) -> bool:
    return loop in map.positions and sum(loop in dims_in(result) for result in map.results) == 1


def _check_subscripts(
    builder: Builder, op: Op, view: View, map: AffineMap, counters: Sequence[Counter], body: Body
) -> None:
    """A sum of loops is checked at its two ends, before the loops. Any other subscript is checked in their `body`."""
    domain, subscripts = [counter.upper for counter in counters], map([value_of(counter) for counter in counters])
    for result, loop, at, size in zip(map.results, map.positions, subscripts, view.sizes):
        if not is_linear(result):
            with builder.inside(body):
                builder.require(op, _OUTSIDE, *within([at], [size]))
        elif loop is None:
            low, high = subscript_range(result, domain)
            builder.require(op, _OUTSIDE, low, size - 1 - high, unless_empty=domain)


@RULES.add(IndexOp)
def _index(builder: Builder, op: IndexOp) -> list[Index]:
    return [builder.loop_indices[-1][op.dim]]


@RULES.add(SoftmaxOp)
def _softmax(builder: Builder, op: SoftmaxOp) -> list[View]:
    source, result, axis = builder.views[op.ins[0]], builder.destination(op), op.dimension
    builder.require_equal(op, source.sizes, result.sizes)
    type = op.ins[0].type.element
    if result.buffer and result.buffer.may_repeat:
        raise cannot_compile(op, "its output may show one element twice")
    if op.is_on_buffers and source.buffer is result.buffer and not source.is_same(result):
        builder.copy(op, source, source := builder.allocate(op, op.ins[0], source.sizes))

    def apply(kind: Callable[..., ScalarOp], name: str, *operands: Index) -> Index:
        scalar = kind(inputs=Block([(type, "")] * len(operands)).arguments, result_types=[type])
        builder.body.append(Compute([variable := Variable(name, type)], scalar, operands))
        return index.variable(variable)

    def power(x: Index) -> Index:
        return apply(ExpOp, "power", apply(SubFOp, "shifted", x, largest))

    with builder.each(op, [1 if n == axis else size for n, size in enumerate(result.sizes)]) as at:
        largest = builder.mutable("largest", type, index.variable(Float(float("-inf"), type)))
        total = builder.mutable("total", type, zero(type))
        for sweep in ("maximum", "sum", "quotient"):
            builder.body.append(loop := Loop(Counter(LOOP_NAMES[axis], upper=result.sizes[axis]), []))
            loop.is_elementwise = sweep == "quotient"
            at[axis] = index.variable(loop.counter)
            with builder.inside(loop.body):
                x = builder.load(op, source, at, type, "x")
                if sweep == "maximum":
                    builder.assign(largest, apply(MaximumFOp, "max", largest, x))
                elif sweep == "sum":
                    builder.assign(total, apply(AddFOp, "sum", total, power(x)))
                else:
                    builder.store(op, result, at, apply(DivFOp, "share", power(x), total))
    return [result]
