"""The IR in memory: ops that use values and hold blocks of ops, with use lists kept up to date."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform, get_origin

from tilefuse_nb.errors import Location
from tilefuse_nb.ir.attributes import Attribute
from tilefuse_nb.ir.types import Type

USER_OP = "tilefuse.op"  # on a linalg.generic: the name that the user's own op was written with
_serial_numbers = itertools.count()
OpT = TypeVar("OpT", bound="Op")


class Value:
    """The result of an op, or the argument of a block."""

    __slots__ = ("name", "owner", "serial", "type", "users")

    def __init__(self, type: Type, name: str, owner: Op | Block) -> None:
        self.type = type
        self.name = name
        self.owner = owner
        self.users: dict[Op, int] = {}  # how many operands of each op this is
        self.serial = next(_serial_numbers)

    @property
    def op(self) -> Op | None:
        """The op whose result this is."""
        return self.owner if isinstance(self.owner, Op) else None

    @property
    def block(self) -> Block:
        return self.owner if isinstance(self.owner, Block) else self.owner.block

    @property
    def number(self) -> int:
        """Its place among its op's results or its block's arguments."""
        return (self.owner.results if isinstance(self.owner, Op) else self.owner.arguments).index(self)

    def made_by(self, *kinds: type[OpT]) -> OpT | None:
        """The op whose result this is, if it is of one of these classes."""
        return self.owner if isinstance(self.owner, kinds) else None

    def is_visible_at(self, op: Op) -> bool:
        """Whether an op placed just before `op` may use this value."""
        ancestor = op.ancestor_in(self.block)
        return ancestor is not None and (self.op is None or self.op.order < ancestor.order)

    def replace_with(self, new: Value, where: Callable[[Op], bool] = lambda user: True) -> None:
        for user in [user for user in self.users if where(user)]:
            user.replace_operands({self: new})

    def __str__(self) -> str:
        return f"%{self.name}"

    def __repr__(self) -> str:
        return f"%{self.serial:012}"  # sorts in order of creation


OpFoldResult = int | Value  # an offset, size or bound: static, or computed


def values_in(operands: Iterable[OpFoldResult]) -> list[Value]:
    """Those that are not static."""
    return [operand for operand in operands if isinstance(operand, Value)]


class Field:
    """An operand group or an attribute, as an op's class declares it. fields.py has the kinds."""

    def declare(self, kind: type[Op], name: str, annotation: object) -> None:
        raise NotImplementedError


@dataclass_transform(kw_only_default=True, eq_default=False)
class _HasFields:
    """Tells a type checker that each field is a keyword of its op's constructor."""

    __slots__ = ()


