"""The arith, math and affine ops on NumPy: one row for each."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tilefuse_nb.interpreter.data import Array, Data, broadcast, dtype_of, either, over_tensor
from tilefuse_nb.interpreter.lanes import uniform
from tilefuse_nb.interpreter.machine import Machine, Rules, RunTimeSizes
from tilefuse_nb.interpreter.piecewise import as_type, piecewise
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dim
from tilefuse_nb.ir.attributes import Dense, Number
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.flags import ROUNDING_MODES
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, CmpOp, DivisionOp, ScalarOp, ShiftOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import ConstantLike, SameShape
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import FLOAT_FORMATS, Type

Function = Callable[..., Any]
RULES = Rules()


def signed(array: Array, bits: int) -> Array:
    """Integers are stored sign-extended, but for i1, which is a bool."""
    return -array.astype(np.int8) if bits == 1 else array


def unsigned(array: Array, bits: int) -> Array:
    return array.astype(np.uint64) & np.uint64((1 << bits) - 1)


def as_read_by(op: ScalarOp, array: Array, bits: int) -> Array:
    return unsigned(array, bits) if op.is_unsigned else signed(array, bits)


def wrapped(array: Any, type: Type) -> Array:
    """An integer result, cut to the type's width."""
    array, dtype, bits = np.asarray(array), dtype_of(type), type.element.bits
    if bits == 1:
        return np.asarray(array if array.dtype == bool else array & 1, bool)
    spare = dtype.itemsize * 8 - bits
    array = array.astype(dtype, copy=False)
    return np.asarray((array << spare) >> spare if spare else array)


def _by_element(function: Callable[[Any], Any], dtype: Any = np.float64) -> Function:
    """For what NumPy lacks. A generator, unlike `np.vectorize`, can be interrupted."""
    return lambda array: np.fromiter((function(x) for x in array.flat), dtype, array.size).reshape(array.shape)


def _maximum(a: Array, b: Array) -> Array:
    """NumPy's own may take -0.0 over 0.0."""
    larger = np.asarray(np.maximum(a, b))
    np.add(a, b, out=larger, where=(a == 0) & (b == 0))
    return larger


def _minimum(a: Array, b: Array) -> Array:
    return -_maximum(-a, -b)


