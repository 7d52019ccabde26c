"""NumPy's elementwise functions. NumPy itself is asked for the type of each result."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends.tracing import elements
from tilefuse_nb.frontends.tracing.elements import BOOL, INT64, DType, Element, is_float
from tilefuse_nb.frontends.tracing.loops import (
    as_dtype,
    cast,
    dtype_or_number,
    elementwise,
    is_python_number,
    is_traced,
    loop_nest,
    operands,
    promoted,
)
from tilefuse_nb.frontends.tracing.table import UNKNOWN, traces
from tilefuse_nb.frontends.tracing.trace import Traced, expect_elements
from tilefuse_nb.frontends.tracing.ufuncs import RELATIONS, rule_of
from tilefuse_nb.frontends.tracing.views import broadcast_to
from tilefuse_nb.ir.affine import dim


def loop_types(ufunc: np.ufunc, inputs: tuple[Any, ...], out: DType | None, dtype: Any, casting: Any) -> Any:
    """The types that NumPy converts the operands to, and then its result's."""
    kinds = [dtype_or_number(each) for each in inputs]
    given = [BOOL if type(kind) is bool else type(kind) if is_python_number(kind) else kind for kind in kinds]
    signature: dict[str, Any] = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    return ufunc.resolve_dtypes((*given, out), casting=casting, **signature)


def call(
    ufunc: np.ufunc, *inputs: Any, out: DType | None = None, dtype: Any = None, casting: Any = "same_kind"
) -> Traced:
    if not (rule := rule_of(ufunc)):
        raise Error(f"cannot trace the ufunc `{ufunc.__name__}`", hint=UNKNOWN)
    if ufunc.__name__ in RELATIONS:
        inputs = (_comparable(*inputs), _comparable(*reversed(inputs)))
    *types, result = loop_types(ufunc, inputs, out, dtype, casting)
    if ufunc is np.power and not is_traced(exponent := inputs[1]):
        if not is_float(result) and np.any(np.less(exponent, 0)):
            raise Error("NumPy allows no negative power of an integer", hint="Convert the base to a float.")
        if np.ndim(exponent) == 0 and exponent == 0.5 and types[0].itemsize > 2:  # so does NumPy, which shows at -inf
            return call(np.sqrt, inputs[0], dtype=result, casting="unsafe")
    arrays = operands(*map(as_dtype, inputs, types))
    return elementwise(ufunc.__name__, arrays, result, lambda *each: rule(*map(Element.to, each, types)))


def _comparable(thing: Any, other: Any) -> Any:
    """A Python integer is compared with an integer array exactly, even if it does not fit that type."""
    kind, others = dtype_or_number(thing), np.result_type(dtype_or_number(other))
    if type(kind) is not int or others.kind not in "iu":
        return thing
    if isinstance(thing, Traced):
        return thing.new(thing.value)
    return thing if np.iinfo(others).min <= thing <= np.iinfo(others).max else np.asarray(thing)


def python_operator(ufunc: np.ufunc, *numbers: Any) -> Traced:
    """On Python numbers alone. A bool is then an integer, and the result is a Python number again."""
    is_logic = ufunc.__name__.startswith("bitwise") and promoted(*numbers) == BOOL
    if ufunc is np.power and not is_float(promoted(*numbers)):
        if is_traced(numbers[1]):
            hint = "Write the base as a float, as in `2.0 ** n`."
            raise Error("the type of this power depends on the exponent's sign, which is not known", hint=hint)
        numbers = (numbers[0], float(numbers[1]) if numbers[1] < 0 else numbers[1])
    arrays = [cast(each, INT64 if each.dtype == BOOL and not is_logic else each.dtype) for each in operands(*numbers)]
    inputs = [array if is_traced(given) or type(given) is bool else given for array, given in zip(arrays, numbers)]
    result = call(ufunc, *inputs)
    return result.new(result.value, kind="python")


@traces(np.where)
def _where(condition: Any, *choices: Any) -> Traced:
    if len(choices) != 2:
        message = "the size of `np.where(condition)` depends on the array's values"
        raise Error(message, hint="Give both choices: `np.where(condition, x, 0)`.")
    dtype = promoted(*choices)
    arrays = operands(condition, *(as_dtype(choice, dtype) for choice in choices))
    chosen = elementwise("where", arrays, dtype, lambda c, yes, no: c.to(BOOL).choose(yes.to(dtype), no.to(dtype)))
    return chosen.new(chosen.value, kind="array")


