"""Padding an op's operands up to static sizes, and cutting its results back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis import integer_sets
from tilefuse_nb.analysis.bounds import at_most, static_bound
from tilefuse_nb.analysis.indices import describe, whole
from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, is_linear
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.scalar import PoisonOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.generics import expect_structured
from tilefuse_nb.passes.layout import added_steps
from tilefuse_nb.passes.layout.added_steps import Harm, Padding
from tilefuse_nb.passes.layout.pads import pad_to
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling.structured import Structured

POISON = f"#{PoisonOp.name}"
CopyBack = type[CopyOp] | type[MaterializeInDestinationOp] | None


class Padded(NamedTuple):
    op: Op
    pads: list[Op]
    copies: list[Op]


def on_tensors(op: Op, rewriter: Rewriter) -> Structured:
    if (op := expect_structured(op)).is_on_buffers:
        raise Failure(f"{op} works on memrefs, and only tensors can be padded or packed", hint="Bufferize afterwards.")
    return Structured(op, rewriter)


def padding_value(rewriter: Rewriter, tensor: Value, value: Padding) -> Value:
    return rewriter.constant(value, "padding") if value else rewriter.make(PoisonOp(), tensor.type.element, "padding")


def pad(
    rewriter: Rewriter,
    op: Op,
    multiples: Mapping[int, Index],
    values: Sequence[Padding],
    nofold: Sequence[int],
    copy_back: CopyBack,
) -> Padded:
    """`multiples` says which loops to pad, and to a multiple of what. `values` has one number for each operand."""
    target = on_tensors(op, rewriter)
    extents = _padded_domain(target, multiples)
    harms = _plan(target, extents, values, "leave {} out of padding_dimensions")
    kept = [position for position, flag in enumerate(nofold) if flag]
    shapes = {}
    for position, (operand, map) in enumerate(zip(op.operands, target.structure.maps)):
        sizes = _padded_shape(shape := target.shape(operand), map, extents, set(multiples))
        if sizes != shape or (position in kept and operand.type.is_tensor):
            shapes[position] = sizes
    return _pad_operands(target, shapes, values, harms, kept, copy_back)


def pad_loops(
    rewriter: Rewriter, op: Op, sizes: Sequence[Index], are_multiples: bool, values: Sequence[Padding]
) -> Padded:
    """Each loop grows to its size, or to a multiple of it; 0 leaves it alone. Every tensor operand gets a pad."""
    target = on_tensors(op, rewriter)
    extents = list(target.domain)
    if len(sizes) > len(extents) or any(isinstance(size, int) and size < 0 for size in sizes):
        raise Failure(f"{op} has {count(len(extents), 'loop')}: give at most one size for each, and none below 0")
    loops = {loop: size for loop, size in enumerate(sizes) if size != 0}
    for loop, size in loops.items():
        extents[loop] = _next_multiple(extents[loop], size) if are_multiples else _grown_to(target, loop, size)
    harms = _plan(target, extents, values, "give loop {} the size 0")
    shapes = {}
    for position, (operand, map) in enumerate(zip(op.operands, target.structure.maps)):
        if operand.type.rank:
            shapes[position] = _padded_shape(target.shape(operand), map, extents, set(loops))
            for axis, last in enumerate(map([extent - 1 for extent in extents])):
                if loops.keys() & dims_in(map.results[axis]) and _takes_static(
                    target, operand, shapes[position][axis], last + 1
                ):
                    shapes[position][axis] = last + 1
    return _pad_operands(target, shapes, values, harms, (), None)


def _takes_static(target: Structured, operand: Value, size: Index, read: Index) -> bool:
    """Under a sum of loops, MLIR takes a `?` to be no larger than what the padded loops reach."""
    if isinstance(size, int) or not isinstance(read, int) or at_most(size, read):
        return False
    cause = f"{operand} may be larger than the {read} elements that the padded loops reach"
    return not target.rewriter.avoids(cause, "its padded size stays a `?`")


def _next_multiple(size: Index, multiple: Index) -> Index:
    """As in MLIR, a ragged tile becomes static where the multiple is its full size."""
    is_tile = multiple in index.arguments_of(index.sole_atom(size), "min")
    return multiple if is_tile else index.ceildiv(size, multiple) * multiple


def _grown_to(target: Structured, loop: int, size: Index) -> Index:
    old, name = target.domain[loop], f"the loop `{target.loop_names[loop]}` of {target.op}"
    hint = "Tile it first, or write `pad_to_multiple_of`."
    if at_most(size + 1, old):
        raise Failure(f"{name} has {describe(old)} steps, so it cannot be padded to {describe(size)}", hint=hint)
    if not integer_sets.at_most(old, size):
        target.rewriter.refuse(f"{name} may have more than {describe(size)} steps, and would lose the others", hint)
    return size


def _plan(target: Structured, extents: Sequence[Index], values: Sequence[Padding], remedy: str) -> list[Harm]:
    grown = [loop for loop, (new, old) in enumerate(zip(extents, target.domain)) if not at_most(new, old)]
    _check_subscripts(target.structure.maps, grown)
    return _harms_to_mask(target, grown, values, remedy)


def _pad_operands(
    target: Structured,
    shapes: Mapping[int, Sequence[Index]],
    values: Sequence[Padding],
    harms: Sequence[Harm],
    nofold: Sequence[int],
    copy_back: CopyBack,
) -> Padded:
    op, rewriter, operands = target.op, target.rewriter, target.op.operands
    rewriter.before(op)
    pads: list[Op] = []
    for position, sizes in shapes.items():
        padding = padding_value(rewriter, operands[position], values[position])
        pads.append(pad_to(rewriter, operands[position], sizes, padding, position in nofold))
        operands[position] = pads[-1].result
    padded = target.with_operands(operands[: target.inputs], operands[target.inputs :])
    if harms:
        added_steps.mask(target, padded, harms)
    results = [_cut_back(target, result, output, copy_back) for result, output in zip(padded.results, op.outs)]
    rewriter.replace(op, results, rename=True)
    return Padded(padded, pads, [copy for result in results if copy_back and (copy := result.op)])


def _padded_domain(target: Structured, multiples: Mapping[int, Index]) -> list[Index]:
    op, domain = target.op, target.domain
    if not set(multiples) <= set(range(len(domain))) or any(isinstance(m, int) and m < 1 for m in multiples.values()):
        raise Failure(f"{op} has {count(len(domain), 'loop')}: pad only those, to multiples above 0")
    return [_padded_size(size, multiples[loop], op) if loop in multiples else size for loop, size in enumerate(domain)]


def _check_subscripts(maps: Sequence[AffineMap], grown: Sequence[int]) -> None:
    for subscript in (result for map in maps for result in map.results if set(dims_in(result)) & set(grown)):
        if not is_linear(subscript) or min(index.terms_of(subscript).values()) < 0:
            spelt = maps[0].spell(subscript)
            raise Failure(f"the subscript `{spelt}` does not grow with its loops, so it cannot be padded")


def _padded_shape(shape: Sequence[Index], map: AffineMap, extents: Sequence[Index], loops: set[int]) -> list[Index]:
    """Large enough for the last iteration of the padded loops. Under a sum of loops it may be so already."""
    sizes, lasts = list(shape), map([extent - 1 for extent in extents])
    for axis, (subscript, loop, last) in enumerate(zip(map.results, map.positions, lasts)):
        if loops.intersection(dims_in(subscript)):
            sizes[axis] = index.maximum(last + 1, shape[axis]) if loop is None else last + 1
    return sizes


def _cut_back(target: Structured, result: Value, output: Value, copy_back: CopyBack) -> Value:
    rewriter = target.rewriter
    unpadded = rewriter.cast(rewriter.extract(result, whole(target.shape(output))), output.type)
    if not copy_back:
        return unpadded
    is_copy = issubclass(copy_back, CopyOp)
    copy = (
        CopyOp(ins=[unpadded], outs=[output]) if is_copy else MaterializeInDestinationOp(source=unpadded, dest=output)
    )
    return rewriter.make(copy, output.type, f"{stem(result)}_copy")


def _padded_size(size: Index, multiple: Index, op: Op) -> Index:
    if (bound := static_bound(size)) is not None:
        size = bound
    elif multiple == 1:
        raise Failure(
            f"a loop of {op} has no static bound to pad up to", hint="Tile it first, or give `pad_to_multiple_of`."
        )
    return index.ceildiv(size, multiple) * multiple


def _harms_to_mask(target: Structured, grown: Sequence[int], values: Sequence[Padding], remedy: str) -> list[Harm]:
    """Where another padding would do, the user should choose that. Where none would, we mask the added steps."""
    added_steps.check_body(target, grown)
    harms = list(added_steps.harms_of(target, grown, values))
    if not harms:
        return []
    if others := added_steps.harmless_values(target, grown, values, harms[0]):
        listed = ", ".join(str(value or POISON) for value in others)
        hint = f"Write `padding_values = [{listed}]`, or {remedy.format(harms[0].loop)}."
        target.rewriter.refuse(harms[0].cause(target), hint)
        return []
    return harms if added_steps.will_mask(target, harms[0]) else []
