"""Every exercise of the course, against right answers and wrong ones.

A lesson's cell with the tag `answer` is a starter, and the next code cell's value is its mark. The lesson's page in
notebooks/solutions has a `##` section for each, with three blocks: the solution, a wrong answer, and words of its mark.
other_answers.py has a second right answer, and some that only look right.
"""

import re

import nbformat
import pytest
from other_answers import RIGHT, WRONG

from tilefuse_nb.course import NOTEBOOKS, STARTER
from tilefuse_nb.exercises import Exercise, Mark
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


@pytest.fixture
def exercises(monkeypatch):
    """Those that have marked something."""
    used, mark = [], Exercise.mark
    monkeypatch.setattr(Exercise, "mark", lambda self, answer: used.append(self) or mark(self, answer))
    return used


def written(answer, solution):
    """A whole cell, or the solution with pairs of replacements."""
    if isinstance(answer, str):
        return answer
    for old, new in zip(answer[::2], answer[1::2]):
        assert old in solution
        solution = solution.replace(old, new)
    return solution


@pytest.mark.parametrize("lesson", WITH_EXERCISES, ids=lambda path: path.stem)
def test_only_right_answers_pass(lesson, run, exercises, fresh_shell):
    def marked(answer):
        run(answer)
        mark = run(marking.source)
        assert isinstance(mark, Mark)
        return mark

    cells, answers, number = code_cells(lesson), answers_to(lesson), 0
    assert len(answers) == sum(is_tagged(cell, "answer") for cell in cells)
    remaining = iter(cells)
    for cell in remaining:
        if is_tagged(cell, "answer"):
            (solution, wrong, words), marking, number = answers.pop(0), next(remaining), number + 1
            assert cell.metadata[STARTER] == cell.source, "run notebooks/refresh.py, or take your answer out"
            name = f"{int(lesson.stem[:2])}.{number}"
            assert marking.outputs[-1].data["text/plain"].startswith("Not yet.")  # nbval keeps this output true
            for answer, why in [(wrong, words), *WRONG.get(name, ())]:
                assert not (mark := marked(written(answer, solution))) and why in str(mark), name
            for answer in solution, written(RIGHT[name], solution):
                assert marked(answer), name
            exercise = exercises[-1]
            assert not exercise.mark("") and not exercise.mark(exercise._program), name
            assert not fresh_shell.run_cell(f"{solution}\n)").success
            assert "failed when it last ran" in str(mark := run(marking.source)) and not mark, name
        elif answers and not is_tagged(cell, "raises-exception", "slow"):
            run(cell.source)


def test_the_sample_in_the_index_is_a_mark_of_the_course():
    (sample,) = re.findall(r"```text\n(.*?)\n```", (NOTEBOOKS / "README.md").read_text(encoding="utf-8"), flags=re.S)
    outputs = (output for lesson in LESSONS for cell in code_cells(lesson) for output in cell.outputs)
    assert sample in [output.get("data", {}).get("text/plain") for output in outputs]


def test_the_index_links_every_lesson_and_every_page_of_solutions_has_its_lesson():
    linked = set(re.findall(r"\]\(([^)/]+\.ipynb)\)", (NOTEBOOKS / "README.md").read_text(encoding="utf-8")))
    assert linked == {lesson.name for lesson in LESSONS}
    assert {page.stem for page in (NOTEBOOKS / "solutions").glob("*.md")} == {lesson.stem for lesson in WITH_EXERCISES}
