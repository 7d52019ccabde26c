"""What each ufunc does to one element of each operand. NumPy has chosen the types, and the operands have them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from tilefuse_nb.frontends.tracing import elements
from tilefuse_nb.frontends.tracing.elements import BOOL, Element, accumulating
from tilefuse_nb.ir.dialects import scalar

Rule = Callable[..., Element]
RELATIONS = dict(equal="eq", not_equal="ne", less="lt", less_equal="le", greater="gt", greater_equal="ge")


def _compare(relation: str, a: Element, b: Element) -> Element:
    """NumPy compares int64 with uint64 exactly, and no type holds both."""
    if a.dtype == b.dtype:
        return a.compare(relation, b)
    signed, unsigned = (a, b) if a.dtype.kind == "i" else (b, a)
    if_negative = getattr(operator, relation)(*((-1, 0) if signed is a else (0, -1)))
    return (signed < 0).choose(if_negative, a.to(unsigned.dtype).compare(relation, b.to(unsigned.dtype)))


def _rounded_once(rule: Rule) -> Rule:
    """For a rule of several steps."""
    return lambda *operands: rule(*(each.to(accumulating(each.dtype)) for each in operands)).to(operands[0].dtype)


# Division. NumPy rounds down and gives 0 for a divisor of 0; MLIR rounds towards zero and leaves that undefined.


def _safe_divisor(b: Element) -> Element:
    """The least integer over -1 overflows, too."""
    return b if b.is_float else (b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)).choose(1, b)


def _fmod(a: Element, b: Element) -> Element:
    return elements.remainder(a, _safe_divisor(b))


def _went_past(rest: Element, b: Element) -> Element:
    """Whether rounding towards zero was rounding up."""
    return rest.compare("ne", 0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Element, b: Element) -> Element:
    rest = _fmod(a, b)
    if a.dtype.kind == "u":
        return rest
    rest = _went_past(rest, b).choose(rest + b, rest)
    return rest.math("copysign", b) if a.is_float else rest


def _floor_divide(a: Element, b: Element) -> Element:
    if a.dtype.kind == "u":
        return b.equals(0).choose(0, a / _safe_divisor(b))
    rest = _fmod(a, b)
    quotient = (a - rest if a.is_float else a) / _safe_divisor(b)
    quotient = _went_past(rest, b).choose(quotient - 1, quotient)
    if not a.is_float:
        return b.equals(0).choose(0, b.equals(-1).choose(-a, quotient))
    whole = quotient.math("floor")  # it is whole already, but for rounding
    whole = (quotient - whole > 0.5).choose(whole + 1, whole)
    return b.equals(0).choose(a / b, quotient.equals(0).choose(a.like(0).math("copysign", a / b), whole))


def _power(base: Element, exponent: Element) -> Element:
    if base.is_float:
        return base.math("powf", exponent)
    if base.dtype.kind == "u":  # ipowi would read a large exponent as negative. Modulo 2**64, powers repeat by then.
        base, wide = base.to(np.dtype(np.uint64)), exponent.to(np.dtype(np.uint64))
        return base.math("ipowi", (wide > 2**62).choose(wide & 2**62 - 1 | 2**62, wide)).to(exponent.dtype)
    return base.math("ipowi", exponent)


def _shift(is_left: bool, a: Element, b: Element) -> Element:
    """MLIR leaves a shift by the whole width undefined."""
    last = a.dtype.itemsize * 8 - 1
    is_too_far = b.to(np.dtype(f"u{a.dtype.itemsize}")) > last
    if not is_left and a.dtype.kind == "i":
        return a.apply(scalar.ShRSIOp, is_too_far.choose(last, b))
    return is_too_far.choose(0, a.apply(scalar.ShLIOp if is_left else scalar.ShRUIOp, b & last))


def _absolute(a: Element) -> Element:
    return a.math("absf") if a.is_float else a.math("absi") if a.dtype.kind == "i" else a


def _sign(a: Element) -> Element:
    return (a > 0).choose(1, (a < 0).choose(-1, a.equals(0).choose(0, a)))


def _signbit(a: Element) -> Element:
    return a.apply(scalar.BitcastOp, dtype=np.dtype(f"i{a.dtype.itemsize}")) < 0


def _reciprocal(a: Element) -> Element:
    return a.like(1) / a if a.is_float else _absolute(a).equals(1).choose(a, 0)


def _heaviside(a: Element, at_zero: Element) -> Element:
    return a.equals(0).choose(at_zero, (a > 0).choose(1, (a < 0).choose(0, a)))


def _hypot(a: Element, b: Element) -> Element:
    """Scaled, so that no square overflows."""
    a, b = _absolute(a), _absolute(b)
    large, small = elements.maximum(a, b), elements.minimum(a, b)
    ratio = small.equals(0).choose(0, small / large)
    return (a.math("isinf") | b.math("isinf")).choose(math.inf, large * (ratio * ratio + 1).math("sqrt"))


def _logaddexp(a: Element, b: Element) -> Element:
    return a.equals(b).choose(a + math.log(2), elements.maximum(a, b) + (-_absolute(a - b)).math("exp").math("log1p"))


def _of_floats(name: str, otherwise: Rule) -> Rule:
    return lambda a: a.math(name) if a.is_float else otherwise(a)


def _math(name: str) -> Rule:
    return lambda a, *others: a.math(name, *others)


def _logical(rule: Rule) -> Rule:
    return lambda *operands: rule(*(each.to(BOOL) for each in operands))


def _same(a: Element) -> Element:
    return a


def _truth(value: bool) -> Rule:
    return lambda a: a.to(BOOL).like(value)


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh copysign"
_RULES: dict[str, Rule] = {
    **{name: _math(name) for name in _SAME_NAME.split()},
    **{f"arc{name}": _math(f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: partial(_compare, relation) for name, relation in RELATIONS.items()},
    **{name: getattr(elements, name) for name in ("add", "subtract", "multiply", "divide")},
    **{name: getattr(elements, name) for name in ("maximum", "minimum", "fmax", "fmin")},
    **{name: _of_floats(name, _same) for name in ("floor", "ceil", "trunc")},
    **{name: _of_floats(name, _truth(name == "isfinite")) for name in ("isinf", "isfinite")},
    **{f"bitwise_{name}": getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    **{f"logical_{name}": _logical(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    **dict.fromkeys(("positive", "conjugate"), _same),
    **dict.fromkeys(("absolute", "fabs"), _absolute),
    **dict.fromkeys(("power", "float_power"), _power),
    **dict.fromkeys(("deg2rad", "radians"), _rounded_once(lambda a: a * (math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), _rounded_once(lambda a: a * (180 / math.pi))),
    "negative": operator.neg,
    "invert": operator.invert,
    "logical_not": _logical(operator.invert),
    "square": lambda a: a * a,
    "reciprocal": _reciprocal,
    "rint": _math("roundeven"),
    "isnan": Element.is_nan,
    "sign": _sign,
    "signbit": _signbit,
    "heaviside": _heaviside,
    "fmod": _fmod,
    "remainder": _rounded_once(_remainder),
    "floor_divide": _rounded_once(_floor_divide),
    "hypot": _rounded_once(_hypot),
    "logaddexp": _rounded_once(_logaddexp),
    "left_shift": partial(_shift, True),
    "right_shift": partial(_shift, False),
}
# NumPy lacks these, so its users take them from scipy.special.
_OF_SCIPY: dict[str, Rule] = {
    "erf": _math("erf"),
    "erfc": _math("erfc"),
    "expit": lambda a: a.like(1) / ((-a).math("exp") + 1),
}


def rule_of(ufunc: np.ufunc) -> Rule | None:
    name = ufunc.__name__
    if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return _OF_SCIPY.get(name)
    return _RULES.get(name) if getattr(np, name, None) is ufunc else None


def neutral_of(ufunc: np.ufunc, dtype: elements.DType) -> float | None:
    """What a reduction starts from, if the order of its terms does not matter."""
    name = ufunc.__name__
    if name in ("maximum", "minimum") and not elements.is_float(dtype):
        ends = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return ends[name == "minimum"]
    if name in ("fmax", "fmin"):
        return math.nan if elements.is_float(dtype) else neutral_of(np.maximum if name == "fmax" else np.minimum, dtype)
    return {"maximum": -math.inf, "minimum": math.inf}.get(name, ufunc.identity)
