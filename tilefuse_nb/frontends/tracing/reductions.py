"""NumPy's reductions. Each is a fill with the neutral element, and an op that folds the array into that."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends import tensors
from tilefuse_nb.frontends.tracing.arithmetic import astype, call
from tilefuse_nb.frontends.tracing.elements import BOOL, DType, Element, accumulating, is_float
from tilefuse_nb.frontends.tracing.loops import Start, cast, loop_nest
from tilefuse_nb.frontends.tracing.table import FUNCTIONS, UNKNOWN, traces
from tilefuse_nb.frontends.tracing.trace import Traced
from tilefuse_nb.frontends.tracing.ufuncs import neutral_of, rule_of
from tilefuse_nb.frontends.tracing.views import diagonal
from tilefuse_nb.ir.affine import dim

_NAMES = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
}


def _axes(a: Traced, axis: Any) -> tuple[int, ...]:
    return tuple(range(len(a.shape))) if axis is None else normalize_axis_tuple(axis, len(a.shape))


def _folded(a: Traced, axis: Any, name: str, starts: list[Start], body: Callable[..., list[Element]]) -> Traced:
    """Returns the last result."""
    loops = range(len(a.shape))
    kept = [loop for loop in loops if loop not in _axes(a, axis)]
    return loop_nest(a, name, a.shape, [(a, list(map(dim, loops)))], kept, starts, body)[-1]


def _kept(result: Traced, a: Traced, axis: Any, keepdims: bool) -> Traced:
    shape = [1 if number in _axes(a, axis) else size for number, size in enumerate(a.shape)]
    return result.new(tensors.reshape(a.tracing.rewriter, result.value, shape)) if keepdims else result


def reduce(
    ufunc: np.ufunc, array: Traced, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False, initial: Any = None
) -> Traced:
    result = ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    rule, wide, neutral = rule_of(ufunc), accumulating(result) if ufunc in (np.add, np.multiply) else result, None
    if not rule or (neutral := neutral_of(ufunc, result)) is None:
        raise Error(f"cannot trace `{ufunc.__name__}.reduce`", hint=UNKNOWN)
    starts: list[Start] = [(wide, neutral if initial is None else np.asarray(initial, result)[()])]
    name = _NAMES.get(ufunc.__name__, ufunc.__name__)
    total = _folded(array, axis, name, starts, lambda term, so_far: [rule(so_far, term.to(result).to(wide))])
    return _kept(cast(total, result), array, axis, keepdims)


def _with_dtype(ufunc: np.ufunc) -> Callable[..., Traced]:
    def rule(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None) -> Traced:
        return reduce(ufunc, a, axis, dtype, keepdims=keepdims, initial=initial)

    return rule


def _without_dtype(ufunc: np.ufunc) -> Callable[..., Traced]:
    def rule(a: Traced, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Traced:
        return reduce(ufunc, a, axis, keepdims=keepdims, initial=initial)

    return rule


FUNCTIONS |= {np.sum: _with_dtype(np.add), np.prod: _with_dtype(np.multiply)}
FUNCTIONS |= {np.any: _without_dtype(np.logical_or), np.all: _without_dtype(np.logical_and)}
FUNCTIONS |= dict.fromkeys((np.max, np.amax), _without_dtype(np.maximum))
FUNCTIONS |= dict.fromkeys((np.min, np.amin), _without_dtype(np.minimum))
FUNCTIONS |= {np.nanmax: _without_dtype(np.fmax), np.nanmin: _without_dtype(np.fmin)}


def _float_type(a: Traced, dtype: Any) -> DType:
    if dtype is not None and not is_float(np.dtype(dtype)):
        raise Error(f"cannot trace an average in {np.dtype(dtype)}", hint="Take it in a float type, and convert that.")
    return np.dtype(dtype if dtype is not None else a.dtype if is_float(a.dtype) else np.float64)


def _average(terms: Traced, axis: Any, dtype: DType, ddof: float = 0) -> Traced:
    total = reduce(np.add, terms, axis, accumulating(dtype))
    return cast(call(np.divide, total, max(math.prod(terms.shape[n] for n in _axes(terms, axis)) - ddof, 0)), dtype)


@traces(np.mean)
def _mean(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _kept(_average(a, axis, _float_type(a, dtype)), a, axis, keepdims)


@traces(np.var)
def _var(a: Traced, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    centered = call(np.subtract, a.new(a.value), _mean(a, axis, dtype, keepdims=True))
    return _kept(_average(call(np.square, centered), axis, _float_type(a, dtype), float(ddof)), a, axis, keepdims)


@traces(np.std)
def _std(a: Traced, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    return call(np.sqrt, _var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@traces(np.linalg.norm)
def _norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Traced:
    is_vector, floats = len(_axes(x, axis)) == 1, cast(x, _float_type(x, None))
    if is_vector and ord in (1, math.inf):
        return reduce(np.add if ord == 1 else np.maximum, call(np.absolute, floats), axis, keepdims=keepdims)
    if ord not in (None, 2 if is_vector else "fro"):
        raise Error(f"cannot trace the norm `{ord}`", hint="A vector has 1, 2 and np.inf, and a matrix has 'fro'.")
    return call(np.sqrt, reduce(np.add, call(np.square, floats), axis, keepdims=keepdims))


@traces(np.ptp)
def _ptp(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return call(np.subtract, *(reduce(extreme, a, axis, keepdims=keepdims) for extreme in (np.maximum, np.minimum)))


@traces(np.count_nonzero)
def _count_nonzero(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return reduce(np.add, astype(a, BOOL), axis, keepdims=keepdims)


@traces(np.trace)
def _trace(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Traced:
    return reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype)


def _position_of(extreme: np.ufunc, relation: str) -> Callable[..., Traced]:
    def rule(a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
        searched = a.new(tensors.reshape(a.tracing.rewriter, a.value, [math.prod(a.shape)])) if axis is None else a
        (loop,) = _axes(searched, axis)

        def body(element: Element, best: Element, where: Element) -> list[Element]:
            """The first of equals wins, and so does the first NaN."""
            wins = element.compare(relation, best)
            wins = wins | element.is_nan() & best.equals(best) if element.is_float else wins
            return [wins.choose(element, best), wins.choose(Element.position(where.body, loop).to(where.dtype), where)]

        starts: list[Start] = [(a.dtype, neutral_of(extreme, a.dtype)), (np.dtype(np.intp), 0)]  # as in NumPy
        return _kept(_folded(searched, loop, f"arg{_NAMES[extreme.__name__]}", starts, body), a, axis, keepdims)

    return rule


FUNCTIONS |= {np.argmax: _position_of(np.maximum, "gt"), np.argmin: _position_of(np.minimum, "lt")}
