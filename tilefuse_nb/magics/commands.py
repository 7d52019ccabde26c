"""%%tileir, %%transform and %tilecheck. Their docstrings are the `?` help."""

# IPython's decorators carry no types.
# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

import re
from argparse import Namespace
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments
from IPython.display import display
from traitlets import Bool, CInt, Enum, Int

from tilefuse_nb import hints, limits
from tilefuse_nb.analysis.summary import is_large
from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.backends.registry import BACKENDS, expect_to_run
from tilefuse_nb.errors import Error, Source, Unavailable
from tilefuse_nb.exploring import is_slow_to_check, log_stages, opening, script_stages
from tilefuse_nb.files import file_text
from tilefuse_nb.frontends import from_onnx
from tilefuse_nb.lineage import Check, Lineage
from tilefuse_nb.logs import Log, is_log, read_log
from tilefuse_nb.magics.drawing import Drawing
from tilefuse_nb.magics.magic_line import (
    magic_arguments_of,
    names_of_programs,
    program_named,
    value_named,
    variable_name,
)
from tilefuse_nb.magics.outcomes import Cell, Outcome
from tilefuse_nb.magics.running import Stopped, in_a_cell
from tilefuse_nb.magics.sliders import Sliders, slider_values
from tilefuse_nb.placeholders import substituted
from tilefuse_nb.viz.choice import BUFFERS, CLOSED, Choice
from tilefuse_nb.viz.history import Stage
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.report import Report
from tilefuse_nb.viz.styles import THEMES
from tilefuse_nb.viz.views import VIEWS

_CELL_MAGIC = re.compile(r"^[ \t]*%%(?:tileir|transform)\b", re.M)

_NO_CHECK = argument("--no-check", action="store_true", help="do not run the programs to compare them")
_BACKEND = argument("--backend", choices=BACKENDS, help="check the kernel compiled for it too")


def _picture_arguments(magic: Any) -> Any:
    magic = argument("--size", type=int, metavar="N", help="the value of every `?` in the pictures")(magic)
    magic = argument("--op", help="the op to draw, by its name or its result's: matmul, %%5")(magic)
    return argument("--view", choices=[*VIEWS, BUFFERS, CLOSED], help="the view to open on")(magic)


