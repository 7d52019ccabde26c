"""A script apart from its payload: finding it in a file, and running it line by line on a copy."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilefuse_nb import hints
from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.errors import Error, Location, count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.dialects.func import ModuleOp
from tilefuse_nb.ir.dialects.transform import ANY_OP, ANY_VALUE, PARAMETER, TransformOp
from tilefuse_nb.ir.dialects.transform.control_ops import NamedSequenceOp, SequenceOp, TransformYieldOp
from tilefuse_nb.ir.dialects.transform.handle_ops import GetResultOp, MatchOp, MergeHandlesOp, ParamConstantOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.text.spellings import successor_of
from tilefuse_nb.ir.types import Type
from tilefuse_nb.script.handles import ENTRY_POINT, Handle
from tilefuse_nb.script.interpreter import Interpreter, op_name_in
from tilefuse_nb.script.step_table import TRANSFORMS

HAS_NAMED_SEQUENCES = "transform.with_named_sequence"
_RUN_LINE = re.compile(r"// RUN:.{0,500}?debug-bind-trailing-args=([\w.,;#^-]+)")
_BINDING = re.compile(r"\^?[A-Za-z_][\w.]*|#-?\d{1,18}(;-?\d{1,18})*")


@dataclass
class Script:
    """Never changed once it is made, so programs can share it."""

    main: Block  # its arguments are the handles that it starts from
    lines: list[Op]
    sequences: dict[str, NamedSequenceOp]
    suppresses: bool = False
    is_wrapped: bool = False  # its first argument is the program, whatever it is called


class Named(NamedTuple):
    """A handle that a later script may use."""

    handle: Handle
    type: Type


def take_script(module: Op) -> Script | None:
    """Remove the transform ops from a module, and return them as a script."""
    modules = module.find(ModuleOp)
    tops = [op for outer in modules for op in outer.body if isinstance(op, TransformOp)]
    sequences = {op.sym_name: op for op in tops if isinstance(op, NamedSequenceOp)}
    lines: list[Op] = [op for op in tops if not isinstance(op, NamedSequenceOp)]
    holders = [op.parent_op for op in tops]
    for op in tops:
        op.detach()
    for holder in holders:
        while holder and holder.parent and not holder.body.first:
            emptied, holder = holder, holder.parent_op
            emptied.detach()
    for outer in modules:
        outer.attributes.pop(HAS_NAMED_SEQUENCES, None)

    entry: Op | None = sequences.pop(ENTRY_POINT, None)
    if entry and lines:
        raise Error(f"this step is outside @{ENTRY_POINT}, so it would not run", lines[0].location, "Move it inside.")
    if not entry and len(lines) == 1 and isinstance(lines[0], SequenceOp) and not lines[0].operands:
        entry = lines[0]
        inner = [op for op in entry.body if not isinstance(op, TransformYieldOp)]
        if len(inner) == 1 and isinstance(inner[0], SequenceOp):  # as inside with_pdl_patterns
            entry = inner[0]
    if entry:
        if not entry.regions or not entry.body.arguments:
            raise Error("the script must take a handle to the program", entry.location)
        lines = [op for op in entry.body if not isinstance(op, TransformYieldOp)]
        return Script(entry.body, lines, sequences, isinstance(entry, SequenceOp) and entry.suppresses, is_wrapped=True)
    return Script(module.body, lines, sequences) if tops else None


def run_line_in(text: str) -> str:
    """The part of a test's RUN line that `bindings_in` reads, as a line of its own."""
    found = _RUN_LINE.search(text)
    return f"\n{found[0]}" if found else ""


def bindings_in(text: str) -> list[str]:
    """What a test's RUN line binds the entry point's other arguments to."""
    found = _RUN_LINE.search(text)
    return found[1].strip(",").split(",") if found else []


def with_arguments_bound(script: Script, given: Sequence[str] | None, usual: Sequence[str] = ()) -> Script:
    """A script that takes only the program, and begins by finding what its other arguments stand for.

    With none `given`, those are the `usual` ones if there are as many, and else the ops that their types name.
    """
    extras = script.main.arguments[1:] if script.is_wrapped else []
    location = script.main.parent.location if script.main.parent else None
    if given is None:
        given = usual if len(usual) == len(extras) else [op_name_in(argument.type) for argument in extras]
    if len(given) != len(extras):
        message = f"the script takes {count(len(extras), 'handle')} after the program, but is given {len(given)}"
        raise Error(message, location, _how_to_bind())
    if not extras:
        return script
    root = script.main.arguments[0]
    main = Block([(root.type, root.name)])
    values = {root: main.arguments[0]}
    for argument, binding in zip(extras, given):
        if not _BINDING.fullmatch(binding):
            what = f"`{binding}` does not say" if binding else "nothing says"
            raise Error(f"{what} what the script's argument {argument} stands for", location, _how_to_bind())
        values[argument] = _find(main, binding, argument, location)
    for line in script.lines:
        main.insert(line.clone(values))
    return replace(script, main=main, lines=list(main))


