"""What a function does to its data, with all that only moves data left out.

Tiling and fusion change where elements go, and never which op takes which op's result. So two programs with the same
edges between their ops round, overflow and treat NaN alike, and a check need not spend trials on that. This only
decides which inputs are tried. No verdict rests on it.

In a buffer, data goes from a write to the reads that may see it: see origins.py.

An op that is known neither to compute nor to move data may do anything, so with one, every kind of input is tried.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from tilefuse_nb.analysis.reductions import Reduction
from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.checking.closeness import ROUNDING
from tilefuse_nb.checking.origins import FEW, Buffers, Node, Origins, as_destination, node_of, only_possible, union
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.dialects import affine, scalar, shaped, tensor
from tilefuse_nb.ir.dialects.bufferization import CloneOp, MaterializeInDestinationOp, ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import AssertOp, CallOp, ReturnOp
from tilefuse_nb.ir.dialects.gpu import BarrierOp
from tilefuse_nb.ir.dialects.linalg import IndexOp, SoftmaxOp
from tilefuse_nb.ir.dialects.memref import (
    DeallocOp,
    ExtractStridedMetadataOp,
    GetGlobalOp,
    LoadOp,
    MemRefCopyOp,
    StoreOp,
)
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, AssociativeOp, CmpOp, ScalarOp
from tilefuse_nb.ir.dialects.scf import ForallOp, IfOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.interfaces import ConstantLike, LoopLike, Terminator, ViewLike
from tilefuse_nb.ir.nodes import Block, Op, Value, values_in
from tilefuse_nb.ir.structured import LinalgOp, OnTensorsOrBuffers
from tilefuse_nb.ir.types import I1, INDEX

_PROMISES = ("nsw", "nuw", "nnan", "ninf", "nsz")
Kinds = tuple[type[Op], ...]


def scalar_ops(arith: str = "", math: str = "") -> Kinds:
    names = (*(f"arith.{name}" for name in arith.split()), *(f"math.{name}" for name in math.split()))
    return tuple(SCALAR_OPS[name] for name in names)


_COMPUTING = (ScalarOp, ConstantLike, affine.AffineIndexOp, SoftmaxOp, CallOp)
_MOVING: Kinds = (ViewLike, shaped.SliceOp, shaped.SizedOp, tensor.ExtractOp, tensor.InsertOp, tensor.FromElementsOp)
_MOVING += (tensor.PadOp, tensor.ConcatOp, RelayoutOp, MaterializeInDestinationOp)
_COPYING = (StoreOp, MemRefCopyOp, MaterializeInDestinationOp)  # from their first operand to their second
_MOVING += (LoadOp, ToTensorOp, ToBufferOp, CloneOp, ExtractStridedMetadataOp, DeallocOp, BarrierOp, *_COPYING)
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


_SOME_INDEX = Node(IndexOp)
_Edge = tuple[Node, object, Node]  # the user, what tells its operands and its namesakes apart, and an operand's source


def _addresses_of(op: Op) -> list[Value]:
    """The operands that say where elements are, or how many, and are not moved themselves."""
    if isinstance(op, tensor.ExtractOp | tensor.InsertOp | LoadOp | StoreOp):
        return op.indices
    if isinstance(op, shaped.SizedOp):
        return op.sizes
    if isinstance(op, shaped.ReshapeLike):
        return [op.shape]
    return values_in(entry for group, entries in op.groups.items() if op.arities[group] == "#" for entry in entries)


class Arithmetic:
    """Of a function whose calls have been written out."""

    def __init__(self, function: Op) -> None:
        self.edges: set[_Edge] = set()
        self.possible_edges: set[_Edge] = set()
        self.addresses: set[int] = set()  # the arguments from which an index, an offset or a size is computed
        self.on_data: set[Node] = set()  # the ops that see an argument's elements
        self.is_complete = True  # unless a call could not be written out
        self.has_unknown_op = False
        self._origins: dict[Value, Origins] = {}
        self._nodes: dict[Op, Node] = {}
        self._buffers = Buffers()
        self._carried: dict[Op, dict[Value, Origins]] = {}  # what a trip of each loop leaves in buffers for the next
        self._stored: set[Node] = set()
        for number, argument in enumerate(function.body.arguments):
            own = Origins.of(Node(Value, detail=str(number)), [number], [number])
            self._origins[argument] = Origins.of(_SOME_INDEX) if argument.type == INDEX else own
        self._has_grown = True
        while self._has_grown:  # what a loop yields comes round again
            self._has_grown, self._buffers.contents = False, {}
            results = self._visit(function.body)
        self._use(Node(ReturnOp), results)
        if not self.is_complete:
            ops = (op for op in module_of(function).walk() if isinstance(op, _COMPUTING))
            self.on_data |= set(map(node_of, ops))
            self.addresses |= set(range(len(function.body.arguments)))

    def _of(self, values: Iterable[Value]) -> list[Origins]:
        return [self._origins.get(value, Origins.of(_SOME_INDEX)) for value in values]

    def _read(self, values: Iterable[Value]) -> list[Origins]:
        """A memref's own origins are those of its offsets. Its elements' are in its buffer."""
        return [
            union([own, self._buffers.read(value)]) if value.type.is_memref else own
            for value in values
            for own in self._of([value])
        ]

    def _write(self, memref: Value, new: Origins) -> None:
        self._stored |= new.sure
        self._buffers.write(memref, union([new, *self._of([memref])]))

    def _visit(self, block: Block) -> list[Origins]:
        for op in (op for op in block if not isinstance(op, Terminator)):
            self._origins.update(zip(op.results, self._results_of(op)))
        return self._of(block.yielded)

    def _results_of(self, op: Op) -> Sequence[Origins]:
        if isinstance(op, OnTensorsOrBuffers):
            results = self._of_structured(op) if isinstance(op, LinalgOp) else [self._moved_or_computed(op)]
            for memref, new in zip(op.destinations, results) if op.is_on_buffers else ():
                self._write(memref, new)
            return results
        if isinstance(op, shaped.ShapeQuery | IndexOp):
            return [Origins.of(_SOME_INDEX)]
        if isinstance(op, LoopLike):
            return self._of_loop(op)
        if isinstance(op, WhileOp):
            return self._of_while(op)
        if isinstance(op, IfOp | AssertOp):
            return self._of_branches(op)
        if isinstance(op, GetGlobalOp):
            return self._of_global(op)
        if isinstance(op, scalar.SelectOp) and self._is_a_mask(op):
            return [union([self._decided_by(op.operands[0]), *self._of(op.operands[1:])])]
        return [self._moved_or_computed(op)] * len(op.results)

    def _moved_or_computed(self, op: Op) -> Origins:
        return self._moved(op) if isinstance(op, _MOVING) else self._computed(op)

    def _is_a_mask(self, op: scalar.SelectOp) -> bool:
        """It chooses by place, or between buffers, and so only moves data."""
        return op.result.type.is_memref or not self._of(op.operands)[0].arguments

    def _decided_by(self, value: Value) -> Origins:
        (condition,) = self._of([value])
        if condition.arguments:
            self._use(Node(IfOp), [condition])
        return Origins(arguments=condition.arguments)

    def _of_branches(self, op: IfOp | AssertOp) -> list[Origins]:
        decided, buffers, yielded = self._decided_by(op.condition), self._buffers, []
        before = buffers.contents
        ends = [before] * (len(op.regions) < 2)
        for region in op.regions:
            buffers.contents = dict(before)
            yielded.append(self._visit(region))
            ends.append(buffers.contents)
        for end in ends:
            buffers.join(end)
        buffers.join(dict.fromkeys(buffers.aliases.written(op), decided))
        return [union([decided, *column]) for column in zip(*yielded)]

    def _of_global(self, op: GetGlobalOp) -> list[Origins]:
        if op not in self._nodes and isinstance(value := op.definition.initial_value, Dense):
            self._nodes[op] = node_of(scalar.ConstantOp(value=value, result_types=[value.type]))
        if op in self._nodes and not self._buffers.read(op.result).possible:
            self._buffers.write(op.result, Origins.of(self._nodes[op]))
        return [Origins()]

    def _located(self, addresses: Iterable[Value]) -> Origins:
        where = union(self._of(addresses))
        self.addresses |= where.arguments
        return where

    def _moved(self, op: Op) -> Origins:
        where = self._located(addresses := _addresses_of(op))
        if where.arguments:
            self._use(Node(tensor.ExtractOp), [where])  # a gather
        target = op.operands[1] if isinstance(op, _COPYING) and not op.results else None
        sources = op.operands[:1] if target else list(Counter(op.operands) - Counter(addresses))
        moved = self._of(sources) if isinstance(op, ViewLike | ExtractStridedMetadataOp) else self._read(sources)
        if isinstance(op, tensor.InsertSliceOp) and not op.dest.op:
            moved = [*self._of([op.source]), *map(as_destination, self._of([op.dest]))]
        moved += [origins for region in op.regions for origins in self._visit(region)]
        result = union([Origins(arguments=where.arguments), *moved])
        if target:
            self._write(target, result)
        elif isinstance(op, ToBufferOp | CloneOp):
            self._buffers.write(op.result, result)
            return Origins()
        return result

    def _computed(self, op: Op) -> Origins:
        self.has_unknown_op |= not isinstance(op, _COMPUTING)
        operands = self._read(op.ins if isinstance(op, SoftmaxOp) else op.needs() if op.regions else op.operands)
        arguments = union(operands).arguments
        if op.operands and not arguments and all(_counts_places(value) for value in (*op.operands, *op.results)):
            return Origins.of(_SOME_INDEX)
        if isinstance(op, CallOp) and op.function().regions:
            self.is_complete = False
        if op not in self._nodes:
            self._nodes[op] = node_of(op)
        if isinstance(op, AssociativeOp) and not op.result.type.is_tensor:  # a sum in parts starts each from 0
            identity = Reduction(op, op.result).identity.value
            operands = [each._replace(sure=frozenset(_other_than(identity, each.sure))) for each in operands]
        self._use(self._nodes[op], operands)
        return Origins.of(self._nodes[op], arguments, union(operands).inputs)

    def _use(self, user: Node, operands: Sequence[Origins]) -> None:
        for number, origins in enumerate(operands):
            place: object = None if user.is_a(AssociativeOp) else number
            if user.is_a(scalar.MulFOp, scalar.DivFOp):  # how a product is grouped decides where it overflows
                place = place, union(operands).inputs, operands[0].inputs == operands[1].inputs
            self.edges |= {(user, place, source) for source in origins.sure}
            self.possible_edges |= {(user, place, source) for source in origins.possible}
            if origins.arguments:
                self.on_data.add(user)

    def _of_structured(self, op: LinalgOp) -> list[Origins]:
        structure, outs = op.structure, self._read(op.outs)
        self._origins.update(zip(structure.body.arguments, self._read(op.operands)))
        yielded = self._visit(structure.body)
        if any(accumulator.users for accumulator in structure.accumulators):
            self._origins.update(zip(structure.accumulators, map(union, zip(outs, yielded))))
            yielded = self._visit(structure.body)
        return [
            union([new, old if accumulator.users else Origins(possible=old.possible)])
            for new, old, accumulator in zip(yielded, outs, structure.accumulators)
        ]

    def _of_loop(self, loop: LoopLike) -> list[Origins]:
        self._located(loop.bound_values)
        starts = self._of(loop.inits)
        self._buffers.join(self._carried.get(loop, {}))
        if isinstance(loop, ForallOp):
            self._origins.update(zip(loop.iter_args, starts))
            self._visit(loop.body)
            ends = [union(map(self._inserted_by, loop.inserts(shared))) for shared in loop.iter_args]
        else:
            self._enter(loop.iter_args, starts)
            self._has_grown |= self._enter(loop.iter_args, ends := self._visit(loop.body))
        self._leave(loop)
        return [union([as_destination(start), end]) for start, end in zip(starts, ends)]

    def _of_while(self, loop: WhileOp) -> list[Origins]:
        test, body = loop.regions
        self._buffers.join(self._carried.get(loop, {}))
        self._enter(test.arguments, self._of(loop.inits))
        _, *forwarded = self._visit(test)
        decided = self._decided_by(test.yielded[0])
        self.addresses |= decided.arguments  # as a loop's bounds are
        self._enter(body.arguments, forwarded)
        self._has_grown |= self._enter(test.arguments, self._visit(body))
        self._buffers.join(dict.fromkeys(self._buffers.aliases.written(loop), decided))
        self._leave(loop)
        return [union([decided, each]) for each in forwarded]

    def _enter(self, arguments: Sequence[Value], given: Sequence[Origins]) -> bool:
        """Returns whether they may now be more than they could before."""
        earlier = [self._origins.get(argument, Origins()) for argument in arguments]
        self._origins.update(zip(arguments, map(union, zip(earlier, given))))
        return earlier != self._of(arguments)

    def _leave(self, loop: Op) -> None:
        buffers = self._buffers
        carried = {root: only_possible(buffers.read(root)) for root in buffers.aliases.written(loop)}
        self._has_grown |= carried != self._carried.get(loop, {})
        self._carried[loop] = carried

    def _inserted_by(self, insert: tensor.InsertSliceLike) -> Origins:
        self._located(_addresses_of(insert))
        return self._of([insert.source])[0]

    @cached_property
    def nodes(self) -> set[Node]:
        return (
            self.on_data
            | {node for node in self._stored if node.numbers}
            | {node for user, _, source in self.edges for node in (user, source)}
        )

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
        edges = self.edges | {edge for edge in self.possible_edges if edge[2] in self._stored}
        return {(user, source.numbers) for user, _, source in edges if user in tests} | {(n, ()) for n in tests}

    def is_within(self, other: Arithmetic) -> bool:
        """Whether the other may do all that this surely does. A later write can hide an earlier one from `edges`."""
        sources = {*other._stored, *other._nodes.values(), *(source for _, _, source in other.possible_edges)}
        used = self._stored & {source for _, _, source in self.possible_edges}
        return self.edges <= other.possible_edges and used <= sources

    def feeds_itself(self, *kinds: type[Op]) -> bool:
        """Whether such an op may take the result of another like it, as a reduction's does however it is written."""
        return any(user == source and user.is_a(*kinds) for user, _, source in self.possible_edges)


def _counts_places(value: Value) -> bool:
    """An integer, or a vector of indices or a mask."""
    return value.type.is_integer or value.type.element in (INDEX, I1)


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

        has_same_edges = first.is_within(second) and second.is_within(first)
        self.differs = is_unknown or not (has_same_edges and first.is_complete and second.is_complete)
        self.changed = first.nodes ^ second.nodes if self.differs else set()
        self.drops_a_guard = self.differs and not first.guards <= second.guards
        self.narrows = _coarsest(second.nodes) > _coarsest(first.nodes)
        self.sums_alike = _sums(first.nodes) == _sums(second.nodes)
        self.has_short_sums = any("16" in type for type in _sums(nodes))

        # The changed ones first, since there may be too many to try. A huge one stands for infinity.
        in_order = sorted(nodes, key=lambda node: (node not in self.changed, node[1:]))
        numbers = (number for node in in_order for number in node.numbers if 0 < abs(number) <= 2**64)
        self.numbers = list(dict.fromkeys(numbers))[:FEW]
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
