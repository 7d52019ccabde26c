"""Tidying that changes no value: dead code, common subexpressions, loop invariants, and canonical forms."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.indices import expression, ranges_of
from tilefuse_nb.ir.attributes import spell
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.linalg import FillOp, IndexOp
from tilefuse_nb.ir.dialects.scalar import AddIOp, MulIOp, SubIOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.shaped import DimLike
from tilefuse_nb.ir.dialects.tensor import CastOp, DimOp, EmptyOp, ExtractSliceOp, InsertSliceLike, InsertSliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.interfaces import LoopLike, MemoryEffects, constant_value, destination_of, is_pure, is_removable
from tilefuse_nb.ir.nodes import Block, Op, Value, values_in
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import static_shape
from tilefuse_nb.passes.bufferization import folding
from tilefuse_nb.passes.fusion.slice_propagation import look_through
from tilefuse_nb.passes.layout import pack_folding, pads
from tilefuse_nb.passes.loops.counted import inline_if_single
from tilefuse_nb.passes.rewriter import Failure, Pattern, Rewriter, is_whole
from tilefuse_nb.passes.tiling.nests import move_before
from tilefuse_nb.passes.vectorization.folding import fold_vector_op


def remove_dead_code(rewriter: Rewriter, scope: Op) -> None:
    for op in reversed(list(scope.walk())[1:]):
        if op.parent and op.results and not any(result.users for result in op.results) and is_removable(op):
            rewriter.erase(op)


def _fingerprint(op: Op, inner: dict[Value, int]) -> Hashable:
    """Equal for ops that compute the same. Values from within the op's regions count by their order."""
    regions = []
    for region in op.regions:
        inner.update({argument: len(inner) + n for n, argument in enumerate(region.arguments)})
        regions.append(tuple(_fingerprint(nested, inner) for nested in region))
    groups = tuple(
        (name, *(("inner", inner[o]) if o in inner else o for o in group)) for name, group in op.groups.items() if group
    )
    inner.update({result: len(inner) + n for n, result in enumerate(op.results)})
    attributes = frozenset(
        (name, value if name in ("map", "indexing_maps") else spell(value)) for name, value in op.attributes.items()
    )
    return op.name, frozenset(groups), attributes, tuple(result.type for result in op.results), tuple(regions)


def eliminate_common_subexpressions(rewriter: Rewriter, scope: Op) -> None:
    def visit(block: Block, seen: ChainMap[Hashable, Op]) -> None:
        for op in list(block):
            for region in op.regions if not isinstance(op, MaskOp) else ():  # its op means something else inside it
                visit(region, ChainMap() if op.is_isolated else seen.new_child())
            if op.results and is_pure(op) and not (isinstance(op, MemoryEffects) and any(op.effects())):
                owner = op.parent if isinstance(op, IndexOp) else None  # an op within an op has its own loops
                earlier = seen.setdefault((_fingerprint(op, {}), owner), op)
                if earlier is not op:
                    rewriter.replace(op, earlier.results)

    for region in scope.regions:
        visit(region, ChainMap())


def move_loop_invariant_code(loop: Op) -> None:
    """An op that may trap moves only out of a loop that is sure to run."""
    if not isinstance(loop, LoopLike):
        raise Failure(f"{loop} is not a loop")
    runs = all(isinstance(range.trips, int) and range.trips > 0 for range in ranges_of(loop))
    for op in list(loop.body):
        is_speculatable = isinstance(op, DimLike | FillOp) or not (op.regions or op.may_trap())
        if is_pure(op) and (runs or is_speculatable) and all(value.is_visible_at(loop) for value in op.needs()):
            move_before([op], loop)


def apply_patterns(rewriter: Rewriter, scope: Op, patterns: list[Pattern]) -> None:
    """Each pattern removes an op, an operand or a `?`, or moves a cast on towards the end, so this stops."""
    changed = True
    while changed:
        changed = False
        for op in list(scope.walk_inside_out())[:-1]:
            for pattern in patterns:
                if op.parent and not isinstance(op, FuncOp | ModuleOp) and pattern(rewriter, op):
                    changed = True
        remove_dead_code(rewriter, scope)


