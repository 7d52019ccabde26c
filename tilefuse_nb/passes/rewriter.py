"""Editing a program: making ops, turning index expressions into values, and saying no."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict

from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.buffers.dependences import writes_memory
from tilefuse_nb.analysis.indices import Box, Size, box_of, expression, has_unit_strides, shape_of, whole
from tilefuse_nb.analysis.tiles import same_box
from tilefuse_nb.errors import Error, Location, Note
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.affine import AffineApplyOp, AffineIndexOp, AffineMapOp, AffineMaxOp, AffineMinOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.dialects.memref import MemRefCastOp, MemRefDimOp, SubViewOp, subview_type
from tilefuse_nb.ir.dialects.scalar import ComplexOp, ConstantOp, MathOp, ScalarOp
from tilefuse_nb.ir.dialects.shaped import CastLike, DimLike, ExtractSliceLike, ReassociativeReshapeOp, SliceOp
from tilefuse_nb.ir.dialects.tensor import CastOp, DimOp, EmptyOp, ExtractSliceOp, InsertSliceLike, InsertSliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import ReturnLike, loop_of
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, OpT, Value, values_in
from tilefuse_nb.ir.types import INDEX, MemRefType, Type, memref_type, static_shape, tensor_type

_VIEWS = (ExtractSliceLike, CastLike, ReassociativeReshapeOp)
_PLUMBING = (*_VIEWS, EmptyOp, DimLike, AffineIndexOp, IndexOp, ConstantOp, ScalarOp)


class Failure(Error):
    """A step does not apply, and has changed nothing. MLIR calls this silenceable: a script may go on."""


class Refusal(Error):
    """A step would change what the program computes."""


class Listener:
    """Whoever runs the passes, such as a script. In MLIR, RewriterBase::Listener."""

    subject = "%op"  # what a hint should call the op at work

    def is_held(self, op: Op) -> bool:
        """Whether the op must stay, even if nothing uses it."""
        return False

    def notify_rewrite(self, description: str) -> None:
        """A fixed-point pass has made one rewrite, and the program is whole again."""

    def notify_fused_through(self, reshape: ReassociativeReshapeOp, is_sliced: bool) -> None:
        """A reshape went into a loop, tile by tile or whole, to let its producer follow."""

    def notify_whole_slice_dropped(self, slice: ExtractSliceOp) -> None:
        """Its users are about to read its source."""


class SliceBox(TypedDict):
    """The keywords with which a slice op says where its tile is."""

    offsets: list[OpFoldResult]
    sizes: list[OpFoldResult]
    strides: list[OpFoldResult]


def box_operands_of(slice: SliceOp) -> SliceBox:
    return SliceBox(offsets=slice.offsets, sizes=slice.sizes, strides=slice.strides)


def set_yielded(body: Block, values: Sequence[Value]) -> None:
    """An scf.forall yields nothing, and is left as it is."""
    if isinstance(end := body.terminator, ReturnLike):
        end.yielded = values


def is_plumbing(op: Op) -> bool:
    """Whether it only names part of a tensor, or computes as indices do. Such an op goes when its last user goes."""
    return isinstance(op, _PLUMBING) and not isinstance(op, (MathOp, ComplexOp))


def resized(type: Type, shape: Iterable[int | None]) -> Type:
    """The type with other sizes, as a cast would give it. A memref keeps its layout."""
    if isinstance(type, MemRefType) and type.layout:
        return memref_type(shape, type.element, (*type.strides, type.offset), type.space)
    return type.with_shape(shape)


def stem(value: Value) -> str:
    """The name that a value's tiles are named after: `a` for %a, %a_tile and %a_tile2."""
    return stem_of(value.name)


def stem_of(name: str) -> str:
    name = re.sub(r"(_(tile|shared|carried|written)\d*)+$", "", name.replace("#", "_"))
    return f"v{name}" if name[:1].isdigit() else name or "result"


