"""The Threads view works out a block's size from the IR, and the CUDA backend from its statements. They must agree."""

import re

import pytest
from picture_programs import BLOCKS, THREADS, matmul, scheduled
from support import require

import tilefuse_nb as tfn


def linear(level):
    return f"(mapping = [#gpu.{level}<linear_dim_1>, #gpu.{level}<linear_dim_0>])"


@pytest.mark.parametrize(
    ("first", "second", "threads"),
    [
        (f"[4, 8] {THREADS}", f"[8, 2] {THREADS}", 8 * 8),  # the largest along each axis
        (f"[4, 8] {THREADS}", f"[5, 9] {linear('thread')}", 6 * 8),  # whole rows, until 45 fit
        (f"[3, 5] {linear('thread')}", f"[2, 4] {linear('thread')}", 15),
        (f"[2, 2] {linear('warp')}", f"[4, 8] {THREADS}", 4 * 32),
    ],
)
def test_a_block_has_as_many_threads_in_the_picture_as_in_the_kernel(first, second, threads):
    require("c++")
    script = f"""%block, %blocks = tile_using_forall %op tile_sizes [32, 32] {BLOCKS}
    %halves = split %block after 4 {{dimension = 2}}
    %first, %second = split_handle %halves
    tile_using_forall %first num_threads {first}
    tile_using_forall %second num_threads {second}"""
    program = scheduled(matmul(64, 64, 8), script)
    assert tfn.explore(program, "threads").facts["threads"] == threads
    *_, product = re.findall(r"__launch_bounds__\((\d+)", program.compile("cuda-sim").source)  # after a copy of %c
    assert int(product) == threads
