"""Random NumPy functions, each compared with its program: `python tests/frontends/random_functions.py FIRST LAST`.

A function is lines of Python on a growing list of arrays. They hold small whole numbers, so that results are exact.
"""

import copy
import random
import sys
import warnings

import numpy as np
from numpy_support import assert_alike, by_numpy

import tilefuse_nb as tfn

NAMES = {"np": np, "windows": np.lib.stride_tricks.sliding_window_view}
DTYPES = ["float32"] * 3 + ["float64", "int32", "int64", "int8", "uint8", "uint32", "bool"]
LARGEST = 2**11  # squares of which still add up exactly in a float32
# The last two are for what NumPy lets pass in a few functions: -2 as a uint32, and 2.0 as an index.
MAY_REFUSE = ("may or may not", "read-only", "has no elements", "order matters", "bounds for uint", "used as indices")


class Writer:
    def __init__(self, seed):
        self.random, numbers = random.Random(seed), np.random.default_rng(seed)
        self.sizes = self.random.choices([1, 2, 2, 3, 4, 6], k=3)
        shapes = [self.random.choices(self.sizes, k=self.random.choice([0, 1, 2, 2, 3, 3, 4])) for _ in range(3)]
        typed = zip(shapes, self.random.choices(DTYPES, k=3))
        self.arguments = [np.array(numbers.integers(-3 * ("u" not in to), 4, shape), to) for shape, to in typed]
        self.arguments.append(self.pick(2, -3, 2.0, True, np.float32(3), np.int16(-2)))
        self.lines, self.variables = [], self.run([])
        while len(self.lines) < 2 + seed % 9:
            self.try_a_line()

    def pick(self, *choices):
        return self.random.choice(choices)

    def run(self, lines):
        variables = {f"v{number}": each for number, each in enumerate(copy.deepcopy(self.arguments))}
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            exec("\n".join(lines), NAMES, variables)
        return variables

    def try_a_line(self):
        names = list(self.variables)
        x, y = self.pick(*names, *names[-1:] * 6, *names[-2:] * 2), self.pick(*names)
        shape = np.shape(self.variables[x])
        kind = self.pick(self.elementwise, self.view, self.view, self.copy, self.reduction, self.product, self.write)
        line = kind(x, y, shape) if kind == self.write else f"v{len(names)} = {kind(x, y, shape)}"
        try:
            variables = self.run([*self.lines, line])
        except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, Warning):
            return
        arrays = [np.asarray(each) for each in variables.values()]
        if all(0 < each.size < 3000 and each.ndim < 7 and abs(each.astype(float)).max() < LARGEST for each in arrays):
            self.lines, self.variables = [*self.lines, line], variables

    def axis(self, shape):
        return self.random.randrange(-len(shape), len(shape)) if shape else None

    def key(self, shape):
        def part(size):
            end = self.pick(None, None, self.random.randrange(-size, size))
            span = slice(end, self.pick(None, None, -1, size), self.pick(None, None, 2, -1, -2))
            return self.pick(span, span, slice(None), self.random.randrange(-size, size))

        parts = [part(size) for size in shape[: self.random.randint(0, len(shape))]]
        parts.insert(self.random.randint(0, len(parts)), self.pick(None, ..., slice(None)))
        return tuple(parts)

    def elementwise(self, x, y, shape):
        other = self.pick(y, y, y, 0, 1, 2, -2, 1.0, 3.0, True, "np.int8(3)", f"np.arange({shape[-1] if shape else 1})")
        sign = self.pick("+", "-", "*", "*", "//", "%", "<", ">=", "==", "&", "|", "^")
        return self.pick(
            *(f"{x} {sign} {other}", f"{other} {sign} {x}") * 3,
            f"np.{self.pick('maximum', 'minimum', 'logical_and')}({x}, {other})",
            f"np.where({y} > 0, {x}, {other})",
            f"np.clip({x}, -1, 2)",
            f"{x}.astype('{self.pick(*DTYPES)}')",
            self.pick(f"-{x}", f"abs({x})", f"~{x}", f"{x} ** 2", f"np.tril({x}, 1)", f"np.ones_like({x})"),
        )

    def view(self, x, y, shape):
        factors = [factor for size in shape for factor in {4: (2, 2), 6: (2, 3)}.get(size, (size,))]
        cut = self.random.randint(0, len(factors))
        return self.pick(
            *[f"{x}[{self.key(shape)}]"] * 3,
            *[f"{x}.transpose({self.random.sample(range(len(shape)), len(shape))})"] * 2,
            f"{x}.reshape({self.pick(factors, [*factors[:cut], -1], [-1, *factors[cut:]], list(shape)[::-1])})",
            f"{x}.reshape({self.pick([-1, *shape[2:]], [*shape[:-2], -1])})",
            f"np.expand_dims({x}, {self.axis(shape) or 0})",
            f"np.squeeze({x})",
            f"np.broadcast_to({x}, {(2, *(3 if size == 1 else size for size in shape))})",
            f"windows({x}, {self.pick(1, 2, 3)}, {self.axis(shape)})",
            f"np.diagonal({x}, {self.pick(0, 0, 1, -1)})",
            self.pick(f"np.flip({x}, {self.axis(shape)})", f"np.moveaxis({x}, 0, -1)", f"{x}.ravel()"),
        )

    def copy(self, x, y, shape):
        axis, widths = self.axis(shape), [(self.pick(0, 1), self.pick(0, 2)) for _ in shape]
        return self.pick(
            f"np.pad({x}, {widths}, {self.pick('constant_values=2', repr('edge'), repr('reflect'))})",
            f"np.{self.pick('concatenate', 'stack')}([{x}, {self.pick(x, y)}], {axis})",
            f"np.{self.pick('repeat', 'roll')}({x}, 2, {axis})",
            f"np.tile({x}, (2, 1))",
            f"np.split({x}, 2, {axis})[1]",
            f"np.take({x}, {self.pick([1, -1, 0], y)}, {axis})",
            f"{x}[{self.pick('[0, -1], ..., 0', ':, [[1], [0]], [0, 1]', 'None, [0], :, [1, 0]', '..., [0, 0]')}]",
            f"{x}.copy()",
        )

    def reduction(self, x, y, shape):
        axes = self.pick(None, *[self.axis(shape)] * 3, (self.axis(shape), self.axis(shape)))
        name = self.pick("sum", "sum", "max", "min", "prod", "any", "all", "argmax", "argmin")
        return f"np.{name}({x}, {axes}, keepdims={self.pick(True, False)})"

    def product(self, x, y, shape):
        def letters(name):
            return "".join(
                self.pick(*"aab") if n == 1 else "..cdefgh"[n] for n in np.shape(self.variables[name]) if n < 8
            )

        factors = [x, y, x][: self.pick(1, 2, 2, 3)]
        terms = ["".join(self.pick(c, c, c.upper()) for c in letters(name)) for name in factors]
        labels = sorted(set("".join(terms)))
        output = "".join(self.random.sample(labels, self.random.randint(0, len(labels))))
        subscripts = ",".join(terms) + self.pick("", f"->{output}", f"->{output}")
        return self.pick(
            *[f"np.einsum('{subscripts}', {', '.join(factors)})"] * 3,
            f"np.einsum('...i,...i->...', {x}, {y})",
            f"{x} @ {y}",
            f"{x} @ {x}.swapaxes(-1, -2)",
            f"np.{self.pick('dot', 'inner', 'outer')}({x}, {y})",
            f"np.tensordot({x}, {y}, {self.pick(1, ([0], [0]))})",
        )

    def write(self, x, y, shape):
        value = self.pick(y, 1, f"{x}[{self.key(shape)}]")
        return self.pick(f"{x} += {value}", f"{x}[{self.key(shape)}] {self.pick('=', '=', '*=', '+=')} {value}")

    def source(self):
        results = {*self.random.sample(list(self.variables), 2), list(self.variables)[-1]}
        return "\n    ".join(["def function(v0, v1, v2, v3):", *self.lines, f"return {', '.join(sorted(results))},"])


def compare(seed, backend="numpy"):
    """Returns the program, or None if it is refused for a reason that it may be."""
    writer, defined = Writer(seed), {}
    exec(source := writer.source(), NAMES, defined)
    try:
        program = tfn.from_numpy(defined["function"], *writer.arguments)
        assert_alike(program.compile(backend)(*writer.arguments), by_numpy(defined["function"], *writer.arguments))
    except Exception as error:
        if isinstance(error, tfn.Error) and any(reason in error.message for reason in MAY_REFUSE):
            return None
        kinds = [(type(each).__name__, np.shape(each), np.asarray(each).dtype.name) for each in writer.arguments]
        raise AssertionError(f"seed {seed}: {kinds}\n{source}\n{error!r}") from error
    return program


if __name__ == "__main__":
    refused = 0
    for each_seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            refused += compare(each_seed, *sys.argv[3:]) is None
        except AssertionError as failure:
            print(str(failure)[:1500], flush=True)
    print(refused, "refused")
