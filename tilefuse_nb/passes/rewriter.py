"""Editing a program: making ops, turning index expressions into values, and saying no."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.indices import Box, Size, box_of, expression, has_unit_strides, shape_of, whole
from tilefuse_nb.analysis.tiles import same_box
from tilefuse_nb.errors import Error, Location, Note
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import Attribute, Number
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.tensor import DimOp, ExtractSliceOp, ReassociativeReshapeOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import loop_of
from tilefuse_nb.ir.legacy import legacy_op, tile_and_whole
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX, Type, static_shape, tensor_type

# Ops that only name parts of tensors or compute indices. They go when their last user goes.
_PLUMBING = ("arith.", "affine.", "tensor.dim", "tensor.empty", "tensor.extract_slice", "tensor.cast", "linalg.index")


class Failure(Error):
    """A step does not apply, and has changed nothing. MLIR calls this silenceable: a script may go on."""


class Refusal(Error):
    """A step would change what the program computes."""


class Paused(Exception):
    """A pass has made as many rewrites as someone wants to look at."""


def is_plumbing(op: Op) -> bool:
    return op.name.startswith(_PLUMBING) or isinstance(op, ReassociativeReshapeOp)


def stem(value: Value) -> str:
    """The name that a value's tiles are named after: `a` for %a, %a_tile and %a_tile2."""
    name = re.sub(r"(_(tile|shared|carried|written)\d*)+$", "", value.name.replace("#", "_"))
    return f"v{name}" if name[:1].isdigit() else name or "result"


