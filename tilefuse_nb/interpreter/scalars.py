"""The arith, math and affine ops on NumPy: one row for each."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tilefuse_nb.interpreter.data import Array, Data, broadcast, dtype_of, either, over_tensor
from tilefuse_nb.interpreter.machine import Machine, rule
from tilefuse_nb.interpreter.piecewise import as_type, piecewise
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dim
from tilefuse_nb.ir.attributes import Dense, Number
from tilefuse_nb.ir.dialects.flags import ROUNDING_MODES
from tilefuse_nb.ir.dialects.scalar import CmpFOp, CmpIOp, FPToSIOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.legacy import AFFINE_OPS, meaning
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import FLOAT_FORMATS, Type

Function = Callable[..., Any]


def signed(array: Array, bits: int) -> Array:
    """Integers are stored sign-extended, but for i1, which is a bool."""
    return -array.astype(np.int8) if bits == 1 else array


def unsigned(array: Array, bits: int) -> Array:
    return array.astype(np.uint64) & np.uint64((1 << bits) - 1)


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


def _math(**functions: Function) -> dict[str, Function]:
    return {f"math.{name}": function for name, function in functions.items()}


def _arith(**functions: Function) -> dict[str, Function]:
    return {f"arith.{name}": function for name, function in functions.items()}


_SAME_NAME = "cbrt ceil copysign cos cosh exp exp2 expm1 floor log log10 log1p log2 sin sinh sqrt tan tanh trunc"
ON_FLOATS: dict[str, Function] = {
    **_arith(addf=np.add, subf=np.subtract, mulf=np.multiply, divf=np.divide, remf=np.fmod, negf=np.negative),
    **_arith(maximumf=_maximum, minimumf=_minimum, maxnumf=np.fmax, minnumf=np.fmin),
    **_arith(extf=np.asarray, truncf=np.asarray),
    **_math(isnan=np.isnan, isinf=np.isinf, isfinite=np.isfinite),
    **_math(**{name: getattr(np, name) for name in _SAME_NAME.split()}),
    **_math(
        **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")}
    ),
    **_math(
        absf=np.abs,
        powf=np.power,
        fpowi=lambda x, n: x.astype(np.float64) ** (-1 * n if n.dtype == bool else n),
        round=_round_half_away,
        roundeven=np.rint,
    ),
    **_math(erf=_by_element(math.erf), erfc=_by_element(math.erfc), rsqrt=lambda x: 1 / np.sqrt(x)),
    **_math(fma=_multiply_add, sincos=lambda x: (np.sin(x), np.cos(x))),
    **_math(clampf=lambda x, low, high: _minimum(_maximum(x, low), high)),
}
ON_SIGNED: dict[str, Function] = {
    **_arith(
        addi=np.add, subi=np.subtract, muli=np.multiply, andi=np.bitwise_and, ori=np.bitwise_or, xori=np.bitwise_xor
    ),
    **_arith(
        divsi=_divide_towards_zero,
        floordivsi=np.floor_divide,
        ceildivsi=lambda a, b: a // b + (a % b != 0),
        remsi=np.fmod,
    ),
    **_arith(maxsi=np.maximum, minsi=np.minimum, shli=np.left_shift, shrsi=np.right_shift),
    **_arith(extsi=np.asarray, trunci=np.asarray, index_cast=np.asarray, sitofp=np.asarray),
    **_math(absi=np.abs, ipowi=_integer_power),
}
ON_UNSIGNED: dict[str, Function] = {
    **_arith(
        divui=np.floor_divide, ceildivui=lambda a, b: a // b + (a % b != 0), remui=np.remainder, shrui=np.right_shift
    ),
    **_arith(maxui=np.maximum, minui=np.minimum, extui=np.asarray, index_castui=np.asarray, uitofp=np.asarray),
    **_math(ctpop=np.bitwise_count),
}
_ORDERS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_DIVISIONS = {f"arith.{name}" for name in ("divsi", "divui", "floordivsi", "ceildivsi", "ceildivui", "remsi", "remui")}
_SHIFTS = {"arith.shli", "arith.shrsi", "arith.shrui"}
_SLOW = 200  # what a function that Python applies element by element costs


def apply(machine: Machine, name: str, operands: list[Data], source: Type, target: Type) -> list[Data]:
    arrays, bits = [operand.array for operand in operands], source.element.bits
    undefined = either(*(operand.undefined for operand in operands))
    if name in ON_FLOATS:
        results = piecewise(ON_FLOATS[name], *arrays)
    else:
        arrays = [(signed if name in ON_SIGNED else unsigned)(array, bits) for array in arrays]
        if name in _DIVISIONS or name in _SHIFTS:
            poison = arrays[1] == 0 if name in _DIVISIONS else unsigned(arrays[1], bits) >= bits
            if poison.any():
                undefined, arrays[1] = either(undefined, poison), np.where(poison, np.ones_like(arrays[1]), arrays[1])
        results = piecewise(ON_SIGNED.get(name) or ON_UNSIGNED[name], *arrays)
    return [
        Data(converted(machine, result, target), undefined)
        for result in (results if isinstance(results, tuple) else [results])
    ]


def converted(machine: Machine, array: Any, type: Type) -> Array:
    return as_type(np.asarray(array), machine.dtype(type)) if type.element.is_float else wrapped(array, type)


def _check_shapes(machine: Machine, op: Op) -> None:
    if op.results[0].type.rank and len({machine.shape(value) for value in op.operands if value.type.is_tensor}) > 1:
        raise machine.fault("shape", f"{op} has operands of different shapes", op)


def cost_of(op: Op) -> int:
    """For each element."""
    return _SLOW if op.name.endswith(("erf", "erfc", "ctlz", "cttz", "_extended")) else 1


def _operands(machine: Machine, op: Op) -> list[Data]:
    operands = [machine[operand] for operand in op.operands]
    rank = op.results[0].type.rank
    _check_shapes(machine, op)
    shape = broadcast(*(operand.array.shape for operand in operands))
    machine.reserve(shape, rank)
    machine.spend(math.prod(shape) * (cost_of(op) - 1))
    return operands


@rule(*ON_FLOATS, *ON_SIGNED, *ON_UNSIGNED)
def _from_table(machine: Machine, op: Op) -> list[Data]:
    operands = _operands(machine, op)
    results = apply(machine, op.name, operands, op.operands[0].type, op.results[0].type)
    if "roundingmode" in op.attributes and not machine.wide:
        results[0].array = _rounded(
            operands[0].array, results[0].array, ROUNDING_MODES[op.attributes["roundingmode"].value]
        )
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


@rule("arith.cmpi", "arith.cmpf")
def _compare(machine: Machine, op: Op) -> list[Data]:
    left, right = _operands(machine, op)
    a, b, word = left.array, right.array, op.predicate
    if isinstance(op, CmpIOp):
        view, bits = unsigned if word[0] == "u" else signed, op.operands[0].type.element.bits
        truth = _ORDERS[word[-2:]](view(a, bits), view(b, bits))
    else:
        unordered = np.isnan(a) | np.isnan(b)
        ordered_truth = _ORDERS[word[1:]](a, b) if word[1:] in _ORDERS else word in ("ord", "true")
        truth = np.where(unordered, word[0] in "ut", ordered_truth)
    return [Data(truth, either(left.undefined, right.undefined))]


@rule("arith.select")
def _select(machine: Machine, op: Op) -> list[Data]:
    condition, yes, no = (machine[operand] for operand in op.operands)
    _check_shapes(machine, op)
    if not op.operands[0].type.is_tensor:
        condition = over_tensor(condition, yes.shape(op.result.type.rank))
    machine.reserve(broadcast(condition.array.shape, yes.array.shape, no.array.shape), op.result.type.rank)
    chosen, comparison = None, op.operands[0].made_by(CmpFOp, CmpIOp)
    is_extreme = comparison and set(comparison.operands) == set(op.operands[1:])  # the condition's mask has both
    if not is_extreme and (yes.undefined is not None or no.undefined is not None):
        chosen = np.where(condition.array, yes.mask(), no.mask())
    return [Data(piecewise(np.where, condition.array, yes.array, no.array), either(condition.undefined, chosen))]


@rule("arith.fptosi", "arith.fptoui")
def _to_integer(machine: Machine, op: Op) -> list[Data]:
    (source,), bits = _operands(machine, op), op.result.type.element.bits
    low, high = (-(2.0 ** (bits - 1)), 2.0 ** (bits - 1)) if isinstance(op, FPToSIOp) else (0.0, 2.0**bits)
    whole = np.trunc(source.array.astype(np.float64))
    fits = (low <= whole) & (whole < high)
    integers = np.where(fits, whole, 0).astype(np.int64 if low else np.uint64)
    return [Data(wrapped(integers, op.result.type), either(source.undefined, None if fits.all() else ~fits))]


@rule("arith.bitcast")
def _bitcast(machine: Machine, op: Op) -> list[Data]:
    (source,) = _operands(machine, op)
    bits = source.array.astype(dtype_of(op.operands[0].type)).view(dtype_of(op.result.type))
    return [Data(bits.astype(machine.dtype(op.result.type)), source.undefined)]


@rule("math.isnormal")
def _is_normal(machine: Machine, op: Op) -> list[Data]:
    (source,) = _operands(machine, op)
    smallest = FLOAT_FORMATS[op.operands[0].type.element.text].least_normal
    return [Data(np.isfinite(source.array) & (np.abs(source.array.astype(np.float64)) >= smallest), source.undefined)]


@rule("math.ctlz", "math.cttz")
def _count_zeros(machine: Machine, op: Op) -> list[Data]:
    (source,), bits = _operands(machine, op), op.result.type.element.bits

    def count(element: Any) -> int:
        value = int(element)
        return bits - value.bit_length() if op.name == "math.ctlz" or not value else (value & -value).bit_length() - 1

    return [Data(wrapped(_by_element(count, np.int64)(unsigned(source.array, bits)), op.result.type), source.undefined)]


@rule("arith.addui_extended", "arith.mulsi_extended", "arith.mului_extended")
def _extended(machine: Machine, op: Op) -> list[Data]:
    operands, bits = _operands(machine, op), op.operands[0].type.element.bits
    a, b = ((signed if "si" in op.name else unsigned)(operand.array, bits).astype(object) for operand in operands)
    exact, undefined = a + b if "add" in op.name else a * b, either(*(operand.undefined for operand in operands))
    halves = (np.asarray(half & (2**bits - 1), dtype=np.uint64) for half in (exact, exact >> bits))
    return [Data(wrapped(half, result.type), undefined) for half, result in zip(halves, op.results)]


def constant_array(op: Op) -> Array:
    value, type = op.attributes["value"], op.result.type
    dtype, shape = dtype_of(type), tuple(size or 0 for size in type.shape)
    elements = value.elements() if isinstance(value, Dense) else [value.value if isinstance(value, Number) else value]
    if not isinstance(elements, bytes):
        is_float = type.element.is_float
        array = (
            np.array(elements, np.float64).astype(dtype)
            if is_float
            else wrapped(np.array([int(e) % 2**64 for e in elements], np.uint64), type)
        )
    elif dtype.kind == "b" and len(elements) == (math.prod(shape) + 7) // 8:
        array = np.unpackbits(np.frombuffer(elements, np.uint8), count=math.prod(shape), bitorder="little").astype(bool)
    elif type.element.is_float:
        array = np.frombuffer(elements, dtype)
    else:
        digits = np.frombuffer(elements, np.uint8).reshape(-1, (type.element.bits + 7) // 8)
        array = wrapped(
            np.pad(digits, ((0, 0), (0, dtype.itemsize - digits.shape[1]))).view(f"<u{dtype.itemsize}").ravel(), type
        )
    return array.reshape(shape if array.size == math.prod(shape) else ())


@rule("arith.constant")
def _constant(machine: Machine, op: Op) -> list[Data]:
    array = machine.fact(constant_array, op).astype(machine.dtype(op.result.type), copy=False)
    return [
        Data(np.broadcast_to(array, [size or 0 for size in op.result.type.shape]) if op.result.type.rank else array)
    ]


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
    return np.asarray(index.evaluate(expression, known, call=call_on_arrays))


def _expressions(op: Op) -> list[Index]:
    return meaning(op, [dim(position) for position in range(sum(map(len, op.groups.values())))])


@rule(*AFFINE_OPS)
def _affine(machine: Machine, op: Op) -> list[Data]:
    inputs = [np.asarray(x) if isinstance(x, int) else machine[x].array for group in op.groups.values() for x in group]
    machine.reserve(broadcast(*(array.shape for array in inputs)), 0)
    undefined = either(*(machine[operand].undefined for operand in op.operands))
    try:
        return [Data(evaluate(expression, inputs), undefined) for expression in machine.fact(_expressions, op)]
    except ZeroDivisionError:
        raise machine.fault("undefined", f"{op} divides by a number that is not positive", op) from None
