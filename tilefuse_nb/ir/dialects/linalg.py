"""The linalg dialect: how each op comes by its maps and its body, and what else its name promises."""

from __future__ import annotations

import re
import struct
from functools import lru_cache
from typing import ClassVar

from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in
from tilefuse_nb.ir.attributes import Dense, IntArray, Opaque
from tilefuse_nb.ir.dialects import linalg_text
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp, compute_alike, named_body
from tilefuse_nb.ir.dialects.named_ops import ELEMENTWISE, NAMED_OPS, Row
from tilefuse_nb.ir.fields import Attr, Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import SameShape
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp, OnTensorsOrBuffers, Structure
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import I64, INDEX, shapes_agree, tensor_type
from tilefuse_nb.ir.verifier import expect_indices, expect_types, invalid, types_of, verify_form

_AS_GENERIC = "Write it as a linalg.generic."
_Maps = tuple[AffineMap, ...]


@lru_cache
def _identity(rank: int) -> AffineMap:
    return AffineMap.picking(rank, range(rank), "ijklmnopqrstuvwx"[:rank])


class _StructuredOp(LinalgOp):
    terminators = (LinalgYieldOp,)
    indexing_maps: Attr[_Maps | None] = Attr(None)

    def maps(self) -> _Maps:
        maps = self.indexing_maps
        if maps is None:
            if not (operands := self.operands):
                raise Error("needs operands")
            return self.implied_maps(_identity(operands[-1].type.rank))
        if not isinstance(maps, tuple) or not maps or not all(isinstance(map, AffineMap) for map in maps):
            raise Error("needs `indexing_maps` to be a list of affine maps, one for each operand")
        return self.given_maps(maps)

    def implied_maps(self, output: AffineMap) -> _Maps:
        """`output` takes each dimension of the output in turn."""
        return (output,) * len(self.operands)

    def given_maps(self, maps: _Maps) -> _Maps:
        raise Error("takes no `indexing_maps`", hint=_AS_GENERIC)


class GenericOp(_StructuredOp):
    name = "linalg.generic"
    format = linalg_text.GENERIC
    indexing_maps: Attr[_Maps]  # here they must be given
    iterator_types: Attr[tuple[str, ...]]
    doc: Attr[str] = Attr("")
    library_call: Attr[str] = Attr("")

    def normalize(self) -> None:
        if isinstance(kinds := self.attributes.get("iterator_types"), tuple):
            self.attributes["iterator_types"] = tuple(
                kind.inner if isinstance(kind, Opaque) else kind for kind in kinds
            )

    def given_maps(self, maps: _Maps) -> _Maps:
        return maps

    def iterators(self, output: AffineMap) -> tuple[str, ...]:
        if any(kind not in ("parallel", "reduction") for kind in self.iterator_types):
            raise Error('needs each of its iterator_types to be "parallel" or "reduction"')
        return self.iterator_types

    def verify_promises(self, structure: Structure) -> None:
        pass


class MapOp(_StructuredOp):
    name = "linalg.map"
    format = linalg_text.MAP
    needs_exact_shapes = True
    ins: Operands
    outs: Operands = Operands("")


def _without(dimensions: IntArray, every: AffineMap) -> AffineMap:
    if len(set(dimensions) & set(range(every.dims))) != len(dimensions):
        raise Error(f"needs distinct `dimensions` below {every.dims}")
    return every.with_results(dim(axis) for axis in range(every.dims) if axis not in dimensions)


class ReduceOp(_StructuredOp):
    name = "linalg.reduce"
    format = linalg_text.REDUCE
    needs_exact_shapes = True
    dimensions: Attr[IntArray]

    def implied_maps(self, output: AffineMap) -> _Maps:
        every = _identity(self.operands[0].type.rank)
        return (every,) * len(self.ins) + (_without(self.dimensions, every),) * len(self.outs)

    def verify_promises(self, structure: Structure) -> None:
        if len(self.ins) != len(self.outs):
            raise invalid(self, "needs as many operands in `ins` as in `outs`")

    def verify(self) -> None:
        super().verify()
        if sorted(self.dimensions) != list(self.dimensions):
            raise invalid(self, "needs its `dimensions` in increasing order")


