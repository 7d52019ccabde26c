"""A module for each view, and the panels that they are made of. A new view is a module, and a line here."""

from tilefuse_nb.viz.views import cost, fusion, memory, steps, threads, tiles

VIEWS = {  # in the order of the tabs
    "steps": steps.VIEW,
    "tiles": tiles.VIEW,
    "fusion": fusion.VIEW,
    "threads": threads.VIEW,
    "memory": memory.VIEW,
    "cost": cost.VIEW,
}
