"""Loop tiling and fusion as MLIR does them, checked and drawn in Jupyter.

Only the names in `__all__` are public. Every module below this one is internal, and may change.
"""

from __future__ import annotations

from typing import Any

from tilefuse_nb.api import Program, Step, check, parse
from tilefuse_nb.errors import Error

__all__ = ["Error", "Program", "Step", "check", "parse"]


def load_ipython_extension(ipython: Any) -> None:
    """Called by `%load_ext tilefuse_nb`."""
    from tilefuse_nb import magics

    magics.load(ipython)
