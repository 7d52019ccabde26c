"""A second interpreter, with no code of the product's: one iteration and one element at a time, copying always.

It knows what the random programs and their schedules use. Numbers are f64, and NaN stands for undefined.
"""

import itertools
import math
import operator

import ml_dtypes
import numpy as np

from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.structured import LinalgOp

SCALAR = {
    **dict.fromkeys(["addf", "addi"], operator.add),
    **dict.fromkeys(["subf", "subi"], operator.sub),
    **dict.fromkeys(["mulf", "muli"], operator.mul),
    **dict.fromkeys(["maximumf", "maxsi"], np.maximum),
    **dict.fromkeys(["minimumf", "minsi"], np.minimum),
    **{"index_cast": int, "sitofp": float, "select": lambda condition, yes, no: yes if condition else no},
    **{"remsi": operator.mod, "divsi": operator.floordiv, "divui": operator.floordiv},
    **{"andi": operator.and_, "ori": operator.or_, "divf": np.divide, "exp": np.exp, "maxnumf": np.fmax},
}


class MeaninglessError(Exception):
    """The program leaves bounds, races, or has shapes that do not fit."""


class WaitingError(Exception):
    """A thread has come to a barrier that the others have yet to reach."""


def need(condition):
    if not condition:
        raise MeaninglessError


def interpret(program, arrays):
    (function,) = program._module.body
    with np.errstate(all="ignore"):
        return Interpreter().block(function.body, [np.array(array, float) for array in arrays])


