"""Running transform scripts. Importing a module of steps registers them."""

from tilefuse_nb.passes.script import (  # noqa: F401
    control_steps,
    handle_steps,
    loop_steps,
    op_steps,
    pass_steps,
    tiling_steps,
)
