"""%%tileir, %%transform and %tilecheck. Their docstrings are the `?` help."""

# IPython's decorators carry no types.
# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

from argparse import Namespace
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.errors import Error, Source
from tilefuse_nb.magics.inputs import file_text, program_named, substituted, variable_name
from tilefuse_nb.viz import picture_bundle
from tilefuse_nb.viz.report import SHOWN_STEPS, Outcome, Report, ScriptStep

FIRST_LINE = 2  # of a cell's body: the magic itself stands on line 1


@magics_class
class TileMagics(Magics):
    shell: Any

    @no_var_expand
    @magic_arguments()
    @argument("name", metavar="NAME", help="the Python variable that gets the program")
    @argument("file", metavar="FILE", nargs="?", help="for the line magic: the file to read")
    @line_cell_magic
    def tileir(self, line: str, cell: str | None = None) -> None:
        """Read MLIR (linalg on tensors) as a program, and draw it.

        From the cell::

            %%tileir layer
            func.func @main(%a: tensor<${N}x64xf32>) -> ... { ... }

        From a file::

            %tileir layer models/layer.mlir

        ``${N}`` stands for the value of the Python variable ``N``. If the text holds a transform script
        too, ``%transform layer -o tiled`` runs it.
        """
        arguments = self._arguments("tileir", line)
        name = variable_name(arguments.name)
        if (cell is None) == (arguments.file is None):
            hint = f"Write `%%tileir {name}` with MLIR below it, or `%tileir {name} FILE` on its own."
            raise Error("tileir reads either its cell or a file", hint=hint)
        if cell is None:
            path = self._substituted(arguments.file, "<path>", 1).strip("\"'")
            program = parse(file_text(path), name=path)
        else:
            program = parse(self._substituted(cell, f"<{name}>"), name=f"<{name}>", line=FIRST_LINE)
        self.shell.user_ns[name] = program

        report = Report()
        if program.has_script:
            report.say(f"`{name}` holds a script, which has not run. `%transform {name} -o {name}_tiled` runs it.")
        report.program(program._module, name, unfolded=cell is None)
        self._show(report, program)

    @no_var_expand
    @magic_arguments()
    @argument("name", metavar="NAME", help="the program to transform; it stays as it is")
    @argument("-o", dest="output", metavar="OUT", help="the Python variable that gets the result")
    @argument("--force", action="store_true", help="apply a step that would be refused, to see the damage")
    @argument("--no-check", action="store_true", help="do not run both programs to compare them")
    @line_cell_magic
    def transform(self, line: str, cell: str | None = None) -> None:
        """Apply a transform script to a program, check that the result is still right, and draw it.

        The cell is the script. ``%root`` is the program, and types and the ``transform.`` prefixes may be left out::

            %%transform layer -o tiled
            %mm = match ops{["linalg.matmul"]} in %root
            %tile, %blocks = tile_using_forall %mm tile_sizes [${T}, 64] (mapping = [#gpu.block<y>, #gpu.block<x>])

        ``${T}`` stands for the value of the Python variable ``T``. Handles stay live, so a later
        ``%%transform tiled`` can go on with ``%tile``. Without ``-o`` the result is only shown.

        As a line magic it runs the script that came with the program::

            %transform layer -o tiled
        """
        arguments = self._arguments("transform", line)
        before = program_named(arguments.name, self.shell.user_ns)
        output = None if arguments.output is None else variable_name(arguments.output)
        if cell is None and not before.has_script:
            hint = "Write `%%transform`, with two percent signs, and a script below it."
            raise Error(f"`{arguments.name}` holds no script of its own", hint=hint)
        script = None if cell is None else self._substituted(cell, "<script>")
        after = before.transform(script, force=arguments.force, line=FIRST_LINE)
        if output:  # before the check, which the user may interrupt
            self.shell.user_ns[output] = after

        report = Report()
        if not arguments.no_check:
            report.verdict(_checked(before, after))
        report.notes(after.notes)
        steps = [ScriptStep(step.line, step.text, step.handles) for step in after.steps[:SHOWN_STEPS]]
        report.steps(steps, len(after.steps))
        report.program(after._module, output, unfolded=True)
        self._show(report, after)

    @no_var_expand
    @magic_arguments()
    @argument("before", metavar="BEFORE", help="the program that is known to be right")
    @argument("after", metavar="AFTER", help="the program to judge, from any compiler")
    @line_magic
    def tilecheck(self, line: str) -> None:
        """Run two programs on the same inputs, and say whether they give the same values.

        ::

            %tilecheck layer tiled

        To choose the function, the inputs or the sizes, call ``tilefuse_nb.check`` instead.
        """
        arguments = self._arguments("tilecheck", line)
        before, after = (program_named(name, self.shell.user_ns) for name in (arguments.before, arguments.after))
        report = Report()
        report.verdict(_checked(before, after))
        display(report.bundle(), raw=True)

    def _arguments(self, magic: str, line: str) -> Namespace:
        try:
            arguments: Namespace = parse_argstring(getattr(self, magic), line)
        except (UsageError, ValueError) as error:  # ValueError is for a quote left open
            raise Error(f"%{magic}: {error}", hint=f"`%{magic}?` lists its arguments.") from None
        return arguments

    def _substituted(self, text: str, name: str, first_line: int = FIRST_LINE) -> str:
        return substituted(Source(text, name, first_line), self.shell.user_ns)

    def _show(self, report: Report, program: Program) -> None:
        """Two outputs, because a front end shows only one form of each, and would pick the HTML over the PNG."""
        display(report.bundle(), raw=True)
        data, metadata = picture_bundle(program._module, interactive=hasattr(self.shell, "kernel"))
        display(data, metadata=metadata, raw=True)


def _checked(before: Program, after: Program) -> Outcome:
    verdict = check(before, after)
    return Outcome(verdict.status, str(verdict))
