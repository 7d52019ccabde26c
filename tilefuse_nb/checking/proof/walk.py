"""The state of a walk through one program: what each value is, what each buffer holds, and what must be shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilefuse_nb.checking.proof.equality import Equality
from tilefuse_nb.checking.proof.indices import chosen, expect_tractable
from tilefuse_nb.checking.proof.sets import Condition, Parameter, Scope, Set, Unsupported, moves, negated, union
from tilefuse_nb.checking.proof.tensors import Computed, Piecewise, Subscripts, Tensor, View, everywhere, updated
from tilefuse_nb.checking.proof.terms import INDEX_VALUE, UNDEFINED, Apply, Origins, Piece, may_be_undefined, tidied
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Call, Expr, Index
from tilefuse_nb.ir.interfaces import InferShape, Sizes, Terminator
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, OpT, Value
from tilefuse_nb.ir.types import I1, INDEX

_FEW = 9


@dataclass(eq=False)
class Buffer:
    origin: Value
    depth: int
    is_writable: bool = True


class MemRef(NamedTuple):
    buffer: Buffer
    sizes: Sequence[Index]
    subscripts: Subscripts = list


# An index that is affine is its expression, and a comparison of such is its condition.
Meaning = Index | Condition | Tensor | MemRef


class Obligation(NamedTuple):
    kind: str  # bounds, shape, race or assertion, as a finding's; or `limit`, for what only the proof needs
    op: Op
    violations: Set  # instances of the op
    message: str
    scope: Scope


class Access(NamedTuple):
    """It can race even if it has no bearing on a result."""

    target: Buffer | Tensor
    scope: Scope
    subscripts: Sequence[Index]
    is_write: bool


class Rules(dict[type[Op], Callable[["Walk", Any], Sequence[Meaning]]]):
    def of(self, *kinds: type[OpT]) -> Callable[[Callable[[Walk, OpT], Sequence[Meaning]]], None]:
        return lambda rule: self.update(dict.fromkeys(kinds, rule))


def undefined(sizes: Sequence[Index]) -> Tensor:
    return everywhere(Computed((), UNDEFINED), sizes)


def located(op: Op) -> str:
    return f"{op} (line {op.location.line})" if op.location else str(op)


class Walk(Sizes):
    def __init__(self, equality: Equality, rules: Rules, first: Walk | None, skips_nan: bool) -> None:
        self.equality, self.sets, self.constants, self.rules = equality, equality.sets, equality.constants, rules
        self.is_first = not first
        self.skips_nan = skips_nan  # whether a softmax's maximum does: the row ends as NaN either way
        self.from_data: list[tuple[Set, Origins, Index]] = first.from_data if first else []
        self.scope = Scope(self.sets)
        self.values: dict[Value, Meaning] = {}
        self.memory: dict[Buffer, Tensor] = {}  # a buffer that was freed is not here
        self.loop_indices: Sequence[Index] = ()  # of the linalg op whose body this is
        self.obligations: list[Obligation] = []
        self.misfits: list[Scope] = []  # where a window leaves its dimension, even in an op with no iterations
        self.traps: list[tuple[Op, Apply]] = []  # what may fail on some data: a division, a gather
        self.calls = 0
        self.accesses: list[Access] = []
        self.has_exact_accesses = True  # or else it may take an op to touch more than it does

    def run(self, block: Block, arguments: Sequence[Meaning], scope: Scope | None = None) -> list[Meaning]:
        outer, self.scope = self.scope, scope or self.scope
        self.values.update(zip(block.arguments, arguments))
        for op in block:
            self.sets.tick()
            if not isinstance(op, Terminator):
                rule = next((self.rules[kind] for kind in type(op).__mro__ if kind in self.rules), None)
                if not rule:
                    raise Unsupported(f"{located(op)} is beyond the prover")
                try:
                    self.values.update(
                        (value, self._as_index(value, it)) for value, it in zip(op.results, rule(self, op))
                    )
                except Unsupported as reason:
                    raise reason if "(line " in str(reason) else Unsupported(f"in {located(op)}, {reason}") from None
        self.scope = outer
        return [self.values[value] for value in block.yielded]

    def run_body(self, block: Block, arguments: Sequence[Meaning], scope: Scope) -> list[Meaning]:
        """Of an op that computes elements, in no particular order."""
        before, results = dict(self.memory), self.run(block, arguments, scope)
        if any(self.memory.get(buffer) is not contents for buffer, contents in before.items()):
            raise Unsupported("its body writes to a buffer")
        return results

    def overestimated_since(self, count: int) -> None:
        """The latest obligations hold more than they must, so that one fails shows nothing."""
        self.obligations[count:] = [each._replace(kind="limit") for each in self.obligations[count:]]
        self.has_exact_accesses = False

    # Indices and sizes

    def _as_index(self, value: Value, meaning: Meaning) -> Meaning:
        if isinstance(meaning, int | Expr | str):
            expect_tractable(meaning)
        if isinstance(meaning, Expr):
            return self.affine(meaning)
        return (
            self.parameter(meaning)
            if isinstance(meaning, Tensor) and value.type == INDEX and not self.scope.depth
            else meaning
        )

    def parameter(self, scalar: Tensor) -> Index:
        """One that stands for a scalar from the data. Both programs have the same one for the same scalar."""
        pieces, asked = scalar.at(self.scope, ()), self.scope.instances
        if not asked.is_subset(union((map.domain() for _, map in pieces), asked)):
            raise Unsupported("an index comes from an element that only some sizes have")
        for where, known, parameter in self.from_data:  # outside its branch, a term would equal any other
            if asked.is_subset(where) and self.equality.pieces(asked, known, pieces) is asked:
                return parameter
        if not self.is_first and may_be_undefined(pieces):
            raise Unsupported("an index may be undefined")
        self.sets.parameters.append(new := Parameter(-1 - len(self.from_data), None))
        self.from_data.append((asked, pieces, index.variable(new)))
        return index.variable(new)

    def affine(self, expression: Index) -> Index:
        """A factor or a divisor that changes with a loop, but has only a few values, becomes a choice among them."""

        def replace(atom: Atom) -> Index:
            if not isinstance(atom, Call):
                return index.variable(atom)
            parts, function = list(map(self.affine, atom.arguments)), index.FUNCTIONS[atom.function]
            moving = [n for n, part in enumerate(parts) if moves(part)]
            is_product = atom.function == "*" and len(moving) > 1
            for n in moving if is_product else [1] if atom.function in index.DIVISIONS and 1 in moving else []:
                if values := [value for value in self._few_values(parts[n]) if is_product or value > 0]:
                    cases = [self.affine(function(*parts[:n], value, *parts[n + 1 :])) for value in values]
                    for value, case in zip(values[1:], cases[1:]):
                        cases[0] = chosen(self.sets.equal(parts[n], value), case, cases[0])
                    return cases[0]
            return function(*parts)

        calls = (atom for atom in index.atoms(expression) if isinstance(atom, Call))
        is_plain = not any(
            call.function not in ("min", "max") and any(map(moves, call.arguments[1:])) for call in calls
        )
        return expression if is_plain else index.rebuild(expression, replace)

    def _few_values(self, expression: Index) -> list[int]:
        values = self.scope.to([expression]).range().project_out_all_params()
        if values.is_empty():
            return [1]
        least, most = values.dim_min_val(0), values.dim_max_val(0)
        is_few = least.is_int() and most.is_int() and most.to_python() - least.to_python() < _FEW
        return list(range(least.to_python(), most.to_python() + 1)) if is_few else []

    def index(self, operand: OpFoldResult) -> Index:
        meaning = operand if isinstance(operand, int) else self.values[operand]
        if not isinstance(meaning, int | Expr):
            raise Unsupported(f"{operand} is not an affine function of the loop variables and the sizes")
        return meaning

    def indices(self, operands: Sequence[OpFoldResult]) -> list[Index]:
        return list(map(self.index, operands))

    def is_affine(self, *values: Value) -> bool:
        return all(isinstance(self.values[value], int | Expr) for value in values)

    def size(self, tensor: Value, axis: int) -> Index:
        if tensor not in self.values and isinstance(tensor.op, InferShape):  # the op's own result, just before it runs
            size = tensor.op.result_size(axis, self)
            return self.size(tensor.op.operands[0], axis) if size is None else size
        shaped = self.values[tensor]
        assert isinstance(shaped, Tensor | MemRef)
        return shaped.sizes[axis]

    def result_sizes(self, op: InferShape) -> list[Index]:
        """With the obligation that the op's shape rules hold."""
        for result in op.results:
            self.values.pop(result, None)  # from an earlier call of this function
        slacks = list(op.size_constraints(self))
        self.require_equal(op, [slack for slack, is_equation in slacks if is_equation], [0] * len(slacks))
        if not op.results:
            return []
        sizes = [self.size(op.results[0], axis) for axis in range(op.results[0].type.rank)]
        return self.fitted(op, sizes)

    def fitted(self, op: Op, sizes: Sequence[Index]) -> list[Index]:
        written = [size if static is None else static for size, static in zip(sizes, op.results[0].type.shape)]
        self.require_equal(op, sizes, written)
        self.require("shape", op, "has a negative size", *map(self.sets.at_least_zero, sizes))
        return written

    # Obligations

    def require(self, kind: str, op: Op, message: str, *conditions: Condition, scope: Scope | None = None) -> None:
        scope = scope or self.scope
        for condition in conditions:
            if condition != "true":
                self.obligations.append(Obligation(kind, op, scope.where(negated(condition)).instances, message, scope))

    def require_equal(self, op: Op, left: Sequence[Index], right: Sequence[Index], kind: str = "shape") -> None:
        for one, other in zip(left, right):
            self.require(kind, op, "is given sizes that do not fit", self.sets.equal(one, other))
            if self.is_first and kind == "shape" and not self.scope.depth and not self.scope.conditions:
                self.sets.equate(one - other)

    def require_within(self, op: Op, scope: Scope, subscripts: Sequence[Index], shaped: Value) -> None:
        inside = self.sets.within(subscripts, self.shape(shaped))
        self.require("bounds", op, f"reaches outside {shaped}", inside, scope=scope)

    # Elements

    def tensor(self, value: Value) -> Tensor:
        """For a memref, what it shows now."""
        return self.as_tensor(self.values[value])

    def as_tensor(self, meaning: Meaning) -> Tensor:
        if isinstance(meaning, MemRef):
            return View(meaning.sizes, self._contents(meaning.buffer), meaning.subscripts)
        if isinstance(meaning, str):
            true, false = (Computed((), self.constants.number(bit, I1)) for bit in (1, 0))
            return self.either(meaning, true, false)
        return meaning if isinstance(meaning, Tensor) else View((), Computed((), INDEX_VALUE), lambda _: [meaning])

    def scalar(self, value: Value) -> Origins:
        return self.tensor(value).at(self.scope, ())

    def either(self, condition: Condition, then: Tensor, otherwise: Tensor) -> Tensor:
        inner, at = self.scope.over(then.sizes)
        pieces: list[Piece] = then.at(inner.where(condition), at) + otherwise.at(inner.where(negated(condition)), at)
        return Piecewise(then.sizes, self.scope.depth, tidied(pieces))

    def allocate(self, origin: Value, contents: Tensor, is_writable: bool = True) -> MemRef:
        buffer = Buffer(origin, self.scope.depth, is_writable)
        self.memory[buffer], self.has_exact_accesses = contents, False
        return MemRef(buffer, contents.sizes)

    def memref(self, value: Value) -> MemRef:
        view = self.values[value]
        assert isinstance(view, MemRef)
        return view

    def _contents(self, buffer: Buffer) -> Tensor:
        if buffer not in self.memory:
            raise Unsupported(f"the buffer {buffer.origin} may have been freed")
        return self.memory[buffer]

    def note(self, shaped: Meaning, scope: Scope, at: Sequence[Index], is_write: bool = False) -> None:
        """That each instance of the scope touches this element."""
        while isinstance(shaped, View):
            at, shaped = shaped.subscripts(at), shaped.source
        if isinstance(shaped, MemRef):
            self.accesses.append(Access(shaped.buffer, scope, shaped.subscripts(at), is_write))
        elif isinstance(shaped, Tensor):
            self.accesses.append(Access(shaped, scope, at, is_write))

    def read(self, value: Value) -> Tensor:
        """As `tensor`, for an op that looks at every element."""
        whole = self.tensor(value)
        if value.type.is_shaped:
            self.note(self.values[value], *self.scope.over(whole.sizes))
        return whole

    def write(self, view: MemRef, tile: Tensor) -> None:
        if not view.buffer.is_writable:
            raise Unsupported(f"{view.buffer.origin} may only be read")
        self.note(view, *self.scope.over(tile.sizes), is_write=True)
        self.memory[view.buffer] = updated(self.scope, self._contents(view.buffer), view.subscripts, tile)
