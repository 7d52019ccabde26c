"""The Python API. NumPy and the pictures load on first use, so that the command starts fast."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tilefuse_nb import ir, limits
from tilefuse_nb.errors import Error, Note, stops_in_one_line
from tilefuse_nb.ir import iree
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.transform import ANY_OP
from tilefuse_nb.ir.dialects.transform.control_ops import NamedSequenceOp
from tilefuse_nb.ir.dialects.transform.rewriting_ops import OnlineReductionOp
from tilefuse_nb.ir.dialects.transform.tiling_ops import FuseOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.printer import print_op
from tilefuse_nb.passes.fusion.slice_propagation import keep_empty_slices_valid
from tilefuse_nb.script.export import Record, export, with_handles_marked
from tilefuse_nb.script.handles import describe_entry
from tilefuse_nb.script.listener import Paused
from tilefuse_nb.script.programs import Named, Run, Script, bindings_in, take_script, with_arguments_bound
from tilefuse_nb.script.step_table import example_of

if TYPE_CHECKING:
    from tilefuse_nb.checking.verdict import Verdict


@contextmanager
def _within_python_limits() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Error("the program is nested too deeply", hint="docs/limits.md lists the limits.") from None


def parse(text: str, *, name: str = "<string>", line: int = 1) -> Program:
    """Read and verify MLIR. A transform script in the text is kept for `Program.transform()`.

    Messages call the text `name`, and count its lines from `line`.
    """
    notes: list[Note] = []
    with _within_python_limits():
        module = ir.read_module(ir.source(text, name, line), notes=notes, example_of=example_of)
    script = take_script(module)
    only = module.body.first
    if only and only is module.body.last and isinstance(only, ModuleOp):
        module = only.detach()
    return Program(module, script, _text=text, notes=tuple(notes))


class _Effects(NamedTuple):
    """What one line of a script did."""

    handles: Mapping[str, tuple[str, ...]]
    consumed: tuple[str, ...]
    rewrites: range  # of all that the script made
    ops: tuple[Op, ...]  # that its results held; later lines may have erased them


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Functions on tensors. A program never changes; make one with `parse`, or from another with `transform`."""

    _module: ModuleOp
    _script: Script | None = None
    _parent: Program | None = None
    _record: Record | None = None
    _force: bool = False
    _named: Mapping[str, Named] = field(default_factory=dict)
    _sequences: Mapping[str, NamedSequenceOp] = field(default_factory=dict)
    _effects: Sequence[_Effects] = ()
    _rewrites: Sequence[str] = ()
    _text: str = ""  # that it was read from
    _tidying_steps: int = 0  # with which an automatic schedule begins
    script: str = ""
    """The text that `transform` was given to make this program, with its comments."""
    notes: tuple[Note, ...] = ()
    """What `parse` unwrapped, or the warnings and remarks of the script that made this program. Use `str()` on each."""

    def __str__(self) -> str:
        """The payload, in MLIR 22 syntax."""
        return print_op(self._module)

    def __repr__(self) -> str:
        names = [f"@{function.sym_name}" for function in self._module.find(FuncOp)]
        return f"<Program {', '.join(names)}>"

    def _repr_mimebundle_(self, **options: object) -> Any:
        from tilefuse_nb import viz

        return viz.display_bundle(self._module)

    def summary(self) -> str:
        """For each op: the name to match it by, its shape, and one line of index notation."""
        from tilefuse_nb.analysis.summary import summary

        return summary(self._module)

    @property
    def has_script(self) -> bool:
        """Whether the text held a transform script."""
        return self._script is not None

    @stops_in_one_line
    def transform(
        self,
        script: str | None = None,
        *,
        force: bool = False,
        bind: str | Sequence[str] | None = None,
        name: str = "<script>",
        line: int = 1,
    ) -> Program:
        """Run a transform script on a copy; with no script, the program's own.

        A step that would change the values is refused with an `Error`. `force` applies it as MLIR would.
        The script may use the handles of the scripts that made this program. `bind` names the ops for its entry
        point's arguments after the first, as mlir-opt's `debug-bind-trailing-args` does.
        """
        with _within_python_limits():
            chosen = self._script if script is None else self._read_script(script, name, line)
            if not chosen:
                raise Error(
                    "this program's text holds no transform script", hint="Pass one: `program.transform(script)`."
                )
            if not chosen.lines and chosen.sequences and script is None and not chosen.is_wrapped:
                location = next(iter(chosen.sequences.values())).location
                raise Error("the script has no entry point", location, "Name its main sequence @__transform_main.")
            given = bind.split(",") if isinstance(bind, str) else bind and list(map(str, bind))
            usual = bindings_in(script or self._text) if len(chosen.main.arguments) > 1 else []
            return replace(self._run(with_arguments_bound(chosen, given, usual), force), script=script or "")

    def _read_script(self, text: str, name: str, line: int) -> Script:
        handles = {"root": ANY_OP, **{handle: named.type for handle, named in self._named.items()}}
        module = ir.read_module(ir.source(text, name, line), handles, example_of=example_of)
        script = take_script(module)
        if module.body.first:
            raise Error(
                f"{module.body.first} is not a transform op", module.body.first.location, "The payload goes to `parse`."
            )
        return script or Script(module.body, [], {})

    def _start(self, script: Script, force: bool) -> Run:
        run = Run(script, self._module, self._named, self._sequences, force)
        run.inherit(self._record.shapes if self._record else {})
        return run

    def _run(self, script: Script, force: bool, pause_after: int | None = None) -> Program:
        with ir.collector_paused():
            run, effects = self._start(script, force), list[_Effects]()
            rewriter, listener = run.interpreter.rewriter, run.interpreter.listener
            listener.pause_after = pause_after
            for line in script.lines:
                earlier = len(listener.rewrites)
                with suppress(Paused):
                    run.run_line(line)
                effects.append(_effects_of(line, run, range(earlier, len(listener.rewrites))))
            keep_empty_slices_valid(rewriter, run.module)
        return Program(
            _module=run.module,
            _parent=self,
            _record=Record.of(run),
            _force=force,
            _named=run.named(),
            _sequences=run.interpreter.sequences,
            _effects=effects,
            _rewrites=listener.rewrites,
            notes=tuple(dict.fromkeys(rewriter.notes)),
        )

    @property
    def steps(self) -> tuple[Step, ...]:
        """One for each line of the script that made this program."""
        lines = self._record.script.lines if self._record else []
        return tuple(Step(self, number) for number, _ in enumerate(lines))

    def export(self) -> str:
        """The original payload with every script since, as `mlir-opt --transform-interpreter` runs them.

        mlir-opt lacks `online_reduction`, so with that step, the payload is the program just after the last one.
        That of an automatic schedule is at least tidied.
        """
        original, *later = self._lineage
        if not later and self._script:
            return self.transform(force=True).export()
        if cuts := [step for step in _steps_between(original, self) if step._why_not_exported]:
            with suppress(Error):  # then the whole is tried, which names the step that stands in the way
                return self._export_after(cuts[-1])
        return export(original._module, [program._record for program in later if program._record])

    def _export_after(self, step: Step) -> str:
        lineage = self._lineage[self._lineage.index(step._final) :]
        if any(not each.script or (each._record and each._record.script.is_wrapped) for each in lineage):
            raise Error("only plain scripts can be cut")
        steps, lines = lineage[0].steps[step._number + 1 :], lineage[0].script.splitlines(keepends=True)
        rest = "".join(lines[steps[0].line - step._location.source.first_line :]) if steps else ""
        texts = [rest, *(each.script for each in lineage[1:])]
        module, matches = with_handles_marked(step.program._module, step.program._named, "\n".join(texts))
        program = Program(module)
        for text, done in zip([matches + rest, *texts[1:]], lineage):
            program = program.transform(text or "verify %root", force=done._force)
        if [op.name for op in program._module.find(LinalgOp)] != [op.name for op in self._module.find(LinalgOp)]:
            raise Error("the rest of the script does something else by itself")
        why = f"// The payload is as line {step.line} left it, since {step._why_not_exported}."
        return f"{why}\n{program.export()}"

    @stops_in_one_line
    def run(
        self, *arguments: Any, function: str | None = None, memory: int = limits.RUN_MEMORY, work: int = limits.RUN_WORK
    ) -> Any:
        """Run a function on NumPy: arrays and numbers in, an array or a tuple out. Arguments are never written to."""
        return self.compile("numpy", function=function, memory=memory, work=work)(*arguments)

    @stops_in_one_line
    def compile(
        self,
        backend: str = "numpy",
        *,
        function: str | None = None,
        memory: int = limits.RUN_MEMORY,
        work: int = limits.RUN_WORK,
    ) -> Any:
        """A function to call with arrays, on `numpy`, `cpu`, `cuda` or `cuda-sim`. Its `source` is the text that runs.

        `memory` limits the bytes that a call takes, and `work` the operations of a call on `numpy`.
        """
        from tilefuse_nb.backends.registry import make_kernel

        original = self._original._module if self._parent else None
        with _within_python_limits():
            return make_kernel(backend, self._module, function, memory, work, original)

    @property
    def _lineage(self) -> list[Program]:
        """From the program before any script to this one."""
        programs = [self]
        while parent := programs[-1]._parent:
            programs.append(parent)
        return programs[::-1]

    @property
    def _original(self) -> Program:
        return self._lineage[0]


