"""The first notebook in a real JupyterLab, and a saved explorer with no kernel, in Chromium."""

import random
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from lab_support import lab, new_page, run_all, write_notebook
from nbconvert import HTMLExporter
from picture_programs import BLOCKS, gpu_layer, matmul
from playwright.sync_api import expect

import tilefuse_nb as tfn
from tilefuse_nb.viz import archive
from tilefuse_nb.viz.choice import NEW_VIEW
from tilefuse_nb.viz.explorer import WIDGET_VIEW
from tilefuse_nb.viz.pages import Page

(NOTEBOOK,) = (Path(__file__).parents[2] / "notebooks").glob("01*.ipynb")
pytestmark = pytest.mark.slow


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
    expect(explorer.root.locator(".tf-verdict")).to_contain_text("same values")
    expect(explorer.root.locator(".tf-verdict summary code")).to_have_text("layer")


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
    expect(cell_of(page, "--slider").locator(".widget-html")).to_contain_text("same values")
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


def test_controls_keep_their_keys(page):
    explorer, cells = explorer_of(page, "--slider"), page.locator(".jp-CodeCell").count()
    scrubber, menu = explorer.root.get_by_label("time"), explorer.root.get_by_label("rows")
    for key, time in (("Home", 0), ("ArrowRight", 1), ("ArrowUp", 2), ("ArrowDown", 1), ("ArrowLeft", 0)):
        scrubber.press(key)
        expect(explorer.readout).to_contain_text(f"time {time} of")
        expect(scrubber).to_be_focused()
    for key, chosen in (("m", "m"), ("ArrowDown", "n")):
        menu.press(key)
        expect(explorer.root).to_have_attribute("aria-busy", "false")
        expect(menu).to_have_value(chosen)
        expect(menu).to_be_focused()
    cell_of(page, "--slider").locator(".noUi-handle").press("m")
    assert page.locator(".jp-CodeCell").count() == cells


def test_the_sentence_names_the_tile_that_was_clicked(page):
    explorer = explorer_of(page, "-o threaded").open("Tiles")
    explorer.spot("block (y=0, x=0) computes").click()
    page.mouse.move(0, 0)
    expect(explorer.spot("block (y=0, x=0) / thread")).to_be_attached()
    expect(explorer.readout).to_contain_text("block (y=0, x=0) / thread")


MEASURE = """(root) => {
  const texts = [...root.querySelectorAll("svg text, .tf-row *")];
  const size = (text) => parseFloat(getComputedStyle(text).fontSize) * (text.getScreenCTM?.().a ?? 1);
  const boxes = root.querySelectorAll(".tf-canvas, :is(.tf-script, .tf-nest) :is(.tf-rows, code)");
  return [Math.min(...texts.map(size)), Math.max(...[...boxes].map((box) => box.scrollWidth - box.clientWidth))];
}"""


def test_a_narrow_window_wraps_panels_and_lines_and_shrinks_nothing(page):
    explorer = explorer_of(page, "-o threaded")
    page.set_viewport_size({"width": 960, "height": 1000})
    for view in ("Fusion", "Threads", "Tiles"):
        explorer.open(view)
        page.wait_for_function(f"(root) => ({MEASURE})(root)[1] <= 0", arg=explorer.root.element_handle())
        assert explorer.root.evaluate(MEASURE)[0] >= 11
    explorer.spot("block (y=1, x=2) computes").hover()
    x, y, width, height = rect(explorer.root.locator(".tf-marks .tf-frame").last)
    expected = [x + width * 2 / 3, y + height / 2, width / 3, height / 2]
    assert rect(explorer.lights("slice").last) == pytest.approx(expected, abs=0.1)
    page.set_viewport_size({"width": 1400, "height": 1000})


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
    expect(notebook).to_contain_text("same values")
    expect(notebook).not_to_contain_text(re.compile("widget|0/2"))
    page.close()

    saved.cells[0].source += "  # another's, and so not trusted"
    nbformat.write(saved, folder / "untrusted.ipynb")
    page = server.open("untrusted.ipynb")
    page.locator(".jp-Notebook:visible .jp-RenderedImage img").last.click()
    expect(page.get_by_text("Run the cell again")).to_be_visible()
    expect(page.locator(".tf-stand-in")).to_have_count(0)
    page.close()


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(archive, "_BUDGET", {True: 5_000_000, False: 2_000_000})


