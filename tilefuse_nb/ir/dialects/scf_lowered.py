"""The ops of scf that lowering makes: `parallel`, `while` and `execute_region`."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.scf import YieldOp, read_assignments, read_name
from tilefuse_nb.ir.fields import Operand, Operands
from tilefuse_nb.ir.interfaces import ReturnLike, Terminator, constant_value
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, KEYWORD_ATTRIBUTES, Format, Part, signature_of
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_block
from tilefuse_nb.ir.types import I1, INDEX
from tilefuse_nb.ir.verifier import expect_block, expect_indices, expect_types, invalid, types_of


class ReduceReturnOp(ReturnLike):
    name = "scf.reduce.return"
    format = Format("%yielded* attributes : type:yielded")


def _read_combiners(cursor: Cursor, op: ParallelReduceOp) -> None:
    if op.terms:
        cursor.separated(lambda _: read_block(cursor, op))


class ParallelReduceOp(Terminator):
    """It has a region for each term, which combines two."""

    name = "scf.reduce"
    format = Format(
        "<(%terms* : type:terms)> {} attributes",
        Part(_read_combiners, lambda printer, op: ", ".join(printer.block(each, label=True) for each in op.regions)),
    )
    terminators = (ReduceReturnOp,) * 64
    terms: Operands = Operands()

    def verify(self) -> None:
        if len(self.regions) != len(self.terms):
            raise invalid(self, "needs a region for each operand")
        for region, term in zip(self.regions, self.terms):
            expect_block(self, region, [term.type] * 2, [term.type])


def _read_variables(cursor: Cursor, op: ParallelOp) -> None:
    variables = cursor.listed(read_name)
    _BOUNDS.whole.read(cursor, op)
    read_block(cursor, op, [(variable, INDEX) for variable in variables])


def _write_variables(printer: Printer, op: ParallelOp) -> str:
    bounds = _BOUNDS.whole.write(printer, op)
    return f"({', '.join(map(printer.declare, op.body.arguments))}){bounds} {printer.block(op.body)}"


_BOUNDS = Format("= (%lower*) to (%upper*) step (%step*) <init (%inits*)> {}", ARROW)


class ParallelOp(Op):
    name = "scf.parallel"
    format = Format("{} attributes", Part(_read_variables, _write_variables))
    result_count = None
    terminators = (ParallelReduceOp,)
    has_implicit_terminator = True
    lower: Operands
    upper: Operands
    step: Operands
    inits: Operands = Operands()

    def verify(self) -> None:
        if not len(self.lower) == len(self.upper) == len(self.step) > 0:
            raise invalid(self, "needs a lower bound, an upper bound and a step for each induction variable")
        expect_indices(self, self.lower + self.upper + self.step)
        if any((step := constant_value(operand)) is not None and step <= 0 for operand in self.step):
            raise invalid(self, "needs a positive step")
        expect_types(self, "results", self.results, types_of(self.inits))
        expect_block(self, self.body, [INDEX] * len(self.upper), types_of(self.inits))


class ConditionOp(Terminator):
    name = "scf.condition"
    format = Format("(%condition) attributes <%forwarded* : type:forwarded>")
    condition: Operand
    forwarded: Operands = Operands()


def _read_while(cursor: Cursor, op: WhileOp) -> None:
    pairs = read_assignments(cursor) if cursor.next.text == "(" else []
    op.inits = [init for _, init in pairs]
    _SIGNATURE.whole.read(cursor, op)
    read_block(cursor, op, [(name, init.type) for name, init in pairs])
    cursor.expect("do")
    read_block(cursor, op)


def _write_while(printer: Printer, op: WhileOp) -> str:
    inits = [printer.operands([init]) for init in op.inits]
    pairs = ", ".join(f"{printer.declare(name)} = {init}" for name, init in zip(op.body.arguments, inits))
    head = f"({pairs}) " * bool(pairs) + f": {signature_of(op)}"
    return f"{head} {printer.block(op.body)} do {printer.block(op.regions[1], label=True)}"


_SIGNATURE = Format(": signature")


class WhileOp(Op):
    """The first region decides whether to go on, and hands its values to the second, or else to the results."""

    name = "scf.while"
    format = Format("{} {}", Part(_read_while, _write_while), KEYWORD_ATTRIBUTES)
    result_count = None
    terminators = (ConditionOp, YieldOp)
    inits: Operands

    def verify(self) -> None:
        if len(self.regions) != 2:
            raise invalid(self, "needs two regions")
        expect_block(self, self.regions[0], types_of(self.inits), [I1, *types_of(self.results)])
        expect_block(self, self.regions[1], types_of(self.results), types_of(self.inits))


class ExecuteRegionOp(Op):
    name = "scf.execute_region"
    format = Format("{} <no_inline> region attributes", ARROW)
    result_count = None
    terminators = (YieldOp,)

    def verify(self) -> None:
        expect_block(self, self.body, [], types_of(self.results))
