"""`tilefuse doctor`: each backend tries a few schedules, and its results are compared with plain NumPy's."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import textwrap
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from tilefuse_nb.api import parse
from tilefuse_nb.backends.registry import BACKENDS, backend_named
from tilefuse_nb.errors import Error, count
from tilefuse_nb.interpreter.data import Array, CannotRun, dtype_of
from tilefuse_nb.ir.types import parse_type

_PATIENCE = 300  # seconds, for one backend


class _Trial(NamedTuple):
    name: str
    op: str
    element: str
    shapes: list[tuple[int, int]]  # of the arguments; the last is the destination
    script: str  # it starts with the op in `%op`
    expected: Callable[..., Array]
    tolerance: float = 0  # the inputs are small whole numbers, so sums are exact


def _mapping(level: str) -> str:
    return f"(mapping = [#gpu.{level}<y>, #gpu.{level}<x>])"


def _product(name: str, element: str, m: int, n: int, k: int, script: str) -> _Trial:
    return _Trial(name, "matmul", element, [(m, k), (k, n), (m, n)], script, lambda a, b, c: a @ b + c)


_SHARED = f"""%block = tile_using_forall %op tile_sizes [16, 32] {_mapping("block")}
%step = tile_using_for %block tile_sizes [0, 0, 8]
%operands = get_operand %step[0, 1]
%shared = promote_tensor %operands
%copies = get_defining_op %shared
map_copy_to_threads %copies total_num_threads = 32 desired_bit_alignment = 128
tile_using_forall %step tile_sizes [4, 4] {_mapping("thread")}
fuse_and_hoist %root {{workgroup_size = 32}}"""
_WARPGROUPS = f"""%group = tile_using_forall %op num_threads [2, 1] {_mapping("warpgroup")}
%step = tile_using_for %group tile_sizes [0, 0, 4]
%operand = get_operand %step[1]
promote_tensor %operand
tile_using_forall %step num_threads [2, 2] {_mapping("warp")}"""
_SPLIT = "split_reduction %op {split_factor = 3, insert_split_dimension = 2}"
_TILES = f"tile_using_forall %op tile_sizes [4, 16] {_mapping('block')}"
_TRIALS = (
    _product("a matmul through shared memory", "f32", 32, 64, 24, _SHARED),
    _product("ragged tiles in warpgroups", "i32", 19, 21, 10, _WARPGROUPS),
    _product("a split reduction", "f32", 6, 6, 6, _SPLIT),
    _product("a matmul in bf16", "bf16", 7, 20, 9, _TILES),
    _Trial("an exponential", "exp", "f32", [(9, 37)] * 2, _TILES, lambda x, _: np.exp(x), 1e-5),
)


class _Report(NamedTuple):
    status: Literal["works", "missing", "WRONG"]
    lines: list[str]


def _mistake(trial: _Trial, backend: str) -> str:
    *ins, out = types = [f"tensor<{rows}x{columns}x{trial.element}>" for rows, columns in trial.shapes]
    *names, last = (f"%x{n}" for n in range(len(types)))
    program = parse(f"""func.func @trial({", ".join(map(": ".join, zip([*names, last], types)))}) -> {out} {{
      %r = linalg.{trial.op} ins({", ".join(names)} : {", ".join(ins)}) outs({last} : {out}) -> {out}
      return %r : {out}
    }}""").transform(f'%op = match value "%r" in %root\n{trial.script}')
    random = np.random.default_rng(0)
    inputs = [random.integers(-3, 4, shape) for shape in trial.shapes]
    result = program.compile(backend)(*(array.astype(dtype_of(parse_type(trial.element))) for array in inputs))
    is_right = np.isclose(result.astype(float), trial.expected(*inputs), rtol=trial.tolerance, atol=0)
    return "" if is_right.all() else f"{np.count_nonzero(~is_right):,} of {count(is_right.size, 'element')} are wrong"


def _explained(error: Error) -> list[str]:
    return [*error.message.splitlines(), *error.hint.splitlines()]


def _examine(backend: str) -> _Report:
    try:
        equipment = backend_named(backend).equipment()
    except Error as error:
        return _Report("missing", _explained(error))
    right, refusals, mistakes = 0, list[str](), list[str]()
    for trial in _TRIALS:
        try:
            mistake = _mistake(trial, backend)
        except Error as error:
            first, *rest = _explained(error)
            (refusals if isinstance(error, CannotRun) else mistakes).extend([f"{trial.name}: {first}", *rest])
        else:
            right += not mistake
            mistakes += [f"{trial.name}: {mistake}"] * bool(mistake)
    summary = f"{right} of {count(len(_TRIALS), 'schedule')} right, with {equipment}"
    return _Report("WRONG" if mistakes or not right else "works", [summary, *mistakes, *refusals])


def _examine_apart(backend: str) -> _Report:
    """In a process of its own, which a kernel may crash or hang."""
    command, environment = [sys.executable, "-P", "-m", __name__, backend], {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE, env=os.environ | environment
        )
    except subprocess.TimeoutExpired:
        return _Report("WRONG", [f"it gave no answer in {_PATIENCE} seconds"])
    if done.returncode:
        return _Report("WRONG", [f"it crashed, with exit code {done.returncode}", *done.stderr.splitlines()[-1:]])
    return _Report(*json.loads(done.stdout.splitlines()[-1]))


def doctor() -> bool:
    """Prints a report. Returns whether every backend that is installed is right."""
    print(f"Python {platform.python_version()} on {platform.system()}, {platform.machine()}", flush=True)
    is_well = True
    for backend in BACKENDS:
        status, (first, *rest) = _examine_apart(backend)
        print(head := f"{backend:10}{status:9}", first, sep="", flush=True)
        print(textwrap.indent("".join(f"{line}\n" for line in rest), " " * len(head)), end="", flush=True)
        is_well &= status != "WRONG"
    if not is_well:
        print("Do not trust a backend that is marked WRONG. Try another compiler or driver, and report this output.")
    return is_well


if __name__ == "__main__":
    print(json.dumps(_examine(sys.argv[1])))