@traces(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Traced:
    bounds = {elements.maximum: min if a_min is None else a_min, elements.minimum: max if a_max is None else a_max}
    a, _ = operands(a, next(each for each in (a, *bounds.values()) if is_traced(each)))
    if a.dtype.kind in "iu":  # a Python integer past the type's range is no bound
        ends = [
            (elements.maximum, operator.le, np.iinfo(a.dtype).min),
            (elements.minimum, operator.ge, np.iinfo(a.dtype).max),
        ]
        bounds |= {
            rule: None for rule, is_past, end in ends if type(bounds[rule]) is int and is_past(bounds[rule], end)
        }
    given = {rule: bound for rule, bound in bounds.items() if bound is not None}
    dtype = promoted(a.dtype.type(0), *given.values())
    if dtype.kind in "iu" and dtype != INT64 and any(is_traced(b) and is_python_number(b) for b in given.values()):
        hint = f"Convert it first, or pass it as a np.{dtype}."
        raise Error(f"this bound is a Python integer that may not fit in {dtype}", hint=hint)

    def rule(element: Element, *limits: Element) -> Element:
        for extreme, limit in zip(given, limits):
            element = extreme(element.to(dtype), limit.to(dtype))
        return element

    return elementwise("clip", operands(a, *(as_dtype(bound, dtype) for bound in given.values())), dtype, rule)


@traces(np.round, np.around)
def _round(a: Traced, decimals: int = 0) -> Any:
    if not is_float(a.dtype):
        if decimals < 0 or a.dtype == BOOL:
            raise Error(f"cannot trace this rounding of {a.dtype}", hint="Convert it to a float first.")
        return a.view_or_copy(a.value) if a.shape else a.new(a.value)
    scale, (there, back) = 10.0 ** abs(decimals), (np.multiply, np.divide)[:: -1 if decimals < 0 else 1]
    return call(back, call(np.rint, call(there, a.new(a.value), scale)), scale)


@traces(np.astype)
def astype(x: Traced, dtype: Any, *, copy: bool = True) -> Traced:
    if not copy and x.dtype == np.dtype(dtype):
        return x
    return x.new(cast(x, np.dtype(dtype)).value, np.dtype(dtype), "array" if x.kind == "array" else "scalar")


@traces(np.copy)
def _copy(a: Traced) -> Traced:
    return a.new(a.value, kind="array")


@traces(np.full_like)
def full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    dtype, shape = np.dtype(a.dtype if dtype is None else dtype), a.shape if shape is None else shape
    expect_elements(np.broadcast_shapes(shape))
    (scalar,) = operands(as_dtype(fill_value, dtype), beside=a)
    return a.new(broadcast_to(cast(scalar, dtype), shape).value, dtype, "array")


@traces(np.zeros_like, np.empty_like)
def _zeros_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return full_like(a, 0, dtype, shape=shape)


@traces(np.ones_like)
def _ones_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return full_like(a, 1, dtype, shape=shape)


def _triangle(m: Traced, k: int, relation: str) -> Traced:
    shape = m.shape * 2 if len(m.shape) == 1 else m.shape
    if not shape:
        raise Error("a scalar has no triangle", hint="Pass an array.")
    loops = range(len(shape))

    def body(element: Element, out: Element) -> list[Element]:
        row, column = (Element.position(out.body, loop) for loop in loops[-2:])
        return [column.compare(relation, row + operator.index(k)).choose(element, 0)]

    read = (m, [dim(loop) for loop in loops[-len(m.shape) :]])
    return loop_nest(m, "triangle", shape, [read], loops, [(m.dtype, None)], body)[0]


@traces(np.tril)
def _tril(m: Traced, k: int = 0) -> Traced:
    return _triangle(m, k, "le")


@traces(np.triu)
def _triu(m: Traced, k: int = 0) -> Traced:
    return _triangle(m, k, "ge")


@traces(np.result_type)
def _result_type(*things: Any) -> DType:
    return np.result_type(*(dtype_or_number(thing) if is_traced(thing) else thing for thing in things))
