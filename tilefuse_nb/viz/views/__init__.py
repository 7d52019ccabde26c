"""A module for each view, and the panels that they are made of."""
