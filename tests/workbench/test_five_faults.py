"""Five faults that MLIR and IREE once had, each written with the extension API, beside its cure."""

import numpy as np
import pytest

import tilefuse_nb as tfn

ext = tfn.extending


def numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(np.float32)


def fuse_slice(edit, slice):
    """Compute just this slice of an op's result, where the slice is taken."""
    source = slice.operands[0]
    number = source.op.results.index(source)
    edit.before(slice)
    tile, results = edit.tile(source.op, source.op.box_making(number, slice.box))
    edit.replace(slice, [results[number]])
    return tile


# 1. A tile of an unaligned unpack ends in a slice of an unpack, which asks to be fused again.

UNPACK = """
func.func @f(%packed: tensor<4x7xf32>) -> tensor<24xf32> {
  %empty = tensor.empty() : tensor<24xf32>
  %flat = linalg.unpack %packed inner_dims_pos = [0] inner_tiles = [7] into %empty : tensor<4x7xf32> -> tensor<24xf32>
  %r = linalg.negf ins(%flat : tensor<24xf32>) outs(%empty : tensor<24xf32>) -> tensor<24xf32>
  return %r : tensor<24xf32>
}"""


def test_fusing_every_slice_of_an_unpack_never_ends():
    @ext.rewrite("tensor.extract_slice", limit=4)
    def fuse_always(edit, slice):
        producer = slice.operands[0].op
        if producer and producer.is_tileable:
            fuse_slice(edit, slice)

    @ext.rewrite("tensor.extract_slice", limit=4)
    def fuse_from_outside(edit, slice):
        producer = slice.operands[0].op
        if producer and producer.is_tileable and producer.parent != slice.parent:
            fuse_slice(edit, slice)

    program = tfn.parse(UNPACK)
    tiled = program.transform('%neg = match ops{["linalg.negf"]} in %root\ntile_using_forall %neg tile_sizes [8]')
    with pytest.raises(tfn.Error, match=r"1:1: error: `fuse_always` has applied 4 times"):
        tiled.transform("apply_patterns to %root { fuse_always }")

    rounds = tiled.transform("apply_patterns to %root { fuse_always }", force=True).steps[0].rewrites
    assert len(rounds) == 4
    assert len({str(round.program) for round in rounds}) == 4
    assert all(tfn.check(program, round.program) for round in rounds)  # each is right; there is just no last one

    cured = tiled.transform("apply_patterns to %root { fuse_from_outside }")
    assert len(cured.steps[0].rewrites) == 1
    assert str(cured).index("scf.forall") < str(cured).index("linalg.unpack")
    assert np.array_equal(cured.run(numbers(4, 7)), -numbers(4, 7).ravel()[:24])


# 2. An inner loop's insert says where a tile lies in its block, not in the whole tensor.

NEST = """
func.func @f(%x: tensor<12x4xf32>, %y: tensor<12x4xf32>) -> tensor<12x4xf32> {
  %e = tensor.empty() : tensor<12x4xf32>
  %neg = linalg.negf ins(%x : tensor<12x4xf32>) outs(%e : tensor<12x4xf32>) -> tensor<12x4xf32>
  %sum = linalg.add ins(%neg, %y : tensor<12x4xf32>, tensor<12x4xf32>) outs(%e : tensor<12x4xf32>) -> tensor<12x4xf32>
  return %sum : tensor<12x4xf32>
}"""
TWO_LEVELS = """
%neg = match ops{["linalg.negf"]} in %root
%add = match ops{["linalg.add"]} in %root
%block, %blocks = tile_using_forall %neg tile_sizes [6]
%tile, %rows = tile_using_for %block tile_sizes [2]
"""


