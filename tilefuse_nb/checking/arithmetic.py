"""What a function does to its data, with all that only moves data left out.

Tiling and fusion change where elements go, and never which op takes which op's result. So two programs with the same
edges between their ops round, overflow and treat NaN alike, and a check need not spend trials on that. This only
decides which inputs are tried. No verdict rests on it.

An op that is known neither to compute nor to move data may do anything, so with one, every kind of input is tried.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.reductions import Reduction
from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.checking.closeness import ROUNDING
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir.dialects import affine, scalar, shaped, tensor
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.func import AssertOp, CallOp, ReturnOp
from tilefuse_nb.ir.dialects.linalg import IndexOp, SoftmaxOp
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, AssociativeOp, CmpOp, ScalarOp
from tilefuse_nb.ir.dialects.scf import ForallOp, IfOp
from tilefuse_nb.ir.interfaces import ConstantLike, LoopLike, Terminator, ViewLike
from tilefuse_nb.ir.nodes import Block, Op, Value, values_in
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX

_FEW = 32  # numbers in a dense constant that are worth trying one by one
_PROMISES = ("nsw", "nuw", "nnan", "ninf", "nsz")
Kinds = tuple[type[Op], ...]


def scalar_ops(arith: str = "", math: str = "") -> Kinds:
    names = (*(f"arith.{name}" for name in arith.split()), *(f"math.{name}" for name in math.split()))
    return tuple(SCALAR_OPS[name] for name in names)


_COMPUTING = (ScalarOp, ConstantLike, affine.AffineIndexOp, SoftmaxOp, CallOp)
_MOVING: Kinds = (ViewLike, shaped.SliceOp, shaped.SizedOp, tensor.ExtractOp, tensor.InsertOp, tensor.FromElementsOp)
_MOVING += (tensor.PadOp, tensor.ConcatOp, RelayoutOp, MaterializeInDestinationOp)
_EXTREMES = (scalar.MaxOp, scalar.MinOp, scalar.ClampFOp, affine.AffineMinOp, affine.AffineMaxOp)
_TESTS = (CmpOp, scalar.ClassifyOp, IfOp)
_STEPS = scalar_ops(
    "fptosi fptoui bitcast trunci index_cast index_castui remf remsi remui divsi divui ceildivsi ceildivui floordivsi "
    "mulsi_extended mului_extended addui_extended",
    "floor ceil round roundeven trunc copysign ctlz cttz ctpop",
)
_STEPS += (scalar.ShiftOp, scalar.BitwiseOp)
_SATURATING = (*scalar_ops(math="exp exp2 expm1 tanh erf erfc powf sinh cosh"), SoftmaxOp)
_READING_SIGNS = scalar_ops("bitcast", "copysign atan2")
_WIDENING = scalar_ops("extf extsi extui sitofp uitofp")
_POLYNOMIAL: Kinds = (scalar.AddOp, scalar.SubOp, scalar.MulOp, scalar.NegFOp, scalar.TruncFOp, *_WIDENING, ReturnOp)


class Node(NamedTuple):
    """An op, as far as it decides what is computed. Or an argument, whose kind is `Value`."""

    kind: type[Op] | type[Value]
    types: str = ""
    detail: str = ""
    numbers: tuple[float, ...] = ()  # of a constant, if they are few

    def is_a(self, *kinds: type[Op]) -> bool:
        return issubclass(self.kind, kinds)


_SOME_INDEX = Node(IndexOp)
_Edge = tuple[Node, object, Node]  # the user, what tells its operands and its namesakes apart, and an operand's source


def node_of(op: Op) -> Node:
    kind, types = type(op), " ".join(value.type.element.text for value in (*op.operands[:1], *op.results[:1]))
    if not isinstance(op, ConstantLike):
        flags = (str(value) for name, value in op.attributes.items() if name not in ("predicate", "dimension"))
        return Node(kind, types, " ".join([*([op.predicate] if isinstance(op, CmpOp) else []), *flags]))
    array = constant_array(op).ravel()
    if array.size <= 1024:
        with np.errstate(invalid="ignore"):
            distinct = np.unique(array.astype(np.float64) if op.result.type.element.is_float else array).tolist()
        if len(distinct) <= _FEW:
            return Node(kind, types, str(distinct), tuple(number for number in distinct if number == number))
    return Node(kind, types, str(array.view(f"u{array.itemsize}").sum(dtype=np.uint64)))  # the same in any layout


def _addresses_of(op: Op) -> list[Value]:
    """The operands that say where elements are, or how many, and are not moved themselves."""
    if isinstance(op, tensor.ExtractOp | tensor.InsertOp):
        return op.indices
    if isinstance(op, shaped.SizedOp | tensor.ReshapeOp):
        return op.sizes if isinstance(op, shaped.SizedOp) else [op.shape]
    return values_in(entry for group, entries in op.groups.items() if op.arities[group] == "#" for entry in entries)


class _Origins(NamedTuple):
    """Where a value's elements come from."""

    sure: frozenset[Node] = frozenset()
    possible: frozenset[Node] = frozenset()  # those, and what an op has overwritten, which its tiles may leave standing
    arguments: frozenset[int] = frozenset()  # that it may be computed from, but for sizes
    inputs: frozenset[int] = frozenset()  # that it surely is

    @staticmethod
    def of(node: Node, arguments: Iterable[int] = (), inputs: Iterable[int] = ()) -> _Origins:
        return _Origins(frozenset([node]), frozenset([node]), frozenset(arguments), frozenset(inputs))


