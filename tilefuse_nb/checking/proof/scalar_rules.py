"""What the scalar ops are to the prover: index arithmetic where that is affine, and else a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.checking.proof import indices
from tilefuse_nb.checking.proof.sets import Scope, dims, identity, union
from tilefuse_nb.checking.proof.tensors import Computed, Piecewise, Tensor, everywhere
from tilefuse_nb.checking.proof.terms import Apply, Origins, Piece, restricted, tidied
from tilefuse_nb.checking.proof.walk import Meaning, Rules, Walk
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim
from tilefuse_nb.ir.attributes import Attribute, spell
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.scalar import ScalarOp
from tilefuse_nb.ir.index import Atom, Call, Expr, Index
from tilefuse_nb.ir.interfaces import ConstantLike
from tilefuse_nb.ir.nodes import Block
from tilefuse_nb.ir.types import I1, INDEX, Type

RULES = Rules()
_PROMISES = ("nnan", "ninf", "nsz", "nsw", "nuw")  # where one is broken, the result is poison


@RULES.of(ConstantLike)
def _constant(walk: Walk, op: ConstantLike) -> list[Meaning]:
    array, type = constant_array(op), op.result.type
    if type in (INDEX, I1):
        return [int(array) if type == INDEX else "true" if array else "false"]
    sizes, leaf = [size or 0 for size in type.shape], walk.constants.leaf(array, type)
    return [Computed(sizes, leaf) if leaf.elements.ndim else everywhere(Computed((), leaf), sizes)]


@RULES.of(AffineIndexOp)
def _affine(walk: Walk, op: AffineIndexOp) -> Sequence[Meaning]:
    if not walk.is_affine(*op.operands) and not op.may_trap():  # on the way to a gather
        key = (
            op.name,
            spell(tuple(entry if isinstance(entry, int) else "" for entry in op.entries)),
            op.attributes.get("map"),
        )
        operands = [walk.scalar(value) for value in op.operands]
        nodes = (Apply((key, result.number), None, 0, frozenset(), walk.scope, operands) for result in op.results)
        return [Computed((), node, walk.scope.depth) for node in nodes]
    entries = walk.indices(op.entries)
    given: dict[Atom, Index] = {Dim(n): entry for n, entry in enumerate(entries)}
    written = index.atoms(*op.meaning(dims(0, len(entries))))  # with the entries put in, a division may fold away
    divisors = (a.arguments[1] for a in written if isinstance(a, Call) and a.function in index.DIVISIONS)
    positive = (walk.sets.at_least_zero(walk.affine(index.substitute(each, given)) - 1) for each in divisors)
    walk.require("undefined", op, "divides by a number that is not positive", *positive)
    return op.meaning(entries)


def _on_indices(walk: Walk, op: ScalarOp) -> Meaning | None:
    meanings = [walk.values[value] for value in op.inputs]
    conditions = [meaning for meaning in meanings if isinstance(meaning, str)]
    if isinstance(op, scalar.BitwiseOp) and len(conditions) == 2:
        return indices.combined(op, conditions)
    if isinstance(op, scalar.SelectOp) and walk.is_affine(*op.inputs[1:]):
        if isinstance(meanings[0], str):
            return indices.chosen(meanings[0], *walk.indices(op.inputs[1:]))
        if not walk.scope.depth:
            bit = walk.parameter(walk.tensor(op.inputs[0]))
            return indices.chosen(walk.sets.at_least_zero(bit), *walk.indices(op.inputs[1:]))
    if "isExact" in op.attributes:
        return None
    if walk.is_affine(*op.inputs) and (masked := indices.bitwise(op, walk.indices(op.inputs))) is not None:
        return masked
    if not walk.is_affine(*op.inputs) or not (isinstance(op, scalar.CmpOp) or type(op) in indices.ARITHMETIC):
        return None
    left, right = walk.indices(op.inputs)
    if isinstance(op, scalar.DivisionOp) and isinstance(right, int) and right <= 0:
        return None
    needs = [left, right] * (op.is_unsigned or (isinstance(op, scalar.CmpOp) and op.predicate[0] == "u"))
    needs += [right - 1] * isinstance(op, scalar.DivisionOp)
    walk.require("limit", op, "may be given a negative number, or divide by 0", *map(walk.sets.at_least_zero, needs))
    if isinstance(op, scalar.CmpOp):
        return indices.compared(walk.sets, op.predicate, left, right)
    return indices.ARITHMETIC[type(op)](left, right)


def applied(
    scope: Scope,
    kind: type[ScalarOp],
    operands: list[Origins],
    types: Sequence[Type],
    attributes: Mapping[str, Attribute] | None = None,
) -> list[Apply]:
    """A node for each result. `types` are the operands', and then the results'."""
    inputs = Block((type, "") for type in types[: len(operands)]).arguments
    op = kind(inputs=inputs, result_types=types[len(operands) :], attributes=dict(attributes or {}))
    flags = frozenset([*filter(op.promises, _PROMISES), *op.attributes.keys() & {"isExact"}])
    flags |= {"rounded"} if kind is scalar.MulFOp else set()
    key = kind.name.partition(".")[2], *types, op.attributes.get("predicate"), op.attributes.get("roundingmode")
    return [Apply((key, number), op, number, flags, scope, operands) for number in range(len(op.results))]


def of_node(node: Apply) -> Origins:
    return [Piece(node, identity(node.instances))]


@RULES.of(ScalarOp)
def _scalar(walk: Walk, op: ScalarOp) -> Sequence[Meaning]:
    if (meaning := _on_indices(walk, op)) is not None:
        if op.promises("nuw") and isinstance(meaning, int | Expr):
            promised = map(walk.sets.at_least_zero, [*walk.indices(op.inputs), meaning])
            walk.require("limit", op, "may break its promise `nuw`", *promised)
        return [meaning]
    shaped = [value for value in op.inputs if value.type.is_shaped]
    if any(value.type.is_memref for value in shaped):
        walk.index(op.inputs[0])  # which says why not
    sizes = walk.shape(shaped[0]) if shaped else []
    for value in shaped[1:]:
        walk.require_equal(op, walk.shape(value), sizes)
    scope, at = walk.scope.over(sizes)
    operands = [walk.read(value).at(scope, at[: value.type.rank]) for value in op.inputs]
    types = [value.type.element for value in op.inputs + op.results]
    if isinstance(op, scalar.FmaOp):  # it may stand for a product and a sum, but they not for it
        (product,) = applied(scope, scalar.MulFOp, operands[:2], types[:3], op.attributes)
        product.flags -= {"rounded"}
        nodes = applied(scope, scalar.AddFOp, [of_node(product), operands[2]], types[:3], op.attributes)
    else:
        nodes = applied(scope, type(op), operands, types, op.attributes)
    if op.may_trap():
        walk.traps.append((op, nodes[0]))
    if isinstance(op, scalar.SelectOp):
        return [_selected(walk, nodes[0], sizes)]
    return [Computed(sizes, node, walk.scope.depth) for node in nodes]


def _selected(walk: Walk, node: Apply, sizes: Sequence[Index]) -> Tensor:
    """Where the condition is known, as a mask's is, the result is simply one of the operands."""
    known, pieces = walk.constants.among(node.operands[0]), list[Piece]()
    if not known:
        return Computed(sizes, node, walk.scope.depth)
    for leaf, where in known.items():
        pieces += restricted(node.operands[1 if leaf.elements else 2], where)
    rest = node.instances.subtract(union(known.values(), node.instances))
    return Piecewise(sizes, walk.scope.depth, tidied([*pieces, Piece(node, identity(rest))]))
