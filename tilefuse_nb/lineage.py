"""Verdicts on a chain of scripts. Each script may be right and the result still wrong, if an earlier one was not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from tilefuse_nb.api import Program, Step
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.errors import Note, count

Check = Callable[..., Verdict]  # `check`, with some of its options given


def forced_steps(program: Program) -> list[Note]:
    """The refusals that `force` overruled, in any script since the original."""
    return [note for each in program._lineage for note in each.notes if is_forced(note)]


def is_forced(note: Note) -> bool:
    return note.severity == "warning" and note.message.startswith("forced: ")


def input_of(step: Step) -> Program:
    """The program that the step's script was applied to."""
    assert step._final._parent
    return step._final._parent


class Lineage:
    """A program and those that it was made from, with the names that the user has for them."""

    def __init__(self, program: Program, names: Mapping[Program, str] | None = None) -> None:
        self.program, self.programs, self._names = program, program._lineage, names or {}

    def judged(self, compare: Check, against: Program | None = None) -> Verdict:
        """The verdict on every script, or against a given program. Its headline says which."""
        before = against or self.programs[0]
        return self._told(compare(before, self.program), before, self._span(before))

    def judged_so_far(self, compare: Check, partial: Program, against: Program | None = None) -> Verdict:
        """The verdict on the program as it was after one of the steps."""
        before = against if against and against._original is not self.programs[0] else self.programs[0]
        return self._told(compare(before, partial), before, ", up to this step", partial)

    def blame(self, verdict: Verdict) -> str:
        """A line number alone would be taken for one of the last script."""
        if not verdict.step or (number := self.programs.index(input_of(verdict.step)) + 1) == len(self.programs) - 1:
            return ""
        return f"An earlier script broke it: {self._script(number)}."

    def _told(self, verdict: Verdict, before: Program, span: str, partial: Program | None = None) -> Verdict:
        verb = "Not shown to match" if verdict.status == "cannot tell" else "Compared with"
        sentences = [verdict.headline, f"{verb} {self._name(before)}{span}.", self.blame(verdict)]
        if verdict and before._parent:
            sentences.append(f"That leaves out the {count(len(before._lineage) - 1, 'script')} that made it.")
        if verdict.status == "cannot tell" and forced_steps(partial or self.program):
            sentences.append("A step was forced, so it may well be wrong.")
        return replace(verdict, headline=" ".join(filter(None, sentences)))

    def _span(self, before: Program) -> str:
        scripts = len(self.programs) - 1 - self.programs.index(before) if before in self.programs else 0
        return f", {count(scripts, 'script')} earlier" * bool(scripts)

    def _name(self, program: Program) -> str:
        if program in self._names:
            return f"`{self._names[program]}`"
        return "the original program" if program is self.programs[0] else "the program given"

    def _script(self, number: int) -> str:
        name = self._names.get(self.programs[number])
        return f"the one that made `{name}`" if name else f"number {number} of {len(self.programs) - 1}"