def _as_destination(origins: _Origins) -> _Origins:
    """An argument that tiles are put into is most often all overwritten."""
    sure = frozenset(node for node in origins.sure if node.kind is not Value)
    return origins._replace(sure=sure, inputs=origins.inputs if sure else frozenset())


def _union(origins: Iterable[_Origins]) -> _Origins:
    return _Origins(*(frozenset().union(*column) for column in zip(*origins)))


class Arithmetic:
    """Of a function whose calls have been written out."""

    def __init__(self, function: Op) -> None:
        self.edges: set[_Edge] = set()
        self.possible_edges: set[_Edge] = set()
        self.addresses: set[int] = set()  # the arguments from which an index, an offset or a size is computed
        self.on_data: set[Node] = set()  # the ops that see an argument's elements
        self.is_complete = True  # unless a call could not be written out
        self.has_unknown_op = False
        self._origins: dict[Value, _Origins] = {}
        self._nodes: dict[Op, Node] = {}
        for number, argument in enumerate(function.body.arguments):
            own = _Origins.of(Node(Value, detail=str(number)), [number], [number])
            self._origins[argument] = _Origins.of(_SOME_INDEX) if argument.type == INDEX else own
        self._has_grown = True
        while self._has_grown:  # what a loop yields comes round again
            self._has_grown = False
            results = self._visit(function.body)
        self._use(Node(ReturnOp), results)
        if not self.is_complete:
            ops = (op for op in module_of(function).walk() if isinstance(op, _COMPUTING))
            self.on_data |= set(map(node_of, ops))
            self.addresses |= set(range(len(function.body.arguments)))

    def _of(self, values: Iterable[Value]) -> list[_Origins]:
        return [self._origins.get(value, _Origins.of(_SOME_INDEX)) for value in values]

    def _visit(self, block: Block) -> list[_Origins]:
        for op in (op for op in block if not isinstance(op, Terminator)):
            self._origins.update(zip(op.results, self._results_of(op)))
        return self._of(block.yielded)

    def _results_of(self, op: Op) -> Sequence[_Origins]:
        if isinstance(op, LinalgOp):
            return self._of_structured(op)
        if isinstance(op, shaped.ShapeQuery | IndexOp):
            return [_Origins.of(_SOME_INDEX)]
        if isinstance(op, LoopLike):
            return self._of_loop(op)
        if isinstance(op, IfOp | AssertOp):
            (condition,) = self._of([op.condition])
            if condition.arguments:
                self._use(Node(IfOp), [condition])
            decided = _Origins(arguments=condition.arguments)
            return [_union([decided, *column]) for column in zip(*map(self._visit, op.regions))]
        return [self._moved(op) if isinstance(op, _MOVING) else self._computed(op)] * len(op.results)

    def _located(self, addresses: Iterable[Value]) -> _Origins:
        where = _union(self._of(addresses))
        self.addresses |= where.arguments
        return where

    def _moved(self, op: Op) -> _Origins:
        where = self._located(addresses := _addresses_of(op))
        if where.arguments:
            self._use(Node(tensor.ExtractOp), [where])  # a gather
        moved = self._of(Counter(op.operands) - Counter(addresses))
        if isinstance(op, tensor.InsertSliceOp) and not op.dest.op:
            moved = [*self._of([op.source]), *map(_as_destination, self._of([op.dest]))]
        moved += [origins for region in op.regions for origins in self._visit(region)]
        return _union([_Origins(arguments=where.arguments), *moved])

    def _computed(self, op: Op) -> _Origins:
        self.has_unknown_op |= not isinstance(op, _COMPUTING)
        operands = self._of(op.ins if isinstance(op, SoftmaxOp) else op.needs() if op.regions else op.operands)
        arguments = _union(operands).arguments
        if op.operands and not arguments and all(value.type.is_integer for value in (*op.operands, *op.results)):
            return _Origins.of(_SOME_INDEX)
        if isinstance(op, CallOp) and op.function().regions:
            self.is_complete = False
        if op not in self._nodes:
            self._nodes[op] = node_of(op)
        if isinstance(op, AssociativeOp) and not op.result.type.is_tensor:  # a sum in parts starts each from 0
            identity = Reduction(op, op.result).identity.value
            operands = [each._replace(sure=frozenset(_other_than(identity, each.sure))) for each in operands]
        self._use(self._nodes[op], operands)
        return _Origins.of(self._nodes[op], arguments, _union(operands).inputs)

    def _use(self, user: Node, operands: Sequence[_Origins]) -> None:
        for number, origins in enumerate(operands):
            place: object = None if user.is_a(AssociativeOp) else number
            if user.is_a(scalar.MulFOp, scalar.DivFOp):  # how a product is grouped decides where it overflows
                place = place, _union(operands).inputs, operands[0].inputs == operands[1].inputs
            self.edges |= {(user, place, source) for source in origins.sure}
            self.possible_edges |= {(user, place, source) for source in origins.possible}
            if origins.arguments:
                self.on_data.add(user)

    def _of_structured(self, op: LinalgOp) -> list[_Origins]:
        structure, outs = op.structure, self._of(op.outs)
        self._origins.update(zip(structure.body.arguments, self._of(op.operands)))
        yielded = self._visit(structure.body)
        if any(accumulator.users for accumulator in structure.accumulators):
            self._origins.update(zip(structure.accumulators, map(_union, zip(outs, yielded))))
            yielded = self._visit(structure.body)
        return [
            _union([new, old if accumulator.users else _Origins(possible=old.possible)])
            for new, old, accumulator in zip(yielded, outs, structure.accumulators)
        ]

    def _of_loop(self, loop: LoopLike) -> list[_Origins]:
        self._located(loop.bound_values)
        starts = self._of(loop.inits)
        if isinstance(loop, ForallOp):
            self._origins.update(zip(loop.iter_args, starts))
            self._visit(loop.body)
            ends = [_union(map(self._inserted_by, loop.inserts(shared))) for shared in loop.iter_args]
        else:
            for argument, start in zip(loop.iter_args, starts):
                self._origins[argument] = _union([start, self._origins.get(argument, start)])
            for argument, end in zip(loop.iter_args, ends := self._visit(loop.body)):
                grown = _union([self._origins[argument], end])
                self._has_grown |= grown != self._origins[argument]
                self._origins[argument] = grown
        return [_union([_as_destination(start), end]) for start, end in zip(starts, ends)]

    def _inserted_by(self, insert: tensor.InsertSliceLike) -> _Origins:
        self._located(_addresses_of(insert))
        return self._of([insert.source])[0]

    @cached_property
    def nodes(self) -> set[Node]:
        return self.on_data | {node for user, _, source in self.edges for node in (user, source)}

    @cached_property
    def counts(self) -> bool:
        """Whether a test may decide what a sum gets: its terms are selected, or a truth is cast to a number."""
        terms = (source for user, _, source in self.edges if user.is_a(scalar.AddOp))
        casts = (node for node in self.on_data if node.is_a(*_WIDENING))
        return any(node.types.startswith("i1 ") for node in (*terms, *casts))

    @cached_property
    def promises(self) -> set[str]:
        """The flags by which ops on data rule out some numbers."""
        ops = (op for op, node in self._nodes.items() if isinstance(op, ScalarOp) and node in self.on_data)
        return {flag for op in ops for flag in _PROMISES if op.promises(flag)}

    @cached_property
    def guards(self) -> set[tuple[Node, tuple[float, ...]]]:
        """Each kind of comparison or clamp, and then each with the constants that it meets."""
        tests = {node for node in self.on_data if node.is_a(*_TESTS, *_EXTREMES)}
        return {(user, source.numbers) for user, _, source in self.edges if user in tests} | {(n, ()) for n in tests}


