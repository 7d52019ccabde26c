"""The array that the user's function is given: it answers as NumPy's does, and writes an op for each answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends.tracing import arithmetic, indexing, joining, products, reductions, views
from tilefuse_nb.frontends.tracing.loops import is_python_number, is_traced, operands
from tilefuse_nb.frontends.tracing.table import FUNCTIONS, UNKNOWN, called
from tilefuse_nb.frontends.tracing.trace import Traced

_FILL_THE_TABLE = (joining, products)  # by being imported
# Methods that are NumPy's functions of the same names.
_METHODS = """all any argmax argmin clip diagonal dot max mean min prod ravel repeat round squeeze std sum swapaxes
take trace var"""
_BINARY = {
    **dict(add=np.add, sub=np.subtract, mul=np.multiply, truediv=np.divide, floordiv=np.floor_divide),
    **dict(mod=np.remainder, pow=np.power, matmul=np.matmul, lshift=np.left_shift, rshift=np.right_shift),
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
_UNREFLECTED = {
    **dict(eq=np.equal, ne=np.not_equal, lt=np.less, le=np.less_equal, gt=np.greater, ge=np.greater_equal),
    **dict(neg=np.negative, pos=np.positive, abs=np.absolute, invert=np.invert),
}
_NO_VALUES = "a traced array has a shape and a type, but no values yet"


def _step(method: Callable[..., Any], always_counts: bool = False) -> Callable[..., Any]:
    @wraps(method)
    def run(self: Traced, *arguments: Any, **options: Any) -> Any:
        with self.tracing.step(always_counts):
            return method(self, *arguments, **options)

    return run


def _refusing(message: str, hint: str) -> Callable[..., Any]:
    def refuse(self: Traced, *arguments: Any, **options: Any) -> NoReturn:
        raise Error(f"{message}: {_NO_VALUES}", hint=hint)

    return _step(refuse)


class Tracer(Traced):
    __hash__ = None  # type: ignore[assignment]
    __bool__ = _refusing(
        "Python cannot branch on this", "Use `np.where(condition, a, b)`, `np.maximum`, or `&` and `|` on conditions."
    )
    __float__ = __int__ = __complex__ = __round__ = __trunc__ = item = tolist = _refusing(
        "cannot make a Python number of this",
        "Keep it an array: use `np.sqrt` for `math.sqrt` and `.astype` for `float`. To store it, start from "
        "`np.zeros_like(x, shape=…)`, not from `np.zeros`.",
    )
    __index__ = _refusing(
        "cannot use this as a size, an axis or a count",
        "Those are fixed in a program. Take it from a shape, or fix the argument with `functools.partial`.",
    )
    __array__ = _refusing(
        "cannot make a plain NumPy array of this",
        "Drop `np.asarray`, and use `np.stack` for `np.array([…])`. An array that this indexes or is stored in must be "
        "an argument, or come from `np.zeros_like(x, shape=…)`. Functions outside NumPy cannot be traced.",
    )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes the branch that it would take on the real argument."""
        zero = self.dtype.type(0)
        return np.ndarray if self.kind == "array" else type(zero if self.kind == "scalar" else zero.item())

    def __repr__(self) -> str:
        return f"<traced {self.dtype} of the shape {self.shape}>"

    def __format__(self, format: str) -> str:
        return repr(self)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            return partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute `{name}`")
        with self.tracing.step():
            raise Error(f"cannot trace an array's `{name}`", hint=UNKNOWN)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("shape", "dtype", "flat", "strides") and "view_of" in vars(self):
            raise Error(f"cannot trace setting an array's `{name}`", hint="Use `reshape`, `astype` or `x[...] = `.")
        super().__setattr__(name, value)

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(lambda self: self)

    def __len__(self) -> int:
        return len(views.stand_in(self))

    def __iter__(self) -> Iterator[Traced]:
        return (self[row] for row in range(len(self)))

    __getitem__ = _step(indexing.get_item, always_counts=True)  # `np.split` is a loop of these
    __setitem__ = _step(indexing.set_item)

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        is_whole = len(axes) == 1 and (axes[0] is None or np.iterable(axes[0]))
        return np.transpose(self, axes[0] if is_whole else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.copy(np.ravel(self, order))

    @_step
    def astype(self, *arguments: Any, **options: Any) -> Any:
        return called("astype", arithmetic.astype, (self, *arguments), options)

    @_step
    def copy(self, order: str = "C") -> Traced:
        return self.new(self.value, kind=self.kind)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    @_step
    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        title = f"{function.__module__}.{function.__name__}".replace("numpy.", "np.")
        if function not in FUNCTIONS:
            raise Error(f"cannot trace `{title}`", hint=UNKNOWN)
        options = dict(options)
        out = options.pop("out", None)
        result = called(title, FUNCTIONS[function], arguments, options)
        return result if out is None else _written(out, result, converts=False)

    @_step
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        title = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if ufunc.nout > 1 or method not in ("__call__", "reduce", "outer"):
            raise Error(f"cannot trace `{title}`", hint=UNKNOWN)
        (out,) = options.pop("out", [None])
        if method == "outer":
            first, second = operands(*inputs, beside=self)
            inputs = (views.reshape(first, first.shape + (1,) * len(second.shape)), second.new(second.value))
        if method == "reduce":
            result = called(title, reductions.reduce, (ufunc, *operands(*inputs, beside=self)), options)
        elif ufunc in FUNCTIONS:
            result = called(title, FUNCTIONS[ufunc], inputs, options)
        else:
            inputs = inputs if any(map(is_traced, inputs)) else tuple(operands(*inputs, beside=self))
            result = called(title, arithmetic.call, (ufunc, *inputs), options | {"out": getattr(out, "dtype", None)})
            return result if out is None else _written(out, result, converts=True)
        return result if out is None else _written(out, result, converts=False)


def _written(out: Any, result: Traced, converts: bool) -> Any:
    """Only an elementwise ufunc `converts` its result to the type and the shape of `out`."""
    if not is_traced(out) or out.kind != "array":
        hint = "Write `a = a + b` for `a += b`, or make the array with `np.zeros_like(x, shape=…)`."
        raise Error(f"cannot write this to a plain NumPy array: {_NO_VALUES}", hint=hint)
    if out.shape != (np.broadcast_shapes(out.shape, result.shape) if converts else result.shape):
        raise Error(f"cannot write the shape {result.shape} to one of {out.shape}", hint="Write `a = a + b`.")
    if out.dtype != result.dtype and not converts:
        raise Error(f"`out` holds {out.dtype}, but the result is {result.dtype}", hint="Convert with `astype`.")
    indexing.assign(out, result)
    return out


def _operator(ufunc: np.ufunc, *inputs: Any) -> Any:
    has_list = any(type(each) in (list, tuple) for each in inputs)
    if ufunc is np.multiply and has_list and all(getattr(each, "kind", "") != "array" for each in inputs):
        raise Error(f"cannot repeat a list this many times: {_NO_VALUES}", hint="To scale it, make it an array.")
    if all(map(is_python_number, inputs)):
        return arithmetic.python_operator(ufunc, *inputs)
    if ufunc is np.power and type(inputs[1]) is int and inputs[1] == 2 and getattr(inputs[0], "kind", "") == "array":
        return np.square(inputs[0])  # as an array's `**` does, which shows in the type of a bool's square
    return ufunc(*inputs)


def _in_place(ufunc: np.ufunc, array: Traced, other: Any) -> Any:
    return ufunc(array, other, out=array) if array.kind == "array" else _operator(ufunc, array, other)


for _name, _ufunc in (_BINARY | _UNREFLECTED).items():
    setattr(Tracer, f"__{_name}__", _step(partial(_operator, _ufunc)))
for _name, _ufunc in _BINARY.items():
    setattr(Tracer, f"__r{_name}__", _step(partial(lambda ufunc, self, other: _operator(ufunc, other, self), _ufunc)))
    setattr(Tracer, f"__i{_name}__", _step(partial(_in_place, _ufunc)))
