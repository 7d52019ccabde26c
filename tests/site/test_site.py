"""A built site in Chromium, as a student and a reviewer use it. One file, so that one worker builds it once."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
import zipfile
import zlib
from functools import partial
from urllib.parse import urljoin, urlsplit
from xml.etree import ElementTree

import pytest
import wide_cases
from lab_support import browser, write_notebook
from playwright.sync_api import expect
from site_support import (
    CELLS,
    add_cell,
    errors_in,
    open_notebook,
    run_cells,
    run_new_cell,
    run_unseen,
    served,
    student,
    text_of,
    wait_for_kernel,
)
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.course import NOTEBOOKS

pytestmark = pytest.mark.slow

LESSONS = sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))
MATMUL = """func.func @f(%a: tensor<20x12xf32>, %b: tensor<12x30xf32>, %c: tensor<20x30xf32>) -> tensor<20x30xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<20x12xf32>, tensor<12x30xf32>)
                     outs(%c : tensor<20x30xf32>) -> tensor<20x30xf32>
  return %r : tensor<20x30xf32>
}"""
MATCH = '%op = match value "%r" in %root\n'
TILE = MATCH + "tile_using_for %op tile_sizes [7]"
SETUP = f"%load_ext tilefuse_nb\nimport tilefuse_nb as tfn\nMATCH, plain = {MATCH!r}, tfn.parse({MATMUL!r})"
HANGS = """
import time
from tilefuse_nb import extending as ext

@ext.transform()
def wait_if(edit, op, *, size: int):
    if size == 3:
        print("waiting")
    while size == 3:
        time.sleep(0.5)
