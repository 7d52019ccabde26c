"""How a user's function changes the program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from tilefuse_nb import ir
from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.errors import Error, count
from tilefuse_nb.extending.views import (
    Op,
    Pairs,
    Value,
    as_index,
    described,
    iterations,
    live_op,
    live_op_of,
    live_tensor,
    live_value,
    part_of,
)
from tilefuse_nb.ir import index, nodes
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.transform import ANY_OP
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike, loop_of
from tilefuse_nb.ir.types import shapes_agree
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling import nests
from tilefuse_nb.passes.tiling.tiling import check_mapping
from tilefuse_nb.script.interpreter import Interpreter
from tilefuse_nb.script.step_table import TRANSFORMS, example_of


class Editor:
    """The first argument of a transform or a rewrite. New ops go to a point, which starts before the first op given."""

    def __init__(self, rewriter: Rewriter, root: nodes.Op, point: nodes.Op | None) -> None:
        self._rewriter, self._root, self._point = rewriter, root, point
        self._has_edited = False

    # Where new ops go

    def before(self, op: Op) -> None:
        """Move the point to just before an op."""
        self._point = live_op(op)

    def after(self, op: Op) -> None:
        """Move the point to just after an op."""
        self._point = live_op(op).next

    def inside(self, loop: Op) -> None:
        """Move the point to the end of a loop's body."""
        self._point = live_op_of(loop, LoopLike).body.terminator

    # Making ops

    def for_loop(self, upper: Any, step: Any = 1, *, name: str = "i") -> Op:
        """An empty scf.for from 0. The point moves into it."""
        bounds = [as_index(upper), as_index(step)]
        return self._entered(nests.open_for(self._builder(indices=bounds), _checked_name(name), *bounds))

    def forall(self, *counts: Any, mapping: Sequence[str] = (), name: str = "i") -> Op:
        """An empty scf.forall with these numbers of iterations. The point moves into it."""
        uppers, attributes = list(map(as_index, counts)), list(map(Opaque, mapping))
        check_mapping(attributes, len(uppers))
        names, steps = [_checked_name(name)] * len(uppers), [1] * len(uppers)
        return self._entered(nests.open_forall(self._builder(indices=uppers), names, uppers, steps, attributes))

    def carry(self, loop: Op, tensor: Value) -> Value:
        """Make a loop carry one more tensor, which becomes its last result. Returns the body's name for it.

        Ops that make the tensor after the loop move up before it, if they can.
        """
        outer, start = live_op_of(loop, LoopLike), live_tensor(tensor)
        _make_earlier(start, outer)
        return self._value(nests.add_output(self._builder([start], at=outer), [outer], start, stem(start)))

    def extract(self, tensor: Value, box: Pairs) -> Value:
        """A slice of a tensor."""
        source = live_tensor(tensor)
        spans = part_of(box, source)
        return self._value(self._builder([source], _indices_of(spans)).extract(source, spans))

    def write(self, tile: Value, carried: Value, box: Pairs) -> None:
        """End each iteration of a loop by putting a tile into a tensor that `carry` returned."""
        source, tensor = live_tensor(tile), live_tensor(carried)
        if not (loop := loop_of(tensor)):
            raise Error(f"no loop carries {tensor}", hint="Write into the value that `carry` returned.")
        spans = part_of(box, tensor)
        rewriter = self._builder([source], _indices_of(spans), at=loop.body.terminator)
        sizes = tuple(span.size if isinstance(span.size, int) else None for span in spans)
        if not shapes_agree(source.type.shape, sizes) or source.type.element != tensor.type.element:
            raise Error(f"{source} is {source.type}, which does not fill that box of {tensor} ({tensor.type})")
        latest = loop.body.yielded[tensor.number - 1] if isinstance(loop, ForOp) else tensor
        nests.write_tile(rewriter, loop, latest, source, spans)

    def tile(
        self, op: Op, box: Pairs, *, outputs: Sequence[Value] = (), inputs: Mapping[int, Value] | None = None
    ) -> tuple[Op, list[Value]]:
        """A copy of an op that runs only these iterations, and the tiles of its results.

        `outputs` are the tiles that it starts from, and `inputs` are tiles of operands by position.
        Whatever is not given is sliced from the op's own operands, which move up before the loop if they must.
        """
        target = described(op)
        spans, starts = iterations(box, target), list(map(live_tensor, outputs))
        given = {position: live_tensor(value) for position, value in (inputs or {}).items()}
        if starts and len(starts) != len(target.op.results):
            raise Error(f"{op} has {count(len(target.op.results), 'result')}, so it needs as many outputs")
        rewriter = self._builder([*starts, *given.values()], _indices_of(spans))
        for position, operand in enumerate(target.op.operands):
            if position not in given:
                _make_earlier(operand, rewriter.point)
        starts = starts or [
            rewriter.extract(tensor, target.result_tile_position(n, spans))
            for n, tensor in enumerate(target.destinations())
        ]
        tile = target.tiled_implementation(spans, starts, given)
        return Op(tile.op, rewriter), list(map(self._value, tile.results))

    def destinations(self, op: Op) -> list[Value]:
        """The tensors that an op's results start as. For a tensor.pad, which has none, this makes one."""
        self._builder(at=live_op(op))
        return list(map(self._value, described(op).destinations()))

    def insert(self, text: str, /, **values: Value) -> list[Value]:
        """Any ops, written in MLIR over the named values. Returns the results of the last."""
        given = list(map(live_value, values.values()))
        arguments = ", ".join(f"%{name}: {value.type}" for name, value in zip(values, given))
        wrapped = f"{FuncOp.name} @insert({arguments}) {{\n{text}\nreturn\n}}"
        body = ir.read_module(ir.source(wrapped, "<insert>", 0)).body.terminator.body
        rewriter, copies = self._builder(given), dict(zip(body.arguments, given))
        made = [rewriter.clone(op, values=copies) for op in list(body)[:-1]]
        self._adopt(made)
        return [self._value(result) for op in made[-1:] for result in op.results]

    def run(self, script: str, /, **handles: Op | Sequence[Op]) -> tuple[list[Op], ...]:
        """Other steps, as a script over the named handles. Returns the handles that its last line names."""
        payloads = [[live_op(ops)] if isinstance(ops, Op) else list(map(live_op, ops)) for ops in handles.values()]
        block = ir.read_module(ir.source(script, "<run>"), dict.fromkeys(handles, ANY_OP), example_of=example_of).body
        self._adopt(block)
        inner, subject = Interpreter(self._root, self._rewriter.force, {}, TRANSFORMS), self._rewriter.listener.subject
        inner.rewriter, self._has_edited = self._rewriter, True
        inner.run_block(block, payloads)
        self._rewriter.listener.subject = subject
        results = map(inner.handles.read, block.last.results if block.last else [])
        return tuple([Op(op, self._rewriter) for op in held if isinstance(op, nodes.Op)] for held in results)

    # Removing ops

    def replace(self, op: Op, values: Sequence[Value]) -> None:
        """Give the users of an op these values in place of its results, and erase it."""
        old = live_op(op)
        if isinstance(values, Value | Op) or len(values) != len(old.results):
            raise Error(f"{op} has {count(len(old.results), 'result')}, so it needs a list of as many values")
        new = list(map(live_value, values))
        for result, value in zip(old.results, new):
            if not _can_stand_for(value, result):
                raise Error(f"{value} is {value.type}, so it cannot stand for {result}, which is {result.type}")
        self._leave(old)
        self._builder(at=old).replace(old, new, rename=all(value.op and not value.users for value in new))

    def erase(self, op: Op) -> None:
        """Remove an op whose results nothing uses."""
        old = live_op(op)
        rewriter = self._builder(at=old)
        for result in old.results:
            if result.type.is_tensor:
                rewriter.resolve_sizes(result)
            for user in result.users:
                raise Error(f"{op} cannot be erased, because {user} uses it", hint="`replace` redirects the users.")
        self._leave(old)
        rewriter.erase(old)

    # Saying no

    def refuse(self, message: str, hint: str = "") -> None:
        """The step would change the values. Under `force` this is a warning, and returns."""
        self._rewriter.refuse(message, hint)

    def fail(self, message: str, hint: str = "") -> NoReturn:
        """The step does not apply. If nothing has been edited yet, `failures(suppress)` lets the script go on."""
        raise Failure(message, hint=hint)

    def _builder(
        self, values: Iterable[nodes.Value] = (), indices: Iterable[Index] = (), at: nodes.Op | None = None
    ) -> Rewriter:
        """The rewriter, ready to build from these values and indices."""
        point = at or self._point
        if not point or not point.enclosing(FuncOp):
            hint = "Say where with `before`, `after` or `inside`, given an op of a function."
            raise Error("there is no place for new ops", hint=hint)
        atoms = (atom.tensor if isinstance(atom, Size) else atom for atom in index.variables(*indices))
        for value in (*values, *atoms):
            if isinstance(value, nodes.Value) and not (live_value(self._value(value)).is_visible_at(point)):
                hint = "A value can be used only after its op, and only inside the loop that defines it."
                raise Error(f"{value} cannot be seen from just before {point}", hint=hint)
        self._rewriter.before(point)
        self._has_edited = True
        return self._rewriter

    def _adopt(self, ops: Iterable[nodes.Op]) -> None:
        """Messages and pictures should point at the script's line, not into a Python string."""
        for op in ops:
            for inner in op.walk():
                inner.location = self._rewriter.location

    def _leave(self, doomed: nodes.Op) -> None:
        if self._point and (self._point is doomed or doomed.encloses(self._point)):
            self._point = doomed.next

    def _entered(self, loop: nodes.Op) -> Op:
        self._point = loop.body.terminator
        return Op(loop, self._rewriter)

    def _value(self, value: nodes.Value) -> Value:
        return Value(value, self._rewriter)


def _make_earlier(value: nodes.Value, point: nodes.Op) -> None:
    """Move up the ops that make a value, so that it can be seen from a point, if that is possible."""
    for outer in (point, *point.ancestors()):
        if outer.parent is value.block:
            nests.move_before(nests.ops_to_move([value], outer) or [], outer)


def _indices_of(box: Iterable[Sequence[Index]]) -> list[Index]:
    return [part for span in box for part in span]


def _can_stand_for(new: nodes.Value, old: nodes.Value) -> bool:
    if not (new.type.is_tensor and old.type.is_tensor and new.type.is_ranked and old.type.is_ranked):
        return new.type == old.type
    return new.type.element == old.type.element and shapes_agree(new.type.shape, old.type.shape)


def _checked_name(name: str) -> str:
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise Error(f"{name!r} cannot name a loop variable", hint="Use letters, digits and `_`.")
    return name
