"""Loops and conditionals."""

from __future__ import annotations

from tilefuse_nb.errors import count
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.gpu import is_axis, is_mask
from tilefuse_nb.ir.dialects.tensor import ParallelInsertSliceOp
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operand
from tilefuse_nb.ir.interfaces import LoopLike, ReturnLike, Terminator, constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, TERMINATOR, Format, Part
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import Argument, read_block
from tilefuse_nb.ir.types import I1, INDEX
from tilefuse_nb.ir.verifier import expect_block, expect_tensors, expect_types, invalid, types_of

_BOUNDS = (("=", "lower"), ("to", "upper"), ("step", "step"))


class YieldOp(ReturnLike):
    name = "scf.yield"
    format = TERMINATOR


class InParallelOp(Terminator):
    name = "scf.forall.in_parallel"
    format = Format("region attributes")
    terminators = (None,)


def read_name(cursor: Cursor) -> Token:
    return cursor.take("VALUE", "a name, such as `%i`")


def read_assignments(cursor: Cursor) -> list[tuple[Token, Value]]:
    """`(%a = %x, %b = %y)`"""

    def assignment(inner: Cursor) -> tuple[Token, Value]:
        name = read_name(inner)
        inner.expect("=")
        return name, inner.value()

    return cursor.listed(assignment)


def read_inits(cursor: Cursor, op: Op, keyword: str) -> list[Argument]:
    pairs = read_assignments(cursor) if cursor.accept(keyword) else []
    op.set("inits", [init for _, init in pairs])
    ARROW.read(cursor, op)
    return [(name, init.type) for name, init in pairs]


def write_inits(printer: Printer, op: Op, keyword: str) -> str:
    inits = [printer.operands([init]) for init in op.groups["inits"]]
    names = op.body.arguments[len(op.body.arguments) - len(inits) :]
    pairs = ", ".join(f"{printer.declare(name)} = {init}" for name, init in zip(names, inits))
    return f" {keyword}({pairs}) {ARROW.write(printer, op)}" if pairs else ""


def _verify_loop(op: LoopLike) -> None:
    expect_types(op, "results", op.results, types_of(op.inits))
    if any((step := constant_value(operand)) is not None and step <= 0 for operand in op.step):
        raise invalid(op, "needs a positive step")


def _read_for(cursor: Cursor, op: ForOp) -> None:
    op.is_unsigned = cursor.accept("unsigned")
    variable = read_name(cursor)
    for word, group in _BOUNDS:
        cursor.expect(word)
        op.set(group, [cursor.value()])
    arguments = read_inits(cursor, op, "iter_args")
    read_block(cursor, op, [(variable, cursor.type() if cursor.accept(":") else INDEX), *arguments])


def _write_for(printer: Printer, op: ForOp) -> str:
    lower, upper, step = map(printer.operands, (op.lower, op.upper, op.step))
    head = "unsigned " * op.is_unsigned
    head += f"{printer.declare(op.variable)} = {lower} to {upper} step {step}{write_inits(printer, op, 'iter_args')}"
    if op.variable.type != INDEX:
        head += f" : {op.variable.type}"
    return f"{head} {printer.block(op.body)}"


class ForOp(LoopLike):
    name = "scf.for"
    format = Format("{} attributes", Part(_read_for, _write_for, ("unsignedCmp",)))
    terminators = (YieldOp,)
    lower: Indices = Indices("")  # each is one value
    upper: Indices = Indices("")
    step: Indices = Indices("")
    is_unsigned: Flag = Flag("unsignedCmp")

    @property
    def variable(self) -> Value:
        return self.body.arguments[0]

    def verify(self) -> None:
        counter, inits = self.operands[0].type, types_of(self.inits)
        if not counter.is_integer:
            raise invalid(self, f"counts in integers, not in {counter}")
        _verify_loop(self)
        expect_types(self, "bounds", self.bound_values, [counter] * 3)
        expect_block(self, self.body, [counter, *inits], inits)


