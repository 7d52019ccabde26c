"""What each op is: its operands, its text, and the rules that a valid one obeys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import spell
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import INDEX, Type

if TYPE_CHECKING:
    from tilefuse_nb.ir.text.formats import Format


@dataclass
class OpKind:
    name: str
    # Its operand groups, in the order of the generic form. After a name, `?` means at most one operand,
    # `*` any number, and `#` any number of indices, of which some may be plain integers.
    operands: str
    format: Format
    verify: Callable[[Op], None] | None = None
    attributes: Mapping[str, type] = field(default_factory=dict)  # optional where the name ends in `?`
    results: int | None = 1  # None: any number
    terminators: Sequence[str] = ()  # the op that ends each region, or "" for none
    implicit_terminator: bool = False
    is_isolated: bool = False  # its regions use nothing from outside
    has_effects: bool = False
    older_formats: list[Format] = field(default_factory=list)
    normalize: Callable[[Op], None] | None = None  # brings an op as read to the one form that the code sees
    is_old: bool = False  # another LLVM version's op, which no hint should suggest
    is_users: bool = False  # defined through tfn.extending, so MLIR lacks it
    example: str = ""  # shown with a syntax error

    def __post_init__(self) -> None:
        self.groups = [
            (group.rstrip("?*#"), group[-1] if group[-1] in "?*#" else "") for group in self.operands.split()
        ]
        in_script = self.name.startswith("transform.")  # where sizes are handles
        self.index_groups = [group for group, arity in self.groups if arity == "#" and not in_script]
        self.required_attributes = [name for name in self.attributes if not name.endswith("?")]
        self.attribute_kinds = {name.rstrip("?"): kind for name, kind in self.attributes.items()}


KINDS: dict[str, OpKind] = {}
RENAMED: dict[str, str] = {}
TERMINATORS = frozenset(
    {"func.return", "scf.yield", "scf.forall.in_parallel", "linalg.yield", "tensor.yield", "iree_gpu.yield"}
)


def define(kind: OpKind) -> None:
    KINDS[kind.name] = kind


def invalid(op: Op, message: str, hint: str = "") -> Error:
    return Error(f"{op.name} {message}", op.location, hint)


def verify(root: Op) -> None:
    """Raise an error at the first op that breaks a rule."""
    ops = list(root.walk_inside_out())
    for op in ops:  # an op's own rules may look at its neighbours, so all must be well formed first
        verify_form(op)
    for op in ops:
        if rules := KINDS[op.name].verify:
            try:
                rules(op)
            except Error as error:
                error._place(op.location)
                raise


def verify_form(op: Op) -> None:
    """What the op's kind says of its results, attributes and regions."""
    kind = KINDS[op.name]
    if kind.results is not None and len(op.results) != kind.results:
        raise invalid(op, f"has {count(kind.results, 'result')}, not {len(op.results)}")
    for group in kind.index_groups:
        expect_indices(op, op.values(group))
    for name in kind.required_attributes:
        if name not in op.attributes:
            raise invalid(op, f"needs the attribute `{name}`")
    verify_attribute_kinds(op, kind)
    if op.regions:
        verify_regions(op, kind)
    if op.name in TERMINATORS:
        parent = op.parent_op
        if op.next or not parent or op.name not in KINDS[parent.name].terminators:
            hint = "It must be the last op of a region of its own kind."
            raise invalid(op, f"cannot stand here, in {parent}", hint)


def verify_attribute_kinds(op: Op, kind: OpKind) -> None:
    for name, value in op.attributes.items():
        expected = kind.attribute_kinds.get(name, object)
        if not isinstance(value, expected) or (expected is int and isinstance(value, bool)):
            raise invalid(op, f"cannot take `{name} = {spell(value)[:60]}`: it is the wrong kind of attribute")


def verify_regions(op: Op, kind: OpKind) -> None:
    if len(op.regions) > len(kind.terminators):
        raise invalid(op, f"has at most {count(len(kind.terminators), 'region')}")
    for region, terminator in zip(op.regions, kind.terminators):
        if terminator in TERMINATORS and (not region.last or region.last.name != terminator):
            raise invalid(op, f"must end its region with `{terminator}`")


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def expect_indices(op: Op, values: Iterable[Value]) -> None:
    for value in values:
        if value.type != INDEX:
            if value.op and value.op.name == "arith.constant":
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


def expect_block(op: Op, block: Block, arguments: Iterable[Type], yielded: Iterable[Type]) -> None:
    expect_types(op, "block arguments", block.arguments, arguments)
    expect_types(block.terminator, "operands", block.yielded, yielded)


def is_pure(op: Op) -> bool:
    """Whether the op may be dropped when nothing uses its results."""
    return op.name not in TERMINATORS and not any(KINDS[inner.name].has_effects for inner in op.walk())
