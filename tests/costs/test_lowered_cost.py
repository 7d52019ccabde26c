"""The cost of vectorized, bufferized and scalar programs, against figures worked out on paper."""

import random

import pytest

import tilefuse_nb as tfn

MATCH = '%mm = match ops{["linalg.matmul"]} in %root\n'
FOLD = "%f = vectorize_children_and_apply_patterns %root\n"
HOIST = FOLD + "%g = hoist_redundant_vector_transfers %f\n"
OUTER = "apply_patterns to %g { transform.apply_patterns.vector.lower_contraction }\n"
BUFFERIZE = "one_shot_bufferize layout{IdentityLayoutMap} %root {bufferize_function_boundaries = true}\n"
TO_LOOPS = BUFFERIZE + "%ops = match interface{LinalgOp} in %root\nconvert_to_loops %ops\n"


def matmul(m, n, k):
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    return tfn.parse(f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}""")


def tiled(tile):
    return MATCH + f"%t, %i, %j, %k = tile_using_for %mm tile_sizes {tile}\n"


def figures(program, **options):
    cost = tfn.cost(program, **options)
    return cost.arithmetic, cost.recomputation, cost.bytes_moved, cost.working_set


def on_paper(shape, tile, is_hoisted=False):
    """A is read for each column of tiles, B for each row, and C goes in and out at each step, or once."""
    (m, n, k), (rows, columns, steps) = shape, (-(-size // side) for size, side in zip(shape, tile))
    elements = m * k * columns + k * n * rows + 2 * m * n * (1 if is_hoisted else steps)
    return 2 * m * n * k, 0, 4 * elements, 4 * (tile[0] * tile[2] + tile[2] * tile[1] + tile[0] * tile[1])


@pytest.mark.parametrize("seed", range(2))
def test_a_ragged_matmul_costs_the_same_in_every_form(seed):
    chance = random.Random(seed)
    tile = [chance.randint(2, 6) for _ in range(3)]
    shape = [side * chance.randint(2, 4) + chance.randrange(side) for side in tile]
    masked = f"vectorize %t vector_sizes {tile}\n"
    for script in ("", masked, masked + FOLD, BUFFERIZE, masked + BUFFERIZE):
        assert figures(matmul(*shape).transform(tiled(tile) + script)) == on_paper(shape, tile), script
    for script in (masked + HOIST, masked + HOIST + OUTER, masked + HOIST + BUFFERIZE):
        assert figures(matmul(*shape).transform(tiled(tile) + script)) == on_paper(shape, tile, True), script


def test_open_sizes_are_counted_as_given():
    program = matmul("?", "?", "?").transform(tiled([4, 8, 2]) + "vectorize %t vector_sizes [4, 8, 2]\n" + BUFFERIZE)
    sizes = {"%a": (14, 9), "%b": (9, 21), "%c": (14, 21)}
    assert figures(program, sizes=sizes) == on_paper((14, 21, 9), (4, 8, 2))


def test_one_vector_for_the_whole_op_is_one_kernel():
    program = matmul(4, 8, 2).transform(FOLD)
    assert figures(program) == on_paper((4, 8, 2), (4, 8, 2)) and len(tfn.cost(program).kernels) == 1


def test_an_accumulator_that_is_hoisted_out_of_every_loop_is_still_held():
    program = matmul(4, 8, 10).transform(MATCH + "tile_using_for %mm tile_sizes [0, 0, 2]\n" + HOIST)
    assert figures(program) == on_paper((4, 8, 10), (4, 8, 2), True)


def test_scalar_loops_have_tiles_of_one_element_inside_the_old_ones():
    cost = tfn.cost(matmul(14, 21, 9).transform(tiled([4, 8, 2]) + TO_LOOPS))
    assert (cost.arithmetic, cost.recomputation, cost.bytes_moved, 12) == on_paper((14, 21, 9), (1, 1, 1))
    assert (cost.outer_bytes_moved, cost.outer_working_set) == on_paper((14, 21, 9), (4, 8, 2))[2:]


@pytest.mark.parametrize("lowering", ["", "vectorize %micro\n", BUFFERIZE])
def test_packed_panels_are_moved_once_and_padding_is_computed(lowering):
    script = """%tile, %jr, %ir, %k = tile_using_for %mm tile_sizes [4, 8, 1] interchange = [1, 0, 2]
    %micro = pad %tile {padding_dimensions = [0, 1, 2], nofold_flags = [1, 1, 1], copy_back_op = "none"}
    """
    for name, number, loops in (("c", 2, 1), ("b", 1, 2), ("a", 0, 3)):
        script += f"%{name} = get_producer_of_operand %micro[{number}]\nhoist_pad %{name} by {loops} loops\n"
    cost = tfn.cost(matmul(14, 21, 9).transform(MATCH + script + lowering))
    packing_a, panels_of_a, b, c = 14 * 9 + 16 * 9, 3 * 16 * 9, 9 * 21, 2 * 14 * 21
    assert (cost.arithmetic, cost.bytes_moved) == (2 * 16 * 24 * 9, 4 * (packing_a + panels_of_a + b + c))


def on_buffers(body):
    return tfn.parse(f"""func.func @f(%x: memref<21xf32>, %y: memref<21xf32>, %n: index, %on: vector<8xi1>) {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      {body}
      return
    }}""")


def test_lanes_past_the_end_are_not_counted():
    program = on_buffers("""affine.for %i = 0 to 21 step 8 {
      %v = vector.transfer_read %x[%i], %zero : memref<21xf32>, vector<8xf32>
      %w = vector.fma %v, %v, %v : vector<8xf32>
      vector.transfer_write %w, %y[%i] : vector<8xf32>, memref<21xf32>
    }""")
    assert figures(program) == (2 * 21, 0, 4 * 2 * 21, 4 * 2 * 8)


@pytest.mark.parametrize(("target", "recomputed"), [("%y", 2 * 21), ("%x", 0)])
def test_a_repeated_loop_recomputes_unless_it_changes_its_input(target, recomputed):
    program = on_buffers(f"""affine.for %t = 0 to 3 {{ affine.for %i = 0 to 21 {{
      %v = affine.load %x[%i] : memref<21xf32>
      %w = arith.mulf %v, %v : f32
      affine.store %w, {target}[%i] : memref<21xf32>
    }} }}""")
    assert figures(program)[:3] == (3 * 21, recomputed, 4 * 3 * 2 * 21)


def test_a_sliding_window_of_vectors_is_no_recomputation():
    program = on_buffers("""affine.for %k = 0 to 3 {
      %v = vector.load %x[%k] : memref<21xf32>, vector<8xf32>
      %sum = vector.load %y[%c0] : memref<21xf32>, vector<8xf32>
      %w = arith.addf %v, %sum : vector<8xf32>
      vector.store %w, %y[%c0] : memref<21xf32>, vector<8xf32>
    }""")
    assert figures(program) == (3 * 8, 0, 4 * 3 * 3 * 8, 4 * 2 * 8)


def test_an_epilogue_after_a_sum_is_no_recomputation_however_its_indices_are_computed():
    program = on_buffers("""affine.for %row = 0 to 3 { affine.for %column = 0 to 7 {
      %narrow = arith.index_cast %column : index to i32
      %j = arith.index_cast %narrow : i32 to index
      %sum = affine.for %k = 0 to 5 iter_args(%s = %zero) -> f32 {
        %v = affine.load %x[%row * 5 + %k] : memref<21xf32>
        %next = math.fma %v, %v, %s : f32
        affine.yield %next : f32
      }
      %at = affine.apply affine_map<(i, j) -> (i * 7 + j)>(%row, %column)
      %bias = memref.load %x[%j] : memref<21xf32>
      %r = arith.addf %sum, %bias : f32
      memref.store %r, %y[%at] : memref<21xf32>
    } }""")
    work = {op.op: (op.arithmetic, op.recomputation) for op in tfn.cost(program).ops if op.arithmetic}
    assert work["arith.addf"] == (21, 0) and work["math.fma"][0] == 2 * 21 * 5
    assert 0 < work["math.fma"][1] <= 2 * 3 * 6 * 5  # six columns repeat the first one's sum


def test_a_consumer_of_ragged_threads_tiles_is_no_recomputation_in_scalar_loops():
    tile = "tensor<25x18xf32>"
    program = tfn.parse(f"""func.func @f(%x: {tile}, %c: {tile}) -> {tile} {{
      %e = tensor.empty() : {tile}
      %p = linalg.exp ins(%x : {tile}) outs(%e : {tile}) -> {tile}
      %r = linalg.tanh ins(%p : {tile}) outs(%c : {tile}) -> {tile}
      return %r : {tile}
    }}""").transform("""%r = match value "%r" in %root
    %t, %blocks = fuse %r tile_sizes [10, 10] {use_forall}
    tile_using_forall %t num_threads [4, 4]
    """)
    assert figures(program.transform(TO_LOOPS))[:2] == (2 * 25 * 18, 0)


def test_a_scratch_buffer_is_held_and_not_moved():
    view = "memref<7xf32, strided<[1], offset: ?>>"
    program = on_buffers(f"""%t = memref.alloc() : memref<7xf32>
    affine.for %i = 0 to 21 step 7 {{
      %in = memref.subview %x[%i] [7] [1] : memref<21xf32> to {view}
      %out = memref.subview %y[%i] [7] [1] : memref<21xf32> to {view}
      linalg.exp ins(%in : {view}) outs(%t : memref<7xf32>)
      linalg.exp ins(%t : memref<7xf32>) outs(%out : {view})
    }}""")
    assert figures(program) == (2 * 21, 0, 4 * 2 * 21, 4 * 3 * 7)


def test_a_buffer_that_a_branch_picks_comes_from_outside():
    program = on_buffers("""affine.for %t = 0 to 3 {
      %is_first = arith.cmpi eq, %t, %c0 : index
      %either = scf.if %is_first -> memref<21xf32> { scf.yield %x : memref<21xf32> }
                else { scf.yield %y : memref<21xf32> }
      linalg.exp ins(%either : memref<21xf32>) outs(%either : memref<21xf32>)
    }""")
    assert figures(program) == (3 * 21, 0, 4 * 3 * 2 * 21, 4 * 21)


def test_a_mask_from_outside_is_noted():
    program = on_buffers("%v = vector.transfer_read %x[%c0], %zero, %on : memref<21xf32>, vector<8xf32>")
    assert "counted as all on" in tfn.cost(program).notes[0]


def test_a_while_loop_is_refused():
    program = on_buffers("""scf.while : () -> () {
      %v = memref.load %x[%c0] : memref<21xf32>
      %more = arith.cmpf ogt, %v, %zero : f32
      scf.condition(%more)
    } do {
      memref.store %zero, %x[%c0] : memref<21xf32>
      scf.yield
    }""")
    with pytest.raises(tfn.Error, match="only a run could say how often"):
        tfn.cost(program)