def _effects_of(line: Op, run: Run, rewrites: range) -> _Effects:
    handles = run.interpreter.handles.by_value
    results = [result for result in line.results if result.name and result in handles]
    held = {str(result): tuple(map(describe_entry, run.held_by(result))) for result in results}
    consumed = tuple(
        str(name) for name in dict.fromkeys(line.operands) if name in handles and handles[name].consumed_by is line
    )
    ops = (item for result in line.results if result in handles for item in run.held_by(result))
    return _Effects(held, consumed, rewrites, tuple(op for op in ops if isinstance(op, Op)))


class Step:
    """One line of a script."""

    def __init__(self, final: Program, number: int) -> None:
        assert final._record
        self._final, self._number, self._script = final, number, final._record.script
        location = self._script.lines[number].location
        assert location
        self._location = location
        self.handles: dict[str, tuple[str, ...]] = dict(final._effects[number].handles)
        """What each handle that the line returned held, just after it."""
        self.consumed: tuple[str, ...] = final._effects[number].consumed
        """The handles that the line was given, and consumed."""

    @property
    def line(self) -> int:
        return self._location.line

    @property
    def text(self) -> str:
        return self._location.line_text.strip()

    @property
    def _is_online(self) -> bool:
        return isinstance(self._script.lines[self._number], OnlineReductionOp)

    @property
    def _why_not_exported(self) -> str:
        assert self._final._record
        if self._number == self._final._tidying_steps - 1:
            return "MLIR's passes may leave other ops than the later steps expect"
        line = self._script.lines[self._number]
        return self._final._record.beyond_mlir.get(line, "") if isinstance(line, OnlineReductionOp | FuseOp) else ""

    @cached_property
    def program(self) -> Program:
        """The program after this line. It is made when asked for, by running the script up to here."""
        return self._final if self._number == len(self._script.lines) - 1 else self._run_up_to(None)

    @property
    def rewrites(self) -> tuple[Rewrite, ...]:
        """What a fixed-point pass did, one rewrite at a time. Other lines have none."""
        numbers = self._final._effects[self._number].rewrites
        return tuple(Rewrite(self._final._rewrites[n], partial(self._run_up_to, n + 1)) for n in numbers)

    def _run_up_to(self, rewrites: int | None) -> Program:
        script, final = self._script, self._final
        assert final._parent
        return final._parent._run(replace(script, lines=script.lines[: self._number + 1]), final._force, rewrites)

    def __repr__(self) -> str:
        return f"<Step at line {self.line}: {self.text}>"


