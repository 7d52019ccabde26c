"""A NumPy function into a program: it is called once, on arrays that write down what is done to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, Note, stops_in_one_line
from tilefuse_nb.frontends.programs import argument_names, identifier, program_of
from tilefuse_nb.frontends.tensors import filled, with_sign
from tilefuse_nb.frontends.tracing.elements import type_of
from tilefuse_nb.frontends.tracing.loops import is_python_number, operands, plain_array
from tilefuse_nb.frontends.tracing.trace import Kind, Trace, Traced
from tilefuse_nb.frontends.tracing.tracer import Tracer
from tilefuse_nb.frontends.user_errors import at_users_line, definition_of
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.types import FunctionType, IntegerType, tensor_type
from tilefuse_nb.ir.verifier import types_of
from tilefuse_nb.passes.rewriter import set_yielded


@stops_in_one_line
def from_numpy(function: Callable[..., Any], *examples: Any) -> Program:
    """The program that a NumPy function is, for arguments of these shapes and types. Their values do not count."""
    names, trace = argument_names(function, examples), Trace()
    if not examples:
        hint = "Give it an array to work on: `from_numpy(function, x)`."
        raise Error("the function needs at least one argument", definition_of(function), hint)
    arguments = [_argument(trace, name, example) for name, example in zip(names, examples)]
    with at_users_line("the function failed", "It is run once, on arrays with the examples' shapes and types."):
        try:
            returned = function(*arguments)
            trace.name_values()
        except Exception as error:  # NumPy puts an error of its own in the place of some of ours
            raise (trace.refusal or error).with_traceback(error.__traceback__) from None
        finally:
            trace.is_open = False
        if trace.refusal:
            raise trace.refusal
    try:
        results = [_result(array) for array in operands(*_flattened(returned), beside=arguments[0])]
    except Error as error:
        error._place(definition_of(function))
        raise
    body = trace.function.body
    set_yielded(body, results)
    trace.function.function_type = FunctionType(tuple(types_of(body.arguments)), tuple(types_of(results)))
    return program_of(trace.module, _notes_on_writes(names, arguments))


def _argument(trace: Trace, name: str, example: object) -> Traced:
    if not (isinstance(example, np.ndarray | np.generic) or is_python_number(example)):
        hint = "Pass a NumPy array or a number, or fix this argument with `functools.partial`."
        raise Error(f"the example for `{name}` is a {type(example).__name__}", hint=hint)
    array, rewriter = plain_array(example), trace.rewriter
    if type(example) is int and array.dtype.kind == "i":  # it has more than 32 bits, even where NumPy's have not
        array = array.astype(np.int64)
    element, name = type_of(array.dtype), rewriter.fresh(identifier(name))
    if not isinstance(example, np.ndarray):
        kind: Kind = "python" if is_python_number(example) else "scalar"
        return Tracer(
            trace, filled(rewriter, trace.function.body.add_argument(element, name), (), name), array.dtype, kind
        )
    is_unsigned = array.dtype.kind == "u"
    tensor = tensor_type(array.shape, IntegerType(element.bits, "u") if is_unsigned else element)
    value = trace.function.body.add_argument(tensor, name)
    return Tracer(trace, with_sign(rewriter, value, "") if is_unsigned else value, array.dtype, "array")


def _flattened(returned: Any) -> list[Any]:
    if isinstance(returned, tuple | list) and returned:
        return [array for part in returned for array in _flattened(part)]
    if not isinstance(returned, Traced | np.ndarray | np.generic | int | float):
        what = "nothing" if returned is None else f"a {type(returned).__name__}"
        hint = "Return an array, or a tuple of them. A program never writes to its arguments."
        raise Error(f"the function returns {what}", hint=hint)
    return [returned]


def _result(array: Traced) -> Value:
    return with_sign(array.tracing.rewriter, array.value, "u") if array.dtype.kind == "u" else array.value


def _notes_on_writes(names: Sequence[str], arguments: Sequence[Traced]) -> list[Note]:
    hint = "Return it, if you need what was written."
    return [
        Note("warning", f"the function writes to its argument `{name}`, and the program does not", None, hint)
        for name, argument in zip(names, arguments)
        if argument.memory.is_written or argument.memory.is_in_doubt
    ]
