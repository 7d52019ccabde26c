"""Running transform scripts. step_table.py says how to add a step."""
