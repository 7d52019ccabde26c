"""Each op on tensors as ops on memrefs, by the plan. control_flow.py adds loops, branches and calls.

Ops are converted in the order of the text, so an op's operands are memrefs by the time that its turn comes.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import singledispatchmethod

from tilefuse_nb.analysis.buffers.dependences import may_alias, same_elements
from tilefuse_nb.analysis.buffers.plan import BufferPlan, placed
from tilefuse_nb.analysis.indices import expression, shape_of
from tilefuse_nb.ir.attributes import Dense, Symbol
from tilefuse_nb.ir.dialects import memref, tensor
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp, MaterializeInDestinationOp, ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import ModuleOp, symbols
from tilefuse_nb.ir.dialects.memref import memref_of
from tilefuse_nb.ir.dialects.scalar import BitcastOp, ConstantOp, ScalarOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.vector_memory import VectorAccess, VectorWrite
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import OnTensorsOrBuffers
from tilefuse_nb.ir.types import MemRefType
from tilefuse_nb.passes.bufferization import memrefs
from tilefuse_nb.passes.rewriter import Failure, Rewriter, box_operands_of, resized, stem

_ALIGNMENT = 64  # bytes, as in MLIR


class Converter:
    def __init__(self, rewriter: Rewriter, plan: BufferPlan, copy: memrefs.CopyKind = memref.MemRefCopyOp) -> None:
        self.rewriter, self.plan, self.copy_kind = rewriter, plan, copy
        self.explained = {reason.op for reason in plan.moves}
        self.made: list[Op] = []  # the buffers and views, which go again if nothing uses them

    # Buffers

    def allocate(self, value: Value, sizes: Sequence[Index], space: str = "") -> Value:
        name = f"{stem(value).removesuffix('_buffer')}_buffer"
        buffer = memrefs.allocate(self.rewriter, memrefs.dense(value.type, space), sizes, name)
        assert buffer.op
        buffer.op.attributes["alignment"] = _ALIGNMENT
        self.made.append(buffer.op)
        return buffer

    def allocate_like(self, source: Value, value: Value | None = None, space: str | None = None) -> Value:
        space = memref_of(source).space if space is None else space
        return self.allocate(value or source, shape_of(source, self.rewriter.known), space)

    def copy(self, source: Value, target: Value) -> Value:
        memrefs.copy(self.rewriter, source, target, self.copy_kind)
        return target

    def note_copy(self, op: Op, source: Value, why: str, hint: str = "") -> None:
        self.rewriter.note(f"{placed(op)} copies {source}: {why}", hint)

    def destination(self, result: Value, dest: Value) -> Value:
        """Where the result is written. It holds what the destination held, if that can matter."""
        if result in self.plan.in_place:
            return dest
        buffer = self.allocate_like(dest, result)
        return self.copy(dest, buffer) if result in self.plan.copied else buffer

    def conform(self, op: Op, source: Value, type: MemRefType) -> Value:
        """The same elements under another type: a cast if the layout allows it, or else a copy."""
        if not memrefs.can_cast(memref_of(source), type):
            self.note_copy(op, source, f"it needs the layout of {type}, and has that of {source.type}")
            source = self.copy(source, self.allocate_like(source, space=type.space))
        return self.rewriter.cast(source, type)

    def move_all(self, moves: Sequence[tuple[Op, Value, Value]]) -> None:
        """Copy each source to its target as if at once: one that a copy might overwrite is first set aside."""
        waiting = [(op, source, target) for op, source, target in moves if not same_elements(source, target)]
        for op, source, _ in waiting:
            if op not in self.explained and not isinstance(op, MaterializeInDestinationOp):
                self.note_copy(op, source, "it does not lie where it has to go")
        aside: list[tuple[Value, Value]] = []
        while waiting:
            harmless = (move for move in waiting if not any(may_alias(source, move[2]) for _, source, _ in waiting))
            if move := next(harmless, None):
                self.copy(*move[1:])
            else:
                op, source, target = move = waiting[0]
                self.note_copy(op, source, "it first sets that aside, as it may overlap what is overwritten")
                aside.append((self.copy(source, self.allocate_like(source)), target))
            waiting.remove(move)
        for source, target in aside:
            self.copy(source, target)

    def slice_of(self, whole: Value, insert: tensor.InsertSliceLike) -> Value:
        view = memref.SubViewOp(source=whole, **box_operands_of(insert))
        self.rewriter.make(view, insert.source.type, f"{stem(whole)}_tile")
        view.result.type = view.viewed_type(insert.source.type.shape)
        self.made.append(view)
        return view.result

    def replace(self, op: Op, buffer: Value) -> None:
        op.result.replace_with(buffer)
        self.rewriter.erase(op)

    def become(self, op: Op, kind: type[Op], type: MemRefType) -> None:
        op.become(kind).result.type = type
        self.made.append(op)

    @singledispatchmethod
    def convert(self, op: Op) -> None:
        if any(result.type.is_tensor for result in op.results):
            raise Failure(f"{placed(op)} has no form on memrefs")

    # Views and sizes

    @convert.register
    def _query(self, op: ShapeQuery) -> None:
        op.become(memref.MemRefRankOp if len(op.operands) == 1 else memref.MemRefDimOp)

    @convert.register
    def _extract_slice(self, op: tensor.ExtractSliceOp) -> None:
        view = op.become(memref.SubViewOp)
        self.become(view, memref.SubViewOp, view.viewed_type(view.result.type.shape))
        if view.result in self.plan.reasons:
            users = set(view.result.users)
            self.rewriter.after(view.result)
            view.result.replace_with(self.destination(view.result, view.result), users.__contains__)

    @convert.register
    def _cast(self, op: tensor.CastOp) -> None:
        op.become(memref.MemRefCastOp).result.type = resized(op.source.type, op.result.type.shape)
        self.made.append(op)

    @convert.register
    def _expand(self, op: tensor.ExpandShapeOp) -> None:
        view, source = op.become(memref.MemRefExpandShapeOp), memref_of(op.source)
        type = (
            view.viewed_type(view.result.type.shape) if source.layout else memrefs.dense(view.result.type, source.space)
        )
        self.become(view, memref.MemRefExpandShapeOp, type)

    @convert.register
    def _collapse(self, op: tensor.CollapseShapeOp) -> None:
        source = memref_of(op.source)
        if not (type := memrefs.collapsed_type(source, op.result.type, op.reassociation)):
            hint = "For arguments, `layout{IdentityLayoutMap}` promises that there are none."
            self.note_copy(op, op.source, f"there may be gaps between the dimensions of {source} that it joins", hint)
            op.source = self.copy(op.source, self.allocate_like(op.source))
        self.become(op, memref.MemRefCollapseShapeOp, type or memrefs.dense(op.result.type, source.space))

    @convert.register
    def _reshape(self, op: tensor.ReshapeOp) -> None:
        space = memref_of(op.source).space
        op.source = self.conform(op, op.source, memrefs.dense(op.source.type, space))
        self.become(op, memref.MemRefReshapeOp, memrefs.dense(op.result.type, space))

    # Updating a destination

    @convert.register
    def _structured(self, op: OnTensorsOrBuffers) -> None:
        if op.results:
            op.set("outs", [self.destination(*pair) for pair in zip(op.results, op.destinations)])
            self.drop_results(op, op.destinations)

    @convert.register
    def _vector_access(self, op: VectorAccess) -> None:
        if isinstance(op, VectorWrite) and op.results:
            op.base = self.destination(op.result, op.base)
            self.drop_results(op, [op.base])

    def drop_results(self, op: Op, buffers: Sequence[Value]) -> None:
        for result, buffer in zip(op.results, buffers):
            result.replace_with(buffer)
        op.results = []

    @convert.register
    def _insert_slice(self, op: tensor.InsertSliceOp) -> None:
        buffer = self.destination(op.result, op.dest)
        self.move_all([(op, op.source, self.slice_of(buffer, op))])
        self.replace(op, buffer)

    @convert.register
    def _materialize(self, op: MaterializeInDestinationOp) -> None:
        buffer = self.destination(op.result, op.dest) if op.results else op.dest
        self.move_all([(op, op.source, buffer)])
        self.drop_results(op, [buffer])
        self.rewriter.erase(op)

    @convert.register
    def _insert(self, op: tensor.InsertOp) -> None:
        buffer = self.destination(op.result, op.dest)
        self.rewriter.insert(memref.StoreOp(value=op.value, memref=buffer, indices=op.indices))
        self.replace(op, buffer)

    @convert.register
    def _extract(self, op: tensor.ExtractOp) -> None:
        load = self.rewriter.insert(memref.LoadOp(memref=op.source, indices=op.indices, location=op.location))
        self.replace(op, load.add_result(op.result.type, op.result.name))

    # Making a new tensor

    def new_buffer(self, op: Op, space: str = "") -> Value:
        return self.allocate(op.result, memrefs.result_sizes(self.rewriter, op), space)

    @convert.register
    def _empty(self, op: tensor.EmptyLike) -> None:
        source, space = (op.copy, op.memory_space) if isinstance(op, AllocTensorOp) else (None, None)
        inherited = memref_of(source).space if source and space is None else ""
        buffer = self.new_buffer(op, inherited or memrefs.space_of(op.attributes.get("memory_space")))
        self.replace(op, self.copy(source, buffer) if source else buffer)

    @convert.register
    def _splat(self, op: tensor.SplatOp) -> None:
        memrefs.map_into(self.rewriter, buffer := self.new_buffer(op)).body.terminator.set("yielded", [op.value])
        self.replace(op, buffer)

    @convert.register
    def _generate(self, op: tensor.GenerateOp) -> None:
        memrefs.generate_into(self.rewriter, buffer := self.new_buffer(op), op.body)
        self.replace(op, buffer)

    @convert.register
    def _pad(self, op: tensor.PadOp) -> None:
        memrefs.generate_into(self.rewriter, buffer := self.new_buffer(op, memref_of(op.source).space), op.body)
        lows = [expression(low, self.rewriter.known) for low in op.low]
        self.copy(op.source, memrefs.window(self.rewriter, buffer, lows, op.source))
        self.replace(op, buffer)

    @convert.register
    def _concat(self, op: tensor.ConcatOp) -> None:
        buffer, offsets = self.new_buffer(op), list[Index]([0] * op.result.type.rank)
        for part in op.inputs:
            self.copy(part, memrefs.window(self.rewriter, buffer, offsets, part))
            offsets[op.dim] += shape_of(part, self.rewriter.known)[op.dim]
        self.replace(op, buffer)

    @convert.register
    def _from_elements(self, op: tensor.FromElementsOp) -> None:
        buffer, points = self.new_buffer(op), itertools.product(*(range(size or 0) for size in op.result.type.shape))
        for element, point in zip(op.elements, points):
            self.rewriter.insert(
                memref.StoreOp(value=element, memref=buffer, indices=[*map(self.rewriter.value, point)])
            )
        self.replace(op, buffer)

    @convert.register
    def _elementwise(self, op: ScalarOp) -> None:
        """As MLIR's convert-elementwise-to-linalg would have made it, with a map for each result."""
        inputs = list(dict.fromkeys(value for value in op.inputs if value.type.is_memref))
        for result in (result for result in op.results if result.type.is_tensor):
            map = memrefs.map_into(self.rewriter, buffer := self.allocate_like(inputs[0], result, ""), inputs)
            scalar = map.body.insert(op.clone(dict(zip(inputs, map.body.arguments))), map.body.terminator)
            if isinstance(scalar, tensor.TensorBitcastOp):
                scalar.become(BitcastOp)
            for each in scalar.results:
                each.type, each.name = each.type.element, self.rewriter.fresh("element")
            map.body.terminator.set("yielded", [scalar.results[result.number]])
            result.replace_with(buffer)
        if op.results[0].type.is_tensor:
            self.rewriter.erase(op)

    @convert.register
    def _constant(self, op: ConstantOp) -> None:
        module, value = op.enclosing(ModuleOp), op.value
        if not op.result.type.is_tensor or not module or not isinstance(value, Dense):
            return
        type, taken = memrefs.dense(op.result.type), symbols(module)
        holders = (each for each in taken.values() if isinstance(each, memref.GlobalOp) and each.constant)
        if not (holder := next((each for each in holders if each.initial_value == value), None)):
            base = f"__constant_{type.text.removeprefix('memref<')[:-1]}".replace("<", "_").replace(">", "")
            names = itertools.chain([base], (f"{base}_{number}" for number in itertools.count()))
            name = next(name for name in names if name not in taken)
            holder = memref.GlobalOp(
                sym_name=name, type=type, sym_visibility="private", constant=True, initial_value=value
            )
            module.body.insert(holder, module.body.first).location = op.location
        found = self.rewriter.insert(memref.GetGlobalOp(symbol=Symbol(holder.sym_name), location=op.location))
        self.replace(op, found.add_result(type, op.result.name))

    # Between tensors and memrefs

    @convert.register
    def _to_tensor(self, op: ToTensorOp) -> None:
        self.replace(op, self.destination(op.result, op.source))

    @convert.register
    def _to_buffer(self, op: ToBufferOp) -> None:
        buffer, type = self.destination(op.result, op.source), memref_of(op.result)
        if memrefs.can_cast(memref_of(buffer), type) or memrefs.can_cast(memrefs.dense(type, type.space), type):
            self.replace(op, self.conform(op, buffer, type))
        else:  # no allocation has that layout
            op.source = memrefs.as_tensor(self.rewriter, buffer)
