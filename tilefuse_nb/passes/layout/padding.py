"""Padding an op's operands up to static sizes, and cutting its results back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most, simplify, static_bound
from tilefuse_nb.analysis.failures import fallible_ops
from tilefuse_nb.analysis.indices import whole
from tilefuse_nb.analysis.reductions import Reduction, number_in, reduction_into
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, is_linear
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import CopyOp, GenericOp, IndexOp
from tilefuse_nb.ir.dialects.scalar import CmpIOp, SelectOp
from tilefuse_nb.ir.dialects.tensor import PadOp, TensorYieldOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import I1, INDEX
from tilefuse_nb.passes.generics import expect_structured, generalize
from tilefuse_nb.passes.layout.padded_terms import fold, is_neutral
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling.structured import Structured

CopyBack = type[CopyOp] | type[MaterializeInDestinationOp] | None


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
    copy_back: CopyBack,
) -> Padded:
    """`multiples` says which loops to pad, and to a multiple of what. `values` has one number for each operand."""
    target = Structured(op := expect_structured(op), rewriter)
    maps = target.structure.maps
    extents = _padded_domain(target, multiples)
    grown = [loop for loop in multiples if not at_most(extents[loop], target.domain[loop])]
    _check_subscripts(maps, grown)
    _check_body(target, grown)
    harms = _harms_to_mask(target, grown, values)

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
    padded = target.with_operands(operands[: target.inputs], operands[target.inputs :])
    if harms:
        _mask(target, padded, harms)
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


def _pad_to(
    rewriter: Rewriter, tensor: Value, shape: Sequence[Index], sizes: Sequence[Index], value: Number, nofold: bool
) -> Op:
    body = Block((INDEX, f"i{axis}") for axis, _ in enumerate(shape))
    body.insert(TensorYieldOp(yielded=[rewriter.constant(value, "padding")]))
    highs = [rewriter.index(simplify(size - old), "high") for size, old in zip(sizes, shape)]
    pad = PadOp(source=tensor, low=[0] * len(shape), high=highs, nofold=nofold, regions=[body])
    rewriter.make(pad, rewriter.sized(sizes, value.type)[1], f"{stem(tensor)}_padded")
    return pad


# Added iterations of a parallel loop are cut off again. Those of a reduction must change nothing.


class _Harm(NamedTuple):
    """The steps that padding adds to a loop may change a result."""

    loop: int
    result: int
    reduction: Reduction
    term: float | None  # what each would combine into it, if that is known


def _check_body(target: Structured, grown: Sequence[int]) -> None:
    op, structure, rewriter = target.op, target.structure, target.rewriter
    if grown and (touchy := next(fallible_ops(structure.body), None)):
        rewriter.refuse(
            f"the body of {op} has a {touchy.name}, which the padding could send out of bounds or make fail",
            "Peel the loop instead, with loop.peel.",
        )
    for loop, (number, map) in product(grown, enumerate(structure.output_maps)):
        if loop not in map.positions and not reduction_into(structure, number):
            rewriter.refuse(
                f"padding adds steps to the loop `{structure.loop_names[loop]}` of {op}, and no value would make "
                "them harmless",
                f"Leave {loop} out of padding_dimensions.",
            )


def _harms(target: Structured, grown: Sequence[int], values: Sequence[Number]) -> Iterator[_Harm]:
    op, structure = target.op, target.structure
    for loop, (number, output) in product(grown, enumerate(structure.output_maps)):
        if loop in output.positions or not (reduction := reduction_into(structure, number)):
            continue
        known = {}  # under a subscript such as `i + k`, an added step still reads real elements
        for argument, operand, map, value in zip(structure.body.arguments, op.ins, structure.maps, values):
            if (element := value.value if loop in map.positions else constant_value(operand)) is not None:
                known[argument] = element
        term = fold(structure.body, known, reduction.term)
        if not is_neutral(term, reduction, op.results[number]):
            yield _Harm(loop, number, reduction, term)


def _harms_to_mask(target: Structured, grown: Sequence[int], values: Sequence[Number]) -> list[_Harm]:
    """Where another padding would do, the user should choose that. Where none would, we mask the added steps."""
    harms = list(_harms(target, grown, values))
    if not harms:
        return []
    op, (loop, _, reduction, term) = target.op, harms[0]
    cause = (
        f"padding adds steps to the loop `{target.loop_names[loop]}` of {op}, and each would combine "
        f"{'a term that is not always neutral' if term is None else term} into the result with "
        f"{reduction.combiner.name}, whose identity is {reduction.identity.value}"
    )
    for number in (reduction.identity.value, 0, 1, -math.inf, math.inf):
        with suppress(Error):  # not every type has every number
            others = [number_in(value.type, number) for value in values[: target.inputs]] + [*values[target.inputs :]]
            if not any(_harms(target, grown, others)):
                break
    else:
        if term is None and reduction.term.type.is_float:
            cause += " (even 0 * x is NaN where x is infinite)"
        becomes = "" if isinstance(op, GenericOp) else ", in a linalg.generic"
        return harms if target.rewriter.avoids(cause, f"the added steps are masked{becomes}") else []
    target.rewriter.refuse(
        cause, f"Write `padding_values = [{', '.join(map(str, others))}]`, or leave {loop} out of padding_dimensions."
    )
    return []


def _mask(target: Structured, padded: LinalgOp, harms: Sequence[_Harm]) -> None:
    """`out + term` becomes `out + (k < size ? term : 0)`."""
    rewriter, outside = target.rewriter, target.rewriter.point
    sizes = {harm.loop: rewriter.value(target.domain[harm.loop], "size") for harm in harms}
    generalize(padded)
    less = CmpIOp.predicates.index("slt")
    for harm in harms:
        reduction, name = reduction_into(padded.structure, harm.result), target.loop_names[harm.loop]
        assert reduction
        rewriter.before(reduction.combiner)
        step = rewriter.make(IndexOp(dim=harm.loop), INDEX, name)
        is_real = rewriter.make(CmpIOp(inputs=[step, sizes[harm.loop]], predicate_number=less), I1, f"{name}_is_real")
        choice = [is_real, reduction.term, rewriter.constant(reduction.identity, "identity")]
        masked = rewriter.make(SelectOp(inputs=choice), reduction.term.type, "masked")
        reduction.combiner.replace_operands({reduction.term: masked})
    rewriter.before(outside)
