"""What a cell says once its slider has moved, in a real JupyterLab."""

import json
import re

import pytest
from lab_support import lab, run_all, write_notebook
from picture_programs import matmul
from playwright.sync_api import expect

SLIDING = """%%transform {} --slider K=0,2,3
%mm = match ops{{["linalg.matmul"]}} in %root
tile_using_forall %mm tile_sizes [4, 0, ${{K}}]"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def sliding(folder):
    """A tile size along K makes the tiles race."""
    programs = [f"%%tileir {name} --view none\n{matmul(m, 8, 4)}" for name, m in (("layer", 8), ("tall", 2**17 + 4))]
    cells = [SLIDING.format(line) for line in ("layer -o racy --force", "layer -o safe", "tall -o large --force")]
    write_notebook(folder / "sliders.ipynb", "%load_ext tilefuse_nb", *programs, *cells)
    with lab(folder) as server:
        page = server.open("sliders.ipynb")
        run_all(page)
        yield page
    assert server.errors == []


class Sliding:
    def __init__(self, page, output):
        self.cell = page.locator(".jp-CodeCell", has=page.locator(".cm-content", has_text=f"-o {output} "))
        self.verdicts = self.cell.locator(".tf-box:visible summary, .tf-box:visible > b")
        self.report, self.explorer = self.cell.locator(".tf-report:visible"), self.cell.locator(".tf-explorer")

    def press(self, key, verdict):
        self.cell.locator(".noUi-handle").press(key)
        expect(self.verdicts).to_have_text([re.compile(verdict)])


def test_a_slider_leaves_one_verdict_and_the_saved_notebook_keeps_the_first(sliding, folder):
    cell = Sliding(sliding, "racy")
    expect(cell.verdicts).to_have_text([re.compile("same values.*K = 0")])
    cell.press("ArrowRight", "Wrong: parallel iterations race.*K = 2")
    for shown in ("warning: forced", "in (2, 2)", "racy is still for K = 0"):
        expect(cell.report).to_contain_text(shown)
    expect(cell.explorer).to_contain_text("racing elements")

    sliding.evaluate("async () => { await jupyterapp.commands.execute('docmanager:save') }")
    outputs = json.loads((folder / "sliders.ipynb").read_text())["cells"][3]["outputs"]
    assert set(outputs[0]["data"]) == {"text/plain", "text/html"}  # a dead widget would hide them
    assert all(re.search("same values.*K = 0", "".join(form)) for form in outputs[0]["data"].values())
    assert "Wrong" not in json.dumps(outputs)

    cell.press("ArrowLeft", "same values.*K = 0")
    expect(cell.report).not_to_contain_text("forced")
    expect(cell.explorer).not_to_contain_text("racing elements")


def test_a_refused_value_has_no_verdict_and_no_picture(sliding):
    cell = Sliding(sliding, "safe")
    cell.press("ArrowRight", "No result with K = 2")
    expect(cell.report).to_contain_text("would race")
    expect(cell.report).not_to_contain_text("lines of IR")
    expect(cell.explorer).to_be_hidden()
    cell.press("ArrowLeft", "same values.*K = 0")
    expect(cell.explorer).to_be_visible()


def test_a_value_that_is_too_large_to_run_is_judged_by_a_proof(sliding):
    cell = Sliding(sliding, "large")
    expect(cell.verdicts).to_have_text([re.compile("same values.*K = 0")])
    cell.press("ArrowRight", "Wrong: parallel iterations race.*K = 2")
    cell.press("ArrowLeft", "same values.*K = 0")
