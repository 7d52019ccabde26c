"""Tidying that changes no value: dead code, common subexpressions, loop invariants, and canonical forms."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable

from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.failures import can_fail
from tilefuse_nb.analysis.indices import expression, ranges_of
from tilefuse_nb.ir.attributes import spell
from tilefuse_nb.ir.dialects.affine import AFFINE_OPS
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.dialects.scf import LOOPS
from tilefuse_nb.ir.dialects.tensor import INSERTS, slice_dimensions, static_shape
from tilefuse_nb.ir.kinds import KINDS, is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import EXACT_SHAPE_OPS, STRUCTURED_OPS
from tilefuse_nb.passes.fusion.slices import look_through
from tilefuse_nb.passes.loops import inline_if_single
from tilefuse_nb.passes.rewriter import Failure, Rewriter, is_whole
from tilefuse_nb.passes.tiling.nests import move_before

Pattern = Callable[[Rewriter, Op], bool]


def remove_dead_code(rewriter: Rewriter, scope: Op) -> None:
    for op in reversed(list(scope.walk())[1:]):
        if op.parent and op.results and not any(result.users for result in op.results) and is_pure(op):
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


def share_common_ops(rewriter: Rewriter, scope: Op) -> None:
    def visit(block: Block, seen: ChainMap[Hashable, Op]) -> None:
        for op in list(block):
            for region in op.regions:
                visit(region, ChainMap() if KINDS[op.name].is_isolated else seen.new_child())
            if op.results and is_pure(op) and op.name != "bufferization.alloc_tensor":
                owner = op.parent if op.name == "linalg.index" else None  # an op within an op has its own loops
                earlier = seen.setdefault((_fingerprint(op, {}), owner), op)
                if earlier is not op:
                    rewriter.replace(op, earlier.results)

    for region in scope.regions:
        visit(region, ChainMap())


def hoist_invariants(loop: Op) -> None:
    """An op that can fail moves only out of a loop that is sure to run."""
    if loop.name not in LOOPS:
        raise Failure(f"{loop} is not a loop")
    runs = all(isinstance(range.trips, int) and range.trips > 0 for range in ranges_of(loop))
    for op in list(loop.body):
        cannot_fail = op.name in ("tensor.dim", "linalg.fill") or not (op.regions or can_fail(op))
        if is_pure(op) and (runs or cannot_fail) and all(value.is_visible_at(loop) for value in op.needs()):
            move_before([op], loop)


def apply_patterns(rewriter: Rewriter, scope: Op, patterns: list[Pattern]) -> None:
    """Each pattern removes an op, an operand or a `?`, or moves a cast on towards the end, so this stops."""
    changed = True
    while changed:
        changed = False
        for op in list(scope.walk_inside_out())[:-1]:
            for pattern in patterns:
                if op.parent and op.name not in ("func.func", "builtin.module") and pattern(rewriter, op):
                    changed = True
        remove_dead_code(rewriter, scope)


def fold_index(rewriter: Rewriter, op: Op) -> bool:
    """An index op whose value is a constant, or one of its operands."""
    if op.name not in (*AFFINE_OPS, "tensor.dim", "arith.addi", "arith.subi", "arith.muli") or len(op.results) != 1:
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


def make_static(rewriter: Rewriter, op: Op) -> bool:
    """Constant sizes become part of the type. A cast gives the users the type that they had."""
    if op.name not in ("tensor.extract_slice", "tensor.empty", *INSERTS):
        return False
    known = {v: int(c) for v in op.values("sizes") if (c := constant_value(v)) is not None and c > 0}
    if not known:
        return False
    if op.name == "tensor.empty":
        dynamic = iter(op.values("sizes"))
        shape = [known.get(next(dynamic)) if size is None else size for size in op.result.type.shape]
        op.set("sizes", [size for size in op.values("sizes") if size not in known])
    else:
        kept = slice_dimensions(op)
        op.set("sizes", [known.get(size, size) if isinstance(size, Value) else size for size in op.mixed("sizes")])
        shape = [static_shape(op.mixed("sizes"))[axis] for axis in kept]
    if op.name in INSERTS:
        rewriter.before(op if op.results else op.parent_op or op)
        op.set("source", [rewriter.cast(op.operand("source"), op.operand("source").type.with_shape(shape))])
    else:
        _retype(rewriter, op.result, shape)
    return True


def _retype(rewriter: Rewriter, value: Value, shape: list[int | None]) -> None:
    assert value.op
    old, value.type, users = value.type, value.type.with_shape(shape), set(value.users)
    rewriter.after(value.op)
    value.replace_with(rewriter.cast(value, old), users.__contains__)


def _before_widening(value: Value) -> Value:
    """The source of a cast that only forgets sizes."""
    cast = value.made_by("tensor.cast")
    source = cast.operand("source") if cast else value
    forgets = (
        source.type.is_ranked
        and value.type.is_ranked
        and all(size in (None, known) for size, known in zip(value.type.shape, source.type.shape))
    )
    return source if forgets else value


def fold_casts(rewriter: Rewriter, op: Op) -> bool:
    """An op that can take the better known type does so."""
    if op.name == "tensor.cast":
        source = _before_widening(op.operand("source"))
        if source.type == op.result.type:
            rewriter.replace(op, [source])
        return not op.parent
    takes_any_shape = op.name in STRUCTURED_OPS and op.name not in EXACT_SHAPE_OPS
    sources = {operand: source for operand in op.operands if (source := _before_widening(operand)) is not operand}
    if not sources or not (takes_any_shape or op.name == "tensor.dim"):
        return False
    op.replace_operands(sources)
    for result, output in zip(op.results, op.values("outs")):
        _retype(rewriter, result, list(output.type.shape))
    return True


def fold_whole_slice(rewriter: Rewriter, op: Op) -> bool:
    if op.name in ("tensor.extract_slice", "tensor.insert_slice") and is_whole(op):
        rewriter.replace(op, op.values("source"))
    return not op.parent


def fold_trivial_loop(rewriter: Rewriter, op: Op) -> bool:
    return op.name == "scf.for" and inline_if_single(rewriter, op)


def fold_slice_of_slice(rewriter: Rewriter, op: Op) -> bool:
    return op.name == "tensor.extract_slice" and bool(
        op.operand("source").made_by("tensor.extract_slice") and look_through(rewriter, op)
    )


def fold_slice_of_empty(rewriter: Rewriter, op: Op) -> bool:
    if op.name == "tensor.extract_slice" and op.operand("source").made_by("tensor.empty"):
        rewriter.before(op)
        rewriter.replace(
            op, [rewriter.make("tensor.empty", {"sizes": op.values("sizes")}, op.result.type, "empty")], rename=True
        )
    return not op.parent


_CANONICAL: list[Pattern] = [fold_index, make_static, fold_casts, fold_whole_slice, fold_trivial_loop]
PATTERNS: dict[str, list[Pattern]] = {
    "canonicalization": _CANONICAL,
    "linalg.tiling_canonicalization": _CANONICAL,
    "scf.for_loop_canonicalization": [fold_index],
    "tensor.merge_consecutive_insert_extract_slice": [fold_slice_of_slice],
    "tensor.fold_tensor_subset_ops": [fold_slice_of_slice],
    "tensor.fold_tensor_empty": [fold_slice_of_empty],
}
