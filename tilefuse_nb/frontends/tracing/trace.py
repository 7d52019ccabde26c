"""The function that is being written, and the arrays that stand for its values."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Literal

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.frontends.programs import identifier
from tilefuse_nb.frontends.tensors import Selection, Shape, sizes_of
from tilefuse_nb.frontends.tidying.kinds import view_maker
from tilefuse_nb.frontends.tracing.elements import DType
from tilefuse_nb.frontends.user_errors import is_users
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp, ReturnOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.nodes import Block, Value
from tilefuse_nb.ir.types import FunctionType
from tilefuse_nb.passes.rewriter import Rewriter

# A NumPy scalar cannot be changed in place. Nor can a Python number, which also takes its type from the other operand.
Kind = Literal["array", "scalar", "python"]
Put = Callable[[Value, Value], Value]  # from the parent's value and the view's new one, the parent's new one


class Trace:
    def __init__(self) -> None:
        self.module = ModuleOp(regions=[Block()])
        self.function = FuncOp(sym_name="main", function_type=FunctionType((), ()), regions=[Block()])
        self.module.body.insert(self.function)
        self.rewriter = Rewriter()
        self.rewriter.before(self.function.body.insert(ReturnOp()))
        self.is_open = True
        self.refusal: Error | None = None  # the first, which counts even if the user's code catches it
        self._steps = self._depth = 0
        self._named: set[Value] = set()
        self._viewed: dict[Value, Value] = {}
        self._frames: list[FrameType] = []
        self._caller = sys._getframe(1)

    @contextmanager
    def step(self, always_counts: bool = False) -> Iterator[None]:
        """Round all that the user's code does to a traced array. One within another does not count by itself."""
        if not self.is_open:
            hint = "A traced array holds no numbers. Return it from the function, and run the program."
            raise Error("this array is left over from a `from_numpy` that has ended", hint=hint)
        self._depth += 1
        try:
            if self._depth == 1:
                self.name_values()
            self.count_steps(self._depth == 1 or always_counts)
            yield
        except Error as error:
            self.refusal = self.refusal or error
            raise
        finally:
            self._depth -= 1

    def count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.TRACED_STEPS:
            hint = "Tracing unrolls a Python loop. Say it with whole arrays, as with `@`, `einsum` or `sum`."
            raise Error(f"the function takes more than the limit of {limits.TRACED_STEPS:,} steps on arrays", hint=hint)

    def name_values(self) -> None:
        """After the user's variables. A frame that has returned still holds those of its last line."""
        running: list[FrameType] = []
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self._caller:
            running += [frame] * is_users(frame.f_code)
            frame = frame.f_back
        for frame in (*reversed(running), *(frame for frame in self._frames if frame not in running)):
            for name, held in list(frame.f_locals.items()):
                if issubclass(type(held), Traced) and held.tracing is self:
                    self._name(held.last_value, name, name in frame.f_code.co_varnames[: frame.f_code.co_argcount])
        self._frames = running

    def _name(self, value: Value, name: str, is_parameter: bool) -> None:
        """A view may end up in a map, so the name goes to what it was taken of. A parameter's yields to any other."""
        view = value
        while value not in self._viewed and (op := value.made_by(ReassociativeReshapeOp) or view_maker(value)):
            value = op.operands[0]
        value = self._viewed[view] = self._viewed.get(value, value)
        if value.op and value not in self._named:
            value.name = identifier(name)
            self._named |= set() if is_parameter else {value}


@dataclass(eq=False)
class Memory:
    """What an array and its views share."""

    value: Value
    # Whether a reshape copies depends on strides, which a program lacks. So these may or may not be the same memory.
    maybe_same: list[Memory] = field(default_factory=list)
    is_in_doubt: bool = False
    is_written: bool = False
    is_read_only: bool = False


@dataclass(frozen=True)
class View:
    parent: Traced
    get: Callable[[Value], Value]
    put: Put | None  # None if NumPy makes it read-only
    picked: Selection | None  # if it is a slice


class Traced:
    """An array that holds a value of the program. A tensor never changes, so a write gives it another value."""

    def __init__(self, trace: Trace, value: Value, dtype: DType, kind: Kind | None = None) -> None:
        self.tracing, self.dtype, self.last_value = trace, dtype, value
        self.shape: Shape = sizes_of(value)
        self.kind: Kind = kind or ("array" if self.shape else "scalar")
        self.memory, self.seen = Memory(value), value  # `last_value` was taken when the memory held `seen`
        self.view_of: View | None = None
        if len(self.shape) > limits.RANK:
            raise Error(f"an array has more than the limit of {limits.RANK} dimensions")

    @property
    def value(self) -> Value:
        if self.memory.is_in_doubt:
            message = "this array may or may not have changed: a reshape of it, or its source, was written to"
            raise Error(message, hint="NumPy's reshape copies for some strides only. Write to a `.copy()`.")
        if self.seen is not self.memory.value:
            self.last_value = self.view_of.get(self.view_of.parent.value) if self.view_of else self.memory.value
            self.seen = self.memory.value
        return self.last_value

    @property
    def is_read_only(self) -> bool:
        view = self.view_of
        return not view.put or view.parent.is_read_only if view else self.memory.is_read_only

    def write(self, value: Value) -> None:
        if self.is_read_only:
            raise Error(
                "a broadcast, a diagonal and windows are read-only, and so are their views",
                hint="Write to a `.copy()` of it.",
            )
        if self.view_of and self.view_of.put:
            self.view_of.parent.write(self.view_of.put(self.view_of.parent.value, value))
        else:
            self.memory.value, self.memory.is_written = value, True
            for other in self.memory.maybe_same:
                other.is_in_doubt |= other is not self.memory
        self.last_value, self.seen = value, self.memory.value

    def new(self, value: Value, dtype: DType | None = None, kind: Kind | None = None) -> Traced:
        return type(self)(self.tracing, value, self.dtype if dtype is None else dtype, kind)

    def viewed(self, get: Callable[[Value], Value], put: Put | None, picked: Selection | None = None) -> Traced:
        view = self.new(get(self.value), kind="array")
        if self.kind == "array":
            view.memory, view.seen, view.view_of = self.memory, self.seen, View(self, get, put, picked)
        return view

    def view_or_copy(self, value: Value) -> Traced:
        other, group = self.new(value, kind="array"), self.memory.maybe_same
        if self.kind == "array":
            group += [other.memory] if group else [self.memory, other.memory]
            other.memory.maybe_same, other.memory.is_read_only = group, self.is_read_only
        return other


def expect_elements(shape: Sequence[int]) -> None:
    if 0 in shape:
        raise Error(f"an array of the shape {tuple(shape)} has no elements", hint="Leave it out with a Python `if`.")
