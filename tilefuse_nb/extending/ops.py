"""A named structured op from its subscripts and a Python function. It is read as the linalg.generic that it means."""

from __future__ import annotations

import inspect
import numbers
import re
from collections.abc import Callable
from functools import partialmethod
from typing import Any, ClassVar

from tilefuse_nb.errors import Error, count
from tilefuse_nb.extending.user_steps import Function, define
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.affine import AffineMap, dims_in, parse_map
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.context import UserDefined
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp, ScalarBody
from tilefuse_nb.ir.dialects.linalg_text import NAMED
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.nodes import USER_OP, Block, Value
from tilefuse_nb.ir.structured import LinalgOp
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
    built_in = (other for other, kind in current_context().ops.items() if not issubclass(kind, UserDefined))
    if any(other.startswith(f"{dialect}.") for other in built_in):
        hint = f"Use a dialect of your own, as in `my.{name.partition('.')[2]}`."
        raise Error(f"the {dialect} dialect is built in, and its ops cannot be replaced or added to", hint=hint)
    maps, _ = _read_subscripts(subscripts)

    def decorate(function: Function) -> Function:
        if (taken := len(inspect.signature(function).parameters)) != len(maps):
            message = f"`{function.__name__}` takes {count(taken, 'element')}, for {count(len(maps), 'operand')}"
            raise Error(message, hint="It takes one for each input, and then one for each output.")
        define(_UsersLinalgOp.row(name, function=function, subscripts=subscripts))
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


class _UsersLinalgOp(UserDefined, LinalgOp):
    format = NAMED
    subscripts: ClassVar[str]

    def normalize(self) -> None:
        name, (maps, inputs) = self.name, _read_subscripts(self.subscripts)
        if (len(self.ins), len(self.operands)) != (inputs, len(maps)):
            raise invalid(self, f"takes {count(inputs, 'input')} and {count(len(maps) - inputs, 'output')}")
        if "indexing_maps" in self.attributes:
            raise invalid(self, "takes no `indexing_maps`", f"Its subscripts are {self.subscripts}.")
        self.add_region(_traced(type(self).function, self))
        generic, written = self.become(GenericOp), [dims_in(*output.results) for output in maps[inputs:]]
        generic.indexing_maps = maps
        generic.iterator_types = tuple(
            "parallel" if all(loop in loops for loops in written) else "reduction" for loop in range(maps[0].dims)
        )
        generic.attributes[USER_OP] = name
        try:
            generic.verify()
        except Error as error:
            raise Error(error.message.replace(generic.name, name, 1), error._location, error.hint) from None


def _traced(function: Callable[..., Any], op: LinalgOp) -> Block:
    """Run the function on stand-ins that record what it does. As in linalg's own ops, all is in the output's type."""
    types, outputs = [operand.type.element for operand in op.operands], len(op.outs)
    if len(set(types[-outputs:])) > 1:
        raise invalid(op, "needs one element type in all its outputs")
    body = ScalarBody(types, unsigned=False)
    body.block = Block(
        zip(types, (name if name.isascii() else "in" for name in inspect.signature(function).parameters))
    )
    try:
        returned = function(*(_Element(body, body.cast(argument)) for argument in body.block.arguments))
        elements = returned if isinstance(returned, tuple) else (returned,)
        if len(elements) != outputs:
            raise Error(f"has {count(outputs, 'output')}, but `{function.__name__}` returns {len(elements)}")
        body.block.insert(LinalgYieldOp(yielded=[_value_of(element, body) for element in elements]))
    except Error as error:
        raise invalid(op, error.message, error.hint) from None
    return body.block


def _value_of(element: object, body: ScalarBody) -> Value:
    if isinstance(element, _Element):
        return element.value
    if not isinstance(element, numbers.Real) or not (body.type.is_float or isinstance(element, numbers.Integral)):
        raise Error(f"computes in {body.type}, and its body gives it {element!r}")
    number = Number.of(float(element) if body.type.is_float else int(element), body.type)  # type: ignore[call-overload]
    return body.block.insert(ConstantOp(value=number, result_types=[body.type])).result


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