class _WithoutBody(_StructuredOp):
    """Its name gives its body."""

    def function(self) -> str:
        return "move"

    def casts_unsigned(self) -> bool:
        return False

    def implied_body(self) -> Block:
        elements = tuple([operand.type.element for operand in self.operands])
        return named_body(self.function(), elements, self.casts_unsigned())

    def normalize(self) -> None:
        """The maps and the body that the generic form spells out are checked, and dropped."""
        self.attributes.pop("linalg.memoized_indexing_maps", None)
        if self.regions:
            written = self.regions.pop()
            verify_form(self)
            self.verify()
            expect_types(self, "block arguments", written.arguments, types_of(self.structure.body.arguments))
            if not compute_alike(written, self.structure.body):
                raise invalid(self, "has a body that is not the one its name gives", _AS_GENERIC)
            for inner in list(written):
                inner.erase()


class TransposeOp(_WithoutBody):
    name = "linalg.transpose"
    format = linalg_text.TRANSPOSE
    needs_exact_shapes = True
    permutation: Attr[IntArray]

    def implied_maps(self, output: AffineMap) -> _Maps:
        if sorted(self.permutation) != list(range(output.dims)):
            raise Error(f"needs a permutation of its {count(output.dims, 'dimension')}")
        return output.with_results(dim(self.permutation.index(axis)) for axis in range(output.dims)), output


class BroadcastOp(_WithoutBody):
    name = "linalg.broadcast"
    format = linalg_text.BROADCAST
    needs_exact_shapes = True
    dimensions: Attr[IntArray]

    def implied_maps(self, output: AffineMap) -> _Maps:
        return _without(self.dimensions, output), output


class ElementwiseOp(_WithoutBody):
    name = "linalg.elementwise"
    format = linalg_text.ELEMENTWISE
    kind: Attr[Opaque]

    def function(self) -> str:
        if self.kind.inner not in ELEMENTWISE:
            raise Error(f"has no kind `{self.kind.inner}`", hint=did_you_mean(self.kind.inner, ELEMENTWISE))
        return self.kind.inner

    def given_maps(self, maps: _Maps) -> _Maps:
        return maps

    def verify_promises(self, structure: Structure) -> None:
        super().verify_promises(structure)
        if len(structure.iterators) != self.outs[0].type.rank:
            raise invalid(self, "needs one loop for each dimension of its output", _AS_GENERIC)

    def verify(self) -> None:
        super().verify()
        if not self.kind.text.startswith("#linalg.elementwise_kind<"):
            raise invalid(self, "needs a `kind` such as #linalg.elementwise_kind<add>")


