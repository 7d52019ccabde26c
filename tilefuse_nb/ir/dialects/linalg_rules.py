"""The rules that linalg's structured ops obey."""

from __future__ import annotations

from collections.abc import Iterator

from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, sole_dim
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.kinds import expect_block, expect_tensors, expect_types, invalid, types_of
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import EXACT_SHAPE_OPS, WITH_OWN_MAPS, Structure, structure_of

_AS_GENERIC = "Write it as a linalg.generic."
_CASTS = (Opaque("#linalg.type_fn<cast_signed>"), Opaque("#linalg.type_fn<cast_unsigned>"))
_BATCH_INPUTS = (("k", "bk", "mk", "bmk", "bkm"), ("k", "bk", "kn", "bnk", "bkn"))
_MATMUL_SUBSCRIPTS = {  # the loops, and the subscripts that MLIR allows each operand
    "linalg.matmul": ("mnk", (("k", "mk", "km"), ("k", "kn", "nk"), ("mn", "nm"))),
    "linalg.batch_matmul": ("bmnk", (*_BATCH_INPUTS, ("bmn",))),
    "linalg.batch_reduce_matmul": ("bmnk", (*_BATCH_INPUTS, ("mn",))),
}
_KNOWN_TO_FIT: set[object] = set()  # a model repeats a few shapes many times


def verify_structured(op: Op) -> None:
    operands, outs = op.operands, op.values("outs")
    if not outs:
        raise invalid(op, "needs at least one operand in `outs`")
    expect_tensors(op, outs + [value for value in op.values("ins") if value.type.is_tensor])
    expect_types(op, "results", op.results, types_of(outs))
    structure = structure_of(op)
    if op.regions:
        elements = [value.type.element for value in operands]
        expect_block(op, op.body, elements, elements[-len(outs) :])
    key = (op.name, structure.maps, len(structure.iterators), len(outs), *types_of(operands))
    if key not in _KNOWN_TO_FIT:
        _verify_maps(op, structure)
        _verify_by_name(op, structure)
        _verify_extents(op, structure)
        _verify_bounds(op, structure)
        if len(_KNOWN_TO_FIT) > 10_000:
            _KNOWN_TO_FIT.clear()
        _KNOWN_TO_FIT.add(key)
    if op.attributes and op.name != "linalg.generic":
        _verify_attributes(op)


def _verify_attributes(op: Op) -> None:
    if op.name in (*WITH_OWN_MAPS, "linalg.copy") and op.attributes.get("cast", _CASTS[0]) not in _CASTS:
        raise invalid(op, f"needs its `cast` to be {_CASTS[0]} or {_CASTS[1]}")
    if op.name == "linalg.elementwise" and not op.attributes["kind"].text.startswith("#linalg.elementwise_kind<"):
        raise invalid(op, "needs a `kind` such as #linalg.elementwise_kind<add>")
    if op.name == "linalg.reduce" and sorted(op.attributes["dimensions"]) != list(op.attributes["dimensions"]):
        raise invalid(op, "needs its `dimensions` in increasing order")


def _verify_maps(op: Op, structure: Structure) -> None:
    loops, maps = len(structure.iterators), structure.maps
    if len(maps) != len(op.operands):
        raise invalid(op, f"has {count(len(op.operands), 'operand')}, but {count(len(maps), 'indexing map')}")
    for map, operand in zip(maps, op.operands):
        if map.dims != loops or map.symbols:
            message = f"has {count(loops, 'loop')}, so the map of {operand} needs that many inputs and no symbols"
            raise invalid(op, message, f"Its map is {map}.")
        if len(map.results) != operand.type.rank:
            message = f"indexes {operand} with {count(len(map.results), 'subscript')}, but its type is {operand.type}"
            raise invalid(op, message, f"Its map is {map}.")
    for loop in set(range(loops)) - {position for map in maps for position in map.positions}:
        message = f"does not say how far the loop `{structure.loop_names[loop]}` runs"
        raise invalid(op, message, "Each loop must stand alone as a subscript of some operand.")


def _verify_by_name(op: Op, structure: Structure) -> None:
    """What the op's name promises, beyond its maps and its body."""
    if op.name not in ("linalg.generic", "linalg.reduce") and len(op.mixed("outs")) != 1:
        raise invalid(op, "takes one operand in `outs`")
    if op.name == "linalg.fill" and op.operands[0].type.is_tensor:
        raise invalid(op, f"needs a scalar to fill with, not {op.operands[0].type}", "Use linalg.broadcast.")
    if op.name == "linalg.elementwise" and len(structure.iterators) != op.operands[-1].type.rank:
        raise invalid(op, "needs one loop for each dimension of its output", _AS_GENERIC)
    if op.name == "linalg.reduce" and len(op.mixed("ins")) != len(op.mixed("outs")):
        raise invalid(op, "needs as many operands in `ins` as in `outs`")
    if op.name in EXACT_SHAPE_OPS:
        _verify_equal_sizes(op, structure)
    elif op.name == "linalg.contract":
        _verify_contraction(op, structure)
    elif op.name in _MATMUL_SUBSCRIPTS:
        _verify_matmul(op, structure)


