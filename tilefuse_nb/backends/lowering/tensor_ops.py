"""Lowering the ops that make, move and compute tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilefuse_nb.analysis.bounds import Counter, Variable, at_most, outer_bound, simplify
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.builder import LOOP_NAMES, MISFIT, Builder, may_be_huge, rule, zero
from tilefuse_nb.backends.lowering.statements import Assign, Compute, Float, If, Loop, Parallel, value_of
from tilefuse_nb.interpreter.data import dtype_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, is_linear
from tilefuse_nb.ir.dialects.packing import PackOp, UnPackOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.legacy import BOX_GROUPS, STRUCTURED_OPS, legacy_op
from tilefuse_nb.ir.nodes import Block, Op

_OUTSIDE = "reaches outside its tensor"


def _fitted(builder: Builder, op: Op, sizes: Sequence[Index]) -> list[Index]:
    """The sizes of the op's result, as numbers wherever its type has them."""
    dtype_of(op.result.type)
    fitted = [size if static is None else static for size, static in zip(sizes, op.result.type.shape)]
    builder.require_equal(op, sizes, fitted)
    builder.require(op, "has a negative size", *fitted)
    return fitted


def _given_sizes(builder: Builder, op: Op) -> list[Index]:
    dynamic = iter(builder.indices(op, "sizes"))
    return _fitted(builder, op, [next(dynamic) if size is None else size for size in op.result.type.shape])


def _within(indices: Sequence[Index], sizes: Sequence[Index]) -> list[Index]:
    return [slack for at, size in zip(indices, sizes) for slack in (at, size - 1 - at)]


# Views


def slice_of(builder: Builder, op: Op, whole: View) -> View:
    offsets, sizes, strides = (builder.indices(op, group) for group in BOX_GROUPS)
    builder.require(op, "has a negative size", *sizes)
    slacks: list[Index] = []
    for first, size, stride, extent in zip(offsets, sizes, strides, whole.sizes):
        last = first + (size - 1) * stride
        if may_be_huge(first, size, stride):  # `last` might wrap round, and land inside
            is_still, is_short = index.minimum(stride, -stride), index.minimum(extent - stride, extent + stride)
            slacks += [extent - first, index.maximum(extent - size, is_still), index.maximum(1 - size, is_short)]
        slacks += [first, extent - 1 - last] if at_most(0, stride) else _within([first, last], [extent] * 2)
    builder.require(op, _OUTSIDE, *slacks, unless_empty=sizes)
    return whole.sliced(offsets, sizes, strides, op.kept_dimensions)


@rule("tensor.extract_slice")
def _extract_slice(builder: Builder, op: Op) -> list[View]:
    return [slice_of(builder, op, builder.view(op, "source"))]


@rule("tensor.cast")
def _cast(builder: Builder, op: Op) -> list[View]:
    source = builder.view(op, "source")
    return [source._replace(sizes=_fitted(builder, op, source.sizes))]


@rule("tensor.collapse_shape")
def _collapse(builder: Builder, op: Op) -> list[View]:
    return [builder.view(op, "source").collapsed(op.attributes["reassociation"])]


@rule("tensor.expand_shape", "tensor.reshape")
def _expand(builder: Builder, op: Op) -> list[View]:
    source, groups = builder.view(op, "source"), op.attributes.get("reassociation")
    if groups is None:
        axes, type = range(op.result.type.rank), op.shape.type.element
        sizes = [builder.load(op, builder.view(op, "shape"), [axis], type, "size") for axis in axes]
        source, groups = source.collapsed([range(len(source.sizes))]), [axes]
    else:
        sizes = builder.indices(op, "output_shape")
    sizes = _fitted(builder, op, sizes)
    for whole, group in zip(source.sizes, groups):
        parts = [sizes[axis] for axis in group]
        builder.require(op, MISFIT, *(whole - part for part in parts if may_be_huge(part)), unless_empty=parts)
        builder.require_equal(op, [whole], [index.product(parts)])
    return [source.expanded(groups, sizes)]


@rule("tensor.dim")
def _dim(builder: Builder, op: Op) -> list[Index]:
    sizes, (axis,) = builder.view(op, "source").sizes, builder.indices(op, "index")
    builder.require(op, "asks for a dimension that its tensor lacks", axis, len(sizes) - 1 - axis)
    is_asked = (index.maximum(0, index.minimum(1 + axis - n, 1 - axis + n)) for n, _ in enumerate(sizes))
    return [sum(size * one_or_zero for size, one_or_zero in zip(sizes, is_asked))]


@rule("tensor.rank")
def _rank(builder: Builder, op: Op) -> list[Index]:
    return [op.source.type.rank]


# Moving elements


@rule("tensor.empty", "bufferization.alloc_tensor")
def _empty(builder: Builder, op: Op) -> list[View]:
    """An empty tensor gets no memory. Each op that writes to it does."""
    if not op.mixed("copy"):
        return [View.dense(None, _given_sizes(builder, op))]
    copy = builder.allocate(op, op.result, builder.view(op, "copy").sizes)
    builder.copy(op, builder.view(op, "copy"), copy)
    return [copy]


