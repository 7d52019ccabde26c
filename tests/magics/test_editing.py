"""Highlighting, completion and the reference magic."""

import inspect
from unittest.mock import patch

import nbformat
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from lab_support import lab, run_all, write_notebook
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from pygments.lexers import get_lexer_by_name
from traitlets.config import Config

import tilefuse_nb as tfn
from tilefuse_nb.magics.tilehelp import step_names
from tilefuse_nb.script.pattern_sets import pattern_names

LAYER = """#map = affine_map<(d0) -> (d0)>
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> { // a "comment"
  %neg = linalg.negf ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %neg : tensor<8xf32>
}"""
MATCH = '%op = match ops{["linalg.negf"]} in %root\n'
TILE = "%tile, %loop = tile_using_for %op tile_sizes [${T}]\n"


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}, "Completer": {"use_jedi": False}}))
    tfn.load_ipython_extension(shell)
    layer = tfn.parse(LAYER)
    shell.user_ns.update(T=4, lazy=3, layer=layer, tiled=layer.transform(MATCH + TILE.replace("${T}", "4")))
    return shell


def completed(shell, cell):
    """The last word of the cell, as each completion would leave it."""
    with provisionalcompleter():
        offers = list(shell.Completer.completions(cell + "\nmore text", len(cell)))
    return {(cell[: offer.start] + offer.text).split()[-1] for offer in offers}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%%transform la", {"layer"}),
        ("x = 1\n%tilecheck layer ti", {"tiled"}),
        ("%%transform layer --f", {"--force"}),
        ("%tilehelp tile_u", {"tile_using_for", "tile_using_forall"}),
        ("%%transform layer\n%a, %b = tile_u", {"tile_using_for", "tile_using_forall"}),
        ("%%transform layer\n%a = transform.structured.gene", {"transform.structured.generalize"}),
        ("%%transform layer\n" + MATCH + "tile_using_forall %op tile_", {"tile_sizes"}),
        ("%%transform layer\n" + MATCH + "generalize %", {"%root", "%op"}),
        ("%%transform layer\n" + MATCH + TILE + "generalize %", {"%root", "%tile", "%loop"}),
        ("\n%%transform -o out tiled\npeel %", {"%root", "%tile", "%loop"}),
        ("%%transform unknown\n%mine = oops\npeel %m", {"%mine"}),
        ('%%transform tiled\nmatch ops{["scf.f', {'ops{["scf.for'}),
        ('%%transform layer\nmatch value "%n', {'"%neg'}),
        ("%%transform layer\napply_patterns to %root {\n  canon", {"canonicalization"}),
        ("%%transform layer\nunroll %loop {factor = ${la", {"${lazy"}),
        ("%%tileir new\n  %r = linalg.batch_matm", {"linalg.batch_matmul"}),
        ("%%tileir new\n" + LAYER[: LAYER.rindex("eg :")], {"%neg"}),
        ("%%tileir new\n!matrix = tensor<4x4xf32>\nfunc.func @f(%a: !mat", {"!matrix"}),
        ("%%tileir new\n" + LAYER + "\n  %r = call @m", {"@main"}),
        ("%%tileir new\n  %r = tensor.empty() : tens", {"tensor"}),
        ("%%tileir new\n  %r = linalg.add in", {"ins", "index", "indexing_maps"}),
        ("%%tileir new\n  %r = linalg.add ins(%a : f32)\n    ou", {"outs"}),
        ("%%transform layer\ntile_using_forall %op tile_sizes [4] (mapping = [#gpu.b", {"[#gpu.block"}),
        ("%tilehelp edit.c", {"edit.carry"}),
        ("la", {"layer", "lazy", "lambda"}),
    ],
)
def test_tab_offers_what_can_stand_there(shell, cell, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # IPython offers files too
    assert {word for word in completed(shell, cell) if not word.startswith("%%")} == expected


def test_a_reload_leaves_one_completer_around_ipythons(shell):
    tfn.load_ipython_extension(shell)
    with patch("tilefuse_nb.magics.completion._offer", return_value=None) as offer:
        assert "lazy" in completed(shell, "laz")
    assert offer.call_count == 1


def helped(shell, name):
    with patch("tilefuse_nb.magics.tilehelp.display") as display:
        shell.run_line_magic("tilehelp", name)
    return display.call_args.args[0]["text/markdown"]


def test_every_listed_name_has_a_reference_with_an_example(shell):
    assert "`tile_using_forall`" in helped(shell, "")
    for name in step_names() + pattern_names():
        assert "```mlir" in helped(shell, name)
    assert "num_threads" in helped(shell, "transform.structured.tile_using_forall")
    with pytest.raises(tfn.Error, match="Did you mean `peel`"):
        helped(shell, "peal")


def test_every_call_of_the_extending_api_has_a_reference(shell):
    for owner, kind in {"edit": tfn.extending.Editor, "op": tfn.extending.Op, "value": tfn.extending.Value}.items():
        for name in (name for name in dir(kind) if not name.startswith("_")):
            assert inspect.getdoc(getattr(kind, name)) in helped(shell, f"{owner}.{name}")
            assert f"`{owner}.{name}" in helped(shell, owner)
    assert "`edit.carry`" in helped(shell, "")
    assert "edit.tile(op, box, *, outputs=(), inputs=None)" in helped(shell, "edit.tile()")
    assert helped(shell, "slice.box") == helped(shell, "op.box")
    assert "The least" in helped(shell, "ext.minimum")
    with pytest.raises(tfn.Error, match=r"Did you mean `edit\.carry`"):
        helped(shell, "edit.cary")


def test_a_users_step_is_completed_and_described(shell):
    for _ in range(2):

        @tfn.extending.transform(consumes=["op"])
        def skew(edit, op, *, factor=1):
            """Leans the loops."""

    assert completed(shell, "%%transform layer\nske") == {"skew"}
    assert "Leans the loops.\n\n```mlir\nskew %op {factor = …}" in helped(shell, "skew")


def test_pygments_finds_the_lexer_and_loses_no_text():
    text = LAYER + "\n" + MATCH + TILE + "\N{SNOWMAN} tensor<?x4xbf16> 1.5e-3\n"
    tokens = list(get_lexer_by_name("mlir").get_tokens(text))
    assert "".join(piece for _, piece in tokens) == text
    kinds = {piece: str(kind).removeprefix("Token.") for kind, piece in tokens}
    assert kinds["#map"] == "Name.Decorator"
    assert kinds['// a "comment"'] == "Comment.Single"
    assert kinds["%neg"] == "Name.Variable"
    assert kinds["${T}"] == "Literal.String.Interpol"
    assert {kinds[word] for word in ("linalg.negf", "return", "match", "tile_using_for")} == {"Keyword"}
    assert {kinds[word] for word in ("tensor", "f32", "bf16")} == {"Keyword.Type"}
    assert {kinds[word] for word in ("8x", "?x", "1.5e-3")} == {"Literal.Number"}


def test_an_export_can_highlight_the_cells():
    config = Config({"HighlightMagicsPreprocessor": {"languages": {"%%tileir": "mlir", "%%transform": "mlir"}}})
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("%%tileir layer\n" + LAYER)])
    page, _ = HTMLExporter(config=config, template_name="basic").from_notebook_node(notebook)
    assert '<span class="nv">%neg</span>' in page


