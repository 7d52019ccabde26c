"""Rewrites of whole loops, and of the branches and functions around them."""