@rule("tensor.insert_slice", "bufferization.materialize_in_destination")
def _insert_slice(builder: Builder, op: Op) -> list[View]:
    result = builder.destination(op.result)
    builder.copy_all(op, [(op.source, slice_of(builder, op, result) if "sizes" in op.groups else result)])
    return [result]


@rule("tensor.extract")
def _extract(builder: Builder, op: Op) -> list[Index]:
    source, at = builder.view(op, "source"), builder.indices(op, "indices")
    builder.require(op, _OUTSIDE, *_within(at, source.sizes))
    return [builder.load(op, source, at, op.result.type, op.result.name)]


@rule("tensor.insert")
def _insert(builder: Builder, op: Op) -> list[View]:
    result, at = builder.destination(op.result), builder.indices(op, "indices")
    builder.require(op, _OUTSIDE, *_within(at, result.sizes))
    with builder.each(op, []):
        builder.store(op, result, at, *builder.indices(op, "value"))
    return [result]


@rule("tensor.concat")
def _concat(builder: Builder, op: Op) -> list[View]:
    axis, parts = op.attributes["dim"], [builder.views[tensor] for tensor in op.operands]
    sizes, rank = list(parts[0].sizes), op.result.type.rank
    sizes[axis] = sum(part.sizes[axis] for part in parts)
    result, offsets = builder.allocate(op, op.result, _fitted(builder, op, sizes)), list[Index]([0] * rank)
    for tensor, part in zip(op.operands, parts):
        sizes[axis] = part.sizes[axis]
        builder.copy_all(op, [(tensor, result.sliced(offsets, sizes, [1] * rank, range(rank)))])
        offsets[axis] += sizes[axis]
    return [result]


@rule("tensor.from_elements")
def _from_elements(builder: Builder, op: Op) -> list[View]:
    result = builder.allocate(op, op.result, _given_sizes(builder, op))
    with builder.each(op, []):
        for position, element in enumerate(builder.indices(op, "elements")):
            builder.store(op, result.collapsed([range(len(result.sizes))]), [position], element)
    return [result]


@rule("tensor.generate", "tensor.splat")
def _generate(builder: Builder, op: Op) -> list[View]:
    result = builder.allocate(op, op.result, _given_sizes(builder, op))
    with builder.each(op, result.sizes) as at:
        builder.store(op, result, at, *(builder.element(op.body, at) if op.regions else builder.indices(op, "value")))
    return [result]


def _copy_or_pad(
    builder: Builder, op: Op, result: View, at: list[Index], source_at: list[Index], padding: Callable[[], list[Index]]
) -> None:
    source = builder.view(op, "source")
    slacks = [slack for slack in _within(source_at, source.sizes) if not at_most(0, slack)]
    branch = If(simplify(index.minimum(*slacks)) if slacks else 0, [])
    with builder.inside(branch.body):
        builder.store(op, result, at, builder.load(op, source, source_at, op.result.type.element, "element"))
    if slacks:
        with builder.inside(branch.otherwise):
            builder.store(op, result, at, *padding())
    builder.body += [branch] if slacks else branch.body


@rule("tensor.pad")
def _pad(builder: Builder, op: Op) -> list[View]:
    lows, highs = builder.indices(op, "low"), builder.indices(op, "high")
    builder.require(op, "has a negative padding", *lows, *highs)
    builder.require_room_to_add(op, "pads by more than any memory holds", *lows, *highs)
    sizes = [simplify(low + size + high) for low, size, high in zip(lows, builder.view(op, "source").sizes, highs)]
    result = builder.allocate(op, op.result, _fitted(builder, op, sizes))
    with builder.each(op, result.sizes) as at:
        inner = [position - low for position, low in zip(at, lows)]
        _copy_or_pad(builder, op, result, at, inner, lambda: builder.element(op.body, at))
    return [result]


@rule("linalg.pack", "linalg.unpack")
def _packing(builder: Builder, op: Op) -> list[View]:
    layout, result = op.layout, builder.destination(op.result)
    plain, packed = builder.views[layout.plain].sizes, builder.views[layout.packed].sizes
    rank, tiles = len(plain), dict(zip(layout.tiles, packed[len(plain) :]))
    builder.require_equal(op, packed[rank:], builder.indices(op, "inner_tiles"))
    builder.require(op, "has an inner tile that is not positive", *(tile - 1 for tile in tiles.values()))
    for axis, (outer, size) in enumerate(zip(layout.to_plain_order(packed), plain)):
        if axis in tiles and (isinstance(op, UnPackOp) or op.mixed("padding_value")):
            builder.require(op, "has too few tiles for its plain tensor", outer * tiles[axis] - size)
        else:
            builder.require_equal(op, [outer * tiles.get(axis, 1)], [size])
    with builder.each(op, result.sizes) as at:
        if isinstance(op, PackOp):
            inner = dict(zip(tiles, at[rank:]))
            source_at = [
                n * tiles.get(axis, 1) + inner.get(axis, 0) for axis, n in enumerate(layout.to_plain_order(at))
            ]
            padding = builder.indices(op, "padding_value") or [zero(op.result.type.element)]
            _copy_or_pad(builder, op, result, at, source_at, lambda: padding)
        else:
            outers = layout.to_packed_order([index.floordiv(n, tiles.get(axis, 1)) for axis, n in enumerate(at)])
            source_at = outers + [index.mod(at[axis], tile) for axis, tile in tiles.items()]
            element = builder.load(op, builder.view(op, "source"), source_at, op.result.type.element, "element")
            builder.store(op, result, at, element)
    return [result]