class Interpreter:
    def __init__(self):
        self.values, self.point, self.passed = {}, (), iter(())

    def get(self, op, group):
        return [item if isinstance(item, int) else self.values[item] for item in op.groups[group]]

    def block(self, block, arguments):
        self.values.update(zip(block.arguments, arguments))
        for op in list(block)[:-1]:
            name, operands = op.name.rpartition(".")[2], [self.values[value] for value in op.operands]
            if isinstance(op, LinalgOp):
                results = self.structured(op, operands)
            elif isinstance(op, AffineIndexOp):
                results = op.meaning([int(item) for group in op.groups for item in self.get(op, group)])
            else:
                results = SCALAR[name](*operands) if name in SCALAR else getattr(self, f"on_{name}")(op, *operands)
            self.values.update(zip(op.results, results if isinstance(results, list) else [results]))
        return [self.values[value] for value in block.yielded]

    def structured(self, op, operands):
        maps, _, body = op.structure
        tensors, domain = [np.array(operand) for operand in operands], {}
        for map, tensor in zip(maps, tensors):
            for loop, size in zip(map.positions, tensor.shape):
                need(loop is None or domain.setdefault(loop, size) == size)
        for self.point in np.ndindex(*(domain[loop] for loop in sorted(domain))):
            places = [tuple(map(self.point)) for map in maps]
            need(all(0 <= at < n for place, tensor in zip(places, tensors) for at, n in zip(place, tensor.shape)))
            results = self.block(body, [tensor[place] for tensor, place in zip(tensors, places)])
            for n, result in enumerate(results, -len(results)):
                tensors[n][places[n]] = result
        return tensors[-len(op.results) :]

    def box(self, op, tensor):
        spans = zip(*(self.get(op, group) for group in ("offsets", "sizes", "strides")))
        axes = [need(size >= 0) or offset + stride * np.arange(size) for offset, size, stride in spans]
        if all(map(len, axes)):
            need(all(axis.min() >= 0 and axis.max() < size for axis, size in zip(axes, tensor.shape)))
            return np.ix_(*axes)
        return tuple(slice(0, 0) for _ in axes)

    def on_extract_slice(self, op, source, *_):
        sizes, wanted = self.get(op, "sizes"), op.result.type.shape
        ways = itertools.combinations(sizes, len(wanted))
        fitting = (way for way in ways if all(want in (None, size) for want, size in zip(wanted, way)))
        return np.reshape(source[self.box(op, source)], next(w for w in fitting if math.prod(w) == math.prod(sizes)))

    def on_extract(self, op, source, *at):
        need(all(0 <= i < size for i, size in zip(at, source.shape)))
        return source[tuple(map(int, at))]

    def on_insert(self, op, value, dest, *at):
        self.on_extract(op, dest, *at)
        dest = np.array(dest)
        dest[tuple(map(int, at))] = value
        return dest

    def on_insert_slice(self, op, source, dest, *_):
        need([n for n in source.shape if n != 1] == [n for n in self.get(op, "sizes") if n != 1])
        dest, box = np.array(dest), self.box(op, dest)
        dest[box] = source.reshape(np.shape(dest[box]))
        return dest

    def ranges(self, op):
        return [range(*bounds) for bounds in zip(*(self.get(op, group) for group in ("lower", "upper", "step")))]

    def on_for(self, op, *_):
        values = self.get(op, "inits")
        for step in self.ranges(op)[0]:
            values = self.block(op.body, [step, *values])
        return values

    def on_forall(self, op, *_):
        starts = self.get(op, "inits")
        ends, writers = list(starts), [np.zeros(start.shape) for start in starts]
        outer, met = self.passed, self.barriers_of(op, starts)
        for number, point in enumerate(itertools.product(*self.ranges(op)), 1):
            self.passed = iter(met)
            self.block(op.body, [*point, *starts])
            for insert in op.body.terminator.body:
                n = insert.dest.number - len(point)
                box = self.box(insert, ends[n])
                need(np.isin(writers[n][box], (0, number)).all())
                writers[n][box] = number
                ends[n] = self.on_insert_slice(insert, self.values[insert.source], ends[n])
        self.passed = outer
        return ends

    def barriers_of(self, loop, starts):
        """What the threads find after each barrier. All run from the start, one barrier further each time."""
        met = []
        while any(op.name == "iree_gpu.barrier_region" for op in loop.walk()):
            arrivals = []
            for point in itertools.product(*self.ranges(loop)):
                self.passed = iter(met)
                try:
                    self.block(loop.body, [*point, *starts])
                except WaitingError as waiting:
                    arrivals.append(waiting.args)
            if not arrivals:
                break
            merged = [np.array(buffer) for buffer in arrivals[0][0]]
            for n, buffer in enumerate(merged):
                changes = [(old[n] != new[n]) & ~(np.isnan(old[n]) & np.isnan(new[n])) for old, new in arrivals]
                need((sum(changes) <= 1).all())
                for changed, (_, new) in zip(changes, arrivals):
                    buffer[changed] = new[n][changed]
            met.append(merged)
        return met

    def on_barrier_region(self, op, *buffers):
        if merged := next(self.passed, None):
            return merged
        raise WaitingError(buffers, self.block(op.body, buffers))

    def on_if(self, op, condition):
        return self.block(op.regions[not condition], [])

    def on_constant(self, op):
        value = op.value
        if isinstance(value, Dense):
            return np.resize(np.array(value.elements(), float), op.result.type.shape)
        return constant_value(op.result)

    def on_truncf(self, op, number):
        return float(np.array(number).astype({"f16": np.float16, "bf16": ml_dtypes.bfloat16}[op.result.type.text]))

    def on_extf(self, op, number):
        return number

    def on_cmpi(self, op, left, right):
        return getattr(operator, op.predicate[-2:])(left, right)

    def on_index(self, op):
        return self.point[op.dim]

    def on_dim(self, op, tensor, axis):
        return tensor.shape[axis]

    def on_cast(self, op, tensor):
        need(all(want in (None, size) for want, size in zip(op.result.type.shape, tensor.shape)))
        return tensor

    def on_empty(self, op, *sizes):
        sizes = iter(sizes)
        return np.full([next(sizes) if size is None else size for size in op.result.type.shape], np.nan)

    def on_alloc_tensor(self, op, *operands):
        return operands[0] if op.copy else self.on_empty(op, *operands)

    def on_generate(self, op, *sizes):
        tensor = self.on_empty(op, *sizes)
        return np.reshape([self.block(op.body, at) for at in np.ndindex(tensor.shape)], tensor.shape).astype(float)

    def on_pad(self, op, source, *_):
        low, high = self.get(op, "low"), self.get(op, "high")
        need(min(low + high, default=0) >= 0)
        tensor = np.empty(np.add(low, high) + source.shape)
        for at in np.ndindex(tensor.shape):
            inner = tuple(np.subtract(at, low))
            is_inside = all(0 <= i < size for i, size in zip(inner, source.shape))
            tensor[at] = source[inner] if is_inside else self.block(op.body, at)[0]
        return self.on_cast(op, tensor)

    def on_expand_shape(self, op, source, *_):
        need(source.size == math.prod(self.get(op, "output_shape")))
        return source.reshape(self.get(op, "output_shape"))

    def on_collapse_shape(self, op, source):
        return source.reshape([math.prod(source.shape[n] for n in group) for group in op.reassociation])

    def on_materialize_in_destination(self, op, source, dest):
        need(source.shape == dest.shape)
        return source

    def on_softmax(self, op, source, dest):
        need(source.shape == dest.shape)
        powers = np.exp(source - source.max(op.dimension, keepdims=True, initial=-np.inf))
        return powers / powers.sum(op.dimension, keepdims=True)

    def packed_places(self, op, plain, packed):
        tiles = dict(zip(op.inner_dims_pos, self.get(op, "inner_tiles")))
        order = op.outer_dims_perm or range(plain.ndim)
        for at in np.ndindex(plain.shape):
            place = (*(at[axis] // tiles.get(axis, 1) for axis in order), *(at[n] % tile for n, tile in tiles.items()))
            need(all(i < size for i, size in zip(place, packed.shape)))
            yield at, place

    def on_pack(self, op, source, dest, *_):
        packed = np.full(dest.shape, [*self.get(op, "padding_value"), np.nan][0], float)
        for at, place in self.packed_places(op, source, dest):
            packed[place] = source[at]
        return packed

    def on_unpack(self, op, source, dest, *_):
        return np.reshape([source[place] for _, place in self.packed_places(op, dest, source)], dest.shape)
