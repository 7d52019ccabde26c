"""`tilefuse course`."""

from pathlib import Path

import pytest

from tilefuse_nb import course
from tilefuse_nb.cli import main

FILES = ["01.ipynb", "02.ipynb", "data/layer.mlir", "solutions/01.py", "refresh.py", ".ipynb_checkpoints/01.ipynb"]


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def small_course(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(course, "NOTEBOOKS", folder := tmp_path_factory.mktemp("notebooks"))
    for name in FILES:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)


def test_every_lesson_is_copied(tmp_path):
    assert main(["course", str(tmp_path / "my course")]) == 0
    lessons = list((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
    assert lessons
    assert all((tmp_path / "my course" / lesson.name).read_bytes() == lesson.read_bytes() for lesson in lessons)


def test_solutions_come_only_on_request_and_work_is_kept(small_course, tmp_path, capsys):
    main(["course", str(tmp_path)])
    assert files_in(tmp_path) == set(FILES[:3])
    (tmp_path / "01.ipynb").write_text("my answers")
    (tmp_path / "02.ipynb").unlink()
    capsys.readouterr()

    main(["course", str(tmp_path), "--solutions"])
    assert files_in(tmp_path) == set(FILES[:4])
    assert (tmp_path / "01.ipynb").read_text() == "my answers"
    kept, copied = capsys.readouterr().out.splitlines()
    assert kept.startswith(f"Kept your {tmp_path / '01.ipynb'}")
    assert copied.startswith("Copied 2 files")


def test_a_file_in_the_folders_place_is_an_error(small_course, tmp_path, capsys):
    (tmp_path / "taken").write_text("mine")
    assert main(["course", str(tmp_path / "taken")]) == 1
    assert "error: cannot write" in capsys.readouterr().err
    assert (tmp_path / "taken").read_text() == "mine"
