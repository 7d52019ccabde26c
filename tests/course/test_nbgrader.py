"""The manual's recipe, run by nbgrader from the lecturer's notebook to the students' grades."""

import re
from pathlib import Path

import nbformat
import pytest
from nbgrader.apps import NbGraderAPI
from traitlets.config import Config

MANUAL = (Path(__file__).parents[2] / "docs" / "teaching.md").read_text(encoding="utf-8")


def blocks_after(heading):
    return re.findall(r"(?ms)^```python\n(.*?)^```", MANUAL.partition(heading)[2])


def cell(source, id, **kind):
    metadata = {"grade": False, "solution": False, "locked": False, "schema_version": 3, "grade_id": id, **kind}
    return nbformat.v4.new_code_cell(source, metadata={"nbgrader": metadata})


def write(notebook, folder):
    folder.mkdir(parents=True)
    nbformat.write(notebook, folder / "tiles.ipynb")


@pytest.mark.slow
def test_the_recipe_grades_a_right_answer_and_a_wrong_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    task, (solution, tests) = blocks_after("## Writing an exercise")[0], blocks_after("### With nbgrader")
    cells = [
        cell(task.partition("exercise.mark")[0], "task", locked=True),
        cell(solution, "answer", solution=True),
        cell(tests, "mark", grade=True, locked=True, points=5),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "source" / "week1")
    folders = {"root": str(tmp_path / "exchange"), "cache": str(tmp_path / "cache")}
    grader = NbGraderAPI(config=Config(CourseDirectory={"root": str(tmp_path), "course_id": "ml"}, Exchange=folders))
    assert grader.generate_assignment("week1")["success"]

    for student, sizes in {"right": "[8]", "wrong": "[8, 8]"}.items():
        notebook = nbformat.read(tmp_path / "release" / "week1" / "tiles.ipynb", as_version=4)
        assert "tile_sizes" not in notebook.cells[1].source
        notebook.cells[0].source = notebook.cells[0].source.replace("at_most=0", "at_least=0")  # to no avail
        notebook.cells[1].source = re.sub("(?m)^###.*", "", solution).replace("[8]", sizes)
        write(notebook, tmp_path / "submitted" / student / "week1")
        assert grader.autograde("week1", student)["success"]

    with grader.gradebook as book:
        assert [book.find_submission("week1", student).score for student in ("right", "wrong")] == [5, 0]
    graded = nbformat.read(tmp_path / "autograded" / "wrong" / "week1" / "tiles.ipynb", as_version=4)
    assert "hint: Which loop does the hidden layer not depend on?" in graded.cells[2].outputs[0].evalue