def _other_than(number: float, nodes: Iterable[Node]) -> Iterable[Node]:
    return (node for node in nodes if node.numbers != (number,) and node.detail != str([number]))  # or both NaN


class Contrast:
    """The arithmetic of two functions, side by side."""

    def __init__(self, first: Arithmetic, second: Arithmetic) -> None:
        self.first, self.second = first, second
        on_data, nodes = first.on_data | second.on_data, first.nodes | second.nodes
        is_unknown = first.has_unknown_op or second.has_unknown_op

        def has(*kinds: type[Op]) -> bool:
            return is_unknown or any(node.is_a(*kinds) for node in on_data)

        has_same_edges = first.edges <= second.possible_edges and second.edges <= first.possible_edges
        self.differs = is_unknown or not (has_same_edges and first.is_complete and second.is_complete)
        self.changed = first.nodes ^ second.nodes if self.differs else set()
        self.drops_a_guard = self.differs and not first.guards <= second.guards
        self.narrows = _coarsest(second.nodes) > _coarsest(first.nodes)
        self.sums_alike = _sums(first.nodes) == _sums(second.nodes)
        self.has_short_sums = any("16" in type for type in _sums(nodes))

        # The changed ones first, since there may be too many to try. A huge one stands for infinity.
        in_order = sorted(nodes, key=lambda node: (node not in self.changed, node[1:]))
        numbers = (number for node in in_order for number in node.numbers if 0 < abs(number) <= 2**64)
        self.numbers = list(dict.fromkeys(numbers))[:_FEW]
        clamps = any(0 < abs(number) <= 2**64 for _, bounds in first.guards | second.guards for number in bounds)
        self.has_steps = has(*_TESTS, *_STEPS)  # where the least change to a number may change a result a lot
        self.has_thresholds = self.has_steps or clamps
        self.tests_for_nan = has(scalar.ClassifyOp) or any(n.detail.startswith(("uno", "une", "ord")) for n in on_data)
        self.reads_signs = has(*_READING_SIGNS) and "nsz" not in first.promises | second.promises
        self.new_promises = sorted(second.promises - first.promises - {"nsz"})
        self.saturates = has(*_SATURATING)
        self.is_polynomial = all(node.is_a(*_POLYNOMIAL) for node in on_data)


def _coarsest(nodes: Iterable[Node]) -> float:
    return max((ROUNDING.get(type, 0) for node in nodes for type in node.types.split()), default=0)


def _sums(nodes: Iterable[Node]) -> set[str]:
    return {node.types for node in nodes if node.kind is scalar.AddFOp}
