"""Lanes, packed layouts and buffers, against NumPy and against paper."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from picture_programs import matmul, scheduled

import tilefuse_nb as tfn
from tilefuse_nb.viz import web
from tilefuse_nb.viz.layout import overlap
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.scene import Box, Label
from tilefuse_nb.viz.views import VIEWS

MASKED = "%t, %i, %j, %k = tile_using_for %op tile_sizes [4, 8, 2]\nvectorize %t vector_sizes [4, 8, 2]\n"
BUFFERIZE = "%b = one_shot_bufferize layout{IdentityLayoutMap} %root {bufferize_function_boundaries = true}\n"
HOISTED_PAD = """%t, %j, %i, %k = tile_using_for %op tile_sizes [4, 8, 2] interchange = [1, 0, 2]
%micro = pad %t {padding_dimensions = [0, 1, 2], nofold_flags = [1, 1, 1], copy_back_op = "none"}
%a = get_producer_of_operand %micro[0]
hoist_pad %a by 3 loops"""
SQUARES = """func.func @f(%x: memref<21xf32>, %y: memref<21xf32>) {
  %zero = arith.constant 0.0 : f32
  affine.for %i = 0 to 21 step 8 {
    %v = vector.transfer_read %x[%i], %zero : memref<21xf32>, vector<8xf32>
    %w = arith.mulf %v, %v : vector<8xf32>
    vector.store %w, %y[%i] : memref<21xf32>, vector<8xf32>
  }
  return
}"""
KERNEL = """func.func @f(%x: memref<8x64xf32>, %y: memref<64x8xf32>) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c8, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c64, %sy = %c1, %sz = %c1) {
    %v = memref.load %x[%bx, %tx] : memref<8x64xf32>
    memref.store %v, %y[%tx, %bx] : memref<64x8xf32>
    gpu.terminator
  }
  return
}"""
READ_LATER = """!t = tensor<8x8xf32>
func.func @f(%x: !t, %c: !t) -> !t {
  %e = tensor.empty() : !t
  %p = linalg.exp ins(%x : !t) outs(%e : !t) -> !t
  %q = linalg.matmul ins(%p, %x : !t, !t) outs(%c : !t) -> !t
  %r = linalg.add ins(%q, %c : !t, !t) outs(%p : !t) -> !t
  return %r : !t
}"""


def page(program, view="tiles", **options):
    return tfn.explore(program, view, **options)._page


# Lanes


@pytest.mark.parametrize("lowering", ["", BUFFERIZE])
def test_each_tile_has_the_lanes_that_lie_in_its_tensors(lowering):
    shown = page(scheduled(matmul(14, 21, 9), MASKED + lowering))
    assert shown.scene.facts["lanes"]["%a"] == {"on": [2, 1], "of": [4, 2]}  # it opens at the ragged corner
    for i, j, k in itertools.product((0, 3), (1, 2), (0, 4)):
        m, n, depth = min(4, 14 - 4 * i), min(8, 21 - 8 * j), min(2, 9 - 2 * k)
        facts = Page(shown.history, shown.choice._replace(at=[i, j, k])).scene.facts
        assert [lanes["on"] for lanes in facts["lanes"].values()] == [[m, depth], [depth, n], [m, n]]
        assert facts["slices"]["%b"] == [[2 * k, 2 * k + depth], [8 * j, 8 * j + n]]


def test_lanes_past_the_end_are_told_from_a_store_out_of_bounds():
    scene = page(tfn.parse(SQUARES)).scene
    assert "in %x: 5 of 8 lanes on; 3 past the end" in str(scene) and "in %y: 8 of 8 lanes on; 3 out of" in str(scene)
    lanes = [mark.rect[2] for mark in scene.rest.marks if mark.style == "lanes"]
    assert [8 * width / sum(lanes[:2]) for width in lanes] == [3, 5, 3, 5]


def test_a_packed_micro_kernel_keeps_the_three_loops_of_a_matmul():
    scene = page(scheduled(matmul(14, 21, 9), HOISTED_PAD + "\nvectorize %micro"), at=[1, 2, 3]).scene
    assert scene.rest.says.endswith("computes m 8:12, n 8:16, k 6:8")


# Packed layouts


def pack(options, packed):
    return tfn.parse(f"""func.func @f(%x: tensor<7x10xf32>) -> tensor<{packed}xf32> {{
      %pad = arith.constant -1.0 : f32
      %e = tensor.empty() : tensor<{packed}xf32>
      %r = linalg.pack %x padding_value(%pad : f32) {options} into %e : tensor<7x10xf32> -> tensor<{packed}xf32>
      return %r : tensor<{packed}xf32>
    }}""")


@pytest.mark.parametrize(
    ("options", "packed"),
    [
        ("inner_dims_pos = [0, 1] inner_tiles = [4, 3]", "2x4x4x3"),
        ("outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2]", "3x4x4x2"),
        ("inner_dims_pos = [0] inner_tiles = [3]", "3x10x3"),
    ],
)
def test_each_element_shows_the_place_where_a_run_puts_it(options, packed):
    program = pack(options, packed)
    memory = program.run(np.arange(70, dtype=np.float32).reshape(7, 10)).ravel()
    scene = page(program).scene
    numbers = [mark for mark in scene.marks if isinstance(mark, Label) and mark.style == "label"]
    plain, tiled = numbers[-70 - memory.size : -memory.size], numbers[-memory.size :]
    (left, top), origin = min(mark.at for mark in tiled), min(mark.at for mark in plain)
    at = {(round(mark.at[0] - origin[0]), round(mark.at[1] - origin[1])): int(mark.text) for mark in plain}
    for mark in tiled:
        assert memory[int(mark.text)] == at.get((round(mark.at[0] - left), round(mark.at[1] - top)), -1)
    layout = scene.facts["layout"]
    held = memory[slice(*layout["packed"][0])]
    assert sorted(held[held >= 0]) == [n for run in layout["plain"] for n in range(*run)]
    assert layout["padding"] == np.sum(held < 0) > 0


@pytest.mark.parametrize("transposed", ["", ", transpose by [1, 0]"])
def test_a_hoisted_pad_lays_its_tiles_end_to_end(transposed):
    shown = page(scheduled(matmul(14, 21, 9), HOISTED_PAD + transposed))
    pad = next(n for n, op in enumerate(shown.subject.ops) if op.name == "tensor.pad")
    layout = Page(shown.history, shown.choice._replace(op=pad, at=[3, 1])).scene.facts["layout"]
    start = (3 * 5 + 1) * 8
    assert layout == {"plain": [(110, 112), (119, 121)], "packed": [(start, start + 8)], "padding": 4}


# Buffers


def test_tensors_share_buffers_and_a_later_read_forces_a_copy():
    explorer = tfn.explore(tfn.parse(READ_LATER), "buffers")
    buffers = {"%x": ["%x"], "%c": ["%c"], "%e": ["%e", "%p", "%r"], "%q": ["%q"]}
    assert explorer.facts == {"buffers": buffers, "allocations": 2, "copies": 1, "peak": 2 * 256}
    assert "copies %c into %q: it would overwrite %c, which linalg.add %r" in repr(explorer)


@pytest.mark.parametrize("frees", [False, True])
def test_memory_opens_on_the_buffers_once_there_are_some(frees):
    script = BUFFERIZE + 'apply_registered_pass "buffer-deallocation-pipeline" to %b' * frees
    scene = page(tfn.parse(READ_LATER).transform(script), "memory").scene
    assert [scene.facts[name] for name in ("allocations", "copies", "peak")] == [2, 1, 2 * 256]
    assert "linalg.matmul writes to the copy, and linalg.add then reads %c" in str(scene)
    assert ("never freed" in str(scene)) != frees
    ring = next(mark.rect for mark in scene.marks if mark.style == "forcing")
    (row,) = (spot.rect for spot in scene.spots if spot.says.startswith("linalg.add"))
    assert row[1] <= ring[1] and ring[1] + ring[3] <= row[1] + row[3]


def test_a_buffer_in_a_loop_counts_at_its_largest():
    program = tfn.parse("""func.func @f(%x: f32) {
      affine.for %i = 1 to 6 {
        %t = memref.alloc(%i) : memref<?xf32>
        linalg.fill ins(%x : f32) outs(%t : memref<?xf32>)
        memref.dealloc %t : memref<?xf32>
      }
      return
    }""")
    assert tfn.explore(program, "memory").facts["peak"] == 4 * 5


# Any lowered program


def test_a_kernel_has_its_threads_and_its_own_text():
    program = tfn.parse(KERNEL)
    assert tfn.explore(program, "threads").facts == {"blocks": 8, "threads": 64, "idle": 0, "most_owners": 1}
    assert tfn.explore(program, "memory").facts == {"sectors": 32}  # rows of %y are 32 bytes apart
    listing = "\n".join(text for text, _ in page(program).subject.lines)
    assert "gpu.launch" in listing and "forall" not in listing


def test_the_summary_has_each_load_and_store_in_its_loop():
    assert [" ".join(line.split()) for line in tfn.parse(SQUARES).summary().splitlines()[1:5]] == [
        "affine.for for %i in 0:21:8:",
        "vector.transfer_read vector<8xf32> %v = %x[%i:+8]",
        "arith.mulf vector<8xf32> %w = %v * %v",
        "vector.store %y[%i:+8] = %w",
    ]


@pytest.mark.parametrize("name", ["vector", "memref"])
def test_each_op_of_the_lowered_dialects_is_drawn_or_refused(name):
    program = tfn.parse((Path(__file__).parents[1] / f"ir/programs/{name}.mlir").read_text())
    shown = page(program)
    assert all(op.title in program.summary() for op in shown.subject.ops if op.title.startswith(name))
    for op, view in itertools.product(range(len(shown.subject.ops)), VIEWS):
        other = Page(shown.history, shown.choice._replace(op=op, view=view, shows_buffers=True))
        assert web.to_json(other.data()) and (other.scene.marks or other.scene.notes[0].startswith(f"No {view} view"))


LONG = "%" + "a_very_long_name_" * 4


@pytest.mark.parametrize(
    ("text", "script", "options"),
    [
        (matmul(1000, 999, 1001).replace("%a", LONG), MASKED, {}),
        (matmul(3, 5, 1), MASKED, {}),
        (matmul(1000, 999, 1001).replace("%a", LONG), "pack %op packed_sizes = [6, 16, 0]", {"op": "pack"}),
        (matmul(14, 21, 9).replace("%a", LONG), HOISTED_PAD + "\n" + BUFFERIZE, {"view": "memory"}),
    ],
    ids=["large lanes", "small lanes", "layout", "buffers"],
)
def test_the_new_panels_stay_in_their_parts_of_the_page(text, script, options):
    scene = page(scheduled(text, script), **options).scene
    parts = [part for group in scene.groups for part in group.parts]
    assert max(width for _, _, width, _ in parts) <= 960
    assert not any(overlap(*pair) for pair in itertools.combinations(parts, 2))
    for mark in (*scene.marks, *scene.rest.marks, *(mark for spot in scene.spots for mark in spot.marks)):
        x, y, width, height = [*np.ravel(mark[1])[: 4 if isinstance(mark, Box) else 2], 0, 0][:4]
        assert any(0 <= x + width / 2 - p[0] <= p[2] and 0 <= y + height / 2 - p[1] <= p[3] for p in parts), mark
