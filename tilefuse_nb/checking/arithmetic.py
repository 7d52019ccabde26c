"""What a function does to its data, with all that only moves data left out.

Tiling and fusion change where elements go, and never which op takes which op's result. So two programs with the same
edges between their ops round, overflow and treat NaN alike, and a check need not spend trials on that. This only
decides which inputs are tried. No verdict rests on it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.reductions import ASSOCIATIVE, Reduction, promises
from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.checking.closeness import ROUNDING
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir.legacy import (
    BOUND_GROUPS,
    BOX_GROUPS,
    LOOPS,
    PREDICATES,
    STRUCTURED_OPS,
    TERMINATORS,
)
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import INDEX

_ADDRESS_GROUPS = (*BOX_GROUPS, *BOUND_GROUPS, "indices", "low", "high", "output_shape", "inner_tiles", "shape")
_COMPUTING = ("arith.", "math.", "affine.", "linalg.softmax", "func.call")
_FEW = 32  # numbers in a dense constant that are worth trying one by one


def _ops(arith: str, math: str = "") -> tuple[str, ...]:
    """By how their names begin."""
    return (*(f"arith.{name}" for name in arith.split()), *(f"math.{name}" for name in math.split()))


_EXTREMES = (*_ops("max min", "clampf"), "affine.m")
_TESTS = (*_ops("cmp", "is"), "scf.if")
_STEPS = _ops(
    "fpto rem bitcast trunci index_cast sh divs divu ceil floor andi ori xori muls mulu addu",
    "floor ceil round trunc copysign ct",
)
_SATURATING = (*_ops("", "exp tanh erf pow sinh cosh"), "linalg.softmax")
_READING_SIGNS = _ops("bitcast", "copysign atan2")
_PROMISES = ("nsw", "nuw", "nnan", "ninf", "nsz")
_POLYNOMIAL = _ops("addf addi sub mulf muli neg ext truncf sitofp uitofp")


class Node(NamedTuple):
    """An op, as far as it decides what is computed. Or an argument, or some index."""

    name: str
    type: str = ""
    detail: str = ""
    numbers: tuple[float, ...] = ()  # of a constant, if they are few


_SOME_INDEX = Node("index")
_Edge = tuple[Node, object, Node]  # the user, what tells its operands and its namesakes apart, and an operand's source


def node_of(op: Op) -> Node:
    types = " ".join(value.type.element.text for value in (*op.operands[:1], *op.results[:1]))
    if op.name != "arith.constant":
        flags = (str(value) for name, value in op.attributes.items() if name not in ("predicate", "dimension"))
        return Node(op.name, types, " ".join([*([op.predicate] if op.name in PREDICATES else []), *flags]))
    array = constant_array(op).ravel()
    if array.size <= 1024:
        with np.errstate(invalid="ignore"):
            distinct = np.unique(array.astype(np.float64) if op.result.type.element.is_float else array).tolist()
        if len(distinct) <= _FEW:
            return Node(op.name, types, str(distinct), tuple(number for number in distinct if number == number))
    return Node(op.name, types, str(array.view(f"u{array.itemsize}").sum(dtype=np.uint64)))  # the same in any layout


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
    sure = frozenset(node for node in origins.sure if node.name != "argument")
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
        self._origins: dict[Value, _Origins] = {}
        self._nodes: dict[Op, Node] = {}
        for number, argument in enumerate(function.body.arguments):
            own = _Origins.of(Node("argument", detail=str(number)), [number], [number])
            self._origins[argument] = _Origins.of(_SOME_INDEX) if argument.type == INDEX else own
        self._has_grown = True
        while self._has_grown:  # what a loop yields comes round again
            self._has_grown = False
            results = self._visit(function.body)
        self._use(Node("return"), results)
        if not self.is_complete:
            ops = (op for op in module_of(function).walk() if op.name.startswith(_COMPUTING))
            self.on_data |= set(map(node_of, ops))
            self.addresses |= set(range(len(function.body.arguments)))

    def _of(self, values: Iterable[Value]) -> list[_Origins]:
        return [self._origins.get(value, _Origins.of(_SOME_INDEX)) for value in values]

    def _visit(self, block: Block) -> list[_Origins]:
        for op in (op for op in block if op.name not in TERMINATORS):
            self._origins.update(zip(op.results, self._results_of(op)))
        return self._of(block.yielded)

    def _results_of(self, op: Op) -> Sequence[_Origins]:
        if op.name in STRUCTURED_OPS:
            return self._of_structured(op)
        if op.name.startswith(_COMPUTING):
            return [self._computed(op)] * len(op.results)
        if op.name in ("tensor.dim", "tensor.rank", "linalg.index"):
            return [_Origins.of(_SOME_INDEX)]
        where = _union(self._of(value for group in _ADDRESS_GROUPS for value in op.values(group)))
        self.addresses |= where.arguments
        if op.name in LOOPS:
            return self._of_loop(op)
        if op.name in ("scf.if", "cf.assert"):
            (condition,) = self._of(op.values("condition"))
            if condition.arguments:
                self._use(Node("scf.if"), [condition])
            decided = _Origins(arguments=condition.arguments)
            return [_union([decided, *column]) for column in zip(*map(self._visit, op.regions))]
        if where.arguments:
            self._use(Node("gather"), [where])
        moved = self._of(value for group in op.groups if group not in _ADDRESS_GROUPS for value in op.values(group))
        if op.name == "tensor.insert_slice" and not op.dest.op:
            moved = [*self._of(op.values("source")), *map(_as_destination, self._of(op.values("dest")))]
        moved += [origins for region in op.regions for origins in self._visit(region)]
        return [_union([_Origins(arguments=where.arguments), *moved])] * len(op.results)

    def _computed(self, op: Op) -> _Origins:
        operands = self._of(op.values("ins") or op.operands)
        arguments = _union(operands).arguments
        if op.operands and not arguments and all(value.type.is_integer for value in (*op.operands, *op.results)):
            return _Origins.of(_SOME_INDEX)
        if op.name == "func.call" and op.function().regions:
            self.is_complete = False
        if op not in self._nodes:
            self._nodes[op] = node_of(op)
        if op.name in ASSOCIATIVE and not op.result.type.is_tensor:  # a sum in parts starts each of them from 0
            identity = Reduction(op, op.result).identity.value
            operands = [each._replace(sure=frozenset(_other_than(identity, each.sure))) for each in operands]
        self._use(self._nodes[op], operands)
        return _Origins.of(self._nodes[op], arguments, _union(operands).inputs)

    def _use(self, user: Node, operands: Sequence[_Origins]) -> None:
        for number, origins in enumerate(operands):
            place: object = None if user.name in ASSOCIATIVE else number
            if user.name in ("arith.mulf", "arith.divf"):  # how a product is grouped decides where it overflows
                place = place, _union(operands).inputs, operands[0].inputs == operands[1].inputs
            self.edges |= {(user, place, source) for source in origins.sure}
            self.possible_edges |= {(user, place, source) for source in origins.possible}
            if origins.arguments:
                self.on_data.add(user)

    def _of_structured(self, op: Op) -> list[_Origins]:
        structure, outs = op.structure, self._of(op.values("outs"))
        self._origins.update(zip(structure.body.arguments, self._of(op.operands)))
        yielded = self._visit(structure.body)
        if any(accumulator.users for accumulator in structure.accumulators):
            self._origins.update(zip(structure.accumulators, map(_union, zip(outs, yielded))))
            yielded = self._visit(structure.body)
        return [
            _union([new, old if accumulator.users else _Origins(possible=old.possible)])
            for new, old, accumulator in zip(yielded, outs, structure.accumulators)
        ]

    def _of_loop(self, loop: Op) -> list[_Origins]:
        starts = self._of(loop.values("inits"))
        if loop.name == "scf.forall":
            self._origins.update(zip(loop.iter_args, starts))
            self._visit(loop.body)
            inserts = (loop.inserts(shared) for shared in loop.iter_args)
            ends = [_union(map(self._inserted_by, own)) for own in inserts]
        else:
            for argument, start in zip(loop.iter_args, starts):
                self._origins[argument] = _union([start, self._origins.get(argument, start)])
            for argument, end in zip(loop.iter_args, ends := self._visit(loop.body)):
                grown = _union([self._origins[argument], end])
                self._has_grown |= grown != self._origins[argument]
                self._origins[argument] = grown
        return [_union([_as_destination(start), end]) for start, end in zip(starts, ends)]

    def _inserted_by(self, insert: Op) -> _Origins:
        self.addresses |= _union(self._of(value for group in BOX_GROUPS for value in insert.values(group))).arguments
        return self._of(insert.values("source"))[0]

    @cached_property
    def nodes(self) -> set[Node]:
        return self.on_data | {node for user, _, source in self.edges for node in (user, source)}

    @cached_property
    def counts(self) -> bool:
        """Whether a test may decide what a sum gets: its terms are selected, or a truth is cast to a number."""
        terms = (source for user, _, source in self.edges if user.name.startswith("arith.add"))
        casts = (node for node in self.on_data if node.name.startswith(_ops("ext sitofp uitofp")))
        return any(node.type.startswith("i1 ") for node in (*terms, *casts))

    @cached_property
    def promises(self) -> set[str]:
        """The flags by which ops on data rule out some numbers."""
        return {
            flag for op, node in self._nodes.items() if node in self.on_data for flag in _PROMISES if promises(op, flag)
        }

    @cached_property
    def guards(self) -> set[tuple[Node, tuple[float, ...]]]:
        """Each kind of comparison or clamp, and then each with the constants that it meets."""
        tests = {node for node in self.on_data if node.name.startswith(_TESTS + _EXTREMES)}
        return {(user, source.numbers) for user, _, source in self.edges if user in tests} | {(n, ()) for n in tests}


def _other_than(number: float, nodes: Iterable[Node]) -> Iterable[Node]:
    return (node for node in nodes if node.numbers != (number,) and node.detail != str([number]))  # or both NaN


class Contrast:
    """The arithmetic of two functions, side by side."""

    def __init__(self, first: Arithmetic, second: Arithmetic) -> None:
        self.first, self.second = first, second
        on_data, nodes = first.on_data | second.on_data, first.nodes | second.nodes

        def has(names: tuple[str, ...]) -> bool:
            return any(node.name.startswith(names) for node in on_data)

        self.differs = not (
            first.edges <= second.possible_edges
            and second.edges <= first.possible_edges
            and first.is_complete
            and second.is_complete
        )
        self.changed = first.nodes ^ second.nodes if self.differs else set()
        self.drops_a_guard = self.differs and not first.guards <= second.guards
        self.narrows = _coarsest(second.nodes) > _coarsest(first.nodes)
        self.sums_alike = _sums(first.nodes) == _sums(second.nodes)
        self.has_short_sums = any("16" in type for type in _sums(nodes))

        # The changed ones first, since there may be too many to try. A huge one stands for infinity.
        in_order = sorted(nodes, key=lambda node: (node not in self.changed, node))
        numbers = (number for node in in_order for number in node.numbers if 0 < abs(number) <= 2**64)
        self.numbers = list(dict.fromkeys(numbers))[:_FEW]
        clamps = any(0 < abs(number) <= 2**64 for _, bounds in first.guards | second.guards for number in bounds)
        self.has_steps = has(_TESTS + _STEPS)  # where the least change to a number may change a result a lot
        self.has_thresholds = self.has_steps or clamps
        self.tests_for_nan = has(("math.is",)) or any(node.detail.startswith(("uno", "une", "ord")) for node in on_data)
        self.reads_signs = has(_READING_SIGNS) and "nsz" not in first.promises | second.promises
        self.new_promises = sorted(second.promises - first.promises - {"nsz"})
        self.saturates = has(_SATURATING)
        self.is_polynomial = all(node.name.startswith((*_POLYNOMIAL, "return")) for node in on_data)


def _coarsest(nodes: Iterable[Node]) -> float:
    return max((ROUNDING.get(type, 0) for node in nodes for type in node.type.split()), default=0)


def _sums(nodes: Iterable[Node]) -> set[str]:
    return {node.type for node in nodes if node.name == "arith.addf"}
