"""Which buffers a memref may show, through views, loops, branches and calls, and which of them an op may change."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tilefuse_nb.ir.dialects.bufferization import ToBufferOp
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp, ModuleOp, symbols
from tilefuse_nb.ir.dialects.gpu import BarrierOp
from tilefuse_nb.ir.dialects.memref import GetGlobalOp
from tilefuse_nb.ir.dialects.scalar import ScalarOp
from tilefuse_nb.ir.dialects.scf import ForOp, IfOp
from tilefuse_nb.ir.dialects.scf_lowered import ExecuteRegionOp, WhileOp
from tilefuse_nb.ir.dialects.shaped import CastLike, ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.interfaces import (
    DestinationStyle,
    Effect,
    LoopLike,
    MemoryEffects,
    Terminator,
    ViewLike,
    destination_of,
    effects_in,
    source_of,
)
from tilefuse_nb.ir.nodes import Op, Value


def passed_to(value: Value) -> list[Value]:
    """The values that a loop or a branch may hand on as this one."""
    owner, number = value.op or value.block.parent, value.number
    if isinstance(owner, LoopLike):
        number -= 0 if value.op else len(owner.upper)
        carried = [owner.body.yielded[number]] if isinstance(owner, ForOp) and number >= 0 else []
        return [owner.inits[number], *carried] if number >= 0 else []
    if isinstance(owner, WhileOp):
        test, body = owner.regions
        return [owner.inits[number], body.yielded[number]] if value.owner is test else [test.yielded[number + 1]]
    return [region.yielded[number] for region in owner.regions] if isinstance(owner, IfOp | ExecuteRegionOp) else []


def leaves(value: Value, earlier: Callable[[Value], list[Value]]) -> list[Value]:
    """Where all the ways back from a value end."""
    found, seen, pending = [], {value}, [value]
    for each in pending:
        if not (sources := earlier(each)):
            found.append(each)
        pending += (source for source in dict.fromkeys(sources) if source not in seen)
        seen.update(sources)
    return found


class Aliases:
    """A root is an argument of a function, or the result of an op that allocates or names a global."""

    def __init__(self) -> None:
        self._roots: dict[Value, list[Value]] = {}
        self._effects: dict[Op, set[tuple[Effect, Value]]] = {}
        self._symbols: dict[Op, dict[str, Op]] = {}
        self._globals: dict[str, Value] = {}
        self._entered: set[Op] = set()  # the functions whose results are being followed

    def roots(self, memref: Value) -> list[Value]:
        if memref not in self._roots:
            self._roots[memref] = leaves(memref, self._shown_by)
        return self._roots[memref]

    def sole_root(self, memref: Value) -> Value | None:
        """The root that it is sure to be, whole and in the same shape."""

        def same_as(value: Value) -> list[Value]:
            if call := value.made_by(CallOp):
                return self._returned_by(call, value, lambda inner: leaves(inner, same_as)) or []
            return [cast.source] if (cast := value.made_by(CastLike)) else passed_to(value)

        return found[0] if (found := leaves(memref, same_as)) == self.roots(memref) and len(found) == 1 else None

    def effects(self, op: Op) -> set[tuple[Effect, Value]]:
        """Of the op and all within it, each with a root that it may be on."""
        if op not in self._effects:
            self._effects[op] = set()
            while (found := set(self._find_effects(op))) != self._effects[op]:  # a recursive call sees the last round's
                self._effects[op] = found
                if not isinstance(op, FuncOp) or not op.find(CallOp):
                    break
        return self._effects[op]

    def written(self, op: Op) -> set[Value]:
        return {root for effect, root in self.effects(op) if effect is Effect.WRITE}

    def _find_effects(self, op: Op) -> Iterator[tuple[Effect, Value]]:
        for effect, memref, inner in effects_in(op):
            if memref and memref.type.is_memref:
                yield from ((effect, root) for root in self.roots(memref))
            elif isinstance(inner, CallOp) and effect is Effect.WRITE:
                yield from self._effects_of_call(inner)
            elif not memref and not isinstance(inner, CallOp | BarrierOp):
                yield from ((effect, root) for operand in _memrefs(inner.operands) for root in self.roots(operand))

    def _effects_of_call(self, call: CallOp) -> Iterator[tuple[Effect, Value]]:
        if not (function := self._called_by(call)):
            given = (root for operand in _memrefs(call.operands) for root in self.roots(operand))
            yield from ((effect, root) for root in given for effect in (Effect.READ, Effect.WRITE))
            return
        for effect, inner in list(self.effects(function)):
            is_given = inner.owner is function.body
            yield from ((effect, root) for root in (self.roots(call.operands[inner.number]) if is_given else [inner]))

    def _shown_by(self, value: Value) -> list[Value]:
        op = value.op
        if not op or op.regions:
            return passed_to(value)
        if isinstance(op, CallOp):
            returned = self._returned_by(op, value, lambda inner: leaves(inner, self._shown_by))
            return _memrefs(op.operands) if returned is None else returned
        if isinstance(op, GetGlobalOp):  # the first one that was met stands for all of its name
            first = self._globals.setdefault(op.symbol.name, value)
            return [first] * (first is not value)
        is_new = isinstance(op, MemoryEffects) and (Effect.ALLOCATE, value) in op.effects()
        return [] if is_new else _memrefs(op.operands)

    def _returned_by(self, call: CallOp, result: Value, roots: Callable[[Value], list[Value]]) -> list[Value] | None:
        """In the caller's terms. None if that cannot be told."""
        if not (function := self._called_by(call)) or function in self._entered:
            return None
        self._entered.add(function)
        inner = roots(function.body.yielded[result.number])
        self._entered.remove(function)
        return [call.operands[root.number] if root.owner is function.body else root for root in inner]

    def _called_by(self, call: CallOp) -> FuncOp | None:
        if (module := call.enclosing(ModuleOp)) and module not in self._symbols:
            self._symbols[module] = symbols(module)
        found = self._symbols[module].get(call.callee.name) if module else None
        return found if isinstance(found, FuncOp) and found.regions else None


