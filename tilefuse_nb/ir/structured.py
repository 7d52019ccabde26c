"""Every structured op as maps and a body, so that tiling, running and drawing are each written once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in
from tilefuse_nb.ir.attributes import Number, Opaque
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.kinds import KINDS, invalid
from tilefuse_nb.ir.named_ops import ELEMENTWISE, NAMED_OPS
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import I1, INDEX, Type

STRUCTURED_OPS = frozenset(NAMED_OPS) | {
    f"linalg.{name}" for name in ("generic", "elementwise", "map", "reduce", "transpose", "broadcast")
}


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
        if op.name == "linalg.generic":
            iterators = op.attributes["iterator_types"]
            if any(kind not in ("parallel", "reduction") for kind in iterators):
                raise Error('needs each of its iterator_types to be "parallel" or "reduction"')
        else:
            written = dims_in(*maps[-1].results)
            iterators = tuple("parallel" if loop in written else "reduction" for loop in range(maps[-1].dims))
        if op.regions:
            return Structure(maps, iterators, op.body)
        cast = op.attributes.get("cast")
        unsigned = isinstance(cast, Opaque) and cast.inner == "cast_unsigned"
        return Structure(
            maps, iterators, _named_body(_function(op), tuple([v.type.element for v in op.operands]), unsigned)
        )
    except Error as error:
        raise invalid(op, error.message, error.hint) from None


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
        maps = op.attributes["indexing_maps"]
        if not isinstance(maps, tuple) or not maps or not all(isinstance(map, AffineMap) for map in maps):
            raise Error("needs `indexing_maps` to be a list of affine maps, one for each operand")
        if op.name != "linalg.generic":
            if not op.name.endswith(("matmul", "contract", "elementwise")) or "quantized" in op.name:
                raise Error("takes no `indexing_maps`", hint="Write it as a linalg.generic.")
            if not all(map.is_projected_permutation for map in maps) and op.name != "linalg.elementwise":
                raise Error("may only transpose and broadcast its operands", hint="Write it as a linalg.generic.")
        if row and row.loops and not any(map.names and map.names[0] != "d0" for map in maps):
            return tuple(
                AffineMap(
                    map.dims,
                    map.results,
                    map.symbols,
                    tuple(row.loops.split()) if map.dims == len(row.loops.split()) else (),
                )
                for map in maps
            )
        return maps
    if op.name == "linalg.contract":
        raise Error("needs `indexing_maps = […]`")
    if row and row.subscripts:
        windows = row.subscripts.count("+")
        return _row_maps(op.name, _per_window(op, "strides", windows), _per_window(op, "dilations", windows))

    rank = op.operands[0 if op.name == "linalg.reduce" else -1].type.rank
    every, inputs = _identity(rank), len(op.mixed("ins"))
    if op.name == "linalg.fill":
        return every.with_results(()), every
    if op.name == "linalg.transpose":
        order = op.attributes.get("permutation", ())
        if not isinstance(order, tuple) or set(order) != set(range(rank)) or len(order) != rank:
            raise Error(f"needs a permutation of its {count(rank, 'dimension')}")
        return every.with_results(dim(order.index(axis)) for axis in range(rank)), every
    if op.name in ("linalg.reduce", "linalg.broadcast"):
        dropped = op.attributes.get("dimensions", ())
        if not isinstance(dropped, tuple) or len(set(dropped) & set(range(rank))) != len(dropped):
            raise Error(f"needs distinct `dimensions` below {rank}")
        kept = every.with_results(dim(axis) for axis in range(rank) if axis not in dropped)
        return (every,) * inputs + (kept,) * inputs if op.name == "linalg.reduce" else (kept, every)
    return (every,) * len(op.operands)


@lru_cache
def _identity(rank: int) -> AffineMap:
    return AffineMap.picking(rank, range(rank), "ijklmnopqrstuvwx"[:rank])


def _per_window(op: Op, name: str, windows: int) -> tuple[int, ...]:
    if name not in op.attributes or not windows:
        return (1,) * windows
    dense = op.attributes[name]
    values = dense.elements() if str(getattr(dense, "type", "")) == f"tensor<{windows}xi64>" else None
    if not isinstance(values, list) or min(values) < 1:
        raise Error(f"needs positive `{name}`, as in `dense<1> : tensor<{windows}xi64>`")
    return tuple(values * (windows // len(values)))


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
    "max_unsigned": ("", "arith.maxui"),
    "min_unsigned": ("", "arith.minui"),
    "negf": ("arith.negf", ""),
    "abs": ("math.absf", ""),
}


class _Body:
    def __init__(self, types: Sequence[Type], unsigned: bool) -> None:
        names = [*(["in"] if len(types) == 2 else ["lhs", "rhs", "lhs_zero", "rhs_zero"][: len(types) - 1]), "out"]
        self.block = Block(zip(types, names))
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
        if not name:
            raise Error(f"cannot apply `{function}` to {self.type}")
        return self.emit(name, *operands)

    def cast(self, value: Value) -> Value:
        source, target, sign = value.type, self.type, "u" if self.unsigned else "s"
        if source == target:
            return value
        if INDEX in (source, target):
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
    body = _Body(types, unsigned or function.endswith("_unsigned"))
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
        raise Error(f"cannot change the element type from {types[0]} to {types[1]}")
    elif function == "select":
        result = body.emit("arith.select", *ins)
    elif function == "square":
        result = body.apply("mul", ins[0], ins[0])
    elif function == "reciprocal":
        one = body.block.insert(Op("arith.constant", {}, {"value": Number.of(1, out.type)}, [out.type])).result
        result = body.apply("div", one, ins[0])
    else:
        result = body.apply(function, *ins)
    body.block.insert(Op("linalg.yield", {"values": [result]}))
    return body.block