class Op(_HasFields):
    """One operation. A subclass declares its operands and attributes as annotations, and its interfaces as bases.

    Operands are stored in named groups, such as `ins` and `outs`, in the order of MLIR's generic form: a class's
    own groups, then those that it inherits.
    """

    __slots__ = ("attributes", "groups", "location", "next", "order", "parent", "previous", "regions", "results")

    name: ClassVar[str] = ""
    format: ClassVar[Any]  # a text.formats.Format
    result_count: ClassVar[int | None] = 1  # None: any number
    terminators: ClassVar[Sequence[type[Op] | None]] = ()  # the op that ends each region, if one must
    has_implicit_terminator: ClassVar[bool] = False
    has_optional_region: ClassVar[bool] = False  # its last, which the generic form then prints empty
    is_isolated: ClassVar[bool] = False  # its regions use nothing from outside
    # What its fields declare.
    arities: ClassVar[dict[str, str]] = {}
    attribute_kinds: ClassVar[dict[str, type | tuple[type, ...]]] = {}
    required_attributes: ClassVar[frozenset[str]] = frozenset()

    if TYPE_CHECKING:  # what every constructor takes besides
        result_types: InitVar[Iterable[Type]] = ()
        regions: list[Block] = []
        attributes: dict[str, Attribute] = {}
        location: Location | None = None

    def __init_subclass__(cls) -> None:
        bases = [base for base in cls.__bases__ if issubclass(base, Op)]
        cls.arities = dict(vars(cls).get("arities", {}))
        kinds = vars(cls).get("attribute_kinds", {})
        cls.attribute_kinds = {name: kind for base in bases for name, kind in base.attribute_kinds.items()} | kinds
        cls.required_attributes = cls.required_attributes.union(*(base.required_attributes for base in bases))
        for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if isinstance(kind := get_origin(annotation) or annotation, type) and issubclass(kind, Field):
                field = vars(cls).get(name) or kind()
                field.declare(cls, name, annotation)
                setattr(cls, name, field)
        for group, arity in (item for base in bases for item in base.arities.items()):
            cls.arities.setdefault(group, arity)

    @classmethod
    def row(cls, name: str, /, *bases: type[Op], **members: object) -> type[Self]:
        """A subclass, for an op that is a row of a table."""
        return type(name, (cls, *bases), {"name": name, "__module__": cls.__module__, **members})

    def __init__(
        self,
        *,
        result_types: Iterable[Type] = (),
        regions: Iterable[Block] = (),
        attributes: Mapping[str, Attribute] | None = None,
        location: Location | None = None,
        **fields: object,
    ) -> None:
        self.groups: dict[str, list[OpFoldResult]] = {group: [] for group in self.arities}
        self.attributes = dict(attributes) if attributes else {}
        self.results = [Value(type, "", self) for type in result_types] if result_types else []
        self.regions = []
        self.location = location
        self.parent: Block | None = None
        self.previous: Op | None = None
        self.next: Op | None = None
        self.order = 0.0  # grows along a block
        for name, value in fields.items():
            setattr(self, name, value)
        for region in regions:
            self.add_region(region)

    def normalize(self) -> None:
        """Bring the op, as it was read, to the one form that the rest of the code sees."""

    def verify(self) -> None:
        """Raise an error if the op breaks a rule that its fields do not state."""

    def may_trap(self) -> bool:
        """Whether some operands make it divide by 0, leave a tensor's bounds or abort. If in doubt, yes."""
        return True

    def become(self, kind: type[OpT]) -> OpT:
        """Change class in place, so that uses and handles stay."""
        self.__class__ = kind
        self.groups = {group: [] for group in kind.arities} | {name: old for name, old in self.groups.items() if old}
        assert isinstance(self, kind)
        return self

    @property
    def operands(self) -> list[Value]:
        return [operand for group in self.groups.values() for operand in group if isinstance(operand, Value)]

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Block:
        return self.regions[0]

    @property
    def block(self) -> Block:
        assert self.parent, f"{self.name} is not in a block"
        return self.parent

    @property
    def parent_op(self) -> Op | None:
        return self.parent.parent if self.parent else None

    def set(self, group: str, operands: Sequence[OpFoldResult]) -> None:
        for operand in operands:
            if isinstance(operand, Value):
                operand.users[self] = operand.users.get(self, 0) + 1
        for operand in self.groups.get(group, ()):
            if isinstance(operand, Value):
                operand.users[self] -= 1
                if not operand.users[self]:
                    del operand.users[self]
        self.groups[group] = list(operands)

    def replace_operands(self, new: Mapping[Value, Value]) -> None:
        for group, operands in self.groups.items():
            if any(operand in new for operand in operands):
                self.set(group, [new.get(old, old) if isinstance(old, Value) else old for old in operands])

    def add_result(self, type: Type, name: str) -> Value:
        self.results.append(Value(type, name, self))
        return self.results[-1]

    def add_region(self, region: Block) -> None:
        region.parent = self
        self.regions.append(region)

    def ancestors(self) -> Iterator[Op]:
        """The ops around this one, from the inside out."""
        op = self.parent_op
        while op:
            yield op
            op = op.parent_op

    def enclosing(self, kind: type[OpT]) -> OpT | None:
        """The nearest op of this class around this one."""
        return next((outer for outer in self.ancestors() if isinstance(outer, kind)), None)

    def ancestor_in(self, block: Block) -> Op | None:
        """This op, or the op around it, that stands directly in `block`."""
        op: Op | None = self
        while op and op.parent is not block:
            op = op.parent_op
        return op

    def encloses(self, other: Op) -> bool:
        return self in other.ancestors()

    def walk(self) -> Iterator[Op]:
        """This op and all within it, each before its contents."""
        yield self
        for region in self.regions:
            for op in region:
                if op.regions:
                    yield from op.walk()
                else:
                    yield op

    def find(self, kind: type[OpT]) -> list[OpT]:
        """The ops of this class in `walk()`."""
        return [op for op in self.walk() if isinstance(op, kind)]

    def walk_inside_out(self) -> Iterator[Op]:
        """This op and all within it, each after its contents. This is the order in which MLIR matches."""
        for region in self.regions:
            for op in region:
                yield from op.walk_inside_out()
        yield self

    def needs(self) -> list[Value]:
        """Its operands, and the values from outside that its regions use."""
        if not self.regions:
            return list(dict.fromkeys(self.operands))
        inside = list(self.walk())
        owners: set[Op | Block] = {*inside, *(region for op in inside for region in op.regions)}
        return list(dict.fromkeys(value for op in inside for value in op.operands if value.owner not in owners))

    def detach(self) -> Self:
        """Take the op out of its block. It keeps its operands, and may be inserted elsewhere."""
        if block := self.parent:
            if self.previous:
                self.previous.next = self.next
            else:
                block.first = self.next
            if self.next:
                self.next.previous = self.previous
            else:
                block.last = self.previous
        self.parent = self.previous = self.next = None
        return self

    def erase(self) -> None:
        for op in list(self.walk()):
            for group in op.groups:
                op.set(group, [])
            op.detach()

    def clone(self, values: dict[Value, Value], ops: dict[Op, Op] | None = None) -> Self:
        """A deep copy that reads `values[v]` for `v`. What it copies is added to `values` and `ops`."""
        regions = [region.clone(values, ops) for region in self.regions]
        copy = type(self)(attributes=self.attributes, regions=regions, location=self.location)
        for group, operands in self.groups.items():
            if operands:
                copy.set(group, [values.get(old, old) if isinstance(old, Value) else old for old in operands])
        for result in self.results:
            values[result] = copy.add_result(result.type, result.name)
        if ops is not None:
            ops[self] = copy
        return copy

    @property
    def title(self) -> str:
        """The name that the user knows it by."""
        return str(self.attributes.get(USER_OP, self.name))

    def __str__(self) -> str:
        """How a message names the op."""
        if "sym_name" in self.attributes:
            return f"{self.name} @{self.attributes['sym_name']}"
        named = self.results and self.results[0].name
        return f"{self.title} %{self.results[0].name.partition('#')[0]}" if named else self.title


