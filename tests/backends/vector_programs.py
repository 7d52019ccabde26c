"""Programs on vectors: one with every op that computes or shuffles, and random ones that move vectors about."""

# ruff: noqa: E501  (a row of the table is an op)

import itertools
import re

import numpy as np

_MAPS = "[affine_map<(m, n, k) -> ({})>, affine_map<(m, n, k) -> ({})>, affine_map<(m, n, k) -> (m, n)>]"
_MATMUL = '{{indexing_maps = {}, iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<{}>}}'
_DOT = (
    "{indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>], "
    'iterator_types = ["reduction"]}'
)
VECTORS = {"a": "2x4xf32", "b": "4x8xf32", "c": "2x8xf32", "x": "8xf32", "y": "2xf32", "p": "2x4xi8", "q": "8x4xi8"}
VECTORS |= {"r": "2x8xi32", "k": "8xi32"}
_SETUP = """
%s = vector.extract %x[3] : f32 from <8xf32>
%zero = vector.broadcast %s : f32 to <f32>
%first = vector.create_mask %n : <8xi1>
%none = vector.create_mask %minus : <8xi1>
%box = vector.create_mask %one, %n : <2x8xi1>
%cube = vector.create_mask %nine, %n, %three : <2x8x4xi1>
%any = arith.cmpi slt, %k, %ones : <8xi32>
%scattered = vector.broadcast %any : <8xi1> to <2x8xi1>
"""
# Each is the text of an op, and its result's type.
OPS = [
    (f"vector.contract {_MATMUL.format(_MAPS.format('m, k', 'k, n'), 'add')} %a, %b, %c : <2x4xf32>, <4x8xf32> into <2x8xf32>", "<2x8xf32>"),
    (f"vector.contract {_MATMUL.format(_MAPS.format('m, k', 'n, k'), 'add')} %p, %q, %r : <2x4xi8>, <8x4xi8> into <2x8xi32>", "<2x8xi32>"),
    (f"vector.contract {_DOT} %x, %x, %s : <8xf32>, <8xf32> into f32", "f32"),
    (f"vector.mask %cube {{ vector.contract {_MATMUL.format(_MAPS.format('m, k', 'k, n'), 'add')} %a, %b, %c : <2x4xf32>, <4x8xf32> into <2x8xf32> }} : <2x8x4xi1> -> <2x8xf32>", "<2x8xf32>"),
    ("vector.outerproduct %y, %x : <2xf32>, <8xf32>", "<2x8xf32>"),
    ("vector.outerproduct %y, %x, %c {kind = #vector.kind<maximumf>} : <2xf32>, <8xf32>", "<2x8xf32>"),
    ("vector.outerproduct %x, %s, %x : <8xf32>, f32", "<8xf32>"),
    ("vector.mask %box { vector.outerproduct %y, %x, %c : <2xf32>, <8xf32> } : <2x8xi1> -> <2x8xf32>", "<2x8xf32>"),
    ("vector.mask %scattered { vector.outerproduct %y, %x, %c : <2xf32>, <8xf32> } : <2x8xi1> -> <2x8xf32>", "<2x8xf32>"),
    ("vector.fma %c, %c, %c : <2x8xf32>", "<2x8xf32>"),
    *((f"vector.reduction <{kind}>, %x : <8xf32> into f32", "f32") for kind in ("add", "mul", "maxnumf", "minimumf")),
    *((f"vector.reduction <{kind}>, %k : <8xi32> into i32", "i32") for kind in ("minui", "maxsi", "and", "xor")),
    *((f"vector.mask %{mask} {{ vector.reduction <add>, %x, %s : <8xf32> into f32 }} : <8xi1> -> f32", "f32") for mask in ("first", "none", "any")),
    ("vector.multi_reduction <add>, %b, %x [0] : <4x8xf32> to <8xf32>", "<8xf32>"),
    ("vector.multi_reduction <maximumf>, %c, %s [0, 1] : <2x8xf32> to f32", "f32"),
    ("vector.mask %box { vector.multi_reduction <add>, %c, %y [1] : <2x8xf32> to <2xf32> } : <2x8xi1> -> <2xf32>", "<2xf32>"),
    ("vector.step : <5xindex>", "<5xindex>"),
    ("arith.select %box, %c, %twos : <2x8xi1>, <2x8xf32>", "<2x8xf32>"),
    ("arith.select %corner, %c, %twos : <2x8xi1>, <2x8xf32>", "<2x8xf32>"),
    ("vector.broadcast %x : <8xf32> to <3x8xf32>", "<3x8xf32>"),
    ("vector.broadcast %column : <2x1xf32> to <3x2x4xf32>", "<3x2x4xf32>"),
    ("vector.broadcast %zero : <f32> to <3xf32>", "<3xf32>"),
    ("vector.extract %zero[] : f32 from <f32>", "f32"),
    ("vector.transpose %deep, [1, 2, 0] : <2x4x4xf32> to <4x4x2xf32>", "<4x4x2xf32>"),
    ("vector.shape_cast %deep : <2x4x4xf32> to <1x8x1x2x2x1xf32>", "<1x8x1x2x2x1xf32>"),
    ("vector.shape_cast %b : <4x8xf32> to <16x2xf32>", "<16x2xf32>"),
    ("vector.shape_cast %zero : <f32> to <1x1xf32>", "<1x1xf32>"),
    ("vector.extract %deep[1, 2] : <4xf32> from <2x4x4xf32>", "<4xf32>"),
    ("vector.extract %c[1, %n] : f32 from <2x8xf32>", "f32"),
    ("vector.insert %x, %b [2] : <8xf32> into <4x8xf32>", "<4x8xf32>"),
    ("vector.insert %s, %x [%n] : f32 into <8xf32>", "<8xf32>"),
    ("vector.extract_strided_slice %b {offsets = [1], sizes = [2], strides = [1]} : <4x8xf32> to <2x8xf32>", "<2x8xf32>"),
    ("vector.insert_strided_slice %y, %b {offsets = [1, 3], strides = [1]} : <2xf32> into <4x8xf32>", "<4x8xf32>"),
    ("vector.from_elements %each#1, %s, %each#0, %s : <2x2xf32>", "<2x2xf32>"),
    ("vector.shuffle %x, %y [6, 7, 8, 9, 0, 0, 2] : <8xf32>, <2xf32>", "<7xf32>"),
    ("vector.shuffle %b, %c [5, 1, 2] : <4x8xf32>, <2x8xf32>", "<3x8xf32>"),
    ("vector.shuffle %zero, %zero [1, 0] : <f32>, <f32>", "<2xf32>"),
    ("vector.interleave %c, %twos : <2x8xf32> -> <2x16xf32>", "<2x16xf32>"),
    ("arith.subf %even, %odd : <4xf32>", "<4xf32>"),
    ("vector.bitcast %x : <8xf32> to <32xi8>", "<32xi8>"),
    ("vector.bitcast %p : <2x4xi8> to <2x1xi32>", "<2x1xi32>"),
    ("vector.bitcast %any : <8xi1> to <1xi8>", "<1xi8>"),
    ("vector.bitcast %c : <2x8xf32> to <2x8xi32>", "<2x8xi32>"),
]  # fmt: skip
_MORE = """
%twos = arith.constant dense<2.0> : <2x8xf32>
%corner = vector.constant_mask [1, 3] : <2x8xi1>
%column = vector.shape_cast %y : <2xf32> to <2x1xf32>
%deep = vector.shape_cast %b : <4x8xf32> to <2x4x4xf32>
%each:2 = vector.to_elements %y : <2xf32>
%even, %odd = vector.deinterleave %x : <8xf32> -> <4xf32>
"""
_CONSTANTS = {"minus": -1, "c0": 0, "one": 1, "three": 3, "nine": 9}


