"""Every structured op as maps and a body, so that tiling, running and drawing are each written once."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in
from tilefuse_nb.ir.attributes import Dense, Number, Opaque
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.kinds import KINDS, invalid
from tilefuse_nb.ir.named_ops import ELEMENTWISE, NAMED_OPS, Row
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import I1, INDEX, Type

# Their operands must agree on which sizes are static.
EXACT_SHAPE_OPS = ("linalg.map", "linalg.reduce", "linalg.transpose", "linalg.broadcast")
STRUCTURED_OPS = frozenset(NAMED_OPS) | {
    f"linalg.{name}" for name in ("generic", "elementwise", "map", "reduce", "transpose", "broadcast")
}
WITH_OWN_MAPS = tuple(f"linalg.{name}" for name in ("matmul", "batch_matmul", "batch_reduce_matmul", "contract"))
# Any other op carries a `cast` and ignores it. In MLIR 22 that includes batch_reduce_matmul.
_WITH_CAST = ("linalg.matmul", "linalg.batch_matmul", "linalg.contract", "linalg.copy")
_WITHOUT_STRIDES = ("linalg.conv_1d", "linalg.conv_2d", "linalg.conv_3d")


class Structure(NamedTuple):
    """For each point of the loops, run `body` on the elements that `maps` pick, and store what it yields."""

    maps: tuple[AffineMap, ...]  # for the `ins`, then the `outs`
    iterators: tuple[str, ...]  # "parallel" or "reduction"
    body: Block  # shared between named ops: copy it before changing it

    @property
    def loop_names(self) -> tuple[str, ...]:
        return self.maps[0].input_names

    @property
    def output_maps(self) -> tuple[AffineMap, ...]:
        return self.maps[len(self.maps) - len(self.body.yielded) :]

    @property
    def accumulators(self) -> list[Value]:
        """The body's arguments for the `outs`."""
        return self.body.arguments[len(self.maps) - len(self.body.yielded) :]


def structure_of(op: Op) -> Structure:
    try:
        maps = _maps(op)
        return Structure(maps, _iterators(op, maps[-1]), op.body if op.regions else _body(op))
    except Error as error:
        raise invalid(op, error.message, error.hint) from None


def _iterators(op: Op, output: AffineMap) -> tuple[str, ...]:
    if op.name != "linalg.generic":
        return _iterators_writing(output)
    iterators: tuple[str, ...] = op.attributes["iterator_types"]
    if any(kind not in ("parallel", "reduction") for kind in iterators):
        raise Error('needs each of its iterator_types to be "parallel" or "reduction"')
    return iterators


@lru_cache(maxsize=1024)
def _iterators_writing(output: AffineMap) -> tuple[str, ...]:
    written = dims_in(*output.results)
    return tuple("parallel" if loop in written else "reduction" for loop in range(output.dims))


def _body(op: Op) -> Block:
    cast = op.attributes.get("cast")
    unsigned = op.name in _WITH_CAST and isinstance(cast, Opaque) and cast.inner == "cast_unsigned"
    return _named_body(_function(op), tuple([operand.type.element for operand in op.operands]), unsigned)


def _function(op: Op) -> str:
    if op.name != "linalg.elementwise":
        return NAMED_OPS[op.name].body if op.name in NAMED_OPS else "move"
    kind = str(getattr(op.attributes.get("kind"), "inner", ""))
    if kind not in ELEMENTWISE:
        raise Error(f"has no kind `{kind}`", hint=did_you_mean(kind, ELEMENTWISE))
    return kind


