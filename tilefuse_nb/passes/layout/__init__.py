"""Changing the shape or the home of an op's operands."""