def _halves(x: Array) -> tuple[Array, Array]:
    """Two doubles of 26 bits each that add up to x, so that their products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _multiply_add(a: Array, b: Array, c: Array) -> Array:
    """The product is not rounded. That of narrower floats fits a double; that of doubles gets back what it lost."""
    product = a.astype(np.float64) * b
    total = product + c
    if a.dtype != np.float64:
        return np.asarray(total)
    (a_high, a_low), (b_high, b_low), added = _halves(a), _halves(b), total - product
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    lost = lost + ((product - (total - added)) + (c - added))
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total)


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.copysign(1, x), whole).astype(x.dtype)


def _divide_towards_zero(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _integer_power(base: Array, exponent: Array) -> Array:
    """With a negative exponent only 1 and -1 give anything but 0."""
    return np.where(
        (exponent >= 0) | (np.abs(base) == 1), np.power(base, np.where(exponent < 0, exponent & 1, exponent)), 0
    )


def _ceildiv(a: Array, b: Array) -> Any:
    return a // b + (a % b != 0)


def _math(**functions: Function) -> dict[type[ScalarOp], Function]:
    return {SCALAR_OPS[f"math.{name}"]: function for name, function in functions.items()}


def _arith(**functions: Function) -> dict[type[ScalarOp], Function]:
    return {SCALAR_OPS[f"arith.{name}"]: function for name, function in functions.items()}


_SAME_NAME = "cbrt ceil copysign cos cosh exp exp2 expm1 floor log log10 log1p log2 sin sinh sqrt tan tanh trunc"
_SAME_NUMBER = "extf truncf extsi extui trunci index_cast index_castui sitofp uitofp"
FUNCTIONS = {
    **_arith(**dict.fromkeys(_SAME_NUMBER.split(), np.asarray)),
    # On floats.
    **_arith(addf=np.add, subf=np.subtract, mulf=np.multiply, divf=np.divide, remf=np.fmod, negf=np.negative),
    **_arith(maximumf=_maximum, minimumf=_minimum, maxnumf=np.fmax, minnumf=np.fmin),
    **_math(**{name: getattr(np, name) for name in _SAME_NAME.split()}),
    **_math(acos=np.acos, acosh=np.acosh, asin=np.asin, asinh=np.asinh, atan=np.atan, atanh=np.atanh, atan2=np.atan2),
    **_math(absf=np.abs, round=_round_half_away, roundeven=np.rint, isnan=np.isnan, isinf=np.isinf),
    **_math(powf=np.power, fpowi=lambda x, n: x.astype(np.float64) ** (-1 * n if n.dtype == bool else n)),
    **_math(erf=_by_element(math.erf), erfc=_by_element(math.erfc), rsqrt=lambda x: 1 / np.sqrt(x)),
    **_math(fma=_multiply_add, sincos=lambda x: (np.sin(x), np.cos(x)), isfinite=np.isfinite),
    **_math(clampf=lambda x, low, high: _minimum(_maximum(x, low), high)),
    # On integers, read with or without a sign as the op says.
    **_arith(addi=np.add, subi=np.subtract, muli=np.multiply, remsi=np.fmod, remui=np.remainder),
    **_arith(divsi=_divide_towards_zero, divui=np.floor_divide),
    **_arith(floordivsi=np.floor_divide, ceildivsi=_ceildiv, ceildivui=_ceildiv),
    **_arith(maxsi=np.maximum, maxui=np.maximum, minsi=np.minimum, minui=np.minimum),
    **_arith(andi=np.bitwise_and, ori=np.bitwise_or, xori=np.bitwise_xor),
    **_arith(shli=np.left_shift, shrsi=np.right_shift, shrui=np.right_shift),
    **_math(absi=np.abs, ipowi=_integer_power),
}
_EXTENDED = _arith(addui_extended=operator.add, mulsi_extended=operator.mul, mului_extended=operator.mul)
_CTLZ, _CTTZ, _CTPOP = (SCALAR_OPS[f"math.{name}"] for name in ("ctlz", "cttz", "ctpop"))
_SLOW = {SCALAR_OPS["math.erf"], SCALAR_OPS["math.erfc"], _CTLZ, _CTTZ, *_EXTENDED}  # Python applies them by element
_ORDERS = {word: getattr(operator, word) for word in ("eq", "ne", "lt", "le", "gt", "ge")}


def apply(machine: Machine, op: ScalarOp, operands: list[Data], source: Type, target: Type) -> list[Data]:
    arrays, bits = [operand.array for operand in operands], source.element.bits
    undefined = either(*(operand.undefined for operand in operands))
    if not source.element.is_float:
        arrays = [as_read_by(op, array, bits) for array in arrays]
        if isinstance(op, (DivisionOp, ShiftOp)):
            poison = arrays[1] == 0 if isinstance(op, DivisionOp) else unsigned(arrays[1], bits) >= bits
            if poison.any():
                undefined, arrays[1] = either(undefined, poison), np.where(poison, np.ones_like(arrays[1]), arrays[1])
    made = piecewise(FUNCTIONS[type(op)], *arrays)
    return [Data(converted(machine, each, target), undefined) for each in (made if isinstance(made, tuple) else [made])]


def converted(machine: Machine, array: Any, type: Type) -> Array:
    return as_type(np.asarray(array), machine.dtype(type)) if type.element.is_float else wrapped(array, type)


def expect_one_shape(machine: Machine, op: SameShape) -> None:
    if op.results[0].type.rank and not RunTimeSizes(machine, op).fit():
        raise machine.fault("shape", f"{op} has operands of different shapes", op)


def cost_of(op: Op) -> int:
    """For each element."""
    return 200 if type(op) in _SLOW else 1


def _operands(machine: Machine, op: ScalarOp) -> list[Data]:
    operands = [machine[operand] for operand in op.operands]
    expect_one_shape(machine, op)
    shape = broadcast(*(operand.array.shape for operand in operands))
    machine.reserve(shape, op.results[0].type.rank)
    machine.spend(math.prod(shape) * (cost_of(op) - 1))
    return operands


@RULES.of(*FUNCTIONS)
def _from_table(machine: Machine, op: ScalarOp) -> list[Data]:
    operands = _operands(machine, op)
    results = apply(machine, op, operands, op.operands[0].type, op.results[0].type)
    if isinstance(mode := op.attributes.get("roundingmode"), Number) and not machine.wide:
        results[0].array = _rounded(operands[0].array, results[0].array, ROUNDING_MODES[int(mode.value)])
    return results


def _rounded(exact: Array, nearest: Array, mode: str) -> Array:
    """From the nearest float, step to the neighbour that the rounding mode asks for."""
    back = nearest.astype(exact.dtype)
    other = np.nextafter(nearest, np.where(back < exact, np.inf, -np.inf).astype(nearest.dtype))
    is_tie = np.abs(other.astype(exact.dtype) - exact) == np.abs(back - exact)
    wrong = {
        "downward": back > exact,
        "upward": back < exact,
        "toward_zero": np.abs(back) > np.abs(exact),
        "to_nearest_away": is_tie & (np.abs(back) < np.abs(exact)),
    }.get(mode, False)
    return np.where(wrong, other, nearest)


@RULES.of(CmpOp)
def _compare(machine: Machine, op: CmpOp) -> list[Data]:
    left, right = _operands(machine, op)
    a, b, word = left.array, right.array, op.predicate
    if not op.on_floats:
        view, bits = unsigned if word[0] == "u" else signed, op.operands[0].type.element.bits
        truth = _ORDERS[word[-2:]](view(a, bits), view(b, bits))
    else:
        unordered = np.isnan(a) | np.isnan(b)
        ordered_truth = _ORDERS[word[1:]](a, b) if word[1:] in _ORDERS else word in ("ord", "true")
        truth = np.where(unordered, word[0] in "ut", ordered_truth)
    return [Data(truth, either(left.undefined, right.undefined))]


@RULES.of(scalar.SelectOp)
def _select(machine: Machine, op: scalar.SelectOp) -> list[Data]:
    condition, yes, no = (machine[operand] for operand in op.operands)
    if op.result.type.is_memref:
        return [yes if uniform(machine.index(op.operands[0], op)) else no]
    expect_one_shape(machine, op)
    if not op.operands[0].type.is_tensor:
        condition = over_tensor(condition, yes.shape(op.result.type.rank))
    machine.reserve(broadcast(condition.array.shape, yes.array.shape, no.array.shape), op.result.type.rank)
    chosen, comparison = None, op.operands[0].made_by(CmpOp)
    is_extreme = comparison and set(comparison.operands) == set(op.operands[1:])  # the condition's mask has both
    if not is_extreme and (yes.undefined is not None or no.undefined is not None):
        chosen = np.where(condition.array, yes.mask(), no.mask())
    return [Data(piecewise(np.where, condition.array, yes.array, no.array), either(condition.undefined, chosen))]


@RULES.of(scalar.FPToSIOp, scalar.FPToUIOp)
def _to_integer(machine: Machine, op: ScalarOp) -> list[Data]:
    (source,), bits = _operands(machine, op), op.result.type.element.bits
    low, high = (0.0, 2.0**bits) if op.is_unsigned else (-(2.0 ** (bits - 1)), 2.0 ** (bits - 1))
    whole = np.trunc(source.array.astype(np.float64))
    fits = (low <= whole) & (whole < high)
    integers = np.where(fits, whole, 0).astype(np.int64 if low else np.uint64)
    return [Data(wrapped(integers, op.result.type), either(source.undefined, None if fits.all() else ~fits))]


@RULES.of(scalar.BitcastOp)
def _bitcast(machine: Machine, op: ScalarOp) -> list[Data]:
    (source,) = _operands(machine, op)
    bits = source.array.astype(dtype_of(op.operands[0].type)).view(dtype_of(op.result.type))
    return [Data(bits.astype(machine.dtype(op.result.type)), source.undefined)]


@RULES.of(SCALAR_OPS["math.isnormal"])
def _is_normal(machine: Machine, op: ScalarOp) -> list[Data]:
    (source,) = _operands(machine, op)
    smallest = FLOAT_FORMATS[op.operands[0].type.element.text].least_normal
    return [Data(np.isfinite(source.array) & (np.abs(source.array.astype(np.float64)) >= smallest), source.undefined)]


@RULES.of(_CTLZ, _CTTZ, _CTPOP)
def _count_bits(machine: Machine, op: ScalarOp) -> list[Data]:
    (source,), bits = _operands(machine, op), op.result.type.element.bits

    def count(element: Any) -> int:
        value = int(element)
        return bits - value.bit_length() if type(op) is _CTLZ or not value else (value & -value).bit_length() - 1

    function = np.bitwise_count if type(op) is _CTPOP else _by_element(count, np.int64)
    return [Data(wrapped(piecewise(function, unsigned(source.array, bits)), op.result.type), source.undefined)]


@RULES.of(*_EXTENDED)
def _extended(machine: Machine, op: ScalarOp) -> list[Data]:
    operands, bits = _operands(machine, op), op.operands[0].type.element.bits
    a, b = (as_read_by(op, operand.array, bits).astype(object) for operand in operands)
    exact, undefined = _EXTENDED[type(op)](a, b), either(*(operand.undefined for operand in operands))
    halves = (np.asarray(half & (2**bits - 1), dtype=np.uint64) for half in (exact, exact >> bits))
    return [Data(wrapped(half, result.type), undefined) for half, result in zip(halves, op.results)]


def constant_array(op: ConstantLike) -> Array:
    return dense_array(op.value, op.result.type)


def dense_array(value: Dense | Number | int, type: Type) -> Array:
    dtype, shape = dtype_of(type), tuple(size or 0 for size in type.shape)
    elements = value.elements() if isinstance(value, Dense) else [value.value if isinstance(value, Number) else value]
    if type.element.is_float:
        numbers = np.frombuffer(elements, dtype) if isinstance(elements, bytes) else np.array(elements, np.float64)
        array = numbers.astype(dtype, copy=False)
    elif not isinstance(elements, bytes):
        array = wrapped(np.array([int(element) % 2**64 for element in elements], np.uint64), type)
    elif dtype.kind == "b" and len(elements) == (math.prod(shape) + 7) // 8:
        array = np.unpackbits(np.frombuffer(elements, np.uint8), count=math.prod(shape), bitorder="little").astype(bool)
    else:
        digits = np.frombuffer(elements, np.uint8).reshape(-1, (type.element.bits + 7) // 8)
        words = np.pad(digits, ((0, 0), (0, dtype.itemsize - digits.shape[1]))).view(f"<u{dtype.itemsize}")
        array = wrapped(words.ravel(), type)
    return array.reshape(shape if array.size == math.prod(shape) else ())


@RULES.of(scalar.ConstantOp)
def _constant(machine: Machine, op: scalar.ConstantOp) -> list[Data]:
    type = op.result.type
    array = machine.fact(constant_array, op).astype(machine.dtype(type), copy=False)
    return [Data(np.broadcast_to(array, [size or 0 for size in type.shape]) if type.rank else array)]


_INDEX_FUNCTIONS: dict[str, Function] = {
    "*": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "floordiv": np.floor_divide,
    "ceildiv": lambda a, b: -(-a // b),
    "mod": np.remainder,
}


def call_on_arrays(function: str, arguments: list[Any]) -> Any:
    """For `index.evaluate`. Raises ZeroDivisionError if a divisor is not positive."""
    if function in index.DIVISIONS and np.any(arguments[1] <= 0):
        raise ZeroDivisionError
    return reduce(_INDEX_FUNCTIONS[function], arguments)


def evaluate(expression: Index, inputs: list[Array]) -> Array:
    """An expression over a map's inputs."""
    known: dict[Atom, Any] = {Dim(position): value for position, value in enumerate(inputs)}
    return np.asarray(index.evaluate(expression, known, call=call_on_arrays), np.int64)


def _expressions(op: AffineIndexOp) -> list[Index]:
    return op.meaning([dim(position) for position in range(len(op.entries))])


@RULES.of(AffineIndexOp)
def _affine(machine: Machine, op: AffineIndexOp) -> list[Data]:
    inputs = [np.asarray(entry, np.int64) if isinstance(entry, int) else machine[entry].array for entry in op.entries]
    machine.reserve(broadcast(*(array.shape for array in inputs)), 0)
    undefined = either(*(machine[operand].undefined for operand in op.operands))
    try:
        return [Data(evaluate(expression, inputs), undefined) for expression in machine.fact(_expressions, op)]
    except ZeroDivisionError:
        raise machine.fault("undefined", f"{op} divides by a number that is not positive", op) from None