def function(parameters, lines, results):
    """`<2xf32>` is short for `vector<2xf32>`."""
    names, types = zip(*results)
    head = f"func.func @main({', '.join(parameters)}) -> ({', '.join(types)}) {{"
    text = "\n".join([head, *lines, f"return {', '.join(names)} : {', '.join(types)}", "}"])
    return re.sub(r"(?<=[ (])<(?=(\d+x)*(f\d+|i\d+|index)>)", "vector<", text)


def every_op():
    """The text, and its arguments. It has a result for each of OPS."""
    lines = [f"%{name} = arith.constant {number} : index" for name, number in _CONSTANTS.items()]
    lines.append("%ones = arith.constant dense<1> : <8xi32>")
    rng, arrays, results = np.random.default_rng(0), [], []
    for name, type in VECTORS.items():
        *shape, element = type.split("x")
        arrays.append(
            rng.choice([-3, -2, -1, 1, 2, 5], [*map(int, shape)]).astype(f"{element[0]}{int(element[1:]) // 8}")
        )
        lines.append(f"%{name}_pad = ub.poison : {element}")
        at = ", ".join(["%c0"] * len(shape))
        lines.append(f"%{name} = vector.transfer_read %{name}_in[{at}], %{name}_pad : tensor<{type}>, <{type}>")
    lines += [_SETUP, _MORE]
    for n, (op, type) in enumerate(OPS):
        lines.append(f"%v{n} = {op}")
        if type.startswith("<"):
            at = ", ".join(["%c0"] * len(re.findall(r"\dx", type)))
            lines.append(f"%e{n} = tensor.empty() : tensor{type}")
            lines.append(f"%t{n} = vector.transfer_write %v{n}, %e{n}[{at}] : {type}, tensor{type}")
        results.append((f"%t{n}", f"tensor{type}") if type.startswith("<") else (f"%v{n}", type))
    parameters = [f"%{name}_in: tensor<{type}>" for name, type in VECTORS.items()]
    return function([*parameters, "%n: index"], lines, results), [*arrays, np.int64(5)]


