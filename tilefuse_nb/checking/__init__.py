"""Two programs to a verdict. Start with comparison.py."""