"""
WAITS = "tfn.sweep(plain, MATCH + 'wait_if %op {size = ${S}}', {'S': [2, 3, 4]}, timeout=TIMEOUT)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require("npm")
    root = tmp_path_factory.mktemp("host")
    (own := root / "week 1").mkdir()
    write_notebook(own / "own.ipynb", SETUP)
    (own / "matmul.mlir").write_text(MATMUL)
    shutil.copy(wide_cases.__file__, own)
    subprocess.run(["tilefuse", "site", root / "~ada/course", "--notebooks", own], check=True)
    return root


@pytest.fixture(scope="module")
def site(folder):
    with served(folder) as address:
        yield f"{address}~ada/course/"


@pytest.fixture(scope="module")
def chromium():
    with browser() as chromium:
        yield chromium


@pytest.fixture
def page(chromium):
    with student(chromium) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def lab(chromium, site):
    with student(chromium) as context:
        (page := context.new_page()).goto(site)
        expect(page.get_by_role("heading", name="A course on tiling and fusion")).to_be_visible()
        yield page


def fragment_of(work, version=1):
    """From the manual's account of the format, and not from the page's code."""
    return f"#v{version}=" + base64.urlsafe_b64encode(zlib.compress(json.dumps(work).encode())).decode().rstrip("=")


def solution_to(lesson):
    page = NOTEBOOKS / "solutions" / lesson.replace(".ipynb", ".md")
    return re.search(r"(?s)```python\n(.*?)\n```", page.read_text(encoding="utf-8"))[1]


def test_a_student_points_at_a_tile_passes_an_exercise_and_reloads(page, site):
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    open_notebook(page, site, LESSONS[0])
    run_cells(page, range(7))
    cell = page.locator(".jp-CodeCell", has_text="-o blocked")
    cell.locator("[data-says^='block (y=1, x=2) computes']").hover()
    expect(cell.locator(".tf-readout")).to_contain_text("d0 32:64, d1 64:96")
    expect(cell.locator(".cm-line span", has_text="tile_using_forall")).to_have_css("font-weight", "700")
    for view in ("Steps", "Fusion", "Threads", "Memory", "Cost", "Tiles"):
        cell.get_by_role("tab", name=view).click()
        expect(cell.locator(".tf-explorer")).to_have_attribute("data-view", view.lower())
        expect(cell.locator(".tf-alert")).to_be_empty()
    with page.expect_download() as download:
        cell.get_by_role("button", name="Save").click()
    assert "2 \N{MULTIPLICATION SIGN} 3 blocks" in ElementTree.parse(download.value.path()).getroot().itertext()

    page.locator(".jp-DirListing-item", has_text=LESSONS[3][:9]).dblclick()
    page.wait_for_function("path => jupyterapp.shell.currentWidget.context?.path === path", arg=LESSONS[3])
    wait_for_kernel(page)
    answer = next(n for n, cell in enumerate(page.evaluate(CELLS)) if "answer" in cell["metadata"].get("tags", ()))
    assert text_of(run_cells(page, [1, 3, 4, 5, answer, answer + 1])[answer + 1]).startswith("Not yet")
    page.locator(".jp-CodeCell:visible", has_text="%%transform square -o answer").locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(solution_to(LESSONS[3]))
    assert text_of(run_cells(page, [answer, answer + 1])[answer + 1]).startswith("Passed")

    page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")  # with no Ctrl+S
    page.reload()
    wait_for_kernel(page)
    page.locator(".lm-TabBar-tab", has_text=LESSONS[3][:9]).click()
    cells = page.evaluate(CELLS)
    assert cells[answer]["source"] == solution_to(LESSONS[3]) and text_of(cells[answer + 1]).startswith("Passed")
    still = page.locator(".jp-CodeCell:visible", has_text="--slider M").locator(".tf-stand-in img")
    expect(still).not_to_have_js_property("naturalWidth", 0)
    assert {urlsplit(url).hostname for url in requests if url.startswith("http")} == {"127.0.0.1"}


def facts_in(text):
    """Without what a verdict says of its method: a tab tries what a computer proves."""
    text = text.replace("Proved for all sizes and inputs", "Same on the inputs tried")
    return [
        line.rstrip()
        for line in text.splitlines()
        if not re.match(r" *(Tried|Sizes|No proof|Proved (@|except)|$)", line)
    ]


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_says_what_it_does_on_a_computer(lab, name):
    for before, after in zip(*run_unseen(lab, name), strict=True):
        tags, text = before["metadata"].get("tags", ()), text_of(after)
        assert bool(errors_in(after)) == ("raises-exception" in tags), text
        is_alike = "nbval-ignore-output" not in tags and not name.startswith("17-")  # which shows the prover's findings
        if is_alike and "browser tab" not in "\n".join(facts_in(text)):
            assert facts_in(text) == facts_in(text_of(before))


@pytest.fixture(scope="class")
def run(lab, site):
    open_notebook(lab, site, "week 1/own.ipynb")
    run_cells(lab)
    return partial(run_new_cell, lab)


class TestInALecturersNotebook:
    def test_a_cell_reads_a_file_beside_it(self, run):
        assert "30 points" in run("%tileir read matmul.mlir")
        run("import wide_cases\nwith open('new.py', 'w') as file: file.write('ANSWER = 42')")
        assert run("import new\nnew.ANSWER") == "42"

    def test_figures_past_32_bits_are_the_native_ones(self, run):
        figures = run("import json, wide_cases\nprint(json.dumps(wide_cases.figures()))").splitlines()[-1]
        assert json.loads(figures) == json.loads(json.dumps(wide_cases.figures()))

    @pytest.mark.parametrize(
        "cell",
        [
            "%tiletime plain",
            "%tilerun plain --backend cuda",
            "plain.compile('cuda-sim')",
            "tfn.check(plain, plain, backend='cpu')",
            "tfn.from_onnx('matmul.mlir')",
            "tfn.explore(plain).figure()",
        ],
    )
    def test_what_a_tab_lacks_is_said_in_one_line(self, run, cell):
        assert re.fullmatch(r"Skipped: .* needs .*", run(cell))

    def test_what_can_go_without_a_compiler_does(self, run):
        assert "__global__" in run("%tilesource plain --backend cuda") and "_on_cpu" in run("%tilesource plain")
        said = run(f"%%transform plain --backend cpu\n{TILE}")
        assert said.startswith("The kernel is not checked") and "Same on the inputs tried" in said and "3 steps" in said
        assert "op by op" in run("%tiletime plain --backend numpy")

    def test_a_sweep_has_the_native_rows_and_outlives_a_hang(self, run):
        script, grid = MATCH + "tile_using_forall %op tile_sizes [${M}, 0, ${K}]", {"M": [3, 20], "K": [0, 5]}
        rows = run(f"import json\nprint(json.dumps(tfn.sweep(plain, {script!r}, {grid}, time='cpu', progress=False)))")
        assert rows.splitlines()[-1] == json.dumps(tfn.sweep(tfn.parse(MATMUL), script, grid, progress=False))
        run(HANGS)
        said = run(f"[row['status'] for row in {WAITS.replace('TIMEOUT', '3')}]")
        assert said.endswith("['same', 'timed out', 'same']")

    def test_stop_ends_a_running_cell_and_keeps_its_rows(self, lab, run):
        run(HANGS)
        number = add_cell(lab, f"table = {WAITS.replace('TIMEOUT', '1000')}")
        lab.evaluate("n => void (jupyterapp.shell.currentWidget.content.activeCellIndex = n)", number)
        lab.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
        expect(lab.locator(".jp-mod-active .jp-OutputArea", has_text="waiting")).to_be_visible()
        lab.get_by_role("button", name="Interrupt the kernel").click()
        wait_for_kernel(lab)
        assert run("len(table), table.unfinished") == "(1, [{'S': 3}, {'S': 4}])"

    def test_a_missing_package_is_fetched_as_it_is_imported(self, run, folder, site):
        with zipfile.ZipFile(wheel := folder / "made_up.whl", "w") as archive:
            archive.writestr("PIL/__init__.py", "import numpy\nANSWER = int(numpy.sum([40, 2]))")
        entry = "import importlib, pyodide_js\nentry = pyodide_js.lockfile.packages.pillow\n"
        run(entry + f"entry.file_name = {urljoin(site, '/made_up.whl')!r}")
        assert "could not be fetched" in run("importlib.import_module('PIL')")  # its hash is not the listed one
        run(f"entry.sha256 = {hashlib.sha256(wheel.read_bytes()).hexdigest()!r}")
        assert run("importlib.import_module('PIL').ANSWER") == "42"


def test_a_shared_link_opens_on_its_schedule_in_another_browser(page, chromium, site):
    script = MATCH + "// größer, <b>\ntile_using_forall %op num_threads [0, 0, 3]"
    page.goto(f"{site}playground/")
    expect(page.locator(".tf-verdict.tf-same")).to_be_visible()
    page.fill("#program", MATMUL)
    page.fill("#script", script)
    expect(page.locator("#error")).to_contain_text("script:3:1: error: threads would race")
    expect(page.locator(".faulty")).to_have_text(script.splitlines()[2])
    expect(page.locator(".tf-verdict")).to_be_hidden()  # it spoke of the earlier text
    page.get_by_label("Force").check()
    expect(page.locator(".tf-verdict.tf-differs")).to_be_visible()
    page.get_by_role("tab", name="Cost").click()
    page.get_by_role("button", name="Copy link").click()
    expect(page.locator("#link")).to_be_visible()
    link = page.input_value("#link")
    data = link.removeprefix(f"{site}playground/#v1=")
    work = {"program": MATMUL, "script": script, "force": True, "view": "cost"}
    assert json.loads(zlib.decompress(base64.urlsafe_b64decode(data + "=="))) == work

    page.goto(f"{site}playground/index.html")
    expect(page.locator("#script")).to_have_value(script)
    large = {"program": MATMUL.replace("20x", "4000x").replace("30x", "4000x").replace("12x", "1000x"), "script": TILE}
    page.goto(f"{site}playground/index.html{fragment_of(large)}")
    expect(page.locator("#state")).to_contain_text("Run checks it")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#state")).to_have_text("Not checked yet…")
    for name in ("Fusion", "Cost"):
        page.get_by_role("tab", name=name).click()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#state")).to_contain_text("Run checks it")
    expect(page.locator(".tf-alert")).to_be_empty()
    page.locator("#script").press("Enter")
    assert json.loads(page.evaluate("Object.values(localStorage)[0]"))["script"] == script  # the draft is left alone

    with student(chromium) as reviewer:
        (other := reviewer.new_page()).goto(f"{link}.")  # as at the end of a sentence
        expect(other.locator(".tf-verdict.tf-differs")).to_contain_text("race")
        expect(other.get_by_role("tab", name="Cost")).to_have_attribute("aria-selected", "true")
        expect(other.locator("#program")).to_have_value(MATMUL)


def test_a_links_text_stays_text_and_a_bad_link_says_why(page, site):
    name = "<img src=x onerror=alert(1)>"
    good = {"program": MATMUL.replace("@f", f'@"{name}"').replace("\n", "\r\n"), "script": "", "view": "cost"}
    page.goto(f"{site}playground/{fragment_of(good)}")
    expect(page.locator(".tf-title-line")).to_contain_text(name)
    for fragment, words in [
        (fragment_of(good | {"script": "${__import__('js').fetch('ran')}"}), "script:1:1: error"),
        (fragment_of(good)[:-9], "damaged or cut short"),
        (fragment_of(good, version=2), "newer playground"),
        (fragment_of(good | {"program": " " * 2**24}), "at most 1,048,576 bytes"),
        (fragment_of([1]), "damaged"),
        (fragment_of(good | {"program": name}), name),
    ]:
        page.goto(f"{site}playground/{fragment}")
        expect(page.locator("#error")).to_contain_text(words)
    expect(page.locator("img")).to_have_count(0)