def fold_index(rewriter: Rewriter, op: Op) -> bool:
    """An index op whose value is a constant, or one of its operands."""
    if not isinstance(op, AffineIndexOp | DimLike | AddIOp | SubIOp | MulIOp) or len(op.results) != 1:
        return False
    value = simplify(expression(op.result))
    same = [operand for operand in op.operands if operand.type == op.result.type and expression(operand) == value]
    if not isinstance(value, int) and not same:
        return False
    if rewriter.known.get(value) is op.result:
        del rewriter.known[value]
    rewriter.before(op)
    rewriter.replace(op, same[:1] or [rewriter.value(value)])
    return True


def resolve_size(rewriter: Rewriter, op: Op) -> bool:
    """The size of an op's result, from that op's operands."""
    if isinstance(op, DimLike) and op.source.op:
        rewriter.resolve_sizes(op.source)
    return not op.parent


def make_static(rewriter: Rewriter, op: Op) -> bool:
    """Constant sizes become part of the type. A cast gives the users the type that they had."""
    if not isinstance(op, ExtractSliceOp | EmptyOp | InsertSliceLike):
        return False
    known = {v: int(c) for v in values_in(op.sizes) if (c := constant_value(v)) is not None and c > 0}
    if not known:
        return False
    if isinstance(op, EmptyOp):
        dynamic = iter(op.sizes)
        shape = [known.get(next(dynamic)) if size is None else size for size in op.result.type.shape]
        op.sizes = [size for size in op.sizes if size not in known]
    else:
        kept = op.kept_dimensions
        op.sizes = [known.get(size, size) if isinstance(size, Value) else size for size in op.sizes]
        shape = [static_shape(op.sizes)[axis] for axis in kept]
    if isinstance(op, InsertSliceLike):
        rewriter.before(op if op.results else op.parent_op or op)
        op.source = rewriter.cast(op.source, op.source.type.with_shape(shape))
    else:
        rewriter.retype(op.result, op.result.type.with_shape(shape))
    return True


def _before_widening(value: Value) -> Value:
    """The source of a cast that only forgets sizes."""
    cast = value.made_by(CastOp)
    source = cast.source if cast else value
    forgets = (
        source.type.is_ranked
        and value.type.is_ranked
        and all(size in (None, known) for size, known in zip(value.type.shape, source.type.shape))
    )
    return source if forgets else value


def fold_casts(rewriter: Rewriter, op: Op) -> bool:
    """An op that can take the better known type does so."""
    if isinstance(op, CastOp):
        source = _before_widening(op.source)
        if source.type == op.result.type:
            rewriter.replace(op, [source])
        return not op.parent
    takes_any_shape = isinstance(op, LinalgOp) and not op.needs_exact_shapes
    sources = {operand: source for operand in op.operands if (source := _before_widening(operand)) is not operand}
    if not sources or not (takes_any_shape or isinstance(op, DimOp)):
        return False
    op.replace_operands(sources)
    for result in op.results:
        if output := destination_of(result):
            rewriter.retype(result, output.type)
    return True


def fold_whole_slice(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, ExtractSliceOp | InsertSliceOp) and is_whole(op):
        rewriter.replace(op, [op.source])
    return not op.parent


def fold_trivial_loop(rewriter: Rewriter, op: Op) -> bool:
    return isinstance(op, ForOp) and inline_if_single(rewriter, op)


def fold_slice_of_slice(rewriter: Rewriter, op: Op) -> bool:
    return isinstance(op, ExtractSliceOp) and bool(op.source.made_by(ExtractSliceOp) and look_through(rewriter, op))


def fold_slice_of_empty(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, ExtractSliceOp) and op.source.made_by(EmptyOp):
        rewriter.before(op)
        rewriter.replace(op, [rewriter.make(EmptyOp(sizes=values_in(op.sizes)), op.result.type, "empty")], rename=True)
    return not op.parent


CANONICALIZATION: list[Pattern] = [fold_index, make_static, fold_casts, fold_whole_slice, fold_trivial_loop]
CANONICALIZATION += [pads.fold_pad_of_nothing, pads.make_pad_static, *pack_folding.CANONICALIZATION]
CANONICALIZATION += [fold_vector_op, *folding.CANONICALIZATION]
