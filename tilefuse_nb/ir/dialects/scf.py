"""Loops and conditionals.

Both loops have the same groups: `lower`, `upper` and `step`, with an entry for each induction variable,
and `inits`, the values that they carry. The body's arguments are the variables, then the carried values.
"""

from __future__ import annotations

from tilefuse_nb.errors import count
from tilefuse_nb.ir.attributes import UNIT, Opaque
from tilefuse_nb.ir.dialects.func import TERMINATOR
from tilefuse_nb.ir.dialects.gpu import is_axis, is_mask
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.kinds import OpKind, define, expect_block, expect_tensors, expect_types, invalid, types_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, Format, Part
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import Argument, read_block
from tilefuse_nb.ir.types import I1, INDEX

LOOPS = ("scf.for", "scf.forall")
BOUND_GROUPS = ("lower", "upper", "step")


def induction_variables(loop: Op) -> list[Value]:
    return loop.body.arguments[: len(loop.mixed("upper"))]


def bound_values(loop: Op) -> list[Value]:
    """The bounds and steps that are not static."""
    return [value for group in BOUND_GROUPS for value in loop.values(group)]


def carried(loop: Op) -> list[Value]:
    """The body's names for the `inits`."""
    return loop.body.arguments[len(loop.mixed("upper")) :]


def loop_of(value: Value) -> Op | None:
    """The loop whose induction variable or carried value this is."""
    owner = None if value.op else value.block.parent
    return owner if owner and owner.name in LOOPS else None


def parallel_inserts(forall: Op, target: Value | None = None) -> list[Op]:
    return [insert for insert in forall.body.terminator.body if target in (None, insert.operand("dest"))]


def _name(cursor: Cursor) -> Token:
    return cursor.take("VALUE", "a name, such as `%i`")


def _read_inits(cursor: Cursor, op: Op, keyword: str) -> list[Argument]:
    def assignment(inner: Cursor) -> tuple[Token, Value]:
        name = _name(inner)
        inner.expect("=")
        return name, inner.value()

    pairs = cursor.listed(assignment) if cursor.accept(keyword) else []
    op.set("inits", [init for _, init in pairs])
    ARROW.read(cursor, op)
    return [(name, init.type) for name, init in pairs]


def _write_inits(printer: Printer, op: Op, keyword: str) -> str:
    inits = [printer.operands([init]) for init in op.values("inits")]
    pairs = ", ".join(f"{printer.declare(name)} = {init}" for name, init in zip(carried(op), inits))
    return f" {keyword}({pairs}) {ARROW.write(printer, op)}" if pairs else ""


def _read_for(cursor: Cursor, op: Op) -> None:
    if cursor.accept("unsigned"):
        op.attributes["unsignedCmp"] = UNIT
    variable = _name(cursor)
    for word, group in (("=", "lower"), ("to", "upper"), ("step", "step")):
        cursor.expect(word)
        op.set(group, [cursor.value()])
    arguments = _read_inits(cursor, op, "iter_args")
    read_block(cursor, op, [(variable, cursor.type() if cursor.accept(":") else INDEX), *arguments])


def _write_for(printer: Printer, op: Op) -> str:
    lower, upper, step = (printer.operands(op.mixed(group)) for group in BOUND_GROUPS)
    variable = op.body.arguments[0]
    head = "unsigned " if "unsignedCmp" in op.attributes else ""
    head += f"{printer.declare(variable)} = {lower} to {upper} step {step}{_write_inits(printer, op, 'iter_args')}"
    if variable.type != INDEX:
        head += f" : {variable.type}"
    return f"{head} {printer.block(op.body)}"


def _verify_loop(op: Op) -> None:
    expect_types(op, "results", op.results, types_of(op.values("inits")))
    if any((step := constant_value(operand)) is not None and step <= 0 for operand in op.mixed("step")):
        raise invalid(op, "needs a positive step")


def _verify_for(op: Op) -> None:
    counter, inits = op.operand("lower").type, types_of(op.values("inits"))
    if not counter.is_integer:
        raise invalid(op, f"counts in integers, not in {counter}")
    _verify_loop(op)
    expect_types(op, "bounds", op.operands[:3], [counter] * 3)
    expect_block(op, op.body, [counter, *inits], inits)


