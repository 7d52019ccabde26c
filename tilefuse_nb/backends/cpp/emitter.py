"""Statements as C++. The two backends differ only in their threads, their memory and how they report a fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilefuse_nb.analysis.bounds import Counter, Variable
from tilefuse_nb.backends.cpp.scalars import c_type, expressions
from tilefuse_nb.backends.cpp.spelling import Speller, comment, quoted_line
from tilefuse_nb.backends.lowering.statements import (
    Access,
    Allocate,
    Assign,
    Bind,
    Buffer,
    Compute,
    Function,
    If,
    Load,
    Loop,
    Name,
    Region,
    Require,
    Statement,
    Store,
    copy_in,
    expressions_of,
    walk,
)
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op

_CONDITION_WIDTH = 100  # characters; a longer one gets a line for each part


class Emitter:
    failure: str  # the statement that reports a fault, with `{}` for its number
    expressions = staticmethod(expressions)

    def __init__(self, function: Function, body: Sequence[Statement], index_type: str) -> None:
        self.function, self.spell = function, Speller(index_type)
        self.lines: list[str] = []
        self.depth = 0
        self.used = {atom for statement in walk(body) for atom in index.atoms(*expressions_of(statement))}

    # What a backend decides

    def allocate(self, temporary: Allocate) -> None:
        raise NotImplementedError

    def loop(self, loop: Loop) -> None:
        with self.braces(self.loop_head(loop.counter)):
            self.body(loop.body)

    # Text

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    @contextmanager
    def braces(self, *head: str) -> Iterator[None]:
        self.line(" ".join([*head, "{"]))
        self.depth += 1
        with self.spell.scope():
            yield
        self.depth -= 1
        self.line("}")

    def say_where_from(self, op: Op | None, is_elementwise: bool = False) -> None:
        if isinstance(op, LoopLike) and op.location:
            self.line(comment("A copy of a tensor, for " * is_elementwise + quoted_line(op.location)))
        elif op:
            self.line(comment(str(op)))

    def if_head(self, condition: Index) -> str:
        text = self.spell.condition(condition)
        if len(text) > _CONDITION_WIDTH:
            text = self.spell.condition(condition, "\n" + "  " * (self.depth + 2))
        return f"if ({text})"

    def loop_head(
        self, counter: Counter, upper: Index | None = None, step: Index | None = None, lower: Index | None = None
    ) -> str:
        start = self.spell.sum(counter.lower if lower is None else lower)
        end = self.spell.sum(counter.upper if upper is None else upper)
        name = self.spell.declare(counter, counter.name)
        step = step or counter.step
        advance = f"++{name}" if step == 1 else f"{name} += {self.spell.sum(step)}"
        return f"for ({self.spell.index_type} {name} = {start}; {name} < {end}; {advance})"

    def define(self, variable: Variable, value: str, qualifier: str = "const ") -> None:
        type = self.spell.index_type if isinstance(variable, Counter) else c_type(variable.type)
        self.line(f"{qualifier}{type} {self.spell.declare(variable, variable.name)} = {value};")

    def element(self, access: Access) -> str:
        name = self.spell.names[access.buffer]
        return name if is_scalar(access.buffer) else f"{name}[{self.spell.sum(access.address)}]"

    def array(self, buffer: Buffer, length: int, qualifiers: str) -> None:
        """Declare one that lives until the closing brace."""
        declaration = f"{c_type(buffer.element)} {self.spell.declare(buffer, buffer.name)}"
        self.line(f"{declaration};" if is_scalar(buffer) else f"{qualifiers} {declaration}[{max(length, 1)}];")

    # Statements

    def body(self, body: Sequence[Statement]) -> None:
        if copy := copy_in(body):
            self.line(f"{self.element(copy[1])} = {self.element(copy[0])};")
            return
        for statement in body:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        spell = self.spell
        match statement:
            case Allocate():
                self.allocate(statement)
            case Name(name, expression):
                if (atom := index.sole_atom(expression)) in self.used and atom not in spell.names:
                    value = spell.sum(expression)
                    self.line(f"const {spell.index_type} {spell.declare(atom, name)} = {value};")
            case Assign(variable, value, "again"):
                self.line(f"{spell.names[variable]} = {spell.value(value, variable.type)};")
            case Assign(variable, value, kind):
                self.define(variable, spell.value(value, variable.type), "const " if kind == "constant" else "")
            case Compute(results, op, operands):
                texts = [spell.scalar(operand, value.type.element) for operand, value in zip(operands, op.operands)]
                for result, text in zip(results, self.expressions(op, texts)):
                    self.define(result, text)
            case Load():
                self.define(statement.variable, self.element(statement))
            case Store():
                self.line(f"{self.element(statement)} = {spell.value(statement.value, statement.buffer.element)};")
            case Require(condition, number):
                cause = comment(self.function.errors[number - 1].message)
                self.line(f"if (!({spell.condition(condition)})) {self.failure.format(number)}  {cause}")
            case If():
                self.branch(statement)
            case Loop():
                self.say_where_from(statement.op, statement.is_elementwise)
                with spell.scope():
                    self.loop(statement)
            case Bind():
                self.bind(statement)
            case Region():
                self.say_where_from(statement.op)
                self.body(statement.body)
            case _:
                raise NotImplementedError(statement)

    def branch(self, branch: If) -> None:
        with self.braces(self.if_head(branch.condition)):
            self.body(branch.body)
        if branch.otherwise:
            self.lines.pop()
            with self.braces("} else"):
                self.body(branch.otherwise)

    def bind(self, bind: Bind) -> None:
        self.say_where_from(bind.op, bind.is_elementwise)
        if bind.note:
            self.line(comment(bind.note))
        if not bind.values and bind.condition == 0:
            self.body(bind.body)
            return
        with self.braces(*([] if bind.condition == 0 else [self.if_head(bind.condition)])):
            self.bound_body(bind)

    def bound_body(self, bind: Bind) -> None:
        for counter, value in bind.values.items():
            if counter in self.used:
                self.define(counter, self.spell.sum(value))
        self.body(bind.body)


def is_scalar(buffer: Buffer) -> bool:
    return buffer.space == "local" and buffer.size == 1
