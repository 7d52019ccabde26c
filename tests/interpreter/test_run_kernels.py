"""Kernels that are written for one thread, and the loops that lowering makes."""

import itertools
import random

import numpy as np
import pytest
from support import mlir_opt

import tilefuse_nb as tfn

SHARED = "memref<8xi32, #gpu.address_space<workgroup>>"
ALL = "memref<3x8xi32>"
INPUT = np.arange(24, dtype=np.int32).reshape(3, 8) ** 2
CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 8, 16))
THREE_WAYS = ("function", "launch", "forall")


def kernel(body, way="function"):
    """Three blocks of eight threads. Each starts with `%x`, and ends by writing `%y`."""
    alloc = f"%shared = memref.alloc() : {SHARED}"
    body = f"""%x = memref.load %in[%b, %t] : {ALL}
      %next = affine.apply affine_map<(t) -> ((t + 1) mod 8)>(%t)
      {body}
      memref.store %y, %out[%b, %t] : {ALL}"""
    sizes = "attributes {gpu.known_block_size = array<i32: 8, 1, 1>, gpu.known_grid_size = array<i32: 3, 1, 1>}"
    code = {
        "function": f"%b = gpu.block_id x\n%t = gpu.thread_id x\n{alloc}\n{body}",
        "launch": f"""gpu.launch blocks(%bx, %b, %bz) in (%gx = %c1, %gy = %c3, %gz = %c1)
          threads(%t, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {{ {alloc}\n{body}\ngpu.terminator }}""",
        "forall": f"""{alloc}\nscf.forall (%b) in (3) {{ scf.forall (%u) = (4) to (20) step (2) {{
          %t = affine.apply affine_map<(u) -> (u floordiv 2 - 2)>(%u)\n{body}
          }} {{mapping = [#gpu.thread<x>]}} }} {{mapping = [#gpu.block<x>]}}""",
    }[way]
    return tfn.parse(
        f"func.func @main(%in: {ALL}, %out: {ALL}) {sizes * (way == 'function')} {{\n{CONSTANTS}\n{code}\nreturn }}"
    )


def run(program):
    return program.run(INPUT, np.zeros_like(INPUT))


