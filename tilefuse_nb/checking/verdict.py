"""What a check found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Status = Literal["same", "differs", "cannot tell"]


@dataclass(frozen=True)
class Finding:
    """A counterexample."""

    kind: str  # value, undefined, shape, race, bounds, assertion, freed or overwritten
    message: str
    function: str
    inputs: tuple[Any, ...] = field(default=(), repr=False)  # `program.run(*inputs)` shows it again
    result: int | None = None
    element: tuple[int, ...] | None = None
    expected: Any = None
    actual: Any = None
    op: str = ""  # that wrote the element, or that went wrong
    iterations: tuple[Mapping[str, int], ...] = ()  # one, or the two that race
    wrong: Any = field(default=None, repr=False, compare=False)  # bools: all the wrong elements of the result

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, repr=False)
class Verdict:
    """True only if the programs were proved the same, or both ran and nothing was found."""

    status: Status
    headline: str
    findings: tuple[Finding, ...] = ()
    tried: tuple[str, ...] = ()
    step: Any = None  # the line of the script that broke the program, where there is one
    proved: bool = False  # for all sizes and inputs
    _has_premises: bool = False  # a proof took it as given that the first program is valid

    def __bool__(self) -> bool:
        return self.status == "same"

    def doubted(self, reason: str) -> Verdict:
        return replace(self, status="cannot tell", headline=f"Cannot tell: {reason}.", proved=False)

    def __str__(self) -> str:
        lines = [self.headline, *(f"  {finding}" for finding in self.findings)]
        if self.step:
            lines.append(f"  The first step that breaks it is at line {self.step.line}: {self.step.text}")
        return "\n".join([*lines, *(f"  {line}" for line in self.tried)])

    __repr__ = __str__
