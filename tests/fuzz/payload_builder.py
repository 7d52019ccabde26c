"""Writes a function line by line, keeping track of its tensors and their sizes."""

import re
from typing import NamedTuple

import numpy as np

SIZES = (1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 8, 9)
_ARITHMETIC = {
    "f32": {"add": "addf", "sub": "subf", "mul": "mulf", "max": "maximumf", "min": "minimumf"},
    "i32": {"add": "addi", "sub": "subi", "mul": "muli", "max": "maxsi", "min": "minsi"},
}


class Dim(NamedTuple):
    size: int  # for a `?`, one size at which the program is valid
    value: str = ""  # for a `?`, the index value that holds it

    def __str__(self):
        return self.value or str(self.size)


class Tensor(NamedTuple):
    name: str
    dims: tuple[Dim, ...]
    type: str

    @property
    def rank(self):
        return len(self.dims)

    def __str__(self):
        return f"{self.name} : {self.type}"


class Payload(NamedTuple):
    text: str
    shapes: tuple[tuple[int, ...], ...]  # of arguments on which it is valid
    element: str

    def inputs(self, most):
        """Whole numbers of both signs, so that sums in any order are nearly always exact."""
        random, type = np.random.default_rng(0), {"f32": np.float32, "i32": np.int32}[self.element]
        return [random.integers(-most, most + 1, shape).astype(type) for shape in self.shapes]


def commas(items):
    return ", ".join(map(str, items))


def operands(tensors):
    return f"{commas(t.name for t in tensors)} : {commas(t.type for t in tensors)}"


def loops(count):
    return [f"d{n}" for n in range(count)]


