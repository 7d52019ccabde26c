"""The views' numbers, against values worked out on paper or by plain loops."""

import itertools
import re

import numpy as np
import pytest
from picture_programs import (
    BLOCKS,
    THREADS,
    UNPACK,
    fused_stencil,
    gpu_layer,
    layer,
    matmul,
    one_op,
    scheduled,
    staged_matmul,
    stencil,
    through_shared_memory,
    unaligned_unpack,
)

import tilefuse_nb as tfn
from tilefuse_nb.viz import styles, web
from tilefuse_nb.viz.layout import overlap
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.scene import Box, Label
from tilefuse_nb.viz.views import VIEWS, memory

PICTURES = [name for name, view in VIEWS.items() if not view.is_listing]


def page(program, view="tiles", **options):
    return tfn.explore(program, view, **options)._page


def turned(page, patch):
    return Page(page.history, page.choice._replace(**patch))


def spots(page, zone):
    (found,) = (each for each in page.scene.zones if each.label.endswith(zone))
    return page.scene.spots[found.first : found.stop]


def control(page, label):
    (found,) = (each for each in page.scene.controls if each.label == label)
    return found


def boxes(page, style):
    return [mark for mark in page.scene.marks if mark.style == style]


# Tiles


def test_short_and_empty_tiles_are_marked():
    shown = page(scheduled(matmul(10, 9, 7), f"tile_using_forall %op num_threads [4, 4] {THREADS}"))
    tiles = spots(shown, "threads")
    assert [n for n, tile in enumerate(tiles) if "nothing to do" in tile.says] == [3, 7, 11, 15]
    assert [box.rect for box in boxes(shown, "short")][:3] == [tile.rect for tile in tiles[12:15]]
    assert len({tile.rect[:2] for tile in tiles}) == 16


def test_a_matmul_has_a_left_of_c_and_b_above_it():
    a, b, c = (spot.rect for spot in spots(page(tfn.parse(matmul(8, 16, 4))), "tensors"))
    assert a[0] < c[0] and (a[1], a[3]) == (c[1], c[3])
    assert b[1] < c[1] and (b[0], b[2]) == (c[0], c[2])


def test_a_million_threads_make_small_pages_and_zooming_reaches_the_last():
    shown = page(gpu_layer(4096, 4096, 4096, block=64, step=8, threads=16))
    for view in PICTURES:
        assert len(web.to_json(turned(shown, {"view": view}).data())) < 500_000
    assert spots(shown, "blocks")[-1].says.endswith("compute m 3840:4096, n 3840:4096, k 0:4096")
    for zone in ("blocks", "blocks", "steps", "steps", "threads"):
        shown = turned(shown, spots(shown, zone)[-1].pick)
    assert shown.scene.rest.says.endswith("computes m 4092:4096, n 4092:4096, k 4088:4096")
    assert len(spots(turned(shown, control(shown, "Zoom out of the steps").patch), "steps")) == 32


def test_a_convolution_reads_its_halo_and_slides_its_third_loop():
    text = one_op("conv_2d_nhwc_hwcf", "1x18x18x3x", "3x3x3x8x", "1x16x16x8x")
    shown = page(scheduled(text, "tile_using_forall %op tile_sizes [0, 4, 4, 4]"), at=[1, 2, 1])
    slices = shown.scene.facts["slices"]
    assert (slices["%a"], slices["%b"][3]) == ([[0, 1], [4, 10], [8, 14], [0, 3]], [4, 8])
    assert (len(spots(shown, "tiles")), control(shown, "parallel tile %f").most) == (16, 1)

    by_filter = turned(shown, dict(control(shown, "columns").options)["f"])
    assert (len(spots(by_filter, "tiles")), control(by_filter, "parallel tile %w").most) == (8, 3)


PAD = """func.func @f(%x: tensor<5xf32>, %v: f32) -> tensor<9xf32> {
  %r = tensor.pad %x low[3] high[1] { ^bb0(%i: index): tensor.yield %v : f32 } : tensor<5xf32> to tensor<9xf32>
  return %r : tensor<9xf32>
}"""
PACK = """func.func @f(%x: tensor<6x8xf32>, %c: tensor<2x3x2x4xf32>) -> tensor<2x3x2x4xf32> {
  %r = linalg.pack %x outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 4] into %c
     : tensor<6x8xf32> -> tensor<2x3x2x4xf32>
  return %r : tensor<2x3x2x4xf32>
}"""


