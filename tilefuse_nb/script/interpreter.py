"""The interpreter: it looks up each line's handles, calls the step, and names what that returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, Note, count, did_you_mean
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.attributes import Attribute, Number
from tilefuse_nb.ir.context import UserDefined
from tilefuse_nb.ir.dialects.transform import ANY_OP, ANY_VALUE, MAP_PARAMETER, PARAMETER, TYPE_PARAMETER, TransformOp
from tilefuse_nb.ir.dialects.transform.control_ops import NamedSequenceOp, TransformYieldOp
from tilefuse_nb.ir.dialects.transform.loop_ops import ApplyRegisteredPassOp
from tilefuse_nb.ir.dialects.transform.tiling_ops import FuseOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value, values_in
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.types import INDEX, Type, parse_type
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.script.handles import Handle, Handles, describe_entry
from tilefuse_nb.script.listener import ScriptListener
from tilefuse_nb.script.picks import Mark, Pick, marks_before

Payloads = Sequence[Sequence[Any]]  # what each result of a line holds
_WHY_EMPTY = "A handle is empty if a match found nothing, if its step was suppressed, or if its ops were erased."
OpT = TypeVar("OpT", bound=TransformOp)


class Transform(NamedTuple):
    kinds: Sequence[type[TransformOp]]
    apply: Callable[[Any, Line], Payloads]  # takes an op of one of those classes


def transform(*kinds: type[OpT]) -> Callable[[Callable[[OpT, Line], Payloads]], Transform]:
    """Mark a function as the step for ops of these classes, for step_table.py to find."""
    return lambda apply: Transform(kinds, apply)


class UsersTransformOp(UserDefined, TransformOp):
    """It is in no table, and brings its step along."""

    def apply(self, line: Line) -> Payloads:
        raise NotImplementedError


def by_result(rows: Iterable[Sequence[object]], results: int) -> Payloads:
    """From a row of ops for each target, to a handle for each column."""
    rows = list(rows)
    return [[row[column] for row in rows if column < len(row) and row[column] is not None] for column in range(results)]


class Line:
    """What a step has besides its op: what the handles hold, and the rewriter."""

    def __init__(self, op: TransformOp, interpreter: Interpreter) -> None:
        self.op = op
        self.interpreter = interpreter
        self.rewriter = interpreter.rewriter

    def read(self, *handles: Value) -> list[Any]:
        return [item for handle in handles for item in self.interpreter.handles.read(handle)]

    def ops(self, *handles: Value) -> list[Op]:
        for handle in handles:
            if not all(isinstance(item, Op) for item in self.read(handle)):
                raise Error(f"{handle} must hold ops, but holds values or numbers")
        return self.read(*handles)

    def one(self, handle: Value) -> Op:
        ops = self.ops(handle)
        if len(ops) != 1:
            hint = 'Pick one with `match value "%name"` or with split_handle.' if ops else _WHY_EMPTY
            raise Error(f"{handle} must hold one op, but holds {len(ops)}", hint=hint)
        return ops[0]

    @property
    def _targets(self) -> list[Any]:
        """What the first operand held before this step replaced any of it."""
        return self.interpreter.handles.by_value[self.op.operands[0]].payload

    def sizes(self, given: Sequence[OpFoldResult], target: int) -> list[Index]:
        """The sizes for one target. A handle among them has an entry for each target."""
        for handle in values_in(given):
            if (held := len(self.read(handle))) != len(self._targets):
                raise Failure(
                    f"{handle} holds {count(held, 'size')}, for {count(len(self._targets), 'op')}",
                    hint="Give one size for each op; `replicate` repeats a handle.",
                )
        return [size if isinstance(size, int) else self.size_from(self.read(size)[target], target) for size in given]

    def size_from(self, item: Op | Value | Attribute, target: int) -> Index:
        """A size that an op computes stays a `?` in types, unless the op is a constant. MLIR ends up the same."""
        if isinstance(item, Number) and not item.type.is_float:
            return int(item.value)
        if isinstance(item, int):
            return item
        values = item.results if isinstance(item, Op) else [item]
        if len(values) != 1 or not isinstance(values[0], Value) or values[0].type != INDEX:
            raise Failure(
                f"{describe_entry(item)} is not a size",
                hint="A size is an integer parameter, or an op with one index result.",
            )
        if (number := constant_value(values[0])) is not None:
            return int(number)
        user = self._targets[target]
        if not values[0].is_visible_at(user):
            raise Failure(f"the size {values[0]} is not computed before {user}, which needs it")
        return index.variable(values[0])

    def expect_results(self, wanted: int, what: str) -> None:
        """A script with no types may leave out the last results."""
        given = len(self.op.results)
        is_typed = any(result.type != UNTYPED for result in self.op.results)
        if given > wanted or (is_typed and given < wanted):
            raise Error(
                f"this step returns {count(wanted, 'handle')}, not {given}", hint=what and f"It returns {what}."
            )

    def note(self, severity: str, message: str, hint: str = "") -> None:
        self.rewriter.notes.append(Note(severity, message, self.op.location, hint))


class Interpreter:
    def __init__(
        self, root: Op, force: bool, sequences: dict[str, NamedSequenceOp], transforms: Mapping[type[Op], Transform]
    ) -> None:
        self.transforms = transforms
        self.handles = Handles(root)
        self.rewriter = Rewriter(force, ScriptListener(self.handles.is_held))
        self.sequences = sequences
        self.calls: list[str] = []
        self.steps_run = 0
        self.result_types: dict[Op, list[Type]] = {}  # what each line returned, for `export`
        self.picks: dict[Op, Pick | Mark | None] = {}  # what each `match value` found, if always the same
        self.marks: dict[str, Mark] = {}  # that ops would get before the first `fuse` since the last pass
        self.loop_orders: dict[Op, list[int]] = {}  # each consumer fusion's loop handles, from the inside out
        self.crossings: dict[Op, bool] = {}  # the lines that fused through reshapes, and whether MLIR can
        self.needing_licm: set[Op] = set()  # the lines that hoisted the pad of an output
        self.readers: dict[Value, list[Op]] = {}  # for each result of `get_operand`, whose operands it holds
        self.beyond_mlir: dict[Op, str] = {}  # the lines that did what mlir-opt cannot, and what that was

    @property
    def listener(self) -> ScriptListener:
        """A script that a user's step runs shares its rewriter, and so this, with the script around it."""
        assert isinstance(self.rewriter.listener, ScriptListener)
        return self.rewriter.listener

    def run_block(self, block: Block, arguments: Payloads, suppress: bool = False) -> Payloads:
        for argument, payload in zip(block.arguments, arguments):
            self.handles.bind(argument, Handle(list(payload)))
        for op in block:
            self.run_line(op, suppress)
        yielded = block.yielded if isinstance(block.last, TransformYieldOp) else []
        return [self.handles.read(handle) for handle in yielded]

    def run_line(self, op: Op, suppress: bool = False) -> None:
        if isinstance(op, TransformYieldOp | NamedSequenceOp):
            return
        try:
            self._apply(op)
        except Error as error:
            error._place(op.location)
            if not (suppress and isinstance(error, Failure)):
                raise
            self.rewriter.notes.append(Note("note", f"suppressed: {error.message}", op.location))
            for result in op.results:
                self.handles.bind(result, Handle([]))
            self.rewriter.finish_step()

    def _apply(self, op: Op) -> None:
        self.steps_run += 1
        if self.steps_run > limits.SCRIPT_STEPS:
            raise Error(f"the script runs more than the limit of {limits.SCRIPT_STEPS:,} steps")
        if not isinstance(op, TransformOp) or not (type(op) in self.transforms or isinstance(op, UsersTransformOp)):
            raise Error(f"`{op.name}` cannot stand here", hint="Patterns go inside `apply_patterns to %handle { … }`.")
        consumed = []
        for handle in op.operands:
            self.handles.read(handle)
        for handle in op.consumed:
            payload = self.handles.read(handle)
            if not op.allows_repeats and len(set(map(id, payload))) < len(payload):
                raise Error(
                    f"{handle} holds an op twice, and this step consumes it", hint="Use `merge_handles deduplicate`."
                )
            consumed.append((handle, self.handles.holders(handle)))

        self.rewriter.location, self.listener.subject = op.location, str(op.operands[0]) if op.operands else ""
        if isinstance(op, ApplyRegisteredPassOp) or (isinstance(op, FuseOp) and not self.marks):
            self.marks = marks_before(op, self.handles.root) if isinstance(op, FuseOp) else {}
        line = Line(op, self)
        _warn_of_unknown_attributes(line)
        results = op.apply(line) if isinstance(op, UsersTransformOp) else self.transforms[type(op)].apply(op, line)
        while self.listener.crossings:
            self.crossings[op] = self.listener.crossings.pop() and self.crossings.get(op, True)
        line.expect_results(len(results), "")
        for handle, holders in consumed:
            self.handles.consume(handle, holders, op, results)
        self._bind_results(op, results)
        self.rewriter.finish_step()

    def _bind_results(self, op: TransformOp, results: Payloads) -> None:
        types = [_type_for(payload, op.gives) for payload in results]
        for number, (result, payload) in enumerate(zip(op.results, results)):
            if result.type != UNTYPED:
                types[number] = result.type
                _check_type(result, payload)
            self.handles.bind(result, Handle(list(payload)))
        self.result_types[op] = types