@pytest.mark.slow
def test_a_real_cell_is_highlighted_and_completes(tmp_path):
    python = f"%load_ext tilefuse_nb\nimport tilefuse_nb as tfn\nlayer = tfn.parse({LAYER!r})\n# python's"
    write_notebook(tmp_path / "edit.ipynb", python, "%%tileir again\n" + LAYER)
    with lab(tmp_path) as server:
        page = server.open("edit.ipynb")
        first, cell = (page.locator(".jp-Notebook .cm-content").nth(n) for n in range(2))

        def colour(within, text):
            return within.get_by_text(text, exact=True).first.evaluate("span => getComputedStyle(span).color")

        expect(cell.get_by_text("linalg.negf", exact=True)).to_be_visible()
        assert colour(cell, "linalg.negf") == colour(first, "import")
        assert colour(cell, '// a "comment"') == colour(first, "# python's")
        assert len({colour(cell, text) for text in ("#map", "%neg", "f32", "linalg.negf", '// a "comment"')}) == 5

        run_all(page)
        expect(page.locator(".jp-OutputArea svg").first).to_be_attached()  # the widget; its stand-in is a PNG
        cell.fill("%%transform layer\n" + MATCH + "tile_using_f")
        cell.press("Tab")
        offers = page.locator(".jp-Completer-item .jp-Completer-match")
        expect(offers).to_have_text(["tile_using_for", "tile_using_forall"])
        offers.last.click()
        page.keyboard.type(" %o")
        cell.press("Tab")
        expect(offers).to_have_text(["%op"])
        page.keyboard.press("Enter")
        expect(cell.locator(".cm-line").last).to_have_text("tile_using_forall %op")

        cell.fill("#map is Python's again")
        assert colour(cell, "#map is Python's again") == colour(first, "# python's")
        cell.fill("%%transform layer\n// a comment")
        assert colour(cell, "// a comment") == colour(first, "# python's")
    assert not server.errors
