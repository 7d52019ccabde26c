"""The first notebook in a real JupyterLab, and a saved explorer with no kernel, in Chromium."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from lab_support import lab, new_page, run_all, write_notebook
from nbconvert import HTMLExporter
from picture_programs import BLOCKS, matmul
from playwright.sync_api import expect

import tilefuse_nb as tfn
from tilefuse_nb.viz.explorer import WIDGET_VIEW

(NOTEBOOK,) = (Path(__file__).parents[2] / "notebooks").glob("01*.ipynb")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def server(folder):
    shutil.copy(NOTEBOOK, folder)
    with lab(folder) as server:
        yield server


@pytest.fixture(scope="module")
def page(server):
    """The notebook, after Run All."""
    page = server.open(NOTEBOOK.name)
    run_all(page)
    expect(page.locator(".jp-CodeCell", has_text="--force").locator(".tf-explorer")).to_be_visible()
    return page


class Explorer:
    def __init__(self, root):
        self.root, self.readout = root, root.locator(".tf-readout")

    def open(self, view):
        self.root.get_by_role("tab", name=view).click()
        expect(self.root).to_have_attribute("data-view", view.lower())
        expect(self.root).to_have_attribute("aria-busy", "false")
        return self

    def spot(self, says):
        return self.root.locator(f'[data-says*="{says}"]').first

    def row(self, pane, text):
        return self.root.locator(f".tf-{pane} .tf-row", has_text=text).first

    def linked(self, pane):
        return self.root.locator(f".tf-{pane} .tf-row.tf-linked code")

    def lights(self, style):
        return self.root.locator(f".tf-lights .tf-{style}")


def cell_of(page, magic):
    return page.locator(".jp-CodeCell", has_text=magic)


def explorer_of(page, magic):
    return Explorer(cell_of(page, magic).locator(".tf-explorer"))


def rect(locator):
    return [float(locator.get_attribute(name)) for name in ("x", "y", "width", "height")]


def test_pointing_at_a_tile_lights_up_its_slices_its_loop_and_the_line_that_made_it(page):
    explorer = explorer_of(page, "-o fused")
    explorer.spot("block (y=1, x=2)").hover()
    expect(explorer.readout).to_have_text("block (y=1, x=2) computes m 32:64, n 64:96, k 0:48")
    expect(explorer.lights("code")).to_have_text(["[32:64, 0:48]", "[0:48, 64:96]", "[32:64, 64:96]"])
    x, y, width, height = rect(explorer.root.locator(".tf-marks .tf-frame").last)
    expected = [x + width * 2 / 3, y + height / 2, width / 3, height / 2]
    assert rect(explorer.lights("slice").last) == pytest.approx(expected, abs=0.1)
    expect(explorer.linked("script")).to_have_text([re.compile("tile_using_forall %relu")])
    expect(explorer.linked("nest")).to_have_text([re.compile("^forall"), re.compile("sum_k")])


def test_lines_light_up_each_other_and_the_picture(page):
    explorer = explorer_of(page, "-o fused")
    explorer.root.get_by_role("button", name="IR").click()
    explorer.row("ir", "linalg.fill").hover()
    expect(explorer.linked("script")).to_have_text([re.compile("^%fill = match"), re.compile("^%fill_tile = fuse")])
    explorer.row("script", "tile_using_forall").hover()
    expect(explorer.linked("ir").first).to_contain_text("scf.forall")
    assert rect(explorer.root.locator("rect.tf-linked")) == rect(explorer.root.locator(".tf-marks .tf-frame").first)


def test_steps(page):
    explorer = explorer_of(page, "-o fused").open("Steps")
    explorer.row("script", "%matmul_tile = fuse").click()
    expect(explorer.row("script", "%matmul_tile holds")).to_contain_text("linalg.matmul")
    expect(explorer.root.locator(".tf-removed", has_text="%2 = linalg.matmul")).to_have_count(1)
    expect(explorer.root.locator(".tf-added", has_text="linalg.matmul")).to_have_count(1)
    expect(explorer.root.locator(".tf-verdict")).to_contain_text("Same values")


def test_fusion_and_cost(page):
    explorer = explorer_of(page, "-o threaded").open("Fusion")
    explorer.spot("block (y=1, x=0)").hover()
    expect(explorer.readout).to_contain_text("%2[32:64, 0:32]")
    explorer.spot("linalg.fill").hover()
    expect(explorer.linked("nest")).to_have_text(["    %1[i, j] = 0"])

    explorer.open("Cost").spot("the original program").hover()
    expect(explorer.readout).to_contain_text(f"{2 * 64 * 96 * 48 + 2 * 64 * 96:,} operations")
    expect(explorer.linked("script")).to_have_text(["the original program"])
    explorer.root.get_by_label("beside").select_option("the original program")
    expect(explorer.root.locator(".tf-title", has_text="loop levels of")).to_have_count(2)


def test_threads_and_memory(page):
    explorer = explorer_of(page, "-o threaded").open("Threads")
    explorer.spot("block (y=1, x=2)").click()
    explorer.spot("%2[40:48, 64:72] belongs").hover()
    expect(explorer.readout).to_contain_text("thread 4 (y=1, x=0, warp 0, lane 4)")
    assert rect(explorer.lights("lit")) == rect(explorer.spot("lane 4) updates"))

    explorer.open("Memory").spot("load from %arg0").click()
    expect(explorer.root.locator(".tf-title-line")).to_contain_text("load from %arg0")
    explorer.spot("lane 4:").hover()
    expect(explorer.readout).to_contain_text(f"bytes {8 * 48 * 4}:")


def test_the_keyboard_reaches_tabs_lines_and_tiles(page):
    explorer = explorer_of(page, "-o blocked").open("Fusion")
    page.mouse.move(0, 0)
    page.keyboard.press("ArrowLeft")
    expect(explorer.root).to_have_attribute("data-view", "tiles")
    explorer.root.locator(".tf-nest .tf-rows").focus()
    for key in ("Home", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(explorer.root.locator(".tf-title-line")).to_contain_text("linalg.matmul")
    for key in ("End", "Enter"):
        page.keyboard.press(key)
    expect(explorer.readout).to_contain_text("block (y=0, x=1)")
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(explorer.root).to_have_attribute("aria-busy", "false")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(explorer.readout).to_contain_text("block (y=1, x=2) computes")


def test_a_slider_redraws_and_the_scrubber_plays(page):
    explorer = explorer_of(page, "--slider")
    cell_of(page, "--slider").locator(".noUi-handle").press("ArrowRight")
    expect(explorer.root.locator(".tf-title", has_text="steps")).to_have_text("3 steps")
    expect(cell_of(page, "--slider").locator(".widget-html")).to_contain_text("Same values")
    explorer.root.get_by_role("button", name="Play").click()
    expect(explorer.readout).to_contain_text("time 2 of 0…2: step %k=32")
    expect(explorer.root.get_by_role("button", name="Play")).to_be_visible()


def test_a_failed_check_opens_on_its_counterexample(page):
    explorer = explorer_of(page, "--force")
    expect(explorer.root.locator(".tf-title").first).to_have_text("racing elements")
    expect(explorer.root.locator(".tf-guilty")).to_have_count(2)
    with page.expect_download() as download:
        explorer.root.get_by_role("button", name="Save").click()
    assert "racing elements" in download.value.path().read_text()


def test_the_dark_theme_has_light_ink(page):
    page.evaluate("() => { jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'}) }")
    expect(explorer_of(page, "--force").root.locator(".tf-title").first).to_have_css("fill", "rgb(255, 255, 255)")


def test_nothing_was_logged_as_an_error(server, page):
    assert server.errors == []


def command(page, name):
    page.evaluate("async (name) => { await jupyterapp.commands.execute(name) }", name)


def test_pictures_outlive_their_kernel(server, folder):
    script = '%mm = match ops{["linalg.matmul"]} in %root\ntile_using_for %mm tile_sizes [${T}]'
    write_notebook(
        file := folder / "work.ipynb",
        "%load_ext tilefuse_nb\nimport tilefuse_nb as tfn",
        f"%%tileir layer --view none\n{matmul(8, 8, 4)}",
        f"%%transform layer -o tiled --slider T=2,4\n{script}",
        "tfn.explore(tiled)",
        f"table = tfn.sweep(layer, {script!r}, {{'T': [2]}}, check=False)",
    )
    page = server.open(file.name)
    run_all(page)
    sliding, plain = explorer_of(page, "--slider"), explorer_of(page, "tfn.explore")
    plain.open("Cost")
    expect(page.locator("progress")).to_have_count(0)
    command(page, "docmanager:save")
    saved = nbformat.read(file, 4)
    assert [output.data for output in saved.cells[-1].outputs] in ([{}], [])

    kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    page.evaluate(f"() => {{ {kernel}.requestExecute({{code: 'import time; time.sleep(600)'}}) }}")
    plain.root.get_by_role("tab", name="Tiles").click()  # it is never answered
    page.evaluate(f"async () => {{ await {kernel}.restart() }}")
    expect(plain.root.get_by_role("alert")).to_contain_text("Run the cell again")
    cell_of(page, "--slider").locator(".noUi-handle").press("ArrowRight")
    expect(sliding.root.get_by_role("alert")).to_contain_text("Run the cell again")

    bar = {WIDGET_VIEW: {"model_id": "0", "version_major": 2}, "text/plain": "  0%|   | 0/2 [00:00<?, ? points/s]"}
    saved.cells[-1].outputs = [nbformat.v4.new_output("display_data", bar)]  # as version 0.1 left it
    exported, _ = HTMLExporter(template_name="basic").from_notebook_node(saved)
    assert exported.count("data:image/png") == 2
    for cell in saved.cells:
        cell.metadata.trusted = True  # or JupyterLab would not try its widgets
    saving = "async (content) => { await jupyterapp.serviceManager.contents.save('handed-in.ipynb', content) }"
    page.evaluate(saving, {"type": "notebook", "format": "json", "content": saved})
    page.close()
    page = server.open("handed-in.ipynb")
    notebook = page.locator(".jp-Notebook:visible")
    expect(notebook.locator(".tf-stand-in")).to_have_count(4)
    expect(notebook.locator(".tf-stand-in img:visible")).to_have_count(2)
    notebook.locator(".tf-stand-in img").last.click()
    expect(notebook.get_by_text("Run the cell again")).to_be_visible()
    expect(notebook).to_contain_text("Same values")
    expect(notebook).not_to_contain_text(re.compile("widget|0/2"))
    page.close()


def test_a_saved_explorer_needs_no_kernel_and_no_network(server, tmp_path):
    name = "</script><img src=x>"
    script = f"""%mm = match ops{{["linalg.matmul"]}} in %root  // {name}
    %tile, %blocks = tile_using_forall %mm tile_sizes [4, 4] {BLOCKS}
    tile_using_for %tile tile_sizes [0, 0, 2]"""
    tfn.explore(tfn.parse(matmul(8, 8, 4)).transform(script)).save(file := tmp_path / "explorer.html")
    errors, requests = [], []
    page = new_page(server.chromium, errors)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    explorer = Explorer(page.locator(".tf-explorer"))

    explorer.spot("block (y=1, x=1)").click()
    explorer.spot("block (y=1, x=1) / step %k=2").hover()
    expect(explorer.lights("code")).to_have_text(["[4:8, 2:4]", "[2:4, 4:8]", "[4:8, 4:8]"])
    explorer.root.get_by_role("button", name="Play").click()
    expect(explorer.readout).to_contain_text("time 1 of")
    for view in ("Fusion", "Threads", "Memory", "Cost", "Steps"):
        explorer.open(view)
    explorer.row("script", name).click()
    expect(explorer.row("script", "%mm holds")).to_be_visible()
    assert (errors, requests, page.locator("img").count()) == ([], [file.as_uri()], 0)
