"""What the picture shows, for programs of every shape."""

import json

import pytest

import tilefuse_nb as tfn
from tilefuse_nb.viz import picture_bundle, tiles
from tilefuse_nb.viz.scene import readout
from tilefuse_nb.viz.tiles import TileView

BLOCKS = "(mapping = [#gpu.block<y>, #gpu.block<x>])"
THREADS = "(mapping = [#gpu.thread<y>, #gpu.thread<x>])"


def one_op(op, *shapes, function="f"):
    *ins, out = (f"tensor<{shape}f32>" for shape in shapes)
    names = [f"%{name}" for name in "ab"[: len(ins)]]
    arguments = ", ".join(f"{name}: {type}" for name, type in zip([*names, "%c"], [*ins, out]))
    return f"""func.func @{function}({arguments}) -> {out} {{
      %r = linalg.{op} ins({", ".join(names)} : {", ".join(ins)}) outs(%c : {out}) -> {out}
      return %r : {out}
    }}
    """


def matmul(m, n, k):
    return one_op("matmul", f"{m}x{k}x", f"{k}x{n}x", f"{m}x{n}x")


def view(text, script=None):
    program = tfn.parse(text)
    return TileView((program.transform(f'%op = match value "%r" in %root\n{script}') if script else program)._module)


def test_short_and_empty_tiles_are_marked():
    (level,) = view(matmul(10, 9, 7), f"tile_using_forall %op num_threads [4, 4] {THREADS}").scene()["levels"]
    assert [tile["kind"] for tile in level["tiles"]] == ["full", "full", "full", "empty"] * 3 + ["short"] * 3 + [
        "empty"
    ]
    assert len({tuple(tile["rect"][:2]) for tile in level["tiles"]}) == 16


def test_a_matmul_has_a_left_of_c_and_b_above_it():
    a, b, c = (operand["frame"] for operand in view(matmul(8, 16, 4)).scene()["operands"])
    assert a[0] < c[0] and (a[1], a[3]) == (c[1], c[3])
    assert b[1] < c[1] and (b[0], b[2]) == (c[0], c[2])


def test_a_million_threads_make_a_small_scene_that_reaches_every_one():
    script = f"""%block, %blocks = tile_using_forall %op tile_sizes [64, 64] {BLOCKS}
    %step, %steps = tile_using_for %block tile_sizes [0, 0, 8]
    tile_using_forall %step num_threads [16, 16] {THREADS}"""
    scene = view(matmul(4096, 4096, 4096), script).scene(selection=[63, 40, 511, 15, 2])
    assert len(json.dumps(scene)) < 1_000_000
    assert [level["title"].split()[-1] for level in scene["levels"]] == ["blocks", "steps", "threads"]
    assert [slider["trips"] for level in scene["levels"] for slider in level["sliders"]] == [64, 64, 512]
    assert readout(scene)[1] == "computes m 4092:4096, n 2568:2572, k 4088:4096"


def test_a_convolution_reads_its_halo_and_slides_its_third_loop():
    text = one_op("conv_2d_nhwc_hwcf", "1x18x18x3x", "3x3x3x8x", "1x16x16x8x")
    (level,) = view(text, "tile_using_forall %op tile_sizes [0, 4, 4, 4]").scene(selection=[1, 2, 1])["levels"]
    assert len(level["tiles"]) == 16
    assert [slider["trips"] for slider in level["sliders"]] == [2]
    image, kernel, _ = level["tiles"][level["selected"]]["slices"]
    assert (image, kernel[3]) == ([[0, 1], [4, 10], [8, 14], [0, 3]], [4, 8])


def test_dynamic_sizes_are_stated_and_can_be_changed():
    dynamic = view(matmul("?", 8, 8), "tile_using_for %op tile_sizes [16]")
    scene = dynamic.scene()
    (name,) = scene["sizes"]
    assert f"Drawn with {name} = 100." in scene["notes"]
    assert len(scene["levels"][0]["tiles"]) == 7
    assert len(dynamic.scene(sizes={name: 32})["levels"][0]["tiles"]) == 2
    assert "no iterations" in dynamic.scene(sizes={name: 0})["notes"][0]


def test_ops_of_several_functions_are_told_apart():
    scene = view(one_op("exp", "4x", "4x") + one_op("exp", "4x", "4x", function="g")).scene()
    assert [choice["label"].split(":")[0] for choice in scene["ops"]] == ["@f", "@g"]


@pytest.mark.parametrize(("shape", "work"), [("", "computes one element"), ("5x", "computes i 0:5"), ("0x", "nothing")])
def test_the_smallest_ops_draw(shape, work):
    data, _ = picture_bundle(tfn.parse(one_op("exp", shape, shape))._module, interactive=False)
    assert work in data["text/plain"]
    assert data["image/png"].startswith("iVBOR")


def test_a_failure_to_draw_is_reported_and_not_raised(monkeypatch):
    monkeypatch.setattr(tiles, "Traces", None)
    data, _ = picture_bundle(tfn.parse(matmul(4, 4, 4))._module)
    assert data["text/plain"].startswith("No picture: drawing failed with TypeError")
