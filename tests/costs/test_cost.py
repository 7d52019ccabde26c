"""The cost figures, against values worked out on paper or by plain loops."""

import dataclasses
import itertools
import json

import pytest
from picture_programs import THREADS, fused_stencil, gpu_layer, layer, matmul, one_op, scheduled, staged_matmul, stencil

import tilefuse_nb as tfn
from tilefuse_nb.exploring import cost


@pytest.mark.parametrize(("tile", "computed"), [(None, 25), ([1, 0], 40), ([1, 1], 64), ([3, 3], 36)])
def test_a_fused_stencil_recomputes_its_halo(tile, computed):
    figures = cost(fused_stencil(tile) if tile else tfn.parse(stencil()))
    producer, consumer = figures.ops
    assert (producer.computed, producer.distinct, consumer.computed) == (computed, 25, 64)
    assert (figures.arithmetic, figures.recomputation) == (computed + 2 * 64, computed - 25)


def test_untiled_ops_each_move_their_operands_once():
    figures = cost(tfn.parse(layer(8, 16, 4)))
    a, b, c = 4 * 8 * 4, 4 * 4 * 16, 4 * 8 * 16
    assert [level.bytes_moved for level in figures.levels] == [c, a + b + 2 * c, 2 * c]
    assert figures.working_set == 2 * c
    assert figures.intensity == (2 * 8 * 16 * 4 + 8 * 16) / (a + b + 5 * c)


def test_each_level_of_a_huge_layer():
    n = 4096
    figures = cost(gpu_layer(n, n, n, block=64, step=8, threads=16))
    blocks, _, steps, threads, _ = figures.levels
    assert (figures.arithmetic, figures.recomputation) == (2 * n**3 + n**2, 0)
    assert (figures.threads, figures.idle_threads) == (2**20, 0)
    # A block reads a band of each input and writes its tile. The product never leaves it.
    assert (blocks.bytes_moved, blocks.working_set) == (64**2 * 4 * (2 * 64 * n + 64**2), 4 * (2 * 64 * n + 2 * 64**2))
    assert (steps.iterations, steps.working_set) == (64**2 * 512, 4 * (2 * 64 * 8 + 64**2))
    assert steps.bytes_moved == steps.iterations * 4 * (2 * 64 * 8 + 2 * 64**2)
    assert (threads.depth, threads.bytes_moved) == (2, 2**20 * 512 * 4 * (2 * 4 * 8 + 2 * 4 * 4))
    assert json.loads(json.dumps(dataclasses.asdict(figures)))["outer_bytes_moved"] == blocks.bytes_moved
    # In all: each thread fetches its operands at each step, while the block keeps the product and writes the result.
    assert figures.bytes_moved == 2**20 * 512 * 4 * (2 * 4 * 8) + 4 * n**2
    assert figures.working_set == 4 * (64**2 + 2 * 4 * 8)


def pieces(size, *tiles):
    """The lengths that tiling a loop again and again leaves."""
    if not tiles:
        return [size]
    tile = tiles[0] or size
    return [piece for start in range(0, size, tile) for piece in pieces(min(tile, size - start), *tiles[1:])]


@pytest.mark.parametrize("outer", [(16, 16, 0), (32, 20, 0)])
@pytest.mark.parametrize("inner", [(0, 0, 16), (4, 4, 0), (8, 4, 8), (5, 0, 7)])
@pytest.mark.parametrize("tiling", ["tile_using_for", "tile_using_forall"])
def test_the_totals_are_those_of_the_innermost_tiles(tiling, outer, inner):
    script = f"{tiling} %op tile_sizes {list(outer)}\n"
    script += f'%tile = match ops{{["linalg.matmul"]}} in %root\ntile_using_for %tile tile_sizes {list(inner)}'
    figures = cost(scheduled(matmul(64, 64, 64), script))
    for levels, moved, held in (
        ((outer, inner), figures.bytes_moved, figures.working_set),
        ((outer,), figures.outer_bytes_moved, figures.outer_working_set),
    ):
        tiles = list(itertools.product(*(pieces(64, *sizes) for sizes in zip(*levels))))
        assert moved == sum(4 * (m * k + k * n + 2 * m * n) for m, n, k in tiles)
        assert held == max(4 * (m * k + k * n + m * n) for m, n, k in tiles)


