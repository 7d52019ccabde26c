"""Figures and files."""

from xml.etree import ElementTree

import numpy as np
import pytest
from picture_programs import fused_stencil, matmul, one_op, scheduled
from PIL import Image

import tilefuse_nb as tfn


def test_a_view_saves_as_svg_png_and_pdf_in_either_theme(tmp_path):
    explorer = tfn.explore(fused_stencil([1, 0]), "fusion")
    for name in ("view.svg", "view.pdf", "light.PNG"):
        explorer.save(tmp_path / name)
    explorer.save(tmp_path / "dark.png", theme="dark")
    assert "40 computed for 25 elements" in ElementTree.parse(tmp_path / "view.svg").getroot().itertext()
    assert (tmp_path / "view.pdf").read_bytes().startswith(b"%PDF")
    light, dark = (np.asarray(Image.open(tmp_path / name).convert("L")) for name in ("light.PNG", "dark.png"))
    assert np.median(dark) < 64 < 192 < np.median(light)


def test_an_svg_keeps_the_indents_of_a_listing(tmp_path):
    tfn.explore(fused_stencil([1, 0]), "steps").save(tmp_path / "steps.svg")
    texts = [text for text in ElementTree.parse(tmp_path / "steps.svg").iterfind("{*}text") if text.text[:2] == "  "]
    assert texts and all(text.get("{http://www.w3.org/XML/1998/namespace}space") == "preserve" for text in texts)


def test_the_scrubber_saves_as_a_gif_with_a_frame_for_each_step(tmp_path):
    tfn.explore(scheduled(one_op("exp", "10x", "10x"), "tile_using_for %op tile_sizes [4]")).save(tmp_path / "run.gif")
    assert Image.open(tmp_path / "run.gif").n_frames == 3


def test_a_name_stays_text_in_a_figure(tmp_path):
    name = "<b>$x^$</b>"
    tfn.explore(tfn.parse(one_op("exp", "4x", "4x", function=f'"{name}"')), "cost").save(tmp_path / "cost.svg")
    assert f"cost of @{name}" in ElementTree.parse(tmp_path / "cost.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("name", "theme", "message"),
    [
        ("a.jpg", "light", "End its name in .svg"),
        ("a.png", "blue", "no theme"),
        ("missing/a.svg", "light", "cannot write"),
        ("a.gif", "light", "nothing to animate"),
    ],
)
def test_what_cannot_be_saved_is_refused(tmp_path, name, theme, message):
    explorer = tfn.explore(scheduled(matmul(4, 4, 4), "tile_using_forall %op tile_sizes [2]"))
    with pytest.raises(tfn.Error, match=message):
        explorer.save(tmp_path / name, theme)
    assert not list(tmp_path.iterdir())
