"""Which lanes of a vector are on, and how an op's lanes follow from those of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import expression, size_of
from tilefuse_nb.analysis.registers import base_dims
from tilefuse_nb.desugaring.vector_builder import clamped, lengths, prefix_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects import vector
from tilefuse_nb.ir.dialects.scalar import ScalarOp, SelectOp
from tilefuse_nb.ir.dialects.vector_memory import (
    MaskedLoadOp,
    MaskedStoreOp,
    ScatterOp,
    TransferOp,
    VectorAccess,
    VectorWrite,
)
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import Block, Op, Value

Dims = Sequence[int | None]  # for each dimension of a vector, the loop that runs along it, if one does


class Maps(NamedTuple):
    """A vector op as loops over its lanes, as a linalg op has them over elements."""

    shape: Sequence[int]
    operands: Sequence[tuple[Value, Dims]]
    result: Dims


def maps_of(op: Op) -> Maps | None:
    if len(op.results) != 1 and not isinstance(op, ScalarOp):
        return None
    shape = lengths(op.results[0])
    every = range(len(shape))
    if isinstance(op, ScalarOp | vector.VectorFmaOp):
        return Maps(shape, [(value, range(value.type.rank)) for value in op.operands], every)
    if isinstance(op, vector.VectorContractOp):
        dims = [map.positions for map in op.indexing_maps]
        return Maps([size or 0 for size in op.mask_shape], list(zip(op.operands, dims)), dims[-1])
    if isinstance(op, vector.OuterProductOp):
        return Maps(shape, list(zip(op.operands, (every[:1], every[1:], every))), every)
    if isinstance(op, vector.VectorBroadcastOp):
        pairs = zip(every[len(shape) - op.source.type.rank :], lengths(op.source))
        return Maps(shape, [(op.source, [n if shape[n] == size else None for n, size in pairs])], every)
    if isinstance(op, vector.ShapeCastOp):
        long = [n for n in every if shape[n] > 1]
        if [shape[n] for n in long] != [size for size in lengths(op.source) if size > 1]:
            return None
        return Maps(shape, [(op.source, [long.pop(0) if size > 1 else None for size in lengths(op.source)])], every)
    return _on_source(op)


def _on_source(op: Op) -> Maps | None:
    """The ops whose loops are their first operand's dimensions."""
    if not op.operands:
        return None
    source, *others = op.operands
    every, kept = range(source.type.rank), list[int]()
    if isinstance(op, vector.MultiReductionOp):
        kept = [n for n in every if n not in op.reduction_dims]
    elif isinstance(op, vector.VectorTransposeOp):
        kept = list(op.permutation)
    elif isinstance(op, vector.VectorExtractOp):
        kept = list(every[len(op.position) :])
    elif not isinstance(op, vector.ReductionOp):
        return None
    return Maps(lengths(source), [(source, every), *((each, kept[: each.type.rank]) for each in others)], kept)


# Masks


def masks_of(op: Op) -> list[Value]:
    own = op.mask if isinstance(op, TransferOp | MaskedLoadOp | MaskedStoreOp) else None
    around = outer.mask if isinstance(outer := op.parent_op, vector.MaskOp) else None
    return [mask for mask in (around, own) if mask]


def _prefix(mask: Value) -> list[Index] | None:
    """If the lanes that are on are a box that starts at lane 0: its sizes. Lowering cuts a mask into rows."""
    op = mask.made_by(vector.VectorTransposeOp, vector.VectorExtractOp)
    if op and (maps := maps_of(op)) and (whole := _prefix(op.operands[0])) and mask.type.rank:
        sizes = [whole[n or 0] for n in maps.result]
        for at, size in zip(op.position if isinstance(op, vector.VectorExtractOp) else (), whole):
            sizes[0] = index.minimum(sizes[0], clamped(size - expression(at), 1) * lengths(mask)[0])
        return sizes
    if not (prefix := prefix_of(mask)):
        return None
    meanings: dict[Atom, Index] = {at: expression(at) for at in index.variables(*prefix) if isinstance(at, Value)}
    return [index.substitute(size, meanings) for size in prefix]


def has_odd_mask(op: Op) -> bool:
    """Whether only a run could say which of its lanes are on. All then count as on."""
    return not all(map(_prefix, masks_of(op)))


def is_masking(op: Op) -> bool:
    """Whether it is the select that lowering leaves in place of a `vector.mask`."""
    return isinstance(op, SelectOp) and bool(_prefix(op.inputs[0]))


def masked_sizes(op: Op, shape: Sequence[int]) -> list[Index]:
    sizes = list[Index](shape)
    for prefix in filter(None, map(_prefix, masks_of(op))):
        if len(prefix) == len(shape):
            sizes = [on if size == full else index.minimum(size, on) for size, on, full in zip(sizes, prefix, shape)]
    return sizes


# Transfers


class Lanes(NamedTuple):
    """Those along one dimension of a transfer's base. Each count is of the first so many."""

    length: int
    unmasked: Index
    inside: Index  # the base
    is_checked: bool  # so a lane past the end is off, and no fault

    @property
    def on(self) -> Index:
        if not self.is_checked or self.inside in (self.length, self.unmasked):
            return self.unmasked
        return self.inside if self.unmasked == self.length else index.minimum(self.unmasked, self.inside)


def lanes_of(op: Op) -> dict[int, Lanes]:
    """By dimension of the base, in its order."""
    if not isinstance(op, VectorAccess):
        return {}
    in_bounds = op.in_bounds if isinstance(op, TransferOp) else [True] * op.vector.type.rank
    every = zip(base_dims(op), lengths(op.vector), in_bounds)
    moving = sorted((axis, length, not is_inside) for axis, length, is_inside in every if axis is not None)
    return {
        axis: Lanes(length, on, clamped(size_of(op.base, axis) - expression(op.indices[axis]), length), is_checked)
        for (axis, length, is_checked), on in zip(moving, masked_sizes(op, [length for _, length, _ in moving]))
    }


def working_lanes(block: Block) -> dict[Op, list[Index]]:
    """How far each op's loops run, leaving out the lanes that its mask, or the masks of all its users, turn off."""
    found: dict[Op, list[Index]] = {}
    needed: dict[Value, list[list[Index]]] = {}
    for outer in reversed(list(block)):
        op = (outer.masked if isinstance(outer, vector.MaskOp) else None) or outer
        uses: list[tuple[Value, Dims]] = [(value, ()) for value in outer.needs()]
        sizes: dict[int | None, Index] = {}
        if isinstance(op, VectorWrite) and not isinstance(op, ScatterOp):
            uses, sizes = [(op.value, base_dims(op))], {axis: lanes.on for axis, lanes in lanes_of(op).items()}
        elif maps := maps_of(op):
            found[op] = masked_sizes(op, maps.shape)
            needs = [need for result in outer.results for need in needed.get(result, ())]
            for loop, wanted in zip(maps.result, zip(*needs)) if op is outer else ():
                if loop is not None and maps.shape[loop] not in wanted:
                    found[op][loop] = index.maximum(*dict.fromkeys(wanted))
            uses, sizes = list(maps.operands), dict(enumerate(found[op]))
            if is_masking(op):
                mask, chosen, _ = op.operands
                needed.setdefault(chosen, []).append([*map(index.minimum, found[op], _prefix(mask) or ())])
                del uses[1]
        for value, dims in uses:
            if value.type.is_vector:
                loops = dims or [None] * value.type.rank
                needed.setdefault(value, []).append([sizes.get(*pair) for pair in zip(loops, lengths(value))])
    return found
