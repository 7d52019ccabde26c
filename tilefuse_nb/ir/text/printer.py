"""Ops to MLIR 22 text."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from tilefuse_nb.ir.attributes import Attribute, Dense, spell
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value

_SHORT_NAMES = {"func.return": "return", "builtin.module": "module"}
_ABBREVIATED = 200  # characters of a constant


def suffixed(name: str, suffix: object) -> str:
    """MLIR allows `%5` and `%v5_tile`, but not `%5_tile`."""
    name = name.replace("#", "_")
    return f"{'v' * name[:1].isdigit()}{name}_{suffix}"


def _goes_without_saying(op: Op) -> bool:
    if op.next or op.operands or op.attributes or not op.parent_op:
        return False
    return op.name in ("scf.yield", "affine.yield") and op.parent_op.has_implicit_terminator


class Printer:
    def __init__(self, abbreviate: bool = False) -> None:
        self.abbreviate = abbreviate  # for the screen: long constants are cut, and the text cannot be read back
        self.names: dict[Value, str] = {}
        self.visible: dict[str, None] = {}
        self.clashes = 0
        self.indent = ""

    def op(self, op: Op) -> str:
        outer = self.visible
        if op.is_isolated:
            self.visible = {}
        results = self._name_results(op)
        visible = len(self.visible)
        text: str = op.format.whole.write(self, op)
        while len(self.visible) > visible:
            self.visible.popitem()
        self.visible = outer
        outer.update(dict.fromkeys(name.partition(":")[0] for name in results))
        in_function = op.parent_op and op.parent_op.name == "func.func"
        name = _SHORT_NAMES.get(op.name, op.name) if in_function or op.name == "builtin.module" else op.name
        return f"%{', %'.join(results)} = {name}{text}" if results else name + text

    def _name_results(self, op: Op) -> list[str]:
        """Results come into scope only after the op's regions, which may therefore use the same names."""
        names = [result.name or op.name.rpartition(".")[2] for result in op.results]
        base = names[0].partition("#")[0] if names else ""
        if len(names) > 1 and names == [f"{base}#{n}" for n in range(len(names))]:
            base = self._unused(base)
            self.names.update((result, f"%{base}#{n}") for n, result in enumerate(op.results))
            return [f"{base}:{len(names)}"]
        chosen: dict[str, None] = {}
        for result, wanted in zip(op.results, names):
            name = self._unused(wanted, chosen)
            chosen[name] = None
            self.names[result] = "%" + name
        return list(chosen)

    def _unused(self, name: str, also_taken: Container[str] = ()) -> str:
        candidate = name = suffixed(*name.split("#")) if "#" in name else name
        while candidate in self.visible or candidate in also_taken:
            self.clashes += 1
            candidate = suffixed(re.sub(r"(?<=.)_\d+$", "", name), self.clashes)
        return candidate

    def declare(self, argument: Value) -> str:
        name = self._unused(argument.name or "arg")
        self.visible[name] = None
        self.names[argument] = "%" + name
        return self.names[argument]

    def arguments(self, arguments: Iterable[Value]) -> str:
        return ", ".join(f"{self.declare(argument)}: {argument.type}" for argument in arguments)

    def block(self, block: Block, label: bool = False) -> str:
        outer, visible = self.indent, len(self.visible)
        lines = [f"{outer}^bb0({self.arguments(block.arguments)}):"] if label and block.arguments else []
        self.indent += "  "
        lines += [self.indent + self.op(op) for op in block if not _goes_without_saying(op)]
        self.indent = outer
        while len(self.visible) > visible:
            self.visible.popitem()
        return "\n".join(["{", *lines, outer + "}"])

    def operands(self, operands: Iterable[OpFoldResult]) -> str:
        return ", ".join(
            str(operand) if isinstance(operand, int) else self.names.get(operand) or str(operand)
            for operand in operands
        )

    def attribute(self, attribute: Attribute) -> str:
        if self.abbreviate and isinstance(attribute, Dense) and len(attribute.text) > _ABBREVIATED:
            return f"dense<{attribute.text[:40]}…> : {attribute.type}"
        return spell(attribute)

    def other_attributes(self, op: Op) -> str:
        shown = op.format.whole.shows
        others = {name: value for name, value in op.attributes.items() if name not in shown}
        return spell(others) if others else ""


def print_op(op: Op, abbreviate: bool = False) -> str:
    """A module that the user did not write is left out, as MLIR will add it again."""
    printer = Printer(abbreviate)
    implicit = op.name == "builtin.module" and not op.location
    return "".join(printer.op(inner) + "\n" for inner in (op.body if implicit else [op]))
