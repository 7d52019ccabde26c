"""The scalar body of a structured op, computed for all its iterations at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.indices import expression, shape_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dim, dims_in
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.affine import AffineApplyOp
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.dialects.scalar import AddIOp, ComplexOp, ConstantOp, MulIOp, ScalarOp, SubIOp
from tilefuse_nb.ir.dialects.tensor import ExtractOp
from tilefuse_nb.ir.dialects.vector import StepOp
from tilefuse_nb.ir.dialects.vector_memory import GatherOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import I1, INDEX, Type, vector_type
from tilefuse_nb.passes.rewriter import Failure, stem
from tilefuse_nb.passes.vectorization.builder import Place, VectorBuilder
from tilefuse_nb.passes.vectorization.vector_sizes import Lanes, Options


def expect_lane_type(op: Op, type: Type) -> None:
    if not (type.is_float or type.is_integer):
        raise Failure(f"{op} works on {type}, and a vector holds only floats and integers", hint="Leave it as it is.")


def expect_vectorizable(op: Op, body: Block, options: Options) -> None:
    for argument in body.arguments:
        expect_lane_type(op, argument.type)
    for inner in list(body)[:-1]:
        if not isinstance(inner, ScalarOp | ConstantOp | IndexOp | AffineApplyOp | ExtractOp):
            hint = "A body may hold arith and math ops, linalg.index, affine.apply and tensor.extract."
            raise Failure(f"the body of {op} holds {inner}, which has no form on vectors", hint=hint)
        for result in inner.results:
            expect_lane_type(op, result.type)
        if isinstance(inner, ExtractOp) and len(inner.indices) != 1 and not options.nd_extract:
            message = f"the body of {op} reads {inner.source}, which does not have exactly one dimension"
            raise Failure(message, hint="Add `{vectorize_nd_extract}`.")


class VectorBody:
    """Each value of the body becomes a vector with a lane for each iteration, or stays a scalar if all agree."""

    def __init__(self, builder: VectorBuilder, lanes: Lanes, arguments: Mapping[Value, Value]) -> None:
        self.builder, self.lanes, self.values = builder, lanes, dict(arguments)

    def get(self, value: Value) -> Value:
        return self.values.get(value, value)

    def vector(self, value: Value) -> Value:
        return self.builder.broadcast(self.get(value), self.lanes.shape)

    def add(self, op: Op) -> None:
        inputs = list(map(self.get, op.operands))
        if isinstance(op, IndexOp):
            results = [self._counter(op.dim)]
        elif isinstance(op, ExtractOp):
            results = [self._read(op) or self._gather(op)]
        elif not any(value.type.is_vector for value in inputs) and not (op.may_trap() and self.lanes.possibly_empty):
            results = self.builder.rewriter.clone(op, "", dict(self.values)).results
        elif isinstance(op, AffineApplyOp):
            results = [self._expand(op.map.results[0], inputs)]
        else:
            assert isinstance(op, ScalarOp) and not isinstance(op, ComplexOp)
            if op.may_trap():
                inputs[1] = self._safe_divisor(inputs[1])
            results = self.builder.like(op, list(map(self.vector, inputs))).results
        self.values.update(zip(op.results, results))

    def _safe_divisor(self, divisor: Value) -> Value:
        """Arithmetic has no mask, so a lane that is off must divide by something harmless."""
        mask = self.lanes.mask(self.builder)
        if not mask or constant_value(divisor) not in (None, 0, -1):
            return divisor
        divisor = self.vector(divisor)
        return self.builder.where(mask, divisor, self.builder.constant(1, divisor.type))

    def _counter(self, loop: int) -> Value:
        """0, 1, 2, … along that loop."""
        builder, lanes = self.builder, self.lanes
        if lanes.shape[loop] == 1:
            return builder.index(0)
        steps = builder.make(StepOp(), vector_type([lanes.shape[loop]], INDEX), "steps")
        return builder.arrange(steps, [loop], lanes.loops, lanes.shape)

    def _expand(self, sum: Index, inputs: Sequence[Value]) -> Value:
        """An affine expression, in the ops of arith."""
        builder, constant = self.builder, index.constant_of(sum)
        total = builder.index(constant) if constant or isinstance(sum, int) else None
        for atom, factor in index.terms_of(sum).items():
            term = self._expand_atom(atom, inputs)
            term = term if factor == 1 else builder.elementwise(MulIOp, term, builder.index(factor))
            total = builder.elementwise(AddIOp, total, term) if total else term
        assert total
        return total

    def _expand_atom(self, atom: Atom, inputs: Sequence[Value]) -> Value:
        if isinstance(atom, Dim):
            return inputs[atom.position]
        assert isinstance(atom, Call)
        apply, (left, *others) = self.builder.elementwise, [self._expand(part, inputs) for part in atom.arguments]
        if atom.function == "*":
            for factor in others:
                left = apply(MulIOp, left, factor)
            return left
        divisor = self._safe_divisor(others[0])
        quotient = apply(scalar.CeilDivSIOp if atom.function == "ceildiv" else scalar.FloorDivSIOp, left, divisor)
        return apply(SubIOp, left, apply(MulIOp, quotient, divisor)) if atom.function == "mod" else quotient

    # tensor.extract

    def _in_terms_of_loops(self, subscript: Value) -> Index | None:
        """With a `Dim` for each loop. None if it varies in any other way, as a subscript that is itself read does."""
        found, known = expression(subscript), dict[Atom, Index]()
        for atom in index.variables(found):
            if isinstance(atom, Value) and atom in self.values:
                if not self.values[atom].type.is_vector:
                    known[atom] = expression(self.values[atom])
                elif counter := atom.made_by(IndexOp):
                    known[atom] = dim(counter.dim)
                else:
                    return None
        return index.substitute(found, known)

    def _read(self, op: ExtractOp) -> Value | None:
        """One element for all lanes, or neighbouring elements for neighbouring lanes."""
        builder, lanes = self.builder, self.lanes
        starts, axis_of = [], dict[int, int]()
        for axis, subscript in enumerate(map(self._in_terms_of_loops, op.indices)):
            if subscript is None:
                return None
            for loop in dims_in(subscript)[:1]:
                if axis_of.setdefault(loop, axis) != axis or dims_in(subscript := subscript - dim(loop)):
                    return None
            starts.append(subscript)
        idle = [loop for loop in lanes.possibly_empty if loop not in axis_of]  # if one is empty, nothing may be read
        if idle and starts and not axis_of:
            return None
        indices = list(map(builder.index, starts))
        if not axis_of:
            return builder.make(ExtractOp(source=op.source, indices=indices), op.result.type, stem(op.result))
        shape = lanes.shape_along(list(axis_of))
        sizes = [
            index.minimum(lanes.sizes[loop], *(lanes.sizes[other] * lanes.shape[loop] for other in idle))
            for loop in axis_of
        ]
        axes = [axis_of.get(loop, ~loop) for loop in lanes.loops]
        return builder.read(
            Place(op.source, indices, axes, [True] * len(axes), builder.mask(sizes, shape)), lanes.shape
        )

    def _gather(self, op: ExtractOp) -> Value:
        """Each lane has its own offset from the start of the tensor."""
        builder, shape = self.builder, self.lanes.shape
        source, (offsets, *inner) = op.source, map(self.get, op.indices)
        mask = self.lanes.mask(builder) or builder.constant(1, vector_type(shape, I1))
        for subscript, size in zip(inner, shape_of(source)[1:]):
            offsets = builder.elementwise(AddIOp, builder.elementwise(MulIOp, offsets, builder.index(size)), subscript)
        unread = builder.constant(0, vector_type(shape, op.result.type))
        start = builder.start_of(source).indices
        gather = GatherOp(base=source, indices=start, offsets=self.vector(offsets), mask=mask, passthru=unread)
        return builder.make(gather, unread.type, stem(op.result))
