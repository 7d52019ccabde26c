"""Writing statements one after another, and keeping track of what each IR value has become."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.bounds import Counter, Variable, at_most, simplify, static_bound
from tilefuse_nb.analysis.buffers.in_place import results_in_place
from tilefuse_nb.analysis.reads import needs_destination
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Assign,
    Body,
    Buffer,
    Compute,
    Float,
    Function,
    Load,
    Parallel,
    Require,
    Store,
    value_of,
)
from tilefuse_nb.desugaring.vector_builder import is_on_vectors, is_vector
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import CannotRun
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scalar import BitcastOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import DestinationStyle, Sizes
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.types import IntegerType, Type

OpT = TypeVar("OpT", bound=Op)
Rule = Callable[["Builder", OpT], Sequence[View | Index]]
LOOP_NAMES = "ijklmnopqrstuvwx"
MISFIT = "has sizes that do not fit together"
_ROUNDED_UP = 2**20  # elements; a tile size far above the tensor's must not cost memory


class Rules(dict[type[Op], Rule[Any]]):
    """How to lower the ops of each class. A class that has no rule takes that of its nearest base."""

    def add(self, kind: type[OpT]) -> Callable[[Rule[OpT]], Rule[Any]]:
        return lambda rule: self.setdefault(kind, rule)

    def find(self, kind: type[Op]) -> Rule[Any] | None:
        return next((self[base] for base in kind.__mro__ if base in self), None)


def cannot_compile(op: Op, why: str, hint: str = "The `numpy` backend runs it.") -> CannotRun:
    return CannotRun(f"cannot compile {op}: {why}", op.location, hint)


def zero(type: Type) -> Index:
    return index.variable(Float(0.0, type)) if type.is_float else 0


def may_be_huge(*expressions: Index) -> bool:
    """Whether any comes from 64 bits that the caller or the data chose. Sums of those can wrap round past a check."""
    return any(
        may_be_huge(atom.lower, atom.upper) if isinstance(atom, Counter) else atom.type.bits == 64 and not atom.is_size
        for atom in index.variables(*expressions)
        if isinstance(atom, Variable)
    )


def _if_positive(sizes: Sequence[Index], expression: Index) -> Index:
    """A size `max(0, x)` that is above 0 is `x`."""

    def unclamped(atom: Atom) -> Index:
        cases = [case for case in index.arguments_of(atom, "max") if case != 0]
        return index.maximum(*cases) if index.variable(atom) in sizes else index.variable(atom)

    return index.rebuild(expression, unclamped)


def _bytes_of(view: View) -> list[View]:
    """The lowest first."""
    assert view.buffer
    bytes, size = view.buffer.bytes, view.buffer.itemsize
    return [View(bytes, view.address * size + n, view.sizes) for n in range(size)]


def _is_filled_by(op: Op) -> bool:
    return isinstance(op, InsertSliceOp) and op.source.type == op.dest.type


class Builder(Sizes):
    def __init__(self, function: FuncOp, lower: Rule[Op], loads_vectors: bool) -> None:
        self.function, self._lower, self._loads_vectors = Function(function.sym_name), lower, loads_vectors
        self.aliases = Aliases()
        self.written_memrefs = self.aliases.written(function)
        self.typed_bytes: dict[tuple[Buffer | Value, Type], Buffer] = {}  # what memref.view makes of bytes
        self.in_place = results_in_place(function)
        self.body = self.function.body
        self.views: dict[Value, View] = {}
        self.scalars: dict[Value, Index] = {}
        self.checked: set[Index] = set()  # conditions that are sure to have been checked by this point
        self.loop_indices: list[Sequence[Index]] = []  # of the linalg ops around this point

    # Values

    def bind(self, names: Sequence[Value], values: Sequence[View | Index]) -> None:
        for name, value in zip(names, values):
            if isinstance(value, View):
                self.views[name] = value
            else:
                self.scalars[name] = value

    def value(self, value: Value) -> View | Index:
        return self.views[value] if value.type.is_shaped else self.scalars[value]

    def index(self, operand: OpFoldResult) -> Index:
        return operand if isinstance(operand, int) else self.scalars[operand]

    def indices(self, operands: Sequence[OpFoldResult]) -> list[Index]:
        return [*map(self.index, operands)]

    def size(self, tensor: Value, axis: int) -> Index:
        return self.views[tensor].sizes[axis]

    def block(self, block: Block, arguments: Sequence[View | Index]) -> list[View | Index]:
        """Lower all but the terminator. Returns what that yields."""
        self.bind(block.arguments, arguments)
        for op in list(block)[:-1]:
            try:
                self.bind(op.results, self._lower(self, op))
            except Error as error:
                error._place(op.location)
                raise
        return [self.value(value) for value in block.yielded]

    def element(self, block: Block, arguments: Sequence[Index]) -> list[Index]:
        """As `block`, for a body that yields scalars."""
        return [value for value in self.block(block, arguments) if not isinstance(value, View)]

    # Statements

    @contextmanager
    def inside(self, body: Body) -> Iterator[Body]:
        outside = self.body, self.checked
        self.body, self.checked = body, set(self.checked)
        yield body
        self.body, self.checked = outside

    @contextmanager
    def each(self, op: Op, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        """Go on inside parallel loops of these sizes."""
        counters = [Counter(name, upper=size) for name, size in zip(LOOP_NAMES, sizes)]
        loops = Parallel([counter for counter in counters if counter.upper != 1], [], op)
        self.body.append(loops)
        with self.inside(loops.body):
            yield [value_of(counter) for counter in counters]

    def mutable(self, name: str, type: Type, start: Index) -> Index:
        self.body.append(Assign(variable := Variable(name, type), start, "first"))
        return index.variable(variable)

    def assign(self, mutable: Index, value: Index) -> None:
        variable = index.sole_atom(mutable)
        assert isinstance(variable, Variable)
        self.body.append(Assign(variable, value, "again"))

    def require(self, op: Op, message: str, *slacks: Index, unless_empty: Sequence[Index] = ()) -> None:
        """Check that each slack is 0 or more. `unless_empty` are sizes, any of which excuses it by being 0."""
        excuses = [-size for size in unless_empty if not at_most(1, size)]
        open = [slack for slack in map(simplify, slacks) if not at_most(0, _if_positive(unless_empty, slack))]
        if not open or (condition := index.maximum(index.minimum(*open), *excuses)) in self.checked:
            return
        if not at_most(0, condition):
            self.checked.add(condition)
            self.function.errors.append(Error(f"{op} {message}", op.location, "The `numpy` backend gives the details."))
            self.body.append(Require(condition, len(self.function.errors)))

    def require_no_overflow(self, op: Op, message: str, *terms: Index) -> None:
        self.require(op, message, *(2**61 - term for term in terms if may_be_huge(term)))

    def require_small(self, op: Op, message: str, *factors: Index) -> None:
        """That the product of factors that are not negative is below 2**56, in a way that cannot itself wrap round."""
        spare: Index = 2**56
        for factor in factors:
            spare = index.floordiv(spare, index.maximum(factor, 1))
        if may_be_huge(*factors):
            self.require(op, message, spare - 1, unless_empty=factors)

    def require_groups(
        self, op: Op, wholes: Sequence[Index], groups: Sequence[Sequence[int]], sizes: Sequence[Index]
    ) -> None:
        """Each group of the sizes must multiply to its whole."""
        for whole, group in zip(wholes, groups):
            parts = [sizes[axis] for axis in group]
            self.require(op, MISFIT, *(whole - part for part in parts if may_be_huge(part)), unless_empty=parts)
            self.require_equal(op, [whole], [index.product(parts)])

    def require_equal(self, op: Op, left: Sequence[Index], right: Sequence[Index], message: str = MISFIT) -> None:
        self.require(op, message, *(slack for a, b in zip(left, right) for slack in (a - b, b - a)))

    # Memory

    def allocate(self, op: Op, value: Value, sizes: Sequence[Index]) -> View:
        """Inside a loop, rows get the length of the longest, so that ragged tiles have fixed strides."""
        shape = list(sizes)
        if self.body is not self.function.body or is_on_vectors(op):
            longest = [size if (bound := static_bound(size)) is None else bound for size in sizes]
            if math.prod(size for size in longest if isinstance(size, int)) <= _ROUNDED_UP:
                shape = longest
        buffer = Buffer(value.name or "temporary", value.type.element, index.product(shape))
        buffer.is_vector = is_vector(value) or (is_on_vectors(op) and _is_filled_by(op))
        self.body.append(Allocate(buffer, op, shape))
        return View.dense(buffer, shape)._replace(sizes=list(sizes))

    def load(self, op: Op, view: View, indices: Sequence[Index], type: Type, name: str) -> Index:
        if not view.buffer:
            return zero(type)
        if view.buffer.filled_with is not None:
            return view.buffer.filled_with
        if bytes := view.buffer.bytes:
            *low, high = (self.load(op, byte, indices, bytes.element, "byte") for byte in _bytes_of(view))
            whole = sum(part * 256**n for n, part in enumerate([*(byte % 256 for byte in low), high]))
            return self._same_bits(whole, IntegerType(8 * view.buffer.itemsize, ""), type, name)
        variable = Variable(name, type)
        self.body.append(Load(variable, view.buffer, simplify(view.at(indices)), op))
        return index.variable(variable)

    def store(self, op: Op, view: View, indices: Sequence[Index], value: Index) -> None:
        assert view.buffer
        if not view.buffer.bytes:
            return self.body.append(Store(value, view.buffer, simplify(view.at(indices)), op))
        bits = self._same_bits(value, view.buffer.element, IntegerType(8 * view.buffer.itemsize, ""), "bits")
        for n, byte in enumerate(_bytes_of(view)):
            self.store(op, byte, indices, bits // 256**n)

    def _same_bits(self, value: Index, source: Type, target: Type, name: str) -> Index:
        variable = Variable(name, target)
        if source.is_float or target.is_float:
            cast = BitcastOp(inputs=Block([(source, "")]).arguments, result_types=[target])
            self.body.append(Compute([variable], cast, [value]))
        else:
            self.body.append(Assign(variable, value))
        return index.variable(variable)

    def copy(self, op: Op, source: View, target: View) -> None:
        if source.buffer and not source.is_same(target):
            with self.each(op, target.sizes) as at:
                self.store(op, target, at, self.load(op, source, at, source.buffer.element, "element"))
            if target.buffer and target.buffer.may_repeat and isinstance(loops := self.body[-1], Parallel):
                loops.keep_in_order()

    def loads_vector(self, op: Op) -> bool:
        """Whether to copy what could be a view: a GPU's wide loads are those of a copy to registers."""
        source = self.views[op.operands[0]].buffer
        return self._loads_vectors and is_vector(op.result) and bool(source and not source.is_vector)

    def copy_all(self, op: Op, moves: Sequence[tuple[Value, View]]) -> None:
        """Copy tensors as if at once: one that a copy might overwrite is first set aside."""
        targets, sources = [target.buffer for _, target in moves], list[View]()
        for value, target in moves:
            source = self.views[value]
            self.require_equal(op, source.sizes, target.sizes)
            sources.append(source._replace(sizes=target.sizes))
            if source.buffer in targets and not sources[-1].is_same(target):
                sources[-1] = self.allocate(op, value, target.sizes)
                self.copy(op, source, sources[-1])
        for source, (_, target) in zip(sources, moves):
            self.copy(op, source, target)

    def destination(self, op: DestinationStyle, number: int = 0) -> View:
        """Where the op writes a result. It holds what the destination held, if that can matter.

        A vector is computed in a buffer of its own, which can be registers, even if it starts as a view of a tensor.
        """
        dest = self.views[op.destinations[number]]
        if op.destinations[number].type.is_memref:
            return dest
        result = op.results[number]
        if result in self.in_place and (not is_vector(result) or (dest.buffer and dest.buffer.is_vector)):
            return dest
        view = self.allocate(op, result, dest.sizes)
        if needs_destination(result):
            self.copy(op, dest, view)
        return view
