"""Running transform scripts. Importing a module of steps registers them."""

from tilefuse_nb.passes.script import control_steps, handle_steps, loop_steps, op_steps, tiling_steps  # noqa: F401