@pytest.mark.parametrize("tidy", ["", "apply_patterns to %root { transform.apply_patterns.canonicalization }"])
@pytest.mark.parametrize(
    ("text", "moved", "held"),
    [
        (matmul(16, 12, 4), sum(2 * (8 * 4 + 4 * n + 2 * 8 * n) for n in (5, 5, 2)), 8 * 4 + 4 * 5 + 8 * 5),
        (one_op("exp", "16x12x", "16x12x"), 2 * 16 * 12, 2 * 8 * 5),
    ],
)
def test_an_inner_loop_costs_the_same_peeled(text, moved, held, tidy):
    script = "%row, %rows = tile_using_for %op tile_sizes [8]\n%tile, %loop = tile_using_for %row tile_sizes [0, 5]"
    whole, peeled = (cost(scheduled(text, f"{script}\n{rest}\n{tidy}")) for rest in ("", "peel %loop"))
    assert (peeled.bytes_moved, peeled.working_set) == (whole.bytes_moved, whole.working_set) == (4 * moved, 4 * held)
    assert peeled.outer_bytes_moved == whole.outer_bytes_moved


def test_fusing_at_two_levels_costs_what_fusing_at_the_inner_one_does():
    scripts = "fuse %op tile_sizes [4, 2]", "%tile, %i, %j = fuse %op tile_sizes [8, 4]\nfuse %tile tile_sizes [4, 2]"
    once, twice = (cost(scheduled(layer(16, 12, 6), script)) for script in scripts)
    assert twice.bytes_moved == once.bytes_moved == 4 * (4 * 6) * (4 * 6 + 6 * 2 + 4 * 2)
    assert twice.working_set == once.working_set == 4 * (4 * 6 + 6 * 2 + 2 * 4 * 2)


def test_a_temporary_of_an_outer_level_is_held_and_not_moved():
    script = "%band, %bands = fuse %op tile_sizes [8] {use_forall}\ntile_using_for %band tile_sizes [0, 4]"
    figures = cost(scheduled(layer(16, 12, 2), script))
    assert figures.bytes_moved == 4 * (16 * 2 + 2 * (2 * 12) + 16 * 12)
    assert figures.working_set == 4 * (8 * 12 + 8 * 2 + 2 * 12)  # a band of the product, while it is being made


@pytest.mark.parametrize(("m", "n", "k", "block", "step", "side"), [(10, 9, 7, 4, 3, 3), (33, 5, 2, 16, 2, 5)])
def test_ragged_tiles_agree_with_plain_loops(m, n, k, block, step, side):
    def shares(size):
        for start in range(0, size, block):
            each = -(-(rows := min(block, size - start)) // side)
            yield from (len(range(rows)[thread * each :][:each]) for thread in range(side))

    tiles = list(itertools.product(shares(m), shares(n)))
    depths = [min(step, k - start) for start in range(0, k, step)]
    moved = sum(4 * (r * d + d * c + 2 * r * c) for r, c in tiles for d in depths if r * c)
    figures = cost(gpu_layer(m, n, k, block, step, side))
    assert (figures.arithmetic, figures.recomputation) == (2 * m * n * k + m * n, 0)
    assert (figures.threads, figures.idle_threads) == (len(tiles), sum(r * c == 0 for r, c in tiles))
    assert figures.levels[3].bytes_moved == moved


def test_threads_that_a_narrower_loop_leaves_out_are_idle():
    script = f"""%p = match value "%p" in %root
    %tile, %loop = tile_using_forall %op tile_sizes [4, 0] (mapping = [#gpu.block<x>])
    %p_tile = fuse_into_containing_op %p into %loop
    tile_using_forall %p_tile num_threads [5, 9] {THREADS}
    tile_using_forall %tile num_threads [4, 8] {THREADS}"""
    figures = cost(scheduled(stencil(8), script))
    assert [(op.threads, op.idle_threads) for op in figures.ops] == [(90, 0), (90, 90 - 64)]


def test_a_producer_that_also_stays_whole_is_computed_twice():
    text = stencil().replace("-> tensor<4x4xf32> {", "-> (tensor<4x4xf32>, tensor<5x5xf32>) {")
    text = text.replace(
        "%r = ",
        "%early = linalg.abs ins(%p : tensor<5x5xf32>) outs(%empty : tensor<5x5xf32>) -> tensor<5x5xf32>\n%r = ",
    )
    text = text.replace("return %r : tensor<4x4xf32>", "return %r, %early : tensor<4x4xf32>, tensor<5x5xf32>")
    script = """%p = match value "%p" in %root
    %tile, %loop = tile_using_forall %op tile_sizes [1, 0]
    fuse_into_containing_op %p into %loop"""
    assert cost(scheduled(text, script)).recomputation == 40


@pytest.mark.parametrize("rewrite", ["unroll %loop {factor = 4}", "unroll %loop {factor = 2}", "peel %loop"])
def test_copies_that_share_out_the_work_recompute_nothing(rewrite):
    script = f"%tile, %loop = fuse %op tile_sizes [3, 0]\n{rewrite}"
    figures = cost(scheduled(layer(10 if "peel" in rewrite else 12, 4, 4), script))
    assert figures.recomputation == 0


def test_a_billion_even_tiles_are_not_visited():
    flat = f"{2**30}x"
    script = "%t, %b = tile_using_forall %op tile_sizes [256]\ntile_using_forall %t tile_sizes [1]"
    figures = cost(scheduled(one_op("exp", flat, flat), script))
    assert (figures.arithmetic, figures.bytes_moved, figures.working_set) == (2**30, 8 * 2**30, 8)


def test_sizes_come_as_a_number_or_as_shapes():
    program = scheduled(matmul("?", "?", "?"), "tile_using_for %op tile_sizes [4, 4]")
    assert cost(program, sizes=10).arithmetic == 2000
    assert cost(program, sizes={"%a": (5, 6), "b": (6, 7)}).arithmetic == 2 * 5 * 6 * 7
    assert set(cost(program).sizes.values()) == {100}


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"%z": 1}, "no argument"),
        ({"%a": (1, 2, 3)}, "cannot have the shape"),
        (-1, "whole number"),
        ("8", "whole number"),
        ({"%a": (5, 6), "%b": (7, 7)}, "do not fit"),
    ],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(tfn.Error, match=message):
        cost(tfn.parse(matmul("?", "?", "?")), sizes=sizes)