# Computing


@rule(*STRUCTURED_OPS)
def _structured(builder: Builder, op: Op) -> list[View]:
    structure, results = op.structure, [builder.destination(result) for result in op.results]
    operands = [*(builder.value(value) for value in op.values("ins")), *results]
    tensors = [(view, map) for view, map in zip(operands, structure.maps) if isinstance(view, View)]
    counters = [Counter(name, upper=size) for name, size in zip(structure.loop_names, _domain(builder, op, tensors))]
    point = [value_of(counter) for counter in counters]

    free = [loop for loop in structure.maps[-1].positions if loop is not None]  # in the order of the result
    free = [loop for loop in free if all(_indexes_alone(loop, map) for map in structure.output_maps)]
    others = [counter for loop, counter in enumerate(counters) if loop not in free and counter.upper != 1]
    loops = Parallel([counters[loop] for loop in free if counters[loop].upper != 1], [], op, others)
    for view, map in tensors:
        _check_subscripts(builder, op, view, map, counters, loops)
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
    return results


def _element_name(argument: str, operand: str) -> str:
    return argument if argument and argument != "in" else f"{operand.partition('_tile')[0]}_element"


def _indexes_alone(loop: int, map: AffineMap) -> bool:
    return loop in map.positions and sum(loop in dims_in(result) for result in map.results) == 1


def _domain(builder: Builder, op: Op, tensors: Sequence[tuple[View, AffineMap]]) -> list[Index]:
    """A static size is preferred, and then an output's. The others must agree with it."""
    pairs = [(loop, size) for view, map in tensors for loop, size in zip(map.positions, view.sizes) if loop is not None]
    domain = dict(sorted(pairs, key=lambda pair: isinstance(pair[1], int)))
    builder.require_equal(op, [size for _, size in pairs], [domain[loop] for loop, _ in pairs])
    return [domain[loop] for loop in range(len(domain))]


def _check_subscripts(
    builder: Builder, op: Op, view: View, map: AffineMap, counters: Sequence[Counter], loops: Parallel
) -> None:
    """A sum of loops is checked at its two ends, before the loops. Any other subscript is checked at each point."""
    point = [value_of(counter) for counter in counters]
    for result, loop, at, size in zip(map.results, map.positions, map(point), view.sizes):
        slacks = _within([at], [size]) if loop is None else []
        if is_linear(result):
            ends = (outer_bound(slack, lambda atom: atom not in counters, upper=False) for slack in slacks)
            sizes = [counter.upper for counter in counters]
            builder.require(op, _OUTSIDE, *(end for end in ends if end is not None), unless_empty=sizes)
        else:
            with builder.inside(loops.body):
                builder.require(op, _OUTSIDE, *slacks)


@rule("linalg.index")
def _index(builder: Builder, op: Op) -> list[Index]:
    return [builder.loop_indices[-1][op.attributes["dim"]]]


@rule("linalg.softmax")
def _softmax(builder: Builder, op: Op) -> list[View]:
    source, result, axis = builder.view(op, "ins"), builder.destination(op.result), op.attributes["dimension"]
    builder.require_equal(op, source.sizes, result.sizes)
    type = op.result.type.element
    largest, total = Variable("largest", type), Variable("total", type)

    def apply(name: str, result_name: str, *operands: Index) -> Index:
        scalar = legacy_op(name, {"inputs": Block([(type, "")] * len(operands)).arguments}, {}, [type])
        builder.body.append(Compute([variable := Variable(result_name, type)], scalar, operands))
        return index.variable(variable)

    def power(x: Index) -> Index:
        return apply("math.exp", "power", apply("arith.subf", "shifted", x, index.variable(largest)))

    with builder.each(op, [1 if n == axis else size for n, size in enumerate(result.sizes)]) as at:
        builder.body.append(Assign(largest, index.variable(Float(float("-inf"), type)), "first"))
        builder.body.append(Assign(total, zero(type), "first"))
        for sweep in ("maximum", "sum", "quotient"):
            builder.body.append(loop := Loop(Counter(LOOP_NAMES[axis], upper=result.sizes[axis]), []))
            loop.is_elementwise = sweep == "quotient"
            at[axis] = index.variable(loop.counter)
            with builder.inside(loop.body):
                x = builder.load(op, source, at, type, "x")
                if sweep == "maximum":
                    loop.body.append(
                        Assign(largest, apply("arith.maximumf", "max", index.variable(largest), x), "again")
                    )
                elif sweep == "sum":
                    loop.body.append(
                        Assign(total, apply("arith.addf", "sum", index.variable(total), power(x)), "again")
                    )
                else:
                    builder.store(op, result, at, apply("arith.divf", "share", power(x), index.variable(total)))
    return [result]
