"""The tensor dialect, and the two bufferization ops that work on tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilefuse_nb.errors import count
from tilefuse_nb.ir.dialects.func import YIELD
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.kinds import OpKind, define, expect_block, expect_indices, expect_tensors, expect_types, invalid
from tilefuse_nb.ir.nodes import Mixed, Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.types import INDEX, Shape, Type, shapes_agree

INSERTS = ("tensor.insert_slice", "tensor.parallel_insert_slice")
EMPTIES = ("tensor.empty", "bufferization.alloc_tensor")
EXPAND, COLLAPSE = RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")
VIEWS = ("tensor.extract_slice", "tensor.cast", *RESHAPES, "tensor.reshape")  # they compute and move nothing
BOX_GROUPS = ("offsets", "sizes", "strides")  # a slice op's operands


def static_shape(sizes: Sequence[object]) -> Shape:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def kept_dimensions(sizes: Shape, shape: Shape) -> list[int] | None:
    """Which dimensions of a slice remain in its type. A rank-reducing slice drops some of size 1."""
    kept: list[int] = []
    for dimension, size in enumerate(sizes):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(dimension)
        elif size != 1:
            return None
    return kept if len(kept) == len(shape) else None


def tile_and_whole(op: Op) -> tuple[Value, Value]:
    """The small and the large tensor of a slice op."""
    return (op.operand("source"), op.operand("dest")) if op.name in INSERTS else (op.result, op.operand("source"))


def slice_dimensions(op: Op) -> list[int]:
    kept = kept_dimensions(static_shape(op.mixed("sizes")), tile_and_whole(op)[0].type.shape)
    assert kept is not None
    return kept


def is_undefined(tensor: Value) -> bool:
    """Whether this is `tensor.empty`, or a slice of one."""
    while slice := tensor.made_by("tensor.extract_slice", "tensor.cast"):
        tensor = slice.operand("source")
    return bool((op := tensor.made_by(*EMPTIES)) and not op.mixed("copy"))


def _typed_by(group: str, result: Callable[[Type], Type]) -> Part:
    """The type of one operand, from which the result type follows."""

    def read(cursor: Cursor, op: Op) -> None:
        at, type = cursor.next, cursor.type()
        cursor.check_types(op.values(group), [type], at)
        op.add_result(result(type), "")

    return Part(read, lambda printer, op: str(op.operand(group).type))


def _expect_values(op: Op, group: str, wanted: int, why: str) -> None:
    if len(op.values(group)) != wanted or len(op.mixed(group)) != wanted:
        raise invalid(op, f"needs {count(wanted, 'index value')}, {why}, but has {len(op.values(group))}")
    expect_indices(op, op.values(group))


def _expect_one_element_type(op: Op, tensors: Sequence[Value]) -> None:
    if not all(tensor.type.is_tensor for tensor in tensors) or len({tensor.type.element for tensor in tensors}) > 1:
        raise invalid(op, f"needs tensors of one element type, not {' and '.join(str(t.type) for t in tensors)}")


def _expect_shape(op: Op, shape: Shape) -> None:
    if not shapes_agree(op.result.type.shape, shape):
        raise invalid(op, f"gives {op.result.type.with_shape(shape)}, not {op.result.type}")


def _verify_sizes(op: Op) -> None:
    expect_tensors(op, op.results)
    type = op.result.type
    _expect_values(op, "sizes", 0 if op.mixed("copy") else type.shape.count(None), f"one for each `?` in {type}")
    if op.mixed("copy"):
        expect_types(op, "a tensor to copy", op.values("copy"), [type])
    if op.name == "tensor.splat":
        expect_types(op, "an operand", op.values("value"), [type.element])
    if op.regions:
        expect_block(op, op.body, [INDEX] * type.rank, [type.element])


def _verify_dim(op: Op) -> None:
    source = op.operand("source").type
    _expect_one_element_type(op, op.values("source"))
    expect_indices(op, op.values("index") + op.results)
    if op.name == "tensor.dim" and source.is_ranked and not source.rank:
        raise invalid(op, f"needs a tensor with dimensions, not {source}")
    position = constant_value(op.operand("index")) if op.mixed("index") else None
    if position is not None and source.is_ranked and not 0 <= position < source.rank:
        raise invalid(op, f"asks for dimension {position}, but {source} has {count(source.rank, 'dimension')}")


def _verify_cast(op: Op) -> None:
    source, target = op.operand("source").type, op.result.type
    _expect_one_element_type(op, op.operands + op.results)
    if source.is_ranked and target.is_ranked and not shapes_agree(source.shape, target.shape):
        raise invalid(op, f"cannot make {target} of {source}", "A cast only turns sizes into `?`, or back.")


def _verify_element(op: Op) -> None:
    tensor = op.operand("dest" if op.name == "tensor.insert" else "source")
    expect_tensors(op, [tensor])
    _expect_values(op, "indices", tensor.type.rank, f"one for each dimension of {tensor.type}")
    expect_types(op, "an element", op.values("value") or op.results, [tensor.type.element])
    if op.name == "tensor.insert":
        expect_types(op, "a result", op.results, [tensor.type])


def _verify_slice(op: Op) -> None:
    tile, whole = tile_and_whole(op)
    expect_tensors(op, [tile, whole])
    _expect_one_element_type(op, [tile, whole])
    if op.name == "tensor.insert_slice":
        expect_types(op, "a result", op.results, [whole.type])
    if not op.results and (not op.parent_op or op.parent_op.name != "scf.forall.in_parallel"):
        raise invalid(op, "must be inside scf.forall.in_parallel")
    for group in BOX_GROUPS:
        if (given := len(op.mixed(group))) != whole.type.rank:
            raise invalid(op, f"has {given} {group}, but {whole.type} has {count(whole.type.rank, 'dimension')}")
    if any(isinstance(entry, int) and entry < 0 for entry in op.mixed("offsets") + op.mixed("sizes")):
        raise invalid(op, "cannot have a negative offset or size")
    sizes = static_shape(op.mixed("sizes"))
    if kept_dimensions(sizes, tile.type.shape) is None:
        message = f"has the sizes of {whole.type.with_shape(sizes)}, but the slice's type is {tile.type}"
        raise invalid(op, message, "The type may only leave out dimensions of size 1.")
    _verify_bounds(op, whole.type)


def _verify_bounds(op: Op, whole: Type) -> None:
    """As in MLIR, a static offset must lie inside the tensor even where the slice is empty."""
    box = zip(op.mixed("offsets"), op.mixed("sizes"), op.mixed("strides"), whole.shape)
    for axis, (offset, size, stride, extent) in enumerate(box):
        if isinstance(offset, Value) or extent is None:
            continue
        last = offset + (size - 1) * stride if isinstance(size, int) and size and isinstance(stride, int) else offset
        for position in (offset, last):
            if not 0 <= position < extent:
                raise invalid(op, f"reaches index {position} in dimension {axis}, outside {whole}")


def _verify_pad(op: Op) -> None:
    source = op.operand("source").type
    expect_tensors(op, op.values("source") + op.results)
    _expect_one_element_type(op, op.values("source") + op.results)
    if not len(op.mixed("low")) == len(op.mixed("high")) == source.rank:
        raise invalid(op, f"needs a low and a high padding for each dimension of {source}")
    parts = zip(static_shape(op.mixed("low")), source.shape, static_shape(op.mixed("high")))
    padded = tuple(_total(sizes, sum) for sizes in parts)
    _expect_shape(op, padded)
    if any(size is not None and written is None for size, written in zip(padded, op.result.type.shape)):
        raise invalid(op, f"gives {source.with_shape(padded)}, not {op.result.type}", "Write the sizes that are known.")
    expect_block(op, op.body, [INDEX] * source.rank, [source.element])


def _total(sizes: Sequence[int | None], combine: Callable[[list[int]], int]) -> int | None:
    known = [size for size in sizes if size is not None]
    return combine(known) if len(known) == len(sizes) else None


def is_reassociation(groups: object) -> bool:
    """Whether this is a list of lists of dimensions, such as `[[0, 1], [2]]`."""
    return type(groups) is tuple and all(
        type(group) is tuple and group and all(type(axis) is int for axis in group) for group in groups
    )


def _takes_in_order(groups: Sequence[Sequence[int]], shape: Shape) -> bool:
    if not groups:  # rank 0 has one element
        return set(shape) <= {1}
    return [axis for group in groups for axis in group] == list(range(len(shape)))


def _verify_regrouping(op: Op) -> None:
    tensors = [op.operand("source"), op.result]
    expect_tensors(op, tensors)
    _expect_one_element_type(op, tensors)
    flat, expanded = (tensor.type for tensor in (tensors if op.name == "tensor.expand_shape" else tensors[::-1]))
    groups = op.attributes["reassociation"]
    if not is_reassociation(groups) or len(groups) != flat.rank or not _takes_in_order(groups, expanded.shape):
        raise invalid(op, f"needs groups that take the dimensions of {expanded} in order, one group for each of {flat}")
    merged = tuple(_total([expanded.shape[axis] for axis in group], math.prod) for group in groups)
    if merged != flat.shape:
        raise invalid(op, f"relates {expanded} to {flat.with_shape(merged)}, not to {flat}")
    if op.name == "tensor.expand_shape":
        given: list[Mixed] = op.mixed("output_shape")
        if not shapes_agree(static_shape(given), expanded.shape):
            raise invalid(op, f"has an output_shape that is not that of {expanded}")


def _verify_reshape(op: Op) -> None:
    source, shape, result = op.operand("source").type, op.operand("shape").type, op.result.type
    _expect_one_element_type(op, op.values("source") + op.results)
    if shape.rank != 1 or not shape.element.is_integer or (result.is_ranked and shape.shape != (result.rank,)):
        raise invalid(op, f"needs a 1-D tensor with an integer for each dimension of {result}, not {shape}")
    counts = tuple(_total(type.shape, math.prod) if type.is_ranked else None for type in (source, result))
    if not shapes_agree(counts[:1], counts[1:]):
        raise invalid(op, f"cannot make {result} of {source}: the numbers of elements differ")


def _verify_concat(op: Op) -> None:
    axis, inputs, result = op.attributes["dim"], op.operands, op.result.type
    expect_tensors(op, inputs + op.results)
    _expect_one_element_type(op, inputs + op.results)
    if not inputs or not 0 <= axis < result.rank or any(tensor.type.rank != result.rank for tensor in inputs):
        raise invalid(op, f"needs inputs with the rank of {result}, and a dimension within it")
    length = _total([tensor.type.shape[axis] for tensor in inputs], sum)
    for tensor in inputs:
        _expect_shape(op, (*tensor.type.shape[:axis], length, *tensor.type.shape[axis + 1 :]))


def _verify_from_elements(op: Op) -> None:
    expect_tensors(op, op.results)
    type = op.result.type
    if _total(type.shape, math.prod) != len(op.operands):
        raise invalid(op, f"cannot make {type} of {count(len(op.operands), 'element')}")
    expect_types(op, "elements", op.operands, [type.element] * len(op.operands))


def _verify_materialize(op: Op) -> None:
    expect_tensors(op, op.operands)
    _expect_one_element_type(op, op.operands)
    expect_types(op, "a result", op.results, [op.operand("dest").type])
    _expect_shape(op, op.operand("source").type.shape)


_BOX, _BOX_GROUPS = "[#offsets] [#sizes] [#strides] attributes :", "offsets# sizes# strides#"
_YIELDS = ["tensor.yield"]
_GROUPS = {"reassociation": tuple}

for _kind in (
    OpKind("tensor.empty", "sizes*", Format("(%sizes*) attributes : results"), _verify_sizes),
    OpKind("tensor.splat", "value sizes*", Format("%value<[#sizes]> attributes : results"), _verify_sizes),
    OpKind(
        "tensor.generate", "sizes*", Format("%sizes* region attributes : results"), _verify_sizes, terminators=_YIELDS
    ),
    OpKind("tensor.from_elements", "elements*", Format("%elements* attributes : results"), _verify_from_elements),
    OpKind("tensor.yield", "values*", YIELD, results=0),
    OpKind(
        "tensor.dim",
        "source index",
        Format("attributes %source, %index : {}", _typed_by("source", lambda _: INDEX)),
        _verify_dim,
    ),
    OpKind(
        "tensor.rank", "source", Format("%source attributes : {}", _typed_by("source", lambda _: INDEX)), _verify_dim
    ),
    OpKind("tensor.cast", "source", Format("%source attributes : type:source to results"), _verify_cast),
    OpKind(
        "tensor.extract",
        "source indices*",
        Format("%source[#indices] attributes : {}", _typed_by("source", lambda type: type.element)),
        _verify_element,
    ),
    OpKind(
        "tensor.insert",
        "value dest indices*",
        Format("%value into %dest[#indices] attributes : {}", _typed_by("dest", lambda type: type)),
        _verify_element,
    ),
    OpKind(
        "tensor.extract_slice", f"source {_BOX_GROUPS}", Format(f"%source{_BOX} type:source to results"), _verify_slice
    ),
    OpKind(
        "tensor.insert_slice",
        f"source dest {_BOX_GROUPS}",
        Format(f"%source into %dest{_BOX} type:source into {{}}", _typed_by("dest", lambda type: type)),
        _verify_slice,
    ),
    OpKind(
        "tensor.parallel_insert_slice",
        f"source dest {_BOX_GROUPS}",
        Format(f"%source into %dest{_BOX} type:source into type:dest"),
        _verify_slice,
        results=0,
    ),
    OpKind(
        "tensor.pad",
        "source low# high#",
        Format("%source <nofold> low[#low] high[#high] region attributes : type:source to results"),
        _verify_pad,
        terminators=_YIELDS,
    ),
    OpKind(
        "tensor.collapse_shape",
        "source",
        Format("%source $reassociation attributes : type:source into results"),
        _verify_regrouping,
        _GROUPS,
    ),
    OpKind(
        "tensor.expand_shape",
        "source output_shape#",
        Format("%source $reassociation output_shape [#output_shape] attributes : type:source into results"),
        _verify_regrouping,
        _GROUPS,
    ),
    OpKind("tensor.reshape", "source shape", Format("%source(%shape) attributes : signature"), _verify_reshape),
    OpKind(
        "tensor.concat", "inputs*", Format("dim($dim) %inputs* attributes : signature"), _verify_concat, {"dim": int}
    ),
    OpKind(
        "bufferization.alloc_tensor",
        "sizes* copy? size_hint?",
        Format("(%sizes*) <copy(%copy)> <size_hint = %size_hint> attributes : results"),
        _verify_sizes,
    ),
    OpKind(
        "bufferization.materialize_in_destination",
        "source dest",
        Format("%source in %dest attributes : signature"),
        _verify_materialize,
    ),
):
    define(_kind)
