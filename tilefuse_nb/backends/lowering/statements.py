"""What lies between tensors and C++: loops that load, compute and store. Both backends start from it.

Every scalar is an index expression: a float is just its variable, and a condition holds where it is `>= 0`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal, NamedTuple, TypeVar

from tilefuse_nb.analysis.bounds import Counter, Variable
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import Array, dtype_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scalar import ScalarOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import Type

# A division may be moved above the check of its divisor, or out of its branch. So it takes any divisor below 1 as 1.


class Float(NamedTuple):
    """A constant. Integers stand for themselves."""

    value: float
    type: Type


@dataclass(eq=False)
class Buffer:
    name: str
    element: Type
    size: Index  # in elements
    space: Literal["global", "shared", "local"] = "global"
    is_in_registers: bool = False  # a local one that we expect the compiler to keep there
    is_vector: bool = False  # it holds what the program calls a vector
    may_repeat: bool = False  # some view of it may show one element under two subscripts
    filled_with: Index | None = None  # a constant vector of one number, which needs no memory
    bytes: Buffer | None = None  # if it is only another type's view of these, which all its accesses go to

    @property
    def itemsize(self) -> int:
        return dtype_of(self.element).itemsize


class Statement:
    """Lists of statements in a subclass's fields are its bodies."""


Body = list[Statement]
StatementT = TypeVar("StatementT", bound=Statement)


@dataclass(eq=False)
class Allocate(Statement):
    buffer: Buffer
    op: Op
    shape: Sequence[Index] = ()
    owner: tuple[Index, int] = (0, 1)  # in shared memory: which warp's or warpgroup's it is, and how many have one
    within: tuple[Buffer, Index] | None = None  # where it is part of a larger buffer, and from which element


@dataclass(eq=False)
class Name(Statement):
    """Only for the reader: what to call an expression from here on."""

    name: str
    expression: Index


@dataclass(eq=False)
class Assign(Statement):
    variable: Variable
    value: Index
    kind: Literal["constant", "first", "again"] = "constant"


@dataclass(eq=False)
class Compute(Statement):
    results: Sequence[Variable]
    op: ScalarOp
    operands: Sequence[Index]


@dataclass(eq=False)
class Load(Statement):
    variable: Variable
    buffer: Buffer
    address: Index
    op: Op


@dataclass(eq=False)
class Store(Statement):
    value: Index
    buffer: Buffer
    address: Index
    op: Op


@dataclass(eq=False)
class Vector(Statement):
    """One wide load or store, between memory and a thread's own array."""

    is_store: bool
    width: int  # in elements
    buffer: Buffer
    address: Index
    local: Buffer
    position: int  # in `local`
    op: Op


@dataclass(eq=False)
class Require(Statement):
    """A check at run time, for what could not be proved."""

    condition: Index
    number: int  # of its error, from 1


@dataclass(eq=False)
class Poll(Statement):
    """Leave the loop if the user has interrupted."""


@dataclass(eq=False)
class Prefetch(Statement):
    """A hint that an element will be needed soon. It need not exist."""

    buffer: Buffer
    address: Index


@dataclass(eq=False)
class If(Statement):
    condition: Index
    body: Body
    otherwise: Body = field(default_factory=list)


@dataclass(eq=False)
class Loop(Statement):
    counter: Counter
    body: Body
    op: Op | None = None  # the loop or the op that it stands for, if it is the outermost that does
    is_elementwise: bool = False  # its iterations are an op's, and independent
    lanes: int = 1  # how many trips run at once, in a CPU's vectors
    unrolled: int = 0  # if it is to be unrolled, the most trips that it can make
    apart: Sequence[Buffer] = ()  # in these, no two iterations touch one element


@dataclass(eq=False)
class Parallel(Statement):
    """A forall, or an op's parallel loops around its `reducing` ones. A backend says who runs them."""

    counters: Sequence[Counter]
    body: Body
    op: Op
    reducing: Sequence[Counter] = ()
    is_forall: bool = False

    def keep_in_order(self) -> None:
        """For an op whose iterations may depend on one another after all, as on memrefs that overlap."""
        self.counters, self.reducing = [], sorted([*self.counters, *self.reducing], key=lambda each: each.serial)


@dataclass(eq=False)
class Bind(Statement):
    """The threads for which the condition holds run the body, each with its own values of the counters."""

    values: Mapping[Counter, Index]
    condition: Index
    body: Body
    op: Op | None = None
    team: str = ""  # "warp" or "warpgroup", if all the threads of one run the body together
    is_elementwise: bool = False  # its iterations are elements, and not those of a forall
    note: str = ""  # for the reader


@dataclass(eq=False)
class Region(Statement):
    """A barrier region: all the threads of a block write one buffer, and then all may read it."""

    body: Body
    op: Op


@dataclass(eq=False)
class Barrier(Statement):
    team: str = "block"  # the threads that wait for one another


