"""Small programs for the transform tests, one op a line."""

import re


def _tensor(shape):
    return "tensor<" + "".join(f"{size}x" for size in shape.split("x") if size) + "f32>"


class Function:
    """Builds @main. Shapes are written as in `10x?`, and every element is an f32."""

    def __init__(self, **arguments):
        self.types = {name: _tensor(shape) for name, shape in arguments.items()}
        self.signature = ", ".join(f"%{name}: {type}" for name, type in self.types.items())
        self.lines = ["%zero = arith.constant 0.0 : f32", "%one = arith.constant 1.0 : f32"]

    def op(self, name, shape, text):
        """`text` is the op, with `@x` for the type of %x."""
        self.types[name] = _tensor(shape)
        self.lines.append(f"%{name} = " + re.sub(r"@(\w+)", lambda found: self.types[found[1]], text))
        return self

    def empty(self, name, shape):
        return self.op(name, shape, f"tensor.empty() : @{name}")

    def _types(self, names):
        return ", ".join(self.types.get(name, "f32") for name in names.split())

    def _operands(self, ins, outs):
        groups = [(word, names) for word, names in (("ins", ins), ("outs", outs)) if names]
        return " ".join(f"{word}(%{', %'.join(names.split())} : {self._types(names)})" for word, names in groups)

    def _results(self, names, outs, text):
        self.types.update(zip(names.split(), (self.types[out] for out in outs.split())))
        self.lines.append(f"%{', %'.join(names.split())} = {text} -> ({self._types(outs)})")
        return self

    def named(self, name, op, ins, outs):
        return self._results(name, outs, f"linalg.{op} {self._operands(ins, outs)}")

    def generic(self, names, ins, outs, maps, body, reduces=""):
        """`maps` is as in `i, j -> i, j | j`. The body reads %x0, %x1… and %o0…, and defines %y0…"""
        loops, _, subscripts = maps.partition(" -> ")
        maps = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in subscripts.split("|"))
        kinds = ", ".join('"reduction"' if loop in reduces else '"parallel"' for loop in loops.split(", "))
        inputs, outputs = range(len(ins.split())), range(len(outs.split()))
        arguments = ", ".join([f"%x{n}: f32" for n in inputs] + [f"%o{n}: f32" for n in outputs])
        yields = f"linalg.yield {', '.join(f'%y{n}' for n in outputs)} : {self._types(' x' * len(outputs))}"
        head = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} {self._operands(ins, outs)}"
        return self._results(names, outs, f"{head} {{ ^bb0({arguments}): {body} {yields} }}")

    def pad(self, name, shape, source, padding):
        body = "{ ^bb0(%p: index, %q: index): tensor.yield %one : f32 }"
        return self.op(name, shape, f"tensor.pad %{source} {padding} {body} : @{source} to @{name}")

    def pack(self, name, source, dest, tiles, op="pack"):
        shape = self.types[dest].removeprefix("tensor<").removesuffix("f32>")
        layout = f"inner_dims_pos = [0, 1] inner_tiles = {tiles}"
        return self.op(name, shape, f"linalg.{op} %{source} {layout} into %{dest} : @{source} -> @{dest}")

    def returning(self, names):
        end = f"return %{', %'.join(names.split())} : {self._types(names)}"
        return "\n".join([f"func.func @main({self.signature}) -> ({self._types(names)}) {{", *self.lines, end, "}\n"])


ADD = "%y0 = arith.addf %x0, %x1 : f32"
NEGATE = "%y0 = arith.negf %x0 : f32"
SUM = "%y0 = arith.addf %x0, %o0 : f32"
MAX = "%y0 = arith.maximumf %x0, %o0 : f32"
HORNER = "%h = arith.addf %o0, %o0 : f32 %y0 = arith.subf %x0, %h : f32"  # depends on the order of its steps
POSITION = (
    "%i = linalg.index 0 : index %j = linalg.index 1 : index %s = affine.apply affine_map<(i, j) -> (i * 16 + j)>"
    "(%i, %j) %n = arith.index_cast %s : index to i32 %f = arith.sitofp %n : i32 to f32 %y0 = arith.addf %x0, %f : f32"
)
SHAPES = {"even": (12, 8, 16), "ragged": (13, 7, 10), "dynamic": ("?", "?", "?")}


def matmul(m=12, n=8, k=16):
    return Function(a=f"{m}x{k}", b=f"{k}x{n}", c=f"{m}x{n}").named("mm", "matmul", "a b", "c").returning("mm")


def layer(m=12, n=8, k=16, returning="out"):
    """%fill, %mm, and %out, which adds a bias."""
    function = Function(a=f"{m}x{k}", b=f"{k}x{n}", bias=f"{n}", c=f"{m}x{n}", d=f"{m}x{n}")
    function.named("fill", "fill", "zero", "c").named("mm", "matmul", "a b", "fill")
    return function.generic("out", "mm bias", "d", "i, j -> i, j | j | i, j", ADD).returning(returning)


def rows(body=SUM, m=6, k=16):
    """%out reduces each row."""
    return Function(a=f"{m}x{k}", c=f"{m}").generic("out", "a", "c", "i, k -> i, k | i", body, "k").returning("out")


def mapped(subscripts="i, j", source="12x8", body=NEGATE):
    """%out, of 12x8, reads its input at these subscripts."""
    function = Function(a=source, c="12x8").generic("out", "a", "c", f"i, j -> {subscripts} | i, j", body)
    return function.returning("out")


def two_results(m=12, n=8, k=None):
    """%out is a transposed matrix and %sums a vector, from one op; %last reads the matrix."""
    function = Function(a=f"{m}x{n}", t=f"{n}x{m}", s=f"{m}", u=f"{n}x{m}")
    body = f"{NEGATE} %y1 = arith.addf %x0, %o1 : f32"
    function.generic("out sums", "a", "t s", "i, j -> i, j | j, i | i", body, "j")
    return function.named("last", "abs", "out", "u").returning("last sums")


def diamond(m=12, n=8, k=None):
    """%top feeds %left and %right, and %out adds those."""
    function = Function(a=f"{m}x{n}", c=f"{m}x{n}").named("top", "negf", "a", "c")
    function.named("left", "abs", "top", "c").named("right", "square", "top", "c")
    return function.named("out", "add", "left right", "c").returning("out")


def siblings():
    function = Function(a="12x8", c="12x8", d="12x8").named("left", "abs", "a", "c").named("right", "negf", "a", "d")
    return function.returning("left right")


def convolution():
    function = Function(a="1x15x15x2", w="3x3x2x4", c="1x7x7x4")
    return function.named("out", "conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}", "a w", "c").returning("out")


def between(middle):
    """%first, then %mid, a pack, unpack, pad or softmax, then %out."""
    source, result = {
        "pack": ("12x8", "3x4x4x2"),
        "unpack": ("3x4x4x2", "12x8"),
        "pad": ("9x8", "12x8"),
        "softmax": ("12x8", "12x8"),
    }[middle]
    function = Function(a=source, b=source, c=result, d=result).named("first", "negf", "a", "b")
    if middle == "pad":
        function.pad("mid", result, "first", "low[1, 0] high[2, 0]")
    elif middle == "softmax":
        function.op("mid", result, "linalg.softmax dimension(1) ins(%first : @a) outs(%c : @c) -> @c")
    else:
        function.pack("mid", "first", "c", [4, 2], middle)
    return function.named("out", "abs", "mid", "d").returning("out")