class RandomKernel:
    """Each piece is its text, its result's name, and what it does to an array with all threads in lockstep."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()

    def sequence(self, x, depth):
        texts, steps = [], []
        for _ in range(self.random.randint(1, 2)):
            kinds = [self.rotate, self.private, self.vector, self.loop, self.strided, self.branch, self.repeat]
            text, step = self.random.choice(kinds if depth else kinds[:3])(x, y := f"%v{next(self.numbers)}", depth - 1)
            texts, steps, x = [*texts, text], [*steps, step], y

        def all_steps(array):
            for step in steps:
                array = step(array)
            return array

        return "\n".join(texts), x, all_steps

    def rotate(self, x, y, depth):
        fence = self.random.choice(["", "memfence [#gpu.address_space<workgroup>]"])
        text = f"""memref.store {x}, %shared[%t] : {SHARED}
          gpu.barrier {fence}
          {y}_other = memref.load %shared[%next] : {SHARED}
          gpu.barrier {fence}
          {y} = arith.subi {y}_other, {x} : i32"""
        return text, lambda array: np.roll(array, -1, 1) - array

    def private(self, x, y, depth):
        text = f"""{y}_own = memref.alloca() : memref<2xi32>
          {y}_view = memref.subview {y}_own[1] [1] [1] : memref<2xi32> to memref<i32, strided<[], offset: 1>>
          memref.store {x}, {y}_view[] : memref<i32, strided<[], offset: 1>>
          gpu.barrier
          {y}_old = memref.load {y}_own[%c1] : memref<2xi32>
          {y}_new = arith.addi {y}_old, %x : i32
          memref.store {y}_new, {y}_own[%c1] : memref<2xi32>
          gpu.barrier
          {y} = memref.load {y}_view[] : memref<i32, strided<[], offset: 1>>"""
        return text, lambda array: array + INPUT

    def vector(self, x, y, depth):
        text = f"""{y}_v = vector.broadcast {x} : i32 to vector<3xi32>
          gpu.barrier
          {y} = vector.reduction <add>, {y}_v : vector<3xi32> into i32"""
        return text, lambda array: array * 3

    def loop(self, x, y, depth, bounds="%c0 to %c2 step %c1", counters=(0, 1)):
        inner, end, step = self.sequence(f"{y}_a", depth)
        text = f"""{y}, {y}_other = scf.for {y}_i = {bounds} iter_args({y}_a = {x}, {y}_b = %x) -> (i32, i32) {{
            {inner}
            {y}_n = arith.index_cast {y}_i : index to i32
            {y}_sum = arith.addi {y}_n, {y}_b : i32
            {y}_end = arith.addi {y}_sum, {end} : i32
            scf.yield {y}_end, {y}_a : i32, i32
          }}"""

        def both_trips(a, b=INPUT):
            for counter in counters:
                a, b = step(a) + b + counter, a
            return a

        return text, both_trips

    def strided(self, x, y, depth):
        return self.loop(x, y, depth, "%t to %c16 step %c8", np.arange(16, dtype=np.int32).reshape(2, 8))

    def branch(self, x, y, depth):
        inner, end, step = self.sequence(x, depth)
        text = f"""{y}_is = arith.cmpi ne, %b, %c1 : index
          {y} = scf.if {y}_is -> i32 {{ {inner}\nscf.yield {end} : i32 }} else {{ scf.yield {x} : i32 }}"""
        return text, lambda array: np.where([[True], [False], [True]], step(array), array)

    def repeat(self, x, y, depth):
        inner, end, step = self.sequence(f"{y}_b", depth)
        text = f"""{y}_n, {y} = scf.while ({y}_i = %c0, {y}_a = {x}) : (index, i32) -> (index, i32) {{
            {y}_go = arith.cmpi slt, {y}_i, %b : index
            scf.condition({y}_go) {y}_i, {y}_a : index, i32
          }} do {{
          ^bb0({y}_j: index, {y}_b: i32):
            {inner}
            {y}_k = arith.addi {y}_j, %c1 : index
            scf.yield {y}_k, {end} : index, i32
          }}"""
        return text, lambda array: np.stack([array[0], step(array)[1], step(step(array))[2]])


@pytest.mark.parametrize("seed", range(24))
def test_random_kernels_give_what_threads_in_lockstep_do(seed):
    text, end, step = RandomKernel(seed).sequence("%x", depth=2)
    program = kernel(f"{text}\n%y = arith.addi {end}, %x : i32", THREE_WAYS[seed % 3])
    np.testing.assert_array_equal(run(program), step(INPUT) + INPUT)


def exchange(barrier, buffer=f"%shared[{{}}] : {SHARED}"):
    return f"memref.store %x, {buffer.format('%t')}\n{barrier}\n%y = memref.load {buffer.format('%next')}"


@pytest.mark.parametrize("way", THREE_WAYS)
@pytest.mark.parametrize(
    "barrier", ["", "gpu.barrier memfence [#gpu.address_space<global>]", "gpu.barrier memfence []"]
)
def test_a_missing_barrier_is_a_race_between_threads(way, barrier):
    (finding,) = tfn.check(kernel(exchange("gpu.barrier"), way), kernel(exchange(barrier), way)).findings
    assert finding.kind == "race" and "two threads" in finding.message and "barrier between them" in finding.message


@pytest.mark.parametrize(
    ("reader", "space", "is_race"), [("next", "", False), ("t", "workgroup", False), ("next", "workgroup", True)]
)
def test_a_barrier_orders_only_the_memory_that_it_fences(reader, space, is_race):
    fence = f"memfence [#gpu.address_space<{space}>]" * bool(space)
    program = kernel(f"""memref.store %x, %in[%b, %t] : {ALL}
      {exchange(f"gpu.barrier {fence}").replace("%y", "%z")}
      %y = memref.load %in[%b, %{reader}] : {ALL}""")
    if is_race:
        with pytest.raises(tfn.Error, match="leaves out global memory"):
            run(program)
    else:
        np.testing.assert_array_equal(run(program)[1], INPUT if reader == "t" else np.roll(INPUT, -1, 1))


@pytest.mark.parametrize(
    "control", ["%is = arith.cmpi slt, %t, %c4 : index\nscf.if %is", "scf.for %i = %t to %c4 step %c8"]
)
def test_a_barrier_that_some_threads_miss(control):
    with pytest.raises(tfn.Error, match="every thread of a block must reach the barrier"):
        run(kernel(exchange(f"{control} {{ gpu.barrier }}")))


WARPS = """func.func @main(%in: memref<64xi32>, %out: memref<64xi32>)
    attributes {gpu.known_block_size = array<i32: 16, 4, 1>} {
  %c3 = arith.constant 3 : i32
  %c32 = arith.constant 32 : i32
  %tx = gpu.thread_id x
  %ty = gpu.thread_id y
  %t = affine.linearize_index [%ty, %tx] by (4, 16) : index
  %x = memref.load %in[%t] : memref<64xi32>
  OP
  memref.store %y, %out[%t] : memref<64xi32>
  return
}"""
SHUFFLE = "%z, %is = gpu.shuffle {} %x, %c3, %c32 : i32\n%y = arith.select %is, %z, %x : i32"
LANES = np.arange(32)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (SHUFFLE.format("xor"), lambda warps: warps[:, LANES ^ 3]),
        (SHUFFLE.format("up"), lambda warps: warps[:, np.where(LANES < 3, LANES, LANES - 3)]),
        (SHUFFLE.format("down"), lambda warps: warps[:, np.where(LANES > 28, LANES, LANES + 3)]),
        (SHUFFLE.format("idx"), lambda warps: warps[:, [3] * 32]),
        ("%y = gpu.subgroup_reduce maxsi %x uniform : (i32) -> i32", lambda warps: warps.max(1).repeat(32)),
        (
            "%y = gpu.subgroup_reduce add %x cluster(size = 4, stride = 2) : (i32) -> i32",
            lambda warps: warps.reshape(8, 4, 2).sum(1, keepdims=True).repeat(4, 1),
        ),
    ],
)
def test_the_lanes_of_a_warp_exchange_values(op, expected):
    program, x = tfn.parse(WARPS.replace("OP", op)), np.random.default_rng(0).permutation(64).astype(np.int32)
    assert program.run(x, x).tolist() == expected(x.reshape(2, 32)).ravel().tolist()
    assert tfn.parse(mlir_opt(str(program), "--mlir-print-op-generic")).run(x, x).tolist() == program.run(x, x).tolist()


def test_a_shuffle_is_no_barrier():
    around = "memref.store %x, %out[%t] : memref<64xi32>\n{}\n%o = memref.load %out[%tx] : memref<64xi32>\ngpu.barrier"
    with pytest.raises(tfn.Error, match="two threads"):
        tfn.parse(WARPS.replace("OP", around.format(SHUFFLE.format("xor")))).run(*np.zeros((2, 64), np.int32))


def test_each_block_has_its_own_copy_of_a_workgroup_global():
    text = str(kernel(exchange("gpu.barrier"))).replace("memref.alloc()", "memref.get_global @tile")
    program = tfn.parse(text.replace("func.func", f'memref.global "private" @tile : {SHARED}\nfunc.func'))
    np.testing.assert_array_equal(run(program), np.roll(INPUT, -1, 1))


def test_sizes_come_from_upper_bounds_or_are_asked_for():
    text = """func.func @main(%out: memref<4xindex>) {
      %t = gpu.thread_id y upper_bound 4
      %n = gpu.block_dim y
      %v = arith.muli %t, %n : index
      memref.store %v, %out[%t] : memref<4xindex>
      return
    }"""
    assert tfn.parse(text).run(np.zeros(4, np.int64)).tolist() == [0, 4, 8, 12]
    with pytest.raises(tfn.Error, match=r"(?s)does not say how many threads.*gpu\.known_block_size"):
        tfn.parse(text.replace(" upper_bound 4", "")).run(np.zeros(4, np.int64))


LOOPS = f"""func.func @main(%in: {ALL}, %out: {ALL}) -> i32 {{
  {CONSTANTS}
  %zero = arith.constant 0 : i32
  affine.for %i = 0 to 3 {{
    affine.for %j = max affine_map<(i) -> (i * 2 - 1, 0)>(%i) to min affine_map<(i) -> (i + 7, 8)>(%i) step 2 {{
      %v = affine.if affine_set<(i, j) : (j - i - 1 >= 0, (i + j) mod 3 == 0)>(%i, %j) -> i32 {{
        %a = affine.load %in[2 - %i, %j floordiv 2] : {ALL}
        affine.yield %a : i32
      }} else {{
        %a = affine.load %in[%i, %j] : {ALL}
        affine.yield %a : i32
      }}
      affine.store %v, %out[%i, 7 - %j] : {ALL}
    }}
  }}
  scf.parallel (%j) = (%c1) to (%c8) step (%c3) {{
    %v = scf.execute_region -> i32 {{
      %a = memref.load %in[%c2, %j] : {ALL}
      scf.yield %a : i32
    }}
    memref.store %v, %out[%c0, %j] : {ALL}
  }}
  %sum = scf.parallel (%i, %j) = (%c1, %c0) to (%c3, %c8) step (%c1, %c2) init (%zero) -> i32 {{
    %v = memref.load %in[%i, %j] : {ALL}
    scf.reduce(%v : i32) {{
    ^bb0(%a: i32, %b: i32):
      %c = arith.addi %a, %b : i32
      scf.reduce.return %c : i32
    }}
  }}
  return %sum : i32
}}"""


@pytest.mark.parametrize("flags", [["--lower-affine"], ["--lower-affine", "--convert-scf-to-cf"]])
def test_lowered_loops_mean_what_mlir_lowers_them_to(flags):
    (total, written), lowered = run(tfn.parse(LOOPS)), run(tfn.parse(mlir_opt(LOOPS, *flags)))
    assert total == INPUT[1:, ::2].sum() == lowered[0] and written[0, 1::3].tolist() == INPUT[2, 1::3].tolist()
    np.testing.assert_array_equal(written, lowered[1])