def _warn_of_unknown_attributes(line: Line) -> None:
    """MLIR lets any attribute through, so a misspelt option would do nothing, silently."""
    known = [*line.op.attribute_kinds, *line.op.format.whole.shows]
    for name in line.op.attributes:
        if name not in known and "." not in name:
            line.note("warning", f"this step has no option `{name}`, and ignores it", did_you_mean(name, known))


def _type_for(payload: Sequence[Any], default: Type) -> Type:
    if not payload:
        return default
    if isinstance(payload[0], Op | Value):
        return ANY_OP if isinstance(payload[0], Op) else ANY_VALUE
    if isinstance(payload[0], Type | AffineMap):
        return TYPE_PARAMETER if isinstance(payload[0], Type) else MAP_PARAMETER
    if isinstance(payload[0], Number) and payload[0].type != INDEX and not payload[0].type.is_float:
        return parse_type(f"!transform.param<{payload[0].type}>")
    return PARAMETER if type(payload[0]) is int else parse_type("!transform.any_param")


def is_parameter(type: Type) -> bool:
    return type in (TYPE_PARAMETER, MAP_PARAMETER) or "param" in type.text.partition("<")[0]


def op_name_in(type: Type) -> str:
    """Of `!transform.op<"…">`. Any other type names none."""
    return type.text.partition('"')[2].rpartition('"')[0]


def _check_type(handle: Value, payload: Sequence[Any]) -> None:
    wanted = op_name_in(handle.type)
    holds = Value if handle.type == ANY_VALUE else Op
    for item in payload:
        fits = not isinstance(item, Op | Value) if is_parameter(handle.type) else isinstance(item, holds)
        if not fits or (wanted and getattr(item, "name", "") != wanted):
            raise Failure(
                f"a handle of type {handle.type} cannot hold {item}", hint=f"{_type_for([item], ANY_OP)} can."
            )
