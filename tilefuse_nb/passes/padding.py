"""Padding an op's operands up to static sizes, and cutting its results back."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most, simplify, static_bound
from tilefuse_nb.analysis.indices import whole
from tilefuse_nb.analysis.reductions import reduction_into
from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, is_linear
from tilefuse_nb.ir.attributes import UNIT, Number
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.generics import structured
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tileable.structured import Structured

_ROWS: list[tuple[str, Callable[..., float]]] = [
    ("arith.addf arith.addi", operator.add),
    ("arith.subf arith.subi", operator.sub),
    ("arith.mulf arith.muli", operator.mul),
    ("arith.extf arith.truncf arith.extsi arith.sitofp", operator.pos),
    ("arith.extui arith.uitofp", lambda x: x if x >= 0 else math.nan),
    ("math.absf math.absi", abs),
    ("arith.negf", operator.neg),
    ("math.exp", lambda x: math.exp(min(x, 700))),
]
_FOLDS = {name: function for names, function in _ROWS for name in names.split()}
_NEEDS_REAL_DATA = (
    "tensor.extract",
    "func.call",
    "cf.assert",
    "arith.divs",
    "arith.divu",
    "arith.rems",
    "arith.remu",
    "arith.ceildiv",
    "arith.floordiv",
)


class Padded(NamedTuple):
    op: Op
    pads: list[Op]
    copies: list[Op]


def pad(
    rewriter: Rewriter,
    op: Op,
    multiples: Mapping[int, Index],
    values: Sequence[Number],
    nofold: Sequence[int],
    copy_back: str,
) -> Padded:
    """`multiples` says which loops to pad, and to a multiple of what. `values` has one number for each operand."""
    maps = structured(op).maps
    target = Structured(op, rewriter)
    extents = _padded_domain(target, multiples)
    grown = [loop for loop in multiples if not at_most(extents[loop], target.domain[loop])]
    _check_subscripts(maps, grown)
    _check_padding(target, grown, values)

    rewriter.before(op)
    operands, pads = [], []
    for position, (operand, map, value) in enumerate(zip(op.operands, maps, values)):
        shape = target.shape(operand)
        sizes = _padded_shape(shape, map, extents, set(multiples))
        keeps = position < len(nofold) and bool(nofold[position]) and operand.type.is_tensor
        if keeps or sizes != shape:
            pads.append(_pad_to(rewriter, operand, shape, sizes, value, keeps))
            operand = pads[-1].result
        operands.append(operand)
    padded = target.copy(ins=operands[: target.inputs], outs=operands[target.inputs :])
    results = [
        _cut_back(target, result, output, copy_back) for result, output in zip(padded.results, op.values("outs"))
    ]
    rewriter.replace(op, results, rename=True)
    return Padded(padded, pads, [copy for result in results if (copy := result.made_by(copy_back))])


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


def _cut_back(target: Structured, result: Value, output: Value, copy_back: str) -> Value:
    rewriter = target.rewriter
    unpadded = rewriter.cast(rewriter.extract(result, whole(target.shape(output))), output.type)
    if copy_back == "none":
        return unpadded
    source, dest = ("ins", "outs") if copy_back == "linalg.copy" else ("source", "dest")
    return rewriter.make(copy_back, {source: [unpadded], dest: [output]}, output.type, f"{stem(result)}_copy")


def _padded_size(size: Index, multiple: Index, op: Op) -> Index:
    if (bound := static_bound(size)) is not None:
        size = bound
    elif multiple == 1:
        raise Failure(
            f"a loop of {op} has no static bound to pad up to", hint="Tile it first, or give `pad_to_multiple_of`."
        )
    return index.ceildiv(size, multiple) * multiple


def _pad_to(
    rewriter: Rewriter, tensor: Value, shape: Sequence[Index], sizes: Sequence[Index], value: Number, nofold: bool
) -> Op:
    body = Block((INDEX, f"i{axis}") for axis, _ in enumerate(shape))
    body.insert(Op("tensor.yield", {"values": [rewriter.constant(value, "padding")]}))
    highs = [rewriter.index(simplify(size - old), "high") for size, old in zip(sizes, shape)]
    pad = Op(
        "tensor.pad",
        {"source": [tensor], "low": [0] * len(shape), "high": highs},
        {"nofold": UNIT} if nofold else {},
        regions=[body],
    )
    rewriter.insert(pad).add_result(rewriter.sized(sizes, value.type)[1], rewriter.fresh(f"{stem(tensor)}_padded"))
    return pad


def _check_padding(target: Structured, grown: Sequence[int], values: Sequence[Number]) -> None:
    """Added iterations of a parallel loop are cut off again. Those of a reduction must change nothing."""
    op, structure, rewriter = target.op, target.structure, target.rewriter
    touchy = [inner for outer in structure.body for inner in outer.walk() if inner.name.startswith(_NEEDS_REAL_DATA)]
    if grown and any(
        inner.name == "tensor.extract" or not all(constant_value(v) for v in inner.operands[1:]) for inner in touchy
    ):
        rewriter.refuse(
            f"the body of {op} has a {touchy[0].name}, which the padding could send out of bounds or make fail",
            "Peel the loop instead, with loop.peel.",
        )
    for loop in grown:
        known = {
            argument: value.value
            for argument, map, value in zip(structure.body.arguments[: target.inputs], structure.maps, values)
            if loop in map.positions
        }
        for number, map in enumerate(structure.output_maps):
            if loop in map.positions:
                continue
            name, reduction = structure.loop_names[loop], reduction_into(structure, number)
            if not reduction:
                message = f"padding adds steps to the loop `{name}` of {op}, and no value would make them harmless"
                rewriter.refuse(message, f"Leave {loop} out of padding_dimensions.")
                continue
            term, combiner = _fold(reduction.term, known), reduction.combiner.name
            is_beaten = _never_beats(known.get(reduction.term), combiner, op.values("outs")[number])
            if not is_beaten and not _is_neutral(term, combiner, reduction.identity):
                identity, added = reduction.identity, "real data" if term is None else term
                rewriter.refuse(
                    f"padding adds steps to the loop `{name}` of {op}, and each would combine {added} into "
                    f"the result with {combiner}, whose identity is {identity.value}",
                    f"Pad so that the term is `{identity}`, or leave {loop} out of padding_dimensions.",
                )


def _is_neutral(term: float | None, combiner: str, identity: Number) -> bool:
    if term is None:
        return False
    if combiner.endswith("numf"):  # these skip a NaN, and an infinity never wins
        return math.isnan(term) or term == (-math.inf if "max" in combiner else math.inf)
    return term == identity.value if identity.type.is_float else (term - identity.value) % 2**identity.type.bits == 0


def _never_beats(term: float | None, combiner: str, output: Value) -> bool:
    """A maximum that starts from a constant is not changed by a term up to that constant. Likewise a minimum."""
    fill = output.made_by("linalg.fill")
    start = constant_value(fill.operands[0]) if fill and fill.operands[0].type == output.type.element else None
    if term is None or start is None:
        return False
    return (combiner == "arith.maximumf" and term <= start) or (combiner == "arith.minimumf" and term >= start)


def _fold(value: Value, known: Mapping[Value, float]) -> float | None:
    """The value where the padded operands hold their padding. Like a reordered sum, `0 * x` takes x to be finite."""
    if value in known or not value.op or value.op.name not in _FOLDS:
        return known.get(value, constant_value(value))
    operands = [_fold(operand, known) for operand in value.op.operands]
    if None in operands:
        return 0 if value.op.name.startswith("arith.mul") and 0 in operands else None
    return _FOLDS[value.op.name](*operands)