class Rewriter:
    def __init__(self, force: bool = False, listener: Listener | None = None) -> None:
        self.force = force
        self.listener = listener or Listener()
        self.notes: list[Note] = []
        self.location: Location | None = None  # the script line at work, which new loops remember
        self.known: dict[Index, Value] = {}
        # A tiled op's operands had equal sizes, which its loops no longer show. For each iter_arg of such
        # loops, this is its shape in terms of the sizes that they run over.
        self.shapes_by_loops: dict[Value, list[Index]] = {}
        self._point: Op | None = None
        self._suspects: list[Op] = []
        self._slices: dict[ExtractSliceOp, None] = {}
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
        self.listener.notify_rewrite(rewrite)

    # Making ops

    @property
    def point(self) -> Op:
        """New ops go just before this one."""
        assert self._point
        return self._point

    def before(self, op: Op) -> None:
        self._point = op

    def after(self, value: Value) -> None:
        """Build at the first place that sees the value."""
        self._point = value.op.next if value.op else value.block.first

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

    def _function(self) -> FuncOp:
        function = self.point.enclosing(FuncOp)
        assert function
        return function

    def insert(self, op: OpT, before: Op | None = None) -> OpT:
        before = before or self.point
        if isinstance(before.parent_op, MaskOp):  # it holds only its one op
            before = before.parent_op
        op.location = op.location or self.location
        self._suspects.append(op)
        return before.block.insert(op, before)

    def make(self, op: Op, type: Type, name: str) -> Value:
        """Insert a new op, and give it its one result."""
        return self.insert(op).add_result(type, self.fresh(name))

    def clone(self, op: OpT, suffix: str = "", values: dict[Value, Value] | None = None) -> OpT:
        copy = self.insert(op.clone({} if values is None else values))
        for result in copy.results:
            result.name = self.fresh(stem(result) + suffix)
        return copy

    def constant(self, number: Number, name: str) -> Value:
        return self.make(ConstantOp(value=number), number.type, name)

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
        op: Op
        if isinstance(expression, int):
            op, name = ConstantOp(value=Number.of(expression, INDEX)), f"c{expression}"
        elif isinstance(atom, Size):
            op = (MemRefDimOp if atom.tensor.type.is_memref else DimOp)(source=atom.tensor, index=self.value(atom.axis))
            name = f"{stem(atom.tensor)}_dim{atom.axis}"
        else:
            op = self._affine_op(expression, name)
        self.known[expression] = self.insert(op, self._outermost_point(op)).add_result(INDEX, self.fresh(name))
        return op.result

    def held_value(self, expression: Index, name: str) -> Value:
        """A value with an op of its own, for a handle to hold."""
        return self.make(self._affine_op(expression, name), INDEX, name)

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
        kind: type[AffineMapOp] = AffineApplyOp
        results: tuple[Index, ...] = (expression,)
        if isinstance(top, Call) and top.function in ("min", "max"):
            kind, results = AffineMinOp if top.function == "min" else AffineMaxOp, top.arguments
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
        return kind(inputs=list(inputs), map=AffineMap(dims, rewritten, len(inputs) - dims))

    # Tensors and memrefs

    def box_operands(self, box: Box) -> SliceBox:
        return SliceBox(
            offsets=[self.index(span.offset, "offset") for span in box],
            sizes=[self.index(span.size, "size") for span in box],
            strides=[1] * len(box),
        )

    def extract(self, tensor: Value, box: Box, rank: int | None = None) -> Value:
        """A slice or a subview. With `rank`, a slice drops the dimensions after that many, which have size 1."""
        if tensor.type.is_memref:
            view = SubViewOp(source=tensor, **self.box_operands(box))
            return self.make(view, subview_type(tensor, view.offsets, view.sizes), f"{stem(tensor)}_tile")
        slice = ExtractSliceOp(source=tensor, **self.box_operands(box))
        return self.make(slice, tensor.type.with_shape(static_shape(slice.sizes)[:rank]), f"{stem(tensor)}_tile")

    def inserting(self, kind: type[InsertSliceLike], tile: Value, tensor: Value, box: Box) -> InsertSliceLike:
        """An insert that is not yet in a block. The tile's type must be static just where the box's sizes are."""
        operands = self.box_operands(box)
        tile = self.cast(tile, tile.type.with_shape(static_shape(operands["sizes"])[: tile.type.rank]))
        return kind(source=tile, dest=tensor, **operands)

    def insert_tile(self, tile: Value, tensor: Value, box: Box) -> Value:
        insert = self.inserting(InsertSliceOp, tile, tensor, box)
        return self.make(insert, tensor.type, f"{stem(insert.source)}_written")

    def sized(self, sizes: Sequence[Index], element: Type) -> tuple[list[Value], Type]:
        """The operands and the type for an op that makes a tensor of these sizes."""
        operands = [self.index(size, "size") for size in sizes]
        return values_in(operands), tensor_type(static_shape(operands), element)

    def empty(self, sizes: Sequence[Index], element: Type, name: str) -> Value:
        dynamic, type = self.sized(sizes, element)
        return self.make(EmptyOp(sizes=dynamic), type, name)

    def cast(self, tensor: Value, type: Type) -> Value:
        kind = MemRefCastOp if type.is_memref else CastOp
        return tensor if tensor.type == type else self.make(kind(source=tensor), type, f"{stem(tensor)}_cast")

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

    def retype(self, value: Value, type: Type, restore: Callable[[Value], Value] = lambda value: value) -> None:
        """Change a value's type. Its users get what `restore` makes of it, cast to the type that they had."""
        users, old, value.type = set(value.users), value.type, type
        self.after(value)
        value.replace_with(self.cast(restore(value), old), users.__contains__)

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
        for user in [user for user in tensor.users if isinstance(user, DimLike)]:
            size = expression(user.result)
            if not any(
                atom is user.result or getattr(atom, "tensor", None) is tensor for atom in index.variables(size)
            ):
                if self.known.get(size) is user.result:
                    del self.known[size]
                self.before(user)
                self.replace(user, [self.value(size, "size")])

    def erase_if_unused(self, op: Op) -> None:
        if (
            op.results
            and not writes_memory(op)
            and all(isinstance(user, DimLike) for result in op.results for user in result.users)
        ):
            for result in op.results:
                self.resolve_sizes(result)
            if not any(result.users for result in op.results):
                self.erase(op)

    def sweep_unused(self) -> None:
        """Drop the plumbing that has lost its last user."""
        while self._suspects:
            op = self._suspects.pop()
            if op.parent and is_plumbing(op) and not self.listener.is_held(op):
                if not any(result.users for result in op.results):
                    self.erase(op)
                elif isinstance(op, ExtractSliceOp):
                    self._slices[op] = None

    def finish_step(self) -> None:
        """Also drop slices that turned out to be whole. Those of a loop's own tensor stay, to mark its tile."""
        self.sweep_unused()
        while self._slices:
            op, _ = self._slices.popitem()
            if op.parent and not loop_of(op.source) and is_whole(op):
                self.listener.notify_whole_slice_dropped(op)
                self.replace(op, [op.source])
                self.sweep_unused()


def is_whole(slice: SliceOp) -> bool:
    """Whether a slice op takes or replaces all of a tensor, with no change of type."""
    tile, tensor = slice.tile, slice.whole
    return tile.type == tensor.type and has_unit_strides(slice) and same_box(box_of(slice), whole(shape_of(tensor)))


Pattern = Callable[[Rewriter, Op], bool]  # whether it changed anything