def _maps(op: Op) -> tuple[AffineMap, ...]:
    row = NAMED_OPS.get(op.name)
    if "indexing_maps" in op.attributes:
        return _given_maps(op, row)
    if op.name == "linalg.contract":
        raise Error("needs `indexing_maps = […]`")
    if row and row.subscripts:
        windows = row.subscripts.count("+")
        return _row_maps(op.name, _per_window(op, "strides", windows), _per_window(op, "dilations", windows))
    operands = op.operands
    if not operands:
        raise Error("needs operands")
    every = _identity(operands[0 if op.name == "linalg.reduce" else -1].type.rank)
    if op.name == "linalg.fill":
        return every.with_results(()), every
    if op.name == "linalg.transpose":
        return _transposed(op, every), every
    if op.name == "linalg.broadcast":
        return _without_dimensions(op, every), every
    if op.name == "linalg.reduce":
        inputs = len(op.mixed("ins"))
        return (every,) * inputs + (_without_dimensions(op, every),) * (len(operands) - inputs)
    if row:  # the named elementwise ops repeat an operand of rank 0
        return tuple(every if operand.type.rank else every.with_results(()) for operand in operands)
    return (every,) * len(operands)


def _given_maps(op: Op, row: Row | None) -> tuple[AffineMap, ...]:
    maps = op.attributes["indexing_maps"]
    if not isinstance(maps, tuple) or not maps or not all(isinstance(map, AffineMap) for map in maps):
        raise Error("needs `indexing_maps` to be a list of affine maps, one for each operand")
    if op.name in ("linalg.generic", "linalg.elementwise"):
        return maps
    if op.name not in WITH_OWN_MAPS:
        raise Error("takes no `indexing_maps`", hint="Write it as a linalg.generic.")
    if not all(map.is_projected_permutation for map in maps):
        raise Error("may only transpose and broadcast its operands", hint="Write it as a linalg.generic.")
    loops = tuple(row.loops.split()) if row else ()
    if any(len(map.input_names) != len(loops) or map.input_names[:1] != ("d0",) for map in maps):
        return maps
    return tuple(AffineMap(map.dims, map.results, map.symbols, loops) for map in maps)  # m, n, k say more than d0, d1


def _transposed(op: Op, every: AffineMap) -> AffineMap:
    order = op.attributes.get("permutation", ())
    if sorted(order) != list(range(every.dims)):
        raise Error(f"needs a permutation of its {count(every.dims, 'dimension')}")
    return every.with_results(dim(order.index(axis)) for axis in range(every.dims))


def _without_dimensions(op: Op, every: AffineMap) -> AffineMap:
    dropped = op.attributes.get("dimensions", ())
    if len(set(dropped) & set(range(every.dims))) != len(dropped):
        raise Error(f"needs distinct `dimensions` below {every.dims}")
    return every.with_results(dim(axis) for axis in range(every.dims) if axis not in dropped)


@lru_cache
def _identity(rank: int) -> AffineMap:
    return AffineMap.picking(rank, range(rank), "ijklmnopqrstuvwx"[:rank])


