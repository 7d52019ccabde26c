"""The IPython magics. Each reads its arguments, calls the Python API and shows what came back."""

from __future__ import annotations

from typing import Any

from tilefuse_nb.magics.commands import TileMagics


def load(ipython: Any) -> None:
    ipython.register_magics(TileMagics)