def destination_behind(tensor: Value) -> Value | None:
    """The one tensor that this is made from by updates alone, if there is one."""

    def earlier(value: Value) -> list[Value]:
        if (call := value.made_by(CallOp)) and (function := call.function()).regions and function not in entered:
            entered.add(function)
            inner = leaves(function.body.yielded[value.number], earlier)
            entered.remove(function)
            return [call.operands[root.number] if root.owner is function.body else root for root in inner]
        if value.made_by(CastLike, ReassociativeReshapeOp):
            return [source_of(value, CastLike, ReassociativeReshapeOp)]
        return passed_to(value) or list(filter(None, [destination_of(value)]))

    entered: set[Op] = set()
    return found[0] if tensor.type.is_tensor and len(found := leaves(tensor, earlier)) == 1 else None


def may_be_updated(tensor: Value) -> bool:
    """Whether any part of it may be some op's destination, so that bufferization is free to write to its buffer."""
    seen, pending = {tensor}, [tensor]
    for value in pending:
        for user in value.users:
            if _updates(user, value):
                return True
            later = [each for each in _handed_on(user, value) if each.type.is_tensor and each not in seen]
            seen.update(later)
            pending += later
    return False


def _updates(op: Op, tensor: Value) -> bool:
    if isinstance(op, DestinationStyle):
        return tensor in op.destinations
    if isinstance(op, ScalarOp):  # on its way to linalg, it takes an operand for its destination
        return any(result.type == tensor.type for result in op.results)
    is_external = isinstance(op, CallOp) and not op.function().regions
    is_carried = bool(op.regions) and not isinstance(op, PadOp)
    return is_external or is_carried or (isinstance(op, ToBufferOp) and not op.read_only)


def _handed_on(op: Op, tensor: Value) -> list[Value]:
    """The values that may share the buffer of one of the op's operands."""
    if isinstance(op, CallOp):
        parameters = zip(op.function().body.arguments, op.operands)
        return [*(parameter for parameter, given in parameters if given is tensor), *op.results]
    if isinstance(op, Terminator) and (outer := op.parent_op) and not isinstance(outer, FuncOp):
        values = [*outer.results, *(argument for region in outer.regions for argument in region.arguments)]
        return [value for value in values if tensor in passed_to(value)]
    return op.results if isinstance(op, ViewLike) else []


def _memrefs(values: list[Value]) -> list[Value]:
    return [value for value in values if value.type.is_memref]