class Block:
    """A list of ops, with arguments. Every region that we support has exactly one."""

    __slots__ = ("arguments", "first", "last", "parent")

    def __init__(self, arguments: Iterable[tuple[Type, str]] = ()) -> None:
        self.arguments = [Value(type, name, self) for type, name in arguments]
        self.first: Op | None = None
        self.last: Op | None = None
        self.parent: Op | None = None

    def __iter__(self) -> Iterator[Op]:
        op = self.first
        while op:
            yield op
            op = op.next

    @property
    def terminator(self) -> Op:
        assert self.last
        return self.last

    @property
    def yielded(self) -> list[Value]:
        return self.terminator.operands

    def add_argument(self, type: Type, name: str) -> Value:
        self.arguments.append(Value(type, name, self))
        return self.arguments[-1]

    def insert(self, op: OpT, before: Op | None = None) -> OpT:
        """Put `op` before another op of this block, or at the end."""
        previous = before.previous if before else self.last
        op.parent, op.previous, op.next = self, previous, before
        if previous:
            previous.next = op
        else:
            self.first = op
        if not before:
            self.last = op
            op.order = previous.order + 1 if previous else 0.0
            return op
        before.previous = op
        op.order = (previous.order + before.order) / 2 if previous else before.order - 1
        if previous and not previous.order < op.order < before.order:
            _spread_orders(op)
        return op

    def clone(self, values: dict[Value, Value], ops: dict[Op, Op] | None = None) -> Block:
        copy = Block((argument.type, argument.name) for argument in self.arguments)
        values.update(zip(self.arguments, copy.arguments))
        for op in self:
            copy.insert(op.clone(values, ops))
        return copy


def _spread_orders(crowded: Op) -> None:
    """Renumber the ops around `crowded`, widening the stretch until there is room between them again."""
    first = last = crowded
    ops, reach = 1, 1
    while True:
        for _ in range(reach):
            if first.previous:
                first, ops = first.previous, ops + 1
            if last.next:
                last, ops = last.next, ops + 1
        low = first.order if first.previous else first.order - ops
        high = last.order if last.next else last.order + ops
        if (high - low) / ops > 1e-6:
            break
        reach *= 2
    op: Op | None = first
    for position in range(ops):
        assert op
        op.order, op = low + (high - low) * position / (ops - 1), op.next
