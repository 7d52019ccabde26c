"""Every exercise of the course: its starter and its wrong answer must miss, and its solution must pass.

A lesson's cell with the tag `answer` is a starter, and the next code cell's value is its mark. The lesson's page in
notebooks/solutions has a `##` section for each, with three blocks: the solution, a wrong answer, and words of its mark.
"""

import re

import nbformat
import pytest

from tilefuse_nb.course import NOTEBOOKS
from tilefuse_nb.exercises import Mark
from tilefuse_nb.magics.commands import TileMagics


def code_cells(lesson):
    return [cell for cell in nbformat.read(lesson, as_version=4).cells if cell.cell_type == "code"]


def is_tagged(cell, *tags):
    return not set(tags).isdisjoint(cell.metadata.get("tags", ()))


LESSONS = sorted(NOTEBOOKS.glob("*.ipynb"))
WITH_EXERCISES = [lesson for lesson in LESSONS if any(is_tagged(cell, "answer") for cell in code_cells(lesson))]


def answers_to(lesson):
    page = NOTEBOOKS / "solutions" / f"{lesson.stem}.md"
    sections = re.split("^## ", page.read_text(encoding="utf-8"), flags=re.M)[1:]
    return [re.findall(r"^```\w+\n(.*?)\n```$", section, flags=re.M | re.S) for section in sections]


@pytest.fixture
def run(monkeypatch, fresh_shell):
    """Runs a cell and gives its value. Nothing is drawn, and only the marks check anything."""
    monkeypatch.setattr(TileMagics, "_show", lambda *arguments: None)
    fresh_shell.config.TileMagics.check = False
    monkeypatch.setattr(fresh_shell.display_formatter, "format", lambda *arguments, **options: ({}, {}))

    def run(cell):
        result = fresh_shell.run_cell(cell)
        result.raise_error()
        return result.result

    return run


@pytest.mark.parametrize("lesson", WITH_EXERCISES, ids=lambda path: path.stem)
def test_only_the_solutions_pass(lesson, run):
    cells, answers = code_cells(lesson), answers_to(lesson)
    assert len(answers) == sum(is_tagged(cell, "answer") for cell in cells)
    remaining = iter(cells)
    for cell in remaining:
        if is_tagged(cell, "answer"):
            (solution, wrong, words), marking = answers.pop(0), next(remaining)
            assert marking.outputs[-1].data["text/plain"].startswith("Not yet.")  # nbval keeps this output true
            run(wrong)
            mark = run(marking.source)
            assert isinstance(mark, Mark) and not mark and words in str(mark)
            run(solution)
            mark = run(marking.source)
            assert isinstance(mark, Mark) and mark
        elif answers and not is_tagged(cell, "raises-exception", "slow"):
            run(cell.source)


def test_the_index_links_every_lesson_and_every_page_of_solutions_has_its_lesson():
    linked = set(re.findall(r"\]\(([^)/]+\.ipynb)\)", (NOTEBOOKS / "README.md").read_text(encoding="utf-8")))
    assert linked == {lesson.name for lesson in LESSONS}
    assert {page.stem for page in (NOTEBOOKS / "solutions").glob("*.md")} == {lesson.stem for lesson in WITH_EXERCISES}
