"""Other LLVM versions' spellings. Each becomes its MLIR 22 form as it is read, so no other module sees one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import Number, Opaque
from tilefuse_nb.ir.context import Spelling, meant_by
from tilefuse_nb.ir.dialects import OPS, linalg_text
from tilefuse_nb.ir.dialects.affine import AffineApplyOp
from tilefuse_nb.ir.dialects.bufferization import ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.linalg import BatchMatmulOp, ContractionOp, ElementwiseOp, MapOp, MatmulOp
from tilefuse_nb.ir.dialects.memref import AllocaOp, AllocOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.shaped import is_reassociation
from tilefuse_nb.ir.dialects.tensor import DimOp, EmptyOp, ExpandShapeOp
from tilefuse_nb.ir.dialects.vector import ExtractStridedSliceOp, InsertStridedSliceOp, VectorBroadcastOp
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value, values_in
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, typed_by, unwritten
from tilefuse_nb.ir.types import INDEX, static_shape, tensor_type
from tilefuse_nb.ir.verifier import invalid, types_of

Upgrade = Callable[[Any], None]


def spelling(
    meant: type[Op], *upgrades: Upgrade, name: str = "", format: Format | None = None, older: Format | None = None
) -> type[Op]:
    """An op that is read with `format`, or else with `older`, and becomes `meant` once the upgrades have run."""

    def normalize(op: Op) -> None:
        for upgrade in upgrades:
            upgrade(op)
        op.become(meant).normalize()

    members = {"format": format or meant.format} | ({"older_formats": (older,)} if older else {})
    bases = () if issubclass(meant, Spelling) else (Spelling,)
    return meant.row(name or meant.name, *bases, meant=meant, normalize=normalize, **members)


def successor_of(name: str) -> str:
    """What a program's op that was written with this name is called once it has been read."""
    return meant_by(SPELLINGS[name]).name if name in SPELLINGS else name


def answers_to(op: Op, name: str) -> bool:
    """Whether a script's name means this op. Several old ops have one successor, and mean only their part of it."""
    if isinstance(op, LinalgOp) and op.name == successor_of(name):
        if name.startswith("linalg.elemwise_"):
            return len(op.ins) == (1 if name.endswith("unary") else 2)
        if name.endswith(("_transpose_a", "_transpose_b")):
            operand = "ab".index(name[-1])
            *_, row, column = op.structure.maps[operand].positions
            return (row, column)[operand] == len(op.structure.iterators) - 1
    return successor_of(name) in (op.name, op.title)


def thread_mapping(op: Op) -> None:
    dimensions = op.attributes.pop("thread_dim_mapping", None)
    if dimensions:
        if not isinstance(dimensions, tuple) or any(type(axis) is not int or not 0 <= axis <= 2 for axis in dimensions):
            raise invalid(op, "needs thread dimensions from 0 to 2")
        op.attributes["mapping"] = tuple(Opaque(f"#gpu.thread<{'xyz'[int(str(axis))]}>") for axis in dimensions)


def _foreach_thread(op: ForallOp) -> None:
    """In LLVM 15 there were no shared_outs: each insert wrote to a tensor from outside, and made a result."""
    thread_mapping(op)
    if op.results and not op.inits and op.body.terminator.regions:
        for insert in op.inserts():
            op.inits = [*op.inits, insert.dest]
            insert.dest = op.body.add_argument(insert.dest.type, "shared")


def _init_tensor(op: EmptyOp) -> None:
    """Its list held the static sizes too."""
    if [result.type.shape for result in op.results] != [static_shape(op.sizes)]:
        raise invalid(op, "needs a size in `[…]` for each dimension of its type: the number, or a value for a `?`")
    op.sizes = values_in(op.sizes)


def _elemwise(op: ElementwiseOp) -> None:
    function = op.attributes.pop("fun", None)
    kind = function.inner if isinstance(function, Opaque) else "exp" if op.name.endswith("unary") else "add"
    op.kind = Opaque(f"#linalg.elementwise_kind<{kind}>")
    types = types_of(op.operands)
    if len({type.element for type in types}) != 1:
        hint = "Write it as a linalg.generic."
        raise invalid(op, "needs operands of one element type, as its successor linalg.elementwise does", hint)
    rank = types[-1].rank
    if any(type.rank != rank for type in types):  # it repeated its scalars
        op.indexing_maps = tuple(AffineMap.picking(rank, range(rank * bool(type.rank))) for type in types)
    op.attributes.pop("cast", None)


def _transposing(operand: int) -> Upgrade:
    def upgrade(op: ContractionOp) -> None:
        op.indexing_maps = None
        maps = list(op.structure.maps)
        *batch, row, column = maps[operand].results
        maps[operand] = maps[operand].with_results([*batch, column, row])
        op.indexing_maps = tuple(maps)

    return upgrade