@pytest.mark.parametrize(
    ("text", "op", "at", "tensor", "read"),
    [
        (stencil(4, 3), "%r", [1, 2], "%p", [[1, 4], [2, 5]]),
        (matmul(4, 5, 6), "matmul", [3, 1], "%b", [[0, 6], [1, 2]]),
        (UNPACK, "unpack", [17], "%packed", [[2, 3], [3, 4]]),
        (PACK, "pack", [1, 2], "%x", [[4, 6], [4, 8]]),
        (PAD, "pad", [4], "%x", [[1, 2]]),
    ],
)
def test_an_untiled_op_shows_what_each_point_reads(text, op, at, tensor, read):
    assert tfn.explore(tfn.parse(text), op=op, at=at).facts["slices"][tensor] == read


def test_the_scrubber_follows_execution_order_through_a_ragged_nest():
    script = "%t, %loop = tile_using_for %op tile_sizes [4]\ntile_using_for %t tile_sizes [3]"
    shown = page(scheduled(one_op("exp", "10x", "10x"), script))
    expected = [
        [low, min(low + 3, start + 4, 10)] for start in range(0, 10, 4) for low in range(start, min(start + 4, 10), 3)
    ]
    frames = [turned(shown, {"time": time}) for time in range(control(shown, "time").most + 1)]
    assert [frame.scene.facts["slices"]["%a"][0] for frame in frames] == expected
    assert [control(frame, "time").value for frame in frames] == list(range(len(expected)))


def test_parallel_tiles_are_lit_together():
    moment = turned(page(gpu_layer(8, 12, 6, block=4, step=2, threads=2)), {"time": 1}).scene.rest
    assert len(moment.marks) == 2 + 3 + 6  # bands of %a, bands of %b, tiles of the product
    assert "step %k=2" in moment.says


def grey_tensors(program):
    """The panels on which the scrubber paints a slice as shared."""
    shown = turned(page(program), {"time": 1})
    grey = [mark.rect for mark in shown.scene.rest.marks if mark.fill == styles.SHARED]
    assert any(getattr(mark, "text", "").startswith("shared by") for mark in shown.scene.marks) == bool(grey)
    return [
        tensor.says.split()[0]
        for tensor in spots(shown, "tensors")
        if any(all(-1 < rect[n] - tensor.rect[n] < tensor.rect[n + 2] for n in (0, 1)) for rect in grey)
    ]


@pytest.mark.parametrize(
    ("text", "parallel", "steps", "shared"),
    [
        (matmul(8, 8, 8), [2, 2], [0, 0, 2], ["%a", "%b"]),
        (matmul(4096, 4096, 64), [16, 16], [0, 0, 8], ["%a", "%b"]),
        (matmul(4099, 2, 64), [1, 0], [0, 0, 8], ["%b"]),
        (matmul(64, 64, 4096), [0, 0, 2], [8], ["%r"]),  # a race
        (one_op("exp", "5000x64x", "5000x64x"), [2], [0, 8], []),
        (one_op("exp", "2x64x64x", "2x64x64x"), [1, 0, 0], [0, 8, 8], []),  # one tile lies behind the other
    ],
)
def test_the_scrubber_paints_as_shared_only_what_is(text, parallel, steps, shared):
    script = f"%t, %loop = tile_using_forall %op tile_sizes {parallel}\ntile_using_for %t tile_sizes {steps}"
    assert grey_tensors(scheduled(text, script, force=True)) == shared


def test_dynamic_sizes_are_stated_and_can_be_changed():
    program = scheduled(matmul("?", 8, 8), "tile_using_for %op tile_sizes [16]")
    assert "= 100." in repr(tfn.explore(program))
    assert [tfn.explore(program, sizes=size).facts["tiles"] for size in (None, 32)] == [[7], [2]]
    assert "no iterations" in repr(tfn.explore(program, sizes=0))