def _read_forall(cursor: Cursor, op: ForallOp) -> None:
    variables = cursor.listed(read_name)
    if cursor.accept("in"):
        op.lower, op.upper, op.step = [0] * len(variables), cursor.listed(Cursor.index), [1] * len(variables)
    else:
        for word, group in _BOUNDS:
            cursor.expect(word)
            op.set(group, cursor.listed(Cursor.index))
    if len(variables) != len(op.upper):  # now, or else the body would be blamed for a name that is missing
        sizes = f"{count(len(variables), 'induction variable')} and {count(len(op.upper), 'upper bound')}"
        raise invalid(op, f"has {sizes}", "Each variable needs one bound, as in `(%i, %j) in (4, 8)`.")
    read_block(cursor, op, [*((variable, INDEX) for variable in variables), *read_inits(cursor, op, "shared_outs")])


def _write_forall(printer: Printer, op: ForallOp) -> str:
    lower, upper, step = map(printer.operands, (op.lower, op.upper, op.step))
    normalized = set(op.lower) <= {0} and set(op.step) <= {1}
    bounds = f"in ({upper})" if normalized else f"= ({lower}) to ({upper}) step ({step})"
    variables = ", ".join(map(printer.declare, op.induction_variables))
    return f"({variables}) {bounds}{write_inits(printer, op, 'shared_outs')} {printer.block(op.body)}"


class ForallOp(LoopLike):
    name = "scf.forall"
    format = Format("{} attributes", Part(_read_forall, _write_forall))
    terminators = (InParallelOp,)
    mapping: Attr[tuple[Opaque, ...]] = Attr(())

    def inserts(self, dest: Value | None = None) -> list[ParallelInsertSliceOp]:
        """Those into one of the `iter_args`, or all."""
        inserts = (op for op in self.body.terminator.body if isinstance(op, ParallelInsertSliceOp))
        return [insert for insert in inserts if dest in (None, insert.dest)]

    def verify(self) -> None:
        rank, shared = len(self.upper), set(self.iter_args)
        if not rank == len(self.lower) == len(self.step):
            raise invalid(self, "needs a lower bound, an upper bound and a step for each induction variable")
        _verify_loop(self)
        expect_tensors(self, self.inits)
        expect_types(self, "block arguments", self.body.arguments, [INDEX] * rank + types_of(self.inits))
        self._verify_mapping()
        expect_types(self.body.terminator, "block arguments", self.body.terminator.body.arguments, [])
        for insert in self.body.terminator.body:
            if not isinstance(insert, ParallelInsertSliceOp):
                raise invalid(insert, "cannot stand in scf.forall.in_parallel", "Move it above, into the loop's body.")
            if insert.dest not in shared:
                raise invalid(insert, f"writes to {insert.dest}, which is not one of its loop's shared_outs")

    def _verify_mapping(self) -> None:
        for entry in self.mapping:
            text = entry.text if isinstance(entry, Opaque) else ""
            if not text.startswith("#") or (text.startswith("#gpu.") and not (is_axis(entry) or is_mask(entry))):
                hint = "Entries look like `#gpu.block<x>` or `#gpu.thread<linear_dim_0>`."
                raise invalid(self, f"cannot be mapped to `{entry}`", hint)
        axes = sum(not is_mask(entry) for entry in self.mapping)
        if self.mapping and axes != len(self.upper):
            raise invalid(self, f"has {count(len(self.upper), 'induction variable')}, but its mapping is for {axes}")


def _read_branches(cursor: Cursor, op: Op) -> None:
    read_block(cursor, op)
    if cursor.accept("else"):
        read_block(cursor, op)


BRANCHES = Part(_read_branches, lambda printer, op: " else ".join(map(printer.block, op.regions)))


def verify_branches(op: Op) -> None:
    if not op.regions:
        raise invalid(op, "needs a region")
    if op.results and len(op.regions) == 1:
        raise invalid(op, "has results, so it needs an `else`")
    for branch in op.regions:
        expect_block(op, branch, [], types_of(op.results))


class IfOp(Op):
    name = "scf.if"
    format = Format("%condition {} {} attributes", ARROW, BRANCHES)
    result_count = None
    terminators = (YieldOp, YieldOp)
    has_implicit_terminator = has_optional_region = True
    condition: Operand

    def may_trap(self) -> bool:
        return False

    def verify(self) -> None:
        expect_types(self, "a condition", self.operands, [I1])
        verify_branches(self)
