"""An element as a formula, whichever ops a front end has cut that formula into, and a formula as one op again.

%d = generic { s[i, k] - top[i] }; %p = generic { exp(d[i, k]) }      <->      exp(s[i, k] - top[i])
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import TypeVar
from weakref import WeakValueDictionary

from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.indices import domain_of, shape_of
from tilefuse_nb.analysis.reductions import number_in
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, Dim, dim, dims_in, sole_dim
from tilefuse_nb.ir.attributes import Attribute
from tilefuse_nb.ir.dialects.linalg import GenericOp, IndexOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.dialects.scalar import CmpFOp, CmpIOp, ExtFOp, TruncFOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import CastOp, ExpandShapeOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import constant_value, is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import I1, INDEX, Type
from tilefuse_nb.passes.forms.building import generic
from tilefuse_nb.passes.rewriter import Rewriter, stem


@dataclass(frozen=True, eq=False)
class Formula:
    """Equal formulas are one object, if the functions below made them. So comparing two takes no time."""

    type: Type


@dataclass(frozen=True, eq=False)
class Read(Formula):
    """An element of a tensor, or with no subscripts maybe a scalar from outside."""

    source: Value
    subscripts: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Position(Formula):
    at: Index


@dataclass(frozen=True, eq=False)
class Constant(Formula):
    text: str  # since NaN does not equal itself, and -0.0 equals 0.0


@dataclass(frozen=True, eq=False)
class Apply(Formula):
    kind: type[Op]
    operands: tuple[Formula, ...]
    groups: tuple[str, ...]  # one for each operand
    attributes: tuple[tuple[str, Attribute], ...]


FormulaT = TypeVar("FormulaT", bound=Formula)
_MADE: WeakValueDictionary[tuple[object, ...], Formula] = WeakValueDictionary()


def _only(new: FormulaT) -> FormulaT:
    old = _MADE.setdefault((type(new), *(getattr(new, field.name) for field in fields(new))), new)
    assert isinstance(old, type(new))
    return old


def read(source: Value, subscripts: Sequence[Index] = ()) -> Read:
    at = (0 if size == 1 else simplify(each) for each, size in zip(subscripts, source.type.shape))
    return _only(Read(source.type.element if subscripts or source.type.is_tensor else source.type, source, tuple(at)))


def constant(number: float, type: Type) -> Constant:
    return _only(Constant(type, repr(float(number) if type.is_float else int(number))))


def apply(kind: type[Op], *operands: Formula) -> Apply:
    """An op of arith or math, whose result has the type of its last operand."""
    return _only(Apply(operands[-1].type, kind, operands, ("inputs",) * len(operands), ()))


def compared(predicate: str, left: Formula, right: Formula) -> Apply:
    kind = CmpFOp if left.type.is_float else CmpIOp
    attributes = (("predicate", kind.predicates.index(predicate)),)
    return _only(replace(apply(kind, left, right), type=I1, attributes=attributes))


def converted(formula: Formula, type: Type) -> Formula:
    """To another float type."""
    if formula.type == type:
        return formula
    return _only(replace(apply(ExtFOp if formula.type.bits < type.bits else TruncFOp, formula), type=type))


def with_operands(formula: Apply, operands: Sequence[Formula]) -> Apply:
    return _only(replace(formula, operands=tuple(operands)))


def parts_of(*formulas: Formula) -> Iterator[Formula]:
    """Each once, the wholes first."""
    seen, pending = set(formulas), list(reversed(formulas))
    while pending:
        yield (part := pending.pop())
        new = [each for each in dict.fromkeys(part.operands) if each not in seen] if isinstance(part, Apply) else []
        seen.update(new)
        pending += reversed(new)


def reads_in(*formulas: Formula) -> list[Read]:
    return [part for part in parts_of(*formulas) if isinstance(part, Read)]


def loops_in(*formulas: Formula) -> set[int]:
    positions = (part.at for part in parts_of(*formulas) if isinstance(part, Position))
    return set(dims_in(*positions, *(at for each in reads_in(*formulas) for at in each.subscripts)))


def rewritten(formula: Formula, instead: Callable[[Formula], Formula | None]) -> Formula:
    """`instead` is asked about the wholes first."""

    @cache
    def visit(part: Formula) -> Formula:
        if new := instead(part):
            return new
        return with_operands(part, [*map(visit, part.operands)]) if isinstance(part, Apply) else part

    return visit(formula)


def at_point(formula: Formula, point: Mapping[int, Index]) -> Formula:
    """With these values for some loops."""
    values: dict[Atom, Index] = {Dim(loop): at for loop, at in point.items()}

    def moved(part: Formula) -> Formula | None:
        if isinstance(part, Read):
            return read(part.source, [index.substitute(at, values) for at in part.subscripts])
        return _only(Position(INDEX, index.substitute(part.at, values))) if isinstance(part, Position) else None

    return rewritten(formula, moved)


# From ops


def is_plain(op: LinalgOp) -> bool:
    """Whether its body is a formula, and each subscript of an output is a loop of its own, or 0."""
    structure = op.structure
    outputs = (map.with_results(at for at in map.results if at != 0) for map in structure.output_maps)
    return (
        not op.is_on_buffers
        and is_pure(op)
        and all(map.is_projected_permutation for map in outputs)
        and all(
            len(inner.results) == 1
            and not inner.regions
            and len(inner.operands) == sum(map(len, inner.groups.values()))
            for inner in list(structure.body)[:-1]
        )
    )


def reducing_loops(op: LinalgOp, result: int) -> list[int]:
    """Those of size 1 do not count."""
    written = op.structure.output_maps[result].positions
    return [loop for loop, size in enumerate(domain_of(op)) if loop not in written and size != 1]


def formula_of(op: LinalgOp, scalar: Value) -> Formula:
    """A value of the body, in terms of the op's operands and loops."""
    structure, domain = op.structure, domain_of(op)

    @cache
    def visit(value: Value) -> Formula:
        if not value.type.is_shaped and (number := constant_value(value)) is not None:
            return constant(number, value.type)
        if value.block is not structure.body:
            return read(value)
        if not (inner := value.op):
            operand = op.operands[value.number]
            return read(operand, structure.maps[value.number].results) if operand.type.is_shaped else visit(operand)
        if isinstance(inner, IndexOp):
            return _only(Position(INDEX, 0 if domain[inner.dim] == 1 else dim(inner.dim)))
        groups = tuple(group for group, operands in inner.groups.items() for _ in operands)
        operands, attributes = tuple(map(visit, inner.operands)), tuple(inner.attributes.items())
        return _only(Apply(value.type, type(inner), operands, groups, attributes))

    return visit(scalar)