def _map_without_output_argument(op: MapOp) -> None:
    if op.regions and len(op.body.arguments) == len(op.ins) and op.outs:
        op.body.add_argument(op.operands[-1].type.element, "out")


def _infer_output_shape(op: ExpandShapeOp) -> None:
    """With at most one `?` in a group, the source's size settles it."""
    if op.output_shape or len(op.results) != 1 or "reassociation" not in op.attributes:
        return
    shape = op.result.type.shape
    sizes: list[OpFoldResult] = [size or 0 for size in shape]

    def insert(new: Op, name: str) -> Value:
        new.location = op.location
        return op.block.insert(new, before=op).add_result(INDEX, name)

    groups = op.reassociation
    if not is_reassociation(groups) or any(not 0 <= position < len(shape) for group in groups for position in group):
        return  # the verifier will say what is wrong
    for axis, group in enumerate(groups):
        unknown = [position for position in group if shape[position] is None]
        if len(unknown) > 1:
            raise invalid(op, "needs an `output_shape`, since one of its groups has more than one `?`")
        for position in unknown:
            which = insert(ConstantOp(value=Number.of(axis, INDEX)), f"c{axis}")
            whole = insert(DimOp(source=op.source, index=which), "dim")
            quotient = AffineMap(1, (dim(0) // math.prod(shape[other] or 1 for other in group),))
            sizes[position] = insert(AffineApplyOp(inputs=[whole], map=quotient), "size")
    op.output_shape = sizes


def _llvm_flags(op: Op) -> None:
    if isinstance(flags := op.attributes.pop("fastmathFlags", None), Opaque):
        op.attributes["fastmath"] = Opaque(f"#arith.fastmath<{flags.inner.replace(' ', '')}>")


_INTRINSICS = {
    **{name: f"arith.{name}f" for name in ("maxnum", "minnum", "maximum", "minimum")},
    **{name: f"math.{name}" for name in ("exp", "exp2", "log", "log2", "log10", "sqrt", "sin", "cos", "tanh", "fma")},
    **{name: f"math.{name}" for name in ("floor", "ceil", "round", "roundeven", "trunc", "copysign")},
    **{"fabs": "math.absf", "pow": "math.powf", "fmuladd": "math.fma"},
    **{"smax": "arith.maxsi", "smin": "arith.minsi", "umax": "arith.maxui", "umin": "arith.minui"},
}
_RENAMED = {
    "scf.foreach_thread.perform_concurrently": "scf.forall.in_parallel",
    "scf.foreach_thread.parallel_insert_slice": "tensor.parallel_insert_slice",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "math.abs": "math.absf",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
}


def _read_alignment(cursor: Cursor, op: Op) -> None:
    op.attributes["alignment"] = cursor.attribute_of(cursor.take("NUMBER", "a number of bytes"))


_UPGRADED = (
    spelling(ForallOp, _foreach_thread, name="scf.foreach_thread"),
    spelling(EmptyOp, _init_tensor, name="linalg.init_tensor", format=Format("[#sizes] attributes : results")),
    *(
        spelling(ElementwiseOp, _elemwise, name=f"linalg.elemwise_{arity}", format=linalg_text.NAMED)
        for arity in ("unary", "binary")
    ),
    *(
        spelling(matmul, _transposing(operand), name=f"{matmul.name}_transpose_{letter}")
        for matmul in (MatmulOp, BatchMatmulOp)
        for operand, letter in enumerate("ab")
    ),
    spelling(VectorBroadcastOp, name="vector.splat", format=Format("%source attributes : results")),
    spelling(ToBufferOp, name="bufferization.to_memref", older=Format("%source <read_only> attributes : results")),
    spelling(
        ToTensorOp,
        older=Format(
            "%source <restrict> <writable> attributes : {}",
            typed_by("source", lambda type: tensor_type(type.shape, type.element)),
        ),
    ),
    *(
        spelling(OPS[twin], _llvm_flags, name=f"llvm.intr.{name}", format=Format("(%inputs*) attributes : signature"))
        for name, twin in _INTRINSICS.items()
    ),
    *(
        spelling(alloc, older=Format("(%sizes*) alignment = {} attributes : results", unwritten(_read_alignment)))
        for alloc in (AllocOp, AllocaOp)
    ),
    spelling(
        ExtractStridedSliceOp,
        older=Format(
            "%source offsets = $offsets, sizes = $sizes, strides = $strides attributes : type:source to results"
        ),
    ),
    spelling(
        InsertStridedSliceOp,
        older=Format(
            "%source, %dest offsets = $offsets, strides = $strides attributes : type:source into {}",
            typed_by("dest", lambda type: type),
        ),
    ),
    spelling(MapOp, _map_without_output_argument),
    spelling(
        ExpandShapeOp, _infer_output_shape, older=Format("%source $reassociation attributes : type:source into results")
    ),
)
SPELLINGS = {old: OPS[new] for old, new in _RENAMED.items()} | {kind.name: kind for kind in _UPGRADED}