def test_an_offset_that_comes_from_data_can_be_set():
    program = tfn.parse("""func.func @f(%x: tensor<64xf32>, %starts: tensor<i32>, %c: tensor<4xf32>) -> tensor<4xf32> {
      %start = tensor.extract %starts[] : tensor<i32>
      %at = arith.index_cast %start : i32 to index
      %part = tensor.extract_slice %x[%at] [4] [1] : tensor<64xf32> to tensor<4xf32>
      %r = linalg.exp ins(%part : tensor<4xf32>) outs(%c : tensor<4xf32>) -> tensor<4xf32>
      return %r : tensor<4xf32>
    }""")
    explorer = tfn.explore(program, at=[2], sizes={"%at": 40})
    assert explorer.facts["slices"]["%x"] == [[42, 43]]
    assert "%at comes from data" in repr(explorer)


def test_ops_of_several_functions_are_told_apart():
    program = tfn.parse(one_op("exp", "4x", "4x") + one_op("abs", "4x", "4x", function="g"))
    assert repr(tfn.explore(program, function="g")).startswith("@g: linalg.abs")


def test_a_tile_of_shared_memory_is_drawn_where_its_contents_belong():
    slices = tfn.explore(staged_matmul(32), op="matmul", at=[1, 0, 2, 3, 5]).facts["slices"]
    assert list(slices.values()) == [[[20, 22], [20, 24]], [[20, 24], [6, 8]], [[20, 22], [6, 8]]]


# Fusion


def heat(page, zone, shape):
    """The heat map, read back from what its cells say."""
    counts = np.full(shape, -1)
    for spot in spots(page, zone)[:-1]:
        where, how = re.fullmatch(r"%\w+\[(.*)\] is (.*)", spot.says).groups()
        ends = [[int(end) for end in part.split(":")] for part in where.split(", ")]
        times = {"never computed": 0, "computed once": 1, "computed twice": 2}.get(how)
        counts[tuple(slice(*part) if part[1:] else part[0] for part in ends)] = (
            int(how.split()[1]) if times is None else times
        )
    return counts


@pytest.mark.parametrize(("tile", "computed"), [(None, 25), ([1, 0], 40), ([1, 1], 64)])
def test_a_stencil_computes_its_producer_again_for_each_halo(tile, computed):
    shown = page(fused_stencil(tile) if tile else tfn.parse(stencil()), "fusion")
    assert shown.scene.facts == {"computed": {"%p": computed}, "elements": {"%p": 25}}
    assert heat(shown, "%p", (5, 5)).sum() == computed


def test_the_heat_map_of_ragged_tiles_agrees_with_plain_loops():
    expected = np.zeros((32, 32), int)
    for row, column in itertools.product(range(0, 30, 7), range(0, 30, 11)):
        expected[row : row + 9, column : column + 13] += 1
    shown = page(fused_stencil([7, 11], size=30, window=3), "fusion", at=[1, 2])
    assert (heat(shown, "%p", (32, 32)) == expected).all()
    assert shown.scene.rest.says.endswith("needs %p[7:16, 22:32]")


def test_an_unaligned_unpack_computes_whole_inner_tiles():
    shown = page(unaligned_unpack(), "fusion", at=[1])
    assert shown.scene.rest.says.endswith("needs %plain[8:16] (of [7:21] computed)")
    assert heat(shown, "%plain", 28).tolist() == [1] * 7 + [2] * 14 + [1] * 7


def test_steps_through_a_reduction_do_not_repeat_an_element():
    shown = page(gpu_layer(8, 8, 6, block=4, step=2, threads=2), "fusion")
    assert (heat(shown, "%product", (8, 8)) == 1).all()
    assert [spot.says.split(",")[0] for spot in spots(shown, "ops")] == [
        f"linalg.{op} \N{RIGHTWARDS ARROW} {name}"
        for op, name in [("fill", "%init"), ("matmul", "%product"), ("tanh", "%r")]
    ]


# Threads


