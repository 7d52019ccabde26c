"""Runs a schedule step by step, and decides whether it ended right, refused or wrong."""

import re
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from random_payloads import random_payload
from random_steps import Step, random_schedule

import tilefuse_nb as tfn
from tilefuse_nb.passes.rewriter import Refusal

RIGHT, REFUSED, NEEDLESS, WRONG = "right", "refused", "refused, forced checks", "wrong"
NOT_APPLICABLE, UNDECIDED = "does not apply", "cannot tell"
_STEP_MARK = "// step: "


class Problem(NamedTuple):
    cause: str  # the same for all cases with one fault
    message: str


@dataclass
class Case:
    payload: str
    steps: list[Step] = field(default_factory=list)  # those that applied, then the one that ended the case
    skipped: list["Case"] = field(default_factory=list)  # each ends in a step that did not apply
    outcome: str = RIGHT
    problem: Problem | None = None
    output: str = ""

    @property
    def signature(self):
        return self.outcome, self.steps[-1].transform if self.steps else "parse", self.problem and self.problem.cause

    def end(self, outcome, problem):
        self.outcome, self.problem = outcome, problem

    def __str__(self):
        """A file that `replay` reads."""
        report = f"{self.outcome}\n{self.problem.message if self.problem else ''}".strip()
        steps = "".join(f"{_STEP_MARK}{step.transform}\n{step.script}\n" for step in self.steps)
        return "".join(f"// | {line}\n" for line in report.splitlines()) + self.payload + steps


def gist(message):
    """A message without its names and numbers."""
    message = re.sub(r"(linalg|tensor|scf)\.\w+ %[\w#]+", "OP", message.splitlines()[0])
    message = re.sub(r"%[\w#]+|tensor<[^>]*>|\[[^\]]*\]|`[^`]*`|\([^)]*\)", "_", message)
    return re.sub(r"-?\b[dsmnk]?\d+(\.\d+)?", "N", message)[:110]


def crash(error, during=""):
    frames = traceback.extract_tb(error.__traceback__)
    place = "" if isinstance(error, TimeoutError) else f" in {Path(frames[-1].filename).name}:{frames[-1].name}"
    return Problem(f"{during}{type(error).__name__}{place}", "".join(traceback.format_exception(error, limit=-8)))


def fault_in(original, result, inputs=None):
    """What is wrong with a result, judged by its printed text."""
    try:
        try:
            reread = tfn.parse(str(result), name="<output>")
        except tfn.Error as error:
            return Problem(f"invalid IR: {gist(error.message)}", str(error))
        verdict = tfn.check(original, reread, inputs=inputs)
    except Exception as error:
        return crash(error, "check: ")
    if not verdict:
        return Problem(verdict.findings[0].kind if verdict.findings else gist(verdict.headline), str(verdict))
    return None


def _judge_refusal(case, original, program, refusal):
    problem = Problem(gist(refusal.message), str(refusal))
    try:
        forced = program.transform(case.steps[-1].script, force=True)
    except tfn.Error:
        return case.end(REFUSED, problem)
    except Exception as error:
        return case.end(WRONG, crash(error, "forced: "))
    return case.end(REFUSED if fault_in(original, forced) else NEEDLESS, problem)


def _apply_steps(case, original, next_step):
    """The program after each step that applies, up to a refusal or a crash."""
    programs = [original]
    while not case.problem and (step := next_step(programs[-1])):
        case.steps.append(step)
        try:
            programs.append(programs[-1].transform(step.script))
        except tfn.Error as error:
            if error.line is None:
                case.end(WRONG, Problem(f"no line: {gist(error.message)}", str(error)))
            elif isinstance(error, Refusal):
                _judge_refusal(case, original, programs[-1], error)
            else:
                problem = Problem(gist(error.message), str(error))
                case.skipped.append(Case(case.payload, list(case.steps), [], NOT_APPLICABLE, problem))
                case.steps.pop()
        except Exception as error:
            case.end(WRONG, crash(error))
    return programs


def judge(payload, next_step, inputs=None):
    """With `inputs`, only those are tried on the result. A refusal is always judged by the full check."""
    case, original = Case(payload), tfn.parse(payload, name="<payload>")
    programs = _apply_steps(case, original, next_step)
    if len(programs) > 1 and (last := fault_in(original, programs[-1], inputs)):
        faults = ((number, fault_in(original, program, inputs)) for number, program in enumerate(programs[:-1]))
        number, problem = next((pair for pair in faults if pair[1]), (len(programs) - 1, last))
        del case.steps[number:], programs[number + 1 :]
        case.end(UNDECIDED if not number and problem.cause.startswith("Cannot tell") else WRONG, problem)
    elif not case.steps:
        case.end(NOT_APPLICABLE, None)
    try:
        case.output = str(programs[-1])
    except Exception as error:
        case.end(WRONG, crash(error, "print: "))
    return case


def random_case(random, light=False):
    payload = random_payload(random)
    return payload, judge(payload.text, random_schedule(random), payload.inputs(9) if light else None)


def judge_steps(payload, steps):
    remaining = iter(steps)
    return judge(payload, lambda program: next(remaining, None))


def replay(text):
    payload, *steps = re.sub(r"(?m)^// \|.*\n", "", text).split(_STEP_MARK)
    return judge_steps(payload, [Step(*step.strip().split("\n", 1)) for step in steps])


def without_idle_steps(case):
    """The same problem, with every step left out that it does not need."""
    for number in reversed(range(len(case.steps) - 1)):
        shorter = judge_steps(case.payload, case.steps[:number] + case.steps[number + 1 :])
        if shorter.signature == case.signature:
            case = shorter
    return case