class NamedOp(_WithoutBody):
    """One of the rows in named_ops.py. Most carry a `cast` and ignore it."""

    format = linalg_text.NAMED
    definition: ClassVar[Row]
    cast: Attr[Opaque | None] = Attr(None)
    strides: Attr[Dense | None] = Attr(None)
    dilations: Attr[Dense | None] = Attr(None)

    def function(self) -> str:
        return self.definition.body

    def implied_maps(self, output: AffineMap) -> _Maps:
        if self.definition.subscripts:
            return _row_maps(self.definition, self.per_window("strides"), self.per_window("dilations"))
        return tuple(output if operand.type.rank else output.with_results(()) for operand in self.operands)

    def per_window(self, name: str) -> tuple[int, ...]:
        """The `strides` or the `dilations`."""
        windows = self.definition.subscripts.count("+")
        if name not in self.attributes or not windows or self.name in _WITHOUT_STRIDES:
            return (1,) * windows
        dense, type, values = self.attributes[name], tensor_type([windows], I64), None
        if isinstance(dense, Dense) and (dense.type.shape, dense.type.element) == (type.shape, I64):
            values = dense.elements()
        if isinstance(values, bytes):
            values = [value for (value,) in struct.iter_unpack("<q", values)]
        if not values or min(values) < 1:
            raise Error(f"needs positive `{name}`, as in `dense<1> : tensor<{windows}xi64>`")
        return tuple(map(int, values * (windows // len(values))))


_WITHOUT_STRIDES = ("linalg.conv_1d", "linalg.conv_2d", "linalg.conv_3d")


@lru_cache(maxsize=1024)
def _row_maps(row: Row, strides: tuple[int, ...], dilations: tuple[int, ...]) -> _Maps:
    loops, spacings = tuple(row.loops.split()), zip(strides, dilations)

    def subscript(text: str) -> Index:
        factors = next(spacings) if "+" in text else (1,)
        return sum(dim(loops.index(loop)) * factor for loop, factor in zip(text.split("+"), factors))

    return tuple(
        AffineMap(len(loops), tuple(map(subscript, operand.split())), 0, loops) for operand in row.subscripts.split(",")
    )


class FillOp(NamedOp):
    name = "linalg.fill"
    definition = NAMED_OPS[name]

    def implied_maps(self, output: AffineMap) -> _Maps:
        return output.with_results(()), output

    def verify_promises(self, structure: Structure) -> None:
        super().verify_promises(structure)
        if self.ins[0].type.is_shaped:
            raise invalid(self, f"needs a scalar to fill with, not {self.ins[0].type}", "Use linalg.broadcast.")


class _WithCast(NamedOp):
    def casts_unsigned(self) -> bool:
        return isinstance(self.cast, Opaque) and self.cast.inner == "cast_unsigned"

    def verify(self) -> None:
        super().verify()
        signed, unsigned = (Opaque(f"#linalg.type_fn<cast_{sign}>") for sign in ("signed", "unsigned"))
        if self.cast not in (None, signed, unsigned):
            raise invalid(self, f"needs its `cast` to be {signed} or {unsigned}")


class CopyOp(_WithCast):
    name = "linalg.copy"
    definition = NAMED_OPS[name]


class ContractionOp(_WithCast):
    """Its `indexing_maps` may transpose and broadcast its operands."""

    allowed_subscripts: ClassVar[tuple[str, ...]]  # for each operand, as MLIR has them

    def given_maps(self, maps: _Maps) -> _Maps:
        if not all(map.is_projected_permutation for map in maps):
            raise Error("may only transpose and broadcast its operands", hint=_AS_GENERIC)
        loops = tuple(self.definition.loops.split())  # m, n, k say more than d0, d1, d2
        if any(len(map.input_names) != len(loops) or map.input_names[:1] != ("d0",) for map in maps):
            return maps
        return tuple(AffineMap(map.dims, map.results, map.symbols, loops) for map in maps)

    def verify_promises(self, structure: Structure) -> None:
        super().verify_promises(structure)
        self.verify_subscripts(structure)

    def verify_subscripts(self, structure: Structure) -> None:
        loops = self.definition.loops.split()
        if len(structure.iterators) != len(loops):
            raise invalid(self, f"has the loops {', '.join(loops)}, so its maps need {len(loops)} inputs")
        for map, operand, allowed in zip(structure.maps, self.operands, self.allowed_subscripts):
            if "".join(loops[loop] for loop in dims_in(*map.results)) not in allowed.split():
                subscripts = " or ".join(f"({', '.join(choice)})" for choice in allowed.split())
                message = f"has the loops ({', '.join(loops)}), and must index {operand} with {subscripts}"
                raise invalid(self, message, "Write it as a linalg.contract.")


class ContractOp(ContractionOp):
    name = "linalg.contract"
    definition = NAMED_OPS[name]

    def implied_maps(self, output: AffineMap) -> _Maps:
        raise Error("needs `indexing_maps = […]`")

    def verify_subscripts(self, structure: Structure) -> None:
        lhs, rhs, out = (set(dims_in(*map.results)) for map in structure.maps)
        for loop in (lhs ^ rhs) - out:
            raise invalid(self, f"sums over `{structure.loop_names[loop]}`, which only one input has", _AS_GENERIC)
        if not (lhs & rhs) - out:
            raise invalid(self, "needs a loop that both inputs have and the output has not", _AS_GENERIC)


def _matmul(name: str, *allowed: str, **members: object) -> type[ContractionOp]:
    return ContractionOp.row(name, definition=NAMED_OPS[name], allowed_subscripts=allowed, **members)


_BATCHES = ("k bk mk bmk bkm", "k bk kn bnk bkn")
MatmulOp = _matmul("linalg.matmul", "k mk km", "k kn nk", "mn nm")
BatchMatmulOp = _matmul("linalg.batch_matmul", *_BATCHES, "bmn")
BatchReduceMatmulOp = _matmul("linalg.batch_reduce_matmul", *_BATCHES, "mn", casts_unsigned=NamedOp.casts_unsigned)
_SPECIAL = {kind.name: kind for kind in (FillOp, CopyOp, ContractOp, MatmulOp, BatchMatmulOp, BatchReduceMatmulOp)}
ROWS = [_SPECIAL.get(name) or NamedOp.row(name, definition=row) for name, row in NAMED_OPS.items()]

# The rows that some transform asks for.
_ROW = {kind.name.removeprefix("linalg."): kind for kind in ROWS}
LinalgAddOp, BatchMatvecOp, DepthwiseConv2DNhwcHwcOp = (
    _ROW["add"],
    _ROW["batch_matvec"],
    _ROW["depthwise_conv_2d_nhwc_hwc"],
)
FLOAT_ARITHMETIC = [_ROW[name] for name in ("exp", "add", "sub", "mul", "div")]
WINDOWED = [kind for kind in ROWS if "+" in kind.definition.subscripts]
DENSE_CONVOLUTIONS = tuple(_ROW[f"conv_2d_{layout}"] for layout in ("nhwc_hwcf", "nhwc_fhwc", "nchw_fchw"))
WITH_FILTERS_LAST = {_ROW[f"conv_2d_nhwc_fhwc{q}"]: _ROW[f"conv_2d_nhwc_hwcf{q}"] for q in ("", "_q")}
WITH_ONE_WINDOW = {
    _ROW[name]: _ROW[re.sub("(?<!dept)h(?=w)", "", name).replace("2d", "1d")]
    for name in _ROW
    if re.fullmatch(r"conv_2d(_nhwc_hwcf|_nchw_fchw)?|depthwise_conv_2d_nhwc_hwc|pooling_(nhwc|nchw)_\w+", name)
}


class SoftmaxOp(OnTensorsOrBuffers, SameShape):
    name = "linalg.softmax"
    format = Format("attributes dimension($dimension) ins(%ins : type:ins) outs(%outs : type:outs) {}", ARROW)
    overwrites_all = True
    ins: Operands = Operands("")
    outs: Operands = Operands("")
    dimension: Attr[int]

    @property
    def destinations(self) -> list[Value]:
        return self.outs

    def verify(self) -> None:
        self.expect_one_kind(self.operands)
        source, dest = types_of(self.operands)
        if not shapes_agree(source.shape, dest.shape) or source.element != dest.element or not source.element.is_float:
            raise invalid(self, f"needs two float tensors of one shape, not {source} and {dest}")
        if not 0 <= self.dimension < source.rank:
            raise invalid(self, f"has no dimension {self.dimension} in {source}")


def _read_index(cursor: Cursor, op: Op) -> None:
    op.attributes["dim"] = cursor.attribute_of(cursor.take("NUMBER", "the number of a loop"))
    op.attributes.update(cursor.dictionary())
    cursor.expect(":")
    cursor.expect("index")
    op.add_result(INDEX, "")


def _write_index(printer: Printer, op: IndexOp) -> str:
    return " ".join(filter(None, [str(op.dim), printer.other_attributes(op), ": index"]))


class IndexOp(Op):
    name = "linalg.index"
    format = Format("{}", Part(_read_index, _write_index, ("dim",)))
    dim: Attr[int]

    def may_trap(self) -> bool:
        return False

    def verify(self) -> None:
        expect_indices(self, self.results)
        if not isinstance(parent := self.parent_op, LinalgOp):
            raise invalid(self, "must stand directly in the body of a linalg op", "Move it there.")
        loops = len(parent.structure.iterators)
        if not 0 <= self.dim < loops:
            raise invalid(self, f"asks for loop {self.dim}, but {parent} has {count(loops, 'loop')}")
