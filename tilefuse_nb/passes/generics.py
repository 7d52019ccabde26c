"""Rewrites within one structured op: spelling it out, renumbering its loops, and keeping `linalg.index` true."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, Dim, dim, dims_in
from tilefuse_nb.ir.dialects.linalg import GenericOp, IndexOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import USER_OP, Op, Value
from tilefuse_nb.ir.structured import LinalgOp, Structure
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.rewriter import Failure, Rewriter

_GIVEN_BY_THE_NAME = ("cast", "strides", "dilations", "kind", "permutation", "dimensions")


def expect_structured(op: Op) -> LinalgOp:
    if not isinstance(op, LinalgOp):
        raise Failure(f"{op} is not a structured op", hint="This step works on linalg.generic and linalg's named ops.")
    return op


def set_structure(op: LinalgOp, old: Structure, maps: Sequence[AffineMap], iterators: Sequence[str]) -> None:
    """Make the op a linalg.generic with these maps and the body that it had."""
    if not op.regions:
        op.add_region(old.body.clone({}))
    if not isinstance(op, GenericOp):
        op = op.become(GenericOp)
        op.attributes = {name: value for name, value in op.attributes.items() if name not in _GIVEN_BY_THE_NAME}
    op.attributes.pop(USER_OP, None)
    op.indexing_maps, op.iterator_types = tuple(maps), tuple(iterators)


def generalize(op: Op) -> None:
    op = expect_structured(op)
    structure = op.structure
    set_structure(op, structure, structure.maps, structure.iterators)


def redefine(rewriter: Rewriter, value: Value, meaning: Index) -> None:
    """Give the value's users `meaning` instead, which may be computed from the value itself."""
    users = set(value.users)
    if users and meaning != index.variable(value):
        outside = rewriter.point
        rewriter.after(value)
        value.replace_with(rewriter.value(meaning, "position"), users.__contains__)
        rewriter.before(outside)


def rewrite_indices(rewriter: Rewriter, op: LinalgOp, old_loops: Sequence[Index]) -> None:
    """`old_loops[n]` says what loop n was, in terms of the op's loops now."""
    outside = rewriter.point
    for old in [inner for inner in op.find(IndexOp) if inner.enclosing(LinalgOp) is op]:
        meaning = old_loops[old.dim]
        if meaning != dim(old.dim):
            rewriter.before(old)
            new = {n: rewriter.make(IndexOp(dim=n), INDEX, "local") for n in dims_in(meaning)}
            meaning = index.substitute(meaning, {Dim(n): index.variable(value) for n, value in new.items()})
            rewriter.replace(old, [rewriter.value(meaning)], rename=bool(new))
    rewriter.before(outside)


def reorders_updates(accumulating: Sequence[int], order: Sequence[int]) -> bool:
    """Whether loops that begin in this order visit one element's updates in another order than before."""
    visited = [loop for loop in order if loop in accumulating]
    return visited != list(accumulating[: len(visited)])


def names_of(structure: Structure, loops: Sequence[int]) -> tuple[str, ...]:
    """Loops keep their own names when they are renumbered, but not d0, d1 and so on."""
    return () if structure.loop_names[:1] == ("d0",) else tuple(structure.loop_names[loop] for loop in loops)


def interchange(rewriter: Rewriter, op: Op, order: Sequence[int]) -> None:
    """Loop `order[n]` becomes loop n."""
    op = expect_structured(op)
    structure = op.structure
    rewriter.before(op)
    old_loops = [dim(order.index(loop)) for loop in range(len(order))]
    names = names_of(structure, order)
    maps = [AffineMap(len(order), tuple(map(old_loops)), 0, names) for map in structure.maps]
    set_structure(op, structure, maps, [structure.iterators[loop] for loop in order])
    rewrite_indices(rewriter, op, old_loops)
