"""Other LLVM versions' spellings. Each becomes its MLIR 22 form as it is read, so no other module sees one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import Number, Opaque
from tilefuse_nb.ir.dialects import linalg
from tilefuse_nb.ir.dialects.scf import carried
from tilefuse_nb.ir.dialects.tensor import is_reassociation, static_shape
from tilefuse_nb.ir.kinds import KINDS, RENAMED, define, invalid, types_of
from tilefuse_nb.ir.nodes import Mixed, Op, Value
from tilefuse_nb.ir.structured import structure_of
from tilefuse_nb.ir.text.formats import Format
from tilefuse_nb.ir.types import INDEX

_SUCCESSORS: dict[str, str] = {}

RENAMED.update(
    {
        "scf.foreach_thread.perform_concurrently": "scf.forall.in_parallel",
        "scf.foreach_thread.parallel_insert_slice": "tensor.parallel_insert_slice",
        "arith.maxf": "arith.maximumf",
        "arith.minf": "arith.minimumf",
        "math.abs": "math.absf",
        "tensor.pack": "linalg.pack",
        "tensor.unpack": "linalg.unpack",
        "transform.split_handles": "transform.split_handle",
        "transform.test_print_param": "transform.debug.emit_param_as_remark",
        "transform.test_print_remark_at_operand": "transform.debug.emit_remark_at",
    }
)


def also(name: str, upgrade: Callable[[Op], None]) -> None:
    """Run `upgrade` on every op of this name."""
    kind = KINDS[name]
    kind.normalize = then(upgrade, kind.normalize)


def then(first: Callable[[Op], None], second: Callable[[Op], None] | None) -> Callable[[Op], None]:
    def both(op: Op) -> None:
        first(op)
        if second:
            second(op)

    return both


def formerly(old: str, new: str, upgrade: Callable[[Op], None], format: Format | None = None) -> None:
    def rename(op: Op) -> None:
        upgrade(op)
        op.name = new
        if normalize := KINDS[new].normalize:
            normalize(op)

    define(replace(KINDS[new], name=old, format=format or KINDS[new].format, normalize=rename, is_old=True))
    _SUCCESSORS[old] = new


def successor_of(name: str) -> str:
    """What an op that was written with this name is called once it has been read."""
    return _SUCCESSORS.get(name) or RENAMED.get(name, name)


def answers_to(op: Op, name: str) -> bool:
    """Whether a script's name means this op. Several old ops have one successor, and mean only their part of it."""
    if name.startswith("linalg.elemwise_"):
        return op.name == successor_of(name) and len(op.mixed("ins")) == (1 if name.endswith("unary") else 2)
    if name.endswith(("_transpose_a", "_transpose_b")) and op.name == successor_of(name):
        operand = "ab".index(name[-1])
        *_, row, column = structure_of(op).maps[operand].positions
        return (row, column)[operand] == len(structure_of(op).iterators) - 1
    return successor_of(name) in (op.name, op.title)


def thread_mapping(op: Op) -> None:
    dimensions = op.attributes.pop("thread_dim_mapping", None)
    if dimensions:
        if not isinstance(dimensions, tuple) or any(type(axis) is not int or not 0 <= axis <= 2 for axis in dimensions):
            raise invalid(op, "needs thread dimensions from 0 to 2")
        op.attributes["mapping"] = tuple(Opaque(f"#gpu.thread<{'xyz'[axis]}>") for axis in dimensions)


def _foreach_thread(op: Op) -> None:
    """In LLVM 15 there were no shared_outs: each insert wrote to a tensor from outside, and made a result."""
    thread_mapping(op)
    if op.results and not op.mixed("inits") and op.body.terminator.regions:
        for insert in op.body.terminator.body:
            if insert.name != "tensor.parallel_insert_slice":
                continue  # the verifier will refuse it
            outside = insert.operand("dest")
            op.set("inits", [*op.mixed("inits"), outside])
            op.body.add_argument(outside.type, "shared")
            insert.set("dest", carried(op)[-1:])


