"""A linalg.generic as the named op that it spells out.

We guess at names from the maps, and keep a guess only if its own maps and body are the generic's. The guesses are
the ops that MLIR 22 knows how to find.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from tilefuse_nb.analysis.indices import domain_of
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dim, dims_in
from tilefuse_nb.ir.attributes import IntArray, Opaque
from tilefuse_nb.ir.dialects import linalg
from tilefuse_nb.ir.dialects.linalg import BroadcastOp, ContractionOp, CopyOp, FillOp, GenericOp, TransposeOp
from tilefuse_nb.ir.dialects.linalg_bodies import compute_alike
from tilefuse_nb.ir.dialects.scalar import AddOp, MulOp, ScalarOp
from tilefuse_nb.ir.interfaces import ConstantLike, is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp, Structure
from tilefuse_nb.ir.types import I1
from tilefuse_nb.passes.forms.building import identity, insert_structured, window_attributes
from tilefuse_nb.passes.generics import expect_structured
from tilefuse_nb.passes.layout.relayouts import transposed
from tilefuse_nb.passes.rewriter import Failure, Rewriter, resized, stem

_UNSIGNED = Opaque("#linalg.type_fn<cast_unsigned>")


def specialize(rewriter: Rewriter, op: Op) -> Op:
    if not isinstance(op := expect_structured(op), GenericOp):
        return op
    named = _find_name(op)
    if not named and (named := _matmul_at_first_sight(op)):
        rewriter.refuse(_more_than_a_matmul(op), "Leave it a linalg.generic.")
    if not named:
        hint = (
            "This step finds a copy, fill, broadcast or transpose; an exp, add, sub, mul or div of floats; "
            "and a matmul, convolution or pooling."
        )
        raise Failure(f"{op} has the maps and the body of no named op that we look for", hint=hint)
    return _put_in_place(rewriter, op, named)


def specialize_all(rewriter: Rewriter, scope: Op) -> None:
    """MLIR's linalg-specialize-generic-ops."""
    for op in scope.find(GenericOp):
        _take_out_transposes_and_broadcasts(rewriter, op)
        named = _find_name(op)
        if not named and (named := _matmul_at_first_sight(op)):
            named = None if rewriter.avoids(_more_than_a_matmul(op), "it stays a linalg.generic") else named
        if named:
            rewriter.did(f"name {_put_in_place(rewriter, op, named)}")


def _more_than_a_matmul(op: GenericOp) -> str:
    return f"the body of {op} does more than a matmul's, and the named op would leave that out"


# A guess is made with a stand-in for each operand, so that a wrong one leaves no trace in the program.


def _stand_ins(op: GenericOp) -> tuple[list[Value], list[Value]]:
    values = Block((operand.type, "") for operand in op.operands).arguments
    return values[: len(op.ins)], values[len(op.ins) :]


def _put_in_place(rewriter: Rewriter, op: GenericOp, named: LinalgOp) -> LinalgOp:
    rewriter.before(op)
    operands = op.operands
    named.ins = [value if value.op else operands[value.number] for value in named.ins]
    named.outs, named.location = op.outs, op.location
    if (constant := named.ins[0].op) and op.encloses(constant):
        named.ins = rewriter.clone(constant).results
    if named.needs_exact_shapes:
        _match_question_marks(rewriter, named)
    written = insert_structured(rewriter, named, "named")
    rewriter.replace(op, [written], rename=True)
    return named


def _match_question_marks(rewriter: Rewriter, op: LinalgOp) -> None:
    """The input of a transpose or a broadcast must have a `?` just where the output has one."""
    (source,), (out,) = op.ins, op.outs
    shape = [out.type.shape[loop] for loop in dims_in(*op.structure.maps[0].results)]
    op.ins = [rewriter.cast(source, resized(source.type, shape))]


def _find_name(op: GenericOp) -> LinalgOp | None:
    inner = list(op.body)[:-1]
    if len(op.outs) != 1 or not all(is_pure(each) and "roundingmode" not in each.attributes for each in inner):
        return None
    if not op.ins:
        (value,) = op.body.yielded
        fills = value.made_by(ConstantLike) and op.indexing_maps[0].is_permutation
        return FillOp(ins=[value], outs=_stand_ins(op)[1]) if fills else None
    guesses = (guess for family in (_moves, _elementwise, _matmuls, _windowed) for guess in family(op))
    return next((guess for guess in guesses if _has_same_loops(op, guess) and _has_same_body(op, guess)), None)


def _has_same_loops(op: GenericOp, guess: LinalgOp) -> bool:
    try:
        named = guess.structure
    except Error:  # it is not defined on these types
        return False
    if isinstance(guess, FillOp | ContractionOp):
        return _renumbered(named) == _renumbered(op.structure)
    return named[:2] == op.structure[:2]


def _renumbered(structure: Structure) -> tuple[list[object], list[str]]:
    """The subscripts and the kinds of loop, with the loops numbered in the order in which they first appear."""
    order = dims_in(*(subscript for map in structure.maps for subscript in map.results))
    loops = [dim(order.index(loop)) for loop in range(len(order))]
    return [map(loops) for map in structure.maps], [structure.iterators[loop] for loop in order]


def _has_same_body(op: GenericOp, guess: LinalgOp) -> bool:
    body = guess.structure.body.clone({})
    body.arguments = [argument for _, argument in sorted(zip((v.number for v in guess.operands), body.arguments))]
    return compute_alike(op.body, body)


