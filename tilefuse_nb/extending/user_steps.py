"""A Python function as a step of a script, or as a pattern for `apply_patterns`."""

from __future__ import annotations

import inspect
import re
import traceback
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.extending.editor import Editor
from tilefuse_nb.extending.views import Op, Value, live_op, live_value
from tilefuse_nb.ir import current_context, nodes
from tilefuse_nb.ir.attributes import UNIT, Attribute, Number, spell
from tilefuse_nb.ir.context import TRANSFORM_PREFIX, UserDefined
from tilefuse_nb.ir.dialects.transform import step_format
from tilefuse_nb.ir.dialects.transform.loop_ops import ApplyPatternsOp
from tilefuse_nb.ir.index import Expr
from tilefuse_nb.ir.text.op_names import unknown_op
from tilefuse_nb.ir.verifier import verify
from tilefuse_nb.passes.fusion.slice_propagation import keep_empty_slices_valid
from tilefuse_nb.passes.rewriter import Failure, Pattern, Rewriter
from tilefuse_nb.script.interpreter import Line, Payloads, UsersTransformOp
from tilefuse_nb.script.pattern_sets import UsersPatternOp

Function = TypeVar("Function", bound=Callable[..., Any])
_PACKAGE = str(Path(__file__).parents[1])
_NOT_A_NUMBER = "this index depends on a loop variable or a `?` size, so Python cannot take it for a number"
_FOR_INDICES = (
    "For `min`, `max` or a comparison, use `ext.minimum` and `ext.maximum`. Divide with `//`, and for `range` use "
    "`edit.for_loop`."
)


