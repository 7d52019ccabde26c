"""Random loops over buffers. Each step must keep what plain Python computes, or be refused where it would not."""

import random
from collections import Counter

import numpy as np
import pytest
from schedule_support import apply

import tilefuse_nb as tfn

SIZE = 16
TENSOR, MEMREF = f"tensor<{SIZE}x{SIZE}xi32>", f"memref<{SIZE}x{SIZE}xi32>"


def function(body):
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(9))
    return f"""func.func @main(%x: {TENSOR}, %y: {TENSOR}, %n: index) -> ({TENSOR}, {TENSOR}) {{
      {constants}
      %three = arith.constant 3 : i32
      %a = bufferization.to_buffer %x : {TENSOR} to {MEMREF}
      %b = bufferization.to_buffer %y : {TENSOR} to {MEMREF}
      {body}
      %p = bufferization.to_tensor %a : {MEMREF} to {TENSOR}
      %q = bufferization.to_tensor %b : {MEMREF} to {TENSOR}
      return %p, %q : {TENSOR}, {TENSOR}
    }}"""


class Writer:
    """Writes each statement twice: in MLIR, and in Python."""

    def __init__(self, seed, dialect):
        self.random, self.dialect, self.mlir, self.python, self.variables = random.Random(seed), dialect, [], [], []

    def _place(self):
        choose = self.random.choice
        axes = [choose([*self.variables[axis : axis + 1] * 4, *self.variables, "c0"]) for axis in (0, -1)]
        return choose("aab"), [(axis, choose([0, 0, 0, 1, 2, 8])) for axis in axes]

    def _spelt(self, buffer, subscripts):
        names = [f"%s{len(self.mlir)}_{axis}" for axis in range(2)]
        for name, (variable, shift) in zip(names, subscripts):
            self.mlir.append(f"{name} = affine.apply affine_map<(d) -> (d + {shift})>(%{variable})")
        return f"%{buffer}[{', '.join(names)}] : {MEMREF}"

    def update(self):
        """target = target * 3 + source, which no reordering leaves alone."""
        target, source, n = self._place(), self._place(), len(self.mlir)
        written, read = self._spelt(*target), self._spelt(*source)
        access = "affine" if self.dialect == "affine" else "memref"
        self.mlir += [
            f"%old{n} = {access}.load {written}\n%term{n} = {access}.load {read}",
            f"%more{n} = arith.muli %old{n}, %three : i32\n%new{n} = arith.addi %more{n}, %term{n} : i32",
            f"{access}.store %new{n}, {written}",
        ]
        left, right = (f"{b}[{', '.join(f'{v} + {shift}' for v, shift in at)}]" for b, at in (target, source))
        self.python.append(" " * len(self.variables) + f"{left} = {left} * 3 + {right}")

    def bounds(self):
        choose = self.random.choice
        return choose([0, 0, 1]), choose(["c4", "c6", "c7", "n"]), choose([1, 1, 2])

    def open(self, bounds):
        (lower, upper, step), variable, c = bounds, f"v{len(self.mlir)}", "%c" * (self.dialect == "scf")
        self.mlir.append(f"{self.dialect}.for %{variable} = {c}{lower} to %{upper} step {c}{step} {{")
        self.python.append(" " * len(self.variables) + f"for {variable} in range({lower}, {upper}, {step}):")
        self.variables.append(variable)

    def close(self, mark=""):
        self.mlir.append(f"}} {{{mark}}}" if mark else "}")
        self.variables.pop()

    def nest(self, mark, bounds, is_perfect):
        self.open(bounds)
        for _ in range(not is_perfect and self.random.random() < 0.3):
            self.update()
        self.open(self.bounds())
        self.update()
        self.close()
        for _ in range(not is_perfect and self.random.random() < 0.3):
            self.update()
        self.close(mark)

    def agrees_with(self, program):
        given = np.random.default_rng(0).integers(-9, 9, (2, SIZE, SIZE), np.int32)
        for n in (5, -1):
            names = {"a": given[0].copy(), "b": given[1].copy(), "n": n, **{f"c{k}": k for k in range(9)}}
            with np.errstate(over="ignore"):
                exec("\n".join(self.python), names)
            if not all(map(np.array_equal, program.run(*given, n), (names["a"], names["b"]))):
                return False
        return True