class Builder:
    def __init__(self, random):
        self.random = random
        self.element = random.choice(["f32", "f32", "i32"])
        self.dynamic_share = random.choice([0, 0, 0, 0.4])
        self.arguments, self.results, self.lines = [], [], []
        self._names, self._constants = {}, {}

    def chance(self, share):
        return self.random.random() < share

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def fresh(self, stem):
        self._names[stem] = self._names.get(stem, -1) + 1
        return f"%{stem}{self._names[stem]}"

    def emit(self, stem, text):
        name = self.fresh(stem)
        self.lines.append(f"{name} = {text}")
        return name

    # Scalars and sizes

    def constant(self, number, type=None):
        type = type or self.element
        text = f"arith.constant {float(number) if type == 'f32' else int(number)} : {type}"
        if text not in self._constants:
            self._constants[text] = self.emit("c", text)
        return self._constants[text]

    def arithmetic(self, function, left, right):
        return f"arith.{_ARITHMETIC[self.element][function]} {left}, {right} : {self.element}"

    def new_dim(self):
        """A size that the next argument to have it will define."""
        return Dim(self.random.choice(SIZES), "?" * self.chance(self.dynamic_share))

    def derived(self, formula, *dims):
        """A size computed from others. The formula is Python, over s0, s1 and so on."""
        size = eval(formula, {f"s{n}": dim.size for n, dim in enumerate(dims)})
        if not any(dim.value for dim in dims):
            return Dim(size)
        text = re.sub(r"s(\d)", lambda s: s[0] if dims[int(s[1])].value else str(dims[int(s[1])]), formula)
        symbols = {f"s{n}": dim for n, dim in enumerate(dims) if dim.value}
        map = f"affine_map<()[{commas(symbols)}] -> ({text.replace('//', 'floordiv')})>"
        return Dim(size, self.emit("n", f"affine.apply {map}()[{commas(symbols.values())}]"))

    # Tensors

    def type_of(self, dims):
        return f"tensor<{''.join(('?' if dim.value else str(dim.size)) + 'x' for dim in dims)}{self.element}>"

    def tensor(self, stem, dims, text):
        """Emits an op whose text has `RESULT` for its type."""
        type = self.type_of(dims)
        return Tensor(self.emit(stem, text.replace("RESULT", type)), tuple(dims), type)

    def argument(self, dims):
        name, type, dims = self.fresh("arg"), self.type_of(dims), list(dims)
        for axis, dim in enumerate(dims):
            if dim.value == "?":
                position = self.constant(axis, "index")
                dims[axis] = Dim(dim.size, self.emit("n", f"tensor.dim {name}, {position} : {type}"))
        self.arguments.append(Tensor(name, tuple(dims), type))
        return self.arguments[-1]

    def existing_or_argument(self, dims, share=0.7):
        """Taking a tensor that is already there makes diamonds, and destinations that are also read."""
        fitting = [tensor for tensor in self.results + self.arguments if tensor.dims == tuple(dims)]
        return self.random.choice(fitting) if fitting and self.chance(share) else self.argument(dims)

    def empty(self, dims):
        return self.tensor("empty", dims, f"tensor.empty({commas(dim for dim in dims if dim.value)}) : RESULT")

    def fill(self, dims):
        value = f"{self.constant(self.random.choice([0, 0, 1, -2]))} : {self.element}"
        return self.tensor("fill", dims, f"linalg.fill ins({value}) outs({self.empty(dims)}) -> RESULT")

    def slice(self, source, offsets, sizes, strides, kept=None):
        box = f"[{commas(offsets)}] [{commas(sizes)}] [{commas(strides)}]"
        text = f"tensor.extract_slice {source.name}{box} : {source.type} to RESULT"
        return self.tensor("slice", sizes if kept is None else kept, text)

    def destination(self, dims, is_read=False):
        kind = self.random.choice(["fill"] * 3 + ["existing"] * 2 + ["slice"] + ["empty"] * 8 * (not is_read))
        if kind == "slice" and dims:
            offsets = [self.random.randint(0, 2) for _ in dims]
            whole = self.argument([self.derived(f"s0 + {offset + 1}", dim) for dim, offset in zip(dims, offsets)])
            return self.slice(whole, offsets, dims, [1] * len(dims))
        return {"empty": self.empty, "fill": self.fill}.get(kind, self.existing_or_argument)(dims)

    def named(self, op, ins, out, attributes=""):
        text = f"linalg.{op} {attributes}ins({operands(ins)}) outs({out}) -> RESULT"
        return self.tensor(op.split("_")[0], out.dims, text)

    def generic(self, stem, ins, outs, iterators, body, yielded):
        """`ins` and `outs` pair tensors with subscripts. The body reads %x0, %x1, … and %out0, %out1, …"""
        header = commas(loops(len(iterators)))
        maps = commas(f"affine_map<({header}) -> ({commas(subscripts)})>" for _, subscripts in ins + outs)
        kinds = commas(f'"{kind}"' for kind in iterators)
        scalars = [f"%x{n}" for n in range(len(ins))] + [f"%out{n}" for n in range(len(outs))]
        results = [Tensor(self.fresh(stem), out.dims, out.type) for out, _ in outs]
        self.lines += [
            f"{commas(result.name for result in results)} = linalg.generic",
            f"    {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
            f"    ins({operands([t for t, _ in ins])}) outs({operands([t for t, _ in outs])}) {{",
            f"^bb0({commas(f'{scalar}: {self.element}' for scalar in scalars)}):",
            *(f"  {line}" for line in body),
            f"  linalg.yield {commas(yielded)} : {commas([self.element] * len(outs))}",
            f"}} -> ({commas(result.type for result in results)})",
        ]
        return results

    def finish(self, returned):
        parameters = commas(f"{argument.name}: {argument.type}" for argument in self.arguments)
        header = f"func.func @main({parameters}) -> ({commas(tensor.type for tensor in returned)}) {{"
        body = [f"  {line}" for line in [*self.lines, f"return {operands(returned)}"]]
        shapes = tuple(tuple(dim.size for dim in argument.dims) for argument in self.arguments)
        return Payload("\n".join([header, *body, "}", ""]), shapes, self.element)
