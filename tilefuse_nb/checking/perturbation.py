"""Could rounding have done that? Run again in f64, with each rounded number moved a little at random, and see.

A fixed tolerance cannot tell: where numbers cancel or meet a threshold, the last digit decides the whole result. A
perturbed run also marks as undefined what the program has no claim to: the results of an overflow, and of a broken
promise such as `nnan` or `nsw`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilefuse_nb.analysis.reductions import is_rounding
from tilefuse_nb.checking.arithmetic import scalar_ops
from tilefuse_nb.checking.closeness import ROUNDING, is_float, magnitude
from tilefuse_nb.checking.origins import Node, node_of
from tilefuse_nb.interpreter.data import Array, Data, Sizes, either, either_along, without_copies
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.memref_rules import load, store
from tilefuse_nb.interpreter.piecewise import piecewise
from tilefuse_nb.interpreter.reducing import reduce_lanes
from tilefuse_nb.interpreter.rules import run_op
from tilefuse_nb.interpreter.scalars import as_read_by, signed, unsigned
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.scalar import AddFOp, AddOp, AssociativeOp, ConstantOp, ScalarOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import F64, FLOAT_FORMATS, Type

_EXACT_FUNCTIONS = scalar_ops(math="absf copysign clampf floor ceil round roundeven trunc")
_EXACT = (scalar.MaxOp, scalar.MinOp, ConstantOp, *scalar_ops("select negf extf remf bitcast"), *_EXACT_FUNCTIONS)
_APPROXIMATE = (ConstantOp, scalar.BitcastOp, scalar.MathOp)  # a compiler folds the first, and expands the last
_EXPONENTIALS = scalar_ops(math="exp exp2 expm1")
_SUMS = (AddFOp, scalar.SubFOp, scalar.FmaOp)
_SIGNED_DIVISIONS = (scalar.DivSIOp, scalar.FloorDivSIOp, scalar.CeilDivSIOp)
_WRAPPING: dict[type[Op], Callable[..., Any]] = {
    scalar.AddIOp: lambda a, b: a + b,
    scalar.SubIOp: lambda a, b: a - b,
    scalar.MulIOp: lambda a, b: a * b,
    scalar.ShLIOp: lambda a, b: a * 2.0**b,
    scalar.TruncIOp: lambda a: a,
}


def in_f64(type: Type) -> float:
    return 16 * ROUNDING["f64"]


def in_its_type(type: Type) -> float:
    """Well past one rounding, since another way to compute the same may take several."""
    return (4 if type.bits == 16 else 16) * ROUNDING[type.text]


def by_one_place(type: Type) -> float:
    return ROUNDING[type.text]


@dataclass
class Perturbation:
    """How one program is perturbed."""

    random: np.random.Generator
    error_of: Callable[[Type], float] | None  # of one op, relative to its result
    changed: Collection[Node] = ()  # constants and functions that the other program has in another form
    is_reference: bool = True  # only the program that is taken to be right is excused an overflow or an underflow
    keeps_promises: bool = True
    longest_sums: dict[Type, int] = field(default_factory=dict)  # terms, in either program
    has_moved: bool = False

    def install(self, machine: Machine) -> Machine:
        self._salt = self.random.integers(2**63, dtype=np.uint64)
        machine.run_op, machine.reduce = self._run, self._reduce
        return machine

    def _run(self, machine: Machine, op: Op) -> Sequence[Data]:
        if not isinstance(op, (ScalarOp, ConstantOp, SoftmaxOp)):  # any other is excused nothing
            return run_op(machine, op)
        if isinstance(op, SoftmaxOp) and op.is_on_buffers:
            source = load(machine, op, machine.memref(op.ins[0])).array
            run_op(machine, op)
            target = machine.memref(op.outs[0])
            store(machine, op, target, self._softmax(op, source, load(machine, op, target)))
            return []
        if op.results[0].type.is_memref:
            return run_op(machine, op)
        operands, results = [machine[value].array for value in op.operands], run_op(machine, op)
        if isinstance(op, SoftmaxOp):
            return [self._softmax(op, operands[0], results[0])]
        broken = self._broken_promises(op, [*operands, results[0].array]) if isinstance(op, ScalarOp) else None
        if op.results[0].type.element.is_float:
            may_change = isinstance(op, _APPROXIMATE) and not isinstance(op, _EXACT_FUNCTIONS)
            is_changed = may_change and machine.fact(node_of, op) in self.changed
            if is_changed or not isinstance(op, _EXACT):
                results = [self._rounded(op, operands, result, is_changed) for result in results]
        return [Data(result.array, either(result.undefined, broken)) for result in results]

    def _rounded(self, op: Op, operands: list[Array], result: Data, is_changed: bool) -> Data:
        type, numbers = op.results[0].type.element, without_copies(result.array)
        size, error = magnitude(numbers), np.zeros(())
        is_ordinary = np.asarray(True)  # so that a result of 0 or infinity is an underflow or an overflow
        for operand in filter(is_float, operands):
            is_ordinary = is_ordinary & (magnitude(operand) > 0)
        if self.error_of and not isinstance(op, _EXACT):
            terms = np.maximum(size, magnitude(operands[-1])) if isinstance(op, _SUMS) else size
            error = terms * self.error_of(type)
            if self.error_of is in_f64:  # this very run is in question, and it has not rounded a short number
                error = error * ((numbers.astype(np.float32) != numbers) | _has_absorbed(op, operands, numbers))
            if self.is_reference and not isinstance(op, _SUMS):
                error = error + is_ordinary * self._least_error(type)
        if is_changed:
            place = np.maximum(size, (size > 0) * FLOAT_FORMATS[type.text].least_normal) * ROUNDING[type.text]
            if isinstance(op, ConstantOp):
                place = place * ~_is_round(size, type)
            error = error + place * (1 if type.bits == 16 else 4)
        overflows = None
        if self.is_reference and not isinstance(op, ConstantOp):
            overflows = (size > _largest(type)) | ((is_ordinary | isinstance(op, _EXPONENTIALS)) & np.isinf(numbers))
            if isinstance(op, _SUMS):  # in another order, so might this
                overflows = overflows | (magnitude(operands[0]) + magnitude(operands[-1]) > _largest(type) / 4)
        perturbed = numbers + error * piecewise(self._noise_for, numbers)
        self.has_moved |= bool(error.any())
        return Data(np.broadcast_to(perturbed, result.array.shape), either(result.undefined, _marks(overflows, result)))

    def _least_error(self, type: Type) -> float:
        assert self.error_of
        return self.error_of(type) * FLOAT_FORMATS["f64" if self.error_of is in_f64 else type.text].least_normal

    def _noise_for(self, numbers: Array) -> Array:
        """From a half to 1, of either sign. Equal numbers round alike, so they get the same, and a tie stays one."""
        mixed = np.array(numbers, np.float64, ndmin=1).view(np.uint64) ^ self._salt
        for _ in range(2):
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        half = mixed.view(np.int64) / 2.0**64
        return np.asarray(half + np.copysign(0.5, half)).reshape(numbers.shape)

    def _perturbed_sum(self, total: Array, error: Array) -> Array:
        self.has_moved |= bool(error.any())
        return np.asarray(total + error * self.random.uniform(-1, 1, total.shape))

    def _terms(self, type: Type, own: int) -> int:
        self.longest_sums[type] = max(own, self.longest_sums.get(type, 0))
        return self.longest_sums[type]

    def _softmax(self, op: SoftmaxOp, source: Array, result: Data) -> Data:
        type, axis = op.outs[0].type.element, op.dimension - op.outs[0].type.rank
        terms = self._terms(type, source.shape[axis])
        if not self.error_of:
            return result
        relative = self.error_of(type) * (4 + magnitude(source)) + _place(self.error_of, type) * terms / 2
        error = magnitude(result.array) * relative + self.is_reference * self._least_error(type)
        return Data(self._perturbed_sum(result.array, error), result.undefined)

    def _reduce(self, machine: Machine, combiner: AssociativeOp, start: Data, factors: list[Data], axes: Sizes) -> Data:
        type = combiner.result.type
        result = reduce_lanes(machine, combiner, start, factors, axes)
        marks = [self._broken_promises(combiner, [result.array])] if type.is_float else []
        for factor in (start, *factors) if type.is_float else ():
            if (broken := self._broken_promises(combiner, [factor.array])) is not None:
                marks.append(either_along(np.broadcast_to(broken, machine.lanes.shape), axes))

        def over(measure: Callable[[Array], Array], op: AssociativeOp = combiner) -> Array:
            first, *others = (Data(measure(data.array)) for data in (start, *factors))
            return reduce_lanes(machine, op, first, others, axes).array

        if not type.is_float:
            marks += [self._wraps_on_the_way(combiner, factors, over)]
        elif is_rounding(combiner):
            terms = self._terms(type, math.prod(machine.lanes.shape[axis] for axis in axes))
            size = magnitude(result.array)
            if isinstance(combiner, AddOp):
                bound = over(magnitude)
                may_overflow = bound > _largest(type) / 4
            else:
                bound, largest = size, over(lambda array: np.maximum(magnitude(array), 1))
                least = over(lambda array: np.where(magnitude(array) > 0, np.minimum(magnitude(array), 1), 1))
                may_overflow = (largest > _largest(type)) | (least < 1 / _largest(type))
            marks += [_marks(may_overflow, result)] * self.is_reference
            if self.error_of:
                # Errors add up as a random walk, but terms of one sign can all be rounded the same way.
                place = _place(self.error_of, type)
                error = magnitude(bound) * (self.error_of(type) + place * math.sqrt(terms)) + size * place * terms / 2
                error = error + (bound > 0) * self.is_reference * terms * self._least_error(type)
                result = Data(self._perturbed_sum(result.array, error), result.undefined)
        return Data(result.array, either(result.undefined, *(_marks(mark, result) for mark in marks)))

    def _wraps_on_the_way(self, combiner: ScalarOp, factors: list[Data], over: Callable[..., Array]) -> Array | None:
        """Whether a reduction that promises not to wrap would, in some order."""
        type = combiner.result.type
        ops = [combiner, *(op for value in combiner.inputs if (op := value.made_by(ScalarOp)) and len(factors) == 2)]
        flags = [flag for flag in ("nsw", "nuw") if any(op.promises(flag) for op in ops)]
        if not flags or not self.keeps_promises:
            return None
        read, room = (unsigned, type.bits) if flags == ["nuw"] else (signed, type.bits - 1)
        in_floats = (AddFOp if isinstance(combiner, AddOp) else scalar.MulFOp)(inputs=[], result_types=[F64])
        return over(lambda array: np.abs(read(array, type.bits).astype(np.float64)), in_floats) >= 2.0**room

    def _broken_promises(self, op: ScalarOp, arrays: list[Array]) -> Array | None:
        """`arrays` are the operands, and last the result."""
        if not self.keeps_promises or not (op.attributes or isinstance(op, _SIGNED_DIVISIONS)):
            return None
        tests = [test for flag, test in (("nnan", np.isnan), ("ninf", np.isinf)) if op.promises(flag)]
        marks = [test(array) for test in tests for array in filter(is_float, arrays)]
        if type(op) in _WRAPPING or "isExact" in op.attributes:
            marks += _wrapped_or_cut(op, arrays[:-1])
        if isinstance(op, _SIGNED_DIVISIONS):  # the least number, divided by -1, is undefined with no flag
            bits = op.result.type.element.bits
            marks.append((signed(arrays[0], bits) == -(2 ** (bits - 1))) & (signed(arrays[1], bits) == -1))
        broken = either(*marks)
        return None if broken is None else np.broadcast_to(broken, np.broadcast_shapes(broken.shape, arrays[-1].shape))


def _wrapped_or_cut(op: ScalarOp, operands: list[Array]) -> list[Array]:
    source, bits = op.operands[0].type.element.bits, op.result.type.element.bits
    if "isExact" in op.attributes:
        a, b = (as_read_by(op, array, source) for array in operands)
        return [a % b != 0 if isinstance(op, scalar.DivisionOp) else (a >> b) << b != a]
    marks = []
    for flag, read, low in (("nsw", signed, -(2.0 ** (bits - 1))), ("nuw", unsigned, 0.0)):
        if op.promises(flag):
            exact = _WRAPPING[type(op)](*(read(array, source).astype(np.float64) for array in operands))
            marks.append((exact <= low) if low and bits > 53 else (exact < low))  # f64 may have rounded onto the end
            marks.append(exact >= low + 2.0**bits)
    return marks


def _place(error_of: Callable[[Type], float], type: Type) -> float:
    return ROUNDING["f64" if error_of is in_f64 else type.text]


def _largest(type: Type) -> float:
    """That rounds to a finite number."""
    return FLOAT_FORMATS[type.text].largest * (1 + ROUNDING[type.text] / 8)


def _is_round(size: Array, type: Type) -> Array:
    """So that it was hardly rounded: it has few digits, or it is whole, and the type holds its neighbours too."""
    bits = FLOAT_FORMATS[type.text].fraction_bits
    return np.asarray((np.frexp(size)[0] * 2 ** (bits // 2) % 1 == 0) | ((size % 1 == 0) & (size < 2 ** (bits + 1))))


def _has_absorbed(op: Op, operands: list[Array], total: Array) -> Array:
    """A sum can be short because one term left no trace in it."""
    if not isinstance(op, AddOp | scalar.SubOp):
        return np.asarray(False)
    a, b = operands[0], operands[1] if isinstance(op, AddOp) else -operands[1]
    return np.asarray((total - a != b) | (total - b != a))


def _marks(marks: Array | None, result: Data) -> Array | None:
    return np.broadcast_to(marks, result.array.shape) if marks is not None and marks.any() else None