def test_threads_and_elements_know_each_other():
    shown = page(gpu_layer(50, 37, 21, block=20, step=8, threads=8), "threads", at=[1, 0, 0, 2, 5])
    assert shown.scene.facts == {"blocks": 6, "threads": 64, "idle": 64 - 7 * 7, "most_owners": 1}
    thread = spots(shown, "threads")[2 * 8 + 5]
    assert thread.says == "thread 21 (y=2, x=5, warp 0, lane 21) updates %product[26:29, 15:18]"
    (element,) = (shown.scene.spots[number] for number in thread.lit)
    assert element.says.startswith("%product[26:29, 15:18] belongs to thread 21 ")
    assert spots(shown, "threads")[7].says.endswith("is idle")


def test_an_element_lists_all_its_owners():
    shown = page(gpu_layer(8, 8, 4, block=8, step=4, threads=4), "threads", tensor="%b")
    assert spots(shown, "elements")[1].says == "%b[0:4, 2:4] belongs to 4 threads: 1, 5, 9, 13"


@pytest.mark.parametrize(
    "script",
    [
        "tile_using_forall %t num_threads [4, 8] (mapping = [#gpu.thread<x>, #gpu.thread<y>])",
        "tile_using_forall %t num_threads [8, 6] (mapping = [#gpu.thread<linear_dim_1>, #gpu.thread<linear_dim_0>])",
        """%w, %warps = tile_using_forall %t num_threads [2, 2] (mapping = [#gpu.warp<y>, #gpu.warp<x>])
        tile_using_forall %w num_threads [4, 6] (mapping = [#gpu.thread<linear_dim_0>, #gpu.thread<linear_dim_1>])""",
    ],
)
def test_each_lane_owns_the_element_that_the_generated_kernel_stores_first(script):
    program = scheduled(
        one_op("exp", "8x24x", "8x24x"), f"%t, %b = tile_using_forall %op tile_sizes [8, 24] {BLOCKS}\n{script}"
    )
    shown = page(program, "threads")
    store = next(
        access for access in shown.history.accesses(shown.subject, shown.subject.functions[0]) if access.is_write
    )
    addresses = [address for warp in range(store.warps) for address in store.addresses(warp)]
    corners = [re.search(r"%r\[(\d+)\S* (\d+)", spot.says) for spot in spots(shown, "threads")]
    assert [corner and 4 * (24 * int(corner[1]) + int(corner[2])) for corner in corners] == addresses[: len(corners)]


# Memory


@pytest.mark.parametrize(("mapping", "sectors"), [(THREADS, 4), ("(mapping = [#gpu.thread<x>, #gpu.thread<y>])", 32)])
def test_a_warp_reads_a_row_in_4_sectors_and_a_column_in_32(mapping, sectors):
    script = f"""%t, %b = tile_using_forall %op tile_sizes [32, 32] {BLOCKS}
    tile_using_forall %t num_threads [32, 32] {mapping}"""
    assert tfn.explore(scheduled(one_op("exp", "64x64x", "64x64x"), script), "memory", tensor="%a").facts == {
        "sectors": sectors
    }


@pytest.mark.parametrize(("width", "ways"), [(32, 32), (33, 1), (34, 2)])
def test_a_column_of_a_shared_tile_conflicts_unless_its_rows_are_padded(width, ways):
    shown = page(through_shared_memory(width), "memory", op="%r")
    (load,) = (spot for spot in spots(shown, "loads and stores") if "load from" in spot.says and "shared" in spot.says)
    assert turned(shown, load.pick).scene.facts == {"conflict": ways}


@pytest.mark.parametrize(
    ("stride", "width", "sectors", "ways"), [(0, 4, 1, 1), (8, 4, 8, 2), (16, 16, 16, 1), (32, 16, 32, 2), (2, 2, 2, 1)]
)
def test_broadcasts_and_wide_accesses(stride, width, sectors, ways):
    addresses = [lane * stride for lane in range(32)]
    assert (memory.sectors(addresses, width), memory.conflict(addresses, width)) == (sectors, ways)