def inlined(formula: Formula, wanted: Callable[[Value], bool] = lambda tensor: True) -> Formula:
    """With what makes each element in place of its read, for the wanted tensors of elementwise ops and reshapes."""

    @cache
    def instead(part: Formula) -> Formula | None:
        is_element = isinstance(part, Read) and len(part.subscripts) == part.source.type.rank
        earlier = _definition(part) if isinstance(part, Read) and is_element and wanted(part.source) else None
        return earlier and rewritten(earlier, instead)

    return rewritten(formula, instead)


def _definition(element: Read) -> Formula | None:
    op, at = element.source.op, element.subscripts
    if isinstance(op, CastOp) and op.source.type.is_ranked:
        return read(op.source, at)
    if isinstance(op, ReassociativeReshapeOp):
        return _through_reshape(op, at)
    if not isinstance(op, LinalgOp) or not is_plain(op) or reducing_loops(op, number := element.source.number):
        return None
    structure = op.structure
    point = dict.fromkeys(range(len(structure.iterators)), 0) | {
        loop: each for loop, each in zip(structure.output_maps[number].positions, at) if loop is not None
    }
    # A loop that stands alone as a subscript runs over all of that dimension, which `i + k` need not do.
    compound = (old for map in structure.maps for old in map.results if sole_dim(old) is None)
    if any(sole_dim(index.substitute(old, {Dim(n): new for n, new in point.items()})) is not None for old in compound):
        return None
    return at_point(formula_of(op, structure.body.yielded[number]), point)


