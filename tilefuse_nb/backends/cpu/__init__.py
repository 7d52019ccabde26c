"""The `cpu` backend: loops.py arranges, source.py prints, and kernel.py calls."""
