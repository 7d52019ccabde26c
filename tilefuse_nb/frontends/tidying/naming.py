"""Named ops into generics before the rules run, and back afterwards."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends.tidying.kinds import view_maker
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in
from tilefuse_nb.ir.dialects import linalg
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import BatchMatmulOp, FillOp, GenericOp, MatmulOp, NamedOp
from tilefuse_nb.ir.dialects.linalg_bodies import compute_alike
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import CollapseShapeOp, EmptyOp, ExpandShapeOp, ExtractSliceOp
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.printer import suffixed
from tilefuse_nb.passes.cleanup import remove_dead_code
from tilefuse_nb.passes.forms.specialization import is_sum_of_products, specialize
from tilefuse_nb.passes.generics import generalize
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem

# linalg.dot, matvec, matmul and their kin: one sum of products, over a loop called k.
_PRODUCTS = [
    kind for kind in linalg.ROWS if kind.definition.body == "multiply_add" and kind.definition.loops[-2:] in ("k", " k")
]
_SUFFIXES = {CollapseShapeOp: "flat", ExpandShapeOp: "expanded", ExtractSliceOp: "part"}
_SUFFIX = re.compile(r"_(flat|expanded|part)_?\d*$")


def forget_names(function: FuncOp) -> None:
    """But for convolutions and poolings, whose names say more than their maps."""
    for op in function.find(LinalgOp):
        if not isinstance(op, (GenericOp, FillOp, *linalg.WINDOWED)):
            generalize(op)
        if isinstance(op, GenericOp):  # the rules would mix up the loops' own names
            op.indexing_maps = tuple(AffineMap(map.dims, map.results) for map in op.indexing_maps)


def give_names(rewriter: Rewriter, function: FuncOp) -> None:
    for op in function.find(GenericOp):
        if view_maker(op.results[0]):
            with suppress(Failure):
                specialize(rewriter, op)
        else:
            _name_product(rewriter, op)
    for constant in reversed([each for each in function.body if isinstance(each, ConstantOp)]):
        constant.detach()
        function.body.insert(constant, function.body.first)
    _shorten_names(function)
    for structured in [each for each in function.body if isinstance(each, LinalgOp) and not isinstance(each, FillOp)]:
        structured.outs = [_own_destination(rewriter, structured, output) for output in structured.outs]
        _name_elements(structured)
    remove_dead_code(rewriter, function)


def _shorten_names(function: FuncOp) -> None:
    """Each rule added to a name, as in %q_flat3_expanded, and most of what it counted is gone."""
    taken = Counter(value.name for value in function.body.arguments)
    for op in function.body:
        for result in op.results:
            name = (
                "cst" if isinstance(op, ConstantOp) and result.name.startswith(("cst", "transposed")) else result.name
            )
            if isinstance(op, ReassociativeReshapeOp) or (isinstance(op, ExtractSliceOp) and _SUFFIX.search(name)):
                name = suffixed(_SUFFIX.sub("", op.source.name), _SUFFIXES[type(op)])
            taken[name] += 1
            result.name = name if taken[name] == 1 else suffixed(name, taken[name])


def _name_product(rewriter: Rewriter, op: GenericOp) -> None:
    for guess in _guesses(op):
        rewriter.insert(guess, op).add_result(op.result.type, op.result.name)
        with suppress(Error):
            guess.verify()
            if compute_alike(op.body, guess.structure.body) or compute_alike(op.body, _with_factors_swapped(guess)):
                return rewriter.replace(op, guess.results)
        guess.erase()


def _with_factors_swapped(op: NamedOp) -> Block:
    body = op.structure.body.clone({})
    body.arguments[:2] = body.arguments[1::-1]
    return body


def _guesses(op: GenericOp) -> Iterator[NamedOp]:
    """Named ops with the generic's maps, once its loops are in their order."""
    maps, loops = op.indexing_maps, len(op.iterator_types)
    written = dims_in(*maps[-1].results)
    if len(op.ins) != 2 or len(op.outs) != 1 or len(written) != loops - 1 or not is_sum_of_products(op.body):
        return
    renumbered = [dim(written.index(loop) if loop in written else loops - 1) for loop in range(loops)]
    *reads, write = (AffineMap(loops, tuple(map(renumbered))) for map in maps)
    orders = [(op.ins, (*reads, write)), (op.ins[::-1], (*reads[::-1], write))]
    for ins, wanted in orders:
        fitting = (kind for kind in _PRODUCTS if kind(ins=[], outs=[]).implied_maps(write) == wanted)
        yield from (kind(ins=ins, outs=op.outs) for kind in fitting)
    for ins, wanted in orders:
        yield from (kind(ins=ins, outs=op.outs, indexing_maps=wanted) for kind in (MatmulOp, BatchMatmulOp))


def _own_destination(rewriter: Rewriter, op: Op, output: Value) -> Value:
    """A fill or an empty tensor for this op alone, just before it, so that a schedule can fuse them as a pair."""
    if not (maker := output.made_by(FillOp, EmptyOp)):
        return output
    values = {inner: _own_destination(rewriter, op, inner) for inner in maker.operands if inner.type.is_tensor}
    rewriter.before(op)
    copy = rewriter.insert(maker.clone(values)).result
    copy.name = suffixed(op.results[0].name, "start" if isinstance(maker, FillOp) else "empty")
    return copy


def _name_elements(op: LinalgOp) -> None:
    """Within a body, the names that inlining left say nothing. The printer numbers those that clash."""
    for body in op.regions:
        for operand, element in zip(op.ins, body.arguments):
            element.name = f"{stem(operand)}_in"
        for element in body.arguments[len(op.ins) :]:
            element.name = "out"
        for inner in body:
            for result in inner.results:
                result.name = ""
