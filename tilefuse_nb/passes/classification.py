"""What kind of structured op this is, from its maps and its body, by MLIR's rules."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in, is_linear
from tilefuse_nb.ir.dialects.affine import AffineApplyOp
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp, ScalarOp
from tilefuse_nb.ir.dialects.tensor import ExtractOp
from tilefuse_nb.ir.interfaces import is_pure
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import Structure


class ContractionLoops(NamedTuple):
    """C[batch, m, n] += A[batch, m, k] * B[batch, k, n]"""

    batch: list[int]
    m: list[int]
    n: list[int]
    k: list[int]


class ConvolutionLoops(NamedTuple):
    """The input is read at [batch, image * stride + window * dilation, input_channel, depth]."""

    batch: list[int]
    image: list[int]
    output_channel: list[int]
    window: list[int]
    input_channel: list[int]
    depth: list[int]
    strides: list[int]
    dilations: list[int]


def _used_once(map: AffineMap) -> set[int]:
    uses = Counter(loop for result in map.results for loop in dims_in(result))
    return {loop for loop, times in uses.items() if times == 1}


def _plain(structure: Structure, operand: int, kind: str) -> set[int]:
    """The loops of a kind that stand alone as one of the operand's subscripts, and in no other."""
    map = structure.maps[operand]
    return {loop for loop in _used_once(map) if loop in map.positions and structure.iterators[loop] == kind}


def contraction_loops(structure: Structure) -> ContractionLoops:
    a, b, c = (_plain(structure, operand, "parallel") for operand in range(3))
    k = _plain(structure, 0, "reduction") & _plain(structure, 1, "reduction")
    return ContractionLoops(*map(sorted, (a & b & c, (a & c) - b, (b & c) - a, k)))


def convolution_loops(structure: Structure) -> ConvolutionLoops:
    input = structure.maps[0]
    sums = [result for result in input.results if is_linear(result) and len(dims_in(result)) == 2]
    factors = {loop: index.terms_of(sum)[index.sole_atom(dim(loop))] for sum in sums for loop in dims_in(sum)}
    sliding, alone = _used_once(input) & factors.keys(), _used_once(input) & set(input.positions)
    kernel, output = _plain(structure, 1, "parallel"), _plain(structure, 2, "parallel")
    reduced = _plain(structure, 1, "reduction")
    image, window = sorted(sliding & output), sorted(sliding & reduced)
    return ConvolutionLoops(
        batch=sorted((alone & output) - kernel),
        image=image,
        output_channel=sorted((kernel & output) - alone),
        window=window,
        input_channel=sorted(alone & reduced),
        depth=sorted(kernel & output & alone),
        strides=[factors[loop] for loop in image],
        dilations=[factors[loop] for loop in window],
    )


def _before_unary_ops(value: Value) -> Value:
    while value.op and len(value.op.operands) == 1 and is_pure(value.op):
        value = value.op.operands[0]
    return value


def contraction_in(structure: Structure) -> tuple[Op, Op] | None:
    """The two ops of `combine(multiply(a, b), accumulator)`. Casts and other unary ops may stand between."""
    body = structure.body
    if len(body.arguments) != 3 or len(body.yielded) != 1:
        return None
    combine = _before_unary_ops(body.yielded[0]).op
    terms = list(map(_before_unary_ops, combine.operands)) if combine else []
    if not combine or len(terms) != 2 or body.arguments[2] not in terms:
        return None
    multiply = terms[terms[0] is body.arguments[2]].op
    factors = list(map(_before_unary_ops, multiply.operands)) if multiply else []
    return (multiply, combine) if multiply and factors in (body.arguments[:2], body.arguments[1::-1]) else None


def has_one_combiner(structure: Structure, output: int) -> bool:
    """Whether one op, of any kind, makes the output's next value from its last and from terms."""
    if output not in range(len(structure.accumulators)):
        return False
    accumulator, result = structure.accumulators[output], structure.body.yielded[output]
    if not result.op or accumulator.users != {result.op: 1} or sum(result.users.values()) > 1:
        return False
    return not any(depends_on(term, structure.accumulators) for term in result.op.operands if term is not accumulator)


def is_elementwise(structure: Structure) -> bool:
    return (
        "reduction" not in structure.iterators
        and all(map.is_projected_permutation for map in structure.maps)
        and all(map.is_permutation for map in structure.output_maps)
        and all(
            isinstance(op, ScalarOp | ConstantOp | ExtractOp | IndexOp | AffineApplyOp)
            for op in list(structure.body)[:-1]
        )
    )
