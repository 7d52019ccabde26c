"""The IPython magics. Each reads its arguments, calls the Python API and shows what came back."""

from __future__ import annotations

from typing import Any

from tilefuse_nb.magics.backends import BackendMagics
from tilefuse_nb.magics.commands import TileMagics
from tilefuse_nb.magics.completion import add_completion
from tilefuse_nb.magics.misplaced import MisplacedCells
from tilefuse_nb.magics.tilehelp import ReferenceMagics


def load(ipython: Any) -> None:
    commands = TileMagics(shell=ipython)
    groups = [commands, BackendMagics(shell=ipython), ReferenceMagics(shell=ipython)]
    ipython.register_magics(*groups)
    ipython.events.register("pre_run_cell", commands.find_first_line)
    ipython.input_transformers_cleanup.append(MisplacedCells())
    add_completion(ipython, {name: magic for group in groups for name, magic in group.magics["line"].items()})