def test_a_consumer_that_skips_a_level_reads_the_first_block_in_every_block():
    @ext.transform(consumes=["consumer"])
    def fuse_at_inner_level(edit, consumer, outer, inner):
        (block_insert,) = outer.find("tensor.parallel_insert_slice")
        (insert,) = inner.find("tensor.insert_slice")
        shared = edit.carry(outer, edit.destinations(consumer)[0])
        edit.before(inner)
        carried = edit.carry(inner, edit.extract(shared, block_insert.box))
        edit.inside(inner)
        box = consumer.box_reading(0, insert.box)  # the fault: this box is relative to the block
        outputs = [edit.extract(carried, insert.box)]
        tile, (result,) = edit.tile(consumer, box, inputs={0: insert.operands[0]}, outputs=outputs)
        edit.write(result, carried, insert.box)
        edit.write(inner.results[-1], shared, block_insert.box)
        edit.replace(consumer, outer.results[-1:])
        return tile

    @ext.transform(consumes=["consumer"])
    def fuse_one_level(edit, consumer, loop):
        insert = loop.find("tensor.insert_slice", "tensor.parallel_insert_slice")[-1]
        box = consumer.box_reading(0, insert.box)
        place = consumer.result_box(0, box)
        carried = edit.carry(loop, edit.destinations(consumer)[0])
        edit.inside(loop)
        outputs = [edit.extract(carried, place)]
        tile, (result,) = edit.tile(consumer, box, inputs={0: insert.operands[0]}, outputs=outputs)
        edit.write(result, carried, place)
        edit.replace(consumer, loop.results[-1:])
        return tile

    program, x, y = tfn.parse(NEST), numbers(12, 4), numbers(4, 12).T
    broken = program.transform(TWO_LEVELS + "fuse_at_inner_level %add, %blocks, %rows")
    assert np.array_equal(broken.run(x, y), np.tile(y[:6], (2, 1)) - x)
    assert tfn.check(program, broken).step.text.startswith("fuse_at_inner_level")

    cured = program.transform(TWO_LEVELS + "%once = fuse_one_level %add, %blocks\nfuse_one_level %once, %rows")
    assert np.array_equal(cured.run(x, y), y - x)
    assert "tensor<2x4xf32>, tensor<2x4xf32>) outs" in str(cured)  # the add works on the innermost tile
    assert tfn.check(program, cured)


# 3. Where a tile lands follows from the op's maps, not from the slice op that its destination came from.

INTO_A_SLICE = """
func.func @f(%x: tensor<6xf32>, %buffer: tensor<20xf32>) -> tensor<6xf32> {
  %window = tensor.extract_slice %buffer[3] [6] [1] : tensor<20xf32> to tensor<6xf32>
  %r = linalg.negf ins(%x : tensor<6xf32>) outs(%window : tensor<6xf32>) -> tensor<6xf32>
  return %r : tensor<6xf32>
}"""


