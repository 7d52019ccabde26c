"""Running transform scripts. Importing a module of steps registers them."""

from tilefuse_nb.script import control_steps, handle_steps, loop_steps, op_steps, pass_steps, tiling_steps  # noqa: F401