def _moves(op: GenericOp) -> Iterator[LinalgOp]:
    ins, outs = _stand_ins(op)
    if len(ins) != 1 or ins[0].type.element != outs[0].type.element:
        return
    if not ins[0].type.is_shaped:
        yield FillOp(ins=ins, outs=outs)
        return
    read, written = (dims_in(*map.results) for map in op.indexing_maps)
    if len(read) == len(written):
        yield CopyOp(ins=ins, outs=outs)
    if sorted(read) == sorted(written):
        yield TransposeOp(ins=ins, outs=outs, permutation=IntArray(map(read.index, written)))
    yield BroadcastOp(ins=ins, outs=outs, dimensions=IntArray(loop for loop in written if loop not in read))


def _elementwise(op: GenericOp) -> Iterator[LinalgOp]:
    ins, outs = _stand_ins(op)
    if outs[0].type.element.is_float and all(value.type.rank == outs[0].type.rank > 0 for value in ins):
        for kind in linalg.FLOAT_ARITHMETIC:
            yield kind(ins=ins, outs=outs)
            yield kind(ins=ins[::-1], outs=outs)


def _matmuls(op: GenericOp) -> Iterator[LinalgOp]:
    """One input may be transposed."""
    ins, outs = _stand_ins(op)
    rank = outs[0].type.rank
    if len(ins) != 2 or rank not in (2, 3) or outs[0].type.element == I1:
        return
    kind = linalg.MatmulOp if rank == 2 else linalg.BatchMatmulOp
    plain = kind(ins=ins, outs=outs).maps()
    lhs, rhs = (map.with_results([*map.results[:-2], *reversed(map.results[-2:])]) for map in plain[:2])
    for maps, cast in product([plain, (lhs, *plain[1:]), (plain[0], rhs, plain[2])], (None, _UNSIGNED)):
        yield kind(ins=ins, outs=outs, indexing_maps=None if maps == plain else maps, cast=cast)


def _windowed(op: GenericOp) -> Iterator[LinalgOp]:
    """In a subscript such as `h * 2 + kh * 3`, the output's loop has the stride and the other the dilation."""
    ins, outs = _stand_ins(op)
    image, written = op.indexing_maps[0], dims_in(*op.indexing_maps[-1].results)
    sums = [index.terms_of(subscript) for subscript, loop in zip(image.results, image.positions) if loop is None]
    factors = [(atom.position, n) for terms in sums for atom, n in terms.items() if isinstance(atom, Dim)]
    strides, dilations = ([n for loop, n in factors if (loop in written) == slides] for slides in (True, False))
    if sums and len(strides) == len(dilations) == len(sums):
        for kind in linalg.WINDOWED:
            yield kind(ins=ins, outs=outs, attributes=window_attributes(strides, dilations))


# What MLIR takes for a matmul


def is_sum_of_products(body: Block) -> bool:
    """Whether the body is `out + a * b`, if one looks past each op with one operand, such as a cast."""

    def source(value: Value) -> Value:
        while (op := value.made_by(ScalarOp)) and len(op.inputs) == 1:
            value = op.inputs[0]
        return value

    def inputs(value: Value, kind: type[ScalarOp]) -> set[Value]:
        op = source(value).made_by(kind)
        return set(map(source, op.inputs)) if op else set()

    *factors, out = body.arguments
    terms = inputs(body.yielded[0], AddOp)
    return len(factors) == 2 and out in terms and any(inputs(term, MulOp) == set(factors) for term in terms)


def _matmul_at_first_sight(op: GenericOp) -> LinalgOp | None:
    if len(op.outs) != 1 or not is_sum_of_products(op.body):
        return None
    return next((guess for guess in _matmuls(op) if _has_same_loops(op, guess)), None)


# Inputs that stand in the way of a name


def _take_out_transposes_and_broadcasts(rewriter: Rewriter, op: GenericOp) -> None:
    """y[i, j] = a[j, i] + b[j]      ->      transpose a; broadcast b; y[i, j] = a[i, j] + b[i, j]"""
    maps, loops = list(op.indexing_maps), len(op.iterator_types)
    is_static = all(operand.type.is_tensor and None not in operand.type.shape for operand in op.operands)
    is_elementwise = "reduction" not in op.iterator_types and all(map.is_projected_permutation for map in maps)
    if not is_static or not is_elementwise or len(op.ins) == len(op.outs) == 1 or op.body.first is op.body.last:
        return
    rewriter.before(op)
    op.ins = [_in_loop_order(rewriter, op, tensor, dims_in(*map.results)) for tensor, map in zip(op.ins, maps)]
    op.indexing_maps = tuple(map.with_results(identity(loops).results) for map in maps[: len(op.ins)]) + tuple(
        maps[len(op.ins) :]
    )
    if list(op.indexing_maps) != maps:
        rewriter.did(f"give the transposes and broadcasts of {op} ops of their own")


def _in_loop_order(rewriter: Rewriter, op: GenericOp, tensor: Value, read: Sequence[int]) -> Value:
    name, domain = f"{stem(tensor)}_broadcast", domain_of(op)
    if list(read) != sorted(read):
        tensor = transposed(rewriter, tensor, [read.index(loop) for loop in sorted(read)]).result
    if added := IntArray(loop for loop in range(len(domain)) if loop not in read):
        empty = rewriter.empty(domain, tensor.type.element, f"{name}_empty")
        tensor = insert_structured(rewriter, BroadcastOp(ins=[tensor], outs=[empty], dimensions=added), name)
    return tensor
