"""The plain interpreter, with the vector and memref ops that MLIR's vectorizer and bufferizer make.

A memref is a NumPy view, and a vector an array. A loop runs in order, so this sees no race on buffers.
"""

import numpy as np
from plain_interpreter import SCALAR, Interpreter, need


def interpret_lowered(program, arrays):
    (function,) = (op for op in program._module.body if op.name == "func.func")
    machine = LoweredInterpreter()
    with np.errstate(all="ignore"):
        return list(map(machine.live, machine.block(function.body, [np.array(array, float) for array in arrays])))


class LoweredInterpreter(Interpreter):
    def __init__(self):
        super().__init__()
        self.freed, self.mask = [], None

    def live(self, array):
        need(not any(np.shares_memory(array, freed) for freed in self.freed))
        return array

    def structured(self, op, operands):
        results = super().structured(op, list(map(self.live, operands)))
        for buffer, result in zip(operands[len(op.ins) :], results[-len(op.outs) :]) if not op.results else ():
            buffer[...] = result
        return results

    def barriers_of(self, loop, starts):
        """It runs the threads ahead, and what they write to buffers there must not count twice."""
        saved = [(each, each.copy()) for each in self.values.values() if isinstance(each, np.ndarray)]
        met = super().barriers_of(loop, starts)
        for array, contents in saved:
            if array.flags.writeable:
                array[...] = contents
        return met

    def on_alloc(self, op, *sizes):
        return self.on_empty(op, *sizes).copy()

    def on_dealloc(self, op, buffer):
        self.freed.append(self.live(buffer))

    def on_to_tensor(self, op, buffer):
        return self.live(buffer).copy()

    def on_to_buffer(self, op, tensor):
        return np.array(tensor)

    def on_get_global(self, op):
        return np.resize(np.array(op.definition.initial_value.elements(), float), op.result.type.shape)

    def on_subview(self, op, source, *_):
        shape = self.on_extract_slice(op, source).shape
        spans = zip(*(self.get(op, group) for group in ("offsets", "sizes", "strides")))
        return source[(*(slice(at, at + size * step, step) for at, size, step in spans), ...)].reshape(shape)

    def on_copy(self, op, source, target):
        need(source.shape == target.shape)
        self.live(target)[...] = self.live(source)

    def on_materialize_in_destination(self, op, source, dest):
        return super().on_materialize_in_destination(op, source, dest) if op.results else self.on_copy(op, source, dest)

    def lanes(self, buffer, at, shape):
        """What a load or a store reaches: one element, or a vector along the last dimensions."""
        sizes = (1,) * (len(at) - len(shape)) + tuple(shape)
        need(all(0 <= first <= whole - size for first, size, whole in zip(at, sizes, buffer.shape)))
        return self.live(buffer)[(*(slice(int(first), int(first) + size) for first, size in zip(at, sizes)), ...)]

    def on_load(self, op, buffer, *at):
        shape = op.result.type.shape
        return self.lanes(buffer, at, shape).reshape(shape).copy()[()]

    def on_store(self, op, value, buffer, *at):
        self.lanes(buffer, at, np.shape(value))[...] = value

    def on_softmax(self, op, source, dest):
        result = super().on_softmax(op, self.live(source), self.live(dest))
        if not op.results:
            dest[...] = result
        return result

    # Vectors

    def on_poison(self, op):
        return np.nan

    def on_create_mask(self, op, *sizes):
        return (sizes > np.indices(op.result.type.shape).T).all(-1).T

    def on_constant_mask(self, op):
        return self.on_create_mask(op, *op.mask_dim_sizes)

    def on_mask(self, op, mask):
        self.mask = mask
        try:
            return self.block(op.body, [])
        finally:
            self.mask = None

    def transferred(self, op, base):
        """Each lane that is on, with its element."""
        mask, axes = self.values[op.mask] if op.mask else self.mask, op.permutation_map.positions
        for lane in np.ndindex(op.vector.type.shape):
            moves = {axis: step for axis, step in zip(axes, lane) if axis is not None}
            at = tuple(int(start) + moves.get(axis, 0) for axis, start in enumerate(self.get(op, "indices")))
            is_past = any(at[axis] >= base.shape[axis] and not op.in_bounds[axes.index(axis)] for axis in moves)
            if not is_past and (mask is None or mask[tuple(moves[axis] for axis in sorted(moves))].all()):
                self.lanes(base, at, ())
                yield lane, at

    def on_transfer_read(self, op, base, *_):
        vector = np.full(op.result.type.shape, self.values[op.padding], float)
        for lane, at in self.transferred(op, base):
            vector[lane] = base[at]
        return vector

    def on_transfer_write(self, op, *_):
        base = self.values[op.base].copy() if op.results else self.values[op.base]
        for lane, at in self.transferred(op, base):
            base[at] = self.values[op.value][lane]
        return base

    def on_broadcast(self, op, source):
        return np.broadcast_to(source, op.result.type.shape)

    def on_shape_cast(self, op, source):
        return source.reshape(op.result.type.shape)

    def on_transpose(self, op, source):
        return source.transpose(op.permutation)

    def on_multi_reduction(self, op, source, start):
        total = np.array(start, float)
        for lane in np.ndindex(source.shape):
            at = tuple(step for axis, step in enumerate(lane) if axis not in op.reduction_dims)
            if self.mask is None or self.mask[lane]:
                total[at] = SCALAR[op.combiner.removeprefix("arith.")](total[at], source[lane])
        return total

    def on_contract(self, op, left, right, start):
        total, maps = np.array(start, float), op.indexing_maps
        sizes = {loop: size for map, side in zip(maps, (left, right)) for loop, size in zip(map.positions, side.shape)}
        for point in np.ndindex(*(sizes[loop] for loop in sorted(sizes))):
            a, b, c = (tuple(map(point)) for map in maps)
            if self.mask is None or self.mask[point]:
                total[c] += left[a] * right[b]
        return total
