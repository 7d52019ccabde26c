"""%tilerun, %tilesource and %tiletime. Their docstrings are the `?` help."""

# IPython's decorators carry no types.
# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

from typing import Any

from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments
from IPython.display import display

from tilefuse_nb.backends.registry import BACKENDS, backend_named, kernel_to_read
from tilefuse_nb.errors import Error
from tilefuse_nb.magics.magic_line import magic_arguments_of, program_named, value_named, variable_name
from tilefuse_nb.magics.running import in_a_cell
from tilefuse_nb.viz.report import Report

_FUNCTION = argument("--function", metavar="F", help="the function to compile, if there are several")
_SIZE = argument("--size", type=int, metavar="N", help="the value of every `?` in random inputs")


def _backend(default: str) -> Any:
    return argument("--backend", choices=BACKENDS, default=default, help=f"default: {default}")


@magics_class
class BackendMagics(Magics):
    shell: Any

    @property
    def _limits(self) -> dict[str, Any]:
        defaults = self.shell.magics_manager.registry["TileMagics"]
        return {"memory": defaults.memory, "work": defaults.work}

    @no_var_expand
    @magic_arguments()
    @argument("name", metavar="NAME", help="the program")
    @argument("arrays", metavar="ARRAY", nargs="*", help="a Python variable for each argument; default: random inputs")
    @argument("-o", dest="output", metavar="OUT", help="the Python variable that gets the result")
    @_backend("numpy")
    @_FUNCTION
    @_SIZE
    @line_magic
    @in_a_cell
    def tilerun(self, line: str) -> Any:
        """Run a program. Without ``-o``, its result is the cell's value.

        ::

            %tilerun tiled a b -o c --backend cpu
        """
        from tilefuse_nb.timing import sample_arguments

        arguments, namespace = magic_arguments_of(self.tilerun, line), self.shell.user_ns
        program, output = program_named(arguments.name, namespace), arguments.output and variable_name(arguments.output)
        kernel = program.compile(arguments.backend, function=arguments.function, **self._limits)
        arrays = [value_named(name, namespace) for name in arguments.arrays]
        arrays = arrays or sample_arguments(program, arguments.function, arguments.size, self._limits["memory"])
        result = kernel(*arrays)
        if output:
            namespace[output] = result
        return None if output else result

    @no_var_expand
    @magic_arguments()
    @argument("name", metavar="NAME", help="the program")
    @_backend("cpu")
    @_FUNCTION
    @line_magic
    @in_a_cell
    def tilesource(self, line: str) -> None:
        """Show the code that a program becomes. For CUDA, also each kernel's registers and shared memory.

        ::

            %tilesource tiled --backend cuda

        ``cuda`` and ``cuda-sim`` have the same text, and showing it needs no GPU and no compiler.
        """
        arguments, report = magic_arguments_of(self.tilesource, line), Report()
        backend = backend_named(arguments.backend)
        program = program_named(arguments.name, self.shell.user_ns)
        kernel = kernel_to_read(arguments.backend, program._module, arguments.function)
        try:
            for name, resources in kernel.resources.items() if backend.language == "cuda" else ():
                report.say(f"`{name}`: {resources}")
        except Error as error:
            report.say(f"{error.message}. {error.hint}")
        report.source(kernel.source, is_mlir=backend.language == "mlir")
        display(report.bundle(), raw=True)

    @no_var_expand
    @magic_arguments()
    @argument("names", metavar="NAME", nargs="+", help="schedules of one program")
    @argument("-o", dest="output", metavar="OUT", help="the Python variable that gets the figures")
    @argument("--peer", metavar="FUNCTION", help="a Python function that computes the same, such as np.matmul")
    @_backend("cpu")
    @_FUNCTION
    @_SIZE
    @line_magic
    @in_a_cell
    def tiletime(self, line: str) -> None:
        """Check schedules on a backend, then time them side by side with NumPy or cuBLAS.

        ::

            %tiletime plain tiled packed --peer np.matmul
        """
        from tilefuse_nb.timing import time

        arguments, namespace = magic_arguments_of(self.tiletime, line), self.shell.user_ns
        output = arguments.output and variable_name(arguments.output)
        timings = time(
            {name: program_named(name, namespace) for name in arguments.names},
            backend=arguments.backend,
            peer=arguments.peer and value_named(arguments.peer, namespace),
            function=arguments.function,
            sizes=arguments.size,
            **self._limits,
        )
        if output:
            namespace[output] = timings
        display(timings)