def _init_tensor(op: Op) -> None:
    """Its list held the static sizes too."""
    if [result.type.shape for result in op.results] != [static_shape(op.mixed("sizes"))]:
        raise invalid(op, "needs a size in `[…]` for each dimension of its type: the number, or a value for a `?`")
    op.set("sizes", op.values("sizes"))


def _elemwise(op: Op) -> None:
    function = op.attributes.pop("fun", None)
    kind = function.inner if isinstance(function, Opaque) else "exp" if op.name.endswith("unary") else "add"
    op.attributes["kind"] = Opaque(f"#linalg.elementwise_kind<{kind}>")
    types = types_of(op.operands)
    if len({type.element for type in types}) != 1:
        hint = "Write it as a linalg.generic."
        raise invalid(op, "needs operands of one element type, as its successor linalg.elementwise does", hint)
    rank = types[-1].rank
    if any(type.rank != rank for type in types):  # it repeated its scalars
        op.attributes["indexing_maps"] = tuple(AffineMap.picking(rank, range(rank * bool(type.rank))) for type in types)
    op.attributes.pop("cast", None)


def _transposing(matmul: str, operand: int) -> Callable[[Op], None]:
    def upgrade(op: Op) -> None:
        op.name = matmul
        op.attributes.pop("indexing_maps", None)
        maps = list(structure_of(op).maps)
        *batch, row, column = maps[operand].results
        maps[operand] = maps[operand].with_results([*batch, column, row])
        op.attributes["indexing_maps"] = tuple(maps)

    return upgrade


def _map_without_output_argument(op: Op) -> None:
    if op.regions and len(op.body.arguments) == len(op.mixed("ins")) and op.mixed("outs"):
        op.body.add_argument(op.operands[-1].type.element, "out")


def _infer_output_shape(op: Op) -> None:
    """With at most one `?` in a group, the source's size settles it."""
    if op.mixed("output_shape") or len(op.results) != 1:
        return
    shape = op.result.type.shape
    sizes: list[Mixed] = [size or 0 for size in shape]

    def insert(new: Op, name: str) -> Value:
        new.location = op.location
        return op.block.insert(new, before=op).add_result(INDEX, name)

    groups = op.attributes.get("reassociation", ())
    if not is_reassociation(groups) or any(not 0 <= position < len(shape) for group in groups for position in group):
        return  # the verifier will say what is wrong
    for axis, group in enumerate(groups):
        unknown = [position for position in group if shape[position] is None]
        if len(unknown) > 1:
            raise invalid(op, "needs an `output_shape`, since one of its groups has more than one `?`")
        for position in unknown:
            which = insert(Op("arith.constant", {}, {"value": Number.of(axis, INDEX)}), f"c{axis}")
            whole = insert(Op("tensor.dim", {"source": op.mixed("source"), "index": [which]}), "dim")
            quotient = AffineMap(1, (dim(0) // math.prod(shape[other] or 1 for other in group),))
            sizes[position] = insert(Op("affine.apply", {"inputs": [whole]}, {"map": quotient}), "size")
    op.set("output_shape", sizes)


formerly("scf.foreach_thread", "scf.forall", _foreach_thread)
formerly("linalg.init_tensor", "tensor.empty", _init_tensor, Format("[#sizes] attributes : results"))
for _name in ("unary", "binary"):
    formerly(f"linalg.elemwise_{_name}", "linalg.elementwise", _elemwise, linalg.NAMED)
for _name in ("linalg.matmul", "linalg.batch_matmul"):
    for _operand, _letter in enumerate("ab"):
        formerly(f"{_name}_transpose_{_letter}", _name, _transposing(_name, _operand))
also("linalg.map", _map_without_output_argument)
also("tensor.expand_shape", _infer_output_shape)
KINDS["tensor.expand_shape"].older_formats.append(
    Format("%source $reassociation attributes : type:source into results")
)