@contextmanager
def _checking(bound: str | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if not bound:
            raise
        raise Stopped(f"Stopped. `{bound}` is bound, but not checked.") from None


@magics_class
class TileMagics(Magics):
    shell: Any

    view = Enum([*VIEWS, CLOSED], "tiles", help="The view that a cell opens on.").tag(config=True)
    check = Bool(True, help="Whether a transform or a pass log is checked.").tag(config=True)
    backend = Enum(list(BACKENDS), "numpy", help="With cpu, cuda or cuda-sim, that kernel is checked too.").tag(
        config=True
    )
    size = Int(None, allow_none=True, min=0, help="The value of every `?` in the pictures.").tag(config=True)
    theme = Enum(list(THEMES), "light", help="Of the PNG that is saved with a cell's output.").tag(config=True)
    memory = CInt(limits.RUN_MEMORY, min=1, help="The bytes that a run or a check may take.").tag(config=True)
    work = CInt(limits.RUN_WORK, min=1, help="The scalar operations that a run or a check may take.").tag(config=True)

    _first_line = 2  # of the body of the cell that is running

    def find_first_line(self, info: Any) -> None:
        """IPython drops the blank lines above a magic, and the editor counts them."""
        magic = _CELL_MAGIC.search(info.raw_cell)
        self._first_line = 2 + (info.raw_cell.count("\n", 0, magic.start()) if magic else 0)

    @no_var_expand
    @magic_arguments()
    @argument("name", metavar="NAME", help="the Python variable that gets the program")
    @argument("file", metavar="FILE", nargs="?", help="for the line magic: the file to read")
    @_NO_CHECK
    @_picture_arguments
    @line_cell_magic
    @in_a_cell
    def tileir(self, line: str, cell: str | None = None) -> None:
        """Read MLIR (linalg on tensors) as a program, and draw it.

        From the cell::

            %%tileir layer
            func.func @main(%a: tensor<${N}x64xf32>) -> ... { ... }

        From a file, of MLIR or of ONNX::

            %tileir layer models/layer.mlir
            %tileir model model.onnx

        ``${N}`` stands for the value of the Python variable ``N``. If the text holds a transform script
        too, ``%transform layer -o tiled`` runs it. A log made with ``--mlir-print-ir-before-all`` and
        ``--mlir-print-ir-after-all`` is read as steps, and each pass is checked.
        """
        arguments = magic_arguments_of(self.tileir, line)
        name = variable_name(arguments.name)
        if (cell is None) == (arguments.file is None):
            hint = f"Write `%%tileir {name}` with MLIR below it, or `%tileir {name} FILE` on its own."
            raise Error("tileir reads either its cell or a file", hint=hint)
        if cell is None:
            path = substituted(Source(arguments.file, "<path>"), self.shell.user_ns).strip("\"'")
            if path.lower().endswith(".onnx"):
                return self._show_program(from_onnx(path), name, arguments)
            source = Source(file_text(path), path)
        else:
            source = Source(cell, f"<{name}>", self._first_line)
            source = source._replace(text=substituted(source, self.shell.user_ns))
        if is_log(source.text):
            self.shell.user_ns[name] = log = read_log(
                source.text, name=source.name, line=source.first_line, memory=self.memory, work=self.work
            )
            self._show_log(log, arguments)
            return

        program = parse(source.text, name=source.name, line=source.first_line)
        if not (program._module.body.first or program.has_script):
            hint = "A program looks like `func.func @main(%x: …) -> … { … return … }`."
            raise Error(f"there is no function in {'this cell' if cell else source.name}", hint=hint)
        self._show_program(program, name, arguments)

    def _show_program(self, program: Program, name: str, arguments: Namespace) -> None:
        report, is_summed_up = Report(), is_large(program._module)
        page = self._page(script_stages(Lineage(program), None, None), arguments, CLOSED if is_summed_up else None)
        self.shell.user_ns[name] = program
        report.notes(program.notes)
        if program.has_script:
            report.say(f"`{name}` holds a script, which has not run. `%transform {name} -o {name}_tiled` runs it.")
        if is_summed_up:
            report.summary(program._module)
        report.program(program._module, name)
        self._show(report, page)

    def _show_log(self, log: Log, arguments: Namespace) -> None:
        report, is_checked = Report(), self.check and not arguments.no_check
        with _checking(arguments.name):
            stages, opens_at = log_stages(log, is_checked=is_checked)
            if is_checked:
                report.verdict(log.verdict)
        report.say(f"`{arguments.name}` is a pass log. {len(stages):,} of its {len(log.steps):,} dumps are new.")
        self._show(report, self._page(stages, arguments, "tiles" if is_checked and log.culprit else "steps", opens_at))

    @no_var_expand
    @magic_arguments()
    @argument("name", metavar="NAME", help="the program to transform; it stays as it is")
    @argument("-o", dest="output", metavar="OUT", help="the Python variable that gets the result")
    @argument("--force", action="store_true", help="apply a step that would be refused, to see the damage")
    @_NO_CHECK
    @_BACKEND
    @_picture_arguments
    @argument("--slider", action="append", default=[], metavar="T", help="a slider for ${T}: T, T=8,16,32 or T=4:64:4")
    @line_cell_magic
    @in_a_cell
    def transform(self, line: str, cell: str | None = None) -> None:
        """Apply a transform script to a program, check that the result is still right, and draw it.

        The cell is the script. ``%root`` is the program, and types and the ``transform.`` prefixes may be left out::

            %%transform layer -o tiled
            %mm = match ops{["linalg.matmul"]} in %root
            %tile, %blocks = tile_using_forall %mm tile_sizes [${T}, 64] (mapping = [#gpu.block<y>, #gpu.block<x>])

        ``${T}`` stands for the value of the Python variable ``T``. Handles stay live, so a later
        ``%%transform tiled`` can go on with ``%tile``. Without ``-o`` the result is only shown.
        The check compares it with the program before any script, so it covers earlier cells too.

        As a line magic it runs the script that came with the program::

            %transform layer -o tiled
        """
        arguments = magic_arguments_of(self.transform, line)
        before = program_named(arguments.name, self.shell.user_ns)
        output = None if arguments.output is None else variable_name(arguments.output)
        if cell is None and not before.has_script:
            hint = "Write `%%transform`, with two percent signs, and a script below it."
            raise Error(f"`{arguments.name}` holds no script of its own", hint=hint)
        source = Source(cell or "", "<script>", self._first_line)
        ranges = dict(slider_values(flag, source, self.shell.user_ns) for flag in arguments.slider)
        namespace = {**{name: values[0] for name, values in ranges.items()}, **self.shell.user_ns}
        compare = self._comparison(arguments) if self.check and not arguments.no_check else None

        def apply(values: Mapping[str, object]) -> Program:
            names = ChainMap(dict(values), namespace)
            script = None if cell is None else substituted(source, names)
            return before.transform(script, force=arguments.force, line=source.first_line)

        def page_of(stages: Sequence[Stage], fitting: str | None) -> Page:
            return self._page(stages, arguments, fitting)

        names = names_of_programs(self.shell.user_ns, arguments.name)
        names = {program: name for program, name in names.items() if name != output}  # which is about to be rebound
        outcome = Outcome(Cell(apply, compare, names, output, page_of), {name: namespace[name] for name in ranges})
        page = outcome.page()  # a bad flag is found before anything is bound
        sliders = Sliders(ranges, outcome) if ranges else None
        drawing = Drawing(self.shell, self.theme, sliders.around if sliders else None)
        if output:  # before the check, which the user may interrupt
            self.shell.user_ns[output] = outcome.program
        if compare:
            with _checking(output):
                if is_slow_to_check(before._original):  # the picture need not wait
                    drawing.draw(page)
                outcome.check()
            page = outcome.page()
        report = outcome.report()
        display(report.bundle(sliders.key if sliders else ""), raw=True)
        if sliders:
            sliders.show(report)
        drawing.draw(page)

    @no_var_expand
    @magic_arguments()
    @argument("name", metavar="NAME", help="the program to schedule; it stays as it is")
    @argument("-o", dest="output", metavar="OUT", help="the Python variable that gets the result")
    @argument("--backend", choices=("cpu", "cuda"), default="cpu", help="what to schedule for; default: cpu")
    @argument("--seconds", type=float, default=60, metavar="S", help="how long to time candidates; default: 60")
    @argument("--executor", metavar="VARIABLE", help="where to time them, as for a sweep")
    @argument("--function", metavar="F", help="the function to schedule, if there are several")
    @_picture_arguments
    @line_magic
    @in_a_cell
    def autoschedule(self, line: str) -> None:
        """Search for a fast schedule, check it, and show its script. Stop keeps the best so far.

        ::

            %autoschedule layer -o fast --seconds 20

        To edit the script, paste it into a ``%%transform layer`` cell. ``--size`` is also the size to tune for.
        """
        from tilefuse_nb.tuning import unchecked_schedule

        arguments, namespace, report = magic_arguments_of(self.autoschedule, line), self.shell.user_ns, Report()
        before, output = program_named(arguments.name, namespace), arguments.output and variable_name(arguments.output)
        executor = arguments.executor and value_named(arguments.executor, namespace)
        options = arguments.backend, arguments.seconds, arguments.function, arguments.size, executor
        lineage = Lineage(
            fast := unchecked_schedule(before, *options, True), names_of_programs(namespace, arguments.name)
        )
        if output:
            namespace[output] = fast
        compare = hints.shown_in("cell")(partial(check, memory=self.memory, work=self.work)) if self.check else None
        with _checking(output):
            if (verdict := lineage.judged(compare) if compare else None) is not None:
                report.verdict(verdict)
        report.notes(fast.notes)
        report.source(fast.script, is_mlir=True)
        report.program(fast._module, output)
        self._show(report, self._page(script_stages(lineage, verdict, compare), arguments, None))

    @no_var_expand
    @magic_arguments()
    @argument("before", metavar="BEFORE", help="the program that is known to be right")
    @argument("after", metavar="AFTER", help="the program to judge, from any compiler")
    @_BACKEND
    @_picture_arguments
    @line_magic
    @in_a_cell
    def tilecheck(self, line: str) -> None:
        """Run two programs on the same inputs, and say whether they give the same values.

        ::

            %tilecheck layer tiled

        If they differ, the picture shows where. To choose the function, the inputs or the sizes,
        call ``tilefuse_nb.check`` instead.
        """
        arguments = magic_arguments_of(self.tilecheck, line)
        before, after = (program_named(name, self.shell.user_ns) for name in (arguments.before, arguments.after))
        compare, report = self._comparison(arguments), Report()
        lineage = Lineage(after, names_of_programs(self.shell.user_ns, arguments.before))
        report.verdict(verdict := lineage.judged(compare, before))
        view = "tiles" if verdict.status == "differs" else CLOSED
        self._show(report, self._page(script_stages(lineage, verdict, compare, before), arguments, view))

    def _comparison(self, arguments: Namespace) -> Check:
        try:
            expect_to_run(backend := arguments.backend or self.backend)
        except Unavailable as error:
            backend = "numpy"
            print(f"The kernel is not checked: {error.message}.")
        compare = partial(check, backend=backend, memory=self.memory, work=self.work)
        return hints.shown_in("cell")(compare)  # sliders and the Steps view call it after the cell has ended

    def _page(self, stages: Sequence[Stage], arguments: Namespace, fitting: str | None, opens_at: int = -1) -> Page:
        """A flag comes first, then the view that fits this result, then the default."""
        is_default = self.view == CLOSED or (arguments.op and fitting == CLOSED)
        view = arguments.view or (self.view if is_default else fitting or self.view)
        size, op = self.size if arguments.size is None else arguments.size, arguments.op and arguments.op.strip("\"'")
        return opening(stages, Choice(view), op=op, sizes=size, opens_at=opens_at)

    def _show(self, report: Report, page: Page) -> None:
        """Two outputs, because a front end shows only one form of each, and would pick the HTML over the PNG."""
        display(report.bundle(), raw=True)
        Drawing(self.shell, self.theme).draw(page)
