"""`tilefuse course`, and `make lab`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from support import require

from tilefuse_nb import course
from tilefuse_nb.cli import main

ROOT = Path(__file__).parents[2]
LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def links_in(path):
    text = path.read_text("utf-8") if path.suffix == ".md" else "\n".join(c.source for c in cells_of(path, "markdown"))
    return re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", text))


@pytest.fixture
def originals(tmp_path_factory, monkeypatch):
    """Notebooks that a test may spoil."""
    root = tmp_path_factory.mktemp("checkout")
    monkeypatch.setattr(course, "MANUAL", shutil.copytree(ROOT / "docs", root / "docs"))
    monkeypatch.setattr(course, "NOTEBOOKS", shutil.copytree(ROOT / "notebooks", root / "notebooks"))
    return course.NOTEBOOKS


@pytest.mark.parametrize("flags", [[], ["--solutions"]])
def test_a_copy_has_every_lesson_and_the_manual_and_no_dead_link(tmp_path, flags):
    folder = tmp_path / "my course"
    assert main(["course", str(folder), *flags]) == 0
    assert files_in(folder / "docs") == files_in(ROOT / "docs")
    for lesson in LESSONS:
        assert cells_of(folder / lesson.name, "code") == cells_of(lesson, "code")
        assert len(links_in(folder / lesson.name)) == len(links_in(lesson)) > 0
        assert all((lesson.parent / link).exists() for link in links_in(lesson))
    assert any(link.startswith("solutions/") for link in links_in(folder / LESSONS[-1].name)) == bool(flags)
    for page in [*folder.rglob("*.md"), *folder.glob("*.ipynb")]:
        for target in ((page.parent / link).resolve() for link in links_in(page)):
            assert target.is_file() and target.is_relative_to(folder.resolve()), f"{page.name} links to {target}"


def test_links_to_headings_are_spelled_as_jupyterlab_names_them(tmp_path):
    main(["course", str(tmp_path)])
    found = [
        (page, link)
        for page in tmp_path.rglob("*.md")
        for link in re.findall(r"\]\(([\w./]*)#(.*?)\)", page.read_text("utf-8"))
    ]
    assert {"Numbers", "get_operand,-get_result"} <= {anchor for _, (_, anchor) in found}
    for page, (file, anchor) in found:
        lines = (page.parent / file if file else page).read_text("utf-8").splitlines()
        assert anchor in ["-".join(line.split()[1:]) for line in lines if line.startswith("#")], page.name


@pytest.mark.parametrize("inner", ["", "mine"])
def test_no_copy_goes_among_the_originals(originals, inner, capsys):
    before = files_in(originals)
    assert main(["course", str(originals / inner)]) != 0
    assert "among the course's originals" in capsys.readouterr().err and files_in(originals) == before


def test_a_copy_is_clean_though_someone_has_worked_in_the_originals(originals, tmp_path):
    notebook = nbformat.read(path := originals / LESSONS[3].name, as_version=4)
    answer = next(cell for cell in notebook.cells if "answer" in cell.metadata.get("tags", ()))
    answer.source, answer.outputs = "my secret", [nbformat.v4.new_output("stream", text="my secret")]
    notebook.metadata.widgets = {"state": "my secret"}
    nbformat.write(notebook, path)
    (originals / ".ipynb_checkpoints").mkdir(exist_ok=True)
    shutil.copy(path, originals / ".ipynb_checkpoints")

    main(["course", str(tmp_path)])
    assert not any(b"my secret" in (tmp_path / name).read_bytes() for name in files_in(tmp_path))
    nbformat.validate(nbformat.read(tmp_path / path.name, as_version=4))
    copied, shipped = ([cell.source for cell in cells_of(each, "code")] for each in (tmp_path / path.name, LESSONS[3]))
    assert copied == shipped


def test_solutions_come_only_on_request_and_work_is_kept(tmp_path, capsys):
    main(["course", str(tmp_path)])
    assert not any(name.startswith("solutions") or name.endswith(".py") for name in files_in(tmp_path))
    (tmp_path / LESSONS[0].name).write_text("my answers")
    (tmp_path / LESSONS[1].name).unlink()
    capsys.readouterr()

    main(["course", str(tmp_path), "--solutions"])
    assert files_in(tmp_path / "solutions") == (solutions := files_in(ROOT / "notebooks" / "solutions"))
    assert (tmp_path / LESSONS[0].name).read_text() == "my answers"
    kept, copied = capsys.readouterr().out.splitlines()
    assert kept.startswith(f"Kept your {tmp_path / LESSONS[0].name}")
    assert copied.startswith(f"Copied {len(solutions) + 1} files")


def test_make_lab_works_in_a_copy_and_keeps_it(tmp_path):
    """The stand-in for JupyterLab adds a line to the notebook that it is given."""
    (programs := tmp_path / "env" / "bin").mkdir(parents=True)
    run_command = f'"{sys.executable}" -c "from tilefuse_nb.cli import main; exit(main())" "$@"'
    for name, text in {"pip": "", "tilefuse": run_command, "jupyter": 'echo "my work" >>"$2"'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    (programs.parent / ".has-lab").touch()
    shipped, folder = LESSONS[0].read_bytes(), tmp_path / "my course"
    for _ in range(2):
        command = [require("make"), "lab", f"VENV={programs.parent}", f"COURSE={folder}", "LAB_FLAGS="]
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    assert (folder / LESSONS[0].name).read_text("utf-8").endswith("my work\nmy work\n")
    assert LESSONS[0].read_bytes() == shipped


def test_a_file_in_the_folders_place_is_an_error(tmp_path, capsys):
    (tmp_path / "taken").write_text("mine")
    assert main(["course", str(tmp_path / "taken")]) == 1
    assert "error: cannot write" in capsys.readouterr().err
    assert (tmp_path / "taken").read_text() == "mine"
