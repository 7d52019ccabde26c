"""Programs on memrefs, against NumPy or against the same loops in plain Python."""

import random

import numpy as np
import pytest

import tilefuse_nb as tfn

M, T = "memref<6x8xi32>", "tensor<6x8xi32>"
X = np.arange(48, dtype=np.int32).reshape(6, 8) % 13


def program(body, above=""):
    """%m starts as X, and is the result. %c0 to %c8 are indices, and %one is an i32."""
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(9))
    return tfn.parse(f"""{above}
    func.func @main(%x: {T}) -> {T} {{
      {constants}
      %one = arith.constant 1 : i32
      %m = bufferization.to_buffer %x : {T} to {M}
      {body}
      %r = bufferization.to_tensor %m : {M} to {T}
      return %r : {T}
    }}""")


def run(body, above=""):
    return program(body, above).run(X)


@pytest.mark.parametrize("seed", range(60))
def test_a_nest_of_loads_and_stores_runs_as_it_would_in_order(seed):
    """Most of these carry a dependence in some loop, which the interpreter finds only by trying."""
    source = random.Random(seed)

    def subscripts():
        terms = ["i", "j", "k", "i + 1", "j + k", "5 - i", "2", "k * 2", "i + j"]
        return [f"({source.choice(terms)}) % {size}" for size in X.shape]

    statements = [(subscripts(), subscripts(), subscripts()) for _ in range(source.randint(1, 2))]
    order, lines, expected = source.sample("ijk", 3), [], X.copy()
    for n, accesses in enumerate(statements):
        for name, pair in zip("wab", accesses):
            for axis, text in enumerate(pair):
                map = f"affine_map<(i, j, k) -> ({text.replace('%', 'mod')})>"
                lines.append(f"%{name}{n}_{axis} = affine.apply {map}(%i, %j, %k)")
        lines += [f"%{name}{n} = memref.load %m[%{name}{n}_0, %{name}{n}_1] : {M}" for name in "ab"]
        lines += [f"%s{n} = arith.subi %a{n}, %b{n} : i32", f"%t{n} = arith.addi %s{n}, %one : i32"]
        lines.append(f"memref.store %t{n}, %m[%w{n}_0, %w{n}_1] : {M}")
    trips = {name: source.randint(1, 5) for name in order}
    for point in np.ndindex(*trips.values()):
        for accesses in statements:
            to, a, b = (tuple(eval(text, dict(zip(order, point))) for text in pair) for pair in accesses)
            expected[to] = expected[a] - expected[b] + 1
    loops = "".join(f"scf.for %{name} = %c0 to %c{count} step %c1 {{\n" for name, count in trips.items())
    assert np.array_equal(run(loops + "\n".join(lines) + "}}}"), expected)


ROW = "memref<8xi32, strided<[1], offset: ?>>"
ROWS = "memref<?x8xi32, strided<[8, 1], offset: ?>>"


def test_ragged_tiles_with_a_buffer_each():
    got = run(f"""scf.forall (%i) = (0) to (6) step (4) {{
      %n = affine.min affine_map<(i) -> (4, 6 - i)>(%i)
      %tile = memref.subview %m[%i, 0] [%n, 8] [1, 1] : {M} to {ROWS}
      %own = memref.alloc(%n) : memref<?x8xi32>
      linalg.mul ins(%tile, %tile : {ROWS}, {ROWS}) outs(%own : memref<?x8xi32>)
      linalg.add ins(%own, %tile : memref<?x8xi32>, {ROWS}) outs(%tile : {ROWS})
      memref.dealloc %own : memref<?x8xi32>
    }}""")
    assert np.array_equal(got, X * X + X)


