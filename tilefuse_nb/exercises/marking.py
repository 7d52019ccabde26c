"""From an answer to its mark: where it comes from, its values, and then its goals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from tilefuse_nb import cells
from tilefuse_nb.analysis.open_sizes import Wanted
from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.costs.account import uncounted_ops
from tilefuse_nb.errors import Error, count, stops_in_one_line
from tilefuse_nb.exercises.answers import Answer, scripts_since
from tilefuse_nb.exercises.goals import Goal, in_words


class Mark:
    """True if the answer passed. Its text says what was measured."""

    def __init__(self, has_passed: bool, lines: Sequence[str]) -> None:
        self._has_passed, self._lines = has_passed, lines

    def __bool__(self) -> bool:
        return self._has_passed

    def __repr__(self) -> str:
        return "\n  ".join(["Passed." if self else "Not yet.", *self._lines])


class Exercise:
    """A program to schedule, and the goals that the schedule must meet.

    With `by_hand`, the answer may be any program with the same values, and need not come from a script.
    `also` gives other programs by description, on which the answer's scripts must pass too.
    `function` and `sizes` choose what is measured, as in `cost`.
    """

    def __init__(
        self,
        program: Program,
        *goals: Goal,
        by_hand: bool = False,
        also: Mapping[str, Program] | None = None,
        function: str | None = None,
        sizes: Wanted = None,
    ) -> None:
        if not isinstance(program, Program) or not all(isinstance(goal, Goal) for goal in goals):
            hint = 'Write `Exercise(program, Goal("recomputation", at_most=0), …)`.'
            raise Error("an exercise takes a program, and then its goals one by one", hint=hint)
        also = {} if also is None else also
        if not isinstance(also, Mapping) or not all(isinstance(other, Program) for other in also.values()):
            raise Error("`also` is a dict of programs", hint='Write `also={"with 7 rows": program}`.')
        if also and by_hand:
            raise Error("an answer `by_hand` has no script to run on the programs of `also`")
        self._program, self._goals, self._by_hand, self._also = program, goals, by_hand, also
        self._function, self._sizes = function, sizes
        cells.watch()

    def __repr__(self) -> str:
        task = "Write a program with the values of" if self._by_hand else "Schedule"
        return "\n  ".join([f"{task} {self._program!r}.", *map(str, self._goals)])

    @stops_in_one_line
    def mark(self, answer: Program | str) -> Mark:
        """Judge a program, or a script's text; with `by_hand`, the text is a program's. No answer makes it raise."""
        if reason := cells.why_stale(answer):
            return Mark(False, [f"✗ {reason}", "    hint: Mend that cell and run it, and then this one."])
        try:
            program = self._program_of(answer)
            mark = self._judged(self._program, program)
        except Exception as error:  # a student's own step may raise anything
            return _failed(error)
        if not (mark and self._also):
            return mark
        for description, other in self._also.items():
            if not (again := self._replayed(program, other)):
                misses = (f"    {line}" for line in again._lines if not line.startswith("✓"))
                return Mark(False, [*mark._lines, f"✗ the same steps, {description}:", *misses])
        return Mark(True, [*mark._lines, f"✓ the same steps pass on {count(len(self._also), 'other program')}"])

    def _judged(self, task: Program, program: Program) -> Mark:
        verdict = check(task, program)
        if not verdict:  # the cost of a wrong program is beside the point
            headline, *details = str(verdict).splitlines()
            return Mark(False, [f"✗ {headline}", *details[: len(details) - len(verdict.tried)]])
        answer, lines = Answer(task, program, self._function, self._sizes), [f"✓ {verdict.headline}"]
        if self._by_hand and self._goals and (hidden := _uncounted(answer.program) - _uncounted(task)):
            remedy = "    hint: Write that work as a linalg op."
            return Mark(False, [*lines, f"✗ the goals cannot measure {', '.join(hidden)}", remedy])
        results = [goal._judge(answer) for goal in self._goals]
        return Mark(all(is_met for is_met, _ in results), [*lines, *(line for _, own in results for line in own)])

    def _replayed(self, answer: Program, task: Program) -> Mark:
        try:
            program = task
            for made in scripts_since(self._program, answer) or ():
                assert made._record
                program = program._run(made._record.script, made._force)
            return self._judged(task, program)
        except Exception as error:
            return _failed(error)

    def _program_of(self, answer: object) -> Program:
        if isinstance(answer, str):
            return parse(answer, name="<answer>") if self._by_hand else self._program.transform(answer, name="<answer>")
        if not isinstance(answer, Program):
            hint = "`%%transform NAME -o answer` makes a program."
            raise Error(f"an answer is a program or its text, not a {type(answer).__name__}", hint=hint)
        if not self._by_hand and scripts_since(self._program, answer) is None:
            hint = "Run this exercise's answer cell, and see that it transforms the exercise's program, unedited."
            raise Error(f"the answer is not a schedule of {self._program!r}", hint=hint)
        return answer


def _failed(error: Exception) -> Mark:
    return Mark(False, str(error).splitlines() if isinstance(error, Error) else in_words(error))


def _uncounted(program: Program) -> Counter[str]:
    return Counter(op.name for op in uncounted_ops(program._module))