@pytest.mark.parametrize(
    "program",
    [
        scheduled(layer(8, 8, 4), f"tile_using_forall %op tile_sizes [4, 4] {BLOCKS}"),
        gpu_layer(64, 64, 64, block=64, step=8, threads=2),
        staged_matmul(32),
        through_shared_memory(33),
    ],
)
def test_a_tensor_has_the_same_name_in_memory_as_in_tiles(program):
    shown = page(program, "memory")
    accesses = shown.history.accesses(shown.subject, shown.subject.functions[0])
    for access in (access for access in accesses if access.op in shown.subject.ops):
        tiles = turned(shown, {"view": "tiles", "op": shown.subject.ops.index(access.op)})
        *read, written = (spot.says.split()[0] for spot in spots(tiles, "tensors"))
        assert memory.tensor_name(shown.subject, access) in [written, *read * (not access.is_write)]


def test_memory_finds_a_tensor_by_its_own_name_or_its_buffers():
    program = scheduled(layer(8, 8, 4), f"tile_using_forall %op tile_sizes [4, 4] {BLOCKS}")
    for name in ("%product", "%init"):
        title = page(program, "memory", op="matmul", tensor=name).scene.title
        assert title.endswith(" %product")


# Steps and cost


def test_a_step_shows_its_handles_its_changes_and_its_verdict():
    shown = page(fused_stencil([2, 2]), "steps", step=2)
    assert [row.text.split()[:3] for row in shown.script if row.kind == "detail"] == [
        ["%tile", "holds", "linalg.conv_2d"],
        ["%loop", "holds", "scf.forall"],
        ["consumes", "%op"],
    ]
    (removed,) = (row.text for row in shown.ir if row.kind == "removed")
    assert "%r = linalg.conv_2d" in removed
    assert "scf.forall" in next(row.text for row in shown.ir if row.kind == "added")
    assert [row.text.split()[0] for row in shown.nest] == ["%p[i,", "forall", "%r[h,"]
    assert shown.verdict.status == "same"


def test_a_fixed_point_pass_opens_into_its_rewrites():
    program = staged_matmul(32)
    shown, rewrites = page(program, "steps"), program.steps[-1].rewrites
    rows = [row for row in shown.script if row.pick and row.pick["rewrite"] is not None]
    assert len(rows) == len(rewrites) > 1
    first = turned(shown, rows[0].pick)
    assert [row.text for row in first.ir if row.kind != "removed"] == str(rewrites[0].program).splitlines()


def test_cost_follows_the_steps_and_stands_beside_another_schedule():
    explorer = tfn.explore(fused_stencil([1, 1]), "cost", beside=fused_stencil([1, 0]))
    assert re.findall(r"\((\d+) recomputed", repr(explorer)) == ["0", "0", str(64 - 25), str(40 - 25)]
    assert explorer.facts["arithmetic"] == 64 + 2 * 64
    assert sum(zone.label.startswith("loop levels of") for zone in explorer._page.scene.zones) == 2


def test_the_roofline_gives_the_lower_of_the_two_limits():
    program = tfn.parse(matmul(8, 8, 8))  # 1,024 operations on 1,024 bytes
    says = [spots(page(program, "cost", roofline=(peak, 4e9)), "roofline")[0].says for peak in (1e12, 2e9)]
    assert [text.partition("so ")[2] for text in says] == [
        "memory limits it to 4 Gop/s",
        "arithmetic limits it to 2 Gop/s",
    ]


# Counterexamples


def broken(old, new):
    before = tfn.parse(matmul(12, 16, 8))
    text = str(scheduled(matmul(12, 16, 8), "tile_using_forall %op tile_sizes [4, 4]"))
    assert old in text
    return tfn.explore(tfn.parse(text.replace(old, new)), against=before)


def test_wrong_elements_are_marked_and_their_writer_is_selected():
    facts = broken("%a[%m_offset,", "%a[0,").facts
    assert facts["element"] == (4, 0) and 120 < facts["wrong"] <= 8 * 16  # one may be right by chance
    assert facts["slices"]["%r"] == [[4, 8], [0, 4]]


def test_elements_out_of_bounds_are_marked():
    facts = broken("in (3, 4)", "in (4, 4)").facts
    assert facts["marked"][0][0] == [12, 16]
    assert facts["slices"]["%a"] == [[12, 16], [0, 8]]