def _read_forall(cursor: Cursor, op: Op) -> None:
    variables = cursor.listed(_name)
    if cursor.accept("in"):
        op.set("upper", cursor.listed(Cursor.mixed))
        op.set("lower", [0] * len(variables))
        op.set("step", [1] * len(variables))
    else:
        for word, group in (("=", "lower"), ("to", "upper"), ("step", "step")):
            cursor.expect(word)
            op.set(group, cursor.listed(Cursor.mixed))
    if len(variables) != len(op.mixed("upper")):  # now, or else the body would be blamed for a name that is missing
        sizes = f"{count(len(variables), 'induction variable')} and {count(len(op.mixed('upper')), 'upper bound')}"
        raise invalid(op, f"has {sizes}", "Each variable needs one bound, as in `(%i, %j) in (4, 8)`.")
    read_block(cursor, op, [*((variable, INDEX) for variable in variables), *_read_inits(cursor, op, "shared_outs")])


def _write_forall(printer: Printer, op: Op) -> str:
    lower, upper, step = (printer.operands(op.mixed(group)) for group in BOUND_GROUPS)
    normalized = set(op.mixed("lower")) <= {0} and set(op.mixed("step")) <= {1}
    bounds = f"in ({upper})" if normalized else f"= ({lower}) to ({upper}) step ({step})"
    variables = ", ".join(printer.declare(variable) for variable in induction_variables(op))
    return f"({variables}) {bounds}{_write_inits(printer, op, 'shared_outs')} {printer.block(op.body)}"


def _verify_mapping(op: Op) -> None:
    rank, mapping = len(op.mixed("upper")), op.attributes.get("mapping", ())
    for entry in mapping:
        text = entry.text if isinstance(entry, Opaque) else ""
        if not text.startswith("#") or (text.startswith("#gpu.") and not (is_axis(entry) or is_mask(entry))):
            hint = "Entries look like `#gpu.block<x>` or `#gpu.thread<linear_dim_0>`."
            raise invalid(op, f"cannot be mapped to `{entry}`", hint)
    axes = [entry for entry in mapping if not is_mask(entry)]
    if mapping and len(axes) != rank:
        raise invalid(op, f"has {count(rank, 'induction variable')}, but its mapping is for {len(axes)}")


def _verify_forall(op: Op) -> None:
    rank = len(op.mixed("upper"))
    if not rank == len(op.mixed("lower")) == len(op.mixed("step")):
        raise invalid(op, "needs a lower bound, an upper bound and a step for each induction variable")
    _verify_loop(op)
    expect_tensors(op, op.values("inits"))
    expect_types(op, "block arguments", op.body.arguments, [INDEX] * rank + types_of(op.values("inits")))
    _verify_mapping(op)
    expect_types(op.body.terminator, "block arguments", op.body.terminator.body.arguments, [])
    shared = set(carried(op))
    for insert in op.body.terminator.body:
        if insert.name != "tensor.parallel_insert_slice":
            raise invalid(insert, "cannot stand in scf.forall.in_parallel", "Move it above, into the loop's body.")
        if insert.operand("dest") not in shared:
            raise invalid(insert, f"writes to {insert.operand('dest')}, which is not one of its loop's shared_outs")


def _read_branches(cursor: Cursor, op: Op) -> None:
    read_block(cursor, op)
    if cursor.accept("else"):
        read_block(cursor, op)


def _verify_if(op: Op) -> None:
    expect_types(op, "a condition", op.operands, [I1])
    if not op.regions:
        raise invalid(op, "needs a region")
    if op.results and len(op.regions) == 1:
        raise invalid(op, "has results, so it needs an `else`")
    for branch in op.regions:
        expect_block(op, branch, [], types_of(op.results))


define(OpKind("scf.yield", "values*", TERMINATOR, results=0))
define(OpKind("scf.forall.in_parallel", "", Format("region attributes"), results=0, terminators=[""]))
define(
    OpKind(
        "scf.for",
        "lower upper step inits*",
        Format("{} attributes", Part(_read_for, _write_for, ("unsignedCmp",))),
        _verify_for,
        results=None,
        terminators=["scf.yield"],
        implicit_terminator=True,
    )
)
define(
    OpKind(
        "scf.forall",
        "lower# upper# step# inits*",
        Format("{} attributes", Part(_read_forall, _write_forall)),
        _verify_forall,
        {"mapping?": tuple},
        results=None,
        terminators=["scf.forall.in_parallel"],
        implicit_terminator=True,
    )
)
define(
    OpKind(
        "scf.if",
        "condition",
        Format(
            "%condition {} {} attributes",
            ARROW,
            Part(_read_branches, lambda printer, op: " else ".join(map(printer.block, op.regions))),
        ),
        _verify_if,
        results=None,
        terminators=["scf.yield", "scf.yield"],
        implicit_terminator=True,
    )
)