class Rewrite:
    """One rewrite of a fixed-point pass."""

    def __init__(self, text: str, make: Callable[[], Program]) -> None:
        self.text, self._make = text, make

    @cached_property
    def program(self) -> Program:
        """The program just after it."""
        return self._make()

    def __repr__(self) -> str:
        return f"<Rewrite: {self.text}>"


@stops_in_one_line
def check(
    before: Program,
    after: Program,
    *,
    backend: str = "numpy",
    function: str | None = None,
    inputs: Sequence[Any] | None = None,
    sizes: Sequence[int] | None = None,
    seed: int = 0,
    memory: int = limits.RUN_MEMORY,
    work: int = limits.RUN_WORK,
) -> Verdict:
    """Prove that two programs are the same, or else run both and compare. The verdict is true only if they are.

    `function` picks one function; `inputs` gives its arguments; `sizes` are tried for each `?`.
    With a `backend`, the second program's compiled kernel is compared too. `inputs` and `sizes` skip the proof.
    """
    from tilefuse_nb.backends.registry import expect_to_run, make_kernel
    from tilefuse_nb.checking.checker import Settings

    expect_to_run(backend)

    def run_after(name: str) -> Any:
        return make_kernel(backend, after._module, name, memory, work)

    settings = Settings(function, inputs, sizes, seed, memory, work, backend, None if backend == "numpy" else run_after)
    return _judged("check", before, after, settings)