def transform(consumes: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Make `def name(edit, handle, …, *, option, …)` a step, written `%results = name %handle, … {option = …}`.

    A handle arrives as its one op; annotate it `list` to get all that it holds. Return an op, or a list of
    ops, for each result. `consumes` names the handles that the step ends.
    """
    if not isinstance(consumes, list | tuple):
        hint = 'Write `@transform()`, with its brackets, or `@transform(consumes=["op"])`.'
        raise Error("`consumes` is a list of parameter names", hint=hint)

    def decorate(function: Function) -> Function:
        define(_step_class(function, consumes))
        return function

    return decorate


def rewrite(*op_names: str, limit: int = 200) -> Callable[[Function], Function]:
    """Make `def name(edit, op)` a pattern, written `apply_patterns to %handle { name }`.

    The driver calls it on each op of these names, again and again, until nothing changes. It is stopped
    once it has applied `limit` times in one script.
    """
    if not op_names or not all(isinstance(name, str) for name in op_names):
        raise Error("a rewrite needs the names of the ops to try", hint='Write `@rewrite("tensor.extract_slice")`.')
    if not isinstance(limit, int) or limit < 1:
        raise Error(f"`limit` must be a positive integer, not {limit!r}")

    def decorate(function: Function) -> Function:
        define(_rewrite_class(function, op_names, limit))
        return function

    return decorate


def define(kind: type[UserDefined]) -> None:
    """Text that is read from now on has this op. A step and a rewrite share their names, so one replaces the other."""
    context = current_context()
    if issubclass(kind, _StepOp | _RewriteOp) and (earlier := context.op_named(kind.short_name(), in_script=True)):
        if not issubclass(earlier, UserDefined):
            short = kind.short_name()
            raise Error(f"`{short}` is built in, and cannot be replaced", hint=f"Call yours `my_{short}`.")
        del context.ops[earlier.name]
    context.ops[kind.name] = kind


class _StepOp(UsersTransformOp):
    allows_repeats = True
    handles: ClassVar[Sequence[inspect.Parameter]]  # each has a group of operands
    options: ClassVar[Sequence[inspect.Parameter]]

    def apply(self, line: Line) -> Payloads:
        arguments = [_handle(line, parameter, handle) for parameter, handle in zip(self.handles, self.operands)]
        function, first = type(self).function, next(iter(line.ops(*self.operands)), None)
        edit, chosen = Editor(line.rewriter, line.interpreter.handles.root, first), _options(self)
        with _running(function, edit):
            returned = function(edit, *arguments, **chosen)
        return _payloads(function, returned)


def _step_class(function: Callable[..., Any], consumes: Sequence[str]) -> type[_StepOp]:
    handles, options = _parameters(function)
    names = [handle.name for handle in handles]
    for name in set(consumes) - set(names):
        raise Error(f"`{function.__name__}` has no handle `{name}` to consume", hint=did_you_mean(name, names))
    text, settings = ", ".join(f"%{name}" for name in names), ", ".join(f"{option.name} = …" for option in options)
    return _StepOp.row(
        TRANSFORM_PREFIX + _name_of(function),
        format=step_format(text),
        arities=dict.fromkeys(names, ""),
        attribute_kinds={option.name: object for option in options},
        consumes=tuple(consumes),
        example=f"{function.__name__} {text}" + (settings and f" {{{settings}}}"),
        function=function,
        handles=handles,
        options=options,
    )


class _RewriteOp(UsersPatternOp):
    op_names: ClassVar[Sequence[str]]
    limit: ClassVar[int]

    def pattern(self, line: Line) -> Pattern:
        return partial(self._rewrite, line.interpreter.listener.rewrites)

    def _rewrite(self, done: list[str], rewriter: Rewriter, op: nodes.Op) -> bool:
        if op.name not in self.op_names and op.title not in self.op_names:
            return False
        function, prefix = type(self).function, f"{self.short_name()} on "
        applied = sum(text.startswith(prefix) for text in done)
        if applied == self.limit:
            return False
        edit, text = Editor(rewriter, module_of(op), op), f"{prefix}{op}"
        with _running(function, edit):
            function(edit, Op(op, rewriter))
        if edit._has_edited:
            rewriter.did(text)
            if applied + 1 == self.limit:
                rewriter.refuse(
                    f"`{self.short_name()}` has applied {self.limit} times, which is its limit, and may never stop",
                    "Each rewrite must leave less to do. If this one does, raise `limit`.",
                )
        return edit._has_edited


def _rewrite_class(function: Callable[..., Any], op_names: Sequence[str], limit: int) -> type[_RewriteOp]:
    for name in op_names:
        if name not in current_context().current_ops:
            raise unknown_op(current_context(), name, False, None)
    if len(_parameters(function)[0]) != 1:
        raise Error("a rewrite takes the editor and one op", hint=f"Write `def {function.__name__}(edit, op):`.")
    name, example = f"{ApplyPatternsOp.name}.{_name_of(function)}", f"apply_patterns to %root {{ {function.__name__} }}"
    return _RewriteOp.row(name, function=function, example=example, op_names=op_names, limit=limit)


def _name_of(function: Callable[..., Any]) -> str:
    name = function.__name__
    if not (name.isidentifier() and name.isascii()):
        raise Error(f"`{name}` cannot be written in a script", hint="Define it with `def` and a name in ASCII.")
    return name


def _parameters(function: Callable[..., Any]) -> tuple[list[inspect.Parameter], list[inspect.Parameter]]:
    """Its handles, and its options."""
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
    handles = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    options = [p for p in parameters if p.kind == p.KEYWORD_ONLY]
    if not handles or handles + options != parameters:
        raise Error(
            f"`{function.__name__}` must take the editor, then one handle or more, then any options after a `*`",
            hint=f"For example: `def {function.__name__}(edit, op, *, size=4):`.",
        )
    return handles, options


def _annotated_type(parameter: inspect.Parameter) -> object:
    return typing.get_origin(parameter.annotation) or parameter.annotation


def _handle(line: Line, parameter: inspect.Parameter, handle: nodes.Value) -> Op | list[Op]:
    if _annotated_type(parameter) is list:
        return [Op(op, line.rewriter) for op in line.ops(handle)]
    return Op(line.one(handle), line.rewriter)


def _options(op: _StepOp) -> dict[str, Any]:
    chosen = {}
    for option in op.options:
        if option.name in op.attributes:
            chosen[option.name] = _in_python(op.attributes[option.name])
            wanted = _annotated_type(option)
            if wanted in (int, bool, str, list) and type(chosen[option.name]) is not wanted:
                written = spell(op.attributes[option.name])
                raise Error(f"`{option.name}` must be a Python {wanted.__name__}, not {written}")
        elif option.default is option.empty:
            raise Error(f"this step needs the option `{option.name}`", hint=f"Write `{op.example}`.")
    return chosen


def _in_python(attribute: Attribute) -> object:
    if isinstance(attribute, tuple):
        return list(map(_in_python, attribute))
    if isinstance(attribute, Number):
        return attribute.value
    if attribute == UNIT:
        return True
    return attribute if isinstance(attribute, int | str) else spell(attribute)


def _payloads(function: Callable[..., Any], returned: object) -> Payloads:
    results = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
    try:
        return [
            [live_value(item) if isinstance(item, Value) else live_op(item) for item in held]
            for held in (result if isinstance(result, list) else [result] for result in results)
        ]
    except Error as error:
        hint = "Return an op or a list of ops, or a tuple of those for several handles."
        raise Error(f"`{function.__name__}` returned no handle: {error.message}", hint=hint) from None


@contextmanager
def _running(function: Callable[..., Any], edit: Editor) -> Iterator[None]:
    """Around the user's code: say where in it an error arose, and let no invalid program out."""
    try:
        yield
    except Error as error:
        error.hint = f"{error.hint}\n{_python_line(error)}".strip()
        if isinstance(error, Failure) and edit._has_edited:  # too late to go on as if nothing had happened
            raise Error(error.message, error._location, error.hint) from None
        raise
    except Exception as error:
        if isinstance(error, TypeError) and re.search(rf"\b{Expr.__name__}\b", str(error)):
            raise Error(_NOT_A_NUMBER, hint=f"{_FOR_INDICES}\n{_python_line(error)}") from None
        error.add_note(f"in `{function.__name__}`, run by {edit._rewriter.location}")
        raise
    if edit._has_edited:
        try:
            _verify_order(edit._root)
            keep_empty_slices_valid(edit._rewriter, edit._root)
            verify(edit._root)
        except Error as error:
            raise Error(f"`{function.__name__}` left invalid IR: {error.message}", hint=error.hint) from None


def _python_line(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = (_PACKAGE, inspect.getfile(contextmanager))
    frame = next((frame for frame in reversed(frames) if not frame.filename.startswith(ours)), None)
    return f"In `{frame.name}`, line {frame.lineno}: {frame.line}" if frame else ""


def _verify_order(root: nodes.Op) -> None:
    """The reader cannot make an op that uses a value from elsewhere, so the verifier does not look for one."""
    for op in root.walk():
        for value in op.operands:
            if (value.op and not value.op.parent) or not value.is_visible_at(op):
                hint = "A value can be used only after its op, and only inside the loop that defines it."
                raise Error(f"{op} uses {value}, which cannot be seen from there", hint=hint)
