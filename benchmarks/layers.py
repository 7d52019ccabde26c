"""Five layers of a model at a real size, with one op for each step, as a front end would print them."""

from __future__ import annotations

from collections.abc import Callable


class _Function:
    """Each tensor's axes are letters, whose sizes are given once."""

    def __init__(self, sizes: dict[str, int], **arguments: str) -> None:
        self.sizes, self.axes, self.arguments, self.lines = sizes, dict(arguments), list(arguments), list[str]()

    def _typed(self, name: str) -> str:
        return f"tensor<{''.join(f'{self.sizes[axis]}x' for axis in self.axes[name])}f32>"

    def _new(self, axes: str, text: str) -> str:
        self.axes[name := f"v{len(self.lines)}"] = axes
        self.lines.append(f"%{name} = {text.replace('RESULT', self._typed(name))}")
        return name

    def _operands(self, inputs: tuple[str, ...], axes: str, start: str | None) -> str:
        out = self._new(axes, "tensor.empty() : RESULT")
        if start:
            self.lines.append(f"%start_{out} = arith.constant {start} : f32")
            out = self._new(axes, f"linalg.fill ins(%start_{out} : f32) outs(%{out} : RESULT) -> RESULT")
        names, types = ", ".join(f"%{name}" for name in inputs), ", ".join(map(self._typed, inputs))
        return f"ins({names} : {types}) outs(%{out} : RESULT)"

    def named(self, op: str, axes: str, *inputs: str) -> str:
        return self._new(axes, f"linalg.{op} {self._operands(inputs, axes, '0.0')} -> RESULT")

    def each(self, step: str, axes: str, *inputs: str, constant: float = 0, start: str | None = None) -> str:
        """`step` has the inputs as %a and %b, the constant as %c, and the output as %out."""
        loops = axes + "".join(dict.fromkeys(a for name in inputs for a in self.axes[name] if a not in axes))
        maps = [
            f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>"
            for each in (*map(self.axes.get, inputs), axes)
            if each
        ]
        kinds = ", ".join('"parallel"' if loop in axes else '"reduction"' for loop in loops)
        elements = ", ".join(f"%{name}: f32" for name in [*"ab"[: len(inputs)], "out"])
        body = (
            f"%c = arith.constant {constant:e} : f32\n%r = {step} : f32\nlinalg.yield %r" if step else "linalg.yield %a"
        )
        head = f"linalg.generic {{indexing_maps = [{', '.join(maps)}], iterator_types = [{kinds}]}}"
        return self._new(
            axes, f"{head} {self._operands(inputs, axes, start)} {{ ^bb0({elements}):\n{body} : f32 }} -> RESULT"
        )

    def sum(self, x: str) -> str:
        return self.each("arith.addf %out, %a", self.axes[x][:-1], x, start="0.0")

    def softmax(self, x: str) -> str:
        axes = self.axes[x]
        largest = self.each("arith.maximumf %out, %a", axes[:-1], x, start="0xFF800000")
        powers = self.each("math.exp %a", axes, self.each("arith.subf %a, %b", axes, x, largest))
        return self.each("arith.divf %a, %b", axes, powers, self.sum(powers))

    def returning(self, name: str) -> str:
        arguments = ", ".join(f"%{name}: {self._typed(name)}" for name in self.arguments)
        head = f"func.func @main({arguments}) -> {self._typed(name)} {{"
        return "\n".join([head, *self.lines, f"return %{name} : {self._typed(name)}", "}"])


def softmax() -> str:
    f = _Function({"i": 4096, "j": 2048}, x="ij")
    return f.returning(f.softmax("x"))


def layernorm() -> str:
    f = _Function({"i": 8192, "j": 1024}, x="ij", scale="j", shift="j")
    centred = f.each("arith.subf %a, %b", "ij", "x", f.each("arith.divf %a, %c", "i", f.sum("x"), constant=1024))
    variance = f.each("arith.divf %a, %c", "i", f.sum(f.each("arith.mulf %a, %a", "ij", centred)), constant=1024)
    factor = f.each("math.rsqrt %a", "i", f.each("arith.addf %a, %c", "i", variance, constant=1e-5))
    scaled = f.each("arith.mulf %a, %b", "ij", f.each("arith.mulf %a, %b", "ij", centred, factor), "scale")
    return f.returning(f.each("arith.addf %a, %b", "ij", scaled, "shift"))


def attention() -> str:
    f = _Function({"h": 8, "i": 2048, "j": 2048, "d": 64}, q="hid", k="hjd", v="hjd")
    scores = f.named("batch_matmul", "hij", "q", f.each("", "hdj", "k"))
    weights = f.softmax(f.each("arith.divf %a, %c", "hij", scores, constant=8))
    return f.returning(f.named("batch_matmul", "hid", weights, "v"))


def mlp() -> str:
    f = _Function({"i": 512, "d": 768, "j": 3072}, x="id", up="dj", down="jd")
    x = f.named("matmul", "ij", "x", "up")
    cube = f.each("arith.mulf %a, %b", "ij", f.each("arith.mulf %a, %a", "ij", x), x)
    inner = f.each("arith.addf %a, %b", "ij", x, f.each("arith.mulf %a, %c", "ij", cube, constant=0.044715))
    gate = f.each("math.tanh %a", "ij", f.each("arith.mulf %a, %c", "ij", inner, constant=0.797885))
    gate = f.each("arith.mulf %a, %c", "ij", f.each("arith.addf %a, %c", "ij", gate, constant=1), constant=0.5)
    return f.returning(f.named("matmul", "id", f.each("arith.mulf %a, %b", "ij", x, gate), "down"))


def conv() -> str:
    f = _Function({"n": 4, "y": 58, "h": 56, "w": 56, "k": 3, "c": 64}, x="nyyc", filter="kkcc", bias="c")
    biased = f.each("arith.addf %a, %b", "nhwc", f.named("conv_2d_nhwc_hwcf", "nhwc", "x", "filter"), "bias")
    return f.returning(f.each("arith.maximumf %a, %c", "nhwc", biased))


LAYERS: list[Callable[[], str]] = [softmax, layernorm, attention, mlp, conv]