@stops_in_one_line
def prove(before: Program, after: Program, *, function: str | None = None) -> Verdict:
    """Prove that two programs are the same for all sizes and inputs, with nothing run.

    Where the proof fails, the smallest case is run, and the verdict is "differs" only if that confirms it.
    """
    from tilefuse_nb.checking.checker import Settings

    settings = Settings(function, None, None, 0, limits.RUN_MEMORY, limits.RUN_WORK, only_proves=True)
    return _judged("prove", before, after, settings)


def _judged(verb: str, before: Program, after: Program, settings: Any) -> Verdict:
    from tilefuse_nb.checking.checker import compare

    for program in (before, after):
        if not isinstance(program, Program):
            raise Error(
                f"{verb} compares programs, not a {type(program).__name__}", hint="Make one with `parse(text)`."
            )
    with _within_python_limits():
        verdict = _in_stages(before, after, settings) or compare(before._module, after._module, settings)
        if doubt := _doubt_about_dumps(before._original, after._original, verdict):
            return verdict.doubted(doubt)
        if verdict.status == "differs" and (steps := _steps_between(before, after)):
            verdict = _blame(verdict, before, steps, settings._replace(backend="numpy", run_after=None))
    return verdict


def _in_stages(before: Program, after: Program, settings: Any) -> Verdict | None:
    from tilefuse_nb.checking.staging import Change, compare_in_stages

    def changes() -> Iterator[Change]:
        """One more run of each script that has any. Each `step.program` would take a run of its own."""
        for program in dict.fromkeys(step._final for step in steps if step._is_online):
            assert program._parent and program._record
            run = program._parent._start(program._record.script, program._force)
            for step, line in zip(program.steps, run.script.lines):
                earlier = run.module.clone({}) if step._is_online else None
                run.run_line(line)
                yield from [Change(earlier, run.module.clone({}), step.line)] if earlier else ()

    steps = _steps_between(before, after)
    return compare_in_stages(before._module, after._module, lambda: [*changes()], settings) if steps else None


def _doubt_about_dumps(before: Program, after: Program, verdict: Verdict) -> str:
    """Reading one of IREE's dumps drops some of what the compiler knew."""
    if before is after or verdict.status == "cannot tell":
        return ""
    for finding in verdict.findings[:1]:
        has_zero = any(0 in array.shape if array.shape else array == 0 for array in finding.inputs)
        if doubt := iree.assumption_against(before._text, has_zero):
            return doubt
    is_about_values = all(finding.kind in ("value", "shape", "overwritten") for finding in verdict.findings)
    if is_about_values and iree.pairs_by_place(before._text) and iree.pairs_by_place(after._text):
        return iree.mismatch_between(before._text, after._text)
    return ""


def _steps_between(before: Program, after: Program) -> list[Step]:
    lineage = after._lineage
    later = lineage[lineage.index(before) + 1 :] if before in lineage else []
    return [step for program in later for step in program.steps]


def _blame(verdict: Verdict, before: Program, steps: list[Step], settings: Any) -> Verdict:
    """Find by bisection a step after which the counterexample fails, and before which it does not."""
    from tilefuse_nb.checking.checker import compare

    finding = verdict.findings[0]
    is_compact = any(array.size > 2**20 and not array.flags.forc for array in finding.inputs)  # too large to run
    again = settings._replace(
        function=finding.function, inputs=None if is_compact else finding.inputs, only_proves=is_compact
    )

    def fails(program: Program) -> bool:
        return compare(before._module, program._module, again).status == "differs"

    if fails(before) or not fails(steps[-1].program):  # in the second case, only a compiled kernel is wrong
        return verdict
    step = steps[bisect.bisect_left(steps, True, hi=len(steps) - 1, key=lambda step: fails(step.program))]
    return replace(verdict, step=step)
