"""The rules that every op obeys, and the words for an op's own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import spell
from tilefuse_nb.ir.interfaces import ConstantLike, Terminator
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value, values_in
from tilefuse_nb.ir.types import INDEX, Type


def invalid(op: Op, message: str, hint: str = "") -> Error:
    return Error(f"{op.name} {message}", op.location, hint)


def verify(root: Op) -> None:
    """Raise an error at the first op that breaks a rule."""
    ops = list(root.walk_inside_out())
    for op in ops:  # an op's own rules may look at its neighbours, so all must be well formed first
        verify_form(op)
    for op in ops:
        try:
            op.verify()
        except Error as error:
            error._place(op.location)
            raise


def verify_form(op: Op) -> None:
    """What the op's class declares of its results, operands, attributes and regions."""
    if op.result_count is not None and len(op.results) != op.result_count:
        raise invalid(op, f"has {count(op.result_count, 'result')}, not {len(op.results)}")
    for group, arity in op.arities.items():
        if arity == "#" and not op.name.startswith("transform."):  # where sizes are handles
            expect_indices(op, values_in(op.groups[group]))
    if op.required_attributes and (missing := op.required_attributes - op.attributes.keys()):
        raise invalid(op, f"needs the attribute `{next(name for name in op.attribute_kinds if name in missing)}`")
    verify_attribute_kinds(op)
    if op.regions:
        verify_regions(op)
    if isinstance(op, Terminator):
        parent = op.parent_op
        if op.next or not parent or type(op) not in parent.terminators:
            hint = "It must be the last op of a region of its own kind."
            raise invalid(op, f"cannot stand here, in {parent}", hint)


def verify_attribute_kinds(op: Op) -> None:
    for name, value in op.attributes.items():
        expected = op.attribute_kinds.get(name, object)
        if not isinstance(value, expected) or (expected is int and isinstance(value, bool)):
            raise invalid(op, f"cannot take `{name} = {spell(value)[:60]}`: it is the wrong kind of attribute")


def verify_regions(op: Op) -> None:
    if len(op.regions) > len(op.terminators):
        raise invalid(op, f"has at most {count(len(op.terminators), 'region')}")
    for region, terminator in zip(op.regions, op.terminators):
        if terminator and issubclass(terminator, Terminator) and not isinstance(region.last, terminator):
            raise invalid(op, f"must end its region with `{terminator.name}`")


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def expect_indices(op: Op, values: Iterable[Value]) -> None:
    for value in values:
        if value.type != INDEX:
            if isinstance(value.op, ConstantLike):
                message = f"{value} is {value.type}, but {op.name} needs an index"
                raise Error(message, value.op.location or op.location, "A constant index ends in `: index`.")
            raise invalid(op, f"needs an index, but {value} is {value.type}", "`arith.index_cast` converts an integer.")


def expect_types(op: Op, what: str, found: Iterable[Value], wanted: Iterable[Type]) -> None:
    found_types, wanted = types_of(found), list(wanted)
    if found_types != wanted:
        raise invalid(op, f"needs {what} of type ({listed(wanted)}), but has ({listed(found_types)})")


def expect_tensors(op: Op, values: Iterable[Value]) -> None:
    for value in values:
        if not value.type.is_tensor or not value.type.is_ranked:
            raise invalid(op, f"needs a ranked tensor, not {value.type}")


def expect_subscripts(op: Op, shaped: Value, indices: Sequence[OpFoldResult]) -> None:
    expect_index_values(op, indices, shaped.type.rank, f"one for each dimension of {shaped.type}")


def expect_index_values(op: Op, operands: Sequence[OpFoldResult], wanted: int, why: str) -> None:
    if not wanted == len(values := values_in(operands)) == len(operands):
        raise invalid(op, f"needs {count(wanted, 'index value')}, {why}, but has {len(values)}")
    expect_indices(op, values)


def expect_block(op: Op, block: Block, arguments: Iterable[Type], yielded: Iterable[Type]) -> None:
    expect_types(op, "block arguments", block.arguments, arguments)
    expect_types(block.terminator, "operands", block.yielded, yielded)
