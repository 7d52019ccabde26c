"""A reduction in parts, with loops and without."""