def test_offsets_from_the_slice_op_leave_the_result():
    @ext.transform(consumes=["op"])
    def tile_1d(edit, op, *, size: int, ask_the_slice=False):
        (extent,), (destination,) = op.domain, edit.destinations(op)
        loop = edit.forall((extent + size - 1) // size)
        offset = loop.variables[0] * size
        box = [(offset, ext.minimum(size, extent - offset))]
        shared = edit.carry(loop, destination)
        tile, (result,) = edit.tile(op, box)
        place = op.result_box(0, box)
        if ask_the_slice and destination.op and destination.op.name == "tensor.extract_slice":
            place = [(destination.op.box[0].offset + offset, box[0][1])]  # the fault: that is its place in %buffer
        edit.write(result, shared, place)
        edit.replace(op, loop.results)
        return tile, loop

    program, match = tfn.parse(INTO_A_SLICE), '%neg = match ops{["linalg.negf"]} in %root\n'
    verdict = tfn.check(program, program.transform(match + "tile_1d %neg {size = 4, ask_the_slice}"))
    assert (verdict.findings[0].kind, verdict.step.line) == ("bounds", 2)

    cured = program.transform(match + "tile_1d %neg {size = 4}")
    assert np.array_equal(cured.run(numbers(6), numbers(20)), -numbers(6))
    assert tfn.check(program, cured)


# 4. A handle may list an op twice, and the second time it is gone.

DIAMOND = """
func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  %e = tensor.empty() : tensor<8xf32>
  %neg = linalg.negf ins(%x : tensor<8xf32>) outs(%e : tensor<8xf32>) -> tensor<8xf32>
  %r = linalg.mul ins(%neg, %neg : tensor<8xf32>, tensor<8xf32>) outs(%e : tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}"""
BOTH_OPERANDS = """%mul = match ops{["linalg.mul"]} in %root
%left = get_producer_of_operand %mul[0]
%right = get_producer_of_operand %mul[1]
%producers = merge_handles %left, %right
%tile, %loop = tile_using_forall %mul tile_sizes [2]
"""


def test_a_producer_listed_twice_is_used_after_it_is_erased():
    @ext.transform(consumes=["producers"])
    def fuse_each(edit, producers: list, loop, *, once=False):
        tiles = []
        for producer in dict.fromkeys(producers) if once else producers:
            tiles += [fuse_slice(edit, slice) for slice in producer.results[0].users if loop.encloses(slice)]
            edit.erase(producer)
        return tiles

    program = tfn.parse(DIAMOND)
    with pytest.raises(tfn.Error, match=r"6:1: error: linalg.negf %neg is no longer in the program") as caught:
        program.transform(BOTH_OPERANDS + "fuse_each %producers, %loop")
    assert "In `fuse_each`" in caught.value.hint
    assert "producer.results[0]" in caught.value.hint

    cured = program.transform(BOTH_OPERANDS + "fuse_each %producers, %loop {once}")
    assert str(cured).index("scf.forall") < str(cured).index("linalg.negf")
    assert np.array_equal(cured.run(numbers(8)), numbers(8) ** 2)


# 5. Each result's tile must go into that result's own tensor.

TWO_RESULTS = """
func.func @f(%x: tensor<6x4xf32>, %low: tensor<6xf32>, %high: tensor<6xf32>) -> (tensor<6xf32>, tensor<6xf32>) {
  %min, %max = my.range ins(%x : tensor<6x4xf32>) outs(%low, %high : tensor<6xf32>, tensor<6xf32>)
      -> (tensor<6xf32>, tensor<6xf32>)
  return %min, %max : tensor<6xf32>, tensor<6xf32>
}"""


def test_results_inserted_in_the_wrong_order_trade_places():
    @ext.structured_op("my.range", "[i, j] -> [i], [i]")
    def value_range(x, low, high):
        return np.minimum(low, x), np.maximum(high, x)

    @ext.transform(consumes=["op"])
    def tile_rows(edit, op, *, size: int, backwards=False):
        rows, *others = op.domain
        loop = edit.forall(rows // size)
        box = [(loop.variables[0] * size, size), *((0, extent) for extent in others)]
        places = [op.result_box(n, box) for n in range(len(op.results))]
        shared = [edit.carry(loop, tensor) for tensor in edit.destinations(op)]
        tile, results = edit.tile(op, box, outputs=[edit.extract(*pair) for pair in zip(shared, places)])
        for result, tensor, place in zip(reversed(results) if backwards else results, shared, places):
            edit.write(result, tensor, place)
        edit.replace(op, loop.results)
        return tile, loop

    program, match = tfn.parse(TWO_RESULTS), '%op = match ops{["my.range"]} in %root\n'
    x = numbers(6, 4)
    arguments, right = (x, x[:, 0], x[:, 0]), [x.min(axis=1), x.max(axis=1)]
    broken = program.transform(match + "tile_rows %op {size = 2, backwards}")
    assert np.array_equal(broken.run(*arguments), right[::-1])
    assert tfn.check(program, broken).status == "differs"

    cured = program.transform(match + "tile_rows %op {size = 2}")
    assert np.array_equal(cured.run(*arguments), right)
    assert tfn.check(program, cured)
