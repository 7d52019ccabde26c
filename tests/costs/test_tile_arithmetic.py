"""Tiles that arith ops size and place are counted and drawn as they run. Plain Python gives the expected numbers."""

import numpy as np
import pytest

import tilefuse_nb as tfn
from tilefuse_nb import ir
from tilefuse_nb.analysis.loop_levels import compute_ops
from tilefuse_nb.costs.trace import Traces

LENGTH, STEPS = 600, 12


def program(body, loop="%i = %c0 to %c12 step %c1"):
    """Each step adds %size ones to the result, from %offset on."""
    constants = [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 5, 7, 12, 40, 61)]
    whole, lines = f"tensor<{LENGTH}xf32>", "\n".join([*constants, "%minus = arith.constant -1 : index"])
    return f"""
    func.func @f(%x: {whole}, %y: {whole}) -> {whole} {{
      {lines}
      %b3 = arith.constant 3 : i8
      %b50 = arith.constant 50 : i8
      %b200 = arith.constant 200 : i8
      %true = arith.constant true
      %r = scf.for {loop} iter_args(%all = %y) -> ({whole}) {": i8" * ("%b" in loop)} {{
        {body.replace(";", chr(10))}
        %a = tensor.extract_slice %x[%offset] [%size] [1] : {whole} to tensor<?xf32>
        %b = tensor.extract_slice %all[%offset] [%size] [1] : {whole} to tensor<?xf32>
        %t = linalg.add ins(%a, %b : tensor<?xf32>, tensor<?xf32>) outs(%b : tensor<?xf32>) -> tensor<?xf32>
        %w = tensor.insert_slice %t into %all[%offset] [%size] [1] : tensor<?xf32> into {whole}
        scf.yield %w : {whole}
      }}
      return %r : {whole}
    }}"""


def expect_tiles(text, tiles):
    ones = np.zeros(LENGTH)
    for offset, size in tiles:
        ones[offset : offset + size] += 1
    parsed = tfn.parse(text)
    assert parsed.run(np.ones(LENGTH), np.zeros(LENGTH)).tolist() == ones.tolist()
    figures = tfn.cost(parsed)
    assert (figures.arithmetic, figures.ops[0].distinct) == (ones.sum(), np.count_nonzero(ones))
    (op,) = compute_ops(ir.read_module(ir.source(text, "<test>")))
    drawn = Traces({})[op].tiles([np.arange(len(tiles))]).slices[0]
    assert drawn.tolist() == [[[offset, offset + size]] for offset, size in tiles]


def byte(number):
    return (number + 128) % 256 - 128


BELOW = "%d = arith.subi %i, %c5 : index;"  # negative in the first steps
BYTE = "%m = arith.muli %i, %c40 : index; %n = arith.index_cast %m : index to i8;"  # wraps in the later ones
NUMBERS = {  # how %v comes from %i
    "minui with no limit": ("%v = arith.minui %minus, %i : index", lambda i: i),
    "minui": (BELOW + "%v = arith.minui %d, %c3 : index", lambda i: min((i - 5) % 2**64, 3)),
    "maxui": (
        BYTE + "%u = arith.maxui %n, %b50 : i8; %v = arith.index_castui %u : i8 to index",
        lambda i: max(40 * i % 256, 50),
    ),
    "remui": (BELOW + "%v = arith.remui %d, %c7 : index", lambda i: (i - 5) % 2**64 % 7),
    "shrui": (BELOW + "%v = arith.shrui %d, %c61 : index", lambda i: (i - 5) % 2**64 >> 61),
    "divui": (
        BYTE + "%u = arith.divui %n, %b3 : i8; %v = arith.index_cast %u : i8 to index",
        lambda i: 40 * i % 256 // 3,
    ),
    "ceildivui": (
        BYTE + "%u = arith.ceildivui %n, %b50 : i8; %v = arith.index_cast %u : i8 to index",
        lambda i: -(40 * i % 256 // -50),
    ),
    "divsi": (
        BELOW + "%q = arith.divsi %d, %c2 : index; %v = arith.addi %q, %c3 : index",
        lambda i: int((i - 5) / 2) + 3,
    ),
    "an unsigned comparison": (
        BELOW + "%c = arith.cmpi ult, %d, %c3 : index; %v = arith.select %c, %c7, %c2 : index",
        lambda i: 7 if 5 <= i < 8 else 2,
    ),
    "a signed byte": (
        BYTE + "%s = arith.index_cast %n : i8 to index; %v = math.absi %s : index",
        lambda i: abs(byte(40 * i)),
    ),
    "a sum that wraps": (
        BYTE
        + "%u = arith.addi %n, %b200 : i8; %e = arith.extui %u : i8 to i32; %v = arith.index_cast %e : i32 to index",
        lambda i: (40 * i + 200) % 256,
    ),
    "a shift that drops bits": (
        BYTE + "%u = arith.shli %n, %b3 : i8; %v = arith.index_castui %u : i8 to index",
        lambda i: (40 * i << 3) % 256,
    ),
    "trunci": (
        BYTE + "%u = arith.trunci %n : i8 to i5; %v = arith.index_castui %u : i5 to index",
        lambda i: 40 * i % 32,
    ),
    "true is -1": (
        "%c = arith.cmpi sle, %i, %c5 : index; %o = arith.xori %c, %true : i1;"
        "%s = arith.index_cast %o : i1 to index; %v = arith.addi %s, %c3 : index",
        lambda i: 3 - (i > 5),
    ),
    "ctpop": (
        BYTE + "%u = math.ctpop %n : i8; %v = arith.index_cast %u : i8 to index",
        lambda i: (40 * i % 256).bit_count(),
    ),
    "a second result": (
        BYTE + "%lo, %hi = arith.mului_extended %n, %b50 : i8; %v = arith.index_cast %hi : i8 to index",
        lambda i: 40 * i % 256 * 50 >> 8,
    ),
}


@pytest.mark.parametrize(("body", "number"), NUMBERS.values(), ids=NUMBERS)
def test_a_size_and_an_offset(body, number):
    sized = body.replace("%v", "%size") + "; %offset = arith.muli %i, %c7 : index"
    expect_tiles(program(sized), [(7 * i, number(i)) for i in range(STEPS)])
    placed = body.replace("%v", "%offset") + "; %size = arith.addi %i, %c1 : index"
    expect_tiles(program(placed), [(number(i), i + 1) for i in range(STEPS)])


@pytest.mark.parametrize(
    ("loop", "steps"),
    [("unsigned %i = %b3 to %b200 step %b50", range(3, 200, 50)), ("%i = %b200 to %b50 step %b3", range(-56, 50, 3))],
)
def test_a_loop_over_bytes(loop, steps):
    body = "%offset = arith.index_castui %i : i8 to index; %size = arith.addi %c1, %c1 : index"
    expect_tiles(program(body, loop), [(i % 256, 2) for i in steps])
