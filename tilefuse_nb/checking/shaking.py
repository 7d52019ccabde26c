"""Could rounding have done that? Run again in f64, with each rounded number moved a little at random, and see.

A fixed tolerance cannot tell: where numbers cancel or meet a threshold, the last digit decides the whole result. A
shaken run also marks as undefined what the program has no claim to: the results of an overflow, and of a broken
promise such as `nnan` or `nsw`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilefuse_nb.analysis.reductions import ROUNDING_COMBINERS, promises
from tilefuse_nb.checking.arithmetic import Node, node_of
from tilefuse_nb.checking.closeness import ROUNDING, is_float, magnitude
from tilefuse_nb.interpreter.data import Array, Data, either, either_along, without_copies
from tilefuse_nb.interpreter.machine import RULES, Machine
from tilefuse_nb.interpreter.piecewise import piecewise
from tilefuse_nb.interpreter.reducing import reduce_lanes
from tilefuse_nb.interpreter.scalars import signed, unsigned
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.scalar import AddFOp, ConstantOp
from tilefuse_nb.ir.legacy import legacy_op
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import FLOAT_FORMATS, Type, parse_type

_EXACT_FUNCTIONS = tuple(f"math.{name}" for name in ("abs", "copysign", "clampf", "floor", "ceil", "round", "trunc"))
_EXACT = (
    *(f"arith.{name}" for name in ("max", "min", "select", "negf", "extf", "remf", "constant", "bitcast")),
    *_EXACT_FUNCTIONS,
)
_APPROXIMATE = ("arith.constant", "arith.bitcast", "math.")  # a compiler folds the first, and expands the last
_SUMS = ("arith.addf", "arith.subf", "math.fma")
_SIGNED_DIVISIONS = ("arith.divsi", "arith.floordivsi", "arith.ceildivsi")
_WRAPPING: dict[str, Callable[..., Any]] = {
    "arith.addi": lambda a, b: a + b,
    "arith.subi": lambda a, b: a - b,
    "arith.muli": lambda a, b: a * b,
    "arith.shli": lambda a, b: a * 2.0**b,
    "arith.trunci": lambda a: a,
}


def in_f64(type: Type) -> float:
    return 16 * ROUNDING["f64"]


def in_its_type(type: Type) -> float:
    """Well past one rounding, since another way to compute the same may take several."""
    return (4 if type.bits == 16 else 16) * ROUNDING[type.text]


def by_one_place(type: Type) -> float:
    return ROUNDING[type.text]


@dataclass
class Shaker:
    """How one program is shaken."""

    random: np.random.Generator
    error_of: Callable[[Type], float] | None  # of one op, relative to its result
    changed: Collection[Node] = ()  # constants and functions that the other program has in another form
    is_reference: bool = True  # only the program that is taken to be right is excused an overflow or an underflow
    keeps_promises: bool = True
    longest_sums: dict[Type, int] = field(default_factory=dict)  # terms, in either program
    has_moved: bool = False

    def install(self, machine: Machine) -> Machine:
        self._salt = self.random.integers(2**63, dtype=np.uint64)
        shaken = (name for name in RULES if name.startswith(("arith.", "math.", "linalg.softmax")))
        machine.rules, machine.reduce = RULES | dict.fromkeys(shaken, self._run), self._reduce
        return machine

    def _run(self, machine: Machine, op: Op) -> Sequence[Data]:
        operands, type = [machine[value].array for value in op.operands], op.results[0].type.element
        results: Sequence[Data] = RULES[op.name](machine, op)
        broken = self._broken_promises(op, [*operands, results[0].array])
        if type.is_float:
            may_change = op.name.startswith(_APPROXIMATE) and not op.name.startswith(_EXACT_FUNCTIONS)
            is_changed = may_change and machine.fact(node_of, op) in self.changed
            if isinstance(op, SoftmaxOp):
                results = [self._softmax(op, operands[0], results[0])]
            elif is_changed or not op.name.startswith(_EXACT):
                results = [self._rounded(op, operands, result, is_changed) for result in results]
        return [Data(result.array, either(result.undefined, broken)) for result in results]

    def _rounded(self, op: Op, operands: list[Array], result: Data, is_changed: bool) -> Data:
        type, numbers = op.results[0].type.element, without_copies(result.array)
        size, error = magnitude(numbers), np.zeros(())
        is_ordinary = np.asarray(True)  # so that a result of 0 or infinity is an underflow or an overflow
        for operand in filter(is_float, operands):
            is_ordinary = is_ordinary & (magnitude(operand) > 0)
        if self.error_of and not op.name.startswith(_EXACT):
            terms = np.maximum(size, magnitude(operands[-1])) if op.name in _SUMS else size
            error = terms * self.error_of(type)
            if self.error_of is in_f64:  # this very run is in question, and it has not rounded a short number
                error = error * ((numbers.astype(np.float32) != numbers) | _has_absorbed(op, operands, numbers))
            if self.is_reference and op.name not in _SUMS:
                error = error + is_ordinary * self._least_error(type)
        if is_changed:
            place = np.maximum(size, (size > 0) * FLOAT_FORMATS[type.text].least_normal) * ROUNDING[type.text]
            if isinstance(op, ConstantOp):
                place = place * ~_is_round(size, type)
            error = error + place * (1 if type.bits == 16 else 4)
        overflows = None
        if self.is_reference and not isinstance(op, ConstantOp):
            overflows = (size > _largest(type)) | ((is_ordinary | op.name.startswith("math.exp")) & np.isinf(numbers))
            if op.name in _SUMS:  # in another order, so might this
                overflows = overflows | (magnitude(operands[0]) + magnitude(operands[-1]) > _largest(type) / 4)
        shaken = numbers + error * piecewise(self._noise_for, numbers)
        self.has_moved |= bool(error.any())
        return Data(np.broadcast_to(shaken, result.array.shape), either(result.undefined, _marks(overflows, result)))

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

    def _shaken_sum(self, total: Array, error: Array) -> Array:
        self.has_moved |= bool(error.any())
        return np.asarray(total + error * self.random.uniform(-1, 1, total.shape))

    def _terms(self, type: Type, own: int) -> int:
        self.longest_sums[type] = max(own, self.longest_sums.get(type, 0))
        return self.longest_sums[type]

    def _softmax(self, op: Op, source: Array, result: Data) -> Data:
        type, axis = op.result.type.element, op.attributes["dimension"] - op.result.type.rank
        terms = self._terms(type, source.shape[axis])
        if not self.error_of:
            return result
        relative = self.error_of(type) * (4 + magnitude(source)) + _place(self.error_of, type) * terms / 2
        error = magnitude(result.array) * relative + self.is_reference * self._least_error(type)
        return Data(self._shaken_sum(result.array, error), result.undefined)

    def _reduce(self, machine: Machine, combiner: Op, start: Data, factors: list[Data], axes: tuple[int, ...]) -> Data:
        type = combiner.result.type
        result = reduce_lanes(machine, combiner, start, factors, axes)
        marks = [self._broken_promises(combiner, [result.array])] if type.is_float else []
        for factor in (start, *factors) if type.is_float else ():
            if (broken := self._broken_promises(combiner, [factor.array])) is not None:
                marks.append(either_along(np.broadcast_to(broken, machine.lanes.shape), axes))

        def over(measure: Callable[[Array], Array], op: Op = combiner) -> Array:
            first, *others = (Data(measure(data.array)) for data in (start, *factors))
            return reduce_lanes(machine, op, first, others, axes).array

        if not type.is_float:
            marks += [self._wraps_on_the_way(combiner, factors, over)]
        elif combiner.name in ROUNDING_COMBINERS:
            terms = self._terms(type, math.prod(machine.lanes.shape[axis] for axis in axes))
            size = magnitude(result.array)
            if isinstance(combiner, AddFOp):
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
                result = Data(self._shaken_sum(result.array, error), result.undefined)
        return Data(result.array, either(result.undefined, *(_marks(mark, result) for mark in marks)))

    def _wraps_on_the_way(self, combiner: Op, factors: list[Data], over: Callable[..., Array]) -> Array | None:
        """Whether a reduction that promises not to wrap would, in some order."""
        type = combiner.result.type
        ops = [combiner, *(value.op for value in combiner.operands if value.op and len(factors) == 2)]
        flags = [flag for flag in ("nsw", "nuw") if any(promises(op, flag) for op in ops)]
        if not flags or not self.keeps_promises:
            return None
        read, room = (unsigned, type.bits) if flags == ["nuw"] else (signed, type.bits - 1)
        in_floats = legacy_op(combiner.name[:-1] + "f", result_types=[parse_type("f64")])
        return over(lambda array: np.abs(read(array, type.bits).astype(np.float64)), in_floats) >= 2.0**room

    def _broken_promises(self, op: Op, arrays: list[Array]) -> Array | None:
        """`arrays` are the operands, and last the result."""
        if not self.keeps_promises or not (op.attributes or op.name in _SIGNED_DIVISIONS):
            return None
        tests = [test for flag, test in (("nnan", np.isnan), ("ninf", np.isinf)) if promises(op, flag)]
        marks = [test(array) for test in tests for array in filter(is_float, arrays)]
        if op.name in _WRAPPING or "isExact" in op.attributes:
            marks += _wrapped_or_cut(op, arrays[:-1])
        if op.name in _SIGNED_DIVISIONS:  # the least number, divided by -1, is undefined with no flag
            bits = op.result.type.element.bits
            marks.append((signed(arrays[0], bits) == -(2 ** (bits - 1))) & (signed(arrays[1], bits) == -1))
        broken = either(*marks)
        return None if broken is None else np.broadcast_to(broken, np.broadcast_shapes(broken.shape, arrays[-1].shape))


def _wrapped_or_cut(op: Op, operands: list[Array]) -> list[Array]:
    source, bits = op.operands[0].type.element.bits, op.result.type.element.bits
    if "isExact" in op.attributes:
        a, b = ((unsigned if op.name.endswith("ui") else signed)(array, source) for array in operands)
        return [a % b != 0 if "div" in op.name else (a >> b) << b != a]
    marks = []
    for flag, read, low in (("nsw", signed, -(2.0 ** (bits - 1))), ("nuw", unsigned, 0.0)):
        if promises(op, flag):
            exact = _WRAPPING[op.name](*(read(array, source).astype(np.float64) for array in operands))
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
    if op.name not in _SUMS[:2]:
        return np.asarray(False)
    a, b = operands[0], operands[1] if isinstance(op, AddFOp) else -operands[1]
    return np.asarray((total - a != b) | (total - b != a))


def _marks(marks: Array | None, result: Data) -> Array | None:
    return np.broadcast_to(marks, result.array.shape) if marks is not None and marks.any() else None