def saved_explorer(server, explorer, file):
    explorer.save(file)
    page = new_page(server.chromium, errors := [])
    page.goto(file.as_uri())
    expect(page.locator(".tf-readout")).not_to_be_empty()
    return Explorer(page.locator(".tf-explorer")), errors


CLICK = """async (target) => {
  const root = target.closest(".tf-explorer");
  target.dispatchEvent(new MouseEvent("click"));
  do await new Promise(setTimeout); while (root.ariaBusy === "true");
  const parts = [".tf-alert", ".tf-notice", ".tf-readout", "output"];
  const texts = parts.map((part) => root.querySelector(part)?.textContent);
  return [...texts, [...root.querySelectorAll("[data-says]")].map((spot) => spot.dataset.says)];
}"""


def test_a_saved_explorer_answers_clicks_as_a_kernel_would(server, tmp_path, little_room):
    live = tfn.explore(gpu_layer(10, 8, 6, block=6, step=4, threads=2), at=[0] * 5)
    explorer, errors = saved_explorer(server, live, tmp_path / "nest.html")
    shown, chance = live._page, random.Random(0)
    for turn in range(10):
        if turn % 5 == 4:
            view = "threads" if shown.choice.view == "tiles" else "tiles"
            target, patch = explorer.root.get_by_role("tab", name=view), {**NEW_VIEW, "view": view}
        else:
            picks = [(n, spot.pick) for n, spot in enumerate(shown.scene.spots) if spot.pick and spot.pick["at"]]
            number, patch = chance.choice(picks)
            target = explorer.root.locator("[data-says]").nth(number)
        shown = Page(shown.history, shown.choice._replace(**patch))
        scene = shown.scene
        time = next((f"{each.value} of 0…{each.most}" for each in scene.controls if each.kind == "player"), None)
        assert target.evaluate(CLICK) == ["", "", scene.rest.says, time, [spot.says for spot in scene.spots]]
    assert errors == []


def test_a_saved_explorer_of_a_large_nest_offers_only_what_it_holds(server, tmp_path, little_room):
    large = tfn.explore(gpu_layer(4096, 64, 512, block=64, step=8, threads=2))
    explorer, errors = saved_explorer(server, large, tmp_path / "large.html")
    zones, chance = explorer.root.locator(".tf-zone"), random.Random(0)
    for level in (0, 0, 1, 1, 2):  # zoom in on the blocks, pick one, and so on down to a thread
        says = (target := zones.nth(level).locator(".tf-pickable").last).get_attribute("data-says")
        alert, notice, readout, *_ = target.evaluate(CLICK)
    assert (alert, notice, readout) == ("", "", says) and "thread (y=1, x=1)" in says
    expect(explorer.root.locator(".tf-opens").first).to_be_attached()
    zones.first.locator("rect:not(.tf-pickable)").first.dispatch_event("click")
    expect(explorer.root.locator(".tf-notice")).to_contain_text("Those with a dot open")

    explorer.root.get_by_role("button", name="Zoom out of the blocks").press("Enter")
    expect(explorer.spot("1 blocks compute")).to_be_attached()
    expect(zones.first).to_be_focused()
    zones.first.blur()  # or the sentence would be of the keyboard's tile
    for _ in range(15):
        offered = explorer.root.locator(".tf-zone .tf-pickable")
        says = (target := offered.nth(chance.randrange(offered.count()))).get_attribute("data-says")
        alert, notice, readout, *_ = target.evaluate(CLICK)
        is_one_tile = " computes " in says
        assert not alert and (not is_one_tile or readout.startswith(says.partition(" computes ")[0]))
    assert errors == [] and explorer.root.locator("input[type=number]").count() == 0


def test_a_saved_explorer_needs_no_kernel_and_no_network(server, tmp_path, little_room):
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