def _how_to_bind() -> str:
    example = '["linalg.add"]' if hints.PLACE.get() == "python" else "linalg.add"
    kinds = "an op's name, `^` and a name for its results, or `#1;2` for numbers"
    option = hints.setting("bind", example)
    return f'Give each argument a type such as !transform.op<"linalg.add">, or use {option}: {kinds}.'


def _find(main: Block, binding: str, argument: Value, location: Location | None) -> Value:
    """Add the lines that make one handle."""

    def line(op: Op, type: Type) -> Value:
        op.location = location
        return main.insert(op).add_result(type, "")

    if binding[0] == "#":
        parts = [line(ParamConstantOp(value=int(number)), PARAMETER) for number in binding[1:].split(";")]
        found = line(MergeHandlesOp(targets=parts, deduplicate=False), PARAMETER)
    else:
        found = line(MatchOp(target=main.arguments[0], ops=(binding.removeprefix("^"),)), ANY_OP)
        if binding[0] == "^":
            found = line(GetResultOp(target=found, positions=IntArray(), is_inverted=True), ANY_VALUE)
    if argument.type != UNTYPED and successor_of(name := op_name_in(argument.type)) == name:
        found.type = argument.type
    found.name = argument.name
    return found


class Run:
    """A script at work on a private copy of a payload."""

    def __init__(
        self,
        script: Script,
        module: ModuleOp,
        named: Mapping[str, Named],
        sequences: Mapping[str, NamedSequenceOp],
        force: bool,
    ) -> None:
        values: dict[Value, Value] = {}
        self.copies: dict[Op, Op] = {}
        self.script, self._values = script, values
        self.module = module.clone(values, self.copies)
        self.interpreter = Interpreter(self.module, force, {**sequences, **script.sequences}, TRANSFORMS)
        self.names: dict[str, Value] = {}

        def copied(handle: Handle) -> Handle:
            items = (
                self.copies.get(item) if isinstance(item, Op) else values.get(item) if isinstance(item, Value) else item
                for item in handle.payload
            )
            return replace(handle, payload=[item for item in items if item is not None])

        arguments = {} if script.is_wrapped else {argument.name: argument for argument in script.main.arguments}
        for name, (handle, type) in named.items():
            self._bind(arguments.get(name) or Value(type, name, script.main), copied(handle))
        root = script.main.arguments[0] if script.is_wrapped else arguments.get("root")
        if root:
            self._bind(root, Handle([self.module]))

    def inherit(self, shapes: Mapping[Value, list[Index]]) -> None:
        """Take over what earlier scripts knew of the shapes of the original's tensors."""
        for tensor, shape in shapes.items():
            atoms = {atom: self._copy_of(atom) for atom in index.variables(*shape)}
            if tensor in self._values and None not in atoms.values():
                renamed = {old: index.variable(new) for old, new in atoms.items()}
                sizes = [index.substitute(size, renamed) for size in shape]
                self.interpreter.rewriter.shapes_by_loops[self._values[tensor]] = sizes

    def _copy_of(self, atom: Atom) -> Atom | None:
        if isinstance(atom, Size):
            return Size(self._values[atom.tensor], atom.axis) if atom.tensor in self._values else None
        return self._values.get(atom) if isinstance(atom, Value) else None

    def _bind(self, name: Value, handle: Handle) -> None:
        self.interpreter.handles.bind(name, handle)
        self.names[name.name] = name

    def run_line(self, line: Op) -> None:
        self.interpreter.run_line(line, self.script.suppresses)
        for result in line.results:
            if result.name:
                self.names.pop(result.name.removesuffix("#0"), None)
                self.names[result.name] = result

    def named(self) -> dict[str, Named]:
        handles = self.interpreter.handles.by_value
        return {name: Named(handles[value], value.type) for name, value in self.names.items() if name != "root"}

    def held_by(self, name: Value) -> list[Any]:
        handle = self.interpreter.handles.by_value[name]
        return [item for item in handle.payload if self.interpreter.handles.is_in_program(item)]