def _per_window(op: Op, name: str, windows: int) -> tuple[int, ...]:
    if name not in op.attributes or not windows or op.name in _WITHOUT_STRIDES:
        return (1,) * windows
    dense, type, values = op.attributes[name], Type(f"tensor<{windows}xi64>"), None
    if isinstance(dense, Dense) and dense.type.text in (type.text, f"vector<{windows}xi64>"):
        values = Dense(dense.text, type).elements()
    if isinstance(values, bytes):
        values = [value for (value,) in struct.iter_unpack("<q", values)]
    if not values or min(values) < 1:
        raise Error(f"needs positive `{name}`, as in `dense<1> : tensor<{windows}xi64>`")
    return tuple(map(int, values * (windows // len(values))))


@lru_cache(maxsize=1024)
def _row_maps(name: str, strides: tuple[int, ...], dilations: tuple[int, ...]) -> tuple[AffineMap, ...]:
    row, spacings = NAMED_OPS[name], zip(strides, dilations)
    loops = tuple(row.loops.split())

    def subscript(text: str) -> Index:
        factors = next(spacings) if "+" in text else (1,)
        return sum(dim(loops.index(loop)) * factor for loop, factor in zip(text.split("+"), factors))

    return tuple(
        AffineMap(len(loops), tuple(map(subscript, operand.split())), 0, loops) for operand in row.subscripts.split(",")
    )


# A scalar function as an op on floats, on integers, and on i1 where that differs.
_SCALAR_OPS: dict[str, Sequence[str]] = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", ""),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", ""),
    "div_unsigned": ("", "arith.divui", ""),
    "max_signed": ("arith.maximumf", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi"),
    "max_unsigned": ("", "arith.maxui", ""),
    "min_unsigned": ("", "arith.minui", ""),
    "negf": ("arith.negf", ""),
    "abs": ("math.absf", ""),
    "reciprocal": ("arith.divf", ""),
    "square": ("arith.mulf", ""),
}


class ScalarBody:
    def __init__(self, types: Sequence[Type], unsigned: bool) -> None:
        inputs = ["in"] if len(types) == 2 else ["lhs", "rhs", "lhs_zero", "rhs_zero"][: len(types) - 1]
        self.block = Block(zip(types, [*inputs, "out"]))
        self.type, self.unsigned = types[-1], unsigned

    def emit(self, name: str, *operands: Value) -> Value:
        result = self.block.insert(Op(name, {"operands": operands}, {}, [self.type])).result
        result.name = name.partition(".")[2]
        verify = KINDS[name].verify
        assert verify and result.op
        try:
            verify(result.op)
        except Error:
            raise Error(f"cannot compute {self.type} from {' and '.join(str(v.type) for v in operands)}") from None
        return result

    def apply(self, function: str, *operands: Value) -> Value:
        choices = _SCALAR_OPS.get(function, (f"math.{function}", ""))
        name = choices[0] if self.type.is_float else choices[-1] if self.type == I1 else choices[1]
        if self.type.is_complex:
            name = f"complex.{function}"
        if name not in KINDS or self.type == INDEX:
            raise Error(f"cannot apply `{function}` to {self.type}")
        return self.emit(name, *operands)

    def cast(self, value: Value) -> Value:
        source, target, sign = value.type, self.type, "u" if self.unsigned else "s"
        if source == target:
            return value
        if target == INDEX:
            raise Error(f"cannot convert {source} to index", hint="Write it as a linalg.generic.")
        if source == INDEX:
            name = "index_cast"
        elif source.is_float != target.is_float:
            name = f"fpto{sign}i" if source.is_float else f"{sign}itofp"
        elif source.is_float:
            name = "extf" if source.bits < target.bits else "truncf"
        else:
            name = f"ext{sign}i" if source.bits < target.bits else "trunci"
        return self.emit(f"arith.{name}", value)


@lru_cache(maxsize=1024)
def _named_body(function: str, types: tuple[Type, ...], unsigned: bool) -> Block:
    inputs = {"copy": 1, "move": 1, "quantized": 4}.get(function) or ELEMENTWISE.get(function, 2)
    if len(types) != inputs + 1:
        raise Error(f"takes {count(inputs, 'input')} and one output, but has {count(len(types), 'operand')}")
    body = ScalarBody(types, unsigned or function.endswith("_unsigned"))
    *ins, out = body.block.arguments
    if function == "multiply_add":
        result = body.apply("add", out, body.apply("mul", *map(body.cast, ins)))
    elif function == "quantized":
        lhs, rhs = (body.apply("sub", body.cast(ins[n]), body.cast(ins[n + 2])) for n in (0, 1))
        result = body.apply("add", out, body.apply("mul", lhs, rhs))
    elif function.startswith("pool "):
        result = body.apply(function.removeprefix("pool "), out, body.cast(ins[0]))
    elif function == "copy" or (function == "move" and types[0] == types[1]):
        result = body.cast(ins[0])
    elif function == "move":
        hint = "Convert first, with linalg.copy for a tensor or an op of arith for a scalar."
        raise Error(f"cannot change the element type from {types[0]} to {types[1]}", hint=hint)
    elif function == "select":
        result = body.emit("arith.select", *ins)
    elif function == "square":
        result = body.apply("square", ins[0], ins[0])
    elif function == "reciprocal":
        one = body.block.insert(Op("arith.constant", {}, {"value": Number.of(1, out.type)}, [out.type])).result
        result = body.apply("reciprocal", one, ins[0])
    else:
        result = body.apply(function, *ins)
    body.block.insert(Op("linalg.yield", {"values": [result]}))
    return body.block