def _through_reshape(op: ReassociativeReshapeOp, at: Sequence[Index]) -> Formula | None:
    shape = shape_of(op.expanded)
    subscripts: list[Index] = [0] * op.source.type.rank
    for flat, group in enumerate(op.reassociation):
        axes = [axis for axis in group if shape[axis] != 1]
        sizes = [shape[axis] for axis in axes]
        if not all(isinstance(size, int) for size in sizes[1:]):
            return None
        if isinstance(op, ExpandShapeOp):
            subscripts[flat] = index.linearized([at[axis] for axis in axes], sizes)
        else:
            for axis, each in zip(axes, index.delinearized(at[flat], sizes)):
                subscripts[axis] = each
    return read(op.source, subscripts)


# To ops


def gives_extents(*formulas: Formula) -> bool:
    """Whether each loop stands alone as a subscript somewhere, as one op needs."""
    return loops_in(*formulas) <= {sole_dim(at) for each in reads_in(*formulas) for at in each.subscripts}


def loops_of(formula: Formula, output: Read) -> list[int]:
    """Those of the output, in its order, and then the others. Its dimension n, if of size 1, gets the loop ~n."""
    own = [~axis if (loop := sole_dim(at)) is None else loop for axis, at in enumerate(output.subscripts)]
    return own + sorted(loops_in(formula).difference(own))


def compute(rewriter: Rewriter, formula: Formula, output: Read, name: str, names: Sequence[str] = ()) -> GenericOp:
    """The op `output = formula`, which may read the output. `names` are those of the loops that the two use."""
    loops = loops_of(formula, output)
    renumbered: dict[Atom, Index] = {Dim(old): dim(new) for new, old in enumerate(loops)}
    inputs = [each for each in reads_in(formula) if each is not output and each.type == each.source.type.element]
    inputs = [each for each in inputs if each.source.type.is_tensor]
    body = Block([*((each.type, f"{stem(each.source)}_element") for each in inputs), (output.type, "out")])
    for argument in body.arguments:
        argument.name = rewriter.fresh(argument.name)
    values: dict[Formula, Value] = dict(zip([*inputs, output], body.arguments))
    own_names = (
        tuple(names[loop] for loop in loops) if names and names[0] != "d0" and min(loops, default=0) >= 0 else ()
    )

    def map_of(element: Read) -> AffineMap:
        is_unit = (size == 1 and ~axis in loops for axis, size in enumerate(element.source.type.shape))
        subscripts = (dim(~axis) if unit else at for axis, (at, unit) in enumerate(zip(element.subscripts, is_unit)))
        return AffineMap(len(loops), tuple(index.substitute(at, renumbered) for at in subscripts), names=own_names)

    maps = [map_of(each) for each in (*inputs, output)]
    end = body.insert(LinalgYieldOp())
    made = generic(rewriter, [each.source for each in inputs], output.source, maps, body, name).op
    assert isinstance(made, GenericOp)

    def value_of(part: Formula) -> Value:
        if part not in values:
            values[part] = _emit(rewriter, part, value_of, renumbered)
        return values[part]

    outside = rewriter.point
    rewriter.before(end)
    end.yielded = [value_of(formula)]
    rewriter.before(outside)
    return made


def scalar(rewriter: Rewriter, number: Constant) -> Value:
    if number.type == INDEX:
        return rewriter.value(int(number.text))
    return rewriter.constant(number_in(number.type, (float if number.type.is_float else int)(number.text)), "cst")


def _emit(
    rewriter: Rewriter, part: Formula, value_of: Callable[[Formula], Value], renumbered: Mapping[Atom, Index]
) -> Value:
    if isinstance(part, Read):
        return part.source
    if isinstance(part, Constant):
        return scalar(rewriter, part)
    if isinstance(part, Position):
        at = index.substitute(part.at, renumbered)
        own: dict[Atom, Index] = {
            Dim(loop): index.variable(rewriter.make(IndexOp(dim=loop), INDEX, "position")) for loop in dims_in(at)
        }
        return rewriter.value(index.substitute(at, own))
    assert isinstance(part, Apply)
    op, operands = part.kind(attributes=dict(part.attributes)), [*map(value_of, part.operands)]
    for group in set(part.groups):
        op.set(group, [operand for operand, own_group in zip(operands, part.groups) if own_group == group])
    return rewriter.make(op, part.type, op.name.rpartition(".")[2])