def test_a_called_function_counts_once_for_each_call():
    text = one_op("exp", "4x", "4x", function="g").replace("func @g", "func private @g")
    text += """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = call @g(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
      %z = call @g(%y, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
      return %z : tensor<4xf32>
    }"""
    assert cost(tfn.parse(text)).arithmetic == 8


@pytest.mark.parametrize("size", [32, 48])
def test_operands_that_pass_through_shared_memory_are_not_recomputed(size):
    figures, blocks = cost(staged_matmul(size)), (size // 16) ** 2
    assert (figures.arithmetic, figures.recomputation) == (2 * size**3, 0)
    assert figures.bytes_moved == 4 * blocks * (2 * 16 * size + 2 * 16 * 16)


@pytest.mark.parametrize(("source", "recomputed"), [("%state", 0), ("%x", 4 * 8)])
def test_steps_in_time_recompute_only_what_does_not_change(source, recomputed):
    text = f"""func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c5 = arith.constant 5 : index
      %empty = tensor.empty() : tensor<8xf32>
      %r = scf.for %t = %c0 to %c5 step %c1 iter_args(%state = %x) -> tensor<8xf32> {{
        %e = linalg.exp ins({source} : tensor<8xf32>) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
        %next = linalg.add ins(%e, %state : tensor<8xf32>, tensor<8xf32>) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
        scf.yield %next : tensor<8xf32>
      }}
      return %r : tensor<8xf32>
    }}"""
    assert cost(tfn.parse(text)).recomputation == recomputed


@pytest.mark.parametrize("tiling", ["%tile, %i, %loop = tile_using_for", "%tile, %loop = tile_using_forall"])
def test_a_producer_in_a_loop_that_it_ignores_is_recomputed(tiling):
    text = matmul(8, 12, 4).replace("ins(%a", "ins(%p")
    producer = (
        "%e = tensor.empty() : tensor<8x4xf32>\n%p = linalg.exp ins(%a : tensor<8x4xf32>) outs(%e : tensor<8x4xf32>)"
    )
    script = f'%p = match value "%p" in %root\n{tiling} %op tile_sizes [4, 4]\nfuse_into_containing_op %p into %loop'
    assert (
        cost(scheduled(text.replace("%r = ", f"{producer} -> tensor<8x4xf32>\n%r = "), script)).recomputation
        == 2 * 8 * 4
    )


@pytest.mark.parametrize("destination", ["%shared", "%c"])
def test_a_tile_that_is_inserted_elsewhere_is_drawn_where_it_computes(destination):
    whole, tile = "tensor<9x4xf32>", "tensor<2x4xf32>"
    program = tfn.parse(f"""func.func @f(%a: {whole}, %c: {whole}) -> {whole} {{
      %r = scf.forall (%t) in (3) shared_outs(%shared = %c) -> ({whole}) {{
        %near = affine.apply affine_map<(t) -> (t * 2)>(%t)
        %far = affine.apply affine_map<(t) -> (t * 2 + 3)>(%t)
        %in = tensor.extract_slice %a[%near, 0] [2, 4] [1, 1] : {whole} to {tile}
        %out = tensor.extract_slice {destination}[%near, 0] [2, 4] [1, 1] : {whole} to {tile}
        %tile = linalg.exp ins(%in : {tile}) outs(%out : {tile}) -> {tile}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %tile into %shared[%far, 0] [2, 4] [1, 1] : {tile} into {whole}
        }}
      }}
      return %r : {whole}
    }}""")
    words = str(tfn.explore(program, at=[1]))
    assert "computes i 2:4, j 0:4, but the tile is inserted at [5:7, 0:4]" in words and "writes %r[5:7, 0:4]" in words
    assert "inserted" not in str(tfn.explore(tfn.parse(str(program).replace(" * 2 + 3", " * 2")), at=[1]))
