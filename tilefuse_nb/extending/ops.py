"""A named structured op from its subscripts and a Python function. It is read as the linalg.generic that it means."""

from __future__ import annotations

import inspect
import numbers
import re
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any

from tilefuse_nb.errors import Error, count
from tilefuse_nb.extending.definitions import DEFINITIONS
from tilefuse_nb.extending.steps import Function
from tilefuse_nb.ir.affine import AffineMap, dims_in, parse_map
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.linalg_bodies import ScalarBody
from tilefuse_nb.ir.dialects.linalg_text import NAMED
from tilefuse_nb.ir.legacy import KINDS, RENAMED, OpKind, define, legacy_op, verify_structured
from tilefuse_nb.ir.nodes import USER_OP, Block, Op, Value
from tilefuse_nb.ir.verifier import invalid

_SUBSCRIPTS = re.compile(r"\[([^\[\]]*)\]")
_SIDE = rf"\s*(?:{_SUBSCRIPTS.pattern}\s*(?:,\s*{_SUBSCRIPTS.pattern}\s*)*)"
_LOOP = re.compile(r"\b(?!floordiv\b|ceildiv\b|mod\b)[A-Za-z_]\w*")
_UFUNCS = {
    **{name: name for name in ("add", "exp", "log", "sqrt", "tanh", "floor", "ceil")},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "power": "powf", "absolute": "abs"},
    **{"maximum": "max_signed", "minimum": "min_signed"},
}


def structured_op(name: str, subscripts: str) -> Callable[[Function], Function]:
    """Define `name ins(…) outs(…) -> …` by its subscripts, as in "[m, k], [k, n] -> [m, n]", and by its body.

    The function takes an element of each operand, outputs last, and returns the new element of each output.
    It may use + - * / **, `abs`, and NumPy's maximum, minimum, exp, log, sqrt, tanh, floor and ceil.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)+", name, re.ASCII):
        raise Error(f"{name!r} cannot name an op", hint="Give it a dialect of your own, as in `my.distance`.")
    dialect = name.partition(".")[0]
    built_in = [*RENAMED, *(other for other, kind in KINDS.items() if not kind.is_users)]
    if any(other.startswith(f"{dialect}.") for other in built_in):
        hint = f"Use a dialect of your own, as in `my.{name.partition('.')[2]}`."
        raise Error(f"the {dialect} dialect is built in, and its ops cannot be replaced or added to", hint=hint)
    _read_subscripts(subscripts)

    def decorate(function: Function) -> Function:
        _define_op(name, subscripts, function)
        return function

    return decorate


def _read_subscripts(text: str) -> tuple[tuple[AffineMap, ...], int]:
    """The maps, and how many are the inputs'. The outputs' loops come first, as in linalg's own ops."""
    if not isinstance(text, str) or not re.fullmatch(f"{_SIDE}?->{_SIDE}", text.strip()):
        hint = 'Write the inputs, an arrow and the outputs, as in "[m, k], [k, n] -> [m, n]". A scalar is `[]`.'
        raise Error(f"cannot read the subscripts {text!r}", hint=hint)
    inputs, outputs = map(_SUBSCRIPTS.findall, text.split("->"))
    loops = ", ".join(dict.fromkeys(_LOOP.findall(" ".join(outputs + inputs))))
    return tuple(parse_map(f"affine_map<({loops}) -> ({operand})>") for operand in inputs + outputs), len(inputs)


def _define_op(name: str, subscripts: str, function: Callable[..., Any]) -> None:
    maps, inputs = _read_subscripts(subscripts)
    parameters = list(inspect.signature(function).parameters)
    if len(parameters) != len(maps):
        message = f"`{function.__name__}` takes {count(len(parameters), 'element')}, for {count(len(maps), 'operand')}"
        raise Error(message, hint="It takes one for each input, and then one for each output.")
    written = [dims_in(*output.results) for output in maps[inputs:]]
    iterators = tuple("parallel" if all(n in loops for loops in written) else "reduction" for n in range(maps[0].dims))

    def expand(op: Op) -> None:
        if (len(op.values("ins")), len(op.operands)) != (inputs, len(maps)):
            raise invalid(op, f"takes {count(inputs, 'input')} and {count(len(maps) - inputs, 'output')}")
        if "indexing_maps" in op.attributes:
            raise invalid(op, "takes no `indexing_maps`", f"Its subscripts are {subscripts}.")
        op.add_region(_traced(function, parameters, op))
        op.name = "linalg.generic"
        op.attributes.update({"indexing_maps": maps, "iterator_types": iterators, USER_OP: name})
        try:
            verify_structured(op)
        except Error as error:
            raise Error(error.message.replace(op.name, name, 1), error._location, error.hint) from None

    define(OpKind(name, "ins* outs*", NAMED, results=None, normalize=expand, is_users=True))
    DEFINITIONS[name] = partial(_define_op, name, subscripts, function)


