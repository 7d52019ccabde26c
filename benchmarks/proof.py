"""Proofs, beside the trials that they replace. Times are of the CPU, in a warm process."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from check import FOR_THREADS, LAYER
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from transform import chain, consumers, one_step

import tilefuse_nb as tfn
from tilefuse_nb import limits


def seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def checked(before: tfn.Program, after: tfn.Program, how: str) -> None:
    verdict = tfn.check(before, after)
    assert verdict.headline.startswith(how), verdict


def proof(before: tfn.Program, script: str) -> float:
    return min(seconds(partial(checked, before, before.transform(script), "Proved for all")) for _ in range(3))


def trials(before: tfn.Program, script: str) -> float:
    limit, limits.PROOF_SECONDS = limits.PROOF_SECONDS, 0
    taken = seconds(partial(checked, before, before.transform(script), "Same on the inputs tried"))
    limits.PROOF_SECONDS = limit
    return taken


def cell(size: int) -> float:
    """All of `%%transform`: the script, the verdict and what it shows."""
    shell: Any = InteractiveShell.instance()
    with capture_output() as shown:
        shell.run_line_magic("load_ext", "tilefuse_nb")
        shell.run_cell_magic("tileir", "layer", LAYER.format(m=size, n=size, k=size))
        taken = seconds(lambda: shell.run_cell_magic("transform", "layer", FOR_THREADS))
    assert "Proved for all" in shown.stdout + str([output.data for output in shown.outputs])
    return taken


def main() -> None:
    layers = {size: tfn.parse(LAYER.format(m=size, n=size, k=size)) for size in (1024, 4096, 40960)}
    for size, layer in layers.items():
        print(f"a {size}^3 layer over threads: proved in {proof(layer, FOR_THREADS):.2f} s")
    print(f"trials at 1024^3 take {trials(layers[1024], FOR_THREADS):.2f} s")
    print(f"its cell at 4096^3 answers in {cell(4096):.2f} s")
    for script_for in (one_step, consumers):
        program, script = chain(100), script_for(100)
        print(f"100 ops, {script_for.__name__}: {proof(program, script):.2f} s; trials {trials(program, script):.2f} s")


if __name__ == "__main__":
    main()
