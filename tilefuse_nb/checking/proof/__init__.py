"""Proving that two programs are the same for all sizes and inputs, with integer sets and nothing run."""
