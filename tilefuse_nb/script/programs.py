"""A script apart from its payload: finding it in a file, and running it line by line on a copy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.func import ModuleOp
from tilefuse_nb.ir.dialects.transform import TransformOp
from tilefuse_nb.ir.dialects.transform.control_ops import NamedSequenceOp, SequenceOp, TransformYieldOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import Type
from tilefuse_nb.script.handles import ENTRY_POINT, Handle
from tilefuse_nb.script.interpreter import Interpreter
from tilefuse_nb.script.step_table import TRANSFORMS

HAS_NAMED_SEQUENCES = "transform.with_named_sequence"


@dataclass
class Script:
    """Never changed once it is made, so programs can share it."""

    main: Block  # its arguments are the handles that it starts from
    lines: list[Op]
    sequences: dict[str, NamedSequenceOp]
    suppresses: bool = False
    is_wrapped: bool = False  # its one argument is the program, whatever it is called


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
        if not entry.regions or len(entry.body.arguments) != 1:
            raise Error("the script must take one handle, to the program", entry.location)
        lines = [op for op in entry.body if not isinstance(op, TransformYieldOp)]
        return Script(entry.body, lines, sequences, isinstance(entry, SequenceOp) and entry.suppresses, is_wrapped=True)
    return Script(module.body, lines, sequences) if tops else None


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