def test_a_race_marks_both_iterations_and_what_they_share():
    before = tfn.parse(matmul(12, 16, 8))
    racy = before.transform('%op = match value "%r" in %root\ntile_using_forall %op num_threads [3, 0, 2]', force=True)
    shown = page(racy, against=before)
    row = shown.scene.facts["slices"]["%r"]
    assert shown.scene.facts["marked"] == [row] and row[1] == [0, 16]
    assert len(boxes(shown, "guilty")) == 2 and "racing elements of %r," in str(shown.scene)
    assert "breaks it" in shown.script[-1].aside


# Any program


@pytest.mark.parametrize(
    ("text", "view", "reason"),
    [
        (matmul(4, 4, 4), "threads", "no loop around it is mapped to threads"),
        (matmul(4, 4, 4), "fusion", "nothing to fuse"),
        (one_op("exp", "0x", "0x"), "tiles", "it has no elements"),
        ("func.func @f() { return }", "cost", "no linalg op"),
    ],
)
def test_a_view_that_does_not_apply_says_why(text, view, reason):
    explorer = tfn.explore(tfn.parse(text), view)
    assert reason in repr(explorer) and explorer.facts == {}


OPEN_LAYER = layer(3, "?", 5).replace("()", "(%n)").replace("%b: ", "%n: index, %b: ")


@pytest.mark.parametrize(
    ("text", "equation", "tile", "computed", "sectors", "elements_moved"),
    [
        (one_op("exp", "", ""), "%r = exp(%a)", [], None, 1, 1 + 1),
        (one_op("exp", "?x", "?x"), "%r[i] = exp(%a[i])", [[99, 100]], None, 4, 100 + 100),
        (PAD, "%r[i] = %x[i - 3], or %v outside it", [[8, 9]], None, 2, 5 + 9),  # it pads bytes 0:12 and 32:36
        (PACK, "%r = pack(%x, %c, 2, 4)", [[1, 2], [0, 1], [0, 2], [0, 4]], None, 4, 48 + 48),
        (OPEN_LAYER, "%r[i, j] = tanh(%product[i, j])", [[2, 3], [0, 1]], {"%product": 300}, 4, 15 + 500 + 5 * 300),
    ],
)
def test_odd_programs_are_drawn_by_each_view_that_applies(text, equation, tile, computed, sectors, elements_moved):
    """A `?` is 100. Choices past the end mean the last op, point and access; a missing iteration is the first."""
    shown = page(tfn.parse(text))
    far = {"at": [99], "op": 7, "tensor": 99}
    scenes = {view: turned(shown, {"view": view, **far}).scene for view in VIEWS}
    refusing = {"threads"} if computed else {"threads", "fusion"}  # nothing is mapped, and most have one op
    assert {view for view, scene in scenes.items() if not scene.marks} == refusing
    assert all(scenes[view].notes[0].startswith(f"No {view} view here: ") for view in refusing)
    assert scenes["steps"].words[-1] == equation
    assert scenes["tiles"].facts["slices"]["%r"] == tile
    assert scenes["fusion"].facts.get("computed") == computed
    assert scenes["memory"].facts == {"sectors": sectors}
    assert scenes["cost"].facts["bytes_moved"] == 4 * elements_moved
    last = turned(shown, {**far, "time": 10**6}).scene.facts["slices"]["%r"]
    assert [stop for _, stop in last] == [size or 100 for size in shown.subject.ops[-1].result.type.shape]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"view": "tile"}, "Did you mean `tiles`"),
        ({"op": "%q"}, "no op `%q`"),
        ({"tensor": "%q"}, "no tensor `%q`"),
        ({"step": 4}, "no step 4"),
        ({"at": 3}, "list of iteration numbers"),
        ({"roofline": (0, 1)}, "operations and bytes per second"),
        ({"beside": "text"}, "takes a program"),
        ({"function": "g"}, "no function @g"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tfn.Error, match=message):
        tfn.explore(fused_stencil([1, 1]), **options)