def _spelt(shape, element="f32"):
    return "<" + "".join(f"{size}x" for size in shape) + element + ">"


class RandomMoves:
    """Reads from and writes to a 5x6x7 tensor or memref. `expected` is worked out lane by lane."""

    SHAPE = (5, 6, 7)

    def __init__(self, seed, count):
        self.rng, self.lines, self.results, self.expected = np.random.default_rng(seed), [], [], []
        self.base, self.numbers = np.arange(1.0, 211.0, dtype=np.float32).reshape(self.SHAPE), []
        self.lines += ["%pad = arith.constant -1.0 : f32", "%c0 = arith.constant 0 : index"]
        self.names = (f"%v{n}" for n in itertools.count())
        for _ in range(count):
            self.rng.choice([self.transfer, self.transfer, self.load_or_store, self.gather_or_scatter])()
        parameters = ["%t: tensor<?x6x?xf32>", *(f"%n{n}: index" for n in range(len(self.numbers)))]
        self.text, self.arguments = function(parameters, self.lines, self.results), [self.base, *self.numbers]

    def flip(self):
        return bool(self.rng.integers(2))

    def add(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name

    def indices(self, numbers):
        """Each is a constant, or an argument."""
        names = []
        for number in numbers:
            if self.flip():
                names.append(self.add(f"arith.constant {number} : index"))
            else:
                names.append(f"%n{len(self.numbers)}")
                self.numbers.append(np.int64(number))
        return ", ".join(names)

    def constant(self, array, element="f32"):
        return self.add(f"arith.constant dense<{str(array.tolist()).lower()}> : {_spelt(array.shape, element)}")

    def mask(self, shape, room):
        """No lane is on that is past `room`."""
        lanes = np.indices(shape)
        sizes = [self.rng.integers(-1, size + 2) if size <= most else self.rng.integers(-1, max(most, 0) + 1) for size, most in zip(shape, room)]  # fmt: skip
        if self.flip():
            on = np.all([lane < size for lane, size in zip(lanes, sizes)], 0)
            return self.add(f"vector.create_mask {self.indices(sizes)} : {_spelt(shape, 'i1')}"), on
        on = np.all([self.rng.random(shape) < 0.7, *(lane < most for lane, most in zip(lanes, room))], 0)
        return self.constant(on, "i1"), on

    def memory(self, is_memref):
        if not is_memref:
            return "%t", "tensor<?x6x?xf32>"
        return self.add("bufferization.to_buffer %t : tensor<?x6x?xf32> to memref<?x6x?xf32>"), "memref<?x6x?xf32>"

    def read(self, text, shape, elements, otherwise):
        """`elements` has the subscripts of each lane that is on."""
        vector, type = self.add(text), _spelt(shape)
        empty, at = self.add(f"tensor.empty() : tensor{type}"), ", ".join(["%c0"] * len(shape))
        self.results.append((self.add(f"vector.transfer_write {vector}, {empty}[{at}] : {type}, tensor{type}"), f"tensor{type}"))  # fmt: skip
        self.expected.append(expected := np.array(np.broadcast_to(otherwise, shape), np.float32))
        for lane, at in elements.items():
            expected[lane] = self.base[at]

    def write(self, text, base, values, elements):
        if base != "%t":
            self.lines.append(text)
            text = f"bufferization.to_tensor {base} : memref<?x6x?xf32> to tensor<?x6x?xf32>"
        self.results.append((self.add(text), "tensor<?x6x?xf32>"))
        self.expected.append(expected := self.base.copy())
        for lane, at in elements.items():
            expected[at] = values[lane]

    def values(self, shape):
        array = -self.rng.integers(2, 99, shape).astype(np.float32)
        return self.constant(array), array

    def transfer(self):
        rng, is_read = self.rng, self.flip()
        base, type = self.memory(self.flip())
        axes = [*rng.permutation(3)[: rng.integers(4)], *[None] * (is_read and self.flip())]
        axes = [axes[n] for n in rng.permutation(len(axes))]
        shape = [int(rng.choice([1, 2, 4, 8])) for _ in axes]
        start = [rng.integers(size + 2 * (axis in axes)) for axis, size in enumerate(self.SHAPE)]
        moving = sorted((axis, size) for axis, size in zip(axes, shape) if axis is not None)
        room = {axis: self.SHAPE[axis] - start[axis] for axis, _ in moving}
        kind = rng.choice(["none", "operand", "region"]) if moving else "none"
        inside = {axis: self.flip() and (kind != "none" or size <= room[axis]) for axis, size in moving}
        mask_shape = [size for _, size in moving]
        limits = [room[axis] if inside[axis] else size for axis, size in moving]
        mask, on = self.mask(mask_shape, limits) if kind != "none" else ("", np.ones(mask_shape, bool))
        elements = {}
        for lane in np.ndindex(*shape):
            steps = dict(zip(axes, lane))
            at = tuple(first + steps.get(axis, 0) for axis, first in enumerate(start))
            if on[tuple(steps[axis] for axis, _ in moving)] and np.less(at, self.SHAPE).all():
                elements[lane] = at
        results = ", ".join("0" if axis is None else f"d{axis}" for axis in axes)
        in_bounds = str([bool(inside.get(axis, True)) for axis in axes]).lower()
        rest = f", {mask}" * (kind == "operand")
        rest += f" {{permutation_map = affine_map<(d0, d1, d2) -> ({results})>, in_bounds = {in_bounds}}}"
        place, vector = f"{base}[{self.indices(start)}]", _spelt(shape)
        if is_read:
            text, gives = f"vector.transfer_read {place}, %pad{rest} : {type}, {vector}", f" -> {vector}"
        else:
            name, values = self.values(shape)
            text, gives = f"vector.transfer_write {name}, {place}{rest} : {vector}, {type}", f" -> {type}" * (base == "%t")  # fmt: skip
        if kind == "region":
            text = f"vector.mask {mask} {{ {text} }} : {_spelt(mask_shape, 'i1')}{gives}"
        self.read(text, shape, elements, -1) if is_read else self.write(text, base, values, elements)

    def load_or_store(self):
        (base, type), is_masked = self.memory(True), self.flip()
        length = int(self.rng.choice([2, 4, 8] if is_masked else [1, 4]))
        start = [self.rng.integers(size) for size in (5, 6, 8 if is_masked else 8 - length)]
        mask, on = self.mask([length], [7 - start[2]]) if is_masked else ("", np.ones(length, bool))
        elements = {(lane,): (*start[:2], start[2] + lane) for lane in range(length) if on[lane]}
        place, vector, (name, values) = f"{base}[{self.indices(start)}]", _spelt([length]), self.values([length])
        masked = f"{place}, {mask}, {name} : {type}, {_spelt([length], 'i1')}, {vector}"
        if self.flip():
            text = f"vector.maskedload {masked} into {vector}" if mask else f"vector.load {place} : {type}, {vector}"
            self.read(text, [length], elements, values)
        else:
            text = f"vector.maskedstore {masked}" if mask else f"vector.store {name}, {place} : {type}, {vector}"
            self.write(text, base, values, elements)

    def gather_or_scatter(self):
        (base, type), shape = self.memory(self.flip()), [[4], [2, 3]][self.flip()]
        start, (mask, on) = [self.rng.integers(size) for size in self.SHAPE], self.mask(shape, shape)
        positions = np.where(on, self.rng.integers(100, 106, shape), 10**6)
        offsets = self.constant(positions - np.ravel_multi_index(start, self.SHAPE), "i32")
        elements = {lane: np.unravel_index(positions[lane], self.SHAPE) for lane in np.ndindex(*shape) if on[lane]}
        name, values = self.values(shape)
        text = f"{base}[{self.indices(start)}] [{offsets}], {mask}, {name} : "
        text += f"{type}, {_spelt(shape, 'i32')}, {_spelt(shape, 'i1')}, {_spelt(shape)}"
        if self.flip():
            self.read(f"vector.gather {text} into {_spelt(shape)}", shape, elements, values)
        else:
            self.write(f"vector.scatter {text}" + f" -> {type}" * (base == "%t"), base, values, elements)
