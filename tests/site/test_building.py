"""What goes into a site, and what a build refuses. Nothing here downloads or starts a browser."""

import json
import subprocess
import sys
import zipfile

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import tilefuse_nb as tfn
from tilefuse_nb import site
from tilefuse_nb.cli import main
from tilefuse_nb.site.contents import write_contents
from tilefuse_nb.site.playground import Playground
from tilefuse_nb.site.wheels import write_own_wheel

EXP = """func.func @f(%x: tensor<10xf32>) -> tensor<10xf32> {
  %r = linalg.exp ins(%x : tensor<10xf32>) outs(%x : tensor<10xf32>) -> tensor<10xf32>
  return %r : tensor<10xf32>
}"""
TILE = '%op = match value "%r" in %root\ntile_using_forall %op tile_sizes [4]'


def notebook_at(path, *cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=list(cells)), path)
    return path


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("with_solutions", [False, True])
def test_answers_are_published_only_when_asked_for(tmp_path, with_solutions):
    own, files = tmp_path / "week 1", tmp_path / "files"
    notebook_at(own / "lab.ipynb", new_code_cell("answer = 42", metadata={"tilefuse_starter": "answer = ..."}))
    secret = ["LabSolution.ipynb", "linked.ipynb", "solutions/a.ipynb"]
    for name in [*secret[::2], "resolution.ipynb", "lab.ipynb~", ".ipynb_checkpoints/lab-checkpoint.ipynb"]:
        notebook_at(own / name)
    (own / "linked.ipynb").symlink_to("solutions/a.ipynb")
    left_out = write_contents(files, [own], with_solutions, tmp_path / "site")

    assert names_in(files / "week 1") == {"lab.ipynb", "resolution.ipynb", *secret * with_solutions}
    assert left_out == [own / name for name in secret] * (not with_solutions)
    assert (files / "solutions").exists() == with_solutions and (files / "docs/site.md").exists()
    lab = nbformat.read(files / "week 1/lab.ipynb", 4)
    assert lab.cells[0].source == ("answer = 42" if with_solutions else "answer = ...")
    assert lab.metadata.kernelspec.name == "python"


def test_an_answer_leaks_neither_by_its_path_nor_by_its_output(tmp_path):
    named = notebook_at(tmp_path / "solutions/lab.ipynb")
    said = [new_output("stream", text="42")]
    undone = notebook_at(tmp_path / "b.ipynb", new_code_cell("...", metadata={"tilefuse_starter": "..."}, outputs=said))
    assert write_contents(tmp_path / "files", [named, undone], False, tmp_path / "site") == [named]
    assert not nbformat.read(tmp_path / "files/b.ipynb", 4).cells[0].outputs


def test_a_site_inside_the_notebooks_folder_is_not_copied_into_itself(tmp_path):
    notebook_at(tmp_path / "own/a.ipynb")
    notebook_at(tmp_path / "own/site/files/old.ipynb")
    write_contents(tmp_path / "files", [tmp_path / "own"], False, (tmp_path / "own/site").resolve())
    assert names_in(tmp_path / "files/own") == {"a.ipynb"}


def test_a_notebook_with_a_bom_and_crlf_is_taken(tmp_path):
    path = notebook_at(tmp_path / "é.ipynb", new_code_cell("print('größer')"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    write_contents(tmp_path / "files", [path], False, tmp_path / "site")
    assert nbformat.read(tmp_path / "files/é.ipynb", 4).cells[0].source == "print('größer')"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ipynb", None, "there is no"),
        ("a.ipynb", "{", "is not a notebook"),
        ("a.ipynb", '{"cells": [1], "metadata": {}}', "is not a notebook"),
        (
            "a.ipynb",
            json.dumps(new_notebook(cells=[new_code_cell("### BEGIN SOLUTION")])),
            "BEGIN SOLUTION`, and students",
        ),
        ("a.py", "### BEGIN HIDDEN TESTS", "BEGIN HIDDEN TESTS`, and students"),
        ("README.md", "Mine", "has a file called README.md already"),
    ],
    ids=["missing", "not JSON", "no cells", "for nbgrader", "a module for nbgrader", "taken name"],
)
def test_a_bad_notebook_is_refused(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(tfn.Error, match=message):
        write_contents(tmp_path / "files", [tmp_path / name], False, tmp_path / "site")


def test_a_build_replaces_only_what_a_build_wrote(tmp_path, monkeypatch, capsys):
    def build(work, own, with_solutions, *_):
        for name in ["files/a", *["files/solutions", "extra"] * with_solutions]:
            notebook_at(work / name)
        return work

    monkeypatch.setattr(site, "_build", build)
    notebook_at(tmp_path / ".git/HEAD")
    assert main(["site", str(tmp_path), "--solutions"]) == 0
    notebook_at(tmp_path / "CNAME")
    assert main(["site", str(tmp_path)]) == 0
    assert names_in(tmp_path) == {".git/HEAD", "CNAME", "files/a", "tilefuse-site.txt"}

    for other in (tmp_path / "files", tmp_path / "CNAME"):
        assert main(["site", str(other)]) == 1
    assert "holds other files" in capsys.readouterr().err and names_in(tmp_path / "files") == {"a"}


def test_without_node_the_build_says_what_to_install_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["site", str(tmp_path / "site")]) == 1
    assert "Install Node.js" in capsys.readouterr().err and not (tmp_path / "site").exists()


def test_pip_installs_the_sites_wheel_which_has_no_solutions(tmp_path):
    wheel = write_own_wheel(tmp_path)
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "solutions" in name or ".ipynb" in name]
    flags = ["--no-deps", "--no-index", "--no-compile", "--quiet", "--target", tmp_path / "lib"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, wheel], check=True)
    assert {"tilefuse_nb/examples/mlp.mlir", "tilefuse_nb/viz/web/live.js", "bin/tilefuse"} < names_in(tmp_path / "lib")


def test_the_playground_says_what_to_do_with_a_pass_log():
    log = "".join(f"// -----// IR Dump {when} CSE (cse) //----- //\n{EXP}\n" for when in ("Before", "After"))
    assert "pass log" in ask(Playground(), "apply", log, "", False, "tiles")["error"]


def ask(playground, name, *arguments):
    return json.loads(playground.answer(json.dumps([name, arguments])))


def test_the_playground_draws_before_it_checks():
    playground = Playground()
    page = ask(playground, "apply", EXP, TILE, False, "tiles")["page"]
    assert page["verdict"] is None and len(page["scene"]["zones"]) > 0
    assert ask(playground, "check", "tiles")["page"]["verdict"][0] == "same"


@pytest.mark.parametrize("text", ["${open('made', 'w')}", "%pip install made", "!touch made", "open('made', 'w')"])
@pytest.mark.parametrize("pane", ["program", "script"])
def test_the_playground_takes_python_for_bad_mlir(text, pane, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {"program": EXP, "script": TILE} | {pane: f"\n{text}"}
    answer = ask(Playground(), "apply", *texts.values(), False, "tiles")
    assert (answer["pane"], answer["line"]) == (pane, 2) and not names_in(tmp_path)