@pytest.mark.parametrize(
    "program",
    [gpu_layer(50, 37, 21, 20, 8, 8), gpu_layer(2**17, 64, 64, 32, 8, 4), staged_matmul(32), unaligned_unpack()],
)
@pytest.mark.parametrize("view", PICTURES)
def test_each_mark_lies_in_one_of_the_parts_that_a_narrow_page_moves(program, view):
    scene = page(program, view).scene
    parts = [part for group in scene.groups for part in group.parts]
    assert not any(overlap(*pair) for pair in itertools.combinations(parts, 2))
    for mark in (*scene.marks, *(mark for spot in scene.spots for mark in spot.marks)):
        x, y, width, height = [*np.ravel(mark[1])[: 4 if isinstance(mark, Box) else 2], 0, 0][:4]
        assert any(0 <= x + width / 2 - p[0] <= p[2] and 0 <= y + height / 2 - p[1] <= p[3] for p in parts), mark


def test_script_lines_wrap_on_paper():
    program = gpu_layer(8, 8, 4, block=8, step=4, threads=4)
    for view in ("steps", "cost"):
        labels = [mark.text for mark in page(program, view).scene.marks if isinstance(mark, Label)]
        assert "#gpu.thread<x>])" in " ".join(labels) and not any(text.endswith("…") for text in labels)


def test_copies_of_a_producer_share_one_heat_map():
    type = "tensor<8xf32>"
    text = f"""func.func @f(%x: {type}, %c: {type}) -> ({type}, {type}) {{
      %p = linalg.exp ins(%x : {type}) outs(%c : {type}) -> {type}
      %early = linalg.abs ins(%p : {type}) outs(%c : {type}) -> {type}
      %r = linalg.negf ins(%p : {type}) outs(%x : {type}) -> {type}
      return %r, %early : {type}, {type}
    }}"""
    script = """%p = match value "%p" in %root
    %tile, %loop = tile_using_forall %op tile_sizes [2]
    fuse_into_containing_op %p into %loop"""
    shown = page(scheduled(text, script), "fusion", op="%r")
    assert (heat(shown, "%p", 8).tolist(), shown.scene.facts["computed"]) == ([2] * 8, {"%p": 16})


def two_inserts(second_offset, destination="%b[%i]", size=4):
    return tfn.parse(f"""func.func @f(%x: tensor<4xf32>, %m: tensor<4x1xf32>, %v: tensor<4xf32>, %log: tensor<9xf32>)
        -> (tensor<4x1xf32>, tensor<4xf32>) {{
      %r:2 = scf.forall (%i) in (4) shared_outs(%a = %m, %b = %v) -> (tensor<4x1xf32>, tensor<4xf32>) {{
        %far = affine.apply affine_map<(i) -> (i + 5)>(%i)
        %in = tensor.extract_slice %x[%i] [1] [1] : tensor<4xf32> to tensor<1xf32>
        %out = tensor.extract_slice {destination} [1] [1] : tensor<{size}xf32> to tensor<1xf32>
        %e = linalg.exp ins(%in : tensor<1xf32>) outs(%out : tensor<1xf32>) -> tensor<1xf32>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %in into %a[%i, 0] [1, 1] [1, 1] : tensor<1xf32> into tensor<4x1xf32>
          tensor.parallel_insert_slice %e into %b[{second_offset}] [1] [1] : tensor<1xf32> into tensor<4xf32>
        }}
      }}
      return %r#0, %r#1 : tensor<4x1xf32>, tensor<4xf32>
    }}""")


def test_a_race_is_drawn_on_the_result_that_has_it():
    assert tfn.explore(two_inserts("2"), against=two_inserts("%i")).facts["marked"] == [[[2, 3]]]


def test_a_tile_is_drawn_where_it_is_inserted_and_not_where_its_destination_came_from():
    assert tfn.explore(two_inserts("%i", "%log[%far]", 9), at=[1]).facts["slices"]["%r#1"] == [[1, 2]]


def test_the_other_part_of_a_split_op_is_drawn_on_the_result():
    script = """%both = split %op after 9 {dimension = 0}
    %low, %high = split_handle %both
    tile_using_for %low tile_sizes [3]
    tile_using_for %high tile_sizes [4]"""
    shown = page(scheduled(matmul(17, 8, 6), script))
    _, top, _, height = spots(shown, "tensors")[-1].rect
    assert [round((spot.rect[1] - top) / height * 17) for spot in spots(shown, "other parts")] == [9, 13]