STEPS = {
    "unroll": "unroll %one {factor = 3}",
    "peel": "peel %one {peel_front = true}",
    "coalesce": "%both = coalesce %one; unroll %both {factor = 2}",
    "unroll_and_jam": "unroll_and_jam %one {factor = 2}",
    "fuse_sibling": "%two = match attributes {two} in %root; fuse_sibling %one into %two",
    "fuse_sibling backwards": "%two = match attributes {two} in %root; fuse_sibling %two into %one",
}


def judge(step, seed):
    is_fusion = step.startswith("fuse")
    writer = Writer(seed, "scf" if is_fusion or seed % 2 else "affine")
    writer.nest("one", bounds := writer.bounds(), is_perfect=step == "coalesce")
    if is_fusion:
        for _ in range(seed % 3 == 0):
            writer.update()
        writer.nest("two", bounds, is_perfect=True)
    payload, script = function("\n".join(writer.mlir)), "%one = match attributes {one} in %root;" + STEPS[step]
    try:
        program = tfn.parse(str(apply(payload, script)))
    except tfn.Error as error:
        assert "would overtake" in error.message or "would come before" in error.message, f"{error}\n{payload}"
        return "cautious" if writer.agrees_with(apply(payload, script, force=True)) else "refused"
    assert writer.agrees_with(program), f"{payload}\n{script}"
    return "right"


@pytest.mark.parametrize("step", STEPS)
def test_a_step_is_right_or_refused(step):
    reorders = step.startswith(("fuse", "unroll_and"))
    outcomes = Counter(judge(step, seed) for seed in range(12 if reorders else 4))
    assert outcomes["right"] >= 4
    assert outcomes["refused"] >= outcomes["cautious"] if reorders else set(outcomes) == {"right"}


ROWS = """
%row{n} = memref.subview %{buffer}[{at}, 0] [2, 16] [1, 1] : {MEMREF} to memref<2x16xi32, strided<[16, 1], offset: ?>>
linalg.add ins(%row{n}, %row{n} : {TILE}, {TILE}) outs(%row{n} : {TILE})"""
TILE = "memref<2x16xi32, strided<[16, 1], offset: ?>>"


@pytest.mark.parametrize(("shift", "is_legal"), [(0, True), (1, False), (8, True)])
def test_foralls_on_subviews_fuse_only_where_each_keeps_its_rows(shift, is_legal):
    loops = [
        f"scf.forall (%i) in (4) {{ %at = affine.apply affine_map<(d) -> (d * 2 + {by})>(%i)"
        + ROWS.format(n=n, buffer="a", at="%at", MEMREF=MEMREF, TILE=TILE)
        + "}"
        for n, by in enumerate((0, shift))
    ]
    script = '%all = match ops{["scf.forall"]} in %root; %one, %two = split_handle %all; fuse_sibling %one into %two'
    payload, x = function("\n".join(loops)), np.ones((SIZE, SIZE), np.int32)
    if is_legal:
        expected = x.copy()
        expected[:8] *= 2
        expected[shift : shift + 8] *= 2
        np.testing.assert_array_equal(apply(payload, script).run(x, x, 0)[0], expected)
    else:
        with pytest.raises(tfn.Error, match="the same element"):
            apply(payload, script)


def test_a_forall_with_a_barrier_is_not_run_in_order():
    payload = function("scf.forall (%i) in (4) { gpu.barrier } {mapping = [#gpu.thread<x>]}")
    with pytest.raises(tfn.Error, match="wait for one another"):
        apply(payload, '%loop = match ops{["scf.forall"]} in %root; forall_to_for %loop')
