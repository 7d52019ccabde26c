"""Loop tiling and fusion as MLIR does them, checked and drawn in Jupyter.

Only the names in `__all__` are public. Every module below this one is internal, and may change.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tilefuse_nb import cells, tab
from tilefuse_nb.api import Program, Step, check, parse, prove
from tilefuse_nb.errors import Error

if TYPE_CHECKING:
    from tilefuse_nb import extending
    from tilefuse_nb.examples import example
    from tilefuse_nb.exercises import Exercise, Goal
    from tilefuse_nb.exploring import cost, explore
    from tilefuse_nb.frontends import from_jax, from_numpy, from_onnx, from_torch
    from tilefuse_nb.logs import read_log
    from tilefuse_nb.sweeping import sweep
    from tilefuse_nb.timing import time
    from tilefuse_nb.tuning import autoschedule

__all__ = [
    "Error",
    "Exercise",
    "Goal",
    "Program",
    "Step",
    "autoschedule",
    "check",
    "cost",
    "example",
    "explore",
    "extending",
    "from_jax",
    "from_numpy",
    "from_onnx",
    "from_torch",
    "parse",
    "prove",
    "read_log",
    "sweep",
    "time",
]

# Where the names live that load on first use, so that the command starts fast.
_LAZY = {
    "Exercise": "exercises",
    "Goal": "exercises",
    "autoschedule": "tuning",
    "cost": "exploring",
    "example": "examples",
    "explore": "exploring",
    "from_jax": "frontends",
    "from_numpy": "frontends",
    "from_onnx": "frontends",
    "from_torch": "frontends",
    "read_log": "logs",
    "sweep": "sweeping",
    "time": "timing",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(ipython: Any) -> None:
    """Called by `%load_ext tilefuse_nb`."""
    from tilefuse_nb import magics

    magics.load(ipython)
    cells.watch()


cells.watch()  # a mark needs to know of the cells that ran before the first exercise
if tab.IS_TAB:
    tab.settle_in()