@dataclass(eq=False)
class Launch(Statement):
    """A CUDA kernel, where the host starts it."""

    body: Body
    op: Op
    blocks: Sequence[Counter]  # `blockIdx.x`, `.y` and `.z`, which count up to the size of the grid
    threads: Sequence[Counter]  # and `threadIdx`
    name: str = ""
    shared: dict[Buffer, Index] = field(default_factory=dict)  # the byte at which each starts
    shared_bytes: Index = 0

    @property
    def block_size(self) -> int:
        return index.constant_of(index.product(id.upper for id in self.threads))


@dataclass(eq=False)
class Function:
    name: str
    arguments: list[Buffer | Variable] = field(default_factory=list)
    sizes: dict[Variable, tuple[int, int]] = field(default_factory=dict)  # each is some argument's `?` dimension
    constants: dict[Buffer, Array] = field(default_factory=dict)
    body: Body = field(default_factory=list)
    results: dict[Buffer, Sequence[Index]] = field(default_factory=dict)  # with their shapes
    errors: list[Error] = field(default_factory=list)
    buffers: dict[Value, Buffer | None] = field(default_factory=dict)  # where each tensor lives

    @property
    def parameters(self) -> list[Buffer | Variable]:
        return [*self.arguments, *self.sizes, *self.constants]


Access = Load | Store | Vector


def is_write(access: Access) -> bool:
    return access.is_store if isinstance(access, Vector) else isinstance(access, Store)


def bodies(statement: Statement) -> list[Body]:
    return [getattr(statement, name) for name in ("body", "otherwise") if hasattr(statement, name)]


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in bodies(statement):
            yield from walk(inner)


def find(body: Sequence[Statement], kind: type[StatementT]) -> list[StatementT]:
    return [statement for statement in walk(body) if isinstance(statement, kind)]


def holds(body: Sequence[Statement], *kinds: type) -> bool:
    return any(isinstance(statement, kinds) for statement in walk(body))


def accesses_in(body: Sequence[Statement], around: tuple[Statement, ...] = ()) -> Iterator[tuple[Access, Body]]:
    """Each load and store, with the statements around it from the outside in."""
    for statement in body:
        if isinstance(statement, Access):
            yield statement, list(around)
        for inner in bodies(statement):
            yield from accesses_in(inner, (*around, statement))


def written_in(body: Sequence[Statement]) -> set[Buffer]:
    return {access.buffer for access, _ in accesses_in(body) if is_write(access)}


def copy_in(body: Sequence[Statement]) -> tuple[Load, Store] | None:
    """If all that the body does is move one element."""
    match body:
        case [Load() as load, Store() as store] if store.value == index.variable(load.variable):
            return load, store
    return None


def rewritten(body: Body, rewrite: Callable[[Statement], Body]) -> Body:
    """Replace each statement by what `rewrite` makes of it, inner ones first."""
    for statement in body:
        for inner in bodies(statement):
            inner[:] = rewritten(inner, rewrite)
    return [new for statement in body for new in rewrite(statement)]


def value_of(counter: Counter) -> Index:
    """For one that counts from 0. With a single trip it gets no loop, and is just 0."""
    return 0 if counter.upper == 1 else index.variable(counter)


def counters_of(statement: Statement) -> list[Counter]:
    if isinstance(statement, Parallel):
        return [*statement.counters, *statement.reducing]
    return [statement.counter] if isinstance(statement, Loop) else []


def defined_in(body: Sequence[Statement]) -> set[Atom]:
    """The variables that get their values here."""
    defined: set[Atom] = set()
    for statement in walk(body):
        defined.update(counters_of(statement))
        if isinstance(statement, Assign | Load):
            defined.add(statement.variable)
        elif isinstance(statement, Compute | Bind):
            defined.update(statement.results if isinstance(statement, Compute) else statement.values)
    return defined


_EXPRESSIONS = ("value", "address", "condition", "expression")


def expressions_of(statement: Statement) -> list[Index]:
    """Those that the statement itself evaluates."""
    found = [getattr(statement, name) for name in _EXPRESSIONS[:3] if hasattr(statement, name)]
    found += [bound for counter in counters_of(statement) for bound in (counter.lower, counter.upper, counter.step)]
    if isinstance(statement, Compute | Bind):
        found += statement.operands if isinstance(statement, Compute) else statement.values.values()
    if isinstance(statement, Allocate):
        found += [statement.within[1]] if statement.within else statement.shape
    return found


def assigned_again(body: Sequence[Statement]) -> set[Atom]:
    """The variables that have more than one value."""
    return {assign.variable for assign in find(body, Assign) if assign.kind != "constant"}


def substituted(statement: Statement, values: Mapping[Atom, Index]) -> Statement:
    """A copy of a statement that has no body, with other values for some variables."""
    names = [part.name for part in fields(statement) if part.name in _EXPRESSIONS]  # type: ignore[arg-type]
    changes: dict[str, object] = {name: index.substitute(getattr(statement, name), values) for name in names}
    if isinstance(statement, Compute):
        changes["operands"] = [index.substitute(operand, values) for operand in statement.operands]
    return replace(statement, **changes)  # type: ignore[type-var]


def nested(
    counters: Sequence[Counter], body: Body, elementwise: Collection[Counter] = (), op: Op | None = None
) -> Body:
    for counter in reversed(counters):
        body = [Loop(counter, body, op if counter is counters[0] else None, counter in elementwise)]
    return body