def _traced(function: Callable[..., Any], parameters: Sequence[str], op: Op) -> Block:
    """Run the function on stand-ins that record what it does. As in linalg's own ops, all is in the output's type."""
    types, outputs = [operand.type.element for operand in op.operands], len(op.values("outs"))
    if len(set(types[-outputs:])) > 1:
        raise invalid(op, "needs one element type in all its outputs")
    body = ScalarBody(types, unsigned=False)
    body.block = Block(zip(types, (name if name.isascii() else "in" for name in parameters)))
    try:
        returned = function(*(_Element(body, body.cast(argument)) for argument in body.block.arguments))
        elements = returned if isinstance(returned, tuple) else (returned,)
        if len(elements) != outputs:
            raise Error(f"has {count(outputs, 'output')}, but `{function.__name__}` returns {len(elements)}")
        body.block.insert(legacy_op("linalg.yield", {"yielded": [_value_of(element, body) for element in elements]}))
    except Error as error:
        raise invalid(op, error.message, error.hint) from None
    return body.block


def _value_of(element: object, body: ScalarBody) -> Value:
    if isinstance(element, _Element):
        return element.value
    if not isinstance(element, numbers.Real) or not (body.type.is_float or isinstance(element, numbers.Integral)):
        raise Error(f"computes in {body.type}, and its body gives it {element!r}")
    number = Number.of(float(element) if body.type.is_float else int(element), body.type)  # type: ignore[call-overload]
    return body.block.insert(legacy_op("arith.constant", {}, {"value": number}, [body.type])).result


class _Element:
    """An element of an operand, or a value computed from some."""

    def __init__(self, body: ScalarBody, value: Value) -> None:
        self.body, self.value = body, value

    def _apply(self, function: str, *operands: object) -> _Element:
        return _Element(self.body, self.body.apply(function, *(_value_of(x, self.body) for x in operands)))

    def _left(self, function: str, *others: object) -> _Element:
        return self._apply(function, self, *others)

    def _right(self, function: str, other: object) -> _Element:
        return self._apply(function, other, self)

    __add__, __radd__ = partialmethod(_left, "add"), partialmethod(_right, "add")
    __sub__, __rsub__ = partialmethod(_left, "sub"), partialmethod(_right, "sub")
    __mul__, __rmul__ = partialmethod(_left, "mul"), partialmethod(_right, "mul")
    __truediv__, __rtruediv__ = partialmethod(_left, "div"), partialmethod(_right, "div")
    __pow__, __rpow__ = partialmethod(_left, "powf"), partialmethod(_right, "powf")
    __abs__ = partialmethod(_left, "abs")

    def __neg__(self) -> _Element:
        return self._apply("negf", self) if self.body.type.is_float else self._apply("sub", 0, self)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: object, **options: object) -> _Element:
        if ufunc.__name__ not in _UFUNCS or method != "__call__" or options:
            raise Error(f"cannot use numpy.{ufunc.__name__} in its body", hint=f"It can use {', '.join(_UFUNCS)}.")
        return self._apply(_UFUNCS[ufunc.__name__], *operands)

    def __float__(self) -> float:
        hint = "The body is run once, for all elements. Use NumPy's functions, such as numpy.exp for math.exp."
        raise Error("cannot turn an element into a Python number", hint=hint)

    def _decide(self, *others: object) -> Any:
        hint = "The body is run once, for all elements. Use numpy.maximum or numpy.minimum, or write a linalg.generic."
        raise Error("cannot compare elements in its body, or branch on them", hint=hint)

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _decide