class Rewriter:
    def __init__(self, force: bool = False, is_held: Callable[[Op], bool] = lambda op: False) -> None:
        self.force = force
        self.is_held = is_held  # an op in a live handle stays, even if nothing uses it
        self.notes: list[Note] = []
        self.location: Location | None = None  # the script line at work, which new loops remember
        self.subject = "%op"  # the handle that it works on, for hints
        self.known: dict[Index, Value] = {}
        # A tiled op's operands had equal sizes, which its loops no longer show. For each tensor that such loops
        # carry, this is its shape in terms of the sizes that they run over.
        self.shapes_by_loops: dict[Value, list[Index]] = {}
        self.rewrites: list[str] = []  # what the fixed-point passes did, one by one
        self.crossings: list[bool] = []  # for each reshape that this step fused through, whether MLIR could have
        self.pause_after: int | None = None
        self.keeps_whole_slices = False
        self._point: Op | None = None
        self._suspects: list[Op] = []
        self._slices: dict[Op, None] = {}
        self._names: dict[Op, dict[str, int]] = {}

    # Right or refused

    def refuse(self, message: str, hint: str) -> None:
        """Returns only under `force`, and then the caller goes on as MLIR would."""
        if not self.force:
            raise Refusal(message, self.location, hint)
        self.notes.append(Note("warning", f"forced: {message}", self.location, hint))

    def avoids(self, message: str, instead: str) -> bool:
        """Whether to take a safe way round a fault. Under `force` the answer is no."""
        if self.force:
            self.refuse(message, f"Without force, {instead}.")
        else:
            self.note(f"{instead}: {message}")
        return not self.force

    def note(self, message: str, hint: str = "") -> None:
        self.notes.append(Note("note", message, self.location, hint))

    def did(self, rewrite: str) -> None:
        """A fixed-point pass calls this after each rewrite, when the program is whole again."""
        self.sweep_unused()
        self.rewrites.append(rewrite)
        if len(self.rewrites) == self.pause_after:
            raise Paused

    # Making ops

    @property
    def point(self) -> Op:
        """New ops go just before this one."""
        assert self._point
        return self._point

    def before(self, op: Op) -> None:
        self._point = op

    def after(self, op: Op) -> None:
        self._point = op.next

    def fresh(self, name: str) -> str:
        """A name that no value of this function has."""
        function = self._function()
        if function not in self._names:
            values = (v for op in function.walk() for v in op.results + [a for r in op.regions for a in r.arguments])
            self._names[function] = {value.name.partition("#")[0]: 1 for value in values}
        taken, candidate = self._names[function], name
        separator = "_" * (name[-1].isdigit() or name == "c")  # %c2 would read as the constant 2
        while candidate in taken:
            taken[name] += 1
            candidate = f"{name}{separator}{taken[name]}"
        taken[candidate] = 1
        return candidate

    def _function(self) -> Op:
        return next(op for op in self.point.ancestors() if isinstance(op, FuncOp))

    def insert(self, op: Op, before: Op | None = None) -> Op:
        before = before or self.point
        op.location = op.location or self.location
        self._suspects.append(op)
        return before.block.insert(op, before)

    def make(
        self,
        name: str,
        groups: Mapping[str, Sequence[OpFoldResult]],
        type: Type,
        result_name: str,
        attributes: Mapping[str, Attribute] | None = None,
        regions: Iterable[Block] = (),
    ) -> Value:
        return self.insert(legacy_op(name, groups, attributes, (), regions)).add_result(type, self.fresh(result_name))

    def clone(self, op: Op, suffix: str = "", values: dict[Value, Value] | None = None) -> Op:
        copy = self.insert(op.clone({} if values is None else values))
        for result in copy.results:
            result.name = self.fresh(stem(result) + suffix)
        return copy

    def constant(self, number: Number, name: str) -> Value:
        return self.make("arith.constant", {}, number.type, name, {"value": number})

    # Indices

    def index(self, expression: Index, name: str = "index") -> OpFoldResult:
        """A value that holds the expression, made as far out of the loops as it can be; or else an integer."""
        if isinstance(expression, int):
            return expression
        if known := self._known(expression):
            return known
        expression = simplify(expression)
        return expression if isinstance(expression, int) else self.value(expression, name)

    def value(self, expression: Index, name: str = "index") -> Value:
        """As `index`, but an integer becomes a constant, and nothing is simplified."""
        atom = index.sole_atom(expression)
        if isinstance(atom, Value):
            return atom
        if known := self._known(expression):
            return known
        if isinstance(expression, int):
            op, name = legacy_op("arith.constant", {}, {"value": Number.of(expression, INDEX)}), f"c{expression}"
        elif isinstance(atom, Size):
            op = legacy_op("tensor.dim", {"source": [atom.tensor], "index": [self.value(atom.axis)]})
            name = f"{stem(atom.tensor)}_dim{atom.axis}"
        else:
            op = self._affine_op(expression, name)
        self.known[expression] = self.insert(op, self._outermost_point(op)).add_result(INDEX, self.fresh(name))
        return op.result

    def held_value(self, expression: Index, name: str) -> Value:
        """A value with an op of its own, for a handle to hold."""
        return self.insert(self._affine_op(expression, name)).add_result(INDEX, self.fresh(name))

    def _known(self, expression: Index) -> Value | None:
        value = self.known.get(expression)
        return value if value and value.op and value.op.parent and value.is_visible_at(self.point) else None

    def _outermost_point(self, op: Op) -> Op:
        body = self._function().body
        if not op.operands:
            assert body.first
            return body.first
        blocks, point = {body, *(operand.block for operand in op.operands)}, self.point
        while point.block not in blocks:
            assert point.parent_op, f"{op.operands} cannot be seen from {self.point}"
            point = point.parent_op
        return point

    def _affine_op(self, expression: Index, name: str) -> Op:
        top = index.sole_atom(expression)
        kind = "apply"
        results: tuple[Index, ...] = (expression,)
        if isinstance(top, Call) and top.function in ("min", "max"):
            kind, results = top.function, top.arguments
        inputs: dict[Value, int] = {}
        needs_symbols = False

        def as_input(atom: Atom) -> Index:
            nonlocal needs_symbols
            if isinstance(atom, Call) and atom.function not in ("min", "max"):
                needs_symbols |= not isinstance(atom.arguments[1], int)
                return index.FUNCTIONS[atom.function](*(index.rebuild(part, as_input) for part in atom.arguments))
            value = self.value(index.variable(atom), f"{name}_{atom.function}" if isinstance(atom, Call) else name)
            return dim(inputs.setdefault(value, len(inputs)))

        rewritten = tuple(index.rebuild(result, as_input) for result in results)
        dims = 0 if needs_symbols else len(inputs)  # only symbols may multiply and divide
        return legacy_op(
            f"affine.{kind}", {"inputs": list(inputs)}, {"map": AffineMap(dims, rewritten, len(inputs) - dims)}
        )

    # Tensors

    def box_operands(self, box: Box) -> dict[str, Sequence[OpFoldResult]]:
        return {
            "offsets": [self.index(span.offset, "offset") for span in box],
            "sizes": [self.index(span.size, "size") for span in box],
            "strides": [1] * len(box),
        }

    def extract(self, tensor: Value, box: Box, rank: int | None = None) -> Value:
        """A slice. With `rank`, the dimensions after that many, which have size 1, are dropped."""
        operands = self.box_operands(box)
        type = tensor.type.with_shape(static_shape(operands["sizes"])[:rank])
        return self.make("tensor.extract_slice", {"source": [tensor], **operands}, type, f"{stem(tensor)}_tile")

    def insert_operands(self, tile: Value, tensor: Value, box: Box) -> dict[str, Sequence[OpFoldResult]]:
        """The tile's type must be static just where the box's sizes are."""
        operands = self.box_operands(box)
        tile = self.cast(tile, tile.type.with_shape(static_shape(operands["sizes"])[: tile.type.rank]))
        return {"source": [tile], "dest": [tensor], **operands}

    def insert_tile(self, tile: Value, tensor: Value, box: Box) -> Value:
        insert = self.insert(legacy_op("tensor.insert_slice", self.insert_operands(tile, tensor, box)))
        return insert.add_result(tensor.type, self.fresh(f"{stem(insert.operand('source'))}_written"))

    def sized(self, sizes: Sequence[Index], element: Type) -> tuple[list[Value], Type]:
        """The operands and the type for an op that makes a tensor of these sizes."""
        mixed = [self.index(size, "size") for size in sizes]
        return [size for size in mixed if isinstance(size, Value)], tensor_type(static_shape(mixed), element)

    def empty(self, sizes: Sequence[Index], element: Type, name: str) -> Value:
        dynamic, type = self.sized(sizes, element)
        return self.make("tensor.empty", {"sizes": dynamic}, type, name)

    def cast(self, tensor: Value, type: Type) -> Value:
        return (
            tensor
            if tensor.type == type
            else self.make("tensor.cast", {"source": [tensor]}, type, f"{stem(tensor)}_cast")
        )

    # Removing ops

    def replace(self, op: Op, values: Sequence[Value], rename: bool = False) -> None:
        """Use `values` in place of the op's results. With `rename` they also take the results' names."""
        self.before(op)
        for old, new in zip(op.results, values):
            new = self.cast(new, old.type)
            if rename and old.name:
                new.name = old.name
            old.replace_with(new)
        self.erase(op)

    def release(self, values: Iterable[Value]) -> None:
        """These values may have lost their last user."""
        self._suspects += [value.op for value in values if value.op]

    def erase(self, op: Op) -> None:
        if self._point is op:
            self._point = op.next
        self.release(op.needs())
        op.erase()

    def resolve_sizes(self, tensor: Value) -> None:
        """Take the tensor's sizes from where they came from, so that `tensor.dim` does not keep it alive."""
        for user in [user for user in tensor.users if isinstance(user, DimOp)]:
            size = expression(user.result)
            if not any(
                atom is user.result or getattr(atom, "tensor", None) is tensor for atom in index.variables(size)
            ):
                if self.known.get(size) is user.result:
                    del self.known[size]
                self.before(user)
                self.replace(user, [self.value(size, "size")])

    def erase_if_unused(self, op: Op) -> None:
        if all(isinstance(user, DimOp) for result in op.results for user in result.users):
            for result in op.results:
                self.resolve_sizes(result)
            if not any(result.users for result in op.results):
                self.erase(op)

    def sweep_unused(self) -> None:
        """Drop the plumbing that has lost its last user."""
        while self._suspects:
            op = self._suspects.pop()
            if op.parent and is_plumbing(op) and not self.is_held(op):
                if not any(result.users for result in op.results):
                    self.erase(op)
                elif isinstance(op, ExtractSliceOp):
                    self._slices[op] = None

    def finish_step(self) -> None:
        """Also drop slices that turned out to be whole. Those of a loop's own tensor stay, to mark its tile."""
        self.sweep_unused()
        while self._slices and not self.keeps_whole_slices:
            op, _ = self._slices.popitem()
            if op.parent and not loop_of(op.source) and is_whole(op):
                self.replace(op, op.values("source"))
                self.sweep_unused()


def is_whole(slice: Op) -> bool:
    """Whether a slice op takes or replaces all of a tensor, with no change of type."""
    tile, tensor = tile_and_whole(slice)
    return tile.type == tensor.type and has_unit_strides(slice) and same_box(box_of(slice), whole(shape_of(tensor)))