def test_views_show_the_same_elements():
    got = run(
        f"""
      %turned = memref.transpose %m (i, j) -> (j, i) : {M} to memref<8x6xi32, strided<[1, 8]>>
      memref.store %one, %turned[%c7, %c0] : memref<8x6xi32, strided<[1, 8]>>
      %flat = memref.collapse_shape %m [[0, 1]] : {M} into memref<48xi32>
      %cube = memref.expand_shape %flat [[0, 1, 2]] output_shape [2, 3, 8] : memref<48xi32> into memref<2x3x8xi32>
      memref.store %one, %cube[%c1, %c1, %c2] : memref<2x3x8xi32>
      %diagonal = memref.reinterpret_cast %m to offset: [1], sizes: [2], strides: [9]
        : {M} to memref<2xi32, strided<[9], offset: 1>>
      %table = memref.get_global @table : memref<2xi32>
      memref.copy %table, %diagonal : memref<2xi32> to memref<2xi32, strided<[9], offset: 1>>
      %bytes = memref.alloca() : memref<12xi8>
      %words = memref.view %bytes[%c4][] : memref<12xi8> to memref<2xi32>
      memref.copy %table, %words : memref<2xi32> to memref<2xi32>
      %byte = memref.load %bytes[%c8] : memref<12xi8>
      %wide = arith.extsi %byte : i8 to i32
      memref.store %wide, %m[%c5, %c5] : {M}""",
        "memref.global constant @table : memref<2xi32> = dense<[70, 80]>",
    )
    expected = X.copy()
    expected[[0, 4, 0, 1, 5], [7, 2, 1, 2, 5]] = 1, 1, 70, 80, 80
    assert np.array_equal(got, expected)


def test_a_while_loop_whose_trips_depend_on_the_data():
    got = run(f"""scf.forall (%i, %j) in (6, 8) {{
      %x0 = memref.load %m[%i, %j] : {M}
      %power = scf.while (%p = %one) : (i32) -> i32 {{
        %more = arith.cmpi slt, %p, %x0 : i32
        scf.condition(%more) %p : i32
      }} do {{
      ^bb0(%p: i32):
        %twice = arith.addi %p, %p : i32
        scf.yield %twice : i32
      }}
      memref.store %power, %m[%i, %j] : {M}
    }}""")
    assert np.array_equal(got, 2 ** np.ceil(np.log2(np.maximum(X, 1))))


SQUARE = "memref<6x6xi32, strided<[8, 1]>>"
FAULTS = {
    r"both write %m\[0, 3\]": f"scf.forall (%i) in (2) {{ memref.store %one, %m[%c0, %c3] : {M} }}",
    r"one reads and the other writes %m\[1, 0\]": f"""scf.forall (%i) in (2) {{
      %v = memref.load %m[%c1, %c0] : {M}
      memref.store %v, %m[%i, %c0] : {M} }}""",
    r"reaches %m\[6, 0\]": f"scf.for %i = %c0 to %c7 step %c1 {{ memref.store %one, %m[%i, %c0] : {M} }}",
    "memref.dealloc at line .* has freed": f"memref.dealloc %m : {M}",
    "overwrites %m.* while another": f"""%s = memref.subview %m[0, 0] [6, 6] [1, 1] : {M} to {SQUARE}
      linalg.transpose ins(%s : {SQUARE}) outs(%s : {SQUARE}) permutation = [1, 0]""",
    "not the layout": f"""%row = memref.subview %m[%c1, 0] [1, 8] [1, 1] : {M} to {ROW}
      %plain = memref.cast %row : {ROW} to memref<8xi32>""",
    "reaches outside": f"""%past = memref.reinterpret_cast %m to offset: [0], sizes: [49], strides: [1]
      : {M} to memref<49xi32>""",
}


@pytest.mark.parametrize(("message", "body"), FAULTS.items(), ids=range(len(FAULTS)))
def test_what_has_no_meaning_is_a_fault(message, body):
    with pytest.raises(tfn.Error, match=message):
        run(body)


def test_memory_that_was_never_written_is_undefined():
    stale = program(f"%new = memref.alloc() : {M}\nlinalg.add ins(%m, %new : {M}, {M}) outs(%m : {M})")
    assert not stale.run(X).any()  # as an undefined integer comes back