def _verify_equal_sizes(op: Op, structure: Structure) -> None:
    """For these ops, a `?` does not match a number."""
    expect_tensors(op, op.operands)
    first: dict[int | None, tuple[int | None, Value]] = {}
    for map, operand in zip(structure.maps, op.operands):
        for loop, size in zip(map.positions, operand.type.shape):
            extent, other = first.setdefault(loop, (size, operand))
            if (extent is None) != (size is None):
                message = f"needs the same sizes in {other} ({other.type}) and {operand} ({operand.type})"
                raise invalid(op, message, "`tensor.cast` turns a size into `?`, or back.")


def _verify_contraction(op: Op, structure: Structure) -> None:
    lhs, rhs, out = (set(dims_in(*map.results)) for map in structure.maps)
    for loop in (lhs ^ rhs) - out:
        raise invalid(op, f"sums over `{structure.loop_names[loop]}`, which only one input has", _AS_GENERIC)
    if not (lhs & rhs) - out:
        raise invalid(op, "needs a loop that both inputs have and the output has not", _AS_GENERIC)


def _verify_matmul(op: Op, structure: Structure) -> None:
    loops, choices = _MATMUL_SUBSCRIPTS[op.name]
    if len(structure.iterators) != len(loops):
        raise invalid(op, f"has the loops {', '.join(loops)}, so its maps need {len(loops)} inputs")
    for map, operand, allowed in zip(structure.maps, op.operands, choices):
        if "".join(loops[loop] for loop in dims_in(*map.results)) not in allowed:
            subscripts = " or ".join(f"({', '.join(choice)})" for choice in allowed)
            message = f"has the loops ({', '.join(loops)}), and must index {operand} with {subscripts}"
            raise invalid(op, message, "Write it as a linalg.contract.")


def _subscripts(op: Op, structure: Structure) -> Iterator[tuple[Index, int | None, Value, int]]:
    """For each dimension of each operand: its subscript, its size, the operand and the dimension's number."""
    for map, operand in zip(structure.maps, op.operands):
        for axis, (subscript, size) in enumerate(zip(map.results, operand.type.shape)):
            yield subscript, size, operand, axis


def _verify_extents(op: Op, structure: Structure) -> None:
    extents: dict[int, tuple[int, str]] = {}
    for subscript, size, operand, axis in _subscripts(op, structure):
        if size is not None and (loop := sole_dim(subscript)) is not None:
            where = f"dimension {axis} of {operand} ({operand.type})"
            extent, first = extents.setdefault(loop, (size, where))
            if extent != size:
                message = f"runs its loop `{structure.loop_names[loop]}` over {first} and {where}"
                raise invalid(op, f"{message}, but {extent} is not {size}", "The sizes along one loop must be equal.")


def _verify_bounds(op: Op, structure: Structure) -> None:
    """As in MLIR, only where every loop is static, and only at the first and the last iteration."""
    extents: dict[int | None, int | None] = {}
    for subscript, size, _, _ in _subscripts(op, structure):
        extents.setdefault(sole_dim(subscript), size)
    last = [(extents[loop] or 0) - 1 for loop in range(len(structure.iterators))]
    if -1 in last:
        return
    for subscript, size, operand, axis in _subscripts(op, structure):
        if size is not None and sole_dim(subscript) is None:
            for corner in ([0] * len(last), last):
                (position,) = AffineMap(len(last), (subscript,))(corner)
                if not 0 <= index.constant_of(position) < size:
                    message = f"reaches index {position} in dimension {axis} of {operand}, outside {operand.type}"
                    raise invalid(op, message, f"The subscript is `{structure.maps[0].spell(subscript)}`.")


def verify_named_body(op: Op, written: Block) -> None:
    """The generic form spells out a named op's body, which must compute what the name says."""
    implied, numbers = structure_of(op).body, dict[object, int]()
    expect_types(op, "block arguments", written.arguments, types_of(implied.arguments))
    if _number_yielded(written, numbers) != _number_yielded(implied, numbers):
        raise invalid(op, "has a body that is not the one its name gives", _AS_GENERIC)


def _number_yielded(body: Block, numbers: dict[object, int]) -> list[int]:
    """Value numbering: two values get the same number if they are computed in the same way."""
    known = {argument: numbers.setdefault(place, len(numbers)) for place, argument in enumerate(body.arguments)}

    def number(value: Value) -> int:
        if (constant := constant_value(value)) is not None:
            return numbers.setdefault((constant, value.type), len(numbers))
        return known.get(value, -1)

    for op in body:
        operands = [number(operand) for operand in op.operands]
        if op.name.partition(".")[2].startswith(("add", "mul", "max", "min", "and", "or")):
            operands.sort()  # canonicalization may swap them
        for result in op.results:
            known[result] = numbers.setdefault((op.name, result.type, *operands), len(numbers))
    return [number(value) for value in body.yielded]
